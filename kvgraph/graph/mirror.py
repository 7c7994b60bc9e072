"""The method of `gather` for a column that fits in memory: every worker holds all of it as one array."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from kvgraph.compiler.kernels import kernel, prefetch, raw_rows
from kvgraph.errors import InputError
from kvgraph.graph.columns import VertexColumn
from kvgraph.graph.partitioning import Partitioning
from kvgraph.runtime.context import ExecutionContext
from kvgraph.runtime.shuffle import RoundRobin, ShuffleWriter, shuffle

#: How far ahead in the indexes `_take` prefetches.
_AHEAD = 16


@dataclass
class Mirror:
    """A whole column, followed by a row of zeros."""

    items: np.ndarray

    def take(self, indexes: np.ndarray, found: np.ndarray | None = None) -> np.ndarray:
        """Return the items at some indexes, in `found` if it is given. A negative index gives zeros."""
        num_vertices = len(self.items) - 1
        if len(indexes) and indexes.max() >= num_vertices:
            raise InputError(f"cannot gather from {indexes.max()}: no vertex has that index")
        if found is None:
            found = np.empty((len(indexes), *self.items.shape[1:]), self.items.dtype)
        _take(raw_rows(self.items), np.ascontiguousarray(indexes, np.int32), raw_rows(found))
        return found


def mirror(ctx: ExecutionContext, partitioning: Partitioning, column: VertexColumn) -> Mirror:
    """Return the whole of a narrow column. Every worker must call this."""
    workers = ctx.comm.size
    whole = ctx.budget.allocate(partitioning.num_vertices + 1, column.kind.dtype, "a column")
    whole[-1:] = 0

    def place(partition: int, out: ShuffleWriter | None = None) -> None:
        start = partitioning.start(partition)
        items = column.get(partition)
        raw_rows(whole[start : start + len(items)])[:] = raw_rows(items)
        for worker in range(workers):
            if out and worker != ctx.comm.rank:
                out.add(worker, range(start, start + len(items)), items)

    def receive(worker: int) -> None:
        for indexes, items in others.scan(worker):
            whole[indexes] = items

    if workers == 1:
        ctx.threads.each(sorted(column.blocks), place)
    else:
        others = shuffle(ctx, RoundRobin(ctx, workers), column.kind, place, sorted(column.blocks))
        others.each(receive)
    return Mirror(whole)


@kernel
def _take(items: np.ndarray, indexes: np.ndarray, found: np.ndarray) -> None:
    last = len(items) - 1
    for position in range(len(indexes)):
        ahead = indexes[np.uint64(min(position + _AHEAD, len(indexes) - 1))]
        prefetch(np.int64(items.ctypes.data) + ahead * items.itemsize)
        found[position] = items[np.uint64(indexes[position] if indexes[position] >= 0 else last)]
