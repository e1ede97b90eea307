"""What every off-policy actor-critic has. An algorithm adds its noise and its losses."""

import copy
from abc import abstractmethod
from typing import Any, ClassVar

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from mbrl.data.moments import Moments
from mbrl.data.replay import Replay
from mbrl.dynamics import Dynamics
from mbrl.learners.base import (
    Context,
    LearnerSettings,
    LearningRate,
    Metrics,
    OffPolicyLearner,
)
from mbrl.learners.exploration import ActionNoise
from mbrl.learners.rewards import RECENT_ROWS, reward_size, unit_for, value_range
from mbrl.nn.actor import Actor
from mbrl.nn.critics import Critics
from mbrl.nn.mlp import NetworkSettings
from mbrl.nn.optimiser import Adam, Clipping, move_towards
from mbrl.settings import Share, value_at


class ActorCriticSettings(LearnerSettings):
    actor: NetworkSettings = NetworkSettings()
    """The policy network."""
    critic: NetworkSettings = NetworkSettings()
    """Each critic's network."""
    critics: int = Field(default=2, ge=1, le=64)
    """Number of critics."""
    actor_rate: LearningRate = 3e-4
    """Adam's rate for the actor; may be a schedule."""
    critic_rate: LearningRate = 3e-4
    """Adam's rate for the critics; may be a schedule."""
    actor_clipping: Clipping = Clipping()
    """Limits on the actor's gradient."""
    critic_clipping: Clipping = Clipping()
    """Limits on the critics' gradient."""
    target_rate: Share = 0.005
    """τ: how far target networks move towards the trained ones at each update."""
    policy_averaging: float = Field(default=1.0, gt=0, le=1)
    """The same, for the copy of the actor that is evaluated and saved. 1 is no averaging."""
    normalise_observations: bool = False
    """Standardise the networks' inputs with the statistics of all real observations."""
    normalise_rewards: bool = False
    """Learn from very small or very large rewards as if they had a usual size."""
    bound_values: bool = False
    """Scale the critics' outputs, and clamp their targets, to what recent rewards allow."""


