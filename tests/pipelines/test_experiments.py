import os
import signal
import subprocess
import sys
import time
import uuid
from contextlib import ExitStack, suppress
from pathlib import Path

import fsspec
import psutil
import pytest
import torch
from helpers import (
    POINT,
    child_environment,
    finish,
    info,
    mbrl,
    records,
    tiny_settings,
    training_state,
)
from s3_server import s3_server

import pipelines
from mbrl.errors import InputError
from pipelines import ray_session
from pipelines.config import yaml_files
from pipelines.experiments import plan, pool
from pipelines.experiments.board import Board
from pipelines.experiments.store import Store
from pipelines.experiments.trials import gpu_share

TINY = tiny_settings("sac") | {
    "steps": 60,
    "warmup": 20,
    "eval_every": 20,
    "eval_episodes": 1,
    "checkpoint_every": 20,
}


def experiment(settings=None, **fields):
    content = {
        "algorithms": ["sac"],
        "tasks": [POINT],
        "settings": TINY | (settings or {}),
    } | fields
    Path("study.yaml").write_text(yaml_files.dump(content))
    return "study.yaml"


def alone(seed=0, task=POINT, **settings):
    finish(pipelines.build("sac", task, settings=TINY | settings, seed=seed, out=f"alone{seed}"))
    return f"alone{seed}"


def test_named_methods_reach_folders_and_reports():
    methods = {
        "Ours ($γ$/2)": {"algorithm": "sac", "settings": {"learner.discount": 0.5, "steps": 20}},
        "Baseline": {"algorithm": "sac"},
    }
    override = {"methods": ["Ours ($γ$/2)"], "settings": {"steps": 40}}
    file = experiment(methods=methods, overrides=[override])
    jobs = [job for (job,) in plan.expand(plan.read_experiment(Path(file)))]
    assert [(j.name, j.config.learner.discount, j.config.steps) for j in jobs] == [
        ("Point-v0/sac-seed0", 0.99, 60),
        ("Point-v0/Ours_γ_2-seed0", 0.5, 40),
        ("Point-v0/Baseline-seed0", 0.99, 60),
    ]
    for job in jobs:
        with Store("out").running(job) as run:
            next(run)
        finish(pipelines.resume(run.path))
    assert [g["label"] for g in pipelines.compare("out")["groups"]] == [*sorted(methods), "sac"]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"algorithms": []}, "give algorithms or methods"),
        ({"methods": {"SAC": {"algorithm": "sac"}}}, "'sac' and 'SAC' would share"),
        ({"methods": {"a\nb": {"algorithm": "sac"}}}, "printable"),
        ({"methods": {"A": {"algorithm": "sax"}}}, "nearest valid name is 'sac'"),
        ({"methods": {"A": {"algorithm": "sac", "settings": {"seed": 1}}}}, "under 'seeds'"),
        ({"overrides": [{"methods": ["A"]}]}, "unknown method 'A'"),
        (
            {"methods": {"A": {"algorithm": "sac", "settings": {"warmup": 9}}}, "grid": {"warmup": [1]}},
            "A sets warmup",
        ),
    ],
)  # fmt: skip
def test_a_bad_method_is_refused(fields, message):
    with pytest.raises(InputError, match=message):
        pipelines.run_experiment(experiment(**fields), dry_run=True)


def test_a_dry_run_lists_the_product_with_overrides():
    file = experiment(
        algorithms=["sac", "td3"],
        tasks=[POINT, "Pendulum-v1"],
        seeds=2,
        grid={"learner.discount": [0.5, 0.9]},
        overrides=[
            {
                "algorithms": ["td3"],
                "tasks": ["Pend*"],
                "settings": {"steps": 80},
                "grid": {"replay.n_step": [1, 3]},
            }
        ],
    )
    runs = pipelines.run_experiment(file, dry_run=True)["runs"]
    assert len({run["name"] for run in runs}) == 20 and sum(run["steps"] == 80 for run in runs) == 8
    assert mbrl("run", file, "--dry-run").stdout.count("waiting") == 21 and os.listdir() == [file]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"algorithms": ["sac", "mbp"]}, "nearest valid name is 'mbpo'"),
        ({"tasks": [POINT, "Hoper-v5"]}, "nearest valid name is 'Hopper-v5'"),
        ({"tasks": [POINT, "CartPole-v1"]}, "does not take Discrete"),
        ({"seed": 3}, "nearest valid name is 'seeds'"),
        ({"seeds": [1, 1]}, "twice"),
        ({"seeds": 10**12}, "at most 10,000"),
        ({"grid": {"learner.discount": [0.5, 7]}}, "learner.discount"),
        ({"grid": {"learner.discount": [0.5, 0.5]}}, "twice"),
        ({"grid": {f"key{i}": list(range(10)) for i in range(12)}}, "1,000,000,000,000 runs"),
        ({"overrides": [{"tasks": ["Ant-*"]}]}, "matches no"),
        ({"resources": {"gpus": 1}}, "needs --ray"),
        ({"search": {"space": {"learner.discount": {"uniform": [0.5, 2]}}}}, "learner.discount"),
        ({"search": {"space": {"warmup": {}}}}, "give one of"),
    ],
)
def test_a_mistake_anywhere_is_reported_before_any_run(fields, message):
    result = mbrl("run", experiment(**fields))
    assert (
        result.exit_code == 2 and message in result.stderr and len(result.output.splitlines()) == 1
    )
    assert os.listdir() == ["study.yaml"]


