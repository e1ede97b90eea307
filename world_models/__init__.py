"""Learned dynamics: ensembles, their fitting, termination rules and imagined rollouts."""

from world_models.ensemble import Ensemble, MLPEnsemble
from world_models.model import Prediction, WorldModel, load

__all__ = ["Ensemble", "MLPEnsemble", "Prediction", "WorldModel", "load"]
