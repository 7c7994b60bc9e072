"""Chunks of delimited text, tokenized on threads and read as typed columns."""

from __future__ import annotations

import copy
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from kvgraph.arrays import cells
from kvgraph.arrays.arrow import to_arrow, to_numpy
from kvgraph.arrays.strings import compute, equals, first, from_bytes, matches, quoted
from kvgraph.errors import InputError
from kvgraph.graph.weights import check_exact, check_written
from kvgraph.io.checks import MISSING
from kvgraph.io.ids import DROP_ADVICE, check_lengths, to_integers
from kvgraph.io.settings import SEPARATORS, ReadContext
from kvgraph.io.text import tokens
from kvgraph.io.text.files import LF, TextChunk, TextFile, end_of_lines, long_line
from kvgraph.io.text.tokens import NOT_PLAIN, Dialect
from kvgraph.runtime.threads import ordered_map

T = TypeVar("T")

#: As `RowSpec.most`: a row may have any number of fields.
ANY_WIDTH = sys.maxsize
#: What a kept field takes once it is tokenized: its value, its span and its share of the result.
_FIELD_BYTES = 20
#: What a row's line number takes.
_LINE_BYTES = 4
#: What a byte of text takes in `spread` and after: a field of two bytes takes some sixty.
SPREAD_BYTES = 32
_QUOTE_ADVICE = "If quotes are part of the ids, pass quotes=False (--no-quotes)."


def separator_name(separator: str) -> str:
    return next((name for name, mark in SEPARATORS.items() if mark == separator), separator)


@dataclass(frozen=True)
class RowSpec:
    """The columns to keep, and how many fields a row may have."""

    columns: Sequence[int]
    least: int
    most: int
    #: Columns that the file does not hold, each with the one value that it has in every row.
    constants: Mapping[int, str | None] = field(default_factory=dict)
    #: Whether a row that lacks a field could be skipped on request.
    droppable: bool = False


