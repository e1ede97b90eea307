"""How costs grow with size.

python benchmarks/scaling.py loading     1,000,000 Hopper-sized rows against 100,000
python benchmarks/scaling.py report      500 runs against 50
python benchmarks/scaling.py workers     eight equal runs on two workers against one
python benchmarks/scaling.py breakout    frames a second, and memory once the buffer is full
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import psutil

import pipelines
from pipelines.config import yaml_files


def timed(job: Callable[[], object]) -> float:
    began = time.perf_counter()
    job()
    return time.perf_counter() - began


# Processor seconds, and the growth of peak memory in MB. Imports are not counted.
LOAD = """
import sys, time, pandas, psutil, pyarrow.csv
from pipelines.runs.data import read_data
before, began = psutil.Process().memory_info().rss, time.process_time()
read_data(sys.argv[1])
spent = time.process_time() - began
peak = int(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0]) * 1024
print(spent, (peak - before) / 1e6)
"""


def load(file: Path) -> list[float]:
    """In a new process."""
    return list(map(float, subprocess.check_output([sys.executable, "-c", LOAD, file]).split()))


def loading(scratch: Path) -> None:
    from pipelines.datasets.dataset import ARRAYS, checked
    from pipelines.datasets.files import csv_bytes

    rng = np.random.default_rng(0)
    block = {
        name: rng.normal(size=(10_000, width))
        for name, width in zip(ARRAYS, (11, 3, 1, 11), strict=False)
    }
    block |= dict.fromkeys(ARRAYS[-2:], np.zeros((10_000, 1)))
    header, _, body = csv_bytes(checked("", block)).partition(b"\n")
    for copies in (10, 100):
        (scratch / f"{copies}.csv").write_bytes(header + b"\n" + body * copies)
        np.savez(
            scratch / f"{copies}.npz",
            **{name: np.tile(values, (copies, 1)) for name, values in block.items()},
        )
    for kind in ("npz", "csv"):
        small, large = (load(scratch / f"{copies}.{kind}") for copies in (10, 100))
        for unit, few, many in zip(("s", "MB"), small, large, strict=False):
            print(f"{kind}: {few:.2f} {unit} and {many:.2f} {unit}, {many / few:.1f} times")


def report(scratch: Path) -> None:
    """Copies of one stored run, as 5 algorithms on 2 tasks, with 5 and then 50 seeds."""
    sample = Path(__file__).parents[1] / "results/fast/Hopper-v5/mbsac-seed0"
    config, rng = yaml_files.read(sample / "config.yaml"), np.random.default_rng(0)
    log = [json.loads(line) for line in (sample / "metrics.jsonl").read_text().splitlines()]
    for index in range(500):
        folder = scratch / ("first" if index < 50 else "rest") / str(index)
        folder.mkdir(parents=True)
        names = {
            "algorithm": f"method{index % 5}",
            "env": {"id": f"Task{index % 2}-v0"},
            "seed": index,
        }
        (folder / "config.yaml").write_text(yaml_files.dump(config | names))
        (folder / "run.json").write_bytes((sample / "run.json").read_bytes())
        noisy = (
            {key: record[key] * rng.uniform(0.99, 1.01) for key in ("eval/return", "wall_s")}
            for record in log
        )
        (folder / "metrics.jsonl").write_text(
            "".join(json.dumps(a | b) + "\n" for a, b in zip(log, noisy, strict=True))
        )
    _, few, many = (
        timed(lambda p=p: pipelines.compare(p, out=scratch / "out"))
        for p in (scratch / "first", scratch / "first", scratch)
    )
    print(f"{few:.1f} s for 50 runs and {many:.1f} s for 500, {many / few:.1f} times")


def workers(scratch: Path) -> None:
    settings = {"steps": 600, "eval_every": 600, "eval_episodes": 1, "compile": "off"}
    file = scratch / "eight.yaml"
    file.write_text(
        yaml_files.dump(
            {"algorithms": ["td3"], "tasks": ["Pendulum-v1"], "seeds": 8, "settings": settings}
        )
    )
    pipelines.run_experiment(file, dry_run=True)
    one, two = (
        timed(lambda n=n: pipelines.run_experiment(file, out=scratch / str(n), workers=n))
        for n in (1, 2)
    )
    print(f"{one:.0f} s on one worker and {two:.0f} s on two, {one / two:.2f} times as fast")


def breakout(scratch: Path) -> None:
    """`dqn` on its defaults, but with a buffer of 2,000 actions. It is resumed halfway."""
    flags = {
        "warmup": 8000,
        "eval_every": 4000,
        "checkpoint_every": 4000,
        "eval_episodes": 1,
        "threads": 1,
        "compile": "off",
    }
    settings, task = {"replay.capacity": 2000, "eval_max_steps": 400}, "ale_py:ALE/Breakout-v5"
    runs = (
        lambda: pipelines.build("dqn", task, settings=settings, steps=20_000, out=scratch, **flags),
        lambda: pipelines.resume(scratch, steps=32_000),
    )
    for start in runs:
        run, began = start(), time.process_time()
        for epoch in run:
            rate, began = 4000 / (time.process_time() - began), time.process_time()
            print(
                f"frame {epoch.env_steps:,}: {rate:.0f} frames/s, "
                f"{psutil.Process().memory_info().rss / 1e6:.0f} MB"
            )
        del run


def main() -> None:
    measures = {measure.__name__: measure for measure in (loading, report, workers, breakout)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=measures)
    with tempfile.TemporaryDirectory() as scratch:
        measures[parser.parse_args().measure](Path(scratch))


if __name__ == "__main__":
    main()
