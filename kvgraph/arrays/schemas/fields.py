"""Fields, and the types that have no fields inside them.

A stored field has a *head* of a fixed size: a byte that is 0 for a null, and then the value. If values vary
in size, the head has the size instead, and the value's bytes are the field's *tail*.
"""

from __future__ import annotations

import reprlib
import struct
import uuid
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from kvgraph.arrays.arrow import ARROW_MEMORY, to_arrow, to_numpy
from kvgraph.arrays.arrow_strings import STRING_TYPES, as_large_strings
from kvgraph.arrays.items import converted
from kvgraph.arrays.ragged import Ragged
from kvgraph.arrays.schemas import buffers
from kvgraph.arrays.schemas.scalars import Conversion, require
from kvgraph.errors import InputError

#: The type of a tail's size, and of a list's length.
SIZE = np.dtype("<u4")
#: The same, for `struct`.
SIZE_CODE = "I"
#: The types that Arrow casts among exactly or not at all, as the tests for (a field's type, a column's).
_SAFE_CASTS = (
    (pa.types.is_timestamp, pa.types.is_timestamp),
    (pa.types.is_duration, pa.types.is_duration),
    (pa.types.is_date, pa.types.is_date),
    (pa.types.is_time, pa.types.is_time),
    (pa.types.is_decimal, pa.types.is_decimal),
    (pa.types.is_integer, pa.types.is_decimal),
    (pa.types.is_fixed_size_binary, pa.types.is_binary),
    (pa.types.is_fixed_size_binary, pa.types.is_large_binary),
)
#: Holds every integer of 64 bits.
_INTEGER_AS_DECIMAL = pa.decimal128(20, 0)


class FieldError(InputError):
    """A value that does not fit its field. The fields around that one pass it on as it is."""


class Tails(NamedTuple):
    """Where some values of varying size lie in `data`. A null has the size 0."""

    data: np.ndarray
    starts: np.ndarray
    sizes: np.ndarray


class FixedCodec:
    """A type whose values are all of one size."""

    def __init__(self, kind: Any, conversion: Conversion) -> None:
        self.type = kind
        self.code = conversion.code
        self.dump = conversion.dump
        self.load = conversion.load
        self._width = struct.calcsize("<" + self.code)

    def dump_array(self, array: Any, rows: np.ndarray) -> np.ndarray:
        """Return a row of bytes for each of these rows of an array. None of them is null."""
        if pa.types.is_binary_view(array.type):
            array = as_large_strings(array, "bytes")
        if array.type != self.type and not self._can_cast(array.type):
            raise ValueError(f"the column's type is {array.type}")
        array = self._cast(buffers.taken(array, rows))
        array.validate(full=True)
        if pa.types.is_boolean(self.type):
            return to_numpy(array).view(np.uint8).reshape(-1, 1)
        size = len(array) * self._width
        data = np.frombuffer(array.buffers()[1], np.uint8, size, array.offset * self._width)
        return data.reshape(len(array), self._width)

    def load_array(self, values: np.ndarray, valid: np.ndarray | None) -> Any:
        """Return the array that has a row of bytes for each value."""
        if pa.types.is_null(self.type):
            return pa.nulls(len(values))
        if pa.types.is_boolean(self.type):
            data = buffers.bitmap(values[:, 0])
        else:
            data = pa.py_buffer(values.flatten())
        return pa.Array.from_buffers(self.type, len(values), [buffers.bitmap(valid), data])

    def _can_cast(self, given: Any) -> bool:
        if _is_number(self.type) and _is_number(given):
            return True
        if pa.types.is_decimal(self.type) and pa.types.is_integer(given):
            return True
        if pa.types.is_timestamp(self.type) and pa.types.is_timestamp(given):
            return (self.type.tz is None) == (given.tz is None)
        return any(is_own(self.type) and is_given(given) for is_own, is_given in _SAFE_CASTS)

    def _cast(self, array: Any) -> Any:
        if array.type == self.type:
            return array
        if _is_number(self.type) and _is_number(array.type):
            dtype = np.dtype(self.code)
            return to_arrow(converted(to_numpy(array, copy=False), dtype, exact=True))
        if pa.types.is_integer(array.type):  # Arrow would ask for room for every integer of that type
            array = array.cast(_INTEGER_AS_DECIMAL, memory_pool=ARROW_MEMORY)
        return array.cast(self.type, memory_pool=ARROW_MEMORY)


