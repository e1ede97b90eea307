"""Rows that are only ever appended, of which the newest are held."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike


class Ring:
    """Rows are numbered from the first ever added; `first` … `total` − 1 are still held."""

    def __init__(
        self, capacity: int, width: int, dtype: DTypeLike = np.float32, expected: int | None = None
    ) -> None:
        """Room is made for the `expected` rows, and for more, up to `capacity`, when they come."""
        self.capacity = capacity
        # Pages cost memory only once written.
        self.slots = np.zeros((min(capacity, expected or capacity), width), dtype)
        self.first = self.total = 0

    def __len__(self) -> int:
        return self.total - self.first

    def append(self, rows: np.ndarray) -> None:
        self.total += len(rows)
        self.first = max(self.first, self.total - self.capacity)
        if len(self.slots) < min(self.total, self.capacity):
            size = min(self.capacity, self.total + len(self.slots))
            grown = np.zeros((size, self.slots.shape[1]), self.slots.dtype)
            grown[: len(self.slots)] = self.slots
            self.slots = grown
        rows = rows[-self.capacity :]
        start = (self.total - len(rows)) % self.capacity
        fitting = min(len(rows), self.capacity - start)
        self.slots[start : start + fitting] = rows[:fitting]
        if fitting < len(rows):
            self.slots[: len(rows) - fitting] = rows[fitting:]

    def take(self, numbers: np.ndarray) -> np.ndarray:
        return np.asarray(self.slots.take(numbers % len(self.slots), axis=0))

    def keep_newest(self, count: int, room: int) -> None:
        """Forget all but `count` rows, and grow if `room` more would not fit beside them."""
        self.first = max(self.first, self.total - count)
        if len(self) + room > self.capacity:
            numbers = np.arange(self.first, self.total)
            kept = self.take(numbers)
            self.capacity = int(1.25 * (len(self) + room))
            self.slots = np.zeros((self.capacity, kept.shape[1]), kept.dtype)
            self.slots[numbers % self.capacity] = kept

    def restore(self, first: int, pieces: Iterable[tuple[int, np.ndarray]]) -> None:
        """Refill from consecutive pieces, each given with the number that follows its last row."""
        for stop, rows in pieces:
            self.total = stop - len(rows)
            self.append(rows)
        self.first = max(first, self.total - self.capacity)

    def state_dict(self) -> dict[str, Any]:
        return {"first": self.first, "rows": self.take(np.arange(self.first, self.total))}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.keep_newest(0, room=len(state["rows"]))
        self.restore(state["first"], [(state["first"] + len(state["rows"]), state["rows"])])
