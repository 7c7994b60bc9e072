"""Infers the types in a user's function, and replaces the operations that have a rule with calls."""

from __future__ import annotations

import operator
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.core import ir, typeinfer
from numba.core.errors import NumbaWarning, WarningsFixer  # type: ignore[attr-defined]
from numba.core.ir_utils import build_definitions
from numba.np.numpy_support import as_dtype

from kvgraph.compiler import arrays, functions, vector_algebra  # noqa: F401 - they register their rules
from kvgraph.compiler.containers import SET_ORDER, shows_set_order
from kvgraph.compiler.fingerprint import is_users
from kvgraph.compiler.rules import REALS, TIMES, implementation, is_narrow, is_unsigned, refusal, wide
from kvgraph.compiler.scalars import IN_PLACE
from kvgraph.compiler.times import refuse_member

#: The key in a compilation's metadata of its operations, by the name of the variable that gets the result.
OPERATIONS = "kvgraph_operations"
#: How the names of the variables that `mark_reads` adds begin.
_READ = "$read"
#: The operations that write into their first operand.
_STORES = setattr, operator.setitem, *IN_PLACE


class Operation(NamedTuple):
    """A function or operator, and the variables that a statement applies it to."""

    function: Any
    arguments: list[Any]
    keywords: dict[str, Any]


def mark_reads(function: Any) -> None:
    """Pass each argument, item, attribute and result of a call through a variable that inference widens."""
    calls = [call for block in function.blocks.values() for call in block.find_exprs("call")]
    callees = {call.func.name for call in calls}
    for block in function.blocks.values():
        body = []
        for statement in block.body:
            if isinstance(statement, ir.Assign) and statement.target.name not in callees:
                value = statement.value
                place = statement.loc
                kind = value.op if isinstance(value, ir.Expr) else type(value)
                if kind in (ir.Arg, "getattr", "getitem", "static_getitem", "pair_first", "call"):
                    read = block.scope.redefine(_READ, place)
                    body.append(ir.Assign(value, read, place))
                    statement = ir.Assign(read, statement.target, place)
            body.append(statement)
        block.body = body


def infer(state: Any) -> None:
    """Fill in a compilation's types, in place of Numba's own pass."""
    context = _Context(state.typingctx)
    warnings = WarningsFixer(NumbaWarning)
    inferer = _Inferer(context, state.func_ir, warnings)
    with context.callstack.register(state.targetctx.target, inferer, state.func_id, state.args), warnings:
        for position, (name, kind) in enumerate(zip(state.func_ir.arg_names, state.args, strict=True)):
            inferer.seed_argument(name, position, kind)
        inferer.build_constraint()
        inferer.propagate()
        state.typemap, state.return_type, state.calltypes = inferer.unify()
        state.metadata[OPERATIONS] = {}
        for block in state.func_ir.blocks.values():
            _refuse_set_order(state.typemap, block)
            _keep_order(state.typemap, block)
            body = []
            for statement in block.body:
                body += _replaced(state, context, block.scope, statement)
            block.body = body
    state.func_ir._definitions = build_definitions(state.func_ir.blocks)


class _Widen(typeinfer.Propagate):
    """An assignment that takes a narrow number to 64 bits, unless `callee` is the NumPy type that made it."""

    callee: str | None = None

    def __call__(self, inferer: Any) -> None:
        source = inferer.typevars[self.src].type
        is_made = self.callee and isinstance(inferer.typevars[self.callee].type, types.NumberClass)
        if is_narrow(source) and not is_made:
            inferer.add_type(self.dst, wide(source), loc=self.loc)
            return
        super().__call__(inferer)
        # What `set()` holds is learnt from later uses, and has to find its way back to the call.
        if source is not None and not source.is_precise() and inferer.typevars[self.dst].type.is_precise():
            self.refine(inferer, inferer.typevars[self.dst].type)


class _Inferer(typeinfer.TypeInferer):
    def typeof_global(self, statement: Any, target: Any, named: Any) -> None:
        if named.value is ir.UNDEFINED:
            raise refusal(f"the name {named.name} is not defined", statement.loc)
        super().typeof_global(statement, target, named)

    def typeof_assign(self, statement: Any) -> None:
        source = statement.value
        if not (isinstance(source, ir.Var) and source.name.startswith(_READ)):
            return super().typeof_assign(statement)
        widen = _Widen(dst=statement.target.name, src=source.name, loc=statement.loc)
        origin = self.func_ir._definitions[source.name][0]
        if isinstance(origin, ir.Expr) and origin.op == "call":
            widen.callee = origin.func.name
        self.constraints.append(widen)


