"""Arithmetic on times and durations, which compiled code and Python share.

All the times of one program have one unit, so each is an int64 of *ticks*, and the least int64 is the null.
Operands are told apart by NumPy's letters: "M" for a time, "m" for a duration, "i" and "f" for numbers.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from kvgraph.compiler.kernels import inlined
from kvgraph.compiler.overflow import LEAST, MOST

#: The ticks of NumPy's NaT.
NULL = LEAST
#: The ufuncs that compare.
COMPARING = {np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal}

# The texts of errors.
OUT_OF_RANGE = "a time or a duration is out of range: nanoseconds reach 292 years, and microseconds 292,000"
NO_NUMBER = (
    "a time or a duration has no unit of its own, so it is no number: divide a duration by another, "
    "as in (end - start) / timedelta(hours=1)"
)
#: How an error names the operand that a letter stands for.
_WORDS = {"M": "a time", "m": "a duration", "i": "an integer", "f": "a float", "U": "text"}


@inlined
def _add(a: int, b: int) -> int:
    if a == NULL or b == NULL:
        return NULL
    if a > MOST - max(b, 0) or a < -MOST - min(b, 0):
        raise OverflowError(OUT_OF_RANGE)
    return a + b


@inlined
def _negate(a: int) -> int:
    return NULL if a == NULL else -a


@inlined
def _subtract(a: int, b: int) -> int:
    return _add(a, _negate(b))


@inlined
def _absolute(a: int) -> int:
    return NULL if a == NULL else abs(a)


@inlined
def _rounded(ticks: float) -> int:
    """Return the nearest whole number of ticks, or the null for NaN."""
    if math.isnan(ticks):
        return NULL
    if abs(ticks) >= 2.0**63:
        raise OverflowError(OUT_OF_RANGE)
    return round(ticks)


@inlined
def _repeat(a: int, count: int) -> int:
    if a == NULL:
        return NULL
    if a != 0 and (count == LEAST or abs(count) > MOST // abs(a)):
        raise OverflowError(OUT_OF_RANGE)
    return a * count


@inlined
def _repeat_swapped(count: int, a: int) -> int:
    return _repeat(a, count)


@inlined
def _scale(a: int, factor: float) -> int:
    return NULL if a == NULL else _rounded(float(a) * factor)


@inlined
def _scale_swapped(factor: float, a: int) -> int:
    return _scale(a, factor)


@inlined
def _divide(a: int, divisor: float) -> int:
    return NULL if a == NULL else _rounded(float(a) / float(divisor))


@inlined
def _floor_divide(a: int, divisor: int) -> int:
    return NULL if a == NULL else a // divisor


@inlined
def _ratio(a: int, b: int) -> float:
    return math.nan if a == NULL or b == NULL else float(a) / float(b)


@inlined
def _whole_ratio(a: int, b: int) -> int:
    if a == NULL or b == NULL:
        raise ValueError("// of two durations is an integer, which cannot be null: test np.isnat(x) first")
    return a // b


@inlined
def _remainder(a: int, b: int) -> int:
    return NULL if a == NULL or b == NULL else a % b


@inlined
def _least(a: int, b: int) -> int:
    return min(a, b)  # the null is the least of all, so it wins


@inlined
def _greatest(a: int, b: int) -> int:
    return NULL if a == NULL or b == NULL else max(a, b)


@inlined
def _least_present(a: int, b: int) -> int:
    return max(a, b) if a == NULL or b == NULL else min(a, b)


@inlined
def _greatest_present(a: int, b: int) -> int:
    return max(a, b)


class TickOperation(NamedTuple):
    """A function of ticks and numbers, and the letter of what it returns."""

    function: Callable[..., Any]
    result: str

    def __repr__(self) -> str:
        """The key of compiled code, which must be the same in every process."""
        return self.function.__name__


#: By a ufunc and its operands' letters.
_OPERATIONS = {
    (np.add, "Mm"): TickOperation(_add, "M"),
    (np.add, "mM"): TickOperation(_add, "M"),
    (np.add, "mm"): TickOperation(_add, "m"),
    (np.subtract, "MM"): TickOperation(_subtract, "m"),
    (np.subtract, "Mm"): TickOperation(_subtract, "M"),
    (np.subtract, "mm"): TickOperation(_subtract, "m"),
    (np.negative, "m"): TickOperation(_negate, "m"),
    (np.absolute, "m"): TickOperation(_absolute, "m"),
    (np.multiply, "mi"): TickOperation(_repeat, "m"),
    (np.multiply, "im"): TickOperation(_repeat_swapped, "m"),
    (np.multiply, "mf"): TickOperation(_scale, "m"),
    (np.multiply, "fm"): TickOperation(_scale_swapped, "m"),
    (np.true_divide, "mi"): TickOperation(_divide, "m"),
    (np.true_divide, "mf"): TickOperation(_divide, "m"),
    (np.true_divide, "mm"): TickOperation(_ratio, "f"),
    (np.floor_divide, "mi"): TickOperation(_floor_divide, "m"),
    (np.floor_divide, "mm"): TickOperation(_whole_ratio, "i"),
    (np.remainder, "mm"): TickOperation(_remainder, "m"),
    (np.minimum, "MM"): TickOperation(_least, "M"),
    (np.minimum, "mm"): TickOperation(_least, "m"),
    (np.maximum, "MM"): TickOperation(_greatest, "M"),
    (np.maximum, "mm"): TickOperation(_greatest, "m"),
    (np.fmin, "MM"): TickOperation(_least_present, "M"),
    (np.fmin, "mm"): TickOperation(_least_present, "m"),
    (np.fmax, "MM"): TickOperation(_greatest_present, "M"),
    (np.fmax, "mm"): TickOperation(_greatest_present, "m"),
}


def tick_operation(ufunc: Any, letters: str) -> TickOperation | None:
    """Return how to compute a ufunc, or None for a test, which NumPy and Numba get right.

    Raise TypeError if the ufunc means nothing for such operands.
    """
    if (ufunc, letters) in _OPERATIONS:
        return _OPERATIONS[ufunc, letters]
    if ufunc is np.isnat or (ufunc in COMPARING and letters in ("MM", "mm")):
        return None
    raise TypeError(mismatch(ufunc, letters))


def mismatch(ufunc: Any, letters: str) -> str:
    """Return why a ufunc does not take such operands, and what to write instead."""
    times_first = sorted(letters, key=lambda letter: letter not in "Mm")
    words = [_WORDS.get(letter, "an object") for letter in times_first]
    if ufunc in COMPARING:
        example = 'np.datetime64("2024-01-31")' if times_first[0] == "M" else "timedelta(hours=1)"
        return f"{words[0]} cannot be compared with {words[1]}: write {words[0]} such as {example}"
    if ufunc in (np.add, np.subtract) and set(letters) & set("if"):
        return "a number has no unit, so it is no duration: write one such as timedelta(hours=1)"
    if ufunc is np.isnan:
        return f"{words[0]} is never NaN: test for a null with np.isnat(x)"
    return f"there is no {ufunc.__name__} for {' and '.join(words)}"
