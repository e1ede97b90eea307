import shutil
import threading
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from helpers import finish, info, mbrl, point_for, tiny_run, tiny_settings, training_state

import pipelines
from mbrl.compiler.tracing.compiled import _TRACING
from mbrl.envs.making import EnvSettings, make_env
from mbrl.errors import InputError
from mbrl.randomness import derive_seeds
from pipelines.config.algorithms import find_algorithm

OFF_POLICY = [name for name in pipelines.ALGORITHMS if "replay" in find_algorithm(name).needs]
STEP = {"obs": [0.5], "action": [0.1], "reward": 1.0, "next_obs": [0.6]}
STEP |= {"terminated": False, "truncated": False}


class Robot:
    def __init__(self, algorithm="sac"):
        self.algorithm, self.env = algorithm, make_env(EnvSettings(id=point_for(algorithm)))
        self.obs = self.env.reset(seed=derive_seeds(0, "environments", 1, 0)[0])[0]

    def open(self, out="run", **flags):
        flags = {"warmup": 20, "eval_every": 20, "checkpoint_every": 20, "compile": "off"} | flags
        spaces = self.env.observation_space, self.env.action_space
        settings = tiny_settings(self.algorithm)
        return pipelines.interactive(self.algorithm, *spaces, out=out, settings=settings, **flags)

    def drive(self, run, steps, learn=True):
        for _ in range(steps):
            action = run.act(self.obs)
            next_obs, reward, *flags, _ = self.env.step(action)
            run.tell(self.obs, action, reward, next_obs, *flags)
            self.obs = self.env.reset()[0] if any(flags) else next_obs
            if learn:
                run.learn()


def weights(run):
    return [*run.learner.parameters(), *(run.model.parameters() if run.model else ())]


@pytest.mark.parametrize("algorithm", OFF_POLICY)
def test_told_the_steps_of_a_task_it_learns_what_train_does(algorithm):
    robot = Robot(algorithm)
    with robot.open() as run:
        robot.drive(run, 32)
    ruled = run.config.learner.model_dump(include={"discount", "exploration"})
    untried = {f"learner.{name}": ruled[name] for name in ruled}  # `auto` takes them from a trial
    untried |= {"model.noise_scale": run.config.model.noise_scale} if run.model else {}
    finish(trained := tiny_run(algorithm, None, untried, out="trained", steps=32, compile="off"))
    assert weights(run) and all(map(torch.equal, weights(run), weights(trained)))


@pytest.mark.parametrize("algorithm", ["dhmbpo", "pets"])
def test_no_learned_step_is_lost_to_a_kill_and_the_resume_is_exact(algorithm):
    robot = Robot(algorithm)
    with robot.open("unbroken") as run:
        robot.drive(run, 50)
    robot = Robot(algorithm)
    with robot.open("first") as run:
        robot.drive(run, 33)
        shutil.copytree("first", "run")  # all that a kill would leave
    with Path("run/told.bin").open("ab") as journal:
        journal.write(b"torn")
    with pipelines.resume("run") as run:
        assert run.env_steps == 33
        robot.drive(run, 4)
        shutil.copytree("run", "again")
    with pipelines.resume("again") as run:
        robot.drive(run, 13)
    assert training_state("again") == training_state("unbroken") and info("again")["exact"]


def test_an_episode_is_cut_where_the_robot_is_elsewhere_after_a_resume():
    robot = Robot()
    with robot.open() as run:
        robot.drive(run, 3, learn=False)
    with pipelines.resume("run") as run:
        run.tell(**STEP), run.tell(**STEP), run.learn()
        assert run.replay.since(0).truncated.tolist() == [False, False, True, False, False]


@pytest.mark.parametrize(
    "bad",
    [
        {"obs": [0.5, 1]},
        {"next_obs": [np.nan]},
        {"next_obs": [1e300]},
        {"obs": None},
        {"action": [np.nan]},
        {"action": [7]},
        {"action": [0, 0]},
        {"reward": np.inf},
        {"reward": "1"},
        {"terminated": {}},
        {"truncated": 0.5},
    ],
)
def test_a_bad_step_is_refused_and_harms_nothing(bad):
    with Robot().open() as run:
        with pytest.raises(InputError, match=f"^{next(iter(bad))} "):
            run.tell(**STEP | bad)
        run.tell(**STEP), run.learn()
        assert run.env_steps == len(run.replay) == 1


@pytest.mark.tuned
def test_acting_goes_on_while_another_thread_traces_and_learns():
    robot = Robot("dhmbpo")
    with robot.open(compile="on") as run:
        robot.drive(run, 30, learn=False)
        learning = threading.Thread(target=run.learn)
        with _TRACING:  # which `learn` then waits for
            learning.start()
            robot.drive(run, 5, learn=False)
        while learning.is_alive():
            assert np.isfinite(run.act(robot.obs)).all()
            learning.join(0.02)
    assert run.env_steps == 35 and run.learner.updates
    assert info("run")["compile"] == {"mode": "on", "left_eager": []}


def test_it_is_an_ordinary_run_to_the_other_commands():
    for seed in 0, 1:
        robot = Robot("mbpo")
        with robot.open(f"runs/{seed}", seed=seed, sync=f"backup/{seed}") as run:
            robot.drive(run, 45)
    (group,) = pipelines.compare("runs")["groups"]
    assert (group["seeds"], group["steps"]) == (2, 40)  # the end of the last whole episode
    assert pipelines.load_policy("backup/1")([0.5]) == run.policy([0.5])
    assert len(pipelines.evaluate(run.path, env=point_for("mbpo"), episodes=1)["returns"]) == 1
    assert "act, tell and learn" in mbrl("resume", run.path).stderr
    with pytest.raises(InputError, match="is closed"):
        run.act([0.5])


def test_what_cannot_be_interactive_is_refused():
    box = gym.spaces.Box(-1, 1, (1,))
    for given, flags, message in (
        (("ppo", box, box), {}, "needs an off-policy algorithm"),
        (("dqn", box, box), {}, "does not take Box actions"),
        (("sac", box, 3), {}, "must be Gymnasium's"),
        (("sac", box, gym.spaces.Box(-np.inf, np.inf)), {}, "bound"),
        (("sac", box, box), {"steps": 5}, "steps has no effect"),
    ):
        with pytest.raises(InputError, match=message):
            pipelines.interactive(*given, out="run", **flags)
    assert not Path("run").exists()
