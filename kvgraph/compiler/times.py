"""Rules for times and durations, and for arrays of them.

Numba would let them overflow, and has no `min` that is Python's. The arithmetic is that of `ticks`, which
`kvgraph.arrays.time_operands` uses for interpreted code.
"""

from __future__ import annotations

import functools
import operator
from typing import Any

import numba
import numpy as np
from numba import types
from numba.extending import intrinsic, overload_method
from numba.np.numpy_support import as_dtype

from kvgraph.compiler.arrays import ALL_UFUNCS, UFUNCS
from kvgraph.compiler.codegen import HELPER
from kvgraph.compiler.kernels import unchanged
from kvgraph.compiler.overflow import MOST
from kvgraph.compiler.reductions import ACCUMULATING, AVERAGING
from kvgraph.compiler.rules import (
    INTEGERS,
    TIMES,
    generated,
    holds_times,
    implementation,
    native,
    refusal,
    rule,
)
from kvgraph.compiler.scalars import IN_PLACE
from kvgraph.compiler.ticks import NO_NUMBER, mismatch, tick_operation

#: NumPy's functions of an array that programs do not have for times, since they could overflow unseen.
UNCHECKED = (ACCUMULATING | AVERAGING | {np.mean, np.nanmean}) - {np.sum, np.diff}
NO_TOTAL = "arrays of times and durations have no {}: divide durations by timedelta(seconds=1) to get floats"
#: NumPy's letter for each class of Numba's types.
_LETTERS = {
    types.NPDatetime: "M",
    types.NPTimedelta: "m",
    INTEGERS: "i",
    types.Float: "f",
    types.UnicodeType: "U",
}

# Numba finds the size of a vector from the width of its items, which it gives only for numbers.
types.NPDatetime.bitwidth = 64
types.NPTimedelta.bitwidth = 64


def _item(kind: Any) -> Any:
    """Return the type of a sequence's items, or of anything else."""
    return types.unliteral(getattr(kind, "dtype", kind))


def _letters(kinds: Any) -> str:
    """Return the letter of each type's items, which is "O" for those that no time can meet."""
    letters = ""
    for item in map(_item, kinds):
        letters += next((letter for base, letter in _LETTERS.items() if isinstance(item, base)), "O")
    return letters


@functools.cache
def _as_type(kind: Any) -> Any:
    """Return a function that gives ticks, or a time, the type `kind`, and keeps their bits."""

    def typed(typing: Any, value: Any) -> Any:
        return kind(value), unchanged

    typed.__qualname__ = f"as_{kind}"  # generated callers are told apart by the names of their callees
    return intrinsic(typed)


@rule(*UFUNCS, *ALL_UFUNCS)
def _arithmetic(operation: Any, *operands: Any) -> Any:
    if not any(map(holds_times, operands)) or not all(map(_is_operand, operands)):
        return None
    letters = _letters(operands)
    units = {item.unit for item in map(_item, operands) if isinstance(item, TIMES)}
    if len(units) > 1:
        raise refusal("these times have different units: give a time as a parameter, or as a global")
    try:
        found = tick_operation(UFUNCS.get(operation, operation), letters)
    except TypeError as error:
        raise refusal(str(error)) from None
    if found is None:
        return None
    unit = units.pop()
    result = np.dtype(f"{found.result}8[{unit}]" if found.result in "Mm" else f"{found.result}8")
    return _on_ticks(found.function, operands, result)


def _is_operand(kind: Any) -> bool:
    """Is this an array or a single value? Lists, tuples and None have operators of their own."""
    return isinstance(kind, types.Array) or (_letters([kind]) != "O" and not hasattr(kind, "dtype"))


def _on_ticks(function: Any, operands: tuple[Any, ...], result: np.dtype[Any]) -> Any:
    """Return a function that applies one of `ticks` to its operands."""
    casts = {"M": "ticks", "m": "ticks", "i": "np.int64", "f": "np.float64"}
    arguments = [f"{casts[letter]}({{{position}}})" for position, letter in enumerate(_letters(operands))]
    named = {f"x{position}": kind for position, kind in enumerate(operands)}
    scope = {"apply": function, "ticks": _as_type(types.int64), "typed": _as_type(numba.from_dtype(result))}
    return _item_by_item(named, f"typed(apply({', '.join(arguments)}))", result, **scope)


