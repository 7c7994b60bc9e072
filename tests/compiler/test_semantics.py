"""A program gives Python's result or an error, also where Numba or NumPy would give another."""

import math
import random
import subprocess
import sys
import textwrap

import numpy as np
import pytest
from numpy.random import rand

import kvgraph as kg
from kvgraph.compiler.usercode import UserCode

both_modes = pytest.mark.parametrize("compiled", [True, False], ids=["compiled", "interpreted"])
BIG = 2**60 + 1
TABLE = [1, 2]


@pytest.fixture(scope="module")
def graph():
    """Index 0 has one edge, and index 1 none."""
    return kg.Graph.from_edges([10], [11], [0.5])


def halt(master):
    if master.superstep == master.params.get("last", 0):
        master.halt()


def run(graph, function, compiled, value="float64", initial=None, params=None, **declared):
    program = kg.program(function, value=value, compile=compiled, master=halt, **declared)
    return kg.run(graph, program, initial=initial, params=params).values


def branches(cases, ending="v.value = {}"):
    """One program for many cases, which are lines that end in an expression. The parameter `case` picks."""
    lines = ["def program(v, messages, case):", "    one = v.num_vertices - 1"]
    for number, (*steps, last) in enumerate(case.split("; ") for case in cases):
        lines += [
            f"    if case == {number}:",
            *(f"        {s}" for s in (*steps, ending.format(last), "return")),
        ]
    scope = {"math": math, "np": np, "BIG": BIG, "ALL": 2**64 - 1}
    exec("\n".join(lines), scope)
    return scope["program"]


def in_python(case):
    *steps, last = case.split("; ")
    scope = {"math": math, "np": np, "BIG": BIG, "ALL": 2**64 - 1, "one": 1}
    exec("\n".join(steps), scope)
    return eval(last, scope)


FLOATS = [
    "2 ** -one",
    "(one + 1) ** -1",
    "(BIG + 128 * one) / (3 * one + 2**53)",
    "round(2.675 * one, 2)",
    "float(BIG * one > 2.0**60) + 2 * (BIG * one == 2.0**60) + 4 * ((ALL - one) > -one)",
    "a = np.full(2, 0.1, np.float32); (a * 0.1)[0]",
    "np.float32(0.1) * one * 0.3",
    "best = 10**18; best = min(best, 0.5 * one); best * 1e300",
]
INTEGERS = [
    "(one - 1) << 70 * one >> 70 * one",
    "-BIG * one >> 64 * one",
    "math.floor(BIG * one) + round(BIG * one) % 2",
    "(ALL - one) // (8 * one) - one",
    "((BIG * one) & ALL) + 1",
    "(BIG * one & ALL) & ~(ALL - one)",
    "((BIG * one, 0) > (2.0**60, 1)) + 2 * (BIG * one in (2.0**60, 0.5))",
    "np.minimum(BIG * one & ALL, BIG + one)",
    "round(1250 * one, -2)",
    "(one > 0) + (one > 0)",
    "max(BIG * one & ALL, -one)",
    "a = np.full(2, BIG, np.uint64); (a + one)[0]",
    "a = np.arange(4); a += a[::-1]; a[3]",
    "a = np.arange(4); a[1:] = a[:-1]; a[3]",
]


@both_modes
@pytest.mark.parametrize(("cases", "value"), [(FLOATS, "float64"), (INTEGERS, "int64")], ids=["float", "int"])
def test_arithmetic_gives_pythons_result(graph, compiled, cases, value):
    program = branches(cases)
    found = {
        case: run(graph, program, compiled, value, params={"case": n})[0] for n, case in enumerate(cases)
    }
    assert found == {case: in_python(case) for case in cases}


RAISING = [
    "one << -one",
    "int(math.inf * one)",
    "math.floor(math.nan * one)",
    "math.sqrt(-one) > 0",
    "math.log(one - 1) > 0",
    "(0.0 * one) ** -1 > 0",
    "np.int8(300 * one)",
    "(np.arange(2) ** -one)[0]",
    "len(np.arange(3)[np.arange(2) < one])",
    "a = np.zeros(3); a += np.ones(one + 1); 0",
    "2.0**63 * one",
]


