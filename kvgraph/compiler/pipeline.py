"""Numba's pipeline, with the passes that make a user's function mean what it means in Python."""

from __future__ import annotations

import operator
import traceback
from types import ModuleType
from typing import Any, ClassVar

import numpy as np
from numba.core import byteflow, ir, typed_passes, untyped_passes
from numba.core.compiler_machinery import register_pass
from numba.core.errors import NumbaError, TypingError
from numba.core.ir_utils import build_definitions, get_definition, guard
from numba.core.unsafe import eh
from numba.extending import register_jitable

from kvgraph.compiler.bindings import check_bindings
from kvgraph.compiler.codegen import HELPER, Lowering, Pipeline
from kvgraph.compiler.functions import any_text
from kvgraph.compiler.inference import infer, mark_reads
from kvgraph.compiler.inlining import form, inline_all
from kvgraph.compiler.linking import LIST, TIMELINE
from kvgraph.compiler.lowering import CheckedLower
from kvgraph.compiler.members import is_nothing
from kvgraph.compiler.reductions import AXIS_METHODS, RULED_METHODS
from kvgraph.compiler.rules import refusal
from kvgraph.compiler.scalars import negative_power
from kvgraph.compiler.time_constants import place_times
from kvgraph.compiler.translation import Translator, changed_outside
from kvgraph.errors import KvgraphError

#: The operators that mean one thing for a list and another for an array.
_LIST_OPERATORS = operator.add, operator.iadd, operator.mul, operator.imul, operator.eq, operator.ne


@register_pass(mutates_CFG=True, analysis_only=False)
class _Translate(untyped_passes.TranslateByteCode):
    _name = "kvgraph_translate"

    def run_pass(self, state: Any) -> bool:
        code = state.func_id.code
        for name in sorted(changed_outside(code)):  # Numba would change a copy
            raise refusal(
                f"{code.co_name} cannot change the outer variable {name}: return the new value, or keep "
                "state in v.value or an aggregator",
                ir.Loc(code.co_filename, code.co_firstlineno),
            )
        state.func_ir = Translator(state.func_id).interpret(state.bc)
        return True


@register_pass(mutates_CFG=True, analysis_only=False)
class _Inline(untyped_passes.InlineClosureLikes):
    _name = "kvgraph_inline"

    def run_pass(self, state: Any) -> bool:
        inline_all(state.func_ir, [is_nothing(getattr(each, "value", each)) for each in state.args])
        return bool(super().run_pass(state))


@register_pass(mutates_CFG=True, analysis_only=False)
class _Prepare(untyped_passes.MakeFunctionToJitFunction):
    """The checks and rewrites that need no types. They follow inlining and the pruning of dead branches."""

    _name = "kvgraph_prepare"

    def run_pass(self, state: Any) -> bool:
        function = state.func_ir
        timeline = state.func_id.func.__globals__.get(TIMELINE)
        if timeline:
            place_times(function, timeline)
        statements = _assignments(function)
        closures = [each for each in statements if form(each.value) == "make_function"]
        super().run_pass(state)
        for closure in closures:
            if isinstance(closure.value, ir.Global):
                closure.value.value._compiler.pipeline_class = _Compiler
                closure.value.value.targetoptions["boundscheck"] = True
        function._definitions = build_definitions(function.blocks)
        for statement in reversed(statements):
            _inspect(function, statement.value)
        for block in function.blocks.values():
            _methods_to_functions(function, block)
            _allow_text_in_raise(function, block)
        check_bindings(function)
        mark_reads(function)
        function._definitions = build_definitions(function.blocks)
        return True


def _assignments(function: Any) -> list[Any]:
    return [each for block in function.blocks.values() for each in block.find_insts(ir.Assign)]


def _allow_text_in_raise(function: Any, block: Any) -> None:
    """In a block that ends by raising, let `str` take any value, for the exception's message."""
    if not block.terminator.is_exit or isinstance(block.terminator, ir.Return):
        return
    for statement in block.find_insts(ir.Assign):
        if _constant(function, statement.target) is str:
            statement.value = ir.Global("str", any_text, statement.loc)


def _constant(function: Any, variable: Any) -> Any:
    """Return the constant, global or closure value in a variable, or None."""
    origin = guard(get_definition, function, variable)
    return origin.value if isinstance(origin, ir.Const | ir.Global | ir.FreeVar) else None


def _module(function: Any, variable: Any) -> ModuleType | None:
    """Return the module in a variable, which may be reached as `package.module`; or None."""
    origin = guard(get_definition, function, variable)
    if form(origin) == "getattr":
        value = getattr(_module(function, origin.value), origin.attr, None)
    else:
        value = _constant(function, variable)
    return value if isinstance(value, ModuleType) else None


