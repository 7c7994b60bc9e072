"""Takes a call's progress, notices, log and warnings from the workers to the client."""

from __future__ import annotations

import itertools
import logging
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from kvgraph.cluster.transport.protocol import Outcome, Report
from kvgraph.errors import KvgraphWarning, warn_caller
from kvgraph.log import log
from kvgraph.options import Options
from kvgraph.progress import FORWARDER, notice, progress


class LogForwarder:
    """The worker's end, which buffers a call's output until the client asks."""

    def __init__(self) -> None:
        self.warnings: deque[tuple[type[Warning], str]] = deque()
        self._notices: deque[str] = deque()
        self._logged: deque[str] = deque()
        self._lines: dict[int, tuple[str, int | None, int, str]] = {}
        self._numbers = itertools.count()

    def notice(self, text: str) -> None:
        self._notices.append(text)

    def log(self, text: str) -> None:
        self._logged.append(text)

    @contextmanager
    def progress(self, title: str, total: int | None) -> Iterator[Callable[..., None]]:
        number = next(self._numbers)

        def update(done: int, note: str = "") -> None:
            self._lines[number] = title, total, done, note

        update(0)
        try:
            yield update
        finally:
            del self._lines[number]

    def report(self, position: tuple[int, int], outcome: Outcome | None) -> Report:
        notices = _drained(self._notices)
        logged = _drained(self._logged)
        warned = _drained(self.warnings)
        return Report(notices, logged, warned, self._lines.copy(), position, outcome)


def _drained(queue: deque[Any]) -> list[Any]:
    return [queue.popleft() for _ in range(len(queue))]


def forward_warnings() -> None:
    """From now on, hand the warnings of calls in this process to their forwarders. Others are left alone."""
    show = warnings.showwarning

    def forward_or_show(message: Any, category: type[Warning], *place: Any, **more: Any) -> None:
        if forwarder := FORWARDER.get():
            known = category.__module__.partition(".")[0] in ("builtins", "kvgraph")
            forwarder.warnings.append((category if known else UserWarning, str(message)))
        else:
            show(message, category, *place, **more)

    if show.__name__ != forward_or_show.__name__:
        warnings.showwarning = forward_or_show
    warnings.simplefilter("always", KvgraphWarning)


class LogReplay:
    """The client's end. It shows the first worker's progress and log, and each distinct warning once."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._lines: dict[int, tuple[ExitStack, Callable[..., None]]] = {}
        self._warnings: dict[tuple[type[Warning], str], None] = {}

    def show(self, rank: int, report: Report) -> None:
        self._warnings |= dict.fromkeys(report.warnings)
        for text in report.logged:
            log(f"worker {rank}: {text}", logging.DEBUG if rank else logging.INFO)
        if rank:
            return
        for text in report.notices:
            notice(text)
        self.end_lines(but=report.lines)
        for number, (title, total, done, note) in report.lines.items():
            if number not in self._lines:
                stack = ExitStack()
                self._lines[number] = stack, stack.enter_context(progress(self._options, title, total))
            self._lines[number][1](done, note)

    def end_lines(self, but: Any = ()) -> None:
        for number in sorted(self._lines.keys() - but, reverse=True):
            self._lines.pop(number)[0].close()

    def warn(self) -> None:
        """Issue the workers' warnings, under this process's filters."""
        for category, text in self._warnings:
            warn_caller(text, category)
