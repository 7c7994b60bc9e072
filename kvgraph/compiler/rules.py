"""The registry of rules. A rule gives an operation's code where Numba's differs from Python's."""

from __future__ import annotations

import functools
import math
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
import xxhash
from numba import types
from numba.core.errors import TypingError

from kvgraph.compiler.codegen import HELPER

Function = Callable[..., Any]
#: Called with the operation and its arguments' Numba types. It returns None where it does not apply.
Rule = Callable[..., Function | None]

INTEGERS = types.Integer | types.Boolean
REALS = types.Integer | types.Boolean | types.Float
TIMES = types.NPDatetime | types.NPTimedelta

_rules: dict[Any, list[Rule]] = defaultdict(list)


def rule(*operations: Any) -> Callable[[Rule], Rule]:
    """Register a rule for some functions, operators or NumPy scalar types. The first that applies wins.

    The rule for `x.name = y` is registered for `setattr`, and gets the name as a keyword.
    """

    def register(function: Rule) -> Rule:
        for operation in operations:
            _rules[operation].append(function)
        return function

    return register


def refusal(reason: str, place: Any = None) -> Exception:
    """Return the error to raise while compiling, whose reason the user's `CompileError` will give."""
    return TypingError(f"kvgraph: {reason}", loc=place)


def implementation(operation: Any, *arguments: Any, **keywords: Any) -> Any:
    """Return the compiled function that replaces an operation on these types, or None."""
    for each in _rules.get(operation, ()):
        try:
            function = each(operation, *arguments, **keywords)
        except TypeError:  # this rule does not take such arguments, and another or Numba may
            continue
        if function is not None:
            return native(function)
    return None


@functools.cache
def native(function: Function) -> Any:
    """Compile a function with Numba's own reading, for other compiled code to call."""
    if isinstance(function, numba.core.dispatcher.Dispatcher):
        return function
    return numba.njit(boundscheck=True, error_model="python", **HELPER)(function)


def generated(name: str, arguments: str, lines: list[str], **scope: Any) -> Any:
    """Return a function written for one type, which sees `math`, `np` and `scope`. Equal calls share one."""
    return _defined(name, "\n    ".join([f"def {name}({arguments}):", *lines]), tuple(scope.items()))


@functools.cache
def _defined(name: str, source: str, scope: tuple[tuple[str, Any], ...]) -> Any:
    names: dict[str, Any] = {"__name__": __name__, "math": math, "np": np, **dict(scope)}
    exec(source, names)
    # Cached machine code is linked by name, so each body needs its own.
    callees = [getattr(value, "__qualname__", None) or repr(value) for _, value in scope]
    names[name].__qualname__ += "_" + xxhash.xxh3_64_hexdigest(repr((source, callees)).encode())
    return names[name]


def nested(lines: list[str]) -> list[str]:
    """Return lines for `generated`, each inside the one before it."""
    return ["    " * depth + line for depth, line in enumerate(lines)]


def is_narrow(kind: Any) -> bool:
    """Is this an integer or float type of less than 64 bits?"""
    return isinstance(kind, types.Integer | types.Float) and kind.bitwidth < 64


def is_unsigned(kind: Any) -> bool:
    """Is this uint64, the one integer type that int64 cannot hold?"""
    return bool(types.unliteral(kind) == types.uint64)


def holds_times(kind: Any) -> bool:
    """Is this a time or a duration, or an array, a list or a tuple of them?"""
    return isinstance(getattr(kind, "dtype", kind), TIMES)


def wide(kind: Any) -> Any:
    """Return the 64-bit type for a narrow number. Any other type is returned as it is."""
    if not is_narrow(kind):
        return kind
    return types.float64 if isinstance(kind, types.Float) else types.int64
