"""The parts that an off-policy actor-critic holds. An algorithm adds its noise and its losses."""

import copy
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from mbrl.data.batches import Batch
from mbrl.data.moments import Moments
from mbrl.data.replay import Replay
from mbrl.dynamics import Dynamics
from mbrl.learners.base import Context, Learner, LearnerSettings, LearningRate, Metrics
from mbrl.learners.exploration import ActionNoise, Exploration, NoiseKind
from mbrl.learners.scales import RewardUnit, ValueScale
from mbrl.nn.actor import Actor
from mbrl.nn.critics import Critics
from mbrl.nn.mlp import NetworkSettings
from mbrl.nn.normaliser import Normaliser
from mbrl.nn.optimiser import Adam, Clipping, move_towards
from mbrl.nn.temperature import Temperature, TemperatureSettings
from mbrl.randomness import normal
from mbrl.settings import OrAuto, Schedule, Share, scheduled_within, value_at

_ENTROPY_ROWS = 256
_LONG_AVERAGE = 0.005  # below this rate, an average outlasts the time between calibrations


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
    policy_averaging: Annotated[Schedule, scheduled_within(1e-9, 1)] = 1.0
    """The same for the copy of the actor that is evaluated and saved, or a schedule. 1 is none."""
    normalise_observations: bool = False
    """Standardise the networks' inputs with the statistics of all real observations."""
    normalise_rewards: bool = False
    """Learn from very small or very large rewards as if they had a usual size."""
    bound_values: bool = False
    """Scale the critics' outputs, and clamp their targets, to what recent rewards allow."""
    centre_values: bool = False
    """Scale the critics' outputs to the values of recent steps instead, for long horizons."""


class SoftSettings(ActorCriticSettings):
    temperature: TemperatureSettings = TemperatureSettings()
    """The weight of the entropy bonus."""
    exploration: OrAuto[Literal["gaussian", "pink"]] = "gaussian"
    """The noise behind real actions: independent between steps, with power ∝ 1/f, or `auto`."""


class DeterministicSettings(ActorCriticSettings):
    exploration: OrAuto[NoiseKind] = "gaussian"
    """Independent, Ornstein-Uhlenbeck (`ou`) or 1/f (`pink`) noise on real actions, or `auto`."""
    noise_scale: Annotated[Schedule, scheduled_within(0, 2)] = 0.1
    """σ: the size of that noise, for actions in [−1, 1]. A schedule anneals it."""
    ou_theta: float = Field(default=0.15, gt=0, le=1)
    """θ: the share of `ou` noise that decays at each step."""


