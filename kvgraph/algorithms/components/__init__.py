"""The smallest id in every vertex's connected component, by a union-find whose unions are messages.

A message says "you are connected to this vertex, which comes before you". A vertex keeps the first of
all it hears of as its parent, and passes the rest on as connections to that parent. This is Rem's
algorithm (Dijkstra, 1976), or the small-star step of Kiveris et al. (SoCC 2014). The vertices are in a
scrambled order, which keeps the trees shallow (Goel et al., SODA 2014): the number of supersteps grows
with the logarithm of a chain's length. The number of messages under way never grows.

Most edges never become a message: as far as the budget reaches, a worker sends only those that tell it
something new (`union_find`).
"""

from __future__ import annotations

import math
from typing import Unpack

import numpy as np

import kvgraph as kg
from kvgraph.algorithms.components.union_find import roots_of, unite, worker_sets
from kvgraph.algorithms.inputs import check_weights, real_number, require_weights, weight_range
from kvgraph.algorithms.pointer_jumping import smallest_ids
from kvgraph.algorithms.priorities import priority


@kg.algorithm
def components(
    graph: kg.Graph, *, threshold: float | None = None, **options: Unpack[kg.RunOptions]
) -> kg.Result:
    """Label each vertex with the smallest id that a path joins it to, whatever the edges' directions.

    With a `threshold`, only edges of at least that weight count. Weights that came as float32 or float16 are
    compared in that precision. A threshold above every weight gives a warning.

    >>> graph = kg.Graph.from_edge_tuples([("p", "q", 0.97), ("q", "r", 0.6), ("r", "s", 0.9)])
    >>> components(graph, threshold=0.9).to_dict()
    {'p': 'p', 'q': 'p', 'r': 'r', 's': 'r'}
    """
    with kg.Job(graph, "components", version=1, **options) as job:
        if threshold is not None:
            threshold = _least_weight(job, real_number(threshold, "threshold"))
        params = {"threshold": threshold, "directed": graph.directed}
        return job.result(smallest_ids(job, job.run(graph, _components, params)))


def _least_weight(job: kg.Job, threshold: float) -> float:
    """Return the least float64 weight that meets a threshold, having checked it against the weights."""
    require_weights(job.graph, "threshold= (--threshold)")
    low, high = weight_range(job)
    if math.isnan(high):
        check_weights(job, lambda weights: weights == weights, "a threshold cannot judge that")
    precision = np.dtype(job.graph.details.get("weight_type", "float64")).type
    # As float32, 0.9 is 0.89999998. Where rounding goes up instead, no float32 lies in between, and a
    # weight that was computed since is judged by the threshold itself.
    with np.errstate(over="ignore"):
        least = min(threshold, float(precision(threshold)))
        if least > high >= low:
            first, last = (
                str(precision(end)) if float(precision(end)) == end else end for end in (low, high)
            )
            job.warn(
                f"no edge meets the threshold {threshold}: the weights range from {first} to {last}, "
                "so every vertex is a component of its own"
            )
    return least


@kg.program(value="int32", message="int32", per_partition=True)
def _components(part: kg.Part, threshold: float | None, directed: bool) -> None:
    """A value is the vertex's parent, or at a root its own index."""
    if part.superstep == 0:
        part.values = part.indexes
        return _send_edges(part, threshold, directed)
    if part.superstep == 1:
        part.values = roots_of(worker_sets(part), part.start, part.size)
    # The best parent is chosen before anything is passed on, so that a hub is done in one step.
    before = part.values.copy()
    for targets, others in part.pieces():
        _adopt(targets, others, part.values)
    for targets, others in part.pieces():
        part.send(*_pass_on(targets, others, part.values))
    abandoned = (before != part.values) & (before != part.indexes)
    part.send(before[abandoned], part.values[abandoned])
    part.vote_to_halt()


def _send_edges(part: kg.Part, threshold: float | None, directed: bool) -> None:
    sets = worker_sets(part)
    for sources, edges in part.edges.batches(["target"] if threshold is None else None):
        targets = edges["target"]
        if threshold is not None:
            strong = edges["weight"] >= threshold
            sources, targets = sources[strong], targets[strong]
        part.send(*unite(sets, part.start, sources, targets, directed))


@kg.kernel
def _adopt(targets: np.ndarray, others: np.ndarray, parents: np.ndarray) -> None:
    for position in range(len(targets)):
        if priority(others[position], 0) < priority(parents[targets[position]], 0):
            parents[targets[position]] = others[position]


@kg.kernel
def _pass_on(targets: np.ndarray, others: np.ndarray, parents: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the vertices that were not adopted, each with the parent that was."""
    later, earlier = np.empty(len(targets), np.int32), np.empty(len(targets), np.int32)
    count = 0
    for position in range(len(targets)):
        later[count], earlier[count] = others[position], parents[targets[position]]
        count += later[count] != earlier[count]
    return later[:count], earlier[:count]
