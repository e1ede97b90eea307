"""Fitting an ensemble's members to real steps."""

import itertools
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from mbrl.compiler import Compiler
from mbrl.data.moments import Moments
from mbrl.imports import is_import_path
from mbrl.nn.modes import evaluating
from mbrl.nn.optimiser import Adam, Clipping, Muon
from mbrl.settings import find_kind
from world_models.ensemble import Ensemble, linear_part
from world_models.fitting.base import Data, Fitter, descend
from world_models.fitting.procedures import by_epochs, may_stop_early, to_budget
from world_models.linear import products
from world_models.model import WorldModel
from world_models.settings import BudgetSettings, FitSettings, HoldoutSettings

# The scale of a target that has never varied: so small that it is predicted as that constant.
_CONSTANT_TARGET_SCALE = 1e-6
_CHUNK = 2**16  # rows
_LEAST_RATE_SHARE = 0.2


def _falling_share(from_rows: int | None, data: Data) -> float:
    """1 up to `from_rows` rows, or if that is None, and falling as 1 / rows beyond."""
    return min(1, from_rows / (data.stop - data.first)) if from_rows else 1


class EnsembleFitter(Fitter):
    """Trains every member, and says which are to be used. A subclass changes `draw` and `loss`."""

    Settings: ClassVar[type[FitSettings]] = BudgetSettings
    name: ClassVar[str] = "world model"
    chosen: Tensor
    decay_share: Tensor

    def __init__(self, ensemble: Ensemble, rng: np.random.Generator, compiler: Compiler) -> None:
        super().__init__()
        self.ensemble, self.rng = ensemble, rng
        self.settings: Any = ensemble.settings.fit
        self.optimiser = optimiser_for(ensemble, self.settings.learning_rate)
        self.register_buffer("chosen", torch.arange(ensemble.settings.members_in_use))
        self.register_buffer("decay_share", torch.ones(()), persistent=False)
        self.step = compiler.wrap(f"{self.name}'s fitting step", self._learn_from, self)
        self._losses: list[float] = []

    def draw(self, data: Data, numbers: np.ndarray) -> tuple[Any, ...]:
        """`loss`'s further arguments, for the batch of the rows `numbers` [E, B]."""
        return ()

    def loss(self, x: Tensor, outcome: Tensor, *drawn: Any) -> Tensor:
        """Each member's loss [E], from (s, a) [E, B, S + A] and (s′, r) [E, B, S + 1]. Traced."""
        return self.ensemble.loss(x, outcome)

    def _learn_from(self, learning_rate: Tensor, rows: Tensor, *drawn: Any) -> Tensor:
        self.optimiser.learning_rate.copy_(learning_rate)
        x, outcome = self.ensemble.pairs(rows)
        if self.ensemble.has_blanks:
            outcome = self._only_what_was_seen(rows, x, outcome)
        return self.learn(x, outcome, *drawn)

    @torch.no_grad()
    def _only_what_was_seen(self, rows: Tensor, x: Tensor, outcome: Tensor) -> Tensor:
        """Our loss skips a blank. Any other gets the member's own mean there, so no error."""
        ensemble = self.ensemble
        ours = type(self) is EnsembleFitter and type(ensemble).loss is Ensemble.loss
        return ensemble.with_blanks(rows, outcome, torch.nan if ours else ensemble.mean_obs(x))

    def learn(self, x: Tensor, outcome: Tensor, *drawn: Any) -> Tensor:
        """One gradient step for all members. Gives the mean loss."""
        losses = self.loss(x, outcome, *drawn)
        decays = list(zip(self.ensemble.weights(), itertools.cycle(self.settings.weight_decay)))
        if self.settings.decoupled_decay:
            rate = self.optimiser.learning_rate * self.decay_share
            self.optimiser.minimise(losses.sum())
            with torch.no_grad():
                for weight, decay in decays:
                    weight.mul_(1 - rate * decay)
        else:
            penalty = sum(decay / 2 * weight.square().sum() for weight, decay in decays if decay)
            self.optimiser.minimise(losses.sum() + self.decay_share * penalty)
        return losses.detach().mean()

    def fit(self, data: Data, first: bool) -> dict[str, float]:
        self._losses = []
        self.decay_share.fill_(_falling_share(self.settings.decay_rows, data))
        self.ensemble.has_blanks = bool(data.unobserved(data.endings()).any())
        if first:
            self.fit_linear_part(data, data.newest(data.stop))
        if isinstance(self.settings, HoldoutSettings):
            figures = by_epochs(self, self.settings, data)
        else:
            figures = to_budget(self, self.settings, data, first)
        return figures | {
            "loss": float(np.mean(self._losses[-20:])),
            "fit_steps": len(self._losses),
        }

    def fit_linear_part(self, data: Data, numbers: np.ndarray) -> None:
        if not (part := linear_part(ensemble := self.ensemble)):
            return
        sums = []
        for chunk in np.array_split(numbers, len(numbers) // _CHUNK + 1):
            x, outcome = ensemble.pairs(data.take(chunk).to(self.chosen.device))
            y = ensemble.targets(outcome - ensemble.baseline(x))
            sums.append(products(ensemble.inputs(x).cpu(), y.cpu()))
        part.fit(torch.stack(sums).sum(0))
        # Endings that nobody saw have rewards too, and those may be the only ones.
        if ensemble.has_blanks:
            part.left[-1] = 1

    def train_on(self, data: Data, batches: Iterable[tuple[float, np.ndarray]]) -> None:
        """A step for each rate and row numbers [E, B]."""
        share = max(_LEAST_RATE_SHARE, _falling_share(self.settings.rate_rows, data))
        calls = ((share * rate, data.rows(own), *self.draw(data, own)) for rate, own in batches)
        self._losses += descend(self.step, self.name, data, calls)

    def to_score(self, data: Data, numbers: np.ndarray) -> tuple[Tensor, Tensor]:
        """`score`'s arguments. A next state that nobody saw is NaN, and its reward still counts."""
        x, outcome = self.ensemble.pairs(data.take(numbers))
        outcome[torch.from_numpy(data.unobserved(numbers)), :-1] = torch.nan
        return x.to(self.chosen.device), outcome.to(self.chosen.device)

    @torch.no_grad()
    def score(self, x: Tensor, outcome: Tensor) -> Tensor:
        """Each member's mean squared error [E] on the same rows [B, ·]."""
        with evaluating(self.ensemble):
            error, _ = self.ensemble.errors(x.expand(self.ensemble.members, -1, -1), outcome)
        if (censored := self.ensemble.censored(outcome)) is not None:
            error = torch.where(censored * error > 0, 0.0, error)  # it would be clipped too
        error = torch.where(outcome.isnan(), 0.0, error)
        return error.square().mean((1, 2)).nan_to_num(torch.inf, torch.inf)

    def served(self, model: WorldModel) -> Ensemble:
        """The part of the model that this fitter feeds."""
        return model.ensemble

    def rescale(self, moments: Mapping[str, Moments]) -> None:
        self.ensemble.inputs.match(moments["inputs"])
        if self.ensemble.settings.standardise_targets:
            self.ensemble.targets.match(moments["targets"], _CONSTANT_TARGET_SCALE)

    def publish(self, model: WorldModel) -> None:
        self.served(model).take(self.ensemble, self.chosen)

    def adopt(self, model: WorldModel) -> None:
        self.ensemble.load_state_dict(self.served(model).state_dict())

    def limit(self, low: np.ndarray, high: np.ndarray) -> None:
        self.ensemble.lowest[:-1], self.ensemble.highest[:-1] = map(torch.from_numpy, (low, high))

    def first_steps(self, rows: int) -> int | None:
        fit = self.settings
        is_known = isinstance(fit, BudgetSettings) and not may_stop_early(fit, fit.first_steps)
        return fit.first_steps if is_known else None


def optimiser_for(ensemble: Ensemble, rate: float, clipping: Clipping | None = None) -> Adam:
    if ensemble.settings.fit.optimiser == "muon":
        return Muon(ensemble, ensemble.weights()[:-1], rate, clipping)  # not the head
    return Adam(ensemble, rate, clipping)


def fitter_class(kind: str) -> type[EnsembleFitter]:
    """For `model.fit.kind`. Our own kinds differ in their settings alone."""
    return find_kind(kind, {}, EnsembleFitter) if is_import_path(kind) else EnsembleFitter
