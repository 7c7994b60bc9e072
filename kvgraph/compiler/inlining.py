"""Puts a function's closures, its generator expressions and the loops that consume them into its own body.

Numba cannot call a closure that yields, nor pass one that reads a variable. So `sum(m * m for m in messages)`
becomes the loop in `loops`, and that loop's header becomes the generator's code: where it would yield, it
jumps to the loop's body, which jumps back. Nothing is allocated, and items are made only as they are needed.
"""

from __future__ import annotations

import functools
import inspect
import types
from collections.abc import Collection, Iterator
from typing import Any

from numba.core import ir, ir_utils
from numba.core.analysis import compute_cfg_from_blocks

from kvgraph.compiler.bindings import Unbind, read_by
from kvgraph.compiler.loops import as_list, loop_for
from kvgraph.compiler.rules import refusal
from kvgraph.compiler.translation import translated

Blocks = dict[int, Any]
#: These read all of an iterable at once, so a list can stand for a generator.
_EAGER = list, set, sorted, dict, str.join
_METHODS = {"sort": list.sort, "join": str.join}


def form(value: Any) -> str | None:
    """Return the kind of an expression, such as "call"."""
    return value.op if isinstance(value, ir.Expr) else None


def inline_all(function: Any, nones: list[bool]) -> None:
    """Change a function's IR, which is not yet in SSA form. `nones` says which arguments are None."""
    inliner, changed = _Inliner(function, nones), False
    while inliner.step():
        changed = True
    if changed:
        inliner.drop_callees()
        for label in compute_cfg_from_blocks(function.blocks).dead_nodes():
            del function.blocks[label]
        ir_utils.merge_adjacent_blocks(function.blocks)
        function.blocks = ir_utils.rename_labels(function.blocks)
    function._definitions = ir_utils.build_definitions(function.blocks)


