"""Turning SIGINT, SIGTERM and SIGUSR2 into a request that a run acts on at a safe point."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

_NAMES = ("SIGINT", "SIGTERM", "SIGUSR2")
_received: list[int] = []


def _note(number: int, frame: Any) -> None:
    if number == signal.SIGINT and number in _received:
        raise KeyboardInterrupt  # a second Ctrl-C does not wait
    _received.append(number)


@contextmanager
def deferred() -> Iterator[None]:
    """Hold the signals back. One that nobody acted on takes effect on the way out."""
    on_main = threading.current_thread() is threading.main_thread()
    if not on_main or signal.getsignal(signal.SIGTERM) is _note:
        yield
        return
    numbers = [getattr(signal, name) for name in _NAMES if hasattr(signal, name)]
    previous = {number: signal.signal(number, _note) for number in numbers}
    try:
        yield
        if pending():
            stop()
    finally:
        _received.clear()
        for number, handler in previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)


def pending() -> bool:
    return bool(_received)


def stop() -> NoReturn:
    """End the program as the signal would have, with status 128 + its number."""
    number = _received[0]
    raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)
