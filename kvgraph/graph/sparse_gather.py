"""The method of `gather` that serves any values to any indexes, without random access.

One shuffle takes each request to its vertex, and a second takes the value back to the position that asked.
Positions are numbered across all workers, in *sheets*: a sheet holds the answers to consecutive requests.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from kvgraph.arrays.cutting import BLOCK_BYTES, block_limit, joined
from kvgraph.graph.attributes import ShuffledColumns
from kvgraph.graph.columns import VertexColumn, span_bytes
from kvgraph.graph.partitioning import Partitioning
from kvgraph.runtime.context import ExecutionContext
from kvgraph.runtime.shuffle import RoundRobin, ShuffleWriter, shuffle

#: A sheet is a partition of the second shuffle, whose local indexes have 16 bits.
_SHEET_BITS = 16
_SHEET_LENGTH = 1 << _SHEET_BITS


class _Sheet(NamedTuple):
    number: int
    length: int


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
        self._ctx = ctx
        self._columns = columns
        self._kinds = {name: column.arrow_type if arrow else column.kind for name, column in columns.items()}
        #: For each task, the sheets of each of its arrays of indexes.
        self._sheets: dict[int, list[list[_Sheet]]] = {task: [] for task in tasks}
        self._tasks_read = itertools.count(1)
        size = span_bytes(columns.values())
        ctx.expect_blocks(size)
        if size * _SHEET_LENGTH > BLOCK_BYTES * partitioning.size(0):
            ctx.expect_blocks(BLOCK_BYTES)  # the answers repeat items, so even a small column fills blocks
        # `RoundRobin` deals sheets to the workers in turn, so these numbers are of this worker's own.
        numbers = itertools.count(ctx.comm.rank, ctx.comm.size)

        def ask(task: int, out: ShuffleWriter) -> None:
            for indexes in requests_of(task):
                sheets = []
                for start in range(0, len(indexes), _SHEET_LENGTH):
                    wanted = indexes[start : start + _SHEET_LENGTH]
                    sheet = _Sheet(next(numbers), len(wanted))
                    asking = np.flatnonzero(wanted >= 0)
                    out.send(wanted[asking].astype(np.int32), asking + (sheet.number << _SHEET_BITS))
                    sheets.append(sheet)
                self._sheets[task].append(sheets)

        def moves(partition: int, held: slice) -> Iterator[tuple[np.ndarray, np.ndarray]]:
            """Yield the positions that ask for one of the rows in `held`, and which of those each wants."""
            for local, positions in requests.scan(partition):
                if held.stop - held.start < partitioning.size(partition):
                    here = (local >= held.start) & (local < held.stop)
                    local = local[here]
                    positions = positions[here]
                yield positions, local.astype(np.int64) - held.start

        def answer(partition: int) -> Iterator[tuple[str, Any, Any]]:
            for name, column in columns.items():
                for held, chunk in column.placed_chunks(partition):
                    yield name, column.as_arrow(chunk) if arrow else chunk, moves(partition, held)
            requests.store.clear(partition)

        requests = shuffle(ctx, partitioning, np.int64, ask, tasks)
        all_sheets = RoundRobin(ctx, max(ctx.comm.all_gather(next(numbers))), _SHEET_BITS)
        self._answers = ShuffledColumns(ctx, all_sheets, self._kinds, requests.store.partitions(), answer)
        requests.store.close()
        if not tasks:
            self._answers.close()

    def columns(self, task: int) -> Iterator[dict[str, VertexColumn]]:
        """Yield the answers to each of a task's requests, as columns that have only a partition 0."""
        limit = block_limit(len(self._columns))
        for sheets in self._requests(task):
            found = {}
            for name, column in self._columns.items():
                found[name] = replace(column, kind=self._kinds[name], blocks={})
                found[name].write(self._ctx.allocator, 0, self._pieces(name, sheets), limit)
            yield found

    def arrays(self, task: int) -> Iterator[Any]:
        """Yield the answers to each of a task's requests as one array, if there is only one column."""
        (name,) = self._columns
        return (joined(list(self._pieces(name, sheets))) for sheets in self._requests(task))

    def _requests(self, task: int) -> Iterator[list[_Sheet]]:
        """Yield the sheets of each of a task's requests. After the last task's, free all answers."""
        yield from self._sheets[task]
        if next(self._tasks_read) == len(self._sheets):
            self._answers.close()

    def _pieces(self, name: str, sheets: list[_Sheet]) -> Iterator[Any]:
        for sheet in sheets:
            yield from self._answers.take(name, sheet.number, sheet.length)
