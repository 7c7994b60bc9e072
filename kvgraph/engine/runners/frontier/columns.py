"""The compiled side of the block table: the address of any item, whether its block is held or paged.

Items of a paged block are copied to their own positions in their column's *shadow*, an array as large as a
block. So whatever uses them need not know which kind of block they are in.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from kvgraph.compiler.kernels import NativeFunction, call_back, inlined, kernel
from kvgraph.engine.runners.frontier.state import integers_at, state_at
from kvgraph.storage.page_kernels import read_pages, write_pages

#: An entry of the table: the address of a held array, or else 0, and the positions that the entry covers.
ADDRESS, FIRST, STOP = range(3)
#: For a paged block: its column, its entry in the page reader, and the reads until it is loaded again.
COLUMN, IN_READER, READS_LEFT = range(3, 6)
#: The integers in an entry, and its bytes.
ENTRY_LENGTH = READS_LEFT + 1
_ENTRY_BYTES = 8 * ENTRY_LENGTH


@inlined
def entry_at(s: Any, column: int, partition: int, position: int) -> np.ndarray:
    """Return the entry for a position in a column. It may not be loaded."""
    first = integers_at(s.first_entries)[np.uint64(column * s.partitions + partition)]
    block = position >> integers_at(s.shifts)[np.uint64(column)]
    return integers_at(s.entries + _ENTRY_BYTES * (first + block))


@inlined
def loaded(s: Any, column: int, partition: int, start: int, stop: int) -> np.ndarray:
    """Return an entry that covers some positions."""
    entry = entry_at(s, column, partition, start)
    if start < entry[FIRST] or stop > entry[STOP]:
        s.wanted_start = start
        s.wanted_stop = stop
        call_back(s.load, column, partition)
        return integers_at(s.entries + _ENTRY_BYTES * s.found)
    return entry


@inlined
def array_address(s: Any, entry: np.ndarray, start: int, stop: int) -> Any:
    """Return the address of an entry's array, in which at least the given positions can be read."""
    if entry[ADDRESS]:
        return entry[ADDRESS]
    s.wanted_start = start
    s.wanted_stop = stop
    call_back(s.items_reader, s.address, np.int64(entry.ctypes.data))
    return integers_at(s.shadows)[entry[COLUMN]]


@inlined
def items_address(s: Any, column: int, partition: int, start: int, stop: int, size: int) -> Any:
    """Return the address of some items of `size` bytes each. They must lie in one block."""
    entry = loaded(s, column, partition, start, stop)
    return array_address(s, entry, start, stop) + (start - entry[FIRST]) * size


@inlined
def span_address(s: Any, entry: np.ndarray, count: int) -> Any:
    """`array_address`, for `count` items from the local index of each of the span's vertices."""
    address = entry[ADDRESS]
    if not address:
        for place in range(s.span_start, s.span_end):
            local = s.ids[np.uint64(place)]
            address = array_address(s, entry, local, local + count)
    return address


@inlined
def write_back(s: Any, entry: np.ndarray, position: int) -> None:
    """Keep the change to an item that has been read."""
    if not entry[ADDRESS]:
        s.wanted_start = position
        s.wanted_stop = position + 1
        call_back(s.items_writer, s.address, np.int64(entry.ctypes.data))


@NativeFunction
@kernel
def read_items(state_address: int, entry_address: int) -> int:
    """Copy the wanted items of a paged block to the shadow."""
    s = state_at(state_address)
    entry = integers_at(entry_address)
    start, size, shadow = _wanted_bytes(s, entry)
    try:
        read_pages(s.pages, entry[IN_READER], start, size, shadow + start)
    except Exception:  # a callback has failed, and keeps its error
        return 0
    entry[READS_LEFT] -= 1
    if entry[READS_LEFT] == 0:
        entry[STOP] = 0
    return 1


@NativeFunction
@kernel
def write_items(state_address: int, entry_address: int) -> int:
    """The reverse of `read_items`."""
    s = state_at(state_address)
    entry = integers_at(entry_address)
    start, size, shadow = _wanted_bytes(s, entry)
    try:
        write_pages(s.pages, entry[IN_READER], start, size, shadow + start)
    except Exception:  # a callback has failed, and keeps its error
        return 0
    return 1


@inlined
def _wanted_bytes(s: Any, entry: np.ndarray) -> tuple[Any, Any, Any]:
    """Return where in their block the wanted items start, their size, and the address of the shadow."""
    item_size = integers_at(s.item_sizes)[entry[COLUMN]]
    start = (s.wanted_start - entry[FIRST]) * item_size
    return start, (s.wanted_stop - s.wanted_start) * item_size, integers_at(s.shadows)[entry[COLUMN]]
