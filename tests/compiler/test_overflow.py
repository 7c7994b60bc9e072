"""Signed 64-bit arithmetic gives Python's result or an error. Only uint64 wraps around."""

import itertools
import math

import numpy as np
import pytest

import kvgraph as kg

both_modes = pytest.mark.parametrize("compiled", [True, False], ids=["compiled", "interpreted"])
LEAST = -(2**63)
MOST = 2**63 - 1
#: The largest integer whose square fits.
ROOT = 3_037_000_499
PAIR = kg.Graph.from_edges([10], [11])
OVERFLOW = "OverflowError: an integer result does not fit in int64"


def program_of(cases, compiled):
    """The parameter `case` picks some lines. They see the integers `a` and `b`, and `x`, a vector of both."""
    lines = ["def program(v, messages, case, a, b):", "    v.vote_to_halt()", "    x = v.value"]
    for number, case in enumerate(cases):
        *steps, last = case.split("; ")
        lines += [f"    if case == {number}:", *(f"        {step}" for step in steps)]
        lines += [f"        v.value[0] = {last}", "        return"]
    scope = {"math": math, "np": np}
    exec("\n".join(lines), scope)
    return kg.program(scope["program"], value=("int64", 2), compile=compiled)


def outcome(program, case, a, b):
    return kg.run(PAIR, program, params={"case": case, "a": a, "b": b}, initial=(a, b)).values.tolist()[0][0]


