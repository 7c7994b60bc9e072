"""Holding back Ctrl-C, for the steps that would leave a store at odds with its files if they were cut."""

from __future__ import annotations

# The module `signal` tries to turn each handler into an enum, which takes ten times as long as the call.
import _signal
import functools
import threading
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

_Arguments = ParamSpec("_Arguments")
_Returned = TypeVar("_Returned")


class uninterrupted:
    """Handle a Ctrl-C only once a block or a decorated function has ended.

    No thread but the main one is ever interrupted.
    """

    _handler: Any = None
    _held: tuple[Any, ...] | None = None

    def __enter__(self) -> None:
        handler = _signal.getsignal(_signal.SIGINT)
        if callable(handler) and threading.get_ident() == threading.main_thread().ident:
            self._handler = handler
            _signal.signal(_signal.SIGINT, self._hold)

    def __exit__(self, *error: object) -> None:
        if self._handler is not None:
            _signal.signal(_signal.SIGINT, self._handler)
            if self._held:
                self._handler(*self._held)

    def __call__(self, function: Callable[_Arguments, _Returned]) -> Callable[_Arguments, _Returned]:
        @functools.wraps(function)
        def guarded(*given: _Arguments.args, **named: _Arguments.kwargs) -> _Returned:
            with uninterrupted():
                return function(*given, **named)

        return guarded

    def _hold(self, *arguments: Any) -> None:
        self._held = arguments
