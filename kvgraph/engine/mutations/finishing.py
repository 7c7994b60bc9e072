"""Makes an ordinary graph of a changed one: ids ascending, indexes their ranks, no removed vertices."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from kvgraph.engine.context import Run
from kvgraph.engine.mutations.naming import ids_of, ranks_of
from kvgraph.engine.mutations.requests import INDEX, Reader
from kvgraph.graph.adjacency import Adjacency
from kvgraph.graph.arrow import to_arrow, to_numpy
from kvgraph.graph.attributes import place_rows
from kvgraph.graph.columns import VertexColumn
from kvgraph.graph.contents import Contents
from kvgraph.graph.dictionary import Coded, Encoder
from kvgraph.graph.edges import TARGET, EdgeColumns, sort_edges
from kvgraph.graph.layout import Layout
from kvgraph.graph.lookup import Lookup
from kvgraph.graph.ranking import Ranking, rank_ids
from kvgraph.graph.source import EdgeBatch
from kvgraph.stores.bins import Bins


def finished_graph(run: Run) -> tuple[Contents, VertexColumn]:
    """The graph as the run leaves it, and its vertices' values."""
    graph = run.graph
    if not run.num_removed and graph.layout.num_vertices == run.input.layout.num_vertices:
        return graph, run.state.values
    ranking, indexes = _rank(run)
    layout = ranking.layout
    attributes = _moved_arrow(run, ranking, indexes) | {
        name: _moved(run, layout, indexes, column, layout.bits)
        for name, column in graph.attributes.items()
        if column.is_plain
    }
    attributes = {name: attributes[name] for name in graph.attributes}
    changed = replace(graph, ids=ranking.ids, attributes=attributes, edges=_moved_edges(run, layout, indexes))
    return changed, _moved(run, layout, indexes, run.state.values, run.state.slice_bits)


def _rank(run: Run) -> tuple[Ranking, VertexColumn]:
    """Also return each old index's new one, or -1."""
    job, graph, encoder = run.job, run.graph, Encoder(run.job)
    mine = graph.layout.owned_by(job.team.rank)
    for partition in mine:
        kept = np.flatnonzero(~run.state.get_removed(partition))
        ids = ids_of(graph, partition).take(to_arrow(kept) if graph.has_text_ids else kept)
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
    firsts = dict(zip(mine, np.cumsum([0, *(old.partitions[p].blocks for p in mine)]).tolist(), strict=False))

    def targets(partition: int) -> Iterator[tuple[int, np.ndarray]]:
        edges = old.partitions[partition]
        return ((firsts[partition] + n, edges.block(TARGET, n)) for n in range(edges.blocks))

    def renumbered(partition: int) -> Iterator[tuple[np.ndarray, EdgeColumns]]:
        new = indexes.get(partition)
        for number, (sources, columns) in enumerate(old.partitions[partition].batches(), firsts[partition]):
            found = lookup.take(number).column(0)
            yield new[sources], columns | {TARGET: to_numpy(found.combine_chunks())}

    lookup = Lookup(job, old.layout, {"": indexes}, mine, targets)
    partitions = sort_edges(job, layout, old.attributes, mine, renumbered, old.layout.group)
    lookup.close()
    return Adjacency(layout, old.attributes, partitions, old.count)


def _moved(run: Run, layout: Layout, indexes: VertexColumn, column: VertexColumn, bits: int) -> VertexColumn:
    """A plain column in the new layout, in blocks of 2^`bits` items."""
    job, kind, moved = run.job, column.kind, VertexColumn(column.kind, {})
    sink, store = job.exchange(kind, layout.owner)

    def send(lane: int, first: int, stretch: Iterator[int]) -> None:
        bins = Bins(sink, kind, layout.partitions, job.options.workspace // 2)
        for partition in stretch:
            new = indexes.get(partition)
            for where, items in Reader(column.chunks(partition)).pieces(len(new)):
                kept = np.flatnonzero(new[where] >= 0)
                bins.send(new[where][kept], layout.bits, items, kept)
        bins.flush()

    def receive(partition: int) -> None:
        reader, size = (
            Reader(batch.messages for batch in store.read_batches(partition)),
            layout.size(partition),
        )
        slices = (reader.take(min(1 << bits, size - start)) for start in range(0, size, 1 << bits))
        moved.blocks[partition] = [job.shelf.put(*kind.flatten(items.copy())) for items in slices]
        store.clear(partition)

    job.lanes.run(sorted(indexes.blocks), send)
    job.team.gather(None)
    job.lanes.each(layout.owned_by(job.team.rank), receive)
    store.close()
    return moved


def _moved_arrow(run: Run, ranking: Ranking, indexes: VertexColumn) -> dict[str, VertexColumn]:
    """The attributes that are not plain, in the new layout."""
    columns = {name: column for name, column in run.graph.attributes.items() if not column.is_plain}
    schema = pa.schema([(name, column.kind) for name, column in columns.items()])

    def rows_of(partition: int) -> Iterator[tuple[np.ndarray, Any]]:
        new = indexes.get(partition)
        if len(kept := np.flatnonzero(new >= 0)):
            table = pa.table([column.arrow(partition) for column in columns.values()], schema=schema)
            yield new[kept], table.take(to_arrow(kept))

    if not columns:
        return {}
    return place_rows(run.job, ranking.layout, ranking.ids, schema, sorted(indexes.blocks), rows_of)
