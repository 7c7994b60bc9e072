"""Python objects as msgpack. They come back as they went in, or are refused by type name."""

from __future__ import annotations

import datetime as dt
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

import msgpack
import numpy as np
from numpy.lib.format import descr_to_dtype, dtype_to_descr

from kvgraph.errors import InputError

#: The codes of msgpack's extension types. They are part of the stored form.
_TUPLE, _SET, _FROZENSET, _BIG_INT, _COMPLEX, _SCALAR, _ARRAY, _BYTEARRAY = range(8)
_DATETIME, _DATE, _TIME, _TIMEDELTA, _UUID, _DECIMAL = range(8, 14)
#: What starts a msgpack array, before its length in 4 bytes.
_ARRAY_MARK = b"\xdd"
_COLLECTIONS: dict[type, int] = {tuple: _TUPLE, set: _SET, frozenset: _FROZENSET}
#: The types that msgpack gives back as they were.
_NATIVE = frozenset({type(None), bool, int, float, str, bytes})


def encode(value: Any) -> bytes:
    """Pack an object."""
    try:
        return msgpack.packb(
            _plain(value), default=_big_int, strict_types=True, unicode_errors="surrogatepass"
        )
    except RecursionError:
        raise InputError(f"cannot store a {type(value).__name__} that is nested this deeply") from None


def decode(data: Any) -> Any:
    """Unpack one object from a buffer."""
    return msgpack.unpackb(data, ext_hook=_extension, strict_map_key=False, unicode_errors="surrogatepass")


def decode_each(data: bytes, bounds: Sequence[int]) -> list[Any]:
    """Unpack the object between each bound and the next. They lie end to end, as the items of an array do."""
    if len(bounds) < 2:
        return []
    length = (len(bounds) - 1).to_bytes(4, "big")
    objects: list[Any] = decode(_ARRAY_MARK + length + data[bounds[0] : bounds[-1]])
    return objects


def _plain(value: Any) -> Any:
    """Replace what msgpack would change or refuse with extension types."""
    kind = type(value)
    if kind in _NATIVE:
        return value
    if kind is list:
        return value if _NATIVE.issuperset(map(type, value)) else [_plain(item) for item in value]
    if kind is dict:
        return {_plain(key): _plain(item) for key, item in value.items()}
    if kind in _COLLECTIONS:
        # A set is sorted by its bytes, so that equal sets are stored alike in every process.
        items = list(value) if kind is tuple else sorted(value, key=encode)
        return msgpack.ExtType(_COLLECTIONS[kind], encode(items))
    if kind is bytearray:
        return msgpack.ExtType(_BYTEARRAY, bytes(value))
    if kind in _FIELDS:
        code, fields_of = _FIELDS[kind]
        return msgpack.ExtType(code, encode(fields_of(value)))
    if kind is UUID:
        return msgpack.ExtType(_UUID, value.bytes)
    if kind.__module__ == "kvgraph.arrays.time_operands":  # which imports this module
        return _plain(value.as_python())
    return _numpy_extension(value)


def _date_fields(value: dt.date) -> list[Any]:
    return [value.year, value.month, value.day]


def _time_fields(value: dt.time | dt.datetime) -> list[Any]:
    return [value.hour, value.minute, value.second, value.microsecond, _zone_fields(value.tzinfo), value.fold]


def _zone_fields(zone: Any) -> Any:
    """Return None, a ZoneInfo's key, or a timezone's offset and its name if it has one."""
    if zone is None:
        return None
    if type(zone) is dt.timezone:
        return list(zone.__getinitargs__())  # type: ignore[attr-defined]
    if type(zone) is ZoneInfo and zone.key is not None:
        return zone.key
    raise InputError(
        f"cannot store the time zone {zone!r}. Use a datetime.timezone, or a zoneinfo.ZoneInfo with a key."
    )


def _with_time(kind: Any, fields: list[Any]) -> Any:
    """Return the time or the datetime whose fields end with those of `_time_fields`."""
    *numbers, zone, fold = fields
    if zone is not None:
        zone = ZoneInfo(zone) if isinstance(zone, str) else dt.timezone(*zone)
    return kind(*numbers, zone, fold=fold)


#: The types that are stored as plain values, each with its code and the function that gives those.
_FIELDS: dict[type, tuple[int, Callable[[Any], Any]]] = {
    complex: (_COMPLEX, lambda value: [value.real, value.imag]),
    dt.datetime: (_DATETIME, lambda value: _date_fields(value) + _time_fields(value)),
    dt.date: (_DATE, _date_fields),
    dt.time: (_TIME, _time_fields),
    dt.timedelta: (_TIMEDELTA, lambda value: [value.days, value.seconds, value.microseconds]),
    Decimal: (_DECIMAL, str),
}
#: For each code, the function that makes an object from its plain values.
_MAKERS: dict[int, Callable[[Any], Any]] = {
    _TUPLE: tuple,
    _SET: set,
    _FROZENSET: frozenset,
    _COMPLEX: lambda fields: complex(*fields),
    _DATETIME: lambda fields: _with_time(dt.datetime, fields),
    _DATE: lambda fields: dt.date(*fields),
    _TIME: lambda fields: _with_time(dt.time, fields),
    _TIMEDELTA: lambda fields: dt.timedelta(*fields),
    _DECIMAL: Decimal,
}


def _numpy_extension(value: Any) -> Any:
    """Return a NumPy scalar or array as an extension type, and refuse anything else."""
    kind = type(value)
    is_own_array = isinstance(value, np.ndarray) and kind.__module__.startswith("kvgraph.")
    is_array = kind is np.ndarray or is_own_array
    if (is_array or isinstance(value, np.generic)) and not value.dtype.hasobject:
        array = np.asarray(value)
        fields = [dtype_to_descr(array.dtype), list(array.shape), array.tobytes()]
        return msgpack.ExtType(_ARRAY if is_array else _SCALAR, encode(fields))
    raise InputError(
        f"cannot store an object of type {kind.__qualname__}. Use None, bool, int, float, complex, "
        "str, bytes, list, tuple, dict, set, frozenset, datetime, date, time, timedelta, UUID, Decimal, "
        "or NumPy scalars and arrays without objects."
    )


def _big_int(value: int) -> Any:
    return msgpack.ExtType(_BIG_INT, value.to_bytes(value.bit_length() // 8 + 1, "little", signed=True))


def _extension(code: int, data: bytes) -> Any:
    if code == _BIG_INT:
        return int.from_bytes(data, "little", signed=True)
    if code == _BYTEARRAY:
        return bytearray(data)
    if code == _UUID:
        return UUID(bytes=data)
    fields = decode(data)
    if code in (_SCALAR, _ARRAY):
        array = np.frombuffer(bytearray(fields[2]), descr_to_dtype(fields[0])).reshape(fields[1])
        return array if code == _ARRAY else array[()]
    return _MAKERS[code](fields)
