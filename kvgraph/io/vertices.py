"""The `vertices=` input: vertices that exist with or without edges, and their attributes."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from kvgraph.arrays.arrow import to_arrow
from kvgraph.errors import InputError
from kvgraph.graph.build.sequences import in_lists
from kvgraph.graph.build.source import VertexBatch
from kvgraph.io import tables
from kvgraph.io.columns import names_vertices, vertex_columns
from kvgraph.io.formats.registry import format_by_path
from kvgraph.io.ids import id_array, python_ids
from kvgraph.io.parts import extension, find_parts
from kvgraph.io.settings import Batches, ReadContext
from kvgraph.io.strings import compute, matches, quoted
from kvgraph.io.text.files import TextFile, open_texts
from kvgraph.io.text.layout import (
    TextLayout,
    guess_decimal,
    guess_separator,
    is_number,
    read_comments,
    read_layout,
)
from kvgraph.io.text.rows import RowSpec, TextRows, map_rows
from kvgraph.io.text.tokens import NOT_PLAIN

# Bits for the types that can hold a column's cells. It gets the first that can, or else text.
_INTEGER, _FLOAT = 1, 2
_SHORT_NUMBER = r"-?(0|[1-9][0-9]{0,14})"  # 007 and a long run of digits are codes, to be kept as they are
_FRACTION = r"[+-]?([0-9]+M[0-9]*|M[0-9]+)([eE][+-]?[0-9]+)?|[+-]?[0-9]+[eE][+-]?[0-9]+|(?i:nan|[+-]?inf)"


def read_vertices(data: Any, ctx: ReadContext) -> Batches:
    """Yield the vertices of a path, a table, or a sequence of ids. A list of strings is a list of ids."""
    if isinstance(data, str | os.PathLike):
        parts = find_parts(data)
        if (format := format_by_path(parts[0])) and format.open_table:
            for part in parts:
                with format.open_table(part, ctx) as table:
                    yield from tables.table_vertices(table, ctx)
        else:
            yield from _read_text(parts, ctx)
    elif hasattr(data, "__arrow_c_stream__") or isinstance(data, pa.Array):
        if isinstance(data, pa.Array | pa.ChunkedArray) or type(data).__name__ == "Series":  # a column
            data = pa.table([data if isinstance(data, pa.Array) else pa.chunked_array(data)], ["id"])
        with tables.open_stream(data, "the vertex table") as table:
            yield from tables.table_vertices(table, ctx)
    else:
        yield from _read_ids(data, ctx)


def _read_ids(data: Any, ctx: ReadContext) -> Batches:
    def fail(_row: int, cause: str) -> InputError:
        return InputError(f"vertices: {cause}")

    step = ctx.batch_bytes // 128
    if isinstance(data, np.ndarray) and data.ndim == 1 and data.dtype.kind in "iu":
        for start in range(0, len(data), step):
            yield VertexBatch(
                id_array(to_arrow(data[start : start + step]), "vertices", ctx.settings.ids, fail)
            )
    elif isinstance(data, Iterable):
        for some in in_lists(data, step):
            yield VertexBatch(python_ids(some, ctx.settings.ids, fail))
    else:
        raise InputError(f"vertices must be a path, a table or a sequence of ids, not {type(data).__name__}")


def _read_text(parts: list[str], ctx: ReadContext) -> Batches:
    """Yield vertices, typed by a first pass. A pipe can be read only once, so its attributes are text."""
    types: dict[str, int] = {}
    if all(map(os.path.isfile, parts)):
        for text in open_texts(parts, ctx.settings.encoding, 0):
            for found in _each_chunk(text, ctx, None):
                types = {name: kinds & types.get(name, kinds) for name, kinds in found.items()}
    for text in open_texts(parts, ctx.settings.encoding, 0):
        yield from _each_chunk(text, ctx, types)


def _each_chunk(text: TextFile, ctx: ReadContext, types: dict[str, int] | None) -> Iterable[Any]:
    """Return the types that each chunk needs, or once `types` is known, its vertices."""
    layout = _read_layout(text, ctx)
    if not layout.names:
        return ()
    position, attributes = vertex_columns(layout.names, ctx.settings, f"{text.name}, line {layout.line}")
    if types is None and not attributes:
        return ()
    decimal = ctx.settings.decimal or guess_decimal(layout, list(attributes.values()))

    def convert(rows: TextRows) -> Any:
        if types is None:
            return {name: _types(rows, column, decimal) for name, column in attributes.items()}
        columns = {name: _column(rows, i, types.get(name, 0), decimal) for name, i in attributes.items()}
        return VertexBatch(rows.ids([position], ctx)[0], columns)

    spec = RowSpec([position, *attributes.values()], position + 1, len(layout.names))
    # With one column, only the header tells that "#python" is a row.
    if layout.dialect.rows_win and not attributes:
        layout.dialect = replace(layout.dialect, comments="")
    return map_rows(text, layout.dialect, spec, ctx, convert)


def _read_layout(text: TextFile, ctx: ReadContext) -> TextLayout:
    settings, edges = ctx.settings, ctx.source.details
    comments = read_comments(text)
    lines = text.peek(100)
    separator = guess_separator(lines, settings.quotes is not False, names_vertices)
    # Where the edges' ids may hold spaces, "New York" is one id. With one column, any mark will do.
    words = [line.split()[0] for line in lines[1:] if line.strip()]
    spaced = edges.get("separator") == "space" or (words and all(map(is_number, words)))
    if separator is None or (separator == " " and not spaced):
        separator = "," if extension(text.path)[0] == ".csv" else "\t"
    if settings.separator not in (None, " ") and any(str(settings.separator) in line for line in lines):
        separator = str(settings.separator)

    def known(cells: Any) -> bool:
        return names_vertices(cells) or settings.vertex_id in cells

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


def _types(rows: TextRows, column: int, decimal: str) -> int:
    integers = ((rows.values(column) != NOT_PLAIN) | ~rows.filled(column)).all()
    fraction = _FRACTION.replace("M", f"[{decimal}]")
    floats = matches(rows.text(column), f"|{_SHORT_NUMBER}|{fraction}").all()
    return _INTEGER * bool(integers) | _FLOAT * bool(floats)


def _column(rows: TextRows, column: int, kinds: int, decimal: str) -> Any:
    filled = rows.filled(column)
    if kinds & _INTEGER:
        return to_arrow(rows.values(column).copy(), filled)
    text = rows.text(column, filled)
    if not kinds & _FLOAT:
        return text
    return compute("cast", compute("replace_substring", text, pattern=decimal, replacement="."), pa.float64())
