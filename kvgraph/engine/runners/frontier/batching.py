"""Turns the messages in the send buffers, and the awake vertices, into the batch of the next superstep.

It consumes nothing until it has succeeded. So where a superstep is too large, or a combiner fails, the
ordinary loop can take over, and words any error.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from kvgraph.compiler.kernels import UNSIZED, array_at, call, inlined
from kvgraph.engine.delivery.kinds import KINDS
from kvgraph.engine.runners import registers as reg
from kvgraph.engine.runners.frontier.columns import ADDRESS, entry_at, items_address
from kvgraph.engine.runners.frontier.preloading import FEW_VERTICES, load_noted, note_item
from kvgraph.engine.runners.frontier.state import (
    MAX_DIGIT_BITS,
    MESSAGE_BYTES,
    OFFSETS,
    TARGETS,
    WEIGHTS,
    any_carries,
    copy_bytes,
    integers_at,
    structure_column,
)
from kvgraph.runtime.buffers import COUNT, HEAP, HEAP_USED, IDS, ROWS, buffer_at

# Compiled code knows a kind of broadcast by its number, and finds the rest here.
_KINDS = len(KINDS)
_STRUCTURE_COLUMNS = np.array([structure_column(kind.incoming) for kind in KINDS])
_IS_WEIGHTED = np.array([kind.weighting is not None for kind in KINDS])
_MULTIPLIES = np.array([kind.weighting == "multiply" for kind in KINDS])

#: A key has a vertex's index above this many bits, and in them a message's position in `sources`.
_POSITION_BITS = 32
_POSITION_MASK = (1 << _POSITION_BITS) - 1
#: The position in the key of a vertex that is awake. It sorts after the vertex's messages.
_NO_MESSAGE = _POSITION_MASK
#: Up to this many keys are quickest to sort by insertion.
_FEW_KEYS = 24
#: The fewest bits of a digit in the radix sort.
_MIN_DIGIT_BITS = 5


@inlined
def make_batch(s: Any, r: np.ndarray) -> bool:
    """Make the batch, and return whether that could be done."""
    if messages_on_their_way(s, r) + s.awake_count > s.capacity:
        return False
    # The keys are made in the order in which a vertex gets its messages.
    count = 0
    for kind in range(_KINDS):
        if _edges_to_go(r, kind):
            for place in range(s.visited_count):
                _preload_edges(s, r, kind, np.int64(s.visited[place]))
                count = _add_broadcasts(s, r, kind, np.int64(s.visited[place]), count)
    for place in range(s.addressed_count):
        count = _add_direct_sends(s, r, np.int64(s.addressed[place]), count)
    for place in range(s.awake_count):
        s.keys[0, count + place] = _key(np.int64(s.awake[place]), _NO_MESSAGE)
    keys = _sorted(s, count + s.awake_count, r[reg.INDEXES])
    if not _gather(s, r[reg.BITS], keys):
        return False
    _consume(s, r)
    return True


@inlined
def messages_on_their_way(s: Any, r: np.ndarray) -> Any:
    count = s.direct
    for kind in range(_KINDS):
        count += _edges_to_go(r, kind)
    return count


@inlined
def _preload_edges(s: Any, r: np.ndarray, kind: int, partition: int) -> None:
    """Bring into the cache the edges that a partition's broadcasts of one kind are to go along."""
    row = _pending(r, kind, partition)
    columns = _STRUCTURE_COLUMNS[kind]
    offsets = entry_at(s, columns + OFFSETS, partition, 0)[ADDRESS]
    if row[COUNT] <= FEW_VERTICES or not offsets:
        return
    for item in range(row[COUNT]):
        edge = integers_at(offsets)[np.uint64(_local(row, item))]
        note_item(s, columns + TARGETS, partition, edge, 4)
        if _IS_WEIGHTED[kind]:
            note_item(s, columns + WEIGHTS, partition, edge, 8)
    load_noted(s)


@inlined
def _key(index: int, position: int) -> int:
    return (index << _POSITION_BITS) | position


@inlined
def _edges_to_go(r: np.ndarray, kind: int) -> Any:
    """Return how many edges the broadcasts of a kind have yet to go along."""
    return r[reg.BROADCASTS + reg.GROUP * kind + reg.EDGES]


