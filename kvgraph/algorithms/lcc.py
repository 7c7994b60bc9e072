"""Local clustering coefficients (Watts and Strogatz, 1998), as LDBC Graphalytics defines them.

They are `kvgraph.algorithms._wedges`' counts of the edges among a vertex's neighbours, over how many there
could be.
"""

from __future__ import annotations

import math
from typing import Unpack

import numpy as np

from kvgraph.algorithms._wedges import linked_neighbors
from kvgraph.dispatch import clustered
from kvgraph.engine.result import Result
from kvgraph.engine.session import Session
from kvgraph.graph.graph import Graph
from kvgraph.operators.deriving import by_partition, for_all, make_column
from kvgraph.options import RunOptions


@clustered
def lcc(graph: Graph, **options: Unpack[RunOptions]) -> Result:
    """The share of the possible edges among each vertex's k distinct neighbours that exist; 0 if k < 2.

    In a directed graph the neighbours are those of in- and out-edges, and k(k - 1) edges are possible. Loops
    and parallel edges are ignored. `result.aggregated["mean"]` is the mean over all vertices.

    >>> edges = [("a", "b"), ("b", "c"), ("c", "a"), ("c", "d")]
    >>> lcc(Graph.from_edge_tuples(edges, directed=False)).values.round(3).tolist()
    [1.0, 1.0, 0.333, 0.0]
    """
    with Session(graph, **options) as session:
        job, layout = session.job, graph.contents.layout
        links, degrees = linked_neighbors(session, graph.directed)

        def share(partition: int) -> np.ndarray:
            k = degrees.get(partition)
            possible = k * (k - 1) if graph.directed else k * (k - 1) // 2
            return np.asarray(links.get(partition) / np.maximum(possible, 1))

        shares = make_column(job, layout, np.float64, share)
        sums = for_all(job, by_partition(job, layout, lambda partition: float(shares.get(partition).sum())))
        session.aggregated = {"mean": math.fsum(sums) / max(layout.num_vertices, 1)}
        return session.result(shares)
