"""DDPPO's directional-derivative loss, and the neighbours that supply its directions."""

import torch
from torch import Tensor

from world_models.ensemble import Ensemble

_CHUNK = 1024


def nearest_neighbours(points: Tensor, count: int) -> Tensor:
    """For each of [P, D] points, the indices [P, count] of the nearest others."""
    found = []
    for start in range(0, len(points), _CHUNK):
        distances = torch.cdist(points[start : start + _CHUNK], points)
        distances.diagonal(start).fill_(torch.inf)  # by index: a duplicate is a fair neighbour
        found.append(distances.topk(min(count, len(points) - 1), largest=False).indices)
    nearest = torch.cat(found)
    return nearest[:, torch.arange(count) % nearest.shape[1]]  # a tiny pool repeats them


def slope_loss(ensemble: Ensemble, x: Tensor, outcome: Tensor) -> Tensor:
    """D_i = mean (J_i(x_p)·(x_q − x_p) − (y_q − y_p))² for each member, [E].

    x [E, 1 + K, B, S + A] and outcome [E, 1 + K, B, S + 1] hold a point p, then its neighbours q.
    """
    y: Tensor = ensemble.targets(outcome - ensemble.baseline(x))
    predicted = ensemble.slopes(x[:, 0], x[:, 1:] - x[:, :1])
    return (predicted - (y[:, 1:] - y[:, :1])).square().mean((1, 2, 3))
