"""`time_format=`, bound to an input's columns: which of them hold times, and their values.

A format without a column's name applies to each column in which any cell has its form. No batch decides that
alone, so each notes what it has seen in the input's `TimeCheck`.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from typing import Any

import pyarrow as pa

from kvgraph.arrays import cells
from kvgraph.arrays.arrow import is_text, to_numpy
from kvgraph.arrays.strings import as_text, decoded, first, from_strings, quoted
from kvgraph.errors import InputError
from kvgraph.io.heading import Heading
from kvgraph.io.ids import Fail
from kvgraph.io.settings import ReadContext
from kvgraph.io.time_formats import TimeFormat


def _looks_like_time(cell: str) -> bool:
    """Whether a cell has three numbers or words, as a date has, and a digit."""
    return len(re.findall("[0-9]+|[A-Za-z]{3,}", cell)) >= 3 and bool(re.search("[0-9]", cell))


class TimeReader:
    """The formats of some columns under one heading. `owner` is "edge" or "vertex"."""

    def __init__(self, heading: Heading, columns: Iterable[int], ctx: ReadContext, owner: str) -> None:
        self._heading = heading
        self._owner = owner
        self._check = ctx.findings.times
        formats = ctx.settings.time_format or {}
        #: The format of each column that may hold times.
        self._formats: dict[int, TimeFormat] = {}
        #: The columns that the caller named, which have to.
        self._named: set[int] = set()
        for column in columns:
            name = next((name for name in formats if name and self._is_called(column, name)), None)
            if name in formats:
                self._formats[column] = formats[name]
                self._check.asked.add(name)
            if name is not None:
                self._named.add(column)

    def _is_called(self, column: int, name: str) -> bool:
        found = self._heading.lookup(name)
        if found:
            return column in found
        return name == str(column) and self._owner == "edge"

    def may_hold_times(self, column: int) -> bool:
        """Whether a column has a format, and a type that it can read."""
        types = self._heading.types
        kind = decoded(pa.nulls(0, types[column])).type if types else cells.TEXT
        return column in self._formats and self._applies(column, kind)

    def sampled_type(self, column: int) -> Any:
        """Return the type of a column's times, if it is named or its first cells have the format's form."""
        if not self.may_hold_times(column):
            return None
        spelling = self._formats[column]
        if column in self._named:
            return spelling.kind
        heading = self._heading
        if heading.first_cells:
            sample = decoded(heading.first_cells(column))
        else:
            sample = from_strings(heading.values(column))
        return spelling.kind if spelling.matches(sample).any() else None

    def _applies(self, column: int, kind: Any) -> bool:
        """Whether a format can read a column of this type. Integers, such as 20220901, have to be named."""
        return is_text(kind) or (column in self._named and not pa.types.is_temporal(kind))

    def times(self, column: int, column_at: Callable[[int], Any], fail: Fail) -> Any:
        """Return some cells of a column as Arrow times, or None if they are to be read as usual."""
        if column not in self._formats:
            return None
        spelling = self._formats[column]
        key = (self._owner, self._heading.key(column))
        values = column_at(column)

        def mismatch(row: int) -> InputError:
            return fail(row, self._mismatch(column, values[row].as_py()))

        if not self._applies(column, values.type):
            if (row := first(to_numpy(values.is_valid()))) is not None:
                self._check.note_other(key, mismatch(row), looks_like_time=False)
            return None
        text = as_text(values)
        is_known = column in self._named or key in self._check.matched
        if not (is_known or spelling.matches(text).any()):
            if (row := first(cells.has_value(text))) is not None:
                self._check.note_other(key, mismatch(row), _looks_like_time(text[row].as_py()))
            return None
        times, faults = spelling.parse(text)
        if times.null_count and (row := first(to_numpy(times.is_null()) & cells.has_value(text))) is not None:
            raise mismatch(row)
        for cause, rows in faults.items():
            if (row := first(rows)) is not None:
                raise fail(row, f"{quoted(text[row].as_py())}, read with time_format={spelling}, {cause}.")
        self._check.note_match(key)
        return times

    def _mismatch(self, column: int, value: Any) -> str:
        spelling = self._formats[column]
        name = self._heading.key(column)
        cause = f"{quoted(value)} in the column {name!r} does not match time_format={spelling}."
        if column in self._named:
            return cause
        return f"{cause} To read only some columns so, name each, as in {f'COLUMN={spelling.written}'!r}."

    def read(self, column: int, column_at: Callable[[int], Any], fail: Fail) -> Any:
        """Return some cells of a column: as times if they are, and otherwise as `column_at` gives them."""
        times = self.times(column, column_at, fail)
        return column_at(column) if times is None else times
