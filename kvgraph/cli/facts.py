"""The figures that sum up an algorithm's result. Each takes one pass over the rows."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kvgraph.graph.result import Result


def reach(result: Result) -> dict[str, Any]:
    reached = farthest = 0
    for values in _values(result):
        finite = values[values < math.inf]
        reached, farthest = reached + len(finite), max(farthest, finite.max(initial=0).item())
    return {"reached": reached, "farthest": farthest}


def components(result: Result) -> dict[str, Any]:
    """Count the components: each has one vertex whose id is its label."""
    from kvgraph.io.strings import compute

    return {"components": sum(compute("equal", rows[0], rows[1]).true_count for rows in result.batches())}


def triangles(result: Result) -> dict[str, Any]:
    return {"triangles": sum(int(values.sum()) for values in _values(result)) // 3}


def mean(result: Result) -> dict[str, Any]:
    return (
        {"mean": math.fsum(values.sum() for values in _values(result)) / len(result)} if len(result) else {}
    )


def _values(result: Result) -> Iterator[Any]:
    """Yield the values that are not null, a batch at a time."""
    from kvgraph.arrays.arrow import to_numpy

    return (to_numpy(rows[1], fill=0)[to_numpy(rows[1].is_valid())] for rows in result.batches())
