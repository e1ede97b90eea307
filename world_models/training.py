"""Keeping a world model fitted while a run goes on, on this thread or beside it."""

import copy
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from torch import nn

from mbrl.compiler import TRACING, Compiler
from mbrl.data.moments import Moments
from mbrl.data.replay import Replay
from mbrl.errors import InputError
from mbrl.randomness import Streams
from mbrl.settings import falls_due
from world_models.diagnostics.accuracy import quick_figures
from world_models.fitting.base import Data, Fitter
from world_models.fitting.endings import ClassifierFitter
from world_models.fitting.ensembles import fitter_class
from world_models.model import WorldModel
from world_models.termination import Classifier
from world_models.transfer import copy_weights

_KEPT_STARTS = 100
_SCORED_ROWS = 2000


def usual_fitters(model: WorldModel, streams: Streams, compiler: Compiler) -> dict[str, Fitter]:
    """That of the ensemble and, where the termination rule is learned, that of the classifier."""
    working = model.new_ensemble(model.settings.members, streams["model"])
    kind = fitter_class(model.settings.fit.kind)
    fitters: dict[str, Fitter] = {"model": kind(working, streams["model"], compiler)}
    if isinstance(model.termination, Classifier):
        classifier = copy.deepcopy(model.termination).requires_grad_(True)
        rng = streams["termination"]
        fitters["termination"] = ClassifierFitter(classifier, rng, compiler, model.memory)
    return fitters


