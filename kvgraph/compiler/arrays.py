"""Rules for arrays and records.

Arrays compute as NumPy's do, except that only uint64 wraps around and that a store never changes
an integer. `kvgraph.arrays.numbers` does the same for interpreted code.
"""

from __future__ import annotations

import operator
from typing import Any

import numba
import numpy as np
from numba import types
from numba.np.numpy_support import as_dtype

from kvgraph.compiler import overflow
from kvgraph.compiler.assign import assign, field_writer, number_statements, unaliased
from kvgraph.compiler.kernels import inlined
from kvgraph.compiler.rules import (
    INTEGERS,
    REALS,
    generated,
    implementation,
    is_narrow,
    is_unsigned,
    native,
    nested,
    rule,
)
from kvgraph.compiler.scalars import IN_PLACE, wrapping_power

#: The ufunc that each operator applies to arrays.
UFUNCS = {
    operator.add: np.add, operator.sub: np.subtract, operator.mul: np.multiply,
    operator.truediv: np.true_divide, operator.floordiv: np.floor_divide, operator.mod: np.remainder,
    operator.pow: np.power, operator.lshift: np.left_shift, operator.rshift: np.right_shift,
    operator.and_: np.bitwise_and, operator.or_: np.bitwise_or, operator.xor: np.bitwise_xor,
    operator.lt: np.less, operator.le: np.less_equal, operator.gt: np.greater, operator.ge: np.greater_equal,
    operator.eq: np.equal, operator.ne: np.not_equal, operator.neg: np.negative, abs: np.absolute,
    operator.abs: np.absolute,
}  # fmt: skip
#: NumPy's ufuncs that have one result.
ALL_UFUNCS = {each for each in vars(np).values() if isinstance(each, np.ufunc) and each.nout == 1}
#: These never leave the range of their arrays' type.
CLOSED = {np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.invert, np.minimum, np.maximum}
#: The second operands that Numba lets through, when both are integers: a test for them, and the error.
_LIMITS = {
    np.power: ("x1 < 0", "integers to negative integer powers are not allowed"),
    np.left_shift: ("(x1 < 0) | (x1 > 63)", "a shift count must be from 0 to 63"),
    np.right_shift: ("(x1 < 0) | (x1 > 63)", "a shift count must be from 0 to 63"),
}
#: The ufuncs whose result may not fit in int64, each with a statement that then raises for the items given.
OVERFLOWING = {
    np.add: "overflow.checked_add({0}, {1})",
    np.subtract: "overflow.checked_subtract({0}, {1})",
    np.multiply: "overflow.checked_multiply({0}, {1})",
    np.square: "overflow.checked_multiply({0}, {0})",
    np.power: "{result} = overflow.checked_power({0}, {1})",  # Numba's may go through a float
    np.left_shift: "overflow.checked_shift_left({0}, {1})",
    np.floor_divide: "overflow.checked_floor_divide({0}, {1} or 1)",
    np.negative: "overflow.checked_negate({0})",
    np.absolute: "overflow.checked_abs({0})",
    np.gcd: "overflow.checked_abs(math.gcd({0}, {1}))",
    np.lcm: "overflow.checked_abs(overflow.checked_multiply({0} // (math.gcd({0}, {1}) or 1), {1}))",
}


def _is_numeric(kind: Any) -> bool:
    return isinstance(kind, types.Array) and isinstance(kind.dtype, REALS)


def _item(kind: Any) -> Any:
    """Return the type of an array's items, or of a number."""
    return kind.dtype if isinstance(kind, types.Array) else types.unliteral(kind)


@rule(bool, operator.truth, operator.not_)
def _truth(operation: Any, *operands: Any) -> Any:
    """Messages and edges are read-only arrays, and are true unless empty, as a list is."""
    if len(operands) == 1 and isinstance(operands[0], types.Array) and not operands[0].mutable:
        comparison = "==" if operation is operator.not_ else ">"
        return generated("truth", "array", [f"return len(array) {comparison} 0"])
    return None


