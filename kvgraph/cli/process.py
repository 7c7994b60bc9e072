"""How a command ends, and what it says on standard error."""

from __future__ import annotations

import logging
import os
import signal
import sys
import threading
import time
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any

import typer

from kvgraph.errors import KvgraphError, KvgraphWarning
from kvgraph.log import LOGGER
from kvgraph.progress import notice, telling_of_compiling

#: The exit status after an error.
FAILED = 1
#: The exit status of a run that was stopped by --max-supersteps.
STOPPED_AT_CAP = 3
#: The compiler's logger, whose lines --verbose leaves out.
_COMPILER = "kvgraph.compiler"


class _Stopped(BaseException):
    """Unwinds the command after a signal, so that scratch space and unfinished files are removed."""


@contextmanager
def reporting(verbose: bool) -> Iterator[None]:
    """Turn errors, warnings and signals into plain lines and an exit status."""
    try:
        with (
            _stopping_on_signals(),
            telling_of_compiling(),
            _handling(LOGGER.name, _Verbose()) if verbose else nullcontext(),
            warnings.catch_warnings(),
        ):
            warnings.simplefilter("default", KvgraphWarning)
            warnings.showwarning = _show_warning
            yield
            sys.stdout.flush()
    except _Stopped as stop:
        raise typer.Exit(128 + stop.args[0]) from None
    except BrokenPipeError:
        _discard_output()
        raise typer.Exit(128 + signal.SIGPIPE) from None
    except (KvgraphError, OSError, MemoryError) as error:
        if isinstance(error, KvgraphError | OSError):
            notice(f"error: {error}")
        else:
            notice("error: out of memory: give a smaller budget with --memory")
        try:
            sys.stdout.flush()
        except OSError:
            _discard_output()
        raise typer.Exit(FAILED) from None


def _discard_output() -> None:
    """Point standard output at nothing, or Python would flush it again as it exits, and complain."""
    with open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), sys.stdout.fileno())


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    notice("warning: " + " ".join(str(message).strip().splitlines()))


@contextmanager
def _handling(name: str, handler: logging.Handler) -> Iterator[None]:
    log = logging.getLogger(name)
    level = log.level
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)


class _Verbose(logging.Handler):
    """Prints as notices do, and so above a progress bar. Each line starts with the seconds so far."""

    def __init__(self) -> None:
        super().__init__()
        self._started = time.time()

    def emit(self, record: logging.LogRecord) -> None:
        if record.name != _COMPILER:
            notice(f"[{record.created - self._started:6.2f}] {record.getMessage()}")


@contextmanager
def _stopping_on_signals() -> Iterator[None]:
    """Raise `_Stopped` on a signal. One that was ignored, as under nohup, stays so."""
    if threading.current_thread() is not threading.main_thread():  # no other thread may set a handler
        yield
        return
    report_lost = sys.unraisablehook

    def stop(number: int, _frame: object) -> None:
        raise _Stopped(number)

    def stop_again(lost: Any) -> None:
        """Send the signal again if Python dropped `_Stopped`, as it does in a finalizer or a C callback."""
        if isinstance(lost.exc_value, _Stopped):
            threading.Timer(0.01, os.kill, (os.getpid(), *lost.exc_value.args)).start()
        else:
            report_lost(lost)

    with ExitStack() as undo:
        undo.callback(setattr, sys, "unraisablehook", report_lost)
        sys.unraisablehook = stop_again
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) is not signal.SIG_IGN:
                earlier = signal.signal(number, stop)
                undo.callback(signal.signal, number, earlier)
        yield
