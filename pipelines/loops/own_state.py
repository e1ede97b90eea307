"""What the user's learner, model, fitters, rules and source keep outside their state dicts."""

from typing import Any

from torch import nn

from mbrl import attributes

_OF_EVERY_MODULE = vars(nn.Module()).keys()


def users_parts(parts: dict[str, Any]) -> dict[str, Any]:
    """Those of the user's classes among `parts` and their submodules, each once, by path."""
    found: dict[int, tuple[str, Any]] = {}
    for name, part in parts.items():
        inside = part.named_modules(prefix=name) if isinstance(part, nn.Module) else [(name, part)]
        for path, each in inside:
            if each is not None and attributes.is_users(each):
                found.setdefault(id(each), (path, each))
    return dict(found.values())


class OwnState:
    """Only attributes that have changed are stored, so the others follow the run's settings."""

    def __init__(self, parts: dict[str, Any]) -> None:
        self._parts = users_parts(parts)
        self._attributes = {
            path: attributes.Attributes(part, _OF_EVERY_MODULE)
            for path, part in self._parts.items()
        }
        self.lost: list[str] = []  # the attributes that could not be restored

    def state_dict(self) -> dict[str, Any]:
        return {path: each.changed() for path, each in self._attributes.items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for path, part in self._parts.items():
            lost = attributes.restore(vars(part), state.get(path, {}))
            self.lost += [f"{type(part).__name__}.{name}" for name in lost]
