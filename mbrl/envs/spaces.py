"""The one boundary between an environment's own terms and flat float32 with actions in [−1, 1]."""

import copy
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space, spaces
from gymnasium.vector.utils import batch_space, iterate

from mbrl.envs.angles import Angles
from mbrl.envs.making import ImageSettings
from mbrl.errors import InputError


class Shapes(NamedTuple):
    """What a network needs to know of a task."""

    obs_size: int
    action_size: int
    choices: tuple[int, ...] = ()  # for discrete actions: how many each component has
    image: tuple[int, int, int] | None = None  # channels, height and width
    peak: int = 255  # of an image's bytes


class Adapter:
    """Inside, a discrete action is its components' indices from 0, and an image is flat bytes.

    An observation is measured from `origin`, which is 0 unless float32 would blur an entry.
    Recorded steps may also give it `angles`, the `names` of their columns, and the `labels` that
    are all the values that an entry of the action may take.
    """

    def __init__(
        self,
        observation_space: Space[Any],
        action_space: Space[Any],
        frames: int = 1,
        reading: ImageSettings | None = None,
    ) -> None:
        _describe(observation_space)
        self.observation_space, self.action_space = observation_space, action_space
        self.action_shape = action_space.shape or ()
        self.frames, self._reading = frames, reading
        self.obs_size, self.action_size = (
            frames * spaces.flatdim(observation_space),
            math.prod(self.action_shape),
        )
        self.action_kind, self._low, self._high = _action_range(action_space)
        low, high = (bound.astype(np.float64).ravel() for bound in (self._low, self._high))
        choices: tuple[int, ...] = ()
        if self.action_kind == "Box":
            self.action_centre, self.action_reach = (high + low) / 2, (high - low) / 2
        else:
            self.action_centre, self.action_reach = low, np.ones_like(low)
            choices = tuple(int(count) for count in high - low + 1)
        channels = reading.channels if reading else None
        image = image_shape(observation_space, channels)
        self._channels_last = channels == "last" or image not in (None, observation_space.shape)
        if reading and not image:
            raise InputError("env.image is for observations that are images of bytes")
        if frames > 1 and not image:
            raise InputError("env.frame_stack is for images; for states, use a wrapper")
        stack = image and (frames * image[0], *image[1:])
        peak = reading.peak if reading else 255
        self.shapes = Shapes(self.obs_size, self.action_size, choices, stack, peak)
        self.origin, self.has_origin = np.zeros(self.obs_size), False  # [S], in float64
        self.angles = Angles.none(self.obs_size)
        self.names: dict[str, list[str]] = {}  # under `observation` and `action`
        self.labels: dict[int, list[float]] = {}

    def described(self, **recorded: Any) -> "Adapter":
        """The same spaces, with other `angles`, `names` or `labels`."""
        other = copy.copy(self)
        vars(other).update(recorded)
        return other

    def centred(self, origin: np.ndarray) -> "Adapter":
        """The same spaces, with observations measured from `origin` [S]."""
        other = copy.copy(self)
        other.origin = np.array(origin, np.float64).reshape(self.obs_size)
        other.has_origin = bool(other.origin.any())
        return other

    def from_origin(self, obs: Any) -> np.ndarray:
        """Flat observations [..., S] in the environment's units to the toolkit's float32."""
        obs = self.angles.wrapped(obs)
        return np.asarray(obs - self.origin if self.has_origin else obs, np.float32)

    def to_origin(self, obs: np.ndarray) -> np.ndarray:
        """The reverse, in float64 if there is an origin."""
        return self.angles.wrapped(obs + self.origin if self.has_origin else obs)

    @property
    def has_far_actions(self) -> bool:
        """Whether float32 would blur the actions in the environment's units."""
        reach = self.action_reach
        return bool(((reach > 0) & (np.abs(self.action_centre) > 1e4 * reach)).any())

    def stacked(self, observation: Any, previous: np.ndarray | None) -> np.ndarray:
        """[S]: the last `frames` observations, oldest first. An episode's first fills them all."""
        newest = self.flatten(observation)
        if self.frames == 1:
            return newest
        if previous is None:
            return np.tile(newest, self.frames)
        return np.concatenate([previous[len(newest) :], newest])

    def flatten(self, observation: Any) -> np.ndarray:
        """One observation as a new flat array. Discrete parts become one-hot."""
        if self.shapes.image:
            pixels = np.array(observation, dtype=np.uint8).reshape(
                self.observation_space.shape or ()
            )
            if getattr(observation, "dtype", None) != np.uint8 and not np.array_equal(
                pixels.ravel(), np.ravel(observation)
            ):
                raise ValueError("its space declares bytes, and an observation holds other values")
            channels_first = (
                pixels.transpose(2, 0, 1) if pixels.ndim == 3 and self._channels_last else pixels
            )
            return channels_first.flatten()
        is_box = isinstance(self.observation_space, spaces.Box)
        if not (is_box or _is_flat([observation], self.obs_size)):
            observation = spaces.flatten(self.observation_space, observation)
        if self.has_origin or self.angles:
            return self.from_origin(np.asarray(observation, np.float64).reshape(self.obs_size))
        return np.array(observation, dtype=np.float32).reshape(self.obs_size)

    def rows_of(self, given: Any) -> list[Any] | None:
        """The observations in a batch, or None if `given` is a single one.

        A batch has flat rows, is a list of dicts, or is what a vector environment gives.
        """
        space = self.observation_space
        if isinstance(given, np.ndarray) or space.shape is not None:
            shape = np.shape(given)
            is_batch = shape != space.shape and shape[1:] in (space.shape, (self.obs_size,))
            return list(given) if is_batch and not _is_flat([given], self.obs_size) else None
        if isinstance(given, list) and isinstance(space, spaces.Dict):
            return given
        leaf, part = given, space
        while isinstance(part, spaces.Dict | spaces.Tuple):
            key: Any = next(iter(part.keys())) if isinstance(part, spaces.Dict) else 0
            leaf, part = leaf[key], part[key]
        is_batch = np.ndim(leaf) > len(part.shape or ())
        return list(iterate(batch_space(space), given)) if is_batch else None

    def check_choices(self, actions: np.ndarray) -> None:
        """Refuse any of [B, A] discrete actions, in the toolkit's terms, that does not exist."""
        if choices := self.shapes.choices:
            wrong = (actions % 1 != 0) | (actions < 0) | (actions >= choices)
            if wrong.any():
                row = wrong.any(1).argmax()
                given = (actions[row] + self.action_centre).tolist()
                raise InputError(f"action {given} of step {row + 1} is not in {self.action_space}")

    def flatten_batch(self, observations: Any, actions: Any) -> tuple[np.ndarray, np.ndarray, bool]:
        """[B, S], [B, A], and whether one unbatched pair was given. Flat observations pass too."""
        actions = np.asarray(actions, dtype=np.float64)
        single = actions.shape == self.action_shape
        if single:
            observations, actions = [observations], actions[None]
        if isinstance(self.observation_space, spaces.Box) or _is_flat(observations, self.obs_size):
            given = np.asarray(observations, dtype=np.float64)
            obs = self.from_origin(given.reshape(len(observations), self.obs_size))
        else:
            obs = np.stack([self.flatten(observation) for observation in observations])
        if len(obs) != len(actions):
            raise ValueError(f"{len(obs)} observations and {len(actions)} actions")
        return obs, self.from_env(actions), single

    def observation_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """The declared range of each flat entry, measured from the origin."""
        flat = spaces.flatten_space(self.observation_space)
        assert isinstance(flat, spaces.Box)
        return flat.low - self.origin, flat.high - self.origin

    def entry_names(self) -> list[str]:
        """For each flat entry: `obs_3` or, in a Dict or Tuple, its key and its place there."""
        if not isinstance(self.observation_space, spaces.Dict | spaces.Tuple):
            return [f"obs_{index}" for index in range(self.obs_size)]
        names = []
        for path, space in _leaves(self.observation_space):
            name, size = ".".join(map(str, path)), spaces.flatdim(space)
            names += [name] if size == 1 else [f"{name}[{index}]" for index in range(size)]
        return names

    def layout(self) -> str:
        """Which columns of a flat observation hold which part."""
        parts, start = [], 0
        for path, space in _leaves(self.observation_space):
            name = "obs" + "".join(f"[{key!r}]" for key in path)
            stop = start + spaces.flatdim(space)
            one_hot = isinstance(space, spaces.Discrete | spaces.MultiDiscrete)
            parts.append(f"[:, {start}:{stop}] is {name}{' as one-hot' * one_hot}")
            start = stop
        return ", ".join(parts)

    def to_env(self, action: np.ndarray) -> Any:
        """[..., A] to the environment's shape, range and type."""
        dtype: Any = self.action_space.dtype
        scaled = self.action_centre + self.action_reach * action
        for entry, labels in self.labels.items():
            scaled[..., entry] = nearest(np.array(labels), scaled[..., entry])
        if dtype.kind != "f":
            scaled = np.rint(scaled)
        shaped = scaled.reshape((*action.shape[:-1], *self.action_shape))
        result = np.asarray(np.minimum(np.maximum(shaped, self._low), self._high), dtype=dtype)
        return result[()] if self.action_kind == "Discrete" else result

    def from_env(self, actions: np.ndarray) -> np.ndarray:
        """[B, ...] in the environment's terms to [B, A]."""
        offset = np.reshape(actions, (len(actions), self.action_size)) - self.action_centre
        return (offset / np.where(self.action_reach > 0, self.action_reach, 1)).astype(np.float32)

    def to_json(self) -> dict[str, Any]:
        stored: dict[str, Any] = {
            "observation": _describe(self.observation_space),
            "action": _describe(self.action_space),
            "frames": self.frames,
        }
        if self._reading:
            stored["image"] = self._reading.model_dump()
        if self.has_origin:
            stored["origin"] = self.origin.tolist()
        if self.angles:
            stored["angles"] = [values.tolist() for values in self.angles]
        if self.names:
            stored["names"] = self.names
        if self.labels:
            stored["labels"] = [[entry, labels] for entry, labels in self.labels.items()]
        return stored

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Adapter":
        observations, actions = _rebuild(stored["observation"]), _rebuild(stored["action"])
        reading = ImageSettings.model_validate(stored["image"]) if "image" in stored else None
        adapter = cls(observations, actions, stored["frames"], reading)
        if "angles" in stored:
            adapter.angles = Angles(*np.reshape(stored["angles"], (2, adapter.obs_size)))
        adapter.names, adapter.labels = stored.get("names", {}), dict(stored.get("labels", []))
        return adapter.centred(stored["origin"]) if "origin" in stored else adapter


