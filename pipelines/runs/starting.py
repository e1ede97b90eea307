"""Starting a run, anew or from a checkpoint."""

import logging
import os
import shutil
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from gymnasium import Space

from mbrl import kept_code, outputs
from mbrl.envs.making import Factory
from mbrl.envs.spaces import Adapter
from mbrl.errors import InputError, unknown
from mbrl.redaction import redacted
from mbrl.storage import reading
from pipelines.backup import recovery, sync
from pipelines.backup.remote import Remote
from pipelines.checks import memory, provenance
from pipelines.config import presets, resolving, yaml_files
from pipelines.config.rules import with_rules_applied
from pipelines.config.schema import ENDLESS, NO_TASK, RunConfig
from pipelines.runs import hardware, opening, tuning
from pipelines.runs.initial import take_initial
from pipelines.runs.interactive import InteractiveRun
from pipelines.runs.recorder import Recorder
from pipelines.runs.run import Run
from pipelines.store.folder import BusyError, RunFolder

log = logging.getLogger("mbrl")

PathLike = str | os.PathLike[str]

FLAGS = (
    "preset", "steps", "seed", "warmup", "eval_every", "eval_episodes", "checkpoint_every",
    "device", "threads", "compile", "wandb", "tensorboard", "sync",
)  # fmt: skip


def build(
    algorithm: str,
    env: str | Factory,
    *,
    out: PathLike | None = None,
    config: PathLike | None = None,
    settings: Mapping[str, Any] | None = None,
    _began: float | None = None,
    **flags: Any,
) -> Run:
    """A new run of `algorithm` on a Gymnasium id, or on the environments that a factory makes.

    `config` is a YAML file, `settings` has dotted keys, and `flags` are those of `mbrl train`:
    `preset`, `steps`, `seed`, `warmup`, `eval_every` and so on. Later ones win, in that order.
    """
    began = _began or time.monotonic()
    asked = _resolve(algorithm, env, config, settings, flags)
    return Run(_begin(asked, _factory(env), out, began))


def _begin(
    asked: RunConfig,
    factory: Factory | None,
    out: PathLike | None,
    began: float,
    told: Adapter | None = None,
) -> Recorder:
    name = f"{asked.algorithm}-{asked.env.id.rpartition(':')[2]}-seed{asked.seed}"
    folder = RunFolder.unique(name) if out is None else RunFolder(out)
    _check_places(asked, folder)
    with ExitStack() as resources:
        loop = resources.enter_context(opening.new_loop(asked, factory, folder, told))
        memory.check_fits(loop)
        folder.lock()
        resources.callback(folder.unlock)
        folder.check_free()  # again: another process may have been quicker
        recorder = Recorder(loop, folder, {"exact": True})
        recorder.start(resources, began)
    return recorder


def interactive(
    algorithm: str,
    observation_space: Space[Any],
    action_space: Space[Any],
    *,
    out: PathLike | None = None,
    config: PathLike | None = None,
    settings: Mapping[str, Any] | None = None,
    **flags: Any,
) -> InteractiveRun:
    """A new run for a control loop of your own, which calls its `act`, `tell` and `learn`.

    The spaces are Gymnasium's, and the keywords are those of `build`. It has no total of steps.
    """
    began = time.monotonic()
    if not (isinstance(observation_space, Space) and isinstance(action_space, Space)):
        raise InputError("the spaces must be Gymnasium's, such as gymnasium.spaces.Box")
    for key in {"steps", "eval_episodes"} & {*flags, *(settings or {})}:
        raise InputError(f"{key} has no effect here: your own loop takes the steps")
    asked = _resolve(algorithm, NO_TASK, config, settings, flags | {"steps": ENDLESS})
    return InteractiveRun(_begin(asked, None, out, began, Adapter(observation_space, action_space)))


def _check_places(config: RunConfig, folder: RunFolder) -> None:
    folder.check_free()
    initial, backup = config.initial, sync.backup_of(config)
    named = initial.model, initial.data, initial.policy
    inputs = [*filter(None, named), *(config.offline.data if config.offline else ())]
    outputs.refuse_input_folder(folder.path, inputs)
    if backup and backup.local_path:
        outputs.refuse_input_folder(backup.local_path, inputs)
    sync.check_free(config)


def offline(
    algorithm: str,
    *data: PathLike | Sequence[PathLike],
    env: str | Factory | None = None,
    updates: int | None = None,
    columns: Mapping[str, Any] | None = None,
    settings: Mapping[str, Any] | None = None,
    **keywords: Any,
) -> Run:
    """A new run that learns from recorded steps alone, as `build` makes one that takes real steps.

    `data` and `columns` are as for `fit`. With `env`, the policy is evaluated there, which has no
    part in training. Without it, its return is estimated in the model. The other keywords are
    those of `build`, whose periods here count updates.
    """
    own = dict(settings or {}) | offline_settings(data, updates, columns)
    return build(algorithm, env or NO_TASK, settings=own, **keywords)


def offline_settings(
    data: Sequence[PathLike | Sequence[PathLike]],
    updates: int | None,
    columns: Mapping[str, Any] | None,
) -> dict[str, Any]:
    groups = ([given] if isinstance(given, str | os.PathLike) else given for given in data)
    own: dict[str, Any] = {"offline.data": [os.fspath(path) for group in groups for path in group]}
    own |= {f"offline.columns.{part}": names for part, names in (columns or {}).items()}
    return own | ({} if updates is None else {"steps": updates})


def dry_run(
    algorithm: str,
    env: str | Factory,
    *,
    config: PathLike | None = None,
    settings: Mapping[str, Any] | None = None,
    **flags: Any,
) -> str:
    """The config that `build` would store, as YAML without its secrets. Writes nothing."""
    asked = _resolve(algorithm, env, config, settings, flags)
    resolved = rehearse(asked, _factory(env), survey=True)
    return yaml_files.dump(redacted(resolved.model_dump(mode="json")))


