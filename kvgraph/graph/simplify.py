"""Simplify: keep one edge of all that have the same ends.

Where only the neighbours matter, each vertex's go through a hash table that is small enough to stay in cache,
so nothing but the reversal has to sort. Where attributes are merged, each edge is shuffled to its own pair of
ends, and the store does the sorting.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from kvgraph.arrays.arrow import packed
from kvgraph.arrays.items import Batch
from kvgraph.compiler.kernels import kernel
from kvgraph.graph.adjacency import Adjacency
from kvgraph.graph.build.loading import both_ways
from kvgraph.graph.contents import Contents
from kvgraph.graph.deriving import by_partition, spans, with_edges, write_edges
from kvgraph.graph.edges import TARGET, EdgeBlock, EdgeColumns, EdgePartition, EdgeWriter, masked
from kvgraph.runtime.context import ExecutionContext
from kvgraph.runtime.shuffle import ShuffleWriter, by_destination, shuffle

#: The edge attribute that is 1 where the graph has edges both ways.
MUTUAL = "mutual"
#: A table of 2^14 entries fits in a core's first cache. Up to that size, it is kept nearly empty.
_ROOMY_BITS = 14
#: A pair of ends is one number: the source, shifted by this much, and the target.
TARGET_BITS = 31


class EdgeMerge(NamedTuple):
    """What becomes of repeated edges' attributes."""

    #: The merged edges' attributes, and a function that makes them from the old ones, as records by pair.
    attributes: dict[str, np.dtype[Any]]
    fold: Callable[[Batch], EdgeColumns]
    #: Whether to point every directed edge from its smaller end to its larger first.
    order: bool = False


def simplify(
    ctx: ExecutionContext,
    graph: Contents,
    *,
    directed: bool = False,
    mutual: bool = False,
    merge: EdgeMerge | None = None,
) -> Contents:
    """Return the same vertices with no repeated edge, and without direction unless `directed`.

    Without `merge`, loops and all attributes go, a vertex has its neighbours in order of their first edges,
    and `mutual` adds the attribute MUTUAL. With it, loops stay and the neighbours ascend.
    """
    return _by_sorting(ctx, graph, directed, merge) if merge else _by_hashing(ctx, graph, directed, mutual)


def _by_sorting(ctx: ExecutionContext, graph: Contents, directed: bool, merge: EdgeMerge) -> Contents:
    """Shuffle each edge under its pair of ends, and fold the edges that the store then groups."""
    partitioning = graph.partitioning.for_edges_with(merge.attributes.values())
    old = graph.edges.attributes

    def send(partition: int, out: ShuffleWriter) -> None:
        for local, columns in graph.edges.partitions[partition].batches():
            sources = local + partitioning.start(partition)
            targets = columns[TARGET]
            if merge.order and graph.directed and directed:
                sources, columns[TARGET] = np.minimum(sources, targets), np.maximum(sources, targets)
            elif graph.directed and not directed:
                sources, columns = both_ways(sources, columns)
            elif directed and not graph.directed:
                sources, columns = masked(sources, columns, sources <= targets)
            pairs = sources.astype(np.int64) << TARGET_BITS | columns[TARGET]
            rows = packed({name: columns[name] for name in old}) if old else np.zeros(len(pairs), np.uint8)
            for home, which in by_destination(sources >> partitioning.bits):
                out.add(home, pairs[which], rows[which], copy=False)

    def merged(partition: int) -> Iterator[EdgeBlock]:
        for batch in repeats.batches(partition, whole=True):
            local = (batch.ids >> TARGET_BITS) - partitioning.start(partition)
            targets = batch.ids & ((1 << TARGET_BITS) - 1)
            yield local, merge.fold(batch) | {TARGET: targets.astype(np.int32)}

    repeats = shuffle(ctx, partitioning, list(old.items()) or np.uint8, send)
    partitions = repeats.each(lambda p: write_edges(ctx, partitioning, p, merge.attributes, merged(p)))
    return with_edges(ctx, graph, Adjacency.of(ctx, partitioning, merge.attributes, partitions), directed)


