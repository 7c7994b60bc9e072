"""Numbers the vertices of a copy of the edges so that neighbours lie close in memory, or in the same pages.

Consecutive numbers go to a *patch*: the vertices that a short breadth-first search reaches. The frontier of a
later search crosses few patches, from whichever side it comes.

A vertex's edges keep their order. So a search takes the same steps with either numbers, and gives the same
bits.
"""

from __future__ import annotations

import numpy as np

import kvgraph as kg
from kvgraph.algorithms.searches.space import edge_bytes, edges_of

#: A graph with fewer vertices than this fits in the cache under any numbers.
_LARGE = 1 << 13
#: Fewer searches in memory than this do not repay the renumbering, which costs about as much as one.
_MANY_SOURCES = 8
#: The most vertices in a patch.
_PATCH = 1 << 10
#: In place of a vertex's new number.
_UNNUMBERED = -1


def renumbering_pays(num_vertices: int, num_sources: int, in_memory: bool) -> bool:
    """Return whether to renumber. Even one search by pages gains from it."""
    return num_vertices >= _LARGE and (num_sources >= _MANY_SOURCES or not in_memory)


def renumbered_edges(
    job: kg.Job, room: kg.ArrayRoom, sources: np.ndarray, weighted: bool
) -> tuple[kg.WholeEdges, np.ndarray]:
    """Return the edges under new numbers and the index that each number stands for, both in `room`.

    The `sources` get their new numbers in place.
    """
    count = job.graph.num_vertices
    needed = edge_bytes(job.graph, weighted) + 4 * count
    old_room = kg.ArrayRoom(job, min(kg.room_for_tasks(job) - room.size, 2 * needed), needed)
    numbers = old_room.full(count, np.int32, _UNNUMBERED)
    edges = kg.whole_edges(job, old_room, weights=weighted)
    copy = kg.WholeEdges(*(room.full(len(array), array.dtype) for array in edges))
    indexes = room.full(count, np.int32)
    old_room.call(_copy_by_patches, edges, copy, indexes, numbers, sources)
    old_room.release()
    return copy, indexes


@kg.kernel
def _copy_by_patches(
    edges: kg.WholeEdges, copy: kg.WholeEdges, indexes: np.ndarray, numbers: np.ndarray, sources: np.ndarray
) -> None:
    """Fill `copy`, the index for each new number, and the new number for each index. Renumber `sources`."""
    edges, copy, indexes, numbers = kg.borrowed((edges, copy, indexes, numbers))
    copy.offsets[0] = 0
    numbered = 0
    renumbered = 0  # the copied edges before it have their targets' new numbers
    for index in range(len(indexes)):
        root = index
        while True:
            if numbers[np.uint64(root)] == _UNNUMBERED:
                numbered = _add_patch(edges, copy, indexes, numbers, root, numbered)
            renumbered, root = _renumber_targets(copy, numbers, renumbered, copy.offsets[numbered])
            if root == _UNNUMBERED:
                break
    for rank in range(len(sources)):
        sources[rank] = numbers[sources[rank]]


def _renumber_targets(copy: kg.WholeEdges, numbers: np.ndarray, start: int, stop: int) -> tuple[int, int]:
    """Renumber targets until one has no number. Return its edge and it, or else `stop` and _UNNUMBERED."""
    for edge in range(start, stop):
        target = np.int64(copy.targets[np.uint64(edge)])
        number = numbers[np.uint64(target)]
        if number == _UNNUMBERED:
            return edge, int(target)
        copy.targets[np.uint64(edge)] = number
    return stop, _UNNUMBERED


def _add_patch(
    edges: kg.WholeEdges, copy: kg.WholeEdges, indexes: np.ndarray, numbers: np.ndarray, root: int, first: int
) -> int:
    """Number a patch from `first` on, and copy its edges as they are. Return the next free number."""
    numbers[root] = first
    indexes[first] = root
    numbered = first + 1
    position = copy.offsets[first]
    number = first
    while number < numbered:
        for edge in edges_of(edges, indexes[np.uint64(number)]):
            target = edges.targets[np.uint64(edge)]
            copy.targets[np.uint64(position)] = target
            if len(edges.weights):
                copy.weights[np.uint64(position)] = edges.weights[np.uint64(edge)]
            position += 1
            if numbered < first + _PATCH and numbers[np.uint64(target)] == _UNNUMBERED:
                numbers[np.uint64(target)] = numbered
                indexes[np.uint64(numbered)] = target
                numbered += 1
        number += 1
        copy.offsets[np.uint64(number)] = position
    return numbered
