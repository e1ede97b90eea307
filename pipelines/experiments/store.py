"""Where an experiment's runs are kept, in a folder or at a URL, and how far each has come."""

import json
import logging
import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import fsspec

from mbrl import storage
from mbrl.errors import InputError
from pipelines.config import resolving, yaml_files
from pipelines.config.likeness import INCIDENTAL, dotted, learning_settings, shown_value
from pipelines.config.schema import RunConfig
from pipelines.experiments.plan import Job
from pipelines.runs import logs, signals, sync
from pipelines.runs.folder import BusyError, RunFolder
from pipelines.runs.remote import Remote
from pipelines.runs.run import Run
from pipelines.runs.starting import build, resume_with

log = logging.getLogger("mbrl")

_LOCK_WAIT = 60  # seconds for an earlier process to save, and let go of its folder


@dataclass(frozen=True)
class Status:
    name: str
    state: str  # waiting, running, finished, interrupted or failed
    steps: int
    env_steps: int = 0
    score: float | None = None  # the latest evaluation return
    error: str | None = None


class Store:
    """In a folder, runs train in place. For a URL they train in a scratch folder, and sync."""

    def __init__(self, place: str | os.PathLike[str]) -> None:
        text = str(place).removeprefix("file://")
        self.is_remote = "://" in text
        self.root = (
            text.rstrip("/") if self.is_remote else os.path.abspath(os.path.expanduser(text))
        )
        Remote(self.root) if self.is_remote else storage.check_writable(Path(self.root))
        self._warned_of: set[str] = set()

    def _opened(self, name: str) -> tuple[Any, str]:
        if not self.is_remote:  # a path is not parsed, so that it may hold any sign
            return fsspec.filesystem("file"), f"{self.root}/{name}"
        system, path = fsspec.url_to_fs(f"{self.root}/{name}", use_listings_cache=False)
        return system, path

    def read(self, name: str) -> bytes | None:
        with storage.reading(f"{self.root}/{name}"), suppress(FileNotFoundError):
            system, path = self._opened(name)
            return bytes(system.cat_file(path))
        return None

    def write(self, name: str, content: bytes) -> None:
        if self.is_remote:
            system, path = self._opened(name)
            system.pipe_file(path, content)
        else:
            storage.write_files(Path(self.root), {name: content})

    def check(self, job: Job) -> None:
        """Refuse a job whose place holds a run with other settings, or a longer one."""
        place, stored = f"{self.root}/{job.name}", self.read(f"{job.name}/config.yaml")
        if not (self.is_remote or RunFolder(place).is_started()):
            RunFolder(place).check_free()
        if not stored:
            return
        with storage.reading(place):
            config = resolving.validate(yaml_files.parse(stored, place))
        theirs, ours = (learning_settings(c.model_dump(mode="json")) for c in (config, job.config))
        if job.config.precision == "auto":  # the stored run has settled it
            theirs.pop("precision", None)
            del ours["precision"]
        if not job.config.env.image:  # and this
            theirs = {key: theirs[key] for key in theirs if not key.startswith("env.image.")}
        for key in sorted(
            (theirs | ours).keys() - ({"steps"} if config.steps < job.config.steps else set())
        ):
            if theirs.get(key) != ours.get(key):
                held, asked = (shown_value(key, side.get(key)) for side in (theirs, ours))
                raise InputError(
                    f"{place} holds a run with {key}={held}, not {asked}; choose another --out"
                )

    def scores(self, job: Job) -> dict[int, float]:
        """The evaluation return at each step logged so far."""
        name = f"{job.name}/metrics.jsonl"
        records, skipped = logs.decode(self.read(name) or b"")
        if skipped and name not in self._warned_of:
            self._warned_of.add(name)
            log.warning("%s", logs.describe_skipped(f"{self.root}/{name}", skipped))
        return {r["env_steps"]: r["eval/return"] for r in records if "eval/return" in r}

    def _info(self, job: Job) -> dict[str, Any]:
        """A damaged file stops no other run: its own resume mends it or says what is wrong."""
        content = self.read(f"{job.name}/run.json")
        try:
            return dict(json.loads(content or "{}"))
        except (ValueError, TypeError):
            return {"status": "interrupted"}

    def status(self, job: Job) -> Status:
        with storage.reading(f"{self.root}/{job.name}"):
            info, scores = self._info(job), self.scores(job)
            reached, state = (
                max(info.get("env_steps", 0), *scores, 0),
                info.get("status", "waiting"),
            )
        if state == "running" or (state == "finished" and reached < job.config.steps):
            state = "interrupted"  # whoever runs it knows better
        return Status(
            job.name,
            state,
            job.config.steps,
            reached,
            scores[max(scores)] if scores else None,
            info.get("error"),
        )

    def is_done(self, job: Job) -> bool:
        """Finished, and with its backup complete if it is to have one."""
        target = sync.with_absolute_target(job.config).sync
        backed_up = not target or self.read(f"{job.name}/.uploaded") == target.encode()
        return backed_up and self.status(job).state == "finished"

    @contextmanager
    def running(self, job: Job) -> Iterator[Run]:
        """The job's run: new, or resumed from wherever it stopped."""
        deadline = time.monotonic() + _LOCK_WAIT
        with tempfile.TemporaryDirectory(prefix="mbrl-") as scratch:
            while True:
                try:
                    run = self._open(job, Path(scratch, "run") if self.is_remote else None)
                    break
                except BusyError:
                    if time.monotonic() > deadline or signals.pending():
                        raise
                    time.sleep(1)
            with run:
                if job.method:
                    run._note(method=job.method)
                yield run

    def _open(self, job: Job, scratch: Path | None) -> Run:
        place, config = f"{self.root}/{job.name}", job.config
        with storage.reading(place):
            started = (
                Remote(place).holds_work() if self.is_remote else RunFolder(place).is_started()
            )
            if self.is_remote and not started:
                Remote(place).vacate()
        if started:
            return resume_with(place, None, _changeable(config), scratch, time.monotonic())
        settings = config.model_dump(mode="json", exclude={"algorithm": True, "env": {"id"}})
        mirror = place if self.is_remote else None
        return build(
            config.algorithm, config.env.id, out=scratch or place, settings=settings, sync=mirror
        )


def _changeable(config: RunConfig) -> dict[str, Any]:
    """The settings that apply to a run under way. What it chose for itself stays as it is."""
    settings = dotted(config.model_dump(mode="json"))
    chosen = {key for key in ("device", "threads", "compile") if settings[key] in ("auto", None)}
    return {key: settings[key] for key in ("steps", *INCIDENTAL) if key not in chosen}
