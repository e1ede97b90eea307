"""What every learner has, and what a training loop needs of one."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import starmap
from typing import Annotated, Any, ClassVar, TypeVar

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from mbrl.compiler import Compiled, Compiler
from mbrl.data.batches import Batch, Sample
from mbrl.data.replay import Replay
from mbrl.data.sources import Source
from mbrl.dynamics import Dynamics
from mbrl.envs.spaces import Adapter, Shapes
from mbrl.policy import Policy
from mbrl.randomness import Streams
from mbrl.settings import OrAuto, Schedule, Settings, scheduled_within

R = TypeVar("R")
Metrics = dict[str, Tensor]
LearningRate = Annotated[Schedule, scheduled_within(0, 1)]

_SAMPLED_AT_ONCE = 50  # batches
# A module's own way to assign would cost a small learner 3% of each step.
_assign = object.__setattr__


class LearnerSettings(Settings):
    kind: str = ""
    """One of the algorithm's learners, or `module:Class` for a learner of your own."""
    discount: OrAuto[Annotated[float, Field(ge=0, lt=1)]] = 0.99
    """γ: the weight of a reward against that of the one before it. `auto` follows the episode."""


@dataclass(frozen=True)
class Context:
    """What a learner is built for."""

    shapes: Shapes
    streams: Streams
    compiler: Compiler
    copies: int = 1
    model: Dynamics | None = None

    @property
    def state_size(self) -> int:
        """The width of a batch's `obs`, which holds the model's memory after the observation."""
        return int(getattr(self.model, "state_size", self.shapes.obs_size))


class Learner(nn.Module):
    """`learn` is one whole update, and `draw` gives its noise. A planner has neither."""

    Settings: ClassVar[type[LearnerSettings]] = LearnerSettings
    uses_model: ClassVar[bool] = False
    policy: nn.Module  # what is evaluated and saved: observations [B, S] to actions [B, A]
    learn: Any

    def __init__(self, settings: LearnerSettings, context: Context) -> None:
        super().__init__()
        self.settings, self.context = settings, context
        self.rng = context.streams["learner"]
        self.updates = self.env_steps = 0
        self.dropped_rows = 0  # imagined ones that updates left out, because they were not finite
        self.errors: Tensor | None = None  # [B], of the last update, if `learn` reports them
        self._reported: Metrics = {}
        self._learn = self.compiled(self._learn_and_report)

    def compiled(self, update: Callable[..., R]) -> Compiled[R]:
        model: object = self.context.model if self.uses_model else None
        models = [model] if isinstance(model, nn.Module) else []
        return self.context.compiler.wrap("learner update", update, self, *models)

    def make_policy(self, adapter: Adapter) -> Policy:
        return Policy(self.policy, adapter)

    def explore(self, obs: np.ndarray) -> np.ndarray:
        """Actions for the real environments: [copies, S] to [copies, A]."""
        raise NotImplementedError(f"{type(self).__name__} needs a method explore(obs)")

    def end_episodes(self, ended: np.ndarray) -> None:
        """Called after each real step, with [copies] flags."""

    def calibrate(self, replay: Replay) -> None:
        """Called every few hundred real steps, to bring scales up to date with the real data."""

    def follow_schedules(self, env_steps: int) -> None:
        _assign(self, "env_steps", env_steps)

    def draw(self, batch: Batch) -> tuple[Any, ...]:
        """`learn`'s other arguments: noise from `self.rng`, and constants that select a branch."""
        return ()

    def report(self, errors: Tensor | None = None, dropped_rows: Tensor | None = None) -> None:
        """For `learn` to pass on what is no metric: each row's error [B], or how many it lost."""
        given = {"errors": errors, "dropped_rows": dropped_rows}
        self._reported |= {
            name: torch.as_tensor(x).detach() for name, x in given.items() if x is not None
        }

    def count_update(self) -> None:
        _assign(self, "updates", self.updates + 1)

    def update(self, batch: Batch) -> Metrics:
        metrics = self._take(*self._learn(batch, *self.draw(batch)))
        self.count_update()
        # Copies, since a metric may be a buffer that the next update changes.
        return {name: torch.as_tensor(value).detach().clone() for name, value in metrics.items()}

    def update_from(self, source: Source, count: int, rng: np.random.Generator) -> list[Metrics]:
        """`count` updates. Neighbouring ones may share a result, on a new axis."""
        results = []
        for done in range(0, count, _SAMPLED_AT_ONCE):
            size = min(_SAMPLED_AT_ONCE, count - done)
            if type(self).update is Learner.update and (samples := source.samples(size, rng)):
                calls = self._calls(samples)
                # For one update, a burst would cost more than it saves.
                made = self._learn.burst(calls) if count > 1 else starmap(self._learn, calls)
                results += [self._take(*each) for each in made]
                continue
            for _ in range(size):
                results.append(self.update(source.sample(rng)))
                if self.errors is not None:
                    source.feedback(self.errors)
        return results

    def _calls(self, samples: list[Sample]) -> Iterator[tuple[Any, ...]]:
        for sample in samples:
            yield sample, *self.draw(sample.preview())
            self.count_update()

    def _learn_and_report(self, batch: Batch | Sample, *drawn: Any) -> tuple[Metrics, Metrics]:
        metrics = self.learn(batch.batch() if isinstance(batch, Sample) else batch, *drawn)
        reported = dict(self._reported)
        self._reported.clear()  # a call that leaves state behind in Python would run eagerly
        return metrics, reported

    def _take(self, metrics: Metrics, reported: Metrics) -> Metrics:
        _assign(self, "errors", reported.get("errors"))
        if "dropped_rows" in reported:
            self.dropped_rows += int(reported["dropped_rows"].sum())
        return metrics

    def figures(self) -> dict[str, float]:
        """What is logged with each epoch, beside the means of the updates' metrics."""
        return {}

    def get_extra_state(self) -> dict[str, Any]:
        """The state that is not a parameter or a buffer."""
        return {"updates": self.updates, "env_steps": self.env_steps}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.updates, self.env_steps = state["updates"], state["env_steps"]
