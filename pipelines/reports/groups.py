"""Finding runs, and pooling those that differ only in their seed."""

import json
import logging
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from mbrl.errors import InputError
from mbrl.storage import reading
from pipelines.config import yaml_files
from pipelines.runs.folder import RunFolder

log = logging.getLogger("mbrl")

# Settings that leave what is learned and how it is scored as they are.
_INCIDENTAL = (
    "seed", "device", "threads", "compile", "wandb", "tensorboard", "video_every", "sync",
    "sync_with", "sync_timeout", "checkpoint_every", "keep_checkpoints", "eval_every",
    "env.subprocesses",
)  # fmt: skip


@dataclass(frozen=True)
class Curve:
    """One run's evaluations."""

    path: Path
    seed: int
    status: str
    settings: dict[str, Any]  # dotted keys, without the incidental ones
    env_steps: np.ndarray
    wall_s: np.ndarray
    returns: np.ndarray


@dataclass
class Group:
    settings: dict[str, Any]
    curves: list[Curve] = field(default_factory=list)
    label: str = ""  # the algorithm, and what sets it apart from others of that name on its task

    @property
    def task(self) -> str:
        """The id with its options, so that unlike tasks never share a name."""
        options = [
            f"{key.rpartition('.')[2]}={value}"
            for key, value in self.settings.items()
            if _defines_task(key) and key != "env.id" and value not in (None, [])
            if (key, value) != ("env.action_repeat", 1)
        ]
        return str(self.settings["env.id"]) + (f" ({', '.join(options)})" if options else "")

    @property
    def finished(self) -> list[Curve]:
        return [curve for curve in self.curves if curve.status == "finished"]


def find_curves(paths: Iterable[Path]) -> list[Curve]:
    """Every run under the paths. One that cannot be read is named and left out."""
    folders: set[Path] = set()
    for path in paths:
        if not path.is_dir():
            raise InputError(f"{path} is not a folder")
        folders |= {info.parent.resolve() for info in path.rglob("run.json")}
    curves, faults = [], []
    for folder in sorted(folders):
        try:
            curves.append(_read_curve(RunFolder(folder)))
        except InputError as error:
            faults.append(str(error))
    if not curves:
        raise InputError(faults[0] if faults else "no run folder was found")
    for fault in faults:
        log.warning("Left out: %s.", fault)
    return curves


def group_curves(curves: list[Curve]) -> list[Group]:
    groups: dict[str, Group] = {}
    # Of two runs with one seed, which are not independent, the one that got further counts.
    for curve in sorted(curves, key=lambda c: (c.status != "finished", -c.env_steps[-1])):
        group = groups.setdefault(json.dumps(curve.settings, sort_keys=True), Group(curve.settings))
        if any(other.seed == curve.seed for other in group.curves):
            log.warning("Left out: %s repeats seed %d of its group.", curve.path, curve.seed)
        else:
            group.curves.append(curve)
    for group in groups.values():
        group.curves.sort(key=lambda curve: curve.seed)
        group.label = _label(group, groups.values())
    return sorted(groups.values(), key=lambda group: (group.task, group.label))


def _read_curve(folder: RunFolder) -> Curve:
    info, config = folder.read_info(), yaml_files.read(folder.config)
    with reading(folder.path):
        scored = [record for record in folder.read_records() if "eval/return" in record]
        if not scored:
            raise InputError(f"{folder.path} has no evaluation yet")
        columns = np.array([[r["env_steps"], r["wall_s"], r["eval/return"]] for r in scored], float)
        if not np.isfinite(columns).all():
            raise InputError(f"{folder.metrics} holds a value that is not a finite number")
        settings = {key: value for key, value in _dotted(config).items() if key not in _INCIDENTAL}
        settings |= {"algorithm": str(settings["algorithm"]), "env.id": str(settings["env.id"])}
        json.dumps(settings)
        return Curve(folder.path, int(config["seed"]), str(info["status"]), settings, *columns.T)


def _dotted(tree: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        flat |= (
            _dotted(value, f"{prefix}{key}.")
            if isinstance(value, dict)
            else {f"{prefix}{key}": value}
        )
    return flat


def _defines_task(key: str) -> bool:
    return key.startswith("env.") and key not in ("env.copies", "env.single_instance")


def _label(group: Group, groups: Iterable[Group]) -> str:
    algorithm = group.settings["algorithm"]
    rivals = [g for g in groups if (g.settings["algorithm"], g.task) == (algorithm, group.task)]
    differing = []
    for key, value in group.settings.items():
        alike = [rival for rival in rivals if rival.settings.get(key) == value]
        if len(alike) < len(rivals):  # name only as many settings as it takes to tell them apart
            differing.append(f"{key}={value}")
            rivals = alike
    return f"{algorithm} ({', '.join(differing)})" if differing else str(algorithm)
