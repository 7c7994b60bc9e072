"""Random walks, as DeepWalk (Perozzi, Al-Rfou and Skiena, 2014) feeds them to word2vec.

A walker is a message that moves one edge in each superstep. It carries no path: each vertex emits the visits
that it gets, and one shuffle takes those to the walks' starts.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, Unpack

import numpy as np

import kvgraph as kg
from kvgraph.algorithms.inputs import MAX_WEIGHT_TEXT, check_weights, is_summable, require_weights

#: The most ids in all walks from one vertex.
_MAX_PLACES = 1 << 24
#: A walker has its start, and its place among the ids of the walks from there.
_WALKER = [("start", "int32"), ("place", "int32")]
_VISIT = np.dtype([*_WALKER, ("at", "int32")])
#: The most places that are filled at once, unless one vertex's walks have more.
_PLACES_AT_ONCE = 1 << 20


@kg.algorithm
def random_walks(
    graph: kg.Graph,
    length: int,
    walks: int = 1,
    seed: int = 0,
    *,
    weighted: bool = False,
    **options: Unpack[kg.RunOptions],
) -> kg.Result:
    """Emit `walks` walks from every vertex, in the column "walk": lists of `length` ids, the start first.

    Each step takes any out-edge alike, or by its weight if `weighted`. A walk ends early where there is no
    edge to take. The result's values count each vertex's visits.

    >>> result = random_walks(kg.Graph.from_edges([1, 2, 4], [2, 1, 3]), 3)
    >>> result.emitted.to_arrow()["walk"].to_pylist()
    [[1, 2, 1], [2, 1, 2], [3], [4, 3]]
    """
    length = kg.whole_number(length, "length", least=1)
    walks = kg.whole_number(walks, "walks", least=1)
    if length * walks > _MAX_PLACES:
        raise kg.InputError(f"length times walks can be at most {_MAX_PLACES:,}, not {length * walks:,}")

    def assemble(visits: Iterable[tuple[np.ndarray, np.ndarray]]) -> Iterator[dict[str, np.ndarray]]:
        """Yield the walks from some starts at a time, given the visits in order of their starts."""
        starts_at_once = max(_PLACES_AT_ONCE // (walks * length), 1)
        for local, rows in visits:
            cuts = range(local[0] + starts_at_once, local[-1] + 1, starts_at_once)
            for some in np.split(rows, local.searchsorted(cuts)):
                starts = some["start"][-1] - some["start"][0] + 1
                paths = np.full((starts, walks * length), kg.NO_VERTEX, np.int32)
                _place(some, paths)
                yield {"walk": paths.reshape(-1, length)}

    with kg.Job(graph, "random_walks", version=1, **options) as job:
        params: dict[str, Any] = {"length": length, "walks": walks}
        if weighted and graph.num_edges:
            require_weights(graph, "weighted= (--weighted)")
            check_weights(job, is_summable, f"a walk needs weights from 0 to {MAX_WEIGHT_TEXT}")
            graph = job.with_edges(_with_running_totals, graph, attributes={"weight": np.float64})
            params["weighted"] = True
        counts = job.run(graph, _walk, params, seed=seed, last=True)
        visits = job.shuffle(_VISIT, _to_starts, job.emitted, whole=True)
        job.emit([("walk", ("vertex", length))], assemble, visits)
        return job.result(counts)


def _to_starts(emitted: Iterable[np.ndarray]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    for visits in emitted:
        yield visits["start"], visits


@kg.program(value="int64", message=_WALKER, emits=_VISIT)
def _walk(v: kg.Vertex, walkers: np.ndarray, length: int, walks: int, weighted: Any = None) -> None:
    count = len(walkers) if v.superstep else walks
    v.value += count
    goes_on = v.superstep + 1 < length and v.out_degree > 0
    if weighted is not None:
        goes_on = goes_on and v.weights[-1] > 0
    for number in range(count):
        if v.superstep == 0:
            start = v.index
            place = number * length
        else:
            start = walkers[number].start
            place = walkers[number].place
        v.emit((start, place, v.index))
        if goes_on and weighted is None:
            v.send(v.neighbors[int(v.random() * v.out_degree)], (start, place + 1))
        elif goes_on:
            v.send(v.neighbors[_edge_at(v.weights, v.random())], (start, place + 1))
    v.vote_to_halt()


@kg.kernel
def _edge_at(totals: np.ndarray, share: float) -> int:
    """Return the first edge whose running total is above that share of the last."""
    low = 0
    high = len(totals) - 1
    while low < high:
        middle = (low + high) >> 1
        if totals[middle] / totals[-1] > share:
            high = middle
        else:
            low = middle + 1
    return low


def _with_running_totals(edges: kg.EdgePartition) -> Iterator[tuple[np.ndarray, dict[str, np.ndarray]]]:
    """Yield the edges, each with the sum of its source's weights up to its own."""
    totals = np.zeros(len(edges.offsets))
    for sources, columns in edges.batches(["target", "weight"]):
        yield sources, columns | {"weight": _accumulate(sources, columns["weight"], totals)}


@kg.kernel
def _accumulate(sources: np.ndarray, weights: np.ndarray, totals: np.ndarray) -> np.ndarray:
    running = np.empty(len(weights))
    for edge in range(len(weights)):
        totals[sources[edge]] += weights[edge]
        running[edge] = totals[sources[edge]]
    return running


@kg.kernel
def _place(visits: np.ndarray, paths: np.ndarray) -> None:
    for visit in visits:
        paths[visit.start - visits[0].start, visit.place] = visit.at
