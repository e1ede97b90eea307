"""From recorded rows to steps: where episodes end, and which rows are no real step."""

import logging
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from mbrl.data.endings import as_unobserved
from mbrl.data.transitions import Transitions
from mbrl.errors import InputError
from pipelines.datasets.clocks import clock_breaks
from pipelines.datasets.columns import VECTORS, listed
from pipelines.datasets.recordings import Recording

log = logging.getLogger("mbrl")

_FLAGS = "terminated", "truncated"
_RESET_SIZE = 3  # how many times a usual step the steps at the episodes' ends must be, on average
_JUMP_SIZE = 4  # how many times the 99th percentile a single step must be


def steps_of(recordings: Sequence[Recording], source: str) -> Transitions:
    """[N, ·] in the files' own precision. A missing reward is 0. No step joins two episodes.

    An ending is a step even without its next observation: see `mbrl.data.endings`.
    """
    first = recordings[0]
    for recording in recordings:
        _check_widths(recording)
    tables = [_in_order_of(first, recording) for recording in recordings]
    parts = {
        part: np.concatenate([table[part] for table in tables]) if tables[1:] else tables[0][part]
        for part in tables[0]
    }
    obs, rows = parts["obs"], len(parts["obs"])
    stops = np.cumsum([len(table["obs"]) for table in tables])
    last = np.isin(np.arange(rows), stops - 1)  # of an episode, by anything but the flags
    if "episode" in parts:
        last[:-1] |= parts["episode"][1:] != parts["episode"][:-1]
    if "time" in parts:
        breaks = clock_breaks(parts["time"], last, source, first.names["time"][0])
        last |= breaks & ("next_obs" not in parts)
    terminated, truncated = (
        parts[flag][:, 0] > 0 if flag in parts else np.zeros(rows, bool) for flag in _FLAGS
    )
    if "next_obs" in parts:
        next_obs = parts["next_obs"]
        is_step = ~(terminated & np.isnan(next_obs).all(1))
    else:
        # A row without an action holds only the observation at which its episode ended.
        closing = np.isnan(parts["action"]).all(1) & (last | terminated | truncated)
        closing |= np.isnan(parts["action"]).all(1) & np.roll(terminated | truncated, 1)
        leads_there = np.roll(closing, -1) & ~last & ~closing
        next_obs = np.roll(obs, -1, axis=0)
        is_step = leads_there | ~(last | terminated | truncated | closing)
        terminated = np.where(
            leads_there, terminated | np.roll(terminated, -1), terminated & ~closing
        )
    for recording, (start, stop) in zip(recordings, pairwise([0, *stops]), strict=True):
        _check_values(recording, is_step[start:stop])
    reward = parts["reward"][:, 0] if "reward" in parts else np.zeros(rows, np.float32)
    steps = Transitions(obs, parts["action"], reward, next_obs, terminated, truncated)

    resets = _resets(steps, is_step, last) & is_step
    if (dropped := resets & ~terminated).any():
        log.warning(
            "%s: left out %s rows whose next observation is the next episode's first, as an "
            "environment that resets itself records them.",
            source,
            f"{dropped.sum():,}",
        )
    whole = is_step & ~resets
    if "next_obs" not in parts:  # a row that stands for the reset holds the final observation
        whole |= terminated & ~last & np.roll(resets, -1)
    # A flag that is also set at every time limit says only that the episode is over.
    time_limits = truncated & terminated[truncated].all()
    endings = terminated & ~(whole | time_limits)
    if (lost := endings & (np.isnan(reward) | np.isnan(steps.action).any(1))).any():
        log.warning("%s: left out %s endings without a reward or an action.", source, lost.sum())
    endings &= ~lost
    kept = whole | endings
    if "next_obs" not in parts:
        _check_order(recordings, steps, whole, kept, source)
    steps = steps._replace(truncated=truncated | ((last | ~np.roll(kept, -1)) & ~terminated))
    steps = as_unobserved(steps, endings)
    return steps if kept.all() else Transitions(*(field[kept] for field in steps))


def _check_widths(recording: Recording) -> None:
    widths = {part: table.shape[1] for part, table in recording.parts.items() if table.ndim == 2}
    for part, width in widths.items():
        wanted = widths["obs"] if part == "next_obs" else max(width, 1) if part in VECTORS else 1
        if width != wanted:
            raise InputError(
                f"{recording.source}: {part} has {width} columns, and needs {wanted}. "
                f"They are {listed(recording.names[part])}"
            )


