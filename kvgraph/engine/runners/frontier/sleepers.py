"""The small-frontier loop's heap of sleepers. The vertices' own alarms are the truth, and it is an index."""

from __future__ import annotations

from typing import Any

import numpy as np

from kvgraph.compiler.kernels import UNSIZED, array_at, inlined
from kvgraph.engine.runners.frontier.columns import entry_at, items_address, write_back
from kvgraph.engine.runners.frontier.state import ALARMS, CAPACITY


@inlined
def set_alarm(s: Any, bits: int, index: int, alarm: float) -> None:
    """Set a vertex's alarm, and add it to the heap if it is below the horizon."""
    held = _alarm_of(s, bits, index)
    if held[0] == alarm:
        return
    held[0] = alarm
    _keep_alarm(s, bits, index)
    if alarm >= s.horizon:
        return
    if s.heap_count == s.heap_capacity:
        _give_up(s)
    else:
        s.heap_count += 1
        _sift_up(s, s.heap_count - 1, alarm, index)


@inlined
def wake_earliest(s: Any, bits: int, priority: float) -> float:
    """Wake the sleepers with the least alarm, and return that; or else wake none, and return `priority`."""
    least = priority
    while s.heap_count and (not s.awake_count or _alarms(s)[0] == least):
        if s.awake_count == CAPACITY:
            _undo_waking(s, bits, least)
            return priority
        alarm = _alarms(s)[0]
        index = np.int64(_indexes(s)[0])
        _pop(s)
        held = _alarm_of(s, bits, index)
        if held[0] == alarm:  # or else the entry is stale
            held[0] = np.inf
            _keep_alarm(s, bits, index)
            least = alarm
            s.awake[s.awake_count] = index
            s.awake_count += 1
    return least


@inlined
def _undo_waking(s: Any, bits: int, alarm: float) -> None:
    """Put the awake vertices back to sleep, since more share their alarm than a superstep here can have."""
    for place in range(s.awake_count):
        _alarm_of(s, bits, np.int64(s.awake[place]))[0] = alarm
        _keep_alarm(s, bits, np.int64(s.awake[place]))
    s.awake_count = 0
    _give_up(s)


@inlined
def _give_up(s: Any) -> None:
    """Empty the heap. The ordinary loop will have to find the next to wake."""
    s.horizon = -np.inf
    s.heap_count = 0


@inlined
def _alarm_of(s: Any, bits: int, index: int) -> np.ndarray:
    """Return a vertex's alarm, as an array of one. Call `_keep_alarm` after changing it."""
    local = index & ((1 << bits) - 1)
    return array_at(items_address(s, ALARMS, index >> bits, local, local + 1, 8), 1, np.float64)


@inlined
def _keep_alarm(s: Any, bits: int, index: int) -> None:
    local = index & ((1 << bits) - 1)
    write_back(s, entry_at(s, ALARMS, index >> bits, local), local)


@inlined
def _alarms(s: Any) -> np.ndarray:
    return array_at(s.heap_alarms, UNSIZED, np.float64)


@inlined
def _indexes(s: Any) -> np.ndarray:
    return array_at(s.heap_indexes, UNSIZED, np.int32)


@inlined
def _sift_up(s: Any, gap: int, alarm: float, index: int) -> None:
    """Move a gap in the heap up to where an entry belongs, and put the entry there."""
    while gap:
        parent = (gap - 1) >> 1
        if _alarms(s)[np.uint64(parent)] <= alarm:
            break
        _move(s, parent, gap)
        gap = parent
    _alarms(s)[np.uint64(gap)] = alarm
    _indexes(s)[np.uint64(gap)] = index


@inlined
def _pop(s: Any) -> None:
    """Move the gap at the top down to a leaf, and fill it with the last entry."""
    s.heap_count -= 1
    last = s.heap_count
    alarms = _alarms(s)
    gap = 0
    while 2 * gap + 1 < last:
        child = 2 * gap + 1
        # The earlier of the two children. A branch here would be mispredicted.
        child += int(alarms[np.uint64(child + 1)] < alarms[np.uint64(child)])
        _move(s, child, gap)
        gap = child
    _sift_up(s, gap, alarms[np.uint64(last)], np.int64(_indexes(s)[np.uint64(last)]))


@inlined
def _move(s: Any, source: int, target: int) -> None:
    _alarms(s)[np.uint64(target)] = _alarms(s)[np.uint64(source)]
    _indexes(s)[np.uint64(target)] = _indexes(s)[np.uint64(source)]
