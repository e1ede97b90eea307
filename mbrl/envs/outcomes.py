"""The figures that an environment reports in its `info`, over an episode and over several."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

_OUR_NAMES = "return", "return_std", "length"
_MOST_FIGURES = 32


class Outcome(NamedTuple):
    last: dict[str, float]  # the figures of the last step, such as `is_success`
    sums: dict[str, float]
    changing: list[str]  # those that changed, came or went before the last step
    late: list[str] | None = None  # those that came only now; None before the first step

    def after(self, info: Any) -> "Outcome":
        """With one more step, of whose `info` the finite scalars count."""
        last, sums, figures, new = self.last, dict(self.sums), {}, []
        for name, given in info.items() if isinstance(info, Mapping) else ():
            if (isinstance(given, float) or _is_scalar(given)) and math.isfinite(given):
                if name not in sums:
                    if not _is_logged(name) or len(sums) == _MOST_FIGURES:
                        continue
                    sums[name] = 0.0
                    new.append(name)
                figures[name] = value = float(given)
                sums[name] += value
        changing = self.changing
        for name in last:
            if name not in changing and (
                figures.get(name) != last[name] or name in (self.late or ())
            ):
                changing = [*changing, name]
        return Outcome(figures, sums, changing, [] if self.late is None else new)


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


def _is_logged(name: Any) -> bool:
    """`timestep` is DeepMind Control's bookkeeping."""
    return isinstance(name, str) and name not in _OUR_NAMES and not name.startswith("timestep.")


def _is_scalar(value: Any) -> bool:
    if isinstance(value, np.generic | np.ndarray):
        return value.ndim == 0 and value.dtype.kind in "biuf"
    return isinstance(value, int)
