"""A trained actor with its space adapter: the form in which a policy is used and stored."""

from pathlib import Path
from typing import Any

import numpy as np
import torch

from mbrl import storage
from mbrl.envs.spaces import Adapter
from mbrl.errors import InputError, describe
from mbrl.nn.actor import Actor
from mbrl.nn.mlp import NetworkSettings

FORMAT = 1


class Policy:
    """`policy(observation)` is the noise-free action, both in the environment's own terms."""

    def __init__(self, actor: Actor, adapter: Adapter) -> None:
        self.actor, self.adapter = actor, adapter

    def __call__(self, observation: Any) -> np.ndarray:
        try:
            obs = self.adapter.flatten(observation)
        except (ValueError, TypeError, KeyError, IndexError) as error:
            raise InputError(
                f"this policy takes one observation of {self.adapter.observation_space}; "
                f"make the environment with the run's options ({describe(error)})"
            ) from error
        return self.adapter.to_env(self.act(obs))

    def act(self, obs: np.ndarray) -> np.ndarray:
        """Flat float32 [S] to [A] in [−1, 1]."""
        with torch.inference_mode():
            inputs = torch.from_numpy(obs[None]).to(self.actor.normaliser.mean.device)
            action: np.ndarray = self.actor(inputs).cpu().numpy()[0]
        return action

    def save(self, folder: Path) -> None:
        description = {
            "format": FORMAT,
            "spaces": self.adapter.to_json(),
            "network": self.actor.network.settings.model_dump(mode="json"),
            "stochastic": self.actor.stochastic,
        }
        storage.save_module(folder, "policy", description, self.actor)

    @classmethod
    def load(cls, folder: Path) -> "Policy":
        stored = storage.read_json(folder / "policy.json", FORMAT)
        with storage.reading(folder):
            adapter = Adapter.from_json(stored["spaces"])
            network = NetworkSettings.model_validate(stored["network"])
            sizes = adapter.obs_size, adapter.action_size
            actor = Actor(*sizes, network, stored["stochastic"], np.random.default_rng(0))
            storage.load_weights(folder, actor)
        return cls(actor, adapter)
