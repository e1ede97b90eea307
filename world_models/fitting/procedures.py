"""How an ensemble's fit proceeds: to a budget, or until held-out error stops falling."""

import copy
import math
from abc import abstractmethod
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import numpy as np
import torch
from pydantic import Field

from mbrl.settings import (
    Count,
    NonNegative,
    Positive,
    Rows,
    Schedule,
    Settings,
    Share,
    count_at,
    scheduled_within,
)
from world_models.fitting.base import BURST, Data, falling_rates

if TYPE_CHECKING:
    from world_models.fitting.ensembles import EnsembleFitter

_FEWEST_STEPS = 500
_STRETCHES, _SCORED_ROWS = 100, 2000
_FIRST_PLATEAU = 1000  # steps, in which a new network may gain nothing and yet learn later
_GAIN = 0.02  # the least fall of the held-out error that counts
_GOLDEN_RATIO = (5**0.5 - 1) / 2


class FitSettings(Settings):
    kind: str
    """`budget`, `holdout`, or `module:Class` for an `EnsembleFitter` of your own."""
    batch_size: Rows = 256
    """Rows per member in each gradient step."""
    learning_rate: float = Field(default=1e-3, gt=0, le=1)
    """Adam's rate."""
    weight_decay: tuple[NonNegative, ...] = Field(default=(0.0,), min_length=1)
    """One value for all weight matrices, or one for each from the first to the head."""
    decoupled_decay: bool = False
    """Shrink the weights directly, as AdamW does, in place of an L2 term in the loss."""

    @abstractmethod
    def proceed(self, fitter: "EnsembleFitter", data: Data, first: bool) -> dict[str, float]:
        """Call `fitter.train_on` as often as is needed. Gives figures for the log."""

    def planned_steps(self) -> int | None:
        """Those of the first fit, if they are known beforehand."""
        return None


