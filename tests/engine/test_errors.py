"""A mistake in a program is reported at the user's line, in words, and harms nothing."""

import json
import math
import re
import signal
import threading

import pytest

import kvgraph as kg

both_modes = pytest.mark.parametrize("compiled", [True, False], ids=["compiled", "interpreted"])


@pytest.fixture(scope="module")
def graph(small_partitions):
    with small_partitions():
        return kg.Graph.from_edges(range(100, 110), range(101, 111))


def share(total, count):
    return total / count


def blunder(v, messages, mistake):
    if v.superstep == 0:
        v.send_to_neighbors(0.0)
    elif v.id == 105:
        if mistake == 0:
            v.send(v.id, 1.0)
        elif mistake == 1:
            v.send(-1, 1.0)
        elif mistake == 2:
            v.send(v.neighbors[1], 1.0)
        elif mistake == 3:
            v.send(0, messages[10**9])
        elif mistake == 4:
            v.send(0, share(1.0, messages[0]))
        elif mistake == 5:
            v.send(0, messages[0] / messages[0])
        elif mistake == 6:
            v.value = math.inf
        elif mistake == 7:
            v.value = 2**40
        elif mistake == 8:
            v.value = 0.5
        elif mistake == 9:
            raise ValueError("on purpose")
    if v.superstep:
        v.vote_to_halt()


MISTAKES = [
    ("IndexError: cannot send to 105", "v.send(v.id, 1.0)"),
    ("IndexError: cannot send to -1", "v.send(-1, 1.0)"),
    ("IndexError: index 1 is out of bounds", "v.send(v.neighbors[1], 1.0)"),
    ("IndexError: index 1000000000 is out of bounds", "v.send(0, messages[10**9])"),
    ("ZeroDivisionError", "return total / count"),
    ("ZeroDivisionError", "v.send(0, messages[0] / messages[0])"),
    ("int32", "v.value = math.inf"),
    ("int32", "v.value = 2**40"),
    ("int32", "v.value = 0.5"),
    ("ValueError: on purpose", 'raise ValueError("on purpose")'),
]


@both_modes
@pytest.mark.parametrize("mistake", range(len(MISTAKES)))
def test_an_exception_names_the_vertex_the_superstep_and_the_line(graph, compiled, mistake):
    program, (reason, line) = kg.program(blunder, value="int32", compile=compiled), MISTAKES[mistake]
    with pytest.raises(
        kg.ProgramError, match=f"^blunder failed at vertex 105 in superstep 1: .*{reason}"
    ) as caught:
        kg.run(graph, program, params={"mistake": mistake})
    assert re.search(rf'File "{__file__}", line \d+\n    {re.escape(line)}$', str(caught.value))
    assert kg.run(graph, program, params={"mistake": -1}).values.tolist() == [0] * 11


def misspelt(v, messages):
    v.send_to_neighbours(1.0)


def generator(v, messages):
    v.value = len(tuple(m for m in messages))


def library(v, messages):
    v.value = len(json.dumps(1))


def wrong_type(v, messages):
    v.send(0, "text")


def own_field(v, messages):
    v.colour = 1


def overwriting(v, messages):
    v.neighbors[0] = 10**6


def in_a_helper(v, messages):
    v.value = share(1.0, "two")


def catching(v, messages):
    try:
        v.send(0, 1.0)
    except Exception:
        v.value = 1.0


@pytest.mark.parametrize(
    ("function", "reason", "line"),
    [
        (misspelt, "a vertex has no member 'send_to_neighbours'", "v.send_to_neighbours(1.0)"),
        (generator, "put it in square brackets", "v.value = len(tuple(m for m in messages))"),
        (library, "cannot use json.dumps", "v.value = len(json.dumps(1))"),
        (wrong_type, "does not fit the declared type, float64", 'v.send(0, "text")'),
        (own_field, "a vertex keeps its state in v.value", "v.colour = 1"),
        (overwriting, "read-only", "v.neighbors[0] = 10**6"),
        (in_a_helper, "no / for a float and a string", "return total / count"),
        (catching, "cannot catch an exception", "except Exception:"),
    ],
)
def test_what_cannot_be_compiled_is_pointed_at(graph, function, reason, line):
    with pytest.raises(kg.CompileError) as caught:
        kg.run(graph, kg.program(function), max_supersteps=1)
    headline, place, quoted, advice = str(caught.value).splitlines()
    assert headline.startswith(f"cannot compile {function.__name__}: ") and reason in headline
    assert __file__ in place and quoted.strip() == line and "compile=False" in advice


def test_a_text_id_is_for_interpreted_code():
    def length(v, messages):
        v.value = len(v.id)
        v.vote_to_halt()

    graph = kg.Graph.from_edge_tuples([("a", "bc")])
    with pytest.raises(kg.CompileError, match=r"cannot read a text id. Use v.index, .*graph.index_of"):
        kg.run(graph, kg.program(length))
    assert kg.run(graph, kg.program(length, compile=False)).to_dict() == {"a": 1, "bc": 2}


def test_an_object_that_cannot_be_stored_is_refused_at_the_send(graph):
    @kg.program(message=object, compile=False)
    def post(v, messages):
        v.send(0, [{"key": range(3)}])

    with pytest.raises(kg.ProgramError, match=r"(?s)vertex 100 .* of type range.*v.send\(0, \["):
        kg.run(graph, post, max_supersteps=1)


def refuse(*_):
    raise KeyError("no")


@pytest.mark.parametrize(
    ("arguments", "culprit"),
    [
        ({"master": refuse}, "the master failed in superstep 0"),
        ({"combiner": refuse}, "the combiner failed in superstep 1"),
        ({"aggregators": {"all": refuse}}, "vertex 101 in superstep 0"),
        ({"aggregators": {}}, "no aggregator 'all'"),
    ],
)
def test_the_users_other_functions_are_blamed_too(graph, arguments, culprit):
    def talk(v, messages):
        v.send(0, 1.0)
        v.aggregate("all", 1.0)

    program = kg.program(talk, compile=False, **({"aggregators": {"all": "sum"}} | arguments))
    with pytest.raises(kg.ProgramError, match=culprit):
        kg.run(graph, program, max_supersteps=2)


def test_a_partitions_program_cannot_send_out_of_range(graph):
    @kg.program(per_partition=True)
    def stray(part):
        part.send([part.num_vertices], [1.0])

    with pytest.raises(kg.ProgramError, match=r"(?s)a target must be an integer from 0 to 10.*part.send"):
        kg.run(graph, stray, max_supersteps=1)


def test_ctrl_c_stops_a_compiled_superstep_in_the_middle():
    """Each vertex takes some milliseconds, and the first partition alone would take minutes."""

    @kg.program
    def grind(v, messages, rounds):
        for _ in range(rounds):
            v.value = math.sin(v.value + 1.0)
        v.vote_to_halt()

    graph = kg.Graph.from_edges(range(0, 8000, 2), range(1, 8000, 2))
    kg.run(graph, grind, params={"rounds": 1})
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    timer = threading.Timer(0.3, signal.pthread_kill, (threading.get_ident(), signal.SIGINT))
    try:
        with pytest.raises(KeyboardInterrupt):
            timer.start()
            kg.run(graph, grind, params={"rounds": 3_000_000})
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, previous)
    assert kg.run(graph, grind, params={"rounds": 1}).values[-1] == math.sin(1.0)
