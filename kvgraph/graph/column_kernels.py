"""The compiled side of `column_pages.py`: copying a column's items, and searching ascending ids.

Both see an item as bytes. They get `column`, the address of a `COLUMN`.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from kvgraph.compiler.kernels import array_at, call_back, inlined, item_like, kernel
from kvgraph.storage.page_kernels import page_item, read_pages

#: The index of an id that was not found.
NOT_FOUND = -1
#: What the column's callback is asked to do with a block.
LOCATE, SURVEY = range(2)
#: How ids compare.
TEXT, UNSIGNED, SIGNED = range(3)
#: About the pages that a search reads in a block that has not been surveyed.
_PAGES_OF_A_SEARCH = 16

COLUMN = np.dtype(
    [
        #: The address of the blocks' records, and their number.
        ("blocks", np.int64),
        ("block_count", np.int64),
        ("callback", np.int64),
        ("order", np.int64),
        #: The bytes that one step of an offset stands for, and the bytes of an offset itself.
        ("unit", np.int64),
        ("offset_size", np.int64),
    ]
)
BLOCK = np.dtype(
    [
        #: The index of its first item, and its number of items. That is -1 until it has been located.
        ("first", np.int64),
        ("count", np.int64),
        #: The reader's entry that has the items' bytes, and where they start in it.
        ("data_entry", np.int64),
        ("data", np.int64),
        #: The bytes of each item. If they vary it is -1, and this entry has offsets from this byte on.
        ("width", np.int64),
        ("offsets_entry", np.int64),
        ("offsets", np.int64),
        #: Where the data's entry has a bit for each item that is not null, or -1 if none is null.
        ("validity", np.int64),
        #: The *fences* are every `stride`th id, kept in memory: the addresses of their offsets and bytes.
        ("stride", np.int64),
        ("fence_offsets", np.int64),
        ("fences", np.int64),
        #: The pages to read from it before a survey of the whole block pays, or 0 if none is to come.
        ("patience", np.int64),
    ]
)
_COLUMN = item_like(COLUMN)
_BLOCK = item_like(BLOCK)
_BLOCK_SIZE = BLOCK.itemsize


@kernel
def find_ids(pages: int, column: int, offsets: np.ndarray, data: np.ndarray, indexes: np.ndarray) -> None:
    """Fill in the index of each id, or NOT_FOUND. An id is the `data` from one offset to the next."""
    state = array_at(column, 1, _COLUMN)[0]
    longest = 0
    for row in range(len(indexes)):
        longest = max(longest, offsets[row + 1] - offsets[row])
    room = np.empty(longest, np.uint8)
    for row in range(len(indexes)):
        key = np.int64(data.ctypes.data) + offsets[row]
        indexes[row] = _find(pages, state, key, offsets[row + 1] - offsets[row], room)


@kernel
def copy_items(pages: int, column: int, indexes: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Return the bytes of the items at some indexes, and fill in their sizes: -1 for a null.

    A null among items of one width still takes that width.
    """
    state = array_at(column, 1, _COLUMN)[0]
    starts = np.empty(len(indexes), np.int64)
    numbers = np.empty(len(indexes), np.int64)
    total = 0
    for row in range(len(indexes)):
        numbers[row] = _block_with(state, indexes[row])
        block = _visited(state, numbers[row], 1)
        starts[row], sizes[row] = _span(pages, state, block, indexes[row] - block.first)
        total += sizes[row]
    data = np.empty(total, np.uint8)
    target = np.int64(data.ctypes.data)
    for row in range(len(indexes)):
        block = _block(state, numbers[row])
        is_null = _is_null(pages, block, indexes[row] - block.first)
        if block.width >= 0 or not is_null:
            read_pages(pages, block.data_entry, starts[row], sizes[row], target)
            target += sizes[row]
        if is_null:
            sizes[row] = -1
    return data


@inlined
def _is_null(pages: int, block: Any, row: int) -> bool:
    if block.validity < 0:
        return False
    bits = page_item(pages, block.data_entry, block.validity + (row >> 3), np.uint8)
    return bool((bits >> (row & 7)) & 1 == 0)


