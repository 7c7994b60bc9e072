"""Reads a function's bytecode, which differs from one Python to the next.

An instruction that none of the tested Pythons has is an error, since it might do anything to a variable.
"""

from __future__ import annotations

import dis
import functools
import platform
import types
from typing import Any, NamedTuple

from kvgraph.errors import CompileError

#: The instructions of Python 3.11 to 3.14. Before adding one, see what it means to the callers of `steps`.
_NAMES = """
ASYNC_GEN_WRAP BEFORE_ASYNC_WITH BEFORE_WITH BINARY_OP BINARY_SLICE BINARY_SUBSCR BUILD_CONST_KEY_MAP
BUILD_INTERPOLATION BUILD_LIST BUILD_MAP BUILD_SET BUILD_SLICE BUILD_STRING BUILD_TEMPLATE BUILD_TUPLE CALL
CALL_FUNCTION_EX CALL_INTRINSIC_1 CALL_INTRINSIC_2 CALL_KW CHECK_EG_MATCH CHECK_EXC_MATCH CLEANUP_THROW
COMPARE_OP CONTAINS_OP CONVERT_VALUE COPY COPY_FREE_VARS DELETE_ATTR DELETE_DEREF DELETE_FAST DELETE_GLOBAL
DELETE_NAME DELETE_SUBSCR DICT_MERGE DICT_UPDATE END_ASYNC_FOR END_FOR END_SEND EXIT_INIT_CHECK
EXTENDED_ARG FORMAT_SIMPLE FORMAT_VALUE FORMAT_WITH_SPEC FOR_ITER GET_AITER GET_ANEXT GET_AWAITABLE
GET_ITER GET_LEN GET_YIELD_FROM_ITER IMPORT_FROM IMPORT_NAME IMPORT_STAR IS_OP JUMP_BACKWARD
JUMP_BACKWARD_NO_INTERRUPT JUMP_FORWARD JUMP_IF_FALSE_OR_POP JUMP_IF_TRUE_OR_POP KW_NAMES LIST_APPEND
LIST_EXTEND LIST_TO_TUPLE LOAD_ASSERTION_ERROR LOAD_ATTR LOAD_BUILD_CLASS LOAD_CLASSDEREF LOAD_CLOSURE
LOAD_COMMON_CONSTANT LOAD_CONST LOAD_DEREF LOAD_FAST LOAD_FAST_AND_CLEAR LOAD_FAST_BORROW
LOAD_FAST_BORROW_LOAD_FAST_BORROW LOAD_FAST_CHECK LOAD_FAST_LOAD_FAST LOAD_FROM_DICT_OR_DEREF
LOAD_FROM_DICT_OR_GLOBALS LOAD_GLOBAL LOAD_LOCALS LOAD_METHOD LOAD_NAME LOAD_SMALL_INT LOAD_SPECIAL
LOAD_SUPER_ATTR MAKE_CELL MAKE_FUNCTION MAP_ADD MATCH_CLASS MATCH_KEYS MATCH_MAPPING MATCH_SEQUENCE NOP
NOT_TAKEN POP_EXCEPT POP_ITER POP_JUMP_BACKWARD_IF_FALSE POP_JUMP_BACKWARD_IF_NONE
POP_JUMP_BACKWARD_IF_NOT_NONE POP_JUMP_BACKWARD_IF_TRUE POP_JUMP_FORWARD_IF_FALSE POP_JUMP_FORWARD_IF_NONE
POP_JUMP_FORWARD_IF_NOT_NONE POP_JUMP_FORWARD_IF_TRUE POP_JUMP_IF_FALSE POP_JUMP_IF_NONE
POP_JUMP_IF_NOT_NONE POP_JUMP_IF_TRUE POP_TOP PRECALL PREP_RERAISE_STAR PRINT_EXPR PUSH_EXC_INFO PUSH_NULL
RAISE_VARARGS RERAISE RESUME RETURN_CONST RETURN_GENERATOR RETURN_VALUE SEND SETUP_ANNOTATIONS SET_ADD
SET_FUNCTION_ATTRIBUTE SET_UPDATE STORE_ATTR STORE_DEREF STORE_FAST STORE_FAST_LOAD_FAST
STORE_FAST_STORE_FAST STORE_GLOBAL STORE_NAME STORE_SLICE STORE_SUBSCR SWAP TO_BOOL UNARY_INVERT
UNARY_NEGATIVE UNARY_NOT UNARY_POSITIVE UNPACK_EX UNPACK_SEQUENCE WITH_EXCEPT_START YIELD_VALUE
"""
KNOWN = frozenset(_NAMES.split())
#: The plain instructions that a newer one stands for.
_PLAIN = {
    "LOAD_FAST_CHECK": ["LOAD_FAST"],
    "LOAD_FAST_BORROW": ["LOAD_FAST"],
    "LOAD_FAST_LOAD_FAST": ["LOAD_FAST", "LOAD_FAST"],
    "LOAD_FAST_BORROW_LOAD_FAST_BORROW": ["LOAD_FAST", "LOAD_FAST"],
    "STORE_FAST_LOAD_FAST": ["STORE_FAST", "LOAD_FAST"],
    "STORE_FAST_STORE_FAST": ["STORE_FAST", "STORE_FAST"],
    "LOAD_METHOD": ["LOAD_ATTR"],
}
#: These only prepare the instruction that follows, or do nothing.
_PASSED_OVER = {"EXTENDED_ARG", "NOP", "NOT_TAKEN", "PRECALL", "PUSH_NULL"}


