"""A leaf: a few kilobytes of a run's messages, which plain Python can search and change in microseconds.

docs/formats.md has the layout. `codec.py` makes and reads many leaves at a time.
"""

from __future__ import annotations

import struct
from bisect import bisect_left, bisect_right
from typing import Any, NamedTuple, Self

import numpy as np

from kvgraph.stores.fences import GREATEST_KEY, LEAST_KEY, Id

#: The key of all messages, unless each has its own. The numbers of ids and of messages. The bytes in a
#: message, or 0 if they vary. Then where each part but the first begins, and where the last one ends.
_HEADER = struct.Struct("<q2H9I")
HEADER_SIZE = _HEADER.size
#: The most messages in a leaf. They are counted in 16 bits, and a leaf must have room to grow.
MAX_MESSAGES = 60_000
#: The type of a count of messages, and of an offset in bytes.
COUNT = np.dtype("<u2")
OFFSET = np.dtype("<u4")
#: Reads where a block's upper fence begins and ends.
_fence_places = struct.Struct("<16x2I").unpack_from
_INT64 = struct.Struct("<q")
_two_counts = struct.Struct("<2H").unpack_from


class LeafParts(NamedTuple):
    """The parts of a leaf, in the order in which it holds them. Those that it does not need are empty."""

    low: bytes
    high: bytes
    #: The ids as int64s, or else the offsets of the ids in `text`.
    ids: bytes
    text: bytes
    #: The offsets of the ids among the messages.
    starts: bytes
    keys: bytes
    #: The offsets of the messages in `data`.
    bounds: bytes
    data: bytes


