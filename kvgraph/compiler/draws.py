"""Finds where a function draws random numbers that would differ from run to run."""

from __future__ import annotations

import random
import sys
import types
from collections.abc import Iterator
from typing import Any

from kvgraph.compiler.bytecode import steps
from kvgraph.compiler.fingerprint import cell_contents

#: Generators that the system seeds unless they are given a seed.
_SEEDABLE = {"default_rng", "RandomState", "Random", "SeedSequence"}


def unseeded_draws(function: types.FunctionType) -> Iterator[tuple[str, int]]:
    """Yield the name and line of each use of a process-wide generator, or of one made without a seed."""
    cells = zip(function.__code__.co_freevars, map(cell_contents, function.__closure__ or ()), strict=True)
    return _scan(function.__code__, function.__globals__, dict(cells))


def _scan(code: types.CodeType, scope: dict[str, Any], known: dict[str, Any]) -> Iterator[tuple[str, int]]:
    """Yield the unseeded draws in some code and in its inner functions.

    It follows names and the attributes of modules. `scope` has the globals, and `known` the local and free
    variables whose values have been found in that way.
    """
    top: Any = None  # what the instruction leaves on the stack, if that is known
    module = None  # the one that was imported last
    for operation, name, _, line in steps(code):
        last = top
        top = None
        if operation == "LOAD_GLOBAL":
            top = scope.get(name)
        elif operation in ("LOAD_FAST", "LOAD_DEREF"):
            top = known.get(name)
        elif operation in ("STORE_FAST", "STORE_DEREF") and last is not None:
            known[name] = last
        elif operation == "IMPORT_NAME":
            top = module = sys.modules.get(name)
        elif operation == "IMPORT_FROM":
            top = getattr(module, name, None)
        elif operation == "LOAD_ATTR" and isinstance(last, types.ModuleType):
            top = _attribute(last, name)
        elif operation == "CALL" and name == 0 and _is_seedable(last):  # a call without arguments
            yield last.__name__, line
        if _is_shared(top):
            yield top.__name__, line
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _scan(constant, scope, dict(known))


def _attribute(module: types.ModuleType, name: str) -> Any:
    """Return a module's attribute, or None. Of those that load at first use, only `np.random` is loaded."""
    if name == "random":
        return getattr(module, name, None)
    return vars(module).get(name)


def _is_seedable(value: Any) -> bool:
    is_library = str(getattr(value, "__module__", "")).startswith(("random", "numpy.random"))
    return is_library and getattr(value, "__name__", None) in _SEEDABLE


def _is_shared(value: Any) -> bool:
    """Is this a function of `random` or `np.random`? Each is a method of its module's one generator."""
    if not callable(value):
        return False
    legacy = sys.modules.get("numpy.random.mtrand")
    if getattr(value, "__self__", None) is vars(random)["_inst"]:
        return True
    name = getattr(value, "__name__", None)
    return isinstance(name, str) and not isinstance(value, type) and getattr(legacy, name, None) is value
