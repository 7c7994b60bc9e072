"""Gather: another vertex's value, by index.

A narrow column that the budget has room for is copied whole to every worker (`mirror`). The other two methods
need no random access. The dense one (`replication`) serves narrow values to the targets of all edges. The
sparse one, here, serves any values to any indexes: one shuffle takes each request to its vertex, and a second
takes the value back to a position on a page of answers.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from kvgraph.arrays.arrow import packed, to_arrow
from kvgraph.arrays.cutting import BLOCK_BYTES, block_limit, joined
from kvgraph.graph.attributes import ShuffledColumns
from kvgraph.graph.columns import VertexColumn, no_items, records, row_width, span_bytes
from kvgraph.graph.contents import Contents
from kvgraph.graph.edges import TARGET
from kvgraph.graph.mirror import is_narrow, mirror
from kvgraph.graph.partitioning import Partitioning
from kvgraph.graph.replication import NARROW_BYTES, ReplicatedVertexView
from kvgraph.runtime.context import ExecutionContext
from kvgraph.runtime.shuffle import RoundRobin, ShuffleWriter, shuffle

_PAGE_BITS = 16
_PAGE = 1 << _PAGE_BITS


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
    if whole := mirror(ctx, partitioning, column, sum(indexes.bounds(partition)[-1] for partition in mine)):
        made = VertexColumn(column.arrow_type if arrow else column.kind, {})

        def look_up(wanted: np.ndarray) -> Any:
            return to_arrow(whole.take(wanted), valid=wanted >= 0) if arrow else whole.take(wanted)

        ctx.threads.each(mine, lambda p: made.write(ctx.allocator, p, map(look_up, indexes.chunks(p))))
        return made
    found = SparseGather(ctx, partitioning, {"": column}, mine, indexes.chunks, arrow)
    blocks = ctx.threads.by_item(mine, lambda p: [b for each in found.columns(p) for b in each[""].blocks[0]])
    return VertexColumn(column.arrow_type if arrow else column.kind, blocks)


def gather_targets(
    ctx: ExecutionContext,
    graph: Contents,
    column: VertexColumn,
    wanted: VertexColumn | None = None,
    *,
    sparse: bool = False,
) -> Callable[[int], Iterator[Any]]:
    """Return a function that yields `column[targets]` for each edge block of a partition, once.

    Targets that `wanted` does not mark may read as zeros. `sparse` saves making the reversed edges and their
    routing tables, which the dense method needs.
    """
    edges = graph.edges.partitions
    if whole := mirror(ctx, graph.partitioning, column, sum(own.count for own in edges.values())):
        return lambda partition: map(whole.take, edges[partition].column(TARGET))
    if sparse or not is_narrow(column):
        return _at_targets(ctx, graph, {"": column}).arrays
    return ReplicatedVertexView(ctx, graph, column.kind, column.get, wanted).take


class TargetValues:
    """`gather_targets` for several columns, as NumPy reads them. Wide ones need not fit in memory."""

    def __init__(
        self,
        ctx: ExecutionContext,
        graph: Contents,
        columns: dict[str, VertexColumn],
        wanted: VertexColumn | None = None,
    ) -> None:
        #: The columns that `dense` serves, as records.
        self.narrow: dict[str, VertexColumn] = {}
        for name, column in columns.items():
            if _are_narrow([column, *self.narrow.values()]):
                self.narrow[name] = column
        self.dense, self._edges = None, graph.edges
        if self.narrow:
            dtype = packed({name: no_items(column) for name, column in self.narrow.items()}).dtype
            self.dense = ReplicatedVertexView(ctx, graph, dtype, partial(records, self.narrow), wanted)
        wide = {name: column for name, column in columns.items() if name not in self.narrow}
        self._sparse = _at_targets(ctx, graph, wide) if wide else None

    def blocks(self, partition: int) -> Iterator[tuple[Any, dict[str, VertexColumn]]]:
        """Yield for each edge block the records of the narrow columns, and the others as partition 0."""
        count = self._edges.partitions[partition].blocks
        narrow = self.dense.take(partition) if self.dense else [None] * count
        return zip(narrow, self._sparse.columns(partition) if self._sparse else [{}] * count, strict=True)


class SparseGather:
    """Requests the columns' items at the arrays of indexes that `requests_of(task)` yields.

    Each task's answers can then be read once. With `arrow` they have their columns' Arrow types.
    """

    def __init__(
        self,
        ctx: ExecutionContext,
        partitioning: Partitioning,
        columns: dict[str, VertexColumn],
        tasks: Sequence[int],
        requests_of: Callable[[int], Iterable[np.ndarray]],
        arrow: bool = False,
    ) -> None:
        self._ctx, self._columns = ctx, columns
        self._kinds = {name: column.arrow_type if arrow else column.kind for name, column in columns.items()}
        ctx.expect_blocks(size := span_bytes(columns.values()))
        if size * _PAGE > BLOCK_BYTES * partitioning.size(0):
            ctx.expect_blocks(BLOCK_BYTES)  # the answers repeat items, so even a small column fills blocks
        #: For each task and request: the numbers and lengths of its pages.
        self._pages: dict[int, list[list[tuple[int, int]]]] = {task: [] for task in tasks}
        self._tasks_read, numbers = itertools.count(1), itertools.count(ctx.comm.rank, ctx.comm.size)

        def ask(task: int, out: ShuffleWriter) -> None:
            for indexes in requests_of(task):
                self._pages[task].append([])
                for start in range(0, len(indexes), _PAGE):
                    page, part = next(numbers), indexes[start : start + _PAGE]
                    self._pages[task][-1].append((page, len(part)))
                    asking = np.flatnonzero(part >= 0)
                    out.send(part[asking].astype(np.int32), asking + (page << _PAGE_BITS))

        def moves(partition: int, held: slice) -> Iterator[tuple[np.ndarray, np.ndarray]]:
            for local, positions in requests.scan(partition):
                if held.stop - held.start < partitioning.size(partition):
                    here = (local >= held.start) & (local < held.stop)
                    local, positions = local[here], positions[here]
                yield positions, local.astype(np.int64) - held.start

        def answer(partition: int) -> Iterator[tuple[str, Any, Any]]:
            for name, column in columns.items():
                for held, chunk in column.placed_chunks(partition):
                    yield name, column.as_arrow(chunk) if arrow else chunk, moves(partition, held)
            requests.store.clear(partition)

        requests = shuffle(ctx, partitioning, np.int64, ask, tasks)
        pages = RoundRobin(ctx, max(ctx.comm.all_gather(next(numbers))), _PAGE_BITS)
        self._answers = ShuffledColumns(ctx, pages, self._kinds, requests.store.partitions(), answer)
        requests.store.close()
        if not tasks:
            self._answers.close()

    def columns(self, task: int) -> Iterator[dict[str, VertexColumn]]:
        """Yield the answers to each of a task's requests, as columns that have only a partition 0."""
        for pages in self._requests(task):
            found = {n: replace(c, kind=self._kinds[n], blocks={}) for n, c in self._columns.items()}
            for name, column in found.items():
                column.write(self._ctx.allocator, 0, self._pieces(name, pages), block_limit(len(found)))
            yield found

    def arrays(self, task: int) -> Iterator[Any]:
        """Yield the answers to each of a task's requests as one array, if there is only one column."""
        (name,) = self._columns
        return (joined(list(self._pieces(name, pages))) for pages in self._requests(task))

    def _requests(self, task: int) -> Iterator[list[tuple[int, int]]]:
        yield from self._pages[task]
        if next(self._tasks_read) == len(self._pages):
            self._answers.close()

    def _pieces(self, name: str, pages: list[tuple[int, int]]) -> Iterator[Any]:
        return (piece for page, length in pages for piece in self._answers.take(name, page, length))


def _are_narrow(columns: list[VertexColumn]) -> bool:
    return not any(no_items(c).dtype.hasobject for c in columns) and row_width(columns) <= NARROW_BYTES


def _at_targets(ctx: ExecutionContext, graph: Contents, columns: dict[str, VertexColumn]) -> SparseGather:
    edges = graph.edges.partitions
    return SparseGather(ctx, graph.partitioning, columns, sorted(edges), lambda p: edges[p].column(TARGET))
