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

_UFUNCS = {
    operator.add: np.add, operator.sub: np.subtract, operator.mul: np.multiply,
    operator.truediv: np.true_divide, operator.floordiv: np.floor_divide, operator.mod: np.remainder,
    operator.pow: np.power, operator.lshift: np.left_shift, operator.rshift: np.right_shift,
    operator.and_: np.bitwise_and, operator.or_: np.bitwise_or, operator.xor: np.bitwise_xor,
    operator.lt: np.less, operator.le: np.less_equal, operator.gt: np.greater, operator.ge: np.greater_equal,
    operator.eq: np.equal, operator.ne: np.not_equal, operator.neg: np.negative, abs: np.absolute,
    operator.abs: np.absolute,
}  # fmt: skip
_ALL_UFUNCS = {each for each in vars(np).values() if isinstance(each, np.ufunc) and each.nout == 1}
#: These never leave the range of their arrays' type.
CLOSED = {np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.invert, np.minimum, np.maximum}
#: What Numba does not check of the second operand, when both are integers.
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
    return kind.dtype if isinstance(kind, types.Array) else types.unliteral(kind)


@rule(bool, operator.truth, operator.not_)
def _truth(operation: Any, *operands: Any) -> Any:
    """Messages and edges are read-only arrays, and are true unless empty, as a list is."""
    if len(operands) == 1 and isinstance(operands[0], types.Array) and not operands[0].mutable:
        return generated(
            "truth", "array", [f"return len(array) {'==' if operation is operator.not_ else '>'} 0"]
        )
    return None


