"""The compiled side of the small-frontier loop: from one span of vertices to the next, across barriers."""

from __future__ import annotations

from typing import Any

import numpy as np

from kvgraph.compiler.kernels import UNSIZED, NativeFunction, array_at, call, inlined, kernel
from kvgraph.engine.runners import registers as reg
from kvgraph.engine.runners.frontier.batching import make_batch, messages_on_their_way
from kvgraph.engine.runners.frontier.columns import (
    ADDRESS,
    FIRST,
    STOP,
    array_address,
    entry_at,
    items_address,
    loaded,
    span_address,
    write_back,
)
from kvgraph.engine.runners.frontier.preloading import preload_span
from kvgraph.engine.runners.frontier.sleepers import set_alarm, wake_earliest
from kvgraph.engine.runners.frontier.state import (
    OFFSETS,
    PROGRAM_COLUMNS,
    VALUES,
    aggregators_of,
    any_carries,
    copy_bytes,
    integers_at,
    state_at,
    structure_column,
)
from kvgraph.runtime.buffers import COUNT, buffer_at, ever_used

#: The columns of the offsets of the out-edges and of the in-edges.
_OFFSET_COLUMNS = structure_column(False) + OFFSETS, structure_column(True) + OFFSETS
#: The vertices and messages after which a call returns, so that progress can be shown.
_WORK_AT_ONCE = 1 << 22


@NativeFunction
@kernel
def advance(address: int, _: int) -> int:
    """Finish the last span, and put the next into the registers. Return whether there is one."""
    try:
        return _advance(state_at(address))
    except Exception:  # a callback has failed, and keeps its error
        return 0


@NativeFunction
@kernel
def fill_column(register: int, address: int) -> int:
    """Fill the registers of one of the program's columns for the current vertex, from the block table."""
    s = state_at(address)
    try:
        _fill_column(s, integers_at(s.registers), register)
    except Exception:  # a callback has failed, and keeps its error
        return 0
    return 1


@inlined
def _fill_column(s: Any, r: np.ndarray, register: int) -> None:
    column = PROGRAM_COLUMNS + (register - s.first_column) // reg.GROUP
    offsets_column = integers_at(s.offset_columns)[column]
    start, stop = r[reg.LOCAL], r[reg.LOCAL] + 1
    if offsets_column:  # it is a column of edges
        bounds = integers_at(items_address(s, offsets_column, r[reg.PARTITION], start, start + 2, 8))
        start, stop = bounds[0], bounds[1]
    entry = loaded(s, column, r[reg.PARTITION], start, stop)
    r[register + reg.FIRST] = entry[FIRST]
    r[register + reg.STOP] = entry[STOP] if entry[ADDRESS] else stop  # the span's later vertices ask again
    if column in _OFFSET_COLUMNS:  # the program asks for offsets only once in a span
        r[register + reg.ADDRESS] = span_address(s, entry, 2)
    else:
        r[register + reg.ADDRESS] = array_address(s, entry, start, stop)


@inlined
def _advance(s: Any) -> int:
    r = integers_at(s.registers)
    if s.count:
        _end_span(s, r)
    if s.span_end == s.count:  # the batch is done, or there is none yet
        if s.count:
            _barrier(s, r)
        s.count = s.span_end = 0
        if s.leaving or s.steps == s.max_steps or s.work > _WORK_AT_ONCE:
            return 0
        if not make_batch(s, r):
            s.leaving = 1
            return 0
    _begin_span(s, r)
    return 1


@inlined
def _begin_span(s: Any, r: np.ndarray) -> None:
    """Take the next active vertices that share a slice of the values."""
    start = end = s.span_end
    index = np.int64(s.indexes[np.uint64(start)])
    while end < s.count and s.indexes[np.uint64(end)] >> s.slice_bits == index >> s.slice_bits:
        end += 1
    s.span_start = r[reg.CURSOR] = start
    s.span_end = r[reg.BATCH_END] = end
    partition = index >> r[reg.BITS]
    r[reg.PARTITION] = partition
    r[reg.START] = partition << r[reg.BITS]
    local = index - r[reg.START]
    entry = loaded(s, VALUES, partition, local, local + 1)
    r[reg.VALUES] = span_address(s, entry, 1)
    r[reg.BASE] = entry[FIRST]
    preload_span(s, partition)
    for register in range(s.first_column, s.end_of_columns):
        r[np.uint64(register)] = 0
    for register in range(reg.BROADCASTS + reg.LAST_SENDER, reg.AGGREGATORS, reg.GROUP):
        r[np.uint64(register)] = -1


