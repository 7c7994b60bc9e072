"""Text, dates, times and booleans with nulls as edge attributes.

Every column of edges is a NumPy array of fixed size, so that one shuffle and one saved form serve all. Text
is UTF-8 with a closing byte, padded with zeros to the column's longest; all zeros is a null. Dates and times
are NumPy's, with NaT for a null. What NumPy cannot say of those is noted in the graph's details.
A boolean that may be null is a record of two flags, and again all zeros is a null.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa

from kvgraph.arrays.arrow import is_text, packed, text_to_ragged, to_arrow, to_numpy
from kvgraph.arrays.strings import compute, from_bytes
from kvgraph.errors import InputError

#: The longest value of a text attribute. Every edge takes as much room as the longest one.
MAX_TEXT_BYTES = 1 << 12
#: The key in a graph's details for each attribute's time zone, or TIME_OF_DAY.
CLOCKS = "clocks"
TIME_OF_DAY = "time of day"
#: The type of an attribute that was read with nulls among its booleans.
NULLABLE_BOOLEAN = np.dtype([("is_true", bool), ("is_false", bool)])
#: The byte after each text, which tells an empty text from a null.
_CLOSING = 1


def long_text(name: str, size: int) -> str:
    """Return the cause for refusing an attribute's longest value."""
    return f"a value of {name!r} has {size:,} bytes, and an edge attribute's limit is {MAX_TEXT_BYTES:,}"


def storage_type(kind: Any, name: str) -> np.dtype[Any]:
    """Return the dtype that holds an Arrow type. That of text has no length yet."""
    types = pa.types
    if is_text(kind):
        return np.dtype("S")
    if types.is_date(kind):
        return np.dtype("M8[D]")
    if types.is_timestamp(kind) or types.is_time(kind) or types.is_duration(kind):
        return np.dtype(f"{'M' if types.is_timestamp(kind) else 'm'}8[{kind.unit}]")
    if types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind):
        return to_numpy(pa.nulls(0, kind)).dtype
    raise InputError(f"an edge attribute holds numbers, text, dates or times, and {name!r} is {kind}")


def clock_of(kind: Any) -> str | None:
    """Return what has to be noted of an Arrow type."""
    return TIME_OF_DAY if pa.types.is_time(kind) else getattr(kind, "tz", None)


def to_stored(array: Any, dtype: np.dtype[Any]) -> np.ndarray:
    """Return an Arrow array as a column of edges."""
    if array.null_count == len(array):
        return blank(len(array), dtype, np.nan)
    if dtype.kind == "S":
        return _padded_text(array, dtype)
    if dtype.kind in "mM":
        return _times(array).astype(dtype)
    if dtype == NULLABLE_BOOLEAN:
        return packed({"is_true": to_numpy(array, fill=False), "is_false": ~to_numpy(array, fill=True)})
    return to_numpy(compute("cast", array, pa.from_numpy_dtype(dtype)))


def _padded_text(array: Any, dtype: np.dtype[Any]) -> np.ndarray:
    text = text_to_ragged(compute("cast", array, pa.large_string()))
    lengths = np.diff(text.offsets)
    rows = np.zeros((len(array), dtype.itemsize), np.uint8)
    rows[np.arange(dtype.itemsize) < lengths[:, None]] = text.used
    rows[np.arange(len(rows)), lengths] = _CLOSING
    rows[to_numpy(array.is_null())] = 0
    return rows.view(dtype)[:, 0]


def _times(array: Any) -> np.ndarray:
    """Return Arrow's dates, times or durations as NumPy's, in the same unit."""
    if pa.types.is_date64(array.type):
        array = compute("cast", array, pa.date32())
    ticks = array.view(pa.int32() if array.type.bit_width == 32 else pa.int64())
    not_a_time = np.iinfo(np.int64).min
    return to_numpy(compute("cast", ticks, pa.int64()), not_a_time).view(storage_type(array.type, ""))


def blank(count: int, dtype: np.dtype[Any], number: float = 0) -> np.ndarray:
    """Return a column of nulls, or for floats of this number."""
    if dtype.kind in "mMf":
        return np.full(count, number if dtype.kind == "f" else "NaT", dtype)
    return np.zeros(count, dtype)


def stored_to_arrow(column: np.ndarray, clock: str | None = None) -> Any:
    """Return a column of edges as an Arrow array."""
    if column.dtype.kind == "S":
        lengths = np.strings.str_len(column) - 1  # without the closing byte, so -1 for a null
        rows = np.ascontiguousarray(column)[:, None].view(np.uint8)
        offsets = np.concatenate([[0], np.cumsum(lengths.clip(0))], dtype=np.int32)
        return from_bytes(offsets, rows[np.arange(column.itemsize) < lengths[:, None]], lengths >= 0)
    if column.dtype == NULLABLE_BOOLEAN and column.ndim == 1:
        return to_arrow(column["is_true"], valid=column["is_true"] | column["is_false"])
    if column.dtype.kind not in "mM" or column.ndim > 1:
        return to_arrow(column)
    unit = np.datetime_data(column.dtype)[0]
    if column.dtype.kind == "M":
        kind = pa.date32() if unit == "D" else pa.timestamp(unit, clock)
    elif clock == TIME_OF_DAY:
        kind = pa.time32(unit) if unit in ("s", "ms") else pa.time64(unit)
    else:
        kind = pa.duration(unit)
    return to_arrow(column.view(np.int64).astype(f"i{kind.bit_width // 8}"), ~np.isnat(column)).view(kind)


def refuse_null_booleans(name: str, dtype: np.dtype[Any]) -> None:
    """Raise if an attribute of this type has to be filled before anything computes with it."""
    if dtype == NULLABLE_BOOLEAN:
        raise InputError(
            f"the edge attribute {name!r} was read with nulls among its booleans, and a null is neither true "
            "nor false. Fill in the nulls first, with "
            f"kg.map_edges(graph, {{{name!r}: lambda e: e.attribute({name!r}, fill=False)}})."
        )


def readable(name: str, column: np.ndarray) -> np.ndarray:
    """Return an attribute of some edges for a user's Python code, which gets text as strings and None."""
    refuse_null_booleans(name, column.dtype)
    return to_numpy(stored_to_arrow(column)) if column.dtype.kind == "S" else column


def with_clocks(details: dict[str, Any], clocks: dict[str, str | None]) -> dict[str, Any]:
    """Return a graph's details with these attributes' clocks changed."""
    noted = {name: clock for name, clock in (details.get(CLOCKS, {}) | clocks).items() if clock}
    changed = {key: value for key, value in details.items() if key != CLOCKS}
    if noted:
        changed[CLOCKS] = noted
    return changed
