"""The shipped presets. Each file lists layers; those that match a run apply from the top down."""

from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import Any

from pipelines.config import yaml_files

PRESETS = ("fast", "paper")


def shipped(folder: str) -> Path:
    """A wheel carries the folder inside the package; a clone has it at the top."""
    package = Path(__file__).parents[1]
    return package / folder if (package / folder).is_dir() else package.parent / folder


@cache
def _layers(name: str) -> list[dict[str, Any]]:
    layers: list[dict[str, Any]] = yaml_files.read(shipped("configs") / f"{name}.yaml")
    return layers


def fit_defaults() -> dict[str, Any]:
    return dict(yaml_files.read(shipped("configs") / "fit.yaml"))


def task_layers(env_id: str) -> list[dict[str, Any]]:
    """The task's own options, which every algorithm gets."""
    return [layer["settings"] for layer in _matching("tasks", "", env_id)]


def _matching(name: str, algorithm: str, env_id: str) -> list[dict[str, Any]]:
    return [layer for layer in _layers(name) if applies(layer, algorithm, env_id)]


def applies(layer: dict[str, Any], algorithm: str, env_id: str) -> bool:
    names = env_id, env_id.rpartition(":")[2]
    return algorithm in (layer.get("algorithms") or [algorithm]) and any(
        fnmatchcase(name, pattern) for name in names for pattern in layer.get("tasks") or ["*"]
    )


def preset_layers(preset: str, algorithm: str, env_id: str, learner: str) -> list[dict[str, Any]]:
    """A layer that lists `learners` is only for those values of `learner.kind`."""
    return task_layers(env_id) + [
        layer["settings"]
        for layer in _matching(preset, algorithm, env_id)
        if learner in layer.get("learners", [learner])
    ]


def published_tasks(algorithm: str) -> list[str]:
    """The id patterns for which the `paper` preset has more than the general settings."""
    layers = [layer for layer in _layers("paper") if algorithm in layer.get("algorithms", [])]
    return sorted({task for layer in layers for task in layer.get("tasks", [])})


def is_published(algorithm: str, env_id: str) -> bool:
    task, patterns = env_id.rpartition(":")[2], published_tasks(algorithm) or ["*"]
    return any(fnmatchcase(task, pattern) for pattern in patterns)
