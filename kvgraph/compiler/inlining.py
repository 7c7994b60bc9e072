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

#: A function's basic blocks, by label.
Blocks = dict[int, Any]
#: These read all of an iterable at once, so a list can stand for a generator.
_EAGER = list, set, sorted, dict, str.join
#: The methods that take a `key` or an iterable, by name.
_METHODS = {"sort": list.sort, "join": str.join}


def form(value: Any) -> str | None:
    """Return the kind of an expression, such as "call"."""
    return value.op if isinstance(value, ir.Expr) else None


def inline_all(function: Any, nones: list[bool]) -> None:
    """Change a function's IR, which is not yet in SSA form. `nones` says which arguments are None."""
    inliner = _Inliner(function, nones)
    changed = False
    while inliner.step():
        changed = True
    if changed:
        inliner.drop_callees()
        for label in compute_cfg_from_blocks(function.blocks).dead_nodes():
            del function.blocks[label]
        ir_utils.merge_adjacent_blocks(function.blocks)
        function.blocks = ir_utils.rename_labels(function.blocks)
    function._definitions = ir_utils.build_definitions(function.blocks)


def remove_unread(blocks: Blocks, names: set[str]) -> None:
    """Remove the assignments to those of these variables that nothing reads, until none is left."""
    while True:
        statements = [each for block in blocks.values() for each in block.body]
        read = {name for each in statements for name in read_by(each)}
        unused = names - read
        if not unused:
            return
        _remove(blocks, unused)
        names = names - unused


def _remove(blocks: Blocks, names: Collection[str]) -> None:
    for block in blocks.values():
        block.body = [s for s in block.body if not (isinstance(s, ir.Assign) and s.target.name in names)]


