import copy

import numpy as np
import pytest
import torch

from mbrl.data.moments import Moments
from mbrl.nn.mlp import MLP, NetworkSettings
from mbrl.nn.normaliser import Normaliser
from mbrl.nn.optimiser import Adam, Clipping, clip, move_towards
from mbrl.nn.temperature import Temperature, TemperatureSettings


def network(rng, **settings):
    return MLP(3, 2, NetworkSettings(hidden=(5, 4), **settings), rng, members=3).double()


def test_members_are_separate_networks(rng):
    mlp, x = network(rng), torch.tensor(rng.normal(size=(3, 7, 3)))
    alone = x[1]
    for layer in mlp.layers:
        alone = alone @ layer.weight[1] + layer.bias[1]
        alone = alone if layer is mlp.layers[-1] else alone.relu()
    torch.testing.assert_close(mlp(x)[1], alone)
    for gradient in torch.autograd.grad(mlp(x)[1].sum(), list(mlp.parameters())):
        assert not gradient[[0, 2]].any()


def test_initial_weights_are_cut_at_two_deviations(rng):
    layer = MLP(100, 1, NetworkSettings(), rng, init="truncated_normal").layers[0]
    assert 0.099 < layer.weight.abs().max() <= 0.1 and not layer.bias.any()


@pytest.mark.parametrize("activation", ["relu", "silu", "hardswish"])
def test_tangents_match_forward_mode_differentiation(rng, activation):
    mlp = network(rng, activation=activation)
    x, directions = (torch.tensor(rng.normal(0, 5, shape)) for shape in [(3, 7, 3), (3, 2, 7, 3)])
    expected = [torch.func.jvp(mlp, (x,), (v,))[1] for v in directions.unbind(1)]
    torch.testing.assert_close(mlp.directional_derivatives(x, directions), torch.stack(expected, 1))


def test_adam_matches_torch(rng):
    ours = network(rng).float()
    theirs = copy.deepcopy(ours)
    adam, reference = Adam(ours, 0.01), torch.optim.Adam(theirs.parameters(), 0.01)
    for _ in range(30):
        x = torch.tensor(rng.normal(size=(7, 3)), dtype=torch.float32)
        adam.minimise(ours(x).square().mean())
        reference.zero_grad()
        theirs(x).square().mean().backward()
        reference.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


@pytest.mark.parametrize(
    ("limits", "expected"),
    [
        ({}, [3, -4]),
        ({"norm": 1}, [0.6, -0.8]),
        ({"norm": 9}, [3, -4]),
        ({"value": 3.5}, [3, -3.5]),
    ],
)
def test_clipping(limits, expected):
    clipped = clip([torch.tensor(3.0), torch.tensor(-4.0)], Clipping(**limits))
    assert [gradient.item() for gradient in clipped] == pytest.approx(expected)


@pytest.mark.parametrize("rate", [0, 0.25, 1])
def test_polyak_averaging(rng, rate):
    follower, leader = network(rng), network(rng)
    expected = (1 - rate) * follower.weights()[0] + rate * leader.weights()[0]
    move_towards(follower, leader, rate)
    torch.testing.assert_close(follower.weights()[0], expected)


@pytest.mark.parametrize(
    ("entropy", "rate", "sign"), [(-3.0, 0.1, 1), (-1.0, 0.1, -1), (-3.0, 0, 0)]
)
def test_temperature_moves_towards_the_target_entropy(entropy, rate, sign):
    temperature = Temperature(TemperatureSettings(initial=0.5, learning_rate=rate), action_size=2)
    temperature.tune(torch.tensor(entropy))
    assert np.sign(temperature().item() - 0.5) == sign


def test_moments_in_pieces_equal_moments_at_once(rng):
    data, moments = rng.normal(1000, 2, (500, 3)), Moments(3)
    for piece in np.split(data, [1, 1, 200]):
        moments.add(piece)
    np.testing.assert_allclose([moments.mean, moments.scale()], [data.mean(0), data.std(0)])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_constant_column_is_not_inflated(dtype):
    moments, normaliser = Moments(1), Normaliser(1)
    moments.add(np.full((1000, 1), 3.0, dtype))
    normaliser.match(moments)
    assert normaliser(torch.tensor(np.array([3.1], dtype))).item() == pytest.approx(0.1, abs=1e-6)


def test_a_rarely_moving_column_stays_within_ten_scales():
    moments = Moments(1)
    moments.add(np.append(np.zeros(99_999), 1.0)[:, None])
    assert ((1 - moments.mean) / moments.scale()).item() == pytest.approx(10)
