"""How compiled code writes a user's number, tuple, record or vector into an array.

All of the item is read before any of it is written, since it may be a view of the place it goes to.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, overload
from numba.np.arrayobj import compute_memory_extents, offset_bounds_from_strides

from kvgraph.compiler.kernels import inlined
from kvgraph.compiler.rules import generated, refusal, rule

STACK_BYTES = 8192
_NUMBERS = types.Number | types.Boolean


def assign(array: Any, position: int, item: Any) -> None:
    """`array[position] = item`, for kernels. It refuses what would silently change an integer."""
    raise NotImplementedError


# Marked as @inlined marks a helper, so that it is not taken for a user's.
assign.__dict__["is_inlined"] = True


@overload(assign, jit_options={"forceinline": True}, strict=False)
def _assign(array: Any, position: Any, item: Any) -> Any:
    return writer("array, position, item", "array[position]", _row(array), item)


@rule(setattr)
def _set_field(operation: Any, record: Any, given: Any, *, name: str) -> Any:
    return field_writer("record, item", record, name, given) if isinstance(record, types.Record) else None


def field_writer(arguments: str, record: Any, name: str, given: Any) -> Any:
    """A function that sets a field of its argument `record` to its argument `item`."""
    if name not in record.fields:
        raise refusal(f"the record has no field {name!r}, only {', '.join(record.fields)}")
    return writer(arguments, f"record[{name!r}]", record.typeof(name), given)


def writer(arguments: str, target: str, kind: Any, given: Any) -> Any:
    """A function that writes its argument `item`, of type `given`, to the expression `target`."""
    reads: list[str] = []
    writes = _statements(target, kind, "item", given, target, reads)
    if all(isinstance(each, types.Array) for each in (given, kind)) and _row(given) == _row(kind):
        reads.insert(0, f"if is_same(item, {target}): return")  # as at the end of `v.value += x`
    return generated(
        "assign", arguments, reads + writes, unaliased=unaliased, assign=assign, is_same=_is_same
    )


@intrinsic
def _extent(typing: Any, value: Any) -> Any:
    """The first address of an array or a record, and the address after its last."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if isinstance(value, types.Record):
            start = builder.ptrtoint(args[0], cgutils.intp_t)
            ends = start, builder.add(start, cgutils.intp_t(value.size))
        else:
            array = context.make_array(value)(context, builder, args[0])
            shape, strides = (cgutils.unpack_tuple(builder, each) for each in (array.shape, array.strides))
            bounds = offset_bounds_from_strides(context, builder, value, array, shape, strides)
            ends = compute_memory_extents(context, builder, *bounds, array.data)
        return context.make_tuple(builder, signature.return_type, ends)

    return types.UniTuple(types.intp, 2)(value), build


@inlined
def overlaps(first: Any, second: Any) -> bool:
    """May two arrays or records share memory?"""
    (start, stop), (other_start, other_stop) = _extent(first), _extent(second)
    return bool((start < other_stop) & (other_start < stop))


@inlined
def _is_same(first: np.ndarray, second: np.ndarray) -> bool:
    return (_extent(first), first.shape, first.strides) == (_extent(second), second.shape, second.strides)


@inlined
def unaliased(array: np.ndarray, target: Any) -> np.ndarray:
    """An array, or a copy of it if writing to `target` could change it."""
    return array.copy() if overlaps(array, target) else array[:]


