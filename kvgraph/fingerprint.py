"""Finds the helpers, globals and closure values that a user's function reads, and digests them."""

from __future__ import annotations

import argparse
import dataclasses
import enum
import functools
import sys
import types
from collections.abc import Callable
from typing import Any

import numpy as np
import xxhash
from numba.extending import is_jitted

_LIBRARIES = {"numpy", "numba", "scipy", *sys.stdlib_module_names} - {"__main__"}
_NOT_SEARCHED = {"kvgraph", *_LIBRARIES}
_PLAIN = (type(None), bool, int, float, complex, str, bytes, np.generic, np.dtype, enum.Enum, range)


class Fingerprinted:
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
        elif is_users(value) and isinstance(value, types.ModuleType):
            used = {name: item for name, item in sorted(vars(value).items()) if name in names}
            for name, item in used.items():
                self._add((name, item), names - {name})
        elif isinstance(value, staticmethod | classmethod | types.MethodType):
            self._add((value.__func__, getattr(value, "__self__", None)), names | _names_of(value.__func__))
        elif is_users(value):
            self._seen.add(id(value))
            self.functions.append(value)
            mentioned = mentioned_names(value.__code__)
            self.names |= mentioned
            used = {name: value.__globals__[name] for name in sorted(mentioned & value.__globals__.keys())}
            cells = tuple(map(cell_contents, value.__closure__ or ()))
            defaults = value.__defaults__, value.__kwdefaults__
            self._add((value.__code__, defaults, tuple(used.items()), cells), mentioned)
        elif isinstance(value, type) and issubclass(value, enum.Enum):
            self._add(tuple(value), names)
        else:
            update(repr((getattr(value, "__name__", ""), getattr(value, "_fields", ""))).encode())
            if members := _members(value, names):
                self._seen.add(id(value))
                self._add(members, names)


def is_users(value: Any) -> bool:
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


def cell_contents(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # a variable that is not assigned yet
        return None


def _names_of(member: Any) -> set[str]:
    function = member.__func__ if isinstance(member, staticmethod | classmethod) else member
    return mentioned_names(function.__code__) if isinstance(function, types.FunctionType) else set()


def _is_settings(value: Any) -> bool:
    """Is this a namespace, or an instance of a user's dataclass?"""
    if dataclasses.is_dataclass(kind := type(value)):
        return not kind.__module__.startswith("kvgraph.")
    return isinstance(value, types.SimpleNamespace | argparse.Namespace)


def mentioned_names(code: types.CodeType) -> set[str]:
    nested = (
        mentioned_names(constant) for constant in code.co_consts if isinstance(constant, types.CodeType)
    )
    return set(code.co_names).union(*nested)
