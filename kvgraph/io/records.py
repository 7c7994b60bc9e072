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
from kvgraph.io.tables import SAMPLE_ROWS, Table, completed, explained, python_column, table_edges
from kvgraph.io.text.files import TextFile, python_lines

ENDS = ("source", "target")
#: The settings of a format whose edges have their ids in fixed places.
RECORD_SETTINGS = "edge_attributes where ids skip_lines encoding"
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
    settings = ctx.settings

    def parsed(lines: Iterable[tuple[int, str]]) -> Iterator[tuple[int, Mapping[str, Any]]]:
        for number, line in lines:
            try:
                yield from zip(itertools.repeat(number), parse(line))
            except (ValueError, RecursionError) as error:
                raise text.error(number, f"{error}, in {quoted(line.strip())}") from None

    whole_lines = (line for line in text.peek(_SAMPLE_LINES) if line.endswith(("\r", "\n")))
    sample = [record for _, record in parsed(enumerate(whole_lines, text.line))]
    names = list(dict.fromkeys(itertools.chain(fixed, *sample)))
    late = "weight" if settings.weight is True else settings.weight
    if fixed and isinstance(late, str) and late not in names:
        names.append(late)
    unseen = {late} & set(names) - set().union(*sample)
    unweighted = settings.weight is None and "weight" not in map(str.lower, names)
    lone: list[tuple[int, str]] = []
    lines: list[int] = []

    def column(records: Sequence[Mapping[str, Any]], name: str) -> Any:
        is_weight = name == late if late else name.lower() == "weight"
        default = 1.0 if fixed and is_weight and not settings.drop_missing else None
        span = f"lines {lines[0]} to {lines[-1]}" if lines else ""
        values = [record.get(name, default) for record in records]
        if is_weight and str in map(type, values):  # each is then parsed, and a fault names its line
            values = [None if value is None else str(value) for value in values]
        return (
            written_ids(values)
            if fixed and name in ENDS
            else python_column(values, f"{text.name}, {span}: {name!r}", ctx)
        )

    def sampled_type(name: str) -> Any:
        with suppress(InputError):
            return python_column([record.get(name) for record in sample], name, ctx).type
        return pa.null()

    def first_cells(position: int) -> Any:
        values = (record.get(names[position]) for record in sample)
        return from_strings([str(value) for value in values if value is not None][:SAMPLE_ROWS])

    def batches(chunk: list[tuple[int, str]], positions: list[int], _: object) -> Iterator[tuple[int, Any]]:
        records = []
        for number, record in parsed(chunk):
            if fixed and ENDS[1] not in record:
                lone.append((number, record[ENDS[0]]))
            elif unweighted and "weight" in map(str.lower, record):
                raise text.error(number, _late_weight(record, has_default=bool(fixed)))
            elif wanted is None or wanted(record):
                lines.append(number)
                records.append(record)
        unseen.difference_update(*records if unseen else ())
        yield 0, pa.record_batch([column(records, names[i]) for i in positions], list(map(str, positions)))

    with explained(text.name, "a table"):  # a key may be no valid text
        schema = pa.schema([(name, sampled_type(name)) for name in names])
    folders = folder_columns(text.path, ctx.given)
    for chunk in python_lines(text, ctx.batch_bytes):
        table = Table(
            text.name, schema, partial(batches, chunk), first_cells, place=lambda row: f"line {lines[row]}"
        )
        yield from table_edges(completed(table, folders), ctx)
        if lone:
            ids = written_ids([vertex for _, vertex in lone])
            yield VertexBatch(
                id_array(ids, "", settings.ids, lambda row, cause: text.error(lone[row][0], cause))
            )
        lone.clear()
        lines.clear()
    if unseen:
        raise InputError(f"no edge of {text.name} has the attribute {unseen.pop()!r}")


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
