"""A buffer of transitions that samples n-step windows."""

import math
from collections.abc import Iterable

import numpy as np
from numpy.typing import DTypeLike

from mbrl.data.batches import Batch
from mbrl.data.ring import Ring
from mbrl.data.transitions import Transitions


class Replay(Ring):
    """A row holds the fields of `Transitions` side by side, so that a sample is one gather.

    With several `streams` (environments), each call adds one row per stream, so the step after
    row i is row i + streams.
    """

    is_dataset = False  # filled once, in an order that says nothing about the policy

    def __init__(
        self,
        obs_size: int,
        action_size: int,
        capacity: int,
        streams: int = 1,
        dtype: DTypeLike = np.float32,
        expected: int | None = None,
    ) -> None:
        super().__init__(capacity, 2 * obs_size + action_size + 3, dtype, expected)
        self.obs_size, self.action_size, self.streams = obs_size, action_size, streams
        self.observed_size = obs_size  # without what a state remembers
        self.cuts: list[int] = []  # the only rows ever changed after they were added

    @property
    def rings(self) -> dict[str, Ring]:
        """What a checkpoint stores in segments."""
        return {"rows": self}

    def add(self, steps: Transitions) -> None:
        """One step, or several with a leading axis."""
        self.append(np.column_stack(steps) if np.ndim(steps.obs) > 1 else np.hstack(steps)[None])

    def unpack(self, rows: np.ndarray) -> Transitions:
        return Transitions.from_rows(rows, self.obs_size)

    def __getitem__(self, numbers: np.ndarray) -> Transitions:
        return self.unpack(self.take(numbers))

    def since(self, number: int) -> Transitions:
        """Every held row from `number` on, oldest first."""
        return self[np.arange(max(number, self.first), self.total)]

    def typical(self, count: int) -> Transitions:
        """Up to `count` rows that stand for the rest: the newest, or of a dataset evenly spaced."""
        if not self.is_dataset:
            return self.since(self.total - count)
        return self[np.arange(self.first, self.total, math.ceil(len(self) / count))]

    def endings(self, first: int, stop: int) -> np.ndarray:
        """The numbers of the rows from `first` to before `stop` that terminated."""
        slots = np.flatnonzero(self.slots[:stop, -2])
        numbers = first + (slots - first) % self.capacity
        return np.sort(numbers[numbers < stop])

    def pick(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """The numbers of `count` rows, all equally likely."""
        return rng.integers(self.first, self.total, count)

    def windows(self, starts: np.ndarray, length: int) -> tuple[np.ndarray, np.ndarray]:
        """Rows [length, B, ·] from each start, and which of them are not padding."""
        numbers, used = self.window_numbers(starts, length)
        return self.take(numbers), used

    def window_numbers(
        self, starts: np.ndarray, length: int, stop: int | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """From [..., B] to row numbers and flags [..., length, B].

        A window stops after an episode's end and at its stream's last row before `stop`.
        """
        stop = self.total if stop is None else stop
        shape = (*starts.shape[:-1], length, starts.shape[-1])
        numbers, used = np.empty(shape, np.int64), np.ones(shape, bool)
        numbers[..., 0, :] = last = starts
        for step in range(1, length):
            slots = last % self.capacity
            ended = self.slots[slots, -2] + self.slots[slots, -1]
            used[..., step, :] = goes_on = (ended == 0) & (last + self.streams < stop)
            numbers[..., step, :] = last = last + self.streams * goes_on
        return numbers, used

    def batch(self, rows: np.ndarray, used: np.ndarray) -> Batch:
        """What `windows` gave, as a learner takes it."""
        return Batch.of(self.unpack(rows), used)

    def cut_episodes(self) -> None:
        """Mark each stream's newest row as truncated: its episode will not be continued."""
        self.cut(range(self.total - self.streams, self.total))

    def cut(self, numbers: Iterable[int]) -> None:
        self.cuts = [number for number in (*self.cuts, *numbers) if number >= self.first]
        self.slots[np.array(self.cuts, dtype=int) % self.capacity, -1] = 1
