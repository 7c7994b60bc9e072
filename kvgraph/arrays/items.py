"""The types that messages and values can have, and their two containers: `Piece` and `Batch`."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.lib.recfunctions import repack_fields

from kvgraph.arrays.objects import decode_each
from kvgraph.arrays.ragged import Packed, Ragged, checked_offsets, require_sequence
from kvgraph.arrays.repeats import Repeats
from kvgraph.errors import InputError

#: Many messages: a NumPy array with a row each, or a `Ragged`.
Column = Any
#: Returns what a user gave for times ("M") or for durations ("m") as an array of them.
TimeConverter = Callable[[Any, str], Any]
#: For each kind of NumPy type, the kinds that may be cast to it.
_SOURCES = {"b": "biuf", "i": "biuf", "u": "biuf", "f": "biuf", "c": "biufc", "m": "mi", "M": "Mi"}
#: For each kind of type, the kinds that NumPy may give a list when it has not kept its numbers exact.
_DOUBTFUL_GUESSES = {"i": "fO", "u": "fO", "f": "O"}
_MASKED = frozenset({np.ma.MaskedArray, np.ma.mvoid, type(np.ma.masked)})
#: The longest list of plain numbers that is worth checking in Python, without NumPy's fixed costs.
_SHORT_LIST = 64
_FLOAT64 = np.dtype(np.float64)
#: A float64 holds every integer up to this one.
_LARGEST_EXACT_INTEGER = 2**53
#: For the commonest types, the Python type that NumPy takes exactly or refuses.
_PLAIN_NUMBERS = {_FLOAT64: {float}, np.dtype(np.int64): {int}, np.dtype(np.uint64): {int}}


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
    #: Where a program's type has times, the `Timeline` that they are on. See `TimedType`.
    timeline = cast(Any, None)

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

    @property
    def has_python_items(self) -> bool:
        """Whether an item is a Python value. A subclass's are: text, bytes, or the dict of a row."""
        return self.packed or type(self) is not ItemType

    def __str__(self) -> str:
        if self.packed:
            return "object"
        return f"{self.dtype}[]" if self.varying else str(self.dtype)

    def column(self, items: Any, exact: bool = False) -> Column:
        """Convert a user's sequence, refusing whatever would change a value. `converted` explains `exact`."""
        if not self.varying:
            return converted(items, self.dtype, exact)
        if self.packed and type(items) is list:
            return Packed.of(items)
        if type(items) is (Packed if self.packed else Ragged):
            data = converted(items.data, self.dtype, exact)
            return type(items)(checked_offsets(items.offsets, len(data)), data)
        require_sequence(items)
        if self.packed:
            return Packed.of(items)
        lists = [converted(item, self.dtype, exact) for item in items]
        lengths = np.array([len(item) for item in lists], np.int64)
        return Ragged.from_lengths(lengths, np.concatenate([np.empty(0, self.dtype), *lists]))

    def accepted(self, items: Any, exact: bool = False) -> Column:
        """`column`, for items that a program or its caller gives. A `TimedType` puts them on its timeline."""
        return self.column(items, exact)

    def items_in(self, data: bytes, bounds: Sequence[int]) -> list[Any]:
        """Return the items of a varying type that lie between each bound and the next, counted in bytes."""
        if self.packed:
            return decode_each(data, bounds)
        pairs = itertools.pairwise(bounds)
        return [np.frombuffer(bytearray(data[start:stop]), self.dtype) for start, stop in pairs]

    def zeros(self, count: int) -> Column:
        """Return zeros, empty lists or None."""
        if self.packed:
            return Packed.of([None] * count)
        if self.varying:
            return Ragged(np.zeros(count + 1, np.int64), np.empty(0, self.dtype))
        return np.zeros(count, self.dtype)

    def field_type(self, name: str) -> ItemType:
        """Return the type of one of a record's fields."""
        return ItemType(self.dtype[name])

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


def converted(
    items: Any, dtype: np.dtype[Any], exact: bool = False, times: TimeConverter | None = None
) -> np.ndarray:
    """Return a contiguous array with a row of `dtype` for each item.

    Integers, times and text must keep their values, and no item may be masked. Floats are rounded to a
    narrower float. So are integers, as in Python's arithmetic, unless `exact` is set. That also refuses
    a float that would become infinite, a null that would become NaN, and a number given as a time.
    """
    if type(items) is np.ndarray and items.ndim == 1 and items.dtype == dtype and not times:
        return np.ascontiguousarray(items)
    target = dtype.base
    try:
        if type(items) is list and len(items) <= _SHORT_LIST and _are_plain_numbers(items, dtype):
            return np.array(items, dtype)
        _refuse_missing(items, exact)
        if dtype.names and (times or not (isinstance(items, np.ndarray) and items.dtype == dtype)):
            return _records(items, dtype, exact, times)
        if times and target.kind in "mM":
            items = times(items, target.kind)
        given = _as_array(items, target)
        if given.shape == (0,):
            return np.empty(0, dtype)
        if given.ndim == 0 or given.shape[1:] != dtype.shape:
            raise ValueError(f"their shape is {given.shape}")
        if exact and target.kind in "mM" and given.dtype.kind == "i":
            raise ValueError('plain numbers have no unit. Give them one, as in .astype("datetime64[ms]")')
        array = np.ascontiguousarray(given) if given.dtype == target else _cast(given, target)
        if exact and target.kind in "fc":
            _refuse_inexact_floats(items, given, array)
    except (TypeError, ValueError, OverflowError) as error:
        name = f"({target}, {', '.join(map(str, dtype.shape))})" if dtype.shape else dtype
        raise InputError(f"cannot take these items as {name}: {error}") from error
    return array


