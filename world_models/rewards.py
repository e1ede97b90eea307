"""The gradient of a reward function that autograd cannot follow, by finite differences."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

Reward = Callable[[Tensor, Tensor, Tensor], Tensor]

_WAYS_OUT = {"numpy", "__array__", "__dlpack__", "tolist", "item", "__float__"}
_STEP = 0.01  # of an entry's deviation


def differentiable(
    reward: Reward, obs: Tensor, action: Tensor, scale: Callable[[], Tensor]
) -> Reward:
    """`reward` itself, unless it loses its gradient on the trial rows `obs` and `action`.

    `scale` gives the deviation [S] of the observations' entries.
    """

    def by_differences(obs: Tensor, action: Tensor, next_obs: Tensor) -> Tensor:
        deviation = scale().to(obs)
        steps = _STEP * deviation, obs.new_full(action.shape[1:], _STEP), _STEP * deviation
        result: Tensor = _Differenced.apply(reward, steps, obs, action, next_obs)  # type: ignore[no-untyped-call]
        return result

    return by_differences if _loses_gradient(reward, (obs, action, obs)) else reward


@torch.inference_mode(False)
@torch.enable_grad()
def _loses_gradient(reward: Reward, rows: tuple[Tensor, ...]) -> bool:
    """Wholly or in part. One that is level between jumps, as a comparison is, has none."""
    used = set()

    class Followed(Tensor):
        """Whatever is computed from one is one too."""

        @classmethod
        def __torch_function__(cls, func: Any, *given: Any, **named: Any) -> Any:
            used.add(func.__name__)
            return super().__torch_function__(func, *given, **named)  # type: ignore[no-untyped-call]

    rng = np.random.default_rng(0)
    inputs = [torch.tensor(rng.uniform(-1, 1, x.shape)).to(x) for x in rows]
    try:
        result = reward(*(x.clone().requires_grad_().clone().as_subclass(Followed) for x in inputs))
    except Exception:  # it has taken rows without a gradient
        return True
    if used & _WAYS_OUT or result.requires_grad:
        return bool(used & _WAYS_OUT)
    steps = [x.new_full(x.shape[1:], _STEP) for x in inputs]
    return any(slopes(reward, inputs, n, steps[n]).any() for n in range(len(inputs)))


class _Differenced(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, reward: Reward, steps: tuple[Tensor, ...], *inputs: Tensor) -> Tensor:
        ctx.reward, ctx.steps = reward, steps
        ctx.save_for_backward(*inputs)
        return reward(*(x.detach().clone() for x in inputs)).clone()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        inputs = [x.detach() for x in ctx.saved_tensors]
        found = (
            gradient[:, None] * slopes(ctx.reward, inputs, n, ctx.steps[n]) if needed else None
            for n, needed in enumerate(ctx.needs_input_grad[2:])
        )
        return None, None, *found


def slopes(reward: Reward, inputs: list[Tensor], which: int, steps: Tensor) -> Tensor:
    """∂r / ∂inputs[which], [B, D], from central differences with `steps` [D].

    A limiter keeps a jump, such as that of a bonus for being upright, from counting as a
    steep slope. Entries that the reward ignores are ruled out in halves, since most are.
    """
    x = inputs[which]

    def at(moved: Tensor) -> Tensor:
        return reward(
            *(moved if n == which else own.clone() for n, own in enumerate(inputs))
        ).clone()

    here, found = at(x.clone()), torch.zeros_like(x)
    # Unequal, so that two entries' effects do not cancel, and large enough to survive rounding.
    sizes = steps.maximum(1e-4 * x.abs()) * (1 + 0.3 * torch.arange(x.shape[1]).to(x).sin())
    waiting = [(0, x.shape[1])]
    while waiting:
        start, stop = waiting.pop()
        shift = torch.zeros_like(x)
        shift[:, start:stop] = sizes[:, start:stop]
        ahead = at(x + shift) - here
        if not ahead.any():
            continue
        if stop - start > 1:
            waiting += (start, middle := (start + stop) // 2), (middle, stop)
            continue
        behind = here - at(x - shift)
        size = ((ahead + behind).abs() / 2).minimum(2 * ahead.abs().minimum(behind.abs()))
        found[:, start] = torch.where(ahead * behind > 0, ahead.sign() * size / sizes[:, start], 0)
    return found
