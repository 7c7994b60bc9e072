"""Brings scattered items into the cache together, just before they are used.

It reads them in one tight loop, so that the misses overlap. A prefetch instruction would not do: nearly each
item lies on another page, and a processor may drop a prefetch whose page it has to look up.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from kvgraph.compiler.kernels import array_at, inlined
from kvgraph.engine.runners.frontier.columns import ADDRESS, FIRST, STOP, entry_at
from kvgraph.engine.runners.frontier.state import ALARMS, OFFSETS, PROGRAM_COLUMNS, VALUES

#: Up to this many vertices gain nothing from preloading.
FEW_VERTICES = 1


@inlined
def preload_span(s: Any, partition: int) -> None:
    """Preload what the program will read of the span's vertices."""
    if s.span_end - s.span_start <= FEW_VERTICES:
        return
    for place in range(s.span_start, s.span_end):
        local = s.ids[np.uint64(place)]
        note_item(s, VALUES, partition, local, s.value_size)
        note_item(s, PROGRAM_COLUMNS + OFFSETS, partition, local, 8)
        if s.sleeps:
            note_item(s, ALARMS, partition, local, 8)
    load_noted(s)


@inlined
def note_item(s: Any, column: int, partition: int, position: int, size: int) -> None:
    """Note an item of `size` bytes for `load_noted`, if the block table holds it."""
    entry = entry_at(s, column, partition, position)
    if entry[ADDRESS] and entry[FIRST] <= position < entry[STOP] and s.noted_count < len(s.noted):
        s.noted[np.uint64(s.noted_count)] = entry[ADDRESS] + (position - entry[FIRST]) * size
        s.noted_count += 1


@inlined
def load_noted(s: Any) -> None:
    """Read a byte of each noted item. The block table must not have dropped any since."""
    total = 0
    for place in range(s.noted_count):
        total += array_at(s.noted[np.uint64(place)], 1, np.uint8)[0]
    s.noted_sum = total
    s.noted_count = 0
