"""An argument that bounds an edge attribute, written as in `where=`."""

from __future__ import annotations

import math
from fractions import Fraction
from typing import Any

import numpy as np
import pyarrow as pa

from kvgraph.arrays.arrow import to_numpy
from kvgraph.arrays.strings import quoted
from kvgraph.errors import InputError
from kvgraph.graph.edges import WEIGHT
from kvgraph.graph.graph import Graph
from kvgraph.graph.views import edge_schema
from kvgraph.graph.weights import weight_type
from kvgraph.io.filters import comparable_scalar

#: The nanoseconds in each unit of a timestamp, and in a date's.
_NANOSECONDS = {"ns": 1, "us": 10**3, "ms": 10**6, "s": 10**9, "day": 86400 * 10**9}


def lower_bound(graph: Graph, attribute: str, given: Any, argument: str) -> int | float:
    """Return the least value of an edge attribute's type that meets `where=(attribute, ">=", given)`.

    The attribute holds numbers, dates or timestamps. A time is returned as its units since 1970. Errors
    call `given` by the name `argument`.

    >>> lower_bound(Graph.from_edges([1], [2], attributes={"year": [2024]}), "year", "2020.5", "since")
    2021
    """
    kind = edge_schema(graph.contents, indexes=True).field(attribute).type
    if attribute == WEIGHT:
        kind = pa.from_numpy_dtype(weight_type(graph.contents))
    try:
        return _least(comparable_scalar(given, kind), kind)
    except (pa.ArrowException, OverflowError, ValueError) as error:
        raise InputError(f"{argument}={quoted(given)} does not suit {attribute!r}: {error}") from None


def _least(bound: Any, kind: Any) -> int | float:
    if pa.types.is_floating(kind):
        number = float(bound.as_py())
        if math.isnan(number):
            raise ValueError("it is no number")
        return number
    if pa.types.is_temporal(kind):
        exact = Fraction(
            bound.value * _NANOSECONDS[bound.type.unit], _NANOSECONDS[getattr(kind, "unit", "day")]
        )
        limits = np.iinfo(np.int64)
    else:
        exact = bound.as_py()
        limits = np.iinfo(to_numpy(pa.nulls(0, kind)).dtype)
    if exact > limits.max:
        raise ValueError(f"it is past every {kind}")
    # Among times the least int64 stands for a null.
    least = limits.min + 1 if pa.types.is_temporal(kind) else limits.min
    return least if exact < least else math.ceil(exact)
