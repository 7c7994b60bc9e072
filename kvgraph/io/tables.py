"""Edges from typed tables: files, and whatever offers an Arrow stream (pandas, DuckDB)."""

from __future__ import annotations

import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from kvgraph.arrays import cells
from kvgraph.arrays.arrow import ARROW_MEMORY, is_text, to_arrow, to_numpy
from kvgraph.arrays.cutting import cuts, row_bytes, take
from kvgraph.arrays.strings import as_text, compute, decoded, first, from_strings, matches, only, quoted
from kvgraph.errors import InputError, KvgraphError
from kvgraph.graph.weights import NARROW_TYPES, WEIGHT_TYPE, check_written
from kvgraph.io.checks import MISSING
from kvgraph.io.columns import ColumnRoles
from kvgraph.io.edges import EdgeReader
from kvgraph.io.filters import RowFilter
from kvgraph.io.folders import folder_columns
from kvgraph.io.heading import Heading
from kvgraph.io.ids import DROP_ADVICE, Fail, id_array, is_missing
from kvgraph.io.names import is_row_label
from kvgraph.io.parts import STANDARD, extension
from kvgraph.io.settings import Batches, ReadContext
from kvgraph.io.text.files import InputFiles

#: The key in a schema's metadata under which `write` notes the direction.
DIRECTED_KEY = b"kvgraph.directed"
#: Likewise, the type that the float64 weights were widened from.
WEIGHT_TYPE_KEY = b"kvgraph.weight_type"
#: The rows that show whether a column of text holds numbers.
SAMPLE_ROWS = 256
#: The rows for which a column that is not stored is made at a time.
_MADE_ROWS = 1 << 16
#: What a row takes at least once it is an edge: two ids and a weight.
_LEAST_ROW_BYTES = 24


@dataclass
class InputTable:
    """An open table."""

    name: str
    schema: Any
    #: `batches(positions, wanted)` yields record batches of those columns, in that order, each after the
    #: number of its first row. It may pass over rows that do not meet the `RowFilter`, if there is one.
    batches: Callable[[list[int], RowFilter | None], Iterable[tuple[int, Any]]]
    #: Returns up to SAMPLE_ROWS cells from the top of a column of text, and takes none from `batches`.
    first_cells: Callable[[int], Any]
    #: Called when a slice has been handed on.
    release: Callable[[], None] = lambda: None
    #: Returns what an error calls a row.
    place: Callable[[int], str] = lambda row: f"row {row + 1}"

    @property
    def heading(self) -> Heading:
        return Heading(self.name, self.schema.names, types=self.schema.types, first_cells=self.first_cells)


OpenTable = Callable[[str, ReadContext], AbstractContextManager[InputTable]]


def numbered(batches: Iterable[Any], start: int = 0) -> Iterator[tuple[int, Any]]:
    """Yield consecutive batches, each after the number of its first row."""
    for batch in batches:
        yield start, batch
        start += len(batch)


def stream_table(name: str, schema: Any, stream: Iterable[Any]) -> InputTable:
    """Return the table of record batches that can be read only once."""
    rest = filter(len, stream)
    ahead: list[Any] = []

    def first_cells(position: int) -> Any:
        if not ahead:
            ahead.extend(itertools.islice(rest, 1))
        return top_cells(batch.select([position]) for batch in ahead)

    def all_batches() -> Iterator[Any]:
        if ahead:
            yield ahead.pop()
        yield from rest

    def batches(positions: list[int], _: object) -> Iterator[tuple[int, Any]]:
        return numbered(batch.select(positions) for batch in all_batches())

    return InputTable(name, schema, batches, first_cells)


def top_cells(batches: Iterable[Any]) -> Any:
    """Return up to SAMPLE_ROWS cells from the first of some batches of one column."""
    for batch in filter(len, batches):
        top = batch.column(0).slice(0, SAMPLE_ROWS)
        top.validate(full=True)
        return top
    return from_strings([])


