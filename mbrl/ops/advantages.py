"""On-policy estimators and objectives. Every tensor is [T, B] unless stated.

`next_values` is V at each step's true next state. `terminated` drops that bootstrap; `ended`,
which a time limit also sets, stops the trace.
"""

import torch
from torch import Tensor


def _errors(
    rewards: Tensor, values: Tensor, next_values: Tensor, terminated: Tensor, discount: float
) -> Tensor:
    assert rewards.shape == values.shape == next_values.shape
    return rewards + discount * torch.where(terminated, 0.0, next_values) - values


def _accumulate(terms: Tensor, carries: Tensor) -> Tensor:
    """x_t = term_t + carry_t · x_{t+1}, with x = 0 past the end."""
    sums = [torch.zeros_like(terms[0])]
    for term, carry in zip(terms.flip(0), carries.flip(0), strict=True):
        sums.append(term + carry * sums[-1])
    return torch.stack(sums[:0:-1])


def generalised_advantages(
    rewards: Tensor,
    values: Tensor,
    next_values: Tensor,
    terminated: Tensor,
    ended: Tensor,
    discount: float,
    trace_decay: float,
) -> Tensor:
    errors = _errors(rewards, values, next_values, terminated, discount)
    return _accumulate(errors, discount * trace_decay * (~ended).to(errors.dtype))


def vtrace(
    learner_log_probs: Tensor,
    behaviour_log_probs: Tensor,
    rewards: Tensor,
    values: Tensor,
    next_values: Tensor,
    terminated: Tensor,
    ended: Tensor,
    discount: float,
    trace_decay: float = 1.0,
    weight_limit: float = 1.0,
    trace_limit: float = 1.0,
) -> tuple[Tensor, Tensor]:
    """The value targets v and the policy's advantages, both weighted by min(ρ̄, π / μ)."""
    ratio = (learner_log_probs - behaviour_log_probs).clamp(max=20).exp()
    weight, trace = ratio.clamp(max=weight_limit), trace_decay * ratio.clamp(max=trace_limit)
    errors = _errors(rewards, values, next_values, terminated, discount)
    targets = values + _accumulate(weight * errors, discount * trace * ~ended)
    onward = torch.where(ended, next_values, torch.cat([targets[1:], next_values[-1:]]))
    return targets, weight * _errors(rewards, values, onward, terminated, discount)


def clipped_objective(ratio: Tensor, advantages: Tensor, limit: float) -> Tensor:
    """PPO's gain per sample, for tensors of any one shape."""
    return torch.minimum(ratio * advantages, ratio.clamp(1 - limit, 1 + limit) * advantages)
