"""Python's built-in functions that consume an iterable, written as loops for `inlining`.

As a part of the user's function, a loop follows the same rules, and its `key` or its generator expression
can read that function's variables.
"""

from __future__ import annotations

import math
import sys
from typing import Any

from numba import types

from kvgraph.compiler.kernels import inlined
from kvgraph.compiler.rules import REALS, Function, generated, rule

#: Python's `sum` makes up for rounding from this version on.
COMPENSATES = sys.version_info >= (3, 12)
#: The items for which it does so, once its total is a float.
_COMPENSATED = REALS if sys.version_info >= (3, 14) else types.Float


def loop_for(function: Any, count: int, keywords: set[str], is_generator: bool) -> Function | None:
    """Return the loop that stands for a call, or None to leave the call as it is.

    `count` is the number of its positional arguments, and `is_generator` describes the first.
    """
    if function is as_list:
        return as_list
    if function is any:
        return _any
    if function is all:
        return _all
    has_key = "key" in keywords
    if not has_key and not is_generator:
        return None
    if function is min or function is max:
        return _extreme(function.__name__, has_key, "default" in keywords)
    if has_key and function is sorted:
        return _sorted
    if has_key and function is list.sort:
        return _sort
    return _generator_loop(function, count) if is_generator else None


def _generator_loop(function: Any, count: int) -> Function | None:
    """Return the loop for a function that needs one only when it is given a generator."""
    if function is sum:
        return _sum_compensated if COMPENSATES else _sum
    if function is next:
        return _first if count == 1 else _first_or_default
    return None


def _any(items: Any) -> bool:
    for item in items:  # noqa: SIM110 - this is its definition
        if item:
            return True
    return False


def _all(items: Any) -> bool:
    for item in items:  # noqa: SIM110
        if not item:
            return False
    return True


def _first(items: Any) -> Any:
    for item in items:
        return item
    raise StopIteration


def _first_or_default(items: Any, default: Any) -> Any:
    for item in items:
        return item
    return default


def as_list(items: Any) -> list[Any]:
    result = []
    for item in items:
        result.append(item)
    return result


def _sum(items: Any, start: Any = 0) -> Any:
    total = start
    for item in items:
        total = total + item
    return total


def _sum_compensated(items: Any, start: Any = 0) -> Any:
    total = start
    is_float = _is_float(start)
    lost = 0.0
    for item in items:
        if is_float:
            lost += rounding_error(total, item)
        total = total + item
        is_float = True
    return corrected(total, lost)


def _extreme(name: str, has_key: bool, has_default: bool) -> Function:
    """Return the loop for `min` or `max`. Of equal items the first wins."""
    parameters = ["items"]
    rank = "item"
    if has_key:
        parameters.append("key")
        rank = "key(item)"
    if_empty = f"raise ValueError('{name}() of nothing')"
    if has_default:
        parameters.append("default")
        if_empty = "return default"
    beats = "<" if name == "min" else ">"
    lines = [
        "found = False",
        "for item in items:",
        f"    rank = {rank}",
        "    if not found: found = True; best = item; best_rank = rank",
        f"    elif rank {beats} best_rank: best = item; best_rank = rank",
        f"if not found: {if_empty}",
        "return best",
    ]
    return generated(name, ", ".join(parameters), lines)


def _sorted(items: Any, key: Any, reverse: bool = False) -> list[Any]:
    """Numba's sort is not stable, so each item's position breaks ties.

    In reverse, the ranks are read from the end. Their positions are negated, so that ties keep their order.
    """
    kept = as_list(items)
    ranks = []
    result = []
    for position in range(len(kept)):
        ranks.append((_present(key(kept[position])), -position if reverse else position))
    ranks.sort()
    for position in range(len(kept)):
        result.append(kept[abs(ranks[~position if reverse else position][1])])
    return result


def _sort(items: Any, key: Any, reverse: bool = False) -> None:
    items[:] = sorted(items, key=key, reverse=reverse)


@inlined
def _present(value: Any) -> Any:
    """Return a value that may be None, such as that of `votes.get`, as one that is not. None is an error."""
    return value


@rule(_present)
def _without_none(function: Any, value: Any) -> Any:
    return generated("present", "value", ["return value"])  # the call of a rule unwraps it, or raises


@inlined
def _is_float(value: Any) -> bool:
    return isinstance(value, float)


@rule(_is_float)
def _is_float_type(function: Any, value: Any) -> Any:
    return generated("is_float", "value", [f"return {isinstance(value, types.Float)}"])


@inlined
def rounding_error(total: float, item: float) -> float:
    """What `total + item` loses, as in Neumaier's summation."""
    new = total + item
    return (total - new) + item if abs(total) >= abs(item) else (item - new) + total


@inlined
def corrected(total: float, lost: float) -> float:
    """Return a sum with what rounding has lost added back."""
    return total + lost if lost and math.isfinite(lost) else total


@rule(rounding_error, corrected)
def _unless_floats(function: Any, total: Any, other: Any) -> Any:
    if total == types.float64 and isinstance(other, _COMPENSATED):
        return None
    return generated("exact", "total, other", ["return total" if function is corrected else "return 0.0"])
