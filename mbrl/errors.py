"""The two ways in which the toolkit stops on purpose."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """The request cannot be carried out as given. The message names the cause."""


class RunError(RuntimeError):
    """Work had started and could not go on. The message names the part that failed."""


def unknown(what: str, name: str, valid: Iterable[str]) -> str:
    """Word the refusal of a name, with the nearest valid one."""
    by_lower = {candidate.lower(): candidate for candidate in valid}
    nearest = difflib.get_close_matches(name.lower(), by_lower, n=1, cutoff=0)
    hint = f"; the nearest valid name is '{by_lower[nearest[0]]}'" if nearest else ""
    return f"unknown {what} '{name}'{hint}"


def describe(error: BaseException) -> str:
    """One line for somebody else's exception."""
    lines = str(error).strip().splitlines()
    return f"{type(error).__name__}: {lines[0]}" if lines else type(error).__name__