@inlined
def _find(pages: int, state: Any, key: int, size: int, room: np.ndarray) -> int:
    """Bisect the blocks' first ids, then one block's fences, and then the ids between two fences."""
    low = 0
    high = state.block_count
    while low < high:
        middle = (low + high) >> 1
        if _compare_fence(state, _visited(state, middle, 0), 0, key, size) <= 0:
            low = middle + 1
        else:
            high = middle
    if low == 0:
        return NOT_FOUND
    block = _visited(state, low - 1, _PAGES_OF_A_SEARCH)
    low = _last_fence_at_or_below(state, block, key, size) * block.stride
    high = min(low + block.stride, block.count)
    copy = np.int64(room.ctypes.data)
    while low < high:
        middle = (low + high) >> 1
        start, length = _span(pages, state, block, middle)
        read_pages(pages, block.data_entry, start, min(length, size), copy)
        difference = _compare(state.order, copy, length, key, size)
        if difference == 0:
            return int(block.first + middle)
        if difference < 0:
            low = middle + 1
        else:
            high = middle
    return NOT_FOUND


@inlined
def _last_fence_at_or_below(state: Any, block: Any, key: int, size: int) -> int:
    low = 1
    high = (block.count + block.stride - 1) // block.stride
    while low < high:
        middle = (low + high) >> 1
        if _compare_fence(state, block, middle, key, size) <= 0:
            low = middle + 1
        else:
            high = middle
    return low - 1


@inlined
def _compare_fence(state: Any, block: Any, fence: int, key: int, size: int) -> int:
    bounds = array_at(block.fence_offsets + 8 * fence, 2, np.int64)
    return _compare(state.order, block.fences + bounds[0], bounds[1] - bounds[0], key, size)


@inlined
def _compare(order: int, item: int, item_size: int, key: int, key_size: int) -> int:
    """Return a number below, at or above 0 as the id at the address `item` is below, at or above the key."""
    shared = min(item_size, key_size)
    ours = array_at(item, shared, np.uint8)
    theirs = array_at(key, shared, np.uint8)
    for step in range(shared):
        byte = step if order == TEXT else shared - 1 - step  # an integer's highest byte is its last
        if ours[byte] != theirs[byte]:
            sign_bit = 0x80 if order == SIGNED and step == 0 else 0
            return int((np.int64(ours[byte]) ^ sign_bit) - (np.int64(theirs[byte]) ^ sign_bit))
    return item_size - key_size


@inlined
def _span(pages: int, state: Any, block: Any, row: int) -> tuple[int, int]:
    """Return where an item's bytes start in the block's entry of data, and how many they are."""
    if block.width >= 0:
        return block.data + row * block.width, block.width
    position = block.offsets // state.offset_size + row
    start = _offset(pages, state, block, position)
    stop = _offset(pages, state, block, position + 1)
    return block.data + start * state.unit, (stop - start) * state.unit


@inlined
def _offset(pages: int, state: Any, block: Any, position: int) -> Any:
    if state.offset_size == 4:
        return np.int64(page_item(pages, block.offsets_entry, position, np.int32))
    return page_item(pages, block.offsets_entry, position, np.int64)


@inlined
def _block_with(state: Any, index: int) -> int:
    """Return the number of the last block that starts at or before an index, or else 0."""
    low = 0
    count = state.block_count
    while count > 1:
        half = count >> 1
        low += half * (_block(state, low + half).first <= index)  # a branch would often be mispredicted
        count -= half
    return low


@inlined
def _visited(state: Any, number: int, cost: int) -> Any:
    """Return a block that has been located, and in which about `cost` pages are going to be read."""
    block = _block(state, number)
    if block.count < 0:
        call_back(state.callback, LOCATE, number)
    if block.patience > 0:
        block.patience = max(block.patience - cost, 0)
        if block.patience == 0:
            call_back(state.callback, SURVEY, number)
    return block


@inlined
def _block(state: Any, number: int) -> Any:
    return array_at(state.blocks + number * _BLOCK_SIZE, 1, _BLOCK)[0]
