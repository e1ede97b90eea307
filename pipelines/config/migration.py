"""How to read a config of an earlier release. `compare` uses this without PyTorch."""

from typing import Any

from mbrl.errors import InputError

# What a stored config means by a setting that it lacks.
NEUTRAL_SETTINGS: list[tuple[str, object]] = [
    ("precision", "float32"),
    ("learner.normalise_rewards", False),
    ("learner.imagined_targets", 0),
    ("model.fit.stop_early", False),
    ("model.memory", 0),
    ("model.noise_scale", 1),
    ("model.residual", False),
    ("rollouts.restart", False),
]

# A section, a key's earlier name in it, and today's.
RENAMED = [("rollouts", "trust", "cut")]


def with_todays_names(tree: dict[str, Any]) -> dict[str, Any]:
    for name, earlier, today in RENAMED:
        if isinstance(section := tree.get(name), dict) and earlier in section:
            if today in section:
                raise InputError(f"the settings give {name}.{today} twice, once as {earlier}")
            tree = tree | {name: {today if k == earlier else k: v for k, v in section.items()}}
    return tree
