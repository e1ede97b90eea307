"""Which reader a file needs, which files a folder holds, and the two formats that we write."""

import io
import re
from pathlib import Path

import numpy as np

from mbrl.data.endings import with_blanks
from mbrl.errors import InputError
from pipelines.datasets import archives
from pipelines.datasets.columns import VECTORS, Columns
from pipelines.datasets.dataset import ARRAYS, Dataset
from pipelines.datasets.recordings import Recording
from pipelines.datasets.text import UNPACKERS

_READERS = {
    ".npz": archives.read_npz,
    ".h5": archives.read_hdf5,
    ".hdf5": archives.read_hdf5,
    ".parquet": archives.read_parquet,
    ".pq": archives.read_parquet,
}
_NOT_READ = ".xlsx", ".xls", ".ods", ".mat", ".npy", ".pkl", ".pickle", ".pt", ".json", ".zst"


def read_file(path: Path, columns: Columns) -> Recording:
    """A file with any other ending is taken as a text table."""
    if reader := _READERS.get(path.suffix.lower()):
        return reader(path, columns)
    if path.suffix.lower() in _NOT_READ:
        raise InputError(
            f"{path}: {path.suffix} files are not read; save it as CSV, Parquet, .npz or HDF5"
        )
    from pipelines.datasets.sheets import read_csv  # pandas is slow to import

    return read_csv(path, columns)


def files_in(folder: Path) -> list[Path]:
    """With `run2` before `run10`. Beside other data, a `.txt` file is taken for notes."""

    def order(file: Path) -> list[str]:
        return [piece.zfill(20) for piece in re.split(r"(\d+)", file.name)]

    def ending(file: Path) -> str:
        return Path(file.stem if file.suffix.lower() in UNPACKERS else file).suffix.lower()

    files = [file for file in folder.iterdir() if file.is_file() and file.name[0] not in ".~"]
    for endings in ((*_READERS, ".csv", ".tsv"), (".txt", ".dat")):
        if found := [file for file in files if ending(file) in endings]:
            return sorted(found, key=order)
    return []


def npz_bytes(dataset: Dataset) -> bytes:
    buffer, arrays = io.BytesIO(), dict(zip(ARRAYS, with_blanks(dataset.steps), strict=True))
    if not dataset.has_reward:
        del arrays["rewards"]
    np.savez(buffer, allow_pickle=False, **arrays)
    return buffer.getvalue()


def csv_bytes(dataset: Dataset) -> bytes:
    header, parts = [], with_blanks(dataset.steps)._asdict()
    if not dataset.has_reward:
        del parts["reward"]
    for part, values in parts.items():
        header += [f"{part}_{i}" for i in range(values.shape[1])] if part in VECTORS else [part]
    buffer, table = io.BytesIO(), np.column_stack(list(parts.values()))
    digits = "%.17g" if table.dtype == np.float64 else "%.9g"
    np.savetxt(buffer, table, fmt=digits, delimiter=",", header=",".join(header), comments="")
    return buffer.getvalue()
