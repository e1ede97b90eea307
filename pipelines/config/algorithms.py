"""The algorithms by name. Each is a learner, a source of batches and, optionally, a world model."""

from typing import TYPE_CHECKING, NamedTuple

from mbrl.errors import InputError

if TYPE_CHECKING:
    from mbrl.envs.spaces import Adapter


class Algorithm(NamedTuple):
    summary: str
    learners: tuple[str, ...]  # the kinds it can use; the first is the default
    needs: tuple[str, ...] = ("replay",)  # optional config sections that it cannot do without
    allows: tuple[str, ...] = ()  # and those that it may have
    actions: tuple[str, ...] = ("Box",)
    images: bool = False


OPTIONAL_SECTIONS = (
    "replay", "replay.priorities", "unroll", "unroll.ray", "model", "model.gradient", "rollouts",
    "rollouts.trust",
)  # fmt: skip

_MODEL = ("replay", "model")
_ROLLOUTS = (*_MODEL, "rollouts")
_ANY_ACTIONS = ("Box", "Discrete", "MultiDiscrete")


def _value_based(summary: str) -> Algorithm:
    return Algorithm(
        summary, ("dqn",), allows=("replay.priorities",), actions=("Discrete",), images=True
    )


ALGORITHMS = {
    "dhmbpo": Algorithm(
        "Value gradients from the states of long imagined rollouts",
        ("value_gradient",),
        _ROLLOUTS,
        allows=("model.gradient",),
    ),
    "mbsac": Algorithm(
        "λ-returns through the model train critics and actor", ("value_gradient",), _MODEL
    ),
    "ddppo": Algorithm(
        "mbsac with derivatives from a second model, fitted to slopes",
        ("value_gradient",),
        (*_MODEL, "model.gradient"),
    ),
    "steve": Algorithm("Value expansion, weighted by the ensemble's agreement", ("steve",), _MODEL),
    "mbpo": Algorithm(
        "SAC, DDPG or TD3 on real steps mixed with imagined ones", ("sac", "ddpg", "td3"), _ROLLOUTS
    ),
    "macura": Algorithm(
        "mbpo with rollouts cut where the ensemble disagrees",
        ("sac",),
        (*_ROLLOUTS, "rollouts.trust"),
    ),
    "pets": Algorithm(
        "Planning in the model, with CEM, iCEM or MPPI", ("cem", "icem", "mppi"), _MODEL
    ),
    "sac": Algorithm("Soft actor-critic", ("sac",)),
    "droq": Algorithm("sac with many updates a step, and dropout in its critics", ("sac",)),
    "redq": Algorithm("sac with many updates a step, and many critics", ("sac",)),
    "td3": Algorithm("Twin delayed DDPG", ("td3",)),
    "ddpg": Algorithm("Deep deterministic policy gradient", ("ddpg",)),
    "dqn": _value_based("Deep Q-learning"),
    "c51": _value_based("dqn with a distribution of returns"),
    "rainbow": _value_based("dqn with every switch on"),
    "ppo": Algorithm(
        "Proximal policy optimisation", ("ppo",), ("unroll",), (), _ANY_ACTIONS, images=True
    ),
    "impala": Algorithm(
        "Actors and a learner, with V-trace",
        ("impala",),
        ("unroll",),
        ("unroll.ray",),
        _ANY_ACTIONS,
        images=True,
    ),
}


def check_spaces(name: str, adapter: "Adapter") -> None:
    """Refuse a task that the algorithm cannot take, and name those that can."""
    actions, images = adapter.action_kind, adapter.shapes.image is not None
    able = [
        other
        for other, algorithm in ALGORITHMS.items()
        if actions in algorithm.actions and (algorithm.images or not images)
    ]
    if name not in able:
        lacking = "images" if actions in ALGORITHMS[name].actions else f"{actions} actions"
        raise InputError(f"{name} does not take {lacking}; for this task use {', '.join(able)}")
