"""What an interpreted program gets in place of NumPy's arrays, so that it computes as compiled code does."""

from __future__ import annotations

from typing import Any

import numpy as np

from kvgraph.stores.messages import converted


class Numbers(np.ndarray[Any, Any]):
    """Adds from first to last, where NumPy goes pairwise. If read-only, it is true unless empty."""

    def sum(self, *args: Any, **kwargs: Any) -> Any:
        plain = self.view(np.ndarray)
        return plain.sum(*args, **kwargs) if _ordinary(self, args, kwargs) else plain.cumsum()[-1]

    def mean(self, *args: Any, **kwargs: Any) -> Any:
        plain = self.view(np.ndarray)
        return plain.mean(*args, **kwargs) if _ordinary(self, args, kwargs) else self.sum() / self.size

    def __bool__(self) -> bool:
        return bool(self.view(np.ndarray)) if self.flags.writeable else len(self) > 0

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else array.view(Numbers)


def _ordinary(array: np.ndarray, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    return array.dtype.kind != "f" or not array.size or any(x is not None for x in (*args, *kwargs.values()))


class Records(np.recarray[Any, Any]):
    def __bool__(self) -> bool:
        return len(self) > 0


class Record(np.record):  # type: ignore[misc]
    """A record whose fields refuse what would change an integer."""

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in (self.dtype.names or ()):
            raise AttributeError(f"the record has no field {name!r}")
        self[name] = converted([value], self.dtype[name])[0]


def widened(array: np.ndarray) -> np.ndarray:
    """A read-only array of 64-bit numbers, which is what compiled code computes with."""
    view = array.astype(_wide(array.dtype), copy=False).view(Records if array.dtype.names else Numbers)
    view.flags.writeable = False
    return view


def _wide(dtype: np.dtype[Any]) -> np.dtype[Any]:
    if dtype.names:
        return np.dtype([(name, _wide(dtype[name].base), dtype[name].shape) for name in dtype.names])
    if dtype.kind in "iuf" and dtype.itemsize < 8:
        return np.dtype(np.float64 if dtype.kind == "f" else np.int64)
    return dtype


class _Divisions:
    """Hears NumPy's floating-point complaints. Compiled code raises for a scalar divided by zero alone."""

    def write(self, complaint: str) -> None:
        if "scalar" in complaint and ("divide" in complaint.split("scalar")[1] or "remainder" in complaint):
            raise ZeroDivisionError("division by zero")


def arithmetic() -> np.errstate:
    """The context in which to call a user's function."""
    return np.errstate(all="ignore", divide="log", invalid="log", call=_Divisions())
