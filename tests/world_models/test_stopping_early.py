"""A fit that goes on for as long as it gains on held-out rows."""

import numpy as np
import pytest
from helpers import fit_model, make_replay

FIT = {"stop_early": True, "first_steps": 3000, "learning_rate": 1e-2, "batch_size": 32}


def fitted(obs, reward, **fit):
    return fit_model(make_replay(obs, 0 * obs, reward, obs), members=2, fit=FIT | fit)


def test_the_same_number_of_rows_gets_a_longer_fit_where_there_is_more_to_learn(rng):
    obs = rng.uniform(-1, 1, 300)
    noise, wave = fitted(obs, rng.normal(size=300)), fitted(obs, np.sin(5 * obs))
    assert noise.metrics["model/fit_steps"] < 1600 < wave.metrics["model/fit_steps"] <= 3000
    assert noise.metrics["model/holdout_error"] > 20 * wave.metrics["model/holdout_error"]
    fresh = np.linspace(-0.9, 0.9, 50)[:, None]
    assert wave.model.predict(fresh, 0 * fresh).reward == pytest.approx(
        np.sin(5 * fresh[:, 0]), abs=0.15
    )


@pytest.mark.parametrize(("rows", "cap"), [(300, 20), (3, 600)])
def test_too_few_steps_or_rows_to_hold_any_out_make_a_plain_fit(rng, rows, cap):
    metrics = fitted(*rng.normal(size=(2, rows)), first_steps=cap).metrics
    assert metrics["model/fit_steps"] == cap and "model/holdout_error" not in metrics
