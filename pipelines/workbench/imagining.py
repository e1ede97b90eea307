"""Filming what a stored model imagines."""

import os
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import numpy as np

import world_models
from mbrl.errors import InputError
from mbrl.imports import import_extra
from mbrl.outputs import Output
from mbrl.randomness import GlobalGenerators
from pipelines.runs import hardware
from pipelines.runs.video import writing
from pipelines.workbench import subjects
from pipelines.workbench.films import Film, play_beside
from world_models.posing import Stage

_MOST_STEPS = 5000
_SIZES = {".mp4": 480, ".gif": 240}  # pixels, of each half


def imagine(
    path: str | os.PathLike[str],
    *,
    video: str | os.PathLike[str],
    steps: int = 500,
    depth: int = 100,
    seed: int = 0,
    trust: bool = False,
) -> dict[str, Any]:
    """Film up to `steps` of a real episode beside the model's prediction under the same actions.

    The model sees a real state only every `depth` steps. `video` ends in `.mp4` or `.gif`.
    Gives the `video`'s path, and its `steps` and `frames`.
    """
    folder, file = Path(path), Path(video)
    if (kind := file.suffix.lower()) not in _SIZES:
        raise InputError(f"{file}: a video's name must end in .mp4 or .gif")
    if not (1 <= steps <= _MOST_STEPS and depth >= 1 and seed >= 0):
        raise InputError(
            f"steps must lie between 1 and {_MOST_STEPS:,}, depth must be at least 1, and seed "
            "cannot be negative"
        )
    if kind == ".mp4":
        import_extra("imageio_ffmpeg", "video")
    output = Output(file.parent, "mbrl imagine", [file.name])
    model = world_models.load(path, trust)
    task, _ = subjects.task_and_names(folder, model, trust)
    if not task:
        raise InputError(f"{path} has no task that can be made, so it has no real episode to show")
    with ExitStack() as stack:
        stack.enter_context(hardware.computing(threads=1))
        stack.enter_context(GlobalGenerators(seed, "film").in_use())
        stage = stack.enter_context(closing(Stage(task, _SIZES[kind])))
        env = stack.enter_context(subjects.real_task(folder, task, model))
        agent, _ = subjects.stored_agent(folder, model, trust, np.random.default_rng(seed))
        moments = play_beside(model, env, stage, agent, steps, depth, seed)
        film = Film(stage, moments, min(depth, steps))
        if kind == ".gif":
            output.write({file.name: film.gif()})
        else:
            size = next(film.frames()).size
            with output.staging(file.name) as (partial,), writing(partial, size, film.rate) as add:
                for frame in film.frames():
                    add(frame.tobytes())
    return {"video": str(file), "steps": moments[-1].step, "frames": len(film)}
