"""Knowing a run's inputs by their content: one name may hold other data, and two the same."""

import json
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from itertools import takewhile
from typing import Any

from pipelines.reports.curves import Curve

_DATA, _COLUMNS = "offline.data", "offline.columns."
_KEYS = _DATA, "initial.data", "initial.model", "initial.policy"
# With the data, these decide every byte of an offline run's buffer.
_RECIPE = "model.memory", "model.reward", "offline.action_bounds", "env.copies"


def by_content(curves: list[Curve]) -> list[Curve]:
    """In their settings, equal inputs get one name, and unlike ones never share one."""
    for key in _KEYS:
        users = {index: curve for index, curve in enumerate(curves) if key in curve.settings}
        contents = dict(zip(users, _contents(list(users.values()), key), strict=True))
        paths = {index: _paths(curve, key) for index, curve in users.items()}
        options = defaultdict(list)
        for index, content in contents.items():
            options[content].append(paths[index])
        chosen = {
            content: min(own, key=lambda p: (len(str(p)), p)) for content, own in options.items()
        }
        short = shortened(path for own in chosen.values() for path in own)
        curves = list(curves)
        for index, content in contents.items():
            name = [short[path] for path in chosen[content]]
            if list(chosen.values()).count(chosen[content]) > 1:
                name[-1] += f" #{content[:6]}" if content[0] != "[" else ""
            settings = users[index].settings | {key: name if key == _DATA else name[0]}
            if key == _DATA and content[0] != "[":  # the content shows which columns were taken
                settings = {k: v for k, v in settings.items() if not k.startswith(_COLUMNS)}
            curves[index] = replace(users[index], settings=settings)
    return curves


def _paths(curve: Curve, key: str) -> list[str]:
    return list(curve.settings[key]) if key == _DATA else [str(curve.settings[key])]


def _contents(curves: list[Curve], key: str) -> list[str]:
    """A checksum for each, or else its paths as a JSON list.

    An earlier release stored no checksum. Its run has the content of the others with its paths,
    unless those differ among themselves, as their checksums or their stored buffers show.
    """

    def name(curve: Curve) -> str:
        columns = {k: v for k, v in curve.settings.items() if k.startswith(_COLUMNS)}
        return json.dumps([_paths(curve, key), columns], sort_keys=True)

    known: dict[str, set[str]] = defaultdict(set)
    buffers: dict[tuple[str, Any], set[str]] = defaultdict(set)
    of_buffer = {c.buffer: c.inputs[key] for c in curves if c.buffer and key in c.inputs}
    for curve in curves:
        known[name(curve)].update([curve.inputs[key]] if key in curve.inputs else [])
        if curve.buffer:
            recipe = str([curve.settings.get(setting) for setting in _RECIPE])
            buffers[name(curve), recipe].add(curve.buffer)
    reused = {own for (own, _), found in buffers.items() if len(found) > 1}

    def content(curve: Curve) -> str:
        if given := curve.inputs.get(key) or of_buffer.get(curve.buffer):
            return given
        paths = json.dumps(_paths(curve, key))
        if name(curve) in reused or len(known[name(curve)]) > 1:
            return curve.buffer or paths
        return min(known[name(curve)], default=paths)

    return [content(curve) for curve in curves]


def shortened(paths: Iterable[str]) -> dict[str, str]:
    """Without the leading folders that all of them share."""
    parts = {path: path.split("/") for path in paths}
    leading = zip(*(names[:-1] for names in parts.values()), strict=False)
    shared = len(list(takewhile(lambda names: len(set(names)) == 1, leading)))
    return {path: "/".join(names[shared:]) for path, names in parts.items()}
