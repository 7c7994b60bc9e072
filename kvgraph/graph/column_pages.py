"""A few of a vertex column's items, at the cost of the pages that they lie in.

A block is *located* at its first use, which finds where its buffers are. Ids are searched by bisection. Once
a block of ids has cost as much in pages as it would to read it whole, it is *surveyed*: some of its ids are
kept in memory as fences, after which a search reads a page or two, or none while the pool keeps the block.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from kvgraph.arrays.arrow import ARROW_MEMORY, is_text, serialize, take_rows, to_numpy
from kvgraph.arrays.cutting import joined
from kvgraph.compiler.kernels import Callback, CallbackFailed, address
from kvgraph.graph.column_kernels import BLOCK, COLUMN, LOCATE, SIGNED, TEXT, UNSIGNED, copy_items, find_ids
from kvgraph.graph.columns import VertexColumn
from kvgraph.options import MIB
from kvgraph.storage.allocator import Block, UncachedBlock
from kvgraph.storage.blocks import PAGE_SIZE, layout_of
from kvgraph.storage.pages import PageReader

#: The cache of a column's pages. It takes memory only as questions fill it.
CACHE_BYTES = 4 * MIB
#: About the most that the fences of a column take.
_FENCE_BYTES = 16 * MIB
#: Reading a block whole takes as long as reading one in this many of its pages singly.
_PAGES_FOR_EACH_READ = 4
#: The bytes before each message of an Arrow stream. The last four are the size of its header.
_PREFIX_SIZE = 8


def pages_of(column: VertexColumn, bits: int, scratch: Path | None, are_ids: bool = False) -> ColumnPages:
    """Return the column's pages, which it keeps. `bits` are those of its partitioning."""
    pages: ColumnPages | None = column.pages
    if pages is None or (are_ids and not pages.are_ids):
        pages = ColumnPages(column, bits, scratch, are_ids)
        column.pages = pages
    return pages


