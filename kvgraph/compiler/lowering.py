"""Checks the conversions that Numba makes unasked, as it turns a user's function into machine code.

A variable keeps one type. So after `best = math.inf`, an integer that Python would keep in `best` is held
as a float. Such a variable gets a flag that says whether Python would have an integer there, and an
integer that a float cannot be trusted to hold is an error.
"""

from __future__ import annotations

import functools
import operator
from typing import Any

from numba import types
from numba.core import cgutils, ir, lowering
from numba.typed.dictobject import Status

from kvgraph.compiler.containers import DICT_IN_GENERATOR, method_name
from kvgraph.compiler.inference import OPERATIONS
from kvgraph.compiler.rules import INTEGERS, holds_times, refusal
from kvgraph.compiler.scalars import EXACT, IN_PLACE, negative_power

#: A variable, and the type to which it is converted.
_Conversion = tuple[Any, Any]
#: The operations that give an integer if their operands are integers.
_ARITHMETIC = {
    *(operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod, operator.pow),
    *(operator.neg, operator.pos, abs, pow, negative_power),
}
#: The error for an integer that is too large for the float that holds it.
_THROUGH_FLOAT = (
    "an integer past 2**53 would lose digits, since its variable or expression also takes floats: "
    "use integers throughout, or convert it with float(x)"
)


