import json
import os
import pty
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import POINT, child_environment, finish, mbrl, python, tiny_run

import pipelines
from pipelines.config.algorithms import OFFLINE

QUICK = "--steps", 30, "--warmup", 25, "--eval-every", 15, "--eval-episodes", 1


def test_train_then_eval_then_compare_on_mujoco():
    trained = mbrl("train", "sac", "Ant-v5", *QUICK, "--set", "eval_max_steps=5")
    assert (
        trained.exit_code == 0
        and trained.stdout.count("return") == 2
        and "\x1b" not in trained.output
    )
    assert "include_cfrc_ext_in_observation" in trained.stderr and "too short" in trained.stderr
    (run,) = Path("runs").iterdir()
    result = json.loads(mbrl("eval", run, "--episodes", 2, "--json").stdout)
    assert len(result["returns"]) == 2 and result["mean_return"] == sum(result["returns"]) / 2
    assert (
        result == pipelines.evaluate(run, episodes=2) != pipelines.evaluate(run, episodes=2, seed=1)
    )
    (group,) = json.loads(mbrl("compare", "runs", "--json").stdout)["groups"]
    assert (group["algorithm"], group["env"], group["seeds"], group["ci"]) == (
        "sac",
        "Ant-v5",
        1,
        None,
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train mbsca Hopper-v5", "nearest valid name is 'mbsac'"),
        ("train sac hoper-v5", "nearest valid name is 'Hopper-v5'"),
        ("train sac Hopper", "nearest valid name is 'Hopper-v5'"),
        ("train sac Hopper-v2", "cannot make Hopper-v2"),
        ("train sac nowhere:Thing-v0", "cannot import 'nowhere'"),
        (
            "train sac CartPole-v1",
            "not take Discrete actions; for this task use pets, dyna, dqn, c51, rainbow, ppo",
        ),
        ("train mbpo toy_envs:Pictures", "not take images; for this task use ppo, impala"),
        ("train dqn toy_envs:Dials", "not take MultiDiscrete actions"),
        ("train ppo CartPole-v1 --set unroll.lag=1", "must be 0"),
        ("train ppo CartPole-v1 --set env.frame_stack=2", "is for images"),
        ("train c51 CartPole-v1 --set learner.network.atoms.low=500", "below high"),
        ("train sac Hopper-v5 --preset papers", "'paper'"),
        ("train sac Hopper-v5 --set learner.discont=0.9", "nearest valid name is 'discount'"),
        (
            "train sac Hopper-v5 --set learner.discount=1.5",
            "learner.discount: should be less than 1",
        ),
        ("train sac Hopper-v5 --set learner.actor_rate=143", "between 0 and 1"),
        ("train sac Hopper-v5 --set learner=3", "section"),
        ("train sac Hopper-v5 --set steps", "KEY=VALUE"),
        ("train sac Hopper-v5 --set model.members=3", "sac does not use 'model'"),
        ("train sac Hopper-v5 --set env.kwargs.colour=red", "cannot make Hopper-v5"),
        ("train sac Hopper-v5 --set env.copies=3 --steps 100", "multiple of env.copies"),
        ("train sac Hopper-v5 --set env.id=Ant-v5", "env.id"),
        ("train mbpo Hopper-v5 --set model.gradient.weight=1", "does not use 'model.gradient'"),
        ("train mbsac Hopper-v5 --set replay.n_step=3", "does not use replay.n_step"),
        ("train mbsac Hopper-v5 --set learner.horizon=0", "at least 1"),
        ("train mbsac Hopper-v5 --set model.reward=toy_envs:missing", "has no 'missing'"),
        ("train mbsac Hopper-v5 --warmup 0", "warmup must be at least"),
        ("train sac Hopper-v5 --steps 0", "steps: should be greater"),
        ("train sac Hopper-v5 --device cuda:99", "no cuda:99"),
        ("train sac Hopper-v5 --config missing.yaml", "cannot read missing.yaml"),
        ("train sac Hopper-v5 --out /dev/null/run", "cannot write to"),
        ("train sac Hopper-v5 --sync nope://x", "cannot use nope://x"),
        ("train sac Hopper-v5 --sync s3://key:secret@bucket", "through the environment"),
        ("train sac Hoppe-v5 --dry-run", "unknown environment"),
        ("resume .", "not a run folder"),
        ("resume memory://nothing", "holds no run"),
        ("eval nowhere", "not a run folder"),
        ("export . --onnx policy.onnx", "not a run folder"),
        ("compare .", ". holds no run"),
    ],
)
def test_bad_input_gets_status_2_and_one_message_and_writes_nothing(arguments, message):
    result = mbrl(*arguments.split())
    assert result.exit_code == 2 and message in result.stderr and "secret" not in result.stderr
    assert len(result.output.splitlines()) == 1 and not os.listdir()


