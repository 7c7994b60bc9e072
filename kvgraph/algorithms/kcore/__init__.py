"""Core numbers: for each vertex, the largest k such that it is in a subgraph with k neighbours everywhere.

A graph that fits in one worker's budget is peeled there in linear time (`peeling`), however deep it is.
In any other, the vertices find their numbers by `trials`.
"""

from __future__ import annotations

from typing import Unpack

import numpy as np

import kvgraph as kg
from kvgraph.algorithms.kcore.peeling import peeling
from kvgraph.algorithms.kcore.trials import core_numbers, in_core
from kvgraph.algorithms.serial import run_serially


@kg.algorithm
def kcore(graph: kg.Graph, **options: Unpack[kg.RunOptions]) -> kg.Result:
    """Find each vertex's core number. Direction, loops and parallel edges are ignored.

    A run that is stopped by `max_supersteps` gives lower bounds.

    >>> kcore(kg.Graph.from_edge_tuples([("a", "b"), ("b", "c"), ("c", "a"), ("c", "d")])).to_dict()
    {'a': 2, 'b': 2, 'c': 2, 'd': 1}
    """
    with kg.Job(graph, "kcore", version=2, **options) as job:
        simple = job.simplify(graph)
        peeled = run_serially(job, simple, peeling)
        cores = job.map(np.int64, lambda own: own, peeled) if peeled else core_numbers(job, simple)
        job.aggregated = {}
        return job.result(cores)


@kg.algorithm
def core_subgraph(graph: kg.Graph, k: int, **options: Unpack[kg.RunOptions]) -> kg.Graph:
    """Return the k-core: the vertices with a core number of at least `k`, and all edges between them.

    Past the budget it is quicker than `kcore`. If `max_supersteps` stops it, it warns and keeps
    the vertices that have not fallen yet.

    >>> core_subgraph(kg.Graph.from_edge_tuples([("a", "b"), ("b", "c"), ("c", "a"), ("c", "d")]), 2)
    <Graph: directed, 3 vertices, 3 edges>
    """
    k = kg.whole_number(k, "k", least=0)
    with kg.Job(graph, "core_subgraph", version=2, **options) as job:
        k = min(k, graph.num_vertices)
        simple = job.simplify(graph)
        peeled = run_serially(job, simple, peeling)
        standing = job.map(bool, lambda cores: cores >= k, peeled) if peeled else in_core(job, simple, k)
        del simple  # its scratch space is free for the subgraph
        kept = job.result(standing)
    return kg.subgraph(graph, vertices=kept, **options)
