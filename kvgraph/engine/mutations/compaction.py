"""Makes an ordinary graph of a changed one: ids ascending, indexes their ranks, no removed vertices."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from kvgraph.arrays.cutting import take
from kvgraph.engine.mutations.requests import INDEX
from kvgraph.engine.mutations.resolution import ranks_of
from kvgraph.engine.run import Run
from kvgraph.graph.adjacency import Adjacency
from kvgraph.graph.attributes import move_columns
from kvgraph.graph.build.dictionary import Coded, Encoder
from kvgraph.graph.build.ranking import Ranking, rank_ids
from kvgraph.graph.build.source import EdgeBatch
from kvgraph.graph.columns import VertexColumn
from kvgraph.graph.contents import Contents
from kvgraph.graph.edges import TARGET, EdgeColumns
from kvgraph.graph.gather import Lookup
from kvgraph.graph.partitioning import Partitioning


def finished_graph(run: Run) -> tuple[Contents, VertexColumn]:
    """The graph as the run leaves it, and its vertices' values."""
    graph = run.graph
    if not run.num_removed and graph.partitioning.num_vertices == run.input.partitioning.num_vertices:
        return graph, run.state.values
    ranking, indexes = _rank(run)
    partitioning = ranking.partitioning
    moved = move_columns(run.ctx, partitioning, list(graph.attributes.values()), indexes)
    attributes = dict(zip(graph.attributes, moved, strict=True))
    changed = replace(
        graph, ids=ranking.ids, attributes=attributes, edges=_moved_edges(run, partitioning, indexes)
    )
    return changed, move_columns(run.ctx, partitioning, [run.state.values], indexes)[0]


def _rank(run: Run) -> tuple[Ranking, VertexColumn]:
    """Also return each old index's new one, or -1."""
    ctx, graph, encoder = run.ctx, run.graph, Encoder(run.ctx)
    mine = graph.partitioning.owned_by(ctx.comm.rank)
    for partition in mine:
        for rows, all_ids in graph.ids.placed_chunks(partition):
            ids = take(all_ids, np.flatnonzero(~run.state.get_removed(partition)[rows]))
            encoder.add(EdgeBatch(ids, ids, part=partition))
    coded = encoder.finish()
    ranking, indexes = rank_ids(ctx, coded, graph.num_edges), VertexColumn(INDEX, {})
    batches: dict[int, list[Coded]] = {partition: [] for partition in mine}
    for batch in coded.edges:
        batches[batch.part].append(batch)
    for partition in mine:
        new = np.full(graph.partitioning.size(partition), -1, np.int32)
        if ranks := [ranks_of(ranking, batch) for batch in batches.pop(partition)]:
            new[~run.state.get_removed(partition)] = np.concatenate(ranks)
        indexes.put(ctx.allocator, partition, new)
    return ranking, indexes


def _moved_edges(run: Run, partitioning: Partitioning, indexes: VertexColumn) -> Adjacency:
    ctx, old, mine = run.ctx, run.graph.edges, sorted(indexes.blocks)
    firsts = old.first_blocks()

    def targets(partition: int) -> Iterator[tuple[int, np.ndarray]]:
        edges = old.partitions[partition]
        return ((firsts[partition] + n, edges.block(TARGET, n)) for n in range(edges.blocks))

    def renumbered(partition: int) -> Iterator[tuple[np.ndarray, EdgeColumns]]:
        new = indexes.get(partition)
        for number, (sources, columns) in enumerate(old.partitions[partition].batches(), firsts[partition]):
            yield new[sources], columns | {TARGET: lookup.take_whole(number)}

    lookup = Lookup(ctx, old.partitioning, {"": indexes}, mine, targets)
    edges = Adjacency.sorted(ctx, partitioning, old.attributes, mine, renumbered, old.partitioning.group)
    lookup.close()
    return edges