class _Inliner:
    def __init__(self, function: Any, nones: list[bool]) -> None:
        self.function, self.blocks, self._nones = function, function.blocks, nones
        self.scope = self.blocks[min(self.blocks)].scope
        self._builtins: list[Any] = []
        self._spent: set[str] = set()

    def assignments(self) -> Iterator[tuple[int, Any]]:
        for label, block in list(self.blocks.items()):
            yield from ((label, statement) for statement in list(block.find_insts(ir.Assign)))

    def step(self) -> bool:
        """Inline one call or one generator. Return whether there was any."""
        self.function._definitions = ir_utils.build_definitions(self.blocks)
        steps = {"call": self._inline_call, "iternext": self._inline_generator}
        return any(
            steps[kind](label, statement)
            for label, statement in self.assignments()
            if (kind := form(statement.value)) in steps
        )

    def origin(self, variable: Any) -> Any:
        return ir_utils.guard(ir_utils.get_definition, self.function, variable)

    def is_none(self, variable: Any) -> bool:
        if isinstance(origin := self.origin(variable), ir.Arg):
            return bool(self._nones[origin.index])
        return isinstance(origin, ir.Const | ir.Global | ir.FreeVar) and origin.value is None

    def generator(self, variable: Any) -> list[str]:
        """Return the temporaries through which a generator came to this one, back to its call."""
        found = self.function._definitions[variable.name]
        if not variable.is_temp or len(found) != 1:
            return []
        if form(value := found[0]) == "call":
            made = self.origin(value.func)
            yields = form(made) == "make_function" and made.code.co_flags & inspect.CO_GENERATOR
            return [variable.name] if yields else []
        source = value.value if form(value) == "getiter" else value
        earlier = self.generator(source) if isinstance(source, ir.Var) else []
        return earlier and [variable.name, *earlier]

    def drop_callees(self) -> None:
        """Remove the functions that nothing calls any more, and the code and cells of such closures."""
        made = [each.value for _, each in self.assignments() if form(each.value) == "make_function"]
        parts = [*self._builtins, *made, *(self.origin(each.closure) for each in made if each.closure)]
        names = set(self._spent)
        for _, statement in self.assignments():
            origin = self.origin(statement.target)
            is_code = isinstance(origin, ir.Const) and isinstance(origin.value, types.CodeType)
            if is_code or any(origin is each for each in parts):
                names.add(statement.target.name)
        while True:
            statements = [each for block in self.blocks.values() for each in block.body]
            if not (unused := names - {name for each in statements for name in read_by(each)}):
                return
            self._remove(unused)
            names -= unused

    def _remove(self, names: Collection[str]) -> None:
        for block in self.blocks.values():
            block.body = [s for s in block.body if not (isinstance(s, ir.Assign) and s.target.name in names)]

    def _inline_call(self, label: int, statement: Any) -> bool:
        call = statement.value
        is_starred = call.vararg or call.varkwarg
        if form(callee := self.origin(call.func)) != "make_function":
            return not is_starred and self._inline_builtin(label, statement, callee)
        if is_starred or callee.code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS):
            raise refusal("an inner function takes no * or **: write its arguments out", statement.loc)
        if callee.code.co_flags & inspect.CO_GENERATOR:
            return False
        self._splice(label, statement, self._closure_body(call))
        return True

    def _inline_builtin(self, label: int, statement: Any, callee: Any) -> bool:
        def before(value: Any) -> Any:
            variable, body = self.scope.redefine("$argument", place), self.blocks[label].body
            body.insert(_position(body, statement), ir.Assign(value, variable, place))
            return variable

        def called(function: Any, argument: Any) -> Any:
            return before(ir.Expr.call(before(ir.Global("builtin", function, place)), [argument], (), place))

        place, arguments, keywords = statement.loc, list(statement.value.args), dict(statement.value.kws)
        function: Any = callee.value if isinstance(callee, ir.Global | ir.FreeVar) else None
        if form(callee) == "getattr":
            function = _METHODS.get(callee.attr)
            arguments = [callee.value, *arguments] if function is list.sort else arguments
        if not arguments:
            return False
        if "key" in keywords and self.is_none(keywords["key"]) and function in (min, max, sorted, list.sort):
            statement.value.kws = [pair for pair in statement.value.kws if pair[0] != "key"]
            return True
        is_generator = bool(self.generator(arguments[0]))
        if not (loop := loop_for(function, len(arguments), {*keywords}, is_generator)):
            if is_generator and any(function is each for each in _EAGER):
                statement.value.args = [called(as_list, arguments[0]), *arguments[1:]]
                return True
            return False
        if len(arguments) > 1 and function in (min, max):
            arguments = [before(ir.Expr.build_tuple(arguments, place))]
        self._builtins.append(callee)
        values = _bound(loop, arguments, keywords, place)
        self._splice(label, statement, self._copied(loop, values, [], place))
        return True

    def _splice(self, label: int, statement: Any, body: Blocks) -> None:
        """Put a function's blocks in place of a call."""
        block, after = self.blocks[label], ir.Block(self.scope, statement.loc)
        position, following = _position(block.body, statement), max(body) + 1
        after.body = block.body[position + 1 :]
        block.body[position:] = [ir.Jump(min(body), statement.loc)]
        _replace_returns(body, following, statement.target)
        self.blocks |= body | {following: after}

    def _inline_generator(self, label: int, statement: Any) -> bool:
        """Put a generator's code in place of the step of a loop over it. `label` is the loop's header."""
        if not (chain := self.generator(statement.value.value)):
            return False
        body = self._closure_body(self.function._definitions[chain[-1]][0])
        yields = [
            (block, each)
            for block in body.values()
            for each in block.find_insts(ir.Assign)
            if isinstance(each.value, ir.Yield)
        ]
        if len(yields) != 1:
            raise refusal(
                "a generator with several yields must be defined outside the function", statement.loc
            )
        ((block, yielding),), header = yields, self.blocks[label]
        start, resume, place = min(body), max(body) + 1, yielding.loc
        position, item = _position(block.body, yielding), yielding.value.value
        yielding.value, body[resume] = ir.Const(None, place), ir.Block(self.scope, place)
        body[resume].body, block.body[position:] = block.body[position:], [ir.Jump(label, place)]
        _replace_returns(body, header.terminator.falsebr)

        graph = compute_cfg_from_blocks(self.blocks)
        for source, _ in graph.predecessors(label):
            jump, target = (
                self.blocks[source].terminator,
                resume if label in graph.dominators()[source] else start,
            )
            for name in "target", "truebr", "falsebr":
                if getattr(jump, name, None) == label:
                    setattr(jump, name, target)
        for each in list(header.find_insts(ir.Assign)):
            if form(each.value) == "pair_first":
                each.value = item
            elif form(each.value) in ("iternext", "pair_second"):
                self._remove([each.target.name])
        header.body[-1] = ir.Jump(header.terminator.truebr, place)
        self._spent.update(chain)  # Python may have copied this loop into both arms of a condition
        self.blocks |= body
        return True

    def _closure_body(self, call: Any) -> Blocks:
        made = self.origin(call.func)
        cells, defaults = self.origin(made.closure).items if made.closure else [], made.defaults or ()
        if isinstance(defaults, ir.Var):
            held = self.origin(defaults)
            defaults = self._as_they_were(held) if form(held) else held.value
        scope, closure = self.function.func_id.func.__globals__, tuple(types.CellType(None) for _ in cells)
        callee = types.FunctionType(made.code, scope, None, tuple(defaults), closure)
        return self._copied(callee, _bound(callee, call.args, dict(call.kws), call.loc), cells)

    def _as_they_were(self, built: Any) -> list[Any]:
        """Return copies of the items of a tuple, made with it, since their variables may change later."""
        label, statement = next(pair for pair in self.assignments() if pair[1].value is built)
        body, place = self.blocks[label].body, statement.loc
        copies = [ir.Assign(item, self.scope.redefine("$default", place), place) for item in built.items]
        position = _position(body, statement)
        body[position:position] = copies
        return [each.target for each in copies]

    def _copied(self, callee: Any, arguments: list[Any], cells: list[Any], place: Any = None) -> Blocks:
        """Return a function's blocks, with new labels and variables. `cells` are those that it closes over.

        A loop of ours is given the `place` of its call, and its variables become temporaries named after it.
        """
        blocks: Blocks = ir_utils.add_offset_to_labels(translated(callee).blocks, max(self.blocks) + 1)
        outer = dict(zip(callee.__code__.co_freevars, cells, strict=True))

        @functools.cache
        def renamed(name: str) -> Any:
            own = f"${callee.__name__.strip('_')}_{name}" if place or name == "implicit0" else name
            return outer.get(name.partition(".")[0]) or self.scope.redefine(
                own, place or blocks[min(blocks)].loc
            )

        ir_utils.visit_vars(
            blocks, lambda each, _: ir.Var(self.scope, renamed(each.name).name, place or each.loc), None
        )
        read = {}
        for block in blocks.values():
            block.scope, block.loc = self.scope, place or block.loc
            for statement in block.body:
                value: Any = statement.value if isinstance(statement, ir.Assign) else None
                statement.loc = place or statement.loc
                if isinstance(value, ir.Arg):
                    statement.value = arguments[value.index]
                elif isinstance(value, ir.FreeVar):
                    statement.value = read[statement.target.name] = cells[value.index]
                elif form(value) == "make_function" and value.closure:  # it shares the variables themselves
                    shared = block.find_variable_assignment(value.closure.name).value
                    shared.items = [read.get(each.name, each) for each in shared.items]
                if place and isinstance(value, ir.Expr | ir.Const | ir.Global):
                    value.loc = place
        if not place:  # each call starts without the variables of the last
            own = {*callee.__code__.co_varnames, *callee.__code__.co_cellvars}
            blocks[min(blocks)].body[:0] = [Unbind(renamed(name)) for name in sorted(own)]
        return blocks


def _bound(function: Any, arguments: Any, keywords: dict[str, Any], place: Any) -> list[Any]:
    """Return a variable or a constant for each parameter of a function."""
    try:
        given = inspect.signature(function).bind(*arguments, **keywords)
    except TypeError as error:
        raise refusal(f"{function.__name__.strip('_')}(): {error}", place) from None
    given.apply_defaults()
    return [each if isinstance(each, ir.Var) else ir.Const(each, place) for each in given.arguments.values()]


def _position(body: list[Any], statement: Any) -> int:
    return next(position for position, each in enumerate(body) if each is statement)


def _replace_returns(blocks: Blocks, label: int, result: Any = None) -> None:
    """Make each return a jump, which leaves its value in `result`."""
    for block in blocks.values():
        if isinstance(last := block.terminator, ir.Return):
            value = block.body[-2].value.value  # before its cast to the type that the function returns
            kept = [ir.Assign(value, result, last.loc)] if result else []
            block.body[-2:] = [*kept, ir.Jump(label, last.loc)]
