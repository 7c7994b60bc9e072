"""One search, in a kernel: breadth-first or by Dijkstra's algorithm. It fills `distances` and `order`."""

from __future__ import annotations

import math

import numpy as np

import kvgraph as kg
from kvgraph.algorithms.searches.space import SearchSpace, edges_of


def start_at(space: SearchSpace, source: int) -> None:
    space.distances[source] = 0.0
    space.order[0] = source


def reach_next_hop(edges: kg.WholeEdges, space: SearchSpace, start: int, stop: int) -> int:
    """Append the new neighbours of the vertices from `start` to `stop` in `order`. Return its new length."""
    hops = space.distances[space.order[start]] + 1
    reached = stop
    for place in range(start, stop):
        for edge in edges_of(edges, space.order[np.uint64(place)]):
            target = edges.targets[np.uint64(edge)]
            known = space.distances[np.uint64(target)]
            space.distances[np.uint64(target)] = np.fmin(known, hops)
            # Each target is written, and kept only by counting it: no branch is mispredicted.
            space.order[np.uint64(reached)] = target
            reached += known == math.inf
    return reached


def search_by_hops(edges: kg.WholeEdges, space: SearchSpace, source: int) -> int:
    """Return the number of vertices reached."""
    start_at(space, source)
    start = 0
    stop = 1
    while start < stop:
        reached = reach_next_hop(edges, space, start, stop)
        start = stop
        stop = reached
    return stop


def search_by_weights(edges: kg.WholeEdges, space: SearchSpace, source: int) -> int:
    """Return the number of vertices reached. No distance may overflow."""
    start_at(space, source)
    _sift_up(space, 0, source, 0.0)
    waiting = 1  # the vertices in the heap
    reached = 0
    while waiting:
        vertex = space.heap[0]
        distance = space.heap_distances[0]
        waiting -= 1
        _pop(space, waiting)
        space.order[np.uint64(reached)] = vertex
        reached += 1
        for edge in edges_of(edges, vertex):
            target = edges.targets[np.uint64(edge)]
            offer = distance + edges.weights[np.uint64(edge)]
            known = space.distances[np.uint64(target)]
            if offer >= known:
                continue
            space.distances[np.uint64(target)] = offer
            if known == math.inf:
                space.heap_places[np.uint64(target)] = waiting
                waiting += 1
            _sift_up(space, int(space.heap_places[np.uint64(target)]), target, offer)
    return reached


def _sift_up(space: SearchSpace, gap: int, vertex: int, distance: float) -> None:
    """Move a gap in the heap up to where a vertex belongs, and put the vertex there."""
    while gap:
        parent = (gap - 1) >> 1
        if space.heap_distances[np.uint64(parent)] <= distance:
            break
        _put(space, gap, space.heap[np.uint64(parent)], space.heap_distances[np.uint64(parent)])
        gap = parent
    _put(space, gap, vertex, distance)


def _pop(space: SearchSpace, last: int) -> None:
    """Move the gap at the top down to a leaf, and fill it with the vertex at the place `last`."""
    distances = space.heap_distances
    gap = 0
    while 2 * gap + 1 < last:
        child = 2 * gap + 1
        # The nearer of the two children. A branch here would be mispredicted.
        child += int(distances[np.uint64(child + 1)] < distances[np.uint64(child)])
        _put(space, gap, space.heap[np.uint64(child)], distances[np.uint64(child)])
        gap = child
    if gap < last:
        _sift_up(space, gap, space.heap[np.uint64(last)], distances[np.uint64(last)])


def _put(space: SearchSpace, place: int, vertex: int, distance: float) -> None:
    space.heap[np.uint64(place)] = vertex
    space.heap_distances[np.uint64(place)] = distance
    space.heap_places[np.uint64(vertex)] = place
