"""Losses that the engine was not made for give PyTorch's results, with its help where needed."""

import copy

import numpy as np
import pytest
import torch
from helpers import make_batch, make_learner
from scipy import stats
from torch import distributions, nn
from torch.nn import functional as F

from mbrl.compiler import Compiler
from mbrl.compiler.deferred import Draw, Shuffle
from mbrl.learners import SAC
from mbrl.nn.mlp import MLP, NetworkSettings
from mbrl.nn.optimiser import Adam

pytestmark = pytest.mark.tuned


class Parts(nn.Module):
    def __init__(self):
        super().__init__()
        shape = NetworkSettings(hidden=(12, 12), activation="silu")
        self.ours = MLP(5, 6, shape, np.random.default_rng(0), members=2)
        with torch.random.fork_rng():
            torch.manual_seed(0)
            self.stock = nn.Sequential(nn.Linear(5, 9), nn.LayerNorm(9), nn.GELU(), nn.Linear(9, 6))
            self.cell, self.norm = nn.GRUCell(5, 6), nn.BatchNorm1d(6, affine=False)
        self.register_buffer("count", torch.zeros((), dtype=torch.int64))
        self.register_buffer("seen", torch.zeros(6, dtype=torch.bool))


def gradient_penalty(parts, x, y):
    x = x.detach().requires_grad_()
    (slope,) = torch.autograd.grad(parts.ours(x).sum(), x, create_graph=True)
    return (slope.norm(dim=-1) - 1).square().mean()


def truncated_quantiles(parts, x, y):
    quantiles = parts.ours(x).transpose(0, 1).flatten(1).sort().values[:, :-2]
    errors = y[:, None] - quantiles[..., None]
    levels = (torch.arange(10) + 0.5)[:, None] / 10
    return (
        (levels - (errors < 0).float()).abs() * F.huber_loss(errors, 0 * errors, reduction="none")
    ).mean()


def mixture(parts, x, y):
    logits, mean, spread = parts.ours(x)[0].chunk(3, -1)
    gaussians = distributions.Normal(mean, F.softplus(spread), validate_args=False)
    return -(logits.log_softmax(-1) + gaussians.log_prob(y[:, :1])).logsumexp(-1).mean()


def keeps_books(parts, x, y):
    parts.count += (y > 0).sum()
    parts.seen |= (y > 2).any(0)
    return (parts.ours(x).double() * parts.seen).square().mean().float() / parts.count


# Each with what PyTorch does of it.
LOSSES = {
    "stock layers": (lambda p, x, y: F.mse_loss(p.stock(x), y), set()),
    "gradient penalty": (gradient_penalty, set()),
    "mixture": (mixture, set()),
    "expectile": (
        lambda p, x, y: ((0.7 - (y < p.ours(x)).float()).abs() * (y - p.ours(x)) ** 2).mean(),
        set(),
    ),
    "directional": (
        lambda p, x, y: torch.func.jvp(p.ours, (x,), (y[:, :5],))[1].square().mean(),
        set(),
    ),
    "einsum": (lambda p, x, y: torch.einsum("ebi,bj->ej", p.ours(x) * y, y).abs().mean(), set()),
    "truncated quantiles": (truncated_quantiles, {"sort"}),
    "contrastive": (
        lambda p, x, y: F.cross_entropy(p.ours(x)[0] @ y.T, torch.arange(len(y))),
        {"nll_loss_forward"},
    ),
    "recurrent": (lambda p, x, y: p.cell(x, p.cell(x, y)).square().mean(), set()),
    "batch norm": (lambda p, x, y: (p.norm(p.stock(x)) * y).mean(), {"native_batch_norm"}),
    "determinant": (
        lambda p, x, y: (p.ours(x).mT @ p.ours(x) + torch.eye(6)).logdet().sum(),
        {"_linalg_slogdet"},
    ),
    "dropout": (lambda p, x, y: F.dropout(p.ours(x), 0.3).square().mean(), {"bernoulli_"}),
    "other types": (keeps_books, {"add_"}),
}


