"""Send buffers: how kernels write to a store.

A thread's kernels append to one buffer for each partition. A full buffer goes to the store as one
`add`, by way of a callback, so a kernel can send any amount without holding more than these buffers.
"""

from __future__ import annotations

import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from kvgraph.arrays.items import Column, ItemType
from kvgraph.cancellation import check_cancelled
from kvgraph.compiler.kernels import (
    UNSIZED,
    Callback,
    address,
    array_at,
    call_back,
    inlined,
    kernel,
    raw_rows,
)
from kvgraph.options import KIB
from kvgraph.runtime.communicator import Sink
from kvgraph.storage.process import BUFFER_POOL
from kvgraph.storage.workspace import Reservation

# A buffer is a row of the table that kernels share with Python. ROWS holds the messages, or for lists
# their end offsets in HEAP. Without IDS, the messages belong to the ids that count up from FIRST.
IDS, ROWS, COUNT, CAPACITY, FIRST, HEAP, HEAP_USED, HEAP_CAPACITY = range(8)
_ROW_BYTES = 64
# The row before the first buffer's has the callback's address, and whether any buffer has been used.
_CALLBACK, _USED = range(2)
#: The most bytes of a buffer. It then spills as one block of the default size.
_MOST_BYTES = 2000 * KIB
#: Copying up to this many messages costs less than a new buffer for them.
_FEW = 256
#: The bytes that a list is expected to take, with its offset.
_LIST_BYTES = 32
#: As `which`: each target gets the message at its own position.
_NO_CHOICE = np.empty(0, np.int64)


@inlined
def buffer_at(buffers: int, number: int) -> np.ndarray:
    return array_at(buffers + number * _ROW_BYTES, 8, np.int64)


@inlined
def ever_used(buffers: int) -> bool:
    return bool(buffer_at(buffers, -1)[_USED])


@inlined
def ship(buffers: int, number: int, heap_needed: int) -> None:
    """Have Python empty a buffer and make sure that it has memory."""
    call_back(buffer_at(buffers, -1)[_CALLBACK], number, heap_needed)


@inlined
def append(buffers: int, number: int, vertex: int, id_type: Any, like: Any) -> np.ndarray:
    """Append an id to a buffer, and return a one-item array for its message."""
    row = buffer_at(buffers, number)
    if row[COUNT] == row[CAPACITY]:
        ship(buffers, number, 0)
    position = np.uint64(row[COUNT])
    ids = array_at(row[IDS], UNSIZED, id_type)
    rows = array_at(row[ROWS], UNSIZED, like)
    row[COUNT] = position + np.uint64(1)
    ids[position] = vertex
    return array_at(row[ROWS] + np.int64(position) * rows.strides[0], 1, like)


@inlined
def append_list(buffers: int, number: int, vertex: int, length: int, like: Any) -> np.ndarray:
    """Append a 16-bit id to a buffer of lists, and return an array for the list's items."""
    row = buffer_at(buffers, number)
    if row[COUNT] == row[CAPACITY] or row[HEAP_USED] + length > row[HEAP_CAPACITY]:
        ship(buffers, number, length)
    start = row[HEAP_USED]
    row[HEAP_USED] = start + length
    append(buffers, number, vertex, np.uint16, np.int64)[0] = start + length
    return array_at(row[HEAP] + start * array_at(0, 0, like).itemsize, length, like)


