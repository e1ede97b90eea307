"""Settings of a world model and of its fitting."""

from numbers import Integral
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, SerializeAsAny, model_validator

from mbrl.data.memory import History
from mbrl.envs.spaces import Adapter
from mbrl.errors import InputError, unknown
from mbrl.imports import import_object, is_import_path
from mbrl.nn.mlp import Activation, Widths
from mbrl.settings import (
    Count,
    NonNegative,
    OrAuto,
    Rows,
    Schedule,
    Settings,
    Share,
    scheduled_within,
)


class FitSettings(Settings):
    kind: str
    """`budget`, `holdout`, or `module:Class` for an `EnsembleFitter` of your own."""
    batch_size: Rows = 256
    """Rows per member in each gradient step."""
    optimiser: Literal["adam", "muon"] = "adam"
    """A step of `muon` takes over twice as long, and gains far more."""
    learning_rate: float = Field(default=1e-3, gt=0, le=1)
    """The optimiser's rate."""
    weight_decay: tuple[NonNegative, ...] = Field(default=(0.0,), min_length=1)
    """One value for all weight matrices, or one for each from the first to the head."""
    decoupled_decay: bool = False
    """Shrink the weights directly, as AdamW does, in place of an L2 term in the loss."""
    decay_rows: Count | None = None
    """Beyond so many rows, the decay falls as 1 / rows, since more data needs less of it."""
    rate_rows: Count | None = None
    """The same for the learning rate, down to a fifth, so that more data is fitted more closely."""


class BudgetSettings(FitSettings):
    """A fixed number of steps from the last weights, at a rate that falls over the second half."""

    kind: str = "budget"
    steps: Annotated[Schedule, scheduled_within(1, 10**7)] = 200.0
    """Gradient steps in each fit. May be a schedule."""
    first_steps: Count = 800
    """Gradient steps in the first fit."""
    stop_early: bool = False
    """Take the steps as a cap, and wind down once the error on held-out rows stops falling."""
    recent_share: Share = 0.125
    """Share of each batch drawn from the newest 2,000 rows."""
    rare_share: Share = 0.0
    """Share of each batch drawn from the rewarded rows, while those are rare."""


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


def _fit_by_kind(section: Any) -> Any:
    if not isinstance(section, dict):
        return section
    kinds: dict[str, type[FitSettings]] = {"budget": BudgetSettings, "holdout": HoldoutSettings}
    kind = str(section.get("kind", "budget"))
    if is_import_path(kind):
        own = getattr(import_object(kind), "Settings", None)
        if not (isinstance(own, type) and issubclass(own, FitSettings)):
            raise ValueError(f"{kind} is not a subclass of world_models.EnsembleFitter")
        return own.model_validate(section)
    if kind not in kinds:
        raise ValueError(unknown("kind", kind, kinds))
    return kinds[kind].model_validate(section)


class MultistepSettings(Settings):
    """The last stage of `fit`, in which each member goes on from its own predictions."""

    steps: Count = 800
    """The most gradient steps. It makes no more than half as many as the first stage did."""
    length: int = Field(default=20, ge=2, le=256)
    """The most steps in a window. It ends sooner where the system cannot be followed that far."""
    windows: Rows = 16
    """Windows per member in each gradient step."""
    rows: Rows = 128
    """Single steps per member beside them."""
    one_step: NonNegative = 0.5
    """The weight of the one-step likelihood on those, which keeps the variances and the reward."""
    learning_rate: float = Field(default=1e-3, gt=0, le=1)
    """The optimiser's rate, which falls over the second half."""


class GradientSettings(Settings):
    """DDPPO's second ensemble, which supplies derivatives only."""

    weight: NonNegative = 1.0
    """w: the weight of the directional-derivative loss."""
    neighbours: int = Field(default=5, ge=1, le=64)
    """K: directions per pool point."""
    pool: int = Field(default=10_000, ge=2, le=100_000)
    """P: how many of the newest transitions supply points and neighbours."""
    batch_size: Rows = 256
    """Pool points per member in each gradient step."""
    standardise_distances: bool = True
    """Find neighbours on standardised inputs, not on raw ones."""


