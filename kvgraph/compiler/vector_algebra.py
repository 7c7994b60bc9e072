"""Rules for products and norms of vectors, which Numba leaves to SciPy.

They add from first to last, as `kvgraph.arrays.numbers` does for interpreted code.
"""

from __future__ import annotations

import math
import operator
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.np.numpy_support import as_dtype

from kvgraph.compiler.kernels import inlined
from kvgraph.compiler.overflow import checked_add, checked_multiply
from kvgraph.compiler.rules import REALS, generated, nested, rule

WRONG_SHAPES = "the shapes in a product do not match"


class _Product(NamedTuple):
    """The code for a product of `a` and `b`, inside a loop over their shared axis `k`."""

    #: The result before anything is added.
    zero: str
    #: The loops over the other axes.
    loops: list[str]
    #: The item of the result to which `left * right` is added.
    total: str
    left: str
    right: str


_OVER_ROWS = "for i in range(len(a)):"
_OVER_COLUMNS = "for j in range(b.shape[1]):"
#: The products, by the ranks of `a` and `b`.
_PRODUCTS = {
    (1, 1): _Product("kind(0)", [], "result", "a[k]", "b[k]"),
    (2, 1): _Product("np.zeros(len(a), kind)", [_OVER_ROWS], "result[i]", "a[i, k]", "b[k]"),
    (1, 2): _Product("np.zeros(b.shape[1], kind)", [_OVER_COLUMNS], "result[j]", "a[k]", "b[k, j]"),
    (2, 2): _Product(
        "np.zeros((len(a), b.shape[1]), kind)",
        [_OVER_ROWS, _OVER_COLUMNS],
        "result[i, j]",
        "a[i, k]",
        "b[k, j]",
    ),
}


def product_type(first: np.dtype[Any], second: np.dtype[Any]) -> np.dtype[Any]:
    """Return the type in which arrays of two types are multiplied. Narrow integers widen first."""
    if np.result_type(first, second) == np.uint64:
        return np.dtype(np.uint64)
    wide = [np.int64 if each.kind in "iu" and each.itemsize < 8 else each for each in (first, second)]
    return np.result_type(*wide)


def _is_real_array(kind: Any) -> bool:
    return isinstance(kind, types.Array) and isinstance(kind.dtype, REALS) and kind.ndim in (1, 2)


@rule(np.dot, operator.matmul, np.vdot)
def _product(function: Any, first: Any, second: Any) -> Any:
    if not (_is_real_array(first) and _is_real_array(second)):
        return None
    ranks = first.ndim, second.ndim
    kind = product_type(as_dtype(first.dtype), as_dtype(second.dtype))
    if kind == np.bool_ or (function is np.vdot and ranks != (1, 1)):
        return None
    zero, loops, total, left, right = _PRODUCTS[ranks]
    step = f"{total} = add({total}, multiply(kind({left}), kind({right})))"
    lines = [
        f"if a.shape[-1] != len(b): raise ValueError({WRONG_SHAPES!r})",
        f"result = {zero}",
        *nested(["for k in range(len(b)):", *loops, step]),
        "return result",
    ]
    if kind == np.int64:
        return generated("product", "a, b", lines, kind=kind.type, add=checked_add, multiply=checked_multiply)
    return generated("product", "a, b", lines, kind=kind.type, add=operator.add, multiply=operator.mul)


@inlined
def vector_norm(items: Any, order: float) -> float:
    """Return a norm of some numbers, computed in float64. Interpreted code calls this too."""
    total = math.inf if order == -math.inf else 0.0
    for item in items:
        size = abs(np.float64(item))
        if order == 2:
            total += size * size
        elif order == 1:
            total += size
        elif order == 0:
            total += size != 0
        elif order == math.inf:
            total = np.maximum(total, size)
        elif order == -math.inf:
            total = np.minimum(total, size)
        else:
            total += size**order
    if order == 2:
        return math.sqrt(total)
    if order in (0.0, 1.0, math.inf, -math.inf):
        return total
    return total ** (1 / order)


@rule(np.linalg.norm)
def _norm(function: Any, array: Any, ord: Any = None) -> Any:
    if not _is_real_array(array):
        return None
    kind = np.float32 if array.dtype == types.float32 else np.float64
    if ord is None:
        return generated("norm", "x", ["return kind(apply(x.flat, 2.0))"], kind=kind, apply=vector_norm)
    if array.ndim != 1 or not isinstance(ord, REALS):
        return None
    lines = ["return kind(apply(x.flat, np.float64(order)))"]
    return generated("norm", "x, order", lines, kind=kind, apply=vector_norm)
