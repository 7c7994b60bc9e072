"""The out-edges of a few vertices, for `Graph.neighbors`, `Graph.edges(sources=)` and `EdgeLookup`."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from kvgraph.arrays.arrow import take_rows, to_arrow
from kvgraph.arrays.cutting import BLOCK_BYTES
from kvgraph.compiler.kernels import borrowed, kernel
from kvgraph.graph.adjacency import Adjacency
from kvgraph.graph.column_pages import CACHE_BYTES, ColumnPages, offsets_of
from kvgraph.graph.contents import Contents
from kvgraph.graph.edge_pages import PagedEdges, edge_range, paged_edges, read_edges
from kvgraph.graph.edge_types import CLOCKS, stored_to_arrow
from kvgraph.graph.edges import TARGET
from kvgraph.graph.lookup import require_one_worker
from kvgraph.graph.partitioning import edge_bytes
from kvgraph.graph.views import edge_schema
from kvgraph.storage.pages import PageReader

_TARGET_TYPE = np.dtype(np.int32)


class OutEdges:
    """Reads edges by pages. Any thread may call it. `ranges` and `column` give zeros for other workers'."""

    def __init__(self, edges: Adjacency, scratch: Path | None) -> None:
        self._reader = PageReader(CACHE_BYTES, scratch)
        self._dtypes = {TARGET: _TARGET_TYPE, **edges.attributes}
        self._columns = {name: paged_edges(self._reader, edges, name) for name in self._dtypes}

    def targets(self, vertex: int) -> np.ndarray:
        """Return the indexes that a vertex's edges lead to."""
        return self._reader.call(_read_targets, self._columns[TARGET], vertex)

    def ranges(self, vertices: np.ndarray) -> np.ndarray:
        """Return a row for each vertex: where its edges start and stop in its partition."""
        ranges = np.zeros((len(vertices), 2), np.int64)
        self._reader.call(_fill_ranges, self._columns[TARGET], vertices, ranges)
        return ranges

    def column(self, name: str, vertices: np.ndarray, ranges: np.ndarray) -> np.ndarray:
        """Return a column of the edges in a range of each vertex."""
        dtype = self._dtypes[name]
        rows = np.zeros((np.diff(ranges).sum(), dtype.itemsize), np.uint8)
        self._reader.call(_copy_ranges, self._columns[name], vertices, ranges, rows)
        return rows.reshape(-1).view(dtype.base).reshape(-1, *dtype.shape)


def out_edges(graph: Contents, scratch: Path | None) -> OutEdges:
    """Return the reader of a graph's edges, which the graph keeps."""
    require_one_worker("a vertex's edges")
    return reader_of(graph.edges, scratch)


def reader_of(edges: Adjacency, scratch: Path | None) -> OutEdges:
    """Return the reader of this worker's share of some edges, which they keep."""
    if edges.pages is None:
        edges.pages = OutEdges(edges, scratch)
    found: OutEdges = edges.pages
    return found


def edges_from(graph: Contents, edges: OutEdges, ids: ColumnPages | None, vertices: np.ndarray) -> Any:
    """Return an Arrow reader of some vertices' edges, in their order. Without `ids` the ends are indexes."""
    schema = edge_schema(graph, indexes=ids is None)
    clocks = graph.details.get(CLOCKS, {})
    row_size = edge_bytes(graph.edges.attributes.values())
    if ids is not None:
        row_size += 2 * ids.nbytes // max(graph.partitioning.num_vertices, 1)

    def batches() -> Iterator[Any]:
        for some, ranges in cut_ranges(edges.ranges(vertices), max(BLOCK_BYTES // row_size, 1)):
            sources = vertices[some]
            owners = np.arange(len(sources)).repeat(np.diff(ranges)[:, 0])
            targets = edges.column(TARGET, sources, ranges)
            if ids is None:
                arrays = [to_arrow(sources[owners].astype(_TARGET_TYPE)), to_arrow(targets)]
            else:
                arrays = _ids_at(ids, sources, owners, targets)
            for name in graph.edges.attributes:
                arrays.append(stored_to_arrow(edges.column(name, sources, ranges), clocks.get(name)))
            yield pa.record_batch(arrays, schema=schema)

    return pa.RecordBatchReader.from_batches(schema, batches())


def _ids_at(ids: ColumnPages, sources: np.ndarray, owners: np.ndarray, targets: np.ndarray) -> list[Any]:
    """Return the ids of `sources[owners]` and of `targets`. Reading each once, in order, is quickest."""
    distinct, places = np.unique(np.concatenate([sources, targets]), return_inverse=True)
    found = ids.arrow(distinct)
    return [take_rows(found, places[owners]), take_rows(found, places[len(sources) :])]


def cut_ranges(ranges: np.ndarray, limit: int) -> Iterator[tuple[slice, np.ndarray]]:
    """Yield slices of the rows with their ranges, `limit` edges at a time. A hub may be in several."""
    before = offsets_of(np.diff(ranges)[:, 0])
    for start in range(0, before[-1], limit):
        stop = min(start + limit, before[-1])
        first = before.searchsorted(start, "right") - 1
        end = before.searchsorted(stop)
        part = ranges[first:end].copy()
        part[0, 0] += start - before[first]
        part[-1, 1] -= before[end] - stop
        yield slice(first, end), part


@kernel
def _read_targets(pages: int, edges: PagedEdges, vertex: int) -> np.ndarray:
    start, stop = edge_range(pages, edges, vertex)
    targets = np.empty(stop - start, np.int32)
    read_edges(pages, edges, vertex, start, targets)
    return targets


@kernel
def _fill_ranges(pages: int, edges: PagedEdges, vertices: np.ndarray, ranges: np.ndarray) -> None:
    for row in range(len(vertices)):
        if edges.offsets[vertices[row] >> edges.bits] >= 0:
            ranges[row, 0], ranges[row, 1] = edge_range(pages, edges, vertices[row])


@kernel
def _copy_ranges(
    pages: int, edges: PagedEdges, vertices: np.ndarray, ranges: np.ndarray, out: np.ndarray
) -> None:
    edges = borrowed(edges)
    out = borrowed(out)
    done = 0
    for row in range(len(vertices)):
        count = ranges[row, 1] - ranges[row, 0]
        if edges.blocks[vertices[row] >> edges.bits] >= 0:
            read_edges(pages, edges, vertices[row], ranges[row, 0], out[done : done + count])
        done += count
