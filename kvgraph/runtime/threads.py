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
    pending: deque[Future[R]] = deque()
    with ThreadPoolExecutor(threads, "kvgraph") as pool:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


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
        left = [[len(items) * thread // count, len(items) * (thread + 1) // count] for thread in range(count)]
        lock, cancelled = threading.Lock(), ctypes.c_int64()

        def claim(thread: int, after: int | None = None) -> int | None:
            with lock:
                if after is None and left[thread][0] == left[thread][1]:
                    longest = max(left, key=lambda span: span[1] - span[0])
                    middle = (longest[0] + longest[1]) // 2
                    left[thread], longest[1] = [middle, longest[1]], middle
                if left[thread][0] == left[thread][1]:
                    return None
                item = items[left[thread][0]]
                if after is not None and group(item) != group(after):
                    return None
                left[thread][0] += 1
                return item

        def claimed(thread: int, item: int | None) -> Iterator[int]:
            while item is not None:
                check_cancelled()
                yield item
                item = claim(thread, after=item)

        def drive(thread: int) -> None:
            token = CANCEL_FLAG.set(cancelled)
            try:
                while (first := claim(thread)) is not None:
                    work(thread, first, claimed(thread, first))
            except Cancelled:
                pass
            except BaseException:
                cancelled.value = 1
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
            cancelled.value = 1
            wait(futures)
            raise
        for future in futures:
            future.result()
        if cancelled.value == _INTERRUPTED:
            raise KeyboardInterrupt

    def by_item(self, items: Sequence[int], work: Callable[[int], R]) -> dict[int, R]:
        """Call `work` on every item, and return the results by item, in the items' order."""
        results: dict[int, R] = {}
        self.run(items, lambda _thread, _first, assigned: results.update((i, work(i)) for i in assigned))
        return {item: results[item] for item in items}

    def each(self, items: Sequence[int], work: Callable[[int], R]) -> list[R]:
        """`by_item`, as a list."""
        return list(self.by_item(items, work).values())

    def close(self) -> None:
        self._pool.shutdown()
