"""Brings rows of vertex attributes, in any order, to their vertices."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from kvgraph.errors import InputError
from kvgraph.graph.columns import VertexColumn
from kvgraph.graph.layout import Layout
from kvgraph.graph.rows import RowCodec
from kvgraph.stores.bins import Bins
from kvgraph.stores.job import Job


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
    if "id" in schema.names:
        raise InputError('a vertex attribute cannot be named "id"')
    codecs = {field.name: RowCodec(field.type) for field in schema}
    stores = {name: job.exchange(codec.kind, layout.owner) for name, codec in codecs.items()}
    columns = {field.name: VertexColumn(field.type, {}) for field in schema}

    def send(lane: int, first: int, stretch: Iterator[int]) -> None:
        allowance = job.options.workspace // 2 // max(len(codecs), 1)
        bins = {
            name: Bins(stores[name][0], c.kind, layout.partitions, allowance) for name, c in codecs.items()
        }
        for indexes, table in (rows for item in stretch for rows in rows_of(item)):
            for name in codecs.keys() & table.schema.names:
                rows = codecs[name].encode(table[name].cast(codecs[name].arrow_type))
                bins[name].send(indexes.astype(np.int32), layout.bits, rows)
        for each in bins.values():
            each.flush()

    def receive(partition: int) -> None:
        for name, (_, store) in stores.items():
            rows, clash = codecs[name].arrange(store.scan(partition), layout.size(partition))
            store.clear(partition)
            if clash is not None:
                vertex = ids.arrow(partition)[clash].as_py()
                raise InputError(f"the vertex {vertex!r} is listed twice, with different attributes")
            columns[name].put(job.vertex_shelf, partition, codecs[name].decode(rows))

    job.lanes.run(items, send)
    job.team.gather(None)
    job.lanes.each(layout.owned_by(job.team.rank), receive)
    for _, store in stores.values():
        store.close()
    return columns
