"""Brings rows of vertex attributes, in any order, to their vertices."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np

from kvgraph.arrays.cutting import BLOCK_BYTES, block_limit
from kvgraph.errors import InputError
from kvgraph.graph.columns import VertexColumn
from kvgraph.graph.partitioning import Partitioning
from kvgraph.graph.rows import RowCodec
from kvgraph.runtime.buffers import SendBuffers
from kvgraph.runtime.context import ExecutionContext
from kvgraph.storage.workspace import Use

K = TypeVar("K")


def place_rows(
    ctx: ExecutionContext,
    partitioning: Partitioning,
    ids: VertexColumn,
    schema: Any,
    items: Sequence[int],
    rows_of: Callable[[int], Iterable[tuple[np.ndarray, Any]]],
) -> dict[str, VertexColumn]:
    """Make a column of each field in `schema`. `rows_of(item)` yields indexes with an Arrow table.

    A vertex without a row gets nulls. One with two different rows is an error.
    """
    if "id" in schema.names:
        raise InputError('a vertex attribute cannot be named "id"')
    kinds = {field.name: field.type for field in schema}

    def columns_of(item: int) -> Iterator[tuple[str, np.ndarray, Any]]:
        for indexes, table in rows_of(item):
            for name in kinds.keys() & table.schema.names:
                yield name, indexes, table[name].cast(kinds[name])

    def clash(partition: int, local: int) -> None:
        vertex = ids.arrow(partition, slice(local, local + 1))[0].as_py()
        raise InputError(f"the vertex {vertex!r} is listed twice, with different attributes")

    return _place(ctx, partitioning, kinds, items, columns_of, clash)


def move_columns(
    ctx: ExecutionContext, partitioning: Partitioning, columns: Sequence[VertexColumn], indexes: VertexColumn
) -> list[VertexColumn]:
    """The columns in another layout, in which each vertex has its item of `indexes`, or none if negative."""

    def columns_of(partition: int) -> Iterator[tuple[int, np.ndarray, Any]]:
        new = indexes.get(partition)
        for number, column in enumerate(columns):
            for rows, chunk in column.placed_chunks(partition):
                yield number, new[rows], chunk

    kinds = {number: column.kind for number, column in enumerate(columns)}
    return list(
        _place(ctx, partitioning, kinds, sorted(indexes.blocks), columns_of, lambda *_: None).values()
    )


def _place(
    ctx: ExecutionContext,
    partitioning: Partitioning,
    kinds: dict[K, Any],
    items: Sequence[int],
    columns_of: Callable[[int], Iterable[tuple[K, np.ndarray, Any]]],
    clash: Callable[[int, int], None],
) -> dict[K, VertexColumn]:
    """`columns_of(item)` yields a column's key, indexes, and the items for those that are not negative."""
    codecs = {key: RowCodec(kind) for key, kind in kinds.items()}
    stores = {key: ctx.exchange(codec.kind, partitioning.owner) for key, codec in codecs.items()}
    columns = {key: VertexColumn(kind, {}) for key, kind in kinds.items()}
    limit, sent = block_limit(len(columns)), []

    def send(thread: int, first: int, assigned: Iterator[int]) -> None:
        buffers = {
            key: SendBuffers(
                stores[key][0], c.kind, partitioning.partitions, ctx.budget.reserve(Use.SEND, len(codecs))
            )
            for key, c in codecs.items()
        }
        size = 0
        for key, indexes, given in (found for item in assigned for found in columns_of(item)):
            if len(kept := np.flatnonzero(indexes >= 0)):
                buffers[key].send(
                    indexes[kept].astype(np.int32), partitioning.bits, codecs[key].encode(given), kept
                )
                size += given.nbytes
        for each in buffers.values():
            each.flush()
        sent.append(size)

    def receive(partition: int) -> None:
        for key, (_, store) in stores.items():
            size, room = partitioning.size(partition), ctx.budget.size_of(Use.ARRANGE)
            pieces = codecs[key].read(store, partition, size, room, partial(clash, partition))
            columns[key].write(ctx.vertex_allocator, partition, pieces, limit)

    ctx.threads.run(items, send)
    ctx.expect_blocks(
        min(sum(ctx.comm.all_gather(sum(sent))) // max(partitioning.partitions * len(kinds), 1), BLOCK_BYTES)
    )
    ctx.threads.each(partitioning.owned_by(ctx.comm.rank), receive)
    for _, store in stores.values():
        store.close()
    return columns
