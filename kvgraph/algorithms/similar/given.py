"""The scores of given pairs.

The pairs stay in their order, and each looks up its two sorted lists of neighbours, in memory or in pages. It
seeks the shorter list's items in the longer, so a hub costs little unless it is paired with another.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from queue import Empty, SimpleQueue
from typing import Any

import numpy as np

import kvgraph as kg
from kvgraph.algorithms.ordering import with_ascending_targets
from kvgraph.algorithms.searches.space import edge_bytes
from kvgraph.algorithms.similar.measures import (
    ADAMIC_ADAR,
    SCORED_PAIR,
    Scoring,
    count_indexes,
    count_members,
    score,
    worths_of,
)

#: The most pairs in one call of the kernel, which Ctrl-C has to wait for.
_PAIRS_AT_ONCE = 1 << 13
#: Where not all edges fit, those in memory get this part of the room. The threads' caches get the rest.
_SHARED_PART = 1 / 2


def score_pairs(job: kg.Job, simple: kg.Graph, pairs: Any, scoring: Scoring) -> kg.VertexColumn:
    """Emit a row for each of `kg.read_pairs`. Return how many rows have each vertex as their source."""
    lists = with_ascending_targets(job, simple)
    has_worths = scoring.measure == ADAMIC_ADAR
    if has_worths:
        lists = _with_worths(job, lists, scoring)

    needed = edge_bytes(lists, has_worths)
    size = kg.room_for_tasks(job)
    shared = kg.ArrayRoom(job, size if needed <= size else int(size * _SHARED_PART), needed)
    edges = kg.whole_edges(job, shared, weights=has_worths, graph=lists)
    del lists  # its blocks would crowd the copy
    paged_bytes = sum(array.nbytes for array in edges) - shared.held
    thread_bytes = kg.room_for_each_thread(job, shared.held, paged_bytes)
    idle_rooms: SimpleQueue[kg.ArrayRoom] = SimpleQueue()

    def scored(batches: Iterable[np.ndarray]) -> Iterator[dict[str, np.ndarray]]:
        try:
            room = idle_rooms.get_nowait()
        except Empty:
            room = kg.ArrayRoom(job, thread_bytes, paged_bytes)
        for batch in batches:
            for start in range(0, len(batch), _PAIRS_AT_ONCE):
                sources = batch["source"][start : start + _PAIRS_AT_ONCE].copy()
                targets = batch["target"][start : start + _PAIRS_AT_ONCE].copy()
                scores = room.call(_scores, edges, sources, targets, scoring)
                countdown.add(len(scores))
                yield {"source": sources, "target": targets, "score": scores}
        idle_rooms.put(room)

    total = sum(job.collect(lambda batches: sum(map(len, batches)), pairs))
    with kg.countdown(job, "scoring the pairs", total, "") as countdown:
        job.emit(SCORED_PAIR, scored, pairs)
    return count_indexes(job, np.int64, lambda batches: (batch["source"].copy() for batch in batches), pairs)


def _with_worths(job: kg.Job, simple: kg.Graph, scoring: Scoring) -> kg.Graph:
    """Return the graph with its targets' worths as weights, so that they lie in the order of the lists."""

    def weighed(edges: kg.EdgePartition, at_targets: Iterable[np.ndarray]) -> Iterator[Any]:
        for (sources, columns), weights in zip(edges.batches(), at_targets, strict=True):
            yield sources, columns | {"weight": weights}

    worths = job.map(np.float64, lambda members: worths_of(members, scoring), count_members(job, simple))
    return job.with_edges(weighed, simple, job.gather_targets(simple, worths), attributes={"weight": "f8"})


@kg.kernel
def _scores(edges: kg.WholeEdges, sources: np.ndarray, targets: np.ndarray, scoring: Scoring) -> np.ndarray:
    scores = np.zeros(len(sources))
    for pair in range(len(sources)):
        one = _edges_of(edges, sources[pair])
        other = _edges_of(edges, targets[pair])
        a = one[1] - one[0]
        b = other[1] - other[0]
        shared = _shared_worth(edges, one, other) if a <= b else _shared_worth(edges, other, one)
        if shared:
            scores[pair] = score(a, b, shared, scoring)
    return scores


def _edges_of(edges: kg.WholeEdges, vertex: int) -> tuple[int, int]:
    return edges.offsets[vertex], edges.offsets[vertex + 1]


def _shared_worth(edges: kg.WholeEdges, shorter: tuple[int, int], longer: tuple[int, int]) -> float:
    """Return the worth of the targets that two ranges of edges have in common."""
    shared = 0.0
    position, stop = longer
    for edge in range(shorter[0], shorter[1]):
        target = edges.targets[edge]
        position = _gallop(edges.targets, position, stop, target)
        if position == stop:
            break
        if edges.targets[position] == target:
            shared += edges.weights[edge] if len(edges.weights) else 1.0
    return shared


def _gallop(targets: np.ndarray, start: int, stop: int, target: int) -> int:
    """Return the first position from `start` on whose item is at least `target`, or else `stop`."""
    stride = 1
    while start + stride <= stop and targets[start + stride - 1] < target:
        start += stride
        stride *= 2
    while stride > 1:
        stride //= 2
        if start + stride <= stop and targets[start + stride - 1] < target:
            start += stride
    return start
