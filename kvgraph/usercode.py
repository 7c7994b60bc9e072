"""Prepares a user's plain Python function, and the helpers it calls, for use inside a kernel."""

from __future__ import annotations

import argparse
import dataclasses
import enum
import functools
import linecache
import re
import sys
import types
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import xxhash
from numba.core.errors import NumbaError, UnsupportedBytecodeError
from numba.extending import is_jitted, register_jitable

from kvgraph.errors import CompileError

#: A global that marks the copies of users' functions.
USER_SCOPE = "__kvgraph_user_code__"

_LIBRARIES = {"numpy", "numba", "scipy", *sys.stdlib_module_names} - {"__main__"}
_NOT_SEARCHED = {"kvgraph", *_LIBRARIES}
_PLAIN = (type(None), bool, int, float, complex, str, bytes, np.generic, np.dtype, enum.Enum, range)
_NOISE = re.compile(
    r"(\w+: )?Failed in |No implementation|There are |- |With argument|Overload |Rejected |>>> |During:|File "
    r"|raised from|No match|Internal error|Operator Overload|\* \("
)
_REWORDINGS = {
    r"use of yield in a closure": "a generator expression must be a list here: put it in square brackets",
    r"Cannot modify readonly array": "messages, edges, parameters and globals are read-only: change a copy",
    r"compiler re-entrant": "a helper calls itself: write it as a loop",
    r"opcode \(IMPORT_NAME\)": "an import must be outside the function",
    r"Unknown attribute '(\w+)' of type Vertex_": r"a vertex has no member '\1'",
    r"Unknown attribute '(\w+)' of type Module\(<module '([\w.]+)'": r"Numba has no \2.\1",
    r"Untyped global name '(\w+)'.*<class '([\w.]+)'>": r"compiled code cannot use \1, which is a \2",
    r"Cannot unify (.*) for '([^.']+)": r"the variable \2 must keep one type, and it has \1",
}
_prepared: dict[tuple[str, tuple[tuple[str, int], ...]], Callable[..., Any]] = {}


class UserCode:
    """A function, with a fingerprint of its code and of every global, closure value and helper it reads.

    Numba freezes those values when it compiles. So the fingerprint keys both its cache and a
    checkpoint, and a function whose globals have changed is compiled afresh.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        #: The function and its helpers.
        self.functions: list[types.FunctionType] = []
        #: Every attribute and global name that they mention.
        self.names: set[str] = set()
        self._digest = xxhash.xxh3_128()
        self._seen: set[int] = set()
        self._add(function, set())
        self.fingerprint = self._digest.hexdigest()

    def jitable(self) -> Callable[..., Any]:
        """A copy that kernels can call, with array bounds checked."""
        places = tuple((f.__code__.co_filename, f.__code__.co_firstlineno) for f in self.functions)
        if (self.fingerprint, places) not in _prepared:
            _prepared[self.fingerprint, places] = self._copy(self.function, set(), {})
        return _prepared[self.fingerprint, places]

    def place(self, error: BaseException) -> str | None:
        """The innermost line of the user's code in a traceback."""
        files = {function.__code__.co_filename for function in self.functions}
        found, trace = None, error.__traceback__
        while trace:
            if trace.tb_frame.f_code.co_filename in files:
                found = _quote(trace.tb_frame.f_code.co_filename, trace.tb_lineno)
            trace = trace.tb_next
        return found

    @property
    def definition(self) -> str:
        """Where the function is defined."""
        if not self.functions:
            return repr(self.function)
        return _quote(self.functions[0].__code__.co_filename, self.functions[0].__code__.co_firstlineno)

    @contextmanager
    def compiling(self, advice: str) -> Iterator[None]:
        """Turn Numba's report into a CompileError that points at the user's line."""
        try:
            yield
        except (NumbaError, UnsupportedBytecodeError) as error:
            report = re.sub(r"\x1b\[[\d;]*m", "", str(error))
            files = {function.__code__.co_filename for function in self.functions}
            mentions = re.findall(r'File "([^"]+)", line (\d+)|(?:at|from) (\S.*?) \((\d+)', report)
            lines = [
                _quote(file, int(line or other_line))
                for name, line, other_name, other_line in mentions
                for file in files
                if file.endswith((name or other_name).lstrip("./"))
            ]
            name = getattr(self.function, "__name__", "the function")
            place = lines[0] if lines else self.definition
            raise CompileError(f"cannot compile {name}: {_reason(report)}\n{place}\n{advice}") from error

    def _add(self, value: Any, names: set[str]) -> None:
        """Feed the digest with what a value means to code that mentions `names`."""
        update = self._digest.update
        update(type(value).__name__.encode())
        if isinstance(value, _PLAIN):
            update(repr(value).encode() + b"\0")
        elif isinstance(value, np.ndarray) and not value.dtype.hasobject:
            update(repr((value.dtype, value.shape)).encode())
            update(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data)
        elif isinstance(value, types.CodeType):
            update(value.co_code + value.co_exceptiontable)
            self._add((value.co_names, value.co_varnames[: value.co_argcount], value.co_consts), names)
        elif isinstance(value, tuple):
            update(repr((len(value), getattr(value, "_fields", ()))).encode())
            for item in value:
                self._add(item, names)
        elif isinstance(value, set | frozenset):
            self._add(tuple(sorted(value, key=repr)), names)
        elif is_jitted(value):
            self._add(value.py_func, names)
        elif id(value) in self._seen and not isinstance(value, types.ModuleType):
            update(str(getattr(value, "__qualname__", "")).encode())
        elif isinstance(value, list | dict):
            self._seen.add(id(value))
            self._add(tuple(value.items() if isinstance(value, dict) else value), names)
        elif _is_settings(value):
            self._seen.add(id(value))
            fields = getattr(value, "__dataclass_fields__", None) or vars(value)
            self._add(tuple((name, getattr(value, name, None)) for name in fields), names)
            self._add(_members(value, names), names)
        elif isinstance(value, functools.partial):
            self._add((value.func, value.args, value.keywords), names)
        elif _is_users(value) and isinstance(value, types.ModuleType):
            used = {name: item for name, item in sorted(vars(value).items()) if name in names}
            for name, item in used.items():
                self._add((name, item), names - {name})
        elif isinstance(value, staticmethod | classmethod | types.MethodType):
            self._add((value.__func__, getattr(value, "__self__", None)), names | _names_of(value.__func__))
        elif _is_users(value):
            self._seen.add(id(value))
            self.functions.append(value)
            mentioned = _names(value.__code__)
            self.names |= mentioned
            used = {name: value.__globals__[name] for name in sorted(mentioned & value.__globals__.keys())}
            cells = tuple(map(_contents, value.__closure__ or ()))
            defaults = value.__defaults__, value.__kwdefaults__
            self._add((value.__code__, defaults, tuple(used.items()), cells), mentioned)
        elif isinstance(value, type) and issubclass(value, enum.Enum):
            self._add(tuple(value), names)
        else:
            update(repr((getattr(value, "__name__", ""), getattr(value, "_fields", ""))).encode())
            if members := _members(value, names):
                self._seen.add(id(value))
                self._add(members, names)

    def _copy(self, value: Any, names: set[str], copies: dict[int, Any]) -> Any:
        if id(value) in copies:
            return copies[id(value)]
        if isinstance(value, np.ndarray):  # Numba keeps only the address of a large one
            return value.copy()
        if isinstance(value, list) and all(isinstance(item, int | float) for item in value):
            return np.array(value)
        if not _is_users(value):
            return value
        if isinstance(value, types.ModuleType):
            module = types.ModuleType(value.__name__)
            for name in names & vars(value).keys():
                setattr(module, name, self._copy(vars(value)[name], names - {name}, copies))
            return module
        cells = tuple(types.CellType() for _ in value.__closure__ or ())
        scope = {"__name__": __name__, USER_SCOPE: True, "__builtins__": value.__builtins__}
        copy = types.FunctionType(value.__code__, scope, value.__name__, value.__defaults__, cells)
        copy.__qualname__ = f"{value.__name__}_{self.fingerprint}_{len(copies)}"
        copies[id(value)] = register_jitable(forceinline=True, boundscheck=True)(copy)
        mentioned = _names(value.__code__)
        for name in sorted(mentioned & value.__globals__.keys()):
            scope[name] = self._copy(value.__globals__[name], mentioned, copies)
        for cell, original in zip(cells, value.__closure__ or (), strict=True):
            cell.cell_contents = self._copy(_contents(original), mentioned, copies)
        return copy


