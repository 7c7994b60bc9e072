"""Sequences of items that differ in length: lists of numbers, text, packed objects."""

from __future__ import annotations

import functools
import itertools
import operator
import reprlib
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from typing import Any, Self

import numpy as np

from kvgraph.arrays.objects import decode, encode
from kvgraph.errors import InputError

#: What a loop would take apart into letters or keys, or would read in no set order.
_NO_SEQUENCES = (str, bytes, bytearray, Mapping, Set)
#: What is taken as bytes.
_BYTE_STRINGS = (bytes, bytearray)
#: The strings that a loop over a column makes at a time.
_ITEMS_AT_ONCE = 1024
#: The type of a byte. NumPy takes a dtype more quickly than a class.
BYTE = np.dtype(np.uint8)
#: The type of offsets.
_OFFSET = np.dtype(np.int64)


@functools.cache
def kernels() -> Any:
    """Return the module `moving`, which imports Numba."""
    from kvgraph.arrays import moving

    return moving


class Ragged:
    """Item `i` is `data[offsets[i]:offsets[i + 1]]`. A slice shares its parent's data."""

    __slots__ = ("data", "offsets")

    def __init__(self, offsets: np.ndarray, data: np.ndarray) -> None:
        self.offsets = offsets
        self.data = data

    @classmethod
    def from_lengths(cls, lengths: Any, data: np.ndarray) -> Self:
        offsets = np.zeros(len(lengths) + 1, np.int64)
        np.cumsum(lengths, out=offsets[1:])
        return cls(offsets, data)

    @classmethod
    def of_bytes(cls, items: Sequence[bytes]) -> Self:
        """Return items that are already in their stored form."""
        ends = itertools.accumulate(map(len, items), initial=0)
        return cls(np.fromiter(ends, _OFFSET, len(items) + 1), np.frombuffer(bytearray().join(items), BYTE))

    @classmethod
    def concatenate(cls, parts: Sequence[Ragged]) -> Self:
        offsets = np.zeros(sum(map(len, parts)) + 1, _OFFSET)
        start = 0
        for part in parts:
            stop = start + len(part)
            np.add(part.offsets[1:], offsets[start] - part.offsets[0], out=offsets[start + 1 : stop + 1])
            start = stop
        return cls(offsets, np.concatenate([part.used for part in parts]))

    @property
    def used(self) -> np.ndarray:
        """The part of `data` that the items cover."""
        return self.data[self.offsets[0] : self.offsets[-1]]

    @property
    def nbytes(self) -> int:
        return self.offsets.nbytes + self.used.nbytes

    def copy(self) -> Self:
        return type(self)(self.offsets - self.offsets[0], self.used.copy())

    def followed_by(self, tails: Ragged) -> Ragged:
        """Return each item with the same item of `tails` appended."""
        each_then_its_tail = np.arange(2 * len(self)).reshape(2, -1).T.reshape(-1)
        in_turns = Ragged.concatenate([self, tails])[each_then_its_tail]
        return Ragged(in_turns.offsets[::2].copy(), in_turns.data)

    def without_last(self, counts: Any) -> tuple[Ragged, Ragged]:
        """Return the items without their last `counts` elements, and those tails. It undoes `followed_by`."""
        offsets = np.repeat(self.offsets, 2)[1:]
        offsets[1::2] -= counts
        in_turns = Ragged(offsets, self.data)
        evens = np.arange(0, 2 * len(self), 2)
        return in_turns[evens], in_turns[evens + 1]

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, where: Any) -> Any:
        """Return one item, a slice, or the items at an array of positions."""
        if isinstance(where, slice):
            start, stop, step = where.indices(len(self))
            if step == 1:
                return type(self)(self.offsets[start : max(start, stop) + 1], self.data)
            where = np.arange(start, stop, step)
        if not isinstance(where, np.ndarray):
            position = range(len(self))[operator.index(where)]
            return self._item(self.data[self.offsets[position] : self.offsets[position + 1]])
        starts = self.offsets[:-1][where]
        taken = self.from_lengths(self.offsets[1:][where] - starts, self.data)
        taken.data = np.empty(taken.offsets[-1], self.data.dtype)
        kernels().gather(self.data, starts, taken.offsets, taken.data)
        return taken

    def __iter__(self) -> Iterator[Any]:
        bounds = self.offsets.tolist()
        return (self._item(self.data[start:stop]) for start, stop in itertools.pairwise(bounds))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({list(self[:10])}{'...' if len(self) > 10 else ''})"

    def _item(self, data: np.ndarray) -> Any:
        return data


class Packed(Ragged):
    """Python objects, each unpacked when it is asked for."""

    __slots__ = ()

    @classmethod
    def of(cls, objects: Any) -> Self:
        return cls.of_bytes([encode(item) for item in objects])

    def _item(self, data: np.ndarray) -> Any:
        return decode(data.data)


