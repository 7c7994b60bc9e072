"""A progress line that says how long the rest of some work will take."""

from __future__ import annotations

import contextvars
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from kvgraph.cancellation import check_cancelled
from kvgraph.clock import Stopwatch
from kvgraph.engine.dataflow import Dataflow
from kvgraph.errors import KvgraphWarning, warn_caller
from kvgraph.progress import progress
from kvgraph.runtime.communicator import Communicator

#: The seconds of work from which the first estimate is made.
_TRIAL_SECONDS = 2.0
#: An estimate of more seconds than this is given as a warning too.
_LONG_SECONDS = 3600
#: The units in which a time is told, and their seconds.
_UNITS = {"days": 86_400, "hours": 3600, "minutes": 60}


class Countdown:
    """Shows how much of some work is done, and how long the rest will take at the pace so far."""

    def __init__(
        self, what: str, total: int, advice: str, comm: Communicator, update: Callable[..., None]
    ) -> None:
        self._what = what
        self._total = total
        self._advice = advice
        self._workers = comm.size
        self._update = update
        self._done = 0
        #: What was done while the watch ran, which leaves out the work before a checkpoint.
        self._timed = 0
        self._watch = Stopwatch()
        #: Each worker has its own estimate, and the user needs only one.
        self._may_warn = comm.rank == 0
        self._lock = threading.Lock()
        #: The caller's, through which a cluster's worker forwards warnings.
        self._context = contextvars.copy_context()

    def reach(self, done: int) -> None:
        """Set how much all workers have done, now or before a checkpoint."""
        self._done = done

    def add(self, count: int) -> None:
        """Count in what a thread has just done. Other workers are taken to keep the same pace."""
        check_cancelled()
        with self._lock:
            self._timed += count * self._workers
            self._done = min(self._done + count * self._workers, self._total)
            note = f"{self._done:,} of {self._total:,}"
            seconds = self._watch.read().seconds
            if seconds >= _TRIAL_SECONDS:
                left = seconds / self._timed * (self._total - self._done)
                note += f", about {_in_words(left)} left"
                self._warn_if_long(left)
            self._update(self._done, note)

    def _warn_if_long(self, left: float) -> None:
        if left > _LONG_SECONDS and self._may_warn:
            self._may_warn = False
            text = f"{self._what} will take about {_in_words(left)} at the pace so far. {self._advice}"
            self._context.run(warn_caller, text.rstrip(), KvgraphWarning)


@contextmanager
def countdown(steps: Dataflow, what: str, total: int, advice: str) -> Iterator[Countdown]:
    """Give a progress line for `total` pieces of work. Over an hour's work gets a warning with the advice."""
    with progress(steps.ctx.options, what, total) as update:
        yield Countdown(what, total, advice, steps.ctx.comm, update)


def _in_words(seconds: float) -> str:
    """Return a time in the largest unit of which it has at least two.

    >>> _in_words(90), _in_words(5400), _in_words(200_000)
    ('90 s', '90 minutes', '2 days')
    """
    for unit, length in _UNITS.items():
        if seconds >= 2 * length:
            return f"{seconds / length:,.0f} {unit}"
    return f"{seconds:.0f} s"
