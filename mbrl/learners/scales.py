"""The size of a task's rewards, and the returns that they allow."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from mbrl.data.replay import Replay
from mbrl.data.transitions import Transitions
from mbrl.nn.critics import Critics
from mbrl.nn.normaliser import Normaliser

_RECENT_ROWS = 10_000  # whose rewards count
_VALUED_ROWS, _LEAST_STEPS = 256, 20  # centred outputs span at least so many steps' rewards
_USUAL_SIZES = 0.5, 30.0  # for which the presets' other settings are made


class RewardUnit:
    """1 for rewards of a usual size, and otherwise what brings them to the nearest such size."""

    def __init__(self, enabled: bool) -> None:
        self._enabled, self.size = enabled, 0.0

    def calibrate(self, replay: Replay) -> None:
        if self._enabled:
            self.size = max(self.size, *map(abs, reward_range(replay.typical(_RECENT_ROWS).reward)))

    def __call__(self) -> float:
        return self.size / float(np.clip(self.size, *_USUAL_SIZES)) or 1.0


class ValueScale:
    """Keeps the critics' outputs on the scale of the returns. If `bounding`, targets stay there.

    The outputs span all possible returns. Given `bounds` to hold those, they span the usual ones.
    """

    def __init__(
        self, critics: Critics, discount: float, bounding: bool, bounds: Normaliser | None = None
    ) -> None:
        self._critics, self._discount, self._bounding = critics, discount, bounding
        self._bounds, self._centring = bounds or critics.values, bounds is not None
        self.episodes_end = False

    @property
    def range(self) -> tuple[Tensor, Tensor]:
        return self._bounds.mean - self._bounds.scale, self._bounds.mean + self._bounds.scale

    @torch.no_grad()
    def calibrate(
        self,
        replay: Replay,
        fresh: Transitions,
        unit: float,
        bonus_range: Callable[[np.ndarray], tuple[float, float]],
        first: bool,
    ) -> None:
        low, high, share, bounds = -unit, unit, 1.0, self._bounds
        if follows_rewards := self._bounding or self._centring:
            # On a dataset, a penalty may take all of the reward, as an ending does.
            self.episodes_end |= bool(fresh.terminated.any()) or replay.is_dataset
            recent = replay.typical(_RECENT_ROWS)
            limits = self._discount, self.episodes_end, bonus_range(recent.obs)
            (low, high), share = value_range(recent.reward, *limits), 0.1
        mean, scale = (torch.full_like(bounds.mean, x / 2) for x in (high + low, high - low))
        if not first:
            mean, scale = bounds.mean.lerp(mean, share), bounds.scale.lerp(scale, share)
        if first or self._centring:
            bounds.mean.copy_(mean)
            bounds.scale.copy_(scale)
        elif follows_rewards or high != float(bounds.scale):
            self._critics.rescale(mean, scale)
        if self._centring:
            self._centre(recent, first)

    def _centre(self, recent: Transitions, first: bool) -> None:
        """With a long horizon, the values that matter differ by a tiny part of their range."""
        critics, bounds = self._critics, self._bounds
        least = bounds.scale * (1 - self._discount) * _LEAST_STEPS
        if first:
            critics.values.mean.copy_(bounds.mean)
            critics.values.scale.copy_(least)
            return
        rows = slice(None, None, max(1, len(recent.obs) // _VALUED_ROWS))
        values = critics.target(*(least.new_tensor(field[rows]) for field in recent[:2]))
        scale = least.maximum(2 * values.std(correction=0))
        critics.rescale(values.mean()[None], critics.values.scale.lerp(scale, 0.25))

    def bounded(self, target: Tensor, weight: Tensor | None) -> tuple[Tensor, dict[str, Tensor]]:
        def mean(values: Tensor) -> Tensor:
            if weight is None:
                return values.mean()
            return (weight * values).sum() / weight.sum().clamp(min=1)

        if not self._bounding:
            return target, {"q": mean(target)}
        clamped = target.clamp(*self.range)
        return clamped, {"q": mean(clamped), "at_bound": mean((clamped != target).float())}

    def figures(self) -> dict[str, float]:
        low, high = map(float, self.range)
        return {"q_low": low, "q_high": high} if self._bounding else {}


def reward_range(rewards: np.ndarray) -> tuple[float, float]:
    """The middle 98% of rewards or, if they are sparse, all: the rare ones are then the task."""
    low, high = np.quantile(rewards, [0.01, 0.99])
    if high - low < 0.1 * np.ptp(rewards):
        low, high = rewards.min(), rewards.max()
    return float(low), float(high)


def value_range(
    rewards: np.ndarray, discount: float, episodes_end: bool, bonuses: tuple[float, float] = (0, 0)
) -> tuple[float, float]:
    """Bounds on a discounted return. The upper leaves room for a policy that earns more."""
    low, high = reward_range(rewards)
    low, high = low + bonuses[0], high + (high - low) + bonuses[1]
    if episodes_end:
        low, high = min(low, 0), max(high, 0)
    if high == low:
        low, high = low - 0.5, high + 0.5
    return low / (1 - discount), high / (1 - discount)