@both_modes
def test_what_raises_in_python_raises(graph, compiled):
    program = branches(RAISING)
    for number in range(len(RAISING)):
        with pytest.raises(kg.ProgramError):
            run(graph, program, compiled, "int64", params={"case": number})


#: Python has an answer for each, and compiled code gives this reason for having none.
REFUSED_INTEGERS = {
    "best = math.inf; best = min(best, one + BIG); best": "would lose digits",
    "best = min(math.inf, 10**9 + 7 * one); best * best % 1000": "would lose digits",
    "x = BIG * one if one else 0.5; x": "would lose digits",
    "items = [0.5]; items.append(BIG * one); items[1]": "would lose digits",
    "items = [0]; items[0] = 0.5 * one; items[0] * 2": "cannot take a float",
    "min(np.full(one, BIG), default=math.inf)": "would lose digits",
    "pair = (min(one, math.inf), 0); pair[0] + BIG": "may have lost digits",
    "3 ** (one - 2) * 3": "negative power",
    "((one & ALL) - (2 * one & ALL)) // 2": "negative number came of a uint64",
}
#: The same with numbers that compiled code can hold.
EXACT_INTEGERS = [
    "best = math.inf; best = min(best, one + 2**52); best",
    "best = min(math.inf, 10**7 + 7 * one); best * best % 1000",
    "x = 2**52 * one if one else 0.5; x",
    "items = [0.5]; items.append(2**52 * one); items[1]",
    "min(np.full(one, 2**52), default=math.inf)",
    "pair = (min(one, math.inf), 0); pair[0] + 2**52",
    "3 ** (3 * one - 2) * 3",
    "((5 * one & ALL) - (2 * one & ALL)) // 2",
]


@both_modes
def test_an_integer_is_exact_or_an_error(graph, compiled):
    cases = [*REFUSED_INTEGERS, *EXACT_INTEGERS]
    program = branches(cases)
    for number, case in enumerate(cases):
        if compiled and case in REFUSED_INTEGERS:
            with pytest.raises(kg.ProgramError, match=REFUSED_INTEGERS[case]):
                run(graph, program, compiled, "int64", params={"case": number})
        else:
            found = run(graph, program, compiled, "int64", params={"case": number}).tolist()[0]
            assert found == in_python(case), case


@both_modes
def test_uint64_messages_stay_exact(graph, compiled):
    def masks(v, messages, last=1):
        v.send(v.index, (BIG, 2**63 + 6, 0))
        seen = 0
        for m in messages:
            seen |= m[1]
            v.value = (m[0] + 1, m[1] & ~v.value[1], seen)

    kind = ("uint64", 3)
    found = run(graph, masks, compiled, kind, np.full((2, 3), 2**63 + 2, np.uint64), message=kind)
    assert found[0].tolist() == [BIG + 1, 4, 2**63 + 6]


@both_modes
def test_the_mean_of_no_weights_is_nan(graph, compiled):
    def mean(v, messages):
        v.value = v.weights.mean()

    assert np.array_equal(run(graph, mean, compiled), [0.5, math.nan], equal_nan=True)


@both_modes
def test_an_assignment_reads_all_before_it_writes(graph, compiled):
    def reverse(v, messages):
        v.value = v.value[::-1]

    def advance(v, messages):
        v.value = (v.value.cur + 1, v.value.cur)

    assert run(graph, reverse, compiled, ("int64", 4), (1, 2, 3, 4))[0].tolist() == [4, 3, 2, 1]
    found = run(graph, advance, compiled, [("cur", "int64", 2), ("old", "int64", 2)], ((1, 2), (0, 0)))[0]
    assert (found["cur"].tolist(), found["old"].tolist()) == ([2, 3], [1, 2])


def bumped(array):
    array[0] += 100
    return array


@both_modes
def test_an_array_operation_is_done_before_a_later_call(graph, compiled):
    def add(v, messages):
        v.value = v.value * 2.0 + bumped(v.value)

    assert run(graph, add, compiled, ("float32", 2), (1, 1))[0].tolist() == [103, 3]