@pytest.mark.full
def test_one_failure_stops_no_other_run_and_a_repeat_finishes_the_rest():
    fault = {"tasks": ["toy_envs:Faulty"], "settings": {"env.kwargs": {"fault": "raise", "at": 45}}}
    file = experiment(tasks=["toy_envs:Faulty", POINT], overrides=[fault])
    first = mbrl("run", file, "--workers", 1)
    assert (
        first.exit_code == 1 and "Faulty/sac-seed0 failed: the environment failed" in first.stdout
    )
    done = Path("runs/study/Point-v0/sac-seed0/run.json")
    written = done.stat().st_mtime_ns
    Path("cured").touch()
    assert mbrl("run", file).exit_code == 0 and done.stat().st_mtime_ns == written
    assert training_state("runs/study/Faulty/sac-seed0") == training_state(
        alone(task="toy_envs:Point")
    )
    Path("alone0").rename("unwrapped")
    assert training_state(done.parent) == training_state(alone())
    changed = mbrl("run", experiment({"warmup": 30}))
    assert changed.exit_code == 2 and "holds a run with warmup=20, not 30" in changed.stderr
    assert (
        pipelines.run_experiment(experiment({"steps": 80}), dry_run=True)["runs"][0]["state"]
        == "interrupted"
    )


def in_this_process(monkeypatch):
    """The pool, without the seconds that each of its processes takes to start."""

    def run_all(jobs, board, workers):
        for job in jobs:
            with board.store.running(job) as run:
                list(run)

    monkeypatch.setattr(pool, "run_in_pool", run_all)


def test_a_repeat_applies_new_logging_and_syncing(monkeypatch):
    in_this_process(monkeypatch)
    pipelines.run_experiment(experiment())
    later = {"steps": 80, "sync": "backup", "eval_every": 10, "wandb": "off", "keep_checkpoints": 1}
    pipelines.run_experiment(experiment(later))
    run, backup = "runs/study/Point-v0/sac-seed0", "backup/Point-v0/sac-seed0"
    assert [record["env_steps"] for record in records(backup)] == [20, 40, 60, 70, 80]
    assert len(list(Path(run).glob("checkpoints/step-*"))) == 1 and info(run)["exact"]
    pipelines.run_experiment(experiment(later | {"sync": "second"}))  # finished, and not yet there
    assert training_state("second/Point-v0/sac-seed0") == training_state(run)
    written = Path(run, "run.json").stat().st_mtime_ns
    pipelines.run_experiment(experiment(later | {"sync": "second"}))
    assert Path(run, "run.json").stat().st_mtime_ns == written


@pytest.mark.full
def test_a_repeat_turns_tensorboard_on(monkeypatch):
    in_this_process(monkeypatch)
    pipelines.run_experiment(experiment())
    pipelines.run_experiment(experiment({"steps": 80, "tensorboard": True}))
    assert list(Path("runs/study").rglob("events.out.tfevents*"))


def test_damaged_files_in_one_run_do_not_stop_the_experiment(monkeypatch, caplog):
    in_this_process(monkeypatch)
    pipelines.run_experiment(experiment(seeds=2))
    first, second = sorted(Path("runs/study/Point-v0").iterdir())
    (first / "metrics.jsonl").write_bytes(b"\n\0\0\0\n" + (first / "metrics.jsonl").read_bytes())
    (second / "run.json").write_bytes(b"\0" * 50)
    result = pipelines.run_experiment(experiment({"steps": 80}, seeds=2))
    assert [run["state"] for run in result["runs"]] == ["finished"] * 2
    assert "Skipped line 1 and 1 more" in caplog.text and len(records(first)) == 4


