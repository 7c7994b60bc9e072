"""What kvgraph reads from bytecode is the same on every Python."""

import dis

import numpy as np
import pytest

import kvgraph as kg
from kvgraph.compiler import bytecode
from kvgraph.compiler.usercode import UserCode

both_modes = pytest.mark.parametrize("compiled", [True, False], ids=["compiled", "interpreted"])
#: Vertex 0 gets no messages.
GRAPH = kg.Graph.from_edges([0, 0, 1], [1, 2, 2], [0.5, -1.0, 0.25])


def defined(*lines):
    scope = {"np": np}
    exec("\n    ".join(["def function(v, messages):", *lines]), scope)
    return scope["function"]


def test_every_instruction_of_this_python_is_known():
    never_in_a_function = {"CACHE", "RESERVED", "ENTER_EXECUTOR", "INTERPRETER_EXIT"}
    real = {name for name, number in dis.opmap.items() if number < 256 and "INSTRUMENTED" not in name}
    assert real - never_in_a_function <= bytecode.KNOWN


@both_modes
def test_an_unknown_instruction_is_an_error(monkeypatch, compiled):
    monkeypatch.setattr(bytecode, "KNOWN", bytecode.KNOWN - {"UNARY_INVERT"})
    function = defined("v.vote_to_halt()", "v.value = ~v.index + 12345")
    with pytest.raises(kg.CompileError, match=r"(?s)instruction UNARY_INVERT of Python 3.*line 3"):
        kg.run(GRAPH, kg.program(function, compile=compiled))


@both_modes
def test_messages_go_through_builtins_and_comprehensions(compiled):
    @kg.program(value=("float64", 4), compile=compiled)
    def receive(v, messages):
        if v.superstep == 0:
            v.send_to_neighbors(1.0, weighted="multiply")
            return
        count = 0
        for m in messages:
            count += m > 0
        v.value = (sum(messages), len([m for m in messages]), any(m < 0 for m in messages), count)
        v.vote_to_halt()

    assert kg.run(GRAPH, receive).values.tolist() == [[0, 0, 0, 0], [0.5, 1, 0, 1], [-0.75, 2, 1, 1]]


def test_a_slice_is_a_part_of_the_fingerprint():
    """Python 3.14 keeps a slice among the constants."""
    first, again, other = (UserCode(defined(f"v.value = messages[{n}:].sum()")) for n in (1, 1, 2))
    assert first.fingerprint == again.fingerprint
    assert first.digest != other.digest


def test_a_shared_generator_is_found_through_a_variable():
    """Python 3.13 makes one instruction of a store and a load on one line."""
    function = defined("source = np.random; v.value = source.random()", "other = np; other.random.random()")
    only_second = defined("other = np; other.random.random()")
    for each in function, only_second:
        with pytest.raises(kg.CompileError, match="uses random"):
            kg.run(GRAPH, kg.program(each, compile=False))


def test_a_builtins_name_may_mean_something_else():
    function = defined("v.value = any(w for w in v.weights)", "v.vote_to_halt()")
    function.__globals__["any"] = sum
    assert kg.run(GRAPH, kg.program(function)).values.tolist() == [-0.5, 0.25, 0]
