"""Rules for NumPy's functions that put several items of an array together.

Those along an axis fold from first to last, and none wraps an int64 around. `kvgraph.arrays.numbers` does
the same for interpreted code.
"""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
from numba import types
from numba.np.numpy_support import as_dtype

from kvgraph.compiler.kernels import inlined
from kvgraph.compiler.overflow import OVERFLOW, checked_add
from kvgraph.compiler.rules import INTEGERS, REALS, generated, is_narrow, is_unsigned, rule

#: For each reduction, the expression that folds the item `new` into the result so far, `old`.
_REDUCTIONS = {
    "sum": "add(old, kind(new))",
    "mean": "old + kind(new)",
    "min": "new if not step or new < old or new != new else old",
    "max": "new if not step or new > old or new != new else old",
}
#: These add, subtract or multiply items, and give integers for integers.
ACCUMULATING = {
    *(np.sum, np.prod, np.cumsum, np.cumprod, np.nansum, np.nanprod, np.nancumsum, np.nancumprod),
    *(np.diff, np.ediff1d, np.ptp, np.trace, np.outer, np.kron, np.cross, np.convolve, np.correlate),
}
#: These give floats, but Numba adds integers on the way.
AVERAGING = {np.average, np.median, np.nanmedian}
#: The methods of an array that need a rule even when they are called without arguments.
RULED_METHODS = {"sum", "prod", "cumsum", "cumprod", "dot", "argsort"}
#: The methods that need one when they are given an axis.
AXIS_METHODS = set(_REDUCTIONS)


@rule(np.sum, np.mean, np.min, np.amin, np.max, np.amax)
def _along_axis(function: Any, array: Any, axis: Any) -> Any:
    if not (
        isinstance(array, types.Array) and isinstance(array.dtype, REALS) and isinstance(axis, types.Integer)
    ):
        return None
    name = function.__name__.removeprefix("a")  # `amin` is `min`
    rank = array.ndim
    # The array is taken as three axes: all those before `axis`, that one, and all those after it.
    lines = [
        f"if not -{rank} <= axis < {rank}: raise ValueError('the array has no such axis')",
        f"axis, before, after = axis % {rank}, 1, 1",
        "for other in range(axis): before *= array.shape[other]",
        f"for other in range(axis + 1, {rank}): after *= array.shape[other]",
        "count, items = array.shape[axis], array.ravel()",
        f"if not count: raise ValueError('{name}() of nothing')" if name in ("min", "max") else "",
        "result = np.zeros(before * after, kind)",
        "for outer in range(before):",
        "    for step in range(count):",
        "        for inner in range(after):",
        "            old, new = result[outer * after + inner], items[(outer * count + step) * after + inner]",
        f"            result[outer * after + inner] = {_REDUCTIONS[name]}",
    ]
    if name == "mean":
        lines.append("for i in range(len(result)): result[i] = result[i] / kind(count) if count else np.nan")
    # The result has every axis but `axis`.
    shape = "".join(f"array.shape[{other} + (axis <= {other})], " for other in range(rank - 1))
    lines.append(f"return result.reshape(({shape}))" if shape else "return result[0]")
    kind = function(np.zeros(1, as_dtype(array.dtype))).dtype.type
    add = checked_add if kind is np.int64 else operator.add
    return generated(name, "array, axis", lines, kind=kind, add=add)


@rule(np.sum)
def _total(function: Any, array: Any) -> Any:
    if not (isinstance(array, types.Array) and array.dtype == types.int64):
        return None
    lines = ["total = 0", "for item in array.flat: total = add(total, item)", "return total"]
    return generated("total", "array", lines, add=checked_add)


@inlined
def check_against_floats(result: Any, estimate: Any) -> None:
    """Raise if integers have wrapped around, which puts them 2**64 or more from what floats give."""
    if not np.all(np.asarray(np.abs(estimate - result) < 2.0**62)):
        raise OverflowError(OVERFLOW)


@rule(*ACCUMULATING, *AVERAGING)
def _of_integers(function: Any, *arguments: Any, **keywords: Any) -> Any:
    """Compute in int64 and check the result, or compute in floats where the result is a float anyway."""
    given = {f"x{position}": kind for position, kind in enumerate(arguments)} | keywords
    arrays = {name: kind.dtype for name, kind in given.items() if isinstance(kind, types.Array)}
    if not _can_overflow(list(arrays.values())):
        return None
    if function is np.sum and len(given) == 1 and is_narrow(arguments[0].dtype):
        return None  # no array is long enough to overflow

    def call(dtype: str, names: list[str]) -> str:
        """Return a call with the arguments of these names, and with their arrays converted to `dtype`."""
        parts = []
        for name in names:
            value = f"{name}.astype(np.{dtype})" if name in arrays else name
            parts.append(f"{name}={value}" if name in keywords else value)
        return f"apply({', '.join(parts)})"

    if function in AVERAGING:
        lines = [f"return {call('float64', list(given))}"]
    else:
        untyped = [name for name, kind in given.items() if not isinstance(kind, types.DTypeSpec)]
        lines = [
            f"result = {call('int64', list(given))}",
            f"check(result, {call('float64', untyped)})",
            "return result",
        ]
    return generated("of_integers", ", ".join(given), lines, apply=function, check=check_against_floats)


def _can_overflow(items: list[Any]) -> bool:
    """Are arrays of these types all integers, none of them uint64, and not all booleans?"""
    if all(item == types.boolean for item in items):
        return False
    return all(isinstance(item, INTEGERS) and not is_unsigned(item) for item in items)
