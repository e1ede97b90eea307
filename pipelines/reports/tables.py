"""A table as CSV, Markdown and LaTeX. In each, a name stays text."""

import csv
import io
import re
from typing import Any, NamedTuple

_LATEX = {
    "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}",
    "<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "–": "--",
    "[": "{[}", "*": "{*}",
} | {sign: "\\" + sign for sign in "&%$#_{}"}  # fmt: skip


def number(value: Any, form: str | None = None) -> str:
    """A dash for what is missing. Without a `form`, whole numbers from 100 up."""
    if value is None:
        return "–"
    return format(value, form or (",.0f" if abs(value) >= 100 else ".3g"))


class Table(NamedTuple):
    headings: list[str]
    rows: list[list[Any]]  # of text, numbers and None

    def texts(self) -> list[list[str]]:
        return [
            [" ".join(cell.split()) if isinstance(cell, str) else number(cell) for cell in row]
            for row in self.rows
        ]

    def csv(self) -> str:
        content = io.StringIO()
        # A spreadsheet would run text that begins like a formula.
        rows = [
            [
                "'" + c if isinstance(c, str) and c.lstrip().startswith(tuple("=+-@")) else c
                for c in row
            ]
            for row in self.rows
        ]
        csv.writer(content, lineterminator="\n").writerows([self.headings, *rows])
        return content.getvalue()

    def markdown(self) -> str:
        def line(cells: list[str]) -> str:
            plain = (cell.replace("&", "&amp;").replace("<", "&lt;") for cell in cells)
            return (
                "| "
                + " | ".join(re.sub(r"([\\`*_\[\]|$~])", r"\\\1", cell) for cell in plain)
                + " |\n"
            )

        return "".join(map(line, [self.headings, ["---"] * len(self.headings), *self.texts()]))

    def latex(self) -> str:
        def line(cells: list[str]) -> str:
            return (
                " & ".join("".join(_LATEX.get(sign, sign) for sign in cell) for cell in cells)
                + " \\\\\n"
            )

        sides = "".join(
            "l" if any(isinstance(row[i], str) for row in self.rows) else "r"
            for i in range(len(self.headings))
        )
        body = "".join(map(line, self.texts()))
        parts = f"\\begin{{tabular}}{{{sides}}}\n", line(self.headings), body, "\\end{tabular}\n"
        return "\\hline\n".join(parts)
