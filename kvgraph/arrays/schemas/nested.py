"""Structs, lists and maps, and the choice of a codec for each Arrow type.

A struct is its fields' heads and then their tails. A list is its length, its items' heads and their tails.
"""

from __future__ import annotations

import itertools
import struct
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from kvgraph.arrays.arrow_strings import STRING_SOURCES
from kvgraph.arrays.ragged import Ragged
from kvgraph.arrays.schemas import buffers
from kvgraph.arrays.schemas.fields import (
    SIZE,
    SIZE_CODE,
    BinaryCodec,
    FieldError,
    FixedCodec,
    StoredField,
    Tails,
    Utf8Codec,
    VaryingCodec,
    load_values,
    size_bytes,
    sizes_in,
)
from kvgraph.arrays.schemas.scalars import conversion, require

#: A list's length.
_LENGTH = struct.Struct("<" + SIZE_CODE)


class StructCodec(VaryingCodec):
    """A struct, or a whole row. In Python it is a dict."""

    def __init__(self, fields: Iterable[Any], prefix: str = "") -> None:
        """`prefix` goes before the fields' names in errors."""
        self._fields = [_stored_field(field, prefix + field.name) for field in fields]
        self.type = pa.struct([field.field for field in self._fields])
        self._names = [field.name for field in self._fields]
        self._known = frozenset(self._names)
        if not self._names or len(self._known) < len(self._names):
            raise ValueError(f"it needs one or more fields, each with a name of its own, not {self._names}")
        #: The heads of all fields.
        self.heads = struct.Struct("<" + "".join(field.codes for field in self._fields))

    def dump(self, value: Any) -> bytes:
        if type(value) is not dict:
            require(value, Mapping, "a dict")
        if not self._known.issuperset(value):
            raise self._unknown(value)
        heads: list[bytes] = []
        tails: list[bytes] = []
        for field in self._fields:
            field.dump(value.get(field.name), heads, tails)
        return b"".join(heads + tails)

    def load(self, data: bytes, start: int = 0) -> Any:
        values = load_values(self._fields, self.heads.unpack_from(data, start), data, start + self.heads.size)
        return dict(zip(self._names, values))  # noqa: B905 - the keyword would take a fifth of the time

    def dump_array(self, array: Any, rows: np.ndarray) -> Ragged:
        if not pa.types.is_struct(array.type):
            raise ValueError(f"the column's type is {array.type}")
        dumped = [field.dump_array(column, rows) for field, column in self._columns(array)]
        heads = np.concatenate([heads for heads, _ in dumped], axis=1)
        tails = [tails for _, tails in dumped if tails is not None]
        return buffers.side_by_side([buffers.as_strings(heads), *tails])

    def load_array(self, tails: Tails, valid: np.ndarray | None) -> Any:
        all_heads = buffers.matrix_at(tails.data, tails.starts, self.heads.size, tails.sizes > 0)
        starts = tails.starts + self.heads.size
        children = []
        at = 0
        for field in self._fields:
            heads = all_heads[:, at : at + field.head.size]
            sizes = field.tail_sizes(heads)
            children.append(field.load_array(heads, Tails(tails.data, starts, sizes)))
            starts = starts + sizes
            at += field.head.size
        return pa.Array.from_buffers(self.type, len(starts), [buffers.bitmap(valid)], children=children)

    def check_names(self, names: list[str]) -> None:
        """Raise ValueError unless columns with these names can fill the fields."""
        if not self._known.issuperset(names):
            raise self._unknown(names)
        if len(set(names)) < len(names):
            raise ValueError(f"a name is repeated among {names}")
        for field in self._fields:
            if field.name not in names and not field.field.nullable:
                raise field.error(f"it is missing from {names}")

    def _columns(self, array: Any) -> list[tuple[StoredField, Any]]:
        """Return each field with its column in an array of structs."""
        names = array.type.names
        self.check_names(names)
        nulls = pa.nulls(len(array))
        return [(field, array.field(field.name) if field.name in names else nulls) for field in self._fields]

    def _unknown(self, names: Iterable[Any]) -> ValueError:
        name = next(name for name in names if name not in self._known)
        return ValueError(f"there is no field {name!r}. The fields are {self._names}")


class EntryCodec(StructCodec):
    """An entry of a map. In Python it is a pair."""

    def dump(self, value: Any) -> bytes:
        require(value, (tuple, list), "a pair of a key and a value")
        if len(value) != len(self._names):
            raise ValueError(f"expected a pair of a key and a value, not {len(value)} items")
        return super().dump(dict(zip(self._names, value, strict=True)))

    def load(self, data: bytes, start: int = 0) -> Any:
        return tuple(super().load(data, start).values())

    def _columns(self, array: Any) -> list[tuple[StoredField, Any]]:
        """Libraries differ in what they call a key and a value, so these go by position."""
        if array.type.num_fields != len(self._fields):
            raise ValueError(f"the column's type is {array.type}")
        return [(field, array.field(position)) for position, field in enumerate(self._fields)]


