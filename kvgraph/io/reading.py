"""`read`: from whatever the caller has to a graph.

It takes two steps, so that a cluster's workers can divide an input: `find_parts` lists the files, and
`read_files` streams any of them.
"""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import fields
from functools import partial
from typing import Any, Unpack

from kvgraph.errors import InputError
from kvgraph.graph.build.source import Source
from kvgraph.graph.graph import Graph, build_graph, open_graph
from kvgraph.io import tables
from kvgraph.io.conditions import WHERE, spelled
from kvgraph.io.estimate import least_edges
from kvgraph.io.folders import table_kind
from kvgraph.io.formats.base import COLUMN_SETTINGS, Format
from kvgraph.io.formats.registry import format_by_content, format_by_path, named_format
from kvgraph.io.frames import is_instance, is_table, open_object
from kvgraph.io.networks import read_networkx
from kvgraph.io.parts import STANDARD, extension, find_parts
from kvgraph.io.segments import Segment, find_segments, read_segments
from kvgraph.io.settings import Batches, ColumnKey, ReadContext, ReadSettings
from kvgraph.io.sparse import read_scipy
from kvgraph.io.text.files import InputFiles, TextFile, open_texts
from kvgraph.io.vertices import read_vertices
from kvgraph.io.workbooks import EDGE_SHEETS, open_text
from kvgraph.log import counted, log
from kvgraph.options import Options, RunOptions
from kvgraph.runtime.dispatch import clustered


def _input_of(arguments: Mapping[str, Any]) -> tuple[Any, ReadSettings]:
    """Return the data and the settings among the arguments of `read`."""
    names = [field.name for field in fields(ReadSettings) if field.name in arguments]
    return arguments["data"], ReadSettings(**{name: arguments[name] for name in names})


@clustered(loads=_input_of)
def read(
    data: Any,
    *,
    format: str | None = None,
    directed: bool | None = None,
    source: ColumnKey | Sequence[ColumnKey] | None = None,
    target: ColumnKey | Sequence[ColumnKey] | None = None,
    bipartite: bool | None = None,
    weight: ColumnKey | bool | None = None,
    edge_attributes: Sequence[ColumnKey] = (),
    time_format: str | Sequence[str] | Mapping[Any, str] | None = None,
    where: Any = None,
    drop_missing: bool = False,
    vertices: Any = None,
    vertex_id: ColumnKey | Sequence[ColumnKey] | None = None,
    vertex_header: bool | None = None,
    header: bool | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    quotes: bool | None = None,
    comments: bool | None = None,
    sheet: str | None = None,
    skip_lines: int | None = None,
    encoding: str | None = None,
    ids: str | None = None,
    **run_options: Unpack[RunOptions],
) -> Graph:
    """Read a graph under the memory budget. Whatever is not given is worked out from the input.

    Args:
        data: A path, a folder or glob of part files, a saved graph, a list of these, or "-" for
            standard input; an Arrow table, stream or dataset (pandas, Polars, DuckDB); a Polars LazyFrame;
            a SciPy sparse matrix; a NetworkX graph; or a generator from `kvgraph.io.generate`.
        format: A name from the table in docs/reading.md, such as "delimited", "mtx" or "parquet".
        directed: Overrides the direction that the input states. Without either, a graph is directed.
        source, target, weight: Columns by name, or by position from 0. `weight=False` reads no weights.
            Lists for `source` and `target` make each id of several columns, joined by colons.
        bipartite: Whether each of the two columns has ids of its own, which become "column:value".
        edge_attributes: Further columns to keep: numbers, text, dates or times.
        time_format: How times are spelled, if not as in ISO 8601: a format of `strptime` such as
            "%d/%m/%Y %H:%M", or a dict with one for each column.
        where: The rows to keep: a PyArrow expression, a tuple (column, operator, value), text such as
            "time>=2024-01-01", or a list of these, which must all hold. It filters a saved graph too.
        drop_missing: Skip the rows that lack an id or a weight, with a warning that counts them.
        vertices: A file, a table or a sequence of ids: vertices that exist with or without edges. Its
            column `vertex_id` holds the ids, and the others become vertex attributes.
        header, vertex_header: Whether the first row of the edges, or of the vertices, names the columns.
        separator: A character, or "comma", "tab", "semicolon", "bar" or "space" (any run of blanks).
        decimal: The decimal mark, "." or ",".
        quotes: False makes a double quote an ordinary character.
        comments: Whether every line that starts with # or % is a comment, or only those with a space next.
        sheet: The sheet of a workbook that has the edges.
        skip_lines: Lines to pass over at the top of each file.
        encoding: Any that Python knows. The default is UTF-8.
        ids: "text" keeps every id as text; "integer" reads 007 and 7.0 as 7.

    Raises:
        InputError: The input cannot be read, or could be read in two ways. It names the file, the
            line and the cause.
    """
    _, settings = _input_of(locals())
    options = Options().updated(**run_options)
    segments = find_segments(data)
    if not any(segment.is_saved for segment in segments):
        return _build(data, settings, options)
    _refuse_second_pipe([path for segment in segments for path in segment.paths], settings)

    def read_segment(segment: Segment, own_settings: ReadSettings) -> Graph:
        if segment.is_saved:
            return open_graph(segment.paths[0], options)
        return _build(segment.paths, own_settings, options)

    return read_segments(segments, settings, options, read_segment)