class _Context:
    """Numba's typing context as inference sees it: the rules come first."""

    def __init__(self, context: Any) -> None:
        self._context = context

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)

    def ruled(self, function: Any, arguments: Any, keywords: dict[str, Any], **fixed: Any) -> Any:
        """Return the compiled function that a rule gives for these types, and its signature; or None."""
        arguments = [each if _may_be_none(function, each) else _without_none(each) for each in arguments]
        kinds = [*arguments, *keywords.values()]
        if not all(each.is_precise() for each in kinds):
            return None
        compiled = implementation(function, *arguments, **keywords, **fixed)
        if compiled is None and any(isinstance(each, types.Tuple) for each in arguments):
            # A constant has a type of its own, so `(x, 2)` looks mixed. Numba would next take it for two
            # integers and use its own code, so the rules must see it that way too.
            plain = [types.unliteral(each) if isinstance(each, types.Tuple) else each for each in arguments]
            compiled = implementation(function, *plain, **keywords, **fixed)
        if compiled is None:
            return None
        kinds = [types.unliteral(each) for each in kinds]
        return compiled, self._context.resolve_function_type(types.Dispatcher(compiled), kinds, {})

    def resolve_function_type(self, callee: Any, arguments: Any, keywords: dict[str, Any]) -> Any:
        if _is_first_lookup(callee) and len(arguments) == 2:
            return types.unliteral(arguments[1])(*arguments)
        found = self.ruled(_function_of(callee), arguments, keywords)
        return found[1] if found else self._context.resolve_function_type(callee, arguments, keywords)

    def resolve_setitem(self, *kinds: Any) -> Any:
        found = self.ruled(operator.setitem, kinds, {})
        return found[1] if found else self._context.resolve_setitem(*kinds)

    def resolve_static_setitem(self, target: Any, index: Any, value: Any) -> Any:
        """Return None where a rule may apply, so that inference tries `resolve_setitem`."""
        if isinstance(target, types.Record):
            return None
        if isinstance(target, types.Array) and not isinstance(index, str):
            return None
        return self._context.resolve_static_setitem(target, index, value)

    def resolve_setattr(self, target: Any, name: str, value: Any) -> Any:
        found = self.ruled(setattr, (target, value), {}, name=name)
        return found[1] if found else self._context.resolve_setattr(target, name, value)

    def resolve_getattr(self, owner: Any, name: str) -> Any:
        fields = getattr(owner.dtype, "fields", ()) if isinstance(owner, types.Array) else ()
        if name in fields and hasattr(np.ndarray, name):
            raise refusal(f"an array has a .{name} of its own: write [{name!r}] for the field")
        refuse_member(owner, name)
        return self._context.resolve_getattr(owner, name)

    def unify_types(self, *kinds: Any) -> Any:
        return type(self._context).unify_types(self, *kinds)

    def unify_pairs(self, first: Any, second: Any) -> Any:
        """A variable that is given both an int64 and a uint64 is a uint64, unless it is plainly negative."""
        pair = first, second
        fit = all(isinstance(each, types.Integer) and getattr(each, "literal_value", 0) >= 0 for each in pair)
        if fit and first != second and any(map(is_unsigned, pair)):
            return types.uint64
        return type(self._context).unify_pairs(self, first, second)


def _may_be_none(function: Any, kind: Any) -> bool:
    """Does an operation take None for an argument of this type? Stored as a time, None is the null."""
    if function in (operator.eq, operator.ne):
        return True
    return function in (setattr, operator.setitem) and isinstance(_without_none(kind), TIMES)


def _without_none(kind: Any) -> Any:
    """Return the type to which an argument that may be None is cast. The cast raises for None."""
    return kind.type if isinstance(kind, types.Optional) else kind


def _is_first_lookup(callee: Any) -> bool:
    """Is this the `get` of `votes[m] = votes.get(m, 0) + 1`, before the store gives the dict its types?"""
    owner = getattr(callee, "this", None)
    return isinstance(owner, types.DictType) and not owner.is_precise() and callee.typing_key[1] == "get"


def _function_of(callee: Any) -> Any:
    """Return the Python function that a Numba type stands for."""
    if isinstance(callee, types.NumberClass):
        return as_dtype(callee.instance_type).type
    return callee.typing_key if isinstance(callee, types.Function) else callee