class TextRows:
    """The rows of one chunk, as `InputRows`. Columns go by their position in the file."""

    def __init__(self, text: TextFile, chunk: TextChunk, dialect: Dialect, spec: RowSpec) -> None:
        self._text = text
        self.chunk = chunk
        self._notation = dialect.notation
        data = chunk.data if dialect.mark == dialect.separator else _with_one_mark(chunk.data, dialect)
        self._data = np.frombuffer(data, np.uint8)
        margin = dialect.margin
        margin_columns = range(-margin, 0)
        columns = sorted({*margin_columns, *spec.columns})
        #: Where each column is in `_values` and `_spans`.
        self._places = {column: place for place, column in enumerate(columns)}
        #: The columns that are known to hold only plain decimals.
        self._plain: frozenset[int] = frozenset()
        self._values = np.empty((len(columns), chunk.lines), np.int64)
        self._spans = np.empty((len(columns), chunk.lines, 2), np.int32)
        #: Each row's line, counted from the chunk's first.
        self.lines: np.ndarray = np.empty(chunk.lines, np.int32)

        # The tokenizer counts the margin among a row's fields.
        places = np.full(margin + columns[-1] + 1, -1, np.int64)
        places[np.array(columns) + margin] = range(len(columns))
        least = spec.least + margin
        most = min(spec.most + margin, ANY_WIDTH)
        self.count, fault, line, fields = tokens.tokenize(
            self._data, *dialect.tables, places, least, most, self._values, self._spans, self.lines
        )
        #: Whether each line is a row: none is blank, a comment or within quotes.
        self.has_every_line = self.count == line
        if fault:
            raise text.error(chunk.line + line, _describe(fault, fields - margin, chunk, line, dialect, spec))
        if not dialect.labelled:
            for column in margin_columns:
                if (row := first(self.filled(column))) is not None:
                    raise self.fail(row, "this row has a field in a column that is empty in the first rows")
        for column in spec.constants.keys() & self._places.keys():
            self._fill(column, spec.constants[column] or "")

    def _fill(self, column: int, value: str) -> None:
        """Give a column the same value in every row. Its text is added to the end of the data."""
        encoded = value.encode(errors="backslashreplace")
        place = self._places[column]
        plain = re.fullmatch("0|-?[1-9][0-9]{0,18}", value) and abs(int(value)) < 2**63
        self._values[place] = int(value) if plain else NOT_PLAIN
        self._spans[place] = len(self._data), len(self._data) + len(encoded)
        self._data = np.concatenate([self._data, np.frombuffer(encoded + b"\n", np.uint8)])

    def fail(self, row: int, cause: str) -> InputError:
        return self._text.error(self.chunk.line + int(self.lines[row]), cause)

    def keep(self, kept: np.ndarray) -> None:
        rows = np.flatnonzero(kept)
        if len(rows) < self.count:
            self._values = self._values.take(rows, axis=1)
            self._spans = self._spans.take(rows, axis=1)
            self.lines = self.lines[rows]
            self.count = len(rows)

    def subset(self, kept: np.ndarray) -> TextRows:
        """Return some of the rows."""
        rows = copy.copy(self)
        rows.keep(kept)
        return rows

    def stacked(self, columns: Sequence[int]) -> TextRows:
        """Return the fields of some columns as column 0, row after row."""
        places = [self._places[column] for column in columns]
        stack = copy.copy(self)
        stack._values = self._values[places, : self.count].T.reshape(1, -1)
        spans = self._spans[places, : self.count]
        stack._spans = np.ascontiguousarray(spans.swapaxes(0, 1)).reshape(1, -1, 2)
        stack._places = {0: 0}
        stack._plain = frozenset()
        stack.lines = self.lines[: self.count].repeat(len(places))
        stack.count = len(stack.lines)
        return stack

    def spans(self, column: int) -> np.ndarray:
        """Return where each field starts and stops in the chunk."""
        return self._spans[self._places[column], : self.count]

    def values(self, column: int) -> np.ndarray:
        """Return each field's value, or NOT_PLAIN."""
        return self._values[self._places[column], : self.count]

    def filled(self, column: int) -> np.ndarray:
        """Return which fields are not empty."""
        return self.spans(column)[:, 1] > self.spans(column)[:, 0]

    def text(self, column: int, valid: np.ndarray | None = None) -> Any:
        """Return the fields as Arrow strings, null where not `valid`."""
        spans = self.spans(column)
        offsets = np.empty(self.count + 1, np.int32)
        data = np.empty(int((spans[:, 1] - spans[:, 0]).sum()), np.uint8)
        tokens.gather(self._data, spans, offsets, data)
        return from_bytes(offsets, data, valid)

    def cell(self, row: int, column: int) -> str:
        """Return one field as it is written."""
        start, stop = self.spans(column)[row]
        return self._data[start:stop].tobytes().decode()

    def column(self, column: int) -> Any:
        return self.text(column, self.filled(column))

    def missing(self, column: int, words: bool) -> np.ndarray:
        if words and self.integers(column) is None:
            return matches(self.text(column), f"|{MISSING}")
        return ~self.filled(column)

    def attribute(self, column: int) -> cells.Untyped:
        values = self.values(column)
        filled = self.filled(column)
        if ((values != NOT_PLAIN) == filled).all():
            return cells.Untyped(
                to_arrow(values.copy(), filled), cells.integer_types(values[filled]), self._notation
            )
        text = self.text(column, filled)
        return cells.Untyped(text, cells.possible_types(text, self._notation), self._notation)

    def integers(self, column: int) -> np.ndarray | None:
        """Return the fields as int64, if each is a plain decimal."""
        values = self.values(column)
        if not self.count or column in self._plain or values.min() > NOT_PLAIN:
            self._plain |= {column}
            return values
        # The lowest int64 is a plain decimal whose value is NOT_PLAIN itself.
        odd = values == NOT_PLAIN
        lowest = str(NOT_PLAIN)
        if self.cell(int(odd.argmax()), column) == lowest:
            return values if equals(self.text(column), lowest)[odd].all() else None
        return None

    def ids(self, columns: Sequence[int], ctx: ReadContext, space: int = 0, keys: Any = None) -> list[Any]:
        """Return columns of ids: all int64, or all Arrow strings."""
        wanted = ctx.settings.ids
        check = ctx.findings.id_check(space)
        integers = [self.integers(column) for column in columns]
        if self.count and any(values is not None for values in integers):
            check.has_numbers = True
        if wanted != "text" and all(values is not None for values in integers):
            return integers
        texts = []
        for number, (column, values) in enumerate(zip(columns, integers, strict=True)):
            texts.append(self._id_text(column, droppable=bool(keys)))
            if wanted is None and values is None:
                check.see(texts[-1], self.chunk.line, self.fail, keys[number] if keys else None)
        return [to_integers(text, self.fail) for text in texts] if wanted == "integer" else texts

    def _id_text(self, column: int, droppable: bool) -> Any:
        """Return a column of ids as Arrow strings. Refuse an id that is empty or too long."""
        if (row := first(~self.filled(column))) is not None:
            advice = f". {DROP_ADVICE}" if droppable else ""
            raise self.fail(row, f"an id is missing: field {column + 1} is empty{advice}")
        text = self.text(column)
        check_lengths(text, self.fail)
        return text

    def numbered(self, column: int, count: int) -> np.ndarray:
        """Return a column of vertex numbers from 1 to `count`."""
        values = self.integers(column)
        if values is None:
            values = to_integers(self.text(column), self.fail)
        if self.count and not 1 <= values.min() <= values.max() <= count:
            row = int(((values < 1) | (values > count)).argmax())
            raise self.fail(row, f"vertex {values[row]} is outside the declared range of 1 to {count}")
        return values

    def weights(self, column: int, advised: bool = True) -> np.ndarray:
        """Return a column as correctly rounded float64. If `advised`, errors name settings that help."""
        if (integers := self.integers(column)) is not None:
            check_exact(integers, self.fail)
            return integers.astype(np.float64)
        weights = self._floats(column, advised)
        check_written(weights, lambda row: self.cell(row, column), self.fail)
        return weights

    def _floats(self, column: int, advised: bool) -> np.ndarray:
        written = self.text(column)
        text = self._notation.plain(written)
        with suppress(pa.ArrowInvalid):
            return to_numpy(compute("cast", text, pa.float64()), copy=False)
        text = compute("replace_substring_regex", text, pattern=r"([0-9.])[dD]([-+])", replacement=r"\1e\2")
        with suppress(pa.ArrowInvalid):  # Fortran's exponents
            return to_numpy(compute("cast", text, pa.float64()), copy=False)
        row = _first_not_a_float(text)
        cause, advice = _not_a_weight(written[row].as_py(), column, self._notation)
        raise self.fail(row, f"{cause}. {advice}" if advised else cause)


