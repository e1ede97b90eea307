from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import fit_model, make_model, make_replay
from scipy import stats

import world_models
from mbrl.compiler import Compiler
from mbrl.errors import RunError
from mbrl.ops.gaussians import gaussian_loss
from mbrl.randomness import Streams, normal
from world_models.algorithms.ddppo import nearest_neighbours, slope_loss
from world_models.ensemble import Ensemble
from world_models.fitting.base import Data, falling_rates
from world_models.fitting.ensembles import EnsembleFitter
from world_models.fitting.procedures import split_holdout
from world_models.training import ModelTrainer

SCALES = np.array([1e-3, 1e3, 0])


def linear_system(rng, rows):
    """Outputs of scale 1e-3 and 1e3 with known noise, and a column that is always 3."""
    obs, action = rng.normal(size=(rows, 3)) * SCALES + [0, 0, 3], rng.uniform(-1, 1, (rows, 1))
    return obs, action, action[:, 0], obs + SCALES * (action + rng.normal(0, 0.05, (rows, 3)))


@pytest.mark.parametrize("noise", ["input", "constant"])
@pytest.mark.parametrize("predict", ["change", "next_state"])
def test_outputs_of_any_scale_are_fitted_and_calibrated(rng, noise, predict):
    replay = make_replay(*linear_system(rng, 3000))
    model = fit_model(replay, steps=800, noise=noise, predict=predict).model
    obs, action, _, next_obs = linear_system(rng, 2000)
    prediction = model.predict(obs, action)
    error = (prediction.next_obs - next_obs)[:, :2]
    assert (1 - error.var(0) / (next_obs - obs)[:, :2].var(0) > 0.95).all()
    covered = (np.abs(error) < 1.96 * prediction.std[:, :2]).mean(0)
    assert ((covered > 0.9) & (covered < 0.99)).all()
    nudged = model.predict([[0, 0, 3.1]], [[0]])
    assert nudged.next_obs[0, 2] == pytest.approx(3.05, abs=0.051) and abs(nudged.reward) < 0.2
    slope = np.diff(model.predict([[0, 0, 3]] * 2, [[-0.25], [0.25]]).next_obs, axis=0) / 0.5
    assert slope[0, :2] == pytest.approx(SCALES[:2], rel=0.05)


def test_a_clipped_observation_is_read_as_a_bound(rng):
    obs, action = rng.uniform(-1, 1, (2, 2000))
    replay = make_replay(obs, action, 0, np.clip(obs + 2 * action, -1, 1))
    limits = np.array([-1.0]), np.array([1.0])
    model = fit_model(replay, limits=limits, respect_limits=True, variance_weighting=1).model
    predicted = model.predict([[0.0], [0.9]], [[0.25], [0.9]]).next_obs
    assert predicted[0, 0] == pytest.approx(0.5, abs=0.02) and predicted[1, 0] == 1
    x = torch.tensor([0.9, 0.9]).expand(3, 1, 2)
    assert (model.ensemble.outcome(x, model.ensemble(x)[0])[..., 0] > 1.2).all()


def test_members_that_lose_the_selection_never_show(rng):
    model = make_model(members=7, fit={"kind": "holdout", "elites": 5, "max_epochs": 2})
    trainer = ModelTrainer(model, Streams(0), Compiler())
    with torch.no_grad():
        trainer.fitters["model"].ensemble.network.layers[-1].bias[[1, 4], 0, 0] = 1e6
    trainer.fit(make_replay(*rng.normal(size=(4, 200))), 0)
    model.save(Path("model"))
    for served in (model, world_models.load("model")):
        assert served.members == 5
        assert (
            np.abs(served.sample(np.zeros((500, 1)), np.zeros((500, 1)), rng).next_obs).max() < 20
        )


def test_early_stopping_restores_each_members_best_weights(rng):
    fit = {"kind": "holdout", "patience": 3, "learning_rate": 0.03, "batch_size": 16, "elites": 2}
    replay = make_replay(*rng.normal(size=(4, 100)))
    trainer = ModelTrainer(make_model(fit=fit | {"improvement": 0}), Streams(0), Compiler())
    fitter, history = trainer.fitters["model"], []
    score = fitter.score
    fitter.score = lambda *holdout: history.append(score(*holdout)) or history[-1]
    trainer.fit(replay, 0)
    best, when = torch.stack(history).min(0)
    assert len(history) - 1 - when.max() == 3
    data = Data(replay, 0, 100)
    torch.testing.assert_close(
        score(*fitter.ensemble.pairs(data.take(split_holdout(data, 0.2, 5000)[1]))), best
    )
    assert fitter.chosen.tolist() == best.argsort()[:2].tolist()


