"""The one loop behind every off-policy algorithm: collect, fit, imagine, update."""

import math
from contextlib import ExitStack
from typing import Any

import numpy as np

from mbrl.compiler import Compiler
from mbrl.data.batches import Batch
from mbrl.data.replay import Replay, sample_batch
from mbrl.envs.adapted import Adapted
from mbrl.envs.collector import Collector
from mbrl.envs.evaluation import play_episodes
from mbrl.envs.making import Factory, make_env
from mbrl.errors import RunError
from mbrl.learners import Context
from mbrl.policy import Policy
from mbrl.randomness import Streams, derive_seeds
from mbrl.settings import falls_due, value_at
from pipelines.config.schema import RunConfig
from pipelines.loops.phases import PhaseClock
from world_models.known_tasks import known_rule, observation_limits
from world_models.model import WorldModel
from world_models.rollouts import Rollouts
from world_models.training import ModelTrainer

_CALIBRATE_EVERY = 250


class OffPolicyLoop:
    """Training as a sequence of `advance` calls, between which its state can be saved."""

    def __init__(
        self,
        config: RunConfig,
        factory: Factory | None,
        compiler: Compiler,
        background: bool = False,
    ) -> None:
        self.config = config
        self.streams, self.clock = Streams(config.seed), PhaseClock()
        self._owed_updates = 0.0
        self._dropped_rows = 0
        self._totals: dict[str, list[float]] = {}  # the sum and count of each update metric
        self.model: WorldModel | None = None
        self.trainer: ModelTrainer | None = None
        self.rollouts: Rollouts | None = None
        with ExitStack() as resources:
            self.eval_env = Adapted(make_env(config.env, factory), config.env)
            only = self.eval_env if config.env.single_instance else None
            resources.callback(self.eval_env.close)
            self._build_parts(compiler, background)
            self.collector = Collector(config.env, config.seed, factory, only)
            if only:
                resources.pop_all()  # the collector closes it
            resources.callback(self.collector.close)
            if self.trainer:
                resources.callback(self.trainer.close)
            self.close = resources.pop_all().close

    def _build_parts(self, compiler: Compiler, background: bool) -> None:
        config, adapter = self.config, self.eval_env.adapter
        sizes = adapter.obs_size, adapter.action_size
        self.replay = Replay(*sizes, config.replay.capacity, streams=config.env.copies)
        if config.model:
            rule = known_rule(self.eval_env.env)
            self.model = WorldModel(config.model, adapter, rule, self.streams["model"])
            self.model.requires_grad_(False).to(compiler.device)
            limits = observation_limits(self.eval_env)
            self.trainer = ModelTrainer(self.model, self.streams, compiler, limits, background)
        context = Context(*sizes, self.streams, compiler, config.env.copies, self.model)
        self.learner = config.learner_class(config.learner, context).to(compiler.device)
        self.policy = Policy(self.learner.policy, adapter)
        if config.rollouts and self.model:
            rng = self.streams["rollouts"]
            self.rollouts = Rollouts(config.rollouts, self.model, self.learner, rng)

    @property
    def env_steps(self) -> int:
        return self.collector.env_steps

    def advance(self) -> None:
        """One step of every environment, and all the work that those steps earn."""
        config, before = self.config, self.env_steps
        with self.clock("collect"):
            self._collect()
        now, start = self.env_steps, max(config.warmup, 1)
        if now < start:
            return
        self.learner.follow_schedules(now)
        if falls_due(_CALIBRATE_EVERY, before, now, start):
            self.learner.calibrate(self.replay)
        if self.trainer:
            with self.clock("model"):
                self.trainer.publish_if_due(now)
                if falls_due(self.trainer.settings.fit_every, before, now, start):
                    self.trainer.begin_fit(self.replay, now)
        rate = value_at(config.replay.updates_per_step, now)
        if self.rollouts:
            if falls_due(self.rollouts.settings.every, before, now, start):
                with self.clock("rollouts"):
                    self.rollouts.refill(self.replay, now)
            rate *= self.rollouts.update_factor
        self._owed_updates += rate * (now - max(before, config.warmup))
        with self.clock("update"):
            while self._owed_updates > 1 - 1e-9:
                self._owed_updates -= 1
                self._update()

    def _collect(self) -> None:
        obs = self.collector.obs
        if self.env_steps < self.config.warmup:
            shape = len(obs), self.replay.action_size
            actions = self.streams["warmup"].uniform(-1, 1, shape).astype(np.float32)
        else:
            actions = self.learner.explore(obs)
            if not np.isfinite(actions).all():
                raise RunError(f"the policy's action is not finite at step {self.env_steps}")
        steps = self.collector.step(actions)
        self.replay.add(steps)
        self.learner.noise.restart(steps.terminated | steps.truncated)

    def sample(self) -> Batch:
        settings = self.config.replay
        shares = [(self.replay, settings.batch_size)]
        if self.rollouts and len(self.rollouts.buffer):
            real = math.floor(settings.batch_size * self.rollouts.settings.real_ratio + 1e-9)
            shares = [(self.replay, real), (self.rollouts.buffer, settings.batch_size - real)]
        return sample_batch(shares, settings.n_step, self.streams["batches"])

    def _update(self) -> None:
        metrics = {name: value.item() for name, value in self.learner.update(self.sample()).items()}
        self._dropped_rows += int(metrics.pop("dropped_rows", 0))
        for name, value in metrics.items():
            if not math.isfinite(value):
                part = name.replace("_", " ")
                raise RunError(f"the learner's {part} is not finite at step {self.env_steps}")
            total = self._totals.setdefault(name, [0.0, 0])
            total[0] += value
            total[1] += 1

    @property
    def can_evaluate(self) -> bool:
        return self.collector.between_episodes or not self.config.env.single_instance

    def evaluate(self) -> dict[str, float]:
        """Its seeds depend on the step alone, so evaluating more often changes nothing else."""
        config = self.config
        seeds = derive_seeds(config.seed, "evaluation", config.eval_episodes, self.env_steps)
        with self.clock("evaluate"):
            returns, lengths = play_episodes(
                self.eval_env, self.policy.act, seeds, config.eval_max_steps
            )
        if config.env.single_instance:
            self.collector.restart()
            self._note_restart()
        return {
            "eval/return": float(np.mean(returns)),
            "eval/return_std": float(np.std(returns)),
            "eval/length": float(np.mean(lengths)),
        }

    def _note_restart(self) -> None:
        self.replay.cut_episodes()
        self.learner.noise.restart(np.ones(self.config.env.copies, dtype=bool))

    def take_metrics(self) -> dict[str, float]:
        """Means since the last call, counters since the start, and the latest fit and refill."""
        metrics: dict[str, float] = {"updates": self.learner.updates}
        metrics |= {f"learner/{name}": total / n for name, (total, n) in self._totals.items()}
        if self.collector.finished_returns:
            metrics["train/return"] = float(np.mean(self.collector.finished_returns))
        self._totals, self.collector.finished_returns = {}, []
        if self.trainer:
            dropped = self._dropped_rows + (self.rollouts.dropped if self.rollouts else 0)
            metrics |= self.trainer.metrics | {"model/dropped_rows": dropped}
        if self.rollouts:
            metrics |= self.rollouts.metrics
        return metrics | {f"time/{phase}": round(s, 3) for phase, s in self.clock.seconds.items()}

    def _parts(self) -> dict[str, Any]:
        # The trainer comes first: it waits for a fit, which is still drawing from its streams.
        names = "trainer", "rollouts", "learner", "streams", "clock"
        return {name: part for name in names if (part := getattr(self, name)) is not None}

    def state_dict(self, replay_rows: bool = True) -> dict[str, Any]:
        return {name: part.state_dict() for name, part in self._parts().items()} | {
            "collector": self.collector.state_dict(),
            "replay": self.replay.state_dict(replay_rows),
            "owed_updates": self._owed_updates,
            "dropped_rows": self._dropped_rows,
            "totals": {name: list(total) for name, total in self._totals.items()},
        }

    def load_state_dict(self, state: dict[str, Any]) -> bool:
        """Whether the environments were restored too. If not, their episodes have restarted."""
        for name, part in self._parts().items():
            part.load_state_dict(state[name])
        self.replay.load_state_dict(state["replay"])
        self._owed_updates, self._dropped_rows = state["owed_updates"], state["dropped_rows"]
        self._totals = state["totals"]
        exact = self.collector.load_state_dict(state["collector"])
        if not exact:
            self._note_restart()
        return exact
