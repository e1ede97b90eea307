"""Other people's CSV files of curves. Rows are numbered as a spreadsheet shows them."""

import csv
import io
import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd

from mbrl.errors import InputError
from mbrl.storage import reading
from pipelines.datasets.text import UNPACKERS, open_text

MAX_BYTES = 256 * 2**20

_HEAD = 2**16  # letters in which the header is sought
_MOST_TITLE_ROWS = _MOST_SPARE_CELLS = 50
_GROUPED = r"[-+]?[1-9]\d{0,2}(?:[.,]\d{3})+"


@dataclass(frozen=True)
class Sheet:
    path: Path
    cells: pd.DataFrame  # text, by row number and plain column name
    delimiter: str
    title: str  # what stands above the header

    def column(self, *names: str) -> str:
        """The first of these names that the sheet has."""
        name = next((name for name in names if name in self.cells), names[0])
        if (count := list(self.cells).count(name)) != 1:
            raise InputError(f"{self.path} needs one column {name}, and has {count}")
        return name

    def where(self, chosen: pd.Series) -> "Sheet":
        if not chosen.any():
            raise InputError(f"{self.path} has no value in column {chosen.name}")
        return replace(self, cells=self.cells[chosen])

    def texts(self, *names: str) -> pd.Series:
        cells = self.cells[self.column(*names)]
        if (empty := cells == "").any():
            raise InputError(f"{self.path}: row {empty.idxmax()}, column {cells.name} is empty")
        return cells

    def numbers(self, steps: str, *others: str) -> pd.DataFrame:
        """Those columns as finite numbers, with a decimal point or a decimal comma throughout."""
        columns = [self.column(name) for name in (steps, *others)]
        cells = self.cells[columns].stack().str.replace("−", "-")
        self._check_marks(cells, steps)
        values = pd.to_numeric(cells.str.replace(",", "."), errors="coerce").astype(float)
        if (bad := cells[~np.isfinite(values)]).size:
            fault = "is not a finite number" if bad.iloc[0] else "is empty"
            raise InputError(f"{self.path}: {_first(bad)} {fault}")
        return values.unstack().reindex(columns=columns)

    def _check_marks(self, cells: pd.Series, steps: str) -> None:
        numeric = cells[cells.str.fullmatch(r"[-+\d.,eE]+")]
        commas, points = (numeric[numeric.str.contains(mark, regex=False)] for mark in ",.")
        doubt = (
            commas.size
            and points.size
            and f"{_first(commas)} has a comma, and {_first(points)} a point"
        )
        for marked, is_usual in (commas, self.delimiter == ";"), (points, True):
            # Steps are whole, so there even the usual mark before three digits is suspect.
            suspect = marked[marked.index.get_level_values(1) == steps] if is_usual else marked
            if suspect.size and marked.str.fullmatch(_GROUPED).all():
                doubt = f"{_first(suspect)} may mean thousands"
        if doubt:
            raise InputError(
                f"{self.path}: the decimal mark is ambiguous: {doubt}; "
                "save it without thousands separators"
            )


def column_names(path: Path, known: Collection[str]) -> list[str]:
    """Without reading the rows."""
    with reading(path), open_text(path) as file:
        return _header(file.read(_HEAD).removeprefix("\ufeff").split("\n"), known)[0]


def _header(lines: list[str], known: Collection[str]) -> tuple[list[str], int, str]:
    """The names, number and delimiter of the early row with the most `known` names."""
    choices = [
        (_cells(line, delimiter), row, delimiter)
        for row, line in enumerate(islice(lines, _MOST_TITLE_ROWS), 1)
        for delimiter in ",;\t"
    ]
    return max(choices, key=lambda c: sum(name in known for name in c[0]), default=([], 0, ","))


def read_sheet(path: Path, known: Collection[str]) -> Sheet:
    with reading(path):
        if path.suffix.lower() in UNPACKERS:
            raise InputError(f"{path} is compressed; unpack it")
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is larger than {MAX_BYTES // 2**20} MiB")
        with open_text(path) as file:
            lines = file.read().removeprefix("\ufeff").split("\n")
        names, row, delimiter = _header(lines, known)
        if not set(names) & set(known):
            raise InputError(f"{path}: no header with the expected column names was found")
        # A program that appends to its log may write its heading again.
        rows = ("" if line == lines[row - 1] or line[:2] == "#{" else line for line in lines[row:])
        cells = pd.read_csv(
            io.StringIO("\n".join([lines[row - 1], *rows])),
            sep=delimiter,
            names=range(len(names) + _MOST_SPARE_CELLS),
            dtype=object,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        )[1:]
    cells.index += row
    if (spare := (cells.iloc[:, len(names) :] != "").any(axis=1)).any():
        raise InputError(f"{path}: row {spare.idxmax()} has more cells than the header")
    cells = cells.iloc[:, : len(names)].map(str.strip).set_axis(names, axis=1)
    if (cells := cells[(cells != "").any(axis=1)]).empty:
        raise InputError(f"{path} has no rows")
    return Sheet(path, cells, delimiter, "\n".join(lines[: row - 1]))


def _cells(line: str, delimiter: str) -> list[str]:
    """`Mean Return` and `mean_return` are one name."""
    cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    return [re.sub(r"[\s_-]+", "_", cell.strip().lower()) for cell in cells]


def _first(cells: pd.Series) -> str:
    (row, column), text = cells.index[0], cells.iloc[0]
    return f"row {row}, column {column}" + (f" ({text[:40]})" if text else "")