def nearest(labels: Any, values: Any) -> Any:
    """For each of `values` [...], the nearest of `labels` [K]. Both are arrays, or tensors."""
    return labels[abs(values[..., None] - labels).argmin(-1)]


def image_shape(space: Space[Any], channels: str | None = None) -> tuple[int, int, int] | None:
    """Channels, height and width, for a Box of bytes in two dimensions or three."""
    if not isinstance(space, spaces.Box) or space.dtype != np.uint8:
        return None
    match space.shape:
        case height, width:
            return 1, height, width
        case first, second, third:
            last = channels == "last" if channels else third < first
            return (third, first, second) if last else (first, second, third)
    return None


def _leaves(space: Space[Any], *path: Any) -> Iterator[tuple[tuple[Any, ...], Space[Any]]]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = space.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces)
        for key, part in parts:
            yield from _leaves(part, *path, key)
    else:
        yield path, space


def _action_range(space: Space[Any]) -> tuple[str, np.ndarray, np.ndarray]:
    match space:
        case spaces.Box() if not space.is_bounded():
            raise InputError(
                f"the action space {space} is unbounded; "
                "give it bounds with --set 'env.action_bounds=[LOW, HIGH]'"
            )
        case spaces.Box() if space.low.size:
            return "Box", space.low, space.high
        case spaces.Discrete():
            return "Discrete", np.array(space.start), np.array(space.start + space.n - 1)
        case spaces.MultiDiscrete():
            return "MultiDiscrete", space.start, space.start + space.nvec - 1
    raise InputError(f"actions must be Box, Discrete or MultiDiscrete, and these are {space}")


def _is_flat(observations: Any, size: int) -> bool:
    return all(
        isinstance(row, np.ndarray) and row.dtype.kind == "f" and row.shape == (size,)
        for row in observations[:1]
    )


def _describe(space: Space[Any]) -> dict[str, Any]:
    match space:
        case spaces.Box():
            # As text, because JSON has no infinity; and once, if all entries are alike.
            low, high = (
                np.array(bound.flat[0] if len(np.unique(bound)) == 1 else bound)
                .astype(str)
                .tolist()
                for bound in (space.low, space.high)
            )
            layout = {"shape": list(space.shape), "dtype": str(space.dtype)}
            return {"type": "Box", "low": low, "high": high} | layout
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
            low, high = (np.full(stored["shape"], stored[key]) for key in ("low", "high"))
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