def with_line_feeds(data: bytearray) -> bytes:
    """Return lines that each end in LF."""
    return bytes(data).replace(b"\r\n", b"\n").replace(b"\r", b"\n")


def spread(text: TextFile, line: int, data: bytes, separators: bytes) -> TextRows:
    """Return every field of some lines as a row of one column, which knows the line that it came from."""
    apart = bytearray(data.translate(bytes.maketrans(separators, b"\n" * len(separators))))
    chunk = TextChunk(apart, line, apart.count(LF) + 1)
    rows = TextRows(text, chunk, Dialect(quotes=False, comments=""), RowSpec([0], 1, 1))
    rows.lines = np.searchsorted(np.flatnonzero(np.frombuffer(data, np.uint8) == LF), rows.spans(0)[:, 0])
    return rows


def _with_one_mark(data: bytearray, dialect: Dialect) -> bytearray:
    return data.replace(dialect.separator.encode(), dialect.mark.encode())


def _first_not_a_float(text: Any) -> int:
    """Return the first row that is no float, by bisection, since Arrow does not say which it refused."""
    low = 0
    high = len(text)
    while high - low > 1:
        middle = (low + high) // 2
        try:
            text[low:middle].cast(pa.float64())
            low = middle
        except pa.ArrowInvalid:
            high = middle
    return low


