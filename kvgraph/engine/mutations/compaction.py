"""Makes an ordinary graph of a changed one: ids ascending, indexes their ranks, no removed vertices."""

from __future__ import annotations

import numpy as np

from kvgraph.arrays.cutting import take
from kvgraph.engine.requests import INDEX
from kvgraph.engine.run import Run
from kvgraph.graph.attributes import move_columns
from kvgraph.graph.build.dictionary import Coded, Encoder
from kvgraph.graph.build.ranking import Ranking, rank_ids
from kvgraph.graph.build.source import EdgeBatch
from kvgraph.graph.columns import VertexColumn
from kvgraph.graph.contents import Contents
from kvgraph.graph.relabel import relabel


def finished_graph(run: Run) -> tuple[Contents, VertexColumn]:
    """The graph as the run leaves it, and its vertices' values."""
    graph = run.graph
    if not run.num_removed and graph.partitioning.num_vertices == run.input.partitioning.num_vertices:
        return graph, run.state.values
    ranking, indexes = _rank(run)
    changed = relabel(run.ctx, graph, indexes, ranking)
    return changed, move_columns(run.ctx, ranking.partitioning, {"": run.state.values}, indexes)[""]


def _rank(run: Run) -> tuple[Ranking, VertexColumn]:
    """Return the ranking of the remaining ids, and each old index's new one, or -1."""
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
        if ranks := [ranking.of(batch) for batch in batches.pop(partition)]:
            new[~run.state.get_removed(partition)] = np.concatenate(ranks)
        indexes.put(ctx.allocator, partition, new)
    return ranking, indexes
