"""A model that remembers the last changes of the observation, and the last actions."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from helpers import finish, make_model, tiny_run, training_state

import pipelines
import world_models
from mbrl.compiler import Compiler
from mbrl.data.memory import History, HistoryReplay
from mbrl.data.transitions import Transitions
from mbrl.envs.spaces import Adapter
from mbrl.randomness import Streams
from pipelines.config.likeness import learning_settings
from pipelines.config.resolving import resolve, validate
from pipelines.runs.data import read_data
from world_models.planning.planner import Planner
from world_models.training import ModelTrainer
from world_models.transfer import copy_weights


def steps_between(obs, next_obs, ended):
    obs, next_obs = (np.float32(own)[:, None] for own in (obs, next_obs))
    return Transitions(
        obs, 0 * obs, 0 * obs[:, 0], next_obs, np.zeros(len(obs), bool), np.bool(ended)
    )


@pytest.mark.parametrize("at_once", [2, 8])
def test_each_environment_remembers_its_own_episode(at_once):
    # One goes 0 1 3 7 8. The other goes 10 20 50, and begins again with 100 200 600.
    steps = steps_between(
        [0, 10, 1, 20, 3, 100, 7, 200], [1, 20, 3, 50, 7, 200, 8, 600], [0, 0, 0, 1, 0, 0, 0, 0]
    )
    steps = steps._replace(action=np.arange(8, dtype=np.float32)[:, None])
    replay = HistoryReplay(History(1, 2, rest=(-1.0,)), 1, 100, streams=2)
    for start in range(0, 8, at_once):
        replay.add(Transitions(*(field[start : start + at_once] for field in steps)))
    stored = replay.since(0)
    assert stored.obs[::2, :3].tolist() == [[0, 0, 0], [1, 1, 0], [3, 2, 1], [7, 4, 2]]
    assert stored.obs[1::2, :3].tolist() == [[10, 0, 0], [20, 10, 0], [100, 0, 0], [200, 100, 0]]
    assert stored.obs[:, 3:].T.tolist() == [[0, 0, 1, 2, 3, 0, 5, 6], [0, 0, 0, 0, 1, 0, 3, 0]]
    assert stored.next_obs[3].tolist() == [50, 30, 10, 4, 2]
    imagined = replay.history.next_state_of(stored.obs, steps.action, steps.next_obs)
    assert imagined.tolist() == stored.next_obs.tolist()


def coasting(rng, episodes=200, length=8):
    """x′ = x + v + a, where the velocity v is the last change, and is not observed."""
    actions = rng.uniform(-1, 1, (episodes, length))
    path = np.pad(actions.cumsum(1).cumsum(1), ((0, 0), (1, 0))) + rng.normal(0, 5, (episodes, 1))
    steps = steps_between(
        path[:, :-1].ravel(),
        path[:, 1:].ravel(),
        np.tile(np.arange(length) == length - 1, episodes),
    )
    return steps._replace(
        action=np.float32(actions.reshape(-1, 1)), reward=-np.abs(steps.next_obs - steps.obs)[:, 0]
    )


@pytest.fixture(scope="module")
def fitted():
    return fitted_to(coasting(np.random.default_rng(0)), memory=1, action_memory=False)


@pytest.fixture(scope="module")
def late():
    """x′ = x + the action of two steps before. The reward is highest at x′ = 0."""
    rng = np.random.default_rng(0)
    actions = rng.uniform(-1, 1, (200, 8))
    path = np.pad(actions, ((0, 0), (3, 0)))[:, :9].cumsum(1) + rng.normal(size=(200, 1))
    steps = steps_between(path[:, :-1].ravel(), path[:, 1:].ravel(), np.arange(1600) % 8 == 7)
    action, reward = np.float32(actions.reshape(-1, 1)), -np.abs(steps.next_obs[:, 0])
    return fitted_to(steps._replace(action=action, reward=reward), memory=2, action_memory=True)


def fitted_to(steps, **settings):
    fit = {"first_steps": 600, "learning_rate": 1e-2, "batch_size": 64}
    model = make_model(fit=fit, **settings)
    ModelTrainer(model, Streams(0), Compiler()).fit(model.history.replay(steps), 0)
    return model


def test_a_late_action_is_remembered_wherever_the_model_is_used(late):
    earlier = [[1], [1]]
    assert late.predict([1], [0], earlier, [[0.5], [-1]]).next_obs == pytest.approx([1.5], abs=0.1)
    assert late.predict([1], [-0.5], earlier).next_obs == pytest.approx([0.5], abs=0.1)
    actions, path = [[0.5], [-1], [0], [0], [0]], [1, 1, 1, 1.5, 0.5, 0.5]
    for given in (1, 2, 4):
        simulated = late.simulate(np.c_[path[:given]], actions)[:, 0]
        assert (
            simulated == pytest.approx(path, abs=0.15) and list(simulated[:given]) == path[:given]
        )
    env = world_models.ModelEnv(late, sample=False, starts=[[1]])
    env.reset(seed=0)
    assert [env.step(action)[0].item() for action in actions] == pytest.approx(path[1:], abs=0.15)


def test_a_planner_does_not_send_again_what_is_under_way(late):
    policy = Planner(late, horizon=3, candidates=350, iterations=5)
    assert [policy([0.7]).item(), policy([0.7]).item()] == pytest.approx([-0.7, 0], abs=0.2)


def test_remembered_actions_keep_their_meaning_in_another_range(late):
    wider = make_model(reach=4, memory=2, action_memory=True)
    copy_weights(late, wider)
    given = [[1.0]], [[0.5], [-1], [0.2], [0]]
    np.testing.assert_allclose(wider.simulate(*given), late.simulate(*given), atol=1e-5)


def test_a_choice_is_remembered_one_hot():
    adapter = Adapter(gym.spaces.Box(0, 9, (1,)), gym.spaces.Discrete(3))
    state = History.of(adapter, 1).next_state_of(np.zeros(5, np.float32), [2], np.float32([4]))
    assert state.tolist() == [4, 4, 0, 0, 1]


@pytest.mark.parametrize(
    ("first", "actions"), [([], [[0]]), ([[0, 0]], [[0]]), ([[0]], [[0, 0]]), ([[0]] * 3, [[0]])]
)
def test_simulate_refuses_other_shapes(late, first, actions):
    with pytest.raises(pipelines.InputError, match="actions"):
        late.simulate(first, actions)


def test_a_stored_config_remembers_no_action_and_pools_unless_it_has_memory():
    for memory in (0, 1):
        settings = {"model.memory": memory, "model.action_memory": True}
        new = resolve("mbpo", "Hopper-v5", None, settings).model_dump(mode="json")
        old = new | {"model": {k: v for k, v in new["model"].items() if k != "action_memory"}}
        assert validate(old).model.action_memory == (not memory)
        assert (learning_settings(old) == learning_settings(new)) == (not memory)


def test_predict_takes_earlier_observations_and_without_them_starts_an_episode(fitted):
    assert fitted.predict([3], [0.5]).next_obs == pytest.approx([3.5], abs=0.1)
    assert fitted.predict([3], [0.5], [[9], [1]]).next_obs == pytest.approx([5.5], abs=0.1)
    both = fitted.predict([[3], [0]], [[0], [0]], earlier=[[[2], [2]]])
    assert both.next_obs == pytest.approx(np.array([[4], [-2]]), abs=0.1)


def test_the_model_as_an_environment_remembers_until_it_is_reset(fitted):
    env = world_models.ModelEnv(fitted, sample=False, starts=[[0]])
    for _ in range(2):
        env.reset(seed=0)
        path = [env.step([action])[0].item() for action in (1, 0, 0)]
        assert path == pytest.approx([1, 2, 3], abs=0.25)


def test_a_planner_brakes_a_motion_that_it_can_only_remember(fitted):
    policy = Planner(fitted, horizon=2, iterations=5)
    assert policy([0.0]) == pytest.approx([0], abs=0.2)
    assert policy([0.8]) == pytest.approx([-0.8], abs=0.2)
    policy.reset()
    assert policy([0.0]) == pytest.approx([0], abs=0.2)


def test_gradients_pass_through_the_memory(fitted, rng):
    state, first = torch.zeros(3, 2), torch.zeros(3, 1, requires_grad=True)
    for action in (first, torch.zeros(3, 1)):
        state = fitted.step(
            state, action, tuple(n[0] for n in fitted.step_noise(1, 3, rng))
        ).next_obs
    assert torch.autograd.grad(state[:, 0].sum(), first)[0].mean() == pytest.approx(2, abs=0.2)


def test_fit_explains_a_hidden_velocity_only_with_memory(rng):
    names = "observations", "actions", "rewards", "next_observations", "terminations", "truncations"
    np.savez("log.npz", **dict(zip(names, coasting(rng), strict=True)))
    small = {"model.hidden": [32], "model.termination": "never"}
    explained = [
        pipelines.fit("log.npz", out=f"model{m}", settings=small | {"model.memory": m})[
            "mean_explained"
        ]
        for m in (0, 1)
    ]
    assert explained[0] < 0.5 and explained[1] > 0.98
    assert pipelines.diagnose("model1")["by_depth"][4]["error_vs_no_change"] < 0.2


@pytest.mark.parametrize(
    "algorithm",
    ["dhmbpo", *(pytest.param(name, marks=pytest.mark.full) for name in ("ddppo", "mbpo", "pets"))],
)
def test_a_run_with_memory_resumes_and_can_be_used(algorithm):
    settings = {"model.memory": 2, "model.termination": "learned", "env.copies": 2}
    finish(tiny_run(algorithm, settings=settings, out="unbroken", steps=44))
    finish(tiny_run(algorithm, settings=settings, steps=30))
    finish(pipelines.resume("run", steps=44))
    assert training_state("run") == training_state("unbroken")
    observation = gym.make("toy_envs:Point-v0").reset(seed=0)[0]
    assert np.isfinite(pipelines.load_policy("run")(observation)).all()
    assert read_data("run").steps.obs.shape == (44, len(observation))
    assert len(pipelines.diagnose("run", steps=100, trust=True)["rmse"]) == len(observation) + 1


def test_a_users_learner_gets_the_presets_memory():
    own = {"learner.kind": "mbrl.learners:ValueGradient"}
    chosen = [
        pipelines.preset("dhmbpo", "Walker2d-v5", settings=s)
        for s in ({}, own, own | {"model.memory": 2})
    ]
    assert [config.model.memory for config in chosen] == [1, 1, 2]


def test_the_noise_scale_widens_imagined_steps_and_not_samples(rng):
    models = make_model(members=1), make_model(members=1, noise_scale=2.5)
    obs, noise = torch.zeros(50, 1), tuple(n[0] for n in models[0].step_noise(1, 50, rng))
    mean = models[0].mean_step(obs, obs).next_obs
    calm, wide = (model.step(obs, obs, noise).next_obs - mean for model in models)
    torch.testing.assert_close(wide, 2.5 * calm)
    samples = [model.sample(obs, obs, np.random.default_rng(0)).next_obs for model in models]
    np.testing.assert_array_equal(*samples)
