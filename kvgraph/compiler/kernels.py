"""Numba's tricks, in one place.

* `kernel` compiles without the GIL and caches on disk wherever something is writable.
* `array_at` and `borrowed` make arrays that own nothing. Numba counts references to an ordinary
  array with atomic instructions, which costs more than a whole vertex's work.
* `Callback` lets a kernel call back into Python, for a fresh buffer or the next block of edges. So a
  kernel never has to stop halfway and be resumed.
"""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numba.np.arrayobj import populate_array

from kvgraph.compiler.cache import CodeCache
from kvgraph.compiler.codegen import Pipeline
from kvgraph.compiler.linking import as_in_numba


def kernel(function: Callable[..., Any], variant: str = "") -> Any:
    """Compile a function of numbers and arrays, which Python then calls without the GIL.

    It is compiled at its first call, with its helpers and with the globals that they read as constants, and
    cached on disk. It follows Numba's rules: indexes are not checked. `variant` is for kvgraph's generated
    kernels, and names all that one closes over.
    """
    compiled = numba.njit(nogil=True, no_cfunc_wrapper=True, pipeline_class=Pipeline)(function)
    compiled._cache = CodeCache(compiled, variant)
    compiled.is_kernel = True
    # Numba would unpickle it on a cluster's worker without the cache, which also links the helpers.
    compiled.__reduce_ex__ = lambda protocol: (kernel, (function, variant))
    return compiled


class NativeFunction:
    """A compiled function of two integers, which kernels call by its address as they call a `Callback`.

    So they can share it, and are not compiled again with it. It returns an integer, and must not raise.
    """

    def __init__(self, compiled: Any) -> None:
        """`compiled` is from `kernel`, and is used in no other way."""
        self._compiled = compiled
        compiled.targetoptions["no_cfunc_wrapper"] = False

    @functools.cached_property
    def address(self) -> int:
        signature = types.int64, types.int64
        self._compiled.compile(signature)
        code = self._compiled.overloads[signature]
        return int(code.library.get_pointer_to_function(code.fndesc.llvm_cfunc_wrapper_name))


def inlined(function: Callable[..., Any]) -> Any:
    """Mark a helper to be compiled into its callers by Numba's rules. Python still calls it as it is."""
    function.__dict__["is_inlined"] = True
    return as_in_numba(function)


def item_like(dtype: np.dtype[Any]) -> Any:
    """Return the constant that stands for a dtype in a kernel, as the last argument of `array_at`."""
    return numba.from_dtype(dtype)


