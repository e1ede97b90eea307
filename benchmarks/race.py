"""Hopper-v5 on one core, for the same time each: return against seconds from process start.

    python benchmarks/race.py --seconds 180 --out results/race

Ours use the compile cache as they find it. For a cold start, set TORCHINDUCTOR_CACHE_DIR to an
empty folder. The other libraries run on their own defaults.
"""

import argparse
import csv
import json
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from peers import PEERS, peer_sac, use_cores

TASK, EVAL_EVERY, EPISODES = "Hopper-v5", 2500, 5
RUNNERS = {
    "dhmbpo": "mbrl-kit dhmbpo",
    "sac": "mbrl-kit sac",
    "SBX": "SBX SAC",
    "Stable-Baselines3": "Stable-Baselines3 SAC",
}


def run_one(name: str, seed: int, began: float) -> None:
    """Print a line after each evaluation, until killed."""

    def report(env_steps: int, score: float) -> None:
        print(json.dumps([env_steps, round(time.time() - began, 1), round(score, 1)]), flush=True)

    if name in PEERS:
        import gymnasium as gym
        from stable_baselines3.common.evaluation import evaluate_policy

        peer, env = peer_sac(name, gym.make(TASK), seed=seed), gym.make(TASK)
        env.reset(seed=seed + 1)
        while True:
            peer.learn(EVAL_EVERY, reset_num_timesteps=False)
            report(peer.num_timesteps, float(evaluate_policy(peer, env, EPISODES, warn=False)[0]))
    else:
        import pipelines

        flags = {"steps": 10**6, "eval_every": EVAL_EVERY, "eval_episodes": EPISODES, "threads": 1}
        for epoch in pipelines.build(name, TASK, seed=seed, device="cpu", **flags):
            report(epoch.env_steps, epoch.metrics["eval/return"])


def race(name: str, seed: int, seconds: float) -> list[list[float]]:
    command = [sys.executable, __file__, "--runner", name, "--seed", str(seed)]
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryFile() as lines:
        with suppress(subprocess.TimeoutExpired):
            command += ["--began", str(time.time())]
            subprocess.run(command, stdout=lines, cwd=scratch, timeout=seconds, check=True)
        lines.seek(0)
        return [json.loads(line) for line in lines]


def plot(curves: dict[str, list[list[float]]], seconds: float, seed: int, file: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7.5, 3.8), layout="constrained")
    panel = figure.add_subplot()
    for name, points in curves.items():
        steps, times, scores = zip(*points, strict=True)
        panel.plot(times, scores, ".-", label=f"{RUNNERS[name]} ({steps[-1]:,} steps)")
    panel.set(xlabel="Seconds, with start-up and evaluation", ylabel="Evaluation return")
    panel.set(xlim=(0, seconds), ylim=(0, None), title=f"{TASK} on one CPU core, seed {seed}")
    panel.spines[["top", "right"]].set_visible(False)
    panel.grid(alpha=0.25)
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    figure.savefig(file, dpi=120)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=180)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, default=Path("runs/race"))
    parser.add_argument("--runner", choices=RUNNERS, help=argparse.SUPPRESS)
    parser.add_argument("--began", type=float, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    use_cores(1)
    if arguments.runner:
        return run_one(arguments.runner, arguments.seed, arguments.began)
    curves = {name: race(name, arguments.seed, arguments.seconds) for name in RUNNERS}
    arguments.out.mkdir(parents=True, exist_ok=True)
    with (arguments.out / "race.csv").open("w", newline="") as file:
        table = csv.writer(file, lineterminator="\n")
        table.writerow(["runner", "seed", "env_steps", "wall_s", "return"])
        for name, points in curves.items():
            table.writerows([RUNNERS[name], arguments.seed, *point] for point in points)
    reported = {name: points for name, points in curves.items() if points}
    return plot(reported, arguments.seconds, arguments.seed, arguments.out / "race.png")


if __name__ == "__main__":
    main()
