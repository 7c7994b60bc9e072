"""Merges of short vectors as SIMD instructions.

LLVM unrolls a short loop over two arrays, and takes its items one by one, since the arrays might overlap.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, overload

from kvgraph.compiler.codegen import HELPER

#: A longer vector is better off in a loop.
_MAX_BYTES = 1024
#: What each named combiner does, outside a kernel.
_UFUNCS = {"sum": np.add, "or": np.bitwise_or, "min": np.minimum, "max": np.maximum}


def is_simd(name: str, dtype: np.dtype[Any]) -> bool:
    """Can `merge_vector` do a named combiner's work? The others have carries, or rules for NaN and zeros."""
    kinds = "f" if name == "sum" else "iu"
    return len(dtype.shape) == 1 and dtype.itemsize <= _MAX_BYTES and dtype.base.kind in kinds


def merge_vector(name: str, length: int, target: np.ndarray, source: np.ndarray) -> None:
    """Merge a contiguous vector into another. In a kernel, the name and the length are constants."""
    _UFUNCS[name](target, source, out=target)


# Marked as @inlined marks a helper, so that it is not taken for a user's.
merge_vector.__dict__["is_inlined"] = True


@overload(merge_vector, jit_options=HELPER, strict=False, prefer_literal=True)
def _merge_vector(name: Any, length: Any, target: Any, source: Any) -> Any:
    if not (isinstance(name, types.Literal) and target.layout == source.layout == "C"):
        return None
    merge = name.literal_value
    count = length.literal_value
    item = target.dtype

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer = ir.VectorType(context.get_data_type(item), count).as_pointer()
        arrays = (
            context.make_array(kind)(context, builder, arg)
            for kind, arg in zip(signature.args, args, strict=True)
        )
        places = [builder.bitcast(array.data, pointer) for array in arrays]
        old, new = (builder.load(place, align=1) for place in places)
        if merge == "sum":
            merged = builder.fadd(old, new)
        elif merge == "or":
            merged = builder.or_(old, new)
        else:
            compare = builder.icmp_signed if item.signed else builder.icmp_unsigned
            is_better = compare("<" if merge == "min" else ">", new, old)
            merged = builder.select(is_better, new, old)
        builder.store(merged, places[0], align=1)

    instruction = intrinsic(lambda typing, first, second: (types.void(first, second), build))
    return lambda name, length, target, source: instruction(target, source)