class ModelTrainer:
    """Fits working copies, and hands them to the model `lag` real steps after a fit began.

    A fit reads only rows that existed when it began and draws from its own random streams. So
    its result is the same whether a second thread did the work or this one did, up front.
    """

    def __init__(
        self,
        model: WorldModel,
        streams: Streams,
        compiler: Compiler,
        limits: tuple[np.ndarray, np.ndarray] | None = None,
        fitters: Mapping[str, Fitter] | None = None,
    ) -> None:
        """`limits` are the lowest and highest values [S] that the task's observations can take.

        A fitter's name comes before its figures in the log. Without any, `usual_fitters` serve.
        """
        self.model, self.settings = model.requires_grad_(False), model.settings
        self.fitters = dict(fitters or usual_fitters(model, streams, compiler))
        if model.gradient_ensemble and "gradient_model" not in self.fitters:
            raise InputError("model.gradient needs the fitters of ddppo")
        self._modules = nn.ModuleDict(self.fitters).to(compiler.device)

        size = model.adapter.obs_size
        widths = {"inputs": len(model.ensemble.inputs.mean), "targets": size + 1}
        widths |= {"states": size, "changes": size}
        self._moments = {name: Moments(width) for name, width in widths.items()}
        self._rows_seen = 0
        self._adopted = False
        self.metrics: dict[str, float] = {}
        self._due: int | None = None  # the real step at which the pending fit comes into use
        self._pending_metrics: dict[str, float] = {}
        self._job: Future[None] | None = None
        self._worker: ThreadPoolExecutor | None = None
        if limits and self.settings.respect_limits:
            self.limit(*limits)

    def start_thread(self) -> None:
        """From now on, fit beside the run."""
        self._worker = ThreadPoolExecutor(1, "model-fit")

    def limit(self, low: np.ndarray, high: np.ndarray) -> None:
        self.wait()  # a fit on the other thread reads them
        for fitter in self.fitters.values():
            fitter.limit(low, high)

    @property
    def fitted(self) -> bool:
        return self._adopted or bool(self.metrics)

    def adopt(self, fitted: WorldModel) -> None:
        """Go on from another model's weights, and keep its scales, for which they were fitted."""
        copy_weights(fitted, self.model)
        for fitter in self.fitters.values():
            fitter.adopt(self.model)
        self._adopted = True

    def advance(self, replay: Replay, before: int, now: int, start: int = 0) -> None:
        """Do what is due after real step `before`, up to `now`. The first fit is due at `start`."""
        self.publish_if_due(now)
        if falls_due(self.settings.fit_every, before, now, start):
            self.begin_fit(replay, now)

    def begin_fit(
        self, replay: Replay, env_steps: int, after_step: Callable[[], object] = lambda: None
    ) -> None:
        """The first fit is used at once, since there is no model to go on with."""
        self._publish()
        first = not self.fitted
        # Leave out the rows that a full buffer will overwrite while the fit runs.
        overwritten = replay.total + self.settings.lag + replay.streams - replay.capacity
        data = Data(replay, max(replay.first, overwritten), replay.total, env_steps, after_step)
        self._take_in(data)
        self._due = env_steps + (0 if first else self.settings.lag)
        if self._worker and not first:
            self._job = self._worker.submit(self._fit_beside, data, torch.get_num_threads())
        else:
            self._fit(data, first)
        self.publish_if_due(env_steps)

    def publish_if_due(self, env_steps: int) -> None:
        if self._due is not None and env_steps >= self._due:
            self._publish()

    def wait(self) -> None:
        if self._job:
            job, self._job = self._job, None
            job.result()

    def close(self) -> None:
        if self._worker:
            self._worker.shutdown()

    def _take_in(self, data: Data) -> None:
        """Score the model on the rows that it has not seen, then add them to the statistics."""
        replay, ensemble, size = data.replay, self.model.ensemble, self.model.adapter.obs_size
        numbers = np.arange(max(self._rows_seen, replay.first), data.stop)
        self._rows_seen, self._pending_metrics = data.stop, {}
        if not len(numbers):
            return
        if self.fitted:
            self._pending_metrics = quick_figures(self.model, replay, numbers[-_SCORED_ROWS:])
        x, outcome = ensemble.pairs(data.take(numbers))
        before = replay[numbers - replay.streams]
        begins = (before.terminated | before.truncated) & (numbers - replay.streams >= replay.first)
        starts = x[:, :size].numpy()[begins | (numbers < replay.streams)]
        self.model.starts = np.concatenate([self.model.starts, starts])[-_KEPT_STARTS:]
        self._moments["inputs"].add(x.numpy())
        targets, seen = (outcome - ensemble.baseline(x)).numpy(), ~data.unobserved(numbers)
        if seen.any() and not seen.all():  # their rewards count, and their states shift no mean
            targets[~seen, :size] = targets[seen, :size].mean(0)
        self._moments["targets"].add(targets)
        self._moments["states"].add(torch.cat([x[:, :size], outcome[:, :size]]).numpy())
        self._moments["changes"].add((outcome[:, :size] - x[:, :size]).numpy())

    def _fit_beside(self, data: Data, threads: int) -> None:
        torch.set_num_threads(threads)  # both are per thread, and both change the last bits
        torch.set_flush_denormal(True)
        with TRACING:
            self._fit(data, first=False)

    def _fit(self, data: Data, first: bool) -> None:
        for name, fitter in self.fitters.items():
            if not self._adopted:
                fitter.rescale(self._moments)
            for key, value in fitter.fit(data, first).items():
                self._pending_metrics[f"{name}/{key}"] = value

    def _publish(self) -> None:
        if self._due is None:
            return
        self.wait()
        self._due, self.metrics, model = None, self._pending_metrics, self.model
        for fitter in self.fitters.values():
            fitter.publish(model)
        low, high = model.ensemble.lowest[:-1], model.ensemble.highest[:-1]
        if self.settings.range_margin is not None:
            states = self._moments["states"]
            margin = self.settings.range_margin * states.scale(constant=0)
            low = low.maximum(torch.from_numpy(states.low - margin).to(low))
            high = high.minimum(torch.from_numpy(states.high + margin).to(high))
        if self._adopted:  # it has seen states that this run has not
            low, high = low.minimum(model.lowest), high.maximum(model.highest)
        model.lowest.copy_(low)
        model.highest.copy_(high)

    def state_dict(self) -> dict[str, Any]:
        """Waits for a fit in progress, which is then held as finished but not yet in use."""
        self.wait()
        return {
            "model": self.model.state_dict(),
            "fitters": self._modules.state_dict(),
            "moments": {name: moments.state_dict() for name, moments in self._moments.items()},
            "rows_seen": self._rows_seen,
            "starts": self.model.starts,
            "adopted": self._adopted,
            "due": self._due,
            "metrics": self.metrics,
            "pending_metrics": self._pending_metrics,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.model.load_state_dict(state["model"])
        self._modules.load_state_dict(state["fitters"])
        for name, moments in self._moments.items():
            moments.load_state_dict(state["moments"][name])
        self.model.starts, self._adopted = state["starts"], state["adopted"]
        self._rows_seen, self._due = state["rows_seen"], state["due"]
        self.metrics, self._pending_metrics = state["metrics"], state["pending_metrics"]
