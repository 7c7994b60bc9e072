"""Numba's pipeline, with the passes that make a user's function mean what it means in Python."""

from __future__ import annotations

import operator
from typing import Any, ClassVar

import numpy as np
from numba.core import ir, typed_passes, untyped_passes
from numba.core.compiler_machinery import register_pass
from numba.core.ir_utils import build_definitions, get_definition, guard
from numba.core.unsafe import eh
from numba.extending import register_jitable

from kvgraph.compiler.bindings import check_bindings
from kvgraph.compiler.codegen import HELPER, Lowering, Pipeline
from kvgraph.compiler.inference import infer, mark_reads
from kvgraph.compiler.linking import LIST
from kvgraph.compiler.lowering import CheckedLower
from kvgraph.compiler.rules import refusal
from kvgraph.compiler.scalars import negative_power

#: What lists and arrays both have, with another meaning.
_LIST_OPERATORS = operator.add, operator.iadd, operator.mul, operator.imul, operator.eq, operator.ne


@register_pass(mutates_CFG=True, analysis_only=False)
class _Prepare(untyped_passes.MakeFunctionToJitFunction):
    """What needs no types. It runs once branches on constants are pruned, and closures are inlined."""

    _name = "kvgraph_prepare"

    def run_pass(self, state: Any) -> bool:
        function = state.func_ir
        statements = [each for block in function.blocks.values() for each in block.find_insts(ir.Assign)]
        closures = [each for each in statements if _form(each.value) == "make_function"]
        super().run_pass(state)
        for closure in closures:
            if isinstance(closure.value, ir.Global):
                closure.value.value._compiler.pipeline_class = _Compiler
                closure.value.value.targetoptions["boundscheck"] = True
        function._definitions = build_definitions(function.blocks)
        for statement in reversed(statements):
            _inspect(function, statement.value)
        check_bindings(function)
        mark_reads(function)
        function._definitions = build_definitions(function.blocks)
        return True


def _form(value: Any) -> str | None:
    return value.op if isinstance(value, ir.Expr) else None


def _constant(function: Any, variable: Any) -> Any:
    """Return the constant, global or closure value in a variable, or None."""
    origin = guard(get_definition, function, variable)
    return origin.value if isinstance(origin, ir.Const | ir.Global | ir.FreeVar) else None


def _inspect(function: Any, value: Any) -> None:
    """Refuse an expression, or mark it as a negative power."""
    if _form(value) == "call" and _constant(function, value.func) is eh.mark_try_block:
        # A caught exception could leave half a message in a send buffer.
        raise refusal("compiled code cannot catch an exception", value.loc)
    if _form(value) not in ("binop", "inplace_binop"):
        return
    left, right = _constant(function, value.lhs), _constant(function, value.rhs)
    lists = [
        each for each in (left, right) if isinstance(each, np.ndarray) and LIST in (each.dtype.metadata or ())
    ]
    if lists and value.fn in _LIST_OPERATORS:
        reason = "a list from outside the function takes no +, * or ==: use a tuple or an array"
        raise refusal(reason, value.loc)
    if value.fn is operator.pow:
        exponent = guard(get_definition, function, value.rhs)
        if (_form(exponent) == "unary" and exponent.fn is operator.neg) or (type(right) is int and right < 0):
            value.fn = negative_power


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
        untyped_passes.MakeFunctionToJitFunction: _Prepare,
        typed_passes.NopythonTypeInference: _Infer,
        typed_passes.NativeLowering: _Lower,
    }


#: Registers a user's function, which kernels can then call, and which gives Python's result or raises.
as_in_python = register_jitable(**HELPER | {"boundscheck": True, "pipeline_class": _Compiler})
