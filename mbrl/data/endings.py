"""Endings whose next observation was not recorded, as in a log that has none of its own.

Such a step keeps its reward and its ending. It has both flags, and repeats its observation as the
next one, so it is finite and needs no further column. A target ignores whatever follows an ending.
Anything else that reads next observations must leave these steps out.
"""

from typing import Any

import numpy as np

from mbrl.data.transitions import Transitions


def unobserved(steps: Transitions, size: int | None = None) -> Any:
    """[...], for arrays or tensors. Where the steps hold states, `size` is the observation's."""
    repeated = (steps.next_obs[..., :size] == steps.obs[..., :size]).all(-1)
    return repeated & steps.terminated & steps.truncated


def as_unobserved(steps: Transitions, chosen: np.ndarray) -> Transitions:
    """With the `chosen` [N] endings marked."""
    if not chosen.any():
        return steps
    next_obs = np.where(chosen[:, None], steps.obs, steps.next_obs)
    return steps._replace(next_obs=next_obs, truncated=steps.truncated | chosen)


def with_blanks(steps: Transitions) -> Transitions:
    """For whoever does not know the mark: what was not recorded is NaN. Not for states."""
    if not (blank := unobserved(steps)).any():
        return steps
    next_obs = np.where(blank[..., None], np.nan, steps.next_obs)
    return steps._replace(next_obs=next_obs, truncated=steps.truncated & ~blank)
