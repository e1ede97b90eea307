"""Kill a run with SIGKILL at random moments, and check that it ends as the unbroken run does.

    python benchmarks/soak.py --kills 50

Every other resume starts from a loopback S3 server, with the local folder deleted. A third of the
kills wait for a checkpoint file to be half written, and a third for an upload to be under way.
"""

import argparse
import json
import multiprocessing
import os
import random
import shutil
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from helpers import finish, records, tiny_run, training_state
from s3_server import s3_server

import pipelines
from pipelines.runs.remote import Remote

STEPS_PER_KILL = 100


def work(source: str, steps: int, url: str | None, access: dict[str, str]) -> None:
    """Start or resume the run. The file `uploading` exists while an object is being sent."""
    os.environ.update(access)
    write = Remote._write

    def marked_write(remote: Remote, name: str, content: bytes) -> None:
        Path("uploading").touch()
        write(remote, name, content)
        Path("uploading").unlink()

    Remote._write = marked_write
    if source in ("run", url):
        run = pipelines.resume(source, steps=steps, out=None if source == "run" else "run")
    else:
        out, settings = "run" if url else "unbroken", {"model.termination": "auto"}
        flags = {"steps": steps, "eval_every": 50, "compile": "off", "sync": url, "out": out}
        run = tiny_run("dhmbpo", "Hopper-v5", settings, **flags)
    Path("training").touch()
    finish(run)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    chance, steps = random.Random(arguments.seed), STEPS_PER_KILL * (arguments.kills + 1)
    processes = multiprocessing.get_context(
        "forkserver"
    )  # new processes, without the imports' cost
    processes.set_forkserver_preload(["__main__", "pipelines.runs.starting", "s3fs", "mujoco"])
    moments = {
        "training": lambda: True,
        "a save": lambda: any(Path("run/checkpoints").glob("*.partial")),
        "an upload": Path("uploading").exists,
    }
    with (
        tempfile.TemporaryDirectory() as scratch,
        s3_server(Path(scratch, "s3")) as (bucket, access),
    ):
        os.chdir(scratch)
        url, hit = f"{bucket}/run", Counter()

        def start(source: str, steps: int, url: str | None) -> multiprocessing.Process:
            for marker in ("training", "uploading"):
                Path(marker).unlink(missing_ok=True)
            if source == url:
                shutil.rmtree("run")
            process = processes.Process(target=work, args=(source, steps, url, access))
            process.start()
            return process

        def complete(source: str, steps: int, url: str | None) -> None:
            process = start(source, steps, url)
            process.join()
            assert process.exitcode == 0

        complete("new", steps, None)
        complete("new", 50, url)
        for kill in range(arguments.kills):
            process, moment = start(url if kill % 2 else "run", steps, url), list(moments)[kill % 3]
            while process.is_alive() and not Path("training").exists():
                time.sleep(0.01)
            time.sleep(chance.uniform(0, 0.8))
            while process.is_alive() and not moments[moment]():
                time.sleep(0.0001)
            process.kill()
            process.join()
            assert process.exitcode == -9, (
                f"the run ended by itself, with status {process.exitcode}"
            )
            hit[moment if moments[moment]() else "training"] += 1
            reached = json.loads(Path("run/run.json").read_text())["env_steps"]
            print(f"kill {kill + 1}: after step {reached}", flush=True)
        for source in ("run", url):
            complete(source, steps, url)
            assert training_state("run") == training_state("unbroken"), "the state differs"
            assert records("run") == records("unbroken"), "the log differs"
    print(f"Equal to the unbroken run after {steps} steps. Killed during: {dict(hit)}")


if __name__ == "__main__":
    main()
