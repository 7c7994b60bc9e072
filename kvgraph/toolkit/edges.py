"""A graph's edges from their targets or from both ends, and the graph of some that were chosen there."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from kvgraph.engine.dataflow import Dataflow
from kvgraph.engine.runners.part import ReadOnlyEdges, whole_ranges
from kvgraph.errors import InputError
from kvgraph.graph.adjacency import Adjacency
from kvgraph.graph.build.loading import both_ways
from kvgraph.graph.columns import VertexColumn
from kvgraph.graph.deriving import with_edges
from kvgraph.graph.edges import TARGET, EdgeBlock, EdgePartition
from kvgraph.graph.graph import Graph
from kvgraph.runtime.shuffle import by_destination

#: The edge attribute that holds the index of a directed edge's source. No attribute of a user's has its name.
_ORIGIN = "source"


def undirected(steps: Dataflow, graph: Graph, *, weights: bool = True, traced: bool = False) -> Graph:
    """Return the graph with each edge at both its ends, and a loop once. Parallel edges stay.

    It has no edge attribute but any `weights`, unless it is `traced`, as `select_edges` needs it.
    """
    contents = graph.contents
    edges = contents.edges
    names = [name for name in edges.attributes if traced or (weights and name == "weight")]
    attributes = {name: edges.attributes[name] for name in names}
    if not graph.directed:
        return Graph(replace(contents, edges=_with_only(edges, attributes)), graph.options)

    def ends(partition: int) -> Iterator[EdgeBlock]:
        for local, columns in edges.partitions[partition].batches([TARGET, *names]):
            sources = local + edges.partitioning.start(partition)
            if traced:
                columns[_ORIGIN] = sources
            yield both_ways(sources, columns)

    if traced:
        attributes[_ORIGIN] = np.dtype(np.int32)
    partitioning = edges.partitioning.for_edges_with(attributes.values())
    both = Adjacency.sorted(steps.ctx, partitioning, attributes, sorted(edges.partitions), ends)
    return Graph(replace(contents, edges=both, directed=False), graph.options)


def in_edges(steps: Dataflow, attributes: Collection[str]) -> Graph:
    """Return the job's graph with its edges turned around, and with at least these attributes.

    Each vertex has its edges by ascending target, in an undirected graph too, and parallel ones in order.
    """
    graph = steps.graph
    edges = graph.contents.edges
    kept = {name: dtype for name, dtype in edges.attributes.items() if name in attributes}
    if graph.directed and (edges.flipped or kept == edges.attributes):
        return steps.reversed()  # which the graph keeps for the next call
    turned = replace(_with_only(edges, kept), flipped=None).reverse(steps.ctx)
    return Graph(replace(graph.contents, edges=turned), graph.options)


def edge_ranges(
    steps: Dataflow, edges: EdgePartition, *names: str, wanted: np.ndarray | None = None
) -> Iterator[tuple[slice, np.ndarray, list[np.ndarray]]]:
    """In a step, yield a partition's edges as `Part.edge_ranges` does. The columns are as they are stored."""
    stored = edges.stored if isinstance(edges, ReadOnlyEdges) else edges
    return whole_ranges(steps.ctx.budget, stored, names, wanted)


def _with_only(edges: Adjacency, attributes: dict[str, np.dtype[Any]]) -> Adjacency:
    """Return the same edges with only some of their attributes. Nothing is copied."""
    if attributes == edges.attributes:
        return edges
    partitions = {}
    for partition, own in edges.partitions.items():
        columns = {name: own.columns[name] for name in (TARGET, *attributes)}
        partitions[partition] = replace(own, columns=columns)
    return Adjacency(edges.partitioning, attributes, partitions, edges.count, edges.routes)


def select_edges(steps: Dataflow, traced: Graph, choices: VertexColumn) -> Graph:
    """Return the graph of `steps` with only some edges, each in its own direction and with its attributes.

    A vertex may choose one edge of `traced`, which `undirected` made, by a record: the index of one "end", or
    NO_VERTEX; the edge's "position" among that end's; and further fields, which become its attributes.
    """
    graph = steps.graph.contents
    edges = traced.contents.edges
    dtype = choices.kind.dtype
    added = {name: dtype[name] for name in dtype.names or () if name not in ("end", "position")}
    attributes = graph.edges.attributes | added

    def send(rows: np.ndarray) -> list[tuple[np.ndarray, ...]]:
        rows = rows[rows["end"] >= 0]
        by_end_and_position = rows["end"].astype(np.int64) << 32 | rows["position"]
        return [(rows["end"], by_end_and_position, rows)]

    def chosen(partition: int) -> Iterator[EdgeBlock]:
        own = edges.partitions[partition]
        for _, rows in received(partition):
            local = rows["end"] - graph.partitioning.start(partition)
            positions = own.offsets[local] + rows["position"]
            if rows["position"].min() < 0 or (positions >= own.offsets[local + 1]).any():
                raise InputError("select_edges takes positions among the edges of their ends")
            for number, which in by_destination(positions >> own.edge_bits):
                places = positions[which] - (number << own.edge_bits)
                ends = rows["end"][which].astype(np.int32)
                columns = {name: own.block(name, number)[places] for name in own.columns}
                columns |= {name: rows[name][which] for name in added}
                if graph.directed:
                    sources = columns[_ORIGIN]  # an edge that was chosen at its target is turned back
                    columns[TARGET] = np.where(sources == ends, columns[TARGET], ends)
                    yield sources, columns
                else:
                    yield both_ways(ends, columns)

    received = steps.sort(dtype, send, choices)
    partitioning = graph.partitioning.for_edges_with(attributes.values())
    kept = Adjacency.sorted(steps.ctx, partitioning, attributes, sorted(edges.partitions), chosen)
    return Graph(with_edges(steps.ctx, graph, kept, graph.directed), steps.graph.options)
