"""Lets a kernel index an object as it does a flat array, so that one function is compiled for either."""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Callable
from typing import Any

import numba
from numba import types
from numba.core import cgutils
from numba.extending import (
    NativeValue,
    make_attribute_wrapper,
    models,
    overload,
    register_model,
    typeof_impl,
    unbox,
)

from kvgraph.compiler.cache_key import source_digest
from kvgraph.compiler.codegen import HELPER
from kvgraph.compiler.kernels import array_at


class _IndexedType(types.Type):
    """Numba's type for such an object, whose items have the type `item`.

    A kernel's bytecode does not show how it is indexed. So the name, which is in the key of the kernel's
    cached code, has a `digest` of the source that does that.
    """

    def __init__(self, item: Any, digest: str) -> None:
        self.item = item
        super().__init__(f"indexed_{item}_{digest}")


def index_in_kernels(cls: Any, locate: Callable[[Any, int, bool], int]) -> None:
    """Give kernels `view[i]`, `view[i] = item` and `len(view)` for the instances of one dataclass.

    It has a `dtype`, a `length`, an `address`, and further fields that are integers.
    `locate(view, byte, changing)` is an inlined function that returns the address of one of the view's bytes.
    """
    names = [field.name for field in dataclasses.fields(cls) if field.name != "dtype"]
    digest = source_digest({__name__, locate.__module__})
    typeof_impl.register(cls)(lambda view, _: _IndexedType(numba.from_dtype(view.dtype), digest))
    _pass_as_integers(names)

    @overload(operator.getitem, jit_options=HELPER)
    def get_item(view, index):  # type: ignore[no-untyped-def]
        if not isinstance(view, _IndexedType) or not isinstance(index, types.Integer):
            return None
        item = view.item
        size = item.bitwidth // 8
        return lambda view, index: array_at(locate(view, numba.int64(index) * size, False), 1, item)[0]

    @overload(operator.setitem, jit_options=HELPER)
    def set_item(view, index, value):  # type: ignore[no-untyped-def]
        if not isinstance(view, _IndexedType) or not isinstance(index, types.Integer):
            return None
        item = view.item
        size = item.bitwidth // 8

        def assign(view, index, value):  # type: ignore[no-untyped-def]
            array_at(locate(view, numba.int64(index) * size, True), 1, item)[0] = value

        return assign

    @overload(len, jit_options=HELPER)
    def length(view):  # type: ignore[no-untyped-def]
        return (lambda view: view.length) if isinstance(view, _IndexedType) else None


def item_address(array: Any, position: int) -> int:
    """In a kernel, return where an item of a flat array or of a view is, if all its items are in memory."""
    raise NotImplementedError("only kernels can call it")


@overload(item_address, jit_options=HELPER)
def _item_address(array, position):  # type: ignore[no-untyped-def]
    if isinstance(array, _IndexedType):
        size = array.item.bitwidth // 8
        return lambda array, position: array.address + size * position
    return lambda array, position: numba.int64(array.ctypes.data) + array.itemsize * position


def _pass_as_integers(names: list[str]) -> None:
    """Have kernels take an instance as a structure of its attributes with these names."""
    members = [(name, types.int64) for name in names]
    register_model(_IndexedType)(lambda manager, kind: models.StructModel(manager, kind, members))
    for name in names:
        make_attribute_wrapper(_IndexedType, name, name)

    @unbox(_IndexedType)
    def from_python(kind: Any, view: Any, boxing: Any) -> Any:
        structure = cgutils.create_struct_proxy(kind)(boxing.context, boxing.builder)
        for name in names:
            number = boxing.pyapi.object_getattr_string(view, name)
            setattr(structure, name, boxing.pyapi.long_as_longlong(number))
            boxing.pyapi.decref(number)
        return NativeValue(structure._getvalue())