class ColumnPages:
    """Reads this worker's items of a column by index, and finds ids. Any thread may call it."""

    def __init__(self, column: VertexColumn, bits: int, scratch: Path | None, are_ids: bool) -> None:
        self.are_ids = are_ids
        self._column = replace(column)  # a copy, since a cycle would keep the blocks after their last use
        self._bits = bits
        self._is_text = not column.is_plain and is_text(column.kind)
        self._is_varying = column.kind.varying if column.is_plain else self._is_text
        self._is_paged = column.is_plain or self._is_text or _has_one_width(column.kind)
        #: The NumPy type of an item, if Python's value is the same through NumPy as through Arrow.
        self._number_type = _number_type(column)
        self._blocks = list(column.all_blocks())
        self.nbytes = sum(block.nbytes for block in self._blocks)
        self._reader = PageReader(CACHE_BYTES, scratch)
        #: The offsets and the bytes of all fences, to which the blocks' records point.
        self._fences: list[np.ndarray] = []
        self._records = self._new_records()
        this = weakref.proxy(self)
        self._callback = Callback(lambda event, number: this._prepare(event, number))
        self._state = self._new_state()
        self._address = address(self._state)

    def find(self, offsets: np.ndarray, data: bytes) -> np.ndarray:
        """Return the index of each id, or NOT_FOUND. They are given as bytes, in the column's own type."""
        indexes = np.empty(len(offsets) - 1, np.int64)
        self._call(find_ids, offsets, np.frombuffer(data, np.uint8), indexes)
        return indexes

    def items(self, indexes: np.ndarray) -> list[Any]:
        """Return Python's values for the items at some int64 indexes of this worker's. A null is None."""
        if self._column.is_plain and self._number_type is None:
            plain = self._plain(*self._copy(indexes))
            return (self._column.as_objects([plain]) if self._is_varying else plain).tolist()
        if not self._is_text and self._number_type is None:
            return self.arrow(indexes).to_pylist()
        data, size_array = self._copy(indexes)
        sizes = size_array.tolist()
        if self._number_type is None:
            return _strings(data.tobytes(), sizes)
        numbers = data.view(self._number_type).tolist()
        if -1 in sizes:
            return [None if size < 0 else number for number, size in zip(numbers, sizes, strict=True)]
        return numbers

    def arrow(self, indexes: np.ndarray) -> Any:
        """Return the items at some int64 indexes as an Arrow array."""
        if not self._is_paged:
            return self._from_whole_blocks(indexes)
        data, sizes = self._copy(indexes)
        if self._column.is_plain:
            return self._column.as_arrow(self._plain(data, sizes))
        is_valid = sizes >= 0
        validity = None if is_valid.all() else pa.py_buffer(np.packbits(is_valid, bitorder="little"))
        if not self._is_text:
            return pa.Array.from_buffers(self._column.kind, len(sizes), [validity, pa.py_buffer(data)])
        buffers = [validity, pa.py_buffer(offsets_of(sizes.clip(0))), pa.py_buffer(data)]
        text = pa.Array.from_buffers(pa.large_string(), len(sizes), buffers)
        return text.cast(self._column.kind, memory_pool=ARROW_MEMORY)

    def stored(self, indexes: np.ndarray) -> Any:
        """Return the items at some int64 indexes in the form that the column's `put` takes."""
        return self._plain(*self._copy(indexes)) if self._column.is_plain else self.arrow(indexes)

    def _copy(self, indexes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        sizes = np.empty(len(indexes), np.int64)
        return self._call(copy_items, indexes, sizes), sizes

    def _call(self, kernel: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return self._reader.call(kernel, self._address, *arguments)
        except CallbackFailed:
            self._callback.reraise()
            raise

    def _plain(self, data: np.ndarray, sizes: np.ndarray) -> Any:
        kind = self._column.kind
        if kind.varying:
            return kind.unflatten([offsets_of(sizes // kind.dtype.itemsize), data])
        return kind.unflatten([data])

    def _from_whole_blocks(self, indexes: np.ndarray) -> Any:
        """`arrow`, for nested types and booleans, whose items are not one run of bytes each."""
        numbers = self._records["first"].searchsorted(indexes, "right") - 1
        parts = [pa.nulls(0, self._column.kind)]
        for number in np.unique(numbers).tolist():
            rows = indexes[numbers == number] - self._records["first"][number]
            parts.append(take_rows(self._column.items_in(self._blocks[number]), rows))
        return take_rows(joined(parts), numbers.argsort(kind="stable").argsort())

    def _new_records(self) -> np.ndarray:
        column = self._column
        firsts = []
        for partition, blocks in sorted(column.blocks.items()):
            rows = [0] if len(blocks) == 1 else column.bounds(partition)[:-1]
            firsts += [(partition << self._bits) + row for row in rows]
        records = np.zeros(len(firsts), BLOCK)
        records["first"] = firsts
        records["count"] = -1
        records["offsets_entry"] = self._reader.add(self._blocks) + np.arange(len(firsts))
        records["data_entry"] = records["offsets_entry"]
        if column.is_plain and self._is_varying:
            records["data_entry"] = self._reader.add(self._blocks, array=1) + np.arange(len(firsts))
        records["validity"] = -1
        return records

    def _new_state(self) -> np.ndarray:
        kind = self._column.kind
        state = np.zeros(1, COLUMN)
        state["blocks"] = address(self._records)
        state["block_count"] = len(self._records)
        state["callback"] = self._callback.address
        if self._column.is_plain:
            state["order"] = SIGNED if kind.dtype.kind == "i" else UNSIGNED
            state["unit"] = kind.dtype.itemsize
            state["offset_size"] = 8
        else:
            state["order"] = TEXT
            state["unit"] = 1
            state["offset_size"] = 4 if pa.types.is_string(kind) else 8
        return state

    def _prepare(self, event: int, number: int) -> None:
        if event == LOCATE:
            self._locate(number)
        else:
            self._survey(number)

    def _locate(self, number: int) -> None:
        record = self._records[number]
        block = self._blocks[number]
        if self._column.is_plain:
            count = block.length() - 1 if self._is_varying else block.length()
            width = self._column.kind.dtype.itemsize
        else:
            count = self._locate_buffers(number)
            width = 0 if self._is_text else self._column.kind.bit_width // 8
        record["width"] = -1 if self._is_varying else width
        if self.are_ids:
            self._keep_first_id(number, count)
            record["patience"] = block.nbytes // PAGE_SIZE // _PAGES_FOR_EACH_READ + 1
        record["count"] = count  # last, since it says that the rest is there

    def _locate_buffers(self, number: int) -> int:
        """Note where a block's Arrow stream has its buffers, and return its number of items."""
        record = self._records[number]
        block = self._blocks[number]
        stream = self._headers_only(int(record["data_entry"]), block.length())
        if stream is None:
            (stream,) = _as_one_batch(self._column, block)
            copy = UncachedBlock(layout_of([stream]), load=partial(_as_one_batch, self._column, block))
            record["data_entry"] = self._reader.add([copy])
            record["offsets_entry"] = record["data_entry"]
        array = pa.ipc.open_stream(pa.py_buffer(stream), memory_pool=ARROW_MEMORY).read_next_batch().column(0)
        starts = [each.address - address(stream) if each else 0 for each in array.buffers()]
        if array.null_count:
            record["validity"] = starts[0]
        record["offsets"] = starts[1]
        record["data"] = starts[-1]
        return len(array)

    def _headers_only(self, entry: int, size: int) -> np.ndarray | None:
        """Return a stream with only its headers filled in, or None if it has several batches.

        That is enough for Arrow, which reads no buffer as it opens a batch.
        """
        stream = np.empty(size, np.uint8)
        batch_start = self._header_end(entry, 0)
        body_start = self._header_end(entry, batch_start)
        stream[:body_start] = self._reader.read(entry, 0, body_start)
        body = pa.ipc.read_message(pa.py_buffer(stream[batch_start:])).body
        return stream if body_start + body.size + _PREFIX_SIZE == size else None

    def _header_end(self, entry: int, start: int) -> int:
        return start + _PREFIX_SIZE + int(self._reader.read(entry, start, _PREFIX_SIZE).view(np.int32)[1])

    def _keep_first_id(self, number: int, count: int) -> None:
        record = self._records[number]
        entry = int(record["data_entry"])
        start = 0
        stop = int(record["width"])
        if self._is_text:
            size = int(self._state["offset_size"][0])
            start, stop = self._reader.read(entry, int(record["offsets"]), 2 * size).view(f"i{size}").tolist()
        first = self._reader.read(entry, int(record["data"]) + start, stop - start)
        self._set_fences(number, count, np.array([0, len(first)]), first)

    def _survey(self, number: int) -> None:
        """Read a block of ids whole, keep fences, and note if all its ids have one width."""
        record = self._records[number]
        block = self._blocks[number]
        ids = self._column.items_in(block)
        if record["data_entry"] == number:  # it is not read from a copy
            # A new entry reads the block in memory, for as long as the pool keeps it there.
            block.promote()
            record["data_entry"] = self._reader.add([block])
            record["offsets_entry"] = record["data_entry"]
        spacing = max(PAGE_SIZE // 2, self.nbytes * block.nbytes // len(ids) // _FENCE_BYTES)
        stride = 1 << (spacing * len(ids) // block.nbytes).bit_length()
        if not self._is_text:
            fences = ids[::stride].copy()
            self._set_fences(number, stride, np.arange(len(fences) + 1) * ids.itemsize, fences)
            return
        _, offsets, data = ids.buffers()
        bounds = np.frombuffer(offsets, f"i{self._state['offset_size'][0]}", len(ids) + 1)
        sizes = np.diff(bounds)
        fence_offsets = offsets_of(sizes[::stride])
        shifts = np.repeat(bounds[:-1:stride] - fence_offsets[:-1], sizes[::stride])
        fences = np.frombuffer(data or b"", np.uint8)[shifts + np.arange(len(shifts))]
        self._set_fences(number, stride, fence_offsets, fences)
        if bounds[0] == 0 and sizes.min() == sizes.max():  # such as UUIDs: their offsets need not be read
            record["width"] = sizes[0]

    def _set_fences(self, number: int, stride: int, offsets: np.ndarray, data: np.ndarray) -> None:
        self._fences += [offsets, data]
        self._records[["stride", "fence_offsets", "fences"]][number] = stride, address(offsets), address(data)


def offsets_of(sizes: Any) -> np.ndarray:
    """Return where each item starts, and then where the last ends."""
    offsets = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=offsets[1:])
    return offsets


def _as_one_batch(column: VertexColumn, block: Block) -> list[np.ndarray]:
    return [serialize(pa.table([column.items_in(block)], [""]))]


def _strings(data: bytes, sizes: list[int]) -> list[str | None]:
    strings: list[str | None] = []
    start = 0
    for size in sizes:
        if size < 0:
            strings.append(None)
        else:
            strings.append(data[start : start + size].decode())
            start += size
    return strings


def _has_one_width(kind: Any) -> bool:
    """Whether an Arrow type's items are whole bytes in one buffer."""
    return bool(pa.types.is_primitive(kind) and kind.num_buffers == 2 and not pa.types.is_boolean(kind))


def _number_type(column: VertexColumn) -> np.dtype[Any] | None:
    kind = column.kind
    if column.is_plain:
        return kind.dtype if kind.dtype.kind in "biuf" and not kind.varying else None
    if pa.types.is_integer(kind) or pa.types.is_floating(kind):
        return to_numpy(pa.nulls(0, kind)).dtype
    return None
