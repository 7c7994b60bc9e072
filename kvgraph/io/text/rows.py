"""Chunks of delimited text, tokenized on threads and read as typed columns."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from kvgraph.arrays.arrow import to_arrow, to_numpy
from kvgraph.errors import InputError
from kvgraph.io.ids import MAX_EXACT, check_lengths, to_integers
from kvgraph.io.settings import SEPARATORS, ReadContext
from kvgraph.io.strings import compute, equals, first, from_bytes, quoted, scalar
from kvgraph.io.text import tokens
from kvgraph.io.text.files import TextChunk, TextFile, end_of_lines, long_line
from kvgraph.io.text.tokens import NOT_PLAIN, Dialect
from kvgraph.runtime.threads import ordered_map

T = TypeVar("T")

ANY_WIDTH = sys.maxsize
_QUOTE_ADVICE = "If quotes are part of the ids, pass quotes=False (--no-quotes)."


def separator_name(separator: str) -> str:
    return next((name for name, mark in SEPARATORS.items() if mark == separator), separator)


@dataclass(frozen=True)
class RowSpec:
    """The columns to keep, and how many fields a row may have."""

    columns: Sequence[int]
    least: int
    most: int


class TextRows:
    """The rows of one chunk. Columns go by their position in the file."""

    def __init__(self, text: TextFile, chunk: TextChunk, dialect: Dialect, spec: RowSpec) -> None:
        self._text, self._line = text, chunk.line
        self._data = np.frombuffer(chunk.data, np.uint8)
        columns = sorted(set(spec.columns))
        self._slots = np.full(columns[-1] + 1, -1, np.int64)
        self._slots[columns] = range(len(columns))
        self._values = np.empty((len(columns), chunk.lines), np.int64)
        self._spans = np.empty((len(columns), chunk.lines, 2), np.int32)
        #: Each row's line, counted from the chunk's first.
        self.lines: np.ndarray = np.empty(chunk.lines, np.int32)
        outputs = self._values, self._spans, self.lines
        self.count, fault, line, fields = tokens.tokenize(
            self._data, *dialect.tables, self._slots, spec.least, spec.most, *outputs
        )
        if fault:
            raise text.error(chunk.line + line, _describe(fault, fields, chunk, line, dialect, spec))

    def fail(self, row: int, cause: str) -> InputError:
        return self._text.error(self._line + int(self.lines[row]), cause)

    def spans(self, column: int) -> np.ndarray:
        """Return where each field starts and stops in the chunk."""
        return self._spans[self._slots[column], : self.count]

    def values(self, column: int) -> np.ndarray:
        """Return each field's value, or NOT_PLAIN."""
        return self._values[self._slots[column], : self.count]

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

    def integers(self, column: int) -> np.ndarray | None:
        """Return the fields as int64, if each is a plain decimal."""
        values = self.values(column)
        if not self.count or values.min() > NOT_PLAIN:
            return values
        odd, lowest = values == NOT_PLAIN, str(NOT_PLAIN)
        start, stop = self.spans(column)[odd.argmax()]
        if self._data[start:stop].tobytes() == lowest.encode():
            return values if equals(self.text(column), lowest)[odd].all() else None
        return None

    def ids(self, columns: Sequence[int], ctx: ReadContext) -> list[Any]:
        """Return columns of ids: all int64, or all Arrow strings."""
        wanted = ctx.settings.ids
        integers = [self.integers(column) for column in columns]
        if wanted != "text" and all(values is not None for values in integers):
            return integers
        texts = []
        for column, values in zip(columns, integers, strict=True):
            if (row := first(~self.filled(column))) is not None:
                raise self.fail(row, f"an id is missing: field {column + 1} is empty")
            texts.append(self.text(column))
            check_lengths(texts[-1], self.fail)
            if wanted is None and values is None:
                ctx.floats.see(texts[-1], self._line, self.fail)
        return [to_integers(text, self.fail) for text in texts] if wanted == "integer" else texts

    def numbered(self, column: int, count: int) -> np.ndarray:
        """Return a column of vertex numbers from 1 to `count`."""
        values = self.integers(column)
        if values is None:
            values = to_integers(self.text(column), self.fail)
        if self.count and not 1 <= values.min() <= values.max() <= count:
            row = int(((values < 1) | (values > count)).argmax())
            raise self.fail(row, f"vertex {values[row]} is outside the declared range of 1 to {count}")
        return values

    def numbers(self, column: int, name: str, decimal: str = ".") -> np.ndarray:
        """Return a column as correctly rounded float64. An empty field is NaN, except for a weight."""
        values = self.values(column)
        inexact = (values > MAX_EXACT) | ((values < -MAX_EXACT) & (values != NOT_PLAIN))
        if name != "weight" and (row := first(inexact)) is not None:
            raise self.fail(row, f"the {name} {values[row]} is too large to be kept exactly as a float")
        if self.integers(column) is not None:
            return values.astype(np.float64)
        written = text = self.text(column)
        if (row := first(~self.filled(column))) is not None:
            if name == "weight":
                raise self.fail(row, f"the weight is missing: field {column + 1} is empty")
            text = compute("if_else", to_arrow(self.filled(column)), text, scalar("nan"))
        if decimal == ",":
            text = compute("replace_substring", text, pattern=".", replacement="!")
            text = compute("replace_substring", text, pattern=",", replacement=".")
        with suppress(pa.ArrowInvalid):
            return to_numpy(compute("cast", text, pa.float64()), copy=False)
        row = _first_not_a_float(text)
        raise self.fail(row, _not_a_number(name, written[row].as_py(), decimal))


