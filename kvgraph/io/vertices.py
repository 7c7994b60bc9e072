"""The `vertices=` input: vertices that exist with or without edges, and their attributes."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from kvgraph.arrays import cells
from kvgraph.arrays.arrow import is_text, to_arrow
from kvgraph.arrays.strings import as_text, compute, first, matches, quoted
from kvgraph.errors import InputError
from kvgraph.graph.build.sequences import in_lists, native
from kvgraph.graph.build.source import Source, VertexBatch
from kvgraph.graph.contents import Contents
from kvgraph.graph.id_parts import ID_PARTS, KINDS, id_pattern, split_ids
from kvgraph.io import tables
from kvgraph.io.edges import InputRows, vertices_of
from kvgraph.io.folders import folder_columns
from kvgraph.io.formats.registry import format_by_path
from kvgraph.io.frames import is_table, open_object
from kvgraph.io.heading import Heading
from kvgraph.io.ids import Fail, id_array, is_number, python_ids
from kvgraph.io.names import names_vertices
from kvgraph.io.parts import extension, find_parts, refuse_saved_graphs
from kvgraph.io.settings import Batches, ReadContext, ReadSettings
from kvgraph.io.text.files import TextFile, open_texts
from kvgraph.io.text.layout import (
    TextLayout,
    number_notation,
    read_comments,
    read_layout,
    uncommented,
)
from kvgraph.io.text.rows import RowSpec, TextRows, map_rows
from kvgraph.io.text.separators import guess_separator
from kvgraph.io.time_columns import TimeReader
from kvgraph.io.vertex_columns import VertexRoles, vertex_columns
from kvgraph.io.workbooks import VERTEX_SHEETS, open_text
from kvgraph.log import log
from kvgraph.runtime.context import ExecutionContext

#: The types that an attribute from text may have, beside text itself.
_NUMBERS = frozenset([cells.INTEGER, cells.FLOAT, cells.TEXT, pa.null()])
#: By attribute: the types that can hold all its cells.
Types = dict[str, frozenset[Any]]
#: The lines on which the separator is guessed.
_SEPARATOR_LINES = 100
#: What an id takes as a Python object, while it is in a batch.
_BYTES_PER_ID = 128


def read_for_graph(
    ctx: ExecutionContext, graph: Contents, data: Any, on: Any = None, time_format: Any = None
) -> Iterator[VertexBatch]:
    """Yield a table's or a file's rows, with ids that are made as a graph's are. `on` names their columns.

    Only the first worker yields any, since every worker is given the same data.
    """
    if ctx.comm.rank == 0:
        made_of = {key: graph.details[key] for key in (ID_PARTS, KINDS) if key in graph.details}
        ids = "text" if graph.has_text_ids else None
        how = ReadSettings(vertices=data, vertex_id=on, ids=ids, time_format=time_format)
        reading = ReadContext(how, ctx.options, Source((), details=made_of))
        yield from read_vertices(data, reading)
        reading.findings.times.finish(how.time_format or {})


def read_vertices(data: Any, ctx: ReadContext) -> Iterator[VertexBatch]:
    """Yield the vertices of a path, a table, or a sequence of ids. A list of strings is a list of ids.

    The details of `ctx.source` say what the graph's ids are made of.
    """
    for batch in _read_any(data, ctx):
        assert isinstance(batch, VertexBatch)
        ctx.findings.listed_vertices += len(batch.ids)
        yield batch


def _read_any(data: Any, ctx: ReadContext) -> Batches:
    if isinstance(data, pa.Array | pa.ChunkedArray) or type(data).__name__ == "Series":  # a column
        data = pa.table([data if isinstance(data, pa.Array) else pa.chunked_array(data)], ["id"])
    if is_table(data):
        with open_object(data, "the vertex table", ctx) as table:
            yield from _read_table(tables.completed(table), ctx)
    elif isinstance(data, str | os.PathLike):
        log(f"reading the vertices in {data}")
        parts = find_parts(data)
        refuse_saved_graphs(parts, "Give its vertices as a table: kg.read(path).vertices()")
        if (format := format_by_path(parts[0])) and format.open_table:
            for part in parts:
                with format.open_table(part, ctx) as table:
                    yield from _read_table(
                        tables.completed(table, folder_columns(part, [os.fspath(data)])), ctx
                    )
        else:
            yield from _read_text(parts, os.fspath(data), ctx)
    else:
        yield from _read_ids(data, ctx)


def _batch(rows: InputRows, roles: VertexRoles, attributes: dict[str, Any], ctx: ReadContext) -> VertexBatch:
    details = ctx.source.details
    if roles.kind:
        parts = [roles.kind, *rows.ids(roles.ids, ctx, details[KINDS].index(roles.kind))]
    elif len(roles.ids) > 1:
        # In a bipartite graph's column of keys, one kind's may be numbers and the other's names.
        apart = len(roles.ids) if KINDS in details else 0
        parts = [rows.ids([column], ctx, apart + space)[0] for space, column in enumerate(roles.ids)]
    else:
        return replace(_whole_ids(rows.ids(roles.ids, ctx)[0], rows.fail, ctx), attributes=attributes)
    batch = replace(vertices_of(parts, details[ID_PARTS]), attributes=attributes)
    _check_parts(batch.ids, rows.fail, details)
    return batch


def _whole_ids(ids: Any, fail: Fail, ctx: ReadContext) -> VertexBatch:
    """Return vertices by their whole ids, with the types of any parts that those have."""
    names = ctx.source.details.get(ID_PARTS)
    if not names or not len(ids):
        return VertexBatch(ids)
    ids = as_text(ids)
    _check_parts(ids, fail, ctx.source.details)
    parts = split_ids(ids, len(names))
    types = {name: {_part_type(part)} for name, part in zip(names, parts, strict=True)}
    return VertexBatch(ids, id_parts=types)


def _part_type(part: Any) -> Any:
    """Return int64 if every cell of a part's text is a plain decimal, and otherwise text."""
    if cells.INTEGER in cells.possible_types(part, cells.Notation()) and cells.has_value(part).all():
        return np.dtype(np.int64)
    return cells.TEXT