@rule(*UFUNCS, *(each for each in ALL_UFUNCS if not each.signature))
def _elementwise(operation: Any, *operands: Any) -> Any:
    """Return a ufunc that converts operands as NumPy does and checks integers; or None if Numba's will do.

    Numba takes a Python number beside an array for a 64-bit one, and NumPy for one of the array's type.
    """
    ufunc = UFUNCS.get(operation, operation)
    arrays = _array_items(operands, is_operator=operation is not ufunc)
    items = [_item(each) for each in operands]
    if not arrays or len(operands) != ufunc.nin or not all(isinstance(each, REALS) for each in items):
        return None
    kinds = [_operand_type(ufunc, operand, arrays) for operand in operands]
    all_integers = all(isinstance(each, INTEGERS) for each in items)
    needs_check = all_integers and (ufunc in _LIMITS or _may_overflow(ufunc, kinds))
    if kinds == items and not needs_check:
        return None

    named = {f"x{position}": operand for position, operand in enumerate(operands)}
    result, scope = _converted_call(ufunc, named, kinds)
    lines = _integer_lines(ufunc, named, kinds, result, scope) if all_integers else [f"return {result}"]
    function = generated("elementwise", ", ".join(named), lines, **scope)
    if len(arrays) == 1 and isinstance(arrays[0], types.Float):
        # Only the number is converted. Left as a ufunc, it is fused with its neighbours into one loop.
        function.unfolded = ufunc, _needed_casts(items, kinds, scope)
    return function


def _integer_lines(
    ufunc: Any, operands: dict[str, Any], kinds: list[Any], result: str, scope: dict[str, Any]
) -> list[str]:
    """Return lines that check and return `result`, a ufunc's call on integers. They add names to `scope`."""
    lines = []
    if ufunc in _LIMITS:
        lines.append(_limit_check(ufunc, operands["x1"]))
    if _may_overflow(ufunc, kinds):
        lines.append(f"result = {result}")
        lines += _for_each_item(OVERFLOWING[ufunc], "result", operands)
        scope["overflow"] = overflow
        result = "result"
    elif ufunc is np.power and set(kinds) == {types.uint64}:
        lines.append(f"result = {result}")
        lines += _for_each_item("{result} = power({0}, {1})", "result", operands, "uint64")
        scope["power"] = wrapping_power
        result = "result"
    if all(map(_is_numeric, operands.values())):
        kept = _kept_type(ufunc, [each.dtype for each in operands.values()])
        if kept:
            scope["narrowed"] = _converter(types.Array(types.int64, 1, "C"), kept)
            result = f"narrowed({result})"
    lines.append(f"return {result}")
    return lines


def _array_items(operands: tuple[Any, ...], is_operator: bool) -> list[Any]:
    """Return the item type of each array among the operands.

    A ufunc that is called by name on 64-bit integers alone, as in `np.add(1, 2)`, counts as having one array.
    """
    if not is_operator and all(isinstance(each, INTEGERS) and not is_narrow(each) for each in operands):
        return [types.uint64 if any(map(is_unsigned, operands)) else types.int64]
    return [each.dtype for each in operands if _is_numeric(each)]


def _may_overflow(ufunc: Any, kinds: list[Any]) -> bool:
    """Is the result for integers of these types an int64, which it may not fit?"""
    return ufunc in OVERFLOWING and types.int64 in kinds and types.uint64 not in kinds


def _limit_check(ufunc: Any, second: Any) -> str:
    """Return a line that raises if `x1`, an operand of the type `second`, is outside the ufunc's limits."""
    test, reason = _LIMITS[ufunc]
    if _is_numeric(second):
        test = f"np.any({test})"
    return f"if {test}: raise ValueError({reason!r})"