def test_another_run_or_file_is_never_overwritten():
    finish(tiny_run())
    Path("mine").mkdir()
    Path("mine/config.yaml").write_text("seed: 5")
    before = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    for out, message in ("run", "holds another run"), ("mine", "would overwrite config.yaml"):
        result = mbrl("train", "sac", POINT, "--out", out)
        assert result.exit_code == 2 and message in result.stderr
    assert before == {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def test_a_dry_run_prints_only_the_config():
    result = mbrl(
        "train", "mbpo", "Hopper-v5", "--dry-run", "--set", "rollouts.length=[[0,1],[9,3]]"
    )
    assert result.exit_code == 0 and not os.listdir()
    assert (
        result.stdout.startswith("format: 1\n") and "length: [[0, 1.0], [9, 3.0]]" in result.stdout
    )


def test_a_failed_run_gets_status_1():
    result = mbrl("train", "sac", "toy_envs:Faulty", "--set", "env.kwargs={fault: nan, at: 3}")
    assert result.exit_code == 1 and "error: the environment returned a non-finite" in result.stderr


def test_list_names_every_algorithm():
    tables = [table.splitlines()[1:] for table in mbrl("list").stdout.split("\n\n")]
    names = [[line.split()[0] for line in table] for table in tables]
    assert names == [list(pipelines.ALGORITHMS), list(OFFLINE)]


def test_help_and_compare_do_not_import_torch():
    python(
        "-c",
        "import sys, pipelines.cli.commands, pipelines.reports.comparing; assert 'torch' not in sys.modules",
    )


@pytest.mark.full
def test_a_terminal_gets_a_progress_bar():
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "pipelines.cli", "train", "sac", POINT, *map(str, QUICK)]
    environment = child_environment(TERM="xterm", COLUMNS="100")
    subprocess.run(command, stdout=theirs, stderr=theirs, env=environment, check=True, timeout=120)
    screen = os.read(ours, 65536).decode()
    assert "━" in screen and "left" in screen and "30/30  return" in screen


def test_the_other_mbrl_distribution_is_noticed(monkeypatch):
    Path("mbrl-0.2.0.dist-info").mkdir()
    Path("mbrl-0.2.0.dist-info/METADATA").write_text("Name: mbrl\nVersion: 0.2.0\n")
    monkeypatch.syspath_prepend(Path.cwd())
    assert "MBRL-Lib 0.2.0" in mbrl("eval", ".").stderr


@pytest.mark.parametrize(
    "planted",
    [
        "id: planted:Point-v0",
        "id: planted:factory",
        "id: Pendulum-v1\n  wrappers: [{path: 'planted:Wrapper'}]",
        "id: Pendulum-v1\n  wrappers: [{path: 'gymnasium.wrappers:importlib.import_module'}]",
    ],
)
@pytest.mark.full
def test_somebody_elses_run_imports_nothing_without_trust(planted):
    finish(tiny_run(steps=20))
    Path("planted.py").write_text("open('imported', 'w')")
    Path("run/config.yaml").write_text(
        f"algorithm: sac\nseed: 0\neval_max_steps: 9\nenv:\n  {planted}\n"
    )
    refused = mbrl("eval", "run")
    assert refused.exit_code == 2 and "--trust" in refused.stderr
    assert mbrl("compare", "run").exit_code == 0 and pipelines.load_policy("run")([0.0]).shape == (
        1,
    )
    assert not Path("imported").exists()


def test_with_trust_the_users_environment_is_found_in_the_current_folder():
    Path("chatty.py").write_text(
        "import toy_envs\ndef make():\n    print('hello')\n    return toy_envs.Point()"
    )
    assert (
        "Running code from chatty:make"
        in mbrl("train", "sac", "chatty:make", *QUICK, "--out", "run").stderr
    )
    assert len(json.loads(mbrl("eval", "run", "--trust", "--json").stdout)["returns"]) == 10