@both_modes
def test_float32_arithmetic_rounds_at_each_step(graph, compiled):
    def mix(v, messages):
        v.value = (v.value * 0.1 + 3) / v.num_vertices - 0.7 * v.value

    x = np.random.default_rng(0).random((2, 16), np.float32)
    assert np.array_equal(run(graph, mix, compiled, ("float32", 16), x), (x * 0.1 + 3) / 2 - 0.7 * x)


def reversing(first, second):
    second += 10
    first += second
    return first[::-1]


@pytest.mark.long
@both_modes
def test_a_merge_may_change_and_return_its_arguments(compiled):
    def tell(v, messages, last=1):
        if v.superstep == 0:
            v.send_to_neighbors((v.index, 2, 3))
            v.aggregate("all", (v.index, 2, 3))
        for message in messages:
            v.value = message if v.index == 2 else message + v.aggregated("all")

    kind, square = ("int64", 3), kg.Graph.from_edges([0, 0, 1, 1], [2, 3, 2, 3])
    merges = {"combiner": reversing, "aggregators": {"all": kg.Aggregator(reversing, kind)}}
    found = run(square, tell, compiled, kind, message=kind, **merges)
    # The aggregator goes (0, 2, 3), (16, 14, 11), (24, 26, 28), (41, 38, 37).
    assert found[2:].tolist() == [[16, 14, 11], [57, 52, 48]]


@both_modes
def test_a_field_may_have_the_name_of_numpys_attribute(graph, compiled):
    seen = []

    def fill(v, messages):
        v.value.size = 50
        v.value.shape = v.value.size
        v.value.max = v.value.shape
        v.aggregate("all", v.value)

    def larger(a, b):
        return (a.size + b.size, a.shape, b.max)

    def master(m):
        seen.append(m.aggregated("all").size)
        m.halt()

    kind = [("size", "int64"), ("shape", "int32"), ("max", "float64")]
    aggregators = {"all": kg.Aggregator(larger, kind)}
    program = kg.program(fill, value=kind, aggregators=aggregators, master=master, compile=compiled)
    assert kg.run(graph, program).values.tolist() == [(50, 50, 50)] * 2
    assert seen == [100]


@both_modes
def test_an_unbound_variable_is_an_error(graph, compiled):
    def last_neighbor(v, messages):
        for neighbor in v.neighbors:
            last = neighbor
        v.value = last

    with pytest.raises(kg.ProgramError, match=r"(?s)vertex 11 .*UnboundLocalError.*'last'.*v.value = last"):
        run(graph, last_neighbor, compiled)


STORES = [
    "v.value[0] = 0.7",
    "v.value[0] = 2**40 + 5",
    "v.value[:] = 0.7",
    "v.value[:1] = np.full(1, 2**40)",
    "view = v.value[::-1]; view[0] = 0.7",
    "v.value += 2**31 - 1",
    "v.value = v.value * v.value",
]


@pytest.mark.long
@both_modes
def test_a_store_into_a_vector_refuses_to_change_an_integer(graph, compiled):
    program = branches(STORES, "{}")
    for number in range(len(STORES)):
        with pytest.raises(kg.ProgramError, match="int32"):
            run(graph, program, compiled, ("int32", 2), (2**20, 1), {"case": number})


def from_numpy(v, messages):
    v.value = np.random.random()


def from_the_library(v, messages):
    v.value = sum([random.gauss(0, 1) for _ in range(2)])


def by_name():
    return rand()


def from_a_helper(v, messages):
    v.value = by_name()


def from_a_new_generator(v, messages):
    v.value = np.random.default_rng().random()


@both_modes
@pytest.mark.parametrize("function", [from_numpy, from_the_library, from_a_helper, from_a_new_generator])
def test_random_numbers_that_no_seed_fixes_are_refused(graph, compiled, function):
    with pytest.raises(kg.CompileError, match=r"(?s)test_semantics.py.*v\.random\(\)"):
        run(graph, function, compiled)


def test_a_generator_with_a_seed_is_allowed(graph):
    def seeded(v, messages):
        v.value = np.random.default_rng(v.index).random()

    assert run(graph, seeded, False).tolist() == [np.random.default_rng(n).random() for n in range(2)]


def evens(count):
    for number in range(count):
        yield 2 * number


