"""What a learner is given for one update."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mbrl.data.transitions import Transitions
from mbrl.ops.returns import n_step_target


class Batch(NamedTuple):
    """Windows of up to n consecutive steps. A shorter window repeats its last step as padding."""

    obs: Tensor  # [B, S]
    action: Tensor  # [B, A]
    rewards: Tensor  # [n, B]
    next_obs: Tensor  # [n, B, S]
    used: Tensor  # [n, B], false on padding
    terminated: Tensor  # [B], at the window's last step
    weights: Tensor | None = None  # [B], under prioritised replay

    @classmethod
    def of(cls, windows: Transitions, used: np.ndarray) -> "Batch":
        """From transitions and a mask, both with leading shape [n, B]."""
        fields = (
            windows.obs[0],
            windows.action[0],
            windows.reward,
            windows.next_obs,
            used,
            windows.terminated[-1],
        )
        return cls(*(torch.from_numpy(np.ascontiguousarray(field)) for field in fields))

    def target(self, final_value: Tensor, discount: float, bonuses: Tensor | None = None) -> Tensor:
        """The n-step target [B], given the value [B] of each window's last next state."""
        return n_step_target(
            self.rewards, self.used, self.terminated, final_value, discount, bonuses
        )
