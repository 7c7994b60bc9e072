"""The two ways in which kvgraph spreads work over threads."""

from __future__ import annotations

import ctypes
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextvars import ContextVar
from typing import TypeVar

from kvgraph.cancellation import CANCEL_FLAG, Cancelled, check_cancelled

T = TypeVar("T")
R = TypeVar("R")

#: The values of a cancel flag, once a thread has failed or an `Interrupter` has set it.
_FAILED = 1
_INTERRUPTED = 2


class Interrupter:
    """Lets another thread do to a call's worker threads what Ctrl-C does to the main thread's."""

    def __init__(self) -> None:
        self.flag = ctypes.c_int64()

    def interrupt(self) -> None:
        self.flag.value = _INTERRUPTED


#: Set by a thread whose calls may have to be interrupted.
INTERRUPTER: ContextVar[Interrupter] = ContextVar("interrupter")


def ordered_map(function: Callable[[T], R], items: Iterable[T], threads: int) -> Iterator[R]:
    """Like `map`, on threads, with at most `threads` results under way beside the one in use."""
    if threads == 1:  # the caller's own is that one
        yield from map(function, items)
        return
    pending: deque[Future[R]] = deque()
    with ThreadPoolExecutor(threads, "kvgraph") as pool:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


class _Claims:
    """Hands a list of items out to threads, each of which starts with an equal range of them."""

    def __init__(self, items: Sequence[int], threads: int, group: Callable[[int], object]) -> None:
        self._items = items
        self._group = group
        self._lock = threading.Lock()
        #: The positions that each thread has yet to claim.
        self._left = [
            range(len(items) * thread // threads, len(items) * (thread + 1) // threads)
            for thread in range(threads)
        ]

    def first(self, thread: int) -> int | None:
        """Claim the first item of a thread's next range, if any item is left."""
        with self._lock:
            if not self._left[thread]:
                self._steal(thread)
            return self._take(thread) if self._left[thread] else None

    def starting_with(self, thread: int, first: int) -> Iterator[int]:
        """Yield the item that `first` has claimed, and then claim each further one of its range."""
        item: int | None = first
        while item is not None:
            check_cancelled()
            yield item
            item = self._after(thread, item)

    def _after(self, thread: int, last: int) -> int | None:
        with self._lock:
            left = self._left[thread]
            if left and self._group(self._items[left.start]) == self._group(last):
                return self._take(thread)
            return None

    def _take(self, thread: int) -> int:
        left = self._left[thread]
        self._left[thread] = left[1:]
        return self._items[left.start]

    def _steal(self, thread: int) -> None:
        """Give a thread the second half of the longest range left."""
        victim = max(range(len(self._left)), key=lambda other: len(self._left[other]))
        longest = self._left[victim]
        self._left[victim] = longest[: len(longest) // 2]
        self._left[thread] = longest[len(longest) // 2 :]


class WorkerThreads:
    """Threads that share out a list of numbers in ranges of neighbours.

    A thread that runs dry takes the second half of the longest range left. So the work balances,
    and yet there are few ranges. What a range sends can carry its first number as the ordering
    key, and then arrives in the order of the numbers, however the threads were scheduled.
    """

    def __init__(self, threads: int) -> None:
        self.count = threads
        self._pool = ThreadPoolExecutor(max(threads, 1), "kvgraph")

    def run(
        self,
        items: Sequence[int],
        work: Callable[[int, int, Iterator[int]], None],
        group: Callable[[int], object] = lambda item: 0,
    ) -> None:
        """Call `work(thread, first item, items)` for each range. With 0 threads, on this thread.

        A range never runs from one `group` of items into the next.
        """
        count = min(max(self.count, 1), len(items))
        claims = _Claims(items, count, group)
        cancelled = ctypes.c_int64()

        def drive(thread: int) -> None:
            token = CANCEL_FLAG.set(cancelled)
            try:
                while (first := claims.first(thread)) is not None:
                    work(thread, first, claims.starting_with(thread, first))
            except Cancelled:
                pass
            except BaseException:
                cancelled.value = _FAILED
                raise
            finally:
                CANCEL_FLAG.reset(token)

        futures = []
        interrupter = INTERRUPTER.get(None) or Interrupter()
        interrupter.flag = cancelled
        try:
            for thread in range(count):
                if self.count:
                    futures.append(self._pool.submit(drive, thread))
                else:
                    drive(thread)
            wait(futures)
        except BaseException:
            cancelled.value = _FAILED
            wait(futures)
            raise
        for future in futures:
            future.result()
        if cancelled.value == _INTERRUPTED:
            raise KeyboardInterrupt

    def by_item(self, items: Sequence[int], work: Callable[[int], R]) -> dict[int, R]:
        """Call `work` on every item, and return the results by item, in the items' order."""
        results: dict[int, R] = {}

        def work_range(thread: int, first: int, assigned: Iterator[int]) -> None:
            for item in assigned:
                results[item] = work(item)

        self.run(items, work_range)
        return {item: results[item] for item in items}

    def each(self, items: Sequence[int], work: Callable[[int], R]) -> list[R]:
        """`by_item`, as a list."""
        return list(self.by_item(items, work).values())

    def close(self) -> None:
        self._pool.shutdown()
