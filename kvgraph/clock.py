"""Tells time spent compiling from time spent working, so that a first run's figures are like a later one's.

Numba compiles one function at a time in a process, and a thread that needs code waits for it. So there is
one clock for the process, and it stands still while anything is compiled.
"""

from __future__ import annotations

from time import perf_counter
from typing import NamedTuple


class Times(NamedTuple):
    """A stretch of wall time, in two parts."""

    seconds: float
    compile_seconds: float

    def since(self, earlier: Times) -> Times:
        return Times(self.seconds - earlier.seconds, self.compile_seconds - earlier.compile_seconds)

    def __str__(self) -> str:
        """Return the times in words.

        >>> str(Times(0.5, 0)), str(Times(0.5, 3))
        ('0.50 s', '0.50 s and 3.00 s of compiling')
        """
        if self.compile_seconds:
            return f"{self.seconds:.2f} s and {self.compile_seconds:.2f} s of compiling"
        return f"{self.seconds:.2f} s"


class _Compiling(NamedTuple):
    #: The time that the finished compilations took.
    seconds: float
    #: When the one under way began, if there is one.
    since: float | None


#: It is replaced whole, so that other threads can read it without a lock.
_compiling = _Compiling(0.0, None)


def start_compiling() -> None:
    global _compiling
    _compiling = _Compiling(_compiling.seconds, perf_counter())


def stop_compiling() -> None:
    global _compiling
    _compiling = _Compiling(_now().compile_seconds, None)


def is_compiling() -> bool:
    return _compiling.since is not None


def _now() -> Times:
    """Return the clock, and the time that the process has spent compiling."""
    seconds, since = _compiling
    now = perf_counter()
    if since is None:
        return Times(now - seconds, seconds)
    return Times(since - seconds, seconds + now - since)


class Stopwatch:
    """Measures from the moment that it is made."""

    def __init__(self) -> None:
        self._started = _now()

    def read(self) -> Times:
        """Return the times since the start."""
        return _now().since(self._started)

    def lap(self) -> Times:
        """Return the times since the start, and start again."""
        started = self._started
        self._started = _now()
        return self._started.since(started)
