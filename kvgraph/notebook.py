"""Progress lines in a notebook, as plain text that IPython updates in place. They need no widgets."""

from __future__ import annotations

import contextvars
import datetime
import itertools
import sys
import threading
import time
from dataclasses import dataclass
from typing import Any

from kvgraph.clock import is_compiling

#: The time between two pictures, and before the first. A quicker call leaves no output in its cell.
_REFRESH_SECONDS = 0.5


def notebook_shell() -> Any:
    """Return IPython's shell if this process is a notebook's kernel, or else None."""
    get_ipython = getattr(sys.modules.get("IPython"), "get_ipython", None)
    shell = get_ipython() if get_ipython else None
    return shell if hasattr(shell, "kernel") else None


@dataclass
class _Line:
    title: str
    total: int | None
    started: float
    completed: int = 0
    note: str = ""

    def __str__(self) -> str:
        share = f"{self.completed / self.total:.0%}" if self.total else ""
        elapsed = datetime.timedelta(seconds=int(time.monotonic() - self.started))
        return "  ".join(part for part in (self.title, share, self.note, str(elapsed)) if part)


class NotebookDisplay:
    """It has those methods of rich's `Progress` that `progress` calls."""

    def __init__(self) -> None:
        self._lines: dict[int, _Line] = {}
        self._numbers = itertools.count()
        self._stopped = threading.Event()
        # The kernel finds the cell that some output belongs to in the context's variables.
        self._thread = threading.Thread(target=contextvars.copy_context().run, args=[self._show], daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stopped.set()
        self._thread.join()

    def add_task(self, title: str, total: int | None, note: str) -> int:
        number = next(self._numbers)
        self._lines[number] = _Line(title, total, time.monotonic(), note=note)
        return number

    def update(self, number: int, completed: int, note: str) -> None:
        self._lines[number].completed = completed
        self._lines[number].note = note

    def remove_task(self, number: int) -> None:
        del self._lines[number]

    def _show(self) -> None:
        """Show the lines until the display stops, and then empty their place."""
        from IPython.display import display

        place = None
        while not self._stopped.wait(_REFRESH_SECONDS):
            text = "\n".join(map(str, self._lines.copy().values()))
            if is_compiling():
                text += "  compiling"
            if place is None:
                place = display({"text/plain": text}, raw=True, display_id=True)
            else:
                place.update({"text/plain": text}, raw=True)
        if place is not None:
            place.update({"text/plain": ""}, raw=True)
