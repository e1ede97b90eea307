"""Adam, Muon, clipping and target updates as in-place tensor arithmetic, so that they compile."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from mbrl.compiler import operators
from mbrl.settings import Positive, Schedule, Settings, value_at

_BETAS = (0.9, 0.999)
_MOMENTUM, _QUINTIC, _ITERATIONS = 0.95, (3.4445, -4.775, 2.0315), 4
_USUAL_STEP = 0.2  # the root mean square of Adam's, as a share of the rate


class Clipping(Settings):
    norm: Positive | None = None
    """Largest length of the whole gradient."""
    value: Positive | None = None
    """Largest size of any one element, applied before `norm`."""


def clip(gradients: Sequence[Tensor], limits: Clipping) -> list[Tensor]:
    clipped = list(gradients)
    if limits.value is not None:
        clipped = [gradient.clamp(-limits.value, limits.value) for gradient in clipped]
    if limits.norm is not None:
        length = torch.stack([gradient.square().sum() for gradient in clipped]).sum().sqrt()
        factor = (limits.norm / (length + 1e-6)).clamp(max=1)
        clipped = [gradient * factor for gradient in clipped]
    return clipped


class Adam(nn.Module):
    """Adam over one module's parameters. Its `learning_rate` is a buffer: change it in place."""

    learning_rate: Tensor
    bias_corrections: Tensor
    loss_unit: Tensor

    def __init__(
        self,
        network: nn.Module,
        learning_rate: Schedule,
        clipping: Clipping | None = None,
        epsilon: float = 1e-8,
    ) -> None:
        super().__init__()
        self.clipping, self.epsilon = clipping or Clipping(), epsilon
        self._weights = network.parameters  # not a submodule: its owner saves the network
        self._schedule = learning_rate
        self.register_buffer("learning_rate", torch.tensor(float(value_at(learning_rate, 0))))
        self.register_buffer("bias_corrections", torch.zeros(2))  # 1 − β^t
        # Losses are divided by it, so that `epsilon` and the clipping suit any scale of loss.
        self.register_buffer("loss_unit", torch.ones(()), persistent=False)
        self.means, self.squares = nn.Module(), nn.Module()
        for index, weight in enumerate(network.parameters()):
            self.means.register_buffer(str(index), torch.zeros_like(weight))
            self.squares.register_buffer(str(index), torch.zeros_like(weight))

    def follow_schedule(self, env_steps: int) -> None:
        self.learning_rate.fill_(value_at(self._schedule, env_steps))

    def gradients(self, loss: Tensor) -> Sequence[Tensor]:
        weights = list(self._weights())
        return torch.autograd.grad(loss / self.loss_unit, weights, materialize_grads=True)

    @torch.no_grad()
    def apply_gradients(self, gradients: Sequence[Tensor]) -> None:
        first, second = self.bias_corrections
        first, second = (
            first + (1 - _BETAS[0]) * (1 - first),
            second + (1 - _BETAS[1]) * (1 - second),
        )
        step, epsilon = self.learning_rate * second.sqrt() / first, self.epsilon * second.sqrt()
        self.bias_corrections.copy_(torch.stack([first, second]))
        kept = list(self._weights()), list(self.means.buffers()), list(self.squares.buffers())
        if operators.is_fusing() and operators.suit_adam(kept[0], gradients):
            limits = self.clipping.value, self.clipping.norm
            return operators.adam(*kept, gradients, step, epsilon, _BETAS, *limits)
        for weight, mean, square, gradient in zip(
            *kept, clip(gradients, self.clipping), strict=True
        ):
            mean.mul_(_BETAS[0]).add_(gradient, alpha=1 - _BETAS[0])
            square.mul_(_BETAS[1]).add_(gradient * gradient, alpha=1 - _BETAS[1])
            weight.sub_(step * mean / (square.sqrt() + epsilon))

    def minimise(self, loss: Tensor) -> None:
        """One step down `loss`. Other networks' weights get no gradient, and cost none."""
        self.apply_gradients(self.gradients(loss))


def orthogonalised(matrices: Tensor) -> Tensor:
    """[E, M, N] with its singular values brought near 1, by Newton–Schulz iterations."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalised(matrices.mT).mT
    (a, b, c), x = _QUINTIC, matrices
    x = x / (x.square().sum((1, 2), keepdim=True).sqrt() + 1e-20)
    for _ in range(_ITERATIONS):
        gram = x @ x.mT
        x = torch.baddbmm(a * x, torch.baddbmm(b * gram, gram, gram, alpha=c), x)
    return x


class Muon(Adam):
    """Jordan et al. (2024): each of `matrices` [E, in, out] follows its orthogonalised momentum.

    So faint directions of the gradient are learned as fast as strong ones. The rest is Adam's.
    """

    def __init__(
        self,
        network: nn.Module,
        matrices: Sequence[Tensor],
        learning_rate: Schedule,
        clipping: Clipping | None = None,
    ) -> None:
        super().__init__(network, learning_rate, clipping)
        self.momenta = nn.Module()
        for index, weight in enumerate(network.parameters()):
            if weight.ndim == 3 and any(weight is matrix for matrix in matrices):
                self.momenta.register_buffer(str(index), torch.zeros_like(weight))

    @torch.no_grad()
    def apply_gradients(self, gradients: Sequence[Tensor]) -> None:
        weights, rest = list(self._weights()), clip(gradients, self.clipping)
        for name, momentum in self.momenta.named_buffers():
            weight, gradient = weights[int(name)], rest[int(name)]
            momentum.mul_(_MOMENTUM).add_(gradient)
            step = self.learning_rate * (_USUAL_STEP * max(weight.shape[1:]) ** 0.5)
            weight.sub_(step * orthogonalised(gradient.add(momentum, alpha=_MOMENTUM)))
            rest[int(name)] = torch.zeros_like(gradient)
        super().apply_gradients(rest)


@torch.no_grad()
def move_towards(follower: nn.Module, leader: nn.Module, tau: float | Tensor) -> None:
    """Polyak averaging: θ̄ ← (1 − τ) θ̄ + τ θ."""
    for slow, fast in zip(follower.parameters(), leader.parameters(), strict=True):
        slow.lerp_(fast, tau)