def _first_not_a_float(text: Any) -> int:
    """Return the first row that is no float, by bisection, since Arrow does not say which it refused."""
    low, high = 0, len(text)
    while high - low > 1:
        middle = (low + high) // 2
        try:
            text[low:middle].cast(pa.float64())
            low = middle
        except pa.ArrowInvalid:
            high = middle
    return low


def _not_a_number(name: str, value: str, decimal: str) -> str:
    cause = f"the {name} {quoted(value)} is not a number"
    if (other := "." if decimal == "," else ",") in value and value[-1].isdigit():
        return (
            f'{cause} with "{decimal}" as its decimal mark. If "{other}" is the mark, pass '
            f'decimal="{other}" (--decimal); if it groups thousands, save the file without it.'
        )
    if name == "weight":
        return f"{cause}. Name the column with weight= (--weight-column), or pass weight=False (--no-weight)."
    return cause


def _describe(fault: int, fields: int, chunk: TextChunk, line: int, dialect: Dialect, spec: RowSpec) -> str:
    if fault == tokens.TOO_LONG:
        return long_line()
    if fault == tokens.UNCLOSED:
        return f"a quote is not closed. {_QUOTE_ADVICE}"
    if fault == tokens.AFTER_QUOTE:
        return f"a quote is not closed, or text follows the closing one. {_QUOTE_ADVICE}"
    expected = spec.least if fault == tokens.TOO_FEW else spec.most
    row = quoted(chunk.data.splitlines()[line].decode(errors="replace"))
    found = f"expected {expected} fields but found {fields} in {row}"
    return (
        f"{found} (the separator is {separator_name(dialect.separator)}; separator= or --separator sets it)"
    )


def map_rows(
    text: TextFile, dialect: Dialect, spec: RowSpec, ctx: ReadContext, convert: Callable[[TextRows], T]
) -> Iterator[T]:
    """Tokenize the rest of a file and convert each chunk's rows, on threads and in order."""

    def parse(chunk: TextChunk) -> T:
        text.check(chunk)
        return convert(TextRows(text, chunk, dialect, spec))

    def cut(data: bytearray, end: int) -> int:
        end = end_of_lines(data, end)
        return _end_of_rows(data, end, dialect) if dialect.quotes and data.find(b'"', 0, end) >= 0 else end

    # Half of a batch's bytes are the text and its copy; half are a value, a span and a result per field.
    most_lines = ctx.batch_bytes // 2 // (20 * len(spec.columns) + 4) + 1
    return ordered_map(parse, text.chunks(ctx.batch_bytes // 4, most_lines, cut), ctx.options.workers)


def _end_of_rows(data: bytearray, end: int, dialect: Dialect) -> int:
    """Step back from `end` if it lies within quotes, by a dry run that keeps no field."""
    outputs = np.empty((0, 0), np.int64), np.empty((0, 0, 2), np.int32), np.empty(0, np.int32)
    view = np.frombuffer(data, np.uint8, end)
    _, fault, _, start = tokens.tokenize(view, *dialect.tables, np.empty(0, np.int64), 0, 0, *outputs)
    return int(start) if fault == tokens.UNCLOSED else end
