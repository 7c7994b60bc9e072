"""The blocks of a durable run: a few kilobytes of sorted messages each, so that a point read is cheap.

docs/formats.md has the layout. Kernels cut and join many blocks at a time, and see messages only as bytes.
"""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from kvgraph.arrays.items import Batch, ItemType
from kvgraph.compiler.kernels import array_at, inlined, kernel

#: Checksum; the last id of the block before, and its own first and last; its position in the run, its
#: numbers of vertices and of messages, and the bytes in an id.
HEADER = struct.Struct("<Q3q4I")
CHECKSUM, AFTER, FIRST, LAST, POSITION, VERTICES, MESSAGES, ID_SIZE = range(8)
_HEADER_SIZE = 48
_PADDING = 28  # the most that aligning a block's four parts adds
_MAX_MESSAGES = (1 << 16) - 1
_NOTHING = np.empty(0, np.int64)


def encode(
    kind: ItemType, batch: Batch, limit: int, position: int, after: int
) -> tuple[np.ndarray, np.ndarray]:
    """Cut a batch into blocks of up to `limit` bytes, which still lack their checksums.

    Return their bytes, and a row for each with its end among those and its last id.
    """
    *bounds, data = kind.flatten(batch.messages)
    width = 0 if kind.varying else kind.dtype.itemsize
    ends = bounds[0] * kind.dtype.itemsize if bounds else _NOTHING
    ids, offsets = (np.require(array, np.int64, ["C", "W"]) for array in (batch.ids, batch.offsets))
    plan = _plan(ids, offsets, ends, width, limit)
    out, data = np.zeros(plan[-1, 0], np.uint8), np.require(data, None, ["C", "W"]).reshape(-1).view(np.uint8)
    _fill(plan, ids, offsets, ends, data, out, (width, position, after))
    return out, plan[:, :2]


