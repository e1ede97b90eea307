"""Stepping the training environments, in this process or in one process each."""

import os
import signal
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from mbrl.attributes import same
from mbrl.data.transitions import Transitions
from mbrl.envs.adapted import Adapted, make_copy
from mbrl.envs.making import EnvSettings, Factory
from mbrl.envs.normalising import Statistics
from mbrl.envs.outcomes import Outcome
from mbrl.errors import RunError
from mbrl.randomness import derive_seeds, global_state, seed_globals, set_global_state


class Collector:
    def __init__(
        self,
        settings: EnvSettings,
        seed: int,
        factory: Factory | None,
        only: Adapted | None = None,
        episodes_seed: int | None = None,
    ) -> None:
        """`only` is the instance to use where no second one can be made.

        Collectors of one run make their copies alike, and differ in their `episodes_seed`.
        """
        self._seed = seed if episodes_seed is None else episodes_seed
        self._restarts, self._in_workers = 0, settings.subprocesses
        self.env_steps = 0
        self.finished_returns: list[float] = []
        self.finished_outcomes: list[Outcome] = []
        makers: list[Any] = [
            partial(_make_copy, settings, factory, (seed, self._seed), copy, os.getpid())
            for copy in range(settings.copies)
        ]
        self._envs: AsyncVectorEnv | SyncVectorEnv
        if settings.subprocesses:
            # Spawned, because a forked copy of a process with threads can deadlock.
            self._envs = AsyncVectorEnv(makers, False, context="spawn")
        else:
            self._envs = SyncVectorEnv([lambda: only] if only else makers)

    def restart(self) -> None:
        """Begin a new episode in every copy."""
        seeds = derive_seeds(self._seed, "environments", self._envs.num_envs, self._restarts)
        self._restarts += 1
        self.obs: np.ndarray = self._ask(self._envs.reset, seed=seeds)[0]  # [copies, S]
        self._returns = np.zeros(len(self.obs))
        self.between_episodes = True

    def step(self, actions: np.ndarray) -> Transitions:
        """One transition per copy. A copy that ends is reset at once, at no cost in steps."""
        if isinstance(self._envs, SyncVectorEnv):  # whose own step costs more than a small task's
            stepped = list(map(_step_on, self._envs.envs, actions))
        else:
            stepped = self._ask(self._envs.call, "step_on", actions)
        *columns, infos = zip(*stepped, strict=True)
        obs, reward, next_obs, terminated, truncated = map(np.array, columns)
        for copy, info in enumerate(infos):
            self.env_steps += info["steps"]
            self._returns[copy] += info.get("task_reward", reward[copy])
            if "outcome" in info:
                self.finished_returns.append(float(self._returns[copy]))
                self.finished_outcomes.append(info["outcome"])
                self._returns[copy] = 0
        steps = Transitions(self.obs, actions, reward, next_obs, terminated, truncated)
        self.obs, self.between_episodes = obs, all("outcome" in info for info in infos)
        return steps

    def statistics(self) -> list[Statistics | None]:
        """Of each copy's wrappers."""
        return self._of_copies("statistics")

    def adopt(self, statistics: list[Statistics | None]) -> None:
        """Give them to each copy's wrappers."""
        self._ask(self._envs.set_attr, "statistics", statistics)

    def restart_with(self, statistics: list[Statistics | None]) -> None:
        if any(each and each.own for each in statistics):
            self.restart()  # `load_state_dict` may rely on a reset
            self._restarts -= 1
        self.adopt(statistics)
        self.restart()

    def close(self) -> None:
        with suppress(OSError, EOFError), warnings.catch_warnings(action="ignore"):
            self._envs.close(timeout=5) if self._in_workers else self._envs.close()
        for process in getattr(self._envs, "processes", []):
            process.kill()
            process.join()
        self._envs.closed = True

    def _ask(self, method: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        if not self._in_workers:
            return method(*arguments, **keywords)
        try:
            with warnings.catch_warnings(action="ignore"):  # Gymnasium's copy of the error
                return method(*arguments, **keywords)
        except (EOFError, ConnectionError) as error:
            raise RunError("an environment's worker process died") from error

    def _of_copies(self, name: str) -> list[Any]:
        return list(self._ask(self._envs.get_attr, name))

    def state_dict(self) -> dict[str, Any]:
        snapshots = self._of_copies("snapshot")
        drawn = self._of_copies("generators") if self._in_workers else []
        rare = {"statistics": self.statistics(), "generators": drawn}
        return {
            "env_steps": self.env_steps,
            "restarts": self._restarts,
            "finished_returns": list(self.finished_returns),
            "finished_outcomes": list(self.finished_outcomes),
            "obs": self.obs,
            "returns": self._returns.copy(),
            "between_episodes": self.between_episodes,
            "snapshots": None if None in snapshots else snapshots,
        } | {name: of_copies for name, of_copies in rare.items() if any(of_copies)}

    def load_state_dict(self, state: dict[str, Any]) -> bool:
        """Whether the episodes continue. If not, new ones have begun."""
        self.env_steps, self._restarts = state["env_steps"], state["restarts"]
        self.finished_returns = state["finished_returns"]
        self.finished_outcomes = [
            Outcome(each, {}, []) if isinstance(each, dict) else Outcome(*each)
            for each in state.get("finished_outcomes", [])
        ]
        saved = state.get("statistics", [None] * self._envs.num_envs)
        self.restart_with([each and Statistics(*each) for each in saved])
        if self._in_workers and "generators" in state:
            self._ask(self._envs.set_attr, "generators", state["generators"])
        if state["snapshots"] is None:
            return False
        self._ask(self._envs.set_attr, "snapshot", state["snapshots"])
        self._restarts, self.between_episodes = state["restarts"], state["between_episodes"]
        self.obs, self._returns = state["obs"], state["returns"]
        return True


def _step_on(env: gym.Env[Any, Any], action: np.ndarray) -> tuple[Any, ...]:
    """The observation to act on next, and then the step's reward, observation, flags and info."""
    next_obs, reward, terminated, truncated, info = env.step(action)
    obs = env.reset()[0] if terminated or truncated else next_obs
    return obs, reward, next_obs, terminated, truncated, info


class _InWorker(gym.Wrapper[Any, Any, Any, Any]):
    """Lets the run reach the global generators of a worker's process."""

    def __init__(self, env: Adapted, seed: int, copy: int) -> None:
        super().__init__(env)
        seed_globals(seed, "worker", copy)
        self._seeded, self._copy = global_state(), copy

    def step_on(self, actions: np.ndarray) -> tuple[Any, ...]:
        return _step_on(self.env, actions[self._copy])

    @property
    def generators(self) -> dict[str, Any]:
        """Empty until something has drawn from them."""
        return {} if same(state := global_state(), self._seeded) else state

    @generators.setter
    def generators(self, state: dict[str, Any]) -> None:
        set_global_state(state)


def _make_copy(
    settings: EnvSettings, factory: Factory | None, seeds: tuple[int, int], copy: int, owner: int
) -> gym.Env[Any, Any]:
    if os.getpid() == owner:
        return make_copy(settings, factory, seeds[0], copy)
    # A signal to the whole group must leave workers alive while the run saves their state.
    for name in ("SIGINT", "SIGTERM", "SIGUSR2"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), signal.SIG_IGN)
    return _InWorker(make_copy(settings, factory, seeds[0], copy), seeds[1], copy)