@contextmanager
def explained(name: str, what: str, *errors: type[Exception]) -> Iterator[None]:
    """Turn Arrow's errors, and these others, into an `InputError` that names the input."""
    try:
        yield
    except KvgraphError:
        raise
    except (pa.ArrowException, OSError, OverflowError, ValueError, *errors) as error:
        raise InputError(f"{name} cannot be read as {what}: {error}") from None


def is_plain_file(path: str) -> bool:
    """Whether a path is an uncompressed file, in which a reader can seek. An empty one is an error."""
    plain = path != STANDARD and os.path.isfile(path) and not extension(path)[1]
    if plain and not os.path.getsize(path):
        raise InputError(f"{path} is empty")
    return plain


class _Column(NamedTuple):
    """A column of a completed table. It is either stored or made."""

    field: Any
    #: Its position in the stored table.
    stored_at: int | None = None
    #: `make(start, count)` returns its values for `count` rows, from the row `start` on.
    make: Any = None


def completed(table: InputTable, folders: dict[str, str | None] | None = None) -> InputTable:
    """Return a table with a pandas index first, as in the frame's CSV, and its folders' columns last."""
    schema = table.schema
    leading, ranges = _pandas_index(schema)
    constants = {
        name: _constant(value) for name, value in (folders or {}).items() if name not in schema.names
    }
    if not (leading or ranges or constants):
        return table

    columns = []
    for index in ranges:
        columns.append(_Column(pa.field(str(index["name"]), pa.int64()), make=partial(_range_values, index)))
    for position in dict.fromkeys([*leading, *range(len(schema))]):
        columns.append(_Column(schema.field(position), stored_at=position))
    for name, value in constants.items():
        columns.append(_Column(pa.field(name, value.type), make=partial(_repeated, value)))

    def batches(positions: list[int], wanted: RowFilter | None) -> Iterable[tuple[int, Any]]:
        if wanted and wanted.excludes(constants):
            return []
        chosen = [columns[position] for position in positions]
        names = list(map(str, positions))
        if ranges and 0 in positions:  # the range is checked against all the rows, so none is passed over
            return _matching_range(_completed_batches(table, chosen, names, None), ranges[0], table.name)
        return _completed_batches(table, chosen, names, wanted)

    def first_cells(position: int) -> Any:
        column = columns[position]
        if column.stored_at is None:
            return column.make(0, 1)
        return table.first_cells(column.stored_at)

    whole = pa.schema([column.field for column in columns], schema.metadata)
    return replace(table, schema=whole, batches=batches, first_cells=first_cells)


def _pandas_index(schema: Any) -> tuple[list[int], list[dict[str, Any]]]:
    """Return the positions of an index's named columns, and the named indexes that are stored as ranges."""
    index = []
    with suppress(ValueError, TypeError, KeyError):
        index = list(schema.pandas_metadata["index_columns"])
    positions = []
    ranges = []
    for entry in index:
        if isinstance(entry, dict):
            if entry.get("name") is not None and str(entry["name"]) not in schema.names:
                ranges.append(entry)
        elif entry in schema.names and not is_row_label(entry):
            positions.append(schema.names.index(entry))
    return positions, ranges


def _range_values(index: dict[str, Any], start: int, count: int) -> Any:
    return to_arrow(index["start"] + np.arange(start, start + count) * index["step"])


def _repeated(value: Any, start: int, count: int) -> Any:
    return pa.repeat(value[0], count)


def _completed_batches(
    table: InputTable, columns: list[_Column], names: list[str], wanted: RowFilter | None
) -> Iterator[tuple[int, Any]]:
    """Yield record batches of stored and made columns, each after the number of its first row."""
    stored = [column.stored_at for column in columns if column.stored_at is not None]
    for start, batch in table.batches(stored or [0], wanted):  # one column is needed to count the rows
        for offset in range(0, len(batch), _MADE_ROWS):
            part = batch.slice(offset, _MADE_ROWS)
            arrays = []
            for column in columns:
                if column.stored_at is None:
                    arrays.append(column.make(start + offset, len(part)))
                else:
                    arrays.append(part[stored.index(column.stored_at)])
            yield start + offset, pa.record_batch(arrays, names)


