"""Refuses the arithmetic on constant times in which Python would give another answer than a timeline.

In Python, a constant keeps its own class until it meets a time that the program has read or was given. So
`START + count * DAY` moves the hands of the clock, where a timeline adds the time elapsed. A `date` drops
the hours that are added to it, and an `np.timedelta64` rounds to its own unit. Compiled code has forgotten
those classes, so each variable is traced back to the constants that it may hold.
"""

from __future__ import annotations

import datetime as dt
import enum
import operator
from collections import defaultdict
from types import FunctionType
from typing import Any

import numpy as np
from numba.core import ir
from numba.core.ir_utils import get_definition, guard

from kvgraph.compiler.bindings import read_by
from kvgraph.compiler.fingerprint import TIME_CLASSES, Fingerprinted, is_users, mentioned_names
from kvgraph.compiler.inlining import form
from kvgraph.compiler.rules import refusal
from kvgraph.compiler.scalars import IN_PLACE
from kvgraph.compiler.times import refuse_rounded_product, refuse_rounded_quotient

#: The built-in functions that return one of their arguments, or a collection of them.
_PASSING = (min, max, abs, sum, sorted, reversed, list, tuple, zip, enumerate, iter, next)
#: The names by which a helper may make a duration.
_DURATION_MAKERS = {"timedelta", "timedelta64", "Timedelta"}
_WALL_CLOCK = (
    "Python computes with a constant time by the calendar and the clock, and not by the time elapsed: "
    "give the time as a parameter"
)


class TimeOrigin(enum.Flag):
    """The kinds of constants that a variable may hold, alone or in a collection."""

    NONE = 0
    #: A time whose own arithmetic is not by the time elapsed.
    CLOCK = enum.auto()
    DURATION = enum.auto()
    #: An `np.timedelta64`, which is also a DURATION.
    ROUNDING = enum.auto()


def guard_arithmetic(function: Any, known: dict[int, Any], timeline: Any) -> None:
    """Raise for arithmetic by the clock in a function's IR, and insert the checks for rounded durations.

    `known` has the value of each assignment that Python has evaluated while compiling, by its `id`.
    """
    tracer = _Tracer(function, known, timeline)
    tracer.trace()
    for block in function.blocks.values():
        for statement in list(block.find_insts(ir.Assign)):
            if id(statement) in known:
                continue
            if tracer.is_by_the_clock(statement.value):
                raise refusal(_WALL_CLOCK, statement.loc)
            check = tracer.rounding_check(statement.value)
            if check:
                _insert_check(block, statement, check)


def _insert_check(block: Any, statement: Any, check: Any) -> None:
    """Apply `check` to the two operands of a statement, just before it."""
    place = statement.loc
    call = ir.Expr("binop", place, fn=check, lhs=statement.value.lhs, rhs=statement.value.rhs)
    position = next(at for at, each in enumerate(block.body) if each is statement)
    block.body.insert(position, ir.Assign(call, block.scope.make_temp(place), place))


def _operator_of(value: Any) -> Any:
    """Return the operator of an expression with two operands, in place or not; or else None."""
    if form(value) not in ("binop", "inplace_binop"):
        return None
    return IN_PLACE.get(value.fn, value.fn)


