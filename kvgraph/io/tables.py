"""Edges and vertices from typed tables: files, and whatever offers an Arrow stream (pandas, DuckDB)."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from kvgraph.arrays.arrow import to_numpy
from kvgraph.arrays.cutting import cuts, row_bytes
from kvgraph.errors import InputError, KvgraphError
from kvgraph.graph.build.source import EdgeBatch, VertexBatch
from kvgraph.graph.weights import NARROW_TYPES, WEIGHT_TYPE
from kvgraph.io.columns import edge_columns, vertex_columns
from kvgraph.io.ids import Fail, id_array
from kvgraph.io.parts import STANDARD, extension
from kvgraph.io.settings import Batches, ReadContext
from kvgraph.io.strings import as_text, compute
from kvgraph.io.text.files import InputFiles

#: The key in a schema's metadata under which `write` notes the direction.
DIRECTED_KEY = b"kvgraph.directed"
#: Likewise, the type that the float64 weights were widened from.
WEIGHT_TYPE_KEY = b"kvgraph.weight_type"


@dataclass
class Table:
    """An open table. `batches(positions)` yields record batches of those columns, in that order."""

    name: str
    schema: Any
    batches: Callable[[list[int]], Iterable[Any]]
    #: Called when a slice has been handed on.
    release: Callable[[], None] = lambda: None


OpenTable = Callable[[str, ReadContext], AbstractContextManager[Table]]


@contextmanager
def explained(name: str, what: str) -> Iterator[None]:
    """Turn Arrow's errors into an `InputError` that names the input."""
    try:
        yield
    except KvgraphError:
        raise
    except (pa.ArrowException, OSError, OverflowError, ValueError) as error:
        raise InputError(f"{name} cannot be read as {what}: {error}") from None


def is_plain_file(path: str) -> bool:
    """Whether a path is an uncompressed file, in which a reader can seek. An empty one is an error."""
    plain = path != STANDARD and os.path.isfile(path) and not extension(path)[1]
    if plain and not os.path.getsize(path):
        raise InputError(f"{path} is empty")
    return plain


@contextmanager
def open_stream(data: Any, name: str) -> Iterator[Table]:
    """Open an object that has `__arrow_c_stream__`."""
    with explained(name, "an Arrow table"):
        reader = pa.RecordBatchReader.from_stream(data)
        yield Table(name, reader.schema, lambda positions: (batch.select(positions) for batch in reader))


def slice_rows(width: int, ctx: ReadContext) -> int:
    return max(ctx.batch_bytes // 2 // max(width, 24), 1)


def _slices(table: Table, positions: list[int], ctx: ReadContext) -> Iterator[tuple[list[Any], Fail]]:
    """Yield the columns a slice at a time, at least once so that an empty table keeps its types."""

    def fail(start: int, row: int, cause: str) -> InputError:
        return InputError(f"{table.name}, row {start + row + 1}: {cause}")

    done = 0
    for batch in table.batches(positions):
        step = slice_rows(sum(map(_mean_bytes, batch.columns)), ctx)
        for start in range(0, len(batch), step):
            window = batch.slice(start, step)
            for rows in _even_parts(window, ctx):
                columns = window[rows].columns
                for column in columns:
                    if not pa.types.is_dictionary(column.type):
                        column.validate(full=True)
                yield list(map(_decoded, columns)), partial(fail, done + start + rows.start)
                table.release()
        done += len(batch)
    if not done:
        yield [_decoded(pa.nulls(0, table.schema.types[i])) for i in positions], partial(fail, 0)


def _even_parts(window: Any, ctx: ReadContext) -> Iterable[slice]:
    """Return a batch's rows as one slice, or as several if they are much longer than the table's mean."""
    plain = [column for column in window.columns if not pa.types.is_dictionary(column.type)]
    if sum(column.nbytes for column in plain) <= ctx.batch_bytes:
        return [slice(0, len(window))]
    return cuts(np.sum([row_bytes(column) for column in plain], axis=0), ctx.batch_bytes // 2)


def _mean_bytes(column: Any) -> int:
    values = column.dictionary if pa.types.is_dictionary(column.type) else column
    return int(values.nbytes // max(len(values), 1))


def _decoded(column: Any) -> Any:
    """Undo the encodings that are no types of their own."""
    if pa.types.is_dictionary(column.type):
        values = column.dictionary
        if pa.types.is_string_view(values.type):
            values = values.cast(pa.large_string())
        return compute("take", values, column.indices)
    if pa.types.is_run_end_encoded(column.type):
        return compute("run_end_decode", column)
    return as_text(column) if pa.types.is_string_view(column.type) else column


def _number_array(column: Any, name: str, fail: Fail) -> np.ndarray:
    """Return a weight or another attribute in its own type. A null among floats is NaN."""
    kind = column.type
    if pa.types.is_decimal(kind):  # through text, which rounds correctly
        column = as_text(column).cast(pa.float64())
    elif not (pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind)):
        if len(column):
            advice = "; weight=False (--no-weight) leaves it out" if name == "weight" else ""
            raise fail(0, f"the column for {name!r} must hold numbers, not {kind}{advice}")
        return np.empty(0)
    if column.null_count and (name == "weight" or not pa.types.is_floating(column.type)):
        raise fail(int(to_numpy(column.is_null()).argmax()), f"the {name} is missing")
    return to_numpy(column, copy=False)


def read_tables(open_table: OpenTable, files: InputFiles, ctx: ReadContext) -> Batches:
    """Yield the edges of each file in turn."""
    for path in files.paths:
        with open_table(path, ctx) as table:
            yield from table_edges(table, ctx)


def table_edges(table: Table, ctx: ReadContext) -> Batches:
    names = table.schema.names
    columns = edge_columns(names, ctx.settings, table.name, header=True)
    if ctx.source.details.setdefault("columns", columns.describe(names)) != columns.describe(names):
        raise InputError(f"{table.name}: the columns differ from those of the files before it")
    metadata, weight = table.schema.metadata or {}, columns.attributes.get("weight")
    if DIRECTED_KEY in metadata:
        ctx.suggest_direction(metadata[DIRECTED_KEY] != b"false")
    noted = metadata.get(WEIGHT_TYPE_KEY, b"").decode("latin-1")
    if noted in NARROW_TYPES and "weight" in names and weight == names.index("weight"):
        ctx.source.details[WEIGHT_TYPE] = noted
    for (sources, targets, *rest), fail in _slices(table, columns.positions, ctx):
        named_ends = zip((sources, targets), (names[columns.source], names[columns.target]), strict=True)
        ends = [id_array(column, name, ctx.settings.ids, fail) for column, name in named_ends]
        if isinstance(ends[0], np.ndarray) != isinstance(ends[1], np.ndarray):
            ends = [as_text(ids) for ids in ends]
        named = zip(columns.attributes, rest, strict=True)
        yield EdgeBatch(ends[0], ends[1], {name: _number_array(column, name, fail) for name, column in named})


def table_vertices(table: Table, ctx: ReadContext) -> Batches:
    names = table.schema.names
    position, attributes = vertex_columns(names, ctx.settings, table.name)
    for (ids, *rest), fail in _slices(table, [position, *attributes.values()], ctx):
        yield VertexBatch(
            id_array(ids, names[position], ctx.settings.ids, fail), dict(zip(attributes, rest, strict=True))
        )
