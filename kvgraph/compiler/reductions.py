"""Rules for an array's sum, mean, least and greatest along an axis.

They fold from first to last, as `kvgraph.arrays.numbers` does for interpreted code.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numba import types
from numba.np.numpy_support import as_dtype

from kvgraph.compiler.rules import REALS, generated, rule

#: Each takes `new` into `old`.
REDUCTIONS = {
    "sum": "old + kind(new)",
    "mean": "old + kind(new)",
    "min": "new if not step or new < old or new != new else old",
    "max": "new if not step or new > old or new != new else old",
}


@rule(np.sum, np.mean, np.min, np.amin, np.max, np.amax)
def _along_axis(function: Any, array: Any, axis: Any) -> Any:
    if not (
        isinstance(array, types.Array) and isinstance(array.dtype, REALS) and isinstance(axis, types.Integer)
    ):
        return None
    name, rank = function.__name__.removeprefix("a"), array.ndim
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
        f"            result[outer * after + inner] = {REDUCTIONS[name]}",
    ]
    if name == "mean":
        lines.append("for i in range(len(result)): result[i] = result[i] / kind(count) if count else np.nan")
    shape = "".join(f"array.shape[{other} + (axis <= {other})], " for other in range(rank - 1))
    lines.append(f"return result.reshape(({shape}))" if shape else "return result[0]")
    kind = function(np.zeros(1, as_dtype(array.dtype))).dtype.type
    return generated(name, "array, axis", lines, kind=kind)