class _Inliner:
    def __init__(self, function: Any, nones: list[bool]) -> None:
        self.function = function
        self.blocks = function.blocks
        self._nones = nones
        self.scope = self.blocks[min(self.blocks)].scope
        #: The expressions that load built-in functions whose calls have been inlined.
        self._builtins: list[Any] = []
        #: The variables that held generators which have been inlined.
        self._spent: set[str] = set()

    def assignments(self) -> Iterator[tuple[int, Any]]:
        """Yield each assignment with its block's label. The caller may change the blocks meanwhile."""
        for label, block in list(self.blocks.items()):
            for statement in list(block.find_insts(ir.Assign)):
                yield label, statement

    def step(self) -> bool:
        """Inline one call or one generator. Return whether there was any."""
        self.function._definitions = ir_utils.build_definitions(self.blocks)
        for label, statement in self.assignments():
            kind = form(statement.value)
            if kind == "call" and self._inline_call(label, statement):
                return True
            if kind == "iternext" and self._inline_generator(label, statement):
                return True
        return False

    def origin(self, variable: Any) -> Any:
        """Return the expression that gives a variable its value, or None if there is not exactly one."""
        return ir_utils.guard(ir_utils.get_definition, self.function, variable)

    def is_none(self, variable: Any) -> bool:
        origin = self.origin(variable)
        if isinstance(origin, ir.Arg):
            return bool(self._nones[origin.index])
        return isinstance(origin, ir.Const | ir.Global | ir.FreeVar) and origin.value is None

    def generator(self, variable: Any) -> list[str]:
        """Return the temporaries that a generator passed through, from this variable back to its call.

        The list is empty if the variable holds no generator that can be inlined.
        """
        found = self.function._definitions[variable.name]
        if not variable.is_temp or len(found) != 1:
            return []
        value = found[0]
        if form(value) == "call":
            made = self.origin(value.func)
            yields = form(made) == "make_function" and made.code.co_flags & inspect.CO_GENERATOR
            return [variable.name] if yields else []
        source = value.value if form(value) == "getiter" else value
        earlier = self.generator(source) if isinstance(source, ir.Var) else []
        return [variable.name, *earlier] if earlier else []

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
        remove_unread(self.blocks, names)

    def _inline_call(self, label: int, statement: Any) -> bool:
        """Inline a call of a closure or of a built-in function. Return whether anything changed."""
        call = statement.value
        is_starred = call.vararg or call.varkwarg
        callee = self.origin(call.func)
        if form(callee) != "make_function":
            return not is_starred and self._inline_builtin(label, statement, callee)
        if is_starred or callee.code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS):
            raise refusal("an inner function takes no * or **: write its arguments out", statement.loc)
        if callee.code.co_flags & inspect.CO_GENERATOR:
            return False
        self._splice(label, statement, self._closure_body(call))
        return True

    def _inline_builtin(self, label: int, statement: Any, callee: Any) -> bool:
        """Put a loop in place of a call such as `sum(generator)`. Return whether anything changed."""
        call = statement.value
        place = statement.loc
        function, arguments = _function_and_arguments(call, callee)
        keywords = dict(call.kws)
        if not arguments:
            return False
        if "key" in keywords and self.is_none(keywords["key"]) and function in (min, max, sorted, list.sort):
            call.kws = [(name, value) for name, value in call.kws if name != "key"]
            return True
        is_generator = bool(self.generator(arguments[0]))
        loop = loop_for(function, len(arguments), set(keywords), is_generator)
        if loop:
            if len(arguments) > 1 and function in (min, max):
                arguments = [self._define_before(label, statement, ir.Expr.build_tuple(arguments, place))]
            self._builtins.append(callee)
            values = _bound(loop, arguments, keywords, place)
            self._splice(label, statement, self._copied(loop, values, [], place))
            return True
        if is_generator and any(function is each for each in _EAGER):
            lister = self._define_before(label, statement, ir.Global("builtin", as_list, place))
            listed = self._define_before(label, statement, ir.Expr.call(lister, [arguments[0]], (), place))
            call.args = [listed, *arguments[1:]]
            return True
        return False

    def _define_before(self, label: int, statement: Any, value: Any) -> Any:
        """Return a new variable, which is given a value just before a statement."""
        variable = self.scope.redefine("$argument", statement.loc)
        body = self.blocks[label].body
        body.insert(_position(body, statement), ir.Assign(value, variable, statement.loc))
        return variable

    def _splice(self, label: int, statement: Any, body: Blocks) -> None:
        """Put a function's blocks in place of a call."""
        block = self.blocks[label]
        position = _position(block.body, statement)
        after = ir.Block(self.scope, statement.loc)
        after_label = max(body) + 1
        after.body = block.body[position + 1 :]
        block.body[position:] = [ir.Jump(min(body), statement.loc)]
        _replace_returns(body, after_label, statement.target)
        self.blocks |= body
        self.blocks[after_label] = after

    def _inline_generator(self, label: int, statement: Any) -> bool:
        """Put a generator's code in place of the step of a loop over it. `label` is the loop's header."""
        chain = self.generator(statement.value.value)
        if not chain:
            return False
        call = self.function._definitions[chain[-1]][0]
        body = self._closure_body(call)
        header = self.blocks[label]
        block, yielding = _only_yield(body, statement.loc)
        item = yielding.value.value
        place = yielding.loc

        # The generator jumps to the header where it would yield, and out of the loop where it would return.
        start = min(body)
        resume = max(body) + 1
        position = _position(block.body, yielding)
        yielding.value = ir.Const(None, place)
        body[resume] = ir.Block(self.scope, place)
        body[resume].body = block.body[position:]
        block.body[position:] = [ir.Jump(label, place)]
        _replace_returns(body, header.terminator.falsebr)
        self._redirect(label, start, resume)

        # The header takes the yielded item, and goes straight on to the loop's body.
        for each in list(header.find_insts(ir.Assign)):
            if form(each.value) == "pair_first":
                each.value = item
            elif form(each.value) in ("iternext", "pair_second"):
                _remove(self.blocks, [each.target.name])
        header.body[-1] = ir.Jump(header.terminator.truebr, place)
        self._spent.update(chain)  # Python may have copied this loop into both arms of a condition
        self.blocks |= body
        return True

    def _redirect(self, header: int, start: int, resume: int) -> None:
        """Send the jumps to a loop's header elsewhere: to `resume` from inside the loop, else to `start`."""
        graph = compute_cfg_from_blocks(self.blocks)
        for source, _ in graph.predecessors(header):
            jump = self.blocks[source].terminator
            is_inside = header in graph.dominators()[source]
            for name in "target", "truebr", "falsebr":
                if getattr(jump, name, None) == header:
                    setattr(jump, name, resume if is_inside else start)

    def _closure_body(self, call: Any) -> Blocks:
        """Return the blocks of the closure that is called, with the call's arguments filled in."""
        made = self.origin(call.func)
        cells = self.origin(made.closure).items if made.closure else []
        defaults = made.defaults or ()
        if isinstance(defaults, ir.Var):
            held = self.origin(defaults)
            defaults = self._as_they_were(held) if form(held) else held.value
        scope = self.function.func_id.func.__globals__
        closure = tuple(types.CellType(None) for _ in cells)
        callee = types.FunctionType(made.code, scope, None, tuple(defaults), closure)
        arguments = _bound(callee, call.args, dict(call.kws), call.loc)
        return self._copied(callee, arguments, cells)

    def _as_they_were(self, built: Any) -> list[Any]:
        """Return copies of the items of a tuple, made with it, since their variables may change later."""
        label, statement = next(pair for pair in self.assignments() if pair[1].value is built)
        body = self.blocks[label].body
        place = statement.loc
        copies = [ir.Assign(item, self.scope.redefine("$default", place), place) for item in built.items]
        position = _position(body, statement)
        body[position:position] = copies
        return [each.target for each in copies]

    def _copied(self, callee: Any, arguments: list[Any], cells: list[Any], place: Any = None) -> Blocks:
        """Return a function's blocks, with new labels and variables. `cells` are those that it closes over.

        A loop of ours is given the `place` of its call, and its variables become temporaries named after it.
        """
        blocks: Blocks = ir_utils.add_offset_to_labels(translated(callee).blocks, max(self.blocks) + 1)
        entry = blocks[min(blocks)]
        outer = dict(zip(callee.__code__.co_freevars, cells, strict=True))

        @functools.cache
        def renamed(name: str) -> Any:
            """Return the caller's variable that stands for one of the callee's."""
            cell = outer.get(name.partition(".")[0])
            if cell:
                return cell
            if place or name == "implicit0":  # that is the iterator which a generator expression is given
                name = f"${callee.__name__.strip('_')}_{name}"
            return self.scope.redefine(name, place or entry.loc)

        def replacement(variable: Any, _: None) -> Any:
            return ir.Var(self.scope, renamed(variable.name).name, place or variable.loc)

        ir_utils.visit_vars(blocks, replacement, None)
        for block in blocks.values():
            block.scope = self.scope
        if place:
            _relocate(blocks, place)
        _fill_in(blocks, arguments, cells)
        if not place:  # each call starts without the variables of the last
            own = {*callee.__code__.co_varnames, *callee.__code__.co_cellvars}
            entry.body[:0] = [Unbind(renamed(name)) for name in sorted(own)]
        return blocks


