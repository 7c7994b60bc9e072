"""The two ways in which kvgraph spreads work over threads."""

from __future__ import annotations

import ctypes
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Self, TypeVar

T = TypeVar("T")
R = TypeVar("R")

_local = threading.local()
_NEVER = ctypes.c_int64()
_INTERRUPTED = 2
_running: dict[int, ctypes.c_int64] = {}  # for each thread that is in `Lanes.run`, its lanes' flag


class _Cancelled(BaseException):
    """Unwinds a lane whose result is no longer wanted."""


def check_cancelled() -> None:
    """Leave the current lane if another one failed or the user pressed Ctrl-C."""
    if cancel_flag().value:
        raise _Cancelled


def cancel_flag() -> ctypes.c_int64:
    """The word behind `check_cancelled`, which a long kernel can watch."""
    return getattr(_local, "cancelled", _NEVER)


def interrupt(thread: threading.Thread) -> None:
    """Do to the lanes that another thread is running now, if any, what Ctrl-C does to the main thread's."""
    if (flag := _running.get(thread.ident or 0)) is not None:
        flag.value = _INTERRUPTED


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

    def run(
        self,
        items: Sequence[int],
        work: Callable[[int, int, Iterator[int]], None],
        group: Callable[[int], object] = lambda item: 0,
    ) -> None:
        """Call `work(lane, first item, items)` for each stretch. With 0 threads, on this thread.

        A stretch never runs from one `group` of items into the next.
        """
        count = min(max(self.threads, 1), len(items))
        left = [[len(items) * lane // count, len(items) * (lane + 1) // count] for lane in range(count)]
        lock, cancelled = threading.Lock(), ctypes.c_int64()

        def claim(lane: int, after: int | None = None) -> int | None:
            with lock:
                if after is None and left[lane][0] == left[lane][1]:
                    longest = max(left, key=lambda span: span[1] - span[0])
                    middle = (longest[0] + longest[1]) // 2
                    left[lane], longest[1] = [middle, longest[1]], middle
                if left[lane][0] == left[lane][1]:
                    return None
                item = items[left[lane][0]]
                if after is not None and group(item) != group(after):
                    return None
                left[lane][0] += 1
                return item

        def stretch(lane: int, item: int | None) -> Iterator[int]:
            while item is not None:
                check_cancelled()
                yield item
                item = claim(lane, after=item)

        def drive(lane: int) -> None:
            _local.cancelled = cancelled
            try:
                while (first := claim(lane)) is not None:
                    work(lane, first, stretch(lane, first))
            except _Cancelled:
                pass
            except BaseException:
                cancelled.value = 1
                raise
            finally:
                _local.cancelled = _NEVER

        futures = []
        _running[threading.get_ident()] = cancelled
        try:
            for lane in range(count):
                if self.threads:
                    futures.append(self._pool.submit(drive, lane))
                else:
                    drive(lane)
            wait(futures)
        except BaseException:
            cancelled.value = 1
            wait(futures)
            raise
        finally:
            _running.pop(threading.get_ident(), None)
        for future in futures:
            future.result()
        if cancelled.value == _INTERRUPTED:
            raise KeyboardInterrupt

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
