"""Python's values of Arrow's fixed-width types, to and from what `struct` packs.

PyArrow's own conversions would import pandas, and would round or cut some values without a word.
"""

from __future__ import annotations

import datetime as dt
import decimal
import reprlib
import struct
import uuid
import zoneinfo
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

#: The nanoseconds in each of Arrow's units of time. "D" is that of date32.
_NANOSECONDS = {"D": 86_400 * 10**9, "s": 10**9, "ms": 10**6, "us": 1000, "ns": 1}
_MICROSECOND = dt.timedelta(microseconds=1)
_EPOCH = dt.datetime(1970, 1, 1)
_UTC_EPOCH = _EPOCH.replace(tzinfo=dt.UTC)
#: `struct`'s codes for signed integers, by their bits.
_INTEGER_CODES = {8: "b", 16: "h", 32: "i", 64: "q"}
#: The same for floats.
_FLOAT_CODES = {16: "e", 32: "f", 64: "d"}
#: Arithmetic that never rounds a decimal.
_EXACT = decimal.Context(prec=decimal.MAX_PREC, Emax=decimal.MAX_EMAX, Emin=decimal.MIN_EMIN)
#: An interval's months, days and nanoseconds.
_INTERVAL = struct.Struct("<iiq")


class Conversion(NamedTuple):
    """How the values of one type are packed."""

    #: `struct`'s code.
    code: str
    #: Returns what `struct` packs for a Python value, or raises ValueError.
    dump: Callable[[Any], Any]
    #: Undoes `dump`. None if `struct` gives the value itself.
    load: Callable[[Any], Any] | None = None


def conversion(kind: Any) -> Conversion | None:
    """Return how to pack an Arrow type, or None if it is not of a fixed width."""
    types = pa.types
    if types.is_boolean(kind):
        return Conversion("?", _dump_bool)
    if types.is_integer(kind):
        code = _INTEGER_CODES[kind.bit_width]
        return Conversion(code if types.is_signed_integer(kind) else code.upper(), _dump_integer)
    if types.is_floating(kind):
        code = _FLOAT_CODES[kind.bit_width]
        return Conversion(code, partial(_dump_float, code))
    if types.is_decimal(kind):
        return Conversion(f"{kind.byte_width}s", partial(_dump_decimal, kind), partial(_load_decimal, kind))
    if types.is_fixed_size_binary(kind):
        return Conversion(f"{kind.byte_width}s", partial(_dump_sized_bytes, kind.byte_width))
    if isinstance(kind, pa.UuidType):
        return Conversion("16s", _dump_uuid, lambda data: uuid.UUID(bytes=data))
    if types.is_null(kind):
        return Conversion("0s", lambda value: require(value, type(None), "None"))
    if kind == pa.month_day_nano_interval():
        return Conversion("16s", _dump_interval, lambda data: pa.MonthDayNano(_INTERVAL.unpack(data)))
    return _time_conversion(kind)


def _time_conversion(kind: Any) -> Conversion | None:
    types = pa.types
    if types.is_timestamp(kind):
        zone = _zone(kind.tz)
        dump = partial(_dump_timestamp, kind.unit, zone)
        return Conversion("q", dump, partial(_load_timestamp, kind.unit, zone))
    if types.is_duration(kind):
        return Conversion("q", partial(_dump_duration, kind.unit), partial(_load_duration, kind.unit))
    if types.is_date(kind):
        unit = "D" if types.is_date32(kind) else "ms"
        return Conversion(
            _INTEGER_CODES[kind.bit_width], partial(_dump_date, unit), partial(_load_date, unit)
        )
    if types.is_time(kind):
        code = _INTEGER_CODES[kind.bit_width]
        return Conversion(code, partial(_dump_time, kind.unit), partial(_load_time, kind.unit))
    return None


def require(value: Any, classes: Any, wanted: str) -> None:
    """Raise ValueError unless a value is of one of some classes. `wanted` puts those into words."""
    if not isinstance(value, classes):
        raise ValueError(f"expected {wanted}, not the {type(value).__name__} {reprlib.repr(value)}")


def _would_change(value: Any) -> ValueError:
    return ValueError(f"{value} would change")


def _dump_bool(value: Any) -> Any:
    require(value, (bool, np.bool_), "a bool")
    return value


def _number(value: Any) -> int | float:
    """Return a number of Python or NumPy as Python's."""
    if isinstance(value, bool | np.timedelta64):
        raise ValueError(f"expected a number, not {value!r}")
    require(value, (int, float, np.integer, np.floating), "a number")
    return int(value) if isinstance(value, int | np.integer) else float(value)


def _dump_integer(value: Any) -> int:
    if type(value) is int:
        return value
    number = _number(value)
    if isinstance(number, float) and not number.is_integer():
        raise _would_change(value)
    return int(number)


def _dump_float(code: str, value: Any) -> float:
    """A float may be rounded to a narrower one, as in a NumPy type. An integer must stay exact."""
    if type(value) is float:
        return value
    number = _number(value)
    if isinstance(number, int) and struct.unpack(code, struct.pack(code, number))[0] != number:
        raise _would_change(value)
    return number


