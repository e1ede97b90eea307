"""The base of every part's settings, and the value types that they share."""

import math
from collections.abc import Callable, Mapping
from itertools import pairwise
from typing import Annotated, Any, TypeVar

import numpy as np
from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    WrapValidator,
    model_validator,
)
from pydantic_core import PydanticCustomError

from mbrl.errors import unknown
from mbrl.imports import import_object, is_import_path

N = TypeVar("N")

Count = Annotated[int, Field(ge=1, le=10**10)]
Rows = Annotated[int, Field(ge=1, le=10**7)]
Steps = Annotated[int, Field(ge=0, le=10**10)]
Share = Annotated[float, Field(ge=0, le=1)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]

# A value for which a config may say `auto`. A run puts a value there before it builds any part.
OrAuto = Annotated[
    N,
    WrapValidator(lambda given, check: given if given == "auto" else check(given)),
    PlainSerializer(lambda given: given, Any),
]

# A constant, or [real step, value] points joined by straight lines and level beyond the ends.
Schedule = float | tuple[tuple[int, float], ...]


class Settings(BaseModel):
    """Frozen and closed: an unknown key is an error that suggests the nearest valid one."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True
    )

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, values: Any) -> Any:
        for key in values if isinstance(values, dict) else ():
            if key not in cls.model_fields:
                context = {"key": key, "text": unknown("key", str(key), cls.model_fields)}
                raise PydanticCustomError("unknown_key", "{text}", context)
        return values


def value_at(schedule: Schedule, env_steps: int) -> float:
    if not isinstance(schedule, tuple):
        return schedule
    steps, values = zip(*schedule, strict=True)
    return float(np.interp(env_steps, steps, values))


def count_at(schedule: Schedule, env_steps: int) -> int:
    """The scheduled value, rounded down without falling short of an exact whole number."""
    return math.floor(value_at(schedule, env_steps) + 1e-9)


def scheduled_within(low: float, high: float) -> BeforeValidator:
    """The check for a `Schedule` field whose values must all lie in [low, high]."""

    def check(given: Any) -> Schedule:
        try:
            constant = not isinstance(given, list | tuple)
            points = [(0, float(given))] if constant else [(int(s), float(v)) for s, v in given]
        except (TypeError, ValueError, OverflowError):
            points = []
        if not points:
            raise ValueError("must be a number or a list of [step, value] points")
        if any(later <= earlier for (earlier, _), (later, _) in pairwise(points)):
            raise ValueError("the steps of a schedule must increase")
        if not all(low <= value <= high for _, value in points):
            raise ValueError(f"must lie between {low:g} and {high:g}")
        return points[0][1] if constant else tuple(points)

    return BeforeValidator(check)


def find_kind(kind: str, built_in: Mapping[str, type], base: type) -> Any:
    """The class that a `kind` setting names: one of ours, or a user's subclass of `base`."""
    if kind in built_in:
        return built_in[kind]
    if not is_import_path(kind):
        raise ValueError(
            unknown("kind", kind, built_in) if built_in else f"{kind} is no module:Class"
        )
    found = import_object(kind)
    if not (isinstance(found, type) and issubclass(found, base)):
        raise ValueError(f"{kind} is not a subclass of {base.__module__}.{base.__name__}")
    return found


def chosen_by_kind(find: Callable[[str], Any], default: str) -> BeforeValidator:
    """Validate a section with the `Settings` of the class that its `kind` names."""

    def check(section: Any) -> Any:
        if not isinstance(section, dict):
            return section
        kind = str(section.get("kind", default))
        return find(kind).Settings.model_validate(section | {"kind": kind})

    return BeforeValidator(check)


def falls_due(every: int, before: int, now: int, start: int = 0) -> bool:
    """Whether one of start, start + every, … lies in (before, now]."""
    return now >= start and (before < start or (now - start) // every > (before - start) // every)
