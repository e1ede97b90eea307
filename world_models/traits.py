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
    pace: float = 1.0  # the deviation of a step's change over that of the state, for a mean entry

    @property
    def is_slow(self) -> bool:
        return self.pace < 0.5


def traits_of(env: Adapted, settings: EnvSettings) -> Traits:
    """By random actions, the same for every seed. A rig's only instance is spared them."""
    rule, limit = known_rule(env.env), env.env.spec and env.env.spec.max_episode_steps
    episode = limit and -(-limit // settings.action_repeat)
    seen, changes, ended = [], [], False
    if not (settings.single_instance or env.adapter.shapes.image):
        with suppress(RunError):  # the run will meet it too, and say at which step
            before, _ = env.reset(seed=0)
            for action in random_actions(env, _MOST_STEPS):
                obs, _, terminated, truncated, _ = env.step(action)
                seen.append(obs)
                changes.append(obs - before)
                ended |= terminated
                if truncated and not (episode or ended):
                    episode = len(seen)
                if len(seen) >= _FEWEST_STEPS and (episode or ended):
                    break
                before = env.reset()[0] if terminated or truncated else obs
    return Traits(
        clipped_share(np.array(seen), observation_limits(env)) if seen else 0.0,
        rule["kind"] != "never" if rule else ended or not seen,
        episode or _MOST_STEPS,
        pace_of(np.array(seen), np.array(changes)) if seen else 1.0,
    )


def pace_of(seen: np.ndarray, changes: np.ndarray) -> float:
    """From observations and the changes that led to them, each [N, S]. Constants do not count."""
    moves = np.ptp(seen, axis=0) > 0
    return float(np.mean(changes.std(0)[moves] / seen.std(0)[moves])) if moves.any() else 1.0


def clipped_share(seen: np.ndarray, limits: Limits) -> float:
    """Of observations [N, S]. A flag, which takes no value between its limits, is not clipped."""
    low, high = (limit.astype(seen.dtype) for limit in limits)
    is_quantity = ((low < seen) & (seen < high)).any(0)
    return float((is_quantity & ((seen == low) | (seen == high))).any(1).mean())
