"""One Ray connection per process, shared by its users and shut down after the last."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from mbrl.errors import RunError, describe
from mbrl.imports import import_extra

_users: list[object] = []


@contextmanager
def staying_local() -> Iterator[Any]:
    """The `ray` module. Nodes started in this block contact nothing beyond this machine."""
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    switch = "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"  # off means loopback, on Linux too
    os.environ.setdefault(switch, "0")
    ray = import_extra("ray", "ray")
    # Ray reads that on import, which the caller's program may have done already.
    constants = ray._private.ray_constants
    constants.ENABLE_RAY_CLUSTER = constants.env_bool(switch, False)
    # Even with statistics and the dashboard off, that server asks three clouds' metadata services
    # where it runs. Ray has no setting to leave it out.
    node = import_module("ray._private.node").Node
    start, node.start_api_server = node.start_api_server, lambda *given, **named: None
    try:
        yield ray
    finally:
        node.start_api_server = start


@contextmanager
def connected(address: str, cpus: int) -> Iterator[Any]:
    """The `ray` module, connected to `address` or, for `local`, to a new instance on loopback.

    A connection that the caller's own program made is used as it is, and left open.
    """
    if address == "local":
        with staying_local() as ray:
            options = {"num_cpus": cpus, "include_dashboard": False, "object_store_memory": 2**28}
            ours = _connect(ray, address, options)
    else:
        ray = import_extra("ray", "ray")
        ours = _connect(ray, address, {})
    try:
        yield ray
    finally:
        if ours:
            _users.pop()
            if not _users:
                ray.shutdown()


def _connect(ray: Any, address: str, options: dict[str, Any]) -> bool:
    """Whether the connection is ours to close."""
    if not _users:
        if ray.is_initialized():
            return False
        try:
            ray.init(address, logging_level=logging.ERROR, **options)
        except Exception as error:
            raise RunError(f"cannot start Ray at {address}: {describe(error)}") from error
    _users.append(ray)
    return True
