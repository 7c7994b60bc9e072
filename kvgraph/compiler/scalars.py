"""Rules for Python's operators on numbers.

A number that a program reads is an int64, a uint64, a float64 or a bool, and stands for Python's. An
integer result that does not fit in int64 is an error. But if an operand is a uint64, so is the result, which
then wraps around past 64 bits and is an error if it is negative. A narrower number is one that the program
made, as with `np.float32(x)`, and follows NumPy.
"""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic, models, register_model
from numba.np.numpy_support import as_dtype

from kvgraph.compiler import overflow
from kvgraph.compiler.kernels import inlined, unchanged
from kvgraph.compiler.rules import (
    INTEGERS,
    REALS,
    generated,
    implementation,
    is_narrow,
    is_unsigned,
    refusal,
    rule,
    wide,
)

#: Floats hold every integer up to here.
EXACT = 2**53
COMPARISONS = operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne
#: The operator that each augmented assignment applies.
IN_PLACE: dict[Any, Any] = {
    operator.iadd: operator.add,
    operator.isub: operator.sub,
    operator.imul: operator.mul,
    operator.itruediv: operator.truediv,
    operator.ifloordiv: operator.floordiv,
    operator.imod: operator.mod,
    operator.ipow: operator.pow,
    operator.ilshift: operator.lshift,
    operator.irshift: operator.rshift,
    operator.iand: operator.and_,
    operator.ior: operator.or_,
    operator.ixor: operator.xor,
}
BINARY = tuple(IN_PLACE.values())

#: The error for a result that uint64 cannot hold.
_NEGATIVE = "a negative number came of a uint64: convert it first with np.int64(x)"
#: Two expressions for each operator with a uint64 operand: whether the result is negative, and the result if
#: it is not. `a` and `b` are the operands, and `x` and `y` are their bits as uint64.
_UNSIGNED = {
    operator.add: ("(a < 0 and -x > y) or (b < 0 and -y > x)", "x + y"),
    operator.sub: ("order(a, b) < 0", "x - y"),
    operator.mul: ("(a < 0 and y) or (b < 0 and x)", "x * y"),
    operator.floordiv: ("y and (a < 0 or (b < 0 and x))", "x // y"),
    operator.mod: ("b < 0 and x % -y", "x % -y if b < 0 else (y - -x % y) % y if a < 0 else x % y"),
    operator.and_: ("False", "x & y"),
    operator.or_: ("a < 0 or b < 0", "x | y"),
    operator.xor: ("a < 0 or b < 0", "x ^ y"),
    operator.lshift: ("a < 0", "shift_left(x, b)"),
    operator.rshift: ("a < 0", "shift_right(x, b)"),
    operator.pow: ("a < 0 and y & np.uint64(1)", "power(x, b)"),
}


def negative_power(base: Any, exponent: Any) -> Any:
    """Stands for a `**` whose exponent is written with a minus sign, so that integers give a float."""
    raise NotImplementedError


@rule(negative_power)
def _negative_power(operation: Any, base: Any, exponent: Any) -> Any:
    if isinstance(base, INTEGERS) and isinstance(exponent, INTEGERS):
        return _float_power
    return implementation(operator.pow, base, exponent) or _plain_power


@rule(*IN_PLACE)
def _in_place(operation: Any, left: Any, right: Any) -> Any:
    return implementation(IN_PLACE[operation], left, right) if isinstance(left, REALS) else None


@rule(*BINARY, *COMPARISONS)
def _narrow(operation: Any, *operands: Any) -> Any:
    """NumPy computes in the narrow type, to which Python's numbers give way."""
    if not all(isinstance(each, REALS) for each in operands) or not any(map(is_narrow, operands)):
        return None
    common = np.result_type(*map(_as_numpy_sees, operands))
    if common.kind == "f":
        kind = types.float64
        lines = [f"a, b = np.float64(np.{common}(a)), np.float64(np.{common}(b))"]
    elif operation in (*COMPARISONS, operator.truediv):
        return None
    else:
        refuse = f"raise OverflowError('an integer does not fit in {common}')"
        kind = types.int64
        lines = [f"if np.{common}(a) != a or np.{common}(b) != b: {refuse}"]
        lines.append("a, b = np.int64(a), np.int64(b)")
    result = "apply(a, b)" if operation in COMPARISONS else f"np.{common}(apply(a, b))"
    if kind == types.int64 and operation in _WRAPPING:
        apply = _WRAPPING[operation]
    else:
        apply = implementation(operation, kind, kind) or operation
    return generated("narrow", "a, b", [*lines, f"return {result}"], apply=apply)


def _as_numpy_sees(kind: Any) -> Any:
    """Return what stands for an operand in `np.result_type`: a narrow dtype, or else a Python number."""
    if is_narrow(kind):
        return as_dtype(kind)
    return 0.0 if isinstance(kind, types.Float) else 0