def _is_users(value: Any) -> bool:
    """Is this a plain function or a module that Numba does not know already?"""
    if isinstance(value, types.ModuleType):
        return value.__name__.partition(".")[0] not in _LIBRARIES
    if not isinstance(value, types.FunctionType) or "is_inlined" in value.__dict__:
        return False
    return (value.__module__ or "").partition(".")[0] not in _LIBRARIES


def _members(value: Any, names: set[str]) -> tuple[tuple[str, Any], ...]:
    """Of a user's class or instance, the members that these names reach, directly or through its methods."""
    kind = value if isinstance(value, type) else type(value)
    owners = [each for each in kind.__mro__[::-1] if each.__module__.partition(".")[0] not in _NOT_SEARCHED]
    if not owners:
        return ()
    members = {
        name: item for owner in (*owners, value) for name, item in getattr(owner, "__dict__", {}).items()
    }
    used: set[str] = set()
    reached = (names | {"__call__", "__init__"}) & members.keys()
    while reached - used:
        used |= reached
        reached = {name for each in used for name in _names_of(members[each])} & members.keys()
    return tuple((name, members[name]) for name in sorted(used))


def _contents(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # a variable that is not assigned yet
        return None


def _names_of(member: Any) -> set[str]:
    function = member.__func__ if isinstance(member, staticmethod | classmethod) else member
    return _names(function.__code__) if isinstance(function, types.FunctionType) else set()


def _is_settings(value: Any) -> bool:
    """Is this a namespace, or an instance of a user's dataclass?"""
    if dataclasses.is_dataclass(kind := type(value)):
        return not kind.__module__.startswith("kvgraph.")
    return isinstance(value, types.SimpleNamespace | argparse.Namespace)


def _names(code: types.CodeType) -> set[str]:
    nested = (_names(constant) for constant in code.co_consts if isinstance(constant, types.CodeType))
    return set(code.co_names).union(*nested)


def _quote(file: str, line: int) -> str:
    return f'  File "{file}", line {line}\n    {linecache.getline(file, line).strip()}'.rstrip()


def _reason(report: str) -> str:
    """The one telling line of a nested Numba report."""
    if ours := re.search(r"kvgraph: (.*)", report):
        return ours[1]
    for pattern, wording in _REWORDINGS.items():
        if match := re.search(pattern, report):
            return match.expand(wording)
    lines = [line.strip() for line in report.splitlines()]
    calls = [line[4:] for line in lines if line.startswith(">>> ")]
    for line in lines:
        if line and not _NOISE.match(line):
            line = re.sub(r"^TypingError: |\.? Raised from .*|<iv=None>", "", line)
            return re.sub(r"Vertex_[0-9a-f]{16}", "Vertex", line)[:300]
        if line.startswith("File ") and calls:
            return f"Numba has no {calls[-1][:200]}"
    return "Numba does not support it"
