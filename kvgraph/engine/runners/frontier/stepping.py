"""The compiled side of the small-frontier loop: from one span of vertices to the next, across barriers."""

from __future__ import annotations

from typing import Any

import numpy as np

from kvgraph.compiler.kernels import UNSIZED, NativeFunction, array_at, call, inlined, kernel
from kvgraph.engine.runners import registers as reg
from kvgraph.engine.runners.frontier.delivery import deliver, messages_on_their_way, prefetch_edges
from kvgraph.engine.runners.frontier.sleepers import set_alarm, wake_earliest
from kvgraph.engine.runners.frontier.state import (
    ADDRESS,
    FIRST,
    SLOTS,
    STOP,
    VALUES,
    aggregators_of,
    any_carries,
    copy_bytes,
    integers_at,
    item_address,
    loaded,
    state_at,
)
from kvgraph.runtime.buffers import COUNT, buffer_at, ever_used

#: After so many vertices and messages, a call returns, so that progress can be shown.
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
def fill_slot(register: int, address: int) -> int:
    """Fill one of the program's slots for the current vertex, from the block table."""
    s = state_at(address)
    r = integers_at(s.registers)
    column, start, stop = SLOTS + (register - s.first_slot) // 3, r[reg.LOCAL], r[reg.LOCAL] + 1
    try:
        if offsets := integers_at(s.offset_columns)[column]:
            bounds = integers_at(item_address(s, offsets, r[reg.PARTITION], start, 8))
            start, stop = bounds[0], bounds[1]
        entry = loaded(s, column, r[reg.PARTITION], start, stop)
    except Exception:
        return 0
    r[register], r[register + 1], r[register + 2] = entry[ADDRESS], entry[FIRST], entry[STOP]
    return 1


@inlined
def _advance(s: Any) -> int:
    r = integers_at(s.registers)
    if s.count:
        _end_span(s, r)
    if s.span_end == s.count:
        if s.count:
            _barrier(s, r)
        s.count = s.span_end = 0
        if s.leaving or s.steps == s.max_steps or s.work > _WORK_AT_ONCE:
            return 0
        if not deliver(s, r):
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
    s.span_start, s.span_end, r[reg.CURSOR], r[reg.BATCH_END] = start, end, start, end
    r[reg.PARTITION] = partition = index >> r[reg.BITS]
    r[reg.START] = partition << r[reg.BITS]
    entry = loaded(s, VALUES, partition, index - r[reg.START], index - r[reg.START] + 1)
    r[reg.VALUES], r[reg.BASE] = entry[ADDRESS], entry[FIRST]
    for register in range(s.first_slot, s.first_slot + 3 * s.slots):
        r[np.uint64(register)] = 0
    for register in range(reg.BROADCASTS + reg.LAST_SENDER, reg.FIXED_REGISTERS, 3):
        r[np.uint64(register)] = -1


@inlined
def _end_span(s: Any, r: np.ndarray) -> None:
    for place in range(s.span_start, s.span_end):
        local, index = np.uint64(s.ids[np.uint64(place)]), np.int64(s.indexes[np.uint64(place)])
        s.awake[np.uint64(s.awake_count)] = index
        s.awake_count += s.flags[local]
        if s.sleeps:
            set_alarm(s, r[reg.BITS], index, s.alarms[local])
    partition = r[reg.PARTITION]
    if s.span_end == s.count or s.indexes[np.uint64(s.span_end)] >> r[reg.BITS] != partition:
        s.visited[np.uint64(s.visited_count)] = partition
        s.visited_count += 1
        prefetch_edges(s, r, partition)
        for aggregator in aggregators_of(s):
            _add_fold(s, r[aggregator.register :], aggregator)


@inlined
def _add_fold(s: Any, own: np.ndarray, aggregator: Any) -> None:
    """Merge a partition's fold into the superstep's total. `own` are the aggregator's registers."""
    if not own[reg.STARTED]:
        return
    if aggregator.has_total:
        s.merge_job[0], s.merge_job[1] = aggregator.total, own[reg.CARRIES]
        if not call(aggregator.merge, np.int64(s.merge_job.ctypes.data), own[0] + reg.FOLD * aggregator.size):
            raise ValueError
    else:
        copy_bytes(aggregator.total, own[0] + reg.FOLD * aggregator.size, aggregator.size)
    own[reg.STARTED], aggregator.has_total = 0, 1


@inlined
def _barrier(s: Any, r: np.ndarray) -> None:
    s.direct = s.overflowed
    for partition in range(s.partitions if ever_used(r[reg.DIRECT_BUFFERS]) else 0):
        count = buffer_at(r[reg.DIRECT_BUFFERS], partition)[COUNT]
        if count:
            s.addressed[np.uint64(s.addressed_count)] = partition
            s.direct, s.addressed_count = s.direct + count, s.addressed_count + 1
    for aggregator in aggregators_of(s):
        own, size = r[aggregator.register :], aggregator.size
        s.leaving |= any_carries(own[reg.CARRIES], aggregator.carry_count)
        copy_bytes(
            own[0] + reg.PREVIOUS * size, aggregator.total if aggregator.has_total else aggregator.blank, size
        )
        aggregator.has_previous = aggregator.has_total
        if not aggregator.persistent:
            copy_bytes(aggregator.total, aggregator.start, size)
            aggregator.has_total = aggregator.has_start
    messages = messages_on_their_way(s, r)
    s.counts[s.steps, 0], s.counts[s.steps, 1] = s.count, messages
    s.steps, s.work, r[reg.SUPERSTEP] = s.steps + 1, s.work + s.count + messages, r[reg.SUPERSTEP] + 1
    if not (messages or s.awake_count):
        floats = array_at(s.registers, UNSIZED, np.float64)
        floats[reg.PRIORITY] = wake_earliest(s, r[reg.BITS], floats[reg.PRIORITY])
        s.leaving |= not s.awake_count
