"""The arrays and records that users' Python code gets, so that it computes as compiled code does.

An item is read as a Python number, only uint64 wraps around, and a store never changes an integer.
`kvgraph.compiler.arrays` has the same rules for compiled code.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from kvgraph.arrays.calculations import accumulated, elementwise, is_real_array, norm, product
from kvgraph.arrays.items import Fields, converted
from kvgraph.compiler.arrays import CLOSED
from kvgraph.compiler.reductions import ACCUMULATING


def operand(item: Any, writable: bool = False) -> Any:
    """Return a NumPy number, record or array as a user's function gets it, and anything else as it is."""
    if isinstance(item, np.number | np.bool_):
        return item.item()
    if isinstance(item, np.void) and item.dtype.names:
        return item.view((Record, item.dtype))
    if type(item) not in (np.ndarray, np.recarray, Numbers):
        return item
    view = item.view(Numbers)
    view.flags.writeable &= writable
    return view


def widened(array: np.ndarray) -> np.ndarray:
    """Return a read-only array with signed integers as int64, so that even a plain copy cannot wrap."""
    return operand(array.astype(np.int64, copy=False) if array.dtype.kind == "i" else array)


class Numbers(np.ndarray[Any, Any]):
    """Adds from first to last, where NumPy goes pairwise. If read-only, it is true unless empty."""

    def __getitem__(self, index: Any) -> Any:
        item = super().__getitem__(index)
        return item if isinstance(item, Numbers) else operand(item)

    def __setitem__(self, index: Any, value: Any) -> None:
        plain = self.view(np.ndarray)
        if self.dtype.kind in "biu" or (self.dtype.names and isinstance(value, tuple)):
            shape = np.shape(value) if self.dtype.kind in "biu" else ()
            value = converted([value], np.dtype((self.dtype, shape)))[0]
        plain[index] = value

    def __iter__(self) -> Iterator[Any]:
        if self.ndim == 1 and self.dtype.kind in "biuf" and not self.flags.writeable:
            return iter(self.tolist())
        return (self[position] for position in range(len(self)))

    def __getattr__(self, name: str) -> Any:
        if name not in (self.dtype.names or ()):
            raise AttributeError(f"an array has no attribute {name!r}")
        return self[name]

    def __bool__(self) -> bool:
        return bool(self.view(np.ndarray)) if self.flags.writeable else len(self) > 0

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        inputs = _operands(ufunc, method, inputs)
        targets = options.pop("out", ())
        if ufunc is np.matmul and not targets and not options and all(map(is_real_array, inputs)):
            return _result(product(*inputs))
        if method == "__call__" and len(targets) == 1 and not options:  # as in `v.value += 1`
            targets[0].view(Numbers)[...] = elementwise(ufunc, inputs)
            return targets[0]
        if targets:
            options["out"] = _plain(targets)
        options = {name: _plain(each) for name, each in options.items()}
        if method == "__call__":
            return _result(elementwise(ufunc, inputs, **options))
        if method in ("reduce", "accumulate") and ufunc in (np.add, np.multiply):  # as in `v.value.prod()`
            return _result(accumulated(getattr(ufunc, method), inputs, options))
        return _result(getattr(ufunc, method)(*inputs, **options))

    def __array_function__(self, function: Any, kinds: Any, args: Any, kwargs: Any) -> Any:
        if function in (np.sum, np.mean):  # these call the methods below; others count on NumPy's scalars
            return _result(super().__array_function__(function, kinds, args, kwargs))
        args = _plain(args)
        kwargs = {name: _plain(each) for name, each in kwargs.items()}
        if function is np.linalg.norm:
            return _result(norm(*args, **kwargs))
        if _is_product(function, args) and not kwargs:
            return _result(product(*args))
        if function in ACCUMULATING or function is np.dot:
            return _result(accumulated(function, [_wide(each, False) for each in args], kwargs))
        return _result(super().__array_function__(function, kinds, args, kwargs))

    def dot(self, other: Any, out: Any = None) -> Any:
        return np.dot(self, other) if out is None else np.dot(self, other, out)

    def sum(self, *args: Any, **kwargs: Any) -> Any:
        plain = self.view(np.ndarray)
        if self.dtype.kind != "f" or not self.size or _has_options(args, kwargs):
            return _result(accumulated(np.sum, (plain, *args), kwargs))
        axis = _axis(args, kwargs)
        return _result(0 + plain.cumsum(axis).take(-1, axis))

    def mean(self, *args: Any, **kwargs: Any) -> Any:
        plain = self.view(np.ndarray)
        if self.dtype.kind not in "biuf" or _has_options(args, kwargs):
            return _result(plain.mean(*args, **kwargs))
        kind = self.dtype.type if self.dtype.kind == "f" else np.float64
        axis = _axis(args, kwargs)
        if axis is not None and self.ndim > 1:
            with np.errstate(invalid="ignore"):
                return plain.astype(kind).view(Numbers).sum(axis) / self.shape[axis]
        if not self.size:
            return math.nan
        total = plain.astype(kind).view(Numbers).sum(axis)
        return float(kind(total / self.size))