def preset(
    algorithm: str, env: str, *, settings: Mapping[str, Any] | None = None, **flags: Any
) -> RunConfig:
    """The settings that `build` would use, as frozen objects, for a training loop of your own.

    Its sections, such as `learner`, `model`, `replay` and `rollouts`, are what those parts take.
    """
    return with_rules_applied(_resolve(algorithm, env, None, settings, flags), None)


def rehearse(
    config: RunConfig, factory: Factory | None, survey: bool = False, here: bool = True
) -> RunConfig:
    """Make every check and every part that a run would. Gives the config as it would be stored.

    A run that is not for `here` may need more memory than this machine has.
    """
    with opening.new_loop(config, factory, RunFolder.unique("unused")) as loop:
        if here:
            memory.check_fits(loop)
        if survey:
            tuning.survey(loop)
    return loop.config


def resume(
    path: PathLike,
    env: Factory | None = None,
    *,
    steps: int | None = None,
    out: PathLike | None = None,
    _began: float | None = None,
) -> Run:
    """Continue the run in a folder or at a sync URL from its newest whole checkpoint.

    `env` is the factory, for a run built from one that cannot be imported. `steps` is a new total.
    A run at a URL is first downloaded to `out`, and goes on syncing to that URL.
    """
    began = _began or time.monotonic()
    return resume_with(path, env, {} if steps is None else {"steps": steps}, out, began)


def resume_with(
    path: PathLike, env: Factory | None, changes: dict[str, Any], out: PathLike | None, began: float
) -> Run:
    """As `resume`, with `changes` to the stored settings, by dotted key."""
    if "://" not in str(path):
        if out is not None:
            raise InputError("--out is for resuming from a URL; a folder is resumed in place")
        if not RunFolder(path).is_started():
            raise InputError(f"{path} is not a run folder: it has no run.json")
        return _resume(RunFolder(path), env, changes, began)

    remote = Remote(str(path))
    name = remote.url.rstrip("/").rpartition("/")[2]
    folder = RunFolder.unique(name) if out is None else RunFolder(out)
    folder.check_free()
    fresh = not folder.path.exists()
    try:
        remote.pull(folder)
        return _resume(folder, env, changes | {"sync": remote.url}, began)
    except InputError as error:
        if fresh and not isinstance(error, BusyError):  # or else it is another process's by now
            shutil.rmtree(folder.path, ignore_errors=True)
        raise


def _resume(folder: RunFolder, env: Factory | None, changes: dict[str, Any], began: float) -> Run:
    with ExitStack() as resources:
        folder.lock()
        resources.callback(folder.unlock)
        info, stored = recovery.stored_run(folder)
        if provenance.names_code(stored):  # which a resume runs anyway, and says so
            kept_code.offer(folder.path)
        config = hardware.adapt(sync.with_absolute_target(resolving.amended(stored, changes)))
        info = info or recovery.new_info(folder, sync.backup_of(config))
        _announce(config, env)
        with reading(folder.info):
            spaces = Adapter.from_json(info["spaces"]) if "spaces" in info else None
        loop, doubt = resources.enter_context(opening.resumed_loop(config, env, folder, spaces))
        recorder = Recorder(loop, folder, info)
        if not recorder.recover(doubt):  # killed before its first checkpoint, it starts anew
            take_initial(loop)
        memory.check_fits(loop)
        recorder.start(resources, began)
    return (InteractiveRun if config.is_interactive else Run)(recorder)


def _resolve(
    algorithm: str,
    env: str | Factory,
    file: PathLike | None,
    settings: Mapping[str, Any] | None,
    flags: dict[str, Any],
) -> RunConfig:
    for flag in flags.keys() - FLAGS:
        raise InputError(unknown("keyword", flag, FLAGS))
    given = {
        flag: os.fspath(value) if isinstance(value, os.PathLike) else value
        for flag, value in flags.items()
        if value is not None
    }
    overrides = {key: value for key, value in (settings or {}).items() if key not in given} | given
    env_id = env if isinstance(env, str) else _name_of(env)
    config = resolving.resolve(algorithm, env_id, Path(file) if file else None, overrides)
    config = sync.with_absolute_target(config)
    published = config.offline or presets.is_published(config.algorithm_class.preset, env_id)
    if config.preset == "paper" and not published:
        log.info("The paper preset has no settings for this task, so its general ones apply.")
    _announce(config, _factory(env))
    return config


def _factory(env: str | Factory) -> Factory | None:
    return None if isinstance(env, str) else env


def _name_of(factory: Factory) -> str:
    if not callable(factory):
        raise InputError("env must be an id, or a function that makes a new environment")
    module, name = getattr(factory, "__module__", ""), getattr(factory, "__qualname__", "<factory>")
    # Another process cannot import a script's own function; brackets mark such names.
    return f"{module}:<{name.strip('<>')}>" if module == "__main__" else f"{module}:{name}"


def _announce(config: RunConfig, factory: Factory | None) -> None:
    options = redacted(config.env.model_dump(mode="json", exclude={"id"}, exclude_defaults=True))
    if config.offline:
        scored = "estimated in the model" if config.env.id == NO_TASK else f"on {config.env.id}"
        log.info("%s from recorded steps, with returns %s.", config.algorithm, scored)
    elif not config.is_interactive:
        log.info("%s on %s, options: %s", config.algorithm, config.env.id, options or "none")
    paths = [p for p in provenance.named_code(config) if not (factory and p == config.env.id)]
    if paths:
        log.warning("Running code from %s.", ", ".join(paths))