class _Tracer:
    """Finds the `TimeOrigin` of each variable of one function."""

    def __init__(self, function: Any, known: dict[int, Any], timeline: Any) -> None:
        self._function = function
        self._known = known
        self._timeline = timeline
        self._origins: dict[str, TimeOrigin] = defaultdict(lambda: TimeOrigin.NONE)
        statements = [each for block in function.blocks.values() for each in block.body]
        self._assignments = [each for each in statements if isinstance(each, ir.Assign)]
        #: The constants by the names of their variables, for telling what a call calls.
        self._values = {each.target.name: known[id(each)] for each in self._assignments if id(each) in known}

    def trace(self) -> None:
        """Pass the origins along the assignments until none changes."""
        traced = []
        for statement in self._assignments:
            if id(statement) in self._known:
                self._origins[statement.target.name] |= self._of_constant(self._known[id(statement)])
            else:
                traced.append(statement)
        while True:
            before = dict(self._origins)
            for statement in traced:
                self._origins[statement.target.name] |= self._of_assignment(statement)
            if self._origins == before:
                return

    def is_by_the_clock(self, value: Any) -> bool:
        """May an expression add to a constant time, or subtract from one, with nothing but constants?"""
        if _operator_of(value) in (operator.add, operator.sub):
            left = self._origins[value.lhs.name]
            right = self._origins[value.rhs.name]
            return bool(left and right and TimeOrigin.CLOCK in left | right)
        helper = self._callee(value)
        if not (isinstance(helper, FunctionType) and is_users(helper)):
            return False
        # A helper's arguments are not traced into it, so it may combine them with any of its constants.
        given = self._of_arguments(value) | self._of_constant(helper.__defaults__)
        return bool(given) and TimeOrigin.CLOCK | TimeOrigin.DURATION in given | self._of_constant(helper)

    def rounding_check(self, value: Any) -> Any:
        """Return the check that an expression needs if it may take a fraction of an `np.timedelta64`."""
        operation = _operator_of(value)
        if operation is None:
            return None
        left = self._origins[value.lhs.name]
        if operation is operator.mul and TimeOrigin.ROUNDING in left | self._origins[value.rhs.name]:
            return refuse_rounded_product
        if operation in (operator.truediv, operator.floordiv) and TimeOrigin.ROUNDING in left:
            return refuse_rounded_quotient
        return None

    def _of_constant(self, value: Any) -> TimeOrigin:
        """Return a constant's origin. That of a helper is what it may return of its own constants."""
        if isinstance(value, FunctionType) and is_users(value):
            found = self._of_constant(Fingerprinted(value).times)
            makes_durations = mentioned_names(value.__code__) & _DURATION_MAKERS
            return found | TimeOrigin.DURATION if makes_durations else found
        if isinstance(value, tuple | list):
            found = TimeOrigin.NONE
            for item in value:
                found |= self._of_constant(item)
            return found
        if isinstance(value, np.ndarray) and value.dtype.kind in "mM":
            return self._of_constant(np.zeros(1, value.dtype)[0])
        if isinstance(value, np.timedelta64):
            return TimeOrigin.DURATION | TimeOrigin.ROUNDING
        if isinstance(value, dt.timedelta):
            return TimeOrigin.DURATION
        if isinstance(value, TIME_CLASSES) and self._follows_clock(value):
            return TimeOrigin.CLOCK
        return TimeOrigin.NONE

    def _follows_clock(self, time: Any) -> bool:
        if type(time) is dt.date:
            return True
        zone = getattr(time, "tzinfo", None)
        if zone is None:
            return bool(self._timeline.has_local_time)
        return zone.utcoffset(None) is None  # only a zone whose clocks never change has one offset

    def _of_assignment(self, statement: Any) -> TimeOrigin:
        value = statement.value
        operation = _operator_of(value)
        if operation:
            return self._of_operation(operation, self._origins[value.lhs.name], self._origins[value.rhs.name])
        if form(value) == "call":
            return self._of_call(value)
        if form(value) in ("getitem", "static_getitem"):
            return self._origins[value.value.name]
        found = TimeOrigin.NONE
        for name in read_by(statement):
            found |= self._origins[name]
        return found

    @staticmethod
    def _of_operation(operation: Any, left: TimeOrigin, right: TimeOrigin) -> TimeOrigin:
        if operation is operator.mul:
            return (left | right) & ~TimeOrigin.CLOCK
        if operation in (operator.truediv, operator.floordiv):
            return left & TimeOrigin.DURATION if not right else TimeOrigin.NONE
        if operation in (operator.add, operator.sub, operator.mod) and left and right:
            return left | right
        return TimeOrigin.NONE  # a comparison, or arithmetic with a time that is on the timeline

    def _of_call(self, call: Any) -> TimeOrigin:
        callee = self._callee(call)
        if any(callee is each for each in _PASSING):
            return self._of_arguments(call)
        if isinstance(callee, FunctionType) and is_users(callee):
            return self._of_arguments(call) | self._origins[call.func.name]
        method = guard(get_definition, self._function, call.func)
        if form(method) == "getattr" and method.attr == "append":
            self._origins[method.value.name] |= self._of_arguments(call)
        return TimeOrigin.NONE

    def _callee(self, value: Any) -> Any:
        return self._values.get(value.func.name) if form(value) == "call" else None

    def _of_arguments(self, call: Any) -> TimeOrigin:
        found = TimeOrigin.NONE
        for argument in (*call.args, *dict(call.kws).values()):
            found |= self._origins[argument.name]
        return found
