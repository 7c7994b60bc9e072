"""A hash table for kernels, which numbers integer keys and sums a weight for each.

Each distinct key gets the next *place*: 0, 1, 2 and so on. `keys` and `sums` are plain arrays by place, so a
kernel reads them in the order in which the keys first came.

The buckets hold *tickets*. A key's ticket is its place plus the ticket of place 0. To clear the table, that
first ticket is raised past all in use, and then every bucket counts as empty without being touched.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from kvgraph.compiler.kernels import inlined
from kvgraph.engine.dataflow import Dataflow

# The items of `Tally.state`.
_SIZE = 0
_FIRST_TICKET = 1
# A key's bucket is the key times the multiplier, modulo 2^64, shifted right.
_MULTIPLIER = 2
_SHIFT = 3
#: Up to 2^12 buckets fit in a core's first cache. They are kept nearly empty, so that keys seldom collide.
_ROOMY_BITS = 12
#: The largest ticket that a bucket can hold.
_LAST_TICKET = (1 << 32) - 1
#: 2^64 over the golden ratio. The top bits of its multiples spread consecutive keys evenly (Knuth, 6.4).
_GOLDEN = 0x9E3779B97F4A7C15 - (1 << 64)  # as an int64


class Tally(NamedTuple):
    """The first `tally_size(tally)` items of `keys` and `sums` are in use. The other arrays are private."""

    keys: np.ndarray
    sums: np.ndarray
    buckets: np.ndarray
    state: np.ndarray


def new_tally(capacity: int) -> Tally:
    """Return an empty tally for up to `capacity` distinct keys. It works in a kernel too."""
    keys = np.empty(capacity + 1, np.int64)
    sums = np.empty(capacity + 1, np.float64)
    buckets = np.zeros(1 << _bits_for(capacity), np.uint32)
    return _empty_tally(keys, sums, buckets)


def new_index_tally(capacity: int, num_vertices: int) -> Tally:
    """Return an empty tally whose keys must be indexes of a graph. It is smaller, so more of it is in cache.

    If the graph has fewer vertices than the tally would have buckets, each gets its own and none collide.
    """
    capacity = min(capacity, num_vertices)
    keys = np.empty(capacity + 1, np.int32)
    sums = np.empty(capacity + 1, np.float64)
    buckets = np.zeros(min(1 << _bits_for(capacity), num_vertices), np.uint32)
    return _empty_tally(keys, sums, buckets)


def allocate_tally(steps: Dataflow, capacity: int, what: str) -> Tally:
    """Return `new_tally(capacity)` within the budget of a step. `what` names it in an error."""
    keys = steps.allocate(capacity + 1, np.int64, what)
    sums = steps.allocate(capacity + 1, np.float64, what)
    buckets = steps.allocate(1 << _bits_for(capacity), np.uint32, what)
    buckets[:] = 0
    return _empty_tally(keys, sums, buckets)


def clear_tally(tally: Tally, capacity: int) -> None:
    """In a kernel, forget all keys. Up to `capacity` may follow, which is at most what it was made for.

    A small capacity keeps the buckets of a large tally in cache.
    """
    first_ticket = tally.state[_FIRST_TICKET] + tally.state[_SIZE]
    if first_ticket + capacity > _LAST_TICKET:
        tally.buckets[:] = 0
        first_ticket = 1
    tally.state[_SIZE] = 0
    tally.state[_FIRST_TICKET] = first_ticket
    bits = _bits_for(capacity)
    if 1 << bits <= len(tally.buckets):
        tally.state[_MULTIPLIER] = _GOLDEN
        tally.state[_SHIFT] = 64 - bits
    else:  # `new_index_tally` has made a bucket for each index
        tally.state[_MULTIPLIER] = 1
        tally.state[_SHIFT] = 0


def tally_size(tally: Tally) -> int:
    """Return the number of distinct keys."""
    return tally.state[_SIZE]


def tally_add(tally: Tally, key: int, weight: float) -> int:
    """In a kernel, add a weight to a key's sum, and return the key's place. The capacity is not checked."""
    # Whether the key is new is hard to predict, so nothing here branches on it. The next free place is
    # prepared for the key in any case, and an empty bucket is read as leading there.
    size = np.uint64(tally_size(tally))
    tally.keys[size] = key
    tally.sums[size] = 0.0
    bucket = _first_bucket(tally, key)
    place = min(_place_in(tally, bucket), size)
    while tally.keys[place] != key:
        bucket = _next_bucket(tally, bucket)
        place = min(_place_in(tally, bucket), size)
    tally.buckets[bucket] = tally.state[_FIRST_TICKET] + np.int64(place)
    tally.state[_SIZE] += place == size
    tally.sums[place] += weight
    return np.int64(place)  # type: ignore[return-value]


def tally_enter(tally: Tally, key: int) -> int:
    """In a kernel, return a key's place, which is the next one if the key is new. It keeps no sum."""
    bucket, place = _find(tally, key)
    if place == tally_size(tally):
        tally.keys[place] = key
        tally.buckets[bucket] = tally.state[_FIRST_TICKET] + place
        tally.state[_SIZE] += 1
    return place


