"""Curves that other programs wrote: Stable-Baselines3's three logs, and plain tables.

They hold what their files say. `places` adds what their paths say.
"""

import json
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mbrl.errors import InputError
from pipelines.datasets.archives import read_arrays
from pipelines.reports.curves import EVALUATED, SUCCESS, TRAINING, Curve
from pipelines.reports.restarts import clock_on, counted_on, falls_rarely
from pipelines.reports.sheets import Sheet, column_names, read_sheet

_STEP = "step", "steps", "env_steps", "env_step", "timestep", "timesteps", "global_step", "frame"
_OF_EPISODES = "episodic_return", "charts/episodic_return", "train/return"
_RETURN = (
    "return", "returns", "reward", "eval/return", "episode_return", "episode_reward", *_OF_EPISODES,
)  # fmt: skip
_SUCCESS = "success", "success_rate", "episode_success", "eval/success"
_TASK, _METHOD = ("task", "env", "env_id", "env_name"), ("method", "algorithm", "algo")
_PROGRESS = {"eval/mean_reward": EVALUATED, "rollout/ep_rew_mean": TRAINING}
_TOTAL, _ELAPSED = "time/total_timesteps", "time/time_elapsed"
_WORKER = re.compile(r"\d+\.monitor\.csv")  # one environment of several that a run steps at once
_FEWEST_EPISODES, _USUAL_TIME_LIMIT = 20, 1000

KNOWN = (*_STEP, *_RETURN, *_SUCCESS, *_TASK, *_METHOD, "seed", *_PROGRESS, _TOTAL, "r", "l", "t")


def read_evaluations(file: Path) -> Curve:
    steps, results = read_arrays(file, ["timesteps", "results"]).values()
    if (
        steps.ndim != 1
        or results.shape[:1] != steps.shape
        or not results.size
        or not np.isfinite(results).all()
    ):
        raise InputError(f"{file} needs a row of finite results for each timestep")
    returns = results.reshape(len(steps), -1).mean(1, dtype=float)
    return _curve(
        file, _sb3(file.parent), EVALUATED, counted_on(steps.astype(float), file), returns
    )


def read_csv(file: Path) -> list[Curve]:
    sheet = read_sheet(file, KNOWN)
    if {"r", "l", "t"} <= set(sheet.cells):
        return [_monitor(sheet)]
    return [_progress(sheet)] if _TOTAL in sheet.cells else _table(sheet)


def holds_curves(file: Path, for_certain: bool) -> bool:
    """By its header. Recorded steps also have a step and a reward, but beside actions."""
    with suppress(InputError):
        header = set(column_names(file, KNOWN))
        if any(re.match(r"(obs(ervations?)?|actions?)(_?\d|$)", name) for name in header):
            return False
        is_certain = header - {""} <= set(KNOWN) or "episode_reward" in header
        scored = header & {*_RETURN, *_SUCCESS}
        return bool(header & set(_STEP) and scored and (is_certain or not for_certain))
    return False


def one_a_run(monitors: list[str]) -> list[str]:
    """Of a folder's monitor files. The first worker's stands for the others."""
    workers = list(filter(_WORKER.fullmatch, monitors))
    return workers[:1] + [name for name in monitors if name not in workers]


def _sb3(folder: Path) -> dict[str, Any]:
    return {"sb3": True, "folder": folder.as_posix()}


def _monitor(sheet: Sheet) -> Curve:
    """Every training episode, at the total of steps in the episodes that had ended by then."""
    file, parts = sheet.path, []
    together = bool(_WORKER.fullmatch(file.name))
    others = [f for f in file.parent.iterdir() if _WORKER.fullmatch(f.name)] if together else []
    for part in [read_sheet(other, KNOWN) for other in sorted(others)] or [sheet]:
        lengths, returns, times = part.numbers("l", "r", "t").to_numpy().T
        times = clock_on(times) if falls_rarely(times) else times
        parts.append([lengths, returns, times + _heading(part).get("t_start", 0)])
    lengths, returns, times = np.concatenate(parts, axis=1)
    order = np.argsort(times, kind="stable")
    # `seed1.monitor.csv` says as much as `seed1/monitor.csv`.
    own = "" if together else file.name.removesuffix("monitor.csv").strip("._-")
    named = _heading(sheet).get("env_id")
    settings = _sb3(file.parent / own) | ({} if named in (None, "None") else {"env.id": named})
    seconds = times[order] - _heading(sheet).get("t_start", 0)
    curve = _curve(file, settings, TRAINING, lengths[order].cumsum(), returns[order], seconds)
    return replace(curve, by_episode=True)


