"""The edges of some vertices as arrays, for algorithms, at the cost of the pages that they lie in."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from kvgraph.graph.adjacency import Adjacency
from kvgraph.graph.edges import TARGET, EdgeColumns
from kvgraph.graph.out_edges import cut_ranges, reader_of
from kvgraph.graph.partitioning import checked_indexes, edge_bytes
from kvgraph.options import MIB
from kvgraph.runtime.context import ExecutionContext

#: The most bytes of edges in a batch, in all their columns.
_BATCH_BYTES = MIB // 2


class EdgeLookup:
    """Reads the edges of any vertices, given by index. On a cluster all workers must ask the same."""

    def __init__(self, ctx: ExecutionContext, edges: Adjacency) -> None:
        self._reader = reader_of(edges, ctx.options.scratch)
        self._comm = ctx.comm
        self._partitioning = edges.partitioning
        self._batch_length = max(_BATCH_BYTES // edge_bytes(edges.attributes.values()), 1)

    def degrees(self, vertices: np.ndarray) -> np.ndarray:
        """Return each vertex's number of edges."""
        starts, stops = self._ranges(self._checked(vertices)).T
        return stops - starts

    def targets(self, vertices: np.ndarray, counts: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """Return the targets of `counts[i]` edges of each `vertices[i]`, by their positions among its own."""
        vertices = self._checked(vertices)
        starts, stops = self._ranges(vertices).T
        places = starts.repeat(counts) + positions
        if ((positions < 0) | (places >= stops.repeat(counts))).any():
            raise IndexError("a position must be below its vertex's degree")
        return self._column(TARGET, vertices.repeat(counts), np.column_stack([places, places + 1]))

    def batches(
        self, vertices: np.ndarray, names: Sequence[str] = (TARGET,)
    ) -> Iterator[tuple[np.ndarray, EdgeColumns]]:
        """Yield the vertices' edges in order: each source's position in `vertices`, and the named columns."""
        vertices = self._checked(vertices)
        for some, ranges in cut_ranges(self._ranges(vertices), self._batch_length):
            which = np.arange(some.start, some.stop).repeat(ranges[:, 1] - ranges[:, 0])
            yield which, {name: self._column(name, vertices[some], ranges) for name in names}

    def _checked(self, vertices: np.ndarray) -> np.ndarray:
        if len(vertices) and not 0 <= vertices.min() <= vertices.max() < self._partitioning.num_vertices:
            checked_indexes(vertices, self._partitioning, "an edge lookup")  # it raises, but sorts first
        return vertices.astype(np.int64, casting="same_kind")

    def _ranges(self, vertices: np.ndarray) -> np.ndarray:
        return self._from_all(self._reader.ranges(vertices))

    def _column(self, name: str, vertices: np.ndarray, ranges: np.ndarray) -> np.ndarray:
        return self._from_all(self._reader.column(name, vertices, ranges))

    def _from_all(self, own: np.ndarray) -> np.ndarray:
        """Merge the workers' arrays, each of which has zeros for the other workers' vertices."""
        if self._comm.size == 1:
            return own
        return np.bitwise_or.reduce(self._comm.all_gather(own.view(np.uint8))).view(own.dtype)
