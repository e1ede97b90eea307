import gymnasium as gym
import numpy as np
import pytest
import torch
from helpers import fit_model, make_model, make_replay

from mbrl.envs.adapted import Adapted
from mbrl.envs.making import EnvSettings, make_env
from world_models.known_tasks import known_rule, observation_limits
from world_models.termination import Classifier, build_rule

WITH_ROOT = {"exclude_current_positions_from_observation": False}


def stock(env_id, **kwargs):
    settings = EnvSettings(id=env_id, kwargs=kwargs)
    return Adapted(make_env(settings), settings)


def rule_of(env):
    rule = build_rule(known_rule(env.env), env.adapter.obs_size, 0, None)
    return lambda next_obs: rule(None, None, torch.tensor(np.array(next_obs))).numpy()


@pytest.mark.parametrize(
    ("env_id", "options", "steps"),
    [
        *[
            (f"{name}-v5", {}, 5000)
            for name in ("Hopper", "Walker2d", "Ant", "Humanoid", "InvertedPendulum", "InvertedDoublePendulum")
        ],
        ("Hopper-v5", WITH_ROOT | {"healthy_z_range": [1.2, 2], "healthy_angle_range": [-0.5, 0.1]}, 500),
        ("Hopper-v5", {"healthy_state_range": [-2, 3]}, 500),
        ("Hopper-v4", {}, 500),
        ("Walker2d-v5", WITH_ROOT | {"healthy_angle_range": [-0.3, 0.2]}, 500),
        ("Ant-v5", WITH_ROOT | {"healthy_z_range": [0.5, 0.9]}, 500),
        ("Humanoid-v5", WITH_ROOT | {"healthy_z_range": [1.2, 2]}, 300),
    ],
)  # fmt: skip
def test_a_rule_equals_the_environments_flag(rng, env_id, options, steps):
    env, states, flags = stock(env_id, **options), [], []
    env.reset(seed=0)
    for action in rng.uniform(-1, 1, (steps, env.adapter.action_size)):
        obs, _, terminated, truncated, _ = env.step(action)
        states.append(obs)
        flags.append(terminated)
        if terminated or truncated:
            env.reset()
    assert any(flags) and rule_of(env)(states).tolist() == flags
    low, high = observation_limits(env)
    assert (low <= np.min(states, 0)).all() and (np.max(states, 0) <= high).all()
    broken = np.tile(states[0], (2, 1))
    broken[:, -1] = np.nan, np.inf
    assert rule_of(env)(broken).all()


def test_hopper_ends_at_a_runaway_velocity_in_either_direction():
    states = np.zeros((3, 11), np.float32)
    states[:, 0], states[:, 7] = 1.25, [0, -150, 150]
    assert rule_of(stock("Hopper-v5"))(states).tolist() == [False, True, True]


def test_walkers_velocities_are_known_to_be_clipped():
    assert observation_limits(stock("Walker2d-v5"))[1].tolist() == [np.inf] * 8 + [10] * 9


@pytest.mark.parametrize(
    ("env_id", "options"),
    [
        ("HalfCheetah-v5", {}),
        ("Pendulum-v1", {}),
        ("Hopper-v5", {"terminate_when_unhealthy": False}),
        pytest.param("shimmy:dm_control/cheetah-run-v0", {}, marks=pytest.mark.full),
    ],
)
def test_tasks_that_never_end_say_so(env_id, options):
    assert known_rule(stock(env_id, **options).env) == {"kind": "never"}


def test_unknown_never_means_never_ends():
    assert known_rule(stock("MountainCarContinuous-v0").env) is None
    assert known_rule(gym.wrappers.NormalizeObservation(stock("Hopper-v5").env)) is None
    assert isinstance(make_model(termination="auto", rule=None).termination, Classifier)


@pytest.mark.parametrize("edge", [2.0, np.inf])
def test_the_classifier_learns_a_rare_ending_and_invents_none(rng, edge):
    obs, action = rng.normal(size=(2, 4000))
    next_obs = obs + 0.1 * action
    ended = next_obs > edge
    replay = make_replay(obs[:2000], action[:2000], 0, next_obs[:2000], ended[:2000])
    classifier = fit_model(replay, steps=1, termination="learned").model.termination
    fresh = (
        torch.tensor(field[2000:, None], dtype=torch.float32) for field in (obs, action, next_obs)
    )
    assert (classifier(*fresh).numpy() != ended[2000:]).sum() <= 0.15 * ended[2000:].sum()
