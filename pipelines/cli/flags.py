"""Flags that several commands take."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from mbrl.errors import InputError
from mbrl.redaction import redacted
from pipelines.config import yaml_files

RunPath = Annotated[Path, Argument(metavar="RUN", help="A run folder.")]
AsJson = Annotated[bool, Option("--json", help="Write one JSON document to stdout.")]
Trust = Annotated[bool, Option("--trust", help="Import the code that it names.")]
Assignments = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="One setting, by dotted key.")
]
Best = Annotated[bool, Option("--best", help="Use the best evaluated policy, not the last.")]


def text(metavar: str, meaning: str) -> Any:
    return Option(metavar=metavar, help=meaning)


def parse_settings(assignments: list[str]) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for assignment in assignments:
        key, equals, value = (part.strip() for part in assignment.partition("="))
        if not key or not equals:
            shown = redacted(assignment)
            raise InputError(f"--set takes KEY=VALUE (given: {shown[:80]})")
        settings.pop(key, None)  # so that it applies after those given in between
        settings[key] = yaml_files.parse(value, f"--set {key}")
    return settings
