"""Runs on this machine, each in a process of its own, so that one's death harms no other.

A library's pool would run the caller's script again in each worker, or break with one of them,
and none lets a worker save when its parent is killed.
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from typing import Any

from pipelines.experiments import worker
from pipelines.experiments.board import Board
from pipelines.experiments.plan import FitJob, Job
from pipelines.runs import hardware, signals


def run_in_pool(jobs: Sequence[Job | FitJob], board: Board, workers: int) -> None:
    """A signal makes every run save, and then stops the program."""
    waiting, gpus = list(jobs)[::-1], hardware.visible_gpus()
    started: list[_Worker] = []
    running: dict[str, _Worker] = {}
    with signals.deferred(), ExitStack() as cleanup:
        cleanup.callback(_stop, started)
        while (waiting or running) and not signals.pending():
            while waiting and len(running) < workers:
                job = waiting.pop()
                own = _variables(job, gpus, [other.variables for other in running.values()])
                idle = [w for w in started if w not in running.values() and w.poll() is None]
                if not (chosen := next((w for w in idle if w.variables == own), None)):
                    started.append(chosen := _Worker(own))
                chosen.begin(job, board.store.root)
                running[job.name] = chosen
            time.sleep(0.1)
            for name in [name for name, each in running.items() if each.status is not None]:
                if error := running.pop(name).failure():
                    board.errors[name] = error
            board.show(set(running))


def _variables(job: Job | FitJob, gpus: list[str], others: list[dict[str, str]]) -> dict[str, str]:
    if isinstance(job, FitJob):
        return {"OMP_NUM_THREADS": str(job.threads)}
    if gpus and job.config.device in ("auto", "cuda"):
        return min(({"CUDA_VISIBLE_DEVICES": gpu} for gpu in gpus), key=others.count)
    return {}


class _Worker(subprocess.Popen[bytes]):
    """`worker.py` describes the other side."""

    stdin: Any
    stdout: Any

    def __init__(self, variables: dict[str, str]) -> None:
        self.variables = variables
        self.status: int | None = None  # of its last job, once that has ended
        self._child: int | None = None
        self._output = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 (`close` does)
        # -P keeps the current folder from the front of the import path.
        command, pipe = [sys.executable, "-P", "-m", worker.__name__], subprocess.PIPE
        super().__init__(
            command, stdin=pipe, stdout=pipe, stderr=self._output, env=os.environ | variables
        )

    def begin(self, job: Job | FitJob, root: str) -> None:
        method = job.method if isinstance(job, Job) else None
        request = json.dumps([job.name, job.config.model_dump(mode="json"), method, root, sys.path])
        self.status = None
        with suppress(OSError):  # it has died, as its status will show
            self.stdin.write(f"{request}\n".encode())
            self.stdin.flush()
        threading.Thread(target=self._follow, daemon=True).start()

    def _follow(self) -> None:
        try:
            self._child = int(self.stdout.readline())
            status = int(self.stdout.readline())
        except ValueError:  # it has ended, with the job or without
            status = self.wait()
        self._child, self.status = None, status

    def failure(self) -> str | None:
        status, output = self.status or 0, self._output
        output.seek(max(0, output.seek(0, os.SEEK_END) - 2000))
        last = output.read().decode(errors="replace").strip().rpartition("\n")[2]
        output.truncate(output.seek(0))  # for the next job
        if (number := -status if status < 0 else status - 128) in signal.valid_signals():
            return f"its process was stopped by signal {number}"
        if status == 1 and last:
            return last
        ended = f"its process ended with status {status}" + (f": {last}" if last else "")
        return ended if status else None

    def close(self) -> None:
        if child := self._child:
            with suppress(ProcessLookupError):
                os.kill(child, signal.SIGKILL)
        self.kill()
        self.stdout.close()
        self._output.close()


def _stop(workers: list[_Worker]) -> None:
    """End their input, and wait for every run to save. A second signal kills them."""
    try:
        for each in workers:
            with suppress(OSError):
                each.stdin.close()
        for each in workers:
            each.wait()
    finally:
        for each in workers:
            each.close()
