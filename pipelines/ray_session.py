"""One Ray connection per process, shared by its users and shut down after the last."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from mbrl.errors import RunError, describe
from mbrl.imports import import_extra

_users: list[object] = []


@contextmanager
def connected(address: str, cpus: int) -> Iterator[Any]:
    """The `ray` module, connected to `address` or, for `local`, to a new instance on loopback.

    A connection that the caller's own program made is used as it is, and left open.
    """
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    if address == "local":
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # bind to loopback
    ray = import_extra("ray", "ray")
    if ray.is_initialized() and not _users:
        yield ray
        return
    if not _users:
        local = {"num_cpus": cpus, "include_dashboard": False, "object_store_memory": 2**28}
        try:
            ray.init(address, logging_level=logging.ERROR, **(local if address == "local" else {}))
        except Exception as error:
            raise RunError(f"cannot start Ray at {address}: {describe(error)}") from error
    _users.append(ray)
    try:
        yield ray
    finally:
        _users.pop()
        if not _users:
            ray.shutdown()
