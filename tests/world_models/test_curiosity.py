import numpy as np
import pytest
import torch
from helpers import finish, fit_model, info, make_replay, tiny_run, training_state

import pipelines
from mbrl.compiler import Compiler
from mbrl.data.sources import ReplaySettings, Uniform
from mbrl.dynamics import Step
from mbrl.errors import InputError
from world_models import Data
from world_models.fitting.rare import with_rare_rewards
from world_models.rollouts.curiosity import (
    Curiosity,
    CuriositySettings,
    bonus_weight,
    novelty_logits,
)

UNPAID = {"env.wrappers": [{"path": "toy_envs:Unpaid"}], "curiosity": {}}


def test_novelty_by_hand():
    mean = torch.tensor([[1.0, 1, 3, 3], [-1, -1, -3, -3]])[..., None]
    log_variance = torch.tensor([0, 0, 0, 9.0]).clamp(min=1).log().view(1, 4, 1)
    # The last row's members differ as much as the third's, but only by their own noise.
    expected = [1 / 3.25, 1 / 3.25, 9 / 11.25, 1 / 3.25]
    assert novelty_logits(mean, log_variance, 2).sigmoid().tolist() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("paid", "ended", "weight"),
    [(0, False, 1), (0, True, 1), (100, True, 0), (1, False, 0.24), (5, False, 0)],
)
def test_the_bonus_fades_as_rewards_cease_to_be_rare(paid, ended, weight):
    rewards = 3.0 * (np.arange(100) < paid)
    assert bonus_weight(rewards, np.full(100, ended), 0.1) == pytest.approx(weight)


def test_the_bonus_is_highest_away_from_the_data(rng):
    obs, action = rng.uniform(-1, 1, (2, 500))
    replay = make_replay(obs, action, 0, obs + action + 0.05 * rng.normal(size=500))
    rule = Curiosity(CuriositySettings(), fit_model(replay, 200).model, Compiler(), rng)
    rule.calibrate(replay)
    for fit in range(3):
        rule.advance(Uniform(replay, ReplaySettings()), 100 * fit, 100 * fit + 100)
    obs = torch.tensor([[0.0], [-8], [8]])
    inside, *outside = rule.reward(obs, obs.sign(), Step(obs, torch.zeros(3), None)).tolist()
    assert 0 < inside < 0.5 < min(outside) <= 1


@pytest.mark.parametrize(("paid", "count"), [(0, 0), (2, 4), (10, 0)])
def test_only_rare_rewards_get_a_share_of_each_batch(rng, paid, count):
    zeros = np.zeros(100)
    data = Data(make_replay(zeros, zeros, np.arange(100) < paid, zeros), 0, 100)
    ((_, rows),) = with_rare_rewards([(1, np.full((3, 16), 50))], data, 0.25, rng)
    assert rows.shape == (3, 16) and ((rows < paid).sum(1) == count).all()


def test_a_dense_task_learns_exactly_as_without_either():
    def weights(out, settings):
        finish(run := tiny_run("dhmbpo", settings=settings, out=out, steps=44))
        return [*run.learner.parameters(), *run.model.parameters()]

    plain = weights("plain", {"curiosity": None, "model.fit.rare_share": 0})
    assert all(map(torch.equal, weights("usual", {}), plain))


@pytest.mark.parametrize("algorithm", ["dhmbpo", "mbsac", "mbpo", "pets"])
def test_a_curious_run_logs_its_weight_and_resumes_exactly(algorithm):
    flags = {"settings": UNPAID, "warmup": 96, "eval_every": 52, "checkpoint_every": 1000}
    *_, last = finish(run := tiny_run(algorithm, out="unbroken", steps=108, **flags))
    finish(tiny_run(algorithm, steps=104, **flags)), finish(pipelines.resume("run", steps=108))
    assert training_state("run") == training_state("unbroken")
    assert last.metrics["rollouts/curiosity"] == 1
    if algorithm == "pets":  # what is evaluated gets no bonus
        assert run.policy.network is run.model
    else:
        assert last.metrics["learner/q_high"] > 1 / (1 - run.config.learner.discount)


def test_curiosity_needs_a_model():
    with pytest.raises(InputError, match="curiosity needs real steps and a learned model"):
        tiny_run("sac", settings={"curiosity": {}})


@pytest.mark.parametrize("wrappers", [UNPAID["env.wrappers"], []])
def test_a_run_that_has_seen_no_reward_says_so(monkeypatch, wrappers):
    monkeypatch.setattr("pipelines.checks.progress._STEPS_WITHOUT_REWARD", 40)
    finish(tiny_run("sac", "Pendulum-v1", {"env.wrappers": wrappers}, steps=40))
    said = [notice["text"] for notice in info("run")["notices"] if notice["kind"] == "no_reward"]
    assert [text[:33] for text in said] == ["Every one of 40 steps has paid 0,"] * len(wrappers)
