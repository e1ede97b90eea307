"""Searching for settings: Optuna suggests them, and ASHA stops the poor ones early."""

from contextlib import ExitStack
from statistics import fmean
from typing import Any

from mbrl.errors import InputError, RunError
from mbrl.imports import import_extra
from mbrl.redaction import redacted
from pipelines.config import yaml_files
from pipelines.experiments.plan import MAX_RUNS, Experiment, Job, Range, jobs_for
from pipelines.experiments.pool import Watch
from pipelines.experiments.store import Store
from pipelines.experiments.trials import tune_trials

WINNER = "best.yaml"


def corner_jobs(experiment: Experiment) -> list[list[Job]]:
    """Jobs at both ends of every range and at every choice, by which the space is checked."""
    assert experiment.search
    space = experiment.search.space
    if experiment.search.trials * len(experiment.seeds) > MAX_RUNS:
        raise InputError(f"an experiment may have at most {MAX_RUNS:,} runs")
    if fixed := space.keys() & {"steps", "eval_every", "eval_episodes"}:
        raise InputError(f"a search cannot vary {min(fixed)}, by which its trials are compared")
    for key, span in space.items():
        shown = [redacted({key: value}) for value in span.corners]
        if len(set(map(str, shown))) < len(set(map(str, span.corners))):
            raise InputError(f"a search cannot vary the secret in {key}")
    first = {key: span.corners[0] for key, span in space.items()}
    points = [first | {key: value} for key, span in space.items() for value in span.corners]
    return [
        jobs_for(experiment, next(iter(experiment.entrants)), experiment.tasks[0], point)
        for point in points
    ]


def search(
    experiment: Experiment,
    store: Store,
    address: str,
    workers: int | None,
    jobs: dict[str, Job],
    watch: Watch,
) -> tuple[dict[str, Any], dict[str, str]]:
    """The winner, and each failed job's error. `jobs` gains each trial's jobs as it starts."""
    tune, optuna = import_extra("ray.tune", "ray"), import_extra("optuna", "ray")
    from ray.tune.schedulers import ASHAScheduler
    from ray.tune.search.optuna import OptunaSearch

    assert experiment.search
    settings, entrant, task = (
        experiment.search,
        next(iter(experiment.entrants)),
        experiment.tasks[0],
    )
    first = corner_jobs(experiment)[0][0]
    steps = first.config.steps

    def values_of(point: dict[str, Any]) -> dict[str, Any]:
        """Tune sees a choice as its index, so that lists and sections can be chosen too."""
        return {
            key: span.choice[point[key]] if span.choice else point[key]
            for key, span in settings.space.items()
        }

    def train(point: dict[str, Any]) -> None:
        """The seeds advance in turn. What an earlier attempt logged is not run again."""
        seeds = jobs_for(experiment, entrant, task, values_of(point))
        with ExitStack() as stack:
            for job in seeds:
                store.check(job)
            runs = [stack.enter_context(store.running(job)) for job in seeds]
            curves = [list(store.scores(job).items()) for job in seeds]
            for epoch in range(steps):
                for run, curve in zip(runs, curves, strict=True):
                    if len(curve) <= epoch and (report := next(run, None)):
                        curve.append((report.env_steps, report.metrics["eval/return"]))
                if all(len(curve) <= epoch for curve in curves):
                    return
                reached, scores = zip(
                    *(curve[min(epoch, len(curve) - 1)] for curve in curves), strict=True
                )
                tune.report({"env_steps": min(reached), "return": fmean(scores)})

    known: dict[str, list[str]] = {}

    def names_of(point: dict[str, Any]) -> list[str]:
        if str(point) not in known:
            try:
                seeds = jobs_for(experiment, entrant, task, values_of(point))
            except InputError:  # each value is valid, but not their combination
                seeds = []
            jobs.update({job.name: job for job in seeds})
            known[str(point)] = [job.name for job in seeds]
        return known[str(point)]

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    grace = min(settings.grace_steps or max(steps // 3, 1), steps)
    options = {
        "metric": "return",
        "mode": "max",
        "num_samples": settings.trials,
        "search_alg": OptunaSearch(seed=settings.seed),
        "scheduler": ASHAScheduler(
            "env_steps",
            max_t=2 * steps,
            grace_period=grace,
            reduction_factor=settings.reduction_factor,
        ),
    }
    space = {key: _domain(tune, span) for key, span in settings.space.items()}
    trials = tune_trials(
        train,
        space,
        options,
        store,
        address,
        experiment.resources,
        workers,
        names_of,
        watch,
        {first.config.device},
    )
    errors = {name: error for point, _, error in trials for name in names_of(point) if error}
    whole = [
        (last["return"], point)
        for point, last, error in trials
        if not error and last.get("env_steps", 0) >= steps
    ]
    if not whole:
        raise RunError(
            "no trial reached its last step "
            f"({next((e for *_, e in trials if e), 'it was interrupted')})"
        )
    score, point = max(whole, key=lambda trial: trial[0])
    config = jobs[names_of(point)[0]].config.model_dump(
        mode="json", exclude={"seed", "sync", "threads"}
    )
    with store.output(WINNER) as output:
        output.write({WINNER: yaml_files.dump(redacted(config)).encode()})
    return {
        "settings": redacted(values_of(point)),
        "return": score,
        "config": f"{store.root}/{WINNER}",
    }, errors


def _domain(tune: Any, span: Range) -> Any:
    if span.choice:
        return tune.choice(list(range(len(span.choice))))
    if span.integer:
        return tune.randint(span.integer[0], span.integer[1] + 1)
    return (tune.uniform if span.uniform else tune.loguniform)(*span.corners)
