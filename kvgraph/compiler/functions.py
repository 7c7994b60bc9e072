"""Rules for Python's built-in functions, for `math`, and for NumPy's scalar types."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from kvgraph.compiler.advice import described
from kvgraph.compiler.kernels import inlined
from kvgraph.compiler.loops import COMPENSATES, corrected, rounding_error
from kvgraph.compiler.overflow import checked_abs, checked_add, checked_multiply, checked_subtract
from kvgraph.compiler.rules import (
    INTEGERS,
    REALS,
    generated,
    holds_times,
    implementation,
    is_unsigned,
    refusal,
    rule,
)
from kvgraph.compiler.scalars import EXACT

#: The functions of `math` that raise for some finite arguments.
_PARTIAL = (
    "sqrt exp exp2 expm1 log log2 log10 log1p pow sin cos tan asin acos sinh cosh acosh atanh gamma lgamma"
)
#: The NumPy function that rounds a float as each of these does. A cast alone cuts towards zero.
_ROUNDINGS = {int: "", math.trunc: "", math.floor: "np.floor", math.ceil: "np.ceil", round: "np.rint"}


@rule(*(getattr(math, name) for name in _PARTIAL.split()))
def _partial(function: Any, *arguments: Any) -> Any:
    """Python raises where C gives NaN or an infinity."""
    if not all(isinstance(each, REALS) for each in arguments):
        return None
    names = [f"x{position}" for position in range(len(arguments))]
    none_is_nan = " and ".join(f"{name} == {name}" for name in names)
    all_are_finite = " and ".join(f"abs({name}) < math.inf" for name in names)
    lines = [
        *(f"{name} = np.float64({name})" for name in names),
        f"result = apply({', '.join(names)})",
        f"if result != result and {none_is_nan}: raise ValueError('math domain error')",
        f"if abs(result) == math.inf and {all_are_finite}:",
        "    if x0 <= 1 and x0 >= -1: raise ValueError('math domain error')",
        "    raise OverflowError('math range error')",
        "return result",
    ]
    return generated("partial", ", ".join(names), lines, apply=function)


@rule(*_ROUNDINGS)
def _to_integer(function: Any, *arguments: Any, **keywords: Any) -> Any:
    kinds = [*arguments, *keywords.values()]
    if not kinds or not isinstance(kinds[0], REALS):
        return None
    if len(kinds) == 2:
        return _round_float if isinstance(kinds[0], types.Float) else _round_integer
    if isinstance(kinds[0], INTEGERS):
        return generated("whole", "x", ["return x" if is_unsigned(kinds[0]) else "return np.int64(x)"])
    return _checked_cast(types.int64, f"{_ROUNDINGS[function]}(x)")


@rule(*(np.dtype(f"{sign}int{bits}").type for sign in ("", "u") for bits in (8, 16, 32, 64)))
def _to_numpy_integer(function: Any, *arguments: Any) -> Any:
    """Between the two 64-bit types a number keeps its bits, so that a hash can pass either way."""
    kind = getattr(types, function.__name__)
    given = arguments[0] if arguments else None
    if isinstance(given, types.Float):
        return _checked_cast(kind, "np.trunc(x)")
    is_pythons = isinstance(given, types.Integer) and given.bitwidth == 64
    return _checked_cast(kind, "x") if is_pythons and kind.bitwidth < 64 else None


def _checked_cast(kind: Any, whole: str) -> Any:
    """Return a function of `x` that casts the expression `whole` to `kind`, or raises if it does not fit."""
    lines = [
        f"whole = {whole}",
        "if whole != whole: raise ValueError('cannot convert float NaN to integer')",
        f"if not {float(kind.minval)} <= whole < {kind.maxval + 1.0}:",
        f"    raise OverflowError('a number does not fit in {kind}')",
        f"return np.{kind}(whole)",
    ]
    return generated("cast", "x", lines)


@intrinsic
def _fused(typing: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c, rounded once."""
    signature = types.float64(types.float64, types.float64, types.float64)
    return signature, lambda context, builder, _, args: builder.fma(*args)


def _round_float(x: float, digits: int) -> float:
    """Round the float's exact value. Numba rounds it once more as it scales it, so 2.675 goes up."""
    if not -22 <= digits <= 22:  # the powers of ten that a float holds
        raise ValueError("compiled code rounds to at most 22 digits")
    scale = math.pow(10.0, abs(float(digits)))
    scaled = x * scale if digits >= 0 else x / scale
    if not abs(scaled) < EXACT:
        return float(x)
    error = _fused(x, scale, -scaled) if digits >= 0 else _fused(-scaled, scale, x)
    whole = np.rint(scaled)
    if abs(scaled - whole) == 0.5 and error:
        whole = scaled + math.copysign(0.5, error)
    return math.copysign(whole / scale if digits >= 0 else whole * scale, x)


def _round_integer(x: int, digits: int) -> int:
    """Round to a multiple of a power of ten. A tie goes to the even multiple."""
    if x > 0 and np.int64(x) < 0:
        raise OverflowError("a number does not fit in int64")
    if digits < -18:
        raise ValueError("compiled code rounds an integer to at most 18 digits")
    unit = 10 ** -np.int64(digits) if digits < 0 else 1
    quotient = np.int64(x) // unit
    rest = np.int64(x) % unit
    if 2 * rest + (quotient & 1) > unit:  # an odd quotient's last bit tips a tie upwards
        quotient += 1
    return checked_multiply(quotient, unit)


