"""The types that messages and values can have, and their two containers: `Piece` and `Batch`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.recfunctions import repack_fields

from kvgraph.arrays.ragged import Packed, Ragged
from kvgraph.arrays.repeats import Repeats
from kvgraph.errors import InputError

#: Many messages: a NumPy array with a row each, or a `Ragged`.
Column = Any


class Fields(np.record):  # type: ignore[misc]
    """A record whose fields are attributes, even those named as NumPy's own are, such as `size`."""

    def __getattribute__(self, name: str) -> Any:
        if name in np.void.__getattribute__(self, "dtype").names:
            return self[name]
        return super().__getattribute__(name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in np.void.__getattribute__(self, "dtype").names:
            raise AttributeError(f"the record has no field {name!r}")
        self[name] = value


@dataclass(frozen=True)
class ItemType:
    """A scalar, record or vector (`dtype`), a list of such numbers (`varying`), or any object (`packed`)."""

    dtype: np.dtype[Any]
    varying: bool = False
    packed: bool = False

    @classmethod
    def parse(cls, spec: Any) -> ItemType:
        """Read what users write: a NumPy dtype, such a name with "[]" after it, or `object`."""
        if isinstance(spec, ItemType):
            return spec
        varying = isinstance(spec, str) and spec.endswith("[]")
        try:
            dtype = np.dtype(spec[:-2] if varying else spec)
        except (TypeError, ValueError) as error:
            raise InputError(f'{spec!r} is no NumPy dtype, list type such as "int64[]", or object') from error
        if dtype.kind == "O" and not varying:
            return cls(np.dtype(np.uint8), varying=True, packed=True)
        if dtype.hasobject or dtype.itemsize == 0 or (varying and dtype.kind not in "biuf"):
            raise InputError(f"{spec!r} has no fixed size: use object for text and other Python values")
        return cls(repack_fields(dtype, recurse=True).newbyteorder("="), varying)

    def __str__(self) -> str:
        return "object" if self.packed else f"{self.dtype}[]" if self.varying else str(self.dtype)

    def column(self, items: Any) -> Column:
        """Convert a user's sequence, refusing whatever would change a value."""
        if isinstance(items, Ragged) and self.varying and isinstance(items, Packed) == self.packed:
            return type(items)(items.offsets, converted(items.data, self.dtype))
        if self.packed:
            return Packed.of(items)
        if not self.varying:
            return converted(items, self.dtype)
        lists = [converted(item, self.dtype) for item in items]
        lengths = np.array([len(item) for item in lists], np.int64)
        return Ragged.from_lengths(lengths, np.concatenate([np.empty(0, self.dtype), *lists]))

    def zeros(self, count: int) -> Column:
        """Return zeros, empty lists or None."""
        if self.packed:
            return Packed.of([None] * count)
        if self.varying:
            return Ragged(np.zeros(count + 1, np.int64), np.empty(0, self.dtype))
        return np.zeros(count, self.dtype)

    def readable(self, column: Column) -> Column:
        """Return a view for a user's Python code, in which a record's fields are attributes."""
        if not self.dtype.base.names:
            return column
        return column.view(np.recarray if self.dtype.shape else (Fields, column.dtype))

    def flatten(self, column: Column) -> tuple[np.ndarray, ...]:
        """Return the arrays to store a column as."""
        return (column.offsets - column.offsets[0], column.used) if self.varying else (column,)

    def unflatten(self, arrays: Sequence[np.ndarray]) -> Column:
        """Return the column that `flatten` took apart, from those arrays or from their bytes."""
        if self.varying:
            return (Packed if self.packed else Ragged)(arrays[0].view(np.int64), arrays[1].view(self.dtype))
        return arrays[0].view(self.dtype.base).reshape(-1, *self.dtype.shape)


def converted(items: Any, dtype: np.dtype[Any]) -> np.ndarray:
    """Return a contiguous array with a row of `dtype` for each item. Integers and text must not change."""
    target = dtype.base
    try:
        if dtype.names and not (isinstance(items, np.ndarray) and items.dtype == dtype):
            return _records(items, dtype)
        if isinstance(items, np.ndarray):
            given = items.view(np.ndarray) if type(items).__module__.startswith("kvgraph.") else items
        else:
            given = np.array(items, target) if target.names else np.asarray(items)
            if given.dtype.kind in {"i": "fO", "u": "fO", "f": "O"}.get(target.kind, ""):
                given = _one_by_one(items, given, target)
        if given.shape == (0,):
            return np.empty(0, dtype)
        if given.ndim == 0 or given.shape[1:] != dtype.shape:
            raise ValueError(f"their shape is {given.shape}")
        if given.dtype == target:
            return np.ascontiguousarray(given)
        if given.dtype.names != target.names or (target.kind in "biuf" and given.dtype.kind not in "biuf"):
            raise ValueError(f"their type is {given.dtype}")
        with np.errstate(invalid="ignore"):
            array = np.ascontiguousarray(given, target)
        if target.kind in "biuSU":
            changed = array != given
            if target.kind in "iu" and given.dtype.kind == "f":
                # As a float, the largest integer equals the one that is just too large.
                changed |= given >= np.float64(np.iinfo(target).max + 1)
            if changed.any():
                raise ValueError(f"{given[changed][0]} would change")
    except (TypeError, ValueError, OverflowError) as error:
        name = f"({target}, {', '.join(map(str, dtype.shape))})" if dtype.shape else dtype
        raise InputError(f"cannot take these items as {name}: {error}") from error
    return array


def _one_by_one(items: Any, guess: np.ndarray, target: np.dtype[Any]) -> np.ndarray:
    """Convert numbers singly, where NumPy's guess has taken integers through floats or left them objects."""
    numbers = np.array(items, object)
    if not all(isinstance(item, int | float | np.integer | np.floating) for item in numbers.flat):
        return guess
    if target.kind == "f":
        return numbers.astype(np.float64)
    for item in numbers.flat:
        if not isinstance(item, int | np.integer) and not float(item).is_integer():
            raise ValueError(f"{item} would change")
    return np.array([int(item) for item in numbers.flat], target).reshape(numbers.shape)


def _records(items: Any, dtype: np.dtype[Any]) -> np.ndarray:
    """Convert tuples, or records of another type, checking field by field."""
    names, records = dtype.names or (), np.empty(len(items), dtype)
    if isinstance(items, np.ndarray) and items.dtype.names:
        if items.dtype.names != names:
            raise ValueError(f"their type is {items.dtype}")
        fields: list[Any] = [items[name] for name in names]
    else:
        fields = [list(field) for field in zip(*map(tuple, items), strict=True)]
        if len(items) and len(fields) != len(names):
            raise ValueError(f"a record takes a tuple of {len(names)} items")
    for name, field in zip(names, fields, strict=False):
        records[name] = converted(field, dtype[name])
    return records


def concatenate(columns: Sequence[Column]) -> Column:
    """Join columns of one type."""
    if len(columns) == 1:
        return columns[0]
    first = columns[0]
    return type(first).concatenate(columns) if isinstance(first, Ragged) else np.concatenate(columns)


class Piece(NamedTuple):
    """Messages with a vertex id each. The ids are an integer array, or a `range`, which takes no room.

    Inside a store they may also be `Repeats`.
    """

    ids: Any
    messages: Column

    @property
    def nbytes(self) -> int:
        return self.messages.nbytes + (0 if isinstance(self.ids, range) else self.ids.nbytes)

    def id_array(self) -> np.ndarray:
        if isinstance(self.ids, range):
            return np.arange(self.ids.start, self.ids.stop)
        return self.ids.expanded() if isinstance(self.ids, Repeats) else self.ids

    def part(self, start: int, stop: int | None) -> Piece:
        return Piece(self.ids[start:stop], self.messages[start:stop])

    def copy(self) -> Piece:
        return Piece(self.ids if isinstance(self.ids, range) else self.ids.copy(), self.messages.copy())

    def split(self, size: int) -> Iterator[Piece]:
        """Cut into views of about `size` bytes, or of one message where that is larger."""
        count = len(self.ids)
        if self.nbytes <= size:
            yield self
        elif isinstance(self.messages, Ragged):
            ends = self.messages.offsets * self.messages.data.itemsize + np.arange(count + 1) * 16
            start = 0
            while start < count:
                stop = max(int(np.searchsorted(ends, ends[start] + size, "right")) - 1, start + 1)
                yield self.part(start, stop)
                start = stop
        else:
            step = -(-count // -(-self.nbytes // size))
            for start in range(0, count, step):
                yield self.part(start, start + step)


class Batch(NamedTuple):
    """Messages grouped by vertex: `ids[i]`, ascending, has `messages[offsets[i]:offsets[i + 1]]`."""

    ids: np.ndarray
    offsets: np.ndarray
    messages: Column

    def part(self, start: int, stop: int) -> Batch:
        """Return the vertices from position `start` to `stop`, as a view."""
        offsets = self.offsets[start : stop + 1]
        return Batch(self.ids[start:stop], offsets - offsets[0], self.messages[offsets[0] : offsets[-1]])
