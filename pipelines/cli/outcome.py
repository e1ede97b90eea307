"""How a command ends: one message on stderr, and the exit status that goes with it."""

import logging
import signal
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout, suppress
from contextvars import ContextVar
from importlib import metadata

from mbrl.errors import InputError, explain
from mbrl.redaction import masked

BAD_INPUT, FAILED = 2, 1

log = logging.getLogger("mbrl")
with_traceback = ContextVar("with_traceback", default=False)


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(record.getMessage(), file=sys.stderr)  # looked up now: a progress bar may redirect it


@contextmanager
def reporting(quiet_stdout: bool = False) -> Iterator[None]:
    """With `quiet_stdout`, whatever an environment prints goes to stderr."""
    handler, before = _Notices(), (log.level, log.propagate)
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
    with suppress(metadata.PackageNotFoundError):
        log.warning(
            "MBRL-Lib %s is installed here and also uses the import name 'mbrl'. "
            "Give mbrl-kit an environment of its own.",
            metadata.version("mbrl"),
        )
    try:
        with redirect_stdout(sys.stderr) if quiet_stdout else nullcontext():
            yield
    except Exception as error:
        if (message := explain(error)) is None:
            raise
        if with_traceback.get():
            print(masked("".join(traceback.format_exception(error))), end="", file=sys.stderr)
        print(f"error: {message}", file=sys.stderr)
        sys.exit(BAD_INPUT if isinstance(error, InputError | PermissionError) else FAILED)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    finally:
        log.removeHandler(handler)
        log.setLevel(before[0])
        log.propagate = before[1]
