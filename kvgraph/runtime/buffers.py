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
_MAX_BIN = 2000 * KIB  # spills as one block of the default size
_FEW = 256  # so many messages cost less than a new buffer for them
_NO_CHOICE = np.empty(0, np.int64)


@inlined
def buffer_at(buffers: int, number: int) -> np.ndarray:
    return array_at(buffers + number * _ROW_BYTES, 8, np.int64)


@inlined
def ever_used(buffers: int) -> bool:
    return bool(buffer_at(buffers, -1)[1])


@inlined
def ship(buffers: int, number: int, heap_needed: int) -> None:
    """Have Python empty a buffer and make sure that it has memory."""
    call_back(buffer_at(buffers, -1)[0], number, heap_needed)


@inlined
def append(buffers: int, number: int, vertex: int, id_type: Any, like: Any) -> np.ndarray:
    """Append an id to a buffer, and return a one-item array for its message."""
    row = buffer_at(buffers, number)
    if row[COUNT] == row[CAPACITY]:
        ship(buffers, number, 0)
    position = np.uint64(row[COUNT])
    ids, rows = array_at(row[IDS], UNSIZED, id_type), array_at(row[ROWS], UNSIZED, like)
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
    ) -> None:
        """`id_type` None makes buffers without ids. `channel` is (stride, offset). `at_most` says that
        only one buffer fills at a time, and with seldom more than so many messages."""
        self.sink, self.key = sink, 0
        #: Messages handed to the sink so far.
        self.sent = 0
        self._kind, self._id_type, self._reservation, self.channel = kind, id_type, reservation, channel
        # The first row has the callback's address, and whether any buffer has been used.
        self._rows = np.zeros((count + 1, 8), np.int64)
        self._table = self._rows[1:]
        self._buffers: dict[int, tuple[Any, np.ndarray, Any]] = {}
        self._allocated = self._carried = 0
        reservation.hold(0)
        self._bin_bytes = min(reservation.size // (1 if at_most else max(count, 1)), _MAX_BIN)
        if at_most and not kind.varying:  # the budget counts a buffer's unused room too
            self._bin_bytes = min(
                self._bin_bytes, (np.dtype(id_type).itemsize + kind.dtype.itemsize) * at_most
            )
        this = weakref.proxy(self)
        self.callback = Callback(lambda number, heap_needed: this._refill(number, heap_needed))
        self._rows[0, 0] = self.callback.address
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
            self._deliver(number)

    def release(self) -> None:
        """Flush, and free the buffers, unless they are small or have carried just a few messages."""
        self.flush()
        carried, self._carried = self._carried, 0
        if self._allocated > self._reservation.size // 4 and not 0 < carried <= _FEW * len(self._buffers):
            self._forget_all()

    def _forget_all(self) -> None:
        for number in list(self._buffers):
            self._forget(number)

    def _deliver(self, number: int) -> None:
        row = self._table[number]
        count, first = int(row[COUNT]), int(row[FIRST])
        ids, rows, heap = self._buffers[number]
        messages = rows[:count] if heap is None else self._kind.unflatten((rows[: count + 1], heap))
        give = 8 * count >= row[CAPACITY] and heap is None  # less is copied, and the buffers stay
        row[COUNT], row[HEAP_USED], row[FIRST] = 0, 0, first + count
        if give:
            self._forget(number)
        self.sent, self._carried = self.sent + count, self._carried + count
        partition = number * self.channel[0] + self.channel[1]
        vertex_ids = range(first, first + count) if ids is None else ids[:count]
        self.sink.add(partition, vertex_ids, messages, self.key, copy=not give)

    def _refill(self, number: int, heap_needed: int) -> None:
        check_cancelled()
        self._rows[0, 1] = True
        row, kind = self._table[number], self._kind
        if row[COUNT]:
            self._deliver(number)
        if row[CAPACITY] and heap_needed <= row[HEAP_CAPACITY]:
            return
        self._forget(number)
        if self._allocated > self._reservation.size:
            self.flush()
            self._forget_all()
        id_size = np.dtype(self._id_type).itemsize if self._id_type else 0
        capacity = max(self._bin_bytes // (id_size + (32 if kind.varying else kind.dtype.itemsize)), 1)
        ids = BUFFER_POOL.recycler.empty(capacity, np.dtype(self._id_type)) if self._id_type else None
        if kind.varying:
            rows = np.zeros(capacity + 1, np.int64)
            heap = np.empty(max(self._bin_bytes * 2 // 3 // kind.dtype.itemsize, heap_needed), kind.dtype)
            row[ROWS], row[HEAP], row[HEAP_CAPACITY] = address(rows[1:]), address(heap), len(heap)
        else:
            rows, heap = BUFFER_POOL.recycler.empty(capacity, kind.dtype), None
            row[ROWS] = address(rows)
        row[IDS], row[CAPACITY] = 0 if ids is None else address(ids), capacity
        self._buffers[number] = ids, rows, heap
        self._allocated += _size(self._buffers[number])
        self._reservation.hold(self._allocated)

    def _forget(self, number: int) -> None:
        self._table[number, CAPACITY] = self._table[number, HEAP_CAPACITY] = 0
        self._allocated -= _size(self._buffers.pop(number, ()))
        self._reservation.hold(self._allocated)


def _size(buffers: tuple[Any, ...]) -> int:
    return sum(buffer.nbytes for buffer in buffers if buffer is not None)


@kernel
def _send(buffers: int, targets: np.ndarray, bits: int, rows: np.ndarray, which: np.ndarray) -> None:
    for position in range(len(targets)):
        target, row = targets[position], rows[np.uint64(which[position] if len(which) else position)]
        append(buffers, target >> bits, target & ((1 << bits) - 1), np.uint16, row)[0] = row


@kernel
def _send_lists(
    buffers: int, targets: np.ndarray, bits: int, offsets: np.ndarray, data: np.ndarray, which: np.ndarray
) -> None:
    for position in range(len(targets)):
        target, item = targets[position], which[position] if len(which) else position
        start, length = offsets[item], offsets[item + 1] - offsets[item]
        out = append_list(buffers, target >> bits, target & ((1 << bits) - 1), length, data.dtype.type)
        for step in range(length):
            out[step] = data[np.uint64(start + step)]
