"""The simple undirected graph under a graph: no direction, no loops, no repeats.

Cores, triangles and clustering are defined on it. Each vertex's out- and in-neighbours go through a hash
table that is small enough to stay in cache, so nothing but the reversal has to sort.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from kvgraph.compiler.kernels import kernel
from kvgraph.graph.adjacency import Adjacency
from kvgraph.graph.contents import Contents
from kvgraph.graph.deriving import by_partition, spans
from kvgraph.graph.edges import TARGET, EdgeColumns, EdgePartition, EdgeWriter
from kvgraph.runtime.context import ExecutionContext

#: The edge attribute that is 1 where the graph has edges both ways.
MUTUAL = "mutual"
#: A table of 2^14 entries fits in a core's first cache. Up to that size, it is kept nearly empty.
_ROOMY_BITS = 14


def simple_graph(ctx: ExecutionContext, graph: Contents, mutual: bool = False) -> Contents:
    """The same vertices, without attributes, each with its distinct neighbours but for itself."""
    partitioning = graph.partitioning
    attributes: dict[str, np.dtype[Any]] = {MUTUAL: np.dtype(np.uint8)} if mutual else {}
    sides = [dict(graph.edges.partitions)]
    if graph.directed:
        sides.append(dict((graph.edges.flipped or _bare(graph.edges).reverse(ctx)).partitions))

    def simplify(partition: int) -> EdgePartition:
        writer = EdgeWriter(ctx.allocator, partitioning, partition, attributes)
        own = [side.pop(partition) for side in sides]
        offsets = np.zeros((2, partitioning.size(partition) + 1), np.int64)
        offsets[: len(own)] = [edges.offsets for edges in own]
        for first, stop in spans(offsets.sum(axis=0), partitioning.edge_bits):
            index, bounds = partitioning.start(partition) + first, offsets[:, first : stop + 1]
            writer.append(_neighbors(ctx, graph, own, index, bounds, writer.degrees[first:stop]))
        return writer.finish()

    edges = Adjacency.of(ctx, partitioning, attributes, by_partition(ctx, partitioning, simplify))
    return replace(graph, attributes={}, edges=edges, num_edges=edges.count // 2, directed=False)


def _neighbors(
    ctx: ExecutionContext,
    graph: Contents,
    sides: list[EdgePartition],
    index: int,
    bounds: np.ndarray,
    degrees: np.ndarray,
) -> EdgeColumns:
    """The distinct neighbours of the vertices from `index` on, whose edges are within `bounds`."""
    count, what = int((bounds[:, -1] - bounds[:, 0]).sum()), "a block of edges"
    slots, word = 1 << _table_bits(count), np.dtype(np.int32)
    if count > 1 << graph.partitioning.edge_bits:
        what = f"the {count:,} edges of vertex {graph.id_at(index)!r}, with a table of them,"
        ctx.options.require((slots + 2 * count) * word.itemsize + count, what)
    lists = [np.empty(0, word)] * 2
    for side, edges in enumerate(sides):
        if (start := int(bounds[side, 0])) < (stop := int(bounds[side, -1])):
            base, targets = edges.covering(TARGET, start, stop, ctx.budget, what)
            lists[side] = targets[start - base : stop - base]
    table, out = (ctx.budget.allocate(length, word, what) for length in (slots, count))
    table[:], both = -1, np.zeros(count, np.uint8)
    count = _distinct(index, bounds - bounds[:, :1], *lists, table, out, both, degrees)
    return {TARGET: out[:count], MUTUAL: both[:count]}


def _bare(edges: Adjacency) -> Adjacency:
    """Without attributes, and with no tie to the graph: what is derived from it goes when it does."""
    partitions = {
        p: replace(own, columns={TARGET: own.columns[TARGET]}) for p, own in edges.partitions.items()
    }
    return Adjacency(edges.partitioning, {}, partitions, edges.count)


@kernel
def _table_bits(count: int) -> int:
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
    """The table holds positions in `out`. Those of earlier vertices count as empty, so none is cleared."""
    count = 0
    for vertex in range(len(degrees)):
        first = last_outgoing = count
        bits = _table_bits(
            bounds[0, vertex + 1] - bounds[0, vertex] + bounds[1, vertex + 1] - bounds[1, vertex]
        )
        for side, targets in enumerate((outgoing, incoming)):
            for edge in range(bounds[side, vertex], bounds[side, vertex + 1]):
                neighbor = targets[np.uint64(edge)]
                slot = np.uint64(neighbor) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(64 - bits)
                while table[slot] >= first and out[np.uint64(table[slot])] != neighbor:
                    slot = (slot + np.uint64(1)) & np.uint64((1 << bits) - 1)
                if table[slot] >= first:
                    both[np.uint64(table[slot])] |= table[slot] < last_outgoing
                elif neighbor != index + vertex:
                    table[slot], out[np.uint64(count)] = count, neighbor
                    count += 1
            last_outgoing = count
        degrees[vertex] = count - first
    return count
