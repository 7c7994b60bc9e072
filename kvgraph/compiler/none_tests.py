"""Finds what a program tests with `is None`. A null time is not None, so such a test would never be true."""

from __future__ import annotations

import itertools
import types
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from kvgraph.compiler.bytecode import Step, steps
from kvgraph.errors import CompileError


class TestedRead(NamedTuple):
    """What a function reads of a variable: members such as "value.count", or `attribute("name")`."""

    name: str
    is_attribute: bool = False


def none_tests(code: types.CodeType) -> Iterator[tuple[TestedRead, int]]:
    """Yield each read that is tested, itself or in a variable that holds only such reads, and the line."""
    all_steps = steps(code)
    joins = {step.argument for step in all_steps if "JUMP" in step.operation}
    # What each variable is assigned, with None for anything but a read.
    assigned: dict[str, list[TestedRead | None]] = defaultdict(list)
    for name in code.co_varnames[: code.co_argcount]:
        assigned[name].append(None)
    for position, step in enumerate(all_steps):
        if step.operation == "STORE_FAST":
            assigned[step.argument].append(None if step.offset in joins else _read(all_steps[:position]))
    for position, step in enumerate(all_steps):
        if step.offset in joins or not _is_test(all_steps[position : position + 2]):
            continue
        tested = all_steps[position - 1]
        is_variable = tested.operation == "LOAD_FAST"
        reads = assigned[tested.argument] if is_variable else [_read(all_steps[:position])]
        if all(reads):
            yield from ((read, step.line) for read in reads if read)


def refuse_none_tests(functions: Iterable[types.FunctionType], times: Collection[TestedRead]) -> None:
    """Raise if one of the functions tests one of these reads, which give times."""
    for function in functions:
        for read, line in none_tests(function.__code__):
            if read in times:
                raise CompileError(
                    f"{function.__name__} tests a time with `is None` in line {line}, but a null time is not "
                    "None: write np.isnat(x)"
                )


def _is_test(following: list[Step]) -> bool:
    """Do these steps start by testing whether the top of the stack is None?"""
    first = following[0]
    if first.operation.endswith("_NONE"):
        return True
    return first[:2] == ("LOAD_CONST", None) and following[-1].operation == "IS_OP"


def _read(before: list[Step]) -> TestedRead | None:
    """Return the read with which some steps end, if they do."""
    operations = [step.operation for step in before[-3:]]
    if operations == ["LOAD_ATTR", "LOAD_CONST", "CALL"] and before[-3].argument == "attribute":
        return TestedRead(before[-2].argument, is_attribute=True)
    members = list(itertools.takewhile(lambda step: step.operation == "LOAD_ATTR", reversed(before)))
    if not members:
        return None
    return TestedRead(".".join(step.argument for step in reversed(members)))
