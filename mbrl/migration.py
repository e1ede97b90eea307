"""What an earlier release stored, in today's terms. `compare` needs no PyTorch for it."""

import copy
from typing import Any, NamedTuple

# Of the toolkit's own maths, as `run.json` notes it. One that lacks it has revision 0.
REVISION = 1

# What a stored config means by a setting that it lacks, whatever the default is today.
NEUTRAL_SETTINGS: list[tuple[str, object]] = [
    ("precision", "float32"),
    ("learner.normalise_rewards", False),
    ("learner.imagined_targets", 0),
    ("learner.centre_values", False),
    ("model.action_memory", True),  # but for a model with memory: see `renamed`
    ("curiosity", None),
    ("model.fit.rare_share", 0),
    ("model.fit.decay_rows", None),
    ("model.fit.rate_rows", None),
    ("model.fit.optimiser", "adam"),
    ("model.fit.stop_early", False),
    ("model.linear", False),
    ("model.memory", 0),
    ("model.noise_scale", 1),
    ("model.residual", False),
    ("rollouts.restart", False),
]


class Removed(NamedTuple):
    neutral: object  # the value with which a stored run goes on exactly
    advice: str


REMOVED = {
    "sync_with": Removed(None, "sync takes a folder or any fsspec URL, such as sftp://HOST/PATH"),
    "learner.window_entropy": Removed(True, "every state of a window has its entropy bonus"),
    "model.lag": Removed(0, "a fit is used at once"),
    "model.huber": Removed(None, "override the loss in a fitter of your own"),
    "model.fit.most_passes": Removed(None, "use model.fit.stop_early"),
    "model.fit.recent_rows": Removed(2000, "the newest 2,000 rows count as recent"),
}


def renamed(stored: dict[str, Any]) -> dict[str, Any]:
    """A copy of a stored config, under today's names."""
    tree = copy.deepcopy(stored)
    if "trust" in (rollouts := _section_of(tree, "rollouts.trust")):
        rollouts["cut"] = rollouts.pop("trust")
    if (model := _section_of(tree, "model.memory")).get("memory"):
        model.setdefault("action_memory", False)
    if tree.pop("sync_with", None):
        tree["sync"] = None  # it was written for the user's own tool
    return tree


def migrated(stored: dict[str, Any]) -> dict[str, Any]:
    """As `renamed`, and without the settings that are gone."""
    tree = renamed(stored)
    removed_in(tree)
    return tree


def removed_in(tree: dict[str, Any]) -> list[str]:
    """Take out the settings that are gone. Gives those that asked for something."""
    return [
        key
        for key, (neutral, _) in REMOVED.items()
        if _section_of(tree, key).pop(key.rpartition(".")[2], neutral) != neutral
    ]


def neutral_settings(tree: dict[str, Any]) -> dict[str, Any]:
    """Those of the sections that `tree` has, by dotted key. A kind may not have them all."""
    return {key: value for key, value in NEUTRAL_SETTINGS if _section_of(tree, key)}


def _section_of(tree: Any, key: str) -> dict[str, Any]:
    for part in key.split(".")[:-1]:
        tree = tree.get(part) if isinstance(tree, dict) else None
    return tree if isinstance(tree, dict) else {}


def migrated_state(state: Any) -> Any:
    """A checkpoint's state or a model's weights of format 1, changed in place."""
    if isinstance(state, dict):
        for value in state.values():
            migrated_state(value)
        for key in [key for key in state if isinstance(key, str)]:
            if (adam := key.removesuffix("bias_corrections")) != key and f"{adam}rate" in state:
                state[f"{adam}learning_rate"] = state.pop(f"{adam}rate")
            elif key.endswith("changes.mean"):  # of a termination classifier
                blind = state[key].new_zeros(()).bool()
                state.setdefault(key.replace("changes.mean", "blind"), blind)
        if "noise_scale" in state and "target_actor.normaliser.mean" in state:
            state["exploration.scale"] = state.pop("noise_scale")
        if {"updates", "env_steps"} <= state.keys():  # a learner's extra state
            state.update({"reward_size": 0.0, "adopted": False} | state)
    return state


def revised_since(revision: int, config: dict[str, Any]) -> list[str]:
    """The parts of a run with this config whose maths has been corrected after that revision."""
    kind, model = config["learner"]["kind"], config.get("model") or {}
    first = {
        f"the {kind} learner": kind in ("ddpg", "td3", "steve"),
        "the planner's draws": kind in ("cem", "icem", "mppi"),
        "the gradient model": model.get("gradient"),
        "fits to a full buffer": model and config["replay"]["capacity"] < config["steps"],
        "offline dhmbpo": config.get("offline") and kind == "value_gradient",
        "initial.policy": (config.get("initial") or {}).get("policy"),
    }
    return [part for part, used in first.items() if used and revision < 1]
