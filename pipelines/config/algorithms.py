"""The algorithms by name. Each is a learner, a source of batches and, optionally, a world model."""

from typing import NamedTuple


class Algorithm(NamedTuple):
    summary: str
    learners: tuple[str, ...]  # the kinds it can use; the first is the default
    needs: tuple[str, ...] = ()  # optional config sections that it cannot do without
    allows: tuple[str, ...] = ()  # and those that it may have


OPTIONAL_SECTIONS = ("model", "model.gradient", "rollouts", "rollouts.trust")

ALGORITHMS = {
    "dhmbpo": Algorithm(
        "Value gradients from the states of long imagined rollouts",
        ("value_gradient",),
        needs=("model", "rollouts"),
        allows=("model.gradient",),
    ),
    "mbsac": Algorithm(
        "λ-returns through the model train both critics and actor",
        ("value_gradient",),
        needs=("model",),
    ),
    "ddppo": Algorithm(
        "mbsac with derivatives from a second model, fitted to slopes",
        ("value_gradient",),
        needs=("model", "model.gradient"),
    ),
    "steve": Algorithm(
        "Value expansion, weighted by the ensemble's agreement", ("steve",), needs=("model",)
    ),
    "mbpo": Algorithm(
        "SAC or DDPG on real steps mixed with short imagined rollouts",
        ("sac", "ddpg"),
        needs=("model", "rollouts"),
    ),
    "macura": Algorithm(
        "mbpo with rollouts cut where the ensemble disagrees",
        ("sac",),
        needs=("model", "rollouts", "rollouts.trust"),
    ),
    "sac": Algorithm("Soft actor-critic, without a model", ("sac",)),
    "ddpg": Algorithm("Deep deterministic policy gradient, without a model", ("ddpg",)),
}
