"""Brings rows of vertex attributes, in any order, to their vertices."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from kvgraph.errors import InputError
from kvgraph.graph.arrow import POOL, deserialize, serialize, to_arrow, to_numpy
from kvgraph.graph.columns import VertexColumn
from kvgraph.graph.layout import Layout
from kvgraph.stores.job import Job
from kvgraph.stores.sorting import stable_order


def place_rows(
    job: Job,
    layout: Layout,
    ids: VertexColumn,
    schema: Any,
    items: Sequence[int],
    rows_of: Callable[[int], Iterable[tuple[np.ndarray, Any]]],
) -> dict[str, VertexColumn]:
    """Make a column of each field in `schema`. `rows_of(item)` yields indexes with an Arrow table.

    A vertex without a row gets nulls. One with two different rows is an error.
    """
    import pyarrow.compute as pc

    if "id" in schema.names:
        raise InputError('a vertex attribute cannot be named "id"')
    sink, store = job.exchange("uint8[]", layout.owner)
    columns = {field.name: VertexColumn(field.type, {}) for field in schema}

    def send(item: int) -> None:
        for indexes, table in rows_of(item):
            order = stable_order(indexes)
            indexes = indexes[order].astype(np.int32)
            fields = [
                table[f.name].cast(f.type) if f.name in table.schema.names else pa.nulls(len(table), f.type)
                for f in schema
            ]
            table = pc.take(pa.table(fields, schema=schema), to_arrow(order), memory_pool=POOL)
            table = table.append_column("id", to_arrow(indexes))
            partitions, starts = np.unique(indexes >> layout.bits, return_index=True)
            for partition, start, stop in zip(
                partitions.tolist(), starts, [*starts[1:], len(table)], strict=True
            ):
                sink.add(partition, [0], [serialize(table.slice(start, stop - start))], item)

    def receive(partition: int) -> None:
        tables = [deserialize(data) for piece in store.scan(partition) for data in piece.messages]
        table = pa.concat_tables(tables or [schema.append(pa.field("id", pa.int32())).empty_table()])
        store.clear(partition)
        local = to_numpy(table["id"].combine_chunks(POOL)) - layout.start(partition)
        rows = np.full(layout.size(partition), -1)
        rows[local] = np.arange(len(local))
        for repeat in np.flatnonzero(rows[local] != np.arange(len(local))).tolist():
            if repr(table.slice(repeat, 1).to_pylist()) != repr(
                table.slice(rows[local[repeat]], 1).to_pylist()
            ):
                vertex = ids.arrow(partition)[local[repeat]].as_py()
                raise InputError(f"the vertex {vertex!r} is listed twice, with different attributes")
        for name, column in columns.items():
            taken = pc.take(table[name], to_arrow(rows, valid=rows >= 0), memory_pool=POOL)
            column.put(job.shelf, partition, taken)

    job.lanes.each(items, send)
    job.team.gather(None)
    job.lanes.each(layout.owned_by(job.team.rank), receive)
    store.close()
    return columns
