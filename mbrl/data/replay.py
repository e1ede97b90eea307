"""A ring buffer of transitions that samples n-step windows."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from mbrl.data.batches import Batch
from mbrl.data.transitions import Transitions


class Replay:
    """Rows are numbered from the first ever added; `first` … `total` − 1 are still held.

    With several `streams` (environments), each call adds one row per stream, so the step after
    row i is row i + streams.
    """

    def __init__(self, obs_size: int, action_size: int, capacity: int, streams: int = 1) -> None:
        self.obs_size, self.action_size, self.streams = obs_size, action_size, streams
        # One matrix, so that a sample is one gather. Pages cost memory only once written.
        self._rows = np.zeros((capacity, 2 * obs_size + action_size + 3), dtype=np.float32)
        self.first = self.total = 0
        self._cuts: list[int] = []

    def __len__(self) -> int:
        return self.total - self.first

    @property
    def capacity(self) -> int:
        return len(self._rows)

    def add(self, steps: Transitions) -> None:
        self.add_packed(np.column_stack(steps))

    def add_packed(self, rows: np.ndarray) -> None:
        self.total += len(rows)
        self.first = max(self.first, self.total - self.capacity)
        rows = rows[-self.capacity :]
        self._rows[np.arange(self.total - len(rows), self.total) % self.capacity] = rows

    def packed(self, numbers: np.ndarray) -> np.ndarray:
        """Rows as one matrix, with the fields of `Transitions` side by side."""
        return np.asarray(self._rows.take(numbers % self.capacity, axis=0))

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
        return self.unpack(self.packed(numbers))

    def since(self, number: int) -> Transitions:
        """Every held row from `number` on, oldest first."""
        return self[np.arange(max(number, self.first), self.total)]

    def endings(self, first: int, stop: int) -> np.ndarray:
        """The numbers of the rows from `first` to before `stop` that terminated."""
        slots = np.flatnonzero(self._rows[:stop, -2])
        numbers = first + (slots - first) % self.capacity
        return np.sort(numbers[numbers < stop])

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return rng.integers(self.first, self.total, count)

    def windows(self, starts: np.ndarray, length: int) -> tuple[np.ndarray, np.ndarray]:
        """Packed rows [length, B, ·] from each start, and which of them are not padding.

        A window stops after an episode's end and at the newest row of its stream.
        """
        rows, used, numbers = [self.packed(starts)], [np.ones(len(starts), dtype=bool)], starts
        for _ in range(length - 1):
            goes_on = ~rows[-1][:, -2:].any(axis=1) & (numbers + self.streams < self.total)
            numbers = numbers + self.streams * goes_on
            rows.append(self.packed(numbers))
            used.append(goes_on)
        return np.stack(rows), np.stack(used)

    def keep_newest(self, count: int, room: int) -> None:
        """Forget all but `count` rows, and grow if `room` more would not fit beside them."""
        self.first = max(self.first, self.total - count)
        if len(self) + room > self.capacity:
            numbers = np.arange(self.first, self.total)
            kept = self.packed(numbers)
            self._rows = np.zeros((int(1.25 * (len(self) + room)), kept.shape[1]), np.float32)
            self._rows[numbers % self.capacity] = kept

    def cut_episodes(self) -> None:
        """Mark each stream's newest row as truncated: its episode will not be continued."""
        self._mark(range(max(self.first, self.total - self.streams), self.total))

    def _mark(self, numbers: Iterable[int]) -> None:
        for number in numbers:
            self._rows[number % self.capacity, -1] = 1
            self._cuts.append(number)

    def state_dict(self, rows: bool = True) -> dict[str, Any]:
        """Without `rows`, the caller stores them and supplies the key again on loading."""
        state = {"total": self.total, "cuts": [cut for cut in self._cuts if cut >= self.first]}
        return state | {"rows": self.packed(np.arange(self.first, self.total))} if rows else state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.first = self.total = state["total"] - len(state["rows"])
        self.keep_newest(0, room=len(state["rows"]))
        self.add_packed(state["rows"])
        self._cuts = []
        self._mark(state["cuts"])


def sample_batch(shares: list[tuple[Replay, int]], length: int, rng: np.random.Generator) -> Batch:
    """Uniform windows of up to `length` steps: so many from each buffer."""
    parts = [replay.windows(replay.draw(count, rng), length) for replay, count in shares if count]
    rows, used = (np.concatenate(field, axis=1) for field in zip(*parts, strict=True))
    return Batch.of(shares[0][0].unpack(rows), used)