@rule(*COMPARISONS)
def _compare(operation: Any, left: Any, right: Any) -> Any:
    """Numba compares unlike numbers as floats."""
    operands = left, right
    if not all(isinstance(each, types.Integer | types.Float) for each in operands):
        return None
    if types.unliteral(left) == types.unliteral(right) or any(map(_is_small, operands)):
        return None
    order = "order(a, b)"
    if isinstance(right, types.Float):
        order = "order_of_float(a, b)"
    elif isinstance(left, types.Float):
        order = "-order_of_float(b, a)"
    scope = {"apply": operation, "order": _order, "order_of_float": _order_of_float}
    return generated("compare", "a, b", [f"return apply({order}, 0)"], **scope)


@rule(*COMPARISONS)
def _compare_tuples(operation: Any, left: Any, right: Any) -> Any:
    """Tuples are compared item by item, if some pair of items needs a rule."""
    if not (isinstance(left, types.BaseTuple) and isinstance(right, types.BaseTuple)):
        return None
    pairs = [tuple(map(types.unliteral, pair)) for pair in zip(left, right, strict=False)]
    if not any(implementation(operator.ne, *pair) for pair in pairs):
        return None
    lines = []
    scope = {"apply": operation}
    for i, pair in enumerate(pairs):
        scope[f"differ{i}"] = implementation(operator.ne, *pair) or operator.ne
        scope[f"apply{i}"] = implementation(operation, *pair) or operation
        lines.append(f"if differ{i}(a[{i}], b[{i}]): return apply{i}(a[{i}], b[{i}])")
    return generated("compare", "a, b", [*lines, "return apply(len(a), len(b))"], **scope)


@rule(operator.contains)
def _contains(operation: Any, items: Any, number: Any) -> Any:
    if not isinstance(items, types.UniTuple | types.List | types.Array) or getattr(items, "ndim", 1) != 1:
        return None
    equal = isinstance(number, REALS) and implementation(operator.eq, wide(items.dtype), number)
    lines = ["for item in items:", "    if equal(item, number): return True", "return False"]
    return generated("contains", "items, number", lines, equal=equal) if equal else None


def _is_small(kind: Any) -> bool:
    """Is this a narrow number or an integer constant that float64 holds exactly?"""
    return is_narrow(kind) or (isinstance(kind, types.IntegerLiteral) and abs(kind.literal_value) < EXACT)


@inlined
def _order(a: int, b: int) -> int:
    """Return the sign of a - b, for integers of either signedness."""
    if (a < 0) != (b < 0):
        return -1 if a < 0 else 1
    return int(np.uint64(a) > np.uint64(b)) - int(np.uint64(a) < np.uint64(b))


@inlined
def _order_of_float(a: int, b: float) -> float:
    """Return a number with the sign of a - b, or NaN."""
    if float(a) != b:
        return float(a) - b
    if b >= 2.0**64:
        return -1.0
    return float(_order(a, np.int64(b)) if b < 0 else _order(a, np.uint64(b)))


@rule(*BINARY)
def _integers(operation: Any, left: Any, right: Any) -> Any:
    if not (isinstance(left, INTEGERS) and isinstance(right, INTEGERS)):
        return None
    if operation is operator.truediv:
        return _divide
    if is_unsigned(left) or is_unsigned(right):
        negative, value = _UNSIGNED[operation]
        lines = [
            "x, y = np.uint64(a), np.uint64(b)",
            f"if {negative}: raise OverflowError({_NEGATIVE!r})",
            f"return {value}",
        ]
        scope = {
            "order": _order,
            "shift_left": _shift_left,
            "shift_right": _shift_right,
            "power": wrapping_power,
        }
        return generated("unsigned", "a, b", lines, **scope)
    if operation not in _SIGNED:
        return None
    is_valid_count = isinstance(right, types.IntegerLiteral) and 0 <= right.literal_value < 64
    if operation is operator.rshift and is_valid_count and left != types.boolean:
        return None
    apply = _SIGNED[operation]
    function = generated("signed", "a, b", ["return apply(np.int64(a), np.int64(b))"], apply=apply)
    if operation in (operator.add, operator.sub, operator.mul):
        # One instruction goes straight into the user's function, where its error has the user's line.
        function.unfolded = apply, {}
    return function


@intrinsic
def _as_type_of(typing: Any, value: Any, like: Any) -> Any:
    """Return a number cast to the type of `like`, without a check."""
    return like(value, like), lambda context, builder, _, args: context.cast(builder, args[0], value, like)


@inlined
def _shift_left(value: int, count: int) -> Any:
    if count < 0:
        raise ValueError(overflow.NEGATIVE_SHIFT)
    if count < 64:
        return value << _as_type_of(count, value)
    return value ^ value  # zero, in the value's type


@inlined
def _shift_right(value: int, count: int) -> Any:
    if count < 0:
        raise ValueError(overflow.NEGATIVE_SHIFT)
    if count < 64:
        return value >> _as_type_of(count, value)
    return _as_type_of(-1 if value < 0 else 0, value)


