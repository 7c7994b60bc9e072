"""Numba's translation of bytecode, mended so that a function means the same on every Python."""

from __future__ import annotations

import dis
import types
from itertools import pairwise
from typing import Any

from numba.core import bytecode, interpreter, ir, postproc

from kvgraph.compiler.bytecode import builtin_tests, comprehensions, steps

#: Numba puts an instruction of its own first, so its offsets are larger than Python's by this many bytes.
_SHIFT = bytecode._FIXED_OFFSET


def changed_outside(code: types.CodeType) -> set[str]:
    """Return the variables of enclosing functions that this one sets, or one inside it."""
    stored = {step.argument for step in steps(code) if step.operation == "STORE_DEREF"}
    return (stored | _changed_inside(code)) & set(code.co_freevars)


def _changed_inside(code: types.CodeType) -> set[str]:
    inner = (each for each in code.co_consts if isinstance(each, types.CodeType))
    return set().union(*map(changed_outside, inner))


def translated(function: Any) -> Any:
    """Return a function's IR."""
    identity = bytecode.FunctionIdentity.from_function(function)
    result = Translator(identity).interpret(bytecode.ByteCode(identity))
    postproc.PostProcessor(result).run()
    return result


class Translator(interpreter.Interpreter):
    """Gives an inlined comprehension variables of its own, and reads a variable when Python does."""

    assigner: Any

    def __init__(self, identity: Any) -> None:
        super().__init__(identity)
        self._code = identity.code
        self._shared = _changed_inside(self._code)
        self._comprehensions = comprehensions(self._code)
        #: The temporaries in which Python would hold a variable that a comprehension hides.
        self._set_aside: set[str] = set()
        #: Python's offset of the instruction that is being translated.
        self._offset = 0

    def interpret(self, decoded: Any) -> Any:
        self._always_call_builtins(decoded.table)
        self._drop_comprehension_handlers(decoded)
        instructions = [each for each in decoded.table.values() if each.opname != "NOP"]
        self._after_copy = {after.offset for each, after in pairwise(instructions) if each.opname == "COPY"}
        return super().interpret(decoded)

    def _always_call_builtins(self, table: dict[int, Any]) -> None:
        """Make each test for a built-in function jump to the call, for which `inlining` has a loop."""
        for *test, jump in builtin_tests(self._code):
            for step in test:
                _overwrite(table, step.offset, "NOP")
            _overwrite(table, jump.offset, "JUMP_FORWARD")

    def _drop_comprehension_handlers(self, decoded: Any) -> None:
        """Remove the handlers that put hidden variables back. Numba takes some of them for a `try`."""
        for comprehension in self._comprehensions:
            own = decoded.find_exception_entry(comprehension.loop.start + _SHIFT)
            if own and self._starts_comprehension(own.start - _SHIFT, comprehension.loop.start):
                decoded.exception_entries = tuple(
                    entry for entry in decoded.exception_entries if entry.target != own.target
                )

    def _starts_comprehension(self, start: int, loop: int) -> bool:
        """Is there nothing from `start` to a comprehension's loop but the making of its empty result?"""
        operations = {step.operation for step in steps(self._code) if start <= step.offset < loop}
        return operations <= {"BUILD_LIST", "BUILD_SET", "BUILD_MAP", "SWAP", "GET_ITER"}

    def _dispatch(self, instruction: Any, operands: Any) -> None:
        name = instruction.opname
        self._offset = instruction.offset - _SHIFT
        if name.startswith("STORE_") and instruction.offset in self._after_copy:
            # Numba would merge this store with the statement before it, whose result `:=` needs again.
            self.store(ir.Const(None, self.loc), "$apart", redefine=True)
        aliases = self.assigner
        if name == "LOAD_DEREF" and self._code._varname_from_oparg(instruction.arg) in self._shared:
            # Numba puts off a read until its use, by when a call may have changed the variable.
            self.assigner = interpreter.Assigner()
        super()._dispatch(instruction, operands)
        self.assigner = aliases

    def op_LOAD_FAST_AND_CLEAR(self, instruction: Any, res: str, as_load_deref: bool = False) -> None:
        """Set nothing aside: the comprehension does not touch the function's variable."""
        self._set_aside.add(self.store(ir.Const(None, self.loc), res).name)

    def _insert_outgoing_phis(self) -> None:
        for phi, source in self.dfainfo.outgoing_phis.items():
            if source in self._set_aside:
                self._set_aside.add(phi)
        super()._insert_outgoing_phis()

    def store(self, value: Any, name: str, redefine: bool = False) -> Any:
        if isinstance(value, ir.Var) and value.name in self._set_aside:
            return None
        return super().store(value, self._own_name(name), redefine)

    def get(self, name: str) -> Any:
        return super().get(self._own_name(name))

    def _own_name(self, name: str) -> str:
        """Return the name of a variable in the IR, where each comprehension's have a suffix."""
        for comprehension in reversed(self._comprehensions):
            if name in comprehension.names and self._offset in comprehension.loop:
                return f"{name}#{comprehension.loop.start}"
        return name


def _overwrite(table: dict[int, Any], offset: int, operation: str) -> None:
    """Replace the instruction at one of Python's offsets with another that has the same argument."""
    # From Python 3.13, Numba files an instruction with a long argument under the offset of its prefix.
    old = table[max(each for each in table if each <= offset + _SHIFT)]
    old.opname = operation
    old.opcode = dis.opmap[operation]
