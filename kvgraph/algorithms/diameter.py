"""The diameter, by searches from the fringe (iFUB: Crescenzi, Grossi, Habib, Lanzi and Marino, 2013).

Two vertices that are within half the longest known distance of their component's centre are no further apart
than that. So only the others, the *fringe*, need a search of their own. A few sweeps find a long distance and
a good centre, in all components at once.
"""

from __future__ import annotations

from typing import Unpack

import numpy as np

import kvgraph as kg
from kvgraph.algorithms.bitsets import SECONDS, search_from_all
from kvgraph.algorithms.components.connecting import connect
from kvgraph.algorithms.inputs import require_finished
from kvgraph.algorithms.priorities import INDEX_BITS, INDEX_MASK
from kvgraph.algorithms.sources import ranked, warn_if_long, with_out_edges

#: The most centres that are tried.
_CENTRES = 4
#: No further centre is tried after one that leaves a fringe of at most this many vertices.
_SMALL_FRINGE = 16
#: In place of a vertex's hops.
_UNREACHED = -1


@kg.algorithm
def diameter(graph: kg.Graph, directed: bool = True, **options: Unpack[kg.RunOptions]) -> int:
    """Return the most hops of any shortest path. Pairs that no path joins do not count, nor do weights.

    In a directed graph, paths follow the edges unless `directed` is false. That takes a search from every
    vertex, where an undirected graph seldom needs more than a few hundred.

    >>> graph = kg.Graph.from_edges([1, 3, 8], [2, 2, 9])
    >>> diameter(graph), diameter(graph, directed=False)
    (1, 2)
    """
    with kg.Job(graph, "diameter", version=1, **options) as job:
        if directed and graph.directed:
            longest = 0
            fringe = with_out_edges(job)
            advice = "With directed=False (--undirected) it seldom needs many."
        else:
            graph = kg.undirected(job, graph, weights=False)
            longest, fringe = _sweep(job, graph)
            advice = "Nearly all are equally far from the others, so none can be ruled out."
        ranks, sources = ranked(job, fringe)
        warn_if_long(job, "this diameter", sources, SECONDS, advice)
        if sources:
            longest = max(longest, search_from_all(job, graph, ranks, sources)[1])
        require_finished(job)
        return longest


def _sweep(job: kg.Job, graph: kg.Graph) -> tuple[int, kg.VertexColumn]:
    """Return a distance that two vertices have, and mark the fringe, among which any longer one begins."""
    (leaders,) = connect(job, graph)

    def hops_from_top(scores: kg.VertexColumn) -> kg.VertexColumn:
        """Search from the vertex with the highest score in each component."""
        keys = job.map(np.int64, _by_score_and_index, job.indexes, scores)
        tops = job.gather(job.group_by(leaders, keys, np.maximum, np.iinfo(np.int64).min), leaders)
        initial = job.map(np.int32, lambda key, top: np.where(key == top, 0, _UNREACHED), keys, tops)
        return job.run(graph, _hops, initial=initial)

    def fringe_size(hops: kg.VertexColumn) -> int:
        return sum(job.collect(lambda own: int((own > longest // 2).sum()), hops))

    degrees = job.map(np.int64, lambda edges: np.diff(edges.offsets) & INDEX_MASK, graph)
    centres = [hops_from_top(degrees)]  # a centre is known by every vertex's hops from it
    farthest = centres[0]  # each vertex's most hops in any search so far
    longest = 0
    while len(centres) < _CENTRES and job.converged:
        if longest and fringe_size(centres[-1]) <= _SMALL_FRINGE:
            break
        there = hops_from_top(centres[-1])
        back = hops_from_top(there)
        longest = max([longest, *job.collect(lambda own: int(own.max()), back)])
        farthest = job.map(np.int32, lambda *all: np.maximum.reduce(all), farthest, centres[-1], there, back)
        centres.append(hops_from_top(job.map(np.int32, np.negative, farthest)))
    best = min(centres, key=fringe_size)
    return longest, job.map(bool, lambda own: own > longest // 2, best)


def _by_score_and_index(indexes: np.ndarray, scores: np.ndarray) -> np.ndarray:
    return scores.astype(np.int64) << INDEX_BITS | indexes


@kg.program(value="int32", message="bool", combiner="max")
def _hops(v: kg.Vertex, messages: np.ndarray) -> None:
    if v.value == _UNREACHED and len(messages):
        v.value = v.superstep
    if v.value == v.superstep:
        v.send_to_neighbors(True)
    v.vote_to_halt()
