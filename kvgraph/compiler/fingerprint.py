"""Finds the helpers, globals and closure values that a user's function reads, and digests them."""

from __future__ import annotations

import argparse
import dataclasses
import datetime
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

#: The packages whose functions are known by their names, and not by their code. pytest rewrites an `assert`
#: into calls of its own, through which all its plugins could be reached.
_LIBRARIES = {"numpy", "numba", "scipy", "_pytest", *sys.stdlib_module_names} - {"__main__"}
#: The packages whose classes are not searched for members.
_NOT_SEARCHED = {"kvgraph", *_LIBRARIES}
#: The types whose `repr` says all about a value.
_PLAIN = (type(None), bool, int, float, complex, str, bytes, np.generic, np.dtype, enum.Enum, range, slice)
#: The classes of single times and durations. pandas' are subclasses.
TIME_CLASSES = datetime.date, datetime.timedelta, np.datetime64, np.timedelta64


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
        #: The times and durations among the values that they read.
        self.times: list[Any] = []
        self._digest = xxhash.xxh3_128()
        self._seen: set[int] = set()
        self._with_exports = with_exports
        self._has_exports = False
        self._add(function, set())
        #: The same in every process. Checkpoints hold it, so what goes into it must never change.
        self.digest = self._digest.hexdigest()
        #: The same, whichever of kvgraph's names the process has used so far.
        self.stable: str = Fingerprinted(function, False).digest if self._has_exports else self.digest
        #: The key of its compiled code.
        self.fingerprint = self.stable + "".join(map(_opaque_key, self.opaque))

    def opaque_digest(self) -> str:
        """Return a digest of what the opaque objects hold now. It reads all of them."""
        return xxhash.xxh3_128_hexdigest("".join(map(_state_digest, self.opaque)).encode())

    def _add(self, value: Any, names: set[str]) -> None:
        """Feed the digest with what a value means to code that mentions `names`.

        This is a table of cases, and the first that fits is taken. Their order is a part of the digest.
        """
        update = self._digest.update
        update(type(value).__name__.encode())
        if isinstance(value, _PLAIN):
            self._add_plain(value)
        elif isinstance(value, np.ndarray) and not value.dtype.hasobject:
            self._add_array(value)
        elif isinstance(value, types.CodeType):
            update(value.co_code + value.co_exceptiontable)
            parameters = value.co_varnames[: value.co_argcount]
            self._add((value.co_names, parameters, value.co_consts), names)
        elif isinstance(value, tuple):
            update(repr((len(value), getattr(value, "_fields", ()))).encode())
            for item in value:
                self._add(item, names)
        elif isinstance(value, set | frozenset):
            self._add(tuple(sorted(value, key=repr)), names)
        elif is_jitted(value):
            self._add_jitted(value, names)
        elif id(value) in self._seen and not isinstance(value, types.ModuleType):
            update(str(getattr(value, "__qualname__", "")).encode())
        elif isinstance(value, list | dict):
            self._seen.add(id(value))
            contents = value.items() if isinstance(value, dict) else value
            self._add(tuple(contents), names)
        elif _is_settings(value):
            self._add_settings(value, names)
        elif isinstance(value, functools.partial):
            self._add((value.func, value.args, value.keywords), names)
        elif value is sys.modules["kvgraph"]:
            self._add_bound_classes(value, names)
        elif is_users(value) and isinstance(value, types.ModuleType):
            self._add_module(value, names)
        elif isinstance(value, staticmethod | classmethod | types.MethodType):
            owner = getattr(value, "__self__", None)
            self._add((value.__func__, owner), names | _names_of(value.__func__))
        elif is_users(value):
            self._add_function(value)
        elif isinstance(value, type) and issubclass(value, enum.Enum):
            self._add(tuple(value), names)
        else:
            self._add_object(value, names)

    def _add_plain(self, value: Any) -> None:
        self._digest.update(repr(value).encode() + b"\0")
        if isinstance(value, str):
            self.names.add(value)
        elif isinstance(value, TIME_CLASSES):
            self.times.append(value)

    def _add_array(self, array: np.ndarray) -> None:
        self._digest.update(repr((array.dtype, array.shape)).encode())
        self._digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
        if np.ma.isMaskedArray(array):  # the mask is not among those bytes
            self.opaque.append(array)

    def _add_jitted(self, compiled: Any, names: set[str]) -> None:
        """Add a function that Numba compiles. A user's may have signatures and options besides its code."""
        self._add(compiled.py_func, names)
        if not is_ours(compiled.py_func) and not is_kernel(compiled):
            self.opaque.append(compiled)

    def _add_settings(self, settings: Any, names: set[str]) -> None:
        """Add every field of a namespace or a dataclass, and the members that `names` reach."""
        self._seen.add(id(settings))
        fields = getattr(settings, "__dataclass_fields__", None) or vars(settings)
        self._add(tuple((name, getattr(settings, name, None)) for name in fields), names)
        self._add(_members(settings, names), names)

    def _add_bound_classes(self, package: types.ModuleType, names: set[str]) -> None:
        """Add the classes among `names` that the package `kvgraph` has bound so far.

        It binds a name at its first use, which may be the compilation. So `digest` counts these classes,
        because checkpoints hold it, and `stable` does not. The cache's key looks into every name.
        """
        if not self._with_exports:
            return
        for name in sorted(names & vars(package).keys()):
            export = vars(package)[name]
            if isinstance(export, type):
                self._has_exports = True
                self._add((name, export), names - {name})

    def _add_module(self, module: types.ModuleType, names: set[str]) -> None:
        """Add what a user's module has under `names`. Each name is followed once, so that a cycle ends."""
        for name, item in sorted(vars(module).items()):
            if name in names:
                self._add((name, item), names - {name})

    def _add_object(self, value: Any, names: set[str]) -> None:
        """Add any other object or class, by its name and the members that `names` reach."""
        self._digest.update(repr((getattr(value, "__name__", ""), getattr(value, "_fields", ""))).encode())
        if isinstance(value, TIME_CLASSES):
            self.times.append(value)
        members = _members(value, names)
        if members:
            self._seen.add(id(value))
            self._add(members, names)
        if _is_opaque(value, members):
            self.opaque.append(value)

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