def _memory(given: Any) -> Any:
    if given != "auto" and not (isinstance(given, Integral) and 0 <= int(given) <= 64):
        raise ValueError("must be auto, or a whole number from 0 to 64")
    return given


class ModelSettings(Settings):
    kind: str = "mlp"
    """`mlp`, or `module:Class` for an ensemble of your own."""
    members: int = Field(default=7, ge=1, le=64)
    """E: networks in the ensemble."""
    memory: Annotated[int | Literal["auto"], BeforeValidator(_memory)] = 0
    """Earlier steps that the model and critics remember, up to 64, or `auto`."""
    action_memory: bool = True
    """It remembers those steps' actions, beside their changes of the observation."""
    predict: Literal["change", "next_state"] = "change"
    """What the state outputs stand for."""
    standardise_targets: bool = True
    """Scale each output to unit deviation. Inputs always are."""
    variance_weighting: Share = 0.0
    """β: weight each term of the loss by its detached variance to this power."""
    sample: Literal["all", "state", "none"] = "all"
    """Which outputs get sampled noise in imagined steps."""
    noise_scale: OrAuto[Annotated[float, Field(ge=0, le=10)]] = 1.0
    """Factor on that noise for learning and planning, not for `sample` or `diagnose`; or `auto`."""
    range_margin: NonNegative | None = None
    """Clamp imagined states to the range seen in real data plus this many deviations."""
    respect_limits: bool = False
    """Clamp predictions to where the task clips observations, and read a clipped one as a bound."""
    termination: str = "auto"
    """`auto` (the task's known rule, or else learned), `learned`, `never` or `module:function`."""
    reward: str = "learned"
    """`learned` or `module:function`."""
    fit_every: Count = 250
    """Real steps between fits."""
    fit: Annotated[SerializeAsAny[FitSettings], BeforeValidator(_fit_by_kind)] = BudgetSettings()
    """How a fit proceeds."""
    gradient: GradientSettings | None = None
    """Take derivatives from a second ensemble, fitted to slopes."""

    @property
    def members_in_use(self) -> int:
        return getattr(self.fit, "elites", None) or self.members

    @property
    def is_ours(self) -> bool:
        """A user's own ensemble or fitter may count on x = (s, a), and on its own loss."""
        return not any(map(is_import_path, (self.kind, self.fit.kind)))

    def history(self, adapter: Adapter) -> History:
        for name in "memory", "noise_scale":
            if getattr(self, name) == "auto":
                raise InputError(f"model.{name} needs a number here, since no run chooses one")
        return History.of(adapter, int(self.memory), self.action_memory)

    def foreign_code(self) -> list[str]:
        return list(filter(is_import_path, (self.kind, self.termination, self.reward)))

    @model_validator(mode="after")
    def _check(self) -> "ModelSettings":
        if self.members_in_use > self.members:
            raise ValueError(f"fit.elites cannot exceed the {self.members} members")
        for name, valid in ("termination", ["auto", "learned", "never"]), ("reward", ["learned"]):
            if (given := getattr(self, name)) not in valid and not is_import_path(given):
                raise ValueError(unknown(name, given, valid) + ", or give module:function")
        return self


class MLPSettings(ModelSettings):
    hidden: Widths = (200, 200, 200, 200)
    """Width of each hidden layer."""
    activation: Activation = "silu"
    """`hardswish` has the shape of `silu` and needs no exponential."""
    residual: bool = False
    """Each hidden layer that is as wide as the one before it adds its inputs to its outputs."""
    linear: bool = False
    """Begin the first fit with least squares. The networks then learn what that leaves."""
    noise: Literal["input", "constant"] = "input"
    """Predict the variance from the input, or learn one scale per member and output."""

    @model_validator(mode="after")
    def _check_decay(self) -> "MLPSettings":
        if len(self.fit.weight_decay) not in (1, layers := len(self.hidden) + 1):
            raise ValueError(f"fit.weight_decay needs 1 value, or {layers}: one for each layer")
        return self
