"""Rules for lists, sets and dicts. Numba converts what goes into one, or is looked up there, to its type."""

from __future__ import annotations

import operator
from typing import Any

from numba import types
from numba.np.numpy_support import as_dtype

from kvgraph.compiler.rules import INTEGERS, REALS, generated, implementation, is_narrow, refusal, rule, wide

#: The functions whose result keeps the order of their argument.
_ORDERED = list, dict, enumerate, zip, iter, map, filter
#: Why code whose result depends on the order of a set is refused.
SET_ORDER = "a set has another order in compiled code than in Python: use sorted(the_set)"
#: Numba keeps the place in a dict on the stack, which a generator loses at each yield.
DICT_IN_GENERATOR = "map, filter and a function that yields cannot loop over a dict: give them list(the_dict)"
_DICT_VIEWS = types.DictKeysIterableType | types.DictValuesIterableType | types.DictItemsIterableType


def method_name(method: Any) -> str:
    """Numba keys a method by a string such as "list.pop", or by a type and a name."""
    key = method.typing_key
    return str(key[-1] if isinstance(key, tuple) else key).rpartition(".")[2]


def shows_set_order(callee: Any, arguments: list[Any]) -> bool:
    """Can the result of a call depend on the order of a set?"""
    sets = [each for each in arguments if isinstance(each, types.Set)]
    if isinstance(callee, types.BoundFunction):
        name = method_name(callee)
        if name == "pop":
            return isinstance(callee.this, types.Set)
        return bool(sets) and name in ("extend", "join")
    function = getattr(callee, "typing_key", None)
    if function is sum:  # floats are rounded at each step
        return any(not isinstance(each.dtype, INTEGERS) for each in sets)
    return bool(sets) and function in _ORDERED


@rule(list, set, sorted)
def _widened(function: Any, *arguments: Any, **keywords: Any) -> Any:
    """The items of `v.neighbors` are Python's integers, so a list of them must take any other."""
    items = arguments[0] if len(arguments) == 1 else None
    if not (isinstance(items, types.Array) and items.ndim == 1 and is_narrow(items.dtype)):
        return None
    options = "".join(f", {name}={name}" for name in keywords)
    lines = [f"return f(items.astype(np.{wide(items.dtype)}){options})"]
    return generated("widened", ", ".join(["items", *keywords]), lines, f=function)


@rule(operator.contains)
def _has_key(operation: Any, items: Any, number: Any) -> Any:
    """Numba converts the number to the keys' type first, so it would find 1.5 in {1}."""
    if not (isinstance(items, types.Set | types.DictType) and isinstance(number, REALS)):
        return None
    kind = items.iterator_type.yield_type
    number = types.unliteral(number)
    if not isinstance(kind, REALS) or kind == number:
        return None
    lines = ["key = kind(number)", "return equal(key, number) and key in items"]
    if isinstance(kind, types.Integer) and isinstance(number, types.Float):
        lines.insert(0, f"if not {float(kind.minval)} <= number < {kind.maxval + 1.0}: return False")
    equal = implementation(operator.eq, wide(kind), number) or operator.eq
    return generated("contains", "items, number", lines, equal=equal, kind=as_dtype(kind).type)


@rule(map, filter)
def _refuse_dicts(operation: Any, function: Any, *iterables: Any) -> None:
    if any(isinstance(each, types.DictType | _DICT_VIEWS) for each in iterables):
        raise refusal(DICT_IN_GENERATOR)


@rule(operator.iadd)
def _refuse_fractions(operation: Any, left: Any, right: Any) -> None:
    """Numba would cut off the fractions."""
    if isinstance(left, types.List) and isinstance(right, types.List) and _cuts(right.dtype, left.dtype):
        raise refusal("a list of integers cannot take floats: start it with floats")


def _cuts(given: Any, kind: Any) -> bool:
    """Would converting from the type `given` to `kind` cut off a fraction?"""
    if isinstance(given, types.BaseTuple) and isinstance(kind, types.BaseTuple):
        return any(map(_cuts, given, kind))
    return isinstance(given, types.Float) and isinstance(kind, INTEGERS)
