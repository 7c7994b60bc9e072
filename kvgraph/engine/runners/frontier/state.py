"""The small-frontier loop's state: one record, which its compiled functions and its Python side share."""

from __future__ import annotations

from typing import Any

import numpy as np

from kvgraph.compiler.kernels import UNSIZED, array_at, call_back, inlined, item_like

#: The most messages and awake vertices of a superstep together, and the most sleepers that the heap holds.
CAPACITY = 1 << 16
#: The most bytes of a superstep's messages.
MESSAGE_BYTES = 1 << 20
#: The most supersteps in one call.
MAX_STEPS = 1 << 14
#: The first columns of the block table. The program's slots follow, and begin with these for each direction.
VALUES, ALARMS, SLOTS = range(3)
OFFSETS, TARGETS, WEIGHTS = range(3)
#: An entry of that table: the address of an array, and the positions of its column that it covers.
ADDRESS, FIRST, STOP = range(3)


def _integers(names: str) -> list[tuple[str, Any]]:
    return [(name, np.int64) for name in names.split()]


AGGREGATOR = np.dtype(
    _integers(
        "register size merge carry_count persistent "
        # The addresses of this superstep's total so far, of what it starts from, and of the value that
        # stands for none; and whether the first two and the last superstep's total hold anything.
        "total start blank has_total has_start has_previous"
    )
)
STATE = np.dtype(
    [
        *_integers("registers first_slot slots slice_bits value_size partitions capacity sleeps"),
        # A message's size, or an item's in a list; and the floats in it that a weight changes.
        *_integers("size is_list float_offset float_count float_size"),
        # The combiner's `merge_at` and its carries, and the table of aggregators.
        *_integers("merge carries carry_count aggregators aggregator_count"),
        # The block table's arrays, its callback, and the positions that this is asked for.
        *_integers("entries first_entries shifts offset_columns load wanted_start wanted_stop"),
        # The supersteps done in this call, and the most; their vertices and messages; whether to leave.
        *_integers("steps max_steps work leaving"),
        # The active vertices; where the span being computed starts and ends among them.
        *_integers("count span_start span_end"),
        # The direct sends on their way, and those of them that have overflowed into the store.
        *_integers("direct overflowed"),
        *_integers("awake_count visited_count addressed_count heap_count"),
        #: The heap has every alarm that is below this.
        ("horizon", np.float64),
        #: What `merge_at` takes: where to merge into, and the carries.
        ("merge_job", np.int64, 2),
        # The batch: each active vertex's index and local index, and its messages.
        ("indexes", np.int32, CAPACITY),
        ("ids", np.int64, CAPACITY),
        ("offsets", np.int64, CAPACITY + 1),
        ("list_offsets", np.int64, CAPACITY + 1),
        ("messages", np.uint8, MESSAGE_BYTES),
        # Messages on their way. A key is a target's index, and a position in `sources`, which has the
        # message's address and size. That is in a send buffer, or else among the `weighted` copies.
        ("keys", np.int64, (2, CAPACITY)),
        ("sources", np.int64, (CAPACITY, 2)),
        ("weighted", np.uint8, MESSAGE_BYTES),
        ("digits", np.int32, 1 << 11),
        # The indexes of the awake vertices; the partitions that were computed, and those with direct sends.
        ("awake", np.int32, CAPACITY),
        ("visited", np.int32, CAPACITY),
        ("addressed", np.int32, CAPACITY),
        # A binary heap of sleepers. An entry is stale if its vertex has another alarm by now.
        ("heap_alarms", np.float64, CAPACITY),
        ("heap_indexes", np.int32, CAPACITY),
        # What the kernel leaves for the span's vertices, by local index.
        ("flags", np.uint8, 1 << 15),
        ("alarms", np.float64, 1 << 15),
        # For each superstep of this call, its active vertices and its messages.
        ("counts", np.int64, (MAX_STEPS, 2)),
    ],
    align=True,
)
_STATE, _AGGREGATOR = item_like(STATE), item_like(AGGREGATOR)


@inlined
def state_at(address: int) -> Any:
    return array_at(address, 1, _STATE)[0]


@inlined
def aggregators_of(s: Any) -> np.ndarray:
    return array_at(s.aggregators, s.aggregator_count, _AGGREGATOR)


@inlined
def integers_at(address: int) -> np.ndarray:
    return array_at(address, UNSIZED, np.int64)


@inlined
def entry_at(s: Any, column: int, partition: int, position: int) -> np.ndarray:
    """Return the block table's entry for a position in a column. It may not be loaded."""
    first = integers_at(s.first_entries)[np.uint64(column * s.partitions + partition)]
    return integers_at(s.entries + 24 * (first + (position >> integers_at(s.shifts)[np.uint64(column)])))


@inlined
def loaded(s: Any, column: int, partition: int, start: int, stop: int) -> np.ndarray:
    """Return an entry that covers some positions."""
    entry = entry_at(s, column, partition, start)
    if start < entry[FIRST] or stop > entry[STOP]:
        s.wanted_start, s.wanted_stop = start, stop
        call_back(s.load, column, partition)
    return entry


@inlined
def item_address(s: Any, column: int, partition: int, position: int, size: int) -> Any:
    entry = loaded(s, column, partition, position, position + 1)
    return entry[ADDRESS] + (position - entry[FIRST]) * size


@inlined
def copy_bytes(target: int, source: int, size: int) -> None:
    if size == 8:
        integers_at(target)[0] = integers_at(source)[0]
    elif size == 4:
        array_at(target, 1, np.int32)[0] = array_at(source, 1, np.int32)[0]
    else:
        out, given = array_at(target, size, np.uint8), array_at(source, size, np.uint8)
        for position in range(size):
            out[np.uint64(position)] = given[np.uint64(position)]


@inlined
def any_carries(address: int, count: int) -> bool:
    found = 0
    for position in range(count):
        found |= integers_at(address)[np.uint64(position)]
    return found != 0
