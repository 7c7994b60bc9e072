"""Relabel: give a graph's vertices new indexes, and move its edges and columns to match."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np

from kvgraph.arrays.items import ItemType
from kvgraph.graph.adjacency import Adjacency
from kvgraph.graph.attributes import move_columns
from kvgraph.graph.build.bitmap import BitmapEncoder
from kvgraph.graph.build.dictionary import Coded
from kvgraph.graph.build.ranking import Ranking
from kvgraph.graph.build.source import EdgeBatch, Ids
from kvgraph.graph.columns import VertexColumn
from kvgraph.graph.contents import Contents
from kvgraph.graph.deriving import by_partition, for_all, make_column, with_edges, write_edges
from kvgraph.graph.edges import TARGET, EdgeBlock, masked
from kvgraph.graph.gather import gather_targets
from kvgraph.graph.partitioning import Partitioning
from kvgraph.runtime.context import ExecutionContext

#: A subgraph reads only its own vertices' edges if the graph is at least this factor larger.
_FEW_RATIO = 16
#: The most vertices for which it does that, since every worker then holds a list of them.
_FEW_AT_MOST = 1 << 20


def induced(ctx: ExecutionContext, graph: Contents, keep: VertexColumn) -> Contents:
    """Return the marked vertices and the edges between them, partitioned as if they had been loaded."""
    old = graph.partitioning
    counts = for_all(ctx, by_partition(ctx, old, lambda p: int(np.count_nonzero(keep.get(p)))))
    starts = np.cumsum([0, *counts])
    if starts[-1] == old.num_vertices:
        return graph

    def new_indexes(partition: int) -> np.ndarray:
        marks = keep.get(partition)
        return np.where(marks, starts[partition] - 1 + marks.cumsum(dtype=np.int32), -1).astype(np.int32)

    count = int(starts[-1])
    if count > min(old.num_vertices // _FEW_RATIO, _FEW_AT_MOST):
        return relabel(ctx, graph, make_column(ctx, old, np.int32, new_indexes), count)
    mine = [partition for partition in sorted(keep.blocks) if counts[partition]]
    indexes = VertexColumn(ItemType.parse(np.int32), {})
    ctx.threads.each(mine, lambda partition: indexes.put(ctx.allocator, partition, new_indexes(partition)))
    local = {partition: np.flatnonzero(keep.get(partition)) for partition in mine}
    return relabel(ctx, graph, indexes, count, _edges_among(ctx, graph, local))


def _edges_among(
    ctx: ExecutionContext, graph: Contents, local: dict[int, np.ndarray]
) -> Callable[[int], Iterator[EdgeBlock]]:
    """Return a function that yields a partition's edges between a few vertices, with their new targets.

    `local` has this worker's share of those vertices, by partition. Only their own edges are read.
    """
    own_indexes = {partition: rows + graph.partitioning.start(partition) for partition, rows in local.items()}
    marked = np.concatenate([np.empty(0, int), *for_all(ctx, own_indexes)])

    def among_marked(partition: int) -> Iterator[EdgeBlock]:
        own = graph.edges.partitions[partition]
        for which, edges in own.expand(local[partition], list(own.columns)):
            targets = marked.searchsorted(edges[TARGET]).astype(np.int32)
            stays = marked.take(targets, mode="clip") == edges[TARGET]
            yield masked(local[partition][which].astype(np.int32), edges | {TARGET: targets}, stays)

    return among_marked


def rank_keys(
    ctx: ExecutionContext,
    partitioning: Partitioning,
    keys_of: Callable[[int], Iterable[tuple[np.ndarray, Ids]]],
    num_edges: int,
) -> tuple[Ranking, VertexColumn]:
    """Return the ranking of the vertices' keys as ids, and each vertex's index in it, or -1 without a key.

    `keys_of(partition)` yields ascending local indexes with their keys. `num_edges` is for the partitioning.
    """
    encoder = BitmapEncoder(ctx)
    keyed = VertexColumn(ItemType.parse(bool), {})
    batches: dict[int, list[Coded]] = {partition: [] for partition in partitioning.owned_by(ctx.comm.rank)}
    for partition in batches:
        marks = np.zeros(partitioning.size(partition), bool)
        for local, keys in keys_of(partition):
            marks[local] = True
            encoder.add(EdgeBatch(keys, keys, part=partition))
        keyed.put(ctx.allocator, partition, marks)
    coded, ranking = encoder.rank(num_edges)
    for batch in coded.edges:
        batches[batch.part].append(batch)

    def indexes_of(partition: int) -> np.ndarray:
        indexes = np.full(partitioning.size(partition), -1, np.int32)
        if ranks := [ranking.of(batch) for batch in batches.pop(partition)]:
            indexes[keyed.get(partition)] = np.concatenate(ranks)
        return indexes

    return ranking, make_column(ctx, partitioning, np.int32, indexes_of)


def relabel(
    ctx: ExecutionContext,
    graph: Contents,
    indexes: VertexColumn,
    onto: int | Ranking,
    edges_of: Callable[[int], Iterator[EdgeBlock]] | None = None,
) -> Contents:
    """Return the graph with each vertex at its item of `indexes`. -1 drops a vertex and its edges.

    `onto` is the new number of vertices, or the ranking that gave the indexes, which has the ids and the
    partitioning already. A vertex's edges keep their order. If `edges_of(partition)` gives those that remain,
    with their new targets, `indexes` may lack the partitions of which nothing does.
    """
    old = graph.partitioning
    attributes = graph.edges.attributes
    columns = graph.attributes
    # A ranking ends a run that has changed the edges, and so has left no routing tables.
    remaining = edges_of or _remaining_edges(ctx, graph, indexes, sparse=isinstance(onto, Ranking))

    def renumbered(partition: int) -> Iterator[EdgeBlock]:
        blocks = kept.pop(partition).batches() if partition in kept else remaining(partition)
        new = indexes.get(partition)
        return ((new[sources], edges) for sources, edges in blocks)

    if isinstance(onto, Ranking):
        kept = {}
        partitioning = onto.partitioning
    else:  # the partitioning depends on how many edges remain
        kept = ctx.threads.by_item(
            sorted(indexes.blocks), lambda p: write_edges(ctx, old, p, attributes, remaining(p))
        )
        stored = sum(for_all(ctx, {partition: edges.count for partition, edges in kept.items()}))
        partitioning = Partitioning.choose(onto, stored if graph.directed else stored // 2, ctx.comm.size)
        columns = {"id": graph.ids} | columns
    partitioning = partitioning.for_edges_with(attributes.values())
    edges = Adjacency.sorted(ctx, partitioning, attributes, sorted(indexes.blocks), renumbered)
    columns = move_columns(ctx, partitioning, columns, indexes)
    ids = onto.ids if isinstance(onto, Ranking) else columns.pop("id")
    return with_edges(ctx, replace(graph, ids=ids, attributes=columns), edges, graph.directed)


def _remaining_edges(
    ctx: ExecutionContext, graph: Contents, indexes: VertexColumn, sparse: bool
) -> Callable[[int], Iterator[EdgeBlock]]:
    """Return a function that yields a partition's edges between vertices that stay, with new targets."""
    # One more than the index, since a target that is not wanted reads as zero.
    shifted = make_column(ctx, graph.partitioning, np.int32, lambda p: indexes.get(p) + 1)
    targets_of = gather_targets(ctx, graph, shifted, shifted, sparse=sparse)

    def remaining(partition: int) -> Iterator[EdgeBlock]:
        blocks = graph.edges.partitions[partition].batches(graph.edges.attributes)
        stays = indexes.get(partition) >= 0
        for (sources, edges), targets in zip(blocks, targets_of(partition), strict=True):
            yield masked(sources, edges | {TARGET: targets - 1}, stays[sources] & (targets > 0))

    return remaining
