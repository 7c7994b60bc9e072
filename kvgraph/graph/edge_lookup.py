"""The edges of some vertices as arrays, at the cost of the pages that they lie in."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from kvgraph.compiler.kernels import kernel
from kvgraph.graph.adjacency import Adjacency
from kvgraph.graph.edge_pages import PagedEdges, edge_range, paged_edges
from kvgraph.graph.edges import TARGET, EdgeColumns
from kvgraph.graph.partitioning import checked_indexes, edge_bytes
from kvgraph.options import MIB
from kvgraph.runtime.context import ExecutionContext
from kvgraph.storage.page_kernels import read_pages
from kvgraph.storage.pages import PageReader

#: The cache of pages. It takes memory only as questions fill it.
_CACHE_BYTES = 4 * MIB
#: The most bytes of edges in a batch, in all their columns.
_BATCH_BYTES = MIB // 2


class _Pages:
    """The reader that some edges keep between calls, and where it has each of their columns."""

    def __init__(self, edges: Adjacency, scratch: Path | None) -> None:
        self.reader = PageReader(_CACHE_BYTES, scratch)
        self.columns = {name: paged_edges(self.reader, edges, name) for name in (TARGET, *edges.attributes)}


class EdgeLookup:
    """Reads the edges of any vertices, given by index. On a cluster all workers must ask the same."""

    def __init__(self, ctx: ExecutionContext, edges: Adjacency) -> None:
        if edges.pages is None:
            edges.pages = _Pages(edges, ctx.options.scratch)
        self._pages: _Pages = edges.pages
        self._comm = ctx.comm
        self._partitioning = edges.partitioning
        self._dtypes = {TARGET: np.dtype(np.int32), **edges.attributes}
        self._batch_length = max(_BATCH_BYTES // edge_bytes(edges.attributes.values()), 1)

    def degrees(self, vertices: np.ndarray) -> np.ndarray:
        """Return each vertex's number of edges."""
        _, degrees = self._ranges(self._checked(vertices))
        return degrees

    def targets(self, vertices: np.ndarray, counts: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """Return the targets of `counts[i]` edges of each `vertices[i]`, by their positions among its own."""
        vertices = self._checked(vertices)
        starts, degrees = self._ranges(vertices)
        if ((positions < 0) | (positions >= degrees.repeat(counts))).any():
            raise IndexError("a position must be below its vertex's degree")
        places = starts.repeat(counts) + positions
        return self._read(TARGET, vertices.repeat(counts), places, np.ones(len(places), np.int64))

    def batches(
        self, vertices: np.ndarray, names: Iterable[str] = (TARGET,)
    ) -> Iterator[tuple[np.ndarray, EdgeColumns]]:
        """Yield the vertices' edges in order: each source's position in `vertices`, and the named columns."""
        vertices = self._checked(vertices)
        starts, degrees = self._ranges(vertices)
        # The vertices' edges, one after another, are cut into batches wherever that falls.
        ends = degrees.cumsum()
        begins = ends - degrees
        for low in range(0, int(degrees.sum()), self._batch_length):
            high = low + self._batch_length
            some = np.arange(ends.searchsorted(low, "right"), begins.searchsorted(high))
            skipped = np.maximum(low - begins[some], 0)
            counts = np.minimum(high - begins[some], degrees[some]) - skipped
            runs = vertices[some], starts[some] + skipped, counts
            yield some.repeat(counts), {name: self._read(name, *runs) for name in names}

    def _checked(self, vertices: np.ndarray) -> np.ndarray:
        if len(vertices) and not 0 <= vertices.min() <= vertices.max() < self._partitioning.num_vertices:
            checked_indexes(vertices, self._partitioning, "an edge lookup")
        return vertices.astype(np.int64, casting="same_kind")

    def _ranges(self, vertices: np.ndarray) -> np.ndarray:
        """Return two rows: where each vertex's edges start in its partition, and their number."""
        ranges = np.zeros((2, len(vertices)), np.int64)
        self._pages.reader.call(_find_ranges, self._pages.columns[TARGET], vertices, ranges)
        return self._from_all(ranges)

    def _read(self, name: str, vertices: np.ndarray, starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """Return a column's items in some runs, each of which is among one vertex's edges."""
        dtype = self._dtypes[name]
        data = np.zeros(counts.sum() * dtype.itemsize, np.uint8)
        column = self._pages.columns[name]
        self._pages.reader.call(_copy_runs, column, dtype.itemsize, vertices, starts, counts, data)
        return self._from_all(data).view(dtype.base).reshape(-1, *dtype.shape)

    def _from_all(self, own: np.ndarray) -> np.ndarray:
        """Merge the workers' arrays, each of which has zeros for the other workers' vertices."""
        if self._comm.size == 1:
            return own
        return np.bitwise_or.reduce(self._comm.all_gather(own))


@kernel
def _find_ranges(pages: int, edges: PagedEdges, vertices: np.ndarray, ranges: np.ndarray) -> None:
    for item in range(len(vertices)):
        if edges.offsets[vertices[item] >> edges.bits] >= 0:
            start, stop = edge_range(pages, edges, vertices[item])
            ranges[0, item] = start
            ranges[1, item] = stop - start


@kernel
def _copy_runs(
    pages: int,
    edges: PagedEdges,
    width: int,
    vertices: np.ndarray,
    starts: np.ndarray,
    counts: np.ndarray,
    data: np.ndarray,
) -> None:
    """Copy runs of edges as bytes, `width` for each, so that one compiled kernel serves every column."""
    block_length = 1 << edges.edge_bits
    target = np.int64(data.ctypes.data)
    for run in range(len(vertices)):
        first_block = edges.blocks[vertices[run] >> edges.bits]
        start = starts[run]
        stop = start + counts[run]
        while start < stop:
            position = start & (block_length - 1)
            count = min(block_length - position, stop - start)
            if first_block >= 0:
                entry = first_block + (start >> edges.edge_bits)
                read_pages(pages, entry, position * width, count * width, target)
            start += count
            target += count * width
