"""Finds the helpers, globals and closure values that a user's function reads, and digests them."""

from __future__ import annotations

import argparse
import dataclasses
import enum
import functools
import inspect
import pickle
import sys
import types
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import xxhash
from numba.extending import is_jitted

#: In the key of compiled code, this keeps it out of the cache on disk.
THIS_PROCESS = "this_process_only"

_LIBRARIES = {"numpy", "numba", "scipy", *sys.stdlib_module_names} - {"__main__"}
_NOT_SEARCHED = {"kvgraph", *_LIBRARIES}
_PLAIN = (type(None), bool, int, float, complex, str, bytes, np.generic, np.dtype, enum.Enum, range, slice)


class Fingerprinted:
    """A function, with digests of its code and of every global, closure value and helper that it reads.

    Numba freezes those values when it compiles, so a function whose globals have changed is compiled afresh.
    """

    def __init__(self, function: Callable[..., Any], with_exports: bool = True) -> None:
        self.function = function
        #: The function and its helpers.
        self.functions: list[types.FunctionType] = []
        #: Every attribute and global name that they mention, and every string that might be such a name.
        self.names: set[str] = set()
        #: The objects that `digest` does not see into: tables, say, or helpers that Numba has compiled.
        self.opaque: list[Any] = []
        self._digest = xxhash.xxh3_128()
        self._seen: set[int] = set()
        self._with_exports, self._has_exports = with_exports, False
        self._add(function, set())
        #: The same in every process. Checkpoints hold it, so what goes into it must never change.
        self.digest = self._digest.hexdigest()
        #: The same, whichever of kvgraph's names the process has used so far.
        self.stable: str = Fingerprinted(function, False).digest if self._has_exports else self.digest
        #: The key of its compiled code. An opaque object is known by its address, so in this process alone.
        self.fingerprint = self.stable + "".join(f"_{THIS_PROCESS}_{id(each)}" for each in self.opaque)

    def opaque_digest(self) -> str:
        """Return a digest of what the opaque objects hold now. It reads all of them."""
        return xxhash.xxh3_128_hexdigest("".join(map(_state_digest, self.opaque)).encode())

    def _add(self, value: Any, names: set[str]) -> None:
        """Feed the digest with what a value means to code that mentions `names`."""
        update = self._digest.update
        update(type(value).__name__.encode())
        if isinstance(value, _PLAIN):
            update(repr(value).encode() + b"\0")
            self.names.update([value] if isinstance(value, str) else [])
        elif isinstance(value, np.ndarray) and not value.dtype.hasobject:
            update(repr((value.dtype, value.shape)).encode())
            update(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data)
            self.opaque += [value] if np.ma.isMaskedArray(value) else []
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
            self.opaque += [] if is_ours(value.py_func) or is_kernel(value) else [value]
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
        elif value is sys.modules["kvgraph"]:
            # It binds a name at its first use, which may be the compilation. So only `digest` counts the
            # bound classes, as checkpoints always have. The cache's key looks into every name.
            for name in sorted(names & vars(value).keys()) if self._with_exports else ():
                if isinstance(vars(value)[name], type):
                    self._has_exports = True
                    self._add((name, vars(value)[name]), names - {name})
        elif is_users(value) and isinstance(value, types.ModuleType):
            used = {name: item for name, item in sorted(vars(value).items()) if name in names}
            for name, item in used.items():
                self._add((name, item), names - {name})
        elif isinstance(value, staticmethod | classmethod | types.MethodType):
            self._add((value.__func__, getattr(value, "__self__", None)), names | _names_of(value.__func__))
        elif is_users(value):
            self._add_function(value)
        elif isinstance(value, type) and issubclass(value, enum.Enum):
            self._add(tuple(value), names)
        else:
            update(repr((getattr(value, "__name__", ""), getattr(value, "_fields", ""))).encode())
            if members := _members(value, names):
                self._seen.add(id(value))
                self._add(members, names)
            self.opaque += [value] if _is_opaque(value, members) else []

    def _add_function(self, function: types.FunctionType) -> None:
        """Feed the digest with a function's code, and with the defaults, globals and cells that it reads."""
        self._seen.add(id(function))
        self.functions.append(function)
        mentioned = mentioned_names(function.__code__)
        self.names |= mentioned
        used = {name: function.__globals__[name] for name in sorted(mentioned & function.__globals__.keys())}
        cells = tuple(map(cell_contents, function.__closure__ or ()))
        defaults = function.__defaults__, function.__kwdefaults__
        self._add((function.__code__, defaults, tuple(used.items()), cells), mentioned)


