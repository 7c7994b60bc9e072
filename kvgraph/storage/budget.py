"""One call's memory budget: the counts of what it holds, and its limits."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Self

import numpy as np

from kvgraph.compiler.residue import residue_bytes
from kvgraph.errors import BudgetError
from kvgraph.options import MIB, Options, format_size
from kvgraph.storage.pool import COUNTING, Traffic
from kvgraph.storage.process import BUFFER_POOL
from kvgraph.storage.workspace import Reservation, Use

_RECORDS = 64 * MIB  # what records of spilled blocks may take under the smallest budgets
_MARGIN = 1.02  # a size that an error asks for also covers blocks' headers, and its own rounding


class Budget:
    """One call's options, and the bytes its stores hold. While it is entered, its limit binds the pool."""

    def __init__(self, options: Options, pinned: int = 0) -> None:
        self.options = options
        self.traffic = Traffic()
        self.workspace = options.workspace
        # Earlier calls' compilations take their memory from the pool, which keeps at least half.
        self._pool = max(options.pool - residue_bytes(), options.pool // 2)
        self._message_limit = options.message_limit
        #: Bytes of messages waiting in stores' buffers.
        self.buffered = 0
        #: Bytes that backends hold in memory: whole blocks, or the records of those on disk.
        self.kept = 0
        #: Bytes taken from the pool: for large arrays, and for working memory beyond what was set aside.
        self.reserved = 0
        #: Bytes of working memory that are reserved now, and the most that ever were.
        self.working = self.peak_working = 0
        #: The bytes of working memory that do not come from the pool.
        self._set_aside = options.working_memory
        self._pinned = pinned
        #: The most that this call's data may take, beside the `pinned` bytes that others hold.
        self._room = options.room - pinned
        self._paused = False
        #: The stores to ask when room is needed.
        self._stores: weakref.WeakSet[Any] = weakref.WeakSet()

    @property
    def message_limit(self) -> int:
        """The bytes of messages that may wait in buffers now."""
        if self._paused:
            return 0
        room = max(self._pool - self.kept, self._pool // 4)  # whatever backends keep, messages get a quarter
        return min(self._message_limit, max(room - self.reserved, 0))

    @property
    def spare(self) -> int:
        """The bytes that an algorithm may choose to `allocate`, and still leave as much for messages."""
        return max(min(self.options.pool, self._room - self.kept), 0) // 2

    @property
    def for_one_thread(self) -> int:
        """The bytes that one thread may reserve in all, while the others are idle and no message waits."""
        return self.options.for_one_thread - self._pinned - self.kept

    def allocate(self, count: int, dtype: np.dtype[Any], what: str) -> np.ndarray:
        """Return an array for what cannot be split, such as a hub's edges. The pool makes way for it."""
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
        """Reserve one thread's working memory for a use, or one of `parts` equal parts of it."""
        return Reservation(self.size_of(use) // max(parts, 1), self._count_working)

    def _count_working(self, size: int) -> None:
        """Count working memory in or out. What goes beyond the part set aside is taken from the pool.

        Nothing spills here, since the caller may be spilling. The next add or block enforces the limit.
        """
        with COUNTING:
            excess_before = max(self.working - self._set_aside, 0)
            excess_after = max(self.working + size - self._set_aside, 0)
            growth = excess_after - excess_before
            self.working += size
            self.peak_working = max(self.peak_working, self.working)
            self.reserved += growth
            BUFFER_POOL.held += growth

    def is_large(self, size: int) -> bool:
        """Return whether an array is too large to pass as one of a thread's temporaries."""
        return size > self.size_of(Use.ARRANGE)

    def charge(self, size: int) -> None:
        """Count a large array's bytes in, and spill messages and blocks to make way; or count them out."""
        with COUNTING:
            self.reserved += size
            BUFFER_POOL.held += size
        if size > 0:
            self.make_way()
            BUFFER_POOL.trim()

    def make_way(self) -> None:
        """Spill messages until the stores are within a limit that has shrunk."""
        with COUNTING:
            stores = list(self._stores)
        for store in stores:
            store.make_way()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """While a stream waits for its reader, its limit binds no other call, and its messages give way.

        A stream that is dropped stays paused to its end, since binding again would evict others' blocks.
        """
        BUFFER_POOL.leave(self._pool)
        with COUNTING:
            self._paused = True
            BUFFER_POOL.paused.add(self)
        yield
        with COUNTING:
            self._paused = False
            BUFFER_POOL.paused.discard(self)
        BUFFER_POOL.enter(self._pool)

    def register(self, store: Any) -> None:
        """Have `make_way` ask this store too."""
        with COUNTING:
            self._stores.add(store)

    def buffer(self, size: int) -> None:
        """Count bytes into a store's buffers, or out of them."""
        with COUNTING:
            self.buffered += size
            BUFFER_POOL.held += size
        BUFFER_POOL.tidy()

    def keep(self, size: int) -> None:
        """Count bytes into a backend's memory, or out of it."""
        with COUNTING:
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

    def check_room(self, expected: int = 0) -> None:
        """Raise if the memory backend's data, which has no disk to go to, exceeds the whole budget.

        `expected` is the bytes that there will be when the caller has added all that it has.
        """
        held = self.kept + self.buffered
        if held <= self._room:
            return
        room_needed = (max(held, expected) + self._pinned) * _MARGIN
        needed = self.options.memory
        while replace(self.options, memory=needed).room < room_needed:
            needed += needed // 50 + 1  # in steps of 2%
        raise BudgetError(
            f"the memory backend needs about {format_size(needed)} for the data so far, and the budget is "
            f"{format_size(self.options.memory)}. Raise memory= (--memory), or choose a backend that spills "
            'to disk: store="file", "lmdb" or "rocksdb" (--store).'
        )

    def __del__(self, exiting: Callable[[], bool] = sys.is_finalizing) -> None:
        if not exiting():  # a store may have been dropped without being closed
            self.buffer(-self.buffered)
            self.keep(-self.kept)

    def __enter__(self) -> Self:
        BUFFER_POOL.enter(self._pool)
        return self

    def __exit__(self, *_: object) -> None:
        if not self._paused:
            BUFFER_POOL.leave(self._pool)
        BUFFER_POOL.sweep()
