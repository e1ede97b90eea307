"""Our `sac`, `td3` or `ppo` and Stable-Baselines3's, with equal settings, on HalfCheetah-v5.

    python benchmarks/parity.py sac --seeds 0 1 2 --out runs/parity
    mbrl compare runs/parity

Each run has one thread. Times are processor seconds, with evaluation and without imports.
"""

import argparse
import os
from pathlib import Path
from typing import Any

TASK, STEPS, EVAL_EVERY, EPISODES = "HalfCheetah-v5", 50_000, 10_000, 5
HIDDEN, BATCH, RATE, WARMUP, STEPS_PER_UPDATE = [128, 128], 128, 1e-3, 1000, 2

OFF_POLICY = {
    "warmup": WARMUP,
    "replay": {"batch_size": BATCH, "updates_per_step": 1 / STEPS_PER_UPDATE},
    "learner": {
        "actor.hidden": HIDDEN,
        "critic.hidden": HIDDEN,
        "actor_rate": RATE,
        "critic_rate": RATE,
    },
}
OURS: dict[str, dict[str, Any]] = {
    "sac": OFF_POLICY | {"learner.temperature.learning_rate": RATE},
    "td3": OFF_POLICY,
    # Stable-Baselines3's defaults. Its value loss has no factor of a half.
    "ppo": {
        "learner": {
            "learning_rate": 3e-4,
            "value_limit": None,
            "value_weight": 1,
            "normalise_observations": False,
            "rewards": "raw",
        }
    },
}


def run_ours(algorithm: str, seed: int, out: Path) -> float:
    import pipelines

    flags = {"steps": STEPS, "eval_every": EVAL_EVERY, "eval_episodes": EPISODES, "threads": 1}
    folder, settings = out / f"{algorithm}-seed{seed}", OURS[algorithm]
    *_, last = pipelines.build(
        algorithm,
        TASK,
        preset="paper",
        settings=settings,
        seed=seed,
        out=folder,
        device="cpu",
        **flags,
    )
    return last.metrics["eval/return"]


def run_peer(algorithm: str, seed: int, out: Path) -> float:
    import numpy as np
    import stable_baselines3
    from stable_baselines3.common.callbacks import EvalCallback
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.noise import NormalActionNoise

    options: dict[str, Any] = {}
    if algorithm != "ppo":
        options = {"learning_rate": RATE, "batch_size": BATCH, "learning_starts": WARMUP}
        options |= {"train_freq": STEPS_PER_UPDATE, "policy_kwargs": {"net_arch": HIDDEN}}
    if algorithm == "td3":
        options["action_noise"] = NormalActionNoise(np.zeros(6), np.full(6, 0.1))
    peer = getattr(stable_baselines3, algorithm.upper())(
        "MlpPolicy", TASK, seed=seed, device="cpu", **options
    )
    folder = str(out / "sb3" / algorithm / f"{TASK}_{seed}")
    scorer = EvalCallback(
        make_vec_env(TASK, seed=1000 + seed), None, None, EPISODES, EVAL_EVERY, folder, verbose=0
    )
    peer.learn(STEPS, scorer)
    return scorer.last_mean_reward


LIBRARIES = {"Stable-Baselines3": run_peer, "mbrl-kit": run_ours}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("algorithm", choices=OURS)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--libraries", nargs="+", choices=LIBRARIES, default=list(LIBRARIES))
    parser.add_argument("--out", type=Path, default=Path("runs/parity"))
    arguments = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"
    for module in ("stable_baselines3", "pipelines.runs.starting"):
        __import__(module)
    for seed in arguments.seeds:
        for name in arguments.libraries:
            began = sum(os.times()[:4])  # the C++ compiler's time included
            score = LIBRARIES[name](arguments.algorithm, seed, arguments.out)
            print(
                f"{arguments.algorithm}, seed {seed}, {name}: {score:,.0f} in "
                f"{sum(os.times()[:4]) - began:.0f} s",
                flush=True,
            )


if __name__ == "__main__":
    main()
