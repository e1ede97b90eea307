"""The commands and their flags."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import pipelines
from pipelines.cli import display
from pipelines.cli.outcome import reporting
from pipelines.config import yaml_files
from pipelines.runs import signals

app = typer.Typer(
    help="Model-based reinforcement learning on MuJoCo, in minutes.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

RunPath = Annotated[Path, Argument(metavar="RUN", help="A run folder.")]
AsJson = Annotated[bool, Option("--json", help="Write one JSON document to stdout.")]
Best = Annotated[bool, Option("--best", help="Use the best evaluated policy, not the last.")]


def _text(metavar: str, text: str) -> Any:
    return Option(metavar=metavar, help=text)


@app.command()
def train(
    algorithm: Annotated[str, Argument(metavar="ALGO", help="A name from 'mbrl list'.")],
    env: Annotated[
        str, Argument(metavar="ENV", help="A Gymnasium id, module:Id or module:factory.")
    ],
    preset: Annotated[str | None, _text("fast|paper", "Settings to start from: fast.")] = None,
    config: Annotated[Path | None, _text("FILE", "YAML settings, over the preset.")] = None,
    set_: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="One setting, by dotted key.")
    ] = None,
    steps: Annotated[int | None, _text("N", "Real steps in all, warm-up included.")] = None,
    seed: Annotated[int | None, _text("S", "The run's seed: 0.")] = None,
    out: Annotated[Path | None, _text("DIR", "The run folder: a new one under runs/.")] = None,
    warmup: Annotated[int | None, _text("N", "Steps of random actions at first.")] = None,
    eval_every: Annotated[int | None, _text("N", "Real steps between evaluations.")] = None,
    eval_episodes: Annotated[int | None, _text("N", "Episodes in an evaluation.")] = None,
    checkpoint_every: Annotated[int | None, _text("N", "Real steps between checkpoints.")] = None,
    device: Annotated[str | None, _text("D", "auto, cpu, cuda or cuda:N.")] = None,
    threads: Annotated[int | None, _text("N", "Threads in all, the model's included.")] = None,
    compile: Annotated[str | None, _text("auto|on|off", "Compile the updates: auto.")] = None,
    wandb: Annotated[str | None, _text("online|offline", "Log to Weights & Biases.")] = None,
    tensorboard: Annotated[bool, Option("--tensorboard", help="Log to TensorBoard.")] = False,
    sync: Annotated[str | None, _text("URL", "Mirror logs and checkpoints there.")] = None,
    sync_with: Annotated[str | None, _text("COMMAND", "Mirror with this, not fsspec.")] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Print the config; write nothing.")] = False,
) -> None:
    """Train an agent."""
    with reporting(quiet_stdout=dry_run), signals.deferred():
        request: dict[str, Any] = {
            "config": config,
            "settings": _parse_settings(set_ or []),
            "preset": preset,
            "steps": steps,
            "seed": seed,
            "warmup": warmup,
            "eval_every": eval_every,
            "eval_episodes": eval_episodes,
            "checkpoint_every": checkpoint_every,
            "device": device,
            "threads": threads,
            "compile": compile,
            "wandb": wandb,
            "tensorboard": tensorboard or None,
            "sync": sync,
            "sync_with": sync_with,
        }
        if not dry_run:
            with display.notices_after_checks():
                run = pipelines.build(
                    algorithm, env, out=out, _began=pipelines._IMPORTED_AT, **request
                )
            display.follow(run)
            return
        with display.notices_after_checks():
            resolved = pipelines.dry_run(algorithm, env, **request)
    print(resolved, end="")


@app.command()
def resume(
    run: Annotated[str, Argument(metavar="RUN", help="A run folder or a sync URL.")],
    steps: Annotated[int | None, _text("N", "The new total of real steps.")] = None,
    out: Annotated[Path | None, _text("DIR", "Where a run from a URL is downloaded to.")] = None,
) -> None:
    """Continue a run from its newest checkpoint."""
    with reporting(), signals.deferred():
        with display.notices_after_checks():
            resumed = pipelines.resume(run, steps=steps, out=out, _began=pipelines._IMPORTED_AT)
        display.follow(resumed)


@app.command("eval")
def evaluate(
    run: RunPath,
    episodes: Annotated[int, _text("N", "Episodes to play.")] = 10,
    seed: Annotated[int, _text("S", "Seed of the episodes.")] = 0,
    video: Annotated[Path | None, _text("FILE", "Record the episodes as .mp4.")] = None,
    best: Best = False,
    trust: Annotated[bool, Option("--trust", help="Import the code that the run names.")] = False,
    as_json: AsJson = False,
) -> None:
    """Play a run's policy."""
    with reporting(quiet_stdout=as_json):
        result = pipelines.evaluate(
            run, episodes=episodes, seed=seed, video=video, best=best, trust=trust
        )
    print(json.dumps(result)) if as_json else display.show_evaluation(result)


@app.command()
def export(
    run: RunPath,
    onnx: Annotated[Path | None, _text("FILE", "Write the policy as ONNX.")] = None,
    data: Annotated[Path | None, _text("FILE", "Write the real steps as .npz or .csv.")] = None,
    best: Best = False,
) -> None:
    """Hand a run's policy or data to other tools."""
    with reporting():
        pipelines.export(run, onnx=onnx, data=data, best=best)
    for file in filter(None, (onnx, data)):
        print(f"Wrote {file}")


@app.command()
def compare(
    paths: Annotated[list[Path], Argument(metavar="PATH...", help="Folders to search for runs.")],
    out: Annotated[Path, _text("DIR", "Where the plots go.")] = Path("comparison"),
    as_json: AsJson = False,
) -> None:
    """Tabulate and plot runs, pooled over seeds."""
    with reporting(quiet_stdout=as_json):
        result = pipelines.compare(*paths, out=out)
    print(json.dumps(result)) if as_json else display.show_comparison(result)


@app.command("list")
def list_algorithms() -> None:
    """List the algorithms, and the tasks with published settings."""
    display.show_algorithms()


def _parse_settings(assignments: list[str]) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for assignment in assignments:
        key, equals, value = (part.strip() for part in assignment.partition("="))
        if not key or not equals:
            raise pipelines.InputError(f"--set takes KEY=VALUE (given: {assignment[:80]})")
        settings.pop(key, None)  # so that it applies after those given in between
        settings[key] = yaml_files.parse(value, f"--set {key}")
    return settings


def main() -> None:
    app(prog_name="mbrl")