def _item_by_item(operands: dict[str, Any], expression: str, dtype: np.dtype[Any], **scope: Any) -> Any:
    """Return a function of these operands that gives an expression, or an array of it if any is an array.

    The expression gets their items as `{0}`, `{1}` and `{2}`, and its type is `dtype`.
    """
    arrays = [name for name, kind in operands.items() if isinstance(kind, types.Array)]
    if any(operands[name].ndim != 1 for name in arrays):
        raise refusal("compiled code computes with times one row at a time: loop over the rows")
    item = expression.format(*(f"{name}[i]" if name in arrays else name for name in operands))
    lines = [f"return {item}"]
    if arrays:
        refuse = "raise ValueError('the arrays differ in length')"
        lines = [
            f"result = np.empty(len({arrays[0]}), dtype)",
            *(f"if len({name}) != len(result): {refuse}" for name in arrays),
            f"for i in range(len(result)): result[i] = {item}",
            "return result",
        ]
    return generated("item_by_item", ", ".join(operands), lines, dtype=dtype, **scope)


def refuse_rounded_product(left: Any, right: Any) -> None:
    """Is called before a `*` that may have an `np.timedelta64` constant as an operand."""


def refuse_rounded_quotient(left: Any, right: Any) -> None:
    """Is called before a `/` or a `//` whose left operand may be such a constant."""


@rule(refuse_rounded_product, refuse_rounded_quotient)
def _refuse_rounded(check: Any, left: Any, right: Any) -> Any:
    """NumPy rounds a fraction of its duration to that duration's own unit, so half an hour would be 0."""
    fractions = ("mf", "fm") if check is refuse_rounded_product else ("mf", "mi")
    if _letters([left, right]) in fractions:
        raise refusal("NumPy rounds a fraction of an np.timedelta64 to its unit: write timedelta(hours=1)")
    return generated("unrounded", "left, right", ["return None"])


@rule(*IN_PLACE)
def _in_place(operation: Any, target: Any, operand: Any) -> Any:
    apply = _arithmetic(IN_PLACE[operation], target, operand)
    if apply is None or not isinstance(target, types.Array):
        return apply
    lines = ["target[:] = apply(target, operand)", "return target"]
    replaced = implementation(IN_PLACE[operation], target, operand)
    return generated("in_place", "target, operand", lines, apply=replaced)


@rule(min, max)
def _extreme(function: Any, *arguments: Any, **keywords: Any) -> Any:
    """As in Python, an item replaces the best so far only if it compares as better, which no null does."""
    if not any(map(holds_times, arguments)) or not keywords.keys() <= {"default"}:
        return None
    kinds = [getattr(kind, "type", kind) for kind in (*arguments, *keywords.values())]  # it may be optional
    given = [kind for kind in kinds if not isinstance(kind, types.NoneType)]
    letters = "".join(dict.fromkeys(_letters(given)))
    if len(letters) > 1:
        raise refusal(mismatch(np.less, letters))
    names = [f"x{position}" for position in range(len(arguments))]
    if_empty = "return default" if keywords else f"raise ValueError('{function.__name__}() of nothing')"
    lines = [
        f"items = ({', '.join(names)})",
        f"if not len(items): {if_empty}",
        "best = items[0]",
        "for item in items:",
        f"    if item {'<' if function is min else '>'} best: best = item",
        "return best",
    ]
    return generated("extreme", ", ".join([*names, *keywords]), lines)


@rule(np.where)
def _where(function: Any, condition: Any, first: Any, second: Any) -> Any:
    if not (holds_times(first) or holds_times(second)):
        return None
    if _item(first) != _item(second):
        raise refusal(mismatch(np.where, _letters([first, second])))
    operands = {"condition": condition, "first": first, "second": second}
    return _item_by_item(operands, "{1} if {0} else {2}", as_dtype(_item(first)))


@rule(np.nanmin, np.nanmax)
def _extreme_present(function: Any, array: Any) -> Any:
    if not (isinstance(array, types.Array) and holds_times(array)):
        return None
    pick = implementation(np.fmin if function is np.nanmin else np.fmax, array.dtype, array.dtype)
    lines = [
        f"if not array.size: raise ValueError('{function.__name__}() of nothing')",
        "best = array.flat[0]",
        "for item in array.flat: best = pick(best, item)",
        "return best",
    ]
    return generated("extreme_present", "array", lines, pick=pick)


