"""The method of `gather` for a column that fits in memory: every worker holds all of it as one array."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from kvgraph.compiler.kernels import kernel, prefetch, raw_rows
from kvgraph.errors import InputError
from kvgraph.graph.columns import VertexColumn
from kvgraph.graph.partitioning import Partitioning
from kvgraph.graph.replication import NARROW_BYTES
from kvgraph.runtime.context import ExecutionContext
from kvgraph.runtime.shuffle import RoundRobin, ShuffleWriter, shuffle

#: Requesting an item and answering costs about as much as sending this many to another worker.
_REQUEST_COST = 4
_AHEAD = 16


@dataclass
class Mirror:
    """A whole column, followed by a row of zeros."""

    items: np.ndarray

    def take(self, indexes: np.ndarray, found: np.ndarray | None = None) -> np.ndarray:
        """Return the items at some indexes, in `found` if it is given. A negative index gives zeros."""
        if len(indexes) and (last := indexes.max()) >= len(self.items) - 1:
            raise InputError(f"cannot gather from {last}: no vertex has that index")
        if found is None:
            found = np.empty((len(indexes), *self.items.shape[1:]), self.items.dtype)
        _take(raw_rows(self.items), np.ascontiguousarray(indexes, np.int32), raw_rows(found))
        return found


def is_narrow(column: VertexColumn) -> bool:
    return column.is_plain and not column.kind.varying and column.kind.dtype.itemsize <= NARROW_BYTES


def mirror(
    ctx: ExecutionContext, partitioning: Partitioning, column: VertexColumn, requests: int
) -> Mirror | None:
    """Return the whole column; or None if it is wide, lacks room, or is not worth sending to all workers.

    `requests` is how many items this worker will take. All workers must call this, and they decide alike.
    """
    if not is_narrow(column):
        return None
    count, dtype, workers = partitioning.num_vertices, column.kind.dtype, ctx.comm.size
    room = ctx.budget.spare - ctx.budget.reserved
    rooms, wanted = zip(*ctx.comm.all_gather((room, requests)), strict=True)
    if (count + 1) * dtype.itemsize > min(rooms) or count * (workers - 1) > _REQUEST_COST * sum(wanted):
        return None
    whole = ctx.budget.allocate(count + 1, dtype, "a column")
    whole[-1:] = 0

    def place(partition: int, out: ShuffleWriter | None = None) -> None:
        start, items = partitioning.start(partition), column.get(partition)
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