def _is_number(kind: Any) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind))


class VaryingCodec:
    """A type whose values vary in size."""

    code = SIZE_CODE
    #: The Arrow type.
    type: Any

    def dump(self, value: Any) -> bytes:
        """Return a Python value's bytes, or raise ValueError."""
        raise NotImplementedError

    def load(self, data: bytes) -> Any:
        """Return the Python value that has these bytes."""
        raise NotImplementedError

    def dump_array(self, array: Any, rows: np.ndarray) -> Ragged:
        """Return the bytes of these rows of an array, or raise ValueError. None of them is null."""
        raise NotImplementedError

    def load_array(self, tails: Tails, valid: np.ndarray | None) -> Any:
        """Return the array of some stored values."""
        raise NotImplementedError


class BinaryCodec(VaryingCodec):
    """Any of Arrow's types of bytes."""

    NAME = "bytes"

    def __init__(self, kind: Any) -> None:
        self.type = kind

    def dump(self, value: Any) -> bytes:
        require(value, (bytes, bytearray), "bytes")
        return bytes(value)

    def load(self, data: bytes) -> Any:
        return data

    def dump_array(self, array: Any, rows: np.ndarray) -> Ragged:
        strings = buffers.taken(as_large_strings(array, self.NAME), rows)
        strings.validate(full=True)
        return buffers.as_ragged(strings)

    def load_array(self, tails: Tails, valid: np.ndarray | None) -> Any:
        strings = buffers.strings_at(*tails)
        parts = [buffers.bitmap(valid), pa.py_buffer(strings.offsets), pa.py_buffer(strings.data)]
        array = pa.Array.from_buffers(STRING_TYPES[self.NAME], len(strings), parts)
        return array if array.type == self.type else array.cast(self.type, memory_pool=ARROW_MEMORY)


class Utf8Codec(BinaryCodec):
    """Any of Arrow's types of text."""

    NAME = "text"

    def dump(self, value: Any) -> bytes:
        if type(value) is str:
            return value.encode()
        require(value, (str, uuid.UUID), "text")
        return str.encode(value if isinstance(value, str) else str(value))

    load = staticmethod(bytes.decode)  # type: ignore[assignment]  # a method would double the time


