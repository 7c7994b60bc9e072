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
from kvgraph.algorithms.sources import ranked, warn_if_long, with_out_edges

#: So many centres are tried, unless one leaves a fringe as small as this.
_CENTRES, _SMALL_FRINGE = 4, 16
_LOW = (1 << 31) - 1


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
            longest, fringe = 0, with_out_edges(job)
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
        keys = job.map(np.int64, lambda own, score: score.astype(np.int64) << 31 | own, job.indexes, scores)
        tops = job.gather(job.group_by(leaders, keys, np.maximum, -1 << 63), leaders)
        return job.run(graph, _hops, initial=job.map(np.int32, lambda a, b: (a == b) - 1, keys, tops))

    def fringe_size(hops: kg.VertexColumn) -> int:
        return sum(job.collect(lambda own: int((own > longest // 2).sum()), hops))

    centres = [hops_from_top(job.map(np.int64, lambda edges: np.diff(edges.offsets) & _LOW, graph))]
    farthest, longest = centres[0], 0
    while (
        len(centres) < _CENTRES
        and job.converged
        and (not longest or fringe_size(centres[-1]) > _SMALL_FRINGE)
    ):
        there = hops_from_top(centres[-1])
        back = hops_from_top(there)
        longest = max(longest, *job.collect(lambda own: int(own.max()), back), 0)
        farthest = job.map(np.int32, lambda *all: np.maximum.reduce(all), farthest, centres[-1], there, back)
        centres.append(hops_from_top(job.map(np.int32, np.negative, farthest)))
    return longest, job.map(bool, lambda own: own > longest // 2, min(centres, key=fringe_size))


@kg.program(value="int32", message="bool", combiner="max")
def _hops(v: kg.Vertex, messages: np.ndarray) -> None:
    if v.value == -1 and len(messages):
        v.value = v.superstep
    if v.value == v.superstep:
        v.send_to_neighbors(True)
    v.vote_to_halt()