class Bytes(Ragged):
    """Byte strings, as ids or as messages."""

    __slots__ = ()
    #: The name that users give this type.
    NAME = "bytes"

    @classmethod
    def of(cls, items: Any) -> Self:
        """Return a list, or a column of NumPy, Arrow, Polars or pandas. Refuse items of any other type."""
        if type(items) is not list:
            if type(items) is cls:
                return cls(checked_offsets(items.offsets, len(items.data)), _checked_bytes(items.data))
            require_sequence(items)
            if not isinstance(items, Ragged) and _is_arrow_column(items):
                from kvgraph.arrays.arrow_strings import string_buffers

                return cls(*string_buffers(items, cls.NAME))
            items = items.tolist() if isinstance(items, np.ndarray) else list(items)
        return cls.of_bytes(cls._encoded(items))

    @classmethod
    def items_in(cls, data: bytes, bounds: Sequence[int]) -> list[Any]:
        """Return the item between each bound and the next."""
        return [data[start:stop] for start, stop in itertools.pairwise(bounds)]

    def tolist(self) -> list[Any]:
        return self.items_in(self.used.tobytes(), (self.offsets - self.offsets[0]).tolist())

    def __iter__(self) -> Iterator[Any]:
        for start in range(0, len(self), _ITEMS_AT_ONCE):
            yield from self[start : start + _ITEMS_AT_ONCE].tolist()

    def __arrow_c_array__(self, requested_schema: Any = None) -> Any:
        from kvgraph.arrays.arrow_strings import string_array

        return string_array(self.offsets, self.data, self.NAME).__arrow_c_array__(requested_schema)

    def _item(self, data: np.ndarray) -> Any:
        return self.items_in(data.tobytes(), (0, len(data)))[0]

    @classmethod
    def _encoded(cls, items: list[Any]) -> list[bytes]:
        for position, item in enumerate(items):
            if not isinstance(item, _BYTE_STRINGS):
                raise InputError(f"expected bytes, but item {position} is {_described(item)}")
        return items


class Text(Bytes):
    """Strings, held as UTF-8. A UUID is taken as its canonical text."""

    __slots__ = ()
    NAME = "text"

    @classmethod
    def items_in(cls, data: bytes, bounds: Sequence[int]) -> list[Any]:
        return [data[start:stop].decode() for start, stop in itertools.pairwise(bounds)]

    @classmethod
    def _encoded(cls, items: list[Any]) -> list[bytes]:
        try:
            return list(map(str.encode, items))
        except (TypeError, UnicodeEncodeError):
            return [_utf8(item, position) for position, item in enumerate(items)]


def _utf8(item: Any, position: int) -> bytes:
    if isinstance(item, uuid.UUID):
        return str(item).encode()
    if not isinstance(item, str):
        raise InputError(f"expected text (a str or a UUID), but item {position} is {_described(item)}")
    try:
        return str.encode(item)
    except UnicodeEncodeError:
        raise InputError(f"item {position} has a lone surrogate, which UTF-8 cannot hold") from None


def _described(item: Any) -> str:
    return "None" if item is None else f"the {type(item).__name__} {reprlib.repr(item)}"


def _is_arrow_column(items: Any) -> bool:
    """Whether a column offers Arrow, and does not hold Python objects, whose type Arrow would guess."""
    dtype = getattr(items, "dtype", None)
    if isinstance(dtype, np.dtype) or str(dtype) == "Object":  # the second is Polars' name
        return False
    is_pandas_arrow = hasattr(getattr(items, "array", items), "__arrow_array__")
    return is_pandas_arrow or hasattr(items, "__arrow_c_array__") or hasattr(items, "__arrow_c_stream__")


def _checked_bytes(data: Any) -> np.ndarray:
    if not isinstance(data, np.ndarray) or data.dtype != BYTE or data.ndim != 1:
        raise InputError("the data of these items must be a flat array of uint8")
    return np.ascontiguousarray(data)


def checked_offsets(offsets: Any, size: int) -> np.ndarray:
    """Return the offsets of a `Ragged` with `size` elements as int64. Kernels follow them unchecked."""
    array = np.asarray(offsets)
    if array.ndim != 1 or (len(array) and array.dtype.kind not in "iu"):
        raise InputError("the offsets of these items must be a flat array of integers")
    if not len(array) or array[0] < 0 or array[-1] > size or (array[1:] < array[:-1]).any():
        raise InputError(
            f"the offsets of these items must ascend, from 0 or more to their data's size, {size}"
        )
    return np.ascontiguousarray(array, _OFFSET)


def require_sequence(items: Any) -> None:
    """Refuse what a loop would take apart into letters, keys or columns, or would read in no set order."""
    if isinstance(items, np.ndarray) and not items.ndim and not items.dtype.names:
        raise InputError("expected a sequence such as a list, not an array of no dimensions")
    if isinstance(items, list | tuple | np.ndarray | np.void):
        return
    is_table = hasattr(type(items), "columns")
    if is_table or isinstance(items, _NO_SEQUENCES) or not isinstance(items, Iterable):
        raise InputError(
            f"expected a sequence such as a list, with an entry for each item, not a {type(items).__name__}"
        )
