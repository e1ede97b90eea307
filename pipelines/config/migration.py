"""A config that an earlier release stored, in today's terms. `compare` needs no PyTorch for it."""

from typing import Any

# Of the toolkit's own maths, as `run.json` notes it. One that lacks it has revision 0.
REVISION = 1

# What a stored config means by a setting that it lacks, whatever the default is today.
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


def migrated(stored: dict[str, Any]) -> dict[str, Any]:
    """Under today's names, and without the settings that are gone."""
    tree = {key: value for key, value in stored.items() if key != "sync_with"}
    if stored.get("sync_with"):
        tree["sync"] = None  # it was written for the user's own tool
    if isinstance(rollouts := tree.get("rollouts"), dict):
        tree["rollouts"] = {"cut" if key == "trust" else key: v for key, v in rollouts.items()}
    return tree


def neutral_settings(tree: dict[str, Any]) -> dict[str, Any]:
    """Those of the sections that `tree` has, by dotted key. A kind may not have them all."""
    found = {}
    for key, value in NEUTRAL_SETTINGS:
        *outer, _ = key.split(".")
        section: Any = tree
        for part in outer:
            section = section.get(part) if isinstance(section, dict) else None
        if isinstance(section, dict):
            found[key] = value
    return found


def revised_since(revision: int, config: dict[str, Any]) -> list[str]:
    """The parts of a run with this config whose maths has been corrected after that revision."""
    kind, model = config["learner"]["kind"], config.get("model") or {}
    first = {
        f"the {kind} learner": kind in ("ddpg", "td3", "steve"),
        "the gradient model": model.get("gradient"),
        "offline dhmbpo": config.get("offline") and kind == "value_gradient",
        "initial.policy": (config.get("initial") or {}).get("policy"),
    }
    return [part for part, used in first.items() if used and revision < 1]