def tally_place(tally: Tally, key: int) -> int:
    """In a kernel, return a key's place, or `tally_size(tally)` if it has none."""
    _, place = _find(tally, key)
    return place


def tally_sum(tally: Tally, key: int) -> float:
    """In a kernel, return a key's sum, which is 0 for a key that was never added."""
    place = tally_place(tally, key)
    return tally.sums[np.uint64(place)] if place < tally_size(tally) else 0.0


def _find(tally: Tally, key: int) -> tuple[Any, Any]:
    """Return the bucket and the place that a key has, or would get."""
    size = tally_size(tally)
    bucket = _first_bucket(tally, key)
    while True:
        place = _place_in(tally, bucket)
        if place >= np.uint64(size):
            return bucket, size
        if tally.keys[place] == key:
            return bucket, np.int64(place)
        bucket = _next_bucket(tally, bucket)


def _first_bucket(tally: Tally, key: int) -> np.uint64:
    return np.uint64(key) * np.uint64(tally.state[_MULTIPLIER]) >> np.uint64(tally.state[_SHIFT])


def _next_bucket(tally: Tally, bucket: np.uint64) -> np.uint64:
    last = ~np.uint64(0) >> np.uint64(tally.state[_SHIFT])
    return (bucket + np.uint64(1)) & last


def _place_in(tally: Tally, bucket: np.uint64) -> np.uint64:
    """Return a bucket's place. That of an empty one is negative, and so huge as an unsigned number."""
    return np.uint64(tally.buckets[bucket] - tally.state[_FIRST_TICKET])


def _bits_for(capacity: int) -> int:
    """Return the logarithm of the number of buckets: 16 a key while they are few, and else at least 2."""
    bits = 5
    while bits < _ROOMY_BITS and 1 << bits < 16 * capacity:
        bits += 1
    while 1 << bits < 2 * capacity:
        bits += 1
    return bits


def _empty_tally(keys: np.ndarray, sums: np.ndarray, buckets: np.ndarray) -> Tally:
    """Return a tally of arrays with one spare place, and of buckets that are all 0."""
    tally = Tally(keys, sums, buckets, np.zeros(4, np.int64))
    tally.state[_FIRST_TICKET] = 1  # so that a bucket of 0 is empty
    clear_tally(tally, len(keys) - 1)
    return tally


# Not as decorators, which would hide the signatures from editors.
inlined(new_tally)
inlined(new_index_tally)
inlined(clear_tally)
inlined(tally_size)
inlined(tally_add)
inlined(tally_enter)
inlined(tally_place)
inlined(tally_sum)
inlined(_find)
inlined(_first_bucket)
inlined(_next_bucket)
inlined(_place_in)
inlined(_bits_for)
inlined(_empty_tally)
