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

from kvgraph.compiler.advice import described
from kvgraph.compiler.codegen import HELPER
from kvgraph.compiler.kernels import inlined, unchanged
from kvgraph.compiler.rules import TIMES, generated, refusal, rule
from kvgraph.compiler.ticks import NULL

#: The size of the room that `stack_room` gives.
STACK_BYTES = 8192
#: A statement for generated code.
_WRONG_LENGTH = "raise ValueError('a vector has the wrong length')"
_NUMBERS = types.Number | types.Boolean


def assign(array: Any, position: int, item: Any) -> None:
    """`array[position] = item`, for kernels. It refuses what would silently change an integer."""
    raise NotImplementedError


# Marked as @inlined marks a helper, so that it is not taken for a user's.
assign.__dict__["is_inlined"] = True


@overload(assign, jit_options=HELPER, strict=False)
def _assign(array: Any, position: Any, item: Any) -> Any:
    return writer("array, position, item", "array[position]", _row(array), item)


@rule(setattr)
def _set_field(operation: Any, record: Any, given: Any, *, name: str) -> Any:
    return field_writer("record, item", record, name, given) if isinstance(record, types.Record) else None


def field_writer(arguments: str, record: Any, name: str, given: Any) -> Any:
    """Return a function that sets a field of its argument `record` to its argument `item`."""
    if name not in record.fields:
        raise refusal(f"the record has no field {name!r}, only {', '.join(record.fields)}")
    return writer(arguments, f"record[{name!r}]", record.typeof(name), given)


def writer(arguments: str, target: str, kind: Any, given: Any) -> Any:
    """Return a function that writes its argument `item`, of type `given`, to the expression `target`."""
    reads: list[str] = []
    if _has_same_layout(kind, given):
        writes = [f"if item.shape != {target}.shape: {_WRONG_LENGTH}", f"move({target}, item)"]
    else:
        writes = _statements(target, kind, "item", given, target, reads)
    helpers = {"unaliased": unaliased, "move": _move, "null_like": _null_like, "present": _present}
    return generated("assign", arguments, reads + writes, assign=assign, **helpers)


def _has_same_layout(kind: Any, given: Any) -> bool:
    """Can the bytes of an array of the type `given` be copied as they are into one of `kind`?"""
    if not all(isinstance(each, types.Array) and each.layout == "C" for each in (kind, given)):
        return False
    return bool(kind.mutable and kind.dtype == given.dtype and kind.ndim == given.ndim)


@intrinsic
def _move(typing: Any, target: Any, source: Any) -> Any:
    """Copy between contiguous arrays that may overlap, with no spare array and no reference counting."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        to = context.make_array(target)(context, builder, args[0])
        start = context.make_array(source)(context, builder, args[1])
        with builder.if_then(builder.icmp_unsigned("!=", to.data, start.data)):  # not after `v.value += x`
            cgutils.raw_memmove(builder, to.data, start.data, to.nitems, to.itemsize)

    return types.void(target, source), build


@intrinsic
def _extent(typing: Any, value: Any) -> Any:
    """Return the first address of an array or a record, and the address after its last."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if isinstance(value, types.Record):
            start = builder.ptrtoint(args[0], cgutils.intp_t)
            ends = start, builder.add(start, cgutils.intp_t(value.size))
        else:
            array = context.make_array(value)(context, builder, args[0])
            shape = cgutils.unpack_tuple(builder, array.shape)
            strides = cgutils.unpack_tuple(builder, array.strides)
            bounds = offset_bounds_from_strides(context, builder, value, array, shape, strides)
            ends = compute_memory_extents(context, builder, *bounds, array.data)
        return context.make_tuple(builder, signature.return_type, ends)

    return types.UniTuple(types.intp, 2)(value), build


@inlined
def unaliased(array: np.ndarray, target: Any) -> np.ndarray:
    """Return an array, or a copy of it if it may share memory with `target`, an array or a record."""
    start, stop = _extent(array)
    target_start, target_stop = _extent(target)
    return array.copy() if (start < target_stop) & (target_start < stop) else array[:]


