"""Per-dimension standardisation that is saved with the network it serves."""

import torch
from torch import Tensor, nn

from mbrl.data.moments import Moments


class Normaliser(nn.Module):
    """The identity until `match` is called."""

    mean: Tensor
    scale: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("scale", torch.ones(size))

    def match(self, moments: Moments, constant: float = 1.0) -> None:
        """To the first columns of `moments`."""
        self.mean.copy_(torch.from_numpy(moments.mean[: len(self.mean)]))
        self.scale.copy_(torch.from_numpy(moments.scale(constant)[: len(self.mean)]))

    def move_towards(self, other: "Normaliser", share: Tensor) -> None:
        self.mean.lerp_(other.mean, share)
        self.scale.lerp_(other.scale, share)

    def forward(self, x: Tensor) -> Tensor:
        return (x - self.mean) / self.scale

    def undo(self, z: Tensor) -> Tensor:
        return self.mean + self.scale * z
