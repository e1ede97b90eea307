"""A secret in the settings stays in `config.yaml`."""

import json
import os
import shutil
from pathlib import Path

import pytest
from helpers import ROOT, finish, info, mbrl, python, tiny_run, tiny_settings, training_state

import pipelines
from mbrl import redaction
from mbrl.errors import InputError
from pipelines.config import yaml_files
from pipelines.experiments import plan
from pipelines.experiments.store import Store

RIG, URL = "locked_rig:Rig", "postgres://lab:hunter2@db/x"
SECRETS = {
    "env.kwargs": {"url": URL},
    "env.wrappers": [{"path": "locked_rig:Keyed", "kwargs": {"api_key": "hunter3"}}],
}


@pytest.fixture(autouse=True)
def _none_known_yet(monkeypatch):
    monkeypatch.setattr(redaction, "_remembered", set())


def holders(folder="."):
    files = (file for file in Path(folder).rglob("*") if file.is_file())
    return sorted(f.as_posix() for f in files if b"hunter" in f.read_bytes() + bytes(f))


def sets(settings):
    return [w for key, value in settings.items() for w in ("--set", f"{key}={json.dumps(value)}")]


def test_only_the_config_holds_them_and_the_run_resumes_also_from_its_backup():
    settings = tiny_settings("mbsac") | SECRETS | {"steps": 40, "warmup": 20, "eval_episodes": 1}
    fit = {"model.hidden": [8], "model.fit.first_steps": 3, "held_out": 0.5}
    commands = [
        ["train", "mbsac", RIG, *sets(settings), "--dry-run"],
        ["train", "mbsac", RIG, *sets(settings), "--out", "run", "--sync", "backup"],
        ["resume", "file://backup", "--steps", 60, "--out", "moved"],
        ["eval", "moved", "--trust", "--episodes", 1, "--json"],
        ["export", "moved", "--data", "steps.csv"],
        ["fit", "steps.csv", "--out", "model", "--env", RIG, *sets(fit | SECRETS), "--json"],
        ["diagnose", "model", "--trust", "--json"],
        ["diagnose", "moved", "--trust", "--steps", 100, "--json"],
        ["compare", "moved", "--json"],
    ]
    for command in commands:
        result = mbrl(*command)
        assert result.exit_code == 0 and "hunter" not in result.output, command[0]
    assert holders() == [f"{folder}/config.yaml" for folder in ("backup", "moved", "run")]
    assert info("moved")["exact"]
    assert "hunter" not in pipelines.load_metrics("moved").to_csv()


def test_a_new_password_changes_nothing_else():
    finish(tiny_run(env=RIG, settings=SECRETS, steps=20))
    config = Path("run/config.yaml")
    config.write_text(config.read_text().replace("hunter", "hunter-new"))
    finish(pipelines.resume("run", steps=40))
    finish(tiny_run(env=RIG, settings=SECRETS, steps=40, out="unbroken"))
    assert info("run")["exact"] and training_state("run") == training_state("unbroken")
    shutil.rmtree("unbroken")
    finish(tiny_run(env=RIG, settings=SECRETS, steps=40, seed=1, out="other"))
    assert [group["seeds"] for group in pipelines.compare(".")["groups"]] == [2]


def test_an_error_that_quotes_one_does_not_show_it():
    failing = sets({"env.kwargs": {"url": URL, "fails": True}})
    for arguments, said in [
        (["train", "sac", RIG, *failing, "--out", "run"], "does not accept REDACTED"),
        (["--traceback", "train", "sac", RIG, *failing], "does not accept REDACTED"),
        (["train", "sac", RIG, "--set", f"steps={'x' * 55}{URL}"], "should be"),
        (["train", "sac", RIG, "--set", URL], "KEY=VALUE"),
    ]:
        result = mbrl(*arguments)
        assert said in result.stderr and "hunter" not in result.output
    assert all(name.endswith("/config.yaml") for name in holders())


def test_settings_that_have_lost_one_are_refused_with_its_key():
    Path("printed.yaml").write_text(pipelines.dry_run("sac", RIG, settings=SECRETS))
    with pytest.raises(InputError, match=r"env\.kwargs\.url holds REDACTED"):
        tiny_run(env=RIG, config="printed.yaml")
    finish(tiny_run(env=RIG, config="printed.yaml", settings=SECRETS, steps=20))
    Path("run/config.yaml").unlink()
    with pytest.raises(InputError, match=r"only it held the secret in env\.kwargs\.url"):
        pipelines.resume("run")


def test_a_planner_in_the_simulator_takes_them_from_its_run():
    settings = {"model.kind": "simulator", "learner.horizon": 2, "learner.candidates": 6}
    settings |= {"env.kwargs.licence_key": "hunter2", "eval_max_steps": 1, "steps": 1}
    finish(pipelines.build("pets", "locked_rig:licensed", settings=settings, out="run"))
    assert holders() == ["run/config.yaml"]
    assert pipelines.load_policy("run", trust=True)([0.0] * 4).shape == (1,)
    with pytest.raises(InputError, match=r"secret in env\.kwargs\.licence_key was not stored"):
        pipelines.load_policy(shutil.copytree("run/policy", "shared"), trust=True)


def test_an_experiment_names_its_runs_without_them_and_goes_on_with_new_ones():
    def jobs(*passwords):
        grid = {"env.kwargs.url": [URL.replace("hunter2", password) for password in passwords]}
        settings = tiny_settings("sac") | {"steps": 40, "eval_every": 20, "eval_episodes": 1}
        study = {"algorithms": ["sac"], "tasks": [RIG], "settings": settings, "grid": grid}
        Path("study.yaml").write_text(yaml_files.dump(study))
        return [job for (job,) in plan.expand(plan.read_experiment(Path("study.yaml")))]

    (first, twin), (renewed,) = jobs("hunter2", "hunter3"), jobs("hunter4")
    assert first.name == renewed.name != twin.name and "hunter" not in first.name + twin.name
    for job in first, renewed:
        Store("out").check(job)
        with Store("out").running(job) as run:
            next(run)
    assert "hunter4" in (run.path / "config.yaml").read_text() and info(run.path)["exact"]
    with pytest.raises(InputError, match=r"lists .* twice"):
        jobs("hunter2", "hunter2")


@pytest.mark.full
def test_wandb_and_tensorboard_get_none_not_even_through_the_command_line():
    settings = tiny_settings("sac") | SECRETS | {"steps": 20, "eval_episodes": 1}
    home = {f"WANDB_{name}_DIR": str(Path.cwd()) for name in ("CONFIG", "CACHE", "DATA")}
    python(
        *("-m", "pipelines.cli", "train", "sac", RIG, *sets(settings), "--out", "run"),
        *("--wandb", "offline", "--tensorboard"),
        **home | {"WANDB_BASE_URL": "http://127.0.0.1:9"},
        PYTHONPATH=f"{ROOT}{os.pathsep}{ROOT / 'tests'}",
    )
    (sent,) = Path("run/wandb").glob("offline-run-*/*.wandb")
    assert b"postgres://lab:REDACTED@db/x" in sent.read_bytes()
    assert holders() == ["run/config.yaml"]