def _converted_call(ufunc: Any, operands: dict[str, Any], kinds: list[Any]) -> tuple[str, dict[str, Any]]:
    """Return an expression that applies a ufunc to operands converted to `kinds`, and the names it needs."""
    scope = {"apply": ufunc}
    arguments = []
    for (name, operand), kind in zip(operands.items(), kinds, strict=True):
        scope[f"cast_{name}"] = _converter(operand, kind)
        arguments.append(name if kind == _item(operand) else f"cast_{name}({name})")
    return f"apply({', '.join(arguments)})", scope


def _needed_casts(items: list[Any], kinds: list[Any], scope: dict[str, Any]) -> dict[int, Any]:
    """Return the converters in `scope` that change an operand's type, by the operand's position."""
    changed = [position for position, item in enumerate(items) if item != kinds[position]]
    return {position: scope[f"cast_x{position}"] for position in changed}


def _for_each_item(statement: str, result: str, operands: dict[str, Any], dtype: str = "int64") -> list[str]:
    """Return loops that run a statement for each item of the array named `result`.

    `operands` has the type of each operand by its name. The statement gets their items, converted to
    `dtype`, as `{0}` and `{1}`, and the result's as `{result}`.
    """

    def item(name: str, rank: int) -> str:
        # An axis of length 1 is broadcast, so its one item meets all of the other operand's.
        places = [f"min(i{axis}, {name}.shape[-{axis}] - 1)" for axis in range(rank, 0, -1)]
        return f"{name}[{', '.join(places)}]" if places else name

    ranks = {name: getattr(kind, "ndim", 0) for name, kind in operands.items()}
    result_rank = max(ranks.values())
    items = [f"np.{dtype}({item(name, rank)})" for name, rank in ranks.items()]
    loops = [f"for i{axis} in range({result}.shape[-{axis}]):" for axis in range(result_rank, 0, -1)]
    return nested([*loops, statement.format(*items, result=item(result, result_rank))])


def _operand_type(ufunc: Any, operand: Any, arrays: list[Any]) -> Any:
    """Return the type of item in which an operand takes part, beside arrays of these types."""
    item = _item(operand)
    if isinstance(operand, types.Array):
        if not (is_narrow(item) and isinstance(item, types.Integer)):
            return item
        if types.uint64 in arrays and not item.signed:
            return types.uint64
        return item if ufunc in CLOSED else types.int64
    if isinstance(arrays[0], types.Float) or (isinstance(item, INTEGERS) and is_unsigned(arrays[0])):
        return arrays[0]
    return types.int64 if is_unsigned(item) else item


def _kept_type(ufunc: Any, arrays: list[Any]) -> Any:
    """Return the result's type in NumPy if that is a narrow integer, since a variable keeps its type."""
    result = ufunc.resolve_dtypes((*map(as_dtype, arrays), None))[-1]
    return numba.from_dtype(result) if result.kind in "iu" and result.itemsize < 8 else None


def _converter(given: Any, kind: Any) -> Any:
    """Return a compiled function that converts a number or an array to `kind`, but changes no integer."""
    convert = generated("convert", "x", [*number_statements("y", kind, "x", _item(given)), "return y"])
    if not isinstance(given, types.Array):
        return native(convert)
    dtype = as_dtype(kind).type.__name__.replace("bool", "bool_")
    lines = [
        f"result = np.empty(array.shape, np.{dtype})",
        "flat = result.reshape(-1)",
        "for position, item in enumerate(array.flat): flat[position] = convert(item)",
        "return result",
    ]
    return native(generated("convert_all", "array", lines, convert=native(convert)))


