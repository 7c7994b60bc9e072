"""Keeps count of what is in memory: for one job (`Budget`) and for the whole process (`POOL`)."""

from __future__ import annotations

import sys
import threading
import weakref
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np

from kvgraph.errors import BudgetError, StorageError
from kvgraph.machine import default_memory
from kvgraph.options import MIB, Options, format_size
from kvgraph.storage.heap import Heap
from kvgraph.storage.recycler import Recycler
from kvgraph.storage.workspace import Reservation, Use

_RECORDS = 64 * MIB  # what records of spilled blocks may take under the smallest budgets
_counting = threading.RLock()


@dataclass
class Traffic:
    """What has gone to a backend and come back. Seconds are summed over threads."""

    spilled_bytes: int = 0
    read_bytes: int = 0
    sort_seconds: float = 0.0
    write_seconds: float = 0.0
    read_seconds: float = 0.0

    def add(self, **amounts: float) -> None:
        with _counting:
            for name, amount in amounts.items():
                setattr(self, name, getattr(self, name) + amount)

    def since(self, earlier: Traffic) -> Traffic:
        return Traffic(*(getattr(self, f.name) - getattr(earlier, f.name) for f in fields(self)))


class BufferPool:
    """The shelved blocks of every graph and result in the process, least recently used first.

    One pool serves them all, so that graphs and results that are merely alive give way to the call
    that is running. Its limit is that of the tightest running call, or else of the last one.
    """

    def __init__(self) -> None:
        self.traffic = Traffic()
        #: Blocks that were collected. Finalisers only queue them, since they can run under any lock.
        self.dead: deque[tuple[int, Callable[[], None] | None]] = deque()
        #: What all budgets hold that the pool cannot evict.
        self.held = 0
        self.recycler = Recycler()
        #: The budgets of the streams that wait for their readers.
        self.paused: weakref.WeakSet[Budget] = weakref.WeakSet()
        self._lock = threading.Lock()
        self._blocks: OrderedDict[int, tuple[weakref.ref[Any], int]] = OrderedDict()
        self._limits: list[int] = []
        self._limit = default_memory()
        self._cached = 0
        self._heap = Heap()

    def enter(self, limit: int) -> None:
        with self._lock:
            self._limits.append(limit)
            self._limit = min(self._limits)
        with _counting:
            paused = list(self.paused)
        for budget in paused:
            if self.held > limit // 4:
                with suppress(StorageError):  # the stream's disk is no concern of this call
                    budget.make_way()
        self.trim()

    def leave(self, limit: int) -> None:
        with self._lock:
            self._limits.remove(limit)
            self._limit = min(self._limits, default=limit)
            if not self._limits:
                self.recycler.reset()

    def admit(self, number: int, block: Any, size: int) -> None:
        """Note that a block is in memory and has just been used."""
        with self._lock:
            if number in self._blocks:
                return self._blocks.move_to_end(number)
            self._blocks[number] = weakref.ref(block), size
            self._cached += size
        self.trim()

    def sweep(self) -> None:
        """Forget collected blocks, and free their disk space."""
        while self.dead:
            with self._lock:
                number, drop = self.dead.popleft() if self.dead else (-1, None)
                self._cached -= self._blocks.pop(number, (None, 0))[1]
            if drop:
                drop()

    def trim(self) -> None:
        """Evict blocks until they fit in the room that messages leave."""
        self.sweep()
        while self._cached + self.held > self._limit:
            with self._lock:
                if not self._blocks:
                    break
                reference, size = self._blocks.popitem(last=False)[1]
                self._cached -= size
            if (block := reference()) is not None:
                block.evict()
        self.tidy()

    def tidy(self) -> None:
        """Give back memory that nothing uses, as far as the limit needs that. It takes no lock.

        Whatever changes a count calls this: a store may sort and merge for long without a `trim`.
        """
        if (excess := self._cached + self.held + self.recycler.spare_bytes - self._limit) > 0:
            self.recycler.free(excess)
        self._heap.tidy(self._limit)


BUFFER_POOL = BufferPool()