def _check_parts(ids: Any, fail: Fail, details: dict[str, Any]) -> None:
    """Refuse an id that is not made as the graph's are, since it would match nothing."""
    names = details[ID_PARTS]
    kinds = details.get(KINDS, ())
    if (row := first(~matches(ids, id_pattern(len(names), kinds)))) is not None:
        one_kind = f", or one named {kinds[0]} or {kinds[1]}" if kinds else ""
        raise fail(
            row,
            f"the graph's ids are made of {' and '.join(names)}, and {quoted(ids[row].as_py())} is not. "
            f"Give a column of each name{one_kind}.",
        )


def _read_table(table: tables.InputTable, ctx: ReadContext) -> Batches:
    roles = vertex_columns(table.heading, ctx.settings, ctx.source.details, _index_names(table.schema))
    times = TimeReader(table.heading, roles.attributes.values(), ctx, "vertex")
    for rows in tables.table_rows(table, [*roles.ids, *roles.attributes.values()], ctx):
        attributes = {name: times.read(i, rows.column, rows.fail) for name, i in roles.attributes.items()}
        for name, column in roles.attributes.items():
            if times.may_hold_times(column) and attributes[name].null_count == rows.count:
                attributes[name] = pa.nulls(rows.count)  # later rows tell whether it has text or times
        yield _batch(rows, roles, attributes, ctx)


def _index_names(schema: Any) -> list[str]:
    """Return the names of the pandas index that a table was made with. A range is noted as a dict."""
    with suppress(ValueError, TypeError, KeyError):
        index = schema.pandas_metadata["index_columns"]
        return [str(each["name"]) if isinstance(each, dict) else each for each in index]
    return []


def _read_ids(data: Any, ctx: ReadContext) -> Batches:
    def fail(_row: int, cause: str) -> InputError:
        return InputError(f"vertices: {cause}")

    step = ctx.batch_bytes // _BYTES_PER_ID
    wanted = ctx.settings.ids
    if isinstance(data, np.ndarray) and data.ndim == 1 and (data.dtype.kind in "iu" or np.ma.is_masked(data)):
        for start in range(0, len(data), step):
            column = native(data[start : start + step])
            if isinstance(column, np.ndarray):
                column = to_arrow(column)
            yield _whole_ids(id_array(column, "vertices", wanted, fail), fail, ctx)
    elif isinstance(data, Iterable):
        for values in in_lists(data, step):
            yield _whole_ids(python_ids(values, wanted, fail), fail, ctx)
    else:
        raise InputError(f"vertices must be a path, a table or a sequence of ids, not {type(data).__name__}")


