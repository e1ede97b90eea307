"""Soft actor-critic (Haarnoja et al. 2018), with n-step targets."""

from typing import Any

import torch
from torch import Tensor

from mbrl.data.batches import Batch
from mbrl.learners.base import Metrics
from mbrl.learners.soft import SoftLearner, SoftSettings
from mbrl.ops.returns import n_step_target
from mbrl.randomness import normal
from mbrl.settings import Count


class SACSettings(SoftSettings):
    actor_every: Count = 1
    """Critic updates per update of the actor and the temperature."""
    window_entropy: bool = True
    """Count the entropy bonus of the states inside an n-step window, not only of its last."""


class SAC(SoftLearner):
    Settings = SACSettings
    settings: SACSettings

    def draw(self, batch: Batch) -> tuple[Any, ...]:
        steps, rows = batch.rewards.shape
        noise = normal(self.rng, steps + 1, rows, self.context.action_size)
        return noise, (self.updates + 1) % self.settings.actor_every == 0

    @torch.no_grad()
    def target(self, batch: Batch, noise: Tensor) -> Tensor:
        """y [B], from action noise [n, B, A]."""
        scored = len(noise) if self.settings.window_entropy else 1
        actions, log_probs = self.actor.sample(
            batch.next_obs[-scored:].flatten(0, 1), noise[-scored:].flatten(0, 1)
        )
        bonuses = -self.temperature() * log_probs.view(scored, -1)
        last_action = actions[-len(batch.obs) :]
        value = self.critics.target(batch.next_obs[-1], last_action).amin(0) + bonuses[-1]
        inside = bonuses if self.settings.window_entropy else None
        return n_step_target(
            batch.rewards, batch.used, batch.terminated, value, self.settings.discount, inside
        )

    def learn(self, batch: Batch, noise: Tensor, update_actor: bool) -> Metrics:
        critic_loss = self.critic_loss(batch.obs, batch.action, self.target(batch, noise[1:]))
        self.critic_optimiser.minimise(critic_loss)
        self.update_target_critics()
        if not update_actor:
            return {"critic_loss": critic_loss}

        action, log_prob = self.actor.sample(batch.obs, noise[0])
        value = self.critics(batch.obs, action).amin(0)
        actor_loss = (self.temperature() * log_prob - value).mean()
        self.actor_optimiser.minimise(actor_loss)
        self.update_policy()
        entropy = -log_prob.mean()
        self.temperature.tune(entropy)
        return {
            "critic_loss": critic_loss,
            "actor_loss": actor_loss,
            "entropy": entropy,
            "temperature": self.temperature(),
        }
