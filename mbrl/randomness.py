"""A run's random streams, and its own states of the global generators.

The toolkit draws from the streams, which are NumPy's, so it draws the same on any device. The
global generators are for the user's code.
"""

import random
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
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


class GlobalGenerators:
    """States of the global generators of PyTorch, NumPy and `random`, derived from one seed."""

    def __init__(self, seed: int, purpose: str, *context: int) -> None:
        self._seed, self._purpose, self._context = seed, purpose, context
        self._state: dict[str, Any] = {}
        self._in_use = False

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Inside, draws go on where they last stopped. The caller gets its own states back."""
        if self._in_use:
            yield
            return
        callers, self._in_use = global_state(), True
        try:
            seed_globals(self._seed, self._purpose, *self._context)
            set_global_state(self._state)
            yield
        finally:
            self._state, self._in_use = global_state(), False
            set_global_state(callers)

    def state_dict(self) -> dict[str, Any]:
        with self.in_use():
            return global_state()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        with self.in_use():
            set_global_state(state)


def seed_globals(seed: int, purpose: str, *context: int) -> None:
    """For a process that is all ours. Elsewhere, use `GlobalGenerators`."""
    for_python, for_numpy, for_torch = derive_seeds(seed, purpose, 3, *context)
    random.seed(for_python)
    np.random.seed(for_numpy)
    for generator in _torch_generators().values():
        generator.manual_seed(for_torch)


def global_state() -> dict[str, Any]:
    version, words, spare = random.getstate()
    return {
        "random": [version, np.array(words, np.uint32), spare],
        "numpy": np.random.get_state(legacy=False),
    } | {device: each.get_state().numpy() for device, each in _torch_generators().items()}


def set_global_state(state: dict[str, Any]) -> None:
    if state:
        version, words, spare = state["random"]
        random.setstate((version, tuple(words.tolist()), spare))
        np.random.set_state(state["numpy"])
    for device, generator in _torch_generators().items():
        if device in state:
            generator.set_state(sys.modules["torch"].tensor(state[device], device="cpu"))


def _torch_generators() -> dict[str, Any]:
    """None in an environment's worker that has no use for PyTorch, and a GPU's once it is used."""
    torch = sys.modules.get("torch")
    found = [torch.default_generator, *torch.cuda.default_generators] if torch else []
    return {str(generator.device): generator for generator in found}
