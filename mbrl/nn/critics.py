"""Action-value networks with their slowly moving targets."""

import copy

import numpy as np
import torch
from torch import Tensor, nn

from mbrl.nn.mlp import MLP, NetworkSettings
from mbrl.nn.normaliser import Normaliser


class Critics(nn.Module):
    """Q(s, a) for several critics at once: [B, S] and [B, A] to [critics, B]."""

    def __init__(
        self,
        obs_size: int,
        action_size: int,
        settings: NetworkSettings,
        count: int,
        rng: np.random.Generator,
    ) -> None:
        super().__init__()
        self.normaliser = Normaliser(obs_size)
        self.values = Normaliser(1)  # from a network's outputs to returns
        self.network = MLP(obs_size + action_size, 1, settings, rng, members=count)
        self.target_network = copy.deepcopy(self.network).requires_grad_(False)

    def forward(self, obs: Tensor, action: Tensor, mask: Tensor | None = None) -> Tensor:
        return self._evaluate(self.network, obs, action, mask)

    def target(self, obs: Tensor, action: Tensor, mask: Tensor | None = None) -> Tensor:
        return self._evaluate(self.target_network, obs, action, mask)

    def _evaluate(self, network: MLP, obs: Tensor, action: Tensor, mask: Tensor | None) -> Tensor:
        inputs = torch.cat([self.normaliser(obs), action], dim=-1)
        return self.values.undo(network(inputs, mask).squeeze(-1))

    @torch.no_grad()
    def rescale(self, mean: Tensor, scale: Tensor) -> None:
        """Give the outputs another centre and unit [1], and keep every value as it is.

        That is PopArt (van Hasselt et al. 2016): the last layers undo the change.
        """
        for network in self.network, self.target_network:
            weight, bias = network.layers[-1].parameters()
            weight.mul_(self.values.scale / scale)
            bias.mul_(self.values.scale).add_(self.values.mean - mean).div_(scale)
        self.values.mean.copy_(mean)
        self.values.scale.copy_(scale)
