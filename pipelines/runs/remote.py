"""A run's copy on any file system that fsspec reaches."""

import json
import re
from pathlib import Path
from typing import Any

from mbrl import storage
from mbrl.errors import InputError
from pipelines.runs import checkpoints
from pipelines.runs.folder import RunFolder

_SECRET_IN_URL = re.compile(r"://[^/\s]*:[^/\s]*@|https?://[^/\s]*@|://\S*\?")
_ESSENTIALS = ("config.yaml", "metrics.jsonl", "run.json")
# Files that never change once written, or only grow.
_EXTRAS = ("tensorboard/*", "videos/*.mp4")
_REWRITTEN = ("policy/*", "best_policy/*", "model/*")


def refuse_credentials(text: str) -> None:
    """The text is stored with the run. So it is not repeated in the message either."""
    if _SECRET_IN_URL.search(text):
        raise InputError(
            "a sync URL may hold no password, token or query, because it is saved with the run; "
            "give credentials through the environment"
        )


class Remote:
    def __init__(self, url: str) -> None:
        import fsspec

        refuse_credentials(url)
        self.url = url
        self._sent: dict[str, tuple[int, int]] = {}
        self._opened: tuple[Any, str] | None = None
        protocol = fsspec.core.split_protocol(url)[0]
        try:
            fsspec.get_filesystem_class(protocol)
        except (ImportError, ValueError) as error:
            hint = "in the mbrl-kit clone, run: pip install '.[s3]'" if protocol == "s3" else error
            raise InputError(f"cannot use {url}: {hint}") from error

    @property
    def _fs(self) -> Any:
        """Connected on first use, which for uploads is on the background thread."""
        import fsspec

        if self._opened is None:
            self._opened = fsspec.url_to_fs(self.url, use_listings_cache=False)
        return self._opened[0]

    def _path(self, name: str) -> str:
        assert self._fs and self._opened
        return f"{self._opened[1].rstrip('/')}/{name}"

    def _read(self, name: str) -> bytes:
        content: bytes = self._fs.cat_file(self._path(name))
        return content

    def _read_checkpoint(self, name: str) -> bytes:
        return self._read(f"checkpoints/{name}")

    def _write(self, name: str, content: bytes) -> None:
        path = self._path(name)
        if self._fs.async_impl:  # an object store: an object appears whole or not at all
            self._fs.pipe_file(path, content)
        else:
            self._fs.makedirs(path.rpartition("/")[0], exist_ok=True)
            self._fs.pipe_file(path + ".partial", content)
            self._fs.mv(path + ".partial", path)

    def _checkpoint_sizes(self) -> dict[str, int]:
        try:
            listing = self._fs.ls(self._path("checkpoints"), detail=True)
        except FileNotFoundError:
            return {}
        return {entry["name"].rpartition("/")[2]: entry["size"] for entry in listing}

    def push(self, folder: RunFolder, keep: int) -> None:
        """Send what is new. The newest checkpoint's manifest goes after all that it needs."""
        if not self._sent:
            self._refuse_another_run(folder)
        newest = checkpoints.Checkpoints(folder.checkpoints).manifests()[0]
        manifest = (folder.checkpoints / newest).read_bytes()
        present = self._checkpoint_sizes()
        for entry in checkpoints.files(json.loads(manifest)):
            local = folder.checkpoints / entry["name"]
            if present.get(local.name) != local.stat().st_size:
                self._write(f"checkpoints/{local.name}", local.read_bytes())
        for name in _ESSENTIALS:
            self._send_if_changed(folder, folder.path / name)
        if self._send_if_changed(folder, folder.checkpoints / newest, manifest):
            names = list({*present, newest})
            for name in checkpoints.obsolete(names, newest, keep, self._read_checkpoint):
                self._fs.rm_file(self._path(f"checkpoints/{name}"))
        for pattern in _REWRITTEN + _EXTRAS:
            for path in sorted(folder.path.glob(pattern), reverse=True):
                if path.suffix != ".partial":
                    self._send_if_changed(folder, path)

    def _send_if_changed(self, folder: RunFolder, path: Path, content: bytes | None = None) -> bool:
        name, stat = path.relative_to(folder.path).as_posix(), path.stat()
        version = stat.st_mtime_ns, stat.st_size if content is None else hash(content)
        if self._sent.get(name) == version:
            return False
        self._write(name, path.read_bytes() if content is None else content)
        self._sent[name] = version
        return True

    def _refuse_another_run(self, folder: RunFolder) -> None:
        try:
            theirs = json.loads(self._read("run.json")).get("id")
        except FileNotFoundError:
            return
        if theirs != folder.read_info()["id"]:
            raise FileExistsError(f"{self.url} holds another run")

    def pull(self, folder: RunFolder) -> None:
        """Download what a resume needs: the newest whole checkpoint, and then the logs."""

        def download(name: str) -> bytes:
            content = self._read_checkpoint(name)
            folder.checkpoints.mkdir(parents=True, exist_ok=True)
            storage.write_atomically(folder.checkpoints / name, content)
            return content

        with storage.reading(self.url):
            try:
                essentials = {name: self._read(name) for name in _ESSENTIALS}
            except FileNotFoundError as error:
                raise InputError(f"{self.url} holds no run") from error
            manifests = checkpoints.newest_first(self._checkpoint_sizes())
            whole = checkpoints.newest_whole(manifests, download, self.url)
            for name in manifests:
                if name > f"step-{whole['env_steps']:012}.json":
                    (folder.checkpoints / name).unlink(missing_ok=True)
            for name, content in essentials.items():
                storage.write_atomically(folder.path / name, content)
