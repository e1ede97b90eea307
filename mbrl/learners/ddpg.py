"""Deep deterministic policy gradient (Lillicrap et al. 2016), with n-step targets."""

import copy
from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor

from mbrl.data.batches import Batch
from mbrl.learners.base import Context, Learner, LearnerSettings, Metrics
from mbrl.learners.exploration import ActionNoise, NoiseKind
from mbrl.nn.optimiser import move_towards
from mbrl.ops.returns import n_step_target
from mbrl.settings import Schedule, scheduled_within, value_at


class DDPGSettings(LearnerSettings):
    critics: int = Field(default=1, ge=1, le=64)
    """Number of critics. Targets take their minimum."""
    exploration: NoiseKind = "gaussian"
    """Independent, Ornstein-Uhlenbeck (`ou`) or 1/f (`pink`) noise on real actions."""
    noise_scale: Annotated[Schedule, scheduled_within(0, 2)] = 0.1
    """σ, for actions in [−1, 1]. A schedule anneals it."""
    ou_theta: float = Field(default=0.15, gt=0, le=1)
    """θ: the share of `ou` noise that decays at each step."""


class DDPG(Learner):
    Settings = DDPGSettings
    settings: DDPGSettings
    stochastic = False
    noise_scale: Tensor

    def __init__(self, settings: DDPGSettings, context: Context) -> None:
        super().__init__(settings, context)
        self.target_actor = copy.deepcopy(self.actor).requires_grad_(False)
        self.register_buffer("noise_scale", torch.tensor(value_at(settings.noise_scale, 0)))
        shape, rng = (context.copies, context.action_size), context.streams["exploration"]
        self.noise = ActionNoise(settings.exploration, shape, rng, settings.ou_theta)

    def follow_schedules(self, env_steps: int) -> None:
        super().follow_schedules(env_steps)
        self.noise_scale.fill_(value_at(self.settings.noise_scale, env_steps))

    def behave(self, obs: Tensor, noise: Tensor) -> Tensor:
        action: Tensor = self.actor(obs) + self.noise_scale * noise
        return action.clamp(-1, 1)

    def draw(self, batch: Batch) -> tuple[Any, ...]:
        return ()

    @torch.no_grad()
    def target(self, batch: Batch) -> Tensor:
        last = batch.next_obs[-1]
        value = self.critics.target(last, self.target_actor(last)).amin(0)
        return n_step_target(
            batch.rewards, batch.used, batch.terminated, value, self.settings.discount
        )

    def learn(self, batch: Batch) -> Metrics:
        critic_loss = self.critic_loss(batch.obs, batch.action, self.target(batch))
        self.critic_optimiser.minimise(critic_loss)

        actor_loss = -self.critics(batch.obs, self.actor(batch.obs))[0].mean()
        self.actor_optimiser.minimise(actor_loss)

        self.update_target_critics()
        move_towards(self.target_actor, self.actor, self.settings.target_rate)
        self.update_policy()
        return {"critic_loss": critic_loss, "actor_loss": actor_loss}