SUMS = [(MOST, 0), (MOST, 1), (LEAST, -1), (LEAST, MOST), (-1, MOST), (-2, MOST), (0, LEAST), (LEAST, 1)]
PRODUCTS = [(ROOT, ROOT), (ROOT + 1, ROOT + 1), (LEAST, -1), (-(2**32), 2**31), (2**32, 2**32), (MOST, -1)]
SHIFTS = [(1, 62), (1, 63), (-1, 63), (-2, 63), (3, 62), (4, 62), (0, 63)]
POWERS = [(2, 62), (2, 63), (-2, 63), (2, 64), (3, 39), (3, 40), (ROOT, 2), (MOST, 1), (-1, 2**62 + 1)]
ENDS = [(LEAST, 0), (LEAST + 1, 0), (MOST, 0)]
#: Python's exact result, the operands to try, and ways to write it with numbers and with arrays.
OPERATIONS = [
    (
        lambda a, b: a + b,
        SUMS,
        ["a + b", "a += b; a", "sum((a, b))", "sum(x)", "sum(n for n in x)", "sum(x[1:], a)"],
        ["(x[:1] + b)[0]", "x[:1] += x[1:]; x[0]", "x.sum()", "x.sum(axis=0)"],
    ),
    (lambda a, b: a + 1, ENDS, ["sum((a, 1))", "sum((0, 1), a)", "sum((a, 0), start=1)"], []),
    (lambda a, b: a - b, SUMS, ["a - b", "a -= b; a"], ["(a - x[1:])[0]", "x[:1] -= b; x[0]"]),
    (
        lambda a, b: a * b,
        PRODUCTS,
        ["a * b", "a *= b; a"],
        ["(x[:1].reshape(1, 1) * x[1:])[0, 0]", "x[:1] *= b; x[0]", "x[:1] @ x[1:]", "x.prod()"],
    ),
    (lambda a, b: a // b, PRODUCTS, ["a // b", "a //= b; a", "divmod(a, b)[0]"], ["(x[:1] // b)[0]"]),
    (lambda a, b: a << b, SHIFTS, ["a << b", "a <<= b; a"], ["(x[:1] << b)[0]"]),
    (lambda a, b: a << b, [(0, 200), (1, 64), (-1, 200)], ["a << b"], []),
    (lambda a, b: a << 62, SHIFTS, ["a << 62"], []),
    (lambda a, b: a**b, POWERS, ["a**b", "a **= b; a", "pow(a, b)"], ["(x[:1] ** b)[0]"]),
    (lambda a, b: -a, ENDS, ["-a"], ["(-x)[0]"]),
    (lambda a, b: abs(a), ENDS, ["abs(a)", "math.gcd(a, b)"], ["np.abs(x)[0]"]),
    (lambda a, b: round(a, -1), [(MOST, 0), (MOST - 3, 0), (LEAST, 0)], ["round(a, -1)"], []),
]
#: NumPy's functions that take long to compile.
LIBRARY = [
    (lambda a, b: a + b, SUMS, [], ["x.cumsum()[1]", "np.nansum(x)", "np.sum(x, dtype=np.int64)"]),
    (lambda a, b: a - b, SUMS, [], ["np.diff(x[::-1])[0]", "np.subtract(x[:1], b)[0]"]),
    (lambda a, b: a * b, PRODUCTS, [], ["np.outer(x[:1], x[1:])[0, 0]", "np.cumprod(x)[1]"]),
    (lambda a, b: a * a, PRODUCTS, [], ["np.square(x[:1])[0]"]),
    (math.lcm, PRODUCTS, [], ["np.lcm(x[:1], b)[0]"]),
    (lambda a, b: a, [(2**62, 2**62)], [], ["int(np.median(x))", "int(np.average(x))", "int(x.mean())"]),
]


@pytest.mark.long
@both_modes
@pytest.mark.parametrize(
    "operations", [OPERATIONS, pytest.param(LIBRARY, marks=pytest.mark.long)], ids=["operators", "library"]
)
def test_a_result_is_exact_if_it_fits_and_else_an_error(operations, compiled):
    cases = [case for _, _, numbers, arrays in operations for case in (*numbers, *arrays)]
    program = program_of(cases, compiled)
    for exact, pairs, numbers, arrays in operations:
        for case, (a, b) in itertools.product([*numbers, *arrays], pairs):
            if LEAST <= exact(a, b) <= MOST:
                assert outcome(program, cases.index(case), a, b) == exact(a, b), (case, a, b)
                continue
            # Interpreted, a number grows as Python's does, and it is the store that refuses it.
            with pytest.raises(kg.ProgramError, match=OVERFLOW if compiled or case in arrays else None):
                outcome(program, cases.index(case), a, b)
                pytest.fail(f"{case} has a result for {a} and {b}")


def test_a_range_whose_ends_are_too_far_apart_is_an_error():
    program = program_of(["len([n for n in range(a, b, 2**62)])"], True)
    assert outcome(program, 0, 0, MOST) == 2
    assert outcome(program, 0, MOST, 0) == 0
    for ends in (-1, MOST), (MOST, LEAST):
        with pytest.raises(kg.ProgramError, match=OVERFLOW):
            outcome(program, 0, *ends)


def test_an_overflow_on_the_way_to_a_float_is_not_lost():
    def scale(v, messages):
        v.value = v.id * 4_000_000_000 * 4_000_000_000 / 2
        v.vote_to_halt()

    assert kg.run(PAIR, kg.program(scale, compile=False)).values.tolist() == [8e19, 8.8e19]
    with pytest.raises(kg.ProgramError, match=f"(?s)vertex 10 .*{OVERFLOW}.*v.value = v.id"):
        kg.run(PAIR, kg.program(scale))


@kg.kernel
def wrapping_product(a, b):
    return a * b


@pytest.mark.filterwarnings("error")
@both_modes
def test_hashes_wrap_in_unsigned_types_and_in_kernels(compiled):
    odd = 0x9E3779B97F4A7C15

    def mix(v, messages):
        v.value[0] = np.uint64(v.id) * np.uint64(odd)
        v.value[1] = np.uint32(2**32 - v.id) * np.uint32(2**32 - 3)
        v.value[2] = wrapping_product(v.id, 2**62 + 1) & (2**63 - 1)
        v.value[3:] = v.value[:1] * v.value[:1] ** 3
        v.vote_to_halt()

    found = kg.run(PAIR, kg.program(mix, value=("uint64", 4), compile=compiled)).values.tolist()[0]
    assert found == [10 * odd % 2**64, 30, 10 * (2**62 + 1) % 2**63, (10 * odd) ** 4 % 2**64]


@pytest.mark.parametrize("message", ["int64", ("int64", 2)], ids=["number", "vector"])
def test_a_combiner_that_overflows_is_an_error(message):
    def add(a, b):
        return a + b

    messages = np.full(2, 2**62, message)
    refused = pytest.raises((OverflowError, kg.ProgramError), match="does not fit in int64")
    with kg.open_store(message=message, combiner=add) as store, refused:
        store.add(0, [7, 7], messages)
        list(store.read(0))
