"""Return estimators. Time is the first axis, and T counts rewards."""

import torch
from torch import Tensor


def n_step_target(
    rewards: Tensor,
    used: Tensor,
    terminated: Tensor,
    final_value: Tensor,
    discount: float,
    next_bonuses: Tensor | None = None,
) -> Tensor:
    """Σ_{k<m} γ^k r_k + Σ_{0<k<m} γ^k e_k + γ^m (1 − terminated) V, for windows of m steps.

    rewards, used: [T, B], where `used` is true on each window's first m steps.
    terminated, final_value: [B], at the window's last step. A truncated window still bootstraps.
    next_bonuses: [T, B], the entropy bonus at each step's next state. The one that ends a window
    is left out, because V holds it. Returns [B].
    """
    assert rewards.shape == used.shape and rewards.shape[1:] == final_value.shape
    target = torch.where(terminated, 0.0, final_value)
    for t in reversed(range(len(rewards))):
        if next_bonuses is not None and t + 1 < len(rewards):
            target = target + torch.where(used[t + 1], next_bonuses[t], 0.0)
        target = torch.where(used[t], rewards[t] + discount * target, target)
    return target


def lambda_returns(
    rewards: Tensor, terminated: Tensor, next_values: Tensor, discount: float, mix: float
) -> Tensor:
    """G_t = r_t + γ (1 − d_t) [(1 − λ) V_{t+1} + λ G_{t+1}], with G_T = V_T. All are [T, B].

    With λ = 1 only V_T counts, so `next_values` may then be [1, B].
    """
    assert rewards.shape == terminated.shape and rewards.shape[1:] == next_values.shape[1:]
    returns = [next_values[-1]]
    for t in reversed(range(len(rewards))):
        onward = returns[-1] if mix == 1 else (1 - mix) * next_values[t] + mix * returns[-1]
        returns.append(rewards[t] + discount * torch.where(terminated[t], 0.0, onward))
    return torch.stack(returns[:0:-1])


def alive_before(terminated: Tensor) -> Tensor:
    """Whether no earlier step terminated. [T, B] booleans in and out."""
    alive = [torch.ones_like(terminated[0])]
    for ended in terminated[:-1]:
        alive.append(alive[-1] & ~ended)
    return torch.stack(alive)


def expansions(rewards: Tensor, terminated: Tensor, next_values: Tensor, discount: float) -> Tensor:
    """The return from step 0 that bootstraps after 1, 2, … T rewards. All are [T, ...]."""
    alive = alive_before(terminated)
    gathered = torch.zeros_like(rewards[0])
    candidates = []
    for t in range(len(rewards)):
        gathered = gathered + discount**t * torch.where(alive[t], rewards[t], 0.0)
        bootstrap = torch.where(alive[t] & ~terminated[t], next_values[t], 0.0)
        candidates.append(gathered + discount ** (t + 1) * bootstrap)
    return torch.stack(candidates)


def inverse_variance_weights(candidates: Tensor) -> Tensor:
    """Weigh horizons by how well N estimates agree, without gradient: [T, N, B] to [T, B]."""
    candidates = candidates.detach()
    variance = (candidates - candidates.mean(1, keepdim=True)).square().mean(1)
    precision = 1 / (variance + 1e-8)
    return precision / precision.sum(0)
