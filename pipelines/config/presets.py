"""The shipped presets. Each file lists layers; those that match a run apply from the top down."""

from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import Any

from pipelines.config import yaml_files

PRESETS = ("fast", "paper")


@cache
def _layers(name: str) -> list[dict[str, Any]]:
    package = Path(__file__).parents[1]
    # A wheel carries the folder inside the package; a clone has it at the top.
    folder = next(
        path for path in (package / "configs", package.parent / "configs") if path.is_dir()
    )
    layers: list[dict[str, Any]] = yaml_files.read(folder / f"{name}.yaml")
    return layers


def _matching(name: str, algorithm: str, env_id: str) -> list[dict[str, Any]]:
    task = env_id.rpartition(":")[2]
    return [
        layer
        for layer in _layers(name)
        if algorithm in layer.get("algorithms", [algorithm])
        and any(fnmatchcase(task, pattern) for pattern in layer.get("tasks", ["*"]))
    ]


def preset_layers(preset: str, algorithm: str, env_id: str) -> list[dict[str, Any]]:
    """The task's own options, which every algorithm gets, and then the preset's settings."""
    layers = _matching("tasks", algorithm, env_id) + _matching(preset, algorithm, env_id)
    return [layer["settings"] for layer in layers]


def published_tasks(algorithm: str) -> list[str]:
    """The id patterns for which the `paper` preset has more than the general settings."""
    layers = [layer for layer in _layers("paper") if algorithm in layer.get("algorithms", [])]
    return sorted({task for layer in layers for task in layer.get("tasks", [])})


def is_published(algorithm: str, env_id: str) -> bool:
    task, patterns = env_id.rpartition(":")[2], published_tasks(algorithm) or ["*"]
    return any(fnmatchcase(task, pattern) for pattern in patterns)
