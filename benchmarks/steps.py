"""The cost of a real step of `dhmbpo`, all work but evaluation included.

python benchmarks/steps.py peers [TASK...]    against Stable-Baselines3's SAC, on one core
python benchmarks/steps.py growth             at 500,000 stored steps against 50,000
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

from peers import interleaved, peer_sac, repeated, use_cores

TASKS = ["Hopper-v5", "HalfCheetah-v5", "Walker2d-v5", "Ant-v5", "Humanoid-v5"]
PERIOD = 200  # a whole number of fits and refills


def started(task: str, stored: int = 0) -> Any:
    """A tuned loop just past its first fit, whose buffer holds at least `stored` steps."""
    import numpy as np

    import pipelines
    from mbrl.compiler import Compiler, has_bfloat16
    from pipelines.loops.off_policy import OffPolicyLoop

    loop = OffPolicyLoop(
        pipelines.preset("dhmbpo", task),
        None,
        Compiler(True, required=True, bfloat16=has_bfloat16()),
    )
    loop.collector.restart()
    while loop.env_steps < loop.config.warmup:
        loop.advance()
    while loop.env_steps < stored:
        loop.replay.append(loop.replay.take(np.arange(loop.config.warmup)))
        loop.collector.env_steps = loop.replay.total
    return loop


def against_peer(task: str) -> None:
    from mbrl.envs.making import make_env

    loop = started(task)
    peer = peer_sac("Stable-Baselines3", make_env(loop.config.env)).learn(100)
    theirs = partial(peer.learn, PERIOD // 2, reset_num_timesteps=False)
    seconds = interleaved({"ours": repeated(loop.advance, PERIOD), "peer": theirs}, rounds=3)
    ours, other = seconds["ours"] / PERIOD * 1e3, seconds["peer"] / (PERIOD // 2) * 1e3
    print(f"{task}: {ours:.1f} ms against {other:.1f} ms, {ours / other:.2f} times")


def growth() -> None:
    from mbrl.checkpoints import Checkpoints

    loops = {f"{stored:,}": started(TASKS[0], stored=stored) for stored in (50_000, 500_000)}
    jobs = {name: repeated(loop.advance, PERIOD) for name, loop in loops.items()}
    with tempfile.TemporaryDirectory() as scratch:
        for name, loop in loops.items():
            store = Checkpoints(Path(scratch, name))
            jobs[f"checkpoint at {name}"] = lambda loop=loop, store=store: store.save(
                loop.env_steps, loop.state_dict(), loop.rings, keep=3
            )
        seconds = interleaved(jobs, rounds=7)
    for prefix, label in ("", f"{PERIOD} steps"), ("checkpoint at ", "one checkpoint"):
        small, large = (seconds[prefix + name] for name in loops)
        print(
            f"{label}: {small:.3f} s at 50,000, {large:.3f} s at 500,000, {large / small:.2f} times"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=["peers", "growth"])
    parser.add_argument("tasks", nargs="*", default=TASKS)
    arguments = parser.parse_args()
    use_cores(1)
    from pipelines.runs import hardware

    hardware.keep_freed_memory()
    with hardware.computing(threads=1):
        if arguments.measure == "growth":
            growth()
        else:
            for task in arguments.tasks:
                against_peer(task)


if __name__ == "__main__":
    main()
