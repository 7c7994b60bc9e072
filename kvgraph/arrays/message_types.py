"""The types that a store's messages can have beyond a program's, and how a store's folder records a type."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.format import descr_to_dtype, dtype_to_descr

from kvgraph.arrays.items import Column, ItemType
from kvgraph.arrays.ragged import BYTE, Bytes, Text
from kvgraph.errors import InputError


@dataclass(frozen=True)
class StringType(ItemType):
    """Text or bytes. `holder` is the class of a column of them."""

    holder: type[Bytes] = Bytes

    def __str__(self) -> str:
        return self.holder.NAME

    def column(self, items: Any, exact: bool = False) -> Column:
        return self.holder.of(items)

    def items_in(self, data: bytes, bounds: Sequence[int]) -> list[Any]:
        return self.holder.items_in(data, bounds)

    def zeros(self, count: int) -> Column:
        """Return empty strings."""
        return self.holder(np.zeros(count + 1, np.int64), np.empty(0, BYTE))

    def unflatten(self, arrays: Sequence[np.ndarray]) -> Column:
        return self.holder(arrays[0].view(np.int64), arrays[1].view(BYTE))


@dataclass(frozen=True)
class SchemaType(StringType):
    """The rows of an Arrow schema, which is `holder.schema`."""

    holder: Any = None

    def zeros(self, count: int) -> Column:
        """Return rows of nulls."""
        return self.holder.of_bytes([bytes(self.holder.codec.heads.size)] * count)

    def __reduce__(self) -> tuple[Any, ...]:
        return from_record, (recorded(self),)


#: The types of strings, by name.
_STRING_TYPES = {holder.NAME: StringType(BYTE, varying=True, holder=holder) for holder in (Text, Bytes)}


def parse_message(spec: Any) -> ItemType:
    """Read a store's `message=`: "text", "bytes", an Arrow schema, or what `ItemType.parse` reads."""
    if isinstance(spec, str) and spec in _STRING_TYPES:
        return _STRING_TYPES[spec]
    if "pyarrow" in sys.modules and isinstance(spec, sys.modules["pyarrow"].Schema):
        from kvgraph.arrays.schemas.rows import rows_class

        return SchemaType(BYTE, varying=True, holder=rows_class(spec))
    if spec is str or spec is bytes:
        name = "text" if spec is str else "bytes"
        raise InputError(f'for messages of type {spec.__name__}, write message="{name}"')
    return ItemType.parse(spec)


def recorded(kind: ItemType) -> Any:
    """Return a type as plain values, for a store's folder to keep."""
    if isinstance(kind, SchemaType):
        return kind.holder.schema.serialize().to_pybytes()
    if isinstance(kind, StringType):
        return str(kind)
    return [dtype_to_descr(kind.dtype.base), kind.dtype.shape, kind.varying, kind.packed]


def from_record(record: Any) -> ItemType:
    """Return the type that `recorded` was given."""
    if isinstance(record, str):
        return _STRING_TYPES[record]
    if isinstance(record, bytes):
        import pyarrow as pa

        return parse_message(pa.ipc.read_schema(pa.py_buffer(record)))
    descr, shape, varying, packed = record
    return ItemType(np.dtype((descr_to_dtype(descr), tuple(shape))), varying, packed)
