"""Turning SIGINT, SIGTERM and SIGUSR2 into a request that a run acts on at a safe point."""

import logging
import os
import select
import signal
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

# A logger of its own, so that this is not held back with the notices of a run that is starting.
log = logging.getLogger("mbrl.signals")

_NUMBERS = [getattr(signal, n) for n in ("SIGINT", "SIGTERM", "SIGUSR2") if hasattr(signal, n)]
_ECHO = 0.1  # seconds: `timeout` and job schedulers signal a process and then its whole group
_GRACE = 3.0  # seconds for the main thread to answer a second signal, before the process exits

_received: list[int] = []
_acknowledged: set[int] = set()


def _note(number: int, frame: Any) -> None:
    if number in _received and (number == signal.SIGINT or number in _acknowledged):
        _raise(number)  # a second one does not wait
    _received.append(number)


def _listen(wakeups: socket.socket, over: threading.Event) -> None:
    """Runs beside the main thread, which may be stuck in native code where no handler runs."""
    while arrived := wakeups.recv(64):
        numbers = set(arrived) & set(_NUMBERS)
        for number in numbers & _acknowledged - {signal.SIGINT}:
            if not over.wait(_GRACE):
                os._exit(128 + number)
        if new := numbers - _acknowledged:
            time.sleep(_ECHO)
            while select.select([wakeups], [], [], 0)[0] and (echoes := wakeups.recv(64)):
                new |= set(echoes) & set(_NUMBERS)
            _acknowledged.update(new)
            name = signal.Signals(min(new)).name
            log.warning("Got %s: saving after this step. A second one stops at once.", name)


@contextmanager
def deferred() -> Iterator[None]:
    """Hold the signals back. One that nobody acted on takes effect on the way out."""
    on_main = threading.current_thread() is threading.main_thread()
    if not on_main or signal.getsignal(signal.SIGTERM) is _note:
        yield
        return
    (wakeups, waker), over = socket.socketpair(), threading.Event()
    waker.setblocking(False)
    listener = threading.Thread(target=_listen, args=(wakeups, over), name="signals", daemon=True)
    listener.start()
    their_waker = signal.set_wakeup_fd(waker.fileno())
    previous = {number: signal.signal(number, _note) for number in _NUMBERS}
    try:
        yield
        if pending():
            stop()
    finally:
        signal.set_wakeup_fd(their_waker)
        over.set()
        waker.shutdown(socket.SHUT_WR)  # closing alone would not reach past a forked child's copy
        listener.join()
        for number, handler in previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
        _received.clear()
        _acknowledged.clear()
        waker.close()
        wakeups.close()


def ignore() -> None:
    """For a process whose parent acts on them."""
    for number in _NUMBERS:
        signal.signal(number, signal.SIG_IGN)


def request() -> None:
    """From any thread: ask the runs of this process to save and stop, as SIGTERM does."""
    _received.append(signal.SIGTERM)


def pending() -> bool:
    return bool(_received)


def stop() -> NoReturn:
    """End the program as the signal would have, with status 128 + its number."""
    _raise(_received[0])


def _raise(number: int) -> NoReturn:
    raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)
