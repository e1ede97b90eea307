"""An environment in the toolkit's own terms."""

from functools import cached_property
from typing import Any

import gymnasium as gym
import numpy as np

from mbrl.envs import normalising
from mbrl.envs.making import Env, EnvSettings, Factory, bounded_actions, import_code, make_env
from mbrl.envs.outcomes import NOTHING_YET, Outcome
from mbrl.envs.snapshots import Snapshots
from mbrl.envs.spaces import Adapter
from mbrl.errors import InputError, RunError, describe
from mbrl.randomness import GlobalGenerators

_LARGEST_FLOAT32 = float(np.finfo(np.float32).max)


class Adapted(gym.Env[np.ndarray, np.ndarray]):
    """Flat finite observations, flat actions, action repeat and frame stacking.

    A step's info holds `steps`, the simulator steps that it took. Where a wrapper normalises the
    rewards, it also holds `task_reward`, in the task's own units. At an episode's end it holds
    the `outcome`.
    """

    def __init__(self, env: Env, settings: EnvSettings) -> None:
        self.env, self._repeat = env, settings.action_repeat
        self._steps_per_call = settings.action_repeat if settings.atari else 1
        self._closed, self._tap = False, normalising.tap_rewards(env)
        try:
            actions = bounded_actions(env.action_space, settings.action_bounds)
            self.adapter = Adapter(
                env.observation_space, actions, settings.frame_stack, settings.image
            )
        except InputError:
            env.close()
            raise
        self.outcome, self._was_reset = NOTHING_YET, False
        self._is_the_only_one = settings.single_instance
        self._own_wrappers, self.snapshots = normalising.OwnWrappers(env), Snapshots(env)
        self.metadata = {"render_modes": []}
        size = (self.adapter.obs_size,)
        pixels = gym.spaces.Box(0, 255, size, np.uint8)
        self.observation_space = (
            pixels if self.adapter.shapes.image else gym.spaces.Box(-np.inf, np.inf, size)
        )
        self.action_space = gym.spaces.Box(-np.inf, np.inf, (self.adapter.action_size,))
        self._obs = np.zeros(size, self.observation_space.dtype)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        try:
            self._obs = self.adapter.stacked(self.env.reset(seed=seed)[0], None)
        except Exception as error:
            raise RunError(f"the environment failed in reset: {describe(error)}") from error
        self.outcome, self._was_reset = NOTHING_YET, True
        return _finite(self._obs), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        total, steps, terminated, truncated = 0.0, 0, False, False
        try:
            while steps < self._repeat and not (terminated or truncated):
                raw, reward, terminated, truncated, told = self.env.step(
                    self.adapter.to_env(action)
                )
                self.outcome = self.outcome.after(told)
                total += np.asarray(reward).item()
                steps += self._steps_per_call
            self._obs = self.adapter.stacked(raw, self._obs)
        except Exception as error:
            raise RunError(f"the environment failed in step: {describe(error)}") from error
        if not abs(total) <= _LARGEST_FLOAT32:
            raise RunError("the environment returned a non-finite reward")
        flags = bool(terminated), bool(truncated)
        info: dict[str, Any] = {"steps": steps}
        if terminated or truncated:
            info["outcome"] = self.outcome
        if self._tap:
            info["task_reward"], self._tap.total = self._tap.total, 0.0
        return _finite(self._obs), total, *flags, info

    def shows(self, statistics: normalising.Statistics) -> bool:
        """Whether the state of the user's wrappers changes how a new episode looks.

        A trial settles it, on an instance that has not trained. The only instance cannot be spared.
        """
        if self._is_the_only_one:
            return normalising.may_show(self.env, statistics)
        view, gymnasiums = self._untrained_view
        with normalising.fixed_at(self.env, statistics):
            normalising.adopt(self.env, statistics._replace(wrappers=gymnasiums))
            return not np.array_equal(self._first_observation(), view)

    @cached_property
    def _untrained_view(self) -> tuple[np.ndarray, list[normalising.State]]:
        start = normalising.statistics_of(self.env, {})
        with normalising.fixed_at(self.env, start):
            return self._first_observation(), start.wrappers if start else []

    def _first_observation(self) -> np.ndarray:
        with GlobalGenerators(0, "first observation").in_use():
            return self.reset(seed=0)[0].copy()

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self.env.close()

    # Properties, because a vector environment can set a different value on each of its copies.
    @property
    def statistics(self) -> normalising.Statistics | None:
        own = self._own_wrappers.state() if self._was_reset else {}
        return normalising.statistics_of(self.env, own)

    @statistics.setter
    def statistics(self, saved: normalising.Statistics | None) -> None:
        if saved:
            normalising.adopt(self.env, saved)

    @property
    def snapshot(self) -> dict[str, Any] | None:
        layers = self.snapshots.capture()
        own = {"obs": self._obs, "outcome": self.outcome}
        return None if layers is None else {"layers": layers} | own

    @snapshot.setter
    def snapshot(self, saved: dict[str, Any]) -> None:
        self.snapshots.restore(saved["layers"])
        self._obs, self.outcome = saved["obs"], Outcome(*saved.get("outcome", NOTHING_YET))


def make_copy(
    settings: EnvSettings, factory: Factory | None, seed: int, copy: int = 0, **overrides: Any
) -> Adapted:
    """One of a run's instances, made with the same global draws on every occasion.

    So a random projection in a wrapper is the same in training, in evaluation and after a resume.
    """
    with GlobalGenerators(0, "imports").in_use():  # only the first instance would meet their draws
        import_code(settings, factory)
    with GlobalGenerators(seed, "making", copy).in_use():
        return Adapted(make_env(settings, factory, **overrides), settings)


def _finite(obs: np.ndarray) -> np.ndarray:
    if not np.isfinite(obs).all():
        raise RunError("the environment returned a non-finite observation")
    return obs
