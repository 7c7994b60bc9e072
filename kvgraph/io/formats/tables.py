"""Typed tables: Parquet, Arrow IPC, and whatever offers an Arrow stream (pandas, Polars, DuckDB)."""

from __future__ import annotations

import mmap
import os
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from kvgraph.arrays.arrow import is_text
from kvgraph.arrays.cutting import cuts, row_bytes
from kvgraph.errors import InputError, KvgraphError
from kvgraph.graph.build.source import EdgeBatch, VertexBatch
from kvgraph.graph.weights import NARROW_TYPES, WEIGHT_TYPE
from kvgraph.io.arrays import as_text, compute, first, from_strings, to_numpy
from kvgraph.io.columns import edge_columns, vertex_columns
from kvgraph.io.ids import FLOAT_ADVICE, Fail, check_lengths, to_integers
from kvgraph.io.parts import STANDARD, extension
from kvgraph.io.settings import Batches, ReadContext
from kvgraph.io.text.files import open_binary
from kvgraph.options import KIB

#: The key in a schema's metadata under which `write` notes the direction.
DIRECTED_KEY = b"kvgraph.directed"
#: Likewise, the type that the float64 weights were widened from.
WEIGHT_TYPE_KEY = b"kvgraph.weight_type"
_PROBE_ROWS = 256


@dataclass
class Table:
    """An open table. `batches(positions)` yields record batches of those columns, in that order."""

    name: str
    schema: Any
    batches: Callable[[list[int]], Iterable[Any]]
    #: Called when a slice has been handed on.
    release: Callable[[], None] = lambda: None


@contextmanager
def _explained(name: str, what: str) -> Iterator[None]:
    try:
        yield
    except KvgraphError:
        raise
    except (pa.ArrowException, OSError, OverflowError, ValueError) as error:
        raise InputError(f"{name} cannot be read as {what}: {error}") from None


def _is_plain_file(path: str) -> bool:
    plain = path != STANDARD and os.path.isfile(path) and not extension(path)[1]
    if plain and not os.path.getsize(path):
        raise InputError(f"{path} is empty")
    return plain


