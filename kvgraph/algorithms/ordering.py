"""Neighbour lists by ascending target, and the bisection that finds a vertex in one."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

import kvgraph as kg
from kvgraph.algorithms.priorities import INDEX_BITS, INDEX_MASK

#: The memory that sorting takes for each edge: its key, its place, and the sorted copy.
_SORTING_BYTES = 32


def with_ascending_targets(job: kg.Job, graph: kg.Graph, weights: bool = False) -> kg.Graph:
    """Return a directed graph of the same out-edges, sorted. Parallel edges keep their order.

    It has no edge attribute, unless it is to keep the `weights`.
    """

    def sort(batches: Iterable[kg.Neighborhoods]) -> Iterator[Any]:
        for batch in batches:
            sources = batch.local.repeat(np.diff(batch.offsets))
            keys = sources << INDEX_BITS | batch.targets
            if weights:
                order = keys.argsort(kind="stable")
                yield sources, {"target": batch.targets[order], "weight": batch.weights[order]}
            else:
                keys.sort()
                yield sources, {"target": keys & INDEX_MASK}

    unused_items = job.column(bool, False)
    whole_vertices = job.neighborhoods(graph, unused_items, extra=_SORTING_BYTES)
    return job.with_edges(sort, whole_vertices, attributes={"weight": np.float64} if weights else {})


def first_at_least(ascending: np.ndarray, start: int, stop: int, index: int) -> int:
    """In a kernel, return the first position from `start` on whose item is at least `index`, or `stop`."""
    if start == stop:
        return stop
    count = stop - start
    while count > 1:
        half = count >> 1
        start += half * (ascending[np.uint64(start + half - 1)] < index)  # a branch would be mispredicted
        count -= half
    return start + (ascending[np.uint64(start)] < index)
