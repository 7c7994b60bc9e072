"""The arrays that a function of many rows gets. They are NumPy's, without its silent wrong answers.

Narrow integers come as int64, and int64 arithmetic that overflows is an error. Times with a zone are held in
UTC and know their zone, so that a time without one is read in it, as `where=` reads it.
"""

from __future__ import annotations

import datetime
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from kvgraph.arrays.arrow import to_numpy
from kvgraph.arrays.calculations import accumulated, elementwise
from kvgraph.arrays.cells import MAX_EXACT, float_changes
from kvgraph.arrays.strings import compute
from kvgraph.arrays.time_dtypes import ARROW_UNITS, CALENDAR_UNITS
from kvgraph.compiler.arrays import OVERFLOWING
from kvgraph.compiler.reductions import ACCUMULATING
from kvgraph.compiler.ticks import COMPARING
from kvgraph.graph.edge_types import stored_to_arrow
from kvgraph.io.filters import comparable_scalar

#: The ufuncs whose operands must be in one unit.
_SAME_UNIT = COMPARING | {np.add, np.subtract, np.minimum, np.maximum, np.fmin, np.fmax}
#: The functions that add up or multiply many items, whose result may not fit in an int64.
_TOTALS = {*ACCUMULATING, np.sum, np.dot, np.inner, np.einsum, np.matmul, np.vecdot}


def wide_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Return a type with int64 in place of its narrow integers, in records and vectors too."""
    if dtype.names:
        return np.dtype([(name, wide_type(dtype[name])) for name in dtype.names])
    if dtype.shape:
        return np.dtype((wide_type(dtype.base), dtype.shape))
    if dtype.kind in "iu" and dtype.itemsize < 8:
        return np.dtype(np.int64)
    return dtype


def row_array(column: np.ndarray, zone: str | None) -> np.ndarray:
    """Return a column as a function gets it: widened and read-only."""
    wide = column.astype(wide_type(column.dtype), copy=False)
    array: np.ndarray = _wrapped(wide, zone)
    array.flags.writeable = False
    return array


class RowArray(np.ndarray[Any, Any]):
    """A column, or whatever NumPy has computed from one."""

    #: Above that of pandas' Timestamp, which would otherwise take over a comparison and not see the zone.
    __array_priority__ = 101
    #: The time zone, if the items are times that have one.
    zone: str | None = None

    def __array_finalize__(self, source: Any) -> None:
        if self.dtype.kind == "M":
            self.zone = getattr(source, "zone", None)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        zone = _zone_among(inputs)
        operands = _plain(inputs, zone)
        if ufunc in _SAME_UNIT and method == "__call__":
            _check_units(ufunc, operands)
            operands = _beside_times(operands, zone)
        if ufunc in COMPARING:
            _check_thresholds(operands)
        plain_options = {name: _plain(option, None) for name, option in options.items()}
        is_total = method in ("reduce", "accumulate") and ufunc in (np.add, np.multiply)
        if is_total or ufunc in _TOTALS:
            result = accumulated(getattr(ufunc, method), operands, plain_options)
        elif method == "__call__":
            result = elementwise(ufunc, operands, **plain_options)
        else:
            result = getattr(ufunc, method)(*operands, **plain_options)
        if ufunc in OVERFLOWING:
            _check_signs(operands, result)
        return _wrapped(result, zone)

    def __array_function__(self, function: Any, kinds: Any, args: Any, kwargs: Any) -> Any:
        def call(*operands: Any, **options: Any) -> Any:
            return super(RowArray, self).__array_function__(function, kinds, operands, options)

        zone = _zone_among([*args, *kwargs.values()])
        operands = _plain(args, zone)
        options = {name: _plain(option, zone) for name, option in kwargs.items()}
        if function in _TOTALS:
            return _wrapped(accumulated(call, operands, options), zone)
        return _wrapped(call(*operands, **options), zone)

    def __setitem__(self, index: Any, value: Any) -> None:
        super().__setitem__(index, _plain(value, self.zone))

    def astype(self, dtype: Any, *args: Any, **kwargs: Any) -> Any:
        """Convert as NumPy does. The day, week, month or year of a time with a zone is the local one."""
        dtype = np.dtype(dtype)
        if self.zone and dtype.kind == "M" and np.datetime_data(dtype)[0] in CALENDAR_UNITS:
            local = compute("local_timestamp", arrow_times(self, self.zone))
            return _wrapped(to_numpy(local).reshape(self.shape).astype(dtype), None)
        return super().astype(dtype, *args, **kwargs)


def arrow_times(times: np.ndarray, zone: str | None) -> Any:
    """Return NumPy's times as a flat array of Arrow timestamps. With a zone, `times` are in UTC."""
    flat = np.asarray(times).reshape(-1)
    if np.datetime_data(flat.dtype)[0] not in ARROW_UNITS:
        flat = flat.astype("M8[s]")
    return stored_to_arrow(flat, zone)


