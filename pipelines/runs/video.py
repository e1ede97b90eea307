"""Recording episodes without a screen, frame by frame, so that memory stays flat."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from mbrl.envs.adapted import Adapted
from mbrl.envs.making import Env, EnvSettings, Factory, make_env
from mbrl.errors import InputError, describe
from mbrl.imports import import_extra
from mbrl.outputs import Output
from world_models.posing import choose_renderer

_ATARI_FRAMES_PER_SECOND = 60


def prepare() -> None:
    """Call before the environment's module is imported, which is when it picks its renderer."""
    import_extra("imageio_ffmpeg", "video")
    choose_renderer()


@contextmanager
def writing(file: Path, size: tuple[int, int], rate: float) -> Iterator[Callable[[bytes], None]]:
    """The function that adds an RGB frame of (width, height) to an MP4 that is being staged."""
    writer = import_extra("imageio_ffmpeg", "video").write_frames(
        str(file.absolute()), size, fps=rate, macro_block_size=2, output_params=["-f", "mp4"]
    )
    writer.send(None)
    try:
        yield writer.send
    finally:
        writer.close()


@contextmanager
def recording(
    settings: EnvSettings, factory: Factory | None, file: Path, purpose: str = "mbrl eval"
) -> Iterator[tuple[Adapted, Callable[[], None]]]:
    """An environment that renders, and the function that adds its current frame to `file`."""
    if file.suffix.lower() != ".mp4":
        raise InputError(f"{file}: a video's name must end in .mp4")
    output = Output(file.parent, purpose, [file.name])
    prepare()
    with warnings.catch_warnings(action="ignore"):  # Gymnasium's doubts about the render mode
        try:
            env = Adapted(make_env(settings, factory, render_mode="rgb_array"), settings)
        except InputError:  # a factory may set the mode itself, and take no such argument
            env = Adapted(make_env(settings, factory), settings)
    try:
        height, width = _first_frame_size(env)
        rate = steps_per_second(env.env) / settings.action_repeat
        with (
            output.staging(file.name) as (partial,),
            writing(partial, (width, height), rate) as add,
        ):
            yield env, lambda: add(env.env.render().tobytes())  # type: ignore[union-attr]
    finally:
        env.close()


def steps_per_second(env: Env) -> float:
    """Shimmy's `render_fps` holds milliseconds a step, and is shared by all its instances."""
    if type(env.unwrapped).__name__ == "DmControlCompatibilityV0":
        return float(1 / vars(env.unwrapped)["_env"].control_timestep())
    rate = env.metadata.get("render_fps") or 30
    if type(env.unwrapped).__module__ == "ale_py.env":
        skip = vars(env.unwrapped)["_frameskip"]
        rate = _ATARI_FRAMES_PER_SECOND / np.mean(skip)
    return float(rate)


def _first_frame_size(env: Adapted) -> tuple[int, int]:
    try:
        env.reset(seed=0)
        height, width, _ = env.env.render().shape  # type: ignore[union-attr]
    except Exception as error:
        raise InputError(
            f"cannot render this environment ({describe(error)}); it must support "
            "render_mode='rgb_array', and MuJoCo without a screen needs OSMesa or EGL"
        ) from error
    return height, width
