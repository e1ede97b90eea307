"""Settings whose `auto` follows from the task. docs/algorithms/dhmbpo.md gives the reasons."""

import logging
from collections.abc import Callable
from contextlib import closing

from mbrl.envs.adapted import make_copy
from mbrl.envs.making import Factory, refuse_placeholder_bounds
from pipelines.config.schema import NO_TASK, RunConfig
from world_models.traits import Traits, traits_of

log = logging.getLogger("mbrl")


def _discount(task: Traits) -> float:
    longest = 500 if task.is_slow and not task.ends_early else 200
    horizon = min(max(task.episode / 2, 20), longest)
    return round(1 - 1 / horizon, 4)


RULES: dict[str, Callable[[Traits], float | str]] = {
    "learner.discount": _discount,
    "learner.exploration": lambda task: "pink" if task.is_slow else "gaussian",
    "model.memory": lambda task: int(task.clipped > 0.25),
    "model.noise_scale": lambda task: 1.25 if task.ends_early else 1,
}


def with_rules_applied(config: RunConfig, factory: Factory | None) -> RunConfig:
    places = {key: key.split(".") for key in RULES}
    asked = [
        k for k, (at, name) in places.items() if getattr(getattr(config, at), name, 0) == "auto"
    ]
    if not asked:
        return config
    traits = Traits()
    if not config.offline and config.env.id != NO_TASK:
        with closing(make_copy(config.env, factory, config.seed)) as task:
            refuse_placeholder_bounds(task.adapter.action_space)
            traits = traits_of(task, config.env)
    chosen = {key: RULES[key](traits) for key in asked}
    log.info("For this task, auto means %s.", ", ".join(f"{k}={v}" for k, v in chosen.items()))
    for key, value in chosen.items():
        at, name = places[key]
        config = config.model_copy(
            update={at: getattr(config, at).model_copy(update={name: value})}
        )
    return config