@rule(*_UFUNCS, *(each for each in _ALL_UFUNCS if not each.signature))
def _elementwise(operation: Any, *operands: Any) -> Any:
    """Numba takes a Python number beside an array for a 64-bit one, and NumPy for one of the array's type."""
    ufunc, arrays = _UFUNCS.get(operation, operation), [each.dtype for each in operands if _is_numeric(each)]
    if operation is ufunc and all(isinstance(each, INTEGERS) and not is_narrow(each) for each in operands):
        arrays = [types.uint64 if any(map(is_unsigned, operands)) else types.int64]
    if not arrays or len(operands) != ufunc.nin or not all(isinstance(_item(e), REALS) for e in operands):
        return None
    items = [_item(each) for each in operands]
    all_integers = all(isinstance(each, INTEGERS) for each in items)
    kinds = [_operand_type(ufunc, operand, arrays) for operand in operands]
    names = [f"x{position}" for position in range(len(operands))]
    may_overflow = (
        all_integers and ufunc in OVERFLOWING and types.int64 in kinds and types.uint64 not in kinds
    )
    lines = []
    if all_integers and ufunc in _LIMITS:
        test, reason = _LIMITS[ufunc]
        lines.append(
            f"if {f'np.any({test})' if _is_numeric(operands[1]) else test}: raise ValueError({reason!r})"
        )
    elif kinds == items and not may_overflow:
        return None
    casts, scope = [], {"apply": ufunc}
    for name, operand, kind in zip(names, operands, kinds, strict=True):
        scope[f"cast_{name}"] = _converter(operand, kind)
        casts.append(name if kind == _item(operand) else f"cast_{name}({name})")
    result = f"apply({', '.join(casts)})"
    named = dict(zip(names, operands, strict=True))
    if may_overflow:
        lines += [f"result = {result}", *_for_each_item(OVERFLOWING[ufunc], "result", named)]
        scope["overflow"] = overflow
        result = "result"
    elif ufunc is np.power and set(kinds) == {types.uint64}:
        lines += [
            f"result = {result}",
            *_for_each_item("{result} = power({0}, {1})", "result", named, "uint64"),
        ]
        scope["power"] = wrapping_power
        result = "result"
    if all(map(_is_numeric, operands)) and all_integers and (kept := _kept_type(ufunc, arrays)):
        scope["narrowed"] = _converter(types.Array(types.int64, 1, "C"), kept)
        result = f"narrowed({result})"
    function = generated("elementwise", ", ".join(names), [*lines, f"return {result}"], **scope)
    if len(arrays) == 1 and isinstance(arrays[0], types.Float):
        # Only the number is converted. Left as a ufunc, it is fused with its neighbours into one loop.
        function.unfolded = (
            ufunc,
            {i: scope[f"cast_x{i}"] for i, each in enumerate(items) if each != kinds[i]},
        )
    return function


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
        if is_narrow(item) and isinstance(item, types.Integer) and types.uint64 in arrays and not item.signed:
            return types.uint64
        is_exact = ufunc in CLOSED or not isinstance(item, types.Integer)
        return types.int64 if is_narrow(item) and not is_exact else item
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
    lines = [
        f"result = np.empty(array.shape, np.{as_dtype(kind).type.__name__.replace('bool', 'bool_')})",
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
    plain, is_array = IN_PLACE[operation], isinstance(operand, types.Array)
    lines = ["check_shape(target, operand)"] if is_array else []
    scope = {"check_shape": _check_shape, "unaliased": unaliased}
    replaced = implementation(plain, target, operand)
    is_float = isinstance(target.dtype, types.Float) and (not is_array or operand.dtype == target.dtype)
    is_alike = target.dtype == _item(operand)
    is_checked = (
        is_alike and target.dtype == types.int64 and plain in (operator.add, operator.sub, operator.mul)
    )
    if is_checked:  # beforehand, so that it needs no spare array
        lines += _for_each_item(OVERFLOWING[_UFUNCS[plain]], "target", {"target": target, "operand": operand})
        scope["overflow"] = overflow
    if is_float or is_checked or (not replaced and is_alike and plain is not operator.truediv):
        lines.append(f"apply(target, {'unaliased(operand, target)' if is_array else 'cast(operand)'})")
        scope |= {"apply": operation, "cast": _converter(_item(operand), target.dtype)}
    else:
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
    if isinstance(target, types.Record) and isinstance(index, types.Literal):
        key = index.literal_value
        return field_writer(
            "record, key, item", target, target.dtype.names[key] if type(key) is int else key, given
        )
    if not isinstance(target, types.Array) or not target.mutable:
        return None
    if isinstance(target.dtype, types.Record) and target.ndim == 1 and isinstance(index, types.Integer):
        return generated(
            "set_record", "array, i, item", ["array[i]", "assign(array, i, item)"], assign=assign
        )
    if not _is_numeric(target):
        return None
    kind, given = target.dtype, types.unliteral(given)
    if isinstance(given, REALS):
        if given == kind or isinstance(kind, types.Float):
            return None
        lines = number_statements("fitted", kind, "item", given)
    elif _is_numeric(given):
        lines = [f"fitted = {'unaliased(item, array)' if given.dtype == kind else 'convert(item)'}"]
    elif isinstance(given, types.List | types.BaseTuple) and all(isinstance(e, REALS) for e in _parts(given)):
        lines = ["rows = np.empty((1, len(item)), array.dtype)", "assign(rows, 0, item)", "fitted = rows[0]"]
    else:
        return None
    scope = {
        "unaliased": unaliased,
        "assign": assign,
        "convert": _is_numeric(given) and _converter(given, kind),
    }
    return generated("set_item", "array, index, item", [*lines, "array[index] = fitted"], **scope)


def _parts(sequence: Any) -> list[Any]:
    return [sequence.dtype] if isinstance(sequence, types.List) else list(sequence)


@rule(operator.getitem)
def _masked(operation: Any, array: Any, index: Any) -> Any:
    """Numba does not check the length of a mask."""
    if isinstance(array, types.Array) and _is_numeric(index) and isinstance(index.dtype, types.Boolean):
        refuse = "raise IndexError('a mask has the wrong length')"
        return generated(
            "masked", "array, mask", [f"if len(mask) != len(array): {refuse}", "return array[mask]"]
        )
    return None
