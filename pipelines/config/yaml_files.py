"""Reading YAML that people wrote: bounded in size, strict about repeats, and free of surprises."""

import re
from collections.abc import Hashable
from pathlib import Path
from typing import Any

import yaml

from mbrl.errors import InputError

MAX_BYTES = 2**20
MAX_DEPTH = 32
MAX_VALUES = 100_000  # after aliases are expanded

_TAG = "tag:yaml.org,2002:"


class _Loader(yaml.SafeLoader):
    """Scalars as in YAML 1.2: `1e-4` is a number, while `on`, `off` and dates are text."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith(("null", "merge"))]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }
    depth = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise yaml.YAMLError(f"it is nested more than {MAX_DEPTH} levels deep")
        node = super().compose_node(parent, index)
        self.depth -= 1
        return node

    def construct_document(self, node: Any) -> Any:
        pending, seen = [(node, 1)], 0
        while pending:
            (current, depth), seen = pending.pop(), seen + 1
            if seen > MAX_VALUES or depth > MAX_DEPTH:
                raise yaml.YAMLError(f"it expands past {MAX_VALUES:,} values or {MAX_DEPTH} levels")
            if isinstance(current, yaml.MappingNode):
                _refuse_repeated_keys(current)
                pending += [(part, depth + 1) for pair in current.value for part in pair]
            elif isinstance(current, yaml.SequenceNode):
                pending += [(part, depth + 1) for part in current.value]
        return super().construct_document(node)


class _Dumper(yaml.SafeDumper):
    def represent_list(self, data: Any) -> Any:
        flat = not any(isinstance(item, dict) for item in data)
        return self.represent_sequence(_TAG + "seq", data, flow_style=flat)


for _kind, _pattern, _firsts in (
    ("bool", r"true|True|TRUE|false|False|FALSE", "tTfF"),
    ("int", r"[-+]?[0-9][0-9_]*", "-+0123456789"),
    ("float", r"[-+]?((\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?|\.inf)", "-+.0123456789"),
):
    for _side in (_Loader, _Dumper):
        _side.add_implicit_resolver(_TAG + _kind, re.compile(f"^(?:{_pattern})$"), list(_firsts))
_Loader.add_constructor(_TAG + "int", lambda _, node: int(node.value))  # 010 is ten
_Dumper.add_representer(list, _Dumper.represent_list)


def _refuse_repeated_keys(mapping: yaml.MappingNode) -> None:
    seen: set[Hashable] = set()
    for key, _ in mapping.value:
        if isinstance(key, yaml.ScalarNode):
            if key.value in seen:
                raise yaml.YAMLError(
                    f"line {key.start_mark.line + 1} repeats the key '{key.value}'"
                )
            seen.add(key.value)


def parse(text: str | bytes, source: object) -> Any:
    """Bytes may be UTF-8 or UTF-16, with or without a byte-order mark for the former."""
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        raise InputError(f"cannot read {source}: {line}{error.problem}") from error
    except yaml.reader.ReaderError as error:
        raise InputError(f"cannot read {source}: it is not UTF-8 or UTF-16 text") from error
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"cannot read {source}: {error}") from error


def read(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    if len(content) > MAX_BYTES:
        raise InputError(f"cannot read {path}: it is larger than {MAX_BYTES // 2**20} MiB")
    return parse(content, path)


def dump(content: Any) -> str:
    return yaml.dump(content, Dumper=_Dumper, sort_keys=False, allow_unicode=True)
