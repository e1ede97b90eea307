"""What DDPG and TD3 share: a deterministic actor with a target, and noise added to act."""

import copy
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from mbrl.learners.actor_critic import ActorCritic, ActorCriticSettings
from mbrl.learners.base import Context
from mbrl.learners.exploration import ActionNoise, NoiseKind
from mbrl.nn.optimiser import move_towards
from mbrl.settings import Schedule, scheduled_within, value_at

_STEEP_RANGE = 2.0  # of the tanh's input: beyond it, the slope is below 0.07
_SATURATION_WEIGHT = 0.1


class DeterministicSettings(ActorCriticSettings):
    exploration: NoiseKind = "gaussian"
    """Independent, Ornstein-Uhlenbeck (`ou`) or 1/f (`pink`) noise on real actions."""
    noise_scale: Annotated[Schedule, scheduled_within(0, 2)] = 0.1
    """σ: the size of that noise, for actions in [−1, 1]. A schedule anneals it."""
    ou_theta: float = Field(default=0.15, gt=0, le=1)
    """θ: the share of `ou` noise that decays at each step."""


class DeterministicLearner(ActorCritic):
    Settings = DeterministicSettings
    settings: DeterministicSettings
    stochastic = False
    noise_scale: Tensor

    def __init__(self, settings: DeterministicSettings, context: Context) -> None:
        super().__init__(settings, context)
        self.target_actor = copy.deepcopy(self.actor).requires_grad_(False)
        self.register_buffer("noise_scale", torch.tensor(value_at(settings.noise_scale, 0)))
        shape, rng = (context.copies, self.action_size), context.streams["exploration"]
        self.noise = ActionNoise(settings.exploration, shape, rng, settings.ou_theta)

    def follow_schedules(self, env_steps: int) -> None:
        super().follow_schedules(env_steps)
        self.noise_scale.fill_(value_at(self.settings.noise_scale, env_steps))

    def behave(self, obs: Tensor, noise: Tensor) -> Tensor:
        action: Tensor = self.actor(obs) + self.noise_scale * noise
        return action.clamp(-1, 1)

    def improve_actor(self, obs: Tensor) -> Tensor:
        """Climb the first critic, and stay where the tanh has a slope by which to come back."""
        outputs = self.actor.unsquashed(obs)
        excess = (outputs.abs() - _STEEP_RANGE).relu().square().sum(1)
        penalty = _SATURATION_WEIGHT * self.actor_optimiser.loss_unit * excess
        return self.step_actor((penalty - self.critics(obs, outputs.tanh())[0]).mean())

    def step_actor(self, loss: Tensor) -> Tensor:
        """Step down `loss`, then move every target. Gives the loss."""
        self.actor_optimiser.minimise(loss)
        self.update_target_critics()
        move_towards(self.target_actor, self.actor, self.settings.target_rate)
        self.update_policy()
        return loss
