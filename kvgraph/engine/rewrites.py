"""Makes compiled code mean what the same Python means, where Numba's own reading differs.

Before types are inferred, these statements in a user's function become calls:

* `x.name = y`. Numba casts first, so `v.value = math.inf` would put nonsense in an integer, and a record
  could not take a tuple.
* `if x` and `not x`. Messages and edges are read-only arrays, and are true unless empty, as a list is.
* `min(x, default=y)` and `max`, which Numba lacks.

`try` is refused: a caught exception could leave half a message in a bin.
"""

from __future__ import annotations

from typing import Any

import numba
from numba import types
from numba.core import ir
from numba.core.errors import TypingError
from numba.core.rewrites import Rewrite, register_rewrite
from numba.core.unsafe import eh
from numba.extending import intrinsic, overload

from kvgraph.engine.vertex import INLINE, VALUE, VertexType, literal, registers
from kvgraph.jit import array_at, inlined
from kvgraph.stores.assign import assign, field_setter, generated
from kvgraph.usercode import USER_SCOPE


def _set_attribute(target: Any, name: str, value: Any) -> None:
    raise NotImplementedError


@overload(_set_attribute, prefer_literal=True, **INLINE)
def _checked_set_attribute(target: Any, name: Any, value: Any) -> Any:
    if isinstance(target, types.Record):
        return field_setter(target, literal(name), value)
    if not isinstance(target, VertexType):
        return generated("set_attribute", "target, name, value", [f"target.{literal(name)} = value"])
    if literal(name) != "value":
        raise TypingError(f"kvgraph: v.{literal(name)} cannot be set: a vertex keeps its state in v.value")
    like = numba.from_dtype(target.shape.value.dtype)
    return lambda target, name, value: assign(array_at(registers(target)[VALUE], 1, like), 0, value)


@intrinsic
def _truth(typing: Any, value: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if isinstance(value, types.Array) and not value.mutable:
            return context.compile_internal(builder, lambda array: len(array) > 0, signature, args)
        if isinstance(value, types.Boolean):
            return args[0]
        found = typing.resolve_function_type(typing.resolve_value_type(bool), (value,), {})
        call = context.get_function(typing.resolve_value_type(bool), found)
        return call(builder, [context.cast(builder, args[0], value, found.args[0])])

    if not isinstance(value, types.Array | types.Boolean):
        typing.resolve_function_type(typing.resolve_value_type(bool), (value,), {})
    return types.boolean(value), build


@inlined
def _min_or(items: Any, default: Any) -> Any:
    return min(items) if len(items) else default


@inlined
def _max_or(items: Any, default: Any) -> Any:
    return max(items) if len(items) else default


@register_rewrite("before-inference")
class _AsInPython(Rewrite):
    def match(self, function: Any, block: Any, typemap: Any, calltypes: Any) -> bool:
        if USER_SCOPE not in function.func_id.func.__globals__:
            return False
        self._function, self._block = function, block.copy()
        self._block.clear()
        changes = [self._rewrite(statement) for statement in block.body]
        return any(changes)

    def apply(self) -> Any:
        return self._block

    def _rewrite(self, statement: Any) -> bool:
        """Append a statement to the new block, or what replaces it. Say whether it was replaced."""
        place = statement.loc
        value: Any = getattr(statement, "value", None)
        operation = value.op if isinstance(statement, ir.Assign) and isinstance(value, ir.Expr) else None
        callee = self._callee(value) if operation == "call" else None
        if callee is eh.mark_try_block:
            raise TypingError("kvgraph: compiled code cannot catch an exception", loc=place)
        if isinstance(statement, ir.SetAttr):
            name = self._new(ir.Const(statement.attr, place))
            self._new(self._call(_set_attribute, [statement.target, name, value], place))
        elif callee is bool and len(value.args) == 1:
            self._block.append(ir.Assign(self._call(_truth, value.args, place), statement.target, place))
        elif operation == "unary" and value.fn.__name__ == "not_" and "$kvgraph" not in value.value.name:
            truth = self._new(self._call(_truth, [value.value], place))
            self._block.append(ir.Assign(ir.Expr.unary(value.fn, truth, place), statement.target, place))
        elif (callee is min or callee is max) and [name for name, _ in value.kws] == ["default"]:
            call = self._call(_min_or if callee is min else _max_or, [*value.args, value.kws[0][1]], place)
            self._block.append(ir.Assign(call, statement.target, place))
        else:
            self._block.append(statement)
            return False
        return True

    def _callee(self, call: Any) -> Any:
        """The global that is called, if it is one. A branch among the arguments passes it on in copies."""
        names, origins = [call.func.name], []
        for name in names:
            for each in self._function._definitions.get(name, ()):
                if not isinstance(each, ir.Var):
                    origins.append(each)
                elif each.name not in names:
                    names.append(each.name)
        return origins[0].value if [type(each) for each in origins] == [ir.Global] else None

    def _call(self, function: Any, arguments: list[Any], place: Any) -> Any:
        return ir.Expr.call(self._new(ir.Global(function.__name__, function, place)), arguments, (), place)

    def _new(self, value: Any) -> Any:
        variable = self._block.scope.redefine("$kvgraph", value.loc)
        self._block.append(ir.Assign(value, variable, value.loc))
        return variable