def _read_text(parts: list[str], given: str, ctx: ReadContext) -> Batches:
    """Yield vertices, typed by a first pass. A pipe can be read only once, so its attributes are text."""
    types: Types = {}
    opener = partial(open_text, ctx, VERTEX_SHEETS)
    if all(map(os.path.isfile, parts)):
        for text in open_texts(parts, opener, 0):
            for found in _each_chunk(text, given, ctx, None):
                types = {name: kinds & types.get(name, _NUMBERS) for name, kinds in found.items()}
    for text in open_texts(parts, opener, 0):
        yield from _each_chunk(text, given, ctx, types)


def _each_chunk(text: TextFile, given: str, ctx: ReadContext, types: Types | None) -> Iterable[Any]:
    """Return the types that each chunk allows, or once `types` is known, its vertices."""
    layout = _read_layout(text, ctx)
    width = len(layout.names)
    if not width:
        return ()
    folders = {name: x for name, x in folder_columns(text.path, [given]).items() if name not in layout.names}
    heading = Heading(
        f"{text.name}, line {layout.line}", [*layout.names, *folders], bool(layout.header), layout.sample
    )
    roles = vertex_columns(heading, ctx.settings, ctx.source.details)
    if types is None and not roles.attributes:
        return ()
    notation = number_notation(text, layout, list(roles.attributes.values()), ctx.settings.decimal)
    time_columns = TimeReader(heading, roles.attributes.values(), ctx, "vertex")

    def convert(rows: TextRows) -> Any:
        # The first pass reads the times too, so that the second knows their columns from its first row.
        times = {name: time_columns.times(i, rows.column, rows.fail) for name, i in roles.attributes.items()}
        if types is None:
            return {name: rows.attribute(column).types for name, column in roles.attributes.items()}
        attributes = {}
        for name, column in roles.attributes.items():
            kind = cells.best_type(types.get(name, frozenset()))
            attributes[name] = _column(rows, column, kind, notation) if times[name] is None else times[name]
        return _batch(rows, roles, attributes, ctx)

    least = max((column for column in roles.ids if column < width), default=0) + 1
    constants = dict(enumerate(folders.values(), width))
    spec = RowSpec([*roles.ids, *roles.attributes.values()], least, width, constants)
    # With one column, only the header tells that "#python" is a row.
    comments = "" if layout.dialect.rows_win and width == 1 else layout.dialect.comments
    return map_rows(text, replace(layout.dialect, comments=comments, notation=notation), spec, ctx, convert)


def _separator(text: TextFile, ctx: ReadContext) -> str:
    """Return the separator of a vertex file, which need not be that of the edges."""
    settings = ctx.settings
    lines = uncommented(text.peek(_SEPARATOR_LINES), settings.comments)
    if text.separator:
        return text.separator
    given = settings.separator
    if given and given != " " and any(given in line for line in lines):
        return given
    guess = guess_separator(lines, settings.quotes is not False, names_vertices)
    if guess == " " and not _spaces_end_ids(lines, ctx):
        guess = None
    # With one column, any mark will do.
    return guess or ("," if extension(text.path)[0] == ".csv" else "\t")


def _spaces_end_ids(lines: list[str], ctx: ReadContext) -> bool:
    """Whether no id holds a space. Where the edges' ids may hold one, "New York" is one id."""
    if ctx.source.details.get("separator") == "space":
        return True
    first_words = [line.split()[0] for line in lines[1:] if line.strip()]
    return bool(first_words) and all(map(is_number, first_words))


def _read_layout(text: TextFile, ctx: ReadContext) -> TextLayout:
    settings = ctx.settings
    edges = ctx.source.details
    comments = read_comments(text, settings.comments)
    separator = _separator(text, ctx)

    def known(row: Sequence[str], _: object) -> bool:
        named = (*(settings.vertex_id or ()), *edges.get(ID_PARTS, ()), *edges.get(KINDS, ()))
        return names_vertices(row) or any(name in row for name in named)

    layout = read_layout(
        text, replace(settings, separator=separator, header=settings.vertex_header), comments, known
    )
    if layout.header is None and (edges.get("header") is not False or len(layout.names) > 1):
        raise text.error(
            layout.line,
            f"cannot tell whether {quoted(separator.join(layout.sample[0]))} is a header or a vertex. "
            "Say which with vertex_header=True (--vertex-header) or False (--no-vertex-header).",
        )
    if not layout.header and layout.names:  # cells may be left off the end of any row
        layout.names += [""] * (max(map(len, layout.sample)) - len(layout.names))
    return layout


def _column(rows: TextRows, column: int, kind: Any, notation: cells.Notation) -> Any:
    found = rows.column(column) if kind == cells.TEXT else rows.attribute(column).cells
    return cells.parsed(found, kind, notation) if is_text(found.type) else compute("cast", found, kind)
