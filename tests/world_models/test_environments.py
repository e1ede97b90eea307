import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from helpers import fit_model, make_replay

from world_models import ModelEnv, ModelVectorEnv


@pytest.fixture(scope="module")
def model():
    """Of the point task. Every fourth recorded step begins an episode."""
    obs, action = np.random.default_rng(0).uniform([-1.5, -1], [1.5, 1], (400, 2)).T
    reached, ends = obs + 0.5 * action, np.arange(400) % 4 == 3
    replay = make_replay(obs, action, 1 - np.abs(reached) / 2, reached, truncated=ends)
    model = fit_model(replay, termination="toy_envs:left_the_track").model
    assert model.starts[:, 0] == pytest.approx(obs[::4])
    return model


@pytest.mark.filterwarnings("ignore:.*(infinity|not having a spec)")
def test_gymnasiums_checker_passes(model):
    check_env(ModelEnv(model))


def test_copies_end_and_restart_one_by_one(model):
    envs = ModelVectorEnv(model, 2, max_episode_steps=3, sample=False, starts=[[1.2]])
    envs.reset(seed=0)
    obs, reward, terminated, truncated = (
        np.array(field)
        for field in list(
            zip(*(envs.step(np.array([[5.0], [0.0]])) for _ in range(4)), strict=True)
        )[:4]
    )
    assert pytest.approx(np.array([[1.7, 2.2, 1.2, 1.7], [1.2] * 4]), abs=0.1) == obs[..., 0].T
    assert np.argwhere(terminated).tolist() == [[1, 0]] and np.argwhere(truncated).tolist() == [
        [2, 1]
    ]
    assert np.argwhere(reward == 0).tolist() == [[2, 0], [3, 1]]


@pytest.mark.full
def test_stable_baselines3_learns_in_the_model(model):
    from stable_baselines3 import PPO

    env = ModelEnv(model, max_episode_steps=10)
    agent = PPO(
        "MlpPolicy", env, n_steps=256, gamma=0.7, learning_rate=3e-3, seed=0, device="cpu"
    ).learn(2048)
    left, right = agent.predict(np.array([[-1.0], [1.0]]), deterministic=True)[0]
    assert left > 0.5 and right < -0.5
