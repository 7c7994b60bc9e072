"""Subgraphs, by a condition on the vertices, on the edges, or both."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from operator import itemgetter
from typing import Any, Unpack

import numpy as np

from kvgraph.arrays.cutting import joined
from kvgraph.errors import InputError
from kvgraph.graph.adjacency import Adjacency
from kvgraph.graph.attributes import move_columns
from kvgraph.graph.columns import VertexColumn
from kvgraph.graph.contents import Contents
from kvgraph.graph.deriving import (
    by_partition,
    context_for,
    count_edges,
    derived,
    for_all,
    make_column,
    with_edges,
    write_edges,
)
from kvgraph.graph.edges import TARGET, EdgeColumns, EdgePartition
from kvgraph.graph.graph import Graph
from kvgraph.graph.partitioning import Partitioning
from kvgraph.graph.replication import ReplicatedVertexView
from kvgraph.graph.weights import exact_weight_type
from kvgraph.operators.expressions import as_mask, evaluate, vertex_mask
from kvgraph.operators.triplets import EdgeRows
from kvgraph.options import RunOptions
from kvgraph.runtime.context import ExecutionContext
from kvgraph.runtime.dispatch import clustered


@clustered
def subgraph(
    graph: Graph, *, vertices: Any = None, edges: Any = None, **options: Unpack[RunOptions]
) -> Graph:
    """Keep the vertices that meet one condition, and of the edges between them those that meet another.

    `vertices` is a NumPy function of many vertices, a set of ids, or booleans: an attribute's name, a
    result or an array by index. `edges` is a function of many edges as for `kg.map_edges`, or a boolean
    attribute's name. A vertex that loses all its edges stays. Ids stay too, and indexes are given afresh.

    >>> graph = Graph.from_edges([1, 2, 3], [2, 3, 4], [0.9, 0.2, 0.8])
    >>> subgraph(graph, vertices=lambda v: v.id < 4, edges=lambda e: e.weight > 0.5)
    <Graph: directed, 3 vertices, 1 edges>
    """
    if not (edges is None or isinstance(edges, str) or callable(edges)):
        raise InputError(f"edges must be a function or an attribute's name, not {type(edges).__name__}")
    with context_for(graph, options) as ctx:
        contents = graph.contents
        keep = None if vertices is None else vertex_mask(ctx, contents, vertices, "vertices")
        if edges is not None:
            contents = _meeting(ctx, contents, itemgetter(edges) if isinstance(edges, str) else edges)
        return derived(graph, ctx, contents if keep is None else induced(ctx, contents, keep))


def _meeting(ctx: ExecutionContext, graph: Contents, condition: Callable[[Any], Any]) -> Contents:
    # In the weights' own type, `e.weight >= 0.9` holds for a float32 0.9.
    rows = EdgeRows(ctx, graph, [condition], weight_type=exact_weight_type(ctx, graph))

    def masks(partition: int) -> Iterator[np.ndarray]:
        for block in rows.blocks(partition):
            yield joined([as_mask(evaluate(condition, edges), "edges") for edges in block])

    return with_edges(ctx, graph, filter_edges(ctx, rows.edges, masks), graph.directed)


def filter_edges(
    ctx: ExecutionContext, edges: Adjacency, masks_of: Callable[[int], Iterable[np.ndarray]]
) -> Adjacency:
    """Keep the edges that a mask for each block marks. A partition that loses none is shared."""

    def keep(partition: int) -> EdgePartition:
        own, masks = edges.partitions[partition], iter(masks_of(partition))
        for whole, mask in enumerate(masks):
            if not mask.all():
                everything = itertools.repeat(np.ones(1 << own.edge_bits, bool), whole)
                kept = _masked(own.batches(), itertools.chain(everything, [mask], masks))
                return write_edges(ctx, edges.partitioning, partition, edges.attributes, kept)
        return own

    kept = Adjacency.of(
        ctx, edges.partitioning, edges.attributes, by_partition(ctx, edges.partitioning, keep)
    )
    return edges if kept.count == edges.count else kept


def _masked(
    batches: Iterable[tuple[np.ndarray, EdgeColumns]], masks: Iterable[np.ndarray]
) -> Iterator[tuple[np.ndarray, EdgeColumns]]:
    for (sources, columns), mask in zip(batches, masks, strict=True):
        kept = np.flatnonzero(mask)
        yield sources.take(kept), {name: column.take(kept, axis=0) for name, column in columns.items()}


def induced(ctx: ExecutionContext, graph: Contents, keep: VertexColumn) -> Contents:
    """The marked vertices and the edges between them, laid out as if they had been loaded."""
    old, attributes = graph.partitioning, graph.edges.attributes
    starts = np.cumsum([0, *for_all(ctx, by_partition(ctx, old, lambda p: int(keep.get(p).sum())))])
    if starts[-1] == old.num_vertices:
        return graph
    indexes = make_column(
        ctx, old, np.int32, lambda p: np.where(keep.get(p), starts[p] + keep.get(p).cumsum() - 1, -1)
    )
    # A target that is not shipped reads as zero.
    view = ReplicatedVertexView(ctx, graph, np.int32, lambda p: indexes.get(p) + 1, keep.get)

    def between_kept(partition: int) -> Iterator[tuple[np.ndarray, EdgeColumns]]:
        batches, marked = graph.edges.partitions[partition].batches(attributes), keep.get(partition)
        for (sources, columns), targets in zip(batches, view.take(partition), strict=True):
            yield from _masked(
                [(sources, columns | {TARGET: targets - 1})], [marked[sources] & (targets > 0)]
            )

    kept = by_partition(ctx, old, lambda p: write_edges(ctx, old, p, attributes, between_kept(p)))
    stored = sum(for_all(ctx, {partition: edges.count for partition, edges in kept.items()}))
    partitioning = Partitioning.choose(
        int(starts[-1]), stored if graph.directed else stored // 2, ctx.comm.size
    )

    def renumbered(partition: int) -> Iterator[tuple[np.ndarray, EdgeColumns]]:
        new = indexes.get(partition)
        return ((new[sources], columns) for sources, columns in kept.pop(partition).batches())

    edges = Adjacency.sorted(ctx, partitioning, attributes, sorted(kept), renumbered, old.group)
    ids, *columns = move_columns(ctx, partitioning, [graph.ids, *graph.attributes.values()], indexes)
    return replace(
        graph,
        ids=ids,
        attributes=dict(zip(graph.attributes, columns, strict=True)),
        edges=edges,
        num_edges=count_edges(ctx, edges, graph.directed),
    )