@rule(np.sum)
def _total(function: Any, array: Any) -> Any:
    if not (isinstance(array, types.Array) and holds_times(array)):
        return None
    add = implementation(operator.add, array.dtype, array.dtype)
    lines = ["total = typed(np.int64(0))", "for item in array.flat: total = add(total, item)", "return total"]
    return generated("total", "array", lines, add=add, typed=_as_type(array.dtype))


@rule(sum)
def _sum(function: Any, items: Any, start: Any = types.int64) -> Any:
    if not holds_times(items):
        return None
    add = implementation(operator.add, start, items.dtype)
    lines = ["for item in items: start = add(start, item)", "return start"]
    return generated("total", "items, start", lines, add=add)


@rule(np.sort, np.argsort)
def _in_order(function: Any, array: Any, **keywords: Any) -> Any:
    """NumPy puts nulls last, and Numba anywhere. The sort is stable, whichever kind is asked for."""
    if not (isinstance(array, types.Array) and holds_times(array)) or not keywords.keys() <= {"kind"}:
        return None
    keys = _item_by_item(
        {"x": array},
        "MOST if np.isnat({0}) else ticks({0})",
        np.dtype(np.int64),
        MOST=MOST,
        ticks=_as_type(types.int64),
    )
    lines = [
        "order = np.argsort(keys(array), kind='mergesort')",
        "return order" if function is np.argsort else "return array[order]",
    ]
    return generated("in_order", ", ".join(["array", *keywords]), lines, keys=native(keys))


@rule(np.unique)
def _distinct(function: Any, array: Any) -> Any:
    if not (isinstance(array, types.Array) and holds_times(array)):
        return None
    lines = ["return in_order(np.unique(array.copy().view(np.int64)).view(array.dtype))"]
    return generated(
        "distinct", "array", lines, in_order=implementation(np.sort, types.Array(array.dtype, 1, "C"))
    )


@rule(np.diff)
def _differences(function: Any, array: Any) -> Any:
    if not (isinstance(array, types.Array) and holds_times(array)):
        return None
    subtract = implementation(operator.sub, array, array)
    return generated("differences", "array", ["return subtract(array[1:], array[:-1])"], subtract=subtract)


@rule(*UNCHECKED)
def _refuse_totals(function: Any, *arguments: Any, **keywords: Any) -> None:
    if any(map(holds_times, arguments)):
        raise refusal(NO_TOTAL.format(function.__name__))


@rule(int, float, np.int64, np.uint64, np.float64)
def _refuse_number(function: Any, given: Any) -> None:
    if holds_times(given):
        raise refusal(NO_NUMBER)


@rule(bool, operator.truth, operator.not_)
def _truth(function: Any, given: Any) -> Any:
    """A null is false, as None is, and so is a duration of zero."""
    if not isinstance(given, TIMES):
        return None
    test = "not np.isnat(x)"
    if isinstance(given, types.NPTimedelta):
        test += " and ticks(x) != 0"
    if function is operator.not_:
        test = f"not ({test})"
    return generated("truth", "x", [f"return {test}"], ticks=_as_type(types.int64))


def refuse_member(owner: Any, name: str) -> None:
    """Raise if a time, or an array of them, is asked for a member that would lay its unit or zone bare."""
    if isinstance(owner, types.NPDatetime) and not name.startswith("_"):
        raise refusal(
            f"a time has no .{name} in compiled code: compare it with other times, or make the number an "
            "attribute first, with kg.map_edges or kg.map_vertices"
        )
    if isinstance(owner, types.Array) and holds_times(owner):
        if name in ("astype", "view"):
            raise refusal(NO_NUMBER)
        if name == "sort":
            raise refusal("compiled code cannot sort times in place: write times = np.sort(times)")
        if name == "mean":
            raise refusal(NO_TOTAL.format(name))


@overload_method(types.NPTimedelta, "total_seconds", jit_options=HELPER, strict=False)
def _total_seconds(duration: Any) -> Any:
    ratio = implementation(operator.truediv, duration, duration)
    second = np.timedelta64(1, "s").astype(as_dtype(duration))
    lines = [f"return ratio(duration, typed(np.int64({second.astype(np.int64)})))"]
    return generated("total_seconds", "duration", lines, ratio=ratio, typed=_as_type(duration))