@pytest.mark.parametrize("lost", ["checkpoints", "everything after the log"])
def test_a_remote_run_without_checkpoints_is_never_erased(monkeypatch, lost):
    in_this_process(monkeypatch)
    out = f"memory://{uuid.uuid4().hex}"
    pipelines.run_experiment(experiment(), out=out)
    files = fsspec.get_mapper(f"{out}/Point-v0/sac-seed0")
    for name in [n for n in files if n.startswith("checkpoints") or ("/" in n and "log" in lost)]:
        del files[name]
    before = dict(files)
    if lost == "checkpoints":
        with pytest.raises(InputError, match="no checkpoint that verifies"):
            pipelines.run_experiment(experiment({"steps": 80}), out=out)
        assert dict(files) == before
    else:  # as if its first upload had been cut short
        result = pipelines.run_experiment(experiment({"steps": 80}), out=out)
        assert result["runs"][0]["state"] == "finished"
        assert set(before.values()) <= set(files.values())


@pytest.mark.full
def test_workers_save_and_end_with_their_parent():
    file = experiment({"steps": 10**6, "compile": "off", "checkpoint_every": 10**6})
    command = [sys.executable, "-m", "pipelines.cli", "run", file]
    with subprocess.Popen(
        command, env=child_environment(), stdout=subprocess.PIPE, text=True
    ) as process:
        next(line for line in process.stdout if "running" in line and "–" not in line)
        _, worker = psutil.Process(process.pid).children(recursive=True)
        process.kill()
    try:
        (job,) = plan.expand(plan.read_experiment(Path(file)))[0]
        with Store("runs/study").running(job) as run:  # as a repeat would, at once
            assert run.env_steps >= 20
    finally:
        with suppress(psutil.NoSuchProcess):
            worker.kill()


@pytest.mark.parametrize(
    ("program", "cause"),
    [
        ("echo usage >&2; exit 2", "its process ended with status 2: usage"),
        ("kill -9 $$", "its process was stopped by signal 9"),
        ("exit 143", "its process was stopped by signal 15"),
    ],
)
def test_a_workers_end_is_described_as_it_was(monkeypatch, program, cause):
    stand_in_for_python(monkeypatch, program)
    assert pipelines.run_experiment(experiment())["runs"][0]["error"] == cause


def test_runs_share_their_imports_and_one_that_is_killed_harms_no_other():
    file = experiment({"env.wrappers": [{"path": "toy_envs:Fatal"}]}, seeds=3)
    errors = [run["error"] for run in pipelines.run_experiment(file, workers=1)["runs"]]
    assert errors == ["its process was stopped by signal 9", None, None]
    own, parents = zip(
        *(path.name.split("-")[1:] for path in Path().glob("stepped-*")), strict=True
    )
    assert len(set(own)) == 3 and len(set(parents)) == 1 and parents[0] != str(os.getpid())


def stand_in_for_python(monkeypatch, program):
    Path("python").write_text(f"#!/bin/sh\n{program}\n")
    Path("python").chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(Path("python").absolute()))


@pytest.mark.parametrize(("visible", "expected"), [(None, "0101"), ("5, 7", "5757")])
def test_parallel_runs_spread_over_the_gpus(monkeypatch, visible, expected):
    stand_in_for_python(monkeypatch, "echo $CUDA_VISIBLE_DEVICES >&2; exit 1")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if visible:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    (jobs,) = plan.expand(plan.read_experiment(Path(experiment(seeds=4))))
    pool.run_in_pool(jobs, board := Board(jobs, Store("out"), None), 4)
    assert "".join(board.errors[job.name] for job in jobs) == expected


@pytest.mark.full
def test_a_signal_saves_the_running_and_starts_no_more():
    file = experiment({"steps": 10**6, "compile": "off"}, seeds=2)
    command = [sys.executable, "-m", "pipelines.cli", "run", file, "--workers", "1"]
    with subprocess.Popen(
        command, env=child_environment(), stdout=subprocess.PIPE, text=True
    ) as process:
        next(line for line in process.stdout if "running" in line and "–" not in line)
        process.terminate()
    assert process.returncode == 128 + signal.SIGTERM
    (run,) = Path("runs/study/Point-v0").iterdir()
    assert info(run)["status"] == "interrupted"


@pytest.mark.full
def test_runs_share_one_built_library(monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path("cache").absolute()))
    libraries = []
    for seeds, rate in (1, 0.01), (2, 0.02):
        file = experiment(
            {"compile": "on", "learner.actor_rate": rate}, algorithms=["ddpg"], seeds=[seeds]
        )
        assert pipelines.run_experiment(file)["runs"][0]["state"] == "finished"
        libraries.append({path: path.stat().st_mtime_ns for path in Path("cache").rglob("*.so")})
    assert libraries[0] and libraries[0] == libraries[1]


