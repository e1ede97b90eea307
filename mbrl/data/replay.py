"""A buffer of transitions that samples n-step windows."""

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

    def __init__(
        self,
        obs_size: int,
        action_size: int,
        capacity: int,
        streams: int = 1,
        dtype: DTypeLike = np.float32,
    ) -> None:
        super().__init__(capacity, 2 * obs_size + action_size + 3, dtype)
        self.obs_size, self.action_size, self.streams = obs_size, action_size, streams
        self.cuts: list[int] = []  # the only rows ever changed after they were added

    @property
    def rings(self) -> dict[str, Ring]:
        """What a checkpoint stores in segments."""
        return {"rows": self}

    def add(self, steps: Transitions) -> None:
        self.append(np.column_stack(steps))

    def unpack(self, rows: np.ndarray) -> Transitions:
        reward = self.obs_size + self.action_size
        return Transitions(
            obs=rows[..., : self.obs_size],
            action=rows[..., self.obs_size : reward],
            reward=rows[..., reward],
            next_obs=rows[..., reward + 1 : -2],
            terminated=rows[..., -2] > 0,
            truncated=rows[..., -1] > 0,
        )

    def __getitem__(self, numbers: np.ndarray) -> Transitions:
        return self.unpack(self.take(numbers))

    def since(self, number: int) -> Transitions:
        """Every held row from `number` on, oldest first."""
        return self[np.arange(max(number, self.first), self.total)]

    def endings(self, first: int, stop: int) -> np.ndarray:
        """The numbers of the rows from `first` to before `stop` that terminated."""
        slots = np.flatnonzero(self.slots[:stop, -2])
        numbers = first + (slots - first) % self.capacity
        return np.sort(numbers[numbers < stop])

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return rng.integers(self.first, self.total, count)

    def windows(self, starts: np.ndarray, length: int) -> tuple[np.ndarray, np.ndarray]:
        """Rows [length, B, ·] from each start, and which of them are not padding.

        A window stops after an episode's end and at the newest row of its stream.
        """
        rows, used, numbers = [self.take(starts)], [np.ones(len(starts), dtype=bool)], starts
        for _ in range(length - 1):
            goes_on = ~rows[-1][:, -2:].any(axis=1) & (numbers + self.streams < self.total)
            numbers = numbers + self.streams * goes_on
            rows.append(self.take(numbers))
            used.append(goes_on)
        return np.stack(rows), np.stack(used)

    def batch(self, rows: np.ndarray, used: np.ndarray) -> Batch:
        """What `windows` gave, as a learner takes it."""
        return Batch.of(self.unpack(rows), used)

    def cut_episodes(self) -> None:
        """Mark each stream's newest row as truncated: its episode will not be continued."""
        self.cut(range(self.total - self.streams, self.total))

    def cut(self, numbers: Iterable[int]) -> None:
        self.cuts = [number for number in (*self.cuts, *numbers) if number >= self.first]
        self.slots[np.array(self.cuts, dtype=int) % self.capacity, -1] = 1


def sample_batch(shares: list[tuple[Replay, int]], length: int, rng: np.random.Generator) -> Batch:
    """Uniform windows of up to `length` steps: so many from each buffer."""
    parts = [replay.windows(replay.draw(count, rng), length) for replay, count in shares if count]
    rows, used = (np.concatenate(field, axis=1) for field in zip(*parts, strict=True))
    return shares[0][0].batch(rows, used)
