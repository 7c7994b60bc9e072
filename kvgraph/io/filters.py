"""`where=`, bound to an input's columns: which rows to keep, and which a file need not even read.

As in SQL, a null or an empty cell meets no condition.
"""

from __future__ import annotations

import functools
import operator
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import pyarrow as pa

from kvgraph.arrays import cells
from kvgraph.arrays.arrow import is_text, to_arrow, to_numpy
from kvgraph.arrays.cells import Notation
from kvgraph.arrays.strings import compute, decoded, first, from_strings, matches, only, quoted
from kvgraph.errors import InputError
from kvgraph.io.conditions import COMPARISONS, Condition
from kvgraph.io.heading import Heading
from kvgraph.io.ids import Fail, is_number
from kvgraph.io.time_columns import TimeReader
from kvgraph.io.time_formats import OTHER_DATE, TIME_ADVICE

#: The types as which a cell of text is tried, when it is compared with a date or a time.
_TIMES = (pa.timestamp("us"), pa.timestamp("ns"), pa.timestamp("us", "UTC"), pa.timestamp("ns", "UTC"))
#: The spellings of times, besides ISO's, that sort as text: 2022/09/01 00:20 and 2022.09.01 00:20.
_YEAR_FIRST = [
    rf"[0-9]{{4}}{mark}[0-9]{{2}}{mark}[0-9]{{2}}([ T][0-9]{{2}}(:[0-9]{{2}})*(\.[0-9]+)?( ?(Z|UTC|GMT))?)?"
    for mark in ("/", r"\.")
]
#: How many values of conditions keep their typed forms, which every batch needs again.
_KNOWN_VALUES = 4096
#: A column that numbers the rows, to tell which of them an expression keeps.
_ROW = "kvgraph row"


def tested_columns(conditions: Sequence[Any], heading: Heading) -> list[int]:
    """Return the columns that some conditions name. For an expression, they are those within its text."""
    columns = []
    for condition in conditions:
        if isinstance(condition, Condition):
            columns.append(heading.find(condition.column))
        else:
            written = repr(str(condition))
            columns += [i for i, name in enumerate(heading.names) if name and repr(name)[1:-1] in written]
    return list(dict.fromkeys(columns))


