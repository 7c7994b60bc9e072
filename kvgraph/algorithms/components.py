"""The smallest id in every vertex's connected component, by a union-find whose unions are messages.

A message says "you are connected to this vertex, which comes before you". A vertex keeps the first of
all it hears of as its parent, and passes the rest on as connections to that parent. This is Rem's
algorithm (Dijkstra, 1976), or the small-star step of Kiveris et al. (SoCC 2014). The vertices are in a
scrambled order, which keeps the trees shallow (Goel et al., SODA 2014): the number of supersteps grows
with the logarithm of a chain's length. The number of messages under way never grows.

Most edges never become a message: as far as the budget reaches, a worker sends only those that tell it
something new (`_sieve`).
"""

from __future__ import annotations

import math
from typing import Unpack

import numpy as np

from kvgraph.algorithms._columns import own_indexes
from kvgraph.algorithms._inputs import check_weights, real_number, require_weights, weight_range
from kvgraph.algorithms._pointer_jumping import smallest_ids
from kvgraph.algorithms._priorities import priority
from kvgraph.algorithms._union_find import UnionFindFilter
from kvgraph.compiler.kernels import kernel
from kvgraph.engine.job import Job
from kvgraph.engine.part import Part
from kvgraph.engine.program import program
from kvgraph.engine.runner import WEIGHT
from kvgraph.errors import KvgraphWarning, warn_caller
from kvgraph.graph.contents import Contents
from kvgraph.graph.edges import TARGET
from kvgraph.graph.graph import Graph
from kvgraph.graph.result import Result
from kvgraph.graph.weights import weight_type
from kvgraph.options import RunOptions
from kvgraph.runtime.context import ExecutionContext
from kvgraph.runtime.dispatch import clustered


@clustered
def components(graph: Graph, *, threshold: float | None = None, **options: Unpack[RunOptions]) -> Result:
    """Label each vertex with the smallest id that a path joins it to, whatever the edges' directions.

    With a `threshold`, only edges of at least that weight count. Weights that came as float32 or float16 are
    compared in that precision. A threshold above every weight gives a warning.

    >>> graph = Graph.from_edge_tuples([("p", "q", 0.97), ("q", "r", 0.6), ("r", "s", 0.9)])
    >>> components(graph, threshold=0.9).to_dict()
    {'p': 'p', 'q': 'p', 'r': 'r', 's': 'r'}
    """
    with Job(graph, **options) as job:
        if threshold is not None:
            threshold = _least_weight(job.ctx, graph.contents, real_number(threshold, "threshold"))
        params = {"threshold": threshold, "directed": graph.directed}
        return job.result(smallest_ids(job, job.run(graph.contents, _components, params)))


def _least_weight(ctx: ExecutionContext, graph: Contents, threshold: float) -> float:
    """Return the least float64 weight that meets a threshold, having checked it against the weights."""
    require_weights(graph, "threshold= (--threshold)")
    low, high = weight_range(ctx, graph)
    if math.isnan(high):
        check_weights(ctx, graph, lambda weights: weights == weights, "a threshold cannot judge that")
    precision = weight_type(graph).type
    # As float32, 0.9 is 0.89999998. Where rounding goes up instead, no float32 lies in between, and a
    # weight that was computed since is judged by the threshold itself.
    with np.errstate(over="ignore"):
        least = min(threshold, float(precision(threshold)))
        if least > high >= low:
            ends = (str(precision(end)) if float(precision(end)) == end else end for end in (low, high))
            message = "no edge meets the threshold {}: the weights range from {} to {}".format(
                threshold, *ends
            )
            warn_caller(f"{message}, so every vertex is a component of its own", KvgraphWarning)
    return least


@program(value="int32", message="int32", per_partition=True)
def _components(part: Part, threshold: float | None, directed: bool) -> None:
    """A value is the vertex's parent, or at a root its own index."""
    if part.superstep == 0:
        part.values = own_indexes(part)
        return _send_edges(part, threshold, directed)
    if part.superstep == 1:
        part.values = UnionFindFilter.of(part).roots(part.start, part.size)
    # The best parent is chosen before anything is passed on, so that a hub is done in one step.
    before = part.values.copy()
    for targets, others in part.pieces():
        _adopt(targets, others, part.values)
    for targets, others in part.pieces():
        part.send(*_pass_on(targets, others, part.values))
    abandoned = (before != part.values) & (before != own_indexes(part))
    part.send(before[abandoned], part.values[abandoned])
    part.vote_to_halt()


def _send_edges(part: Part, threshold: float | None, directed: bool) -> None:
    known = UnionFindFilter.of(part)
    for sources, edges in part.edges.batches([TARGET] if threshold is None else None):
        targets = edges[TARGET]
        if threshold is not None:
            strong = edges[WEIGHT] >= threshold
            sources, targets = sources[strong], targets[strong]
        part.send(*known.sift(part.start, sources, targets, directed))


@kernel
def _adopt(targets: np.ndarray, others: np.ndarray, parents: np.ndarray) -> None:
    for position in range(len(targets)):
        if priority(others[position], 0) < priority(parents[targets[position]], 0):
            parents[targets[position]] = others[position]


@kernel
def _pass_on(targets: np.ndarray, others: np.ndarray, parents: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The vertices that were not adopted, each with the parent that was."""
    later, earlier = np.empty(len(targets), np.int32), np.empty(len(targets), np.int32)
    count = 0
    for position in range(len(targets)):
        later[count], earlier[count] = others[position], parents[targets[position]]
        count += later[count] != earlier[count]
    return later[:count], earlier[:count]