class StoredField:
    """A field of a schema or of a struct, or the item of a list."""

    def __init__(self, field: Any, codec: FixedCodec | VaryingCodec, path: str) -> None:
        """`codec` is that of the field's values, also if it is a dictionary. `path` names it in errors."""
        self.field = field
        self.name: str = field.name
        self.codec = codec
        self.has_tail = isinstance(codec, VaryingCodec)
        self.load: Callable[[Any], Any] | None = codec.load
        #: The head, in `struct`'s codes.
        self.codes = "?" + codec.code
        self.head = struct.Struct("<" + self.codes)
        self._path = path

    def dump(self, value: Any, heads: list[bytes], tails: list[bytes]) -> None:
        """Append a Python value's head to `heads`, and its tail, if it has one, to `tails`."""
        if value is None:
            if not self.field.nullable:
                raise self.error("it is missing or null")
            heads.append(bytes(self.head.size))
            return
        try:
            stored = self.codec.dump(value)
            if self.has_tail:
                tails.append(stored)
                stored = len(stored)
            heads.append(self.head.pack(True, stored))
        except FieldError:
            raise
        except (struct.error, OverflowError):
            raise self.error(f"{reprlib.repr(value)} does not fit") from None
        except ValueError as error:
            raise self.error(str(error)) from None

    def dump_array(self, array: Any, rows: np.ndarray) -> tuple[np.ndarray, Ragged | None]:
        """Return the heads of these rows of an array, as a matrix of bytes, and their tails."""
        try:
            array, rows, valid = _values_at(array, rows)
            if not self.field.nullable and len(rows) < len(valid):
                raise ValueError("some values are null")
            return self._dump_values(array, rows, valid)
        except FieldError:
            raise
        except (ValueError, pa.ArrowNotImplementedError) as error:
            raise self.error(str(error)) from None

    def _dump_values(
        self, array: Any, rows: np.ndarray, valid: np.ndarray
    ) -> tuple[np.ndarray, Ragged | None]:
        heads = np.zeros((len(valid), self.head.size), np.uint8)
        if not len(rows):
            return heads, None
        heads[:, 0] = valid
        filled = slice(None) if len(rows) == len(valid) else valid
        if isinstance(self.codec, FixedCodec):
            heads[filled, 1:] = self.codec.dump_array(array, rows)
            return heads, None
        values = self.codec.dump_array(array, rows)
        sizes = np.zeros(len(valid), np.int64)
        sizes[filled] = np.diff(values.offsets)
        heads[:, 1:] = size_bytes(sizes)
        return heads, Ragged(buffers.offsets_of(sizes), values.used)

    def tail_sizes(self, heads: np.ndarray) -> np.ndarray:
        """Return the size of the tail that belongs to each head."""
        return sizes_in(heads[:, 1:]) if self.has_tail else np.zeros(len(heads), np.int64)

    def load_array(self, heads: np.ndarray, tails: Tails) -> Any:
        """Return the array that has these heads and tails."""
        valid: np.ndarray | None = heads[:, 0] != 0
        if not self.field.nullable or heads[:, 0].all():
            valid = None
        if isinstance(self.codec, FixedCodec):
            array = self.codec.load_array(heads[:, 1:], valid)
        else:
            array = self.codec.load_array(tails, valid)
        return self._as_dictionary(array) if pa.types.is_dictionary(self.field.type) else array

    def _as_dictionary(self, array: Any) -> Any:
        import pyarrow.compute as pc

        encoded = pc.dictionary_encode(array, memory_pool=ARROW_MEMORY)
        try:
            indices = encoded.indices.cast(self.field.type.index_type, memory_pool=ARROW_MEMORY)
        except pa.ArrowInvalid:
            raise self.error("it has more distinct values than its indices can number") from None
        return pa.DictionaryArray.from_arrays(indices, encoded.dictionary)

    def error(self, cause: str) -> FieldError:
        return FieldError(f"the field {self._path!r}, of type {self.field.type}: {cause}")


def _values_at(array: Any, rows: np.ndarray) -> tuple[Any, np.ndarray, np.ndarray]:
    """Return an array that is no dictionary, its rows that hold values, and which of `rows` have those."""
    array, rows = buffers.narrowed(array, rows)
    valid = buffers.not_null(array, rows)
    rows = rows[valid]
    if not pa.types.is_dictionary(array.type):
        return array, rows, valid
    indices = to_numpy(array.indices, 0, copy=False)[rows].astype(np.int64)
    values, rows, are_values = _values_at(array.dictionary, indices)
    valid[np.flatnonzero(valid)] = are_values
    return values, rows, valid


def size_bytes(sizes: np.ndarray) -> np.ndarray:
    """Return sizes as they are stored, in a matrix of bytes."""
    if sizes.max(initial=0) > np.iinfo(SIZE).max:
        raise ValueError("a value takes 4 GiB or more")
    return sizes.astype(SIZE).view(np.uint8).reshape(-1, SIZE.itemsize)


def sizes_in(matrix: np.ndarray) -> np.ndarray:
    """Return the sizes that `size_bytes` was given."""
    return matrix.view(SIZE)[:, 0].astype(np.int64)


def load_values(fields: Iterable[StoredField], heads: Sequence[Any], data: bytes, position: int) -> list[Any]:
    """Return the Python values of fields, given their unpacked heads and where their tails start."""
    values = []
    at = 0
    for field in fields:
        value = heads[at + 1]
        if not heads[at]:
            value = None
        elif field.load:
            if field.has_tail:
                start = position
                position += value
                value = data[start:position]
            value = field.load(value)
        values.append(value)
        at += 2
    return values
