"""For algorithms that cost what they touch: a few vertices' edges, their ids, and the graph among them."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from kvgraph.arrays.arrow import ARROW_MEMORY, take_rows, to_arrow
from kvgraph.arrays.cutting import BLOCK_BYTES
from kvgraph.engine.dataflow import Dataflow
from kvgraph.graph.adjacency import Adjacency
from kvgraph.graph.column_pages import pages_of
from kvgraph.graph.columns import VertexColumn
from kvgraph.graph.deriving import with_edges, write_edges
from kvgraph.graph.edge_lookup import EdgeLookup
from kvgraph.graph.edges import TARGET, EdgeBlock, masked
from kvgraph.graph.graph import Graph
from kvgraph.graph.lookup import id_lookup
from kvgraph.graph.partitioning import Partitioning, checked_indexes, edge_bytes

#: The most rows in a batch of `id_table`. An Arrow array of text holds 2 GiB at most.
_TABLE_ROWS = 1 << 16


def edge_lookup(steps: Dataflow, *, reverse: bool = False) -> EdgeLookup:
    """Return a reader of single vertices' out-edges, or with `reverse` of their in-edges.

    A directed graph's in-edges are sorted at their first use, and the graph keeps them.
    """
    graph = steps.graph.contents
    return EdgeLookup(steps.ctx, graph.in_edges(steps.ctx) if reverse else graph.edges)


def id_table(steps: Dataflow, columns: Mapping[str, np.ndarray], vertices: Collection[str]) -> Any:
    """Return some columns as an Arrow table. Those named in `vertices` hold indexes, which become ids."""
    graph = steps.graph.contents
    lookup = id_lookup(steps.ctx, graph)

    def ids_at(indexes: np.ndarray) -> Any:
        if len(indexes) and not 0 <= indexes.min() <= indexes.max() < steps.graph.num_vertices:
            checked_indexes(indexes, graph.partitioning, "id_table")
        if steps.ctx.comm.size > 1:
            return pa.array(lookup.ids_of(indexes), graph.ids.arrow_type, memory_pool=ARROW_MEMORY)
        is_new = np.diff(indexes, prepend=-1) != 0
        if 2 * np.count_nonzero(is_new) < len(indexes):  # a column of sources: look each run up once
            return take_rows(lookup.pages.arrow(indexes[is_new]), is_new.cumsum() - 1)
        return lookup.pages.arrow(indexes)

    arrays = {}
    for name, column in columns.items():
        if name in vertices:
            parts = np.split(column.astype(np.int64), range(_TABLE_ROWS, len(column), _TABLE_ROWS))
            arrays[name] = pa.chunked_array(list(map(ids_at, parts)))
        else:
            arrays[name] = to_arrow(column)
    return pa.Table.from_arrays(list(arrays.values()), list(arrays))


def small_subgraph(steps: Dataflow, vertices: np.ndarray) -> Graph | None:
    """Return what `job.subgraph` would for some indexes, by pages.

    Return None on a cluster, or if the vertices' columns or the edges among them outgrow a block.
    """
    ctx = steps.ctx
    graph = steps.graph.contents
    vertices = checked_indexes(vertices, graph.partitioning, "small_subgraph")
    if ctx.comm.size > 1 or not len(vertices) or _row_bytes(steps, vertices) > BLOCK_BYTES:
        return None
    batches = _edges_among(steps, vertices)
    if batches is None:
        return None
    attributes = graph.edges.attributes
    stored = sum(len(sources) for sources, _ in batches)
    partitioning = Partitioning.choose(len(vertices), stored if graph.directed else stored // 2, 1)
    partitioning = partitioning.for_edges_with(attributes.values())
    partitions = {}
    for partition in range(partitioning.partitions):
        start = partitioning.start(partition)
        own = [masked(each - start, edges, each >> partitioning.bits == partition) for each, edges in batches]
        partitions[partition] = write_edges(ctx, partitioning, partition, attributes, own)

    def cut(column: VertexColumn) -> VertexColumn:
        pages = pages_of(column, graph.partitioning.bits, ctx.options.scratch)
        made = VertexColumn(column.kind, {})
        for partition in partitions:
            start = partitioning.start(partition)
            items = pages.stored(vertices[start : start + partitioning.size(partition)])
            made.put(ctx.vertex_allocator, partition, items)
        return made

    columns = {name: cut(column) for name, column in graph.attributes.items()}
    contents = replace(graph, ids=cut(graph.ids), attributes=columns)
    edges = Adjacency.of(ctx, partitioning, attributes, partitions)
    return Graph(with_edges(ctx, contents, edges, graph.directed), steps.graph.options)


def _row_bytes(steps: Dataflow, vertices: np.ndarray) -> float:
    """Return about the bytes of some vertices' ids and attributes, taking a partition's rows to be alike."""
    graph = steps.graph.contents
    columns = [graph.ids, *graph.attributes.values()]
    partitions, counts = np.unique(vertices >> graph.partitioning.bits, return_counts=True)
    total = 0.0
    for partition, count in zip(partitions.tolist(), counts.tolist(), strict=True):
        total += (
            sum(column.nbytes(partition) for column in columns) * count / graph.partitioning.size(partition)
        )
    return total


def _edges_among(steps: Dataflow, vertices: np.ndarray) -> list[EdgeBlock] | None:
    """Return the edges between ascending indexes, with positions as ends, or None if they are many."""
    attributes = steps.graph.contents.edges.attributes
    room = BLOCK_BYTES // edge_bytes(attributes.values())
    batches = []
    for which, edges in edge_lookup(steps).batches(vertices, [TARGET, *attributes]):
        targets = vertices.searchsorted(edges[TARGET]).astype(np.int32)
        stays = vertices.take(targets, mode="clip") == edges[TARGET]
        batches.append(masked(which.astype(np.int32), edges | {TARGET: targets}, stays))
        room -= int(np.count_nonzero(stays))
        if room < 0:
            return None
    return batches
