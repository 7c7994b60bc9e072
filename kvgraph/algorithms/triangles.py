"""Triangles: how many each vertex is a corner of.

`kvgraph.algorithms._wedges` finds each once, from its corner of least degree, so a hub sends nothing.
"""

from __future__ import annotations

from typing import Unpack

from kvgraph.algorithms._wedges import linked_neighbors
from kvgraph.dispatch import clustered
from kvgraph.engine.result import Result
from kvgraph.engine.session import Session
from kvgraph.graph.graph import Graph
from kvgraph.operators.deriving import by_partition, for_all
from kvgraph.options import RunOptions


@clustered
def triangles(graph: Graph, **options: Unpack[RunOptions]) -> Result:
    """Count the triangles at each vertex. Direction, loops and parallel edges are ignored.

    `result.aggregated["total"]` is the number in the whole graph.

    >>> result = triangles(Graph.from_edge_tuples([("a", "b"), ("b", "c"), ("c", "a"), ("c", "d")]))
    >>> result.to_dict(), result.aggregated["total"]
    ({'a': 1, 'b': 1, 'c': 1, 'd': 0}, 1)
    """
    with Session(graph, **options) as session:
        job, layout = session.job, graph.contents.layout
        counts, _ = linked_neighbors(session, directed=False)
        corners = for_all(job, by_partition(job, layout, lambda partition: int(counts.get(partition).sum())))
        session.aggregated = {"total": sum(corners) // 3}
        return session.result(counts)
