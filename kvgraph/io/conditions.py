"""`where=`: the conditions that a row must meet, as the caller writes them."""

from __future__ import annotations

import re
import sys
import zlib
from collections.abc import Iterable
from typing import Any, NamedTuple

from kvgraph.arrays.strings import quoted
from kvgraph.errors import InputError

#: Each operator, with Arrow's function for it.
COMPARISONS = {
    "==": "equal", "!=": "not_equal", "<": "less", "<=": "less_equal", ">": "greater", ">=": "greater_equal",
}  # fmt: skip
_OPERATORS = (*COMPARISONS, "=", "in", "not in")
_WRITTEN = re.compile(r"(?s)(.+?)(==|!=|<=|>=|=|<|>)(.*)")
#: The key in a graph's details for the conditions that it was read with, each as `spelled` gives it.
WHERE = "where"
#: The characters of a condition that the details show.
_SPELLED_LENGTH = 100


class Condition(NamedTuple):
    """A row meets it if `cell operator value` holds for any of the values. For != it must hold for all."""

    column: str | int
    operator: str
    values: tuple[Any, ...]


def is_expression(given: Any) -> bool:
    return "pyarrow._compute" in sys.modules and isinstance(given, sys.modules["pyarrow._compute"].Expression)


def parse_conditions(given: Any) -> tuple[Any, ...]:
    """Return each `Condition` or PyArrow expression in the setting `where`.

    >>> list(map(tuple, parse_conditions(["time >= 2024", ("type", "in", ["a", "b"])])))
    [('time', '>=', ('2024',)), ('type', '==', ('a', 'b'))]
    """
    if given is None:
        return ()
    several = isinstance(given, list | tuple) and not _is_triple(given) and not isinstance(given, Condition)
    return tuple(map(_condition, given if several else [given]))


def spelled(condition: Any) -> str:
    """Return a condition as a short text. A checksum stands for the end of a long one."""
    if isinstance(condition, Condition):
        text = f"{condition.column}{condition.operator}{'|'.join(sorted(map(str, condition.values)))}"
    else:
        text = str(condition)
    if len(text) <= _SPELLED_LENGTH:
        return text
    return f"{text[:_SPELLED_LENGTH]}... {zlib.crc32(ascii(text).encode()):08x}"


def _is_triple(given: Any) -> bool:
    triple = isinstance(given, list | tuple) and len(given) == 3 and isinstance(given[0], str | int)
    return triple and isinstance(given[1], str) and given[1] in _OPERATORS


def _condition(given: Any) -> Any:
    if is_expression(given) or isinstance(given, Condition):
        return given
    if isinstance(given, str) and (written := _WRITTEN.fullmatch(given)):
        given = [part.strip() for part in written.groups()]
    if not _is_triple(given):
        raise InputError(
            f"{quoted(given)} is no condition for where= (--where). Write one as type=KNOWS or "
            "time>=2024-01-01, as a PyArrow expression, or as (column, operator, value) with one of "
            f"{', '.join(_OPERATORS)}."
        )
    column, operator, value = given
    listed = isinstance(value, Iterable) and not isinstance(value, str | bytes)
    if listed != operator.endswith("in") or value is None:
        wanted = "a list of values" if operator.endswith("in") else "one value"
        raise InputError(f"where= needs {wanted} after {operator!r}, not {quoted(value)}")
    operator = {"=": "==", "in": "==", "not in": "!="}.get(operator, operator)
    return Condition(column, operator, tuple(value) if listed else (value,))
