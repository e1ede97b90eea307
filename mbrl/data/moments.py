"""Per-column statistics that grow with the data at a cost independent of its length."""

from typing import Any

import numpy as np

# No value seen so far lies further from the mean than this many scales.
MAX_DEVIATIONS = 10


class Moments:
    def __init__(self, columns: int) -> None:
        self.count = 0
        self.mean = np.zeros(columns)
        self.squares = np.zeros(columns)  # summed squared deviations from the mean
        self.low = np.full(columns, np.inf)
        self.high = np.full(columns, -np.inf)

    def add(self, rows: np.ndarray) -> None:
        """Take in [N, columns] more values."""
        if not len(rows):
            return
        rows = rows.astype(np.float64)
        total = self.count + len(rows)
        shift = rows.mean(0) - self.mean
        self.squares = self.squares + len(rows) * (rows.var(0) + shift**2 * self.count / total)
        self.mean = self.mean + shift * len(rows) / total
        self.low, self.high = np.minimum(self.low, rows.min(0)), np.maximum(self.high, rows.max(0))
        self.count = total

    def scale(self, constant: float = 1.0) -> np.ndarray:
        """The deviation, floored so that a rarely moving column's outliers stay moderate.

        A column that has not moved beyond float32 rounding gets `constant`.
        """
        reach = np.maximum(self.high - self.mean, self.mean - self.low)
        scale = np.maximum(np.sqrt(self.squares / self.count), reach / MAX_DEVIATIONS)
        return np.where(reach > 1e-8 + 5e-7 * np.abs(self.mean), scale, constant)

    def state_dict(self) -> dict[str, Any]:
        return dict(vars(self))

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
