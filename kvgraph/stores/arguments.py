"""The checks of a store's arguments. `MessageStore` applies them to every call, before anything changes."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from kvgraph.arrays.items import ItemType, Piece, converted
from kvgraph.errors import InputError
from kvgraph.options import whole_number
from kvgraph.stores.runs import EVERY_ID, ID_TYPES

#: Partitions are numbered below this.
MAX_PARTITIONS = 1 << 62
_BOOLEANS = frozenset({bool, np.bool_})
_MASK = "they are booleans. For the ids that a mask marks, pass ids[mask]"


def checked_partition(number: Any) -> int:
    """Return a partition's number as an int."""
    if type(number) is int and 0 <= number < MAX_PARTITIONS:
        return number
    number = whole_number(number, "a partition", least=0)
    if number >= MAX_PARTITIONS:
        raise InputError(f"partitions are numbered below 2^62, not {number}")
    return number


def checked_partitions(numbers: Any) -> list[int]:
    """Return the numbers of some partitions as ints."""
    if isinstance(numbers, str | bytes) or not isinstance(numbers, Iterable):
        raise InputError(f"partitions must be a list of numbers, not {numbers!r}")
    return [checked_partition(number) for number in numbers]


def checked_int64(value: Any, name: str) -> int:
    """Return one vertex id or ordering key as an int."""
    number = value if type(value) is int else _integer(value, name)
    if number not in EVERY_ID:
        raise InputError(f"{name} must be an int64, not {number}")
    return number


def checked_range(start: Any, stop: Any) -> range:
    """Return the ids from `start` up to `stop`. Either may be None, or lie outside int64."""
    if start is None and stop is None:
        return EVERY_ID
    first = EVERY_ID.start if start is None else _integer(start, "start")
    end = EVERY_ID.stop if stop is None else _integer(stop, "stop")
    first = max(first, EVERY_ID.start)
    end = min(end, EVERY_ID.stop)
    return range(first, end) if first < end else range(0)


def checked_id_array(ids: Any) -> np.ndarray:
    """Return ids, from any collection, as a new int64 array."""
    if isinstance(ids, set | frozenset | Iterator):
        ids = list(ids)
    return np.array(_checked_ids(ids), np.int64)


def checked_piece(kind: ItemType, ids: Any, messages: Any) -> Piece:
    """Return ids with a message each. Arrays that already have the right type are not read or copied."""
    piece = Piece(_checked_ids(ids), kind.column(messages, exact=True))
    if len(piece.ids) != len(piece.messages):
        raise InputError(f"got {len(piece.ids)} vertex ids and {len(piece.messages)} messages")
    return piece


def _checked_ids(ids: Any) -> Any:
    """Return ids as a `range` with steps of one, or as an array of one of the `ID_TYPES`."""
    if isinstance(ids, range) and ids.step == 1 and ids.start in EVERY_ID and ids.stop in EVERY_ID:
        return ids
    try:
        if type(ids) is np.ndarray and ids.dtype == ID_TYPES.get(ids.itemsize, ID_TYPES[8]):
            return converted(ids, ids.dtype)
        array = converted(ids, ID_TYPES[8], exact=True)
        _refuse_other_numbers(ids)
    except InputError as error:
        raise InputError(f"vertex ids must be a flat sequence of int64: {error}") from None
    return array


def _refuse_other_numbers(ids: Any) -> None:
    """Booleans and floats can be converted to ids, but those are a mask, and these may have lost digits."""
    if not len(ids):
        return
    if hasattr(ids, "__array__") and not (array := np.asarray(ids)).dtype.hasobject:
        types = {array.dtype.type}
    else:
        types = set(map(type, ids))
    if types & _BOOLEANS:
        raise InputError(_MASK)
    if any(issubclass(each, float | np.floating) for each in types):
        raise InputError("they are floats")


def _integer(value: Any, name: str) -> int:
    if type(value) in _BOOLEANS or np.ma.is_masked(value):
        raise InputError(f"{name} must be an int64, not {value!r}")
    try:
        return operator.index(value)
    except TypeError:
        raise InputError(f"{name} must be an int64, not {value!r}") from None
