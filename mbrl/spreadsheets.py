"""Reading a CSV file as people really save it, one row at a time."""

import codecs
import csv
import math
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import TextIO

from mbrl.errors import InputError

MAX_BYTES = 2 * 2**30
MAX_LINE = 2**20
MAX_TITLE_ROWS = 50

_DELIMITERS = ",;\t"
_WORDS = {"true": 1.0, "false": 0.0}
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")


def plain_name(heading: str) -> str:
    """`Next Obs 0` and `next_obs_0` are one column."""
    return re.sub(r"[\s_-]+", "_", heading.strip().lower())


class Sheet:
    """The rows under a header. Rows are numbered as a spreadsheet shows them."""

    def __init__(self, path: Path, file: TextIO, is_known: Callable[[str], bool]) -> None:
        self.path, self._file = path, file
        self._marks: dict[str, str] = {}  # each decimal mark, and where it was first seen
        # The header is the early row with the most known names, under whichever delimiter.
        found, self._header_row, self._delimiter = 0, 0, ","
        self.headings: list[str] = []
        for number, line in enumerate(islice(self._lines(), MAX_TITLE_ROWS), start=1):
            for delimiter in _DELIMITERS:
                cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
                if (known := sum(is_known(cell) for cell in cells)) > found:
                    found, self._header_row, self._delimiter = known, number, delimiter
                    self.headings = [cell.strip() for cell in cells]
        if not found:
            raise InputError(f"{path}: no header with the expected column names was found")

    def _lines(self) -> Iterator[str]:
        self._file.seek(0)
        while line := self._file.readline(MAX_LINE):
            if len(line) == MAX_LINE:
                raise InputError(f"{self.path} has a line of more than {MAX_LINE:,} characters")
            yield line

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        lines, width = islice(self._lines(), self._header_row, None), len(self.headings)
        reader = csv.reader(lines, delimiter=self._delimiter, skipinitialspace=True)
        for number, cells in enumerate(reader, start=self._header_row + 1):
            if "".join(cells[width:]).strip():
                raise InputError(
                    f"{self.path}: row {number} has {len(cells)} cells, and the header has {width}"
                )
            if "".join(cells).strip():
                yield number, cells + [""] * (width - len(cells))

    def numbers(self, row: int, cells: list[str], columns: list[int]) -> list[float]:
        """The chosen cells as finite numbers. TRUE is 1 and FALSE is 0."""
        values = []
        for column in columns:
            text = cells[column].strip().replace("−", "-")
            if _NUMBER.fullmatch(text) and math.isfinite(value := float(text.replace(",", "."))):
                if (mark := "," if "," in text else "." if "." in text else "") not in self._marks:
                    self._note_mark(mark, f"{self.place(row, column)} ({text})")
                values.append(value)
            elif text.lower() in _WORDS:
                values.append(_WORDS[text.lower()])
            else:
                fault = f"holds '{text[:40]}', which is not a finite number" if text else "is empty"
                raise InputError(f"{self.path}: {self.place(row, column)} {fault}")
        return values

    def place(self, row: int, column: int) -> str:
        return f"row {row}, column {self.headings[column]}"

    def _note_mark(self, mark: str, place: str) -> None:
        self._marks[mark] = place
        if {",", "."} <= self._marks.keys():
            raise InputError(
                f"{self.path}: the decimal mark is ambiguous: {self._marks[',']} has a comma, and "
                f"{self._marks['.']} a point; save it without thousands separators"
            )


@contextmanager
def open_sheet(path: Path, is_known: Callable[[str], bool]) -> Iterator[Sheet]:
    """`is_known` tells a column's name from other text, such as a title above the header."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is larger than {MAX_BYTES // 2**30} GiB")
        with path.open(encoding=_encoding(path), errors="replace", newline="") as file:
            yield Sheet(path, file, is_known)
    except (OSError, csv.Error) as error:
        raise InputError(f"cannot read {path}: {getattr(error, 'strerror', error)}") from error


def _encoding(path: Path) -> str:
    with path.open("rb") as file:
        start = file.read(2**20)
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    try:
        codecs.getincrementaldecoder("utf-8")().decode(start)
    except UnicodeDecodeError:
        return "cp1252"
    return "utf-8-sig"