@pytest.mark.full
@pytest.mark.parametrize("place", ["folder", "s3"])
def test_trials_of_a_killed_node_go_on_elsewhere_and_end_as_if_alone(place, tmp_path, monkeypatch):
    import fsspec.config

    task, out, killed = "toy_envs:Gated", str(tmp_path / "out"), []
    gate = {"env.kwargs": {"gate": str(tmp_path / "open")}}
    with ExitStack() as stack:
        if place == "s3":
            bucket, access = stack.enter_context(s3_server(tmp_path / "s3"))
            for name, value in access.items():
                monkeypatch.setenv(name, value)
            monkeypatch.setitem(
                fsspec.config.conf, "s3", {"endpoint_url": access["FSSPEC_S3_ENDPOINT_URL"]}
            )
            out = f"{bucket}/study"
        with ray_session.staying_local():
            from ray.cluster_utils import Cluster

            node = {"num_cpus": 1, "object_store_memory": 10**8}
            cluster = Cluster(
                initialize_head=True, head_node_args=node | {"include_dashboard": False}
            )
            stack.callback(cluster.shutdown)
            doomed = cluster.add_node(**node)

        def kill_once_both_wait(statuses):
            if not killed and len(list(tmp_path.glob("open.*"))) == 2:
                time.sleep(3)  # for the uploads
                (raylet,) = doomed.all_processes["raylet"]
                workers = psutil.Process(raylet.process.pid).children(recursive=True)
                cluster.remove_node(doomed, allow_graceful=False)
                for worker in workers:  # left alone, one outlives its raylet and ends its run
                    with suppress(psutil.NoSuchProcess):
                        worker.kill()
                killed.append((tmp_path / "open").touch())

        file = experiment(gate, tasks=[task], seeds=2)
        result = pipelines.run_experiment(
            file, out=out, ray=cluster.address, progress=kill_once_both_wait
        )
        assert killed and [run["state"] for run in result["runs"]] == ["finished"] * 2
        if place == "s3":
            fsspec.filesystem("s3").get(f"{out}/Gated", "out/Gated", recursive=True)
    assert len(list(tmp_path.glob("open.*"))) == 3  # one run had two processes
    for seed in (0, 1):
        ours, expected = f"out/Gated/sac-seed{seed}", alone(seed, task, **gate)
        assert records(ours) == records(expected) and training_state(ours) == training_state(
            expected
        )


@pytest.mark.full
def test_a_search_stops_poor_trials_and_writes_a_winner_that_trains():
    learns = {
        "steps": 300,
        "warmup": 100,
        "eval_every": 100,
        "checkpoint_every": 300,
        "eval_episodes": 5,
        "replay.updates_per_step": 1,
    }
    learns |= {
        "learner.critic_rate": 0.02,
        "learner.discount": 0.5,
        "learner.policy_averaging": 1,
        "replay.batch_size": 32,
    }
    space = {
        "learner.actor_rate": {"choice": [0, 0.02]},
        "learner.target_rate": {"log_uniform": [0.05, 0.1]},
    }
    file = experiment(
        learns,
        seeds=[100, 101],
        search={"space": space, "trials": 5, "grace_steps": 200, "reduction_factor": 2},
    )
    result = pipelines.run_experiment(file, workers=1)
    states = [run["state"] for run in result["runs"]]
    assert len(states) == 10 and set(states) == {"finished", "interrupted"}
    assert result["best"]["settings"]["learner.actor_rate"] == 0.02
    again = [
        finish(pipelines.build("sac", POINT, config=result["best"]["config"], seed=seed))[-1]
        for seed in (100, 101)
    ]
    assert sum(report.metrics["eval/return"] for report in again) / 2 == result["best"]["return"]


@pytest.mark.parametrize(
    ("gpus", "trials", "share"), [(0, 4, 0), (4, 2, 1), (2, 3, 0.5), (1, 3, 0.3333)]
)
def test_local_trials_reserve_shares_that_all_fit(gpus, trials, share):
    assert gpu_share(gpus, trials) == share


@pytest.mark.full
@pytest.mark.parametrize("name", ["SIGINT", "SIGUSR2"])
def test_an_interrupted_search_saves_and_names_no_winner(name):
    endless = {"steps": 10**6, "checkpoint_every": 10**6, "eval_every": 200, "compile": "off"}
    file = experiment(endless, search={"space": {"learner.discount": {"uniform": [0.5, 0.9]}}})
    command = [sys.executable, "-m", "pipelines.cli", "run", file, "--workers", "1"]
    with subprocess.Popen(
        command, env=child_environment(), stdout=subprocess.PIPE, text=True
    ) as process:
        next(line for line in process.stdout if "running" in line and "–" not in line)
        process.send_signal(getattr(signal, name))
        process.stdout.read()
    assert process.returncode == 128 + getattr(signal, name)
    run = max(map(info, Path("runs/study/Point-v0").iterdir()), key=lambda run: run["saved_at"])
    assert run["status"] == "interrupted" and run["saved_at"] >= 200
    assert not Path("runs/study/best.yaml").exists()
