"""Operators about the direction of edges: reversing them, and counting them at either end."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Unpack

import numpy as np

from kvgraph.engine.job import Job
from kvgraph.errors import InputError
from kvgraph.graph.columns import VertexColumn
from kvgraph.graph.deriving import context_for, derived, make_column
from kvgraph.graph.edges import TARGET, WEIGHT, EdgePartition
from kvgraph.graph.graph import Graph
from kvgraph.graph.result import Result
from kvgraph.options import RunOptions
from kvgraph.runtime.dispatch import clustered


@clustered
def reverse(graph: Graph, **options: Unpack[RunOptions]) -> Graph:
    """Turn every edge around, with its attributes. An undirected graph stays as it is.

    >>> reverse(Graph.from_edges([1], [2])).edges().read_all().to_pylist()
    [{'source': 2, 'target': 1}]
    """
    with context_for(graph, options) as ctx:
        return derived(graph, ctx, replace(graph.contents, edges=graph.contents.in_edges(ctx)))


@clustered
def degrees(
    graph: Graph, direction: str = "both", *, weighted: bool = False, **options: Unpack[RunOptions]
) -> Result:
    """Count each vertex's "in" edges, "out" edges or "both". Parallel edges each count.

    A directed loop counts once at each end. In an undirected graph the three are the same, and a loop counts
    once. With `weighted`, each edge counts as its weight.

    >>> degrees(Graph.from_edges([1, 1, 2], [2, 3, 3]), "in").to_dict()
    {1: 0, 2: 1, 3: 2}
    """
    if direction not in ("in", "out", "both"):
        raise InputError(f'direction must be "in", "out" or "both", not {direction!r}')
    with Job(graph, **options) as job:
        if not graph.directed:
            direction = "out"
        if weighted:
            return job.result(_sum_weights(job, direction))
        # Nothing is sent: the offsets and the routing tables have the answer.
        edges = graph.contents.edges
        routes = {} if direction == "out" else edges.routing(job.ctx)

        def count(partition: int) -> np.ndarray:
            outgoing = np.diff(edges.partitions[partition].offsets)
            if direction == "out":
                return outgoing
            incoming = routes[partition].in_degrees(len(outgoing))
            return incoming if direction == "in" else outgoing + incoming

        return job.result(make_column(job.ctx, edges.partitioning, np.int64, count))


def _sum_weights(job: Job, direction: str) -> VertexColumn:
    """Return the weight of each vertex's edges. They are added one by one, so no cut in a batch matters."""
    graph = job.graph
    if graph.num_edges and WEIGHT not in graph.edge_attributes:
        raise InputError(
            "weighted= (--weighted) needs weights, and this graph has none: name their column with weight= "
            "(--weight-column)"
        )

    def send(edges: EdgePartition) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        if direction != "out" and edges.count:
            yield from zip(edges.column(TARGET), edges.column(WEIGHT), strict=True)

    def add(edges: EdgePartition, incoming: Iterable[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
        sums = np.zeros(len(edges.offsets) - 1)
        with np.errstate(invalid="ignore", over="ignore"):
            if direction != "in":
                for local, columns in edges.batches([WEIGHT]):
                    np.add.at(sums, local, columns[WEIGHT])
            for local, weights in incoming:
                np.add.at(sums, local, weights)
        return sums

    return job.map(np.float64, add, graph, job.shuffle(np.float64, send, graph, ascending=False))
