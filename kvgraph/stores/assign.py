"""How compiled code writes a user's number, tuple, record or vector into an array."""

from __future__ import annotations

from typing import Any

from numba import types
from numba.core.errors import TypingError
from numba.extending import overload


def assign(array: Any, position: int, item: Any) -> None:
    """`array[position] = item`, for kernels. It refuses what would silently change an integer."""
    raise NotImplementedError


# Marked as @inlined marks a helper, which also puts this file in the digest that keys the cache.
assign.__dict__["is_inlined"] = True


def generated(name: str, arguments: str, lines: list[str]) -> Any:
    """A function written for one type. Numba cannot loop over a record's fields."""
    scope: dict[str, Any] = {"__name__": __name__}
    exec("\n    ".join([f"def {name}({arguments}):", *lines]), scope)
    return scope[name]


@overload(assign, jit_options={"forceinline": True}, strict=False)
def _assign(array: Any, position: Any, item: Any) -> Any:
    row = array.dtype if array.ndim == 1 else array.copy(ndim=array.ndim - 1)
    return generated("assign", "array, position, item", _statements("array[position]", row, "item", item))


def field_setter(record: Any, field: str, given: Any) -> Any:
    """A function `(target, name, value)` that sets one field of a record, with the same checks."""
    if field not in record.fields:
        raise TypingError(f"kvgraph: the record has no field {field!r}, only {', '.join(record.dtype.names)}")
    lines = _statements(f"target[{field!r}]", record.typeof(field), "value", given)
    return generated("set_field", "target, name, value", lines)


def _statements(target: str, kind: Any, source: str, given: Any) -> list[str]:
    given = types.unliteral(given)
    given = given.type if isinstance(given, types.Optional) else given
    numbers = (types.Number, types.Boolean)
    if isinstance(kind, types.Record) and isinstance(given, types.Record | types.BaseTuple):
        if given == kind:
            return [f"{target} = {source}"]
        names = list(kind.dtype.names)
        if isinstance(given, types.Record) and list(given.dtype.names) == names:
            parts = [(f"{source}[{name!r}]", given.typeof(name)) for name in names]
        elif isinstance(given, types.BaseTuple) and len(given) == len(names):
            parts = [(f"{source}[{position}]", part) for position, part in enumerate(given)]
        else:
            raise TypingError(f"kvgraph: a record of {', '.join(names)} takes a tuple of {len(names)} items")
        fields = zip(names, parts, strict=True)
        return [
            line
            for name, part in fields
            for line in _statements(f"{target}[{name!r}]", kind.typeof(name), *part)
        ]
    if isinstance(kind, types.Array) and isinstance(given, types.Array | types.BaseTuple | types.List):
        check = f"if len({source}) != len({target}): raise ValueError('a vector has the wrong length')"
        if isinstance(given, types.BaseTuple):
            row = kind.dtype if kind.ndim == 1 else kind.copy(ndim=kind.ndim - 1)
            items = [(f"{target}[{i}]", row, f"{source}[{i}]", part) for i, part in enumerate(given)]
            return [check, *(line for item in items for line in _statements(*item))]
        i = f"i{kind.ndim}"
        rows = [
            each.dtype if getattr(each, "ndim", 1) == 1 else each.copy(ndim=each.ndim - 1)
            for each in (kind, given)
        ]
        body = _statements(f"{target}[{i}]", rows[0], f"{source}[{i}]", rows[1])
        return [check, f"for {i} in range(len({source})):", *(f"    {line}" for line in body)]
    if isinstance(kind, numbers) and isinstance(given, numbers):
        lines, refuse = [f"{target} = {source}"], f"raise ValueError('a number does not fit in {kind}')"
        if isinstance(kind, types.Integer) and isinstance(given, types.Float):
            # Casting a float that is out of range is undefined, so that is checked first.
            lines.insert(0, f"if not {float(kind.minval)} <= {source} < {kind.maxval + 1.0}: {refuse}")
        if isinstance(kind, types.Integer | types.Boolean) and given != kind:
            lines.append(f"if {target} != {source}: {refuse}")
        return lines
    raise TypingError(f"kvgraph: a value of type {given} does not fit the declared type, {kind}")