@inlined
def _pending(r: np.ndarray, kind: int, partition: int) -> np.ndarray:
    """Return the send buffer with a partition's broadcasts of a kind."""
    return buffer_at(r[reg.BROADCASTS + reg.GROUP * kind + reg.BUFFERS], partition)


@inlined
def _local(row: np.ndarray, item: int) -> Any:
    """Return the local index that a message in a send buffer is under."""
    return np.int64(array_at(row[IDS], UNSIZED, np.uint16)[np.uint64(item)])


@inlined
def _message(s: Any, row: np.ndarray, item: int) -> tuple[Any, Any]:
    """Return the address and the size of a message in a send buffer."""
    if not s.is_list:
        return row[ROWS] + item * s.size, s.size
    bounds = integers_at(row[ROWS] + 8 * (item - 1))  # a list starts where the one before it ends
    return row[HEAP] + bounds[0] * s.size, (bounds[1] - bounds[0]) * s.size


@inlined
def _add_direct_sends(s: Any, r: np.ndarray, partition: int, count: int) -> int:
    """Add a key for each direct send to a partition, and return the new count of keys."""
    row = buffer_at(r[reg.DIRECT_BUFFERS], partition)
    keys = s.keys[0]
    for item in range(row[COUNT]):
        keys[count] = _key((partition << r[reg.BITS]) | _local(row, item), count)
        s.sources[count, 0], s.sources[count, 1] = _message(s, row, item)
        count += 1
    return count


@inlined
def _add_broadcasts(s: Any, r: np.ndarray, kind: int, partition: int, count: int) -> int:
    """Add a key for each edge of a partition's broadcasts of one kind, and return the new count of keys."""
    row = _pending(r, kind, partition)
    columns = _STRUCTURE_COLUMNS[kind]
    keys = s.keys[0]
    block_bits = integers_at(s.shifts)[columns + TARGETS]
    for item in range(row[COUNT]):
        source, size = _message(s, row, item)
        local = _local(row, item)
        bounds = integers_at(items_address(s, columns + OFFSETS, partition, local, local + 2, 8))
        start, end = bounds[0], bounds[1]
        while start < end:  # a block of the sender's edges at a time
            stop = min(end, ((start >> block_bits) + 1) << block_bits)
            first_target = items_address(s, columns + TARGETS, partition, start, stop, 4)
            targets = array_at(first_target, stop - start, np.int32)
            for edge in range(stop - start):
                position = np.uint64(count + edge)
                keys[position] = _key(np.int64(targets[np.uint64(edge)]), count + edge)
                s.sources[position, 0] = source
                s.sources[position, 1] = size
            if _IS_WEIGHTED[kind]:
                first_weight = items_address(s, columns + WEIGHTS, partition, start, stop, 8)
                weights = array_at(first_weight, stop - start, np.float64)
                for edge in range(stop - start):
                    _weigh(s, count + edge, weights[np.uint64(edge)], _MULTIPLIES[kind])
            count += stop - start
            start = stop
    return count


@inlined
def _weigh(s: Any, position: int, weight: float, multiplies: bool) -> None:
    """Replace one of the `sources` with a weighted copy."""
    copy = np.int64(s.weighted.ctypes.data) + position * s.size
    copy_bytes(copy, s.sources[np.uint64(position), 0], s.size)
    s.sources[np.uint64(position), 0] = copy
    for item in range(s.float_count):
        place = copy + s.float_offset + item * s.float_size
        if s.float_size == 8:
            double = array_at(place, 1, np.float64)
            double[0] = double[0] * weight if multiplies else double[0] + weight
        else:
            single = array_at(place, 1, np.float32)
            single[0] = single[0] * weight if multiplies else single[0] + weight


@inlined
def _sorted(s: Any, count: int, indexes: int) -> np.ndarray:
    """Return the first `count` keys in order. `indexes` is the number of the graph's indexes."""
    keys = s.keys[0][:count]
    if count <= _FEW_KEYS:
        _sort_by_insertion(keys)
        return keys
    # The keys were made in order of their positions, so a radix sort needs to look only at the indexes.
    index_bits = 1
    while indexes >> index_bits:
        index_bits += 1
    digit_bits = _digit_bits(count, index_bits)
    spare = s.keys[1][:count]
    for shift in range(_POSITION_BITS, _POSITION_BITS + index_bits, digit_bits):
        _sort_by_digit(keys, spare, s.digits[: 1 << digit_bits], shift)
        keys, spare = spare, keys
    return keys


