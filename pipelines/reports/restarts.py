"""Logs in which the count of steps, or the clock, began again."""

import numpy as np

from mbrl.errors import InputError

_SLACK = 1.5  # how many times its neighbouring gaps a first entry may lie from zero


def falls_rarely(values: np.ndarray) -> bool:
    """As at restarts. Rows that are shuffled, or newest first, fall every other time or more."""
    return bool(0 < 3 * (np.diff(values) < 0).sum() < len(values))


def counted_on(steps: np.ndarray, source: object) -> np.ndarray:
    """[N], counted on wherever a further `learn()` began again from zero.

    A count that goes back only part of the way is refused: the steps between may have been
    dropped with an older checkpoint, or not.
    """
    gaps = np.diff(steps, prepend=0)
    usual = np.median(gaps[gaps > 0]) if (gaps > 0).any() else 0
    # Episodes of several environments may end at one step, so a repeat alone is no restart.
    again = np.append(False, (gaps[1:] < 0) | (not gaps[1:].any()))
    for row in np.flatnonzero(again):
        reach = _SLACK * max(steps[0], usual, *gaps[row - 1 : row + 2])
        if steps[row] > reach or steps[0] > _SLACK * max(usual, *gaps[1:3]):
            raise InputError(
                f"{source}: step {steps[row]:,.0f} follows step {steps[row - 1]:,.0f}, as after a "
                "resume from an earlier checkpoint; delete the entries that do not count"
            )
    # The logger's period runs on through a restart, which so lies somewhere between two entries.
    return np.where(again, np.maximum(steps, usual * (steps > 0)), gaps).cumsum()


def clock_on(seconds: np.ndarray) -> np.ndarray:
    """[N], counted on wherever the clock fell back. The pause there is unknown, and left out."""
    gaps = np.diff(seconds, prepend=0)
    return np.where(gaps < 0, seconds, gaps).cumsum()
