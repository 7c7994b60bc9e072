"""Stops the clock and tells the user while code is compiled. Loading cached code is no compiling.

All of this happens under the lock of Numba's compiler, and so on one thread at a time.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from numba.core import event

from kvgraph import clock
from kvgraph.progress import tell_of_compiling


class _Listener(event.Listener):
    """A kernel's helpers are compiled in the middle of it, so only the outermost compilation counts."""

    def __init__(self) -> None:
        self._outermost: Any = None

    def on_start(self, started: event.Event) -> None:
        self.begin(started.data)

    def on_end(self, ended: event.Event) -> None:
        self.end(ended.data)

    def begin(self, compilation: object) -> None:
        if self._outermost is None:
            self._outermost = compilation
            clock.start_compiling()
            tell_of_compiling()

    def end(self, compilation: object) -> None:
        if compilation is self._outermost:
            self._outermost = None
            clock.stop_compiling()


_LISTENER = _Listener()
event.register("numba:compile", _LISTENER)


@contextmanager
def counted_as_compiling() -> Iterator[None]:
    """Count kvgraph's own part of a compilation, before or after Numba's."""
    compilation = object()
    try:
        _LISTENER.begin(compilation)
        yield
    finally:
        _LISTENER.end(compilation)
