"""Finding out by trial what an environment's declarations do not settle.

Each instance is closed before the next is made, so one that can exist only once is tried too.
"""

import time
from collections.abc import Iterator
from contextlib import closing
from typing import Any

import numpy as np

from mbrl import storage
from mbrl.envs.adapted import Adapted, make_copy
from mbrl.envs.making import EnvSettings, Factory, ImageSettings
from mbrl.envs.spaces import image_shape
from mbrl.errors import RunError
from mbrl.randomness import global_state, set_global_state

_LEAD_IN, _FEWEST_STEPS, _MOST_STEPS, _AFTER_RESET = 7, 20, 1000, 5
_MOST_SECONDS = 10.0
_DIM = 31  # bytes that stay at or below this are codes or flags, and not shades


def doubt_about_restoring(
    settings: EnvSettings, factory: Factory | None, seed: int = 0
) -> str | None:
    """Why a restored instance would not go on as the original does. None if it did so."""
    try:
        with closing(make_copy(settings, factory, seed)) as original:
            original.reset(seed=0)
            if original.snapshot is None:
                return "it cannot be restored"
            actions = random_actions(original, _LEAD_IN + _MOST_STEPS + _AFTER_RESET)
            original.reset()  # one more than the other has, so that a count of episodes shows
            list(_play(original, actions[:_LEAD_IN]))
            generators = global_state()
            saved, actions = storage.encode_tree(original.snapshot), actions[_LEAD_IN:]
            expected = _past_an_ending(original, actions[:_MOST_STEPS])
            played = len(expected)
            expected += _in_a_new_episode(original, actions[-_AFTER_RESET:])
        with closing(make_copy(settings, factory, seed)) as fresh:
            fresh.reset(seed=1)
            fresh.snapshot = storage.decode_tree(saved)
            if reason := fresh.snapshots.known_loss():
                return reason
            set_global_state(generators)
            found = list(_play(fresh, actions[:played]))
            found += _in_a_new_episode(fresh, actions[-_AFTER_RESET:])
    except RunError as error:
        return f"a trial of it did not get through ({error})"
    if found == expected:
        return None
    return (
        "in a trial, a restored instance did not repeat the original's steps; its state_dict may "
        "lack something, or it may draw from a generator that it does not store"
    )


def observed_image(env: Adapted, settings: EnvSettings) -> ImageSettings | None:
    """How to read the images of `env`, where that is neither set nor the usual way."""
    if settings.image or settings.atari or not env.adapter.shapes.image:
        return None
    shape: Any = env.adapter.observation_space.shape
    brightest = env.reset(seed=0)[0].max()
    for action in random_actions(env, _FEWEST_STEPS):
        if brightest > _DIM:
            break
        obs, _, terminated, truncated, _ = env.step(action)
        brightest = max(
            brightest, obs.max(), env.reset()[0].max() if terminated or truncated else 0
        )
    if not brightest:
        brightest = env.adapter.observation_bounds()[1].max()
    # Rounded up, so that a rare value does not decide it.
    peak = 2 ** max(int(brightest).bit_length(), 1) - 1 if brightest <= _DIM else 255
    found = ImageSettings(peak=peak)
    if len(shape) == 3 and shape[0] != shape[2] and shape[1] in shape[::2]:  # a square's sides
        found = ImageSettings(peak=peak, channels="last" if shape[0] == shape[1] else "first")
    space = env.adapter.observation_space
    is_usual = peak == 255 and image_shape(space, found.channels) == image_shape(space)
    return None if is_usual else found


def random_actions(env: Adapted, count: int) -> np.ndarray:
    rng, shapes = np.random.default_rng(0), env.adapter.shapes
    size = count, shapes.action_size
    return rng.integers(shapes.choices, size=size) if shapes.choices else rng.uniform(-1, 1, size)


def _play(env: Adapted, actions: np.ndarray) -> Iterator[tuple[bytes, float, bool, bool]]:
    for action in actions:
        obs, reward, terminated, truncated, _ = env.step(action)
        if terminated or truncated:
            obs = np.concatenate([obs, env.reset()[0]])
        yield obs.tobytes(), reward, terminated, truncated


def _past_an_ending(env: Adapted, actions: np.ndarray) -> list[Any]:
    """A counter that the snapshot lacks shows only when the episode ends."""
    steps, ended, deadline = [], False, time.monotonic() + _MOST_SECONDS
    for step in _play(env, actions):
        steps.append(step)
        ended = ended or any(step[2:])
        if (ended and len(steps) >= _FEWEST_STEPS) or time.monotonic() > deadline:
            break
    return steps


def _in_a_new_episode(env: Adapted, actions: np.ndarray) -> list[Any]:
    return [env.reset()[0].tobytes(), *_play(env, actions)]