class Leaf:
    """The bytes of a leaf, with its header read. It never changes."""

    __slots__ = (
        "block",
        "bounds_at",
        "data_at",
        "end",
        "high",
        "high_at",
        "id_count",
        "ids_at",
        "key",
        "keys_at",
        "low",
        "size",
        "starts_at",
        "text_at",
        "width",
    )

    def __init__(self, block: bytes) -> None:
        self.block = block
        (
            self.key,
            self.id_count,
            self.size,
            self.width,
            self.high_at,
            self.ids_at,
            self.text_at,
            self.starts_at,
            self.keys_at,
            self.bounds_at,
            self.data_at,
            self.end,
        ) = _HEADER.unpack_from(block)
        self.low = block[HEADER_SIZE : self.high_at]
        self.high = block[self.high_at : self.ids_at]

    @classmethod
    def of(cls, parts: LeafParts, key: int, size: int, width: int) -> Self:
        """Return the leaf with these parts, which hold `size` messages."""
        low, high, ids, text, starts, keys, bounds, data = parts
        high_at = HEADER_SIZE + len(low)
        ids_at = high_at + len(high)
        text_at = ids_at + len(ids)
        starts_at = text_at + len(text)
        keys_at = starts_at + len(starts)
        bounds_at = keys_at + len(keys)
        data_at = bounds_at + len(bounds)
        id_count = len(starts) // COUNT.itemsize - 1
        places = high_at, ids_at, text_at, starts_at, keys_at, bounds_at, data_at, data_at + len(data)
        return cls(b"".join((_HEADER.pack(key, id_count, size, width, *places), *parts)))

    @classmethod
    def empty(cls, low: bytes, high: bytes, integer_ids: bool, width: int) -> Self:
        first_offset = bytes(OFFSET.itemsize)
        ids = b"" if integer_ids else first_offset
        bounds = b"" if width else first_offset
        return cls.of(LeafParts(low, high, ids, b"", bytes(COUNT.itemsize), b"", bounds, b""), 0, 0, width)

    def parts(self) -> LeafParts:
        block = self.block
        return LeafParts(
            self.low,
            self.high,
            block[self.ids_at : self.text_at],
            block[self.text_at : self.starts_at],
            block[self.starts_at : self.keys_at],
            block[self.keys_at : self.bounds_at],
            block[self.bounds_at : self.data_at],
            block[self.data_at : self.end],
        )

    def find(self, vertex: Id, least: int, greatest: int) -> tuple[int, int, int]:
        """Return an id's position, and the range of its messages with keys from `least` to `greatest`.

        If there are none, the position and the empty range say where they would be.
        """
        block = self.block
        ids = memoryview(block)[self.ids_at : self.text_at]
        if type(vertex) is int:
            numbers = ids.cast("q")
            position = bisect_left(numbers, vertex)
            is_there = position < self.id_count and numbers[position] == vertex
        else:
            position, is_there = _search_text(block, self.text_at, ids.cast("I"), vertex)
        if not is_there:
            start = self._start_of(position)
            return position, start, start
        start, stop = _two_counts(block, self.starts_at + 2 * position)
        if least == LEAST_KEY and greatest == GREATEST_KEY:
            return position, start, stop
        if self.keys_at < self.bounds_at:
            keys = memoryview(block)[self.keys_at : self.bounds_at].cast("q")
            start = bisect_left(keys, least, start, stop)
            return position, start, bisect_right(keys, greatest, start, stop)
        return position, stop if self.key < least else start, start if self.key > greatest else stop

    def key_at(self, row: int) -> int:
        if self.keys_at == self.bounds_at:
            return self.key
        return _INT64.unpack_from(self.block, self.keys_at + 8 * row)[0]

    def keys_of(self, start: int, stop: int) -> bytes:
        """Return the keys of some messages, as int64s."""
        if self.keys_at == self.bounds_at:
            return _INT64.pack(self.key) * (stop - start)
        return self.block[self.keys_at + 8 * start : self.keys_at + 8 * stop]

    def data_of(self, start: int, stop: int) -> bytes:
        """Return the bytes of some messages."""
        if self.width:
            return self.block[self.data_at + start * self.width : self.data_at + stop * self.width]
        bounds = self.bounds_of(start, stop)
        return self.block[self.data_at + bounds[0] : self.data_at + bounds[-1]]

    def bounds_of(self, start: int, stop: int) -> memoryview:
        """Return the offsets in the leaf's data of some messages that vary in size."""
        return memoryview(self.block)[self.bounds_at + 4 * start : self.bounds_at + 4 * stop + 4].cast("I")

    def with_low(self, low: bytes) -> Leaf:
        """Return the leaf with another lower fence."""
        return Leaf.of(self.parts()._replace(low=low), self.key, self.size, self.width)

    def with_message(self, vertex: Id, key: int, message: bytes) -> Leaf:
        """Return the leaf with one more message, after the id's others with keys up to `key`."""
        position, first, end = self.find(vertex, LEAST_KEY, GREATEST_KEY)
        low, high, ids, text, starts, keys, bounds, data = self.parts()
        row = end
        if first == end:  # the id is new
            starts = _inserted(starts, COUNT, position, 1)
            if isinstance(vertex, int):
                ids = ids[: 8 * position] + _INT64.pack(vertex) + ids[8 * position :]
            else:
                ids, text = _with_item(ids, text, position, vertex)
        else:
            starts = starts[: 2 * position + 2] + _shifted(starts[2 * position + 2 :], COUNT, 1)
            if key < self.key_at(end - 1):
                row = self.find(vertex, LEAST_KEY, key)[2]
        if keys or (self.size and key != self.key):
            keys = self.keys_of(0, row) + _INT64.pack(key) + self.keys_of(row, self.size)
        if self.width:
            data = data[: row * self.width] + message + data[row * self.width :]
        else:
            bounds, data = _with_item(bounds, data, row, message)
        return Leaf.of(
            LeafParts(low, high, ids, text, starts, keys, bounds, data), key, self.size + 1, self.width
        )

    def without(self, vertex: Id, start: int, stop: int) -> Leaf:
        """Return the leaf without some of an id's messages."""
        position, first, end = self.find(vertex, LEAST_KEY, GREATEST_KEY)
        low, high, ids, text, starts, keys, bounds, data = self.parts()
        if (start, stop) == (first, end):  # the id goes too
            starts = _removed(starts, COUNT, position, position + 1)
            if isinstance(vertex, int):
                ids = ids[: 8 * position] + ids[8 * position + 8 :]
            else:
                ids, text = _without_items(ids, text, position, position + 1)
        else:
            starts = starts[: 2 * position + 2] + _shifted(starts[2 * position + 2 :], COUNT, start - stop)
        keys = keys[: 8 * start] + keys[8 * stop :]
        if self.width:
            data = data[: start * self.width] + data[stop * self.width :]
        else:
            bounds, data = _without_items(bounds, data, start, stop)
        size = self.size - (stop - start)
        return Leaf.of(
            LeafParts(low, high, ids, text, starts, keys, bounds, data), self.key, size, self.width
        )

    def _start_of(self, position: int) -> int:
        return _offset(self.block[self.starts_at : self.keys_at], COUNT, position)


