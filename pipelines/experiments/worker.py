"""A program that does the pool's jobs, one for each line of its standard input.

On Linux it imports once and forks for each job, and writes the child's id and then its status.
Elsewhere a fork is not safe, so it does one job itself and ends. The jobs do not come as arguments,
since other users can read a command line and its secrets.

When its input ends, the run saves and stops. The system ends that when the parent dies, however it
dies, and no signal is needed, which Windows could not deliver.
"""

import gc
import json
import os
import sys
import threading
import time
from importlib import import_module
from pathlib import Path
from typing import Any

from mbrl.errors import describe, explain
from pipelines.runs import signals

_TIME_TO_SAVE = 60  # seconds, beyond those that the final upload may take


def main() -> None:
    requests, answers = os.fdopen(os.dup(0), "rb"), os.dup(1)
    for stream in 0, 1:  # a task that reads its input must not wait
        os.dup2(os.open(os.devnull, os.O_RDWR), stream)
    signals.ignore()  # the pool gets them too, and then ends the input
    for line in requests:
        name, config, method, root, path = json.loads(line)
        sys.path += [entry for entry in path if entry not in sys.path]
        gc.disable()  # imports make a million objects that stay
        import_module("pipelines.experiments.store")
        gc.freeze()
        gc.enable()
        if not (child := os.fork() if sys.platform == "linux" else 0):
            os.close(answers)
            return _do(name, config, method, root, os.dup(requests.fileno()))
        os.write(answers, f"{child}\n".encode())
        os.write(answers, f"{os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])}\n".encode())


def _do(name: str, config: dict[str, Any], method: str | None, root: str, lifeline: int) -> None:
    from pipelines.config.resolving import validate
    from pipelines.experiments.plan import Job
    from pipelines.experiments.store import Store

    patience = config.get("sync_timeout", 0) + _TIME_TO_SAVE
    with signals.deferred():
        threading.Thread(target=_stop_after, args=(lifeline, patience), daemon=True).start()
        if "algorithm" not in config:
            return _fit(config, Path(root, name))
        job = Job(name, validate(config), method)
        if not signals.pending():
            with Store(root).running(job) as run:
                for _ in run:
                    pass


def _fit(config: dict[str, Any], out: Path) -> None:
    """A fit has nothing to save, so it simply stops."""
    from pipelines.config.resolving import validate_as
    from pipelines.workbench.fit_config import FitConfig
    from pipelines.workbench.fitting import fit_with

    fit_with(
        validate_as(FitConfig, config), out, False, lambda *_: signals.pending() and sys.exit()
    )


def _stop_after(lifeline: int, patience: float) -> None:
    os.read(lifeline, 1)
    signals.request()
    time.sleep(patience)
    os._exit(1)


if __name__ == "__main__":
    try:
        main()
    except Exception as error:
        sys.exit(explain(error) or describe(error))
