"""A graph with the rows of an earlier result as further edges, from each id to its label."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import pyarrow as pa

from kvgraph.arrays.arrow import to_numpy
from kvgraph.arrays.strings import as_text, compute
from kvgraph.errors import InputError
from kvgraph.graph.build.loading import load
from kvgraph.graph.build.source import EdgeBatch, Source, VertexBatch
from kvgraph.graph.columns import table_reader
from kvgraph.graph.contents import Contents
from kvgraph.graph.deriving import context_for, derived
from kvgraph.graph.graph import Graph
from kvgraph.graph.id_parts import ID_PARTS
from kvgraph.graph.result import MADE_BY_KEY, Result
from kvgraph.graph.views import edge_batches
from kvgraph.io.formats.registry import format_by_path
from kvgraph.io.frames import is_table, open_object
from kvgraph.io.ids import DROP_ADVICE, FLOAT_ADVICE
from kvgraph.io.parts import STANDARD, find_parts
from kvgraph.io.reading import open_source
from kvgraph.io.settings import ReadContext, ReadSettings
from kvgraph.io.vertices import read_vertices
from kvgraph.options import RunOptions
from kvgraph.runtime.context import ExecutionContext


def with_links(
    graph: Graph,
    data: Any,
    choose: Callable[[list[str]], Mapping[str, float]],
    *,
    check: Callable[[dict[str, Any]], None] = lambda made_by: None,
    **options: Unpack[RunOptions],
) -> Graph:
    """Return a directed graph of the graph's edges, and of one from each "id" in `data` to its labels.

    `data` is a result, or a table or a file of one. `choose` takes the names of its other columns, and
    returns those that hold labels, each with a weight for its edges. New ids become vertices with null
    attributes. Edges keep no attribute but their weight, which is 1 if they had none. They gain "link": 0 for
    the graph's own, and otherwise the number of their column among the chosen ones, from 1.

    Before that, `check` is called with the `made_by` of the result, or of each table or file that has one.
    """
    data = _rereadable(data)
    with context_for(graph, options) as ctx:
        contents = graph.contents
        # Every worker has the same file or table, but its own shard of a result.
        reads = isinstance(data, Result) or ctx.comm.rank == 0
        makers = _makers(ctx, data) if reads else []
        for made_by in ctx.comm.all_gather(makers)[0]:
            check(made_by)
        names = _label_columns(ctx, data) if reads else []
        weights = choose(ctx.comm.all_gather(names)[0])

        def batches() -> Iterator[EdgeBatch | VertexBatch]:
            yield from _vertices(contents)
            for rows in edge_batches(contents, lambda: graph.context(**options), False, False):
                own = to_numpy(rows["weight"]) if "weight" in graph.edge_attributes else np.ones(len(rows))
                yield EdgeBatch(_ids(rows[0]), _ids(rows[1]), _edge_columns(own, 0), ctx.comm.rank)
            if not reads:
                return
            for number, (column, weight) in enumerate(weights.items(), 1):
                part = number * ctx.comm.size + ctx.comm.rank  # edges are ordered by column, then by worker
                for batch in _explained(_links(ctx, contents, data, column), column):
                    columns = _edge_columns(np.full(len(batch.sources), weight), number)
                    yield EdgeBatch(batch.sources, batch.targets, columns, part)

        try:
            linked = load(ctx, Source(batches(), details=dict(contents.details)))
        except pa.ArrowInvalid as error:
            if ID_PARTS not in contents.details:
                raise
            raise InputError(
                f'the earlier ids do not fit the types of these ids\' parts ({error}): read with ids="text"'
            ) from error
        return derived(graph, ctx, replace(linked, details=contents.details))


def _rereadable(data: Any) -> Any:
    """Return the data in a form that can be read once for its columns' names, and once for each column."""
    if isinstance(data, str | os.PathLike) and (os.fspath(data) == STANDARD or Path(data).is_fifo()):
        raise InputError(
            f"{os.fspath(data)} is a pipe, and earlier labels are read more than once: give a file"
        )
    return data.read_all() if isinstance(data, pa.RecordBatchReader) else data


