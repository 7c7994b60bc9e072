"""How a graph's vertices are cut into partitions. That depends on the graph alone."""

from __future__ import annotations

import bisect
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from kvgraph.arrays.cutting import BLOCK_BYTES
from kvgraph.errors import InputError

#: Indexes are int32.
MAX_VERTICES = (1 << 31) - 1
#: A partition's float64 values fit in a core's cache, and its local indexes leave one bit of 16 free.
MAX_BITS = 15
#: Edges are stored in blocks of 2^17, and a vertex column in one for each partition, unless that makes
#: them larger than BLOCK_BYTES.
EDGE_BITS = 17
#: About how many partitions a graph of middling size is cut into, to share among threads.
_WANTED_PARTITIONS = 16
#: The bits of a small graph's partitions. Shorter ones would not repay the cost of handling each.
_USUAL_LEAST_BITS = 12
#: A dense graph's partitions are halved until they have no more edges than this, on average.
_MOST_EDGES = 1 << 22
#: The bits at which that halving stops.
_LEAST_BITS = 6


def check_vertex_count(count: int) -> None:
    if count > MAX_VERTICES:
        raise InputError(
            f"a graph can have at most {MAX_VERTICES:,} vertices, and this one has {count:,} or more"
        )


def edge_bytes(dtypes: Iterable[Any]) -> int:
    """Return the size of an edge with attributes of these types, and its target."""
    return 4 + sum(dtype.itemsize for dtype in dtypes)


@dataclass(frozen=True)
class Partitioning:
    """Partition `p` has the indexes whose high bits, all but the lowest `bits`, are `p`."""

    num_vertices: int
    bits: int
    edge_bits: int
    #: The rank of the worker that holds each partition.
    owners: tuple[int, ...]

    @classmethod
    def choose(cls, num_vertices: int, num_edges: int, workers: int) -> Partitioning:
        """Return partitions as large as they may be, but enough of them to keep threads busy."""
        check_vertex_count(num_vertices)
        bits = (num_vertices // _WANTED_PARTITIONS).bit_length()
        bits = min(max(bits, _USUAL_LEAST_BITS), MAX_BITS)
        while bits > _LEAST_BITS and num_edges * (1 << bits) > num_vertices * _MOST_EDGES:
            bits -= 1
        return cls.spread(num_vertices, bits, EDGE_BITS, workers)

    @classmethod
    def spread(cls, num_vertices: int, bits: int, edge_bits: int, workers: int) -> Partitioning:
        """Give each worker an equal range of partitions."""
        count = -(-num_vertices >> bits)
        return cls(num_vertices, bits, edge_bits, tuple(p * workers // count for p in range(count)))

    def grown(self, num_vertices: int, workers: int) -> Partitioning:
        """Return this partitioning with more vertices. The workers take the new partitions in turn."""
        check_vertex_count(num_vertices)
        more = tuple(p % workers for p in range(self.partitions, -(-num_vertices >> self.bits)))
        return Partitioning(num_vertices, self.bits, self.edge_bits, self.owners + more)

    def for_edges_with(self, dtypes: Iterable[Any]) -> Partitioning:
        """Return a copy with shorter blocks, if attributes of these types would make them large."""
        fitting = BLOCK_BYTES // edge_bytes(dtypes)
        return replace(self, edge_bits=min(self.edge_bits, max(fitting.bit_length() - 1, 0)))

    @property
    def partitions(self) -> int:
        return len(self.owners)

    def start(self, partition: int) -> int:
        """Return the index of a partition's first vertex."""
        return partition << self.bits

    def size(self, partition: int) -> int:
        return min(1 << self.bits, self.num_vertices - self.start(partition))

    def owner(self, partition: int) -> int:
        return self.owners[partition]

    def owned_by(self, rank: int) -> list[int]:
        return [partition for partition, owner in enumerate(self.owners) if owner == rank]

    def group(self, partition: int) -> int:
        """Return a number that one worker's consecutive partitions share, for `WorkerThreads.run`."""
        return bisect.bisect_right(self._handovers, partition)

    @cached_property
    def _handovers(self) -> list[int]:
        return [p for p in range(1, self.partitions) if self.owners[p] != self.owners[p - 1]]


def checked_indexes(given: Any, partitioning: Partitioning, name: str) -> np.ndarray:
    """Return a caller's indexes, ascending and without repeats."""
    indexes = np.unique(given)
    count = partitioning.num_vertices
    if len(indexes) and (indexes.dtype.kind not in "iu" or indexes[0] < 0 or indexes[-1] >= count):
        raise InputError(f"{name} takes vertices' indexes, from 0 to {count - 1}")
    return indexes.astype(np.int64)
