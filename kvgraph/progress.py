"""Progress lines and the notice of compiling. By default they show on a terminal and in a notebook."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from kvgraph.notebook import NotebookDisplay, notebook_shell
from kvgraph.options import Options
from kvgraph.terminal import printable

#: The display that this thread has open, which lines opened inside it share.
_DISPLAY: ContextVar[Any] = ContextVar("display", default=None)
#: On a cluster's worker: what takes this thread's progress and notices to the client.
FORWARDER: ContextVar[Any] = ContextVar("forwarder", default=None)
#: An item for each call under way whose user is told of compiling. Any of a call's threads may compile.
_LISTENING: list[None] = []
#: The notebook cells that have been told, by number. A process that is no notebook counts as the cell None.
_TOLD: set[int | None] = set()


def is_shown(options: Options) -> bool:
    """Return whether a call with these options shows its progress."""
    if options.progress is None:
        return notebook_shell() is not None or sys.stderr.isatty()
    return options.progress


@contextmanager
def progress(options: Options, title: str, total: int | None = None) -> Iterator[Callable[..., None]]:
    """Yield `update(done, note="")`. Lines opened inside another share its display."""
    if forwarder := FORWARDER.get():
        with forwarder.progress(title, total) as update:
            yield update
        return
    if not is_shown(options):
        yield lambda done, note="": None
        return
    display = _DISPLAY.get()
    is_outermost = display is None
    if is_outermost:
        display = _new_display()
        _DISPLAY.set(display)
        display.start()
    task = display.add_task(title, total=total, note="")
    try:
        yield lambda done, note="": display.update(task, completed=done, note=note)
    finally:
        display.remove_task(task)
        if is_outermost:
            _DISPLAY.set(None)
            display.stop()


def notice(text: str) -> None:
    """Tell the user something that is no warning: that a run resumes, say."""
    if forwarder := FORWARDER.get():
        forwarder.notice(text)
    else:
        print("kvgraph:", printable(text, keep="\n"), file=sys.stderr, flush=True)


@contextmanager
def telling_of_compiling() -> Iterator[None]:
    """Have the user told if something is compiled meanwhile."""
    _LISTENING.append(None)
    try:
        yield
    finally:
        _LISTENING.pop()


def tell_of_compiling() -> None:
    """Say that compiling has begun, if a call wants that: once a process, or once a notebook's cell."""
    shell = notebook_shell()
    cell = None if shell is None else shell.execution_count
    if _LISTENING and cell not in _TOLD:
        _TOLD.add(cell)
        notice("compiling for a first run; later runs start faster")


def _new_display() -> Any:
    if notebook_shell() is not None:
        return NotebookDisplay()

    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TextColumn("{task.fields[note]}", markup=False),
        TimeElapsedColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        refresh_per_second=4,
    )
