"""The small-frontier loop's heap of sleepers. The vertices' own alarms are the truth, and it is an index."""

from __future__ import annotations

from typing import Any

import numpy as np

from kvgraph.compiler.kernels import array_at, inlined
from kvgraph.engine.runners.frontier.state import ALARMS, CAPACITY, item_address


@inlined
def set_alarm(s: Any, bits: int, index: int, alarm: float) -> None:
    held = _alarm_of(s, bits, index)
    if held[0] == alarm:
        return
    held[0] = alarm
    if alarm < s.horizon and s.heap_count == CAPACITY:
        s.horizon, s.heap_count = -np.inf, 0  # the ordinary loop will have to find the next to wake
    elif alarm < s.horizon:
        s.heap_count += 1
        _sift_up(s, s.heap_count - 1, alarm, index)


@inlined
def wake_earliest(s: Any, bits: int, priority: float) -> float:
    """Wake the sleepers with the least alarm, and return that; or else `priority`."""
    while s.heap_count and (not s.awake_count or s.heap_alarms[0] == priority):
        alarm, index = s.heap_alarms[0], np.int64(s.heap_indexes[0])
        _pop(s)
        held = _alarm_of(s, bits, index)
        if held[0] == alarm:
            held[0], priority, s.awake[s.awake_count] = np.inf, alarm, index
            s.awake_count += 1
    return priority


@inlined
def _alarm_of(s: Any, bits: int, index: int) -> np.ndarray:
    return array_at(item_address(s, ALARMS, index >> bits, index & (1 << bits) - 1, 8), 1, np.float64)


@inlined
def _sift_up(s: Any, place: int, alarm: float, index: int) -> None:
    while place and s.heap_alarms[np.uint64(place - 1 >> 1)] > alarm:
        place = _moved(s, place - 1 >> 1, place)
    s.heap_alarms[np.uint64(place)], s.heap_indexes[np.uint64(place)] = alarm, index


@inlined
def _pop(s: Any) -> None:
    """Move the gap at the top down to a leaf, and fill it with the last entry."""
    s.heap_count -= 1
    place, count, alarms = 0, s.heap_count, s.heap_alarms
    while 2 * place + 1 < count:
        child = 2 * place + 1
        place = _moved(s, child + int(alarms[np.uint64(child + 1)] < alarms[np.uint64(child)]), place)
    _sift_up(s, place, alarms[np.uint64(count)], np.int64(s.heap_indexes[np.uint64(count)]))


@inlined
def _moved(s: Any, source: int, target: int) -> int:
    s.heap_alarms[np.uint64(target)] = s.heap_alarms[np.uint64(source)]
    s.heap_indexes[np.uint64(target)] = s.heap_indexes[np.uint64(source)]
    return source
