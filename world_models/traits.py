"""What a short trial shows of a task, for the settings that follow from it."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from mbrl.envs.adapted import Adapted
from mbrl.envs.making import EnvSettings
from mbrl.envs.trials import random_actions
from mbrl.errors import RunError
from world_models.known_tasks import Limits, known_rule, observation_limits

_FEWEST_STEPS, _MOST_STEPS = 300, 1000


class Traits(NamedTuple):
    """The defaults are what is assumed of a task that cannot be tried."""

    clipped: float = 0.0  # the share of observations with an entry that is cut off at a limit
    ends_early: bool = True  # before the time limit
    episode: int = _MOST_STEPS  # actions until the time limit


def traits_of(env: Adapted, settings: EnvSettings) -> Traits:
    """By random actions, the same for every seed. A rig's only instance is spared them."""
    rule, limit = known_rule(env.env), env.env.spec and env.env.spec.max_episode_steps
    episode = limit and -(-limit // settings.action_repeat)
    seen, ended = [], False
    if not (settings.single_instance or env.adapter.shapes.image):
        with suppress(RunError):  # the run will meet it too, and say at which step
            env.reset(seed=0)
            for action in random_actions(env, _MOST_STEPS):
                obs, _, terminated, truncated, _ = env.step(action)
                seen.append(obs)
                ended |= terminated
                if truncated and not (episode or ended):
                    episode = len(seen)
                if len(seen) >= _FEWEST_STEPS and (episode or ended):
                    break
                if terminated or truncated:
                    env.reset()
    return Traits(
        clipped_share(np.array(seen), observation_limits(env)) if seen else 0.0,
        rule["kind"] != "never" if rule else ended or not seen,
        episode or _MOST_STEPS,
    )


def clipped_share(seen: np.ndarray, limits: Limits) -> float:
    """Of observations [N, S]. A flag, which takes no value between its limits, is not clipped."""
    low, high = (limit.astype(seen.dtype) for limit in limits)
    is_quantity = ((low < seen) & (seen < high)).any(0)
    return float((is_quantity & ((seen == low) | (seen == high))).any(1).mean())
