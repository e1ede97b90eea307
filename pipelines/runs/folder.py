"""The files of one run, and the lock that gives them a single writer."""

import json
import os
import re
import time
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any

import filelock

from mbrl import storage
from mbrl.errors import InputError
from pipelines.config import yaml_files

FORMAT = 1

Record = dict[str, Any]


class BusyError(InputError):
    """Another process holds the folder's lock."""


class RunFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).absolute()
        self.config = self.path / "config.yaml"
        self.info = self.path / "run.json"
        self.metrics = self.path / "metrics.jsonl"
        self.policy = self.path / "policy"
        self.best_policy = self.path / "best_policy"
        self.model = self.path / "model"
        self.checkpoints = self.path / "checkpoints"
        self._lock = filelock.FileLock(self.path / ".lock", timeout=0, thread_local=False)

    @classmethod
    def unique(cls, name: str) -> "RunFolder":
        safe = re.sub(r"[^\w.-]+", "-", name)[:100]
        return cls(Path("runs") / f"{safe}-{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:4]}")

    @classmethod
    def existing(cls, path: str | os.PathLike[str]) -> "RunFolder":
        folder = cls(path)
        if not folder.info.is_file():
            raise InputError(f"{path} is not a run folder: it has no run.json")
        folder.read_info()
        return folder

    def check_free(self) -> None:
        """Refuse a place where a new run would overwrite something."""
        own = self.config, self.metrics, self.policy, self.best_policy, self.model, self.checkpoints
        try:
            if self.info.exists():
                raise InputError(
                    f"{self.path} holds another run; continue it with 'mbrl resume', "
                    "or choose another --out"
                )
            if taken := next((path for path in own if path.exists()), None):
                raise InputError(f"a run in {self.path} would overwrite {taken.name}")
        except OSError as error:
            raise InputError(f"cannot write to {self.path}: {error.strerror}") from error

    def lock(self) -> None:
        """The system drops the lock when its holder dies, however it dies."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            self._lock.acquire()
        except filelock.Timeout:
            raise BusyError(f"{self.path} is in use by another process") from None
        except OSError as error:
            raise InputError(f"cannot write to {self.path}: {error.strerror}") from error

    def unlock(self) -> None:
        self._lock.release()

    def read_info(self) -> dict[str, Any]:
        return storage.read_json(self.info, FORMAT)

    def write_info(self, info: dict[str, Any]) -> None:
        storage.write_json(self.info, {"format": FORMAT} | info)

    def write_config(self, config: dict[str, Any]) -> None:
        storage.write_atomically(self.config, yaml_files.dump(config).encode())

    def read_records(self) -> list[Record]:
        """The log, without a last line that a crash cut short."""
        if not self.metrics.exists():
            return []
        with storage.reading(self.metrics):
            *whole, last = self.metrics.read_bytes().split(b"\n")
            records = [json.loads(line) for line in whole if line.strip()]
            with suppress(ValueError):
                records.append(json.loads(last))
            return sorted(records, key=lambda record: record["env_steps"])

    def write_records(self, records: list[Record]) -> None:
        storage.write_atomically(self.metrics, "".join(map(_line, records)).encode())

    def append_record(self, record: Record) -> None:
        with self.metrics.open("a", encoding="utf-8") as file:
            file.write(_line(record))
            file.flush()
            os.fsync(file.fileno())  # a later checkpoint counts on it


def _line(record: Record) -> str:
    return json.dumps(record) + "\n"
