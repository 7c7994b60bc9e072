"""Cleans up when SIGTERM arrives, with a handler that any thread can set and remove.

`signal.signal` will not do. It works on the main thread alone, while scratch folders come and go on others,
and its handlers wait until the main thread has left whatever C call it is in. So the handler is a few
machine instructions that wake a thread. That thread cleans up, and lets the signal end the process.
"""

from __future__ import annotations

import ctypes
import os
import signal
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager

from kvgraph.compiler.assembly import assemble

_get_handler = ctypes.PYFUNCTYPE(ctypes.c_size_t, ctypes.c_int)(("PyOS_getsig", ctypes.pythonapi))
_set_handler = ctypes.PYFUNCTYPE(ctypes.c_size_t, ctypes.c_int, ctypes.c_size_t)(
    ("PyOS_setsig", ctypes.pythonapi)
)

# A forked child shares the pipe, and must not wake its parent. It takes the signal's default action.
_HANDLER = """
@byte = constant i8 0
declare i32 @getpid()
declare i64 @write(i32, ptr, i64)
declare ptr @signal(i32, ptr)
declare i32 @raise(i32)

define void @handler(i32 %number) {{
    %pid = call i32 @getpid()
    %is_owner = icmp eq i32 %pid, {pid}
    br i1 %is_owner, label %wake, label %die
wake:
    call i64 @write(i32 {pipe}, ptr @byte, i64 1)
    ret void
die:
    call ptr @signal(i32 %number, ptr null)
    call i32 @raise(i32 %number)
    ret void
}}
"""


class SigtermGuard:
    """While it is armed, SIGTERM enters `last_act()` and ends the process from inside it."""

    def __init__(self, last_act: Callable[[], AbstractContextManager[None]]) -> None:
        self._last_act = last_act
        self._preparing = threading.Lock()
        self._address: int | None = None

    def prepare(self) -> None:
        """Make the handler and start its thread, the first time. This waits for other threads."""
        with self._preparing:
            if self._address is None:
                waiting, waking = os.pipe()
                address = assemble(_HANDLER.format(pid=os.getpid(), pipe=waking), "handler")
                threading.Thread(target=self._wait, args=[waiting], name="sigterm-guard", daemon=True).start()
                self._address = address

    def arm(self) -> None:
        """Set the handler, unless the program has its own plans for the signal."""
        if self._address and _get_handler(signal.SIGTERM) == signal.SIG_DFL:
            _set_handler(signal.SIGTERM, self._address)

    def disarm(self) -> None:
        """Give the signal its default action back, unless the program has set a handler meanwhile."""
        if _get_handler(signal.SIGTERM) == self._address:
            _set_handler(signal.SIGTERM, signal.SIG_DFL)

    def _wait(self, pipe: int) -> None:
        if os.read(pipe, 1):
            with self._last_act():
                _set_handler(signal.SIGTERM, signal.SIG_DFL)
                signal.raise_signal(signal.SIGTERM)
                os._exit(128 + signal.SIGTERM)  # a container's first process is immune to the default action
