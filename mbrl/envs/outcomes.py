"""The figures that an environment reports in its `info`, over an episode and over several."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

_OUR_NAMES = "return", "return_std", "length"
_MOST_FIGURES = 32
_NUMBERS = float, int, np.floating, np.integer, np.bool_


class Outcome(NamedTuple):
    last: dict[str, float]  # the figures of the last step, such as `is_success`
    sums: dict[str, float]
    changing: list[str]  # those that changed, came or went before the last step
    first: dict[str, float] | None = None

    def after(self, info: Any) -> "Outcome":
        """With one more step."""
        figures, sums, changing = _figures(info), dict(self.sums), self.changing
        first = figures if self.first is None else self.first
        for name, value in figures.items():
            if name in sums or len(sums) < _MOST_FIGURES:
                sums[name] = sums.get(name, 0.0) + value
        if len(changing) < len(sums):
            changing = changing + [
                name
                for name, before in self.last.items()
                if name not in changing and name in sums
                if figures.get(name) != before or name not in first
            ]
        return Outcome(figures, sums, changing, first)


NOTHING_YET = Outcome({}, {}, [])


def mean_outcome(outcomes: Sequence[Outcome], prefix: str = "") -> dict[str, float]:
    """Each figure's mean at the end of the episodes that reported it there.

    For one that changed along any episode, `NAME_sum` is the mean of all the episodes' sums.
    """
    means = {
        f"{name}_sum": np.mean([own.sums.get(name, 0.0) for own in outcomes])
        for name in dict.fromkeys(name for own in outcomes for name in own.changing)
    }
    for name in dict.fromkeys(name for own in outcomes for name in own.last):
        means[name] = np.mean([own.last[name] for own in outcomes if name in own.last])
    return {prefix + name: float(means[name]) for name in sorted(means)}


def _figures(info: Any) -> dict[str, float]:
    """Its finite scalars, less DeepMind Control's bookkeeping."""
    found: dict[str, float] = {}
    for name, value in info.items() if isinstance(info, Mapping) else ():
        if not isinstance(value, _NUMBERS) and not _is_scalar_array(value):
            continue
        is_theirs = isinstance(name, str) and name not in _OUR_NAMES and name[:9] != "timestep."
        if is_theirs and math.isfinite(value) and len(found) < _MOST_FIGURES:
            found[name] = float(value)
    return found


def _is_scalar_array(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.ndim == 0 and value.dtype.kind in "biuf"
