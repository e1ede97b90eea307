import gymnasium as gym
import numpy as np
import pytest
from helpers import ROOT, finish, info, make_model, tiny_run

import pipelines
from mbrl.errors import InputError
from pipelines.config import yaml_files
from world_models.traits import clipped_share, pace_of


def ruled(config):
    return config.learner.discount, config.model.memory, config.model.noise_scale


@pytest.mark.parametrize(
    ("task", "settings", "expected"),
    [
        ("Hopper-v5", {}, (0.995, 0, 1.25)),
        ("Walker2d-v5", {}, (0.995, 1, 1.25)),
        ("Swimmer-v5", {}, (0.998, 0, 1)),
        ("Swimmer-v5", {"env.action_repeat": 4}, (0.992, 0, 1)),
        ("HalfCheetah-v5", {}, (0.995, 0, 1)),
        ("Reacher-v5", {}, (0.96, 0, 1)),
        ("Hopper-v5", {"env.kwargs.terminate_when_unhealthy": False}, (0.998, 0, 1)),
        ("Walker2d-v5", {"model.memory": 3, "learner.discount": 0.9}, (0.9, 3, 1.25)),
        pytest.param("shimmy:dm_control/walker-run-v0", {}, (0.995, 0, 1), marks=pytest.mark.full),
    ],
)
def test_settings_follow_the_task(task, settings, expected):
    assert ruled(pipelines.preset("dhmbpo", task, settings=settings)) == expected


@pytest.mark.parametrize(
    ("algorithm", "task", "noise"),
    [
        ("dhmbpo", "Walker2d-v5", "pink"),
        ("dhmbpo", "HalfCheetah-v5", "gaussian"),
        ("td3", "Pendulum-v1", "pink"),
    ],
)
def test_a_slow_task_gets_noise_that_lasts(algorithm, task, noise):
    settings = {} if algorithm == "dhmbpo" else {"learner.exploration": "auto"}
    assert pipelines.preset(algorithm, task, settings=settings).learner.exploration == noise


def test_the_pace_is_a_mean_over_the_entries_that_move():
    seen, changes = np.array([[[2, 1, 5], [-2, -1, 5]], [[1, 2, 0], [-1, -2, 0]]])
    assert pace_of(seen, changes) == (0.5 + 2) / 2
    assert pace_of(seen[:, 2:], changes[:, 2:]) == 1


class Rig(gym.Env):
    """Has no name, no `TimeLimit` and no known rule. Its sensor may saturate."""

    action_space = gym.spaces.Box(-1, 1, (1,))
    observation_space = gym.spaces.Box(-1, 1, (1,))

    def __init__(self, gain=0.5, falls=False):
        self.gain, self.falls, self.t = gain, falls, 0

    def reset(self, **options):
        self.t = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.t += 1
        return (self.gain * action).clip(-1, 1), 0.0, self.falls and self.t == 9, self.t == 100, {}


@pytest.mark.parametrize(
    ("options", "expected"),
    [({}, (0.98, 0, 1)), ({"gain": 3}, (0.98, 1, 1)), ({"falls": True}, (0.995, 0, 1.25))],
)
def test_a_task_of_ones_own_is_tried_and_the_outcome_is_stored(options, expected):
    finish(run := tiny_run("dhmbpo", lambda: Rig(**options), steps=4))
    stored = info("run")["config"]
    assert ruled(run.config) == expected and run.model.memory == expected[1]
    assert (stored["learner"]["discount"], stored["model"]["noise_scale"]) == expected[::2]


def test_the_only_instance_takes_no_trial_steps(monkeypatch):
    monkeypatch.setattr(Rig, "step", lambda *_: pytest.fail("it was stepped"))
    with tiny_run("dhmbpo", Rig, {"env.single_instance": True}) as run:
        assert ruled(run.config) == (0.995, 0, 1.25)


def test_flags_and_values_beyond_a_placeholder_are_not_clipped():
    seen = np.float32([[0, 0.5, 0.5], [1, 0.1, 7], [1, 0.7, 9], [0, 0.2, -3]])
    assert clipped_share(seen, (np.array([0, 0.1, 0]), np.ones(3))) == 0.25


def test_auto_is_refused_where_no_run_chooses():
    with pytest.raises(InputError, match="noise_scale needs a number here"):
        make_model(noise_scale="auto")


def test_dhmbpo_names_no_mujoco_task():
    exceptions = yaml_files.read(ROOT / "configs/presets/dhmbpo.yaml")["fast"]["exceptions"]
    assert [exception["tasks"] for exception in exceptions] == [["Pendulum-v*"]]