def _methods_to_functions(function: Any, block: Any) -> None:
    """Turn `x.mean(axis=0)` into `np.mean(x, axis=0)`, which has a rule."""
    for call in block.find_exprs("call"):
        method = guard(get_definition, function, call.func)
        names = RULED_METHODS | AXIS_METHODS if call.args or call.kws else RULED_METHODS
        if form(method) != "getattr" or method.attr not in names:
            continue
        if _module(function, method.value) is None:
            call.args = [method.value, *call.args]
            for statement in _assignments(function):
                if statement.value is method:
                    statement.value = ir.Global(method.attr, getattr(np, method.attr), method.loc)


def _inspect(function: Any, value: Any) -> None:
    """Refuse or mend an expression that would mean something else in Numba than in Python."""
    kind = form(value)
    if kind == "call" and _constant(function, value.func) is eh.mark_try_block:
        # A caught exception could leave half a message in a send buffer.
        raise refusal("compiled code cannot catch an exception: test for the case with an if", value.loc)
    if kind == "build_set":
        for item in value.items:
            origin = guard(get_definition, function, item)
            if isinstance(origin, ir.Const):
                origin.use_literal_type = False  # or `{1}` would be a set that can hold only 1
    if kind in ("binop", "inplace_binop"):
        has_list = _is_outer_list(function, value.lhs) or _is_outer_list(function, value.rhs)
        if has_list and value.fn in _LIST_OPERATORS:
            reason = "a list from outside the function takes no +, * or ==: use a tuple or an array"
            raise refusal(reason, value.loc)
        if value.fn is operator.pow and _is_written_negative(function, value.rhs):
            value.fn = negative_power


def _is_outer_list(function: Any, variable: Any) -> bool:
    """Does a variable hold a list from outside the function, which linking has made an array?"""
    value = _constant(function, variable)
    return isinstance(value, np.ndarray) and LIST in (value.dtype.metadata or ())


def _is_written_negative(function: Any, variable: Any) -> bool:
    """Does a variable hold `-x`, or an integer constant below zero?"""
    origin = guard(get_definition, function, variable)
    if form(origin) == "unary":
        return origin.fn is operator.neg
    constant = _constant(function, variable)
    return type(constant) is int and constant < 0


@register_pass(mutates_CFG=True, analysis_only=False)
class _Infer(typed_passes.NopythonTypeInference):
    _name = "kvgraph_infer"

    def run_pass(self, state: Any) -> bool:
        state.func_ir._definitions = build_definitions(state.func_ir.blocks)
        infer(state)
        return True


@register_pass(mutates_CFG=True, analysis_only=False)
class _Lower(Lowering):
    _name = "kvgraph_lower"
    lowering_class = CheckedLower


class _Compiler(Pipeline):
    replaced: ClassVar[dict[Any, Any]] = {
        untyped_passes.TranslateByteCode: _Translate,
        untyped_passes.InlineClosureLikes: _Inline,
        untyped_passes.MakeFunctionToJitFunction: _Prepare,
        typed_passes.NopythonTypeInference: _Infer,
        typed_passes.NativeLowering: _Lower,
    }

    def compile_extra(self, function: Any) -> Any:
        """Give a line to the failures that Numba reports without one, or not as its own."""
        try:
            return super().compile_extra(function)
        except (NumbaError, KvgraphError, MemoryError):
            raise
        except Exception as error:
            reason = f"kvgraph: there is no field {error}" if isinstance(error, KeyError) else str(error)
            raise TypingError(reason, _last_place(function.__code__, error)) from error


def _last_place(code: Any, error: Exception) -> Any:
    """Return the place in a function that Numba had reached when it failed."""
    places = [ir.Loc(code.co_filename, code.co_firstlineno), getattr(error, "loc", None)]
    for frame, _ in traceback.walk_tb(error.__traceback__):
        worker = frame.f_locals.get("self")
        flow = frame.f_locals.get("state")
        if isinstance(flow, byteflow.State):
            places.append(ir.Loc(code.co_filename, flow.get_inst().lineno))
        places.append(getattr(worker, "loc", None))
    return [each for each in places if isinstance(each, ir.Loc) and each.filename == code.co_filename][-1]


#: Registers a user's function, which kernels can then call, and which gives Python's result or raises.
as_in_python = register_jitable(**HELPER | {"boundscheck": True, "pipeline_class": _Compiler})
