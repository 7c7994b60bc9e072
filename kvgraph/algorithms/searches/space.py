"""What one search works with: the edges of a vertex, and a thread's arrays."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

import kvgraph as kg

#: A kernel returns once its searches have reached this many vertices, so that progress can be shown.
REACH_AT_ONCE = 1 << 18


def targets_of(edges: kg.WholeEdges, vertex: int) -> np.ndarray:
    """Return the targets of a vertex's edges. Searches read edges only here and in `weights_of`."""
    return edges.targets[edges.offsets[np.uint64(vertex)] : edges.offsets[np.uint64(vertex + 1)]]


def weights_of(edges: kg.WholeEdges, vertex: int) -> np.ndarray:
    """Return the weights of a vertex's edges, which are empty in a search by hops."""
    return edges.weights[edges.offsets[np.uint64(vertex)] : edges.offsets[np.uint64(vertex + 1)]]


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
    return num_vertices * (48 if weighted else 32)


def new_space(job: kg.Job, weighted: bool, what: str) -> SearchSpace:
    count = job.graph.num_vertices
    heap_count = count if weighted else 0
    space = SearchSpace(
        distances=job.allocate(count, np.float64, what),
        order=job.allocate(count + 1, np.int32, what),  # `reach_next_hop` writes one past the end
        notes=job.allocate(count, np.float64, what),
        sums=job.allocate(count, np.float64, what),
        summed=job.allocate(count, np.int32, what),
        summed_count=np.zeros(1, np.int64),
        heap=job.allocate(heap_count, np.int32, what),
        heap_distances=job.allocate(heap_count, np.float64, what),
        heap_places=job.allocate(heap_count, np.int32, what),
    )
    space.distances[:] = math.inf
    space.notes[:] = 0
    space.sums[:] = 0
    return space


def add_amount(space: SearchSpace, vertex: int, amount: float) -> None:
    """Add to a vertex's sum. Finite amounts must not be negative, so that no sum comes back to 0."""
    before = space.sums[np.uint64(vertex)]
    if before == 0 and amount != 0:
        space.summed[space.summed_count[0]] = vertex
        space.summed_count[0] += 1
    space.sums[np.uint64(vertex)] = before + amount


def forget_search(space: SearchSpace, reached: int) -> None:
    """Clear what a search has left at the vertices that it reached."""
    for vertex in space.order[:reached]:
        space.distances[np.uint64(vertex)] = math.inf
        space.notes[np.uint64(vertex)] = 0.0
