"""A run's random streams. All are NumPy generators, so a run draws the same on any device."""

import zlib
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from torch import Tensor


def derive_seeds(seed: int, purpose: str, count: int, *context: int) -> list[int]:
    """Seeds that are unrelated across purposes and across neighbouring run seeds."""
    sequence = np.random.SeedSequence(seed, spawn_key=(zlib.crc32(purpose.encode()), *context))
    return [int(word) for word in sequence.generate_state(count)]


def normal(rng: np.random.Generator, *shape: int) -> "Tensor":
    import torch  # here, so that environment workers start without it

    return torch.from_numpy(rng.standard_normal(shape, dtype=np.float32))


def truncated_normal(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    """Unit Gaussians, redrawn where they lie beyond ±2."""
    values = rng.standard_normal(shape)
    while (outside := np.abs(values) > 2).any():
        values[outside] = rng.standard_normal(outside.sum())
    return values


class Streams:
    """Named generators derived from one seed. Drawing from one never moves another."""

    def __init__(self, seed: int) -> None:
        self._seed = seed
        self._generators: dict[str, np.random.Generator] = {}

    def __getitem__(self, name: str) -> np.random.Generator:
        if name not in self._generators:
            self._generators[name] = np.random.default_rng(derive_seeds(self._seed, name, 4))
        return self._generators[name]

    def state_dict(self) -> dict[str, Any]:
        return {name: rng.bit_generator.state for name, rng in self._generators.items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, saved in state.items():
            self[name].bit_generator.state = saved
