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

FAILED, STOPPED_AT_CAP = 1, 3
_COMPILER = "kvgraph.compiler"
_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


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
        fallback = "out of memory: give a smaller budget with --memory"
        notice(f"error: {error if isinstance(error, KvgraphError | OSError) else fallback}")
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
    report_lost = sys.unraisablehook

    def stop(number: int, _frame: object) -> None:
        raise _Stopped(number)

    def stop_again(lost: Any) -> None:
        """Python drops an exception that lands in a finalizer or in a callback from C."""
        if isinstance(lost.exc_value, _Stopped):
            threading.Timer(0.01, os.kill, (os.getpid(), *lost.exc_value.args)).start()
        else:
            report_lost(lost)

    with ExitStack() as undo:
        undo.callback(setattr, sys, "unraisablehook", report_lost)
        sys.unraisablehook = stop_again
        for number in _SIGNALS if threading.current_thread() is threading.main_thread() else ():
            if signal.getsignal(number) is not signal.SIG_IGN:
                undo.callback(signal.signal, number, signal.signal(number, stop))
        yield