def is_users(value: Any) -> bool:
    """Is this a plain function or a module that Numba does not know already?"""
    if isinstance(value, types.ModuleType):
        return value.__name__ != "kvgraph" and value.__name__.partition(".")[0] not in _LIBRARIES
    if not isinstance(value, types.FunctionType):
        return False
    is_fixed = "is_inlined" in vars(value) and is_ours(value) and not value.__closure__
    return not is_fixed and (value.__module__ or "").partition(".")[0] not in _LIBRARIES


def is_kernel(value: Any) -> bool:
    """Did `kernel` make this? Then its Python function says all about it."""
    return bool(is_jitted(value) and hasattr(value, "is_kernel"))


def is_ours(value: Any) -> bool:
    return str(getattr(value, "__module__", "")).startswith("kvgraph.")


def _is_opaque(value: Any, members: tuple[tuple[str, Any], ...]) -> bool:
    """Can this value change what a function does, while its name and these members of it stay the same?"""
    if type(value).__module__.startswith("numba"):
        return not is_ours(value)
    if isinstance(value, types.BuiltinFunctionType):  # it may be a method of some object
        return not isinstance(value.__self__, types.ModuleType | None)
    if isinstance(value, types.FunctionType | types.ModuleType | type | np.ufunc | type(np.sum)):
        return False
    hooks = "__reduce_ex__", "__reduce__", "__getstate__", "__getattr__"
    return (
        not members
        or any(isinstance(item, property | types.MemberDescriptorType) for _, item in members)
        or any(getattr(type(value), hook, None) is not getattr(object, hook, None) for hook in hooks)
    )


class _StatePickler(pickle.Pickler):
    """Writes equal objects as equal bytes, for a digest. Nothing ever unpickles them."""

    def persistent_id(self, value: Any) -> Any:
        module = type(value).__module__
        if isinstance(value, set | frozenset):
            return sorted(map(repr, value))
        if module.startswith("pyarrow") and hasattr(value, "to_pylist"):  # its buffers have padding
            return _rows_digest(value[start : start + 1024] for start in range(0, len(value), 1024))
        if module.startswith("kvgraph.") and hasattr(value, "batches"):
            return _rows_digest(value.batches())
        if module.startswith("kvgraph.") and hasattr(value, "vertices"):
            return _rows_digest(value.vertices()), _rows_digest(value.edges())
        if callable(value) and not isinstance(value, type) and is_users(inner := inspect.unwrap(value)):
            code = Fingerprinted(inner)
            return code.digest, _declared(value) if inner is not value else None
        return None


def _declared(compiled: Any) -> str:
    """Return the signatures and options that a helper was given, if Numba compiles it."""
    fixed = getattr(compiled, "_frozen", False) or not getattr(compiled, "_can_compile", True)
    signatures = getattr(compiled, "nopython_signatures", None) or getattr(compiled, "types", None)
    return repr((signatures if fixed else None, sorted(getattr(compiled, "targetoptions", {}).items())))


def _rows_digest(batches: Any) -> str:
    digest = xxhash.xxh3_128()
    for batch in batches:
        digest.update("".join(f"{row!r}," for row in batch.to_pylist()).encode(errors="surrogatepass"))
    return digest.hexdigest()


def _state_digest(value: Any) -> str:
    """Return a digest of an object. One that cannot be pickled, such as a lock, is taken to hold no data."""
    digest = xxhash.xxh3_128()
    with suppress(TypeError, AttributeError, ValueError, RuntimeError, pickle.PicklingError):
        _StatePickler(types.SimpleNamespace(write=digest.update), protocol=4).dump(value)
        return digest.hexdigest()
    return type(value).__name__


def _members(value: Any, names: set[str]) -> tuple[tuple[str, Any], ...]:
    """Return the members of a user's class or instance that these names reach, also through methods."""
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
