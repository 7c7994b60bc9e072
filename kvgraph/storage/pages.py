"""Pages: a small part of a block at a small cost, from memory, a saved graph or scratch space alike.

A block is the unit of a scan. A question about one vertex, or a superstep that would use little of each
block, reads checksummed pages instead. Kernels do that with the functions in `page_kernels.py`.
"""

from __future__ import annotations

import errno
import os
import threading
import weakref
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from kvgraph.compiler.kernels import Callback, CallbackFailed, address
from kvgraph.machine import positioned_io_addresses
from kvgraph.storage.allocator import Block, PagedArray
from kvgraph.storage.atomic import storage_error
from kvgraph.storage.page_file import ADVICE, FACTORS, PageFile, damaged
from kvgraph.storage.page_kernels import (
    DAMAGED,
    ENTRY,
    FRAME_SIZE,
    NO_PAGE,
    OPEN,
    PAGES,
    copy_from_pages,
    write_changed_pages,
)

T = TypeVar("T")
#: The fewest frames in a cache.
_FEWEST_FRAMES = 16
#: The entry of an array that has not been asked for yet.
_UNOPENED = np.array((0, -1, 0, 0, 0, 0), ENTRY)


class _Added(NamedTuple):
    block: Block
    #: The position of the array in the block.
    array: int
    writable: bool


class PageReader:
    """Reads parts of the arrays that were added to it, through a cache of about `cache_bytes`.

    An array that is in memory is read where it is, until the pool evicts its block. Any other is read by
    pages. Threads take turns with a reader, so give each thread of a job its own.
    """

    def __init__(self, cache_bytes: int, scratch: Path | None) -> None:
        self._scratch = scratch
        self._file: PageFile | None = None
        self._lock = threading.RLock()
        #: Whether a kernel is reading, and whether the pool has asked for a block's memory meanwhile.
        self._is_reading = False
        self._must_let_go = False
        #: The entries that read pages only because they were opened while the pool was waiting.
        self._put_off: list[int] = []
        #: By entry: what `add` was given. Entries past `_count` are room for more.
        self._added: dict[int, _Added] = {}
        self._count = 0
        self._entries = np.empty(0, ENTRY)
        #: By entry: the arrays that it reads in memory, and where it reads the others.
        self._held: dict[int, np.ndarray] = {}
        self._places: dict[int, PagedArray] = {}
        frame_count = max(cache_bytes // FRAME_SIZE, _FEWEST_FRAMES)
        self._frames = np.empty(frame_count * FRAME_SIZE, np.uint8)  # it takes memory only as it is used
        self._names = np.full(frame_count, NO_PAGE, np.int64)
        self._changed = np.zeros(frame_count, np.uint8)
        this = weakref.proxy(self)
        self.callback = Callback(lambda event, entry: this._handle(event, entry))
        self._state = np.zeros(1, PAGES)
        self._state["callback"] = self.callback.address
        self._state["frame_count"] = frame_count
        self._state["frames"] = address(self._frames)
        self._state["names"] = address(self._names)
        self._state["changed"] = address(self._changed)
        self._state["pread"], self._state["pwrite"] = positioned_io_addresses()
        self._state["factors"] = address(FACTORS)
        #: What kernels take as `pages`.
        self.address = address(self._state)

    @property
    def pages_read(self) -> int:
        return int(self._state["reads"][0])

    def add(self, blocks: Iterable[Block], array: int = 0, writable: bool = False) -> int:
        """Give one array of each block an entry, in order, and return the first. Nothing is read yet.

        A `writable` array is copied to scratch space when it is first used. `changed` returns the outcome.
        """
        with self._lock:
            first = self._count
            for block in blocks:
                self._added[self._new_entry()] = _Added(block, array, writable)
            return first

    def add_place(self, place: PagedArray) -> int:
        """Return an entry for an array in a file. If that is a `PageFile`, kernels may change it there."""
        with self._lock:
            entry = self._new_entry()
            self._point_at(entry, place)
            return entry

    def _new_entry(self) -> int:
        if self._count == len(self._entries):
            self._entries = np.concatenate([self._entries, np.full(self._count + 1, _UNOPENED)])
            self._state["entries"] = address(self._entries)
        self._count += 1
        return self._count - 1

    def call(self, kernel: Callable[..., T], *arguments: Any) -> T:
        """Return `kernel(pages, *arguments)`. The arrays that it reads in memory stay until it returns."""
        with self._lock:
            was_reading = self._is_reading
            self._is_reading = True
            try:
                return kernel(self.address, *arguments)
            except CallbackFailed:
                self.callback.reraise()
                raise
            finally:
                self._is_reading = was_reading
                if self._must_let_go:
                    self._let_go()

    def read(self, entry: int, start: int, size: int) -> np.ndarray:
        """Return a copy of `size` bytes of an array, from its byte `start` on."""
        out = np.empty(size, np.uint8)
        self.call(copy_from_pages, entry, start, out)
        return out

    def changed(self, entry: int) -> np.ndarray | None:
        """Return a writable array as it is now, or None if it has not been used. Call `flush` first."""
        if entry not in self._places:
            return None
        block, array, _ = self._added[entry]
        dtype, shape = block.layout[array]
        place = self._places[entry]
        return place.file.get(place).view(dtype).reshape(shape)

    def flush(self) -> None:
        """Write the changed pages in the cache to scratch space."""
        self.call(write_changed_pages)

    def _handle(self, event: int, entry: int) -> None:
        if event == OPEN:
            self._open(entry)
        elif event == DAMAGED:
            raise damaged(self._places[entry])
        else:
            full = OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            raise storage_error(full, self._places[entry].file.path, ADVICE)

    def _open(self, entry: int) -> None:
        block, array, writable = self._added[entry]
        if block.in_memory and not writable and not self._must_let_go:
            self._hold(entry, block, array)
            return
        if writable:
            place = self._page_file().put(block.get()[array])
        else:
            if block.pages is None:
                block.pages = [self._page_file().put(each) for each in block.get()]
            place = block.pages[array]
            if block.in_memory and self._must_let_go:
                self._put_off.append(entry)
        self._point_at(entry, place)

    def _point_at(self, entry: int, place: PagedArray) -> None:
        self._places[entry] = place
        self._entries[entry] = 0, place.file.descriptor, place.offset, place.sums, place.size, place.seed

    def _hold(self, entry: int, block: Block, array: int) -> None:
        let_go = weakref.WeakMethod(self._let_go)
        told = [reference for reference in block.on_evict or () if reference() and reference != let_go]
        block.on_evict = [*told, let_go]
        self._held[entry] = np.ascontiguousarray(block.get()[array])
        self._entries["address"][entry] = address(self._held[entry])

    def _let_go(self) -> None:
        """Drop the arrays that it holds: now, or else when the kernel that may be reading them returns."""
        self._must_let_go = True
        if not self._lock.acquire(blocking=False):
            return
        try:
            if not self._is_reading:
                self._must_let_go = False
                self._entries["address"] = 0
                self._held = {}
                self._entries["file"][self._put_off] = -1  # they are opened again
                self._put_off = []
        finally:
            self._lock.release()

    def _page_file(self) -> PageFile:
        if self._file is None or not self._file.is_own:
            self._file = PageFile(self._scratch)
        return self._file