@rule(float)
def _to_float(function: Any, *arguments: Any) -> Any:
    return generated("real", "x", ["return np.float64(x)"]) if arguments == (types.boolean,) else None


@rule(str, repr)
def _to_text(function: Any, *arguments: Any) -> None:
    """Numba writes out only integers and strings. For anything else it gives the name of the type."""
    written = INTEGERS | types.UnicodeType | types.UnicodeCharSeq
    if arguments and not isinstance(types.unliteral(arguments[0]), written):
        raise refusal(
            f"compiled code cannot turn {described(arguments[0])} into text: "
            "give it to print as it is, or use str(int(x))"
        )


@inlined
def any_text(value: Any) -> str:
    """Stands for `str` in the message of an exception, which gets its real words when it is replayed."""
    return str(value)


@rule(pow)
def _power(function: Any, *arguments: Any) -> Any:
    return implementation(operator.pow, *arguments) if len(arguments) == 2 else None


@rule(math.gcd)
def _greatest_divisor(function: Any, first: Any, second: Any) -> Any:
    """The least int64 is the one number whose divisor may not fit."""
    if not all(types.unliteral(each) == types.int64 for each in (first, second)):
        return None
    return generated("divisor", "a, b", ["return absolute(math.gcd(a, b))"], absolute=checked_abs)


@rule(range)
def _range(function: Any, start: Any, stop: Any, *step: Any) -> Any:
    """Numba miscounts a range's items if the distance between its ends does not fit."""
    if not all(types.unliteral(each) == types.int64 for each in (start, stop, *step)):
        return None
    arguments = "start, stop, step" if step else "start, stop"
    lines = ["subtract(stop, start)", f"return range({arguments})"]
    return generated("checked_range", arguments, lines, subtract=checked_subtract)


@rule(divmod)
def _divmod(function: Any, left: Any, right: Any) -> Any:
    if not (isinstance(left, REALS) and isinstance(right, REALS)):
        return None
    kinds = types.unliteral(left), types.unliteral(right)
    floordiv = implementation(operator.floordiv, *kinds) or operator.floordiv
    mod = implementation(operator.mod, *kinds) or operator.mod
    return generated("divide", "a, b", ["return floordiv(a, b), mod(a, b)"], floordiv=floordiv, mod=mod)


@rule(min, max)
def _extreme(function: Any, *arguments: Any, **keywords: Any) -> Any:
    """Numba lacks `default`, and takes a mix of int64 and uint64 through floats."""
    if any(map(holds_times, arguments)):  # `times` has the rule for those
        return None
    if len(arguments) == 1 and list(keywords) == ["default"]:
        return generated(
            "extreme", "items, default", ["return f(items) if len(items) else default"], f=function
        )
    if len(arguments) == 1 and not keywords and isinstance(arguments[0], types.Array | types.List):
        refuse = f"raise ValueError('{function.__name__}() of an empty sequence')"
        return generated("extreme", "items", [f"if not len(items): {refuse}", "return f(items)"], f=function)
    if keywords or not all(isinstance(each, INTEGERS) for each in arguments):
        return None
    unsigned = [is_unsigned(each) for each in arguments]
    if any(unsigned) and not all(unsigned):
        return _unsigned_extreme(function, len(arguments))
    return None


def _unsigned_extreme(function: Any, count: int) -> Any:
    """Return `min` or `max` for `count` integers, of which some are uint64. So is the result."""
    names = [f"x{position}" for position in range(count)]
    lines = []
    if function is min:
        any_is_negative = " or ".join(f"{name} < 0" for name in names)
        refuse = "raise OverflowError('the least of these numbers is negative, and another is a uint64')"
        lines.append(f"if {any_is_negative}: {refuse}")
    clamped = [f"np.uint64(0) if {name} < 0 else np.uint64({name})" for name in names]
    lines.append(f"return f({', '.join(clamped)})")
    return generated("extreme", ", ".join(names), lines, f=function)


@rule(sum)
def _sum(function: Any, items: Any, *start: Any, **keywords: Any) -> Any:
    starts = [*start, *keywords.values()]
    if not isinstance(items, types.IterableType):
        return None
    item = items.iterator_type.yield_type
    if not all(isinstance(each, REALS) for each in (item, *starts)):
        return None
    arguments = "items, start" if starts else "items"
    first = "start" if starts else "0"
    kinds = item, *starts
    if not all(isinstance(each, INTEGERS) for each in kinds):
        return _float_sum(arguments, first, item, starts)
    if any(map(is_unsigned, kinds)):
        zero = "np.uint64(0)"
        add = implementation(operator.add, types.uint64, types.int64)
    else:
        zero = "0"
        add = checked_add
    lines = [f"total = add({zero}, {first})", "for item in items: total = add(total, item)", "return total"]
    return generated("total", arguments, lines, add=add)


def _float_sum(arguments: str, first: str, item: Any, starts: list[Any]) -> Any:
    """Return `sum` where the items or the start are floats. Numba's own takes no dict, set or generator."""
    if not COMPENSATES:
        lines = [f"total = {first}", "for item in items: total = total + item", "return total"]
        return generated("total", arguments, lines)
    lines = [
        f"total = np.float64({first})",
        f"is_float = {any(isinstance(each, types.Float) for each in starts)}",
        "lost = 0.0",
        "for item in items:",
        "    if is_float: lost += rounding_error(total, item)",
        "    total = total + item",
        "    is_float = True",
        "return corrected(total, lost)",
    ]
    error = implementation(rounding_error, types.float64, item) or rounding_error
    return generated("total", arguments, lines, rounding_error=error, corrected=corrected)