@inlined
def _end_span(s: Any, r: np.ndarray) -> None:
    """Note which of the span's vertices stay awake or sleep. After a partition's last span, finish that."""
    partition = r[reg.PARTITION]
    values = entry_at(s, VALUES, partition, r[reg.BASE])
    for place in range(s.span_start, s.span_end):
        write_back(s, values, s.ids[np.uint64(place)])
        local = np.uint64(s.ids[np.uint64(place)])
        index = np.int64(s.indexes[np.uint64(place)])
        # Each index is written, and kept only by counting it: no branch is mispredicted.
        s.awake[np.uint64(s.awake_count)] = index
        s.awake_count += s.flags[local]
        if s.sleeps:
            set_alarm(s, r[reg.BITS], index, s.alarms[local])
    if s.span_end == s.count or s.indexes[np.uint64(s.span_end)] >> r[reg.BITS] != partition:
        s.visited[np.uint64(s.visited_count)] = partition
        s.visited_count += 1
        for aggregator in aggregators_of(s):
            _add_subtotal(s, r[aggregator.register :], aggregator)


@inlined
def _add_subtotal(s: Any, own: np.ndarray, aggregator: Any) -> None:
    """Merge a partition's subtotal into the superstep's total. `own` are the aggregator's registers."""
    if not own[reg.STARTED]:
        return
    subtotal = own[reg.ARRAY] + reg.SUBTOTAL * aggregator.size
    if aggregator.has_total:
        s.merge_job[0] = aggregator.total
        s.merge_job[1] = own[reg.CARRIES]
        if not call(aggregator.merge, np.int64(s.merge_job.ctypes.data), subtotal):
            raise ValueError  # `AggregatorTable.check` raises the merge's own error
    else:
        copy_bytes(aggregator.total, subtotal, aggregator.size)
    own[reg.STARTED] = 0
    aggregator.has_total = 1


@inlined
def _barrier(s: Any, r: np.ndarray) -> None:
    _count_direct_sends(s, r)
    for aggregator in aggregators_of(s):
        _advance_aggregator(s, r[aggregator.register :], aggregator)
    messages = messages_on_their_way(s, r)
    s.counts[s.steps, 0] = s.count
    s.counts[s.steps, 1] = messages
    s.steps += 1
    s.work += s.count + messages
    r[reg.SUPERSTEP] += 1
    if not (messages or s.awake_count):
        floats = array_at(s.registers, UNSIZED, np.float64)
        floats[reg.PRIORITY] = wake_earliest(s, r[reg.BITS], floats[reg.PRIORITY])
        if not s.awake_count:
            s.leaving = 1


@inlined
def _count_direct_sends(s: Any, r: np.ndarray) -> None:
    """Count the superstep's direct sends, and list the partitions that they are for."""
    s.direct = s.overflowed
    if not ever_used(r[reg.DIRECT_BUFFERS]):
        return
    for partition in range(s.partitions):
        count = buffer_at(r[reg.DIRECT_BUFFERS], partition)[COUNT]
        if count:
            s.addressed[np.uint64(s.addressed_count)] = partition
            s.addressed_count += 1
            s.direct += count


@inlined
def _advance_aggregator(s: Any, own: np.ndarray, aggregator: Any) -> None:
    """Make the superstep's total the value that vertices read. `own` are the aggregator's registers."""
    if any_carries(own[reg.CARRIES], aggregator.carry_count):
        s.leaving = 1  # the sum does not fit, which Python has to say
    value = aggregator.total if aggregator.has_total else aggregator.blank
    copy_bytes(own[reg.ARRAY] + reg.PREVIOUS * aggregator.size, value, aggregator.size)
    aggregator.has_previous = aggregator.has_total
    if not aggregator.persistent:
        copy_bytes(aggregator.total, aggregator.start, aggregator.size)
        aggregator.has_total = aggregator.has_start
