"""What one search works with: the edges of a vertex, and a thread's arrays.

Any of those arrays may be in pages, so kernels use them one item at a time.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

import kvgraph as kg
from kvgraph.algorithms.inputs import stored_edges

#: A kernel returns once its searches have reached this many vertices, so that progress can be shown.
REACH_AT_ONCE = 1 << 18


def edges_of(edges: kg.WholeEdges, vertex: int) -> range:
    """Return the positions of a vertex's edges."""
    return range(edges.offsets[np.uint64(vertex)], edges.offsets[np.uint64(vertex + 1)])


def edge_bytes(graph: kg.Graph, weighted: bool) -> int:
    """Return the most bytes that a graph's `kg.WholeEdges` take."""
    return 8 * (graph.num_vertices + 1) + (12 if weighted else 4) * stored_edges(graph)


class SearchSpace(NamedTuple):
    """One thread's arrays. Each search leaves them ready for the next."""

    #: By vertex: its distance from the source, or inf.
    distances: np.ndarray
    #: The vertices that the search has reached, nearest first.
    order: np.ndarray
    #: By vertex: a number for the algorithm's own use.
    notes: np.ndarray
    #: By vertex: the amounts that the group's searches have added.
    sums: np.ndarray
    #: The vertices whose sum is not 0, and in an array of one their number.
    summed: np.ndarray
    summed_count: np.ndarray
    #: With weights: a heap of vertices, their distances, and by vertex its place there.
    heap: np.ndarray
    heap_distances: np.ndarray
    heap_places: np.ndarray


def space_bytes(num_vertices: int, weighted: bool) -> int:
    """Return the size of a `SearchSpace`."""
    return num_vertices * (48 if weighted else 32) + 4


def new_space(room: kg.ArrayRoom, count: int, weighted: bool) -> SearchSpace:
    """Return the arrays for `count` vertices. Those that are used most come first, to be in memory."""
    heap_count = count if weighted else 0
    return SearchSpace(
        distances=room.full(count, np.float64, math.inf),
        notes=room.full(count, np.float64, 0.0),
        heap_distances=room.full(heap_count, np.float64),
        heap=room.full(heap_count, np.int32),
        heap_places=room.full(heap_count, np.int32),
        order=room.full(count + 1, np.int32),  # `reach_next_hop` writes one past the end
        sums=room.full(count, np.float64, 0.0),
        summed=room.full(count, np.int32),
        summed_count=np.zeros(1, np.int64),
    )


def add_amount(space: SearchSpace, vertex: int, amount: float) -> None:
    """Add to a vertex's sum. Finite amounts must not be negative, so that no sum comes back to 0."""
    before = space.sums[np.uint64(vertex)]
    if before == 0 and amount != 0:
        space.summed[space.summed_count[0]] = vertex
        space.summed_count[0] += 1
    space.sums[np.uint64(vertex)] = before + amount


def forget_search(space: SearchSpace, reached: int) -> None:
    """Clear what a search has left at the vertices that it reached."""
    for place in range(reached):
        vertex = space.order[np.uint64(place)]
        space.distances[np.uint64(vertex)] = math.inf
        space.notes[np.uint64(vertex)] = 0.0