@contextmanager
def open_parquet(path: str, ctx: ReadContext) -> Iterator[Table]:
    """Pages are read as they are needed, so a row group may be larger than the budget."""
    import pyarrow.parquet

    if not _is_plain_file(path):
        raise InputError(f"{path}: Parquet is read from a plain file, not from a pipe or an archive")

    def batches(positions: list[int]) -> Iterator[Any]:
        names = [file.schema_arrow.names[position] for position in positions]
        distinct = list(dict.fromkeys(names))
        for group in range(file.num_row_groups):
            about = file.metadata.row_group(group)
            if not about.num_rows:
                continue
            # Dictionary encoding hides how long the rows are, so look at a few.
            probe = next(file.iter_batches(_PROBE_ROWS, [group], distinct, use_threads=False))
            step = _slice_rows(max(probe.nbytes // len(probe), about.total_byte_size // about.num_rows), ctx)
            for batch in file.iter_batches(step, [group], distinct, use_threads=False):
                yield batch.select(names)

    settings = {"buffer_size": 256 * KIB, "pre_buffer": False, "page_checksum_verification": True}
    with _explained(path, "Parquet"), pa.OSFile(path) as raw:
        file = pyarrow.parquet.ParquetFile(raw, **settings)
        yield Table(path, file.schema_arrow, batches)
    pa.default_memory_pool().release_unused()


@contextmanager
def open_ipc(path: str, ctx: ReadContext) -> Iterator[Table]:
    """A plain file is mapped, and its pages dropped once read, so a record batch may be of any size."""
    name = "standard input" if path == STANDARD else path
    with _explained(name, "Arrow IPC"), ExitStack() as stack:
        stream = open_binary(path, stack)
        if not _is_plain_file(path):
            reader = pa.ipc.open_stream(stream)
            yield Table(name, reader.schema, lambda positions: _validated(reader, positions))
            return
        mapped = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
        if mapped[:6] == b"ARROW1":
            reader = pa.ipc.open_file(pa.py_buffer(mapped))
            stored = map(reader.get_batch, range(reader.num_record_batches))
        else:
            reader = stored = pa.ipc.open_stream(pa.py_buffer(mapped))
        yield Table(
            name,
            reader.schema,
            lambda positions: _validated(stored, positions),
            lambda: mapped.madvise(mmap.MADV_DONTNEED),
        )


OPENERS = {"parquet": open_parquet, "arrow": open_ipc}


def _validated(batches: Iterable[Any], positions: list[int]) -> Iterator[Any]:
    for batch in batches:
        batch.validate()
        yield batch.select(positions)


@contextmanager
def open_stream(data: Any, name: str) -> Iterator[Table]:
    """Open an object that has `__arrow_c_stream__`."""
    with _explained(name, "an Arrow table"):
        reader = pa.RecordBatchReader.from_stream(data)
        yield Table(name, reader.schema, lambda positions: (batch.select(positions) for batch in reader))


def _slice_rows(width: int, ctx: ReadContext) -> int:
    return max(ctx.batch_bytes // 2 // max(width, 24), 1)


def _slices(table: Table, positions: list[int], ctx: ReadContext) -> Iterator[tuple[list[Any], Fail]]:
    """The columns a slice at a time, at least once so that an empty table keeps its types."""

    def failure(start: int) -> Fail:
        return lambda row, cause: InputError(f"{table.name}, row {start + row + 1}: {cause}")

    done = 0
    for batch in table.batches(positions):
        step = _slice_rows(sum(map(_mean_bytes, batch.columns)), ctx)
        for start in range(0, len(batch), step):
            piece = batch.slice(start, step)
            for rows in _even_parts(piece, ctx):
                for column in piece[rows].columns:
                    if not pa.types.is_dictionary(column.type):
                        column.validate(full=True)
                yield [_decoded(column) for column in piece[rows].columns], failure(done + start + rows.start)
                table.release()
        done += len(batch)
    if not done:
        yield [_decoded(pa.nulls(0, table.schema.types[position])) for position in positions], failure(0)


def _even_parts(piece: Any, ctx: ReadContext) -> Iterable[slice]:
    """A slice as it is, or in parts if its rows are much longer than the table's mean."""
    plain = [column for column in piece.columns if not pa.types.is_dictionary(column.type)]
    if sum(column.nbytes for column in plain) <= ctx.batch_bytes:
        return [slice(0, len(piece))]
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


def id_array(column: Any, name: str, ctx: ReadContext, fail: Fail) -> Any:
    """An Arrow column as ids. Integers keep their type."""
    kind, wanted = column.type, ctx.settings.ids
    if column.null_count:
        raise fail(int(to_numpy(column.is_null()).argmax()), f"an id is missing: {name!r} is null")
    if getattr(kind, "extension_name", None) == "arrow.uuid":
        column = from_strings([str(uuid.UUID(bytes=value)) for value in column.storage.to_pylist()])
    elif pa.types.is_decimal(kind) and kind.scale == 0 and wanted != "text":
        return to_integers(as_text(column), fail)
    elif pa.types.is_integer(kind) and wanted != "text":
        return to_numpy(column)
    elif pa.types.is_floating(kind) and wanted != "text" and len(column):
        values = to_numpy(column)
        if wanted is None:
            raise fail(0, f"the ids in {name!r} are floats. {FLOAT_ADVICE}")
        exact = 2.0 ** (np.finfo(values.dtype).nmant + 1)
        if (row := first((values != np.floor(values)) | (np.abs(values) > exact))) is not None:
            raise fail(row, f"the id {values[row]} is not an exact integer")
        return values.astype(np.int64)
    elif not is_text(kind):
        if not len(column):
            return np.empty(0, np.int64)
        if wanted != "text" or pa.types.is_nested(kind):
            raise fail(
                0, f'ids are integers or text, and {name!r} is {kind}; ids="text" converts simple types'
            )
        column = as_text(column)
    check_lengths(column, fail)
    return to_integers(column, fail) if wanted == "integer" else column


def _number_array(column: Any, name: str, fail: Fail) -> np.ndarray:
    """A weight or another attribute in its own type. A null among floats is NaN."""
    kind = column.type
    if pa.types.is_decimal(kind):  # through text, which rounds correctly
        column = as_text(column).cast(pa.float64())
    elif not (pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind)):
        if len(column):
            advice = "; weight=False (--no-weight) leaves it out" if name == "weight" else ""
            raise fail(0, f"the column for {name!r} must hold numbers, not {kind}{advice}")
        return np.empty(0)
    values = to_numpy(column)
    if column.null_count:
        missing = to_numpy(column.is_null())
        if name == "weight" or values.dtype.kind != "f":
            raise fail(int(missing.argmax()), f"the {name} is missing")
        values = np.where(missing, values.dtype.type("nan"), values)
    return values


def table_edges(table: Table, ctx: ReadContext) -> Batches:
    names = table.schema.names
    columns = edge_columns(names, ctx.settings, table.name, header=True)
    if ctx.source.details.setdefault("columns", columns.describe(names)) != columns.describe(names):
        raise InputError(f"{table.name}: the columns differ from those of the files before it")
    if DIRECTED_KEY in (table.schema.metadata or {}):
        ctx.suggest_direction(table.schema.metadata[DIRECTED_KEY] != b"false")
    noted = (table.schema.metadata or {}).get(WEIGHT_TYPE_KEY, b"").decode("latin-1")
    if (
        noted in NARROW_TYPES
        and "weight" in names
        and columns.attributes.get("weight") == names.index("weight")
    ):
        ctx.source.details[WEIGHT_TYPE] = noted
    for (sources, targets, *rest), fail in _slices(table, columns.positions, ctx):
        ends = [
            id_array(sources, names[columns.source], ctx, fail),
            id_array(targets, names[columns.target], ctx, fail),
        ]
        if isinstance(ends[0], np.ndarray) != isinstance(ends[1], np.ndarray):
            ends = [as_text(ids) for ids in ends]
        named = zip(columns.attributes, rest, strict=True)
        yield EdgeBatch(ends[0], ends[1], {name: _number_array(column, name, fail) for name, column in named})


def table_vertices(table: Table, ctx: ReadContext) -> Batches:
    names = table.schema.names
    position, attributes = vertex_columns(names, ctx.settings, table.name)
    for (ids, *rest), fail in _slices(table, [position, *attributes.values()], ctx):
        yield VertexBatch(id_array(ids, names[position], ctx, fail), dict(zip(attributes, rest, strict=True)))
