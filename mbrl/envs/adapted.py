"""An environment in the toolkit's own terms."""

from typing import Any

import gymnasium as gym
import numpy as np

from mbrl.envs import snapshots
from mbrl.envs.making import Env, EnvSettings, bounded_actions
from mbrl.envs.spaces import Adapter
from mbrl.errors import RunError, describe


class Adapted(gym.Env[np.ndarray, np.ndarray]):
    """Flat finite observations, actions in [−1, 1] and action repeat.

    A step's info holds only `steps`, the simulator steps that it took.
    """

    def __init__(self, env: Env, settings: EnvSettings) -> None:
        self.env = env
        self._repeat = settings.action_repeat
        try:
            actions = bounded_actions(env.action_space, settings.action_bounds)
            self.adapter = Adapter(env.observation_space, actions)
        except Exception:
            env.close()
            raise
        self.metadata = {"render_modes": []}
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (self.adapter.obs_size,))
        self.action_space = gym.spaces.Box(-1, 1, (self.adapter.action_size,))

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        try:
            obs = self.adapter.flatten(self.env.reset(seed=seed)[0])
        except Exception as error:
            raise RunError(f"the environment failed in reset: {describe(error)}") from error
        return _finite(obs, "observation"), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        total, steps, terminated, truncated = 0.0, 0, False, False
        try:
            while steps < self._repeat and not (terminated or truncated):
                raw, reward, terminated, truncated, _ = self.env.step(self.adapter.to_env(action))
                total += np.asarray(reward).item()
                steps += 1
            obs = self.adapter.flatten(raw)
        except Exception as error:
            raise RunError(f"the environment failed in step: {describe(error)}") from error
        _finite(np.float32(total), "reward")
        return (
            _finite(obs, "observation"),
            total,
            bool(terminated),
            bool(truncated),
            {"steps": steps},
        )

    def close(self) -> None:
        self.env.close()

    # A property, because a vector environment can set a different value on each of its copies.
    @property
    def snapshot(self) -> list[Any] | None:
        return snapshots.capture(self.env)

    @snapshot.setter
    def snapshot(self, saved: list[Any]) -> None:
        snapshots.restore(self.env, saved)


def _finite(values: Any, part: str) -> Any:
    if not np.isfinite(values).all():
        raise RunError(f"the environment returned a non-finite {part}")
    return values