class Budget:
    """One job's options, and the bytes its stores hold. While it is entered, its limit binds the pool."""

    def __init__(self, options: Options, pinned: int = 0) -> None:
        self.options = options
        self.traffic = Traffic()
        self.workspace, self._pool, self._message_limit = (
            options.workspace,
            options.pool,
            options.message_limit,
        )
        #: Bytes of messages waiting in stores' buffers.
        self.buffered = 0
        #: Bytes that backends hold in memory: whole blocks, or the records of those on disk.
        self.kept = 0
        #: Bytes taken from the pool: for large arrays, and for working memory beyond what was set aside.
        self.reserved = 0
        #: Bytes of working memory that are reserved now, and the most that ever were.
        self.working = self.peak_working = 0
        self._set_aside = options.workspace * options.workers * 3 // 2
        self._room = options.room - pinned
        self._paused = False
        #: The stores to ask when room is needed.
        self._stores: weakref.WeakSet[Any] = weakref.WeakSet()

    @property
    def message_limit(self) -> int:
        if self._paused:
            return 0
        return min(self._message_limit, max(max(self._pool - self.kept, self._pool // 4) - self.reserved, 0))

    @property
    def spare(self) -> int:
        """The bytes that an algorithm may choose to `allocate`, and still leave as much for messages."""
        return max(min(self._pool, self._room - self.kept), 0) // 2

    def allocate(self, count: int, dtype: np.dtype[Any], what: str) -> np.ndarray:
        """An array for something that cannot be split, such as a hub's edges. The pool makes way for it."""
        size = count * dtype.itemsize
        self.options.require(size, what)
        array = np.empty(count, dtype)
        if self.is_large(size):
            weakref.finalize(array, self.charge, -size)
            self.charge(size)
        return array

    def size_of(self, use: Use) -> int:
        """Return the bytes that one thread may reserve for a use."""
        return int(self.workspace * use.share)

    def reserve(self, use: Use, parts: int = 1) -> Reservation:
        """Reserve one thread's working memory for a use, or one of so many equal parts of it."""
        return Reservation(self.size_of(use) // max(parts, 1), self._count_working)

    def _count_working(self, size: int) -> None:
        """Nothing spills here, since the caller may be spilling. The next add or block enforces the limit."""
        with _counting:
            excess = max(self.working + size - self._set_aside, 0) - max(self.working - self._set_aside, 0)
            self.working += size
            self.peak_working = max(self.peak_working, self.working)
            self.reserved += excess
            BUFFER_POOL.held += excess

    def is_large(self, size: int) -> bool:
        """Is an array too large to pass as one of a thread's temporaries?"""
        return size > self.size_of(Use.ARRANGE)

    def charge(self, size: int) -> None:
        """Count a large array's bytes in, and spill messages and blocks to make way; or count them out."""
        with _counting:
            self.reserved += size
            BUFFER_POOL.held += size
        if size > 0:
            self.make_way()
            BUFFER_POOL.trim()

    def make_way(self) -> None:
        """Spill messages until the stores are within a limit that has shrunk."""
        with _counting:
            stores = list(self._stores)
        for store in stores:
            store.make_way()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """While a stream waits for its reader, its limit binds no other call, and its messages give way.

        A stream that is dropped stays paused to its end, since binding again would evict others' blocks.
        """
        BUFFER_POOL.leave(self.options.pool)
        with _counting:
            self._paused = True
            BUFFER_POOL.paused.add(self)
        yield
        with _counting:
            self._paused = False
            BUFFER_POOL.paused.discard(self)
        BUFFER_POOL.enter(self.options.pool)

    def register(self, store: Any) -> None:
        with _counting:
            self._stores.add(store)

    def buffer(self, size: int) -> None:
        """Count bytes into a store's buffers, or out of them."""
        with _counting:
            self.buffered += size
            BUFFER_POOL.held += size
        BUFFER_POOL.tidy()

    def keep(self, size: int) -> None:
        """Count bytes into a backend's memory, or out of it."""
        with _counting:
            self.kept += size
            BUFFER_POOL.held += size
        BUFFER_POOL.tidy()

    def check_records(self) -> None:
        """Each block on disk leaves a small record in memory. Refuse more of those than the budget holds."""
        if self.kept > max(self._room, _RECORDS):
            raise BudgetError(
                f"so much has spilled that the records of its blocks need {format_size(self.kept)}, and the "
                f"budget is {format_size(self.options.memory)}. Raise memory= (--memory), "
                "or block_size if it is small."
            )

    def check_room(self) -> None:
        """For data that has no disk to go to: refuse to go past the whole budget."""
        if self.kept + self.buffered <= self._room:
            return
        needed = self.options.memory - self._room + self.kept + self.buffered
        raise BudgetError(
            f"the memory backend needs at least {format_size(needed)}, and the budget is "
            f"{format_size(self.options.memory)}. Raise memory= (--memory), or choose a backend that spills "
            'to disk: store="file", "lmdb" or "rocksdb" (--store).'
        )

    def __del__(self, exiting: Callable[[], bool] = sys.is_finalizing) -> None:
        if not exiting():  # a store may have been dropped without being closed
            self.buffer(-self.buffered)
            self.keep(-self.kept)

    def __enter__(self) -> Self:
        BUFFER_POOL.enter(self.options.pool)
        return self

    def __exit__(self, *_: object) -> None:
        if not self._paused:
            BUFFER_POOL.leave(self.options.pool)
        BUFFER_POOL.sweep()