def _opaque_key(value: Any) -> str:
    """Return a time's digest. Any other opaque object is known by its address, so in this process alone."""
    if isinstance(value, TIME_CLASSES):
        return "_" + xxhash.xxh3_64_hexdigest(f"{value!r} {value}".encode())
    return f"_{THIS_PROCESS}_{id(value)}"


def is_users(value: Any) -> bool:
    """Is this a plain function or a module that Numba does not know already?"""
    if isinstance(value, types.ModuleType):
        return value.__name__ != "kvgraph" and value.__name__.partition(".")[0] not in _LIBRARIES
    if not isinstance(value, types.FunctionType):
        return False
    if "is_inlined" in vars(value) and is_ours(value) and not value.__closure__:
        return False
    package = (value.__module__ or "").partition(".")[0]
    return package not in _LIBRARIES


def is_kernel(value: Any) -> bool:
    """Did `kernel` make this? Then its Python function says all about it."""
    return bool(is_jitted(value) and hasattr(value, "is_kernel"))


def is_ours(value: Any) -> bool:
    """Was this defined in one of kvgraph's modules?"""
    return str(getattr(value, "__module__", "")).startswith("kvgraph.")


def _is_opaque(value: Any, members: tuple[tuple[str, Any], ...]) -> bool:
    """Can this value change what a function does, while its name and these members of it stay the same?"""
    if type(value).__module__.startswith("numba"):
        return not is_ours(value)
    if isinstance(value, types.BuiltinFunctionType):  # it may be a method of some object
        return not isinstance(value.__self__, types.ModuleType | None)
    if isinstance(value, types.FunctionType | types.ModuleType | type | np.ufunc | type(np.sum)):
        return False
    if not members:
        return True
    if any(isinstance(item, property | types.MemberDescriptorType) for _, item in members):
        return True
    # A class that defines one of these may keep its state outside its `__dict__`.
    hooks = "__reduce_ex__", "__reduce__", "__getstate__", "__getattr__"
    return any(getattr(type(value), hook, None) is not getattr(object, hook, None) for hook in hooks)


class _StatePickler(pickle.Pickler):
    """Writes equal objects as equal bytes, for a digest. Nothing ever unpickles them."""

    def persistent_id(self, value: Any) -> Any:
        """Return what is written in place of a value, or None to pickle the value itself."""
        module = type(value).__module__
        if isinstance(value, set | frozenset):
            return sorted(map(repr, value))
        if module.startswith("pyarrow") and hasattr(value, "to_pylist"):  # its buffers have padding
            return _rows_digest(value[start : start + 1024] for start in range(0, len(value), 1024))
        if module.startswith("kvgraph.") and hasattr(value, "batches"):
            return _rows_digest(value.batches())
        if module.startswith("kvgraph.") and hasattr(value, "vertices"):
            return _rows_digest(value.vertices()), _rows_digest(value.edges())
        if callable(value) and not isinstance(value, type):
            return _callable_state(value)
        return None


def _callable_state(value: Any) -> tuple[str, str | None] | None:
    """Return the digest of a user's function, and what its wrapper declares. Other callables give None."""
    function = inspect.unwrap(value)
    if not is_users(function):
        return None
    digest = Fingerprinted(function).digest
    declared = None if function is value else _declared(value)
    return digest, declared


def _declared(compiled: Any) -> str:
    """Return the signatures and options that a helper was given, if Numba compiles it."""
    fixed = getattr(compiled, "_frozen", False) or not getattr(compiled, "_can_compile", True)
    signatures = getattr(compiled, "nopython_signatures", None) or getattr(compiled, "types", None)
    options = sorted(getattr(compiled, "targetoptions", {}).items())
    return repr((signatures if fixed else None, options))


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
    members: dict[str, Any] = {}
    for owner in (*owners, value):  # base classes first, so that a subclass overrides them
        members.update(getattr(owner, "__dict__", {}).items())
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
    """Return the names that a method mentions. Other members mention none."""
    function = member.__func__ if isinstance(member, staticmethod | classmethod) else member
    return mentioned_names(function.__code__) if isinstance(function, types.FunctionType) else set()


def _is_settings(value: Any) -> bool:
    """Is this a namespace, or an instance of a user's dataclass?"""
    kind = type(value)
    if dataclasses.is_dataclass(kind):
        return not kind.__module__.startswith("kvgraph.")
    return isinstance(value, types.SimpleNamespace | argparse.Namespace)


def mentioned_names(code: types.CodeType) -> set[str]:
    """Return the globals and attributes that some code names, also in its inner functions."""
    names = set(code.co_names)
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            names |= mentioned_names(constant)
    return names
