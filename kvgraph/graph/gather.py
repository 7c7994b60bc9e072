"""Gather: another vertex's value, by index. `choose_method` decides among three methods."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from kvgraph.arrays.arrow import to_arrow
from kvgraph.graph.columns import VertexColumn
from kvgraph.graph.contents import Contents
from kvgraph.graph.edges import TARGET
from kvgraph.graph.mirror import mirror
from kvgraph.graph.partitioning import Partitioning
from kvgraph.graph.replication import ReplicatedVertexView
from kvgraph.graph.sparse_gather import SparseGather
from kvgraph.runtime.context import ExecutionContext

#: The widest items to mirror or to replicate. A partition's are in memory together, as are an edge block's.
NARROW_BYTES = 64
#: Requesting an item and answering costs about as much as sending this number of items to another worker.
_REQUEST_COST = 4


class GatherMethod(enum.Enum):
    #: Every worker holds a copy of the whole column: `mirror.py`.
    MIRROR = enum.auto()
    #: The values reach the targets of all edges through the routing tables: `replication.py`.
    REPLICATE = enum.auto()
    #: Each value is asked for, and sent back: `sparse_gather.py`.
    REQUEST = enum.auto()


def is_narrow(column: VertexColumn) -> bool:
    """Does a column hold numbers, vectors or records of up to NARROW_BYTES, without nulls?"""
    return column.is_plain and not column.kind.varying and column.kind.dtype.itemsize <= NARROW_BYTES


def choose_method(
    ctx: ExecutionContext,
    partitioning: Partitioning,
    column: VertexColumn,
    count: int,
    may_replicate: bool = False,
) -> GatherMethod:
    """Return how to gather from a column, of which this worker will take `count` items.

    Every worker must call this, and they all decide alike.
    """
    if not is_narrow(column):
        return GatherMethod.REQUEST
    own_room = ctx.budget.spare - ctx.budget.reserved
    rooms, counts = zip(*ctx.comm.all_gather((own_room, count)), strict=True)
    mirror_fits = (partitioning.num_vertices + 1) * column.kind.dtype.itemsize <= min(rooms)
    items_to_mirror = partitioning.num_vertices * (ctx.comm.size - 1)
    if mirror_fits and items_to_mirror <= _REQUEST_COST * sum(counts):
        return GatherMethod.MIRROR
    return GatherMethod.REPLICATE if may_replicate else GatherMethod.REQUEST


def gather(
    ctx: ExecutionContext,
    partitioning: Partitioning,
    column: VertexColumn,
    indexes: VertexColumn,
    *,
    arrow: bool = False,
) -> VertexColumn:
    """Return `column[indexes[v]]` for every vertex `v`: the id of its label, say.

    A negative index gives zeros. With `arrow` the result has the column's Arrow type, and it gives a null.
    """
    mine = sorted(indexes.blocks)
    count = sum(indexes.bounds(partition)[-1] for partition in mine)
    made = VertexColumn(column.arrow_type if arrow else column.kind, {})
    if choose_method(ctx, partitioning, column, count) is GatherMethod.MIRROR:
        whole = mirror(ctx, partitioning, column)

        def look_up(wanted: np.ndarray) -> Any:
            items = whole.take(wanted)
            return to_arrow(items, valid=wanted >= 0) if arrow else items

        ctx.threads.each(mine, lambda p: made.write(ctx.allocator, p, map(look_up, indexes.chunks(p))))
        return made
    answers = SparseGather(ctx, partitioning, {"": column}, mine, indexes.chunks, arrow)

    def blocks_of(partition: int) -> list[Any]:
        return [block for found in answers.columns(partition) for block in found[""].blocks[0]]

    made.blocks = ctx.threads.by_item(mine, blocks_of)
    return made


def gather_targets(
    ctx: ExecutionContext,
    graph: Contents,
    column: VertexColumn,
    wanted: VertexColumn | None = None,
    *,
    sparse: bool = False,
) -> Callable[[int], Iterator[Any]]:
    """Return a function that yields `column[targets]` for each edge block of a partition, once.

    Targets that `wanted` does not mark may read as zeros. `sparse` rules out replication, and so saves making
    the reversed edges and their routing tables.
    """
    edges = graph.edges.partitions
    count = sum(own.count for own in edges.values())
    method = choose_method(ctx, graph.partitioning, column, count, may_replicate=not sparse)
    if method is GatherMethod.MIRROR:
        whole = mirror(ctx, graph.partitioning, column)
        return lambda partition: map(whole.take, edges[partition].column(TARGET))
    if method is GatherMethod.REPLICATE:
        return ReplicatedVertexView(ctx, graph, column.kind, column.get, wanted).take
    return request_targets(ctx, graph, {"": column}).arrays


def request_targets(ctx: ExecutionContext, graph: Contents, columns: dict[str, VertexColumn]) -> SparseGather:
    """Request some columns at the targets of each edge block. Each of this worker's partitions is a task."""
    edges = graph.edges.partitions
    return SparseGather(ctx, graph.partitioning, columns, sorted(edges), lambda p: edges[p].column(TARGET))
