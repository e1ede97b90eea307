"""Summaries over seeds. The unit of replication is one independent training run."""

from collections.abc import Sequence

import numpy as np
from scipy import stats

FEWEST_SEEDS_FOR_INTERVAL = 3
FEWEST_SEEDS_FOR_GOOD_INTERVAL = 10


def interquartile_mean(scores: Sequence[float]) -> float:
    return float(stats.trim_mean(scores, 0.25))


def mean_interval(scores: Sequence[float]) -> list[float] | None:
    """Student's 95% interval for the mean, or None with too few seeds."""
    if len(scores) < FEWEST_SEEDS_FOR_INTERVAL:
        return None
    half = stats.t.ppf(0.975, len(scores) - 1) * stats.sem(scores)
    return [float(np.mean(scores) - half), float(np.mean(scores) + half)]


def mean_curve(xs: list[np.ndarray], ys: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The mean of several curves, over the stretch that all of them cover."""
    grid = np.unique(np.concatenate(xs))
    grid = grid[(grid >= max(x[0] for x in xs)) & (grid <= min(x[-1] for x in xs))]
    return grid, np.mean([np.interp(grid, x, y) for x, y in zip(xs, ys, strict=True)], axis=0)
