"""Checkpoints: atomic, checksummed and versioned.

`step-N.json` is a manifest, and is written last: without it there is no checkpoint. It names one
state file and the segments of real data, which are written once and shared. A file's name includes
its checksum, so a name never changes its meaning.
"""

import hashlib
import json
import logging
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from mbrl import storage
from mbrl.data.ring import Ring
from mbrl.errors import InputError

FORMAT = 1

Manifest = dict[str, Any]
log = logging.getLogger("mbrl")

_MANIFEST = re.compile(r"step-\d{12}\.json")
_DATA_FILE = re.compile(r"[a-z]+-[\d-]+-[0-9a-f]{16}\.safetensors")
_MALFORMED = (ValueError, KeyError, TypeError, AttributeError, RecursionError)


class Checkpoints:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._rings: dict[str, dict[str, Any]] = {}  # as in the newest manifest

    def manifests(self) -> list[str]:
        return newest_first(path.name for path in self.folder.glob("step-*"))

    def save(
        self, env_steps: int, state: dict[str, Any], rings: Mapping[str, Ring], keep: int
    ) -> None:
        self.folder.mkdir(exist_ok=True)
        manifest: Manifest = {
            "format": FORMAT,
            "env_steps": env_steps,
            "rings": {name: self._extend(name, ring) for name, ring in rings.items()},
            "state": self._write(f"state-{env_steps:012}", state),
        }
        newest = f"step-{env_steps:012}.json"
        storage.write_json(self.folder / newest, manifest)
        self._rings = manifest["rings"]
        for name in obsolete(
            [path.name for path in self.folder.iterdir()], newest, keep, self._read
        ):
            (self.folder / name).unlink()

    def load(self) -> dict[str, Any]:
        """The state of the newest checkpoint that verifies."""
        manifest = newest_whole(self.manifests(), self._read, self.folder)
        with storage.reading(self.folder):
            self._rings = manifest["rings"]
            state: dict[str, Any] = self._decode(manifest["state"])
        return state

    def fill(self, rings: Mapping[str, Ring]) -> None:
        """Restore the real data of the checkpoint just loaded, a segment at a time."""
        for name, ring in rings.items():
            stored = self._rings[name]
            pieces = ((segment["stop"], self._decode(segment)) for segment in stored["segments"])
            ring.restore(stored["first"], pieces)

    def _extend(self, name: str, ring: Ring) -> dict[str, Any]:
        """Write the rows that no segment holds yet."""
        earlier = self._rings.get(name, {"segments": []})["segments"]
        segments = [segment for segment in earlier if segment["stop"] > ring.first]
        first = segments[-1]["stop"] if segments else ring.first
        if first < ring.total:
            entry = self._write(
                f"{name}-{first:012}-{ring.total:012}", ring.take(np.arange(first, ring.total))
            )
            segments.append(entry | {"stop": ring.total})
        return {"first": ring.first, "segments": segments}

    def _write(self, stem: str, tree: Any) -> dict[str, Any]:
        content = storage.encode_tree(tree)
        digest = hashlib.sha256(content).hexdigest()
        name = f"{stem}-{digest[:16]}.safetensors"
        storage.write_atomically(self.folder / name, content)
        return {"name": name, "sha256": digest}

    def _read(self, name: str) -> bytes:
        return (self.folder / name).read_bytes()

    def _decode(self, entry: dict[str, Any]) -> Any:
        return storage.decode_tree(self._read(entry["name"]))


def newest_first(names: Iterable[str]) -> list[str]:
    return sorted(filter(_MANIFEST.fullmatch, names), reverse=True)


def files(manifest: Manifest) -> list[dict[str, Any]]:
    """The state file's entry, then each segment's."""
    segments = (segment for ring in manifest["rings"].values() for segment in ring["segments"])
    entries = [manifest["state"], *segments]
    if not all(_DATA_FILE.fullmatch(entry["name"]) for entry in entries):
        raise ValueError("it names a file that is no part of a checkpoint")
    return entries


def newest_whole(manifests: list[str], read: Callable[[str], bytes], place: object) -> Manifest:
    """The first manifest whose files all match their checksums."""
    faults = []
    for name in manifests:
        try:
            manifest: Manifest = json.loads(read(name))
            storage.check_format(manifest, FORMAT, name)
            for entry in files(manifest):
                if hashlib.sha256(read(entry["name"])).hexdigest() != entry["sha256"]:
                    raise ValueError(f"{entry['name']} does not match its checksum")
        except storage.NewerFormatError:
            raise
        except (FileNotFoundError, *_MALFORMED) as error:
            faults.append(f"{name} ({error})")
            continue
        for fault in faults:
            log.warning("Skipped the damaged checkpoint %s.", fault)
        return manifest
    detail = f"; the newest is {faults[0]}" if faults else ""
    raise InputError(f"{place} has no checkpoint that verifies{detail}")


def obsolete(names: list[str], newest: str, keep: int, read: Callable[[str], bytes]) -> list[str]:
    """What to delete, manifests first, so that `newest` and its predecessors make `keep`.

    A manifest later than `newest` is one that a resume found damaged.
    """
    needed: set[str] = set()
    for name in [name for name in newest_first(names) if name <= newest][:keep]:
        try:
            needed |= {name, *(entry["name"] for entry in files(json.loads(read(name))))}
        except _MALFORMED:
            continue
    leftovers = [name for name in names if _DATA_FILE.match(name) or name.endswith(".partial")]
    return [name for name in newest_first(names) + leftovers if name not in needed]