def everyday(v, messages, limit=None):
    votes = {}
    seen, pairs, best = set(), [], None
    for place, number in enumerate(evens(5)):
        if number % 3 not in votes:
            votes[number % 3] = 0
        votes[number % 3] += 1
        seen.add(number % 4)
        pairs.append((-number, place))
        if best is None or number > best:
            best = number
    pairs.sort(key=lambda pair: 2 ** -pair[1])
    grid = np.zeros((2, 2), np.int32)
    grid[0], grid[1, :] = (1, 2), v.index
    grid += 1
    squares = np.array([number * number for number in range(4)])
    squares[squares > 3] = 1
    name = "v" + str(v.index)
    v.value = (
        votes[0],
        len(seen),
        min(*pairs[0]),
        best + 1,
        grid.sum(),
        squares.sum(),
        len(name),
        limit is None,
    )


@pytest.mark.long
@both_modes
def test_everyday_python_is_left_as_it_is(graph, compiled):
    assert run(graph, everyday, compiled, ("int64", 8))[0].tolist() == [2, 2, -8, 9, 7, 3, 2, 1]


LIBRARY = ["np.median({})", "{}.std()", "np.linalg.norm({})", "np.percentile({}, 30)", "np.unique({})[1]"]
LIBRARY += ["np.concatenate([{0}, {0}]).argmax()", "np.diff({})[0]", "np.average({})", "{}.clip(2, 3).max()"]


def test_numpys_functions_take_an_interpreted_vector(graph):
    program, plain = branches([case.format("v.value") for case in LIBRARY], "v.value[0] = {}"), (4, 1, 2.5)
    for number, case in enumerate(LIBRARY):
        found = run(graph, program, False, ("float64", 3), plain, {"case": number})[0, 0]
        assert found == in_python(case.format(f"np.array({plain})")), case


def inverted(v, messages):
    v.value = ~(v.index > 0)


def repeated(v, messages):
    v.value = len(TABLE * 2)


@pytest.mark.parametrize(("function", "advice"), [(inverted, "write `not`"), (repeated, "use a tuple")])
def test_what_has_two_readings_does_not_compile(graph, function, advice):
    with pytest.raises(kg.CompileError, match=advice):
        run(graph, function, True)


def test_an_edge_function_follows_python_too(graph):
    def shrink(e):
        e.send_to_target(2 ** -(e.source_index + 1))

    assert kg.aggregate_messages(graph, shrink, "sum").to_dict()[11] == 0.5


def test_a_store_used_alone_checks_a_combiners_fields():
    script = """
        import sys
        import kvgraph as kg

        def add(a, b):
            a.count = a.count + b.count
            return a

        with kg.open_store(message=[("count", "int32")], combiner=add) as store:
            store.add(0, [0, 0], [(2_000_000_000,), (2_000_000_000,)])
            assert "kvgraph.engine.runners.compiled" not in sys.modules
            print(list(store.read(0)))
    """
    done = subprocess.run([sys.executable, "-c", textwrap.dedent(script)], capture_output=True, text=True)
    assert "does not fit in int32" in done.stderr, done.stdout + done.stderr


def after_five(v, messages):
    v.value = v.attribute("seen") > 5


def before_five(v, messages):
    v.value = 5 * v.num_vertices >= v.attribute("seen")


@both_modes
@pytest.mark.parametrize("function", [after_five, before_five])
def test_a_time_compared_with_an_integer_is_named(graph, compiled, function):
    timed = kg.map_vertices(graph, {"seen": np.full(2, np.datetime64("2024-01-31", "ns"))})
    with pytest.raises(kg.KvgraphError, match="a time cannot be compared with an integer"):
        run(timed, function, compiled)


def asserting(v, messages):
    assert v.index + 1 == 1 + v.index
    v.value = 1
    v.vote_to_halt()


def test_an_assert_that_pytest_has_rewritten_draws_no_numbers(graph):
    """Through pytest's own functions it would reach Hypothesis, which uses `random`."""
    assert UserCode(asserting).functions == [asserting]
    assert kg.run(graph, kg.program(asserting), compile=False).values.tolist() == [1, 1]
    with pytest.raises(kg.CompileError, match="pytest has rewritten this assert"):
        kg.run(graph, kg.program(asserting))
