"""Copies a function with its helpers and the values that they read, in the form that Numba compiles.

Numba calls only functions that are registered with it, keeps the values that it first saw in each, and
links cached machine code by name. So the copies are registered, and named after their fingerprint.
"""

from __future__ import annotations

import dis
import sys
import types
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba.extending import register_jitable

from kvgraph.compiler.codegen import HELPER
from kvgraph.compiler.fingerprint import cell_contents, is_kernel, is_ours, is_users, mentioned_names

#: In the metadata of its dtype, this marks an array that stands for a user's list.
LIST = "kvgraph_list"
#: The global under which a copy has the timeline for its constant times, if there is one.
TIMELINE = "__kvgraph_timeline__"
#: Registers a helper that follows Numba's rules.
as_in_numba = register_jitable(**HELPER)
#: In a byte of an exception table: the bits that hold a part of a number.
_SIX_BITS = 63
#: The bit which says that the number goes on in the next byte.
_MORE_FOLLOW = 64
#: The bit which marks the first byte of an entry.
_ENTRY_STARTS = 128


def linked(
    function: Any, tag: str, register: Callable[[Any], Any] = as_in_numba, timeline: Any = None
) -> Any:
    """Return a copy of a function. It and its plain helpers go to `register`, and are named with `tag`."""
    return _Linker(tag, timeline).copied(function, set(), register)


class _Linker:
    """Copies the values that one function reaches."""

    def __init__(self, tag: str, timeline: Any) -> None:
        self._tag = tag
        self._timeline = timeline
        #: The copy of each function, by the original's `id` and by how the copy is registered.
        self._copies: dict[tuple[int, Any], Any] = {}

    def copied(self, value: Any, names: set[str], register: Any) -> Any:
        """Return what stands for a value in the copy of a function that mentions `names`."""
        if isinstance(value, np.ndarray):  # Numba keeps only the address of a large one
            return value.copy()
        if isinstance(value, list) and all(isinstance(item, int | float) for item in value):
            return _frozen(value)
        if is_kernel(value) and not is_ours(value):
            value = value.py_func
            register = as_in_numba
        if value is sys.modules["kvgraph"]:  # Numba misses a helper that is imported while it compiles
            for name in names.intersection(value.__all__):
                getattr(value, name)
        if not is_users(value):
            return value
        if isinstance(value, types.ModuleType):
            return self._copied_module(value, names, register)
        return self._copied_function(value, register)

    def _copied_module(self, module: types.ModuleType, names: set[str], register: Any) -> types.ModuleType:
        copy = types.ModuleType(module.__name__)
        for name in names & vars(module).keys():
            setattr(copy, name, self.copied(vars(module)[name], names - {name}, register))
        return copy

    def _copied_function(self, function: Any, register: Any) -> Any:
        if "is_inlined" in vars(function):
            register = as_in_numba
        key = id(function), register
        if key in self._copies:
            return self._copies[key]
        original_cells = function.__closure__ or ()
        cells = tuple(types.CellType() for _ in original_cells)
        scope = {"__name__": __name__, "__builtins__": function.__builtins__, TIMELINE: self._timeline}
        copy = renamed(function, f"{self._tag}_{len(self._copies)}", scope, cells)
        if self._timeline and copy.__defaults__:
            copy.__defaults__ = self._timeline.constant(copy.__defaults__)
        self._copies[key] = copy  # before its globals are filled in, since it may be among them
        register(copy)
        mentioned = mentioned_names(function.__code__)
        for name in sorted(mentioned & function.__globals__.keys()):
            scope[name] = self.copied(function.__globals__[name], mentioned, register)
        for cell, original in zip(cells, original_cells, strict=True):
            cell.cell_contents = self.copied(cell_contents(original), mentioned, register)
        return copy


def renamed(function: Any, tag: str, scope: dict[str, Any], cells: Any) -> Any:
    """Return a function with the same code, these globals and closure, and `tag` in its symbol's name."""
    copy = types.FunctionType(
        _mended(function.__code__), scope, function.__name__, function.__defaults__, cells
    )
    copy.__qualname__ = f"{function.__name__}_{tag}"
    return copy


class _HandledRange(NamedTuple):
    """An entry of Python's exception table. Its positions count units of two bytes."""

    start: int
    length: int
    target: int
    #: The stack's depth, and in the lowest bit whether the handler gets the position that raised.
    depth_and_lasti: int

    def has_handler_of(self, other: _HandledRange) -> bool:
        return self.target == other.target and self.depth_and_lasti == other.depth_and_lasti


def _mended(code: types.CodeType) -> types.CodeType:
    """Return code in which the ranges of an exception handler are joined, where only jumps part them.

    Python 3.13 splits the range of a comprehension at its `if`, and Numba then takes it for a `try`.
    """
    table = b"".join(map(_encoded, _joined_ranges(dis.Bytecode(code))))
    constants = (_mended(each) if isinstance(each, types.CodeType) else each for each in code.co_consts)
    return code.replace(co_exceptiontable=table, co_consts=tuple(constants))


def _joined_ranges(bytecode: Any) -> list[_HandledRange]:
    ranges: list[_HandledRange] = []
    last_end = 0
    for entry in bytecode.exception_entries:
        gap = [each.opname for each in bytecode if last_end <= each.offset < entry.start]
        only_jumps = all("JUMP" in name or name in ("EXTENDED_ARG", "NOT_TAKEN", "NOP") for name in gap)
        start = entry.start // 2
        end = entry.end // 2
        handled = _HandledRange(start, end - start, entry.target // 2, entry.depth << 1 | entry.lasti)
        if only_jumps and ranges and ranges[-1].has_handler_of(handled):
            ranges[-1] = ranges[-1]._replace(length=end - ranges[-1].start)
        else:
            ranges.append(handled)
        last_end = entry.end
    return ranges


def _encoded(handled: _HandledRange) -> bytes:
    """Return an entry as Python stores it: each number in groups of six bits, the highest group first."""
    encoded = bytearray()
    for number in handled:
        highest_shift = (number.bit_length() - 1) // 6 * 6
        for shift in range(highest_shift, 0, -6):
            encoded.append((number >> shift & _SIX_BITS) | _MORE_FOLLOW)
        encoded.append(number & _SIX_BITS)
    encoded[0] |= _ENTRY_STARTS
    return bytes(encoded)


def _frozen(items: list[Any]) -> Any:
    """Return a list of numbers as an array; or the list itself, if an array would change a number."""
    array = np.array(items)
    if array.dtype.hasobject:
        return items
    for kept, given in zip(array.tolist(), items, strict=True):
        is_nan = given != given
        if kept != given and not is_nan:
            return items
    return array.view(np.dtype(array.dtype.str, metadata={LIST: True}))
