"""A trained actor with its space adapter: the form in which a policy is used and stored."""

import copy
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from mbrl import outputs, storage
from mbrl.envs import normalising
from mbrl.envs.making import Env
from mbrl.envs.normalising import Statistics
from mbrl.envs.spaces import Adapter
from mbrl.errors import InputError, describe
from mbrl.nn.actor import Actor
from mbrl.nn.mlp import NetworkSettings
from mbrl.nn.policy_value import PolicyValue
from mbrl.nn.q_network import QNetwork, QNetworkSettings

FORMAT = 1
_STATISTICS = "statistics.safetensors"

# The networks that can be stored, with their settings. A stored policy never names other code.
_KINDS: dict[str, tuple[Any, Any]] = {
    "gaussian_actor": (partial(Actor, stochastic=True), NetworkSettings),
    "deterministic_actor": (partial(Actor, stochastic=False), NetworkSettings),
    "q_network": (QNetwork, QNetworkSettings),
    "policy_value": (PolicyValue, NetworkSettings),
}


class Policy:
    """`policy(observation)` is the noise-free action, both in the environment's own terms.

    A batch of observations gives a batch of actions. Flat ones, as `ModelEnv` gives, pass too.
    With `env.frame_stack` it remembers the last frames: call `reset()` when an episode begins.
    Where `NormalizeObservation` was the last wrapper to change observations, the policy does that
    itself, with the statistics of its training: pass it observations from below that wrapper.
    A wrapper of your own stays in the environment, and `restore_wrappers` gives it its state.
    """

    statistics: Statistics | None = None

    def __init__(self, network: nn.Module, adapter: Adapter) -> None:
        self.network, self.adapter = network, adapter
        self._kind = _kind_of(network)
        self._stack: np.ndarray | None = None

    def __call__(self, observation: Any) -> Any:
        try:
            if self.statistics and self.statistics.shift is not None:
                observation = (observation - self.statistics.shift) / self.statistics.scale
            if (rows := self.adapter.rows_of(observation)) is None:
                obs = self._stack = self.adapter.stacked(observation, self._stack)
            elif self.adapter.frames > 1:
                raise ValueError("it stacks the frames of one episode, so it takes no batch")
            else:
                obs = np.stack([self.adapter.flatten(row) for row in rows])
        except (ValueError, TypeError, KeyError, IndexError) as error:
            raise InputError(
                f"this policy takes one observation of {self.adapter.observation_space}, or a "
                f"batch of them; make the environment with the run's options ({describe(error)})"
            ) from error
        return self.adapter.to_env(self.act(obs))

    def reset(self) -> None:
        self._stack = None

    def restore_wrappers(self, env: Env) -> None:
        """Give the wrappers of `env` the state that they had in training."""
        if self.statistics:
            applied = self.statistics.shift is not None  # by this policy, so `env` lacks them
            wanted = self.statistics._replace(wrappers=[]) if applied else self.statistics
            normalising.check_has_wrappers(env, wanted, "this environment")
            normalising.adopt(env, wanted)

    def act(self, obs: np.ndarray) -> np.ndarray:
        """In the toolkit's terms: [S] to [A], or [B, S] to [B, A]."""
        if obs.ndim > 2 or obs.shape[-1:] != (self.adapter.obs_size,):
            size = self.adapter.obs_size
            raise InputError(f"act takes the shape [{size}] or [B, {size}], not {list(obs.shape)}")
        rows = np.atleast_2d(obs if self.adapter.shapes.image else obs.astype(np.float32))
        with torch.inference_mode():
            inputs = torch.from_numpy(rows).to(next(self.network.buffers()).device)
            actions: np.ndarray = _in_evaluation_mode(self.network)(inputs).cpu().numpy()
        return actions.reshape(*obs.shape[:-1], self.adapter.action_size)

    def copy(self) -> "Policy":
        """One that keeps today's weights."""
        kept = Policy(copy.deepcopy(self.network), self.adapter)
        kept.statistics = self.statistics
        return kept

    def save(self, folder: outputs.PathLike) -> None:
        """It replaces only what an earlier `save` of a policy wrote there."""
        output = outputs.Output(folder, "Policy.save", [_STATISTICS])
        output.write(files_with_statistics(self))
        if not self.statistics:  # an earlier policy's must not pass for this one's
            Path(folder, _STATISTICS).unlink(missing_ok=True)

    def files(self) -> dict[str, bytes]:
        settings: Any = self.network.settings
        description = {
            "format": FORMAT,
            "kind": self._kind,
            "network": settings.model_dump(mode="json"),
            "spaces": self.adapter.to_json(),
        }
        return storage.module_files("policy", description, self.network)

    @classmethod
    def load(cls, folder: Path) -> "Policy":
        stored = storage.read_json(folder / "policy.json", FORMAT)
        with storage.reading(folder):
            adapter, (build, settings) = Adapter.from_json(stored["spaces"]), _KINDS[stored["kind"]]
            shape = settings.model_validate(stored["network"])
            network = build(adapter.shapes, shape, np.random.default_rng(0))
            storage.load_weights(folder, network)
        return cls(network, adapter)


def _in_evaluation_mode(module: nn.Module) -> nn.Module:
    """A twin with the same tensors. The learner, perhaps on another thread, keeps its flags."""
    twin = object.__new__(type(module))
    parts = {
        name: part if part is None else _in_evaluation_mode(part)
        for name, part in module._modules.items()
    }
    vars(twin).update(vars(module), training=False, _modules=parts)
    return twin


def files_with_statistics(policy: Policy) -> dict[str, bytes]:
    statistics = {_STATISTICS: storage.encode_tree(policy.statistics)} if policy.statistics else {}
    return statistics | policy.files()


def stored_statistics(folder: Path) -> Statistics | None:
    file = folder / _STATISTICS
    with storage.reading(file):
        return Statistics(*storage.decode_tree(file.read_bytes())) if file.exists() else None


def _kind_of(network: nn.Module) -> str:
    if type(network) is Actor:
        return "gaussian_actor" if network.stochastic else "deterministic_actor"
    for kind, (build, _) in _KINDS.items():
        if type(network) is build:
            return kind
    raise InputError(
        "a learner's policy must be an Actor, a QNetwork or a PolicyValue, to be stored"
    )


def stored_actor(path: Path) -> tuple[Actor, Adapter]:
    """The actor of a run or of a policy folder, to go on training."""
    folder = path / "policy" if (path / "policy").is_dir() else path
    if not (folder / "policy.json").is_file():
        raise InputError(f"{path} holds no policy")
    kind = storage.read_json(folder / "policy.json", FORMAT).get("kind")
    policy = Policy.load(folder) if str(kind).endswith("_actor") else None
    statistics = stored_statistics(folder)
    if not (policy and isinstance(policy.network, Actor)) or (statistics and statistics.matter):
        raise InputError(f"{path} must hold an actor that was trained without normalising wrappers")
    return policy.network, policy.adapter
