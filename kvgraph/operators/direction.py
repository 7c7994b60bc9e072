"""Operators about the direction of edges: reversing them, and counting them at either end."""

from __future__ import annotations

from dataclasses import replace
from typing import Unpack

import numpy as np

from kvgraph.engine.job import Job
from kvgraph.errors import InputError
from kvgraph.graph.deriving import context_for, derived, make_column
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
def degrees(graph: Graph, direction: str = "both", **options: Unpack[RunOptions]) -> Result:
    """Count each vertex's "in" edges, "out" edges or "both". Parallel edges each count.

    A directed loop counts once at each end. In an undirected graph the three are the same, and a loop counts
    once. Nothing is sent: the offsets and the routing tables have the answer.

    >>> degrees(Graph.from_edges([1, 1, 2], [2, 3, 3]), "in").to_dict()
    {1: 0, 2: 1, 3: 2}
    """
    if direction not in ("in", "out", "both"):
        raise InputError(f'direction must be "in", "out" or "both", not {direction!r}')
    with Job(graph, **options) as job:
        edges = graph.contents.edges
        if not graph.directed:
            direction = "out"
        routes = {} if direction == "out" else edges.routing(job.ctx)

        def count(partition: int) -> np.ndarray:
            outgoing = np.diff(edges.partitions[partition].offsets)
            if direction == "out":
                return outgoing
            incoming = routes[partition].in_degrees(len(outgoing))
            return incoming if direction == "in" else outgoing + incoming

        return job.result(make_column(job.ctx, edges.partitioning, np.int64, count))