def test_a_row_that_was_trained_on_is_never_held_out():
    trained = set()
    for rows in (10, 100, 1000, 5000):
        training, held = split_holdout(Data(None, 0, rows), 0.2, max_rows=300)
        assert not trained & set(held) and len(held) == pytest.approx(min(rows / 5, 300), abs=2)
        trained |= set(training)


@pytest.mark.parametrize("bootstrap", [True, False])
def test_bootstrapped_members_keep_their_own_rows_within_a_fit(rng, bootstrap):
    fit = {"kind": "holdout", "max_epochs": 2, "batch_size": 200, "bootstrap": bootstrap}
    fitter, batches = EnsembleFitter(make_model(fit=fit).ensemble, rng, Compiler()), []
    fitter.learn = lambda x, outcome: batches.append([set(rows[:, 0].tolist()) for rows in x]) or 0
    fitter.fit(Data(make_replay(*[np.arange(100)] * 4), 0, 100), first=True)
    assert batches[0] == batches[1]
    assert (batches[0][0] != batches[0][1]) == bootstrap


def test_a_budget_favours_recent_rows_and_lowers_its_rate(rng):
    fit = {"steps": 7, "recent_share": 0.25}
    fitter, batches = EnsembleFitter(make_model(fit=fit).ensemble, rng, Compiler()), []
    fitter.learn = lambda x, outcome: batches.append(x[..., 0]) or 0
    assert fitter.fit(Data(make_replay(*[np.arange(5000)] * 4), 0, 5000), False)["fit_steps"] == 7
    assert (torch.stack(batches) >= 3000).float().mean() == pytest.approx(
        0.25 + 0.75 * 0.4, abs=0.02
    )
    assert list(falling_rates(1, 8)) == [1, 1, 1, 1, 1, 0.75, 0.5, 0.25]


@pytest.mark.parametrize(("decoupled", "shrunk"), [(True, 0.9), (False, 0.999)])
def test_weight_decay_is_per_layer_and_spares_biases(rng, decoupled, shrunk):
    fit = {"weight_decay": [0, 100, 0], "decoupled_decay": decoupled}
    ensemble = make_model(fit=fit).ensemble
    for parameter in ensemble.parameters():
        parameter.fill_(1).requires_grad_()
    ensemble.loss = lambda x, outcome: 0 * ensemble.weights()[0].sum((1, 2))
    EnsembleFitter(ensemble, rng, Compiler()).learn(None, None)
    assert [p.mean().item() for p in ensemble.parameters()] == pytest.approx(
        [1, 1, shrunk, 1, 1, 1]
    )


@pytest.mark.parametrize(
    ("key", "rows", "shrunk"),
    [
        *(("decay_rows", *case) for case in [(10, 0.9), (20, 0.9), (80, 0.975), (200, 0.99)]),
        *(("rate_rows", *case) for case in [(10, 0.9), (80, 0.975), (200, 0.98)]),
    ],
)
def test_weight_decay_and_the_rate_fall_as_the_rows_grow(rng, key, rows, shrunk):
    """With no gradient, a step leaves 1 − rate × decay of a weight."""
    fit = {"weight_decay": [100], "decoupled_decay": True, key: 20, "first_steps": 1}
    ensemble, zeros = make_model(fit=fit).ensemble, np.zeros(rows)
    for parameter in ensemble.parameters():
        parameter.fill_(1).requires_grad_()
    ensemble.loss = lambda x, outcome: 0 * ensemble.weights()[0].sum((1, 2))
    data = Data(make_replay(zeros, zeros, zeros, zeros), 0, rows)
    EnsembleFitter(ensemble, rng, Compiler()).fit(data, first=True)
    assert ensemble.weights()[1].mean().item() == pytest.approx(shrunk)


def test_a_non_finite_loss_names_the_model(rng):
    trainer = ModelTrainer(make_model(), Streams(0), Compiler())
    trainer.fitters["model"].ensemble.weights()[0].detach().fill_(torch.nan)
    with pytest.raises(RunError, match="world model's loss is not finite"):
        trainer.fit(make_replay(*rng.normal(size=(4, 50))), 0)


def test_neighbours_exclude_the_point_itself_by_index(rng):
    assert nearest_neighbours(torch.tensor([[0.0], [0.0], [5.0], [7.0]]), 1).tolist() == [
        [1],
        [0],
        [3],
        [2],
    ]
    points = torch.tensor(rng.normal(size=(1500, 2)))
    assert torch.equal(
        nearest_neighbours(points, 3), torch.cdist(points, points).argsort(1)[:, 1:4]
    )