def unchanged(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    """Generate the code of an intrinsic that changes only its argument's type."""
    return args[0]


def address(array: Any) -> int:
    """Return where an array's data starts. The caller keeps the array alive while the address is in use."""
    return array.__array_interface__["data"][0]


def frozen(array: np.ndarray) -> np.ndarray:
    """Return a contiguous, read-only view, so that one compiled kernel serves any array of a type."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


def raw_rows(array: np.ndarray) -> np.ndarray:
    """View a contiguous array as opaque rows, so that one kernel moves every type of a size."""
    size = array.itemsize * int(np.prod(array.shape[1:])) if array.ndim > 1 else array.itemsize
    return array.reshape(-1).view(_row_type(size))


@functools.cache
def _row_type(size: int) -> np.dtype[Any]:
    return np.dtype(f"u{size}") if size in (1, 2, 4, 8) else np.dtype([("bytes", "u1", (size,))])


def _unowned(context: Any, builder: Any, kind: Any, data: Any, shape: list[Any]) -> Any:
    """Generate a contiguous array of the type `kind` at the address `data`, with no reference count."""
    array = context.make_array(kind)(context, builder)
    itemsize = context.get_constant(types.intp, context.get_abi_sizeof(context.get_data_type(kind.dtype)))
    strides = [itemsize]
    for extent in reversed(shape[1:]):
        strides.insert(0, builder.mul(strides[0], extent))
    pointer = builder.inttoptr(data, array.data.type)
    populate_array(array, data=pointer, shape=shape, strides=strides, itemsize=itemsize, meminfo=None)
    return array._getvalue()


def _array_intrinsic(readonly: bool) -> Any:
    def typer(typing: Any, start: Any, length: Any, like: Any) -> Any:
        like_type = getattr(like, "instance_type", like)
        row = like_type.shape if isinstance(like_type, types.NestedArray) else ()
        item = like_type.dtype if row else like_type
        kind = types.Array(item, 1 + len(row), "C", readonly=readonly)

        def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            extents = [args[1], *(context.get_constant(types.intp, extent) for extent in row)]
            return _unowned(context, builder, kind, args[0], extents)

        return kind(types.int64, types.int64, like), build

    return intrinsic(typer)


#: The length of an array whose real end is known elsewhere.
UNSIZED = 1 << 40
#: `array_at(address, length, like)`: items of a NumPy scalar type or a Numba type, or like a given value.
array_at = _array_intrinsic(readonly=False)
#: The same, read-only: what a user's function gets.
view_at = _array_intrinsic(readonly=True)


@intrinsic
def borrowed(typing: Any, value: Any) -> Any:
    """Return an array, or the arrays in a tuple, without reference counts. The original must outlive it."""

    def strip(context: Any, builder: Any, kind: Any, item: Any) -> Any:
        if isinstance(kind, types.BaseTuple):
            parts = zip(kind, cgutils.unpack_tuple(builder, item), strict=True)
            return context.make_tuple(builder, kind, [strip(context, builder, *part) for part in parts])
        if not isinstance(kind, types.Array):
            context.nrt.incref(builder, kind, item)
            return item
        array = context.make_array(kind)(context, builder, item)
        array.meminfo = cgutils.get_null_value(array.meminfo.type)
        array.parent = cgutils.get_null_value(array.parent.type)
        return array._getvalue()

    return value(value), lambda context, builder, _, args: strip(context, builder, value, args[0])


@intrinsic
def prefetch(typing: Any, location: Any) -> Any:
    """Start loading the cache line at an address."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        word = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, word, word, word])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        pointer = builder.inttoptr(args[0], cgutils.voidptr_t)
        for_reading = word(0)
        into_every_cache = word(3)
        as_data = word(1)
        builder.call(function, [pointer, for_reading, into_every_cache, as_data])

    return types.void(types.int64), build


@intrinsic
def compare_and_swap(typing: Any, array: Any, index: Any, old: Any, new: Any) -> Any:
    """Set an item of a contiguous array of integers to `new` if it is `old`, atomically. Return whether."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        item = builder.gep(context.make_array(array)(context, builder, args[0]).data, [args[1]])
        return builder.extract_value(builder.cmpxchg(item, args[2], args[3], "monotonic"), 1)

    return types.boolean(array, types.int64, array.dtype, array.dtype), build


@intrinsic
def call(typing: Any, target: Any, first: Any, second: Any) -> Any:
    """Return what the `NativeFunction` with the address `target` returns."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        word = ir.IntType(64)
        function = builder.inttoptr(args[0], ir.FunctionType(word, [word, word]).as_pointer())
        return builder.call(function, args[1:])

    return types.int64(types.int64, types.int64, types.int64), build


@intrinsic
def transfer(typing: Any, target: Any, file: Any, start: Any, size: Any, offset: Any) -> Any:
    """Return what the system's `pread` or `pwrite`, whose address is `target`, returns."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        word = ir.IntType(64)
        descriptor = ir.IntType(32)
        kind = ir.FunctionType(word, [descriptor, word, word, word])
        function = builder.inttoptr(args[0], kind.as_pointer())
        return builder.call(function, [builder.trunc(args[1], descriptor), *args[2:]])

    return types.int64(*[types.int64] * 5), build


class CallbackFailed(Exception):
    """Unwinds a kernel after its callback raised. `Callback.reraise` has the real error."""


@inlined
def call_back(target: int, first: int, second: int) -> None:
    """From a kernel, call the `Callback` whose address is `target`."""
    if call(target, first, second) != 1:
        raise CallbackFailed


class Callback:
    """A Python function of two integers that kernels can call.

    Run such kernels on a worker thread: on the main one, Ctrl-C could land inside the call's glue.
    """

    _prototype = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64, ctypes.c_int64)

    def __init__(self, function: Callable[[int, int], None]) -> None:
        self._errors: list[BaseException] = []
        errors = self._errors

        def guarded(first: int, second: int) -> int:
            try:
                function(first, second)
            except BaseException as error:
                errors.append(error)
                return 0
            return 1

        self._pointer = self._prototype(guarded)
        self.address = ctypes.c_int64.from_buffer(self._pointer).value

    def reraise(self) -> None:
        """Raise what the function raised, if anything."""
        if self._errors:
            raise self._errors.pop()
