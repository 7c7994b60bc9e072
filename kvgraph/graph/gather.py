"""Turns indexes into what vertex columns hold for them, without random access to the columns.

Each question is a message to the vertex, and says where its answer goes: a line on a *sheet*. A sheet is a
partition of the answers' stores.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from kvgraph.arrays.cutting import BLOCK_BYTES, block_limit, joined
from kvgraph.graph.columns import VertexColumn, span_bytes
from kvgraph.graph.partitioning import Partitioning
from kvgraph.graph.rows import RowCodec
from kvgraph.runtime.buffers import SendBuffers
from kvgraph.runtime.context import ExecutionContext
from kvgraph.storage.workspace import Use

_SHEET_BITS = 16
_SHEET = 1 << _SHEET_BITS


class Lookup:
    """Asks for many arrays of indexes at once; `take` then answers them one by one, in any order.

    `requests_of(item)` yields each array with a number of the caller's. With `arrow` the answers are
    Arrow arrays, and a negative index gives a null. Without, they are of their column's own kind.
    """

    def __init__(
        self,
        ctx: ExecutionContext,
        partitioning: Partitioning,
        columns: dict[str, VertexColumn],
        items: Sequence[int],
        requests_of: Callable[[int], Iterable[tuple[int, np.ndarray]]],
        arrow: bool = False,
    ) -> None:
        comm = ctx.comm
        self._ctx, self._columns = ctx, columns
        self._codecs = codecs = {n: RowCodec(c.arrow_type if arrow else c.kind) for n, c in columns.items()}
        ctx.expect_blocks(size := span_bytes(columns.values()))
        if size * _SHEET > BLOCK_BYTES * partitioning.size(0):
            ctx.expect_blocks(BLOCK_BYTES)  # the answers repeat items, so even a small column fills blocks
        #: Each request's sheets, with their numbers of lines.
        self._sheets: dict[int, list[tuple[int, int]]] = {}
        to_holders, questions = ctx.exchange("int64", partitioning.owner)
        answers = {name: ctx.exchange(c.kind, lambda sheet: sheet % comm.size) for name, c in codecs.items()}
        self._answers = {name: store for name, (_, store) in answers.items()}
        numbers = itertools.count(comm.rank, comm.size)

        def ask(thread: int, first: int, assigned: Iterator[int]) -> None:
            buffers = SendBuffers(
                to_holders, questions.kind, partitioning.partitions, ctx.budget.reserve(Use.SEND)
            )
            for request, indexes in (found for item in assigned for found in requests_of(item)):
                self._sheets[request] = []
                for start in range(0, len(indexes), _SHEET):
                    sheet, part = next(numbers), indexes[start : start + _SHEET]
                    self._sheets[request].append((sheet, len(part)))
                    lines = np.flatnonzero(part >= 0)
                    buffers.send(
                        part[lines].astype(np.int32), partitioning.bits, lines + (sheet << _SHEET_BITS)
                    )
            buffers.flush()

        def answer(thread: int, first: int, assigned: Iterator[int]) -> None:
            buffers = {
                name: SendBuffers(answers[name][0], c.kind, sheets, ctx.budget.reserve(Use.SEND, len(codecs)))
                for name, c in codecs.items()
            }
            for partition in assigned:
                for name, column in columns.items():
                    for held, chunk in column.placed_chunks(partition):
                        rows = codecs[name].encode(column.as_arrow(chunk) if arrow else chunk)
                        for local, lines in questions.scan(partition):
                            if len(rows) < partitioning.size(partition):
                                here = (local >= held.start) & (local < held.stop)
                                local, lines = local[here], lines[here]
                            buffers[name].send(lines, _SHEET_BITS, rows, local.astype(np.int64) - held.start)
                questions.clear(partition)
            for each in buffers.values():
                each.flush()

        ctx.threads.run(items, ask)
        sheets = max(comm.all_gather(next(numbers)))
        ctx.threads.run(questions.partitions(), answer)
        comm.barrier()
        questions.close()

    def take(self, request: int) -> dict[str, VertexColumn]:
        """The answers to a request, shelved as the partition of that number. It can be taken once."""
        ctx, sheets, found = self._ctx, self._sheets.pop(request), {}
        for name, codec in self._codecs.items():
            found[name] = replace(self._columns[name], kind=codec.item_type, blocks={})
            found[name].write(
                ctx.allocator, request, self._pieces(name, sheets), block_limit(len(self._codecs))
            )
        return found

    def take_whole(self, request: int) -> Any:
        """`take`, as one array, for a single column of narrow items."""
        (name,) = self._codecs
        return joined(list(self._pieces(name, self._sheets.pop(request))))

    def _pieces(self, name: str, sheets: list[tuple[int, int]]) -> Iterator[Any]:
        for sheet, lines in sheets:
            yield from self._codecs[name].read(
                self._answers[name], sheet, lines, self._ctx.budget.size_of(Use.ARRANGE)
            )

    def close(self) -> None:
        """Free the answers' stores before the job ends."""
        for store in self._answers.values():
            store.close()


def look_up(
    ctx: ExecutionContext, partitioning: Partitioning, column: VertexColumn, indexes: VertexColumn
) -> VertexColumn:
    """For every vertex, what `column` holds for the vertex that `indexes` names: a label's id, say."""
    mine = sorted(indexes.blocks)
    lookup = Lookup(ctx, partitioning, {"": column}, mine, lambda p: [(p, indexes.get(p))], arrow=True)
    blocks = ctx.threads.each(mine, lambda partition: lookup.take(partition)[""].blocks[partition])
    lookup.close()
    return VertexColumn(column.arrow_type, dict(zip(mine, blocks, strict=True)))
