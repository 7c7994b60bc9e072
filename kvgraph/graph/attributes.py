"""Brings rows of vertex attributes, in any order, to their vertices."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from kvgraph.arrays.cutting import BLOCK_BYTES, block_limit
from kvgraph.errors import InputError
from kvgraph.graph.columns import VertexColumn
from kvgraph.graph.partitioning import Partitioning
from kvgraph.graph.rows import ShuffledColumns
from kvgraph.runtime.context import ExecutionContext


def place_rows(
    ctx: ExecutionContext,
    partitioning: Partitioning,
    ids: VertexColumn,
    schema: Any,
    tasks: Sequence[int],
    rows_of: Callable[[int], Iterable[tuple[np.ndarray, Any]]],
) -> dict[str, VertexColumn]:
    """Make a column of each field in `schema`. `rows_of(task)` yields indexes with an Arrow table.

    A vertex without a row gets nulls. One with two different rows is an error.
    """
    if "id" in schema.names:
        raise InputError('a vertex attribute cannot be named "id"')
    kinds = {field.name: field.type for field in schema}

    def columns_of(task: int) -> Iterator[tuple[str, np.ndarray, Any]]:
        for indexes, table in rows_of(task):
            for name in kinds.keys() & table.schema.names:
                yield name, indexes, table[name].cast(kinds[name])

    def clash(partition: int, local: int) -> None:
        vertex = ids.arrow(partition, slice(local, local + 1))[0].as_py()
        raise InputError(f"the vertex {vertex!r} is listed twice, with different attributes")

    return _place(ctx, partitioning, kinds, tasks, columns_of, clash)


def move_columns(
    ctx: ExecutionContext, partitioning: Partitioning, columns: dict[str, VertexColumn], indexes: VertexColumn
) -> dict[str, VertexColumn]:
    """Return the columns with each vertex's item at its new index in `partitioning`. -1 drops a vertex."""

    def columns_of(partition: int) -> Iterator[tuple[str, np.ndarray, Any]]:
        new = indexes.get(partition)
        for name, column in columns.items():
            yield from ((name, new[rows], chunk) for rows, chunk in column.placed_chunks(partition))

    kinds = {name: column.kind for name, column in columns.items()}
    return _place(ctx, partitioning, kinds, sorted(indexes.blocks), columns_of, lambda *_: None)


def _place(
    ctx: ExecutionContext,
    partitioning: Partitioning,
    kinds: dict[str, Any],
    tasks: Sequence[int],
    columns_of: Callable[[int], Iterable[tuple[str, np.ndarray, Any]]],
    clash: Callable[[int, int], None],
) -> dict[str, VertexColumn]:
    """`columns_of(task)` yields a column's name, indexes, and their items. Negative indexes are skipped."""
    columns, sizes = {name: VertexColumn(kind, {}) for name, kind in kinds.items()}, dict.fromkeys(tasks, 0)

    def items_of(task: int) -> Iterator[tuple[str, Any, Any]]:
        for name, indexes, items in columns_of(task):
            if len(kept := np.flatnonzero(indexes >= 0)):
                sizes[task] += items.nbytes
                yield name, items, [(indexes[kept].astype(np.int32), kept)]

    def receive(partition: int) -> None:
        for name, column in columns.items():
            pieces = moved.take(name, partition, partitioning.size(partition), partial(clash, partition))
            column.write(ctx.vertex_allocator, partition, pieces, block_limit(len(columns)))

    moved = ShuffledColumns(ctx, partitioning, kinds, tasks, items_of)
    size = sum(ctx.comm.all_gather(sum(sizes.values())))
    ctx.expect_blocks(min(size // max(partitioning.partitions * len(kinds), 1), BLOCK_BYTES))
    ctx.threads.each(partitioning.owned_by(ctx.comm.rank), receive)
    moved.close()
    return columns
