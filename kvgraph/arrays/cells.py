"""Cells of text as numbers, dates and times: which types can hold them, and their values in one of those."""

from __future__ import annotations

import re
import sys
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from kvgraph.arrays.strings import compute, matches, only, replaced

#: How R, SQL dumps, pandas and spreadsheets write a null. Among text, each is a word like any other.
NULL_WORDS = r"NA|N/A|n/a|#N/A|<NA>|NULL|null|\\N|None"
#: Up to here a float64 holds every integer.
MAX_EXACT = 1 << 53
INTEGER = pa.int64()
FLOAT = pa.float64()
TEXT = pa.string()

_DATE = "[0-9]{4}-[0-9]{2}-[0-9]{2}"
_CLOCK = r"[T ][0-9]{2}:[0-9]{2}(:[0-9]{2}(\.[0-9]{1,9})?)?"
_ZONE = "(Z| UTC|[+-][0-9]{2}(:?[0-9]{2})?)"
#: A column gets the first type that holds all its cells, or else stays text.
_PATTERNS = {
    INTEGER: "0|-?[1-9][0-9]{0,18}",
    FLOAT: r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?|(?i:nan|[+-]?inf(inity)?)",
    pa.date32(): _DATE,
    **{pa.timestamp(unit): f"{_DATE}({_CLOCK})?" for unit in ("us", "ns")},
    **{pa.timestamp(unit, "UTC"): _DATE + _CLOCK + _ZONE for unit in ("us", "ns")},
}
#: Digits that a float would not give back as they are, such as 007, a telephone number or a 64-bit key.
_CODE = r"\+[0-9]+|-?(0[0-9]+|9[0-9]{15}|[0-9]{17,})"
_LEAST_CODE = 9 * 10**15
#: What cells without a value allow. If all are empty they are numbers, and if some are null words, text.
_ONLY_WORDS = frozenset([*_PATTERNS, TEXT])
ANY_TYPE = _ONLY_WORDS | {pa.null()}


class Notation(NamedTuple):
    """How numbers are written."""

    decimal: str = "."
    #: Whether the other mark may group thousands.
    grouped: bool = False

    @property
    def other_mark(self) -> str:
        return "," if self.decimal == "." else "."

    def plain(self, text: Any) -> Any:
        """Return cells with their numbers as Python writes them. What was no number does not become one."""
        if self.grouped:
            other = re.escape(self.other_mark)
            decimal = re.escape(self.decimal)
            groups = rf"^[+-]?[1-9][0-9]{{0,2}}({other}[0-9]{{3}})+({decimal}[0-9]*)?$"
            if (bare := replaced(text, self.other_mark, "")) is not text:
                text = compute("if_else", compute("match_substring_regex", text, pattern=groups), bare, text)
        return text if self.decimal == "." else replaced(replaced(text, ".", "!"), ",", ".")


class Untyped(NamedTuple):
    """Some cells of a column, whose type is settled when all of its cells have been seen."""

    #: Arrow strings, int64 if each is a plain decimal, or times if a format has read them.
    #: An empty cell is null.
    cells: Any
    #: The types that can hold them.
    types: frozenset[Any]
    notation: Notation


def float_changes(value: Any) -> bool:
    """Whether a value is an integer that no float64 equals."""
    if not isinstance(value, int | np.integer):
        return False
    whole = int(value)
    return abs(whole) > sys.float_info.max or float(whole) != whole


def has_value(text: Any) -> np.ndarray:
    """Return which cells are neither null, nor empty, nor a word for null."""
    return matches(text, "(?s).+") & ~matches(text, NULL_WORDS)


def parsed(text: Any, kind: Any, notation: Notation) -> Any:
    """Return cells in a type, with nulls for those that are not of its form.

    Raises:
        pyarrow.ArrowInvalid: A cell has the form but is out of range, as February 30 is.
    """
    if kind == TEXT:
        return text
    text = notation.plain(text) if kind == FLOAT else text
    text = only(text, matches(text, _PATTERNS[kind]))
    if getattr(kind, "tz", None):
        text = replaced(text, " UTC", "Z")
    return compute("cast", text, kind)


def possible_types(text: Any, notation: Notation) -> frozenset[Any]:
    """Return the types that hold every cell that has a value."""
    present = has_value(text)
    if not present.any():
        return _ONLY_WORDS if matches(text, NULL_WORDS).any() else ANY_TYPE
    values = compute("drop_null", only(text, present))

    def holds(kind: Any, cells: Any) -> bool:
        try:
            return not parsed(cells, kind, notation).null_count
        except pa.ArrowInvalid:
            return False

    types = {kind for kind in _PATTERNS if holds(kind, values[:1]) and holds(kind, values)}
    return frozenset(types - {FLOAT} if FLOAT in types and matches(values, _CODE).any() else types)


def as_times_or_text(text: Any) -> Untyped:
    """Return cells that are typed as text, to be times if their whole column is in ISO 8601."""
    notation = Notation()
    return Untyped(text, possible_types(text, notation) - {INTEGER, FLOAT, pa.null()}, notation)


def integer_types(values: np.ndarray) -> frozenset[Any]:
    """Return `possible_types` for cells that are all plain decimals with these values."""
    if not len(values):
        return ANY_TYPE
    short = values.min() > -_LEAST_CODE and values.max() < _LEAST_CODE
    return frozenset([INTEGER, FLOAT] if short else [INTEGER])


def best_type(types: frozenset[Any]) -> Any:
    """Return the type for a column, out of those that all its parts allow."""
    if TEXT in types and pa.null() not in types:
        return TEXT
    return next((kind for kind in _PATTERNS if kind in types), TEXT)
