"""Runs on this machine, each in a process of its own, so that one's death harms no other.

As a program, this module does one job, which it reads from its standard input.
"""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import IO

from mbrl.errors import InputError, RunError
from pipelines.config.resolving import validate
from pipelines.experiments.plan import Job
from pipelines.experiments.store import Store
from pipelines.runs import signals

# Told the names of the jobs now running, and the errors of those that have failed.
Watch = Callable[[set[str], dict[str, str]], None]


def run_in_pool(jobs: list[Job], store: Store, workers: int, watch: Watch) -> dict[str, str]:
    """Gives each failed job's error. A signal makes every run save, and then stops the program."""
    waiting, errors = jobs[::-1], {}
    running: dict[str, tuple[subprocess.Popen[bytes], IO[bytes]]] = {}
    with signals.deferred(), ExitStack() as cleanup:
        cleanup.callback(_stop, running)
        while (waiting or running) and not signals.pending():
            while waiting and len(running) < workers:
                job = waiting.pop()
                running[job.name] = _start(job, store)
            time.sleep(0.1)
            for name, (process, output) in list(running.items()):
                if process.poll() is not None:
                    del running[name]
                    with output:
                        if process.returncode:
                            errors[name] = _cause(process.returncode, output)
            watch(set(running), errors)
    return errors


def _start(job: Job, store: Store) -> tuple[subprocess.Popen[bytes], IO[bytes]]:
    request = {
        "name": job.name,
        "config": job.config.model_dump(mode="json"),
        "store": store.root,
        "path": sys.path,
    }
    output = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as the process)
    with tempfile.TemporaryFile("w+") as given:
        json.dump(request, given)
        given.seek(0)
        # -P keeps the current folder from the front of the import path.
        command = [sys.executable, "-P", "-m", __name__]
        return subprocess.Popen(
            command, stdin=given, stdout=subprocess.DEVNULL, stderr=output
        ), output


def _cause(status: int, output: IO[bytes]) -> str:
    output.seek(max(0, output.seek(0, 2) - 2000))
    lines = output.read().decode(errors="replace").strip().splitlines()
    return (
        lines[-1]
        if lines and status == 1
        else f"its process was stopped by signal {abs(status) % 128}"
    )


def _stop(running: dict[str, tuple[subprocess.Popen[bytes], IO[bytes]]]) -> None:
    for process, _ in running.values():
        process.terminate()
    for process, output in running.values():
        process.wait()
        output.close()


def _work() -> None:
    request = json.load(sys.stdin)
    sys.path += [entry for entry in request["path"] if entry not in sys.path]
    try:
        job = Job(request["name"], validate(request["config"]))
        with signals.deferred(), Store(request["store"]).running(job) as run:
            for _ in run:
                pass
    except (InputError, RunError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    _work()
