"""What `Numbers` computes otherwise than NumPy would, so as to agree with compiled code."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from kvgraph.compiler.arrays import OVERFLOWING
from kvgraph.compiler.overflow import LEAST, MOST, OVERFLOW
from kvgraph.compiler.reductions import check_against_floats
from kvgraph.compiler.vector_algebra import WRONG_SHAPES, product_type, vector_norm

#: No sum or product of two integers below this is too large for int64.
_SMALL = 2**31
#: A shift or a power by this number overflows if any larger one does, and is quick to compute exactly.
_ENOUGH_BITS = 64


def elementwise(ufunc: Any, operands: Sequence[Any], **options: Any) -> Any:
    """Return a ufunc's result for plain arrays and numbers. Raise if an item does not fit in int64."""
    if ufunc in OVERFLOWING and _is_int64(operands):
        _check_items(ufunc, [np.asarray(each, np.int64) for each in operands])
    return ufunc(*operands, **options)


def _is_int64(operands: Sequence[Any]) -> bool:
    if any(np.asarray(each).dtype.kind not in "biu" for each in operands):
        return False
    # Python's integers give way to an array's type.
    kinds = [each if isinstance(each, int) else np.asarray(each) for each in operands]
    return bool(np.result_type(*kinds) == np.int64)


def _check_items(ufunc: Any, operands: list[np.ndarray]) -> None:
    if ufunc in (np.power, np.left_shift):
        operands[1] = np.clip(operands[1], 0, _ENOUGH_BITS)
    elif all(((each > -_SMALL) & (each < _SMALL)).all() for each in operands):
        return
    elif ufunc in (np.floor_divide, np.lcm):  # NumPy's result for 0 is 0, where Python's integers may raise
        operands[1] = np.where(operands[1] == 0, 1, operands[1])
    exact = ufunc(*(np.atleast_1d(each).astype(object) for each in operands))
    if ((exact < LEAST) | (exact > MOST)).any():
        raise OverflowError(OVERFLOW)


def accumulated(function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Return the result of a function such as `np.cumsum`. Raise if it is of int64 and has wrapped around."""
    result = function(*args, **kwargs)
    if getattr(result, "dtype", None) == np.int64:
        floats = [each.astype(np.float64) if isinstance(each, np.ndarray) else each for each in args]
        options = {name: each for name, each in kwargs.items() if name not in ("dtype", "out")}
        check_against_floats(result, function(*floats, **options))
    return result


def is_real_array(item: Any) -> bool:
    """Is this a vector or a matrix of real numbers?"""
    return isinstance(item, np.ndarray) and item.dtype.kind in "biuf" and item.ndim in (1, 2)


def product(first: np.ndarray, second: np.ndarray) -> Any:
    """Return `first @ second` for vectors and matrices, added from first to last."""
    if first.shape[-1] != len(second):
        raise ValueError(WRONG_SHAPES)
    kind = product_type(first.dtype, second.dtype)
    first = first.astype(kind, copy=False)
    second = second.astype(kind, copy=False)
    if first.ndim == second.ndim == 1 and len(first) and kind != np.bool_:
        terms = elementwise(np.multiply, (first, second))
        return 0 + accumulated(np.cumsum, [terms], {})[-1]
    total = np.zeros(first.shape[:-1] + second.shape[1:], kind)
    for position in range(len(second)):
        column = first[..., position, np.newaxis] if second.ndim == 2 else first[..., position]
        total = elementwise(np.add, (total, elementwise(np.multiply, (column, second[position]))))
    return total[()]


def norm(x: np.ndarray, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    """Return `np.linalg.norm`, with the bits of compiled code wherever that can compute it."""
    is_known = ord is None or (x.ndim == 1 and not isinstance(ord, str))
    if not (is_real_array(x) and is_known) or axis is not None or keepdims:
        return np.linalg.norm(x, ord, axis, keepdims)
    kind = np.float32 if x.dtype == np.float32 else np.float64
    return kind(vector_norm(x.flat, np.float64(2 if ord is None else ord)))
