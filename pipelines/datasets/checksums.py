"""Knowing recorded steps by their content, whatever their file's name, format or order."""

import zlib

import numpy as np

from mbrl.data.transitions import Transitions

_CHUNK = 2**14


def checksum(steps: Transitions) -> str:
    """A sum over the rows, so that their order does not count. Nor does where a record was cut."""
    total = 0
    for first in range(0, len(steps.obs), _CHUNK):
        rows = np.column_stack([field[first : first + _CHUNK] for field in steps[:-1]])
        total += sum(map(zlib.crc32, np.ascontiguousarray(rows, np.float64)))
    return f"{total % 2**32:08x}"
