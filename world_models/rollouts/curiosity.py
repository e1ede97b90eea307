"""Directed exploration: a bonus on imagined steps that the model knows little about.

    u²(s, a) = mean over the state's entries of  Var_e μ_e / mean_e σ_e²
    b = u² / (u² + (k · median u)²)                    r̃ = r + β b

μ_e and σ_e are member e's mean and deviation, and the median is over real steps. A small network
stands in for b, since every member on every imagined row would double a run's cost. β falls to
zero as rewards cease to be rare, and is zero from the start where they never were.
"""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mbrl.compiler import Compiler
from mbrl.data.replay import Replay
from mbrl.data.rewards import RARE, rewarded
from mbrl.dynamics import Step, imagined_step
from mbrl.nn.mlp import MLP, NetworkSettings
from mbrl.nn.optimiser import Adam
from mbrl.settings import Positive, Settings, falls_due
from world_models.rollouts.rules import RolloutRule

_KNEE = 1.5  # k
_RECENT_ROWS = 5000  # whose rewards decide β
_EVERY, _STEPS, _BATCH = 100, 40, 256  # real steps between fits of the network, and each fit's size
_REAL_ROWS, _IMAGINED_ROWS, _DEPTH = 512, 1536, 16
_LARGEST_LOGIT = 6.0


class CuriositySettings(Settings):
    weight: Positive = 0.1
    """The largest bonus, as a share of the range of rewards, once a reward has been found."""


def novelty_logits(mean: Tensor, log_variance: Tensor, real_rows: int) -> Tensor:
    """logit b [B], from the members' predictions of the state [E, B, S]. Real rows come first."""
    log_u2 = ((mean.var(0) / log_variance.exp().mean(0)).mean(-1) + 1e-12).log()
    return log_u2 - log_u2[:real_rows].median() - 2 * math.log(_KNEE)


def bonus_weight(rewards: np.ndarray, terminated: np.ndarray, weight: float) -> float:
    """β, from recent real steps. Where all steps pay or cost alike, the task is in its endings."""
    if not np.ptp(rewards):
        return 0.0 if terminated.any() and rewards.any() else 1.0
    return weight * float(np.ptp(rewards) * max(0, 1 - rewarded(rewards).mean() / RARE))


class Curiosity(RolloutRule):
    weight: Tensor

    def __init__(
        self, settings: CuriositySettings, model: Any, compiler: Compiler, rng: np.random.Generator
    ) -> None:
        super().__init__(settings, model, compiler)
        shape = NetworkSettings(hidden=(64, 64), activation="silu")
        self.rng, self.network = rng, MLP(len(model.ensemble.inputs.mean), 1, shape, rng)
        self.optimiser = Adam(self.network, 3e-3)
        self.register_buffer("weight", torch.zeros(()))
        self.ended = False  # for good, so that it costs no more time
        self._step = compiler.wrap("novelty network's fitting step", self._learn, self)

    def reward(self, obs: Tensor, action: Tensor, step: Step) -> Tensor:
        if self.ended:
            return step.reward
        ensemble = self.model.ensemble
        logits: Tensor = self.network(ensemble.inputs(ensemble.joined(obs, action))).flatten()
        return step.reward + self.weight * logits.sigmoid()

    def largest_bonus(self) -> float:
        return float(self.weight)

    def calibrate(self, replay: Replay) -> None:
        if self.ended:
            return
        recent = replay.typical(_RECENT_ROWS)
        self.weight.fill_(bonus_weight(recent.reward, recent.terminated, self.settings.weight))
        if not self.weight:
            self.ended = True
            self.compiler.check_again()

    def advance(self, source: Any, before: int, now: int) -> None:
        if self.ended or not falls_due(_EVERY, before, now):
            return
        x, logits = self._examples(source.replay, getattr(source, "buffer", None))
        batches = torch.from_numpy(self.rng.integers(len(x), size=(_STEPS, _BATCH)))
        self._step.burst([(x[rows], logits[rows]) for rows in batches])

    def _learn(self, x: Tensor, logits: Tensor) -> Tensor:
        loss: Tensor = (self.network(x).flatten() - logits).square().mean()
        self.optimiser.minimise(loss)
        return loss.detach()

    @torch.no_grad()
    def _examples(self, replay: Replay, imagined: Replay | None) -> tuple[Tensor, Tensor]:
        """Standardised inputs [N, ·] and their logits [N], where the data is and around it."""
        ensemble, real = self.model.ensemble, self._pick(replay, _REAL_ROWS)
        others = [self._pick(imagined, _IMAGINED_ROWS)] if imagined else self._wander(replay)
        x = torch.cat([ensemble.joined(*pair) for pair in (real, *others)])
        mean, log_variance = ensemble(x.expand(ensemble.members, -1, -1))
        logits = novelty_logits(mean[..., :-1], log_variance[..., :-1], _REAL_ROWS)
        return ensemble.inputs(x), logits.nan_to_num(0).clamp(-_LARGEST_LOGIT, _LARGEST_LOGIT)

    def _pick(self, replay: Replay, count: int) -> tuple[Tensor, Tensor]:
        steps = replay[replay.pick(count, self.rng)]
        return torch.tensor(steps.obs).to(self.weight), torch.tensor(steps.action).to(self.weight)

    def _wander(self, replay: Replay) -> list[tuple[Tensor, Tensor]]:
        """For a run that stores no rollouts: from replayed states, hold other steps' actions."""
        rows, pairs = _IMAGINED_ROWS // _DEPTH, []
        obs, action = self._pick(replay, rows)[0], self._pick(replay, rows)[1]
        noise = [part.to(obs.device) for part in self.model.step_noise(_DEPTH, rows, self.rng)]
        for t in range(_DEPTH):
            obs = imagined_step(self.model, obs, action, tuple(part[t] for part in noise)).next_obs
            pairs.append((obs, action))
        return pairs

    def figures(self) -> dict[str, float]:
        return {"curiosity": float(self.weight)}

    def get_extra_state(self) -> bool:
        return self.ended

    def set_extra_state(self, state: bool) -> None:
        self.ended = state
