"""Runs that no commit holds: in memory while the budget has room, and spilled to a backend after that."""

from __future__ import annotations

import itertools
import threading
import weakref
from bisect import bisect_left
from collections import deque
from collections.abc import Iterable
from contextlib import suppress

import numpy as np

from kvgraph.errors import StorageError
from kvgraph.options import KIB, MIB
from kvgraph.storage.budget import Budget
from kvgraph.storage.process import BUFFER_POOL
from kvgraph.storage.spill import Spill
from kvgraph.storage.workspace import Use
from kvgraph.stores.codec import Codec
from kvgraph.stores.leaves import Leaf
from kvgraph.stores.rows import Grouped
from kvgraph.stores.runs import EditableRun, LeafList, RunFacts, View

#: The size of a leaf that small changes rewrite. With its checksum it fills one page of LMDB.
_SMALL_LEAF = 4072
#: The size of the leaves that `compact` writes to scratch space, where a read of one id loads a whole leaf.
_COMPACT_LEAF = 64 * KIB
_LARGEST_LEAF = 512 * KIB
#: How many runs a merge should be able to take at once. The size of a large leaf follows from it.
_RUNS_PER_MERGE = 96
#: A sort or a merge needs this multiple of the size of its messages.
_COPIES = 3
#: More than this is sorted no faster at once than in parts.
_LARGEST_WINDOW = 16 * MIB
#: The bytes of the Python objects around a leaf in memory.
_LEAF_OVERHEAD = 400


class ScratchSpace:
    """A store's share of memory and its spill, and the sizes that follow from its budget."""

    def __init__(self, budget: Budget) -> None:
        self.budget = budget
        self.spill = Spill(budget, budget.traffic)
        options = budget.options
        #: The bytes of messages that are sorted at once. Writers take turns, so one has all workspaces.
        self.window = min(options.working_memory // _COPIES, _LARGEST_WINDOW)
        #: The bytes that a merge has for holding leaves of each run.
        self.merge_room = min(2 * budget.size_of(Use.MERGE), _RUNS_PER_MERGE * _LARGEST_LEAF)
        self.small_leaf = options.block_size or _SMALL_LEAF
        self.large_leaf = min(options.block_size or self.merge_room // _RUNS_PER_MERGE, self.merge_room // 2)
        self.compact_leaf = min(self.large_leaf, _COMPACT_LEAF)
        #: The spill's partitions, one for each run.
        self.numbers = itertools.count()
        #: The partitions of collected runs. Finalisers only queue them, since they can run under any lock.
        self.dead: deque[int] = deque()
        self.in_memory: weakref.WeakSet[ScratchRun] = weakref.WeakSet()
        #: Guards `in_memory`, and makes threads spill in turn.
        self.lock = threading.RLock()

    def has_room(self, size: int) -> bool:
        return self.budget.buffered + size <= self.budget.message_limit

    def write(self, codec: Codec, batches: Iterable[Grouped], leaf_size: int) -> ScratchRun | None:
        """Return a new run of some sorted messages, unless there are none."""
        run = ScratchRun(self, codec, RunFacts(leaf_size), LeafList())
        for lot in codec.encode_run(run.facts.watch(batches), leaf_size, compiled=False):  # few, large leaves
            for block in lot.blocks:
                run.append(Leaf(block))
        run.hold()
        return run if run.facts.leaves else None

    def make_room(self, size: int = 0) -> bool:
        """Spill runs, largest first, until there is room for `size` more bytes. Return whether there is."""
        self.sweep()
        if self.has_room(size):
            return True
        with self.lock:
            for run in sorted(self.in_memory, key=lambda run: run.facts.nbytes, reverse=True):
                run.spill()
                if self.has_room(size):
                    break
        return self.has_room(size)

    def check_limits(self, coming: int = 0) -> None:
        """Raise if what stays in memory of the spilled runs, with `coming` bytes more, is too much."""
        BUFFER_POOL.trim()
        if self.spill.on_disk:
            self.budget.check_records()
        else:
            self.budget.check_room(self.budget.kept + self.budget.buffered + coming)

    def sweep(self) -> None:
        """Free the space of the runs that were collected. What a full disk cannot free goes at the close."""
        while self.dead:
            with self.lock, suppress(StorageError):
                if self.dead:
                    self.spill.drop(self.dead.popleft())


class ScratchRun(EditableRun):
    """Its memory and its blocks are freed when no stack and no read holds it."""

    def __init__(self, space: ScratchSpace, codec: Codec, facts: RunFacts, leaves: LeafList) -> None:
        super().__init__(codec, facts)
        self._space = space
        #: Its leaves, or None once they have spilled.
        self.held: LeafList | None = leaves
        #: For a spilled run: its partition of the spill, and each leaf's upper fence and stored size.
        self._number = 0
        self._highs: list[bytes] = []
        self._sizes: list[int] = []
        self._uncharge: weakref.finalize | None = None

    def leaf_at(self, view: View, place: bytes) -> Leaf:
        held = self.held
        if held is not None:
            return held.leaves[bisect_left(held.highs, place)]
        position = bisect_left(self._highs, place)
        (block,) = self._space.spill.get(self._number, self._key(position), self._sizes[position])
        return Leaf(block.tobytes())

    def replace(self, old: Leaf, new: list[Leaf]) -> None:
        assert self.held is not None
        self.held.replace(old, new)

    def append(self, leaf: Leaf) -> None:
        """Add a leaf to a run that is being written. One that outgrows the room for it spills as it goes."""
        self.facts.count(leaf)
        if self.held is None:
            self._put(leaf)
            return
        self.held.replace(leaf, [leaf])
        if self.facts.nbytes > self._space.window and not self._space.make_room(self.facts.nbytes):
            self.spill()

    def hold(self) -> None:
        """Count a finished run against the budget, if it is in memory."""
        if self.held is None:
            return
        budget = self._space.budget
        size = self.facts.nbytes + self.facts.leaves * _LEAF_OVERHEAD
        budget.buffer(size)
        self._uncharge = weakref.finalize(self, budget.buffer, -size)
        with self._space.lock:
            self._space.in_memory.add(self)

    def spill(self) -> None:
        """Move the leaves to the backend. After an error they are still in memory."""
        assert self.held is not None
        space = self._space
        self._number = next(space.numbers)
        self._highs = []
        self._sizes = []
        free = weakref.finalize(self, space.dead.append, self._number)
        try:
            for leaf in self.held.leaves:
                self._put(leaf)
        except BaseException:
            free()
            raise
        space.in_memory.discard(self)
        self.held = None
        if self._uncharge:
            self._uncharge()

    def _put(self, leaf: Leaf) -> None:
        key = self._key(len(self._sizes))
        self._sizes.append(self._space.spill.put(self._number, key, [np.frombuffer(leaf.block, np.uint8)]))
        self._highs.append(leaf.high)

    def _key(self, position: int) -> bytes:
        return self._number.to_bytes(8) + position.to_bytes(8)