def _not_a_weight(value: str, column: int, notation: cells.Notation) -> tuple[str, str]:
    """Return the cause, and the advice."""
    if re.fullmatch(f"|{MISSING}", value):
        found = quoted(value) if value else "empty"
        return f"the weight is missing: field {column + 1} is {found}", DROP_ADVICE
    cause = f"the weight {quoted(value)} is not a number"
    if notation.other_mark in value and re.fullmatch("[-+]?[0-9.,]+([eE][-+]?[0-9]+)?", value):
        return (
            f'{cause} with "{notation.decimal}" as its decimal mark',
            'Name the mark with decimal="." or decimal="," (--decimal); the other may then group thousands.',
        )
    return cause, "Name the column with weight= (--weight-column), or pass weight=False (--no-weight)."


def _describe(fault: int, fields: int, chunk: TextChunk, line: int, dialect: Dialect, spec: RowSpec) -> str:
    if fault == tokens.TOO_LONG:
        return long_line()
    if fault == tokens.UNCLOSED:
        return f"a quote is not closed. {_QUOTE_ADVICE}"
    if fault == tokens.AFTER_QUOTE:
        return f"a quote is not closed, or text follows the closing one. {_QUOTE_ADVICE}"
    expected = spec.least if fault == tokens.TOO_FEW else spec.most
    row = chunk.data.splitlines()[line].decode(errors="replace")
    found = f"expected {expected} fields but found {fields} in {quoted(row)}"
    if fault == tokens.TOO_FEW and spec.droppable and dialect.separator in row.strip(" "):
        return f"{found}, so an id or the weight is missing. {DROP_ADVICE}"
    return (
        f"{found} (the separator is {separator_name(dialect.separator)}; separator= or --separator sets it)"
    )


def map_rows(
    text: TextFile,
    dialect: Dialect,
    spec: RowSpec,
    ctx: ReadContext,
    convert: Callable[[TextRows], T],
    mend: Callable[[TextChunk], TextChunk] = lambda chunk: chunk,
) -> Iterator[T]:
    """Tokenize the rest of a file and convert each chunk's rows, on threads and in order."""

    def parse(chunk: TextChunk) -> T:
        text.check(chunk)
        return convert(TextRows(text, mend(chunk), dialect, spec))

    def cut(data: bytearray, end: int) -> int:
        end = end_of_lines(data, end)
        has_quotes = dialect.quotes and data.find(b'"', 0, end) >= 0
        return _end_of_rows(data, end, dialect) if has_quotes else end

    # Half of a batch's bytes are the text and its copy; half are a value, a span and a result per field.
    constant_bytes = sum(len(value or "") for value in spec.constants.values())
    row_bytes = _FIELD_BYTES * len(spec.columns) + _LINE_BYTES + constant_bytes
    most_lines = ctx.batch_bytes // 2 // row_bytes + 1
    return ordered_map(parse, text.chunks(ctx.batch_bytes // 4, most_lines, cut), ctx.options.workers)


def _end_of_rows(data: bytearray, end: int, dialect: Dialect) -> int:
    """Step back from `end` if it lies within quotes, by a dry run that keeps no field."""
    outputs = np.empty((0, 0), np.int64), np.empty((0, 0, 2), np.int32), np.empty(0, np.int32)
    view = np.frombuffer(data, np.uint8, end)
    _, fault, _, start = tokens.tokenize(view, *dialect.tables, np.empty(0, np.int64), 0, 0, *outputs)
    return int(start) if fault == tokens.UNCLOSED else end