def _by_hashing(ctx: ExecutionContext, graph: Contents, directed: bool, mutual: bool) -> Contents:
    """Pass each vertex's out-edges, and its in-edges too if direction is dropped, through a hash table."""
    partitioning = graph.partitioning
    attributes: dict[str, np.dtype[Any]] = {MUTUAL: np.dtype(np.uint8)} if mutual else {}
    sides = [dict(graph.edges.partitions)]
    if graph.directed and not directed:
        sides.append(dict((graph.edges.flipped or _bare(graph.edges).reverse(ctx)).partitions))

    def distinct(partition: int) -> EdgePartition:
        writer = EdgeWriter(ctx.allocator, partitioning, partition, attributes)
        own = [side.pop(partition) for side in sides]
        offsets = np.zeros((2, partitioning.size(partition) + 1), np.int64)
        offsets[: len(own)] = [edges.offsets for edges in own]
        for first, stop in spans(offsets.sum(axis=0), partitioning.edge_bits):
            index = partitioning.start(partition) + first
            bounds = offsets[:, first : stop + 1]
            writer.append(_neighbors(ctx, graph, own, index, bounds, writer.degrees[first:stop]))
        return writer.finish()

    edges = Adjacency.of(ctx, partitioning, attributes, by_partition(ctx, partitioning, distinct))
    count = edges.count if directed else edges.count // 2
    return replace(graph, attributes={}, edges=edges, num_edges=count, directed=directed)


def _neighbors(
    ctx: ExecutionContext,
    graph: Contents,
    sides: list[EdgePartition],
    index: int,
    bounds: np.ndarray,
    degrees: np.ndarray,
) -> EdgeColumns:
    """Return the distinct neighbours of the vertices from `index` on, whose edges are within `bounds`."""
    count = int((bounds[:, -1] - bounds[:, 0]).sum())
    what = "a block of edges"
    buckets = 1 << _table_bits(count)
    word = np.dtype(np.int32)
    if count > 1 << graph.partitioning.edge_bits:
        what = f"the {count:,} edges of vertex {graph.id_at(index)!r}, with a table of them,"
        ctx.options.require((buckets + 2 * count) * word.itemsize + count, what)
    lists = [np.empty(0, word)] * 2
    for side, edges in enumerate(sides):
        start = int(bounds[side, 0])
        stop = int(bounds[side, -1])
        if start < stop:
            base, targets = edges.covering(TARGET, start, stop, ctx.budget, what)
            lists[side] = targets[start - base : stop - base]
    table = ctx.budget.allocate(buckets, word, what)
    table[:] = -1
    out = ctx.budget.allocate(count, word, what)
    both = np.zeros(count, np.uint8)
    count = _distinct(index, bounds - bounds[:, :1], *lists, table, out, both, degrees)
    return {TARGET: out[:count], MUTUAL: both[:count]}


def _bare(edges: Adjacency) -> Adjacency:
    """Return the edges without attributes, as a new object, so that the graph keeps no reversal of them."""
    partitions = {
        p: replace(own, columns={TARGET: own.columns[TARGET]}) for p, own in edges.partitions.items()
    }
    return Adjacency(edges.partitioning, {}, partitions, edges.count)


@kernel
def _table_bits(count: int) -> int:
    """Return the bits of a hash table for `count` neighbours: 16 buckets each while it is small, then 2."""
    bits = 4
    while 1 << bits < (count * 16 if bits < _ROOMY_BITS else count * 2):
        bits += 1
    return bits


@kernel
def _distinct(
    index: int,
    bounds: np.ndarray,
    outgoing: np.ndarray,
    incoming: np.ndarray,
    table: np.ndarray,
    out: np.ndarray,
    both: np.ndarray,
    degrees: np.ndarray,
) -> int:
    """Write each vertex's distinct neighbours to `out`, and return how many there are in all.

    The table holds positions in `out`. Those of earlier vertices count as empty, so none is cleared.
    """
    count = 0
    for vertex in range(len(degrees)):
        first = last_outgoing = count
        bits = _table_bits(
            bounds[0, vertex + 1] - bounds[0, vertex] + bounds[1, vertex + 1] - bounds[1, vertex]
        )
        for side, targets in enumerate((outgoing, incoming)):
            for edge in range(bounds[side, vertex], bounds[side, vertex + 1]):
                neighbor = targets[np.uint64(edge)]
                bucket = np.uint64(neighbor) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(64 - bits)
                while table[bucket] >= first and out[np.uint64(table[bucket])] != neighbor:
                    bucket = (bucket + np.uint64(1)) & np.uint64((1 << bits) - 1)
                if table[bucket] >= first:
                    both[np.uint64(table[bucket])] |= table[bucket] < last_outgoing
                elif neighbor != index + vertex:
                    table[bucket] = count
                    out[np.uint64(count)] = neighbor
                    count += 1
            last_outgoing = count
        degrees[vertex] = count - first
    return count