@pytest.mark.parametrize("name", LOSSES)
def test_three_steps_equal_eager_ones(rng, name):
    loss_of, helped = LOSSES[name]
    batches = [
        tuple(torch.tensor(rng.normal(size=(20, n))).float() for n in (5, 6)) for _ in range(3)
    ]
    results, compiler, start = [], Compiler(True, required=True), Parts()
    for own in (compiler, Compiler()):
        parts = copy.deepcopy(start)
        optimiser = Adam(parts, 1e-2, epsilon=1e-3)

        def learn(x, y, parts=parts, optimiser=optimiser):
            optimiser.minimise(loss := loss_of(parts, x, y))
            return loss

        with torch.random.fork_rng():
            torch.manual_seed(0)
            losses = torch.cat(own.wrap("update", learn, parts, optimiser).burst(batches))
        results.append([losses, parts.state_dict()])
    torch.testing.assert_close(*results, atol=2e-5, rtol=1e-4)
    handed = compiler.handed_over.get("update", set())
    assert not compiler.left_eager and helped <= handed and bool(helped) == bool(handed)


def test_an_error_of_pytorch_comes_out_of_the_plan_which_stays_usable():
    root = Compiler(True, required=True).wrap("root", torch.linalg.cholesky)
    with pytest.raises(torch.linalg.LinAlgError):
        root(-torch.eye(2))
    assert root(4 * torch.eye(2)).tolist() == [[2, 0], [0, 2]]


def test_results_outlive_the_next_call_and_weights_may_change_between_calls():
    network = MLP(1, 1, NetworkSettings(hidden=(2,)), np.random.default_rng(0))
    forward, x = Compiler(True, required=True).wrap("pass", network, network), torch.ones(1, 1)
    first, expected = forward(x), network(x).detach()
    for weight in network.parameters():
        weight.detach().fill_(1)
    assert forward(x) == 5 and first == pytest.approx(expected)


@pytest.mark.parametrize("change", ["activation", "hook"])
def test_a_network_that_was_changed_by_hand_is_not_taken_for_a_plain_one(change):
    network = MLP(2, 1, NetworkSettings(hidden=(4,)), np.random.default_rng(0))
    if change == "activation":
        network.activation = torch.sin
    else:
        network.layers[0].register_forward_hook(lambda layer, inputs, output: output + 1)
    x = torch.ones(3, 2)
    torch.testing.assert_close(
        Compiler(True, required=True).wrap("pass", network, network)(x), network(x)
    )


def test_a_copy_of_a_learner_trains_its_own_weights():
    learner, batch = (
        make_learner(SAC, compiler=Compiler(True, required=True)),
        make_batch(0, 0, 1, [0, 1]),
    )
    learner.update(batch)
    twin, before = copy.deepcopy(learner), copy.deepcopy(list(learner.parameters()))
    twin.update(batch)
    torch.testing.assert_close(list(learner.parameters()), before, rtol=0, atol=0)
    learner.update(batch)
    torch.testing.assert_close(list(learner.parameters()), list(twin.parameters()), rtol=0, atol=0)


def test_draws_have_their_distributions(rng):
    normal, uniform = Draw.normal(rng, 2, 50_000).array(), Draw.uniform(rng, 100_000).array()
    assert (
        stats.kstest(normal.ravel(), "norm").pvalue > 0.01 < stats.kstest(uniform, "uniform").pvalue
    )
    assert abs(np.corrcoef(normal)[0, 1]) < 0.015 > abs(np.corrcoef(normal**2)[0, 1])
    orders, places = (Shuffle(5, (6000, 3), 3, inverse).array() for inverse in (False, True))
    assert (
        stats.chisquare(np.unique(orders, axis=0, return_counts=True)[1], [1000] * 6).pvalue > 0.01
    )
    assert (np.take_along_axis(orders, places, 1) == [0, 1, 2]).all()