class SendBuffers:
    """One thread's send buffers. Buffer `n` feeds partition `n * stride + offset` of `sink`, under `key`."""

    def __init__(
        self,
        sink: Sink,
        kind: ItemType,
        count: int,
        reservation: Reservation,
        id_type: Any = np.uint16,
        channel: Any = (1, 0),
        at_most: int = 0,
        most_bytes: int = _MOST_BYTES,
    ) -> None:
        """Make `count` buffers of up to `most_bytes` each, which get their memory when first used.

        `id_type` None makes buffers without ids. `channel` is (stride, offset). `at_most` says that only one
        buffer fills at a time, and seldom with more than that many messages.
        """
        self.sink = sink
        self.key = 0
        self.channel = channel
        #: Messages handed to the sink so far.
        self.sent = 0
        self._kind = kind
        self._id_type = id_type
        self._id_bytes = np.dtype(id_type).itemsize if id_type else 0
        self._reservation = reservation
        reservation.hold(0)
        #: The memory of the buffers that have any: their ids, rows and heap. Then its bytes in all.
        self._buffers: dict[int, tuple[Any, np.ndarray, Any]] = {}
        self._allocated = 0
        #: Messages handed to the sink since the last `release`.
        self._carried = 0

        sharing = 1 if at_most else max(count, 1)
        self._buffer_bytes = min(reservation.size // sharing, most_bytes, _MOST_BYTES)
        if at_most and not kind.varying:  # the budget counts a buffer's unused room too
            self._buffer_bytes = min(self._buffer_bytes, (self._id_bytes + kind.dtype.itemsize) * at_most)

        this = weakref.proxy(self)
        self.callback = Callback(lambda number, heap_needed: this._refill(number, heap_needed))
        rows = np.zeros((count + 1, 8), np.int64)
        self._header = rows[0]
        self._header[_CALLBACK] = self.callback.address
        self._table = rows[1:]
        #: What kernels take as `buffers`.
        self.address = address(self._table)

    def send(self, targets: np.ndarray, bits: int, messages: Column, which: np.ndarray = _NO_CHOICE) -> None:
        """Send messages by integer target: the high bits choose the buffer, the low `bits` are the id.

        With `which`, target `i` gets message `which[i]`.
        """
        with self.calls():
            if self._kind.varying:
                _send_lists(self.address, targets, bits, messages.offsets, raw_rows(messages.data), which)
            elif len(targets):
                _send(self.address, targets, bits, raw_rows(messages), which)

    @contextmanager
    def calls(self) -> Iterator[None]:
        """The context for a kernel that writes to these buffers: it lets the store's errors through."""
        try:
            yield
        finally:
            self.callback.reraise()

    def flush(self) -> None:
        """Hand over what the buffers hold. Do so before `key`, `channel` or `sink` changes."""
        for number in self._table[:, COUNT].nonzero()[0].tolist():
            self._hand_over(number)

    def release(self) -> None:
        """Flush, and free the buffers, unless they are small or have carried just a few messages."""
        self.flush()
        are_large = self._allocated > self._reservation.size // 4
        carried_few = 0 < self._carried <= _FEW * len(self._buffers)
        self._carried = 0
        if are_large and not carried_few:
            self._forget_all()

    def _forget_all(self) -> None:
        for number in list(self._buffers):
            self._forget(number)

    def _hand_over(self, number: int) -> None:
        """Add a buffer's messages to the sink, and empty it."""
        row = self._table[number]
        count = int(row[COUNT])
        first = int(row[FIRST])
        ids, rows, heap = self._buffers[number]
        vertex_ids = range(first, first + count) if ids is None else ids[:count]
        messages = rows[:count] if heap is None else self._kind.unflatten((rows[: count + 1], heap))
        # The sink gets the memory itself if an eighth of it is in use. Less is copied, and the buffer stays.
        gives_memory = 8 * count >= row[CAPACITY] and heap is None
        row[COUNT] = 0
        row[HEAP_USED] = 0
        row[FIRST] = first + count
        if gives_memory:
            self._forget(number)
        self.sent += count
        self._carried += count
        stride, offset = self.channel
        self.sink.add(number * stride + offset, vertex_ids, messages, self.key, copy=not gives_memory)

    def _refill(self, number: int, heap_needed: int) -> None:
        """Do what `ship` asks for: leave a buffer empty, with room for a list of `heap_needed` items."""
        check_cancelled()
        self._header[_USED] = True
        row = self._table[number]
        if row[COUNT]:
            self._hand_over(number)
        if row[CAPACITY] and heap_needed <= row[HEAP_CAPACITY]:
            return
        self._forget(number)
        if self._allocated > self._reservation.size:
            self.flush()
            self._forget_all()
        self._allocate(number, heap_needed)

    def _allocate(self, number: int, heap_needed: int) -> None:
        row = self._table[number]
        dtype = self._kind.dtype
        message_bytes = _LIST_BYTES if self._kind.varying else dtype.itemsize
        capacity = max(self._buffer_bytes // (self._id_bytes + message_bytes), 1)
        ids = None
        if self._id_type:
            ids = BUFFER_POOL.recycler.empty(capacity, np.dtype(self._id_type))
            row[IDS] = address(ids)
        if self._kind.varying:
            # The first list starts at rows[0], which is 0. Two thirds of the bytes are for the lists' items.
            rows = np.zeros(capacity + 1, np.int64)
            heap = np.empty(max(self._buffer_bytes * 2 // 3 // dtype.itemsize, heap_needed), dtype)
            row[ROWS] = address(rows[1:])
            row[HEAP] = address(heap)
            row[HEAP_CAPACITY] = len(heap)
        else:
            rows = BUFFER_POOL.recycler.empty(capacity, dtype)
            heap = None
            row[ROWS] = address(rows)
        row[CAPACITY] = capacity
        self._buffers[number] = ids, rows, heap
        self._allocated += _size(self._buffers[number])
        self._reservation.hold(self._allocated)

    def _forget(self, number: int) -> None:
        """Let go of a buffer's memory."""
        self._table[number, CAPACITY] = self._table[number, HEAP_CAPACITY] = 0
        self._allocated -= _size(self._buffers.pop(number, ()))
        self._reservation.hold(self._allocated)


def _size(buffers: tuple[Any, ...]) -> int:
    return sum(buffer.nbytes for buffer in buffers if buffer is not None)


@kernel
def _send(buffers: int, targets: np.ndarray, bits: int, rows: np.ndarray, which: np.ndarray) -> None:
    for position in range(len(targets)):
        target = targets[position]
        row = rows[np.uint64(which[position] if len(which) else position)]
        append(buffers, target >> bits, target & ((1 << bits) - 1), np.uint16, row)[0] = row


@kernel
def _send_lists(
    buffers: int, targets: np.ndarray, bits: int, offsets: np.ndarray, data: np.ndarray, which: np.ndarray
) -> None:
    for position in range(len(targets)):
        target = targets[position]
        item = which[position] if len(which) else position
        start = offsets[item]
        length = offsets[item + 1] - start
        out = append_list(buffers, target >> bits, target & ((1 << bits) - 1), length, data.dtype.type)
        for step in range(length):
            out[step] = data[np.uint64(start + step)]
