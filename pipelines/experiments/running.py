"""From an experiment file to finished runs."""

import logging
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from mbrl.errors import InputError
from pipelines.experiments import plan, pool, search, trials
from pipelines.experiments.store import Status, Store
from pipelines.runs import hardware
from pipelines.runs.starting import rehearse

PathLike = str | os.PathLike[str]
Progress = Callable[[list[Status]], object]
log = logging.getLogger("mbrl")


def run_experiment(
    file: PathLike,
    *,
    out: PathLike | None = None,
    workers: int | None = None,
    ray: str | None = None,
    dry_run: bool = False,
    progress: Progress | None = None,
) -> dict[str, Any]:
    """Finish every run of an experiment file under `out`, a folder or a URL.

    Gives `runs`, each with its `name`, `state` and `error`, and for a search the `best` settings.
    `ray` is `local` or a cluster's address. `progress` is given the runs' statuses now and then.
    """
    if workers is not None and workers < 1:
        raise InputError("workers must be at least 1")
    experiment = plan.read_experiment(Path(file))
    store = Store(Path("runs", Path(file).stem) if out is None else out)
    if experiment.search:
        with store.output(search.WINNER, [Path(file)]):
            pass  # it has refused by now what the winner may not replace
    address = ray or ("local" if experiment.search else None)
    if experiment.resources.gpus and not address:
        raise InputError("resources.gpus needs --ray")
    variants = search.corner_jobs(experiment) if experiment.search else plan.expand(experiment)
    with _each_warning_once():
        for first, *_ in variants:
            _rehearse(first, store, elsewhere=address not in (None, "local"))
    jobs = {} if experiment.search else {job.name: job for seeds in variants for job in seeds}
    for job in jobs.values():
        store.check(job)
    board = _Board(jobs, store, progress)
    left = [job for job in jobs.values() if not store.is_done(job)]
    best, errors = None, dict[str, str]()
    if not dry_run:
        board.watch(set(), {})
        if experiment.search and address:
            best, errors = search.search(experiment, store, address, workers, jobs, board.watch)
        elif address and left:
            errors = trials.run_as_trials(
                left, store, address, experiment.resources, workers, board.watch
            )
        else:
            count = workers or max(1, int(hardware.cores() / experiment.resources.cpus))
            errors = pool.run_in_pool(left, store, count, board.watch)
        board = _Board(jobs, store, progress)
        board.watch(set(), errors)
    return {
        "out": store.root,
        "runs": [asdict(status) for status in board.statuses()],
        "trials": experiment.search and experiment.search.trials,
        "best": best,
    }


@contextmanager
def _each_warning_once() -> Iterator[None]:
    """Workers are silent, so what all of them would warn of is said here, and nothing else."""
    said: set[str] = set()

    def is_news(record: logging.LogRecord) -> bool:
        text, before = record.getMessage(), len(said)
        said.add(text)
        return record.levelno >= logging.WARNING and len(said) > before

    log.addFilter(is_news)
    try:
        yield
    finally:
        log.removeFilter(is_news)


def _rehearse(job: plan.Job, store: Store, elsewhere: bool) -> None:
    """Build the run once. A cluster's devices and compilers are not this machine's."""
    if store.is_remote and job.config.sync:
        raise InputError("sync has no effect when --out is a URL")
    plain = {"device": "cpu", "compile": "off", "precision": "float32"} if elsewhere else {}
    try:
        rehearse(job.config.model_copy(update=plain), None, here=not elsewhere)
    except InputError as error:
        raise InputError(
            f"{job.method or job.config.algorithm} on {job.config.env.id}: {error}"
        ) from error


class _Board:
    """Every job's status. Only those that are running, or have just stopped, are read again."""

    def __init__(self, jobs: dict[str, plan.Job], store: Store, progress: Progress | None) -> None:
        self._jobs, self._store, self._progress = jobs, store, progress
        self._known: dict[str, Status] = {}
        self._running: set[str] = set()
        self._errors: dict[str, str] = {}
        self._shown_at = -float("inf")

    def watch(self, running: set[str], errors: dict[str, str]) -> None:
        if running == self._running and time.monotonic() - self._shown_at < 2:
            return
        for name in running | self._running:
            self._known.pop(name, None)
        self._running, self._errors, self._shown_at = running, errors, time.monotonic()
        if self._progress:
            self._progress(self.statuses())

    def statuses(self) -> list[Status]:
        statuses = []
        for name, job in self._jobs.items():
            status = self._known[name] = self._known.get(name) or self._store.status(job)
            if name in self._errors:
                status = replace(status, state="failed", error=self._errors[name])
            statuses.append(replace(status, state="running") if name in self._running else status)
        return statuses
