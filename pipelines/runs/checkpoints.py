"""Checkpoints: atomic, checksummed and versioned.

`step-N.json` is a manifest, and is written last: without it there is no checkpoint. It names one
state file and the segments of real transitions, which are written once and shared. A file's name
includes its checksum, so a name never changes its meaning.
"""

import hashlib
import json
import logging
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from mbrl import storage
from mbrl.data.replay import Replay
from mbrl.errors import InputError

FORMAT = 1
MANIFEST = re.compile(r"step-\d{12}\.json")

Manifest = dict[str, Any]
log = logging.getLogger("mbrl")

_DATA_FILE = re.compile(r"(state|rows)-[\d-]+-[0-9a-f]{16}\.safetensors")


class Checkpoints:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._segments: list[dict[str, Any]] = []

    def manifests(self) -> list[str]:
        return newest_first(path.name for path in self.folder.glob("step-*"))

    def save(self, env_steps: int, state: dict[str, Any], replay: Replay, keep: int) -> None:
        self.folder.mkdir(exist_ok=True)
        segments = [segment for segment in self._segments if segment["stop"] > replay.first]
        first = segments[-1]["stop"] if segments else replay.first
        if first < replay.total or not segments:
            rows = replay.packed(np.arange(first, replay.total))
            entry = self._write(f"rows-{first:012}-{replay.total:012}", rows)
            segments.append(entry | {"stop": replay.total})
        manifest = {
            "format": FORMAT,
            "env_steps": env_steps,
            "rows": len(replay),
            "state": self._write(f"state-{env_steps:012}", state),
            "segments": segments,
        }
        storage.write_json(self.folder / f"step-{env_steps:012}.json", manifest)
        self._segments = segments
        self._prune(f"step-{env_steps:012}.json", keep)

    def load(self) -> tuple[dict[str, Any], np.ndarray]:
        """The state and the real rows of the newest checkpoint that verifies."""
        manifest, contents = newest_whole(
            self.manifests(), lambda name: (self.folder / name).read_bytes(), self.folder
        )
        with storage.reading(self.folder):
            state, *parts = (storage.decode_tree(contents.pop(f["name"])) for f in files(manifest))
            rows = np.concatenate(parts)
            self._segments = manifest["segments"]
            return state, rows[len(rows) - manifest["rows"] :]

    def _write(self, stem: str, tree: Any) -> dict[str, Any]:
        content = storage.encode_tree(tree)
        digest = hashlib.sha256(content).hexdigest()
        name = f"{stem}-{digest[:16]}.safetensors"
        storage.write_atomically(self.folder / name, content)
        return {"name": name, "sha256": digest}

    def _prune(self, newest: str, keep: int) -> None:
        names = [path.name for path in self.folder.iterdir()]
        for name in obsolete(names, newest, keep, lambda name: (self.folder / name).read_bytes()):
            (self.folder / name).unlink()


def newest_first(names: Iterable[str]) -> list[str]:
    return sorted(filter(MANIFEST.fullmatch, names), reverse=True)


def files(manifest: Manifest) -> list[dict[str, Any]]:
    """The state file's entry, then each segment's."""
    entries = [manifest["state"], *manifest["segments"]]
    if not all(_DATA_FILE.fullmatch(entry["name"]) for entry in entries):
        raise ValueError("it names a file that is no part of a checkpoint")
    return entries


def newest_whole(
    manifests: list[str], read: Callable[[str], bytes], place: object
) -> tuple[Manifest, dict[str, bytes]]:
    """The first manifest whose files all match their checksums, and the content of each by name."""
    faults = []
    for name in manifests:
        try:
            contents = {name: read(name)}
            manifest = json.loads(contents[name])
            storage.check_format(manifest, FORMAT, name)
            for entry in files(manifest):
                contents[entry["name"]] = read(entry["name"])
                if hashlib.sha256(contents[entry["name"]]).hexdigest() != entry["sha256"]:
                    raise ValueError(f"{entry['name']} does not match its checksum")
        except storage.NewerFormatError:
            raise
        except (FileNotFoundError, ValueError, KeyError, TypeError, RecursionError) as error:
            faults.append(f"{name} ({error})")
            continue
        for fault in faults:
            log.warning("Skipped the damaged checkpoint %s.", fault)
        return manifest, contents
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
        except (ValueError, KeyError, TypeError):
            continue
    leftovers = [name for name in names if _DATA_FILE.match(name) or name.endswith(".partial")]
    return [name for name in newest_first(names) + leftovers if name not in needed]
