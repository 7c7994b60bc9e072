"""How many shortest paths lead through each vertex, by Brandes' algorithm (2001).

A search counts the shortest paths from its source to every vertex. Then it goes back, deepest vertices first,
and each hands its predecessors its *share*: the paths that end at it or beyond, over those that reach it.

On a large, shallow graph many searches go `in_step`, as one program. With weights and on any other graph
they would seldom meet, so each thread does them `singly`.
"""

from __future__ import annotations

from typing import Any, Unpack

import numpy as np

import kvgraph as kg
from kvgraph.algorithms.betweenness.in_step import by_hops
from kvgraph.algorithms.betweenness.singly import add_dependencies
from kvgraph.algorithms.inputs import (
    MAX_WEIGHT,
    MAX_WEIGHT_TEXT,
    check_weights,
    id_list,
    require_weights,
    stored_edges,
)
from kvgraph.algorithms.searches.choice import is_deep
from kvgraph.algorithms.searches.summing import sum_of_searches
from kvgraph.algorithms.sources import ranked, warn_if_long, with_out_edges

#: The seconds that one source takes for an edge on two cores, where searches go in step.
_SECONDS = 6e-9
#: A graph with at most this many vertices and edges together fits in the cache, and under any budget.
_SMALL = 1 << 19
#: How to shorten a long run.
_ADVICE = "With samples=1000 (--samples 1000) it estimates the result from 1,000 sources."
#: Priorities are floats, and a source takes less than one for each vertex.
_MAX_PRIORITY = 1 << 53


@kg.algorithm
def betweenness(
    graph: kg.Graph,
    samples: int | None = None,
    sources: Any = None,
    normalized: bool = False,
    weighted: bool = False,
    seed: int = 0,
    *,
    skip_unknown: bool = False,
    **options: Unpack[kg.RunOptions],
) -> kg.Result:
    """Add up, over all pairs of other vertices, the fraction of their shortest paths that pass a vertex.

    Paths follow out-edges, and parallel edges make distinct paths. In an undirected graph a pair counts once.
    `normalized` divides by the number of pairs. With `weighted`, weights are lengths, and must be above 0.

    It takes a search from every vertex. `samples` estimates the result from that number of sources, drawn
    by `seed`. `sources` counts only the paths from those ids, by half in an undirected graph.
    `skip_unknown` leaves out the ids that the graph lacks, with a warning.

    >>> graph = kg.Graph.from_edges([1, 2, 3], [2, 3, 4], directed=False)
    >>> betweenness(graph).to_dict()
    {1: 0.0, 2: 2.0, 3: 2.0, 4: 0.0}
    """
    if samples is not None and sources is not None:
        raise kg.InputError("give samples= (--samples) or sources= (--source), not both")
    with kg.Job(graph, "betweenness", version=2, **options) as job:
        if weighted:
            require_weights(graph, "weighted= (--weighted)")
            rule = f"betweenness needs weights above 0, to {MAX_WEIGHT_TEXT}"
            check_weights(job, lambda weights: (weights > 0) & (weights <= MAX_WEIGHT), rule)
        count = graph.num_vertices
        scale = _scale(graph, normalized)
        if samples is not None:
            samples = kg.whole_number(samples, "samples", least=1)
        if sources is not None:
            marks = _marked(job, job.indexes_of(id_list(sources, "sources"), skip_unknown))
        elif samples is not None and samples < count:
            random = np.random.default_rng(kg.whole_number(seed, "seed", least=0))
            marks = _marked(job, random.choice(count, samples, replace=False))
            scale = scale * count / samples
        else:
            marks = with_out_edges(job)
        if weighted or count + stored_edges(graph) <= _SMALL or is_deep(job):
            sums = sum_of_searches(job, marks, add_dependencies, "betweenness", _ADVICE, weighted)
        else:
            sums = _sum_in_step(job, marks)
        scores = job.map(np.float64, lambda own: own * scale, sums)
        _refuse_lost_counts(job, scores)
        return job.result(scores)


def _sum_in_step(job: kg.Job, marks: kg.VertexColumn) -> kg.VertexColumn:
    """Return each vertex's part in the shortest paths from the marked ones."""
    graph = job.graph
    ranks, searches = ranked(job, marks)
    if searches * graph.num_vertices >= _MAX_PRIORITY:
        raise kg.InputError(f"{searches:,} sources would take years: give samples= (--samples)")
    warn_if_long(job, "this betweenness", searches, _SECONDS, _ADVICE)
    found = job.run(graph, by_hops(graph, searches), last=True, attributes={"rank": ranks})
    job.aggregated = {}
    return job.map(np.float64, lambda rows: rows["score"], found)


def _scale(graph: kg.Graph, normalized: bool) -> float:
    """Return the factor for the sums over ordered pairs of vertices."""
    if normalized:
        pairs = (graph.num_vertices - 1) * (graph.num_vertices - 2)
        return 1 / max(pairs, 1)
    return 1 if graph.directed else 0.5


def _marked(job: kg.Job, indexes: np.ndarray) -> kg.VertexColumn:
    return job.map(bool, lambda own: np.isin(own, indexes, kind="table"), job.indexes)


def _refuse_lost_counts(job: kg.Job, scores: kg.VertexColumn) -> None:
    """A search marks a vertex with inf if it has too many paths, and with -inf if an edge is too light."""

    def first(own: np.ndarray, score: np.ndarray) -> list[tuple[int, float]]:
        return [(int(own[place]), float(score[place])) for place in np.flatnonzero(~np.isfinite(score))[:1]]

    for ((index, score),) in filter(None, job.collect(first, job.indexes, scores)):
        vertex = f"the vertex {job.id_at(index)!r}"
        if score < 0:
            raise kg.InputError(
                f"an edge to {vertex} is too light to lengthen the path to it: raise its weight"
            )
        raise kg.InputError(f"more than 1e590 shortest paths lead to {vertex}, which is too many to count")
