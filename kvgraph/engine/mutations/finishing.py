"""Makes an ordinary graph of a changed one: ids ascending, indexes their ranks, no removed vertices."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from kvgraph.engine.context import Run
from kvgraph.engine.mutations.naming import ranks_of
from kvgraph.engine.mutations.requests import INDEX
from kvgraph.graph.adjacency import Adjacency
from kvgraph.graph.attributes import move_columns
from kvgraph.graph.columns import VertexColumn
from kvgraph.graph.contents import Contents
from kvgraph.graph.cutting import take
from kvgraph.graph.dictionary import Coded, Encoder
from kvgraph.graph.edges import TARGET, EdgeColumns
from kvgraph.graph.layout import Layout
from kvgraph.graph.lookup import Lookup
from kvgraph.graph.ranking import Ranking, rank_ids
from kvgraph.graph.source import EdgeBatch


def finished_graph(run: Run) -> tuple[Contents, VertexColumn]:
    """The graph as the run leaves it, and its vertices' values."""
    graph = run.graph
    if not run.num_removed and graph.layout.num_vertices == run.input.layout.num_vertices:
        return graph, run.state.values
    ranking, indexes = _rank(run)
    layout = ranking.layout
    moved = move_columns(run.job, layout, list(graph.attributes.values()), indexes)
    attributes = dict(zip(graph.attributes, moved, strict=True))
    changed = replace(graph, ids=ranking.ids, attributes=attributes, edges=_moved_edges(run, layout, indexes))
    return changed, move_columns(run.job, layout, [run.state.values], indexes)[0]


def _rank(run: Run) -> tuple[Ranking, VertexColumn]:
    """Also return each old index's new one, or -1."""
    job, graph, encoder = run.job, run.graph, Encoder(run.job)
    mine = graph.layout.owned_by(job.team.rank)
    for partition in mine:
        for rows, all_ids in graph.ids.placed_chunks(partition):
            ids = take(all_ids, np.flatnonzero(~run.state.get_removed(partition)[rows]))
            encoder.add(EdgeBatch(ids, ids, part=partition))
    coded = encoder.finish()
    ranking, indexes = rank_ids(job, coded, graph.num_edges), VertexColumn(INDEX, {})
    batches: dict[int, list[Coded]] = {partition: [] for partition in mine}
    for batch in coded.edges:
        batches[batch.part].append(batch)
    for partition in mine:
        new = np.full(graph.layout.size(partition), -1, np.int32)
        if ranks := [ranks_of(ranking, batch) for batch in batches.pop(partition)]:
            new[~run.state.get_removed(partition)] = np.concatenate(ranks)
        indexes.put(job.shelf, partition, new)
    return ranking, indexes


def _moved_edges(run: Run, layout: Layout, indexes: VertexColumn) -> Adjacency:
    job, old, mine = run.job, run.graph.edges, sorted(indexes.blocks)
    firsts = old.first_blocks()

    def targets(partition: int) -> Iterator[tuple[int, np.ndarray]]:
        edges = old.partitions[partition]
        return ((firsts[partition] + n, edges.block(TARGET, n)) for n in range(edges.blocks))

    def renumbered(partition: int) -> Iterator[tuple[np.ndarray, EdgeColumns]]:
        new = indexes.get(partition)
        for number, (sources, columns) in enumerate(old.partitions[partition].batches(), firsts[partition]):
            yield new[sources], columns | {TARGET: lookup.take_whole(number)}

    lookup = Lookup(job, old.layout, {"": indexes}, mine, targets)
    edges = Adjacency.sorted(job, layout, old.attributes, mine, renumbered, old.layout.group)
    lookup.close()
    return edges
