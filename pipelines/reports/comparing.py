"""Comparing runs. Only their files are read: nothing that they name is imported."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from mbrl.errors import InputError
from mbrl.storage import write_atomically
from pipelines.reports import statistics
from pipelines.reports.groups import Group, find_curves, group_curves

PathLike = str | os.PathLike[str]

_PLOTS = {"env_steps": "return-vs-steps.png", "wall_s": "return-vs-seconds.png"}


def compare(*paths: PathLike, out: PathLike | None = None) -> dict[str, Any]:
    """Summarise the runs found under `paths` as `groups`, and plot them into `out` if given."""
    groups = group_curves(find_curves(map(Path, paths)))
    plots = []
    if out is not None:
        from pipelines.reports.plots import curves_png

        try:
            Path(out).mkdir(parents=True, exist_ok=True)
            for axis, name in _PLOTS.items():
                write_atomically(Path(out) / name, curves_png(groups, axis))
                plots.append(str(Path(out) / name))
        except OSError as error:
            raise InputError(f"cannot write to {out}: {error.strerror}") from error
    return {"groups": [_summarise(group) for group in groups], "plots": plots}


def _summarise(group: Group) -> dict[str, Any]:
    """Only finished runs have a final return."""
    finals = [float(curve.returns[-1]) for curve in group.finished]
    interval = statistics.mean_interval(finals)
    return {
        "algorithm": group.settings["algorithm"],
        "env": group.settings["env.id"],
        "label": group.label,
        "task": group.task,
        "steps": group.settings.get("steps"),
        "seeds": len(finals),
        "mean": float(np.mean(finals)) if finals else None,
        "iqm": statistics.interquartile_mean(finals) if finals else None,
        "ci": interval,
        "ci_rough": bool(interval) and len(finals) < statistics.FEWEST_SEEDS_FOR_GOOD_INTERVAL,
        "wall_s": float(np.mean([c.wall_s[-1] for c in group.finished])) if finals else None,
        "unfinished": [
            {"path": str(c.path), "status": c.status, "env_steps": int(c.env_steps[-1])}
            for c in group.curves
            if c.status != "finished"
        ],
    }
