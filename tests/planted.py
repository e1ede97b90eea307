"""The exact model of `toy_envs:Spring`, in which one fault can be planted."""

import math

import torch

from world_models import Ensemble


class Spring(Ensemble):
    class Settings(Ensemble.Settings):
        fault: str = ""
        """What to get wrong."""

    def forward(self, x):
        obs, action = x.unbind(-1)
        fault = self.settings.fault
        if fault == "slopes":  # too fine a ripple to show in any value
            action = action + torch.sin(2000 * action) / 400
        reward = (3 + obs + action) * (1.12 if fault == "reward" else 1)
        mean = torch.stack([0.5 * action - 0.2 * obs, reward], dim=-1)
        return mean, torch.full_like(mean, 2 * math.log(0.03 if fault == "calibration" else 0.1))


def right_rule(obs, action, next_obs):
    return next_obs[:, 0] > 0.9


def wrong_rule(obs, action, next_obs):
    return next_obs[:, 0] > 0.5
