"""The types of times and durations: the words that declare them, their units, and where a type has any."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from kvgraph.errors import InputError

#: The words that declare a type without naming a unit.
TIME_WORDS = {"time": "M8", "duration": "m8", "date": "M8[D]"}
#: The units of Arrow's timestamps, each a thousandth of the one before.
ARROW_UNITS = ("s", "ms", "us", "ns")
#: The units whose bounds depend on the zone.
CALENDAR_UNITS = ("Y", "M", "W", "D")


def with_time_words(spec: Any) -> Any:
    """Return a declared type with NumPy's spelling for "time", "duration" and "date", in records too."""
    if isinstance(spec, str):
        if spec.endswith("[]") and spec[:-2] in TIME_WORDS:
            raise InputError(f'a list holds numbers, not {spec!r}: send each by itself, or use ("time", 8)')
        return TIME_WORDS.get(spec, spec)
    if isinstance(spec, tuple) and spec:
        return (with_time_words(spec[0]), *spec[1:])
    if isinstance(spec, list) and all(isinstance(each, tuple) and len(each) > 1 for each in spec):
        return [(name, with_time_words(kind), *shape) for name, kind, *shape in spec]
    return spec


def time_types(dtype: np.dtype[Any]) -> list[np.dtype[Any]]:
    """Return the types of times and durations that a type is, or has in its records and vectors."""
    base = dtype.base
    if base.names:
        return [found for name in base.names for found in time_types(base[name])]
    return [base] if base.kind in "mM" else []


def unit_of(dtype: np.dtype[Any]) -> str:
    """Return the unit of a time's type, which is "generic" if it names none."""
    return str(np.datetime_data(dtype)[0])


def leaf_types(kind: Any) -> Iterator[Any]:
    """Yield the Arrow types that a record or a vector consists of, or else the type itself."""
    if not kind.num_fields:
        yield kind
    for position in range(kind.num_fields):
        yield from leaf_types(kind.field(position).type)


def has_time_leaves(kind: Any) -> bool:
    """Is an Arrow type a time or a duration, or does it have one in its records and vectors?"""
    return any(pa.types.is_temporal(leaf) for leaf in leaf_types(kind))
