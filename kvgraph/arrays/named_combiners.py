"""The combiners that have names: what they accept, and their folds in NumPy, which need no compiler."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

import numpy as np

from kvgraph.errors import InputError

if TYPE_CHECKING:
    from kvgraph.arrays.items import ItemType

#: What each name does to numbers.
_UFUNCS: dict[str, np.ufunc] = {"sum": np.add, "min": np.minimum, "max": np.maximum, "or": np.bitwise_or}
#: NumPy's kinds of times that each name takes: "M" for times, and "m" for durations.
_OF_TIMES = {"sum": "m", "min": "Mm", "max": "Mm", "or": ""}
#: What a combiner may be, as errors list it.
CHOICES = '"sum", "min", "max", "or" or a function of two messages'


def field_types(dtype: np.dtype[Any]) -> list[np.dtype[Any]]:
    """Return the types of a record's fields, or else the type alone."""
    return [dtype[name] for name in dtype.names] if dtype.names else [dtype]


def check_named(name: Any, kind: ItemType) -> None:
    """Raise unless this names a combiner that can merge messages of this type."""
    if not isinstance(name, str) or name not in _UFUNCS:
        raise InputError(f"a combiner is {CHOICES}, not {name!r}")
    if kind.packed:
        return
    letters = {field.kind for field in field_types(kind.dtype.base)}
    if kind.varying or not letters <= set("biuf" + _OF_TIMES[name]):
        raise InputError(f"cannot take the {name} of messages of type {kind}: give a function instead")
    if name == "sum" and "b" in letters:
        raise InputError('a sum does not fit in bool: use an integer type, or "or" for "any"')
    if name == "or" and "f" in letters:
        raise InputError(f'"or" is bitwise, and {kind} has floats: declare an integer type or bool')


def is_exact(name: str, kind: ItemType) -> bool:
    """Does a named combiner give the same bits in any order, so that messages may be combined early?"""
    if kind.varying:
        return False
    base = kind.dtype.base
    if name == "sum" and any(field.kind == "m" for field in field_types(base)):
        return False  # whether it overflows on the way depends on the order
    if all(field.kind != "f" for field in field_types(base)):
        return True
    # A sum of floats rounds, and records with a NaN have no order.
    return name != "sum" and not base.names


def fold_with_numpy(name: str, messages: Any, offsets: np.ndarray) -> np.ndarray | None:
    """Return one message for each group `messages[offsets[i]:offsets[i + 1]]`. No group may be empty.

    The bits are those of `Combiner.fold`. Where NumPy cannot plainly give them, this returns None: for all
    but numbers and vectors, for NaN, for a sum that may not fit, and for several sums of floats.
    """
    if not isinstance(messages, np.ndarray) or messages.dtype.kind not in "biuf":
        return None
    messages = messages[offsets[0] : offsets[-1]]
    starts = offsets[:-1] - offsets[0]
    if len(starts) == len(messages):
        return messages.copy()
    if messages.dtype.kind == "f":
        folded = _fold_floats(name, messages, starts)
        if folded is None or np.count_nonzero(folded != folded):
            return None
        return folded
    if name == "sum" and not _sums_surely_fit(messages, offsets):
        return None
    return _UFUNCS[name].reduceat(messages, starts, dtype=messages.dtype)


def _fold_floats(name: str, messages: np.ndarray, starts: np.ndarray) -> np.ndarray | None:
    """Return the fold of each group, or None if there are several groups to sum."""
    if name == "sum":
        if len(starts) > 1:
            return None
        # Of NumPy's sums, only a running one adds strictly from first to last.
        with np.errstate(all="ignore"):
            return np.add.accumulate(messages)[-1:].copy()
    best_of = _UFUNCS[name].reduceat
    folded = best_of(messages, starts)
    if np.count_nonzero(folded) == folded.size:
        return folded
    # NumPy takes -0.0 and 0.0 as equal. The sign of the best number is the best of the signs.
    return np.copysign(folded, best_of(np.copysign(1, messages), starts))


def _sums_surely_fit(messages: np.ndarray, offsets: np.ndarray) -> bool:
    """Would the longest group's sum fit even if all its integers were the least, or the greatest?"""
    longest = len(messages) if len(offsets) == 2 else int(np.diff(offsets).max())
    least = messages.item(messages.argmin())
    greatest = messages.item(messages.argmax())
    low, high = _limits(messages.dtype)
    return bool(low <= least * longest and greatest * longest <= high)


@functools.cache
def _limits(dtype: np.dtype[Any]) -> tuple[int, int]:
    """Return the least and the greatest integer of a type."""
    return np.iinfo(dtype).min, np.iinfo(dtype).max
