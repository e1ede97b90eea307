"""The one boundary between an environment's own terms and flat float32 with actions in [−1, 1]."""

import math
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from mbrl.errors import InputError


class Adapter:
    def __init__(self, observation_space: Space[Any], action_space: Space[Any]) -> None:
        if not isinstance(action_space, spaces.Box) or not math.prod(action_space.shape):
            raise InputError(f"actions must be a continuous Box, and these are {action_space}")
        if not action_space.is_bounded():
            raise InputError(
                f"the action space {action_space} is unbounded; "
                "give it bounds with --set 'env.action_bounds=[LOW, HIGH]'"
            )
        _describe(observation_space)
        self.observation_space, self.action_space = observation_space, action_space
        self.obs_size, self.action_size = map(spaces.flatdim, (observation_space, action_space))
        low, high = (bound.astype(np.float64).ravel() for bound in self._action_bounds())
        self.action_centre, self.action_reach = (high + low) / 2, (high - low) / 2

    def _action_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        return self.action_space.low, self.action_space.high

    def flatten(self, observation: Any) -> np.ndarray:
        """One observation as a new [S] array. Discrete parts become one-hot."""
        if not isinstance(self.observation_space, spaces.Box):
            observation = spaces.flatten(self.observation_space, observation)
        return np.array(observation, dtype=np.float32).reshape(self.obs_size)

    def flatten_batch(self, observations: Any, actions: Any) -> tuple[np.ndarray, np.ndarray, bool]:
        """[B, S], [B, A], and whether one unbatched pair was given. Flat observations pass too."""
        actions = np.asarray(actions, dtype=np.float64)
        single = actions.shape == self.action_space.shape
        if single:
            observations, actions = [observations], actions[None]
        if isinstance(self.observation_space, spaces.Box) or _is_flat(observations, self.obs_size):
            obs = np.array(observations, dtype=np.float32).reshape(len(observations), self.obs_size)
        else:
            obs = np.stack([self.flatten(observation) for observation in observations])
        if len(obs) != len(actions):
            raise ValueError(f"{len(obs)} observations and {len(actions)} actions")
        return obs, self.from_env(actions), single

    def observation_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """The declared range of each flat entry."""
        flat = spaces.flatten_space(self.observation_space)
        assert isinstance(flat, spaces.Box)
        return flat.low.astype(np.float64), flat.high.astype(np.float64)

    def to_env(self, action: np.ndarray) -> np.ndarray:
        """[..., A] in [−1, 1] to the environment's shape, range and type."""
        space = self.action_space
        scaled = self.action_centre + self.action_reach * action
        if not np.issubdtype(space.dtype, np.floating):
            scaled = np.rint(scaled)
        shaped = scaled.reshape((*action.shape[:-1], *space.shape))
        return np.asarray(np.clip(shaped, *self._action_bounds()), dtype=space.dtype)

    def from_env(self, actions: np.ndarray) -> np.ndarray:
        """[B, ...] in the environment's terms to [B, A]."""
        offset = np.reshape(actions, (len(actions), self.action_size)) - self.action_centre
        return (offset / np.where(self.action_reach > 0, self.action_reach, 1)).astype(np.float32)

    def to_json(self) -> dict[str, Any]:
        return {
            "observation": _describe(self.observation_space),
            "action": _describe(self.action_space),
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Adapter":
        return cls(_rebuild(stored["observation"]), _rebuild(stored["action"]))


def _is_flat(observations: Any, size: int) -> bool:
    return all(
        isinstance(row, np.ndarray) and row.dtype.kind == "f" and row.shape == (size,)
        for row in observations[:1]
    )


def _describe(space: Space[Any]) -> dict[str, Any]:
    match space:
        case spaces.Box() if space.dtype == np.uint8 and len(space.shape) >= 3:
            raise InputError(f"observations must be states, and these are images: {space}")
        case spaces.Box():
            # As text, because JSON has no infinity.
            low, high = (np.array(bound).astype(str).tolist() for bound in (space.low, space.high))
            return {"type": "Box", "low": low, "high": high, "dtype": str(space.dtype)}
        case spaces.Discrete():
            return {"type": "Discrete", "n": int(space.n), "start": int(space.start)}
        case spaces.MultiDiscrete():
            return {
                "type": "MultiDiscrete",
                "n": space.nvec.tolist(),
                "start": space.start.tolist(),
            }
        case spaces.MultiBinary():
            return {"type": "MultiBinary", "shape": [int(size) for size in space.shape]}
        case spaces.Tuple():
            return {"type": "Tuple", "parts": [_describe(part) for part in space.spaces]}
        case spaces.Dict():
            return {"type": "Dict", "parts": [[k, _describe(v)] for k, v in space.spaces.items()]}
    raise InputError(
        f"observations of type {type(space).__name__} have no fixed size; "
        "use Box, Discrete, MultiDiscrete, MultiBinary, or a Dict or Tuple of those"
    )


def _rebuild(stored: dict[str, Any]) -> Space[Any]:
    match stored["type"]:
        case "Box":
            dtype = np.dtype(stored["dtype"])
            low, high = (np.array(stored[key]) for key in ("low", "high"))
            if dtype.kind == "b":
                low, high = np.array(low == "True"), np.array(high == "True")
            return spaces.Box(low.astype(dtype), high.astype(dtype), low.shape, dtype.type)
        case "Discrete":
            return spaces.Discrete(stored["n"], start=stored["start"])
        case "MultiDiscrete":
            return spaces.MultiDiscrete(stored["n"], start=stored["start"])
        case "MultiBinary":
            return spaces.MultiBinary(stored["shape"])
        case "Tuple":
            return spaces.Tuple([_rebuild(part) for part in stored["parts"]])
        case "Dict":
            return spaces.Dict([(key, _rebuild(part)) for key, part in stored["parts"]])
    raise ValueError(f"unknown space type {stored['type']!r}")
