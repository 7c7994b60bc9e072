"""Makes the read of an unbound variable raise, as in Python. Numba reads it as zero."""

from __future__ import annotations

import re
from typing import Any

from numba.core import ir
from numba.core.analysis import compute_cfg_from_blocks

from kvgraph.compiler.rules import generated, native


class Unbind(ir.Print):
    """After this statement a variable counts as unbound. As a print of nothing, no pass removes it."""

    def __init__(self, variable: Any) -> None:
        super().__init__([], None, variable.loc)
        self.name = variable.name


def check_bindings(function: Any) -> None:
    """Give each variable that some path leaves unbound a flag, and test the flag before such reads."""
    reads = _doubtful_reads(function.blocks)
    entry = function.blocks[min(function.blocks)]
    names = sorted({name for found in reads.values() for name in found})
    flags = {name: entry.scope.redefine(f"$bound_{name.replace('.', '_')}", entry.loc) for name in names}
    for block in function.blocks.values():
        body = [_set(flag, False, block.loc) for flag in flags.values()] if block is entry else []
        for statement in block.body:
            place = statement.loc
            for name in reads.get(id(statement), ()):
                callee = block.scope.redefine("$check", place)
                result = block.scope.redefine("$check", place)
                body.append(ir.Assign(ir.Global("check", _checker(name), place), callee, place))
                body.append(ir.Assign(ir.Expr.call(callee, [flags[name]], (), place), result, place))
            if not isinstance(statement, Unbind):
                body.append(statement)
            elif statement.name in flags:
                body.append(_set(flags[statement.name], False, place))
            if isinstance(statement, ir.Assign) and statement.target.name in flags:
                body.append(_set(flags[statement.target.name], True, place))
        block.body = body


def _set(flag: Any, value: bool, place: Any) -> Any:
    return ir.Assign(ir.Const(value, place, use_literal_type=False), flag, place)


def _checker(name: str) -> Any:
    """Return a compiled function that raises unless a variable's flag is set."""
    as_written = re.split("[.#]", name)[0]
    reason = f"the variable {as_written!r} is read before it has a value"
    return native(generated("check", "bound", [f"if not bound: raise UnboundLocalError({reason!r})"]))


def _doubtful_reads(blocks: dict[int, Any]) -> dict[int, list[str]]:
    """Return the variables that a statement may read before they are bound, by the statement's `id`."""
    unbound = _unbound_on_entry(blocks)
    reads = {}
    for label, block in blocks.items():
        for statement in block.body:
            if found := sorted(unbound[label] & read_by(statement)):
                reads[id(statement)] = found
            if isinstance(statement, ir.Assign):
                unbound[label].discard(statement.target.name)
    return reads


def _unbound_on_entry(blocks: dict[int, Any]) -> dict[int, set[str]]:
    """Return, for each block's label, the variables that some path to the block leaves unbound."""
    graph = compute_cfg_from_blocks(blocks)
    assigned = {
        label: {each.target.name for each in block.find_insts(ir.Assign) if not each.target.is_temp}
        for label, block in blocks.items()
    }
    entry = min(blocks)
    unbound: dict[int, set[str]] = {label: set() for label in blocks}
    unbound[entry] = set().union(*assigned.values())
    pending = [entry]
    while pending:
        label = pending.pop()
        for successor, _ in graph.successors(label):
            if new := unbound[label] - assigned[label] - unbound[successor]:
                unbound[successor] |= new
                pending.append(successor)
    return unbound


def read_by(statement: Any) -> set[str]:
    """Return the names of the variables that a statement reads."""
    if not isinstance(statement, ir.Assign):
        return {variable.name for variable in statement.list_vars()}
    value = statement.value
    if isinstance(value, ir.Var):
        return {value.name}
    if isinstance(value, ir.Inst):
        return {variable.name for variable in value.list_vars()}
    return set()
