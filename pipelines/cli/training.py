"""The commands that train a policy and use it."""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import pipelines
from pipelines.cli import display, fitting
from pipelines.cli.flags import AsJson, Assignments, Best, RunPath, Trust, parse_settings, text
from pipelines.cli.outcome import reporting
from pipelines.runs import signals

Preset = Annotated[str | None, text("fast|paper", "Settings to start from: fast.")]
ConfigFile = Annotated[Path | None, text("FILE", "YAML settings, over the preset.")]
Seed = Annotated[int | None, text("S", "The run's seed: 0.")]
Out = Annotated[Path | None, text("DIR", "The run folder: a new one under runs/.")]
EvalEvery = Annotated[int | None, text("N", "Steps or updates between evaluations.")]
EvalEpisodes = Annotated[int | None, text("N", "Episodes in an evaluation.")]
CheckpointEvery = Annotated[int | None, text("N", "Steps or updates between checkpoints.")]
Device = Annotated[str | None, text("D", "auto, cpu, cuda or cuda:N.")]
Threads = Annotated[int | None, text("N", "Threads in all, the model's included.")]
Compile = Annotated[str | None, text("auto|on|off", "Compile the updates: auto.")]
Wandb = Annotated[str | None, text("online|offline", "Log to Weights & Biases.")]
Tensorboard = Annotated[bool, Option("--tensorboard", help="Log to TensorBoard.")]
Sync = Annotated[str | None, text("URL", "Mirror logs and checkpoints there.")]
SyncWith = Annotated[str | None, Option(hidden=True)]  # refused, with the reason
DryRun = Annotated[bool, Option("--dry-run", help="Print the config; write nothing.")]


def train(
    algorithm: Annotated[str, Argument(metavar="ALGO", help="From 'mbrl list', or module:Class.")],
    env: Annotated[
        str, Argument(metavar="ENV", help="A Gymnasium id, module:Id or module:factory.")
    ],
    preset: Preset = None,
    config: ConfigFile = None,
    set_: Assignments = None,
    steps: Annotated[int | None, text("N", "Real steps in all, warm-up included.")] = None,
    seed: Seed = None,
    out: Out = None,
    warmup: Annotated[int | None, text("N", "Steps of random actions at first.")] = None,
    eval_every: EvalEvery = None,
    eval_episodes: EvalEpisodes = None,
    checkpoint_every: CheckpointEvery = None,
    device: Device = None,
    threads: Threads = None,
    compile: Compile = None,
    wandb: Wandb = None,
    tensorboard: Tensorboard = False,
    sync: Sync = None,
    sync_with: SyncWith = None,
    dry_run: DryRun = False,
) -> None:
    """Train an agent."""
    given = locals()
    with reporting(quiet_stdout=dry_run), signals.deferred():
        resolved = _start(algorithm, env, parse_settings(set_ or []), given)
    print(resolved, end="")


def offline(
    algorithm: Annotated[str, Argument(metavar="ALGO", help="From 'mbrl list', or module:Class.")],
    data: fitting.Data,
    env: Annotated[
        str | None, Option("--env", metavar="ENV", help="Evaluate there, not in the model.")
    ] = None,
    updates: Annotated[int | None, text("N", "Updates in all.")] = None,
    obs: fitting.ObsColumns = None,
    action: fitting.ActionColumns = None,
    reward: fitting.RewardColumn = None,
    episode: fitting.EpisodeColumn = None,
    next_obs: fitting.NextObsColumns = None,
    terminated: fitting.TerminatedColumn = None,
    truncated: fitting.TruncatedColumn = None,
    time: fitting.TimeColumn = None,
    preset: Preset = None,
    config: ConfigFile = None,
    set_: Assignments = None,
    seed: Seed = None,
    out: Out = None,
    eval_every: EvalEvery = None,
    eval_episodes: EvalEpisodes = None,
    checkpoint_every: CheckpointEvery = None,
    device: Device = None,
    threads: Threads = None,
    compile: Compile = None,
    wandb: Wandb = None,
    tensorboard: Tensorboard = False,
    sync: Sync = None,
    sync_with: SyncWith = None,
    dry_run: DryRun = False,
) -> None:
    """Learn a policy from recorded steps alone."""
    given = locals()
    with reporting(quiet_stdout=dry_run), signals.deferred():
        from pipelines.config.schema import NO_TASK
        from pipelines.datasets.columns import Columns
        from pipelines.runs.starting import offline_settings

        columns = fitting.given_columns(**{part: given[part] for part in Columns.model_fields})
        settings = offline_settings(data, updates, columns, parse_settings(set_ or []))
        resolved = _start(algorithm, env or NO_TASK, settings, given)
    print(resolved, end="")


def _start(algorithm: str, env: str, settings: dict[str, Any], given: dict[str, Any]) -> str:
    """Train with the flags among the `given` arguments or, for a dry run, give the config."""
    from pipelines.runs.starting import FLAGS

    request: dict[str, Any] = {flag: given.get(flag) for flag in ("config", *FLAGS)}
    request |= {"settings": settings, "tensorboard": given["tensorboard"] or None}
    with display.notices_after_checks():
        if given["dry_run"]:
            return pipelines.dry_run(algorithm, env, **request)
        run = pipelines.build(
            algorithm, env, out=given["out"], _began=pipelines._IMPORTED_AT, **request
        )
    display.follow(run)
    return ""


def resume(
    run: Annotated[str, Argument(metavar="RUN", help="A run folder or a sync URL.")],
    steps: Annotated[
        int | None, Option("--steps", "--updates", metavar="N", help="The new total.")
    ] = None,
    out: Annotated[Path | None, text("DIR", "Where a run from a URL is downloaded to.")] = None,
) -> None:
    """Continue a run from its newest checkpoint."""
    with reporting(), signals.deferred():
        with display.notices_after_checks():
            resumed = pipelines.resume(run, steps=steps, out=out, _began=pipelines._IMPORTED_AT)
        display.follow(resumed)


def evaluate(
    run: RunPath,
    env: Annotated[
        str | None, Option("--env", metavar="ENV", help="Play on this task, not the run's own.")
    ] = None,
    episodes: Annotated[int, text("N", "Episodes to play.")] = 10,
    seed: Annotated[int, text("S", "Seed of the episodes.")] = 0,
    video: Annotated[Path | None, text("FILE", "Record the episodes as .mp4.")] = None,
    best: Best = False,
    trust: Trust = False,
    as_json: AsJson = False,
) -> None:
    """Play a run's policy."""
    with reporting(quiet_stdout=as_json):
        result = pipelines.evaluate(
            run, episodes=episodes, seed=seed, video=video, best=best, trust=trust, env=env
        )
    print(json.dumps(result)) if as_json else display.show_evaluation(result)


def export(
    run: RunPath,
    onnx: Annotated[Path | None, text("FILE", "Write the policy as ONNX.")] = None,
    data: Annotated[Path | None, text("FILE", "Write the real steps as .npz or .csv.")] = None,
    best: Best = False,
) -> None:
    """Hand a run's policy or data to other tools."""
    with reporting():
        pipelines.export(run, onnx=onnx, data=data, best=best)
    for file in filter(None, (onnx, data)):
        print(f"Wrote {file}")
