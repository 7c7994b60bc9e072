"""Copies a function with its helpers and the values that they read, in the form that Numba compiles.

Numba calls only functions that are registered with it, keeps the values that it first saw in each, and
links cached machine code by name. So the copies are registered, and named after their fingerprint.
"""

from __future__ import annotations

import dis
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
    copy = types.FunctionType(
        _mended(function.__code__), scope, function.__name__, function.__defaults__, cells
    )
    copy.__qualname__ = f"{function.__name__}_{tag}"
    return copy


def _mended(code: types.CodeType) -> types.CodeType:
    """Return code in which the ranges of an exception handler are joined, where only jumps part them.

    Python 3.13 splits the range of a comprehension at its `if`, and Numba then takes it for a `try`.
    """
    ranges: list[list[int]] = []
    bytecode, end = dis.Bytecode(code), 0
    for entry in bytecode.exception_entries:  # type: ignore[attr-defined]
        gap = [each.opname for each in bytecode if end <= each.offset < entry.start]
        only_jumps = all("JUMP" in name or name in ("EXTENDED_ARG", "NOT_TAKEN", "NOP") for name in gap)
        handler, end = [entry.target // 2, entry.depth << 1 | entry.lasti], entry.end
        start = ranges.pop()[0] if only_jumps and ranges and ranges[-1][2:] == handler else entry.start // 2
        ranges.append([start, end // 2 - start, *handler])
    table = bytearray()
    for numbers in ranges:  # six bits a byte; 64 says that more follow, and 128 that an entry starts
        first = len(table)
        for number in numbers:
            shifts = range((number.bit_length() - 1) // 6 * 6, 0, -6)
            table += bytes([*(number >> shift & 63 | 64 for shift in shifts), number & 63])
        table[first] |= 128
    constants = (_mended(each) if isinstance(each, types.CodeType) else each for each in code.co_consts)
    return code.replace(co_exceptiontable=bytes(table), co_consts=tuple(constants))


def _frozen(items: list[Any]) -> Any:
    """Return a list of numbers as an array; or the list itself, if an array would change a number."""
    array = np.array(items)
    if array.dtype.hasobject or any(a != b and b == b for a, b in zip(array.tolist(), items, strict=True)):
        return items
    return array.view(np.dtype(array.dtype.str, metadata={LIST: True}))
