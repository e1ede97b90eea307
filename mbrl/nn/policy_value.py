"""The network of PPO and IMPALA: a distribution over actions, and a state value."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from mbrl.envs.spaces import Shapes
from mbrl.nn.encoder import Encoder
from mbrl.nn.mlp import MLP, NetworkSettings
from mbrl.ops.categorical import best_of_each, log_prob_and_entropy


class PolicyValue(nn.Module):
    """Categoricals for discrete actions, or else a Gaussian whose deviation ignores the state."""

    def __init__(self, shapes: Shapes, settings: NetworkSettings, rng: np.random.Generator) -> None:
        super().__init__()
        self.settings, self.choices = settings, shapes.choices
        self.encoder = Encoder(shapes, rng)
        self.noise_size = sum(self.choices) or shapes.action_size
        self.policy = MLP(self.encoder.size, self.noise_size, settings, rng, init="orthogonal")
        unscaled = settings.model_copy(update={"head_scale": 1.0})
        self.value = MLP(self.encoder.size, 1, unscaled, rng, init="orthogonal")
        if not self.choices:
            self.log_std = nn.Parameter(torch.zeros(shapes.action_size))

    def forward(self, obs: Tensor) -> Tensor:
        """The most likely action, [B, A]."""
        output = self.policy(self.encoder(obs)).squeeze(0)
        return best_of_each(output, self.choices) if self.choices else output.clamp(-1, 1)

    def sample(self, obs: Tensor, rng: np.random.Generator) -> Tensor:
        """Actions [B, A]. Gaussian ones are not clipped: only what the environment gets is."""
        output: Tensor = self.policy(self.encoder(obs)).squeeze(0)
        draw = rng.gumbel if self.choices else rng.normal
        noise = torch.from_numpy(draw(size=output.shape)).to(output)
        if self.choices:
            return best_of_each(output + noise, self.choices)
        return output.addcmul(self.log_std.exp(), noise)

    def values(self, obs: Tensor) -> Tensor:
        values: Tensor = self.value(self.encoder(obs)).flatten()
        return values

    def score(self, obs: Tensor, action: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The action's log-probability, the entropy and the state's value, each [B]."""
        features = self.encoder(obs)
        output, value = self.policy(features).squeeze(0), self.value(features).flatten()
        if self.choices:
            return *log_prob_and_entropy(output, action, self.choices), value
        spread = self.log_std + 0.5 * math.log(2 * math.pi)
        log_prob = (-0.5 * ((action - output) / self.log_std.exp()).square() - spread).sum(-1)
        return log_prob, (spread + 0.5).sum().expand_as(log_prob), value
