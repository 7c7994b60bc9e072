"""Numba's translation of bytecode, mended for variables that change in the middle of an expression."""

from __future__ import annotations

import dis
import types
from typing import Any

from numba.core import bytecode, interpreter, ir, postproc


def changed_outside(code: types.CodeType) -> set[str]:
    """Return the variables of enclosing functions that this one sets, or one inside it."""
    stored = {each.argval for each in dis.get_instructions(code) if each.opname == "STORE_DEREF"}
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
    assigner: Any

    def __init__(self, identity: Any) -> None:
        super().__init__(identity)
        self._shared = _changed_inside(identity.code)

    def _dispatch(self, instruction: Any, operands: Any) -> None:
        name, before = instruction.opname, self.bytecode.table.get(instruction.offset - 2)
        if name.startswith("STORE_") and before and before.opname == "COPY":
            # Numba would merge this store with the statement before it, whose result `:=` needs again.
            self.store(ir.Const(None, self.loc), "$apart", redefine=True)
        aliases = self.assigner
        if name == "LOAD_DEREF" and self.func_id.code._varname_from_oparg(instruction.arg) in self._shared:
            # Numba puts off a read until its use, by when a call may have changed the variable.
            self.assigner = interpreter.Assigner()
        super()._dispatch(instruction, operands)
        self.assigner = aliases