def test_the_tangent_loss_equals_the_full_jacobian_loss(rng):
    ensemble = make_model(obs_size=2, members=1).ensemble.double().requires_grad_()
    for scales in (ensemble.inputs, ensemble.targets):
        scales.mean.copy_(normal(rng, 3))
        scales.scale.copy_(normal(rng, 3).exp())
    x, outcome = (normal(rng, 1, 4, 1, 3).double() for _ in range(2))

    def mean(point):
        return ensemble(point.view(1, 1, 3))[0].flatten()

    jacobian = torch.autograd.functional.jacobian(mean, x[0, 0, 0], create_graph=True)
    y = (outcome - torch.cat([x[..., :2], 0 * x[..., :1]], -1))[0, :, 0] / ensemble.targets.scale
    full = ((x[0, 1:, 0] - x[0, 0]) @ jacobian.T - (y[1:] - y[0])).square().mean()
    tangent = slope_loss(ensemble, x, outcome)[0]
    torch.testing.assert_close(tangent, full)
    torch.testing.assert_close(
        *(torch.autograd.grad(d, ensemble.weights()) for d in (tangent, full))
    )
    torch.testing.assert_close(Ensemble.slopes(ensemble, x[:, 0], x), ensemble.slopes(x[:, 0], x))


@pytest.mark.parametrize("predict", ["change", "next_state"])
def test_an_exact_linear_model_has_no_slope_loss(rng, predict):
    matrix = normal(rng, 2, 2)

    class Linear(Ensemble):
        def forward(self, x):
            return x @ matrix - self.baseline(x), torch.zeros(1)

    exact, x = Linear(Linear.Settings(predict=predict), 1, 1, 1, rng), normal(rng, 1, 4, 9, 2)
    assert slope_loss(exact, x, x @ matrix).item() < 1e-10


@pytest.mark.parametrize("seed", [0, 1, 2])
def test_the_gradient_model_has_the_better_slopes(seed):
    def system(x):
        change = torch.stack([torch.sin(3 * x[..., 0]) + x[..., 1], x[..., 0] * x[..., 1]], -1)
        return change + torch.nn.functional.pad(x[..., :1], (0, 1))

    x = torch.tensor(np.random.default_rng(seed).uniform(-1, 1, (1200, 2)), dtype=torch.float32)
    seen, fresh = x[:1000], x[1000:]
    seen, outcome = seen.numpy(), system(seen).numpy()
    replay = make_replay(seen[:, 0], seen[:, 1], outcome[:, 1], outcome[:, 0])
    slopes = {"weight": 1000, "neighbours": 3, "batch_size": 64}
    model = fit_model(replay, gradient=slopes, variance_weighting=0.5).model

    def jacobians(function):
        return torch.func.vmap(torch.func.jacrev(function))(fresh)

    def slope_error(ensemble):
        def mean(point):
            point = point.expand(3, 1, 2)
            return ensemble.outcome(point, ensemble(point)[0]).mean((0, 1))

        return (jacobians(mean) - jacobians(system)).square().mean()

    assert slope_error(model.gradient_ensemble) < 0.7 * slope_error(model.ensemble)


def test_a_noisy_clipped_observation_gives_the_true_mean_and_deviation(rng):
    """The next state is Gaussian around +1, and all above 0.5 is seen as 0.5."""
    seen = (1 + rng.normal(size=4000)).clip(max=0.5)
    replay = make_replay(np.zeros(4000), rng.uniform(-1, 1, 4000), rng.normal(size=4000), seen)
    limits = np.array([-np.inf]), np.array([0.5])
    options = {"respect_limits": True, "standardise_targets": False}
    ensemble = fit_model(replay, 800, limits, **options).model.ensemble
    mean, log_variance = ensemble(torch.zeros(3, 1, 2))
    assert mean[..., 0].mean().item() == pytest.approx(1, abs=0.12)
    assert log_variance[..., 0].mul(0.5).exp().mean().item() == pytest.approx(1, abs=0.12)


def test_the_censored_loss_is_the_log_probability_beyond_the_limit():
    error = torch.tensor([1.0, 1, -3, -2e4], requires_grad=True)
    sides, log_variance = torch.tensor([1.0, -1, 0, 1]), torch.tensor(np.log(4.0)).float()
    loss = gaussian_loss(error, log_variance, censored=sides)
    expected = [*-2 * stats.norm.logcdf([0.5, -0.5]), 2.25 + np.log(4)]
    assert loss[:3].tolist() == pytest.approx(expected)
    assert torch.autograd.grad(loss[3], error)[0][3] == -30  # far out, the slope is constant


def test_a_fit_with_no_new_steps_goes_on_with_the_old_ones(rng):
    replay = make_replay(*rng.normal(size=(4, 50)))
    trainer = fit_model(replay, steps=3)
    first = trainer.model.predict([0], [0]).reward
    trainer.fit(replay, 0)
    assert trainer.model.predict([0], [0]).reward != first