def _dump_decimal(kind: Any, value: Any) -> bytes:
    if not isinstance(value, decimal.Decimal):
        require(value, (int, np.integer), "a Decimal or an int")
        value = decimal.Decimal(_number(value))
    if not value.is_finite():
        raise _would_change(value)
    digits = value.scaleb(kind.scale, _EXACT)
    if digits.copy_abs() >= 10**kind.precision or digits != digits.to_integral_value():
        raise _would_change(value)
    return int(digits).to_bytes(kind.byte_width, "little", signed=True)


def _load_decimal(kind: Any, data: bytes) -> decimal.Decimal:
    return decimal.Decimal(int.from_bytes(data, "little", signed=True)).scaleb(-kind.scale, _EXACT)


def _dump_sized_bytes(size: int, value: Any) -> Any:
    require(value, (bytes, bytearray), "bytes")
    if len(value) != size:
        raise ValueError(f"expected {size} bytes, not {len(value)}")
    return value


def _dump_uuid(value: Any) -> Any:
    require(value, uuid.UUID, "a UUID")
    return value.bytes


def _dump_interval(value: Any) -> bytes:
    require(value, (tuple, list), "a tuple of months, days and nanoseconds")
    return _INTERVAL.pack(*value)


def _zone(name: str | None) -> dt.tzinfo | None:
    """Return the time zone that Arrow calls `name`."""
    if name is None:
        return None
    if name == "UTC":
        return dt.UTC
    if name.startswith(("+", "-")):
        return dt.datetime.strptime(name.ljust(5, "0"), "%z").tzinfo  # Arrow allows "+05" too
    try:
        return zoneinfo.ZoneInfo(name)
    except zoneinfo.ZoneInfoNotFoundError:
        raise ValueError(f"this machine does not know the time zone {name!r}") from None


def _ticks(span: Any, unit: str, value: Any) -> int:
    """Return a timedelta of Python or pandas as a whole number of units. `value` is for the error."""
    microseconds = (span.days * 86_400 + span.seconds) * 10**6 + span.microseconds
    ticks, rest = divmod(microseconds * 1000 + getattr(span, "nanoseconds", 0), _NANOSECONDS[unit])
    if rest:  # pandas' NaT leaves NaN
        raise _would_change(value)
    return int(ticks)


def _numpy_ticks(value: Any, unit: str) -> int:
    """Return a datetime64 or a timedelta64 as a whole number of units."""
    rescaled = value.astype(f"{value.dtype.kind}8[{unit}]")
    if rescaled.astype(value.dtype) != value:
        raise _would_change(value)
    return int(rescaled.astype(np.int64))


def _span(ticks: int, unit: str) -> dt.timedelta:
    """Return units as a timedelta. Raise OverflowError for nanoseconds, or if it would be too long."""
    if unit == "ns":
        raise OverflowError("Python's times have no nanoseconds")
    return _MICROSECOND * (ticks * _NANOSECONDS[unit] // 1000)


def _dump_timestamp(unit: str, zone: dt.tzinfo | None, value: Any) -> int:
    if isinstance(value, np.datetime64):
        return _numpy_ticks(value, unit)
    require(value, dt.datetime, "a datetime")
    if (value.utcoffset() is None) != (zone is None):
        raise ValueError(f"expected a datetime {'with' if zone else 'without'} a time zone, not {value}")
    return _ticks(value - (_UTC_EPOCH if zone else _EPOCH), unit, value)


def _load_timestamp(unit: Any, zone: dt.tzinfo | None, ticks: int) -> Any:
    try:
        if zone is None:
            return _EPOCH + _span(ticks, unit)
        return (_UTC_EPOCH + _span(ticks, unit)).astimezone(zone)
    except OverflowError:
        return np.datetime64(ticks, unit)


def _dump_duration(unit: str, value: Any) -> int:
    if isinstance(value, np.timedelta64):
        return _numpy_ticks(value, unit)
    require(value, dt.timedelta, "a timedelta")
    return _ticks(value, unit, value)


def _load_duration(unit: Any, ticks: int) -> Any:
    try:
        return _span(ticks, unit)
    except OverflowError:
        return np.timedelta64(ticks, unit)


def _dump_date(unit: str, value: Any) -> int:
    if isinstance(value, np.datetime64):
        return _numpy_ticks(value, "D") * _NANOSECONDS["D"] // _NANOSECONDS[unit]
    require(value, dt.date, "a date")
    if isinstance(value, dt.datetime):
        raise ValueError(f"expected a date, not the datetime {value}")
    return _ticks(value - _EPOCH.date(), unit, value)


def _load_date(unit: Any, ticks: int) -> Any:
    try:
        return _EPOCH.date() + _span(ticks, unit)
    except OverflowError:
        return np.datetime64(ticks, unit)


def _dump_time(unit: str, value: Any) -> int:
    if isinstance(value, np.timedelta64):
        ticks = _numpy_ticks(value, unit)
        if not 0 <= ticks * _NANOSECONDS[unit] < _NANOSECONDS["D"]:
            raise ValueError(f"{value} is no time of day")
        return ticks
    require(value, dt.time, "a time")
    if value.tzinfo is not None:
        raise ValueError(f"expected a time without a time zone, not {value}")
    return _ticks(dt.datetime.combine(_EPOCH, value) - _EPOCH, unit, value)


def _load_time(unit: Any, ticks: int) -> Any:
    if unit == "ns":
        return np.timedelta64(ticks, unit)
    return (_EPOCH + _span(ticks, unit)).time()
