"""One self-contained HTML page. All text is escaped, and the page may load and run nothing."""

import base64
import io
from collections.abc import Iterable, Sequence
from html import escape
from typing import Any

import matplotlib as mpl
from matplotlib.figure import Figure

# For drawing under `mpl.rc_context`. A name with dollar signs stays text.
STYLE: Any = {
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.titlesize": 10.5,
    "grid.alpha": 0.25,
    "legend.frameon": False,
    "legend.fontsize": 9,
    "pdf.fonttype": 42,
    "figure.constrained_layout.use": True,
}

_HEAD = """<!doctype html>
<html lang="en"><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
 content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<link rel="icon" href="data:,">
<style>
body { font: 16px/1.5 system-ui, sans-serif; max-width: 68rem; margin: 2rem auto; padding: 0 1rem;
  color: #1c1c1c; background: white; overflow-wrap: break-word }
h2 { margin-top: 2.2rem; border-bottom: 1px solid #ddd }
img { max-width: 100%; height: auto }
div { overflow-x: auto }
table { border-collapse: collapse; margin: 1rem 0; font-size: 14px;
  font-variant-numeric: tabular-nums }
th, td { padding: .25rem .6rem; text-align: left; border-bottom: 1px solid #e5e5e5 }
</style>
"""
_DPI = 130


def picture(figure: Figure, kind: str = "png") -> bytes:
    content = io.BytesIO()
    with mpl.rc_context(STYLE):
        figure.savefig(content, format=kind, dpi=_DPI)
    return content.getvalue()


def panels(count: int, columns: int, width: float, height: float) -> tuple[Figure, list[Any]]:
    """`width` and `height` are one panel's, in inches."""
    columns = min(columns, count)
    rows = -(-count // columns)
    figure = Figure(figsize=(width * columns, height * rows))
    return figure, [figure.add_subplot(rows, columns, i + 1) for i in range(count)]


class Page:
    def __init__(self, title: str) -> None:
        self._parts = [_HEAD, _tag("title", title), _tag("h1", title)]

    def heading(self, text: str) -> None:
        self._parts.append(_tag("h2", text))

    def text(self, text: str) -> None:
        self._parts.append(_tag("p", text))

    def bullets(self, items: Iterable[str]) -> None:
        self._parts += ["<ul>", *(_tag("li", item) for item in items), "</ul>"]

    def table(self, headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
        self._parts += ["<div><table><tr>", *(_tag("th", heading) for heading in headings), "</tr>"]
        self._parts += [f"<tr>{''.join(_tag('td', cell) for cell in row)}</tr>" for row in rows]
        self._parts.append("</table></div>")

    def image(self, png: bytes, description: str) -> None:
        width = int.from_bytes(png[16:20]) * 96 // _DPI
        source = f"data:image/png;base64,{base64.b64encode(png).decode()}"
        self._parts.append(f'<p><img alt="{escape(description)}" width="{width}" src="{source}">')

    def fold(self, summary: str) -> None:
        """What follows, until `unfold`, is shown on a click."""
        self._parts.append(f"<details>{_tag('summary', summary)}")

    def unfold(self) -> None:
        self._parts.append("</details>")

    def html(self) -> str:
        return "\n".join(self._parts) + "\n</html>\n"


def _tag(name: str, text: str) -> str:
    return f"<{name}>{escape(text)}</{name}>"