@intrinsic
def stack_room(typing: Any) -> Any:
    """The address of `STACK_BYTES` bytes in the frame of the function that this is written in."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        room = cgutils.alloca_once(builder, cgutils.intp_t, size=STACK_BYTES // 8)
        return builder.ptrtoint(room, cgutils.intp_t)

    return types.intp(), build


def _row(sequence: Any) -> Any:
    ndim = getattr(sequence, "ndim", 1)
    return sequence.dtype if ndim == 1 else types.Array(sequence.dtype, ndim - 1, "A")


def _statements(target: str, kind: Any, source: str, given: Any, whole: str, reads: list[str]) -> list[str]:
    """The lines that write `source` to `target`, a part of `whole`. Lines to run first go to `reads`."""
    given = types.unliteral(given)
    given = given.type if isinstance(given, types.Optional) else given
    name = f"part{len(reads)}"
    if isinstance(kind, types.Record) and isinstance(given, types.Record | types.BaseTuple):
        if given == kind and target == whole:
            return [f"{target} = {source}"]
        names = list(kind.dtype.names)
        if isinstance(given, types.Record) and list(given.dtype.names) == names:
            parts = [(f"{source}[{field!r}]", given.typeof(field)) for field in names]
        elif isinstance(given, types.BaseTuple) and len(given) == len(names):
            parts = [(f"{source}[{position}]", part) for position, part in enumerate(given)]
        else:
            raise refusal(f"a record of {', '.join(names)} takes a tuple of {len(names)} items")
        return [
            line
            for field, part in zip(names, parts, strict=True)
            for line in _statements(f"{target}[{field!r}]", kind.typeof(field), *part, whole, reads)
        ]
    if isinstance(kind, types.Array) and isinstance(given, types.BaseTuple):
        items = [(f"{target}[{i}]", _row(kind), f"{source}[{i}]", part) for i, part in enumerate(given)]
        lines = [line for item in items for line in _statements(*item, whole, reads)]
        return [_same_length(source, target), *lines]
    if isinstance(given, types.Array) and isinstance(kind, types.Array):
        source = f"unaliased({source}, {whole})"
    elif isinstance(given, types.List) and isinstance(given.dtype, types.Array):
        source = f"[row.copy() for row in {source}]"
    reads.append(f"{name} = {source}")
    return _copy(target, kind, name, given)


def _copy(target: str, kind: Any, source: str, given: Any) -> list[str]:
    """The lines that write a source which shares no memory with its target."""
    if isinstance(kind, types.Array) and isinstance(given, types.Array | types.List | types.UniTuple):
        i = f"i{kind.ndim}"
        if isinstance(_row(kind), types.Record):
            body = [f"assign({target}, {i}, {source}[{i}])"]
        else:
            body = _copy(f"{target}[{i}]", _row(kind), f"{source}[{i}]", _row(given))
        loop = f"for {i} in range(len({source})):"
        return [_same_length(source, target), loop, *(f"    {line}" for line in body)]
    if isinstance(kind, _NUMBERS) and isinstance(given, _NUMBERS):
        return number_statements(target, kind, source, given)
    raise refusal(f"a value of type {given} does not fit the declared type, {kind}")


def _same_length(source: str, target: str) -> str:
    return f"if len({source}) != len({target}): raise ValueError('a vector has the wrong length')"


def number_statements(target: str, kind: Any, source: str, given: Any) -> list[str]:
    """The lines that set `target` to a number as type `kind`, and raise if an integer would change."""
    cast = "bool_" if isinstance(kind, types.Boolean) else kind
    lines, refuse = (
        [f"{target} = np.{cast}({source})"],
        f"raise ValueError('a number does not fit in {kind}')",
    )
    if isinstance(given, types.Complex) and not isinstance(kind, types.Complex):
        raise refusal(f"a value of type {given} does not fit the declared type, {kind}")
    if isinstance(kind, types.Integer) and isinstance(given, types.Float):
        # Casting a float that is out of range is undefined, so that is checked first.
        lines.insert(0, f"if not {float(kind.minval)} <= {source} < {kind.maxval + 1.0}: {refuse}")
        if kind.bitwidth == 64:  # it may be an integer that has passed through a float
            reason = f"a float past 2**53 may have lost digits: to store it as {kind}, convert it with int(x)"
            lines.insert(1, f"if abs({source}) >= 2.0**53: raise ValueError({reason!r})")
    if isinstance(kind, types.Integer | types.Boolean) and given != kind:
        lines.append(f"if {target} != {source}: {refuse}")
    return lines if given != kind else [f"{target} = {source}"]
