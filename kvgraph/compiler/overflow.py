"""Arithmetic on int64 for compiled code, which raises where the result does not fit. Numba's wraps around."""

from __future__ import annotations

from typing import Any

from numba import types
from numba.extending import intrinsic

from kvgraph.compiler.kernels import inlined

#: The least int64.
LEAST = -(2**63)
#: The greatest int64.
MOST = 2**63 - 1

# The texts of errors.
OVERFLOW = "an integer result does not fit in int64: use floats, or np.uint64 for a hash that should wrap"
NEGATIVE_SHIFT = "negative shift count"
NEGATIVE_POWER = "an integer to a negative power is a float: write the base as a float"


def _checked(instruction: str) -> Any:
    """Return a function of two int64s, made of one of LLVM's instructions that report overflow.

    In a user's function the error has a line, which `lowering` leaves in the builder as its `place`.
    """

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pair = getattr(builder, instruction)(*args)
        with builder.if_then(builder.extract_value(pair, 1), likely=False):
            context.call_conv.return_user_exc(
                builder, OverflowError, (OVERFLOW,), getattr(builder, "place", None)
            )
        return builder.extract_value(pair, 0)

    def typed(typing: Any, a: Any, b: Any) -> Any:
        return types.int64(types.int64, types.int64), build

    typed.__qualname__ = instruction  # generated callers are told apart by the names of their callees
    return intrinsic(typed)


checked_add = _checked("sadd_with_overflow")
checked_subtract = _checked("ssub_with_overflow")
checked_multiply = _checked("smul_with_overflow")


@inlined
def checked_negate(a: int) -> int:
    return checked_subtract(0, a)


@inlined
def checked_abs(a: int) -> int:
    return checked_subtract(0, a) if a < 0 else a


@inlined
def checked_floor_divide(a: int, b: int) -> int:
    return checked_subtract(0, a) if b == -1 else a // b


@inlined
def checked_shift_left(value: int, count: int) -> int:
    if count < 0:
        raise ValueError(NEGATIVE_SHIFT)
    if value == 0:
        return 0
    if count > 63 or (value << count) >> count != value:
        raise OverflowError(OVERFLOW)
    return value << count


@inlined
def checked_power(base: int, exponent: int) -> int:
    if exponent < 0:
        raise ValueError(NEGATIVE_POWER)
    result = 1
    while exponent:
        if exponent & 1:
            result = checked_multiply(result, base)
        exponent >>= 1
        if exponent:  # the last square is not needed, and may not fit
            base = checked_multiply(base, base)
    return result