#: Some neighbouring messages of one id: their leaf, and their range in it.
Span = tuple[Leaf, int, int]


def fences_of(block: Any) -> tuple[bytes, bytes]:
    """Return the lower and the upper fence of a leaf's bytes, more quickly than a `Leaf` is made."""
    high_at, ids_at = _fence_places(block)
    return block[HEADER_SIZE:high_at], block[high_at:ids_at]


def _search_text(block: bytes, start: int, offsets: memoryview, wanted: Any) -> tuple[int, bool]:
    """Return the position of a byte string among the ascending ones from `start`, and whether it is there."""
    count = len(offsets) - 1
    # Looking for its bytes is twice as quick as a binary search, and settles it if they are a whole id.
    found = block.find(wanted, start, start + offsets[count]) - start
    position = bisect_left(offsets, found)
    if position < count and offsets[position] == found and offsets[position + 1] == found + len(wanted):
        return position, True

    def id_at(position: int) -> bytes:
        return block[start + offsets[position] : start + offsets[position + 1]]

    position = bisect_left(range(count), wanted, key=id_at)
    return position, position < count and id_at(position) == wanted


def _with_item(offsets: bytes, data: bytes, position: int, item: bytes) -> tuple[bytes, bytes]:
    """Return the offsets and the data of byte strings, with one more at a position."""
    start = _offset(offsets, OFFSET, position)
    return _inserted(offsets, OFFSET, position, len(item)), data[:start] + item + data[start:]


def _without_items(offsets: bytes, data: bytes, start: int, stop: int) -> tuple[bytes, bytes]:
    """Return the offsets and the data of byte strings, without those in a range."""
    rest = data[: _offset(offsets, OFFSET, start)] + data[_offset(offsets, OFFSET, stop) :]
    return _removed(offsets, OFFSET, start, stop), rest


def _inserted(offsets: bytes, dtype: np.dtype, position: int, length: int) -> bytes:
    """Return offsets with an item of some length inserted at a position."""
    cut = position * dtype.itemsize
    return offsets[: cut + dtype.itemsize] + _shifted(offsets[cut:], dtype, length)


def _removed(offsets: bytes, dtype: np.dtype, start: int, stop: int) -> bytes:
    """Return offsets without the items in a range."""
    change = _offset(offsets, dtype, start) - _offset(offsets, dtype, stop)
    return offsets[: start * dtype.itemsize] + _shifted(offsets[stop * dtype.itemsize :], dtype, change)


def _offset(offsets: bytes, dtype: np.dtype, position: int) -> int:
    return int.from_bytes(offsets[position * dtype.itemsize : (position + 1) * dtype.itemsize], "little")


def _shifted(offsets: bytes, dtype: np.dtype, change: int) -> bytes:
    numbers = np.frombuffer(offsets, dtype)
    return (numbers + change if change >= 0 else numbers - abs(change)).tobytes()