def _operation(statement: Any, typemap: Any) -> Operation | None:
    """Return what a statement applies to which variables, or None if no rule could replace it."""
    if isinstance(statement, ir.SetAttr):
        return Operation(setattr, [statement.target, statement.value], {})
    if isinstance(statement, ir.SetItem | ir.StaticSetItem):
        index = statement.index if isinstance(statement, ir.SetItem) else statement.index_var
        return Operation(operator.setitem, [statement.target, index, statement.value], {})
    if not (isinstance(statement, ir.Assign) and isinstance(statement.value, ir.Expr)):
        return None
    value = statement.value
    if value.op in ("binop", "inplace_binop"):
        return Operation(value.fn, [value.lhs, value.rhs], {})
    if value.op == "unary":
        return Operation(value.fn, [value.value], {})
    if value.op == "getitem":
        return Operation(operator.getitem, [value.value, value.index], {})
    if value.op == "call":
        return Operation(_function_of(typemap[value.func.name]), list(value.args), dict(value.kws))
    return None


def _replaced(state: Any, context: _Context, scope: Any, statement: Any) -> list[Any]:
    """Return a statement, or those that call a rule's function in its place."""
    typemap = state.typemap
    operation = _operation(statement, typemap)
    if operation is None:
        return [statement]
    place = statement.loc
    statements = []

    def define(value: Any, kind: Any) -> Any:
        """Add a statement that gives a value of the type `kind` to a new variable, and return that."""
        variable = scope.redefine("$rule", place)
        typemap[variable.name] = kind
        statements.append(ir.Assign(value, variable, place))
        return variable

    def call(function: Any, arguments: list[Any], kinds: Any) -> Any:
        """Add the statements of a call, and return the variable that gets its result."""
        callee = context.resolve_value_type(function)
        expression = ir.Expr.call(define(ir.Global("rule", function, place), callee), arguments, (), place)
        state.calltypes[expression] = callee.get_call_type(state.typingctx, tuple(kinds), {})
        return define(expression, state.calltypes[expression].return_type)

    if isinstance(statement, ir.Assign):
        state.metadata[OPERATIONS][statement.target.name] = operation
        if starred := statement.value._kws.get("vararg"):  # a rule needs each item of `*args` by itself
            for position, kind in enumerate(typemap[starred.name]):
                item = ir.Expr.static_getitem(starred, position, None, place)
                state.calltypes[item] = None
                operation.arguments.append(define(item, kind))
    argument_kinds = [typemap[each.name] for each in operation.arguments]
    keyword_kinds = {name: typemap[each.name] for name, each in operation.keywords.items()}
    fixed = {"name": statement.attr} if isinstance(statement, ir.SetAttr) else {}
    found = context.ruled(operation.function, argument_kinds, keyword_kinds, **fixed)
    if not found:
        return [*statements, statement]
    function, signature = found
    kinds = list(signature.args)
    arguments = [*operation.arguments, *operation.keywords.values()]
    # A rule's function may ask for another to be called in its place, after casts of some arguments.
    function, casts = getattr(function.py_func, "unfolded", (function, {}))
    for position, cast in casts.items():
        arguments[position] = call(cast, [arguments[position]], [kinds[position]])
        kinds[position] = typemap[arguments[position].name]
    result = call(function, arguments, kinds)
    if isinstance(statement, ir.Assign):
        del typemap[result.name]
        statements[-1].target = statement.target
    return statements


def _refuse_set_order(typemap: Any, block: Any) -> None:
    """Refuse a loop, an unpacking or a call whose result could depend on the order of a set."""
    for each in block.find_exprs():
        shows_order = False
        if each.op in ("getiter", "exhaust_iter"):
            name = each.value.name
            is_any_or_all = name.startswith(("$any_items", "$all_items"))  # as `inlining` names them
            shows_order = isinstance(typemap[name], types.Set) and not is_any_or_all
        elif each.op == "call":
            arguments = [typemap[given.name] for given in each.args]
            shows_order = shows_set_order(typemap[each.func.name], arguments)
        if shows_order:
            raise refusal(SET_ORDER, each.loc)


def _keep_order(typemap: Any, block: Any) -> None:
    """Keep each array operation ahead of a later store or helper. Numba would fuse it with its consumer."""
    pending: dict[str, Any] = {}  # the statements that make an array which nothing has read yet
    for statement in list(block.body):
        for variable in statement.list_vars():
            pending.pop(variable.name, None)
        operation = _operation(statement, typemap)
        if operation is None:
            continue
        function = operation.function
        kinds = [typemap[each.name] for each in statement.list_vars()]
        may_write = function in _STORES or is_users(function) or isinstance(function, types.Dispatcher)
        if may_write and not all(isinstance(kind, REALS | types.Callable) for kind in kinds):
            while pending:
                name, earlier = pending.popitem()
                held = block.scope.redefine("$held", earlier.loc)
                block.insert_after(ir.Assign(held, earlier.target, earlier.loc), earlier)
                earlier.target = held
                typemap[held.name] = typemap[name]
        elif isinstance(typemap[statement.target.name], types.Array) and statement.target.is_temp:
            pending[statement.target.name] = statement
