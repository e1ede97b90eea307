"""Choosing the device, the threads and the compile mode, and recording the machine."""

import ctypes
import logging
import os
import platform
import re
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import metadata
from pathlib import Path
from typing import Any

import torch

from mbrl.compiler import find_compiler
from mbrl.errors import InputError
from mbrl.settings import value_at
from pipelines.config.schema import RunConfig
from world_models.planning.searches import Search

log = logging.getLogger("mbrl")

# A cold compile takes about as long as this many updates lose by running eagerly.
UPDATES_TO_REPAY_COMPILING = 5000

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def settle(config: RunConfig) -> RunConfig:
    """Replace each automatic choice with its outcome, which is what a run stores."""
    device = config.device
    if device == "auto":
        device = "cuda" if torch.cuda.is_available() else "cpu"
    if not re.fullmatch(r"cpu|cuda(:\d+)?", device):
        raise InputError(f"device: should be auto, cpu, cuda or cuda:N (given: {device})")
    if not _is_present(device):
        raise InputError(f"device: this machine has no {device}")
    can_fit_beside = _fits_with_lag(config) and device == "cpu" and cores() > 1
    threads = config.threads or (2 if can_fit_beside else 1)
    return config.model_copy(
        update={"device": device, "threads": threads, "compile": _compile_mode(config)}
    )


def adapt(config: RunConfig) -> RunConfig:
    """A stored run's settings, less what this machine lacks."""
    changes = {}
    if not _is_present(config.device):
        log.warning("This machine has no %s, so the run goes on on the CPU.", config.device)
        changes["device"] = "cpu"
    if config.compile == "on" and not find_compiler():
        log.warning("No C++ compiler was found, so the run goes on eagerly.")
        changes["compile"] = "off"
    return config.model_copy(update=changes)


def _is_present(device: str) -> bool:
    index = device.partition(":")[2]
    return not device.startswith("cuda") or int(index or 0) < torch.cuda.device_count()


def _compile_mode(config: RunConfig) -> str:
    if config.compile == "off":
        log.info("Running eagerly, as asked.")
        return "off"
    if not find_compiler():
        if config.compile == "on":
            raise InputError(
                "compile: 'on' needs a C++ compiler; install g++ or clang++, or set CXX"
            )
        log.warning("Running eagerly, which is slower: no C++ compiler was found.")
        return "off"
    if config.compile == "auto" and _planned_updates(config) < UPDATES_TO_REPAY_COMPILING:
        log.info("Running eagerly: the run is too short to repay compiling.")
        return "off"
    log.info("Compiling after the warm-up. The first time, that takes a minute or two.")
    return "on"


def _planned_updates(config: RunConfig) -> float:
    steps = config.steps - config.warmup
    if isinstance(search := config.learner, Search):  # twenty planning steps cost like an update
        return steps * search.horizon * search.iterations / 20
    if config.replay:
        return steps * value_at(config.replay.updates_per_step, config.steps)
    assert config.unroll
    samples = getattr(config.learner, "minibatch", config.unroll.length * config.env.copies)
    return steps * getattr(config.learner, "epochs", 1) / (samples * config.env.action_repeat)


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _fits_with_lag(config: RunConfig) -> bool:
    return bool(config.learned_model and config.learned_model.lag and not config.initial.freeze)


def fits_in_background(config: RunConfig) -> bool:
    return _fits_with_lag(config) and config.device == "cpu" and config.threads != 1


def keep_freed_memory() -> None:
    """glibc would hand each update's buffers back to the system, and fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**27)
        libc.mallopt(_M_MMAP_THRESHOLD, 2**25)


@contextmanager
def computing(threads: int) -> Iterator[None]:
    """A run's processor settings, which its caller gets back as they were."""
    before = torch.get_num_threads()
    was_flushing = torch.tensor(1e-30).mul(1e-10).item() == 0
    torch.set_num_threads(threads)
    torch.set_flush_denormal(True)  # Adam's averages decay into denormals, which are slow
    try:
        with torch.enable_grad():
            yield
    finally:
        torch.set_num_threads(before)
        torch.set_flush_denormal(was_flushing)


def describe_machine(device: str) -> dict[str, Any]:
    processor = platform.processor()
    with suppress(OSError):
        named = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
        processor = named[1] if named else processor
    versions = {"python": platform.python_version()}
    for package in ("mbrl-kit", "torch", "gymnasium", "mujoco", "numpy"):
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return {
        "versions": versions,
        "git_commit": _git_commit(),
        "hardware": {
            "system": f"{platform.system()} {platform.machine()}",
            "processor": processor,
            "cores": cores(),
            "gpu": torch.cuda.get_device_name(device) if device != "cpu" else None,
        },
    }


def _git_commit() -> str | None:
    """The toolkit's own commit, where it runs from a clone."""
    root = Path(__file__).parents[2]
    if (root / ".git").exists():
        command = ["git", "-C", str(root), "describe", "--always", "--dirty", "--exclude=*"]
        with suppress(OSError, subprocess.SubprocessError):
            return subprocess.run(
                command, capture_output=True, text=True, check=True
            ).stdout.strip()
    return None
