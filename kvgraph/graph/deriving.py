"""Helpers for making one graph from another, a partition at a time."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from kvgraph.arrays.items import Column, ItemType
from kvgraph.errors import InputError
from kvgraph.graph.adjacency import Adjacency
from kvgraph.graph.columns import VertexColumn
from kvgraph.graph.contents import Contents
from kvgraph.graph.edges import EdgeColumns, EdgePartition, EdgeWriter, masked
from kvgraph.graph.graph import Graph
from kvgraph.graph.partitioning import Partitioning
from kvgraph.options import RunOptions
from kvgraph.runtime.context import ExecutionContext

T = TypeVar("T")


def context_for(graph: Graph, options: RunOptions) -> ExecutionContext:
    if not isinstance(graph, Graph):
        raise InputError(f"expected a Graph, not {type(graph).__name__}: make one with kg.read")
    return graph.context(**options)


def derived(parent: Graph, ctx: ExecutionContext, contents: Contents) -> Graph:
    """Return a graph that inherits the call's options, except those that belong to a single run."""
    own = parent.options
    options = replace(
        ctx.options, checkpoint=own.checkpoint, max_supersteps=own.max_supersteps, keep=own.keep
    )
    return Graph(contents, options)


def by_partition(ctx: ExecutionContext, partitioning: Partitioning, make: Callable[[int], T]) -> dict[int, T]:
    """Return `make(partition)` for each of this worker's partitions, computed on threads."""
    return ctx.threads.by_item(partitioning.owned_by(ctx.comm.rank), make)


def for_all(ctx: ExecutionContext, found: dict[int, T]) -> list[T]:
    """All-gather an item for each partition, and return them in the partitions' order."""
    merged = dict(ctx.comm.concatenate(list(found.items())))
    return [merged[partition] for partition in sorted(merged)]


def make_column(
    ctx: ExecutionContext, partitioning: Partitioning, kind: Any, items_of: Callable[[int], Column]
) -> VertexColumn:
    """Return a vertex column of a NumPy dtype, from each partition's items."""
    column = VertexColumn(ItemType.parse(kind), {})
    by_partition(ctx, partitioning, lambda p: column.put(ctx.allocator, p, column.kind.column(items_of(p))))
    return column


def write_column(
    ctx: ExecutionContext, partitioning: Partitioning, kind: Any, pieces_of: Callable[[int], Iterable[Any]]
) -> VertexColumn:
    """Return a column of an item type or an Arrow type, from the pieces of each partition's items."""
    column = VertexColumn(kind, {})
    by_partition(ctx, partitioning, lambda p: column.write(ctx.allocator, p, pieces_of(p)))
    return column


def write_edges(
    ctx: ExecutionContext,
    partitioning: Partitioning,
    partition: int,
    attributes: Iterable[str],
    batches: Iterable[tuple[np.ndarray, EdgeColumns]],
) -> EdgePartition:
    """Return an edge partition, from batches of ascending local sources with their columns."""
    writer = EdgeWriter(ctx.allocator, partitioning, partition, attributes)
    for sources, columns in batches:
        writer.add(sources, columns)
    return writer.finish()


def filter_edges(
    ctx: ExecutionContext, edges: Adjacency, masks_of: Callable[[int], Iterable[np.ndarray]]
) -> Adjacency:
    """Keep the edges that a mask for each block marks. A partition that loses none is shared."""
    partitioning = edges.partitioning

    def keep(partition: int) -> EdgePartition:
        own = edges.partitions[partition]
        masks = iter(masks_of(partition))
        for number, mask in enumerate(masks):
            if not mask.all():  # the first block to lose an edge: start over, and write them all
                earlier = [np.ones(1 << own.edge_bits, bool)] * number
                every = itertools.chain(earlier, [mask], masks)
                kept = (masked(*block, marks) for block, marks in zip(own.batches(), every, strict=True))
                return write_edges(ctx, partitioning, partition, edges.attributes, kept)
        return own

    kept = Adjacency.of(ctx, partitioning, edges.attributes, by_partition(ctx, partitioning, keep))
    return edges if kept.count == edges.count else kept


def with_edges(ctx: ExecutionContext, graph: Contents, edges: Adjacency, directed: bool) -> Contents:
    """Return the graph with other edges, counted as a user does: an undirected one once."""
    count = edges.count
    start = edges.partitioning.start
    if not directed:  # each is stored twice, unless it is a loop
        loops = by_partition(ctx, edges.partitioning, lambda p: edges.partitions[p].loops(start(p)))
        count = (count + sum(for_all(ctx, loops))) // 2
    return replace(graph, edges=edges, directed=directed, num_edges=count)


def with_an_edge(ctx: ExecutionContext, graph: Contents) -> VertexColumn:
    """Mark the vertices that are an end of some edge."""
    routes = graph.edges.routing(ctx) if graph.directed else None

    def marks(partition: int) -> np.ndarray:
        degrees = np.diff(graph.edges.partitions[partition].offsets)
        if routes is not None:
            degrees += routes[partition].in_degrees(len(degrees))
        return degrees > 0

    return make_column(ctx, graph.partitioning, bool, marks)


def spans(offsets: np.ndarray, edge_bits: int) -> Iterator[tuple[int, int]]:
    """Cut the local vertices into ranges with about a block of edges each, or with one hub's."""
    first = 0
    size = len(offsets) - 1
    while first < size:
        end = ((int(offsets[first]) >> edge_bits) + 1) << edge_bits
        stop = max(int(offsets.searchsorted(end, "right")) - 1, first + 1)
        yield first, stop
        first = stop