class BudgetSettings(FitSettings):
    """A fixed number of steps from the last weights, at a rate that falls over the second half."""

    kind: str = "budget"
    steps: Annotated[Schedule, scheduled_within(1, 10**7)] = 200.0
    """Gradient steps in each fit. May be a schedule."""
    first_steps: Count = 800
    """Gradient steps in the first fit."""
    most_passes: Positive | None = None
    """Make fewer steps where they would draw each row more often than this, but at least 500."""
    stop_early: bool = False
    """Take the steps as a cap, and wind down once the error on held-out rows stops falling."""
    recent_share: Share = 0.125
    """Share of each batch drawn from the newest rows."""
    recent_rows: Count = 2000
    """How many rows count as the newest."""

    def proceed(self, fitter: "EnsembleFitter", data: Data, first: bool) -> dict[str, float]:
        steps = self.first_steps if first else count_at(self.steps, data.env_steps)
        if self.most_passes:
            enough = self.most_passes * (data.stop - data.first) / self.batch_size
            steps = min(steps, max(round(enough), _FEWEST_STEPS))
        figures, held = {}, held_stretches(data) if self._may_stop(steps) else np.zeros(0)
        rates = falling_rates(self.learning_rate, steps)
        if len(held):
            made, figures["holdout_error"] = self._to_plateau(fitter, data, held, steps * 2 // 3)
            steps = max(made // 2, 1)
            rates = iter(np.linspace(self.learning_rate, 0, steps, endpoint=False).tolist())
        fitter.train_on(data, self._batches(fitter, data, steps, rates))
        return figures

    def planned_steps(self) -> int | None:
        return None if self._may_stop(self.first_steps) else self.first_steps

    def _may_stop(self, steps: int) -> bool:
        return self.stop_early and steps > _FEWEST_STEPS

    def _to_plateau(
        self, fitter: "EnsembleFitter", data: Data, held: np.ndarray, most: int
    ) -> tuple[int, float]:
        """Fit at the full rate until the last third of the steps has gained nothing.

        Goes back to the weights that did best on the rows `held`. Gives their steps and error.
        """
        training = np.setdiff1d(np.arange(data.first, data.stop), held)
        scored = held[:: math.ceil(len(held) / _SCORED_ROWS)]
        holdout = fitter.to_score(data, scored)
        made, best, best_at, kept = 0, math.inf, 0, copy.deepcopy(fitter.ensemble.state_dict())
        while made < most and made < max(_FIRST_PLATEAU, 1.5 * best_at):
            steps = min(max(100, made // 10), most - made)
            shape = fitter.ensemble.members, self.batch_size
            batches = (
                (self.learning_rate, fitter.rng.choice(training, shape)) for _ in range(steps)
            )
            fitter.train_on(data, batches)
            made, error = made + steps, float(fitter.score(*holdout).mean())
            if error < best * (1 - _GAIN):
                best, best_at, kept = error, made, copy.deepcopy(fitter.ensemble.state_dict())
        fitter.ensemble.load_state_dict(kept)
        return best_at, best

    def _batches(
        self, fitter: "EnsembleFitter", data: Data, steps: int, rates: Iterator[float]
    ) -> Iterator[tuple[float, np.ndarray]]:
        recent = round(self.recent_share * self.batch_size)
        newest = max(data.first, data.stop - self.recent_rows)
        shares = (newest, recent), (data.first, self.batch_size - recent)
        for done in range(0, steps, BURST):
            lead = min(BURST, steps - done), fitter.ensemble.members
            parts = [fitter.rng.integers(oldest, data.stop, (*lead, n)) for oldest, n in shares]
            yield from ((next(rates), numbers) for numbers in np.concatenate(parts, axis=-1))


class HoldoutSettings(FitSettings):
    """Epochs over all data until the error on held-out rows stops falling."""

    kind: str = "holdout"
    share: float = Field(default=0.2, gt=0, le=0.5)
    """Share of the rows held out."""
    max_rows: Count = 5000
    """Most rows held out."""
    patience: Count = 6
    """Epochs in which no member improves before the fit stops."""
    improvement: float = Field(default=0.01, ge=0, lt=1)
    """Relative fall in a member's error that counts as improving."""
    max_epochs: Count | None = None
    """Cap on the epochs of one fit."""
    bootstrap: bool = True
    """Each member trains on its own resample of the rows."""
    elites: Count | None = None
    """How many members, those with the lowest held-out error, are used. All if null."""

    def proceed(self, fitter: "EnsembleFitter", data: Data, first: bool) -> dict[str, float]:
        training, held = split_holdout(data, self.share, self.max_rows)
        holdout = fitter.to_score(data, held)
        own_rows = np.tile(training, (fitter.ensemble.members, 1))
        if self.bootstrap:
            own_rows = fitter.rng.choice(training, own_rows.shape)
        weights = [parameter.detach() for parameter in fitter.ensemble.parameters()]
        best_weights = [weight.clone() for weight in weights]
        best, idle, size = fitter.score(*holdout), 0, self.batch_size
        for _ in range(self.max_epochs or 2**62):
            shuffled = fitter.rng.permuted(own_rows, axis=1)
            # The last batch wraps around, so that every batch has one shape.
            batches = (
                (self.learning_rate, shuffled.take(np.arange(at, at + size), 1, mode="wrap"))
                for at in range(0, len(training), size)
            )
            fitter.train_on(data, batches)
            now = fitter.score(*holdout)
            improved = now < best * (1 - self.improvement)
            best = torch.where(improved, now, best)
            for kept, weight in zip(best_weights, weights, strict=True):
                kept[improved] = weight[improved]
            idle = 0 if improved.any() else idle + 1
            if idle >= self.patience:
                break
        for kept, weight in zip(best_weights, weights, strict=True):
            weight.copy_(kept)
        fitter.chosen.copy_(best.argsort(stable=True)[: len(fitter.chosen)])
        return {"holdout_error": float(best[fitter.chosen].mean())}


def split_holdout(data: Data, share: float, max_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Training and held-out row numbers. A row that was ever trained on is never held out."""
    numbers = np.arange(data.first, data.stop)
    ticket = (numbers * _GOLDEN_RATIO) % 1  # fixed per row, and evenly spread
    held = ticket <= max(min(share, max_rows / data.stop), ticket.min())
    return numbers[~held], numbers[held]


def held_stretches(data: Data) -> np.ndarray:
    """A tenth of the rows, in stretches: a row that lies between two fitted ones is too easy."""
    numbers = np.arange(data.first, data.stop)
    stretch = np.arange(len(numbers)) * min(_STRETCHES, len(numbers)) // len(numbers)
    return np.extract(stretch % 10 == 9, numbers)
