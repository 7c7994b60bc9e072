"""Finds what a program tests with `is None`. A null time is not None, so such a test would never be true."""

from __future__ import annotations

import types
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from kvgraph.compiler.bytecode import Step, steps


class NoneTest(NamedTuple):
    """A test of a vertex attribute, or with None for `attribute`, of the vertex's value."""

    attribute: str | None
    line: int


def none_tests(code: types.CodeType) -> Iterator[NoneTest]:
    """Yield the tests of `v.value` and `v.attribute("name")`, and of variables that hold nothing else."""
    all_steps = steps(code)
    joins = {step.argument for step in all_steps if "JUMP" in step.operation}
    #: What each variable is assigned, with None for anything but such a read.
    assigned: dict[str, list[NoneTest | None]] = defaultdict(list)
    for name in code.co_varnames[: code.co_argcount]:
        assigned[name].append(None)
    for position, step in enumerate(all_steps):
        if step.operation == "STORE_FAST":
            assigned[step.argument].append(None if step.offset in joins else _read(all_steps[:position]))
    for position, step in enumerate(all_steps):
        if step.offset in joins or not _is_test(all_steps[position : position + 2]):
            continue
        tested = all_steps[position - 1]
        reads = (
            assigned[tested.argument] if tested.operation == "LOAD_FAST" else [_read(all_steps[:position])]
        )
        if all(reads):
            yield from (NoneTest(read.attribute, step.line) for read in reads if read)


def _is_test(following: list[Step]) -> bool:
    """Do these steps start by testing whether the top of the stack is None?"""
    first = following[0]
    if first.operation.endswith("_NONE"):
        return True
    return first[:2] == ("LOAD_CONST", None) and following[-1].operation == "IS_OP"


def _read(before: list[Step]) -> NoneTest | None:
    """Return the value or the attribute that some steps end by reading, if they do."""
    last = [(step.operation, step.argument) for step in before[-3:]]
    if last[-1:] == [("LOAD_ATTR", "value")]:
        return NoneTest(None, before[-1].line)
    if len(last) == 3 and (last[0], last[1][0], last[2]) == (
        ("LOAD_ATTR", "attribute"),
        "LOAD_CONST",
        ("CALL", 1),
    ):
        return NoneTest(last[1][1], before[-1].line)
    return None
