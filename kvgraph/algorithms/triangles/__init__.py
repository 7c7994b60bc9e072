"""Triangles at each vertex, and the local clustering coefficients (Watts and Strogatz, 1998) that they give.

`forward` finds each triangle once, from its corner of least degree, so a hub sends nothing.
"""

from __future__ import annotations

import math
from typing import Unpack

import numpy as np

import kvgraph as kg
from kvgraph.algorithms.triangles.forward import linked_neighbors


@kg.algorithm
def triangles(graph: kg.Graph, **options: Unpack[kg.RunOptions]) -> kg.Result:
    """Count the triangles at each vertex. Direction, loops and parallel edges are ignored.

    `result.aggregated["total"]` is the number in the whole graph.

    >>> result = triangles(kg.Graph.from_edge_tuples([("a", "b"), ("b", "c"), ("c", "a"), ("c", "d")]))
    >>> result.to_dict(), result.aggregated["total"]
    ({'a': 1, 'b': 1, 'c': 1, 'd': 0}, 1)
    """
    with kg.Job(graph, "triangles", version=1, **options) as job:
        counts, _ = linked_neighbors(job, directed=False)
        job.aggregated = {"total": sum(job.collect(lambda own: int(own.sum()), counts)) // 3}
        return job.result(counts)


@kg.algorithm
def lcc(graph: kg.Graph, **options: Unpack[kg.RunOptions]) -> kg.Result:
    """Find the share of the possible edges among each vertex's k distinct neighbours; 0 if k < 2.

    As in LDBC Graphalytics, a directed graph's neighbours are those of in- and out-edges, and k(k - 1) edges
    are possible. Loops and parallel edges are ignored. `result.aggregated["mean"]` is the vertices' mean.

    >>> edges = [("a", "b"), ("b", "c"), ("c", "a"), ("c", "d")]
    >>> lcc(kg.Graph.from_edge_tuples(edges, directed=False)).values.round(3).tolist()
    [1.0, 1.0, 0.333, 0.0]
    """

    def share(links: np.ndarray, k: np.ndarray) -> np.ndarray:
        return links / np.maximum(k * (k - 1) if graph.directed else k * (k - 1) // 2, 1)

    with kg.Job(graph, "lcc", version=1, **options) as job:
        shares = job.map(np.float64, share, *linked_neighbors(job, graph.directed))
        job.aggregated = {"mean": math.fsum(job.collect(np.sum, shares)) / max(graph.num_vertices, 1)}
        return job.result(shares)