def _refuse_inexact_floats(items: Any, given: np.ndarray, floats: np.ndarray) -> None:
    """Raise ValueError if items have changed on their way to the array `given`, or from that to floats."""
    _refuse_rounded_integers(items, floats)
    if given.dtype != floats.dtype:
        _refuse_changed(given, _lost_in_floats(given, floats))


def _are_plain_numbers(items: list[Any], dtype: np.dtype[Any]) -> bool:
    """Whether a list has only Python's own numbers, which NumPy either keeps as `dtype` or refuses."""
    types = set(map(type, items))
    if types == _PLAIN_NUMBERS.get(dtype):
        return True
    return types == {int} and dtype == _FLOAT64 and max(map(abs, items)) <= _LARGEST_EXACT_INTEGER


def _as_array(items: Any, target: np.dtype[Any]) -> np.ndarray:
    """Return items as an array that has their values unchanged, and is yet to be cast to `target`."""
    if isinstance(items, np.ndarray):
        is_ours = type(items).__module__.startswith("kvgraph.")  # such an array has its own arithmetic
        return items.view(np.ndarray) if is_ours else items
    if target.names:
        return np.array(items, target)
    guess = np.asarray(items)
    if guess.dtype.kind in _DOUBTFUL_GUESSES.get(target.kind, ""):
        return _one_by_one(items, guess, target)
    return guess


def _cast(given: np.ndarray, target: np.dtype[Any]) -> np.ndarray:
    """Return an array as another type. Raise ValueError if an integer, a time or a text would change."""
    if target.kind in "mM" and given.dtype.kind in "OSU":
        given = given.astype(target.kind + "8")  # NumPy picks a unit that keeps every digit
    can_cast = target.kind not in _SOURCES or given.dtype.kind in _SOURCES[target.kind]
    if given.dtype.names != target.names or not can_cast:
        raise ValueError(f"their type is {given.dtype}")
    with np.errstate(invalid="ignore", over="ignore"):
        array = np.ascontiguousarray(given, target)
    if given.dtype.kind in "mM" and target.kind in "mM":
        _refuse_changed(given, (array.astype(given.dtype) != given) & ~np.isnat(given))
    if target.kind in "biuSU":
        changed = array != given
        if target.kind in "iu" and given.dtype.kind == "f":
            # As a float, the largest integer equals the one that is just too large.
            changed |= given >= np.float64(np.iinfo(target).max + 1)
        _refuse_changed(given, changed)
    return array


def _lost_in_floats(given: np.ndarray, floats: np.ndarray) -> np.ndarray:
    """Mark the integers that a cast to floats has rounded, and the numbers that it has made infinite."""
    if given.dtype.kind not in "iu":
        return np.isinf(floats) & ~np.isinf(given)
    with np.errstate(invalid="ignore"):
        changed = floats.real.astype(given.dtype) != given
    return changed | np.isinf(floats) | (floats.real >= np.float64(np.iinfo(given.dtype).max + 1))


def _refuse_rounded_integers(items: Any, floats: np.ndarray) -> None:
    """NumPy takes a list's integers through floats if it has a float too, so look at the list itself."""
    if isinstance(items, list | tuple):
        large = np.abs(floats) >= 2.0 ** (np.finfo(floats.dtype).nmant + 1)  # smaller integers are all exact
        if large.any():
            for item, stored in zip(np.array(items, object)[large], floats[large].tolist(), strict=True):
                if isinstance(item, int | np.integer) and int(item) != stored:
                    raise ValueError(f"{item} would change")


def _refuse_changed(given: np.ndarray, changed: np.ndarray) -> None:
    if changed.any():
        raise ValueError(f"{given[changed][0]} would change")


def _refuse_missing(items: Any, nulls_too: bool) -> None:
    """Refuse masked items, whose mask NumPy would drop; and if asked, nulls, which it would turn into NaN."""
    if type(items) in (list, tuple):
        missing = not _MASKED.isdisjoint(map(type, items)) and any(map(_is_masked, items))
    else:
        missing = _is_masked(items) or (nulls_too and _count_nulls(items) > 0)
    if missing:
        raise ValueError("some are masked or null. Leave those out, or fill them in")


def _is_masked(item: Any) -> bool:
    """Whether any part of an array is masked. A record's mask has a byte for each field."""
    return isinstance(item, np.ma.MaskedArray) and b"\1" in np.ma.getmaskarray(item).tobytes()


def _count_nulls(items: Any) -> int:
    """Count the nulls of an Arrow array, a Polars series, or a pandas series of a nullable type."""
    if hasattr(type(items), "null_count") and not hasattr(items, "columns"):
        return int(items.null_count() if callable(items.null_count) else items.null_count)
    if hasattr(getattr(items, "dtype", None), "na_value"):
        return int(items.isna().sum())
    return 0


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


def _records(items: Any, dtype: np.dtype[Any], exact: bool, times: TimeConverter | None) -> np.ndarray:
    """Convert tuples, or records of another type, checking field by field."""
    require_sequence(items)
    names = dtype.names or ()
    records = np.empty(len(items), dtype)
    if isinstance(items, np.ndarray) and items.dtype.names:
        if items.dtype.names != names:
            raise ValueError(f"their type is {items.dtype}")
        fields: list[Any] = [items[name] for name in names]
    else:
        for record in {type(item): item for item in items}.values():  # one of each type
            require_sequence(record)
        fields = [list(field) for field in zip(*map(tuple, items), strict=True)]
        if len(items) and len(fields) != len(names):
            raise ValueError(f"a record takes a tuple of {len(names)} items")
    for name, field in zip(names, fields, strict=False):
        records[name] = converted(field, dtype[name], exact, times)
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
            parts = -(-self.nbytes // size)
            step = -(-count // parts)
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