@inlined
def wrapping_power(base: int, exponent: int) -> Any:
    """Return the low 64 bits of a power, by repeated squaring."""
    if exponent < 0:
        raise ValueError(overflow.NEGATIVE_POWER)
    result = np.uint64(1)
    square = np.uint64(base)
    left = np.uint64(exponent)
    while left:
        if left & np.uint64(1):
            result *= square
        square *= square
        left >>= np.uint64(1)
    return _as_type_of(result, base)


#: The operators on int64 that need a check, each with its checked form.
_SIGNED = {
    operator.add: overflow.checked_add,
    operator.sub: overflow.checked_subtract,
    operator.mul: overflow.checked_multiply,
    operator.floordiv: overflow.checked_floor_divide,
    operator.pow: overflow.checked_power,
    operator.lshift: overflow.checked_shift_left,
    operator.rshift: _shift_right,
}
#: The forms that narrow integers use instead, since only the low bits of their result are kept.
_WRAPPING = {operator.mul: operator.mul, operator.pow: wrapping_power, operator.lshift: _shift_left}


def _divide(a: int, b: int) -> float:
    """Round the true quotient once. Numba rounds both operands first."""
    if (-EXACT < a < EXACT and -EXACT < b < EXACT) or a == 0 or b == 0:
        return np.float64(a) / np.float64(b)
    x = -np.uint64(a) if a < 0 else np.uint64(a)
    y = -np.uint64(b) if b < 0 else np.uint64(b)
    quotient = x // y
    rest = x % y
    scale = 1.0
    while quotient < np.uint64(4 * EXACT):  # long division, until two bits lie below a float's last
        carries = rest >= y - rest  # `2 * rest >= y`, which could overflow
        quotient += quotient + np.uint64(carries)
        rest = rest - (y - rest) if carries else rest + rest
        scale /= 2
    if rest != 0:  # the lowest bit then keeps the quotient from being rounded as a tie
        quotient |= np.uint64(1)
    if (a < 0) != (b < 0):
        scale = -scale
    return float(quotient) * scale


@rule(operator.pow)
def _floats_power(operation: Any, base: Any, exponent: Any) -> Any:
    if isinstance(base, INTEGERS) and isinstance(exponent, INTEGERS):
        return None
    return _float_power if isinstance(base, REALS) and isinstance(exponent, REALS) else None


def _float_power(base: float, exponent: float) -> float:
    x = np.float64(base)
    y = np.float64(exponent)
    result = math.pow(x, y)
    if not math.isfinite(result) and math.isfinite(x) and math.isfinite(y):
        if x == 0:
            raise ZeroDivisionError("zero cannot be raised to a negative power")
        if math.isnan(result):
            raise ValueError("a negative number to a fractional power is complex")
        raise OverflowError("a power is too large for a float")
    return result


def _plain_power(base: Any, exponent: Any) -> Any:
    return base**exponent


class _NegatedType(types.Type):
    """`~x` or `-x` of a uint64. It needs 65 bits, of which `&` needs only the 64 that are kept."""


register_model(_NegatedType)(lambda manager, kind: models.IntegerModel(manager, types.uint64))
NEGATED = _NegatedType("negated_uint64")


@intrinsic
def _negated(typing: Any, bits: Any) -> Any:
    return NEGATED(types.uint64), unchanged


@intrinsic
def _bits(typing: Any, negated: Any) -> Any:
    return types.uint64(NEGATED), unchanged


@rule(operator.invert, operator.neg)
def _negate(operation: Any, operand: Any) -> Any:
    if isinstance(operand, types.Boolean) and operation is operator.invert:
        raise refusal("~ of a bool is -1 or -2 in Python and the opposite in NumPy: write `not`")
    if is_narrow(operand):
        return generated("narrow", "a", [f"return np.{operand}(apply(a))"], apply=operation)
    if is_unsigned(operand):
        return generated("negate", "a", ["return negated(apply(a))"], apply=operation, negated=_negated)
    if operation is operator.neg and isinstance(operand, types.Integer):
        return overflow.checked_negate
    return None


@rule(abs, operator.abs)
def _absolute(operation: Any, operand: Any) -> Any:
    return overflow.checked_abs if types.unliteral(operand) == types.int64 else None


@rule(operator.and_, operator.iand)
def _mask(operation: Any, left: Any, right: Any) -> Any:
    """`a & ~b` and `a & -b`, for a uint64 `b` on either side."""
    if left == NEGATED and isinstance(right, INTEGERS):
        mask, other = "a", "b"
    elif right == NEGATED and isinstance(left, INTEGERS):
        mask, other = "b", "a"
    else:
        return None
    lines = [
        f"if {other} < 0: raise OverflowError({_NEGATIVE!r})",
        f"return np.uint64({other}) & bits({mask})",
    ]
    return generated("mask", "a, b", lines, bits=_bits)
