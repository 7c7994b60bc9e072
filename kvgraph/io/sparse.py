"""SciPy sparse matrices, in and out. The entry in row i and column j is an edge from i to j."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from kvgraph.errors import InputError
from kvgraph.graph.build.source import EdgeBatch
from kvgraph.io.arrays import to_numpy
from kvgraph.io.settings import Batches, ReadContext, check_declared_vertices

if TYPE_CHECKING:
    from kvgraph.graph.graph import Graph


def read_scipy(matrix: Any, ctx: ReadContext) -> Batches:
    """Every stored entry is an edge, but a symmetric matrix read as undirected gives each pair once."""
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise InputError(f"a graph's matrix is square, and this one has the shape {matrix.shape}")
    check_declared_vertices("the matrix", matrix.shape[0])
    weighted = ctx.wants_weight(True, "a sparse matrix") and (matrix.dtype != bool or ctx.settings.weight)
    if weighted and matrix.dtype.kind == "c":
        raise InputError("weights cannot be complex; pass weight=False")
    if matrix.format not in ("csr", "csc", "coo"):
        matrix = matrix.tocoo()
    halve = not ctx.source.directed and not (matrix != matrix.T).nnz
    step = ctx.batch_bytes // 64
    for start in range(0, matrix.nnz, step):
        piece = slice(start, min(start + step, matrix.nnz))
        if matrix.format == "coo":
            rows, columns = matrix.row[piece], matrix.col[piece]
        else:
            entries = np.arange(piece.start, piece.stop, dtype=matrix.indptr.dtype)
            rows, columns = np.searchsorted(matrix.indptr, entries, "right") - 1, matrix.indices[piece]
            if matrix.format == "csc":
                rows, columns = columns, rows
        kept = rows <= columns if halve else slice(None)
        attributes = {"weight": matrix.data[piece][kept].copy()} if weighted else {}
        yield EdgeBatch(rows[kept].astype(np.int64), columns[kept].astype(np.int64), attributes)
    yield from ctx.numbered_vertices(0, matrix.shape[0])


def to_scipy(graph: Graph, weight: str | None = "weight") -> Any:
    """The adjacency matrix as a `scipy.sparse.csr_array`, in which row i is the vertex `graph.ids[i]`.

    Entries are the edge attribute `weight`, or 1 without one. Parallel edges add up, and an
    undirected graph gives a symmetric matrix.
    """
    import scipy.sparse

    if weight not in (None, "weight", *graph.edge_attributes):
        raise InputError(f"the graph has no edge attribute {weight!r}")
    rows, columns, entries = [np.empty(0, np.int32)], [np.empty(0, np.int32)], [np.empty(0)]
    for batch in graph.edges(both_ways=True, indexes=True):
        rows.append(to_numpy(batch["source"]).copy())
        columns.append(to_numpy(batch["target"]).copy())
        entries.append(
            to_numpy(batch[weight]).copy() if weight in graph.edge_attributes else np.ones(len(batch))
        )
    places = np.concatenate(rows), np.concatenate(columns)
    return scipy.sparse.csr_array((np.concatenate(entries), places), shape=(graph.num_vertices,) * 2)