class ListCodec(VaryingCodec):
    """A list, of any length or of a fixed one."""

    def __init__(self, kind: Any, item: StoredField) -> None:
        self.type = kind
        self._item = item
        self._length: int | None = kind.list_size if pa.types.is_fixed_size_list(kind) else None

    def dump(self, value: Any) -> bytes:
        if not (isinstance(value, np.ndarray) and value.ndim):
            require(value, (list, tuple), "a list")
        if self._length not in (None, len(value)):
            raise ValueError(f"expected {self._length} items, not {len(value)}")
        heads = [_LENGTH.pack(len(value))]
        tails: list[bytes] = []
        for item in value:
            self._item.dump(item, heads, tails)
        return b"".join(heads + tails)

    def load(self, data: bytes) -> Any:
        (length,) = _LENGTH.unpack_from(data)
        end = _LENGTH.size + length * self._item.head.size
        heads = list(itertools.chain.from_iterable(self._item.head.iter_unpack(data[_LENGTH.size : end])))
        return load_values(itertools.repeat(self._item, length), heads, data, end)

    def dump_array(self, array: Any, rows: np.ndarray) -> Ragged:
        spans = buffers.list_spans(array)
        if spans is None:
            raise ValueError(f"the column's type is {array.type}")
        starts = spans[0][rows]
        lengths = spans[1][rows]
        if self._length is not None and (lengths != self._length).any():
            raise ValueError(f"expected {self._length} items, not {lengths[lengths != self._length][0]}")
        heads, tails = self._item.dump_array(array.values, buffers.ranges(starts, lengths))
        firsts = buffers.offsets_of(lengths)
        parts = [buffers.as_strings(size_bytes(lengths)), Ragged(firsts * heads.shape[1], heads.reshape(-1))]
        if tails is not None:
            parts.append(Ragged(tails.offsets[firsts], tails.data))
        return buffers.side_by_side(parts)

    def load_array(self, tails: Tails, valid: np.ndarray | None) -> Any:
        present = tails.sizes > 0
        own_buffers = [buffers.bitmap(valid)]
        if self._length is None:
            lengths = sizes_in(buffers.matrix_at(tails.data, tails.starts, SIZE.itemsize, present))
            own_buffers.append(buffers.list_offsets(lengths, self.type))
        else:
            lengths = np.full(len(present), self._length)  # in Arrow, a null has its items too
        width = self._item.head.size
        first_heads = tails.starts + SIZE.itemsize
        head_starts = buffers.ranges(first_heads, lengths, width)
        heads = buffers.matrix_at(tails.data, head_starts, width, present.repeat(lengths))
        sizes = self._item.tail_sizes(heads)
        # The tails are laid end to end, and then each list's are moved to where its heads end.
        packed = buffers.offsets_of(sizes)
        moves = first_heads + lengths * width - packed[buffers.offsets_of(lengths)[:-1]]
        items = self._item.load_array(heads, Tails(tails.data, packed[:-1] + moves.repeat(lengths), sizes))
        return pa.Array.from_buffers(self.type, len(present), own_buffers, children=[items])


class MapCodec(ListCodec):
    """A map. It is given as a dict or as pairs, and comes back as pairs, since its keys may repeat."""

    def dump(self, value: Any) -> bytes:
        return super().dump(list(value.items()) if isinstance(value, Mapping) else value)


def _stored_field(field: Any, path: str) -> StoredField:
    """Return how to store an Arrow field, less its metadata. Raise FieldError if its type cannot be."""
    kind = field.type
    try:
        if pa.types.is_dictionary(kind):
            _check_dictionary(kind)
            codec = _codec(kind.value_type, path)
        else:
            codec = _codec(kind, path)
            kind = codec.type
    except FieldError:
        raise
    except ValueError as error:
        raise FieldError(f"cannot store the field {path!r}, of type {kind}: {error}") from None
    return StoredField(pa.field(field.name, kind, field.nullable), codec, path)


def _check_dictionary(kind: Any) -> None:
    if kind.ordered:
        raise ValueError("only the values are stored, and not their order. Use ordered=False")
    values = kind.value_type
    if values.num_fields or pa.types.is_null(values) or isinstance(values, pa.BaseExtensionType):
        raise ValueError(f"Arrow cannot make a dictionary of these values. Use {values} itself")


def _codec(kind: Any, path: str) -> FixedCodec | VaryingCodec:
    if kind in STRING_SOURCES["text"]:
        return Utf8Codec(kind)
    if kind in STRING_SOURCES["bytes"]:
        return BinaryCodec(kind)
    if pa.types.is_struct(kind):
        return StructCodec(kind, path + ".")
    if pa.types.is_map(kind):
        return _map_codec(kind, path)
    if pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind):
        return _list_codec(kind, path)
    if found := conversion(kind):
        return FixedCodec(kind, found)
    raise ValueError(
        "use a type of a fixed width, a string or a binary, or a list, struct, map or dictionary of those"
    )


def _list_codec(kind: Any, path: str) -> ListCodec:
    item = _stored_field(kind.value_field.with_name("item"), path + "[]")
    if pa.types.is_large_list(kind):
        return ListCodec(pa.large_list(item.field), item)
    if pa.types.is_fixed_size_list(kind):
        return ListCodec(pa.list_(item.field, kind.list_size), item)
    return ListCodec(pa.list_(item.field), item)


def _map_codec(kind: Any, path: str) -> MapCodec:
    if kind.keys_sorted:
        raise ValueError("a map's keys are stored in the order given. Use keys_sorted=False")
    entries = EntryCodec([kind.key_field.with_name("key"), kind.item_field.with_name("value")], path + ".")
    item = StoredField(pa.field("entries", entries.type, nullable=False), entries, path + "[]")
    return MapCodec(pa.map_(*entries.type), item)
