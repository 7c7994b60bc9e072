"""The two ways in which kvgraph spreads work over threads."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Self, TypeVar

T = TypeVar("T")
R = TypeVar("R")

_local = threading.local()


class _Cancelled(BaseException):
    """Unwinds a lane whose result is no longer wanted."""


def check_cancelled() -> None:
    """Leave the current lane if another one failed or the user pressed Ctrl-C."""
    if getattr(_local, "cancelled", None) is not None and _local.cancelled.is_set():
        raise _Cancelled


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


class Lanes:
    """Threads that share out a list of numbers in stretches of neighbours.

    A thread that runs dry takes the second half of the longest stretch left. So the work balances,
    and yet there are few stretches. What a stretch sends can carry its first number as the ordering
    key, and then arrives in the order of the numbers, however the threads were scheduled.
    """

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self._pool = ThreadPoolExecutor(max(threads, 1), "kvgraph")

    def run(self, items: Sequence[int], work: Callable[[int, int, Iterator[int]], None]) -> None:
        """Call `work(lane, first item, items)` for each stretch. With 0 threads, on this thread."""
        if not items:
            return
        if self.threads == 0:
            return work(0, items[0], iter(items))
        count = min(self.threads, len(items))
        left = [[len(items) * lane // count, len(items) * (lane + 1) // count] for lane in range(count)]
        lock, cancelled = threading.Lock(), threading.Event()

        def claim(lane: int, steal: bool) -> int | None:
            with lock:
                if steal and left[lane][0] == left[lane][1]:
                    longest = max(left, key=lambda span: span[1] - span[0])
                    middle = (longest[0] + longest[1]) // 2
                    left[lane], longest[1] = [middle, longest[1]], middle
                if left[lane][0] == left[lane][1]:
                    return None
                left[lane][0] += 1
                return items[left[lane][0] - 1]

        def stretch(lane: int, item: int | None) -> Iterator[int]:
            while item is not None:
                check_cancelled()
                yield item
                item = claim(lane, steal=False)

        def drive(lane: int) -> None:
            _local.cancelled = cancelled
            try:
                while (first := claim(lane, steal=True)) is not None:
                    work(lane, first, stretch(lane, first))
            except _Cancelled:
                pass
            except BaseException:
                cancelled.set()
                raise

        futures = []
        try:
            for lane in range(count):
                futures.append(self._pool.submit(drive, lane))
            wait(futures)
        except BaseException:
            cancelled.set()
            wait(futures)
            raise
        for future in futures:
            future.result()

    def each(self, items: Sequence[int], work: Callable[[int], R]) -> list[R]:
        """Call `work` on every item, and return the results in the items' order."""
        results: dict[int, R] = {}
        self.run(items, lambda _lane, _first, stretch: results.update((i, work(i)) for i in stretch))
        return [results[item] for item in items]

    def close(self) -> None:
        self._pool.shutdown()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
