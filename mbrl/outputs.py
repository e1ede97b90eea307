"""The one rule for writing: replace only what this toolkit wrote for the same purpose.

A name proves nothing, so each folder keeps receipts: a line for every file that was written there,
with its purpose and checksum. A file without one is the user's, as is one that has since changed.
"""

import hashlib
import json
import logging
import os
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from mbrl import storage
from mbrl.errors import InputError, RunError

RECEIPTS = ".mbrl-written"
ASIDE = "set-aside"

PathLike = str | os.PathLike[str]
log = logging.getLogger("mbrl")


def unique_stamp() -> str:
    return f"{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:4]}"


def place_aside() -> str:
    """A new subfolder's name, for files that are in the way and must not be lost."""
    return f"{ASIDE}/{unique_stamp()}"


class Output:
    """Files in one folder. Make it before the work: it refuses `names` that may not be written.

    `purpose` names the writer, as in `mbrl compare`. `inputs` are the files that the work reads.
    In a folder that lacks the receipts, files that `looks_ours` accepts are set aside.
    """

    def __init__(
        self,
        folder: PathLike,
        purpose: str,
        names: Iterable[str],
        inputs: Iterable[PathLike] = (),
        looks_ours: Callable[[Path], bool] = lambda file: False,
    ) -> None:
        self.folder, self._purpose, self._looks_ours = Path(folder), purpose, looks_ours
        self._inputs = [path for path in inputs if os.path.exists(path)]
        storage.check_writable(self.folder)
        self._check(names)

    def write(self, files: Mapping[str, bytes]) -> list[str]:
        """Gives their paths. None appears until all are whole, and then they do in this order."""
        with self.staging(*files) as partials:
            for partial, content in zip(partials, files.values(), strict=True):
                storage.write_durably(partial, content)
        return [str(self.folder / name) for name in files]

    @contextmanager
    def staging(self, *names: str) -> Iterator[list[Path]]:
        """A new file to fill for each name. They take those names when the block has succeeded."""
        try:
            with ExitStack() as stack:
                self._check(names)
                self.folder.mkdir(parents=True, exist_ok=True)
                partials = [stack.enter_context(storage.beside(self.folder / n)) for n in names]
                yield partials
                self._set_aside(self._check(names))  # again: that may have taken long
                # First, so that after a crash the old content and the new both have their receipt.
                self._add_receipts(map(self._receipt, names, partials))
                for name, partial in zip(names, partials, strict=True):
                    storage.replace(partial, self.folder / name)
        except OSError as error:
            raise RunError(f"cannot write to {self.folder}: {error.strerror or error}") from error

    def _check(self, names: Iterable[str]) -> list[str]:
        """Gives those that only look like ours."""
        doubtful = []
        with storage.reading(self.folder):
            receipts = self._receipts()
            unknown = not any(f" {json.dumps(self._purpose)} " in line for line in receipts)
            for name in names:
                if not os.path.lexists(file := self.folder / name):
                    continue
                if file.exists() and any(map(file.samefile, self._inputs)):
                    raise InputError(f"{file} is an input of {self._purpose}; write somewhere else")
                plain = file.is_file() and not file.is_symlink()
                if plain and self._receipt(name, file) in receipts:
                    continue
                if any(line.startswith(self._heading(name)) for line in receipts):
                    reason = f"has changed since {self._purpose} wrote it"
                elif plain and unknown and self._looks_ours(file):
                    doubtful.append(name)
                    continue
                else:
                    reason = f"exists, and {self._purpose} has no record of writing it"
                raise InputError(f"{file} {reason}; move it away, or write somewhere else")
        return doubtful

    def _set_aside(self, names: list[str]) -> None:
        if names:
            (place := self.folder / place_aside()).mkdir(parents=True)
            for name in names:
                (self.folder / name).rename(place / name)
            log.info("The earlier files are kept in %s.", place)

    def _heading(self, name: str) -> str:
        return f"{json.dumps(name)} {json.dumps(self._purpose)} "

    def _receipt(self, name: str, file: Path) -> str:
        with file.open("rb") as content:
            return self._heading(name) + hashlib.file_digest(content, "sha256").hexdigest()

    def _receipts(self) -> set[str]:
        file = self.folder / RECEIPTS
        return set(file.read_text("ascii", "replace").splitlines()) if file.exists() else set()

    def _add_receipts(self, lines: Iterable[str]) -> None:
        """Appended, so that two commands can write to one folder at once."""
        if new := sorted(set(lines) - self._receipts()):
            # Each begins its own line, also after one that a full disk has cut short.
            storage.write_durably(self.folder / RECEIPTS, "\n".join(["", *new]).encode(), "ab")


def refuse_input_folder(folder: PathLike, inputs: Iterable[PathLike]) -> None:
    """For a run or a model, whose files would change what a folder of data is read as."""
    for given in filter(os.path.isdir, inputs):
        if Path(folder).resolve() == Path(given).resolve():
            raise InputError(f"{folder} is an input; write somewhere else, such as to a subfolder")


def save(folder: PathLike, purpose: str, files: Mapping[str, bytes]) -> None:
    """For content that took no work to make."""
    Output(folder, purpose, files).write(files)
