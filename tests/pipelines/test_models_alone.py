"""Fitting, judging and comparing models, with no agent."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from helpers import POINT, finish, make_model, make_replay, mbrl, tiny_run
from made_logs import LOG, NAMES, QUICK, moved

import pipelines
import world_models
from mbrl.errors import InputError
from world_models.diagnostics import accuracy

FLAGS = "--obs", NAMES["obs"], "--action", NAMES["action"]
SETS = [word for key, value in QUICK.items() for word in ("--set", f"{key}={value}")]
HEIGHT = {"obs": "height", "action": "thrust"}


def steered():
    """The hoist under a fixed controller."""
    rng, rows = np.random.default_rng(0), []
    for episode in range(12):
        obs = rng.uniform(-1, 1, 2)
        for _ in range(40):
            rows.append((episode, *obs, thrust := 0.6 * obs[1] - obs[0], -abs(obs[0])))
            obs = moved(obs, thrust)
    return pd.DataFrame(rows, columns=["episode", "height", "rate", "thrust", "reward"])


@pytest.mark.full
def test_a_hidden_rate_is_remembered_by_default_in_a_fit_and_offline():
    LOG.to_csv("log.csv")
    report = pipelines.fit("log.csv", "model", columns=HEIGHT, settings=QUICK)
    assert report["memory"] == report["config"]["model"]["memory"] == 1
    height, thrust = (LOG[[name]].to_numpy()[:40] for name in HEIGHT.values())
    simulated = world_models.load("model").simulate(height[:2], thrust[:-1])
    assert simulated == pytest.approx(height, abs=1e-3)
    with pipelines.offline("mopo", "log.csv", columns=HEIGHT, out="run", compile="off"):
        assert yaml.safe_load(Path("run/config.yaml").read_text())["model"]["memory"] == 1


def test_a_fit_leads_with_its_free_run_and_chooses_no_memory_for_a_state():
    LOG.to_csv("log.csv")
    lines = mbrl("fit", "log.csv", *FLAGS, *SETS).stdout.splitlines()
    assert "free run" in lines[0] and "Memory: none" in lines
    errors = json.loads(Path("model/fit.json").read_text())["free_run"]["error"]
    assert errors["model"] <= errors["linear"] < 1e-4 and errors["no_change"] > 0.1
    assert Path("model/free_run.png").read_bytes().startswith(b"\x89PNG")
    result = pipelines.diagnose("model")
    assert result["free_run"]["error"] == pytest.approx(errors, abs=1e-5)
    assert "free run" in result["summary"][0] and "gradient audit" in result["summary"][-1]


@pytest.mark.parametrize("linear", [True, False])
def test_a_model_that_lacks_memory_is_shown_up_by_least_squares(linear):
    LOG.to_csv("log.csv")
    settings = QUICK | {"model.memory": 0, "model.linear": linear}
    pipelines.fit("log.csv", "model", columns=HEIGHT, settings=settings)
    (finding, *_) = pipelines.diagnose("model", data="log.csv")["findings"]
    assert finding["kind"] == "free_run" and "a linear model" in finding["text"]


def test_a_log_of_a_fixed_controller_is_named_first_and_refused_offline():
    steered().to_csv("log.csv")
    warning = "The data cannot show what thrust does"
    assert mbrl("fit", "log.csv", *FLAGS, *SETS).stdout.startswith(warning)
    said = mbrl("diagnose", "model").stdout
    assert said.startswith(warning) and "No fault" not in said
    for algorithm, status in ("mopo", 2), ("dhmbpo", 2), ("td3_bc", 0):
        result = mbrl("offline", algorithm, "log.csv", *FLAGS, "--dry-run")
        assert result.exit_code == status and (warning in result.stderr) == bool(status)


def test_steps_are_collected_at_random_or_around_a_policy():
    assert mbrl("fit", "--env", "Pendulum-v1", "--steps", 60, *SETS).exit_code == 0
    assert sum(json.loads(Path("model/fit.json").read_text())["rows"].values()) == 60
    finish(tiny_run("sac", "Pendulum-v1"))
    settings = QUICK | {"held_out": 0.5, "noise": 0.05, "model.memory": 0}
    pipelines.fit(out="near", steps=200, policy="run", settings=settings)
    policy = pipelines.load_policy("run")
    for folder, low, high in ("model", 0.5, 2), ("near", 0.07, 0.13):
        held = np.load(f"{folder}/held_out.npz")
        assert low < np.std(held["actions"] - policy(held["observations"])) < high


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--env", POINT], "--env ENV --steps N"),
        (["log.csv", "--steps", 100], "without data"),
        (["--env", POINT, "--steps", 100, "--obs", "x"], "no columns"),
        (["--env", POINT, "--steps", 100, "--set", "noise=1"], "--policy"),
        (["--env", POINT, "--steps", 100, "--set", "model.memory=long"], "auto, or a whole"),
    ],
)
def test_a_fit_that_lacks_something_is_refused(arguments, message):
    result = mbrl("fit", *arguments)
    assert result.exit_code == 2 and message in result.stderr and not Path("model").exists()


def test_a_fit_to_a_run_keeps_its_task_and_its_policy():
    finish(tiny_run("sac", "InvertedPendulum-v5"))
    pipelines.fit("run", "model", settings={"model.fit.first_steps": 2})
    model = world_models.load("model")
    assert (model.task.id, model.rule["kind"]) == ("InvertedPendulum-v5", "healthy_box")
    result = pipelines.diagnose("model", steps=100)
    assert result["gradient_audit"] and "the run's stored policy" in result["data"]


def test_a_policy_that_closes_the_loop_keeps_an_unstable_model_on_course():
    model, path = make_model(), 0.5 ** np.arange(21)
    model.mean_step = lambda obs, action: (2 * obs + action + 1e-3, 1 + obs[:, 0], None)
    replay = make_replay(path[:-1], -1.5 * path[:-1], 1 + path[:-1], path[1:])
    opened, closed = (
        accuracy.depth_figures(model, replay, np.arange(3), 15, policy=policy)[-1]["reward_bias"]
        for policy in (None, lambda obs, rows: -1.5 * obs)
    )
    assert opened > 10 and abs(closed) < 0.01


def test_models_are_compared_on_steps_that_none_has_seen():
    LOG.to_csv("log.csv")
    for name, seed, linear in ("=good", 0, True), ("poor", 1, False):
        settings = QUICK | {"model.linear": linear}
        pipelines.fit("log.csv", f"models/{name}", columns=NAMES, seed=seed, settings=settings)
    result = pipelines.diagnose("models", out="out")
    good, poor = (row["by_depth"] for row in result["models"])
    assert good["no_change"] == poor["no_change"] and good["model"][9] < poor["model"][9] / 100
    assert Path("out/models.csv").read_text().splitlines()[1].startswith("'=good,")
    assert Path("out/depth.png").exists() and "every fit held out" in result["data"]

    pipelines.fit("log.csv", "other", columns=NAMES, settings=QUICK | {"held_out": 0.3})
    assert "held out different steps" in mbrl("diagnose", "models/poor", "other").stderr
    assert "(nothing changes)" in mbrl("diagnose", "models", "other", "--data", "log.csv").stdout


def write_sweep(**changes):
    sweep = {"algorithms": ["fit"], "tasks": ["Pendulum-v1"], "grid": {"model.hidden": [[4], [8]]}}
    sweep["settings"] = QUICK | {"steps": 60}
    Path("sweep.yaml").write_text(yaml.safe_dump(sweep | changes))
    return "sweep.yaml"


@pytest.mark.full
def test_an_experiment_sweeps_fits_and_repeats_none():
    runs = pipelines.run_experiment(write_sweep(), out="out")["runs"]
    assert [run["state"] for run in runs] == ["finished"] * 2
    widths = [world_models.load(f"out/{run['name']}").settings.hidden for run in runs]
    assert (
        widths == [(4,), (8,)] and pipelines.run_experiment("sweep.yaml", out="out")["runs"] == runs
    )
    assert "100 fresh steps" in pipelines.diagnose("out", steps=100)["data"]
    with pytest.raises(InputError, match="steps=60, not 80"):
        pipelines.run_experiment(write_sweep(settings=QUICK | {"steps": 80}), out="out")


def test_a_sweep_of_fits_is_checked_before_any_begins():
    assert len(pipelines.run_experiment(write_sweep(seeds=3), dry_run=True)["runs"]) == 6
    for changes, message in [
        ({"algorithms": ["fit", "sac"]}, "of their own"),
        ({"tasks": ["recorded"], "settings": {"data": "none.csv"}}, "none.csv is not"),
    ]:
        with pytest.raises(InputError, match=message):
            pipelines.run_experiment(write_sweep(**changes), dry_run=True)
