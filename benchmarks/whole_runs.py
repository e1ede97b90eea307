"""Whole runs, each in a process of its own, in float32 unless `--precision` says otherwise.

python benchmarks/whole_runs.py rltools    SAC beside RLtools' with equal settings, on one core
python benchmarks/whole_runs.py cores      dhmbpo's steady steps on two cores against one
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from peers import rltools_sac

BATCH, WARMUP = 256, 1000
CORES = sorted(os.sched_getaffinity(0))[-2:]


def seconds(cores: list[int], *arguments: Any) -> float:
    began = time.perf_counter()
    pin = partial(os.sched_setaffinity, 0, cores)
    command = [sys.executable, *map(str, arguments)]
    subprocess.run(command, preexec_fn=pin, check=True, capture_output=True)
    return time.perf_counter() - began


def ours(
    cores: list[int], algorithm: str, task: str, settings: dict[str, Any]
) -> tuple[float, Any]:
    """The seconds from its start to its exit, and its log."""
    flags = [f"--set={key}={value}" for key, value in (settings | {"eval_episodes": 1}).items()]
    with tempfile.TemporaryDirectory() as out:
        took = seconds(cores, "-m", "pipelines.cli", "train", algorithm, task, "--out", out, *flags)
        return took, list(map(json.loads, Path(out, "metrics.jsonl").read_text().splitlines()))


def theirs(task: str, steps: int, width: int, train: bool) -> None:
    sizes = {f"{part}_HIDDEN_DIM": width for part in ("ACTOR", "CRITIC")}
    sizes |= {f"{part}_BATCH_SIZE": BATCH for part in ("ACTOR", "CRITIC")}
    name = f"{task.partition('-')[0]}_{width}"
    state = rltools_sac(task, name, N_WARMUP_STEPS=WARMUP, STEP_LIMIT=steps, **sizes).State(0)
    while train and not state.step():
        pass


def against_rltools(steps: int, precision: str) -> None:
    for task in ("Pendulum-v1", "Hopper-v5"):
        for width in (256, 64):
            settings = {f"learner.{part}.hidden": [width, width] for part in ("actor", "critic")}
            settings |= {"preset": "paper", "precision": precision, "replay.batch_size": BATCH}
            settings |= {"warmup": WARMUP, "steps": steps, "eval_every": steps}
            _, other = (  # neither side's one-time build counts
                seconds(CORES[-1:], __file__, "theirs", json.dumps([task, steps, width, train]))
                for train in (False, True)
            )
            own, _ = ours(CORES[-1:], "sac", task, settings)
            line = f"{task}, 2×{width}: {own:.1f} s against {other:.1f}, {other / own:.2f} times"
            print(line, flush=True)


def on_two_cores(precision: str) -> None:
    def steady(cores: list[int], threads: int) -> float:
        settings = {"steps": 1800, "eval_every": 600, "precision": precision, "threads": threads}
        *_, before, after = ours(cores, "dhmbpo", "Hopper-v5", settings)[1]
        phases = "collect", "model", "rollouts", "update"
        return float(sum(after[f"time/{phase}"] - before[f"time/{phase}"] for phase in phases))

    gains: dict[str, list[float]] = {
        "two threads": [],
        "two runs": [],
        "two runs of two threads": [],
    }
    for _ in range(3):
        one = steady(CORES[-1:], 1)
        gains["two threads"].append(one / steady(CORES, 2))
        for name, threads in ("two runs", 1), ("two runs of two threads", 2):
            with ThreadPoolExecutor() as both:
                gains[name].append(
                    sum(one / s for s in both.map(steady, [CORES] * 2, [threads] * 2))
                )
    for name, ratios in gains.items():
        print(f"{name}: {statistics.median(ratios):.2f} times the steps of one core")


def main() -> None:
    if sys.argv[1:2] == ["theirs"]:
        return theirs(*json.loads(sys.argv[2]))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=["rltools", "cores"])
    parser.add_argument("--steps", type=int, default=20_000, help="of a run beside RLtools")
    parser.add_argument("--precision", default="float32")
    arguments = parser.parse_args()
    from mbrl.compiler.native import library

    library.build(library.instruction_set())
    if arguments.measure == "cores":
        return on_two_cores(arguments.precision)
    against_rltools(arguments.steps, arguments.precision)


if __name__ == "__main__":
    main()
