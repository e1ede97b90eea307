from pathlib import Path

import numpy as np
import pytest
from helpers import mbrl
from matplotlib.image import imread

import pipelines
from pipelines.reports import statistics
from pipelines.runs.folder import RunFolder


def fake_run(final, seed=0, status="finished", env=None, **config):
    folder = RunFolder.unique("fake")
    folder.path.mkdir(parents=True)
    folder.write_config({"algorithm": "sac", "seed": seed, "env": env or {"id": "Ant-v5"}} | config)
    folder.write_info({"status": status})
    points = [(10, 0), (20, final)]
    folder.write_records([{"env_steps": s, "wall_s": s / 10, "eval/return": r} for s, r in points])
    return folder


def test_statistics_by_hand():
    for seed, final in enumerate([0, 4, 6, 30]):
        fake_run(final, seed, threads=seed + 1)
    (group,) = pipelines.compare("runs")["groups"]
    assert (group["seeds"], group["mean"], group["iqm"], group["ci_rough"]) == (4, 10, 5, True)
    assert group["ci"] == pytest.approx([10 - 3.1824 * 6.7823, 10 + 3.1824 * 6.7823], abs=1e-3)
    assert statistics.mean_interval([1, 2]) is None


def test_a_mean_curve_covers_only_what_every_seed_does():
    x, y = statistics.mean_curve(
        [np.array([0, 4]), np.array([2, 6])], [np.array([0, 4]), np.array([0, 0])]
    )
    assert (x.tolist(), y.tolist()) == ([2, 4], [1, 2])


def test_unlike_runs_are_never_pooled():
    fake_run(1, 0)
    fake_run(1, 1, env={"id": "Ant-v4"})
    fake_run(1, 2, env={"id": "Ant-v5", "kwargs": {"small": True}})
    fake_run(1, 3, warmup=7)
    groups = pipelines.compare("runs")["groups"]
    assert {(group["task"], group["label"]) for group in groups} == {
        ("Ant-v4", "sac"),
        ("Ant-v5", "sac"),
        ("Ant-v5", "sac (warmup=7)"),
        ("Ant-v5 (small=True)", "sac"),
    }


def test_only_whole_and_independent_runs_count():
    with fake_run(5).metrics.open("a") as log:
        log.write('{"env_steps": 30, "wall')
    fake_run(5)
    fake_run(99, seed=1, status="failed")
    fake_run(99, seed=2).config.write_text("[")
    result = mbrl("compare", "runs", "runs")
    assert (
        "repeats seed 0" in result.stderr
        and "config.yaml" in result.stderr
        and "(failed" in result.stdout
    )
    (group,) = pipelines.compare("runs")["groups"]
    assert (group["seeds"], group["mean"]) == (1, 5)


def test_plots_are_drawn_and_names_stay_text():
    fake_run(1, algorithm=r"[/bold] $\nosuch$")
    assert r"[/bold] $\nosuch$" in mbrl("compare", "runs", "--out", "plots").stdout
    steps, seconds = (
        imread(Path("plots") / f"return-vs-{axis}.png") for axis in ("steps", "seconds")
    )
    assert steps.std() > 0 and (steps != seconds).any()
