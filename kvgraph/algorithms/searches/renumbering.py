"""Numbers the vertices of a copy of the edges breadth-first, so that neighbours lie close in memory.

A vertex's edges keep their order. So a search takes the same steps with either numbers, and gives the same
bits.
"""

from __future__ import annotations

import numpy as np

import kvgraph as kg
from kvgraph.algorithms.searches.space import targets_of, weights_of

#: A graph with fewer vertices than this fits in the cache under any numbers.
_LARGE = 1 << 13
#: Fewer searches than this do not repay the renumbering, which costs about as much as one.
_MANY_SOURCES = 8
#: In place of a vertex's new number.
_UNNUMBERED = -1


def renumbered(
    job: kg.Job, edges: kg.WholeEdges, sources: np.ndarray
) -> tuple[kg.WholeEdges, np.ndarray, np.ndarray | None]:
    """Return the edges and the sources under new numbers, and the index that each number stands for.

    If that would not pay or does not fit, return them as they are, and None.
    """
    count = job.graph.num_vertices
    if count < _LARGE or len(sources) < _MANY_SOURCES:
        return edges, sources, None
    what = "the renumbered edges"
    try:
        job.require(2 * sum(array.nbytes for array in edges) + 2 * sources.nbytes + 8 * count, what)
    except kg.BudgetError:
        return edges, sources, None
    copy = kg.WholeEdges(*(job.allocate(len(array), array.dtype, what) for array in edges))
    indexes = job.allocate(count, np.int32, what)
    numbers = job.allocate(count, np.int32, what)
    numbers[:] = _UNNUMBERED
    _copy_breadth_first(edges, copy, indexes, numbers)
    return copy, numbers[sources], indexes


@kg.kernel
def _copy_breadth_first(
    edges: kg.WholeEdges, copy: kg.WholeEdges, indexes: np.ndarray, numbers: np.ndarray
) -> None:
    """Fill `copy`, the index for each new number, and the new number for each index."""
    edges, copy = kg.borrowed((edges, copy))
    numbered = 0
    root = 0  # every index before it has a number
    position = 0
    for number in range(len(indexes)):
        if number == numbered:  # the search has ended, so another begins
            while numbers[root] != _UNNUMBERED:
                root += 1
            numbers[root] = numbered
            indexes[numbered] = root
            numbered += 1
        copy.offsets[number] = position
        for edge, weight in enumerate(weights_of(edges, indexes[number])):
            copy.weights[position + edge] = weight
        for target in targets_of(edges, indexes[number]):
            if numbers[target] == _UNNUMBERED:
                numbers[target] = numbered
                indexes[numbered] = target
                numbered += 1
            copy.targets[position] = numbers[target]
            position += 1
    copy.offsets[len(indexes)] = position