class CheckedLower(lowering.Lower):
    """Numba's lowering, with a check before each conversion that could change a number."""

    def pre_lower(self) -> None:
        super().pre_lower()
        #: The float variables in which Python may have an integer.
        self._mixed: set[str] = set()
        #: The address of each such variable's flag.
        self._flags: dict[str, Any] = {}
        floats = []
        for block in self.func_ir.blocks.values():
            floats += [each for each in block.find_insts(ir.Assign) if self._is(each.target, types.Float)]
        while True:  # a mixed variable makes those mixed that are computed from it
            found = {each.target.name for each in floats if self._may_get_integer(each)}
            if found <= self._mixed:
                break
            self._mixed |= found

    def post_lower(self) -> None:
        # Numba promises LLVM that signed arithmetic never overflows, so that anything may follow if it does.
        for block in self.function.blocks:
            for instruction in block.instructions:
                if "nsw" in getattr(instruction, "flags", ()):
                    instruction.flags = [flag for flag in instruction.flags if flag != "nsw"]
        super().post_lower()

    def lower_inst(self, statement: Any) -> None:
        self.builder.place = statement.loc  # for the errors of `overflow`
        for variable, kind in self._conversions(statement):
            if self.typeof(variable.name) != kind:
                self._check_conversion(self.loadvar(variable.name), self.typeof(variable.name), kind)
        if isinstance(statement, ir.Assign) and statement.target.name in self._mixed:
            self._lower_mixed(statement)
        else:
            super().lower_inst(statement)

    def _lower_mixed(self, statement: Any) -> None:
        """Lower an assignment to a mixed variable, and set the variable's flag."""
        function, operands = self._sources(statement)
        numbers = [each for each in operands if self._is(each, types.Float | INTEGERS)]
        values = [self._as_float(each) for each in numbers]
        flags = [self._flag(each) for each in numbers]
        super().lower_inst(statement)
        if not self._may_get_integer(statement):
            flag = cgutils.false_bit
        elif function is None:
            flag = flags[0]
        elif function in (min, max):
            flag = self._chosen(operands, numbers, values, flags, self._as_float(statement.target))
        else:
            flag = self._computed(values, flags, self._as_float(statement.target))
        self.builder.store(flag, self._flag_address(statement.target.name))

    def lower_assign(self, kind: Any, statement: Any) -> Any:
        """Numba cannot make a constant of an array of times, whose layout is that of its int64 ticks."""
        if isinstance(statement.value, ir.Global) and isinstance(kind, types.Array) and holds_times(kind):
            ticks = statement.value.value.view("int64")
            return self.context.make_constant_array(self.builder, kind.copy(dtype=types.int64), ticks)
        return super().lower_assign(kind, statement)

    def lower_expr(self, kind: Any, expression: Any) -> Any:
        if expression.op != "iternext":
            return super().lower_expr(kind, expression)
        first_block = self.builder.block
        old_instructions = len(first_block.instructions)
        old_blocks = len(self.function.blocks)
        result = super().lower_expr(kind, expression)
        added = first_block.instructions[old_instructions:]
        for block in self.function.blocks[old_blocks:]:
            added += block.instructions
        for instruction in added:
            if instruction.opname == "call" and instruction.callee.name == "numba_dict_iter_next":
                if self.generator_info and expression.value.name in self.generator_info.state_vars:
                    raise refusal(DICT_IN_GENERATOR, self.loc)
                self._check_unchanged(instruction)
        return result

    def _check_unchanged(self, step: Any) -> None:
        """Raise if a step of a dict's iterator, which may be inside `enumerate` or `zip`, finds it changed.

        Numba would end the loop as if the dict had no more items.
        """
        builder = self.builder
        status = cgutils.alloca_once(builder, step.type)
        with builder.goto_entry_block():
            builder.store(step.type(int(Status.OK)), status)  # `zip` may end before it takes the step
        with builder.goto_block(step.parent):
            builder.position_after(step)
            builder.store(step, status)
        changed = builder.icmp_signed("==", builder.load(status), step.type(int(Status.ERR_DICT_MUTATED)))
        self._refuse(changed, "dictionary changed size during iteration", RuntimeError)

    def _is(self, variable: Any, kinds: Any) -> bool:
        return isinstance(self.typeof(variable.name), kinds)

    def _sources(self, statement: Any) -> tuple[Any, list[Any]]:
        """Return the function that an assignment applies, or None for a copy; and its operands."""
        if isinstance(statement.value, ir.Var):
            return None, [statement.value]
        operation = self.metadata[OPERATIONS].get(statement.target.name)
        if operation is None:
            return None, []
        function = IN_PLACE.get(operation.function, operation.function)
        if function not in (*_ARITHMETIC, min, max):
            return None, []
        return function, [*operation.arguments, *operation.keywords.values()]

    def _may_get_integer(self, statement: Any) -> bool:
        """Could an assignment give its variable an integer in Python?"""
        function, operands = self._sources(statement)
        found = [
            each.name in self._mixed or self._is(each, INTEGERS) or self._holds_integers(each)
            for each in operands
        ]
        return any(found) if function in (None, min, max) else all(found)

    def _holds_integers(self, variable: Any) -> bool:
        """Is this a tuple, an array or a container with integers among its items?"""
        kind = self.typeof(variable.name)
        items = kind if isinstance(kind, types.BaseTuple) else [getattr(kind, "dtype", None)]
        return any(isinstance(item, INTEGERS) for item in items)

    def _flag_address(self, name: str) -> Any:
        if name not in self._flags:
            self._flags[name] = cgutils.alloca_once(self.builder, cgutils.bool_t)
        return self._flags[name]

    def _flag(self, variable: Any) -> Any:
        """Return whether Python would have an integer in a variable."""
        if variable.name in self._mixed:
            return self.builder.load(self._flag_address(variable.name))
        return cgutils.true_bit if self._is(variable, INTEGERS) else cgutils.false_bit

    def _as_float(self, variable: Any) -> Any:
        value = self.loadvar(variable.name)
        kind = self.typeof(variable.name)
        return self.context.cast(self.builder, value, kind, types.float64)

    def _is_large(self, value: Any) -> Any:
        """Return whether a float is 2**53 or more from zero."""
        above = self.builder.fcmp_ordered(">=", value, value.type(float(EXACT)))
        below = self.builder.fcmp_ordered("<=", value, value.type(float(-EXACT)))
        return self.builder.or_(above, below)

    def _refuse(self, condition: Any, reason: str, error: type = OverflowError) -> None:
        with self.builder.if_then(condition, likely=False):
            self.return_exception(error, (reason,), loc=self.loc)

    def _computed(self, values: list[Any], flags: list[Any], result: Any) -> Any:
        """Check arithmetic that Python would do on integers, and return the result's flag."""
        builder = self.builder
        flag = functools.reduce(builder.and_, flags)
        large = functools.reduce(builder.or_, map(self._is_large, [*values, result]))
        self._refuse(builder.and_(flag, large), _THROUGH_FLOAT)
        whole = builder.call(builder.module.declare_intrinsic("llvm.floor", [result.type]), [result])
        return builder.and_(flag, builder.fcmp_ordered("==", whole, result))  # not so after 2 ** -1

    def _chosen(
        self, operands: list[Any], numbers: list[Any], values: list[Any], flags: list[Any], result: Any
    ) -> Any:
        """Check what `min` or `max` chose, and return its flag. Of equal operands they take the first."""
        builder = self.builder
        sequences = [each for each in operands if self._is(each, types.Array | types.List)]
        has_integer_items = any(map(self._holds_integers, operands))
        has_float_items = not all(map(self._holds_integers, sequences))
        flag = cgutils.true_bit if has_integer_items and not has_float_items else cgutils.false_bit
        unsure = flag  # whether the result may be an integer that has just been rounded to a float
        for number, value, own in reversed(list(zip(numbers, values, flags, strict=True))):
            is_chosen = builder.fcmp_unordered("==", value, result)
            flag = builder.select(is_chosen, own, flag)
            if self._is(number, INTEGERS) and not _is_exact_constant(self.typeof(number.name)):
                unsure = builder.or_(unsure, is_chosen)
            elif len(numbers) < len(operands):  # the default, and not an item
                unsure = builder.and_(unsure, builder.not_(is_chosen))
        self._refuse(builder.and_(unsure, self._is_large(result)), _THROUGH_FLOAT)
        return flag

    def _conversions(self, statement: Any) -> list[_Conversion]:
        """Return the variables that a statement converts where Python would not, each with its new type."""
        if isinstance(statement, ir.SetItem | ir.StaticSetItem):
            return self._store_conversions(statement)
        if not isinstance(statement, ir.Assign):
            return []
        value = statement.value
        kind = self.typeof(statement.target.name)
        if isinstance(value, ir.Var):
            return [(value, kind)]
        if not isinstance(value, ir.Expr):
            return []
        if value.op == "cast":
            return [(value.value, kind)]
        if value.op == "call":
            return self._method_conversions(value)
        if value.op == "getitem":
            return self._lookup_conversions(value.value, value.index)
        if value.op == "binop" and value.fn is operator.contains:
            return self._lookup_conversions(value.lhs, value.rhs)
        return _display_conversions(value, kind)

    def _store_conversions(self, statement: Any) -> list[_Conversion]:
        """Return the conversions in `container[index] = value`."""
        container = self.typeof(statement.target.name)
        if isinstance(container, types.DictType):
            index = statement.index if isinstance(statement, ir.SetItem) else statement.index_var
            return [(index, container.key_type), (statement.value, container.value_type)]
        if isinstance(container, types.List):
            return [(statement.value, container.dtype)]
        return []

    def _method_conversions(self, call: Any) -> list[_Conversion]:
        """Return the conversion of the item or key that a method of a list, set or dict is given."""
        if not call.args or not self._is(call.func, types.BoundFunction):
            return []
        method = self.typeof(call.func.name)
        container = method.this
        if isinstance(container, types.List | types.Set) and method_name(method) != "pop":
            return [(call.args[-1], container.dtype)]
        if isinstance(container, types.DictType):
            return [(call.args[0], container.key_type)]
        return []

    def _lookup_conversions(self, container: Any, key: Any) -> list[_Conversion]:
        """Return the conversion in `container[key]` or in `key in container`."""
        if self._is(container, types.Set | types.DictType):
            return [(key, self.typeof(container.name).iterator_type.yield_type)]
        return []

    def _check_conversion(self, value: Any, given: Any, kind: Any) -> None:
        """Raise at run time if converting a value from the type `given` to `kind` could change it."""
        if isinstance(kind, types.Optional):
            kind = kind.type
        if isinstance(given, types.BaseTuple) and isinstance(kind, types.BaseTuple):
            items = cgutils.unpack_tuple(self.builder, value)
            for item, item_given, item_kind in zip(items, given, kind, strict=False):
                self._check_conversion(item, item_given, item_kind)
        elif isinstance(given, types.Integer) and isinstance(kind, types.Float):
            if not _is_exact_constant(given):
                converted = self.context.cast(self.builder, value, given, types.float64)
                self._refuse(self._is_large(converted), _THROUGH_FLOAT)
        elif isinstance(given, types.Integer) and isinstance(kind, types.Integer):
            self._check_integer_conversion(value, given, kind)
        elif isinstance(given, types.Float) and isinstance(kind, INTEGERS):
            self._refuse(cgutils.true_bit, "a list, set or dict of integers cannot take a float")

    def _check_integer_conversion(self, value: Any, given: Any, kind: Any) -> None:
        builder = self.builder
        if given.signed != kind.signed and given.bitwidth == 64:
            reason = "a variable takes both a uint64 and a negative number: convert with np.int64(x)"
            self._refuse(builder.icmp_signed("<", value, value.type(0)), reason)
        if kind.bitwidth < given.bitwidth:
            narrowed = self.context.cast(builder, value, given, kind)
            restored = self.context.cast(builder, narrowed, kind, given)
            self._refuse(builder.icmp_signed("!=", restored, value), f"an integer does not fit in {kind}")


def _display_conversions(expression: Any, kind: Any) -> list[_Conversion]:
    """Return the conversions of the items of a display, such as `[a, b]` or `{a: b}`, of the type `kind`."""
    if expression.op == "build_tuple" and isinstance(kind, types.BaseTuple):
        return list(zip(expression.items, kind, strict=True))
    if expression.op in ("build_list", "build_set") and isinstance(kind, types.List | types.Set):
        return [(item, kind.dtype) for item in expression.items]
    conversions = []
    if expression.op == "build_map" and isinstance(kind, types.DictType):
        for key, value in expression.items:
            conversions += [(key, kind.key_type), (value, kind.value_type)]
    return conversions


def _is_exact_constant(kind: Any) -> bool:
    """Is this an integer constant that a float holds exactly? Programs use 10**18 in place of infinity."""
    return isinstance(kind, types.IntegerLiteral) and float(kind.literal_value) == kind.literal_value