def _in_order_of(first: Recording, recording: Recording) -> dict[str, np.ndarray]:
    """A file's parts, with their columns in the first file's order."""
    parts = dict(recording.parts)
    for part in sorted(parts.keys() | first.parts.keys()):
        ours, theirs = first.names.get(part, ()), recording.names.get(part, ())
        if part in VECTORS and ours != theirs and sorted(ours) == sorted(theirs):
            parts[part] = parts[part][:, [theirs.index(name) for name in ours]]
        elif len(ours) != len(theirs) or (
            part in VECTORS[:2] and [n.lower() for n in ours] != [n.lower() for n in theirs]
        ):
            raise InputError(
                f"the files differ in {part}: {first.source} has "
                f"{listed(ours) if ours else 'none'}, and {recording.source} has "
                f"{listed(theirs) if theirs else 'none'}"
            )
    return parts


def _check_values(recording: Recording, is_step: np.ndarray) -> None:
    """Of a row that is no step, only the observation is used."""
    largest = np.finfo(np.float32).max
    for part in ("obs", "action", "reward", "next_obs", *_FLAGS):
        if (table := recording.parts.get(part)) is None or (
            table.dtype.kind != "f" and part not in _FLAGS
        ):
            continue
        good = (table == 0) | (table == 1) if part in _FLAGS else np.abs(table) <= largest
        if part != "obs":
            good[~is_step] |= np.isnan(table[~is_step])
        if not good.all():
            row, column = map(int, np.unravel_index(good.argmin(), good.shape))
            value = "empty or NaN" if np.isnan(table[row, column]) else f"{table[row, column]:g}"
            wanted = "true or false" if part in _FLAGS else "a finite 32-bit number"
            place = recording.locate(part, row, column)
            raise InputError(f"{recording.source}: {place} is {value}, not {wanted}")


def _changes(steps: Transitions, rows: np.ndarray) -> np.ndarray:
    """|s′ − s| as [n, S], of up to about 100,000 rows."""
    rows = rows[:: len(rows) // 100_000 + 1]
    return np.asarray(np.abs(steps.next_obs[rows].astype(np.float64) - steps.obs[rows]))


def _resets(steps: Transitions, is_step: np.ndarray, last: np.ndarray) -> np.ndarray:
    """[N]: the rows that hold a reset, at an episode's last step or in a row after it.

    A record that was only cut into pieces also goes on where it ended, but without a jump.
    """
    ended, resets = steps.terminated | steps.truncated | last, np.zeros(len(last), bool)
    ends = np.flatnonzero(ended[:-1])
    joined = ends[(steps.next_obs[ends] == steps.obs[ends + 1]).all(1)]
    usual = np.flatnonzero(is_step & ~ended & ~np.roll(ended, 1))
    if 2 * len(joined) <= len(ends) or not len(usual):
        return resets
    size = np.sqrt(np.square(_changes(steps, usual)).mean(0))

    def jump(rows: np.ndarray) -> bool:
        return bool((np.median(_changes(steps, rows), 0) > _RESET_SIZE * size).any())

    if jump(joined):
        resets[joined] = True
        resets[-1] = steps.terminated[-1] | steps.truncated[-1]
    elif jump(joined + 1):
        resets[joined + 1] = True
    return resets


def _check_order(
    recordings: Sequence[Recording],
    steps: Transitions,
    whole: np.ndarray,
    kept: np.ndarray,
    source: str,
) -> None:
    """Taking the next row as the next observation is right only if the rows are in order."""
    if len(kept) > 1 and 2 * kept.sum() < len(kept) - len(recordings):
        raise InputError(
            f"{source}: an episode ends at {(~kept).sum():,} of {len(kept):,} rows, so the next "
            "row cannot be the next observation; sort the rows by episode and time, or name "
            "the next observation with --next-obs"
        )
    if not (rows := np.flatnonzero(whole)).size:
        return
    log.info(
        "%s: each next observation is taken from the next row, in %s.",
        source,
        f"{episodes:,} episodes"
        if (episodes := 1 + (np.diff(rows) > 1).sum()) > 1
        else "1 episode",
    )
    changes, spread = _changes(steps, rows), steps.obs.std(0, dtype=np.float64)
    if spread.any() and (np.square(changes).mean(0) >= 1.7 * spread**2).all():
        log.warning(
            "%s: neighbouring rows are no more alike than any two, so they may be out of order.",
            source,
        )
    limit = _JUMP_SIZE * np.quantile(changes, 0.99, axis=0)
    with np.errstate(invalid="ignore"):
        beyond = np.abs(np.subtract(steps.next_obs, steps.obs, dtype=np.float64)) > limit
    if (jumps := np.flatnonzero(beyond[:, limit > 0].any(1) & whole)).size:
        row, column = int(jumps[0]), int((beyond[jumps[0]] & (limit > 0)).argmax())
        for recording in recordings:
            if row < len(recording.parts["obs"]):
                break
            row -= len(recording.parts["obs"])
        log.warning(
            "%s: the observation jumps at %s of the steps, first after %s. If a new episode "
            "begins there, name a column that shows it with --episode.",
            recording.source,
            f"{len(jumps):,}",
            recording.locate("obs", row, column),
        )