@intrinsic
def stack_room(typing: Any) -> Any:
    """Return the address of `STACK_BYTES` bytes in the frame of the function that this is written in."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        room = cgutils.alloca_once(builder, cgutils.intp_t, size=STACK_BYTES // 8)
        return builder.ptrtoint(room, cgutils.intp_t)

    return types.intp(), build


def _row(sequence: Any) -> Any:
    """Return the type of `sequence[i]`."""
    if getattr(sequence, "ndim", 1) == 1:
        return sequence.dtype
    layout = "C" if sequence.layout == "C" else "A"
    return types.Array(sequence.dtype, sequence.ndim - 1, layout, readonly=not sequence.mutable)


def _statements(target: str, kind: Any, source: str, given: Any, whole: str, reads: list[str]) -> list[str]:
    """Return the lines that write `source`, of the type `given`, to `target`, of the type `kind`.

    `target` is a part of `whole`. The lines that must run before any write are appended to `reads`.
    """
    given = types.unliteral(given)
    if isinstance(kind, TIMES):
        name = f"part{len(reads)}"
        reads.append(f"{name} = {source}")
        return _time_statements(target, kind, name, given)
    if isinstance(given, types.Optional):
        given = given.type
    if isinstance(kind, types.Record) and isinstance(given, types.Record | types.BaseTuple):
        if given == kind and target == whole:
            return [f"{target} = {source}"]
        lines = []
        for field, (part, part_given) in _field_sources(kind, source, given).items():
            lines += _statements(f"{target}[{field!r}]", kind.typeof(field), part, part_given, whole, reads)
        return lines
    if isinstance(kind, types.Array) and isinstance(given, types.BaseTuple):
        lines = [_length_check(target, source)]
        for i, part_given in enumerate(given):
            lines += _statements(f"{target}[{i}]", _row(kind), f"{source}[{i}]", part_given, whole, reads)
        return lines
    name = f"part{len(reads)}"
    reads.append(f"{name} = {_detached(source, given, kind, whole)}")
    return _copy(target, kind, name, given)


def _field_sources(record: Any, source: str, given: Any) -> dict[str, tuple[str, Any]]:
    """Return, for each field of a record, the expression for its part of `source` and that part's type."""
    fields = list(record.dtype.names)
    if isinstance(given, types.Record) and list(given.dtype.names) == fields:
        return {field: (f"{source}[{field!r}]", given.typeof(field)) for field in fields}
    if isinstance(given, types.BaseTuple) and len(given) == len(fields):
        return {field: (f"{source}[{position}]", given[position]) for position, field in enumerate(fields)}
    raise refusal(f"a record of {', '.join(fields)} takes a tuple of {len(fields)} items")


def _detached(source: str, given: Any, kind: Any, whole: str) -> str:
    """Return an expression for the value of `source` that shares no memory with `whole`."""
    if isinstance(given, types.Array) and isinstance(kind, types.Array):
        return f"unaliased({source}, {whole})"
    if isinstance(given, types.List) and isinstance(given.dtype, types.Array):
        return f"[row.copy() for row in {source}]"
    return source


def _length_check(target: str, source: str) -> str:
    return f"if len({source}) != len({target}): {_WRONG_LENGTH}"


def _copy(target: str, kind: Any, source: str, given: Any) -> list[str]:
    """Return the lines that write a source which shares no memory with its target."""
    if isinstance(kind, types.Array) and isinstance(given, types.Array | types.List | types.UniTuple):
        i = f"i{kind.ndim}"
        if isinstance(_row(kind), types.Record):
            body = [f"assign({target}, {i}, {source}[{i}])"]
        else:
            body = _copy(f"{target}[{i}]", _row(kind), f"{source}[{i}]", _row(given))
        loop = f"for {i} in range(len({source})):"
        return [_length_check(target, source), loop, *(f"    {line}" for line in body)]
    if isinstance(kind, TIMES):
        return _time_statements(target, kind, source, given)
    loses_imaginary = isinstance(given, types.Complex) and not isinstance(kind, types.Complex)
    if isinstance(kind, _NUMBERS) and isinstance(given, _NUMBERS) and not loses_imaginary:
        return number_statements(target, kind, source, given)
    declared = described(kind) if isinstance(kind, types.Array) else kind
    if isinstance(kind, types.Record):
        declared = f"a record of {', '.join(kind.fields)}: give a tuple, which for one field is (x,)"
    raise refusal(f"{described(given)} does not fit the declared type, {declared}")


def _time_statements(target: str, kind: Any, source: str, given: Any) -> list[str]:
    """Return the lines that set `target` to a time or a duration. None is the null."""
    null = f"{target} = null_like({target})"
    if given == kind:
        return [f"{target} = {source}"]
    if given == types.none:
        return [null]
    if given == types.Optional(kind):
        return [f"if {source} is None: {null}", f"else: {target} = present({source})"]
    raise refusal(f"{described(given)} does not fit the declared type, {described(kind)}")


@intrinsic
def _null_like(typing: Any, time: Any) -> Any:
    """Return the null of a time's or a duration's type."""
    return time(time), lambda context, builder, _, args: args[0].type(NULL)


@intrinsic
def _present(typing: Any, optional: Any) -> Any:
    """Return a value that may be None as one that is not."""
    return optional.type(optional.type), unchanged


def number_statements(target: str, kind: Any, source: str, given: Any) -> list[str]:
    """Return the lines that set `target` to a number as `kind`, and raise if an integer would change."""
    if given == kind:
        return [f"{target} = {source}"]
    lines = []
    refuse = f"raise ValueError('a number does not fit in {kind}')"
    if isinstance(kind, types.Integer) and isinstance(given, types.Float):
        # Casting a float that is out of range is undefined, so that is checked first.
        lines.append(f"if not {float(kind.minval)} <= {source} < {kind.maxval + 1.0}: {refuse}")
        if kind.bitwidth == 64:  # it may be an integer that has passed through a float
            reason = f"a float past 2**53 may have lost digits: to store it as {kind}, convert it with int(x)"
            lines.append(f"if abs({source}) >= 2.0**53: raise ValueError({reason!r})")
    cast = "bool_" if isinstance(kind, types.Boolean) else kind
    lines.append(f"{target} = np.{cast}({source})")
    if isinstance(kind, types.Integer | types.Boolean):
        lines.append(f"if {target} != {source}: {refuse}")
    return lines
