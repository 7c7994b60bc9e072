"""The pages of the blocks that the small-frontier loop does not hold."""

from __future__ import annotations

from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from kvgraph.compiler.kernels import address
from kvgraph.engine.runners.frontier.columns import read_items, write_items
from kvgraph.storage.allocator import Block, PagedArray
from kvgraph.storage.page_file import PageFile
from kvgraph.storage.pages import PageReader


class PagedBlocks:
    """A cache of pages, each column's shadow, and scratch space for arrays that have no pages elsewhere."""

    def __init__(self, state: Any, item_sizes: list[int], cache_bytes: int, scratch: Path | None) -> None:
        self._state = state
        self._cache_bytes = cache_bytes
        self._scratch = scratch
        self._reader: PageReader | None = None
        #: Where the run's own arrays have been copied to, by the names that `copy` was given.
        self._copies: dict[Any, PagedArray] = {}
        self._shadows: dict[int, np.ndarray] = {}
        self._shadow_addresses = np.zeros(len(item_sizes), np.int64)
        self._item_sizes = np.array(item_sizes, np.int64)
        state["shadows"] = address(self._shadow_addresses)
        state["item_sizes"] = address(self._item_sizes)

    @cached_property
    def _graph_file(self) -> PageFile:
        """It lasts as long as the blocks that are copied to it, so that later runs find their pages."""
        return PageFile(self._scratch)

    @cached_property
    def _run_file(self) -> PageFile:
        return PageFile(self._scratch)

    @property
    def nbytes(self) -> int:
        """The memory that it takes now."""
        if self._reader is None:
            return 0
        return self._cache_bytes + sum(shadow.nbytes for shadow in self._shadows.values())

    def place_of(self, block: Block) -> PagedArray:
        """Return where the pages of one of the graph's blocks are."""
        if block.pages is None:
            block.pages = [self._graph_file.put(array) for array in block.get()]
        return block.pages[0]

    def copy(self, name: Any, array: np.ndarray) -> PagedArray:
        """Write an array to scratch space, over any earlier one of that name, and return where it is."""
        self._state["items_writer"] = write_items.address
        self._copies[name] = self._run_file.put(array, over=self._copies.get(name))
        return self._copies[name]

    def open(self, column: int, place: PagedArray) -> int:
        """Let compiled code read an array of a column, and return its entry in the reader."""
        if self._reader is None:
            self._reader = PageReader(self._cache_bytes, self._scratch)
            self._state["pages"] = self._reader.address
            self._state["items_reader"] = read_items.address
        if column not in self._shadows or self._shadows[column].nbytes < place.size:
            self._shadows[column] = np.empty(place.size, np.uint8)
            self._shadow_addresses[column] = address(self._shadows[column])
        return self._reader.add_place(place)

    def shadow(self, column: int) -> np.ndarray:
        return self._shadows[column]

    def reraise(self) -> None:
        """Raise the error of a page that could not be read or written, if there is one."""
        if self._reader:
            self._reader.callback.reraise()

    def close(self) -> None:
        """Write the changed pages to scratch space, and free the memory until the next `open`."""
        if self._reader and self._copies:
            self._reader.flush()
        self._reader = None
        self._shadows.clear()
