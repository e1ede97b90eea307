"""Curves to draw beside a comparison: published ones from a CSV file, or the toolkit's own."""

import re
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mbrl.errors import InputError
from mbrl.spreadsheets import open_sheet, plain_name
from pipelines.config.presets import shipped
from pipelines.reports.curves import find_curves
from pipelines.reports.groups import group_curves
from pipelines.reports.statistics import on_common_grid

SHIPPED = "mbrl-kit"

_TEXTS, _NUMBERS = (
    ("source", "algorithm", "task"),
    ("env_steps", "mean_return", "std_return", "seeds"),
)


class Reference(NamedTuple):
    source: str
    algorithm: str
    task: str
    published: bool  # if so, on another version of the task
    seeds: int
    env_steps: np.ndarray
    mean: np.ndarray
    std: np.ndarray

    def belongs_with(self, task: str) -> bool:
        return _family(self.task) == _family(task) if self.published else self.task == task


def read_references(source: str) -> list[Reference]:
    return _shipped() if source == SHIPPED else _published(Path(source))


def _family(task: str) -> str:
    """`Hopper`, `Hopper-v4` and `Hopper-v5 (options)` are one family."""
    return re.sub(r"-v\d+$", "", re.split(r"[:/]", task.partition(" (")[0])[-1]).lower()


def _shipped() -> list[Reference]:
    references = []
    for group in group_curves(find_curves([shipped("results") / "fast"])[0])[0]:
        steps, returns = on_common_grid(
            [c.env_steps for c in group.curves], [c.returns for c in group.curves]
        )
        references.append(
            Reference(
                SHIPPED,
                group.label,
                group.task,
                False,
                len(returns),
                steps,
                returns.mean(0),
                returns.std(0),
            )
        )
    return references


def _published(path: Path) -> list[Reference]:
    points: dict[tuple[str, ...], dict[float, list[float]]] = defaultdict(dict)
    with open_sheet(path, lambda heading: plain_name(heading) in _TEXTS + _NUMBERS) as sheet:
        names = list(map(plain_name, sheet.headings))
        for name in _TEXTS + _NUMBERS:
            if names.count(name) != 1:
                raise InputError(f"{path} needs one column {name}, and has {names.count(name)}")
        texts, numbers = ([names.index(name) for name in part] for part in (_TEXTS, _NUMBERS))
        for row, cells in sheet.rows():
            if empty := [column for column in texts if not cells[column].strip()]:
                raise InputError(f"{path}: {sheet.place(row, empty[0])} is empty")
            cells[numbers[2]] = cells[numbers[2]].strip() or "0"  # one seed has no deviation
            values = sheet.numbers(row, cells, numbers)
            if (
                points[tuple(cells[column].strip() for column in texts)].setdefault(
                    values[0], values
                )
                != values
            ):
                raise InputError(
                    f"{path}: row {row} gives other values for a step that its curve has"
                )
    if not points:
        raise InputError(f"{path} has no rows")
    references = []
    for (source, algorithm, task), rows in points.items():
        steps, mean, std, seeds = np.array(sorted(rows.values())).T
        references.append(
            Reference(source, algorithm, task, True, int(seeds.min()), steps, mean, std)
        )
    return references
