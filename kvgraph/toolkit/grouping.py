"""Groups of vertices with equal labels, as the vertices of a graph of their own."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from kvgraph.arrays.arrow import ARROW_MEMORY, is_text, to_numpy
from kvgraph.arrays.cutting import take
from kvgraph.engine.dataflow import Dataflow
from kvgraph.errors import InputError
from kvgraph.graph.adjacency import Adjacency
from kvgraph.graph.columns import VertexColumn
from kvgraph.graph.contents import Contents
from kvgraph.graph.deriving import by_partition, write_edges
from kvgraph.graph.graph import Graph
from kvgraph.graph.relabel import rank_keys
from kvgraph.operators.expressions import vertex_column


def group_vertices(steps: Dataflow, labels: Any, name: str = "labels") -> tuple[Dataflow, VertexColumn]:
    """Return the steps on a vertex for each distinct label, whose id it is; and each vertex's index there.

    `labels` is a column, a result, a vertex attribute's name or an array by index, of integers or text. A
    null gives NO_VERTEX. `name` is for errors.
    """
    ctx = steps.ctx
    graph = steps.graph.contents
    if callable(labels) or (np.isscalar(labels) and not isinstance(labels, str)):
        raise InputError(f"{name} must be a result, a vertex attribute's name or an array, not {labels!r}")
    column = labels if isinstance(labels, VertexColumn) else vertex_column(ctx, graph, labels)

    def keys_of(partition: int) -> Iterator[tuple[np.ndarray, Any]]:
        for rows, chunk in column.placed_chunks(partition):
            keys = _as_keys(column.as_arrow(chunk), name)
            given = np.arange(len(keys))
            if keys.null_count:
                given = np.flatnonzero(to_numpy(keys.is_valid()))
                keys = take(keys, given)
            yield rows.start + given, keys if is_text(keys.type) else to_numpy(keys)

    # The edges between groups are yet to be made. Partitions are chosen as if they were few.
    ranking, indexes = rank_keys(ctx, graph.partitioning, keys_of, 0)
    partitioning = ranking.partitioning
    empty = by_partition(ctx, partitioning, lambda p: write_edges(ctx, partitioning, p, (), ()))
    groups = Contents(ranking.ids, {}, Adjacency(partitioning, {}, empty, 0), 0, True)
    return Dataflow(Graph(groups, steps.graph.options), ctx), indexes


def _as_keys(labels: Any, name: str) -> Any:
    """Return an Arrow array of labels as integers or text. Floats must be whole, or NaN for a null."""
    kind = labels.type
    if pa.types.is_dictionary(kind):
        return _as_keys(labels.dictionary_decode(), name)
    if pa.types.is_integer(kind) or is_text(kind):
        return labels
    if pa.types.is_string_view(kind):
        return labels.cast(pa.large_string(), memory_pool=ARROW_MEMORY)
    if pa.types.is_floating(kind):
        labels = pa.array(to_numpy(labels).astype(np.float64), from_pandas=True)
    elif not (pa.types.is_boolean(kind) or pa.types.is_null(kind)):
        raise InputError(f"{name} must hold integers or text, not {kind}")
    try:
        return labels.cast(pa.int64(), memory_pool=ARROW_MEMORY)
    except pa.ArrowInvalid as error:
        raise InputError(f"{name} must hold integers or text: {error}") from error
