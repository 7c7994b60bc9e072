"""A progress line on standard error, shown on a terminal unless `progress=` says otherwise."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from kvgraph.options import Options
from kvgraph.terminal import printable

#: The display that this thread has open, which lines opened inside it share.
_DISPLAY: ContextVar[Any] = ContextVar("display", default=None)
#: On a cluster's worker: what takes this thread's progress and notices to the client.
FORWARDER: ContextVar[Any] = ContextVar("forwarder", default=None)


@contextmanager
def progress(options: Options, title: str, total: int | None = None) -> Iterator[Callable[..., None]]:
    """Yield `update(done, note="")`. Lines opened inside another share its display."""
    if forwarder := FORWARDER.get():
        with forwarder.progress(title, total) as update:
            yield update
        return
    if not (sys.stderr.isatty() if options.progress is None else options.progress):
        yield lambda done, note="": None
        return
    if outermost := (display := _DISPLAY.get()) is None:
        _DISPLAY.set(display := _new_display())
        display.start()
    task = display.add_task(title, total=total, note="")
    try:
        yield lambda done, note="": display.update(task, completed=done, note=note)
    finally:
        display.remove_task(task)
        if outermost:
            _DISPLAY.set(None)
            display.stop()


def notice(text: str) -> None:
    """Tell the user something that is no warning: that a run resumes, say."""
    if forwarder := FORWARDER.get():
        forwarder.notice(text)
    else:
        print("kvgraph:", printable(text, keep="\n"), file=sys.stderr, flush=True)


def _new_display() -> Any:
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
