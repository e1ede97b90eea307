"""Recognising a report that has no receipts, such as one that was copied without hidden files."""

import base64
import re
from pathlib import Path

_PAGE = rb"<!doctype html>\n.*img-src data:; style-src 'unsafe-inline'.*<title>.*</html>\s*"
_FORMS = {
    ".csv": rb"(Task|Method|task),.*",
    ".md": rb"\| (Task|Method) .*\|\s*",
    ".tex": rb"\\begin\{tabular\}.*\\end\{tabular\}\s*",
    ".pdf": rb"%PDF.*/Creator \(Matplotlib.*",
    ".json": rb'\{\n "findings": .*\}',
    ".html": _PAGE,
}


def part_of(page_name: str, file: Path) -> bool:
    """Whether a page of ours lies beside `file`, and `file` has the form of one of its parts."""
    page = file.with_name(page_name)
    if not (page.is_file() and re.fullmatch(_PAGE, text := page.read_bytes(), re.DOTALL)):
        return False
    if file.suffix == ".png":
        return b"base64," + base64.b64encode(file.read_bytes()) + b'"' in text
    form = _FORMS.get(file.suffix)
    return bool(form and re.fullmatch(form, file.read_bytes(), re.DOTALL))
