"""Steps that take an out-edge by its weight alone, and the program of walks that take no others."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

import kvgraph as kg

#: A walker has its start, and its place among the ids of the walks from there.
WALKER = [("start", "int32"), ("place", "int32")]
VISIT = np.dtype([*WALKER, ("at", "int32")])


@kg.program(value="int64", message=WALKER, emits=VISIT)
def walk(
    v: kg.Vertex, walkers: np.ndarray, length: int, walks: int, weighted: Any = None, unprepared: Any = None
) -> None:
    """Each flag is True or None, so that only its own branches are compiled.

    The weights are `with_running_totals`, unless the graph is `unprepared`.
    """
    count = len(walkers) if v.superstep else walks
    v.value += count
    goes_on = v.superstep + 1 < length and v.out_degree > 0
    if weighted is not None:
        totals = v.weights
        if unprepared is not None:
            totals = np.cumsum(totals)
        goes_on = goes_on and totals[-1] > 0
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
        if goes_on and weighted is not None:
            v.send(v.neighbors[edge_at(totals, v.random())], (start, place + 1))
    v.vote_to_halt()


@kg.kernel
def edge_at(totals: np.ndarray, share: float) -> int:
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


def with_running_totals(job: kg.Job, graph: kg.Graph) -> kg.Graph:
    """Return the graph in which each edge weighs the sum of its source's weights up to its own."""

    def totalled(edges: kg.EdgePartition) -> Iterator[tuple[np.ndarray, dict[str, np.ndarray]]]:
        totals = np.zeros(len(edges.offsets))
        for sources, columns in edges.batches(["target", "weight"]):
            yield sources, columns | {"weight": _accumulate(sources, columns["weight"], totals)}

    return job.with_edges(totalled, graph, attributes={"weight": np.float64})


@kg.kernel
def _accumulate(sources: np.ndarray, weights: np.ndarray, totals: np.ndarray) -> np.ndarray:
    running = np.empty(len(weights))
    for edge in range(len(weights)):
        totals[sources[edge]] += weights[edge]
        running[edge] = totals[sources[edge]]
    return running
