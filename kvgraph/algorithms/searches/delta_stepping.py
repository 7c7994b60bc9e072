"""One large search by weights, on one thread: delta-stepping in arrays, with no messages.

An *offer* is a vertex and a distance that it has been given. Each round relaxes the edges of the offers that
are within one step of the least. Unlike Dijkstra's algorithm, it can then wait for many cache misses at once.
"""

from __future__ import annotations

import math

import numpy as np

import kvgraph as kg
from kvgraph.algorithms.searches.space import edge_bytes, edges_of

_OFFER = np.dtype([("vertex", np.int64), ("distance", np.float64)])
#: The most offers that may wait. A search with more is wide enough for supersteps on all threads.
_CAPACITY = 1 << 17
#: The search is given up after this many looks at an offer for each vertex and edge: the step does not suit.
_MOST_LOOKS = 16
#: This many relaxed edges count as a look, since a hub's edges may be relaxed often and make no offers.
_EDGES_FOR_A_LOOK = 8
#: A kernel returns after this many looks, so that Ctrl-C is noticed.
_LOOKS_AT_ONCE = 1 << 22
#: The offers between one stage of prefetching and the next.
_AHEAD = 4


def distances_in_arrays(job: kg.Job, starts: np.ndarray, step: float) -> kg.VertexColumn | None:
    """Return every vertex's distance, or None if the search is given up."""
    count = job.graph.num_vertices
    if len(starts) > _CAPACITY:
        return None
    offers = np.zeros(_CAPACITY, _OFFER)
    offers["vertex"][: len(starts)] = starts
    due = np.empty_like(offers)
    needed = edge_bytes(job.graph, True) + 8 * count
    size = min(needed, kg.room_for_tasks(job) - offers.nbytes - due.nbytes)
    room = kg.ArrayRoom(job, size, needed)
    distances = room.full(count, np.float64, math.inf)
    edges = kg.whole_edges(job, room, weights=True)
    for start in starts.tolist():
        room.write(distances, start, np.zeros(1))
    waiting = len(starts)
    for _ in range(math.ceil(_MOST_LOOKS * (count + len(edges.targets)) / _LOOKS_AT_ONCE)):
        waiting = room.call(_do_rounds, edges, distances, offers, waiting, due, step)
        if waiting <= 0:
            break
    if waiting:
        return None
    del edges
    room.release()
    return job.map(np.float64, lambda own: room.read(distances, own[0], own[-1] + 1), job.indexes)


@kg.kernel
def _do_rounds(
    edges: kg.WholeEdges,
    distances: np.ndarray,
    offers: np.ndarray,
    waiting: int,
    due: np.ndarray,
    step: float,
) -> int:
    """Go on from the first `waiting` offers. Return how many wait then, or -1 if they are too many."""
    edges, distances, offers, due = kg.borrowed((edges, distances, offers, due))
    looks = 0
    while waiting > 0 and looks < _LOOKS_AT_ONCE:
        looks += waiting
        waiting, count = _take_due(offers[:waiting], due, step)
        waiting, relaxed = _relax(edges, distances, due[:count], offers, waiting)
        looks += relaxed // _EDGES_FOR_A_LOOK
    return waiting


def _take_due(offers: np.ndarray, due: np.ndarray, step: float) -> tuple[int, int]:
    """Move the offers within a step of the least to `due`. Return how many are left, and how many moved."""
    least = math.inf
    for offer in offers:
        least = np.fmin(least, offer.distance)
    left = 0
    moved = 0
    for offer in offers:
        is_due = offer.distance <= least + step
        # Each offer is written, and kept only by counting it: no branch is mispredicted.
        due[np.uint64(moved)] = offer
        offers[np.uint64(left)] = offer
        moved += is_due
        left += not is_due
    return left, moved


def _prefetch(edges: kg.WholeEdges, distances: np.ndarray, due: np.ndarray, place: int) -> None:
    """Start loading for later offers. Each load needs the one before it, which was begun further ahead."""
    if place + 3 * _AHEAD >= len(due):
        return
    kg.prefetch_item(edges.offsets, due[np.uint64(place + 3 * _AHEAD)].vertex)
    later = edges.offsets[np.uint64(due[np.uint64(place + 2 * _AHEAD)].vertex)]
    kg.prefetch_item(edges.targets, later)
    kg.prefetch_item(edges.weights, later)
    for edge in edges_of(edges, due[np.uint64(place + _AHEAD)].vertex):
        kg.prefetch_item(distances, edges.targets[np.uint64(edge)])


def _relax(
    edges: kg.WholeEdges, distances: np.ndarray, due: np.ndarray, offers: np.ndarray, waiting: int
) -> tuple[int, int]:
    """Append an offer for each distance that falls.

    Return how many offers wait, or -1 if they are too many, and how many edges were relaxed.
    """
    relaxed = 0
    for place, offer in enumerate(due):
        _prefetch(edges, distances, due, place)
        if offer.distance > distances[np.uint64(offer.vertex)]:  # it has had a better one since
            continue
        own_edges = edges_of(edges, offer.vertex)
        if waiting + len(own_edges) > len(offers):
            return -1, relaxed
        relaxed += len(own_edges)
        for edge in own_edges:
            target = edges.targets[np.uint64(edge)]
            distance = offer.distance + edges.weights[np.uint64(edge)]
            known = distances[np.uint64(target)]
            distances[np.uint64(target)] = np.fmin(known, distance)
            offers[np.uint64(waiting)].vertex = target
            offers[np.uint64(waiting)].distance = distance
            waiting += distance < known
    return waiting, relaxed
