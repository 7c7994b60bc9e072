"""What moving and refining share: the graph of a pass, and the order in which its vertices are visited.

Within a partition vertices move one after another, in a random order, and see each other's moves. Other
partitions they see as they were, so two neighbours there could swap places, or a crowd could overfill a
community. To keep that rare, a superstep goes through each partition in a few *windows*, and all partitions
learn of the moves between them, as in the sub-rounds of Hamann, Strasser, Wagner and Zeitz (Euro-Par 2018).
Partitions and windows depend on the graph and the seed alone, and so does the result.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

import kvgraph as kg
from kvgraph.algorithms.priorities import below, priority

#: The gain in quality that is worth another superstep or iteration.
TOLERANCE = 1e-3
#: A gain below this share of the prices that it was computed from may be due to their rounding.
NOISE = 1e-6
#: In place of the label of a neighbour that a vertex may not join.
NO_LABEL = -1
#: The windows of a superstep, in a graph of several partitions.
_WINDOWS = 4
#: A pass with more edges than this is *large*. It leaves small gains to the coarser passes, which cost less.
_LARGE_EDGES = 1 << 19
#: The most memory that a visit takes for an edge, with what its target shows. Moving asks for as much as
#: refining, so that the first error names a budget that is enough for both.
_VISIT_BYTES = 84


class PassGraph(NamedTuple):
    """What one pass works on: the graph itself, or the coarser graph of the last pass's parts."""

    steps: kg.Dataflow
    #: It has each edge at both ends. Its loops are ignored.
    graph: kg.Graph
    masses: kg.VertexColumn

    @property
    def is_large(self) -> bool:
        return self.graph.num_edges > _LARGE_EDGES

    @property
    def windows(self) -> int:
        return _WINDOWS if self.steps.partitions > 1 else 1

    def neighborhoods(self, shown: kg.VertexColumn, due: kg.VertexColumn) -> Any:
        """Return an input for one step: the due vertices' edges, with what their targets show."""
        extra = _VISIT_BYTES - shown.kind.dtype.itemsize
        return self.steps.neighborhoods(self.graph, shown, due, extra)


class Goal(NamedTuple):
    """The objective, and the salt of the random order in which it is pursued."""

    name: str
    #: The weight that the product of two masses in a community costs.
    price: float
    #: The weight of all edges' ends.
    total: float
    salt: int


class Window(NamedTuple):
    """One of several equal ranges of each partition. With ranges, a block of edges is read once."""

    number: int
    windows: int
    #: It decides where in a partition the first range starts.
    salt: int


@kg.kernel
def in_window(window: Window, start: int, wanted: np.ndarray) -> np.ndarray:
    """Return which of a partition's vertices are wanted and in the window. `start` is its first index."""
    size = len(wanted)
    shift = priority(start, window.salt) % size
    inside = np.zeros(size, np.bool_)
    first = size * window.number // window.windows
    stop = size * (window.number + 1) // window.windows
    for position in range(first, stop):
        vertex = position + shift
        if vertex >= size:
            vertex -= size
        inside[vertex] = wanted[vertex]
    return inside


def shuffled(local: np.ndarray, start: int, salt: int) -> np.ndarray:
    """In a kernel, return the positions in `local` in a random order, by the shuffle of Fisher and Yates."""
    order = np.arange(len(local))
    for done in range(len(local)):
        pick = done + below(priority(start + local[done], salt), len(local) - done)
        order[done], order[pick] = order[pick], order[done]
    return order
