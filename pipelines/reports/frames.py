"""Logs as pandas tables."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from pipelines.reports.finding import find_curves
from pipelines.reports.groups import Group, group_curves
from pipelines.reports.tables import Table

log = logging.getLogger("mbrl")


def load_metrics(*paths: str | os.PathLike[str], layout: str | None = None) -> pd.DataFrame:
    """One row for each logged record of every run under `paths`, as `compare` finds and names them.

    Beside the logged keys are `method`, `task`, `seed`, `algorithm`, `status` and the `run`'s path.
    """
    curves, faults = find_curves(map(Path, paths), unscored=True, layout=layout)
    for fault in faults:
        log.warning("Left out: %s.", fault)
    rows = []
    for group in group_curves(curves, keep_repeats=True)[0]:
        for curve in group.curves:
            run = {"method": group.label, "task": group.task, "seed": curve.seed}
            run |= {"algorithm": group.settings["algorithm"], "status": curve.status}
            run |= {"run": str(curve.path)}
            rows += [run | record | run for record in curve.records]
    return pd.DataFrame(rows)


def long_form(groups: list[Group], metrics: Sequence[str]) -> Table:
    """Every point behind the curves."""
    rows = [
        [group.task, group.label, curve.seed, curve.status, group.unit, int(step), time, key, value]
        for group in groups
        for curve in group.curves
        for key in dict.fromkeys([curve.score, *metrics])
        for step, seconds, value in curve.series(key).T.tolist()
        for time in [None if pd.isna(seconds) else seconds]
    ]
    headings = [
        "task",
        "method",
        "seed",
        "status",
        "unit",
        "env_steps",
        "wall_s",
        "metric",
        "value",
    ]
    return Table(headings, rows)