def _function_and_arguments(call: Any, callee: Any) -> tuple[Any, list[Any]]:
    """Return the global function or known method that is called, or None; and its positional arguments."""
    arguments = list(call.args)
    if isinstance(callee, ir.Global | ir.FreeVar):
        return callee.value, arguments
    if form(callee) != "getattr":
        return None, arguments
    method = _METHODS.get(callee.attr)
    if method is list.sort:
        arguments.insert(0, callee.value)
    return method, arguments


def _only_yield(blocks: Blocks, place: Any) -> tuple[Any, Any]:
    """Return the block and the statement in which a generator yields. Refuse one with several yields."""
    yields = []
    for block in blocks.values():
        for statement in block.find_insts(ir.Assign):
            if isinstance(statement.value, ir.Yield):
                yields.append((block, statement))
    if len(yields) != 1:
        raise refusal("a generator with several yields must be defined outside the function", place)
    return yields[0]


def _relocate(blocks: Blocks, place: Any) -> None:
    """Give every statement the same place in the source, which errors then quote."""
    for block in blocks.values():
        block.loc = place
        for statement in block.body:
            statement.loc = place
        for statement in block.find_insts(ir.Assign):
            if isinstance(statement.value, ir.Expr | ir.Const | ir.Global):
                statement.value.loc = place


def _fill_in(blocks: Blocks, arguments: list[Any], cells: list[Any]) -> None:
    """Make a callee's blocks read the caller's variables, in place of its parameters and free variables."""
    cell_read_into = {}
    for block in blocks.values():
        for statement in block.find_insts(ir.Assign):
            value = statement.value
            if isinstance(value, ir.Arg):
                statement.value = arguments[value.index]
            elif isinstance(value, ir.FreeVar):
                statement.value = cells[value.index]
                cell_read_into[statement.target.name] = cells[value.index]
            elif form(value) == "make_function" and value.closure:  # it shares the variables themselves
                shared = block.find_variable_assignment(value.closure.name).value
                shared.items = [cell_read_into.get(each.name, each) for each in shared.items]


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
        last = block.terminator
        if isinstance(last, ir.Return):
            value = block.body[-2].value.value  # before its cast to the type that the function returns
            kept = [ir.Assign(value, result, last.loc)] if result else []
            block.body[-2:] = [*kept, ir.Jump(label, last.loc)]
