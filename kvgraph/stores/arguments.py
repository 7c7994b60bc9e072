"""The checks of a store's arguments. `MessageStore` applies them to every call, before anything changes."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np

from kvgraph.arrays.items import converted
from kvgraph.errors import InputError
from kvgraph.options import whole_number
from kvgraph.stores.fences import GREATEST_KEY, LEAST_KEY

#: Partitions are numbered below this.
MAX_PARTITIONS = 1 << 62
_BOOLEANS = frozenset({bool, np.bool_})
_ONLY_INT = frozenset({int})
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


def checked_key(value: Any, name: str) -> int:
    """Return one ordering key as an int."""
    number = value if type(value) is int else checked_integer(value, name)
    if not LEAST_KEY <= number <= GREATEST_KEY:
        raise InputError(f"{name} must be an int64, not {number}")
    return number


def checked_keys(keys: Any, count: int) -> int | np.ndarray:
    """Return the ordering key of `count` messages, or an array with a key for each."""
    is_one = type(keys) is int or isinstance(keys, str | bytes) or not hasattr(keys, "__len__")
    if is_one or getattr(keys, "ndim", 1) == 0:
        return checked_key(keys, "an ordering key")
    array = checked_integers(keys, np.dtype(np.int64), "ordering keys")
    if len(array) != count:
        raise InputError(f"got {count} vertex ids and {len(array)} ordering keys")
    return array


def checked_integer(value: Any, name: str) -> int:
    """Return an integer of any type as an int."""
    if type(value) in _BOOLEANS or np.ma.is_masked(value):
        raise InputError(f"{name} must be an int64, not {value!r}")
    try:
        return operator.index(value)
    except TypeError:
        raise InputError(f"{name} must be an int64, not {value!r}") from None


def checked_integers(items: Any, dtype: np.dtype[Any], name: str) -> np.ndarray:
    """Return ids or keys as an array. One that has the right type already is not read or copied."""
    if type(items) is list and _ONLY_INT.issuperset(map(type, items)):
        with suppress(OverflowError):  # the checks below put it into words
            return np.array(items, dtype)
    if type(items) is range and items and items[0] >= 0 and max(items[0], items[-1]) < GREATEST_KEY:
        items = np.arange(items.start, items.stop, items.step)
    try:
        array = converted(items, dtype, exact=True)
        _refuse_other_numbers(items)
    except InputError as error:
        raise InputError(f"{name} must be a flat sequence of {dtype}: {error}") from None
    return array


def _refuse_other_numbers(items: Any) -> None:
    """Booleans and floats can be converted to ids, but those are a mask, and these may have lost digits."""
    if not len(items):
        return
    if hasattr(items, "__array__") and not (array := np.asarray(items)).dtype.hasobject:
        types = {array.dtype.type}
    else:
        types = set(map(type, items))
    if types & _BOOLEANS:
        raise InputError(_MASK)
    if any(issubclass(each, float | np.floating) for each in types):
        raise InputError("they are floats")
