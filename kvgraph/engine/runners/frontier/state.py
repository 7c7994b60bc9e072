"""The small-frontier loop's state: one record, which its compiled functions and its Python side share."""

from __future__ import annotations

from typing import Any

import numpy as np

from kvgraph.compiler.kernels import UNSIZED, array_at, inlined, item_like
from kvgraph.engine.delivery.plan import FRONTIER_CAPACITY, FRONTIER_MESSAGE_BYTES
from kvgraph.graph.partitioning import MAX_BITS

#: The most messages and awake vertices of a superstep together.
CAPACITY = FRONTIER_CAPACITY
#: The most bytes of a superstep's messages.
MESSAGE_BYTES = FRONTIER_MESSAGE_BYTES
#: The most bits of a digit in the radix sort.
MAX_DIGIT_BITS = 11
#: The most supersteps in one call.
MAX_STEPS = 1 << 14
#: The most addresses that are preloaded at once.
_MAX_NOTED = 1 << 10
#: The block table's columns: the values, the alarms, and from there on those of the program.
VALUES, ALARMS, PROGRAM_COLUMNS = range(3)
#: The program's columns begin with these for the out-edges, and then the same for the in-edges.
OFFSETS, TARGETS, WEIGHTS = range(3)


def structure_column(incoming: bool) -> int:
    """Return the block table's column from which OFFSETS, TARGETS and WEIGHTS count, for one direction."""
    return PROGRAM_COLUMNS + (WEIGHTS + 1 if incoming else 0)


def _integers(*names: str) -> list[tuple[str, Any]]:
    return [(name, np.int64) for name in names]


AGGREGATOR = np.dtype(
    [
        # Its first register, the bytes of a value, and whether it goes on from the last superstep's.
        *_integers("register", "size", "persistent"),
        # The address of the function that merges, and the number of its carries.
        *_integers("merge", "carry_count"),
        # The addresses of this superstep's total so far, of what it starts from, and of the value for none.
        *_integers("total", "start", "blank"),
        # Whether the total, the start and the last superstep's total hold anything.
        *_integers("has_total", "has_start", "has_previous"),
    ]
)
STATE = np.dtype(
    [
        # Its own address, the registers', and the range of those that belong to columns.
        *_integers("address", "registers", "first_column", "end_of_columns"),
        # The run's sizes, the plan's capacity, and whether the program may sleep.
        *_integers("slice_bits", "value_size", "partitions", "capacity", "sleeps"),
        # A message's size, or an item's in a list; and the floats in it that a weight changes.
        *_integers("size", "is_list", "float_offset", "float_count", "float_size"),
        # The combiner's `merge_at` and its carries, and the table of aggregators.
        *_integers("merge", "carries", "carry_count", "aggregators", "aggregator_count"),
        # The block table's arrays, its callback, the positions that this is asked for, and its answer.
        *_integers("entries", "first_entries", "shifts", "offset_columns"),
        *_integers("load", "wanted_start", "wanted_stop", "found"),
        # For paged blocks: the reader, the functions that copy items, and two arrays by column.
        *_integers("pages", "items_reader", "items_writer", "shadows", "item_sizes"),
        # The supersteps done in this call, and the most; their vertices and messages; whether to leave.
        *_integers("steps", "max_steps", "work", "leaving"),
        # The active vertices; where the span being computed starts and ends among them.
        *_integers("count", "span_start", "span_end"),
        # The direct sends on their way, and those of them that have overflowed into the store.
        *_integers("direct", "overflowed"),
        # The items in use in the arrays of these names.
        *_integers("awake_count", "visited_count", "addressed_count", "heap_count"),
        # The arrays of a binary heap of sleepers. An entry is stale if its vertex has another alarm by now.
        *_integers("heap_alarms", "heap_indexes", "heap_capacity"),
        #: The heap has every alarm that is below this.
        ("horizon", np.float64),
        #: What `merge_at` takes: where to merge into, and the carries.
        ("merge_job", np.int64, 2),
        # The addresses to preload, their number, and a sum of their bytes, which keeps the reads in the code.
        ("noted", np.int64, _MAX_NOTED),
        *_integers("noted_count", "noted_sum"),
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
        ("digits", np.int32, 1 << MAX_DIGIT_BITS),
        # The indexes of the awake vertices; the partitions that were computed, and those with direct sends.
        ("awake", np.int32, CAPACITY),
        ("visited", np.int32, CAPACITY),
        ("addressed", np.int32, CAPACITY),
        # What the kernel leaves for the span's vertices, by local index.
        ("flags", np.uint8, 1 << MAX_BITS),
        ("alarms", np.float64, 1 << MAX_BITS),
        # For each superstep of this call, its active vertices and its messages.
        ("counts", np.int64, (MAX_STEPS, 2)),
    ],
    align=True,
)
_STATE = item_like(STATE)
_AGGREGATOR = item_like(AGGREGATOR)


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
def copy_bytes(target: int, source: int, size: int) -> None:
    if size == 8:
        integers_at(target)[0] = integers_at(source)[0]
    elif size == 4:
        array_at(target, 1, np.int32)[0] = array_at(source, 1, np.int32)[0]
    else:
        out = array_at(target, size, np.uint8)
        given = array_at(source, size, np.uint8)
        for position in range(size):
            out[np.uint64(position)] = given[np.uint64(position)]


@inlined
def any_carries(address: int, count: int) -> bool:
    found = 0
    for position in range(count):
        found |= integers_at(address)[np.uint64(position)]
    return found != 0