@rule(*IN_PLACE)
def _in_place(operation: Any, target: Any, operand: Any) -> Any:
    """Numba neither checks the shapes, nor notices an operand that is a view of the target."""
    if not _is_numeric(target) or not target.mutable or not isinstance(_item(operand), REALS):
        return None
    plain = IN_PLACE[operation]
    is_array = isinstance(operand, types.Array)
    lines = ["check_shape(target, operand)"] if is_array else []
    scope = {"check_shape": _check_shape, "unaliased": unaliased}
    replaced = implementation(plain, target, operand)
    is_float = isinstance(target.dtype, types.Float) and (not is_array or operand.dtype == target.dtype)
    is_alike = target.dtype == _item(operand)
    is_checked = (
        is_alike and target.dtype == types.int64 and plain in (operator.add, operator.sub, operator.mul)
    )
    if is_checked:  # beforehand, so that it needs no spare array
        lines += _for_each_item(OVERFLOWING[UFUNCS[plain]], "target", {"target": target, "operand": operand})
        scope["overflow"] = overflow
    needs_no_rule = not replaced and is_alike and plain is not operator.truediv
    if is_float or is_checked or needs_no_rule:
        second = "unaliased(operand, target)" if is_array else "cast(operand)"
        lines.append(f"apply(target, {second})")
        scope |= {"apply": operation, "cast": _converter(_item(operand), target.dtype)}
    else:  # compute a new array, and store it with the checks of any other store
        lines.append("assign(target[np.newaxis], 0, apply(target, operand))")
        scope |= {"apply": replaced or plain, "assign": assign}
    return generated("in_place", "target, operand", [*lines, "return target"], **scope)


@inlined
def _check_shape(target: np.ndarray, operand: np.ndarray) -> None:
    fits = operand.ndim <= target.ndim
    for axis in range(1, min(operand.ndim, target.ndim) + 1):
        extent = operand.shape[operand.ndim - axis]
        fits &= extent == 1 or extent == target.shape[target.ndim - axis]
    if not fits:
        raise ValueError("the operands' shapes do not match")


@rule(operator.setitem)
def _set_item(operation: Any, target: Any, index: Any, given: Any) -> Any:
    """A store into a record or an array must not change an integer."""
    if isinstance(target, types.Record) and isinstance(index, types.Literal):
        key = index.literal_value
        field = target.dtype.names[key] if type(key) is int else key
        return field_writer("record, key, item", target, field, given)
    if not isinstance(target, types.Array) or not target.mutable:
        return None
    if isinstance(target.dtype, types.Record) and target.ndim == 1 and isinstance(index, types.Integer):
        lines = ["array[i]", "assign(array, i, item)"]  # the read checks the index
        return generated("set_record", "array, i, item", lines, assign=assign)
    if _is_numeric(target):
        return _number_writer(target.dtype, types.unliteral(given))
    return None


def _number_writer(kind: Any, given: Any) -> Any:
    """Return a function that stores a `given` in an array of `kind`; or None if Numba's store will do."""
    convert = _is_numeric(given) and _converter(given, kind)
    if isinstance(given, REALS):
        if given == kind or isinstance(kind, types.Float):
            return None
        lines = number_statements("fitted", kind, "item", given)
    elif _is_numeric(given) and given.dtype == kind:
        lines = ["fitted = unaliased(item, array)"]
    elif _is_numeric(given):
        lines = ["fitted = convert(item)"]
    elif _is_sequence_of_numbers(given):
        lines = ["rows = np.empty((1, len(item)), array.dtype)", "assign(rows, 0, item)", "fitted = rows[0]"]
    else:
        return None
    lines.append("array[index] = fitted")
    scope = {"unaliased": unaliased, "assign": assign, "convert": convert}
    return generated("set_item", "array, index, item", lines, **scope)


def _is_sequence_of_numbers(kind: Any) -> bool:
    if isinstance(kind, types.List):
        return isinstance(kind.dtype, REALS)
    return isinstance(kind, types.BaseTuple) and all(isinstance(each, REALS) for each in kind)


@rule(operator.getitem)
def _masked(operation: Any, array: Any, index: Any) -> Any:
    """Numba does not check the length of a mask."""
    if isinstance(array, types.Array) and _is_numeric(index) and isinstance(index.dtype, types.Boolean):
        refuse = "raise IndexError('a mask has the wrong length')"
        return generated(
            "masked", "array, mask", [f"if len(mask) != len(array): {refuse}", "return array[mask]"]
        )
    return None
