"""Joining rows onto the vertices by id. The ids are sorted, so each partition's first one routes the rows."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, Unpack

import numpy as np
import pyarrow as pa

from kvgraph.arrays.arrow import ARROW_MEMORY, deserialize, serialize, to_arrow, to_numpy
from kvgraph.errors import InputError
from kvgraph.graph.attributes import place_rows
from kvgraph.graph.build.dictionary import as_text, unified
from kvgraph.graph.build.source import Source, VertexBatch
from kvgraph.graph.columns import VertexColumn, table_reader
from kvgraph.graph.contents import Contents
from kvgraph.graph.deriving import by_partition, context_for, derived, for_all
from kvgraph.graph.graph import Graph
from kvgraph.graph.id_parts import ID_PARTS, KINDS
from kvgraph.graph.lookup import search_ids
from kvgraph.graph.result import Result
from kvgraph.io import settings
from kvgraph.io.frames import is_table
from kvgraph.io.vertices import read_vertices
from kvgraph.options import RunOptions
from kvgraph.runtime.context import ExecutionContext
from kvgraph.runtime.dispatch import clustered
from kvgraph.runtime.shuffle import Shuffled, ShuffleWriter, by_destination


@clustered(tables=["data"])
def join(
    graph: Graph, data: Any, name: str | None = None, *, on: Any = None, **options: Unpack[RunOptions]
) -> Graph:
    """Add the columns of `data` as vertex attributes, matched by id.

    `data` is a result, a table (Arrow, pandas, Polars, DuckDB), a file's path, or a dict from ids to values.
    `on` names a table's id column, if that is neither called id nor the first. Ids that have parts are
    matched by the columns of the parts' names, or by a list in `on`. `name` names the attribute, for a
    result's value, a dict's or a table's only column. An attribute of the same name is replaced.

    A vertex without a row gets nulls, a row without a vertex is ignored, and two different rows for one
    vertex are an error.

    >>> graph = join(Graph.from_edges([1], [2]), pa.table({"id": [2, 9], "city": ["Oslo", "Rome"]}))
    >>> graph.vertices().read_all().to_pydict()
    {'id': [1, 2], 'city': [None, 'Oslo']}
    """
    if name is not None and (not isinstance(name, str) or name in ("", "id")):
        raise InputError(f"vertex attributes cannot be named {name!r}")
    if on is not None and isinstance(data, Result | Mapping):
        raise InputError("on= names a table's id column: a result and a dict have their own ids")
    with context_for(graph, options) as ctx:
        contents = graph.contents
        if isinstance(data, Result):
            columns = _of_result(ctx, contents, data, name or "value")
        else:
            columns = _matched(ctx, contents, _read(ctx, contents, data, on))
            if not columns or (name and len(columns) > 1):
                wanted = f"one column to name {name!r}" if name else "a column"
                raise InputError(f"the table must have {wanted} beside its ids, and it has {list(columns)}")
            columns = {name: columns.popitem()[1]} if name else columns
        return derived(graph, ctx, replace(contents, attributes=contents.attributes | columns))


def _of_result(ctx: ExecutionContext, graph: Contents, result: Result, name: str) -> dict[str, VertexColumn]:
    """Return the result's value column, plus its extra columns that the graph does not have."""
    ids, known = result.columns["id"], {"id", "value", name, *graph.attributes}
    columns = {name: result.columns["value"]} | {n: c for n, c in result.columns.items() if n not in known}
    if all(ctx.comm.all_gather(ids is graph.ids)):
        return columns
    reader = table_reader({"id": ids, **columns})

    def batches() -> Iterator[VertexBatch]:
        yield VertexBatch(np.empty(0, np.int64), {n: pa.nulls(0, c.arrow_type) for n, c in columns.items()})
        for rows in reader:
            yield VertexBatch(to_numpy(rows[0]) if ids.is_plain else rows[0], {n: rows[n] for n in columns})

    return _matched(ctx, graph, batches())


