"""Settings of stored rollouts."""

from typing import Annotated

from pydantic import Field, model_validator

from mbrl.settings import Count, Positive, Rows, Schedule, Settings, Share, scheduled_within


class CutSettings(Settings):
    """MACURA: end a rollout before the first step on which the members disagree too much."""

    quantile: Share = 0.95
    """ζ: the quantile of disagreement, over the rollouts' first steps, taken at each refill."""
    factor: Positive = 2.0
    """ξ: the threshold is this times the mean of those quantiles so far."""


class RolloutSettings(Settings):
    rule: str | None = None
    """`module:Class`: a `RolloutRule` of your own, which applies after the algorithm's."""
    every: Count = 250
    """Real steps between refills."""
    starts: Rows = 100_000
    """M: rollouts in a refill, each from a replayed state."""
    length: Annotated[Schedule, scheduled_within(1, 1000)] = 1.0
    """k: model steps in a rollout. May be a schedule, rounded down."""
    restart: bool = False
    """Where a rollout ends early, begin another, so that each refill has M·k steps."""
    keep: Count = 4
    """R: how many refills stay in the buffer."""
    real_ratio: float = Field(default=0.05, ge=0, le=1)
    """ρ: the share of each batch that is real, rounded down to whole rows."""
    cut: CutSettings | None = None
    """Cut rollouts by disagreement, and make updates in proportion to what is kept."""

    @model_validator(mode="after")
    def _check(self) -> "RolloutSettings":
        if self.restart and self.cut:
            raise ValueError("cut ends rollouts early, so it cannot go with restart")
        return self
