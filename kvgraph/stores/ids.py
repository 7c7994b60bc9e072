"""The kinds of id that a store can have. Inside, an id is an int64 or a byte string, in the same order."""

from __future__ import annotations

import uuid
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from kvgraph.arrays.items import Column
from kvgraph.arrays.ragged import Bytes, Text
from kvgraph.errors import InputError
from kvgraph.stores.arguments import checked_integer, checked_integers
from kvgraph.stores.fences import Id

#: The most bytes in an id of text or bytes.
MAX_ID_BYTES = 4096
#: Taken from a uint64, to give an int64 in the same order.
_HALF = 1 << 63
#: Arrays of these types are kept as they are until they are sorted.
_COMPACT_TYPES = (np.dtype(np.uint16), np.dtype(np.uint32), np.dtype(np.int64))


class IdRange(NamedTuple):
    """The ids from `start` to just below `stop`. None leaves that end open."""

    start: Id | None = None
    stop: Id | None = None


EVERY_ID = IdRange()
_NO_ID = IdRange(0, 0)
#: What a read is of: an `IdRange`, or a column of distinct ascending ids.
Selection = Any


class Int64Ids:
    """Any int64s."""

    name = "int64"
    are_integers = True
    #: The least id. It is held as the least int64.
    _least = -_HALF

    def one(self, vertex: Any) -> Id:
        """Return a user's id as the store holds it."""
        number = vertex if type(vertex) is int else checked_integer(vertex, "a vertex id")
        held = number - self._least - _HALF
        if not -_HALF <= held < _HALF:
            raise InputError(f"a vertex id must be an {self.name}, not {number}")
        return held

    def column(self, ids: Any) -> Column:
        """Return a user's ids as the store holds them. An array that needs no change is not copied."""
        if type(ids) is np.ndarray and ids.ndim == 1 and ids.dtype in _COMPACT_TYPES:
            return np.ascontiguousarray(ids)
        return checked_integers(ids, np.dtype(np.int64), "vertex ids")

    def public(self, ids: Column) -> Column:
        """Return held ids as users know them."""
        return ids

    def range(self, start: Any, stop: Any) -> IdRange:
        """Return the ids between a user's bounds, which may lie outside the type."""
        offset = self._least + _HALF
        first = -_HALF if start is None else max(checked_integer(start, "start") - offset, -_HALF)
        end = _HALF if stop is None else min(checked_integer(stop, "stop") - offset, _HALF)
        if first >= end:
            return _NO_ID
        return IdRange(None if first == -_HALF else first, None if end == _HALF else end)


class Uint64Ids(Int64Ids):
    """Any uint64s, such as hashes and snowflake ids."""

    name = "uint64"
    _least = 0

    def column(self, ids: Any) -> Column:
        unsigned = checked_integers(ids, np.dtype(np.uint64), "vertex ids")
        return (unsigned ^ np.uint64(_HALF)).view(np.int64)

    def public(self, ids: Column) -> Column:
        return ids.view(np.uint64) ^ np.uint64(_HALF)


class BytesIds:
    """Byte strings, in the order of their bytes."""

    name = "bytes"
    are_integers = False
    _column_type: type[Bytes] = Bytes

    def one(self, vertex: Any) -> Id:
        if not isinstance(vertex, bytes | bytearray):
            raise InputError(f"this store's ids are bytes, and {vertex!r} is not")
        return bytes(vertex)

    def column(self, ids: Any) -> Column:
        try:
            column = self._column_type.of(ids)
        except InputError as error:
            raise InputError(f"vertex ids must be a sequence of {self.name}: {error}") from None
        if len(column.data) > MAX_ID_BYTES:
            longest = int(np.diff(column.offsets).max(initial=0))
            if longest > MAX_ID_BYTES:
                raise InputError(f"an id may have up to {MAX_ID_BYTES:,} bytes, and one has {longest:,}")
        return Bytes(column.offsets, column.data)

    def public(self, ids: Column) -> Column:
        return self._column_type(ids.offsets, ids.data)

    def range(self, start: Any, stop: Any) -> IdRange:
        return IdRange(None if start is None else self.one(start), None if stop is None else self.one(stop))


class TextIds(BytesIds):
    """Text, in the order of its UTF-8 bytes. A UUID stands for its text."""

    name = "text"
    _column_type = Text

    def one(self, vertex: Any) -> Id:
        if isinstance(vertex, str):
            try:
                return vertex.encode()
            except UnicodeEncodeError as error:
                raise InputError(f"the id {vertex!r} is not valid text: {error.reason}") from None
        if isinstance(vertex, uuid.UUID):
            return str(vertex).encode()
        raise InputError(f"this store's ids are text, and {vertex!r} is not")


IdType = Int64Ids | BytesIds
_ID_TYPES: dict[str, IdType] = {kind.name: kind for kind in (Int64Ids(), Uint64Ids(), TextIds(), BytesIds())}


def id_type_named(name: Any) -> IdType:
    """Return the kind of id that `ids=` names."""
    if not isinstance(name, str) or name not in _ID_TYPES:
        raise InputError(f"ids must be one of {', '.join(map(repr, _ID_TYPES))}, not {name!r}")
    return _ID_TYPES[name]


def asked_ids(kind: IdType, ids: Any) -> Column:
    """Return the ids that a read or a clear names, from any collection, as int64s or byte strings."""
    if isinstance(ids, set | frozenset | Iterator):
        ids = list(ids)
    column = kind.column(ids)
    return column.astype(np.int64, copy=False) if kind.are_integers else column
