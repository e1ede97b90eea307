import numpy as np
import pytest
import torch
from helpers import Exact, finish, make_model, mbrl, tiny_run, training_state

import pipelines
from world_models.planning.planner import PlanningPolicy
from world_models.planning.searches import CEM, ICEM, MPPI, SEARCHES, coloured_noise

GOAL = np.array([[0.6, -0.3], [0.2, 0.1], [-0.4, 0.5]])


@pytest.mark.parametrize("kind", SEARCHES.values())
def test_a_search_finds_the_best_plan_in_bounds_and_avoids_minus_infinity(rng, kind):
    def score(plans):
        assert np.abs(plans).max() <= 1
        return np.where(plans[:, 0, 0] < 0, -np.inf, -20 * np.square(plans - GOAL).sum((1, 2)))

    settings = {"noise_scale": 0.3} if kind is MPPI else {}
    action, memory = kind(horizon=3, candidates=500, iterations=10, **settings).search(
        score, {}, 2, rng
    )
    assert action == pytest.approx(GOAL[0], abs=0.08) and memory["mean"][:2] == pytest.approx(
        GOAL[1:], abs=0.08
    )
    assert (memory["mean"][2] == (memory["mean"][1] if kind is MPPI else 0)).all()
    assert np.isfinite(
        kind(horizon=3).search(lambda plans: np.full(len(plans), -np.inf), {}, 2, rng)[0]
    ).all()


def test_elites_move_the_distribution_by_hand():
    search, samples = CEM(candidates=4, elite_share=0.5, momentum=0.25), np.array([0.0, 1, 3, 9])
    mean, variance, _ = search.refit(np.array(6.0), np.array(5.0), samples, np.array([0, 7, 8, 1]))
    assert (mean, variance) == (3, 2)


def test_icem_shrinks_its_population_and_reuses_elites(rng):
    sizes, search = [], ICEM(horizon=2, candidates=100, iterations=4, shrinkage=2)
    memory = {}
    for _ in range(2):
        _, memory = search.search(
            lambda plans: (sizes.append(len(plans)), plans[:, 0, 0])[1], memory, 1, rng
        )
    assert sizes == [100, 53, 28, 21, 103, 53, 28, 21]


def test_mppi_smooths_from_the_executed_action(rng):
    search = MPPI(horizon=2, iterations=1, noise_scale=1e-9, responsiveness=0.75)
    action, memory = search.search(
        lambda plans: np.zeros(len(plans)), {"executed": np.ones(1)}, 1, rng
    )
    assert (action.item(), memory["mean"][0].item()) == pytest.approx((1 / 4, 1 / 16))


def test_coloured_noise_has_unit_variance_and_its_spectrum(rng):
    noise = coloured_noise(rng, (20_000, 16, 1), 2)[..., 0]
    power = np.square(np.abs(np.fft.rfft(noise))).mean(0)
    assert noise.var(0) == pytest.approx(1, abs=0.05) and power[1] / power[4] == pytest.approx(
        16, rel=0.05
    )


def test_a_score_counts_the_terminating_step_and_nothing_later(rng):
    model = Exact(
        lambda obs, action: (
            obs + action,
            torch.where(action < 0, torch.nan, 1 + obs),
            obs + action > 1,
        )
    )
    model.adapter = make_model().adapter
    plans = np.array([[0, 0, 0], [1, 1, -1], [0, -1, 0]], float)[..., None]
    scores = PlanningPolicy(model, CEM(discount=0.5, particles=2)).score(
        np.zeros(1, np.float32), plans, rng
    )
    assert scores.tolist() == [1.75, 2, -np.inf]


@pytest.mark.parametrize("kind", ["icem", "mppi"])
def test_a_planner_resumes_exactly_and_is_stored_whole(kind):
    settings = {"learner.kind": kind, "env.copies": 2}
    unbroken = tiny_run("pets", settings=settings, out="unbroken", eval_every=60)
    finish(unbroken), finish(tiny_run("pets", settings=settings, steps=46))
    finish(pipelines.resume("run", steps=60))
    assert training_state("run") == training_state("unbroken")
    stored = pipelines.load_policy("run")
    unbroken.policy.reset()
    assert [stored([x]) for x in (1.0, 0.5)] == [unbroken.policy([x]) for x in (1.0, 0.5)]
    assert "no ONNX form" in mbrl("export", "run", "--onnx", "policy.onnx").stderr
