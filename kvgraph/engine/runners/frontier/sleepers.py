"""The small-frontier loop's heap of sleepers. The vertices' own alarms are the truth, and it is an index."""

from __future__ import annotations

from typing import Any

import numpy as np

from kvgraph.compiler.kernels import array_at, inlined
from kvgraph.engine.runners.frontier.state import ALARMS, CAPACITY, item_address


@inlined
def set_alarm(s: Any, bits: int, index: int, alarm: float) -> None:
    """Set a vertex's alarm, and add it to the heap if it is below the horizon."""
    held = _alarm_of(s, bits, index)
    if held[0] == alarm:
        return
    held[0] = alarm
    if alarm >= s.horizon:
        return
    if s.heap_count == CAPACITY:
        # The heap is given up. The ordinary loop will have to find the next to wake.
        s.horizon = -np.inf
        s.heap_count = 0
    else:
        s.heap_count += 1
        _sift_up(s, s.heap_count - 1, alarm, index)


@inlined
def wake_earliest(s: Any, bits: int, priority: float) -> float:
    """Wake the sleepers with the least alarm, and return that; or else `priority`."""
    while s.heap_count and (not s.awake_count or s.heap_alarms[0] == priority):
        alarm = s.heap_alarms[0]
        index = np.int64(s.heap_indexes[0])
        _pop(s)
        held = _alarm_of(s, bits, index)
        if held[0] == alarm:  # or else the entry is stale
            held[0] = np.inf
            priority = alarm
            s.awake[s.awake_count] = index
            s.awake_count += 1
    return priority


@inlined
def _alarm_of(s: Any, bits: int, index: int) -> np.ndarray:
    """Return a vertex's alarm, as an array of one."""
    local = index & ((1 << bits) - 1)
    return array_at(item_address(s, ALARMS, index >> bits, local, 8), 1, np.float64)


@inlined
def _sift_up(s: Any, gap: int, alarm: float, index: int) -> None:
    """Move a gap in the heap up to where an entry belongs, and put the entry there."""
    while gap:
        parent = (gap - 1) >> 1
        if s.heap_alarms[np.uint64(parent)] <= alarm:
            break
        _move(s, parent, gap)
        gap = parent
    s.heap_alarms[np.uint64(gap)] = alarm
    s.heap_indexes[np.uint64(gap)] = index


@inlined
def _pop(s: Any) -> None:
    """Move the gap at the top down to a leaf, and fill it with the last entry."""
    s.heap_count -= 1
    last = s.heap_count
    alarms = s.heap_alarms
    gap = 0
    while 2 * gap + 1 < last:
        child = 2 * gap + 1
        # The earlier of the two children. A branch here would be mispredicted.
        child += int(alarms[np.uint64(child + 1)] < alarms[np.uint64(child)])
        _move(s, child, gap)
        gap = child
    _sift_up(s, gap, alarms[np.uint64(last)], np.int64(s.heap_indexes[np.uint64(last)]))


@inlined
def _move(s: Any, source: int, target: int) -> None:
    s.heap_alarms[np.uint64(target)] = s.heap_alarms[np.uint64(source)]
    s.heap_indexes[np.uint64(target)] = s.heap_indexes[np.uint64(source)]
