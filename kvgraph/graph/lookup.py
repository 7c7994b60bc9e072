"""Turns indexes into what a vertex column holds for them, without random access to the column.

Each request is a message to the partition that holds the vertex, and each answer a message back.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from kvgraph.graph.arrow import POOL, deserialize, serialize, to_arrow
from kvgraph.graph.columns import VertexColumn
from kvgraph.graph.layout import Layout
from kvgraph.stores.job import Job
from kvgraph.stores.messages import ItemType
from kvgraph.stores.ragged import Ragged
from kvgraph.stores.sorting import stable_order

_REQUEST = ItemType(np.dtype(np.uint16))


class Lookup:
    """Asks for many arrays of indexes at once; `take` then answers them one by one, in any order.

    Requests are numbered by the caller, below 2^32. A negative index gives a null.
    """

    def __init__(
        self,
        job: Job,
        layout: Layout,
        columns: dict[str, VertexColumn],
        items: Sequence[int],
        requests_of: Callable[[int], Iterable[tuple[int, np.ndarray]]],
    ) -> None:
        import pyarrow.compute as pc

        self._team, self._bits = job.team, layout.bits
        self._schema = pa.schema([(name, column.arrow_type) for name, column in columns.items()])
        to_holders, asked = job.exchange(_REQUEST, layout.owner)
        to_askers, self._answers = job.exchange("uint8[]", lambda request: request >> 32)

        def ask(item: int) -> None:
            for request, indexes in requests_of(item):
                wanted = _distinct(indexes)[0]
                partitions, starts = np.unique(wanted >> layout.bits, return_index=True)
                local = (wanted & ((1 << layout.bits) - 1)).astype(np.uint16)
                for partition, part in zip(partitions.tolist(), np.split(local, starts[1:]), strict=False):
                    to_holders.add(partition, range(len(part)), part, job.team.rank << 32 | request)

        def answer(partition: int) -> None:
            table = pa.table([column.arrow(partition) for column in columns.values()], schema=self._schema)
            for request, (_, local) in asked.scan_with_keys(partition):
                data = serialize(pc.take(table, to_arrow(local), memory_pool=POOL))
                to_askers.add(
                    request, range(1), Ragged(np.array([0, len(data)]), data), partition, copy=False
                )
            asked.clear(partition)

        job.lanes.each(items, ask)
        job.team.gather(None)
        job.lanes.each(asked.partitions(), answer)
        job.team.gather(None)
        asked.close()

    def take(self, request: int, indexes: np.ndarray) -> Any:
        """The Arrow table for a request, given its indexes again."""
        import pyarrow.compute as pc

        number = self._team.rank << 32 | request
        tables = [deserialize(data) for data in self._data(number)]
        self._answers.clear(number)
        rows = _distinct(indexes)[1]
        table = pa.concat_tables(tables or [self._schema.empty_table()])
        return pc.take(table, to_arrow(rows, valid=rows >= 0), memory_pool=POOL)

    def close(self) -> None:
        """Free the answers' store before the job ends."""
        self._answers.close()

    def _data(self, number: int) -> Iterator[np.ndarray]:
        return (data for piece in self._answers.scan(number) for data in piece.messages)


def _distinct(indexes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct indexes that are not negative, ascending, and each index's place among them or -1."""
    order = stable_order(indexes)
    ordered = indexes[order]
    firsts = (np.diff(ordered, prepend=-1) != 0) & (ordered >= 0)
    rows = np.empty(len(indexes), np.int64)
    rows[order] = np.cumsum(firsts) - 1
    return ordered[firsts], rows


def look_up(job: Job, layout: Layout, column: VertexColumn, indexes: VertexColumn) -> VertexColumn:
    """For every vertex, what `column` holds for the vertex that `indexes` names: a label's id, say."""
    mine = sorted(indexes.blocks)
    lookup = Lookup(job, layout, {"": column}, mine, lambda partition: [(partition, indexes.get(partition))])
    found = VertexColumn(column.arrow_type, {})
    job.lanes.each(mine, lambda p: found.put(job.shelf, p, lookup.take(p, indexes.get(p)).column(0)))
    return found