def _read(ctx: ExecutionContext, graph: Contents, data: Any, on: Any) -> Iterator[Any]:
    """Yield the data's batches on the first worker alone, since every worker is given the same data."""
    if isinstance(data, Mapping):
        try:
            ids = pa.array(list(data), pa.uint64() if graph.ids.arrow_type == pa.uint64() else None)
            data = pa.table({"id": ids, "value": pa.array(list(data.values()))})
        except (pa.ArrowException, OverflowError, TypeError) as error:
            raise InputError(f"the dict's ids and its values must each be of one type: {error}") from error
    elif not (isinstance(data, str) or hasattr(data, "__fspath__") or is_table(data)):
        raise InputError(f"expected a result, a table, a path or a dict, not {type(data).__name__}")
    if ctx.comm.rank == 0:
        made_of = {key: graph.details[key] for key in (ID_PARTS, KINDS) if key in graph.details}
        how = settings.ReadSettings(vertices=data, vertex_id=on, ids="text" if graph.has_text_ids else None)
        yield from read_vertices(data, settings.ReadContext(how, ctx.options, Source((), details=made_of)))


def _matched(
    ctx: ExecutionContext, graph: Contents, batches: Iterator[VertexBatch]
) -> dict[str, VertexColumn]:
    """Return the batches' columns by vertex. Each row is shuffled to the partition that may have its id."""
    import pyarrow.compute as pc

    partitioning, schema = graph.partitioning, None
    firsts = for_all(ctx, by_partition(ctx, partitioning, lambda p: graph.id_at(partitioning.start(p))))
    bounds = np.array(firsts, object if graph.has_text_ids else graph.ids.kind.dtype)
    tables = Shuffled(ctx, partitioning, "uint8[]")
    out = ShuffleWriter(ctx, tables, ctx.comm.rank, 1)  # on this thread, to which a reader may be tied
    for batch in batches:
        if batch.attributes:
            schema = unified([schema, pa.table(batch.attributes).schema])
        ids, possible = _comparable(graph, batch.ids)
        homes = np.where(possible, np.searchsorted(bounds, to_numpy(ids), "right") - 1, -1)
        table = pa.table({"id": ids, **batch.attributes})
        for home, rows in by_destination(homes):
            if home >= 0:
                out.add(home, [0], [serialize(pc.take(table, to_arrow(rows), memory_pool=ARROW_MEMORY))])
    if (schema := unified(ctx.comm.all_gather(schema))) is None:
        return {}

    def received(partition: int) -> Iterator[tuple[np.ndarray, Any]]:
        for table in (deserialize(data) for piece in tables.scan(partition) for data in piece.messages):
            yield to_numpy(table["id"].combine_chunks(ARROW_MEMORY)), table

    def rows_of(partition: int) -> Iterator[tuple[np.ndarray, Any]]:
        for table, rows, indexes in search_ids(graph, partition, lambda: received(partition)):
            yield indexes, pc.take(table, to_arrow(rows), memory_pool=ARROW_MEMORY)
        tables.store.clear(partition)

    return place_rows(ctx, partitioning, graph.ids, schema, partitioning.owned_by(ctx.comm.rank), rows_of)


def _comparable(graph: Contents, ids: Any) -> tuple[Any, np.ndarray]:
    """Ids in the graph's own type, and which of them that type can hold."""
    if graph.has_text_ids:
        return as_text(to_arrow(ids) if isinstance(ids, np.ndarray) else ids), np.ones(len(ids), bool)
    if not isinstance(ids, np.ndarray):
        if len(ids):
            raise InputError("the graph's ids are integers, and the ids to join are text: convert them first")
        ids = np.empty(0, np.int64)
    limits = np.iinfo(graph.ids.kind.dtype)
    return to_arrow(ids.astype(limits.dtype)), (ids >= limits.min) & (ids <= limits.max)
