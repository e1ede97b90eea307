"""Several multilayer perceptrons of one shape, evaluated as batched matrix products."""

from collections.abc import Callable
from itertools import pairwise
from typing import Annotated, Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from mbrl.randomness import truncated_normal
from mbrl.settings import Settings

Activation = Literal["relu", "silu", "hardswish", "tanh"]
Widths = Annotated[
    tuple[Annotated[int, Field(ge=1, le=8192)], ...], Field(min_length=1, max_length=16)
]


def _silu_slope(x: Tensor) -> Tensor:
    gate = torch.sigmoid(x)
    return gate * (1 + x * (1 - gate))


def _hardswish_slope(x: Tensor) -> Tensor:
    return torch.where(x <= -3, 0.0, torch.where(x < 3, x / 3 + 0.5, 1.0))


# Each activation with its derivative, which tangents need.
_ACTIVATIONS: dict[str, tuple[Callable[[Tensor], Tensor], Callable[[Tensor], Tensor]]] = {
    "relu": (functional.relu, lambda x: (x > 0).to(x.dtype)),
    "silu": (functional.silu, _silu_slope),
    "hardswish": (functional.hardswish, _hardswish_slope),
    "tanh": (torch.tanh, lambda x: 1 - x.tanh().square()),
}


class NetworkSettings(Settings):
    hidden: Widths = (256, 256)
    """Width of each hidden layer."""
    activation: Activation = "relu"
    """`hardswish` has the shape of `silu` and needs no exponential."""
    layer_norm: bool = False
    """Normalise each hidden layer before its activation."""
    head_scale: float = Field(default=1.0, ge=0, le=10)
    """Factor on the last layer's initial weights."""


class Layer(nn.Module):
    """One affine map per member: [E, B, in] to [E, B, out]."""

    def __init__(self, weight: np.ndarray, bias: np.ndarray) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.tensor(weight, dtype=torch.float32))  # [E, in, out]
        self.bias = nn.Parameter(torch.tensor(bias, dtype=torch.float32))  # [E, 1, out]

    def forward(self, x: Tensor) -> Tensor:
        return torch.bmm(x, self.weight) + self.bias


class MLP(nn.Module):
    def __init__(
        self,
        inputs: int,
        outputs: int,
        settings: NetworkSettings,
        rng: np.random.Generator,
        members: int = 1,
        init: Literal["uniform", "truncated_normal", "orthogonal"] = "uniform",
    ) -> None:
        super().__init__()
        self.members = members
        self.settings = settings
        self.activation, self.slope = _ACTIVATIONS[settings.activation]
        layers = []
        for depth, (fan_in, fan_out) in enumerate(pairwise([inputs, *settings.hidden, outputs])):
            scale = fan_in**-0.5 * (settings.head_scale if depth == len(settings.hidden) else 1)
            shape = (members, fan_in + 1, fan_out)  # the last row is the bias
            if init == "uniform":
                values = rng.uniform(-scale, scale, shape)
            elif init == "orthogonal":
                gain = settings.head_scale if depth == len(settings.hidden) else 2**0.5
                left, _, right = np.linalg.svd(rng.normal(size=shape)[:, :-1], full_matrices=False)
                values = np.pad(gain * left @ right, ((0, 0), (0, 1), (0, 0)))
            else:
                values = truncated_normal(rng, shape) * scale / 2
                values[:, -1] = 0
            layers.append(Layer(values[:, :-1], values[:, -1:]))
        self.layers = nn.ModuleList(layers)

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        """[E, B, in], or [B, in] for all members alike, to [E, B, out].

        `mask` [E, B, Σ hidden] multiplies the hidden units, for dropout.
        """
        x = x.expand(self.members, -1, -1)
        *hidden, head = self.layers
        masks = () if mask is None else mask.split(list(self.settings.hidden), dim=-1)
        for depth, layer in enumerate(hidden):
            x = layer(x) * masks[depth] if masks else layer(x)
            if self.settings.layer_norm:
                x = functional.layer_norm(x, x.shape[-1:])
            x = self.activation(x)
        output: Tensor = head(x)
        return output

    def directional_derivatives(self, x: Tensor, directions: Tensor) -> Tensor:
        """J(x)·v for K directions a row, by carrying tangents beside the forward pass.

        x: [E, B, in]; directions: [E, K, B, in]. Returns [E, K, B, out].
        """
        assert not self.settings.layer_norm
        members, count, rows, _ = directions.shape
        tangents = directions
        for layer, weight in zip(self.layers, self.weights(), strict=True):
            tangents = torch.bmm(tangents.flatten(1, 2), weight).view(members, count, rows, -1)
            if layer is not self.layers[-1]:
                x = layer(x)
                tangents = tangents * self.slope(x)[:, None]
                x = self.activation(x)
        return tangents

    def weights(self) -> list[Tensor]:
        """The matrices without the biases, first layer to head."""
        return [layer.weight for layer in self.layers if isinstance(layer, Layer)]
