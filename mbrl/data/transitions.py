"""Steps of experience, as arrays."""

from typing import NamedTuple

import numpy as np


class Transitions(NamedTuple):
    """Steps as arrays with any leading shape. `next_obs` is never a reset observation."""

    obs: np.ndarray  # [..., S]
    action: np.ndarray  # [..., A], in [−1, 1]
    reward: np.ndarray  # [...]
    next_obs: np.ndarray  # [..., S]
    terminated: np.ndarray  # [...], the task ended: no value follows
    truncated: np.ndarray  # [...], the record ended: value follows, but no stored step does