def _matching_range(
    batches: Iterable[tuple[int, Any]], index: dict[str, Any], name: str
) -> Iterator[tuple[int, Any]]:
    """Yield the batches, and then check that they had a row for each value of a range index."""
    rows = 0
    for start, batch in batches:
        rows += len(batch)
        yield start, batch
    if rows != len(range(index["start"], index["stop"], index["step"])):
        raise InputError(
            f"{name} no longer has the rows of its pandas index {index['name']!r}, which is "
            "stored as a range. Make the index a column first, with reset_index()."
        )


def _constant(value: str | None) -> Any:
    """Return a folder's value as one row: an integer if it is a plain decimal, and otherwise text."""
    text = from_strings([value])
    notation = cells.Notation()
    integer = cells.best_type(cells.possible_types(text, notation)) == cells.INTEGER
    return cells.parsed(text, cells.INTEGER, notation) if integer else text


def python_column(values: list[Any], what: str, ctx: ReadContext) -> Any:
    """Return Python values as an Arrow array. Integers among text take their decimal form.

    So do integers past 64 bits, if the ids are wanted as text.
    """
    kinds = set(map(type, values))
    if kinds <= {str, int, type(None)}:
        wide = [value for value in values if type(value) is int and not -(2**63) <= value < 2**63]
        if str in kinds or (wide and ctx.settings.ids == "text"):
            return from_strings([None if value is None else str(value) for value in values])
        if wide:
            raise InputError(
                f'{what} has {quoted(wide[0])}, which is past 64 bits. With ids="text" (--ids text) it is '
                "read as text."
            )
    try:
        return pa.array(values, memory_pool=ARROW_MEMORY)
    except (pa.ArrowException, OverflowError, TypeError, UnicodeError) as error:
        raise InputError(f"{what} has values that make no column: {error}") from None


def slice_rows(width: int, ctx: ReadContext) -> int:
    """Return how many rows of `width` bytes fill half a batch. The other half is for their copies."""
    return max(ctx.batch_bytes // 2 // max(width, _LEAST_ROW_BYTES), 1)


class TableRows:
    """A slice of a table, as `InputRows`."""

    def __init__(self, names: Sequence[str], columns: dict[int, Any], fail: Fail) -> None:
        self._names, self._columns, self._fail = names, columns, fail
        self.count = len(next(iter(columns.values())))
        #: Each row's number in the slice as it was before `keep`.
        self._rows: Any = range(self.count)

    def fail(self, row: int, cause: str) -> InputError:
        return self._fail(int(self._rows[row]), cause)

    def keep(self, kept: np.ndarray) -> None:
        rows = np.flatnonzero(kept)
        if len(rows) < self.count:
            self._columns = {position: take(column, rows) for position, column in self._columns.items()}
            self._rows = rows if isinstance(self._rows, range) else self._rows[rows]
            self.count = len(rows)

    def column(self, column: int) -> Any:
        return self._columns[column]

    def missing(self, column: int, words: bool) -> np.ndarray:
        values = self._columns[column]
        if words and is_text(values.type):
            return is_missing(values) | matches(values, f"|{MISSING}")
        return is_missing(values)

    def ids(self, columns: Sequence[int], ctx: ReadContext, space: int = 0, keys: Any = None) -> list[Any]:
        advice = f". {DROP_ADVICE}" if keys else ""
        return [
            id_array(self._columns[i], self._names[i], ctx.settings.ids, self.fail, advice) for i in columns
        ]

    def weights(self, column: int) -> np.ndarray:
        values = self.attribute(column)
        if not self.count:
            return np.empty(0)
        if is_text(values.type):
            values = self._spelled_numbers(column)
        if values.null_count:
            raise self.fail(int(to_numpy(values.is_null()).argmax()), f"the weight is missing. {DROP_ADVICE}")
        kind = values.type
        if not (pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind)):
            advice = "weight=False (--no-weight) leaves it out"
            raise self.fail(0, f"the column for 'weight' must hold numbers, not {kind}; {advice}")
        return to_numpy(values, copy=False)

    def _spelled_numbers(self, column: int) -> Any:
        """Return a column of text as float64, with nulls for the cells that are missing."""
        text = compute("utf8_trim_whitespace", self._columns[column])
        present = ~self.missing(column, words=True)
        numbers = cells.parsed(only(text, present), cells.FLOAT, cells.Notation())
        if (row := first(present & to_numpy(numbers.is_null()))) is not None:
            raise self.fail(
                row,
                f"the column for 'weight' must hold numbers, not {quoted(text[row].as_py())}; "
                "weight=False (--no-weight) leaves it out",
            )
        check_written(to_numpy(numbers, copy=False), lambda row: text[row].as_py(), self.fail)
        return numbers

    def attribute(self, column: int) -> Any:
        values = self._columns[column]
        if pa.types.is_decimal(values.type):  # through text, which rounds correctly
            whole = values.type.scale == 0
            return as_text(values).cast(pa.int64() if whole else pa.float64())
        return values


