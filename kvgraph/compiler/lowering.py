"""Checks the conversions that Numba makes unasked, as it turns a user's function into machine code.

A variable keeps one type. So after `best = math.inf`, an integer that Python would keep in `best` is held
as a float. Such a variable gets a flag that says whether Python would have an integer there, and an
integer that a float cannot be trusted to hold is an error.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator
from typing import Any

from numba import types
from numba.core import cgutils, ir, lowering
from numba.typed.dictobject import Status

from kvgraph.compiler.containers import DICT_IN_GENERATOR, method_name
from kvgraph.compiler.inference import OPERATIONS
from kvgraph.compiler.rules import INTEGERS, refusal
from kvgraph.compiler.scalars import EXACT, IN_PLACE, negative_power

#: What gives an integer for integers.
_ARITHMETIC = {
    *(operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod, operator.pow),
    *(operator.neg, operator.pos, abs, pow, negative_power),
}
_THROUGH_FLOAT = (
    "an integer past 2**53 would lose digits, since its variable or expression also takes floats: "
    "use integers throughout, or convert it with float(x)"
)


class CheckedLower(lowering.Lower):
    def pre_lower(self) -> None:
        super().pre_lower()
        self._flags: dict[str, Any] = {}
        self._mixed: set[str] = set()
        blocks = self.func_ir.blocks.values()
        floats = [s for b in blocks for s in b.find_insts(ir.Assign) if self._is(s.target, types.Float)]
        while new := {each.target.name for each in floats if self._may_get_integer(each)} - self._mixed:
            self._mixed |= new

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
        if not (isinstance(statement, ir.Assign) and statement.target.name in self._mixed):
            return super().lower_inst(statement)
        function, operands = self._sources(statement)
        numbers = [each for each in operands if self._is(each, types.Float | INTEGERS)]
        values, flags = [self._as_float(each) for each in numbers], [self._flag(each) for each in numbers]
        super().lower_inst(statement)
        if not self._may_get_integer(statement):
            flag = cgutils.false_bit
        elif function is None:
            flag = flags[0]
        elif function in (min, max):
            flag = self._chosen(operands, numbers, values, flags, self._as_float(statement.target))
        else:
            flag = self._computed(values, flags, self._as_float(statement.target))
        self.builder.store(flag, self._flag_slot(statement.target.name))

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
        function = IN_PLACE.get(operation.function, operation.function) if operation else None
        if function not in (*_ARITHMETIC, min, max):
            return None, []
        return function, [*operation.arguments, *operation.keywords.values()]

    def _may_get_integer(self, statement: Any) -> bool:
        function, operands = self._sources(statement)
        found = [
            each.name in self._mixed or self._is(each, INTEGERS) or self._holds_integers(each)
            for each in operands
        ]
        return any(found) if function in (None, min, max) else all(found)

    def _holds_integers(self, variable: Any) -> bool:
        kind = self.typeof(variable.name)
        items = kind if isinstance(kind, types.BaseTuple) else [getattr(kind, "dtype", None)]
        return any(isinstance(item, INTEGERS) for item in items)

    def _flag_slot(self, name: str) -> Any:
        if name not in self._flags:
            self._flags[name] = cgutils.alloca_once(self.builder, cgutils.bool_t)
        return self._flags[name]

    def _flag(self, variable: Any) -> Any:
        """Return whether Python would have an integer in a variable."""
        if variable.name in self._mixed:
            return self.builder.load(self._flag_slot(variable.name))
        return cgutils.true_bit if self._is(variable, INTEGERS) else cgutils.false_bit

    def _as_float(self, variable: Any) -> Any:
        value, kind = self.loadvar(variable.name), self.typeof(variable.name)
        return self.context.cast(self.builder, value, kind, types.float64)

    def _is_large(self, value: Any) -> Any:
        above, below = (
            self.builder.fcmp_ordered(test, value, value.type(float(limit)))
            for test, limit in ((">=", EXACT), ("<=", -EXACT))
        )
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
        flag = unsure = cgutils.true_bit if any(map(self._holds_integers, operands)) else cgutils.false_bit
        if any(
            self._is(each, types.Array | types.List) and not self._holds_integers(each) for each in operands
        ):
            flag = unsure = cgutils.false_bit
        for number, value, own in reversed(list(zip(numbers, values, flags, strict=True))):
            is_chosen = builder.fcmp_unordered("==", value, result)
            flag = builder.select(is_chosen, own, flag)
            if self._is(number, INTEGERS) and not _is_exact_constant(self.typeof(number.name)):
                unsure = builder.or_(unsure, is_chosen)
            elif len(numbers) < len(operands):  # the default, and not an item
                unsure = builder.and_(unsure, builder.not_(is_chosen))
        self._refuse(builder.and_(unsure, self._is_large(result)), _THROUGH_FLOAT)
        return flag

    def _conversions(self, statement: Any) -> Iterator[tuple[Any, Any]]:
        """Return the variables that a statement converts where Python would not, each with its new type."""
        if isinstance(statement, ir.SetItem | ir.StaticSetItem):
            container = self.typeof(statement.target.name)
            if isinstance(container, types.DictType):
                index = statement.index if isinstance(statement, ir.SetItem) else statement.index_var
                yield from ((index, container.key_type), (statement.value, container.value_type))
            elif isinstance(container, types.List):
                yield statement.value, container.dtype
        if not isinstance(statement, ir.Assign):
            return
        value, kind = statement.value, self.typeof(statement.target.name)
        form = value.op if isinstance(value, ir.Expr) else None
        if isinstance(value, ir.Var):
            yield value, kind
        elif form == "cast":
            yield value.value, kind
        elif form == "build_tuple" and isinstance(kind, types.BaseTuple):
            yield from zip(value.items, kind, strict=True)
        elif form in ("build_list", "build_set") and isinstance(kind, types.List | types.Set):
            yield from ((item, kind.dtype) for item in value.items)
        elif form == "build_map" and isinstance(kind, types.DictType):
            for pair in value.items:
                yield from zip(pair, (kind.key_type, kind.value_type), strict=True)
        elif form == "call" and value.args and self._is(value.func, types.BoundFunction):
            container = (method := self.typeof(value.func.name)).this
            if isinstance(container, types.List | types.Set) and method_name(method) != "pop":
                yield value.args[-1], container.dtype
            elif isinstance(container, types.DictType):
                yield value.args[0], container.key_type
        elif form == "getitem" or (form == "binop" and value.fn is operator.contains):
            owner, key = (value.value, value.index) if form == "getitem" else (value.lhs, value.rhs)
            if self._is(owner, types.Set | types.DictType):
                yield key, self.typeof(owner.name).iterator_type.yield_type

    def _check_conversion(self, value: Any, given: Any, kind: Any) -> None:
        builder, kind = self.builder, kind.type if isinstance(kind, types.Optional) else kind
        if isinstance(given, types.BaseTuple) and isinstance(kind, types.BaseTuple):
            for parts in zip(cgutils.unpack_tuple(builder, value), given, kind, strict=False):
                self._check_conversion(*parts)
        elif isinstance(given, types.Integer) and isinstance(kind, types.Float):
            if not _is_exact_constant(given):
                converted = self.context.cast(builder, value, given, types.float64)
                self._refuse(self._is_large(converted), _THROUGH_FLOAT)
        elif isinstance(given, types.Integer) and isinstance(kind, types.Integer):
            if given.signed != kind.signed and given.bitwidth == 64:
                reason = "a variable takes both a uint64 and a negative number: convert with np.int64(x)"
                self._refuse(builder.icmp_signed("<", value, value.type(0)), reason)
            if kind.bitwidth < given.bitwidth:
                back = self.context.cast(builder, self.context.cast(builder, value, given, kind), kind, given)
                self._refuse(builder.icmp_signed("!=", back, value), f"an integer does not fit in {kind}")
        elif isinstance(given, types.Float) and isinstance(kind, INTEGERS):
            self._refuse(cgutils.true_bit, "a list, set or dict of integers cannot take a float")


def _is_exact_constant(kind: Any) -> bool:
    """Such as 10**18, which programs use in place of infinity."""
    return isinstance(kind, types.IntegerLiteral) and float(kind.literal_value) == kind.literal_value