def decode(kind: ItemType, blocks: Sequence[Any], wanted: np.ndarray | None = None) -> Batch:
    """Return a new batch with the messages of checked blocks, or only with those of some ascending ids."""
    joined, width = np.frombuffer(b"".join(blocks), np.uint8), 0 if kind.varying else kind.dtype.itemsize
    starts = np.cumsum([0, *map(len, blocks)])
    arrays = _decode(joined, starts, width, _NOTHING if wanted is None else wanted)
    ids, offsets, ends, data = arrays if wanted is None else (array.copy() for array in arrays)
    return Batch(
        ids, offsets, kind.unflatten((ends // kind.dtype.itemsize, data) if kind.varying else (data,))
    )


@inlined
def parts_of(vertices: int, messages: int, id_size: int, width: int) -> tuple[int, int, int]:
    """Return where a block has its vertices' ends, its messages' ends (if they vary) and its data."""
    ends = _HEADER_SIZE + (vertices * id_size + 7 & -8)
    bounds = ends + (vertices * 2 + 7 & -8)
    return ends, bounds, bounds + (0 if width else messages * 4 + 7 & -8)


@inlined
def _byte_at(ends: np.ndarray, width: int, message: int) -> int:
    return message * width if width else int(ends[message])


@inlined
def _copy(source: int, target: int, size: int) -> None:
    old, new = array_at(source, size, np.uint8), array_at(target, size, np.uint8)
    for position in range(size):
        new[position] = old[position]


@kernel
def _plan(ids: np.ndarray, offsets: np.ndarray, ends: np.ndarray, width: int, limit: int) -> np.ndarray:
    """Return for each block: end, last id, first vertex, vertices, first message, messages and id size."""
    plan = np.empty((offsets[-1], 7), np.int64)  # the pages that stay untouched take no memory
    blocks = vertex = message = total = 0
    while message < offsets[-1]:
        first, start, vertices, id_size, used = vertex, message, 0, 2, 0
        while vertex < len(ids):
            distance = np.uint64(ids[vertex]) - np.uint64(ids[first])
            size = 8 if distance >> np.uint64(32) else 4 if distance >> np.uint64(16) else 2
            room, before = limit - _HEADER_SIZE - _PADDING - (vertices + 1) * (size + 2), message
            while message < offsets[vertex + 1] and message - start < _MAX_MESSAGES:
                more = width if width else ends[message + 1] - ends[message] + 4
                if used + more > room and message > start:
                    break
                used, message = used + more, message + 1
            if message > before:
                vertices, id_size = vertices + 1, size
            if message < offsets[vertex + 1]:
                break
            vertex += 1
        data = _byte_at(ends, width, message) - _byte_at(ends, width, start)
        total += parts_of(vertices, message - start, id_size, width)[2] + (data + 7 & -8)
        row = plan[blocks]
        row[0], row[1], row[2], row[3] = total, ids[first + vertices - 1], first, vertices
        row[4], row[5], row[6] = start, message - start, id_size
        blocks += 1
    return plan[:blocks]


@kernel
def _fill(
    plan: np.ndarray,
    ids: np.ndarray,
    offsets: np.ndarray,
    ends: np.ndarray,
    data: np.ndarray,
    out: np.ndarray,
    facts: tuple[int, int, int],
) -> None:
    width, position, after = facts
    for block in range(len(plan)):
        _, last, first, vertices, start, messages, id_size = plan[block]
        at = np.int64(out.ctypes.data) + (plan[block - 1, 0] if block else 0)
        words, counts = array_at(at, 4, np.int64), array_at(at + 32, 4, np.uint32)
        words[AFTER], words[FIRST], words[LAST], after = after, ids[first], last, last
        counts[0], counts[1], counts[2], counts[3] = position + block, vertices, messages, id_size
        ends_at, bounds_at, data_at = parts_of(vertices, messages, id_size, width)
        for step in range(vertices):
            distance = np.uint64(ids[first + step]) - np.uint64(ids[first])
            if id_size == 2:
                array_at(at + _HEADER_SIZE, vertices, np.uint16)[step] = distance
            elif id_size == 4:
                array_at(at + _HEADER_SIZE, vertices, np.uint32)[step] = distance
            else:
                array_at(at + _HEADER_SIZE, vertices, np.uint64)[step] = distance
            array_at(at + ends_at, vertices, np.uint16)[step] = min(
                offsets[first + step + 1] - start, messages
            )
        base = _byte_at(ends, width, start)
        for step in range(0 if width else messages):
            array_at(at + bounds_at, messages, np.uint32)[step] = ends[start + step + 1] - base
        _copy(np.int64(data.ctypes.data) + base, at + data_at, _byte_at(ends, width, start + messages) - base)


@inlined
def _id_at(at: int, id_size: int, step: int) -> int:
    if id_size == 2:
        distance = np.uint64(array_at(at + _HEADER_SIZE + 2 * step, 1, np.uint16)[0])
    elif id_size == 4:
        distance = np.uint64(array_at(at + _HEADER_SIZE + 4 * step, 1, np.uint32)[0])
    else:
        distance = array_at(at + _HEADER_SIZE + 8 * step, 1, np.uint64)[0]
    return int(np.int64(array_at(at, 4, np.uint64)[FIRST] + distance))


@kernel
def _decode(joined: np.ndarray, starts: np.ndarray, width: int, wanted: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the ids, their offsets, the messages' byte offsets and the data. No `wanted` ids means all."""
    base, most_vertices, most_messages = np.int64(joined.ctypes.data), 0, 0
    for start in starts[:-1]:
        counts = array_at(base + start + 32, 4, np.uint32)
        most_vertices, most_messages = most_vertices + counts[1], most_messages + counts[2]
    ids, offsets = np.empty(most_vertices, np.int64), np.empty(most_vertices + 1, np.int64)
    ends, data = np.empty(1 if width else most_messages + 1, np.int64), np.empty(len(joined), np.uint8)
    found = count = size = offsets[0] = ends[0] = 0
    for start in starts[:-1]:
        at = base + start
        words, counts = array_at(at, 4, np.int64), array_at(at + 32, 4, np.uint32)
        vertices, messages, id_size = np.int64(counts[1]), np.int64(counts[2]), np.int64(counts[3])
        ends_at, bounds_at, data_at = parts_of(vertices, messages, id_size, width)
        stops, bounds = (
            array_at(at + ends_at, vertices, np.uint16),
            array_at(at + bounds_at, messages, np.uint32),
        )
        # Each turn takes a span of vertices: the whole block, or one that is wanted.
        first_turn, last_turn = 0, 1
        if len(wanted):
            first_turn, last_turn = (
                np.searchsorted(wanted, words[FIRST]),
                np.searchsorted(wanted, words[LAST], "right"),
            )
        for turn in range(first_turn, last_turn):
            low, high = np.int64(0), vertices
            if len(wanted):
                while high - low > 1:
                    middle = (low + high) >> 1
                    low, high = (
                        (middle, high) if _id_at(at, id_size, middle) <= wanted[turn] else (low, middle)
                    )
                if _id_at(at, id_size, low) != wanted[turn]:
                    continue
            first, stop = np.int64(stops[low - 1]) if low else 0, np.int64(stops[high - 1])
            found -= found > 0 and ids[found - 1] == _id_at(at, id_size, low)  # it began in the last block
            for step in range(low, high):
                ids[np.uint64(found)] = _id_at(at, id_size, step)
                found += 1
                offsets[np.uint64(found)] = count + stops[np.uint64(step)] - first
            begin = first * width if width or not first else np.int64(bounds[first - 1])
            length = (stop * width if width else np.int64(bounds[stop - 1])) - begin
            for step in range(0 if width else stop - first):
                ends[count + step + 1] = size + bounds[first + step] - begin
            _copy(at + data_at + begin, np.int64(data.ctypes.data) + size, length)
            count, size = int(count + stop - first), int(size + length)
    return ids[:found], offsets[: found + 1], ends[: 1 if width else count + 1], data[:size]
