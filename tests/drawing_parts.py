"""Users' parts that draw from the global generators, or keep state in plain attributes."""

import itertools
import random
from collections import deque

import gymnasium as gym
import numpy as np
import torch
import toy_envs
from torch import nn

from mbrl.learners import SAC
from world_models import EnsembleFitter, RolloutRule


def noise():
    return random.gauss(0, 1) + np.random.randn() + torch.randn(()).item()


class Windy(toy_envs.Point):
    """Draws when it is made, and at each reset and step."""

    def __init__(self):
        self.offset = noise()

    def reset(self, **options):
        super().reset(**options)
        self.x = 0.1 * noise()
        return np.float32([self.x + self.offset]), {}

    def step(self, action):
        obs, *rest = super().step(action + 0.1 * noise())
        return obs + np.float32(self.offset), *rest[:-1], {"offset": self.offset}


class Dropping(SAC):
    def __init__(self, settings, context):
        super().__init__(settings, context)
        self.mixer, self.dropout = nn.Linear(1, 1), nn.Dropout(0.3)

    def critic_loss(self, obs, action, target, mask=None):
        return super().critic_loss(self.dropout(self.mixer(obs)), action, target, mask=mask)

    def figures(self):
        return {"noise": noise(), "training": float(self.dropout.training)}


class Jittering(EnsembleFitter):
    def loss(self, x, outcome):
        return super().loss(x + 0.1 * torch.randn_like(x) + 0.1 * np.random.randn(), outcome)


class Fading(RolloutRule):
    bonus = 10.0

    def starts(self, replay, count, rng):
        self.bonus *= 0.5
        return super().starts(replay, count, rng)

    def reward(self, obs, action, step):
        return step.reward + self.bonus


class Average:
    def __init__(self):
        self.value = np.zeros(1)


class Textbook(SAC):
    """Nothing that it adds is a parameter or a buffer."""

    def __init__(self, settings, context):
        super().__init__(settings, context)
        self.log_scale = torch.zeros((), requires_grad=True)
        self.adam = torch.optim.Adam([self.log_scale], 0.1)
        self.recent, self.average, self.seen = deque(maxlen=3), Average(), []
        self.own_rng = np.random.default_rng(5)

    def critic_loss(self, obs, action, target, mask=None):
        self.adam.zero_grad()
        (self.log_scale - target.detach().mean()).square().backward()
        self.adam.step()
        self.recent.append(target.mean().item())
        self.seen.append(self.own_rng.uniform())
        self.average.value += 0.1 * (np.mean(self.recent) - self.average.value)
        shift = self.log_scale.item() + self.average.value.item() + np.mean(self.seen)
        return super().critic_loss(obs, action, target + shift, mask=mask)


class Counting(SAC):
    def __init__(self, settings, context):
        super().__init__(settings, context)
        self.ticks = itertools.count()


class Tally(gym.Wrapper):
    steps = 0

    def step(self, action):
        self.steps += 1
        return *super().step(action)[:4], {"steps": self.steps}
