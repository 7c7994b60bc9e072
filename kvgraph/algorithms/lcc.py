"""Local clustering coefficients (Watts and Strogatz, 1998), as LDBC Graphalytics defines them.

They are `kvgraph.algorithms._wedges`' counts of the edges among a vertex's neighbours, over how many there
could be.
"""

from __future__ import annotations

import math
from typing import Unpack

import numpy as np

from kvgraph.algorithms._wedges import linked_neighbors
from kvgraph.engine.job import Job
from kvgraph.graph.deriving import by_partition, for_all, make_column
from kvgraph.graph.graph import Graph
from kvgraph.graph.result import Result
from kvgraph.options import RunOptions
from kvgraph.runtime.dispatch import clustered


@clustered
def lcc(graph: Graph, **options: Unpack[RunOptions]) -> Result:
    """The share of the possible edges among each vertex's k distinct neighbours that exist; 0 if k < 2.

    In a directed graph the neighbours are those of in- and out-edges, and k(k - 1) edges are possible. Loops
    and parallel edges are ignored. `result.aggregated["mean"]` is the mean over all vertices.

    >>> edges = [("a", "b"), ("b", "c"), ("c", "a"), ("c", "d")]
    >>> lcc(Graph.from_edge_tuples(edges, directed=False)).values.round(3).tolist()
    [1.0, 1.0, 0.333, 0.0]
    """
    with Job(graph, **options) as job:
        ctx, partitioning = job.ctx, graph.contents.partitioning
        links, degrees = linked_neighbors(job, graph.directed)

        def share(partition: int) -> np.ndarray:
            k = degrees.get(partition)
            possible = k * (k - 1) if graph.directed else k * (k - 1) // 2
            return np.asarray(links.get(partition) / np.maximum(possible, 1))

        shares = make_column(ctx, partitioning, np.float64, share)
        sums = for_all(
            ctx, by_partition(ctx, partitioning, lambda partition: float(shares.get(partition).sum()))
        )
        job.aggregated = {"mean": math.fsum(sums) / max(partitioning.num_vertices, 1)}
        return job.result(shares)
