"""The buffer pool: which blocks stay in memory, and the counts of what has spilled."""

from __future__ import annotations

import threading
import weakref
from collections import OrderedDict, deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, fields
from typing import Any

from kvgraph.errors import StorageError
from kvgraph.machine import default_memory
from kvgraph.storage.heap import Heap
from kvgraph.storage.recycler import Recycler

#: Guards every count of bytes. A finaliser may take it on a thread that already has it.
COUNTING = threading.RLock()


@dataclass
class Traffic:
    """What has gone to a backend and come back. Seconds are summed over threads."""

    spilled_bytes: int = 0
    read_bytes: int = 0
    sort_seconds: float = 0.0
    write_seconds: float = 0.0
    read_seconds: float = 0.0

    def add(self, **amounts: float) -> None:
        with COUNTING:
            for name, amount in amounts.items():
                setattr(self, name, getattr(self, name) + amount)

    def since(self, earlier: Traffic) -> Traffic:
        return Traffic(*(getattr(self, f.name) - getattr(earlier, f.name) for f in fields(self)))


class BufferPool:
    """The blocks of every graph and result in the process, least recently used first.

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
        self.paused: weakref.WeakSet[Any] = weakref.WeakSet()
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
        with COUNTING:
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

    def has_room(self, size: int) -> bool:
        """Would a block fit, and leave a quarter of the pool for the messages that come and go?"""
        return self._cached + self.held + size <= self._limit * 3 // 4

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
