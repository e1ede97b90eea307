"""Where an experiment's runs are kept, in a folder or at a URL."""

import logging
import os
import re
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from os.path import abspath, expanduser
from pathlib import Path
from typing import Any

import tenacity

from mbrl import outputs, storage
from mbrl.errors import InputError
from mbrl.redaction import redacted
from pipelines.backup import sync
from pipelines.backup.remote import Remote
from pipelines.backup.remote_files import RemoteFiles
from pipelines.config import resolving, yaml_files
from pipelines.config.likeness import INCIDENTAL, dotted, learning_settings, shown_value
from pipelines.config.rules import RULES
from pipelines.config.schema import RunConfig
from pipelines.experiments.plan import Job
from pipelines.runs import signals
from pipelines.runs.run import Run
from pipelines.runs.starting import build, resume_with
from pipelines.store import logs
from pipelines.store.folder import BusyError, RunFolder

log = logging.getLogger("mbrl")

_LOCK_WAIT = 60  # seconds for an earlier process to save, and let go of its folder


class Store:
    """In a folder, runs train in place. For a URL they train in a scratch folder, and sync."""

    def __init__(self, place: str | os.PathLike[str]) -> None:
        text = str(place).removeprefix("file://")
        self.is_remote = "://" in text
        self.root = text.rstrip("/") if self.is_remote else abspath(expanduser(text))
        self.files = RemoteFiles(self.root)
        if not self.is_remote:
            storage.check_writable(Path(self.root))
        self._backups_answer = True
        self._warned_of: set[str] = set()

    def read(self, name: str) -> bytes | None:
        with storage.reading(f"{self.root}/{name}"):
            return self.files.read_if_present(name)

    @contextmanager
    def output(self, name: str, inputs: Iterable[Path] = ()) -> Iterator[outputs.Output]:
        """For a config beside the runs. At a URL, the rule for writing is applied to a copy."""
        if not self.is_remote:
            yield outputs.Output(self.root, "mbrl run", [name], inputs, _looks_like_ours)
            return
        with tempfile.TemporaryDirectory(prefix="mbrl-") as scratch:
            before = {file: self.read(file) for file in (name, outputs.RECEIPTS)}
            for file, content in before.items():
                if content is not None:
                    Path(scratch, file).write_bytes(content)
            try:
                yield outputs.Output(scratch, "mbrl run", [name], (), _looks_like_ours)
            except InputError as error:
                raise InputError(str(error).replace(scratch, self.root)) from None
            after = (path for path in Path(scratch).rglob("*") if path.is_file())
            for path in sorted(after, key=lambda path: path == Path(scratch, name)):
                if path.read_bytes() != before.get(file := path.relative_to(scratch).as_posix()):
                    self.files.write(file, path.read_bytes())

    def check(self, job: Job) -> None:
        """Refuse a job whose place holds the user's files, other settings, or a longer run."""
        place, stored = f"{self.root}/{job.name}", self.read(f"{job.name}/config.yaml")
        if self.is_remote:
            with storage.reading(place):
                Remote(place).refuse_another_run(None)
        elif not RunFolder(place).is_started():
            RunFolder(place).check_free()
            if self._backups_answer:
                self._backups_answer = sync.check_free(sync.with_absolute_target(job.config))
        if not stored:
            return
        with storage.reading(place):
            config = resolving.validate(yaml_files.parse(stored, place))
        theirs, ours = (
            learning_settings(redacted(c.model_dump(mode="json"))) for c in (config, job.config)
        )
        for key in "precision", *RULES:
            if ours.get(key) == "auto":  # the stored run has settled it
                theirs.pop(key, None)
                del ours[key]
        if not job.config.env.image:  # and this
            theirs = {key: theirs[key] for key in theirs if not key.startswith("env.image.")}
        theirs["steps"] = max(config.steps, job.config.steps)
        for key in sorted(theirs | ours):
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

    def owes_upload(self, job: Job) -> bool:
        target = sync.with_absolute_target(job.config).sync
        return bool(target) and self.read(f"{job.name}/.uploaded") != str(target).encode()

    @contextmanager
    def running(self, job: Job) -> Iterator[Run]:
        """The job's run: new, or resumed from wherever it stopped."""
        patiently = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(BusyError),
            wait=tenacity.wait_fixed(1),
            stop=lambda state: signals.pending() or state.idle_for > _LOCK_WAIT,
            reraise=True,
        )
        with tempfile.TemporaryDirectory(prefix="mbrl-") as scratch:
            run = patiently(self._open, job, Path(scratch, "run") if self.is_remote else None)
            with run:
                if job.method:
                    run._note(method=job.method)
                yield run

    def _open(self, job: Job, scratch: Path | None) -> Run:
        place, config = f"{self.root}/{job.name}", job.config
        with storage.reading(place):
            started = Remote(place).holds_work() if scratch else RunFolder(place).is_started()
            if scratch and not started:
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
    free = {key: settings[key] for key in settings.keys() & {"steps", *INCIDENTAL} - chosen}
    # A secret is not compared, so the experiment's may be newer than the run's.
    env = config.env.model_dump(mode="json", include={"kwargs", "wrappers"})
    return free | ({"env": env} if redacted(env) != env else {})


def _looks_like_ours(file: Path) -> bool:
    """A whole config, which has no seed only where a search wrote it."""
    text = file.read_bytes()
    return text.startswith(b"format: 1\nalgorithm: ") and not re.search(rb"\nseed:|#", text)
