"""The precision that a graph's weights came in.

Weights are held as float64, where a float32 0.9 is 0.89999998 and so below 0.9. To compare them as their
owner would, a graph notes a narrower type in its details, which saved and derived graphs keep.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from decimal import Decimal
from typing import Any

import numpy as np

from kvgraph.arrays.cells import MAX_EXACT, float_changes
from kvgraph.arrays.items import converted
from kvgraph.errors import InputError
from kvgraph.graph.contents import Contents
from kvgraph.runtime.context import ExecutionContext

#: The key in a graph's details, and the types that it may name.
WEIGHT_TYPE = "weight_type"
NARROW_TYPES = ("float16", "float32")


def rounded_weight(weight: Any) -> str:
    """Return the cause for refusing an integer weight."""
    return (
        f"the weight {weight} is an integer that float64 would change. To keep it exact, make it an edge "
        "attribute of another name; to round it, give it as a float"
    )


def check_exact(weights: np.ndarray, fail: Callable[[int, str], InputError] | None = None) -> None:
    """Refuse an integer weight that float64 would change. `fail` makes the error, from its row and cause."""
    if weights.dtype.kind not in "iu" or weights.ndim != 1:
        return
    for row in np.flatnonzero((weights > MAX_EXACT) | (weights < -MAX_EXACT)):
        if float_changes(weights[row]):
            cause = rounded_weight(weights[row])
            raise fail(int(row), cause) if fail else InputError(cause)


def check_written(
    weights: np.ndarray, cell_at: Callable[[int], str], fail: Callable[[int, str], InputError]
) -> None:
    """Refuse a weight that was written as an integer, and has changed on its way from text to float64."""
    for row in np.flatnonzero(np.abs(weights) >= MAX_EXACT).tolist():
        cell = cell_at(row)
        if re.fullmatch(r"[+-]?[0-9]+", cell) and Decimal(cell) != float(weights[row]):
            raise fail(row, rounded_weight(cell))


def float_weights(weights: np.ndarray) -> np.ndarray:
    """Return weights of any real type as float64, which must not change an integer."""
    check_exact(weights)
    return converted(weights, np.dtype(np.float64))


def weight_type(graph: Contents) -> np.dtype[Any]:
    """Return the type that the weights came in: float64, unless it was a narrower float."""
    return np.dtype(graph.details.get(WEIGHT_TYPE, "float64"))


def with_weight_type(graph: Contents, found: Iterable[str]) -> Contents:
    """Return the graph with the widest of these types noted, if all are narrow, and otherwise with none."""
    details = {key: x for key, x in graph.details.items() if key != WEIGHT_TYPE}
    names = set(found)
    if names and names <= set(NARROW_TYPES):
        details[WEIGHT_TYPE] = max(names, key=NARROW_TYPES.index)
    return replace(graph, details=details)


def exact_weight_type(ctx: ExecutionContext, graph: Contents) -> np.dtype[Any]:
    """Return `weight_type` if it still holds every weight, which after a sum it may not; else float64."""
    noted = weight_type(graph)
    partitions = graph.edges.partitions
    if noted == np.float64 or "weight" not in graph.edges.attributes:
        return np.dtype(np.float64)

    def holds(partition: int) -> bool:
        blocks = partitions[partition].column("weight")
        with np.errstate(over="ignore"):
            return all(np.array_equal(weights.astype(noted), weights, equal_nan=True) for weights in blocks)

    exact = all(ctx.comm.all_gather(all(ctx.threads.each(sorted(partitions), holds))))
    return noted if exact else np.dtype(np.float64)
