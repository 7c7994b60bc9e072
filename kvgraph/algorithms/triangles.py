"""Triangles: how many each vertex is a corner of.

`kvgraph.algorithms._wedges` finds each once, from its corner of least degree, so a hub sends nothing.
"""

from __future__ import annotations

from typing import Unpack

from kvgraph.algorithms._wedges import linked_neighbors
from kvgraph.engine.job import Job
from kvgraph.graph.deriving import by_partition, for_all
from kvgraph.graph.graph import Graph
from kvgraph.graph.result import Result
from kvgraph.options import RunOptions
from kvgraph.runtime.dispatch import clustered


@clustered
def triangles(graph: Graph, **options: Unpack[RunOptions]) -> Result:
    """Count the triangles at each vertex. Direction, loops and parallel edges are ignored.

    `result.aggregated["total"]` is the number in the whole graph.

    >>> result = triangles(Graph.from_edge_tuples([("a", "b"), ("b", "c"), ("c", "a"), ("c", "d")]))
    >>> result.to_dict(), result.aggregated["total"]
    ({'a': 1, 'b': 1, 'c': 1, 'd': 0}, 1)
    """
    with Job(graph, **options) as job:
        ctx, partitioning = job.ctx, graph.contents.partitioning
        counts, _ = linked_neighbors(job, directed=False)
        corners = for_all(
            ctx, by_partition(ctx, partitioning, lambda partition: int(counts.get(partition).sum()))
        )
        job.aggregated = {"total": sum(corners) // 3}
        return job.result(counts)
