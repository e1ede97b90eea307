"""Keeping the secrets in settings out of everything that is made for sharing."""

import logging
import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any, TypeVar
from urllib.parse import unquote

MARK = "REDACTED"

T = TypeVar("T")

_SHORTEST = 4  # signs of a number that counts as a secret, and of one that is sought in messages

# How the name of a secret ends. `max_tokens`, `obs_key` and `low_pass` are ordinary settings.
_NAME = (
    r"(?:pass(?:word|wd|phrase|code)(?![_-]?(?:file|path|env))[\w-]*|pwd|secrets?|token"
    r"|credentials?|authorization|cookies?|auth|jwt|(?<![a-z])pw"
    r"|(?:(?<!\w)(?<!\w-)|(?:db|user|ftp|ssh|proxy|admin)[_-]?)pass"
    r"|(?:api|app|access|account|auth|client|encryption|licen[cs]e|private|secret|signing|ssh"
    r"|subscription|wandb)[_-]?keys?(?:[_-]?id)?)(?:[_-]?(?:\d+|value|string))?"
)
_SECRET_KEY = re.compile(rf"{_NAME}(?:\.|$)", re.IGNORECASE)
_SECRET_FLAG = re.compile(rf"--?[\w-]*?{_NAME}", re.IGNORECASE)
_QUOTED = r"""(?<=')[^']+(?=')|(?<=")[^"]+(?=")|(?<=\{)[^}]+(?=\})"""
# In each, the first group is the secret.
_IN_TEXT = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r"^[\w+]+://[^\s/:@]*:(?!\d+[/ ])(.+)@",
        r"://?[^\s/:@]*(?:@[^\s/:@]*)?:(?!\d+/)(\S+)@",  # a password may hold any sign, unescaped
        r"\b(?:https?|wss?)://([^\s/:@]+)@",
        r"^[\w.-]+:([^\s@/]+)@[\w(]",
        rf"[?&#](?:[\w.-]*?(?:{_NAME}|signature)|key|sig|code)=([^\s&#'\"]+)",
        rf"{_NAME} ?= ?['\"{{]?({_QUOTED}|[^\s;&'\"]+)",
        rf"{_NAME}['\"]: ?['\"]({_QUOTED})",
        rf"(?<!\S)--[\w-]*?{_NAME} +['\"]?({_QUOTED}|[^\s'\"]+)",
        r"(?:\bBearer|authorization: ?\w+|api-?key:) +([\w.~+/=-]+)",
        r"\b((?-i:gh[pousr]_|github_pat_|glpat-|hf_|sk-|xox[bp]-)[\w-]{30,}|(?-i:eyJ)[\w.-]{30,})",
    )
]

_remembered: set[str] = set()


def redacted(value: T) -> T:
    """A copy of settings, nested or with dotted keys, or of a text, with `MARK` for each secret.

    Settings that differ only in their secrets give equal copies.
    """
    hidden: T = _hide(value, False, [])
    return hidden


def missing(settings: Any, key: str = "") -> Iterator[str]:
    """The dotted keys at which `settings` hold the mark in place of a secret."""
    if isinstance(settings, Mapping | list | tuple):
        items = settings.items() if isinstance(settings, Mapping) else enumerate(settings)
        for name, value in items:
            yield from missing(value, f"{key}.{name}" if key else str(name))
    elif (
        isinstance(settings, str) and MARK in settings and MARK in (settings, *_split(settings)[1])
    ):
        yield key


def remember(settings: Any) -> None:
    """From now on `masked` knows their secrets, which the user's code may quote in any form."""
    found: list[str] = []
    _hide(settings, False, found)
    forms = {form for secret in found for form in (secret, unquote(secret), repr(secret)[1:-1])}
    forms -= {MARK, "password", "secret", "token"}  # stand-ins, and words of our own messages
    _remembered.update(form for form in forms if len(form) >= _SHORTEST)


def masked(message: str) -> str:
    for secret in sorted(_remembered, key=len, reverse=True):
        edge = r"\b" * (secret.isalpha() and len(secret) < 8)  # `test` is no part of `latest`
        message = re.sub(edge + re.escape(secret) + edge, MARK, message)
    return redacted(message)


# Cached, since a comparison reads the same keys and values in hundreds of configs.
@lru_cache(4096)
def _names_secret(key: str) -> bool:
    return bool(_SECRET_KEY.search(key))


@lru_cache(4096)
def _split(text: str) -> tuple[str, list[str]]:
    """The text without its secrets, and those."""
    found = []

    def hide_group(match: re.Match[str]) -> str:
        found.append(match[1])
        return text[match.start() : match.start(1)] + MARK + text[match.end(1) : match.end()]

    for pattern in _IN_TEXT:
        text = pattern.sub(hide_group, text)
    return text, found


def _hide(value: Any, is_secret: bool, found: list[str]) -> Any:
    if isinstance(value, Mapping):
        return {
            _hide(key, False, found): _hide(item, is_secret or _names_secret(str(key)), found)
            for key, item in value.items()
        }
    if isinstance(value, list | tuple):  # perhaps a command's words
        flags = [False, *(bool(_SECRET_FLAG.fullmatch(str(word))) for word in value)]
        items = [_hide(item, is_secret or flags[i], found) for i, item in enumerate(value)]
        return items if isinstance(value, list) else tuple(items)
    if is_secret and type(value) is int and len(str(value)) >= _SHORTEST:
        value = str(value)
    if not (isinstance(value, str) and value):
        return value
    hidden, inside = _split(value)
    found += inside + [value] * is_secret
    return MARK if is_secret else hidden


def _mask_record(record: logging.LogRecord) -> bool:
    if (text := masked(record.getMessage())) != record.getMessage():
        record.msg, record.args = text, ()
    return True


logging.getLogger("mbrl").addFilter(_mask_record)
