"""Building a run's loop, with every check that comes before any work. Nothing is written."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager

from mbrl.compiler import Compiler
from mbrl.envs.making import Factory, refuse_placeholder_bounds
from mbrl.envs.spaces import Adapter
from mbrl.envs.trials import doubt_about_restoring, observed_image
from mbrl.imports import import_extra
from mbrl.randomness import GlobalGenerators
from pipelines.backup import sync
from pipelines.checks import memory
from pipelines.config.rules import with_rules_applied
from pipelines.config.schema import RunConfig
from pipelines.datasets.dataset import Dataset
from pipelines.loops import Loop, loop_for
from pipelines.loops.offline import OfflineLoop
from pipelines.loops.told import ToldLoop
from pipelines.runs import hardware, tuning, video
from pipelines.runs.initial import offline_spaces, read_offline_data, suited_to, take_initial
from pipelines.store.folder import RunFolder

log = logging.getLogger("mbrl")


@contextmanager
def new_loop(
    asked: RunConfig, factory: Factory | None, folder: RunFolder, told: Adapter | None = None
) -> Iterator[Loop]:
    """With its initial model, data and actor. Its `config` holds the outcome of each `auto`.

    `told` are the spaces of an interactive run.
    """
    _check_outputs(asked, folder)
    config = hardware.settle(asked, factory)
    dataset, spaces = _recorded(config)
    if dataset and spaces:
        config = suited_to(dataset, spaces, config)
    with ExitStack() as stack:
        with GlobalGenerators(config.seed, "trials").in_use():
            loop = stack.enter_context(_built(config, factory, spaces or told))
            if not config.offline:
                refuse_placeholder_bounds(loop.adapter.action_space)
                if image := observed_image(loop.eval_env, config.env):
                    text = "Reading the images as a few steps show them: env.image=%s."
                    log.info(text, image.model_dump())
                    stack.close()
                    env = config.env.model_copy(update={"image": image})
                    settled = loop.config.model_copy(update={"env": env})
                    loop = stack.enter_context(_built(settled, factory, None))
        tuning.tune(loop, resumed=False)
        take_initial(loop, dataset)
        del dataset  # the buffer has its steps now
        yield loop


@contextmanager
def resumed_loop(
    config: RunConfig, factory: Factory | None, folder: RunFolder, spaces: Adapter | None
) -> Iterator[tuple[Loop, str | None]]:
    """Not yet restored, and why its environment would not go on exactly if it were.

    With the `spaces` of its data, an offline run needs only its checkpoints.
    """
    _check_outputs(config, folder)
    spaces = spaces or _recorded(config)[1]
    with GlobalGenerators(config.seed, "trials").in_use():
        # Before the loop, whose instance of the environment may be the only one possible.
        doubt = None if spaces else doubt_about_restoring(config.env, factory, config.seed)
        built = _built(config, factory, spaces)
    with built as loop:
        tuning.tune(loop, resumed=True)
        yield loop, doubt


def _check_outputs(config: RunConfig, folder: RunFolder) -> None:
    if config.tensorboard:
        import_extra("tensorboard", "tensorboard")
    if config.video_every:
        video.prepare()
    sync.make_push(config, folder)


def _recorded(config: RunConfig) -> tuple[Dataset | None, Adapter | None]:
    """An offline run's data, and the spaces that it shows."""
    if not config.offline:
        return None, None
    dataset = read_offline_data(config.offline)
    return dataset, offline_spaces(dataset, config)


def _built(config: RunConfig, factory: Factory | None, spaces: Adapter | None) -> closing[Loop]:
    hardware.keep_freed_memory()
    given = with_rules_applied(config, factory), factory, Compiler(device=config.device)
    with memory.allocating():
        if not spaces:
            return closing(loop_for(config)(*given))
        return closing((OfflineLoop if config.offline else ToldLoop)(*given, spaces))