def table_rows(
    table: InputTable, positions: list[int], ctx: ReadContext, wanted: RowFilter | None = None
) -> Iterator[TableRows]:
    """Yield the columns a slice at a time, at least once so that an empty table keeps its types."""

    def fail(start: int, row: int, cause: str) -> InputError:
        return InputError(f"{table.name}, {table.place(start + row)}: {cause}")

    def rows_of(columns: Iterable[Any], start: int) -> TableRows:
        return TableRows(
            names, dict(zip(positions, map(decoded, columns), strict=True)), partial(fail, start)
        )

    names = table.schema.names
    empty = True
    for first_row, batch in table.batches(positions, wanted):
        step = slice_rows(sum(map(_mean_bytes, batch.columns)), ctx)
        for start in range(0, len(batch), step):
            empty = False
            window = batch.slice(start, step)
            for rows in _even_parts(window, ctx):
                columns = window[rows].columns
                for column in columns:
                    if not pa.types.is_dictionary(column.type):
                        column.validate(full=True)
                yield rows_of(columns, first_row + start + rows.start)
                table.release()
    if empty:
        yield rows_of((pa.nulls(0, table.schema.types[i]) for i in positions), 0)


def _even_parts(window: Any, ctx: ReadContext) -> Iterable[slice]:
    """Return a batch's rows as one slice, or as several if they are much longer than the table's mean."""
    plain = [column for column in window.columns if not pa.types.is_dictionary(column.type)]
    if sum(column.nbytes for column in plain) <= ctx.batch_bytes:
        return [slice(0, len(window))]
    return cuts(np.sum([row_bytes(column) for column in plain], axis=0), ctx.batch_bytes // 2)


def _mean_bytes(column: Any) -> int:
    values = column.dictionary if pa.types.is_dictionary(column.type) else column
    return int(values.nbytes // max(len(values), 1))


def read_tables(open_table: OpenTable, files: InputFiles, ctx: ReadContext) -> Batches:
    """Yield the edges of each file in turn."""
    for path in files.paths:
        with open_table(path, ctx) as table:
            yield from table_edges(completed(table, folder_columns(path, ctx.given)), ctx)


def table_edges(table: InputTable, ctx: ReadContext, roles: ColumnRoles | None = None) -> Batches:
    """Yield a table's edges, and note in the source what its metadata says."""
    reader = EdgeReader(table.heading, ctx, roles=roles)
    details = ctx.source.details
    earlier = details.get("columns")
    reader.describe()
    if earlier not in (None, details["columns"]):
        raise InputError(f"{table.name}: the columns differ from those of the files before it")
    metadata = table.schema.metadata or {}
    if DIRECTED_KEY in metadata:
        ctx.suggest_direction(metadata[DIRECTED_KEY] != b"false")
    noted = metadata.get(WEIGHT_TYPE_KEY, b"").decode("latin-1")
    if noted in NARROW_TYPES and details["columns"].get("weight") == "weight":
        details[WEIGHT_TYPE] = noted
    wanted = reader.filter if ctx.settings.where else None
    yield from map(reader.batch, table_rows(table, reader.columns, ctx, wanted))