class RowFilter:
    """Conditions on the columns of one heading. `times` has the columns that `time_format=` may read."""

    def __init__(
        self,
        conditions: Sequence[Any],
        heading: Heading,
        notation: Notation,
        times: TimeReader | None = None,
    ) -> None:
        self._heading = heading
        self._notation = notation
        self._times = times
        self._conditions = [(heading.find(c.column), c) for c in conditions if isinstance(c, Condition)]
        expressions = [c for c in conditions if not isinstance(c, Condition)]
        self._expression = functools.reduce(operator.and_, expressions) if expressions else None
        #: The type of each column that the expression reads.
        self._types = {} if self._expression is None else self._read_by_expression()
        self.columns = list(dict.fromkeys([*(column for column, _ in self._conditions), *self._types]))

    def mask(self, column_at: Callable[[int], Any], count: int, fail: Fail) -> np.ndarray:
        """Return which of `count` rows meet every condition. `column_at` gives a column's Arrow array."""
        kept = np.ones(count, bool)
        with self._explained():
            for position, condition in self._conditions:
                kept &= self._meets(column_at(position), condition, kept, fail)
            if self._expression is not None:
                columns = {i: self._typed(column_at(i), i, fail) for i in self._types}
                met = np.zeros(count, bool)
                met[self._evaluate(columns, count)] = True
                kept &= met
        return kept

    def excludes(self, constants: dict[str, Any]) -> bool:
        """Whether a condition fails on columns that have one value throughout, each given as one row."""
        # A date in another spelling is left to `mask`, which asks for its format.
        constants = {name: value for name, value in constants.items() if not _is_other_date(value[0].as_py())}
        with self._explained():
            return any(
                not self._meets(constants[name], condition, np.zeros(1, bool), lambda *_: InputError())[0]
                for position, condition in self._conditions
                if (name := self._heading.names[position]) in constants and self._is_as_stored(position)
            )

    def _is_as_stored(self, column: int) -> bool:
        """Whether a column is tested as its table has it, and not as the times that it may spell."""
        return self._times is None or not self._times.may_hold_times(column)

    def pushdown(self, schema: Any) -> Any:
        """Return an expression on a typed table's own columns that every wanted row meets, or None."""
        import pyarrow.compute as pc

        names = self._heading.names
        terms = []
        is_stored = (names[i] in schema.names and self._is_as_stored(i) for i in self._types)
        if self._expression is not None and all(is_stored):
            terms.append(self._expression)
        for position, (_, comparison, values) in self._conditions:
            if schema.names.count(names[position]) != 1 or not self._is_as_stored(position):
                continue
            kind = schema.field(names[position]).type
            if pa.types.is_dictionary(kind):
                kind = kind.value_type
            if not _arrow_can_test(comparison, values, kind):
                continue
            with self._explained():
                compare = getattr(pc, COMPARISONS[comparison])
                field = pc.field(names[position])
                tests = [compare(field, comparable_scalar(value, kind)) for value in values]
            terms.append(functools.reduce(operator.or_, tests))
        return functools.reduce(operator.and_, terms) if terms else None

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, OverflowError) as error:
            cause = str(error).partition("\n")[0][:200]
            message = f"where= (--where) does not suit its column: {cause}."
            if re.search("string, (timestamp|date)", cause):
                message += f" {TIME_ADVICE}"
            raise self._heading.error(message) from None

    def _meets(self, column: Any, condition: Condition, wanted: np.ndarray, fail: Fail) -> np.ndarray:
        """Return the rows that meet a condition. Cells that it cannot order are an error in `wanted` rows."""
        comparison = "==" if condition.operator == "!=" else condition.operator
        met = np.zeros(len(column), bool)
        if column.null_count == len(column):
            return met
        for value in condition.values:
            if comparison == "==" and _never_equal(value, column.type):
                continue
            if not is_text(column.type):
                met |= to_numpy(
                    compute(COMPARISONS[comparison], column, comparable_scalar(value, column.type))
                )
                continue
            found, compared = self._compare_text(column, comparison, value)
            if (unread := wanted & ~compared).any():
                _refuse_unread(column, unread, comparison, value, fail)
            met |= found
        return ~met & _is_present(column, condition.values) if condition.operator == "!=" else met

    def _compare_text(self, text: Any, comparison: str, value: Any) -> tuple[np.ndarray, np.ndarray]:
        """Compare cells as what the value is: a number, a time or text. Also return which could be."""
        met, compared = np.zeros((2, len(text)), bool)
        if _is_boolean(value):
            text = compute("utf8_lower", text)
            value = str(value).lower()
        if comparison != "==" and _is_other_date(value):
            text = only(text, self._sorts_as_text(text, str(value)))
        if comparison != "==" and _is_integer(value):  # as a bound, 03 is the number 3
            value = int(value)
        for kind, typed in _typed_forms(value) or [(cells.TEXT, from_strings([str(value)])[0])]:
            if not compared.all():
                with suppress(pa.ArrowInvalid):  # a cell is out of this type's range
                    result = compute(COMPARISONS[comparison], cells.parsed(text, kind, self._notation), typed)
                    met |= to_numpy(result) & ~compared
                    compared |= to_numpy(result.is_valid())
        return met, compared

    def _sorts_as_text(self, text: Any, date: str) -> np.ndarray:
        """Return the cells whose order against a date that is not ISO's is the same as text and as times."""
        for form in _YEAR_FIRST:
            if re.fullmatch(form, date):
                return matches(text, form)
        raise self._heading.error(
            f"where= (--where) needs a date such as 2024-01-31, not {quoted(date)}. {TIME_ADVICE}"
        )

    def _read_by_expression(self) -> dict[int, Any]:
        """Find the columns by leaving each out in turn, since an expression does not list them."""
        named = tested_columns([self._expression], self._heading)
        types = {i: self._sampled_type(i) for i in named}
        empty = {i: decoded(pa.nulls(0, kind)) for i, kind in types.items()}
        with self._explained():
            self._evaluate(empty, 0)
        for column in named:
            with suppress(pa.ArrowException):
                self._evaluate({i: array for i, array in empty.items() if i != column}, 0)
                del types[column]
        return types

    def _sampled_type(self, column: int) -> Any:
        if self._times and (kind := self._times.sampled_type(column)):
            return kind
        if self._heading.types:
            return self._heading.types[column]
        values = self._heading.values(column)
        return (
            cells.best_type(cells.possible_types(from_strings(values), self._notation))
            if values
            else cells.TEXT
        )

    def _typed(self, column: Any, position: int, fail: Fail) -> Any:
        """Return cells of text in the type of the column's first rows. Integers may turn into floats."""
        kind = self._types[position]
        is_typed_as_text = bool(self._heading.types) and not pa.types.is_temporal(kind)
        if not is_text(column.type) or is_typed_as_text or kind == cells.TEXT:
            return column
        for wider in [kind, cells.FLOAT] if kind == cells.INTEGER else [kind]:
            typed = cells.parsed(column, wider, self._notation)
            if (row := first(cells.has_value(column) & to_numpy(typed.is_null()))) is None:
                return typed
        raise fail(
            row or 0,
            f"where= took {quoted(self._heading.names[position])} for {kind} by its first rows, and "
            f"{quoted(column[row].as_py())} is none. Give the condition as (column, operator, value).",
        )

    def _evaluate(self, columns: dict[int, Any], count: int) -> np.ndarray:
        """Return the rows for which the expression is true."""
        names = [self._heading.names[i] for i in columns]
        table = pa.table([*columns.values(), to_arrow(np.arange(count))], [*names, _ROW])
        return to_numpy(table.filter(self._expression)[_ROW].combine_chunks())