@inlined
def _sort_by_insertion(keys: np.ndarray) -> None:
    for done in range(1, len(keys)):
        key = keys[np.uint64(done)]
        place = done
        while place and keys[np.uint64(place - 1)] > key:
            keys[np.uint64(place)] = keys[np.uint64(place - 1)]
            place -= 1
        keys[np.uint64(place)] = key


@inlined
def _digit_bits(count: int, index_bits: int) -> int:
    """Return the bits of a digit: enough for a few values for each key, and alike in all passes."""
    widest = _MIN_DIGIT_BITS
    while widest < MAX_DIGIT_BITS and count >> (widest - 1):
        widest += 1
    passes = (index_bits + widest - 1) // widest
    return (index_bits + passes - 1) // passes


@inlined
def _sort_by_digit(keys: np.ndarray, out: np.ndarray, starts: np.ndarray, shift: int) -> None:
    """Do one stable pass of a radix sort. `starts` is room for a number for each value of the digit."""
    mask = len(starts) - 1
    for digit in range(len(starts)):
        starts[np.uint64(digit)] = 0
    for key in keys:
        starts[np.uint64((key >> shift) & mask)] += 1
    total = 0
    for digit in range(len(starts)):
        count = starts[np.uint64(digit)]
        starts[np.uint64(digit)] = total
        total += count
    for key in keys:
        own_digit = np.uint64((key >> shift) & mask)
        out[np.uint64(starts[own_digit])] = key
        starts[own_digit] += 1


@inlined
def _gather(s: Any, bits: int, keys: np.ndarray) -> bool:
    """Copy or combine the messages into the batch, and return whether all went well."""
    data = np.int64(s.messages.ctypes.data)
    job = np.int64(s.merge_job.ctypes.data)
    s.merge_job[1] = s.carries
    vertices = 0
    messages = 0
    used_bytes = 0
    current = -1  # the index of the vertex whose keys these are
    its_first_message = 0
    for key in keys:
        index = key >> _POSITION_BITS
        if index != current:
            if any_carries(s.carries, s.carry_count):  # the last vertex's sum does not fit
                return False
            _add_vertex(s, bits, np.uint64(vertices), index, messages)
            vertices += 1
            current = index
            its_first_message = messages
        position = key & _POSITION_MASK
        if position == _NO_MESSAGE:
            continue
        source = s.sources[np.uint64(position), 0]
        size = s.sources[np.uint64(position), 1]
        if s.merge and messages > its_first_message:
            s.merge_job[0] = data + used_bytes - size
            if not call(s.merge, job, source):
                return False
        elif used_bytes + size > MESSAGE_BYTES:
            return False
        else:
            copy_bytes(data + used_bytes, source, size)
            used_bytes += size
            messages += 1
            if s.is_list:
                s.list_offsets[messages] = used_bytes // s.size
    if any_carries(s.carries, s.carry_count):
        return False
    s.count = vertices
    s.offsets[vertices] = messages
    return True


@inlined
def _add_vertex(s: Any, bits: int, place: Any, index: int, first_message: int) -> None:
    """Put a vertex at a place in the batch."""
    s.indexes[place] = index
    s.ids[place] = index & ((1 << bits) - 1)
    s.offsets[place] = first_message


@inlined
def _consume(s: Any, r: np.ndarray) -> None:
    """Empty the send buffers and the list of awake vertices, now that the batch has them."""
    for kind in range(_KINDS):
        if _edges_to_go(r, kind):
            for place in range(s.visited_count):
                _empty(_pending(r, kind, np.int64(s.visited[place])))
            r[reg.BROADCASTS + reg.GROUP * kind + reg.EDGES] = 0
    for place in range(s.addressed_count):
        _empty(buffer_at(r[reg.DIRECT_BUFFERS], np.int64(s.addressed[place])))
    r[reg.REPEATED] = 0
    s.direct = 0
    s.awake_count = 0
    s.visited_count = 0
    s.addressed_count = 0


@inlined
def _empty(row: np.ndarray) -> None:
    row[COUNT] = 0
    row[HEAP_USED] = 0
