"""Random walks, as DeepWalk (Perozzi, Al-Rfou and Skiena, 2014) and node2vec feed them to word2vec.

A walker is a message that moves along the edges. It carries no path: each vertex emits the visits that it
gets, and one shuffle takes those to the walks' starts.

Steps by weight need running totals of the weights, and node2vec's need sorted edges. For many walks the whole
graph is *prepared* in that way. For a few, each vertex prepares its own edges when a walker comes. The walks
are the same.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any, Unpack

import numpy as np

import kvgraph as kg
from kvgraph.algorithms.inputs import (
    MAX_WEIGHT_TEXT,
    check_weights,
    greatest_degree,
    id_list,
    is_summable,
    real_number,
    require_weights,
    stored_edges,
)
from kvgraph.algorithms.ordering import with_ascending_targets
from kvgraph.algorithms.walks.node2vec import biased_walk
from kvgraph.algorithms.walks.steps import VISIT, walk, with_running_totals

#: The most ids in all walks from one vertex.
_MAX_PLACES = 1 << 24
#: The most places that are filled at once, unless one vertex's walks have more.
_PLACES_AT_ONCE = 1 << 20
#: The greatest p or q, and the inverse of the least. The trials for a step grow with their distance from 1.
_MAX_BIAS = 100
#: The memory that a vertex needs for each of its edges, to sort them and to add up their weights.
_PREPARING_BYTES = 32


@kg.algorithm
def random_walks(
    graph: kg.Graph,
    length: int,
    walks: int = 1,
    seed: int = 0,
    *,
    weighted: bool = False,
    p: float = 1.0,
    q: float = 1.0,
    sources: Any = None,
    skip_unknown: bool = False,
    **options: Unpack[kg.RunOptions],
) -> kg.Result:
    """Emit `walks` walks from every vertex, in the column "walk": lists of `length` ids, the start first.

    Each step takes any out-edge alike, or by its weight if `weighted`. As in node2vec, that chance is divided
    by `p` for an edge back to the previous vertex, and by `q` for an edge to any other vertex that the
    previous one has no edge to. A walk ends early where there is no edge to take. With `sources`, only those
    ids start walks. The result's values count each vertex's visits.

    >>> result = random_walks(kg.Graph.from_edges([1, 2, 4], [2, 1, 3]), 3)
    >>> result.emitted.to_arrow()["walk"].to_pylist()
    [[1, 2, 1], [2, 1, 2], [3], [4, 3]]
    """
    length = kg.whole_number(length, "length", least=1)
    walks = kg.whole_number(walks, "walks", least=1)
    if length * walks > _MAX_PLACES:
        raise kg.InputError(f"length times walks can be at most {_MAX_PLACES:,}, not {length * walks:,}")
    biases = {"p": _bias(p, "p"), "q": _bias(q, "q")}
    is_biased = biases != {"p": 1, "q": 1}

    with kg.Job(graph, "random_walks", version=2, **options) as job:
        starts = None
        if sources is not None:
            starts = np.unique(job.indexes_of(id_list(sources, "sources"), skip_unknown))
        params: dict[str, Any] = {"length": length, "walks": walks}
        if is_biased:
            params |= biases
        weighted = weighted and graph.num_edges > 0
        if weighted:
            require_weights(graph, "weighted= (--weighted)")
            check_weights(job, is_summable, f"a walk needs weights from 0 to {MAX_WEIGHT_TEXT}")
            params["weighted"] = True

        if (is_biased or weighted) and starts is not None and _are_few(job, len(starts) * walks * length):
            _make_room_to_prepare(job)
            params["unprepared"] = True
        else:
            if is_biased:
                graph = with_ascending_targets(job, graph, weighted)
            if weighted:
                graph = with_running_totals(job, graph)

        program = biased_walk if is_biased else walk
        counts = job.run(graph, program, params, seed=seed, last=True, awake=starts)
        visits = job.shuffle(VISIT, _to_starts, job.emitted, whole=True)
        job.emit([("walk", ("vertex", length))], partial(_assemble, length, walks), visits)
        return job.result(counts)


def _bias(given: Any, name: str) -> float:
    """Return the argument `p` or `q`, checked."""
    bias = real_number(given, name)
    if not 1 / _MAX_BIAS <= bias <= _MAX_BIAS:
        raise kg.InputError(f"{name} must be from {1 / _MAX_BIAS} to {_MAX_BIAS}, not {given!r}")
    return bias


def _are_few(job: kg.Job, visits: int) -> bool:
    """Return whether some visits are likely to meet fewer edges than the graph has.

    A walk comes to a vertex about in proportion to its degree.
    """

    def squared_degrees(edges: kg.EdgePartition) -> float:
        return float(np.square(np.diff(edges.offsets), dtype=np.float64).sum())

    edges = stored_edges(job.graph)
    usual_degree = sum(job.collect(squared_degrees, job.graph)) / max(edges, 1)
    return visits * usual_degree < edges


def _make_room_to_prepare(job: kg.Job) -> None:
    """Check that any vertex can prepare its own edges in the budget, and run no more threads than can."""
    size = greatest_degree(job, job.graph) * _PREPARING_BYTES
    job.require(size, "walking through the vertex that has the most edges")
    job.limit_threads(size)


def _to_starts(emitted: Iterable[np.ndarray]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    for visits in emitted:
        yield visits["start"], visits


def _assemble(
    length: int, walks: int, visits: Iterable[tuple[np.ndarray, np.ndarray]]
) -> Iterator[dict[str, np.ndarray]]:
    """Yield the walks from some starts at a time, given the visits in order of their starts."""
    starts_at_once = max(_PLACES_AT_ONCE // (walks * length), 1)
    for local, rows in visits:
        firsts = np.append(0, np.flatnonzero(local[1:] != local[:-1]) + 1)  # each start's first visit
        for number, some in enumerate(np.split(rows, firsts[starts_at_once::starts_at_once])):
            starts = min(starts_at_once, len(firsts) - number * starts_at_once)
            paths = np.full((starts, walks * length), kg.NO_VERTEX, np.int32)
            _place(some, paths)
            yield {"walk": paths.reshape(-1, length)}


@kg.kernel
def _place(visits: np.ndarray, paths: np.ndarray) -> None:
    """Write the visits to `paths`, which has a row for each of their starts."""
    row = 0
    start = visits[0].start
    for visit in visits:
        if visit.start != start:
            start = visit.start
            row += 1
        paths[row, visit.place] = visit.at