def _wrapped(result: Any, zone: str | None) -> Any:
    """Return NumPy's own arrays as `RowArray`, with times in the zone, and anything else as it is."""
    if type(result) is tuple:
        return tuple(_wrapped(each, zone) for each in result)
    if zone and isinstance(result, np.datetime64):
        result = np.asarray(result)
    if type(result) is not np.ndarray:
        return result
    array = result.view(RowArray)
    if array.dtype.kind == "M":
        array.zone = zone
    return array


def _leaves(operands: Any) -> Iterator[Any]:
    for operand in operands:
        if type(operand) in (list, tuple):
            yield from _leaves(operand)
        else:
            yield operand


def _zone_among(operands: Any) -> str | None:
    zones = (each.zone for each in _leaves(operands) if isinstance(each, RowArray) and each.zone)
    return next(zones, None)


def _kind(operand: Any) -> str:
    """Return NumPy's letter for an array's or a number's type, and "O" for anything else."""
    if isinstance(operand, np.ndarray | np.generic):
        return str(operand.dtype.kind)
    if isinstance(operand, int):
        return "i"
    return "f" if isinstance(operand, float) else "O"


def _plain(operand: Any, zone: str | None) -> Any:
    """Return operands as NumPy's own arrays. Times without a zone go from `zone`, if there is one, to UTC."""
    if type(operand) in (list, tuple):
        return type(operand)(_plain(each, zone) for each in operand)
    if isinstance(operand, datetime.timedelta):
        return getattr(operand, "asm8", np.timedelta64(operand))  # pandas' have nanoseconds
    if zone and isinstance(operand, datetime.date):
        return _written_time(operand, zone)
    if zone and _kind(operand) == "M" and not getattr(operand, "zone", None):
        zoned = compute("assume_timezone", arrow_times(operand, None), timezone=zone)
        return to_numpy(zoned).reshape(operand.shape)
    return operand.view(np.ndarray) if isinstance(operand, RowArray) else operand


def _written_time(value: str | datetime.date, zone: str | None) -> np.datetime64:
    """Return text or a Python date as the time that `where=` takes it for, beside a column in this zone."""
    moment = comparable_scalar(value, pa.timestamp("us", zone))
    return np.datetime64(moment.value, moment.type.unit)


def _beside_times(operands: tuple[Any, ...], zone: str | None) -> tuple[Any, ...]:
    """Return the operands, with text and Python's dates as times if one of them is a time."""
    if "M" not in map(_kind, operands):
        return operands
    return tuple(
        _written_time(each, zone) if isinstance(each, str | datetime.date) else each for each in operands
    )


def _check_units(ufunc: Any, operands: tuple[Any, ...]) -> None:
    """Refuse a number beside a time or a duration. NumPy would take it in whatever unit the column has."""
    times = [each for each in operands if _kind(each) in "mM"]
    numbers = [each for each in operands if _kind(each) in "iuf"]
    if not (times and numbers):
        return
    if _kind(times[0]) == "M" and ufunc not in (np.add, np.subtract):
        raise TypeError(
            'a time cannot be compared with a number: write a time such as np.datetime64("2024-02-01")'
        )
    counts_days = np.datetime_data(times[0].dtype)[0] == "D"  # dates have no other unit
    is_zero = np.ndim(numbers[0]) == 0 and numbers[0] == 0
    if not (counts_days or is_zero):
        raise TypeError(
            'a number has no unit, so it is no duration: write one such as np.timedelta64(1, "h")'
        )


def _check_thresholds(operands: tuple[Any, ...]) -> None:
    """Refuse an integer that NumPy would round in order to compare it with floats."""
    if "f" in map(_kind, operands):
        for number in filter(float_changes, operands):
            raise ValueError(f"{number} is compared with floats, and float64 would change it")


def _check_signs(operands: tuple[Any, ...], result: Any) -> None:
    """Refuse to lose digits where NumPy has taken a uint64 and a signed integer together as floats."""
    if _kind(result) != "f" or set(map(_kind, operands)) != {"i", "u"}:
        return
    if any(np.any(np.abs(each) >= MAX_EXACT) for each in (result, *operands)):
        raise OverflowError(
            "uint64 and signed integers together make float64, which would lose digits: "
            "convert one of them with .astype"
        )
