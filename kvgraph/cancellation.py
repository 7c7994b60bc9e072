"""How long work on a worker thread learns that its result is no longer wanted."""

from __future__ import annotations

import ctypes
from contextvars import ContextVar

#: The word that a worker thread watches. It is set when another thread fails, or on Ctrl-C.
CANCEL_FLAG: ContextVar[ctypes.c_int64] = ContextVar("cancel_flag")
_NEVER = ctypes.c_int64()


class Cancelled(BaseException):
    """Unwinds a worker thread whose flag is set."""


def cancel_flag() -> ctypes.c_int64:
    """Return this thread's flag, which a long kernel can watch by its address."""
    return CANCEL_FLAG.get(_NEVER)


def check_cancelled() -> None:
    """Leave the current work if this thread's flag is set."""
    if cancel_flag().value:
        raise Cancelled
