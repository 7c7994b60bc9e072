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
#: The pool's limit is divided by this to give the bytes that blocks on probation may take.
_PROBATION_PARTS = 16
#: Blocks that may be on probation whatever their size, since threads may still be using them.
_IN_USE = 4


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
        """Return what has been added since an earlier copy was made."""
        return Traffic(*(getattr(self, f.name) - getattr(earlier, f.name) for f in fields(self)))


class BufferPool:
    """The blocks of every graph and result in the process, least recently used first.

    One pool serves them all, so that graphs and results that are merely alive give way to the call
    that is running. Its limit is that of the tightest running call, or else of the last one.

    A scan of more than it holds would push out every block before its next use. So a block that is read into
    a full pool is on *probation*, in a small queue of its own, unless it was also read a short while ago.
    That is the 2Q policy (Johnson and Shasha, VLDB 1994).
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
        #: By number, a reference to each block and its size. Those on probation are in the second queue.
        self._blocks: OrderedDict[int, tuple[weakref.ref[Any], int]] = OrderedDict()
        self._probation: OrderedDict[int, tuple[weakref.ref[Any], int]] = OrderedDict()
        #: The limits of the calls that are running.
        self._limits: list[int] = []
        self._limit = default_memory()
        #: The bytes of the blocks in both queues.
        self._cached = 0
        self._probation_bytes = 0
        #: The bytes of all blocks that have been read. It is the clock that times the gap between two reads.
        self._read = 0
        self._heap = Heap()

    def enter(self, limit: int) -> None:
        """Keep to a call's limit until `leave`. Paused streams spill their messages to make room."""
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
        """Undo `enter`."""
        with self._lock:
            self._limits.remove(limit)
            self._limit = min(self._limits, default=limit)
            if not self._limits:
                self.recycler.reset()

    def admit(self, number: int, block: Any, size: int, on_probation: bool = False) -> None:
        """Note that a block is in memory and has just been used."""
        queue = self._probation if on_probation else self._blocks
        with self._lock:
            if number in queue:
                queue.move_to_end(number)
                return
            self._forget(number)
            queue[number] = weakref.ref(block), size
            self._cached += size
            if on_probation:
                self._probation_bytes += size
        self.trim()

    def note_read(self, size: int, last_read: int | None) -> tuple[int, bool]:
        """Count a block's read. Return its new `last_read`, and whether it goes on probation."""
        with self._lock:
            self._read += size
            is_full = self._cached + self.held + size > self._limit * 3 // 4  # messages come and go
            was_read_lately = last_read is not None and self._read - last_read <= self._limit // 2
            return self._read, is_full and not was_read_lately

    def sweep(self) -> None:
        """Forget collected blocks, and free their disk space."""
        while self.dead:
            with self._lock:
                if not self.dead:  # another thread took the last
                    return
                number, drop = self.dead.popleft()
                self._forget(number)
            if drop:
                drop()

    def trim(self) -> None:
        """Evict blocks until they fit in the room that messages leave."""
        self.sweep()
        while self._too_many_on_probation() or self._cached + self.held > self._limit:
            with self._lock:
                queue = self._blocks
                if self._too_many_on_probation() or not self._blocks:
                    queue = self._probation
                if not queue:
                    break
                number, (reference, _) = next(iter(queue.items()))
                self._forget(number)
            block = reference()
            if block is not None:
                block.evict()
        self.tidy()

    def _too_many_on_probation(self) -> bool:
        return self._probation_bytes > self._limit // _PROBATION_PARTS and len(self._probation) > _IN_USE

    def _forget(self, number: int) -> None:
        """Take a block out of its queue, if it is in one."""
        if number in self._probation:
            _, size = self._probation.pop(number)
            self._probation_bytes -= size
            self._cached -= size
        elif number in self._blocks:
            _, size = self._blocks.pop(number)
            self._cached -= size

    def tidy(self) -> None:
        """Give back memory that nothing uses, as far as the limit needs that. It takes no lock.

        Whatever changes a count calls this: a store may sort and merge for long without a `trim`.
        """
        room = self._limit - self._cached - self.held
        if self.recycler.made > room:  # quicker to ask than the spare bytes, and never fewer
            excess = self.recycler.spare_bytes - room
            if excess > 0:
                self.recycler.free(excess)
        self._heap.tidy(self._limit)
