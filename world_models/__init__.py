"""Learned dynamics: ensembles, their fitting, rollouts, planners and diagnostics."""

from world_models.ensemble import Ensemble, MLPEnsemble
from world_models.environments import ModelEnv, ModelVectorEnv
from world_models.model import Prediction, WorldModel, load

__all__ = [
    "Ensemble",
    "MLPEnsemble",
    "ModelEnv",
    "ModelVectorEnv",
    "Prediction",
    "WorldModel",
    "load",
]
