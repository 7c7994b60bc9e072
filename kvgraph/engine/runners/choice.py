"""How `v.choice` turns one draw into a position. Compiled and interpreted programs share this code."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from kvgraph.compiler.kernels import inlined

NOT_SEQUENCES = (
    "v.choice takes arrays, lists, ranges and tuples: write list(x) for a dict, its values or a set"
)


@inlined
def any_position(draw: float, count: int) -> int:
    if not count:
        raise ValueError("v.choice has no items to choose from")
    return int(draw * count)


@inlined
def weighted_position(draw: float, count: int, weights: Any) -> int:
    """Return the first position at which the running sum of the weights passes `draw` times their total."""
    if len(weights) != count:
        raise ValueError("v.choice needs as many weights as items")
    any_position(draw, count)  # it raises if there are no items
    total = 0.0
    for weight in weights:
        if not weight >= 0:
            raise ValueError("a weight of v.choice is negative or NaN")
        total += np.float64(weight)
    if not 0 < total < math.inf:
        raise ValueError("the weights of v.choice are all zero, or their sum is infinite")
    running = 0.0
    chosen = 0
    for position, weight in enumerate(weights):
        if weight > 0:  # so that rounding never picks an item without weight
            running += np.float64(weight)
            chosen = position
            if running > draw * total:
                break
    return chosen
