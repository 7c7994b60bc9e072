"""Copies a function with its helpers and the values that they read, in the form that Numba compiles.

Numba calls only functions that are registered with it, keeps the values that it first saw in each, and
links cached machine code by name. So the copies are registered, and named after their fingerprint.
"""

from __future__ import annotations

import sys
import types
from collections.abc import Callable
from typing import Any

import numpy as np
from numba.extending import register_jitable

from kvgraph.compiler.codegen import HELPER
from kvgraph.compiler.fingerprint import cell_contents, is_kernel, is_ours, is_users, mentioned_names

#: In the metadata of its dtype, this marks an array that stands for a user's list.
LIST = "kvgraph_list"
#: Registers a helper that follows Numba's rules.
as_in_numba = register_jitable(**HELPER)


def linked(function: Any, tag: str, register: Callable[[Any], Any] = as_in_numba) -> Any:
    """Return a copy of a function. It and its plain helpers go to `register`, and are named with `tag`."""
    copies: dict[tuple[int, Any], Any] = {}

    def copied(value: Any, names: set[str], register: Any) -> Any:
        if isinstance(value, np.ndarray):  # Numba keeps only the address of a large one
            return value.copy()
        if isinstance(value, list) and all(isinstance(item, int | float) for item in value):
            return _frozen(value)
        if is_kernel(value) and not is_ours(value):
            value, register = value.py_func, as_in_numba
        if value is sys.modules["kvgraph"]:  # Numba misses a helper that is imported while it compiles
            for name in names.intersection(value.__all__):
                getattr(value, name)
        if not is_users(value):
            return value
        if isinstance(value, types.ModuleType):
            module = types.ModuleType(value.__name__)
            for name in names & vars(value).keys():
                setattr(module, name, copied(vars(value)[name], names - {name}, register))
            return module
        register = as_in_numba if "is_inlined" in vars(value) else register
        if (id(value), register) in copies:
            return copies[id(value), register]
        cells = tuple(types.CellType() for _ in value.__closure__ or ())
        scope = {"__name__": __name__, "__builtins__": value.__builtins__}
        copy = copies[id(value), register] = renamed(value, f"{tag}_{len(copies)}", scope, cells)
        register(copy)
        mentioned = mentioned_names(value.__code__)
        for name in sorted(mentioned & value.__globals__.keys()):
            scope[name] = copied(value.__globals__[name], mentioned, register)
        for cell, original in zip(cells, value.__closure__ or (), strict=True):
            cell.cell_contents = copied(cell_contents(original), mentioned, register)
        return copy

    return copied(function, set(), register)


def renamed(function: Any, tag: str, scope: dict[str, Any], cells: Any) -> Any:
    """Return a function with the same code, these globals and closure, and `tag` in its symbol's name."""
    copy = types.FunctionType(function.__code__, scope, function.__name__, function.__defaults__, cells)
    copy.__qualname__ = f"{function.__name__}_{tag}"
    return copy


def _frozen(items: list[Any]) -> Any:
    """Return a list of numbers as an array; or the list itself, if an array would change a number."""
    array = np.array(items)
    if array.dtype.hasobject or any(a != b and b == b for a, b in zip(array.tolist(), items, strict=True)):
        return items
    return array.view(np.dtype(array.dtype.str, metadata={LIST: True}))
