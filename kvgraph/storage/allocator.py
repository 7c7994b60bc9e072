"""Arrays that stay in memory while there is room: edges, ids and vertex values."""

from __future__ import annotations

import itertools
import math
import sys
import threading
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from kvgraph.storage.blocks import BlockLayout, layout_of, shaped
from kvgraph.storage.budget import Budget
from kvgraph.storage.process import BUFFER_POOL
from kvgraph.storage.spill import Spill

#: The bytes of Python objects around a block's arrays.
_OVERHEAD = 400
#: Each block has a number, by which the pool and the backend know it.
_numbers = itertools.count()


class PagedArray(NamedTuple):
    """Where a file has an array that can be read a page at a time."""

    #: It has a `descriptor`, which stays open while it lives, and a `path` for errors to name.
    file: Any
    offset: int
    size: int
    #: Where the file has the pages' checksums, or -1 if each follows its page; and their seed.
    sums: int
    seed: int


class BlockAllocator:
    """Makes blocks that spill to one call's backend. Its scratch lasts as long as any of them."""

    def __init__(self, budget: Budget) -> None:
        self.budget = budget
        self.spill = Spill(budget, BUFFER_POOL.traffic)
        #: For the blocks' finalisers. A reference that was made in one would not be cleared with a cycle
        #: that is being collected, and could then give a spill that is half taken apart.
        self.weak_spill = weakref.ref(self.spill)

    def put(self, *arrays: np.ndarray) -> Block:
        """Take arrays over. A view would keep all of its base alive, so pass copies of small slices."""
        return Block(layout_of(arrays), arrays, self)

    def update(self, block: Block, array: np.ndarray) -> Block:
        """Return a block for an array that may have been changed in place. It may be `block` itself."""
        if block.is_only_copy(array):
            return block
        return self.put(array)


class Block:
    """Some arrays, wherever they are now. Dropping the last reference frees their memory and disk.

    Whoever changes the arrays that `get` returned must hand them to `BlockAllocator.update`.
    """

    __slots__ = (
        "__weakref__",
        "_allocator",
        "_arrays",
        "_last_read",
        "_load",
        "_moving",
        "_number",
        "_on_probation",
        "layout",
        "nbytes",
        "notes",
        "on_evict",
        "pages",
        "pinned",
    )

    def __init__(
        self,
        layout: BlockLayout,
        arrays: tuple[np.ndarray, ...] | None = None,
        allocator: BlockAllocator | None = None,
        load: Callable[[], list[np.ndarray]] | None = None,
    ) -> None:
        self._number = next(_numbers)
        #: None while the block is not in memory.
        self._arrays = arrays
        self._allocator = allocator
        #: Reads the arrays from their copy on disk. None while there is no such copy.
        self._load = load
        self._moving = threading.Lock()  # held while it is written or read
        #: The pool's clock at the last read from disk.
        self._last_read: int | None = None
        self._on_probation = False
        self.layout = layout
        self.nbytes = sum(dtype.itemsize * math.prod(shape) for dtype, shape in layout)
        #: What readers have worked out from arrays that never change, to save reading them again.
        self.notes: dict[Any, Any] | None = None
        #: Where a file has each of its arrays in pages, if one does.
        self.pages: list[PagedArray] | None = None
        #: What to tell the page readers that hold its arrays, when the pool wants the room.
        self.on_evict: list[weakref.WeakMethod[Callable[[], None]]] | None = None
        #: On the memory backend a block has nowhere to go, and counts against the budget.
        self.pinned = allocator is not None and not allocator.spill.on_disk
        if allocator and self.pinned:
            allocator.budget.keep(self.nbytes)
            BUFFER_POOL.trim()
            allocator.budget.check_room()
        elif arrays is not None:
            BUFFER_POOL.admit(self._number, self, self.nbytes + _OVERHEAD)

    @property
    def in_memory(self) -> bool:
        return self._arrays is not None

    def length(self, array: int = 0) -> int:
        """Return the length of one of the arrays, by its position, without reading the block."""
        _, shape = self.layout[array]
        return shape[0]

    def get(self) -> tuple[np.ndarray, ...]:
        """Return the arrays, reading them from disk if need be."""
        arrays = self._arrays
        if arrays is None:
            arrays = self._read()
        if not self.pinned:
            BUFFER_POOL.admit(self._number, self, self.nbytes + _OVERHEAD, self._on_probation)
        return arrays

    def is_only_copy(self, array: np.ndarray) -> bool:
        """Return whether the block holds just this array, or a full view of it, and has no copy on disk."""
        with self._moving:
            arrays = self._arrays
            if not arrays or self._load is not None:
                return False
        own = arrays[0]
        return _owner(array) is _owner(own) and array.nbytes == own.nbytes == _owner(own).nbytes

    def read_ahead(self) -> None:
        """Read the block for a `get` that is to come. Only that `get` can put it on probation."""
        if self._arrays is None:
            self._read()
            BUFFER_POOL.admit(self._number, self, self.nbytes + _OVERHEAD)

    def promote(self) -> None:
        """Take the block off probation: it was not read by a scan, but because it is in demand."""
        self._on_probation = False
        if self.in_memory:
            self.get()

    def _read(self) -> tuple[np.ndarray, ...]:
        with self._moving:
            arrays = self._arrays
            if arrays is None:
                assert self._load is not None
                arrays = shaped(self._load(), self.layout)
                self._last_read, self._on_probation = BUFFER_POOL.note_read(self.nbytes, self._last_read)
                self._arrays = arrays
            return arrays

    def evict(self) -> None:
        """Let go of the arrays, writing them out first unless a copy exists."""
        arrays = self._arrays
        if self._load is None and self._allocator and arrays is not None:
            if self._allocator.spill.inherited:  # it stays in the memory that a fork shares with its parent
                return
            with self._moving:
                if self._load is None:
                    self._allocator.spill.drop(self._number)  # whatever a failed attempt left
                    size = self._allocator.spill.put(self._number, b"block", arrays)
                    self._load = partial(self._allocator.spill.get, self._number, b"block", size)
        self._arrays = None
        told = self.on_evict or []
        self.on_evict = None
        for reference in told:
            let_go = reference()
            if let_go:
                let_go()

    def __del__(self, exiting: Callable[[], bool] = sys.is_finalizing) -> None:
        if exiting():  # the module's globals may be gone, and the backend is closed already
            return
        allocator = self._allocator
        free = None
        if allocator and self.pinned:
            free = partial(allocator.budget.keep, -self.nbytes)
        elif allocator and self._load:
            free = partial(_drop, allocator.weak_spill, self._number)
        BUFFER_POOL.dead.append((self._number, free))


class UncachedBlock(Block):
    """A block that calls `load` for its shaped arrays each time it is read, and keeps no copy."""

    __slots__ = ()

    def length(self, array: int = 0) -> int:
        """Return the length of one of the arrays, by its position, without reading the block."""
        _, shape = self.layout[array]
        return shape[0]

    def get(self) -> tuple[np.ndarray, ...]:
        assert self._load is not None
        return tuple(self._load())

    def read_ahead(self) -> None:
        """There is nowhere to keep it."""


def _owner(array: np.ndarray) -> np.ndarray:
    """Return the array whose memory this one uses."""
    return array.base if isinstance(array.base, np.ndarray) else array


def _drop(reference: weakref.ref[Spill], partition: int) -> None:
    spill = reference()
    if spill:
        spill.drop(partition)
