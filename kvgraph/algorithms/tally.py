"""Sums of weights by key, for one short list after another, in a hash table that is never cleared."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

import kvgraph as kg

#: A table of 2^12 slots fits in a core's first cache. Up to that size, it is kept nearly empty.
_ROOMY_BITS = 12
#: The most memory that an item of a list takes, with its share of a tally and the copies around that.
EDGE_BYTES = 72


class Tally(NamedTuple):
    #: Rows of a key and a ticket. Each distinct key of each list takes the next ticket, so a row with that of
    #: an earlier list is empty.
    table: np.ndarray
    #: For each distinct key of the latest list: one of its positions, and the sum.
    positions: np.ndarray
    sums: np.ndarray


def new_tally(steps: kg.Dataflow, offsets: np.ndarray) -> Tally:
    """Return a tally for the lists between some offsets."""
    longest = int(np.diff(offsets).max())
    slots, what = 1 << _table_bits(longest), f"a table of the {longest:,} edges of one vertex or cluster"
    steps.require(longest * EDGE_BYTES, what)
    table = steps.allocate(slots, (np.int32, 2), what)
    table[:] = -1
    return Tally(table, steps.allocate(longest, np.int32, what), steps.allocate(longest, np.float64, what))


def _table_bits(count: int) -> int:
    bits = 5
    while 1 << bits < (count * 16 if bits < _ROOMY_BITS else count * 2):
        bits += 1
    return bits


def add_up(tally: Tally, keys: np.ndarray, weights: np.ndarray, tickets: int) -> int:
    """In a kernel, sum a list's weights by key, in order. Return the number of distinct keys.

    `tickets` is the total of those numbers for the lists so far.
    """
    table, positions, sums = tally
    bits, count = _table_bits(len(keys)), 0
    for position in range(len(keys)):
        key = np.int32(keys[position])
        slot = np.uint64((key * 0x9E3779B1 & 0xFFFFFFFF) >> (32 - bits))
        while (table[slot, 1] >= tickets) & (table[slot, 0] != key):
            slot = (slot + np.uint64(1)) & np.uint64((1 << bits) - 1)
        new = table[slot, 1] < tickets
        item = np.uint64(count if new else table[slot, 1] - tickets)
        sums[np.uint64(count)] = 0.0  # it is either this key's, or unused: no branch to mispredict
        table[slot, 0], table[slot, 1], positions[item] = key, tickets + np.int64(item), position
        sums[item] += weights[position]
        count += new
    return count