def _ids(array: Any) -> Any:
    return to_numpy(array) if pa.types.is_integer(array.type) else array


def _edge_columns(weights: np.ndarray, link: int) -> dict[str, np.ndarray]:
    return {"weight": weights, "link": np.full(len(weights), link, np.int16)}


def _makers(ctx: ExecutionContext, data: Any) -> list[dict[str, Any]]:
    """Return the `made_by` of a result, or those that a table or the files at a path have."""
    if isinstance(data, Result):
        return [data.made_by]
    makers = []
    for name, schema in _schemas(ReadContext(ReadSettings(), ctx.options), data):
        noted = (schema.metadata or {}).get(MADE_BY_KEY)
        if noted is None:
            continue
        try:
            makers.append(json.loads(noted))
        except ValueError as error:
            raise InputError(f"{name}: its note of what made it is damaged: {error}") from None
    return makers


def _schemas(ctx: ReadContext, data: Any) -> Iterator[tuple[str, Any]]:
    """Yield the name and the schema of a table, or of each file at a path. Text files have none."""
    if is_table(data):
        with open_object(data, "the earlier table", ctx) as table:
            yield table.name, table.schema
    elif isinstance(data, str | os.PathLike):
        for part in find_parts(data):
            format = format_by_path(part)
            if format and format.open_table:
                with format.open_table(part, ctx) as table:
                    yield table.name, table.schema


def _label_columns(ctx: ExecutionContext, data: Any) -> list[str]:
    if isinstance(data, Result):
        return list(data.columns)[1:]
    settings = ReadSettings(vertices=data, vertex_id="id")
    with closing(read_vertices(data, ReadContext(settings, ctx.options))) as batches:  # type: ignore[type-var]
        return list(next(batches, VertexBatch(None)).attributes)


def _vertices(graph: Contents) -> Iterator[VertexBatch]:
    """Yield the vertices with their attributes. The loader makes the ids' parts again, for all vertices."""
    parts = {
        name: graph.attributes[name] for name in graph.details.get(ID_PARTS, ()) if name in graph.attributes
    }
    types = {name: {part.kind.dtype if part.is_plain else pa.string()} for name, part in parts.items()}
    others = {name: column for name, column in graph.attributes.items() if name not in parts}
    yield VertexBatch(
        _ids(pa.nulls(0, graph.ids.arrow_type)),
        {n: pa.nulls(0, c.arrow_type) for n, c in others.items()},
        types,
    )
    for rows in table_reader({"id": graph.ids, **others}):
        yield VertexBatch(_ids(rows[0]), {name: rows[name] for name in others})


def _explained(links: Iterator[Any], column: str) -> Iterator[Any]:
    """Yield the links. An error in reading them loses its advice, which is for the settings of `read`."""
    try:
        yield from links
    except InputError as error:
        cause = str(error).replace(DROP_ADVICE, "").replace(FLOAT_ADVICE, "").rstrip()
        raise InputError(f"every earlier row needs an id in 'id' and in {column!r}: {cause}") from None


def _links(ctx: ExecutionContext, graph: Contents, data: Any, column: str) -> Iterator[Any]:
    """Yield a column's rows as edges."""
    ids = "text" if graph.has_text_ids else None
    parts = graph.details.get(ID_PARTS, ())
    settings = ReadSettings(source="id", target=column, bipartite=False, weight=False, ids=ids)
    with closing(open_source(data, settings, ctx.options).batches) as batches:  # type: ignore[type-var]
        for batch in batches:
            if not isinstance(batch, EdgeBatch):
                continue
            if parts:
                _check_parts(as_text(batch.sources), parts)
                _check_parts(as_text(batch.targets), parts)
            yield batch


def _check_parts(ids: Any, parts: list[str]) -> None:
    """Refuse ids that have too few colons to be made of these parts."""
    is_short = to_numpy(compute("count_substring", ids, pattern=":")) < len(parts) - 1
    if is_short.any():
        found = ids[int(is_short.argmax())].as_py()
        raise InputError(f"the earlier id {found!r} is not made of {' and '.join(parts)}, as these are")
