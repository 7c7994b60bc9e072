"""The method of `gather` that replicates vertices' values to the edges that point at them.

An edge is stored with its source, so only its target's values have to travel. The routing tables of
the reversed edges list, for each edge partition, the vertices that are a target there. A value crosses
once to each of those partitions, however many edges want it, as in GraphX (Gonzalez et al., OSDI 2014).
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from kvgraph.arrays.items import ItemType
from kvgraph.compiler.kernels import kernel, raw_rows
from kvgraph.graph.columns import VertexColumn
from kvgraph.graph.contents import Contents
from kvgraph.graph.edges import TARGET
from kvgraph.runtime.buffers import append
from kvgraph.runtime.context import ExecutionContext
from kvgraph.runtime.shuffle import ShuffleWriter, shuffle
from kvgraph.storage.workspace import Use

#: The bytes that an edge takes, beside its value, while it waits for it.
_WAITING_BYTES = 12
#: A waiting edge is one word, whose low bits hold its target's local index.
_PLACE_BITS = 16


class ReplicatedVertexView:
    """Replicates `values_of(partition)`, or only the values that `wanted` marks."""

    def __init__(
        self,
        ctx: ExecutionContext,
        graph: Contents,
        dtype: Any,
        values_of: Callable[[int], np.ndarray],
        wanted: VertexColumn | None = None,
    ) -> None:
        self._ctx = ctx
        self._graph = graph
        self._kind = ItemType.parse(dtype)
        partitioning = graph.partitioning
        routes = graph.in_edges(ctx).routing(ctx)
        ctx.limit_threads(3 * self._kind.dtype.itemsize << partitioning.edge_bits)

        def send(partition: int, out: ShuffleWriter) -> None:
            marks = wanted.get(partition) if wanted else np.ones(partitioning.size(partition), bool)
            marks = marks.astype(bool, copy=False)
            if not marks.any():
                return
            rows = raw_rows(self._kind.column(values_of(partition)))
            start = partitioning.start(partition)
            with out.buffers.calls():
                for block in routes[partition].outgoing:
                    _replicate(out.buffers.address, *block.get(), start, marks, rows)

        self._store = shuffle(ctx, partitioning, self._kind, send, id_type=np.uint32).store

    def reached(self, partition: int) -> bool:
        """Was anything sent to this edge partition?"""
        return self._store.count(partition) > 0

    def take(self, partition: int, numbers: Sequence[int] | None = None) -> Iterator[np.ndarray]:
        """Yield the targets' values for each of a partition's blocks, or for some. Those not sent are zeros.

        A partition can be taken once. The arrays are views: copy what is to be kept.
        """
        edges = self._graph.edges.partitions[partition]
        numbers = range(edges.blocks) if numbers is None else numbers
        with self._ctx.budget.reserve(Use.GATHER) as room:
            edges_at_once = room.size // (_WAITING_BYTES + self._kind.dtype.itemsize)
            step = max(edges_at_once >> edges.edge_bits, 1)
            for start in range(0, len(numbers), step):
                blocks = [edges.block(TARGET, number) for number in numbers[start : start + step]]
                ends = np.cumsum([len(block) for block in blocks])
                yield from np.split(self._values(partition, blocks, int(ends[-1])), ends[:-1])
        self._store.clear(partition)

    def _values(self, partition: int, blocks: list[np.ndarray], count: int) -> np.ndarray:
        """Return the values at the `count` targets in some blocks.

        The edges are grouped by their targets' partitions, so that each one's values serve them in cache.
        """
        partitioning = self._graph.partitioning
        dtype = self._kind.dtype
        # The counts stand two places on. Their sums are then cursors one place on, which end as the bounds.
        bounds = np.zeros(partitioning.partitions + 2, np.int64)
        for targets in blocks:
            _count_by_partition(targets, partitioning.bits, bounds[2:])
        bounds = np.cumsum(bounds)
        waiting = np.empty(count, np.int64)
        done = 0
        for targets in blocks:
            _group_by_partition(targets, partitioning.bits, done, bounds[1:], waiting)
            done += len(targets)
        values = np.zeros(count, dtype)
        staged = self._ctx.budget.allocate(1 << partitioning.bits, dtype, "a partition's replicated values")
        homes = np.full(1 << partitioning.bits, -1, np.int32)
        home = 0
        join = _Join(partitioning.bits, bounds, waiting, homes, raw_rows(staged), raw_rows(values))
        for indexes, received in self._store.scan(partition):
            home = _stage(indexes, raw_rows(received), home, join)
        _serve(home, join)
        return values


class _Join(NamedTuple):
    """Edges that wait for their targets' values, and the values of one partition of targets, their home."""

    bits: int
    bounds: np.ndarray  # where each home's edges start in `waiting`
    waiting: np.ndarray
    homes: np.ndarray  # which home each item of `staged` is from
    staged: np.ndarray  # by local index
    values: np.ndarray  # by edge


@kernel
def _replicate(
    buffers: int, runs: np.ndarray, senders: np.ndarray, start: int, wanted: np.ndarray, rows: np.ndarray
) -> None:
    position = 0
    for run in range(len(runs)):
        for sender in senders[position : position + runs[run, 1]]:
            if wanted[sender]:
                row = rows[sender]
                append(buffers, np.int64(runs[run, 0]), start + sender, np.uint32, row)[0] = row
        position += runs[run, 1]


@kernel
def _count_by_partition(targets: np.ndarray, bits: int, counts: np.ndarray) -> None:
    for edge in range(len(targets)):
        counts[np.uint64(targets[edge] >> bits)] += 1


@kernel
def _group_by_partition(
    targets: np.ndarray, bits: int, first: int, cursors: np.ndarray, waiting: np.ndarray
) -> None:
    """Each edge waits as its position and its target's local index, in one word."""
    for edge in range(len(targets)):
        home = np.uint64(targets[edge] >> bits)
        waiting[np.uint64(cursors[home])] = (first + edge) << _PLACE_BITS | targets[edge] & ((1 << bits) - 1)
        cursors[home] += 1


@kernel
def _stage(indexes: np.ndarray, rows: np.ndarray, home: int, join: _Join) -> int:
    """Spread values out by local index. When the next partition's begin, serve the last one's edges."""
    bits, _, _, homes, staged, _ = join
    for position in range(len(indexes)):
        index = np.intp(indexes[position])
        if index >> bits != home:
            _serve(home, join)
            home = int(index >> bits)
        local = np.uint64(index & ((1 << bits) - 1))
        staged[local] = rows[position]
        homes[local] = home
    return home


@kernel
def _serve(home: int, join: _Join) -> None:
    _, bounds, waiting, homes, staged, values = join
    for word in waiting[bounds[home] : bounds[home + 1]]:
        local = np.uint64(word & ((1 << _PLACE_BITS) - 1))
        if homes[local] == home:
            values[np.uint64(word >> _PLACE_BITS)] = staged[local]
