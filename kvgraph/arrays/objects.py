"""Python objects as msgpack. They come back as they went in, or are refused by type name."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import msgpack
import numpy as np
from numpy.lib.format import descr_to_dtype, dtype_to_descr

from kvgraph.errors import InputError

#: The codes of msgpack's extension types. They are part of the stored form.
_TUPLE, _SET, _FROZENSET, _BIG_INT, _COMPLEX, _SCALAR, _ARRAY, _BYTEARRAY = range(8)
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
    """Unpack the object between each bound and the next."""
    return [decode(data[start:stop]) for start, stop in itertools.pairwise(bounds)]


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
    if kind is complex:
        return msgpack.ExtType(_COMPLEX, encode([value.real, value.imag]))
    if kind is bytearray:
        return msgpack.ExtType(_BYTEARRAY, bytes(value))
    return _numpy_extension(value)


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
        "str, bytes, list, tuple, dict, set, frozenset, or NumPy scalars and arrays without objects."
    )


def _big_int(value: int) -> Any:
    return msgpack.ExtType(_BIG_INT, value.to_bytes(value.bit_length() // 8 + 1, "little", signed=True))


def _extension(code: int, data: bytes) -> Any:
    if code == _BIG_INT:
        return int.from_bytes(data, "little", signed=True)
    if code == _BYTEARRAY:
        return bytearray(data)
    fields = decode(data)
    if code == _COMPLEX:
        return complex(*fields)
    if code in (_SCALAR, _ARRAY):
        array = np.frombuffer(bytearray(fields[2]), descr_to_dtype(fields[0])).reshape(fields[1])
        return array if code == _ARRAY else array[()]
    return {_TUPLE: tuple, _SET: set, _FROZENSET: frozenset}[code](fields)