def _build(data: Any, settings: ReadSettings, options: Options) -> Graph:
    opened = open_source(data, settings, options)
    with closing(opened.batches):  # type: ignore[type-var]
        return build_graph(opened, options)


def open_source(data: Any, settings: ReadSettings, options: Options) -> Source:
    """Return a stream over a list of parts, or over anything else that `read` takes except a saved graph."""
    ctx = ReadContext(settings, options)
    if isinstance(data, str | os.PathLike | list | tuple) and not is_table(data):
        if isinstance(data, list | tuple) and not all(isinstance(x, str | os.PathLike) for x in data):
            raise InputError(
                "a list given to read holds paths; for a list of edges use Graph.from_edge_tuples"
            )
        parts = find_parts(data)
        _refuse_second_pipe(parts, settings)
        ctx.given = [os.fspath(path) for path in (data if isinstance(data, list | tuple) else [data])]
        edges = read_files(parts, ctx)
    else:
        edges = _read_object(data, ctx)
    if isinstance(settings.vertices, str | os.PathLike) and not is_table(settings.vertices):
        find_parts(settings.vertices)  # a wrong name should not wait for the edges
    ctx.source.batches = _with_vertices(edges, ctx)
    return ctx.source


def _refuse_second_pipe(paths: list[str], settings: ReadSettings) -> None:
    vertex_paths = [settings.vertices] if isinstance(settings.vertices, str) else []
    if [*paths, *vertex_paths].count(STANDARD) > 1:
        raise InputError("standard input can be read only once")


def _with_vertices(edges: Batches, ctx: ReadContext) -> Batches:
    yield from edges
    if ctx.settings.vertices is not None:
        yield from read_vertices(ctx.settings.vertices, ctx)
    ctx.source.details.update(ctx.findings.finish(ctx.settings.time_format))


def _begin(ctx: ReadContext, format: str, allowed: str) -> None:
    """Note the format, and refuse the settings that do not apply to it."""
    allowed += " directed vertices vertex_id vertex_header"
    if "edge_attributes" in allowed or ctx.settings.vertices is not None:
        allowed += " time_format"
    if isinstance(ctx.settings.vertices, str | os.PathLike):
        allowed += " encoding decimal quotes"
    ctx.settings.allow_only(allowed, f"{format} input")
    ctx.source.details["format"] = format
    if ctx.settings.where:
        ctx.source.details[WHERE] = sorted(map(spelled, ctx.settings.where))


def _read_object(data: Any, ctx: ReadContext) -> Batches:
    if isinstance(data, Source):
        _begin(ctx, data.details.get("format", "stream"), "")
        ctx.source.least_edges = data.least_edges
        yield from data.batches
        ctx.suggest_direction(data.directed)
        ctx.source.details.update(data.details)
    elif is_instance(data, "networkx", "Graph"):
        _begin(ctx, "networkx", "weight edge_attributes where drop_missing ids")
        yield from read_networkx(data, ctx)
    elif is_instance(data, "scipy.sparse", "sparray", "spmatrix"):
        _begin(ctx, "scipy", "weight")
        yield from read_scipy(data, ctx)
    elif is_table(data):
        _begin(ctx, "delta" if table_kind(data) else "table", COLUMN_SETTINGS)
        with open_object(data, "the table", ctx) as table:
            yield from tables.table_edges(tables.completed(table), ctx)
    else:
        raise InputError(
            f"cannot read a graph from {type(data).__name__}: give a path, a table, a SciPy sparse matrix or "
            "a NetworkX graph. For arrays of ids, use Graph.from_edges."
        )


def read_files(parts: list[str], ctx: ReadContext) -> Batches:
    """Yield the batches of some files, without those of `vertices=`."""
    others = f" and {counted(len(parts) - 1, 'more part')}" if len(parts) > 1 else ""
    log(f"reading {parts[0]}{others}")
    settings = ctx.settings
    format = named_format(settings.format) if settings.format is not None else format_by_path(parts[0])
    whole = ctx.input_range is None  # a range of an input's parts may all be empty
    opener = partial(open_text, ctx, EDGE_SHEETS)
    with closing(open_texts(parts, opener, settings.skip_lines or 0, needed=whole)) as opened:
        texts: Iterator[TextFile] = opened
        if format is None:
            head = next(texts, None)
            if head is None:
                return
            format = format_by_content(head)
            texts = itertools.chain([head], _alike(texts, format))
        suffix, codec = extension(parts[0])
        allowed = f"format {format.settings}"
        if suffix == ".xlsx":
            allowed += " sheet"
        _begin(ctx, format.name, allowed)
        if len(parts) > 1:
            ctx.source.details["parts"] = len(parts)
            if format.one_file:
                raise InputError(
                    f"the {format.name} format has a graph in one file, and {len(parts)} are given"
                )
        if codec:
            ctx.source.details["compression"] = codec
        if not (settings.where or settings.drop_missing):
            ctx.source.least_edges = least_edges(parts, format.count_rows)
        yield from format.read(InputFiles(parts, texts), ctx)


def _alike(texts: Iterator[TextFile], format: Format) -> Iterator[TextFile]:
    for text in texts:
        if (other := format_by_content(text).name) != format.name:
            raise InputError(
                f"{text.name} is in the {other} format, and the files before it are {format.name}"
            )
        yield text
