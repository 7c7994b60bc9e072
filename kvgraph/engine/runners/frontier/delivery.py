"""Turns the messages in the send buffers, and the awake vertices, into the batch of the next superstep.

It consumes nothing until it has succeeded. So where a superstep is too large, or a combiner fails, the
ordinary loop can take over, and words any error.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from kvgraph.compiler.kernels import UNSIZED, array_at, call, inlined, prefetch
from kvgraph.engine.delivery.kinds import IN_EDGES, KINDS, MULTIPLY, PLAIN
from kvgraph.engine.runners import registers as reg
from kvgraph.engine.runners.frontier.state import (
    ADDRESS,
    ALARMS,
    FIRST,
    MESSAGE_BYTES,
    OFFSETS,
    SLOTS,
    TARGETS,
    VALUES,
    WEIGHTS,
    any_carries,
    copy_bytes,
    entry_at,
    integers_at,
    item_address,
    loaded,
)
from kvgraph.runtime.buffers import COUNT, HEAP, HEAP_USED, IDS, ROWS, buffer_at

_KINDS = len(KINDS)
#: In a key, in place of a message: the vertex is awake.
_NO_MESSAGE = (1 << 32) - 1
#: So few keys are quickest to sort by insertion, and so few vertices gain nothing from prefetching.
_FEW_KEYS, _FEW_VERTICES = 24, 4


@inlined
def deliver(s: Any, r: np.ndarray) -> bool:
    """Make the batch, and return whether that could be done."""
    if messages_on_their_way(s, r) + s.awake_count > s.capacity:
        return False
    keys, count = s.keys[0], 0
    for kind in range(_KINDS):
        for place in range(s.visited_count if r[reg.BROADCASTS + 3 * kind + reg.EDGES] else 0):
            count = _expand(s, r, kind, np.int64(s.visited[place]), count)
    for place in range(s.addressed_count):
        partition = np.int64(s.addressed[place])
        row = buffer_at(r[reg.DIRECT_BUFFERS], partition)
        for item in range(row[COUNT]):
            index = partition << r[reg.BITS] | _local(row, item)
            keys[count] = index << 32 | count
            s.sources[count, 0], s.sources[count, 1] = _message(s, row, item)
            count += 1
    for place in range(s.awake_count):
        keys[count + place] = np.int64(s.awake[place]) << 32 | _NO_MESSAGE
    if not _gather(s, r[reg.BITS], _sorted(s, count + s.awake_count, r[reg.INDEXES])):
        return False
    _consume(s, r)
    return True


@inlined
def messages_on_their_way(s: Any, r: np.ndarray) -> Any:
    count = s.direct
    for kind in range(_KINDS):
        count += r[reg.BROADCASTS + 3 * kind + reg.EDGES]
    return count


@inlined
def prefetch_edges(s: Any, r: np.ndarray, partition: int) -> None:
    """Start loading the edges that a partition's broadcasts are to go along."""
    for kind in range(_KINDS if s.count > _FEW_VERTICES else 0):
        if r[reg.BROADCASTS + 3 * kind + reg.EDGES]:
            row, columns = _pending(r, kind, partition), SLOTS + 3 * (kind // IN_EDGES)
            for item in range(row[COUNT]):
                edge = integers_at(item_address(s, columns + OFFSETS, partition, _local(row, item), 8))[0]
                _prefetch_item(s, columns + TARGETS, partition, edge, 4)
                if kind % IN_EDGES != PLAIN:
                    _prefetch_item(s, columns + WEIGHTS, partition, edge, 8)


@inlined
def _prefetch_item(s: Any, column: int, partition: int, position: int, size: int) -> None:
    entry = entry_at(s, column, partition, position)
    if entry[ADDRESS]:
        prefetch(entry[ADDRESS] + (position - entry[FIRST]) * size)


@inlined
def _pending(r: np.ndarray, kind: int, partition: int) -> np.ndarray:
    return buffer_at(r[reg.BROADCASTS + 3 * kind + reg.BUFFERS], partition)


@inlined
def _local(row: np.ndarray, item: int) -> Any:
    return np.int64(array_at(row[IDS], UNSIZED, np.uint16)[np.uint64(item)])


@inlined
def _message(s: Any, row: np.ndarray, item: int) -> tuple[Any, Any]:
    """Return the address and the size of a message in a send buffer."""
    if not s.is_list:
        return row[ROWS] + item * s.size, s.size
    bounds = integers_at(row[ROWS] + 8 * (item - 1))
    return row[HEAP] + bounds[0] * s.size, (bounds[1] - bounds[0]) * s.size


@inlined
def _expand(s: Any, r: np.ndarray, kind: int, partition: int, count: int) -> int:
    """Add a key for each edge of a partition's broadcasts of one kind, and return the new count of keys."""
    row, columns, keys = _pending(r, kind, partition), SLOTS + 3 * (kind // IN_EDGES), s.keys[0]
    shift = integers_at(s.shifts)[columns + TARGETS]
    for item in range(row[COUNT]):
        bounds = integers_at(item_address(s, columns + OFFSETS, partition, _local(row, item), 8))
        start, end, (source, size) = bounds[0], bounds[1], _message(s, row, item)
        while start < end:
            stop = min(end, (start >> shift) + 1 << shift)
            entry = loaded(s, columns + TARGETS, partition, start, stop)
            targets = array_at(entry[ADDRESS] + 4 * (start - entry[FIRST]), stop - start, np.int32)
            for edge in range(stop - start):
                key = np.uint64(count + edge)
                keys[key] = np.int64(targets[np.uint64(edge)]) << 32 | count + edge
                s.sources[key, 0], s.sources[key, 1] = source, size
            if kind % IN_EDGES != PLAIN:
                entry = loaded(s, columns + WEIGHTS, partition, start, stop)
                weights = array_at(entry[ADDRESS] + 8 * (start - entry[FIRST]), stop - start, np.float64)
                for edge in range(stop - start):
                    _weigh(s, count + edge, weights[np.uint64(edge)], kind % IN_EDGES == MULTIPLY)
            count, start = count + stop - start, stop
    return count


@inlined
def _weigh(s: Any, position: int, weight: float, multiplies: bool) -> None:
    """Replace one of the `sources` with a weighted copy."""
    copy = np.int64(s.weighted.ctypes.data) + position * s.size
    copy_bytes(copy, s.sources[np.uint64(position), 0], s.size)
    s.sources[np.uint64(position), 0] = copy
    for item in range(s.float_count):
        place = copy + s.float_offset + item * s.float_size
        single, double = array_at(place, 1, np.float32), array_at(place, 1, np.float64)
        if s.float_size == 8:
            double[0] = double[0] * weight if multiplies else double[0] + weight
        else:
            single[0] = single[0] * weight if multiplies else single[0] + weight


@inlined
def _sorted(s: Any, count: int, indexes: int) -> np.ndarray:
    """Return the keys in order. They are made in order of their low halves, so a radix sort skips those."""
    keys, spare = s.keys[0][:count], s.keys[1][:count]
    if count <= _FEW_KEYS:
        for done in range(1, count):
            key, place = keys[np.uint64(done)], done
            while place and keys[np.uint64(place - 1)] > key:
                keys[np.uint64(place)], place = keys[np.uint64(place - 1)], place - 1
            keys[np.uint64(place)] = key
        return keys
    bits, width = 1, 5
    while indexes >> bits:
        bits += 1
    while width < 11 and count >> width - 1:
        width += 1
    width = -(bits // (bits // -width))  # the same number of passes, with even digits
    starts, mask = s.digits[: 1 << width], (1 << width) - 1
    for shift in range(32, 32 + bits, width):
        for digit in range(len(starts)):
            starts[np.uint64(digit)] = 0
        for key in keys:
            starts[np.uint64(key >> shift & mask)] += 1
        total = 0
        for digit in range(len(starts)):
            starts[np.uint64(digit)], total = total, total + starts[np.uint64(digit)]
        for key in keys:
            spare[np.uint64(starts[np.uint64(key >> shift & mask)])] = key
            starts[np.uint64(key >> shift & mask)] += 1
        keys, spare = spare, keys
    return keys


@inlined
def _gather(s: Any, bits: int, keys: np.ndarray) -> bool:
    """Copy or combine the messages into the batch, and return whether all went well."""
    data, job = np.int64(s.messages.ctypes.data), np.int64(s.merge_job.ctypes.data)
    vertices = messages = used = first = 0
    last, s.merge_job[1] = -1, s.carries
    for key in keys:
        index, position = key >> 32, np.uint64(key & _NO_MESSAGE)
        if index != last:
            if any_carries(s.carries, s.carry_count):
                return False
            place, last, first, vertices = np.uint64(vertices), index, messages, vertices + 1
            s.indexes[place], s.ids[place], s.offsets[place] = index, index & (1 << bits) - 1, messages
            if len(keys) > _FEW_VERTICES:
                _prefetch_item(s, VALUES, index >> bits, s.ids[place], s.value_size)
                _prefetch_item(s, SLOTS + OFFSETS, index >> bits, s.ids[place], 8)
                if s.sleeps:
                    _prefetch_item(s, ALARMS, index >> bits, s.ids[place], 8)
        if key & _NO_MESSAGE == _NO_MESSAGE:
            continue
        source, size = s.sources[position, 0], s.sources[position, 1]
        if s.merge and messages > first:
            s.merge_job[0] = data + used - size
            if not call(s.merge, job, source):
                return False
        elif used + size > MESSAGE_BYTES:
            return False
        else:
            copy_bytes(data + used, source, size)
            used, messages = used + size, messages + 1
            if s.is_list:
                s.list_offsets[messages] = used // s.size
    if any_carries(s.carries, s.carry_count):
        return False
    s.count, s.offsets[vertices] = vertices, messages
    return True


@inlined
def _consume(s: Any, r: np.ndarray) -> None:
    for kind in range(_KINDS):
        first = reg.BROADCASTS + 3 * kind
        for place in range(s.visited_count if r[first + reg.EDGES] else 0):
            row = _pending(r, kind, np.int64(s.visited[place]))
            row[COUNT] = row[HEAP_USED] = 0
        r[first + reg.EDGES] = 0
    for place in range(s.addressed_count):
        row = buffer_at(r[reg.DIRECT_BUFFERS], np.int64(s.addressed[place]))
        row[COUNT] = row[HEAP_USED] = 0
    s.direct = s.awake_count = s.visited_count = s.addressed_count = r[reg.REPEATED] = 0
