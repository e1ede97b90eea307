"""Hopper-v5 on one core, for the same time each: return against seconds from process start.

    python benchmarks/race.py --out results/race

Each line is the median over three seeds, and its band reaches from the lowest to the highest.
`--redraw` draws the `race.csv` in that folder again, and runs nothing.

RLtools is built beforehand. Ours use the native engine's library as they find it.
For a cold start, set XDG_CACHE_HOME to an empty folder.
The other libraries run on their own defaults.
"""

import argparse
import csv
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from peers import PEERS, peer_sac, rltools_sac, scaled, use_cores

TASK, EVAL_EVERY, EPISODES, MOST_STEPS = "Hopper-v5", 1250, 3, 10**6
RARER = 4  # RLtools is evaluated this much more rarely, or it would do little else
RUNNERS = {
    "dhmbpo": "mbrl-kit dhmbpo",
    "sac": "mbrl-kit sac",
    "RLtools": "RLtools SAC",
    "SBX": "SBX SAC",
    "Stable-Baselines3": "Stable-Baselines3 SAC",
}


def episode(env: Any, act: Callable[[Any], Any]) -> float:
    obs, total, ended = env.reset()[0], 0.0, False
    while not ended:
        obs, reward, *flags, _ = env.step(act(obs))
        total, ended = total + reward, any(flags)
    return float(total)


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
    elif name == "RLtools":
        state, env = rltools_sac(TASK, "race", STEP_LIMIT=MOST_STEPS).State(seed), scaled(TASK)
        env.reset(seed=seed + 1)
        for env_steps in range(1, MOST_STEPS):
            state.step()
            if not env_steps % (RARER * EVAL_EVERY):
                report(
                    env_steps, sum(episode(env, state.action) for _ in range(EPISODES)) / EPISODES
                )
    else:
        import pipelines

        flags = {
            "steps": MOST_STEPS,
            "eval_every": EVAL_EVERY,
            "eval_episodes": EPISODES,
            "threads": 1,
        }
        for epoch in pipelines.build(name, TASK, seed=seed, device="cpu", **flags):
            report(epoch.env_steps, epoch.metrics["eval/return"])


def race(name: str, seed: int, seconds: float) -> list[list[float]]:
    command = [sys.executable, __file__, "--runner", name, "--seed", str(seed)]
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryFile() as lines:
        with suppress(subprocess.TimeoutExpired):
            command += ["--began", str(time.time())]
            subprocess.run(command, stdout=lines, cwd=scratch, timeout=seconds, check=True)
        lines.seek(0)
        return [json.loads(line) for line in lines if line.startswith(b"[")]


def plot(table: Path, seconds: float, file: Path) -> None:
    """A seed counts with its latest evaluation, from when all of its runner's seeds have one."""
    import numpy as np
    import pandas as pd

    from pipelines.reports import style

    points, lines = pd.read_csv(table), {}
    seeds = points["seed"].nunique()
    spread = f"median and range of {seeds} seeds" if seeds > 1 else "one seed"
    with style.drawing():
        figure, (panel,) = style.panels([f"{TASK} on one CPU core: {spread}"], 5.5, 1, 2.6)
        runners = points.groupby("runner", sort=False)
        for colour, (runner, own) in zip(style.COLOURS, runners, strict=False):
            latest = own.pivot_table("return", "wall_s", "seed").ffill().dropna()
            latest.loc[max(seconds, latest.index[-1])] = latest.iloc[-1]
            low, median, high = np.quantile(latest, [0, 0.5, 1], axis=1)
            panel.fill_between(latest.index, low, high, step="post", color=colour, alpha=0.15, lw=0)
            steps = own.groupby("seed")["env_steps"].max().median()
            (lines[f"{runner} ({steps:,.0f} steps)"],) = panel.step(
                latest.index, median, where="post", color=colour
            )
        panel.set(xlabel="Seconds, with start-up and evaluation", ylabel="Evaluation return")
        panel.set(xlim=(0, seconds), ylim=(0, None))
        style.add_legend(figure, lines)
    figure.savefig(file, dpi=160)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=90)
    parser.add_argument("--seed", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--redraw", action="store_true")
    parser.add_argument("--out", type=Path, default=Path("runs/race"))
    parser.add_argument("--runner", choices=RUNNERS, help=argparse.SUPPRESS)
    parser.add_argument("--began", type=float, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    use_cores(1)
    if arguments.runner:
        return run_one(arguments.runner, arguments.seed[0], arguments.began)
    table = arguments.out / "race.csv"
    if not arguments.redraw:
        rltools_sac(TASK, "race", STEP_LIMIT=MOST_STEPS)  # which builds it
        arguments.out.mkdir(parents=True, exist_ok=True)
        with table.open("w", newline="", buffering=1) as file:
            rows = csv.writer(file, lineterminator="\n")
            rows.writerow(["runner", "seed", "env_steps", "wall_s", "return"])
            for seed in arguments.seed:
                for name, label in RUNNERS.items():
                    rows.writerows([label, seed, *p] for p in race(name, seed, arguments.seconds))
    return plot(table, arguments.seconds, arguments.out / "race.png")


if __name__ == "__main__":
    main()