class Record(Fields):  # type: ignore[misc]
    """A record whose fields are read and set as the items of `Numbers` are."""

    def __getitem__(self, key: Any) -> Any:
        return operand(np.void.__getitem__(self, key), writable=True)

    def __iter__(self) -> Iterator[Any]:
        return (self[position] for position in range(len(self)))

    def __setitem__(self, key: Any, value: Any) -> None:
        np.void.__setitem__(self, key, converted([value], np.void.__getattribute__(self, "dtype")[key])[0])


def _operands(ufunc: Any, method: str, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    """Return a ufunc's inputs as plain arrays and numbers, with integers widened where they may wrap."""
    is_closed = ufunc in CLOSED and all(isinstance(each, np.ndarray) for each in inputs)
    has_unsigned = any(getattr(each, "dtype", None) == np.uint64 for each in inputs)
    plain = tuple(map(_weak, _plain(inputs)))
    if method != "__call__" or is_closed:
        return plain
    return tuple(_wide(each, has_unsigned) for each in plain)


def _is_product(function: Any, args: tuple[Any, ...]) -> bool:
    """Is this a call that means `a @ b`?"""
    if function not in (np.dot, np.vdot) or len(args) != 2 or not all(map(is_real_array, args)):
        return False
    return function is np.dot or args[0].ndim == args[1].ndim == 1


def _axis(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return args[0] if args else kwargs.get("axis")


def _has_options(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Does a reduction have any argument but one axis?"""
    others = (*args[1:], *(value for name, value in kwargs.items() if name != "axis"))
    return isinstance(_axis(args, kwargs), tuple) or any(each is not None for each in others)


def _plain(item: Any) -> Any:
    if type(item) in (tuple, list):
        return type(item)(map(_plain, item))
    return item.view(np.ndarray) if isinstance(item, Numbers) else item


def _weak(item: Any) -> Any:
    """Return a 64-bit NumPy number as Python's, since compiled code cannot tell the two apart."""
    return item.item() if isinstance(item, np.int64 | np.uint64 | np.float64) else item


def _wide(item: Any, beside_unsigned: bool) -> Any:
    if not isinstance(item, np.ndarray) or item.dtype.kind not in "iu" or item.itemsize == 8:
        return item
    return item.astype(np.uint64 if beside_unsigned and item.dtype.kind == "u" else np.int64)


def _result(result: Any) -> Any:
    if type(result) is tuple:
        return tuple(map(_result, result))
    return operand(result, writable=True)


class _Divisions:
    """NumPy's log of floating-point errors. As compiled code does, it raises only if a scalar is divided."""

    def write(self, complaint: str) -> None:
        if "scalar" in complaint and ("divide" in complaint.split("scalar")[1] or "remainder" in complaint):
            raise ZeroDivisionError("division by zero")


def arithmetic() -> np.errstate:
    """Return the context in which to call a user's function."""
    return np.errstate(all="ignore", divide="log", invalid="log", call=_Divisions())
