"""Text with a record or a few on each line, parsed in Python and read as a table."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import pyarrow as pa

from kvgraph.arrays.strings import from_strings, quoted
from kvgraph.errors import InputError
from kvgraph.graph.build.source import VertexBatch
from kvgraph.io.folders import folder_columns
from kvgraph.io.ids import id_array, written_ids
from kvgraph.io.settings import Batches, ReadContext
from kvgraph.io.tables import SAMPLE_ROWS, InputTable, completed, explained, python_column, table_edges
from kvgraph.io.text.files import TextFile, python_lines

ENDS = ("source", "target")
#: The settings of a format whose edges have their ids in fixed places.
RECORD_SETTINGS = "edge_attributes where ids skip_lines encoding"
#: The lines whose records give the table its columns.
_SAMPLE_LINES = 1000

#: Returns a line's records. It raises a `ValueError` with the cause if the line is not of its format.
Parse = Callable[[str], Sequence[Mapping[str, Any]]]
#: Is asked once about each edge's record, in order, and tells whether to keep it.
Wanted = Callable[[Mapping[str, Any]], bool]


def read_fixed_records(
    text: TextFile, ctx: ReadContext, parse: Parse, *kept: str, wanted: Wanted | None = None
) -> Batches:
    """Read records that have their ids as text under ENDS, and the attributes `kept`.

    One without a target is a vertex. One without a weight weighs 1.
    """
    attributes = tuple(dict.fromkeys([*kept, *ctx.settings.edge_attributes]))
    settings = replace(ctx.settings, source=ENDS[0], target=ENDS[1], edge_attributes=attributes)
    return read_records(text, replace(ctx, settings=settings), parse, [*ENDS, *kept], wanted)


def read_records(
    text: TextFile, ctx: ReadContext, parse: Parse, fixed: Sequence[str] = (), wanted: Wanted | None = None
) -> Batches:
    """Read records as a table whose columns are the keys on the first lines and any `fixed` ones."""
    yield from _RecordReader(text, ctx, parse, fixed, wanted).read()


class _RecordReader:
    """Reads one file. Each chunk of its lines becomes a table."""

    def __init__(
        self, text: TextFile, ctx: ReadContext, parse: Parse, fixed: Sequence[str], wanted: Wanted | None
    ) -> None:
        self._text = text
        self._ctx = ctx
        self._parse = parse
        self._wanted = wanted
        self._has_fixed_ids = bool(fixed)
        whole_lines = (line for line in text.peek(_SAMPLE_LINES) if line.endswith(("\r", "\n")))
        self._sample = [record for _, record in self._parsed(enumerate(whole_lines, text.line))]
        self._names = list(dict.fromkeys(itertools.chain(fixed, *self._sample)))

        weight = ctx.settings.weight
        #: The weight's key, if the caller asked for one. It may first appear below the sample.
        self._weight = "weight" if weight is True else weight
        if fixed and isinstance(self._weight, str) and self._weight not in self._names:
            self._names.append(self._weight)
        #: Whether that key has a column, though no record so far has had it.
        self._awaits_weight = self._weight in self._names and not self._has_weight(self._sample)
        self._unweighted = weight is None and "weight" not in map(str.lower, self._names)

        #: The line of each edge in the current chunk.
        self._edge_lines: list[int] = []
        #: The line and the id of each vertex that stands alone in the current chunk.
        self._lone_vertices: list[tuple[int, str]] = []

    def read(self) -> Batches:
        text, ctx = self._text, self._ctx
        with explained(text.name, "a table"):  # a key may be no valid text
            schema = pa.schema([(name, self._sampled_type(name)) for name in self._names])
        folders = folder_columns(text.path, ctx.given)
        for chunk in python_lines(text, ctx.batch_bytes):
            batches = partial(self._batches, chunk)
            table = InputTable(text.name, schema, batches, self._first_cells, place=self._place)
            yield from table_edges(completed(table, folders), ctx)
            if self._lone_vertices:
                yield self._vertex_batch()
            self._lone_vertices.clear()
            self._edge_lines.clear()
        if self._awaits_weight:
            raise InputError(f"no edge of {text.name} has the attribute {self._weight!r}")

    def _parsed(self, lines: Iterable[tuple[int, str]]) -> Iterator[tuple[int, Mapping[str, Any]]]:
        """Yield each record with the number of its line."""
        for number, line in lines:
            try:
                yield from zip(itertools.repeat(number), self._parse(line))
            except (ValueError, RecursionError) as error:
                raise self._text.error(number, f"{error}, in {quoted(line.strip())}") from None

    def _has_weight(self, records: Sequence[Mapping[str, Any]]) -> bool:
        return any(self._weight in record for record in records)

    def _place(self, row: int) -> str:
        return f"line {self._edge_lines[row]}"

    def _sampled_type(self, name: str) -> Any:
        with suppress(InputError):
            return python_column([record.get(name) for record in self._sample], name, self._ctx).type
        return pa.null()

    def _first_cells(self, position: int) -> Any:
        values = (record.get(self._names[position]) for record in self._sample)
        return from_strings([str(value) for value in values if value is not None][:SAMPLE_ROWS])

    def _batches(
        self, chunk: list[tuple[int, str]], positions: list[int], _: object
    ) -> Iterator[tuple[int, Any]]:
        """Yield a chunk's edges as one record batch, and set its lone vertices aside."""
        records = []
        for number, record in self._parsed(chunk):
            if self._has_fixed_ids and "target" not in record:
                self._lone_vertices.append((number, record["source"]))
            elif self._unweighted and "weight" in map(str.lower, record):
                raise self._text.error(number, _late_weight(record, has_default=self._has_fixed_ids))
            elif self._wanted is None or self._wanted(record):
                self._edge_lines.append(number)
                records.append(record)
        if self._awaits_weight and self._has_weight(records):
            self._awaits_weight = False
        columns = [self._column(records, self._names[position]) for position in positions]
        yield 0, pa.record_batch(columns, list(map(str, positions)))

    def _column(self, records: Sequence[Mapping[str, Any]], name: str) -> Any:
        is_weight = name == self._weight if self._weight else name.lower() == "weight"
        default = None
        if is_weight and self._has_fixed_ids and not self._ctx.settings.drop_missing:
            default = 1.0
        values = [record.get(name, default) for record in records]
        if is_weight and str in map(type, values):  # each is then parsed, and a fault names its line
            values = [None if value is None else str(value) for value in values]
        if self._has_fixed_ids and name in ENDS:
            return written_ids(values)
        lines = self._edge_lines
        span = f"lines {lines[0]} to {lines[-1]}" if lines else ""
        return python_column(values, f"{self._text.name}, {span}: {name!r}", self._ctx)

    def _vertex_batch(self) -> VertexBatch:
        def fail(row: int, cause: str) -> InputError:
            line, _ = self._lone_vertices[row]
            return self._text.error(line, cause)

        ids = written_ids([vertex for _, vertex in self._lone_vertices])
        return VertexBatch(id_array(ids, "", self._ctx.settings.ids, fail))


def _late_weight(record: Mapping[str, Any], has_default: bool) -> str:
    """Return the cause and the advice for a weight that the first lines gave no sign of."""
    cause = "this edge has a weight, and the first ones have none."
    if not has_default:
        return f"{cause} Pass weight=False (--no-weight)."
    key = next(key for key in record if key.lower() == "weight")
    return (
        f'{cause} With weight="{key}" (--weight-column {key}) they weigh 1, and weight=False (--no-weight) '
        "leaves weights out."
    )