def _heading(sheet: Sheet) -> dict[str, Any]:
    """The first line of a monitor's file, unless a spreadsheet has rewritten it."""
    found = re.search(r'^#(\{".*\})$', sheet.title, re.M)
    return dict(json.loads(found[1])) if found else {}


def _progress(sheet: Sheet) -> Curve:
    column = sheet.column(*_PROGRESS)
    logged = sheet.where(~sheet.cells[column].isin(["", "nan"]))
    timed = _ELAPSED in logged.cells and (logged.cells[_ELAPSED] != "").all()
    rows = logged.numbers(_TOTAL, column, *[_ELAPSED] * bool(timed))
    steps, returns, *times = rows.to_numpy().T
    if len(steps) > 1 and (np.diff(steps) < 0).all():  # newest first
        steps, returns, *times = rows.to_numpy()[::-1].T
    steps, seconds = counted_on(steps, sheet.path), clock_on(times[0]) if times else None
    return _curve(sheet.path, _sb3(sheet.path.parent), _PROGRESS[column], steps, returns, seconds)


def _table(sheet: Sheet) -> list[Curve]:
    file, value = sheet.path, sheet.column(*_RETURN, *_SUCCESS)
    # Beside frames, a step counts the agent's actions, each of which is repeated.
    step = sheet.column("frame") if "frame" in sheet.cells else sheet.column(*_STEP)
    rows = sheet.numbers(step, value)
    for key, names in ("algorithm", _METHOD), ("env.id", _TASK), ("seed", ("seed",)):
        rows[key] = sheet.texts(*names) if set(names) & set(sheet.cells) else ""
    rows = rows.drop_duplicates()
    if (again := rows.duplicated(["algorithm", "env.id", "seed", step])).any():
        raise _two_curves(
            file, f"row {again.idxmax()} gives another return for a step that its curve has"
        )

    def curve(own: pd.DataFrame, algorithm: str, task: str, seed: str) -> Curve:
        steps, returns = own.sort_values(step)[[step, value]].to_numpy().T
        # Pieces of one grid of evaluations may come in any order.
        if falls_rarely(own[step].to_numpy()) and np.median(gaps := np.diff(steps)) > gaps.min():
            back = (own[step].diff() < 0).idxmax()
            raise _two_curves(file, f"the steps go back in row {back}")
        given = {"algorithm": algorithm, "env.id": task, "folder": file.with_suffix("").as_posix()}
        whole = re.fullmatch(r"(\d+)(\.0*)?", seed)  # pandas writes 1.0 in a table of floats
        by_episode = _has_a_row_an_episode(file, value, steps)
        score = SUCCESS if value in _SUCCESS else TRAINING if by_episode else EVALUATED
        made = _curve(file, {k: v for k, v in given.items() if v}, score, steps, returns)
        return replace(made, seed=int(whole[1]) if whole else None, by_episode=by_episode)

    return [curve(own, *key) for key, own in rows.groupby(["algorithm", "env.id", "seed"])]


def _two_curves(file: Path, sign: str) -> InputError:
    return InputError(
        f"{file}: {sign}; tell curves apart with the columns seed, method and task, or if a run "
        "was restarted there, count its steps on"
    )


def _has_a_row_an_episode(file: Path, column: str, steps: np.ndarray) -> bool:
    """By its names, or by rows that lie as close and as unevenly as the ends of episodes do."""
    if "eval" in column or "eval" in file.stem.lower():
        return False
    if column in _OF_EPISODES or re.search("(?<![a-z])train(ing)?(?![a-z])", file.stem, re.I):
        return True
    gaps = np.diff(steps)
    if len(steps) < _FEWEST_EPISODES or np.median(gaps) > _USUAL_TIME_LIMIT:
        return False
    shrinking = (gaps[1:] < 0.9 * gaps[:-1]).mean()
    return bool(column.startswith("episode_") or shrinking > 0.1)


def _curve(
    file: Path,
    settings: dict[str, Any],
    score: str,
    steps: np.ndarray,
    returns: np.ndarray,
    seconds: np.ndarray | None = None,
) -> Curve:
    records = [
        {"env_steps": int(step), score: value}
        for step, value in zip(steps.tolist(), returns.tolist(), strict=True)
    ]
    for record, time in zip(records, [] if seconds is None else seconds.tolist(), strict=False):
        record["wall_s"] = time
    return Curve(file, None, "finished", settings | {"steps": int(steps[-1])}, records, score)
