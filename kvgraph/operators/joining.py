"""Joining rows onto the vertices by id."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, Unpack

import pyarrow as pa

from kvgraph.errors import InputError
from kvgraph.graph.columns import VertexColumn
from kvgraph.graph.contents import Contents
from kvgraph.graph.deriving import context_for, derived
from kvgraph.graph.graph import Graph
from kvgraph.graph.id_parts import ID_PARTS
from kvgraph.graph.matching import matched, matched_columns
from kvgraph.graph.result import Result
from kvgraph.io.frames import is_instance, is_table
from kvgraph.io.vertices import read_for_graph
from kvgraph.options import RunOptions
from kvgraph.runtime.context import ExecutionContext
from kvgraph.runtime.dispatch import clustered


@clustered(tables=["data"])
def join(
    graph: Graph,
    data: Any,
    name: str | None = None,
    *,
    on: Any = None,
    time_format: Any = None,
    **options: Unpack[RunOptions],
) -> Graph:
    """Add the columns of `data` as vertex attributes, matched by id.

    `data` is a result, a table (Arrow, pandas, Polars, DuckDB), a file's path, or a dict or a pandas
    Series from ids to values. `on` names a table's id column, where the names leave it in doubt. Ids that
    have parts are matched by the columns of the parts' names, or by a list in `on`. `name` names the
    attribute, for a result's value, a dict's, a Series' or a table's only column. An attribute of the same
    name is replaced, but a result's further column takes `name` as a prefix instead. `time_format` reads
    text as times, as in `kg.read`.

    A vertex without a row gets nulls, a row without a vertex is ignored, and two different rows for one
    vertex are an error. It warns if no row matches.

    >>> graph = join(Graph.from_edges([1], [2]), pa.table({"id": [2, 9], "city": ["Oslo", "Rome"]}))
    >>> graph.vertices().read_all().to_pydict()
    {'id': [1, 2], 'city': [None, 'Oslo']}
    """
    if name is not None and (not isinstance(name, str) or name in ("", "id")):
        raise InputError(f"vertex attributes cannot be named {name!r}")
    is_series = is_instance(data, "pandas", "Series")
    if on is not None and (is_series or isinstance(data, Result | Mapping)):
        raise InputError("on= names a table's id column: a result, a dict and a Series have their own ids")
    if time_format is not None and isinstance(data, Result):
        raise InputError("time_format= reads a table's or a file's text: a result keeps its own types")
    if is_series:
        if name is None and isinstance(data.name, str) and data.name not in ("", "id"):
            name = data.name
        data = _series_frame(data)
    with context_for(graph, options) as ctx:
        contents = graph.contents
        if isinstance(data, Result):
            columns = _of_result(ctx, contents, data, name or "value")
        else:
            columns = _named(matched(ctx, contents, _read(ctx, contents, data, on, time_format)), name)
        return derived(graph, ctx, replace(contents, attributes=contents.attributes | columns))


def _named(columns: dict[str, VertexColumn], name: str | None) -> dict[str, VertexColumn]:
    """Return a table's columns under their own names, or its only one under `name`."""
    if not columns or (name and len(columns) > 1):
        wanted = f"one column to name {name!r}" if name else "a column"
        raise InputError(f"the table must have {wanted} beside its ids, and it has {list(columns)}")
    if name is None:
        return columns
    (column,) = columns.values()
    return {name: column}


def _of_result(ctx: ExecutionContext, graph: Contents, result: Result, name: str) -> dict[str, VertexColumn]:
    """Return the result's value as `name`, and its further columns under names that are free."""
    ids = result.columns["id"]
    columns = {name: result.columns["value"]}
    for own_name, column in result.columns.items():
        is_kept = all(ctx.comm.all_gather(column is graph.attributes.get(own_name)))
        if is_kept or own_name in ("id", "value", *graph.details.get(ID_PARTS, ())):
            continue
        new_name = own_name
        if new_name in graph.attributes or new_name in columns:
            new_name = f"{name}_{new_name}"
            while new_name in result.columns or new_name in columns:
                new_name = f"{name}_{new_name}"
        columns[new_name] = column
    if all(ctx.comm.all_gather(ids is graph.ids)):
        return columns
    return matched_columns(ctx, graph, ids, columns)


def _series_frame(series: Any) -> Any:
    """Return a pandas Series as a frame of one column, "value", whose index has a name."""
    frame = series.to_frame("value")
    if frame.index.nlevels == 1 and frame.index.name in (None, "", "value"):
        return frame.rename_axis("id")
    return frame


def _read(ctx: ExecutionContext, graph: Contents, data: Any, on: Any, time_format: Any) -> Iterator[Any]:
    """Return the batches of a table, a file or a dict."""
    if isinstance(data, Mapping):
        try:
            ids = pa.array(list(data), pa.uint64() if graph.ids.arrow_type == pa.uint64() else None)
            data = pa.table({"id": ids, "value": pa.array(list(data.values()))})
        except (pa.ArrowException, OverflowError, TypeError) as error:
            raise InputError(f"the dict's ids and its values must each be of one type: {error}") from error
    elif not (isinstance(data, str) or hasattr(data, "__fspath__") or is_table(data)):
        raise InputError(f"expected a result, a table, a path or a dict, not {type(data).__name__}")
    return read_for_graph(ctx, graph, data, on, time_format)
