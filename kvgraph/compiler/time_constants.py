"""Puts the times and durations that a function writes out, or reads from outside, on its timeline.

Numba knows only NumPy's, cannot make one, and would keep each in a unit of its own. So an expression such as
`timedelta(hours=24)` is evaluated while compiling, and replaced by a constant.
"""

from __future__ import annotations

import datetime as dt
from types import ModuleType
from typing import Any

from numba.core import ir
from numba.core.ir_utils import build_definitions, get_definition, guard

from kvgraph.compiler.bindings import read_by
from kvgraph.compiler.fingerprint import TIME_CLASSES
from kvgraph.compiler.inlining import form, remove_unread
from kvgraph.compiler.rules import refusal
from kvgraph.compiler.scalars import COMPARISONS
from kvgraph.compiler.time_origins import guard_arithmetic

#: The classes whose calls make a time, a duration or a zone.
_MAKERS = *TIME_CLASSES, dt.tzinfo
#: The value of an expression that is not known while compiling.
_UNKNOWN = object()


def place_times(function: Any, timeline: Any) -> None:
    """Replace the constant times in a function's IR with what `timeline.constant` makes of them."""
    function._definitions = build_definitions(function.blocks)
    statements = [each for block in function.blocks.values() for each in block.find_insts(ir.Assign)]
    compared = _compared(statements)
    times = []
    spent: set[str] = set()
    known = {}
    for statement in statements:
        value = _evaluated(function, statement.value)
        if value is not _UNKNOWN:
            known[id(statement)] = value
        is_plain_text = isinstance(value, str) and statement.target.name not in compared
        if timeline.is_constant(value) and not is_plain_text:
            times.append((statement, value))
            spent |= _sources(function, statement)
    guard_arithmetic(function, known, timeline)
    for statement, value in times:
        statement.value = ir.Global("time", value, statement.loc)
    remove_unread(function.blocks, spent)
    kept = {id(each) for block in function.blocks.values() for each in block.body}
    for statement, value in times:
        if id(statement) in kept:
            statement.value = ir.Global("time", _placed(timeline, value, statement.loc), statement.loc)


def _compared(statements: list[Any]) -> set[str]:
    """Return the variables that are operands of comparisons. Only there does text stand for a time."""
    values = (each.value for each in statements)
    tests = (value for value in values if form(value) == "binop" and value.fn in COMPARISONS)
    return {operand.name for test in tests for operand in (test.lhs, test.rhs)}


def _placed(timeline: Any, value: Any, place: Any) -> Any:
    try:
        return timeline.constant(value)
    except (TypeError, ValueError) as error:
        raise refusal(str(error), place) from None


def _evaluated(function: Any, value: Any) -> Any:
    """Return the value of a variable or an expression, if it is made of constants and times alone."""
    if isinstance(value, ir.Var):
        value = guard(get_definition, function, value)
    if isinstance(value, ir.Const | ir.Global | ir.FreeVar):
        return value.value
    kind = form(value)
    if kind == "getattr":
        owner = _evaluated(function, value.value)
        is_namespace = isinstance(owner, ModuleType) or _is_maker(owner)
        return getattr(owner, value.attr, _UNKNOWN) if is_namespace else _UNKNOWN
    if kind == "call":
        return _made(function, value)
    if kind == "unary":
        return _applied(value.fn, _evaluated(function, value.value))
    if kind == "binop":
        return _applied(value.fn, _evaluated(function, value.lhs), _evaluated(function, value.rhs))
    return _UNKNOWN


def _is_maker(value: Any) -> bool:
    return isinstance(value, type) and issubclass(value, _MAKERS)


def _made(function: Any, call: Any) -> Any:
    """Return the result of a call such as `timedelta(hours=1)`. That of any other is unknown."""
    maker = _evaluated(function, call.func)
    if not _is_maker(maker):
        return _UNKNOWN
    arguments = [_evaluated(function, each) for each in call.args]
    keywords = {name: _evaluated(function, each) for name, each in call.kws}
    if call.vararg or any(each is _UNKNOWN for each in (*arguments, *keywords.values())):
        raise refusal(
            f"compiled code calls {maker.__name__} only with constants: multiply a duration, as in "
            "count * timedelta(hours=1), and add that to a time",
            call.loc,
        )
    try:
        return maker(*arguments, **keywords)
    except (TypeError, ValueError, LookupError, OverflowError) as error:
        raise refusal(f"{maker.__name__} fails: {error}", call.loc) from None


def _applied(operation: Any, *operands: Any) -> Any:
    """Return an operator's result for numbers and times. One that fails is left for the run to report."""
    if not all(isinstance(each, (int, float, *_MAKERS)) for each in operands):
        return _UNKNOWN
    try:
        return operation(*operands)
    except (TypeError, ValueError, ArithmeticError):
        return _UNKNOWN


def _sources(function: Any, statement: Any) -> set[str]:
    """Return the variables from which a statement's value is computed, directly or not."""
    found: set[str] = set()
    waiting = list(read_by(statement))
    while waiting:
        name = waiting.pop()
        if name not in found:
            found.add(name)
            for value in function._definitions[name]:
                waiting += read_by(ir.Assign(value, statement.target, statement.loc))
    return found