class ActorCritic(OffPolicyLearner):
    Settings = ActorCriticSettings
    settings: ActorCriticSettings
    stochastic: ClassVar[bool]
    noise: ActionNoise

    def __init__(self, settings: ActorCriticSettings, context: Context) -> None:
        super().__init__(settings, context)
        obs_size, self.action_size = context.state_size, context.shapes.action_size
        self.actor = Actor(context.shapes, settings.actor, self.rng, self.stochastic)
        self.critics = Critics(
            obs_size, self.action_size, settings.critic, settings.critics, self.rng
        )
        averaged = settings.policy_averaging < 1
        self.policy = copy.deepcopy(self.actor).requires_grad_(False) if averaged else self.actor
        self.actor_optimiser = Adam(
            self.actor, value_at(settings.actor_rate, 0), settings.actor_clipping
        )
        self.critic_optimiser = Adam(
            self.critics.network, value_at(settings.critic_rate, 0), settings.critic_clipping
        )
        self._observations = Moments(obs_size)
        self._episodes_end = self._adopted = False
        self._calibrated_rows = 0
        self._reward_size = 0.0
        self._behave = context.compiler.wrap("exploring step", self.behave, self, light=True)

    @abstractmethod
    def behave(self, obs: Tensor, noise: Tensor) -> Tensor:
        """The exploring action [B, A], given noise [B, A] of unit scale."""

    @property
    def model(self) -> Dynamics:
        assert self.context.model is not None, "this learner needs a world model"
        return self.context.model

    def explore(self, obs: np.ndarray) -> np.ndarray:
        inputs = torch.from_numpy(obs), torch.from_numpy(self.noise())
        with torch.no_grad():
            return self._behave(*inputs).cpu().numpy()

    def adopt_actor(self) -> None:
        """Once `actor` has a trained one's weights: its copies follow, and its scales stay."""
        for part in self.children():
            if isinstance(part, Actor):
                part.load_state_dict(self.actor.state_dict())
        self._adopted = True

    def end_episodes(self, ended: np.ndarray) -> None:
        self.noise.restart(ended)

    def follow_schedules(self, env_steps: int) -> None:
        super().follow_schedules(env_steps)
        self.actor_optimiser.rate.fill_(value_at(self.settings.actor_rate, env_steps))
        self.critic_optimiser.rate.fill_(value_at(self.settings.critic_rate, env_steps))

    def calibrate(self, replay: Replay) -> None:
        fresh, first = replay.since(self._calibrated_rows), self._calibrated_rows == 0
        self._calibrated_rows = replay.total
        if self.settings.normalise_observations:
            self._observations.add(fresh.obs)
            for part in self.children():
                if isinstance(part, Critics if self._adopted else Actor | Critics):
                    part.normaliser.match(self._observations)
        if not (self.settings.normalise_rewards or self.settings.bound_values):
            return
        recent = replay.typical(RECENT_ROWS)
        if self.settings.normalise_rewards:
            self._reward_size = max(self._reward_size, reward_size(recent.reward))
            self.use_reward_unit(self.reward_unit)
        low, high, share = -self.reward_unit, self.reward_unit, 1.0
        if self.settings.bound_values:
            # On a dataset, a penalty may take all of the reward, as an ending does.
            self._episodes_end |= bool(fresh.terminated.any()) or replay.is_dataset
            limits = self.settings.discount, self._episodes_end, self.bonus_range(recent.obs)
            (low, high), share = value_range(recent.reward, *limits), 0.1
        if first:
            self.critics.set_range(low, high)
        elif self.settings.bound_values or high != float(self.critics.values.scale):
            self.critics.move_range(low, high, share)

    @property
    def reward_unit(self) -> float:
        return unit_for(self._reward_size)

    def use_reward_unit(self, unit: float) -> None:
        self.actor_optimiser.loss_unit.fill_(unit)
        self.critic_optimiser.loss_unit.fill_(unit**2)

    def bonus_range(self, obs: np.ndarray) -> tuple[float, float]:
        """The least and the most that targets add to a reward, given recent states [N, ·]."""
        return 0.0, 0.0

    def bounded(self, target: Tensor, weight: Tensor | None = None) -> tuple[Tensor, Metrics]:
        """The critics' targets [B] within the range of returns, and what is logged of them."""
        target = target.detach()

        def mean(values: Tensor) -> Tensor:
            return (
                values.mean()
                if weight is None
                else (weight * values).sum() / weight.sum().clamp(min=1)
            )

        if not self.settings.bound_values:
            return target, {"q": mean(target)}
        clamped = self.critics.clamp(target)
        return clamped, {"q": mean(clamped), "at_bound": mean((clamped != target).float())}

    def figures(self) -> dict[str, float]:
        if not (self.settings.bound_values and self._calibrated_rows):
            return {}
        return dict(zip(("q_low", "q_high"), map(float, self.critics.range), strict=True))

    def critic_loss(
        self,
        obs: Tensor,
        action: Tensor,
        target: Tensor,
        weight: Tensor | float = 1.0,
        mask: Tensor | None = None,
    ) -> Tensor:
        """Σ_j mean ½ w (Q_j(s, a) − y)², with no gradient into s, a or y [B]."""
        values = self.critics(obs.detach(), action.detach(), mask)
        assert values.shape[1:] == target.shape
        loss: Tensor = (0.5 * weight * (values - target.detach()).square()).mean(1).sum()
        return loss

    def update_target_critics(self) -> None:
        move_towards(self.critics.target_network, self.critics.network, self.settings.target_rate)

    def update_policy(self) -> None:
        if self.policy is not self.actor:
            move_towards(self.policy, self.actor, self.settings.policy_averaging)

    def get_extra_state(self) -> dict[str, Any]:
        return (
            super().get_extra_state()
            | {
                "noise": self.noise.state_dict(),
                "observations": self._observations.state_dict(),
                "episodes_end": self._episodes_end,
                "calibrated_rows": self._calibrated_rows,
                "reward_size": self._reward_size,
            }
            | ({"adopted": True} if self._adopted else {})
        )

    def set_extra_state(self, state: dict[str, Any]) -> None:
        super().set_extra_state(state)
        self.noise.load_state_dict(state["noise"])
        self._observations.load_state_dict(state["observations"])
        self._episodes_end, self._calibrated_rows = state["episodes_end"], state["calibrated_rows"]
        self._reward_size, self._adopted = state.get("reward_size", 0.0), "adopted" in state
        self.use_reward_unit(self.reward_unit)
