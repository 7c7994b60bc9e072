"""SciPy sparse matrices, in and out. The entry in row i and column j is an edge from i to j."""

from __future__ import annotations

from typing import Any

import numpy as np

from kvgraph.arrays.arrow import to_numpy
from kvgraph.errors import InputError
from kvgraph.graph.build.source import EdgeBatch
from kvgraph.graph.edge_types import refuse_null_booleans
from kvgraph.graph.graph import Graph
from kvgraph.io.settings import Batches, ReadContext, check_declared_vertices

#: What an entry takes while it becomes an edge.
_BYTES_PER_ENTRY = 64


def read_scipy(matrix: Any, ctx: ReadContext) -> Batches:
    """Yield an edge for each stored entry, or for each pair of a symmetric matrix read as undirected."""
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise InputError(f"a graph's matrix is square, and this one has the shape {matrix.shape}")
    check_declared_vertices("the matrix", matrix.shape[0])
    weighted = ctx.wants_weight(True, "a sparse matrix") and (matrix.dtype != bool or ctx.settings.weight)
    if weighted and matrix.dtype.kind == "c":
        raise InputError("weights cannot be complex; pass weight=False")
    # Blocks and diagonals are padded with zeros.
    only_nonzero = matrix.format in ("bsr", "dia") or matrix.dtype == bool
    if matrix.format not in ("csr", "csc", "coo"):
        matrix = matrix.tocoo()
    halve = not ctx.source.directed and not (matrix != matrix.T).nnz
    step = ctx.batch_bytes // _BYTES_PER_ENTRY
    for start in range(0, matrix.nnz, step):
        span = slice(start, min(start + step, matrix.nnz))
        rows, columns = _coordinates(matrix, span)
        kept = rows <= columns if halve else np.ones(len(rows), bool)
        if only_nonzero:
            kept &= matrix.data[span] != 0
        attributes = {"weight": matrix.data[span][kept]} if weighted else {}
        yield EdgeBatch(rows[kept].astype(np.int64), columns[kept].astype(np.int64), attributes)
    yield from ctx.numbered_vertices(0, matrix.shape[0])


def _coordinates(matrix: Any, span: slice) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows and the columns of some stored entries of a COO, CSR or CSC matrix."""
    if matrix.format == "coo":
        return matrix.row[span], matrix.col[span]
    entries = np.arange(span.start, span.stop, dtype=matrix.indptr.dtype)
    major = np.searchsorted(matrix.indptr, entries, "right") - 1
    minor = matrix.indices[span]
    return (major, minor) if matrix.format == "csr" else (minor, major)


def to_scipy(graph: Graph, weight: str | None = "weight") -> Any:
    """Return the adjacency matrix as a `scipy.sparse.csr_array`, in which row i is the vertex `graph.ids[i]`.

    Entries are the edge attribute `weight`, or 1 without one. Parallel edges add up, and an
    undirected graph gives a symmetric matrix.
    """
    import scipy.sparse

    if weight not in (None, "weight", *graph.edge_attributes):
        raise InputError(f"the graph has no edge attribute {weight!r}")
    if weight in graph.edge_attributes:
        dtype = graph.contents.edges.attributes[weight]
        refuse_null_booleans(weight, dtype)
        if dtype.kind in "SmM":
            raise InputError(f"a matrix holds numbers, and the edge attribute {weight!r} does not")
    rows = [np.empty(0, np.int32)]
    columns = [np.empty(0, np.int32)]
    entries = [np.empty(0)]
    for batch in graph.edges(both_ways=True, indexes=True):
        rows.append(to_numpy(batch["source"]))
        columns.append(to_numpy(batch["target"]))
        entries.append(to_numpy(batch[weight]) if weight in graph.edge_attributes else np.ones(len(batch)))
    places = np.concatenate(rows), np.concatenate(columns)
    return scipy.sparse.csr_array((np.concatenate(entries), places), shape=(graph.num_vertices,) * 2)
