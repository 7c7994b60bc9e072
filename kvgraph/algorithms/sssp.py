"""The distance from a start to every vertex, as in the Pregel paper (Malewicz et al., 2010).

A vertex tells its neighbours of each improvement, so a superstep touches only the partitions that an
improvement reaches. Edges are streamed a block at a time: not even one vertex's have to fit in memory.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from typing import Any, Unpack

import numpy as np

import kvgraph as kg
from kvgraph.algorithms.inputs import check_weights, edge_name, id_list, refuse_unused_numbers

# Values and messages are rows of a distance and, only if it is asked for, the index it came by way of.
_DISTANCE, _VIA = range(2)
#: Half the last bit of the largest float. No smaller distance overflows, whatever finite weight is added.
_NEAR_OVERFLOW = 2.0**970


@kg.algorithm
def sssp(
    graph: kg.Graph, source: Any, *, predecessors: bool = False, **options: Unpack[kg.RunOptions]
) -> kg.Result:
    """Find the least total weight of a path along out-edges from `source`, an id or several; else inf.

    Without weights each edge weighs 1. A negative or NaN weight is an error, and so is a distance past the
    largest float. An edge of infinite weight leads nowhere. `predecessors` adds the column "predecessor":
    the id before each vertex on a shortest path, or null. Following it always leads to a start.

    >>> graph = kg.Graph.from_edge_tuples([("a", "b", 9), ("a", "b", 4), ("b", "c", 0), ("d", "a", 1)])
    >>> result = sssp(graph, "a", predecessors=True)
    >>> result.to_dict()
    {'a': 0.0, 'b': 4.0, 'c': 4.0, 'd': inf}
    >>> result.to_dict("predecessor")
    {'a': None, 'b': 'a', 'c': 'b', 'd': None}
    """
    with kg.Job(graph, "sssp", version=1, **options) as job:
        starts = np.unique(job.indexes_of(id_list(source, "source")))
        refuse_unused_numbers(graph)
        check_weights(job, lambda weights: weights >= 0, "shortest paths need weights of 0 or more")
        unreached = [math.inf, kg.NO_VERTEX] if predecessors else [math.inf]
        row = np.dtype((np.float64, (len(unreached),)))
        relax = kg.program(value=row, message=row, per_partition=True)(_sssp)
        found = job.run(graph, relax, {"starts": starts}, unreached, last=True)
        extras = {}
        if predecessors:
            extras["predecessor"] = job.ids_at(job.map(np.int32, lambda rows: rows[:, _VIA], found))
        distances = job.map(np.float64, lambda rows: rows[:, _DISTANCE], found)
        if job.converged and "weight" in graph.edge_attributes:
            _refuse_overflow(job, distances)
        return job.result(distances, extras)


def _refuse_overflow(job: kg.Job, distances: kg.VertexColumn) -> None:
    """Raise if a finite edge leads from a finite distance to a vertex that seems unreached.

    An overflow on the way is no error in itself, since a shorter path may come later.
    """

    def far_vertices(own: np.ndarray) -> np.ndarray:
        return np.flatnonzero((own >= _NEAR_OVERFLOW) & (own < math.inf))

    def far_edges(indexes: np.ndarray, own: np.ndarray, edges: kg.EdgePartition) -> Iterator[Any]:
        far = far_vertices(own)
        for which, columns in edges.expand(far, ("target", "weight")):
            finite = columns["weight"] < math.inf
            yield columns["target"][finite], indexes[far[which[finite]]]

    def first_fault(indexes: np.ndarray, own: np.ndarray, received: Iterable[Any]) -> tuple[int, int] | None:
        for targets, sources in received:
            if len(lost := np.flatnonzero(own[targets] == math.inf)):
                return int(sources[lost[0]]), int(indexes[targets[lost[0]]])
        return None

    if not any(job.collect(lambda own: len(far_vertices(own)), distances)):
        return
    sources = job.shuffle(np.int64, far_edges, job.indexes, distances, job.graph)
    for fault in filter(None, job.collect(first_fault, job.indexes, distances, sources)):
        raise kg.InputError(
            f"{edge_name(job, *fault)} takes a shortest path past the largest float, 1.8e308: "
            "scale the weights down, or give an edge that cannot be used the weight inf"
        )


def _sssp(part: kg.Part, starts: Any) -> None:
    improved = np.zeros(part.size, np.bool_)
    if part.superstep == 0:
        first, last = np.searchsorted(starts, [part.start, part.start + part.size])
        improved[starts[first:last] - part.start] = True
        part.values[improved, _DISTANCE] = 0.0
    for targets, offers in part.pieces():
        _accept(targets, offers, part.values, improved)
    part.vote_to_halt()
    if not len(senders := np.flatnonzero(improved)):
        return
    own = part.values[senders]
    own[:, _VIA:] = (senders + part.start)[:, None]
    if "weight" not in part.edges.columns:
        own[:, _DISTANCE] += 1.0
        return part.send_to_neighbors(senders, own)
    for which, edges in part.edges.expand(senders, ("target", "weight")):
        part.send(edges["target"], _extended(own, which, edges["weight"]))


@kg.kernel
def _accept(targets: np.ndarray, offers: np.ndarray, best: np.ndarray, improved: np.ndarray) -> None:
    """Keep the strictly shorter offers, so that no cycle of weight 0 gets into the predecessors."""
    for position in range(len(targets)):
        target = np.uint64(targets[position])
        if offers[position, _DISTANCE] < best[target, _DISTANCE]:
            for column in range(best.shape[1]):
                best[target, column] = offers[position, column]
            improved[target] = True


@kg.kernel
def _extended(own: np.ndarray, which: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the distance that each edge offers its target."""
    offers = np.empty((len(which), own.shape[1]))
    for edge in range(len(which)):
        offers[edge, _DISTANCE] = own[which[edge], _DISTANCE] + weights[edge]
        if own.shape[1] > _VIA:
            offers[edge, _VIA] = own[which[edge], _VIA]
    return offers