class Step(NamedTuple):
    """An instruction that does one thing. Its argument is a name, a constant, a count or a jump's target."""

    operation: str
    argument: Any
    offset: int
    line: int


def steps(code: types.CodeType) -> list[Step]:
    """Return what a function does, without the functions inside it. Raise at an unknown instruction."""
    return _steps(code, code.co_filename)  # code from two files may be equal


@functools.lru_cache(1024)
def _steps(code: types.CodeType, file: str) -> list[Step]:
    found = []
    for instruction in dis.get_instructions(code):
        name = instruction.opname
        line = (instruction.positions and instruction.positions.lineno) or code.co_firstlineno
        if name not in KNOWN:
            raise CompileError(
                f"cannot read {code.co_name}: kvgraph does not know the instruction {name} of Python "
                f'{platform.python_version()}\n  File "{file}", line {line}\n'
                "Use a Python from 3.11 to 3.14, or a newer kvgraph."
            )
        if name in _PASSED_OVER:
            continue
        operations = _PLAIN.get(name, [name])
        arguments = instruction.argval if len(operations) == 2 else [instruction.argval]
        for operation, argument in zip(operations, arguments, strict=True):
            found.append(Step(operation, argument, instruction.offset, line))
    return found


class Comprehension(NamedTuple):
    """A comprehension that Python has put into its function, as it does from 3.12."""

    #: Its own variables, which hide the function's.
    names: frozenset[str]
    #: The offsets of its loop.
    loop: range


def comprehensions(code: types.CodeType) -> list[Comprehension]:
    """Return a function's inlined comprehensions, each before those inside it.

    One starts by setting aside the variables that it hides, and its loop is the next.
    """
    found = []
    hidden: set[str] = set()
    for step in steps(code):
        if step.operation == "LOAD_FAST_AND_CLEAR":
            hidden.add(step.argument)
        elif step.operation == "FOR_ITER" and hidden:
            found.append(Comprehension(frozenset(hidden), range(step.offset, step.argument)))
            hidden = set()
    return found


def builtin_tests(code: types.CodeType) -> list[list[Step]]:
    """Return the steps of each test by which Python 3.14 chooses between a loop of its own and a call.

    It writes `any`, `all` and `tuple` of a generator expression both ways, and jumps to the call unless
    the name means the built-in function.
    """
    pattern = ["COPY", "LOAD_COMMON_CONSTANT", "IS_OP", "POP_JUMP_IF_FALSE"]
    all_steps = steps(code)
    candidates = (all_steps[start : start + len(pattern)] for start in range(len(all_steps)))
    return [test for test in candidates if [step.operation for step in test] == pattern]
