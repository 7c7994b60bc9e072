"""The rules for ids, whether they come as text, as Arrow columns or as Python objects.

`wanted` is the setting `ids`: "integer", "text" or None.
"""

from __future__ import annotations

import re
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa

from kvgraph.arrays.arrow import is_text, to_numpy
from kvgraph.arrays.cells import INTEGER, MAX_EXACT, Notation, parsed
from kvgraph.arrays.strings import as_text, byte_lengths, compute, first, from_strings, matches, quoted
from kvgraph.errors import InputError

#: The longest id, as UTF-8.
MAX_ID_BYTES = 1 << 16
#: A number with either decimal mark.
NUMBER = r"[+-]?(?:[0-9]+[.,]?[0-9]*|[.,][0-9]+)(?:[eE][+-]?[0-9]+)?"
FLOAT_ADVICE = 'Say how to read them with ids="integer" or ids="text" (--ids).'
DROP_ADVICE = "drop_missing=True (--drop-missing) skips such rows."
is_number = re.compile(NUMBER).fullmatch
#: A number whose exponent has at most three digits, so that `Decimal` is quick with it.
_SMALL_NUMBER = re.compile(NUMBER.replace("[+-]?[0-9]+)?", "[+-]?[0-9]{1,3})?"))

#: Makes the error for a row of the batch at hand, naming its place in the input.
Fail = Callable[[int, str], InputError]


def check_lengths(ids: Any, fail: Fail) -> None:
    """Refuse an overlong id in an Arrow string array."""
    if ids.nbytes > MAX_ID_BYTES:
        lengths = byte_lengths(ids)
        if (row := first(lengths > MAX_ID_BYTES)) is not None:
            raise fail(row, f"an id of {lengths[row]:,} bytes is longer than the limit of {MAX_ID_BYTES:,}")


def to_integers(ids: Any, fail: Fail) -> np.ndarray:
    """Read strings such as 7, 007, 7.0 and 7e0 as int64, exactly."""
    if matches(ids, r"-?[0-9]{1,18}|-?[0-9]{1,15}\.0*").all():
        digits = compute("replace_substring_regex", ids, pattern=r"\.0*$", replacement="")
        return to_numpy(compute("cast", digits, pa.int64()), copy=False)
    values = np.empty(len(ids), np.int64)
    for row, text in enumerate(ids.to_pylist()):
        number = Decimal(text.replace(",", ".")) if len(text) < 64 and _SMALL_NUMBER.fullmatch(text) else None
        if number is None or number != number.to_integral_value() or not -(2**63) <= number < 2**63:
            raise fail(row, f"the id {text[:60]!r} is not a 64-bit integer")
        if abs(number) > MAX_EXACT and not text.lstrip("+-").isdigit():
            raise fail(row, f"the id {text!r} was written as a float, which has lost its last digits")
        values[row] = int(number)
    return values


def written_ids(names: Sequence[str]) -> Any:
    """Return ids from a text file as an Arrow array: of int64, if every one is a plain decimal."""
    text = from_strings(names)
    with suppress(pa.ArrowInvalid):  # past 64 bits
        integers = parsed(text, INTEGER, Notation())
        if not integers.null_count:
            return integers
    return text


def is_missing(column: Any) -> np.ndarray:
    """Return which items of an Arrow array are null or NaN."""
    return to_numpy(compute("is_null", column, nan_is_null=True))


def id_array(column: Any, name: str, wanted: str | None, fail: Fail, advice: str = "") -> Any:
    """Return an Arrow column as ids. Integers keep their type. `advice` is for one that is missing."""
    kind = column.type
    may_lack_ids = column.null_count or pa.types.is_floating(kind)
    if may_lack_ids and (row := first(is_missing(column))) is not None:
        raise fail(row, f"an id is missing: {name!r} is null{advice}")
    if wanted != "text":
        if pa.types.is_integer(kind):
            return to_numpy(column, copy=False)
        if pa.types.is_decimal(kind) and kind.scale == 0:
            return to_integers(as_text(column), fail)
        if pa.types.is_floating(kind) and len(column):
            return _float_ids(to_numpy(column, copy=False), name, wanted, fail)
    if getattr(kind, "extension_name", None) == "arrow.uuid":
        column = from_strings([str(uuid.UUID(bytes=value)) for value in column.storage.to_pylist()])
    elif not is_text(kind):
        if not len(column):
            return np.empty(0, np.int64)
        column = _converted_to_text(column, name, wanted, fail)
    return _text_ids(column, wanted, fail)


def _float_ids(values: np.ndarray, name: str, wanted: str | None, fail: Fail) -> np.ndarray:
    """Return floats as int64, if integers are wanted and each float is one exactly."""
    if wanted is None:
        raise fail(0, f"the ids in {name!r} are floats. {FLOAT_ADVICE}")
    largest_exact = 2.0 ** (np.finfo(values.dtype).nmant + 1)
    if (row := first((values != np.floor(values)) | (np.abs(values) > largest_exact))) is not None:
        raise fail(row, f"the id {values[row]} is not an exact integer")
    return values.astype(np.int64)


def _converted_to_text(column: Any, name: str, wanted: str | None, fail: Fail) -> Any:
    kind = column.type
    if wanted != "text" or pa.types.is_nested(kind):
        raise fail(0, f'ids are integers or text, and {name!r} is {kind}; ids="text" converts simple types')
    return as_text(column)


def _text_ids(text: Any, wanted: str | None, fail: Fail) -> Any:
    check_lengths(text, fail)
    return to_integers(text, fail) if wanted == "integer" else text


def python_ids(values: Sequence[Any], wanted: str | None, fail: Fail, *, mixed: bool = False) -> Any:
    """Return integers as int64 and strings as Arrow strings. Only if `mixed` is 7 the same id as "7"."""
    kinds = {_kind(kind) for kind in set(map(type, values))}
    if wanted != "text" and kinds <= {int}:
        try:
            return np.array([int(value) for value in values], np.int64)
        except OverflowError:
            if not mixed:
                row = next(row for row, value in enumerate(values) if not -(2**63) <= value < 2**63)
                raise fail(row, f'the id {values[row]} is past 64 bits; pass ids="text"') from None
    if wanted is None:
        allowed = {int, str} if mixed else {_kind(type(values[0]))} & {int, str}
        if not kinds <= allowed:
            row = next(row for row, value in enumerate(values) if _kind(type(value)) not in allowed)
            raise fail(
                row,
                f"ids must be all integers or all strings, and one is {quoted(values[row])}. {FLOAT_ADVICE}",
            )
    if type(None) in kinds:
        raise fail([value is None for value in values].index(True), "an id is missing")
    return _text_ids(from_strings(list(map(str, values))), wanted, fail)


def _kind(kind: type) -> type:
    if issubclass(kind, int | np.integer) and kind is not bool:
        return int
    return str if issubclass(kind, str) else kind