def _refuse_unread(text: Any, unread: np.ndarray, comparison: str, value: Any, fail: Fail) -> None:
    """Raise for a cell that is not of the value's kind, if it has to be ordered or may be an equal time."""
    is_time = any(pa.types.is_timestamp(kind) for kind, _ in _typed_forms(value))
    if comparison != "==":
        doubtful = cells.has_value(text)
    elif is_time:
        doubtful = matches(text, OTHER_DATE)
    else:
        return
    if (row := first(unread & doubtful)) is not None:
        verb = "compare" if comparison == "==" else "order"
        advice = f". {TIME_ADVICE}" if is_time or _is_other_date(value) else ""
        raise fail(row, f"where= (--where) cannot {verb} {quoted(text[row].as_py())} and {value}{advice}")


def _is_present(column: Any, values: Sequence[Any]) -> np.ndarray:
    """Return which cells are no nulls. As in a graph, NaN is one, and so is NA beside numbers or times."""
    present = to_numpy(column.is_valid())
    if pa.types.is_floating(column.type):
        return present & ~np.isnan(to_numpy(column, copy=False))
    if is_text(column.type) and any(map(_typed_forms, values)):
        return present & ~matches(column, f"{cells.NULL_WORDS}|(?i:nan)")
    return present


def _arrow_can_test(comparison: str, values: Sequence[Any], kind: Any) -> bool:
    """Whether Arrow's own comparison on a column of this type keeps every row that `RowFilter` would."""
    if comparison == "!=" or not values or pa.types.is_string_view(kind):
        return False
    if is_text(kind):  # its cells may spell numbers or times
        return comparison == "==" and all(map(_is_word, values))
    return not any(_never_equal(value, kind) for value in values)


def _typed_forms(value: Any) -> list[tuple[Any, Any]]:
    """Return the types in which to compare cells of text with a value, each with the value. Text has none."""
    return _forms_of(str(value))


@functools.lru_cache(_KNOWN_VALUES)
def _forms_of(value: str) -> list[tuple[Any, Any]]:
    text = from_strings([value])
    plain = Notation()
    possible = cells.possible_types(text, plain)
    if cells.TEXT in possible or not possible or value.lower() == "nan":
        return []
    own = cells.parsed(text, cells.best_type(possible), plain)
    if own.type in (cells.INTEGER, cells.FLOAT):
        exact = [(cells.INTEGER, own[0])] if own.type == cells.INTEGER else []
        return [*exact, (cells.FLOAT, own.cast(cells.FLOAT, safe=False)[0])]
    own = own.cast(_TIMES[0]) if own.type == pa.date32() else own
    return [(kind, own.cast(pa.timestamp(own.type.unit, kind.tz))[0]) for kind in _TIMES]


def _is_integer(value: Any) -> bool:
    return bool(re.fullmatch(r"[+-]?[0-9]+", str(value)))


def _is_other_date(value: Any) -> bool:
    return bool(re.fullmatch(OTHER_DATE, str(value)))


def _is_word(value: Any) -> bool:
    """Whether a value is equal to no text but itself."""
    return isinstance(value, str) and not _typed_forms(value) and not _is_boolean(value)


def _is_boolean(value: Any) -> bool:
    """Whether a value is true or false, which each program writes in a case of its own."""
    return str(value).lower() in ("true", "false")


def _never_equal(value: Any, kind: Any) -> bool:
    """Whether a word meets integers, as it may in a folder's column, which other folders fill with words."""
    return pa.types.is_integer(kind) and isinstance(value, str) and not is_number(value)


def _moment(value: Any, zone: str | None) -> Any:
    """Return a date or a time as a timestamp in a column's zone."""
    forms = _typed_forms(value)
    if not forms or not pa.types.is_timestamp(forms[0][0]):
        raise pa.ArrowInvalid(f"{quoted(value)} is no date such as 2024-01-31")
    _, moment = forms[0]
    has_zone = pa.timestamp("ns", "UTC") in cells.possible_types(from_strings([str(value)]), Notation())
    if zone and not has_zone:  # a time without a zone is in the column's
        return compute("assume_timezone", moment, timezone=zone)
    return moment.cast(pa.timestamp(moment.type.unit, zone))


def comparable_scalar(value: Any, kind: Any) -> Any:
    """Return a value as a scalar that compares with a typed column as its owner expects."""
    types = pa.types
    text = from_strings([str(value)])
    if types.is_timestamp(kind) or types.is_date(kind):
        return _moment(value, getattr(kind, "tz", None))
    if types.is_integer(kind) or types.is_decimal(kind):
        with suppress(pa.ArrowInvalid):
            return text.cast(kind)[0]
        return text.cast(pa.float64())[0]
    if types.is_time(kind) and isinstance(value, str):
        return from_strings([f"1970-01-01 {value}"]).cast(pa.timestamp("ns")).cast(kind)[0]
    if types.is_floating(kind) and _is_integer(value) and cells.float_changes(int(value)):
        raise pa.ArrowInvalid(f"{value} is compared with floats, and float64 would change it")
    if is_text(kind) or types.is_floating(kind) or types.is_boolean(kind):
        return text.cast(kind)[0]
    return pa.scalar(value)
