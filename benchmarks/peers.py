"""What the benchmarks share: other libraries' SAC, and fair timing."""

import os
import statistics
import time
from collections.abc import Callable
from typing import Any

PEERS = {"Stable-Baselines3": "stable_baselines3", "SBX": "sbx"}


def use_cores(count: int) -> None:
    """Call before PyTorch or JAX is imported: JAX sizes its thread pool from the affinity."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-count:])
    os.environ.update(OMP_NUM_THREADS=str(count), JAX_PLATFORMS="cpu")


def peer_sac(name: str, env: Any, **options: Any) -> Any:
    """The library's SAC on its own defaults, unless `options` say otherwise."""
    library = __import__(PEERS[name])
    return library.SAC("MlpPolicy", env, device="cpu", **options)


def scaled(task: str) -> Any:
    import gymnasium as gym

    return gym.wrappers.RescaleAction(gym.make(task), -1, 1)


def rltools_sac(task: str, name: str, **options: Any) -> Any:
    """The module that RLtools compiles for these options, and keeps under `name`."""
    import rltools

    return rltools.SAC(
        lambda: scaled(task), enable_evaluation=False, interface_name=name, **options
    )


def interleaved(jobs: dict[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    """Each job's median seconds. Taking turns spreads the machine's drift over all of them."""
    seconds: dict[str, list[float]] = {name: [] for name in jobs}
    for _ in range(rounds + 1):
        for name, job in jobs.items():
            began = time.perf_counter()
            job()
            seconds[name].append(time.perf_counter() - began)
    return {name: statistics.median(times[1:]) for name, times in seconds.items()}  # less compiling


def repeated(job: Callable[[], object], times: int) -> Callable[[], object]:
    return lambda: [job() for _ in range(times)]
