"""An open-addressing hash table from int64 ids to codes. Its rows are (id, code + 1), or zeros."""

from __future__ import annotations

from typing import Any

import numpy as np

from kvgraph.compiler.kernels import inlined, kernel, prefetch

_AHEAD = 24  # lookups that are prefetched
_GROUPED, _REGIONS = 1 << 18, 128


@inlined
def _hash(vertex: int) -> Any:
    bits = np.uint64(vertex)
    bits = (bits ^ (bits >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9)
    return bits >> np.uint64(32)


@kernel
def rehash(old: np.ndarray, table: np.ndarray) -> None:
    mask = np.uint64(len(table) - 1)
    for entry in range(len(old)):
        if old[entry, 1]:
            slot = _hash(old[entry, 0]) & mask
            while table[slot, 1]:
                slot = (slot + np.uint64(1)) & mask
            table[slot, 0], table[slot, 1] = old[entry, 0], old[entry, 1]


@kernel
def encode(ids: np.ndarray, table: np.ndarray, count: int, codes: np.ndarray) -> int:
    """Look each id up, giving new ones the next codes. The table must have room for all of them.

    Lookups are first grouped by region of the table, since a random one also misses the page tables' cache.
    """
    mask, shift = np.uint64(len(table) - 1), np.uint64(0)
    while mask >> shift >= _REGIONS:
        shift += np.uint64(1)
    lookups = np.empty((min(len(ids), _GROUPED), 2), np.int64)  # the id; the slot and the position
    for first in range(0, len(ids), _GROUPED):
        size, starts = min(_GROUPED, len(ids) - first), np.empty(_REGIONS + 1, np.int64)
        starts[:] = 0
        for position in range(first, first + size):
            codes[np.uint64(position)] = slot = _hash(ids[np.uint64(position)]) & mask
            starts[(slot >> shift) + np.uint64(1)] += 1
        for region in range(_REGIONS):
            starts[region + 1] += starts[region]
        for position in range(first, first + size):
            slot = np.uint64(codes[np.uint64(position)])
            place = np.uint64(starts[slot >> shift])
            starts[slot >> shift] += 1
            lookups[place, 0], lookups[place, 1] = ids[np.uint64(position)], np.int64(slot) << 32 | position
        for turn in range(size):
            if turn + _AHEAD < size:
                prefetch(np.int64(table.ctypes.data) + (lookups[np.uint64(turn + _AHEAD), 1] >> 32) * 16)
            vertex, slot = lookups[turn, 0], np.uint64(lookups[turn, 1] >> 32)
            while table[slot, 0] != vertex and table[slot, 1]:
                slot = (slot + np.uint64(1)) & mask
            if not table[slot, 1]:
                count += 1
                table[slot, 0], table[slot, 1] = vertex, count
            codes[np.uint32(lookups[turn, 1])] = table[slot, 1] - 1
    return count


@kernel
def collect(table: np.ndarray, ids: np.ndarray) -> None:
    """Put each id at its code + 1."""
    for slot in range(len(table)):
        ids[table[slot, 1]] = table[slot, 0]
