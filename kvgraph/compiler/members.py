"""Declares the objects that users' compiled functions get, such as a program's `v`, member by member.

A member is usually *written for* its object and its arguments. The writer is called while compiling, with
the object's *schema* and the arguments' types, and returns the function to compile or raises a `refusal`.
It can tell the types apart with `is_integer`, `tuple_items` and the others at the end.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

import xxhash
from numba import types
from numba.extending import intrinsic, models, overload_attribute, overload_method, register_model

from kvgraph.compiler.codegen import HELPER
from kvgraph.compiler.kernels import unchanged
from kvgraph.compiler.rules import Function, refusal, rule

#: Numba's options for a member's overload.
_INLINE = {"jit_options": HELPER, "strict": False}
#: The annotations of the parameters that take a string literal.
_TEXTS = "str", "str | None"


class CompiledClass:
    """A class of objects whose members are compiled into their callers."""

    def __init__(self, name: str, base: type, model: Any) -> None:
        self._type: Any = type(name, (base,), {})
        register_model(self._type)(model)

    def attribute(self, name: str, write: Callable[[Any], Function]) -> None:
        """Declare an attribute, whose getter `write(schema)` returns."""
        overload_attribute(self._type, name, **_INLINE)(lambda this: write(this.schema))

    def setter(self, write: Callable[[Any, str], Function]) -> None:
        """Declare what `this.name = x` does. `write(schema, name)` returns a function of `this` and `x`."""
        written = functools.cache(lambda this, name: write(this.schema, name))

        @rule(setattr)
        def set_member(operation: Any, this: Any, given: Any, *, name: str) -> Function | None:
            return written(this, name) if type(this) is self._type else None

    def method(self, write: Callable[..., Function]) -> None:
        """Declare the method that `write` is named after. A parameter of type `str` gets a string's text.

        So does one of type `str | None`, unless it is None or left out.
        """
        signature = inspect.signature(write)
        texts = [name for name, parameter in signature.parameters.items() if parameter.annotation in _TEXTS]

        @overload_method(self._type, write.__name__, prefer_literal=bool(texts), **_INLINE)
        @functools.wraps(write)
        def written(this: Any, *kinds: Any, **keywords: Any) -> Function:
            given = signature.bind(this.schema, *kinds, **keywords).arguments
            for name in texts:
                if signature.parameters[name].default is None and is_nothing(given.get(name)):
                    given.pop(name, None)
            named = given.keys() & texts
            if not all(isinstance(given[name], types.StringLiteral) for name in named):
                raise refusal("in compiled code, the name must be a string written in place")
            for name in named:
                given[name] = given[name].literal_value
            return write(**given)

    def plain_method(self, function: Function) -> None:
        """Declare a method whose code is the same for every schema and type."""
        self.method(functools.wraps(function)(lambda **_: function))


class HandleClass(CompiledClass):
    """Each object is an address, which `address_of` returns. `repr` must tell unequal schemas apart."""

    def __init__(self, name: str) -> None:
        super().__init__(name, types.Type, lambda manager, _: models.IntegerModel(manager, types.int64))

    def constructor(self, schema: Any) -> Any:
        """Return the function with which a kernel makes an object of this schema from an address."""
        kind = self._type(f"{self._type.__name__}_{xxhash.xxh3_64_hexdigest(repr(schema).encode())}")
        kind.schema = schema
        return intrinsic(lambda typing, address: (kind(types.int64), unchanged))


class RecordClass(CompiledClass):
    """Each object is a NumPy record, and its schema the dtype. A kernel makes one with `of(record)`."""

    def __init__(self, name: str) -> None:
        # On a plain record, Numba may take a method's name for a missing field.
        super().__init__(name, types.Record, models.RecordModel)
        self._type.schema = types.Record.dtype

        @intrinsic
        def of(typing: Any, record: Any) -> Any:
            fields = [
                (key, {"type": each.type, "offset": each.offset}) for key, each in record.fields.items()
            ]
            return self._type(fields, record.size, record.aligned)(record), unchanged

        self.of = of


@intrinsic
def address_of(typing: Any, handle: Any) -> Any:
    """Return the address that an object of a `HandleClass` was made from."""
    return types.int64(handle), unchanged


def is_nothing(kind: Any) -> bool:
    """Is this argument None, or left out?"""
    return isinstance(kind, types.NoneType | types.Omitted | None)


def is_range(kind: Any) -> bool:
    return isinstance(kind, types.RangeType)


def is_sequence(kind: Any) -> bool:
    return isinstance(kind, types.Array | types.List | types.BaseTuple | types.RangeType)


def is_integer(kind: Any) -> bool:
    return isinstance(kind, types.Integer)


def is_text(kind: Any) -> bool:
    return isinstance(types.unliteral(kind), types.UnicodeType)


def tuple_items(kind: Any) -> list[Any] | None:
    """Return the types of a tuple's items, or None for any other type."""
    return [types.unliteral(item) for item in kind] if isinstance(kind, types.BaseTuple) else None


def is_flat(kind: Any) -> bool:
    """Is this a list, a tuple or an array of one dimension?"""
    return isinstance(kind, types.Array | types.List | types.BaseTuple) and getattr(kind, "ndim", 1) == 1
