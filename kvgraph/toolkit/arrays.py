"""Arrays for kernels that are in memory as far as there is room, and otherwise in pages on scratch space."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np

from kvgraph.compiler.kernels import address, kernel
from kvgraph.engine.dataflow import Dataflow
from kvgraph.engine.runners.part import Part
from kvgraph.runtime.context import ExecutionContext
from kvgraph.storage.allocator import PagedArray
from kvgraph.storage.page_file import PageFile
from kvgraph.storage.page_kernels import write_pages
from kvgraph.storage.page_views import LOAD_PAGE, ArrayView
from kvgraph.storage.pages import PageReader

T = TypeVar("T")
#: Where not all arrays fit, a room keeps this many bytes for the cache. They hold a large search's frontier.
USUAL_CACHE = 12 << 20
#: A large room keeps this share of its bytes instead.
_CACHE_SHARE = 1 / 8
#: The bytes of the smallest cache, however little room there is.
_LEAST_CACHE = 1 << 20


def context_of(owner: Dataflow | Part) -> ExecutionContext:
    return owner._run.ctx if isinstance(owner, Part) else owner.ctx


class ArrayInPages:
    """A flat array of numbers in scratch space. An `ArrayRoom` makes it, and any room can use it."""

    def __init__(self, dtype: np.dtype[Any], place: PagedArray) -> None:
        self.dtype = dtype
        self.nbytes = place.size
        self.place = place

    def __len__(self) -> int:
        return self.nbytes // self.dtype.itemsize


#: What `ArrayRoom.full` returns.
LargeArray = np.ndarray | ArrayInPages


class ArrayRoom:
    """About `size` bytes of the budget, for arrays of `needed` bytes in all and for a cache of pages.

    Threads take turns with one room's cache, so give each its own. Another room sees what this one has
    written to pages only after `release`.
    """

    def __init__(self, steps: Dataflow | Part, size: int, needed: int) -> None:
        self._ctx = context_of(steps)
        self.size = size
        self._most_held = size
        if needed > size:
            self._most_held -= max(int(size * _CACHE_SHARE), USUAL_CACHE)
        #: The bytes of the arrays that it has made in memory.
        self.held = 0
        self._file: PageFile | None = None
        self._reader: PageReader | None = None
        self._entries: dict[ArrayInPages, int] = {}
        self._lock = threading.RLock()

    def full(self, count: int, dtype: Any, value: float | None = None, kept_free: int = 0) -> Any:
        """Return a new array of `value`, or of any items: in memory if it still fits, and else in pages.

        To fit, it must leave `kept_free` bytes for busier arrays that are made later.
        """
        dtype = np.dtype(dtype)
        size = count * dtype.itemsize
        if size == 0 or size <= min(self._most_held - self.held - kept_free, self._ctx.options.largest_array):
            array = self._ctx.budget.allocate(count, dtype, "an array")
            self.held += size
            if value is not None:
                array[:] = value
            return array
        self._ctx.require_scratch(size, "an array that does not fit in memory")
        if self._file is None:
            self._file = PageFile(self._ctx.options.scratch)
        return ArrayInPages(dtype, self._file.put_copies(np.array(value or 0, dtype), count))

    def call(self, compiled: Callable[..., T], *arguments: Any) -> T:
        """Return what a kernel returns. Its arguments, and named tuples among them, may be in pages."""
        if not any(isinstance(each, ArrayInPages) for each in _flattened(arguments)):
            return compiled(*arguments)
        with self._lock:
            views = [self._viewed(each) for each in arguments]
            return self._cache().call(lambda _: compiled(*views))

    def read(self, array: LargeArray, start: int, stop: int) -> np.ndarray:
        """Return the items from `start` to `stop`, which must not be changed."""
        if isinstance(array, np.ndarray):
            return array[start:stop]
        size = array.dtype.itemsize
        with self._lock:
            data = self._cache().read(self._entry(array), start * size, (stop - start) * size)
        return data.view(array.dtype)

    def write(self, array: LargeArray, start: int, items: np.ndarray) -> None:
        """Replace the items from `start` on."""
        if isinstance(array, np.ndarray):
            array[start : start + len(items)] = items
            return
        items = np.ascontiguousarray(items, array.dtype)
        with self._lock:
            entry = self._entry(array)
            self._cache().call(_write, entry, start * items.itemsize, items.nbytes, address(items))

    def release(self) -> None:
        """Write the changed pages to scratch space, and free the cache until it is next needed."""
        with self._lock:
            if self._reader:
                self._reader.flush()
            self._reader = None
            self._entries = {}

    def _cache(self) -> PageReader:
        if self._reader is None:
            size = max(self.size - self.held, _LEAST_CACHE)
            self._reader = PageReader(size, self._ctx.options.scratch)
            weakref.finalize(self._reader, self._ctx.budget.charge, -size)
            self._ctx.budget.charge(size)
        return self._reader

    def _entry(self, array: ArrayInPages) -> int:
        if array not in self._entries:
            self._entries[array] = self._cache().add_place(array.place)
        return self._entries[array]

    def _viewed(self, value: Any) -> Any:
        """Return an argument with a view in place of each array, so that one kernel serves any mix."""
        if isinstance(value, ArrayInPages):
            pages = self._cache().address
            return ArrayView(value.dtype, len(value), 0, pages, self._entry(value), LOAD_PAGE.address)
        if isinstance(value, np.ndarray) and _is_flat(value):
            return ArrayView(value.dtype, len(value), address(value))
        if hasattr(value, "_make"):
            return value._make(map(self._viewed, value))
        return value


def _is_flat(array: np.ndarray) -> bool:
    return array.ndim == 1 and array.flags.c_contiguous and array.dtype.kind in "iuf"


def _flattened(values: tuple[Any, ...]) -> Iterator[Any]:
    for value in values:
        if isinstance(value, tuple):
            yield from _flattened(value)
        else:
            yield value


@kernel
def _write(pages: int, entry: int, start: int, size: int, source: int) -> None:
    write_pages(pages, entry, start, size, source)