class ActorCritic(Learner):
    """With `SoftSettings`, its actor is stochastic and it has a `temperature`.

    With `DeterministicSettings`, it has a `target_actor` instead.
    """

    Settings: ClassVar[type[ActorCriticSettings]] = SoftSettings
    settings: ActorCriticSettings
    averaging: Tensor

    def __init__(self, settings: SoftSettings | DeterministicSettings, context: Context) -> None:
        super().__init__(settings, context)
        size, self.action_size = context.state_size, context.shapes.action_size
        soft, averaged = isinstance(settings, SoftSettings), settings.policy_averaging != 1
        self.actor = Actor(context.shapes, settings.actor, self.rng, stochastic=soft)
        self.critics = Critics(size, self.action_size, settings.critic, settings.critics, self.rng)
        self.policy = copy.deepcopy(self.actor).requires_grad_(False) if averaged else self.actor
        averaging = torch.tensor(value_at(settings.policy_averaging, 0))
        self.register_buffer("averaging", averaging, persistent=False)
        self.actor_optimiser = Adam(self.actor, settings.actor_rate, settings.actor_clipping)
        self.critic_optimiser = Adam(
            self.critics.network, settings.critic_rate, settings.critic_clipping
        )
        self._scheduled: list[Any] = [self.actor_optimiser, self.critic_optimiser]
        noise = settings.exploration, (context.copies, self.action_size)
        rng = context.streams["exploration"]
        if isinstance(settings, SoftSettings):
            self.temperature = Temperature(settings.temperature, self.action_size)
            self.exploration = Exploration(ActionNoise(*noise, rng))
            self._scheduled.append(self.temperature)
        else:
            self.target_actor = copy.deepcopy(self.actor).requires_grad_(False)
            process = ActionNoise(*noise, rng, settings.ou_theta)
            self.exploration = Exploration(process, settings.noise_scale)
            self._scheduled.append(self.exploration)
        self.reward_unit = RewardUnit(settings.normalise_rewards)
        self.value_bounds = Normaliser(1) if settings.centre_values else None
        self.value_scale = ValueScale(
            self.critics, settings.discount, settings.bound_values, self.value_bounds
        )
        self._observations = Moments(size)
        self._calibrated_rows, self._adopted = 0, False
        self._explore = context.compiler.wrap(
            "exploring step", self.exploring_action, self, light=True
        )

    @property
    def model(self) -> Dynamics:
        assert self.context.model is not None, "this learner needs a world model"
        return self.context.model

    def exploring_action(self, obs: Tensor, noise: Tensor) -> Tensor:
        """[B, A], given noise [B, A] of unit scale."""
        return self.exploration.action(self.actor, obs, noise)

    def explore(self, obs: np.ndarray) -> np.ndarray:
        inputs = torch.from_numpy(obs), torch.from_numpy(self.exploration.noise())
        with torch.no_grad():
            return self._explore(*inputs).cpu().numpy()

    def end_episodes(self, ended: np.ndarray) -> None:
        self.exploration.noise.restart(ended)

    def adopt_actor(self) -> None:
        """Once `actor` has a trained one's weights: its copies follow, and its scales stay."""
        for part in self.children():
            if isinstance(part, Actor):
                part.load_state_dict(self.actor.state_dict())
        self._adopted = True

    def follow_schedules(self, env_steps: int) -> None:
        super().follow_schedules(env_steps)
        for part in self._scheduled:
            part.follow_schedule(env_steps)
        if isinstance(schedule := self.settings.policy_averaging, tuple):
            self.averaging.fill_(value_at(schedule, env_steps))

    def calibrate(self, replay: Replay) -> None:
        fresh, first = replay.since(self._calibrated_rows), self._calibrated_rows == 0
        self._calibrated_rows = replay.total
        if self.settings.normalise_observations:
            self._observations.add(fresh.obs)
            kinds = Critics if self._adopted else Actor | Critics
            # Old weights need the scales that they were learned with, so those are averaged too.
            lags = self.policy is not self.actor and not first and self.averaging < _LONG_AVERAGE
            for part in self.children():
                if isinstance(part, kinds) and not (lags and part is self.policy):
                    part.normaliser.match(self._observations)
        self.reward_unit.calibrate(replay)
        self._use_reward_unit()
        self.value_scale.calibrate(replay, fresh, self.reward_unit(), self.bonus_range, first)

    def _use_reward_unit(self) -> None:
        unit = self.reward_unit()
        self.actor_optimiser.loss_unit.fill_(unit)
        self.critic_optimiser.loss_unit.fill_(unit**2)
        if self.actor.stochastic:
            self.temperature.use_unit(unit)

    @torch.no_grad()
    def bonus_range(self, obs: np.ndarray) -> tuple[float, float]:
        """The least and the most that targets add to a reward, given recent states [N, ·]."""
        shaping = getattr(self.context.model, "largest_bonus", float)()
        if not self.actor.stochastic:
            return 0.0, shaping
        device, obs = self.context.compiler.device, obs[-_ENTROPY_ROWS:]
        noise = normal(self.rng, len(obs), self.action_size).to(device)
        _, log_prob = self.actor.sample(torch.tensor(obs, device=device), noise)
        least, most = self.temperature.bonus_range(-float(log_prob.mean()))
        return least, most + shaping

    def bounded(self, target: Tensor, weight: Tensor | None = None) -> tuple[Tensor, Metrics]:
        """The critics' targets [B] within the range of returns, and what is logged of them."""
        return self.value_scale.bounded(target.detach(), weight)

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

    def update_critics(self, batch: Batch, target: Tensor, **options: Any) -> Metrics:
        """One step towards the targets [B] of the batch's own states and actions."""
        target, logged = self.bounded(target)
        loss = self.critic_loss(batch.obs, batch.action, target, **options)
        self.critic_optimiser.minimise(loss)
        return logged | {"critic_loss": loss}

    def update_target_critics(self) -> None:
        move_towards(self.critics.target_network, self.critics.network, self.settings.target_rate)

    def update_actor(self, loss: Tensor) -> Metrics:
        """One step down `loss`, after which the actor's averages follow."""
        self.actor_optimiser.minimise(loss)
        return self._follow_actor(loss)

    def update_temperature(self, entropy: Tensor) -> Metrics:
        self.temperature.tune(entropy)
        return {"entropy": entropy, "temperature": self.temperature()}

    def update_jointly(self, critic_loss: Tensor, actor_loss: Tensor) -> Metrics:
        """For losses that come from one rollout, whose gradients need the same weights."""
        actor_gradients = self.actor_optimiser.gradients(actor_loss)
        self.critic_optimiser.minimise(critic_loss)
        self.actor_optimiser.apply_gradients(actor_gradients)
        self.update_target_critics()
        return {"critic_loss": critic_loss} | self._follow_actor(actor_loss)

    def _follow_actor(self, loss: Tensor) -> Metrics:
        if not self.actor.stochastic:
            move_towards(self.target_actor, self.actor, self.settings.target_rate)
        if self.policy is not self.actor:
            move_towards(self.policy, self.actor, self.averaging)
            if isinstance(self.policy, Actor):
                self.policy.normaliser.move_towards(self.actor.normaliser, self.averaging)
        return {"actor_loss": loss}

    def figures(self) -> dict[str, float]:
        return self.value_scale.figures() if self._calibrated_rows else {}

    def get_extra_state(self) -> dict[str, Any]:
        return super().get_extra_state() | {
            "noise": self.exploration.noise.state_dict(),
            "observations": self._observations.state_dict(),
            "episodes_end": self.value_scale.episodes_end,
            "calibrated_rows": self._calibrated_rows,
            "reward_size": self.reward_unit.size,
            "adopted": self._adopted,
        }

    def set_extra_state(self, state: dict[str, Any]) -> None:
        super().set_extra_state(state)
        self.exploration.noise.load_state_dict(state["noise"])
        self._observations.load_state_dict(state["observations"])
        self.value_scale.episodes_end = state["episodes_end"]
        self._calibrated_rows, self._adopted = state["calibrated_rows"], state["adopted"]
        self.reward_unit.size = state["reward_size"]
        self._use_reward_unit()
