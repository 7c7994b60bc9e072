"""Everyday Python compiles and gives Python's result, or is refused with its line and a way to write it.

The programs are made from text, so they have no source file, as at a prompt.
"""

import bisect
import collections
import heapq
import itertools
import math
import operator
import os
import re
import statistics
import types

import numpy as np
import pytest

import kvgraph as kg

both_modes = pytest.mark.parametrize("compiled", [True, False], ids=["compiled", "interpreted"])
INTEGERS = [3, 1, 4, 1, 5, 9, 2, 6, 5, 3] * 2
FLOATS = (np.random.default_rng(0).random(20) * 10.0 ** np.arange(-8, 12)).tolist()
PAIR = kg.Graph.from_edges([0], [1])


class Point:
    pass


def negated(x):
    return -x


def squares(items):
    return sum(x * x for x in items)


def least(items, key=None):
    return min(items, key=key)


def each_of(items):
    for item in items:  # noqa: UP028 - compiled code has no `yield from`
        yield item


def counter(calls=0):
    def tick():
        nonlocal calls
        calls += 1
        return calls

    return tick


def factorial(n):
    return 1 if n < 2 else n * factorial(n - 1)


SCOPE = {each.__name__: each for each in (bisect, collections, heapq, itertools, math, operator, statistics)}
SCOPE |= {each.__name__: each for each in (Point, negated, squares, least, factorial, collections.Counter)}
SCOPE |= {"np": np, "TABLE": {1: 2}, "NAMES": ["a"], "NO_KEY": None, "tick": counter()}
SCOPE["each_of"] = each_of
SCOPE["package"] = types.ModuleType("package")
SCOPE["package"].module = types.ModuleType("package.module")
SCOPE["package"].module.dot = negated
SCOPE["NARROW"] = np.array([3, 4], np.int32)


def defined(header, lines):
    scope = dict(SCOPE)
    exec("\n    ".join([f"def function({header}):", *lines]), scope)
    return scope["function"]


def lines_of(case, ending):
    *steps, last = case.split("; ")
    return [*steps, ending.format(last)]


def program_of(cases, compiled):
    """The parameter `case` picks one, which is some lines and then an expression."""
    lines = ["v.vote_to_halt()"]
    for number, case in enumerate(cases):
        lines += [
            f"if case == {number}:",
            *(f"    {each}" for each in lines_of(case, "v.value = {}; return")),
        ]
    return kg.program(defined("v, messages, case, ints, floats", lines), compile=compiled)


def outcome(program, case=0):
    return kg.run(PAIR, program, params={"case": case, "ints": INTEGERS, "floats": FLOATS}).values[0]


VOTES = "votes = {}; for m in ints: votes[m] = votes.get(m, 0) + 1; "
CASES = [
    "sum(x for x in floats)",
    "sum((x * m for x in floats if x > 1 for m in ints if m != 1), start=0.5)",
    "sum(m for m in ints if m > 9) + squares(ints) + sum(m > 2 for m in ints)",
    "sum(2**60 + m for m in ints[:3]) % 1000",
    "k = ints[0]; max((m for m in ints if m > 3 * k), default=0.5 if k > 1 else math.inf)",
    "min(m - x for m, x in zip(ints, floats))",
    "any(1 / (m - 9) < 0 for m in ints) + 2 * all(1 / (m - 9) > 0 for m in ints)",
    "any(m for m in ints[:0]) + 2 * all(m for m in ints[:0]) + 4 * any(ints) + 8 * all([0, 1])",
    "sum(max(a * b for b in ints if b <= a) for a in (m + 1 for m in ints))",
    "[sum(a for a in range(b)) for b in ints][2]",
    "t = 0; for k in range(3): t += sum(m * k + t for m in ints); t",
    "hit = 0; any((hit := m) > 4 for m in ints) + hit",
    "next((m for m in ints if m > 9), -1) + next(m for m in ints if m > 5)",
    "len(list(m for m in ints if m > 2)) + 100 * len([n for n in ints if n > 1 if n < 9])",
    VOTES + "max(votes, key=votes.get) + 10 * min(votes, key=votes.get) + 100 * sum(votes.values())",
    VOTES + "max(votes, key=lambda m: (votes[m], -m)) + 10 * max(votes.items(), key=lambda p: p[1])[0]",
    "min(ints[0], ints[2], key=negated) + 10 * max(ints[:0], key=abs, default=7) + max(ints, key=None)",
    "c = ints[0]; def bump(): nonlocal c;c += 10;return 1; c + bump() + 100 * (bump() + c)",
    "c = ints[0]; c + sum((c := c + m) for m in ints) + c + [(c := m) for m in ints][2]",
    "n = ints[0]; n + (n := len(ints)) * n",
    "t = 0; for k in ints: f = lambda x, k=k: x * k;k += 1;t += f(2); t",
    "least(ints) + max(ints, key=NO_KEY)",
    "a = list(NARROW); a.append(2**40); a[0] = 2**41; a[0] + a[-1]",
    "package.module.dot(ints[0])",
    "sum(floats)",
    "sum(floats[::-1], 1) - sum((x for x in floats[::-1]), 3) + sum(ints, 0.1) - sum((m for m in ints), 0.7)",
    "for r in ints[:0]: pass; len([r for r in ints[:0]]) + len([r for r in ints])",
    "r = 0.5; a = [r for r in ints]; r + a[0]",
    "r = ints; r = [r + 1 for r in r if r > 1]; r[0] + [[r for r in range(r)][-1] + r for r in r][0]",
    "g = ints[0]; [sum(g * p for p in ints) for g in floats][0] + sum(g for p in ints)",
    "len([r for r in ints if any(p > r for p in ints) if all(p for p in ints)])",
    "[r if r > 3 else -r for r in ints][0] + (any(m > 8 for m in ints) and not all(m > 8 for m in ints))",
    "[" + " + ".join(["r * ints[0]"] * 30) + " for r in ints][1]",
    "any(m > 8 for m in (" + " + ".join(["ints[0]"] * 50) + ", 1))",
    VOTES + "for i, m in zip(range(1), votes): votes[m + 10] = 1; len(votes)",
]
#: These take long to compile, so they run when KVGRAPH_FUZZ is set.
SLOW_CASES = [
    "sum(i * m for i, m in enumerate(sorted(range(20), key=lambda i: ints[i], reverse=True)))",
    "a = list(range(20)); a.sort(key=lambda i: ints[i]); sum(i * m for i, m in enumerate(a))",
    VOTES + "sorted(votes, key=votes.get)[1]",
    "w = {}; for m, x in zip(ints, floats): w[m] = w.get(m, 0) + x; w[max(w, key=w.get)]",
    "len(set(ints) - {1}) + len(set(m % 2 for m in ints) & {1, 2}) + len({m: 1 for m in ints})",
    "len(f'{ints[0]} of ' + ','.join(str(m) for m in ints))",
    "heap = [(4, 0)]; heapq.heappush(heap, (ints[0], 1)); heapq.heappop(heap)[1]",
    "s = set(ints); (ints[0] + 0.5 in s) + 2 * (ints[0] + 0.0 in s) + 4 * all(s) + 8 * sum(s) + sorted(s)[1]",
    "(2**32 + ints[0] in set(NARROW)) + 2 * len(set(NARROW) - {ints[0]})",
    "np.array([[p * q for p in range(3)] for q in range(4)]).sum()",
]
RAISING = {
    "min(m for m in ints if m > 9)": "ValueError",
    "all(1 / (m - 9) < 0 for m in ints)": "ZeroDivisionError",
    VOTES + "for m in votes: votes[m + 10] = 1; 0": "RuntimeError",
    VOTES + "for i, m in enumerate(votes): votes[m + 10] = 1; 0": "RuntimeError",
    VOTES + "for i, (x, m) in enumerate(zip(floats, votes.keys())): votes[m + 10] = 1; 0": "RuntimeError",
    "for s in ints[:0]: pass; [s for s in ints][0] + s": "UnboundLocalError",
    "def last(x):;  if x > 3: y = x;  return y; sum(last(m) for m in ints[2:])": "UnboundLocalError",
}


@pytest.mark.long
@both_modes
def test_it_gives_pythons_result(compiled):
    cases = CASES + SLOW_CASES * bool(os.environ.get("KVGRAPH_FUZZ") or not compiled)
    program = program_of([*cases, *RAISING], compiled)
    for number, case in enumerate(cases):
        expected = defined("ints, floats", lines_of(case, "return {}"))(INTEGERS, FLOATS)
        assert outcome(program, number) == expected, case
    for number, error in enumerate(RAISING.values(), len(cases)):
        with pytest.raises(kg.ProgramError, match=error):
            outcome(program, number)


@pytest.mark.long
@both_modes
def test_reductions_go_from_first_to_last_and_any_stops_drawing(compiled):
    rows = (np.random.default_rng(1).random((20, 9)) * 1000).astype(np.float32)

    @kg.program(value=("float64", (5, 9)), message=("float32", 9), compile=compiled)
    def reduce(v, messages):
        for row in rows[: 20 * (v.superstep == 0 and v.index == 0)]:
            v.send(1, row)
        v.value[0] = messages.mean(axis=0)
        if messages:
            v.value[1], v.value[2] = np.sum(messages, axis=-1)[:9], messages.max(0)
            v.value[3, 0] = any(v.random() < 2 for _ in messages) + v.random()
            v.value[4, 0] = messages[:, :1].sum(axis=0)[0]
        v.vote_to_halt()

    def second_draw(v, messages):
        v.random()
        v.value = v.random()

    lonely, found = kg.run(PAIR, reduce).values
    assert np.isnan(lonely[0]).all()
    assert np.array_equal(found[0], sum(rows) / np.float32(20))
    assert np.array_equal(found[1], sum(rows.T)[:9])
    assert found[2].tolist() == [max(column) for column in rows.T.tolist()]
    assert found[4, 0] == sum(rows)[0]
    with pytest.warns(kg.KvgraphWarning, match="superstep"):
        draws = kg.run(PAIR, kg.program(second_draw, compile=False), max_supersteps=2).values
    assert found[3, 0] == 1 + draws[1]


def test_combiners_and_edge_functions_take_generators_too():
    def send(e):
        e.send_to_target(sum(k * e.source_index for k in range(4)))

    def merge(a, b):
        return max(x % 10 for x in (a, b))

    graph = kg.Graph.from_edges([1, 2, 3], [0, 0, 0])
    assert kg.aggregate_messages(graph, send, merge, message="int64").to_dict()[0] == 8


REFUSED = {
    "Counter(ints)[1]": "votes.get(m, 0) + 1",
    "len(collections.defaultdict(int))": "votes.get(m, 0) + 1",
    "len(collections.deque())": "use a list",
    "statistics.mean(floats)": "np.mean",
    "len(list(itertools.combinations(ints, 2)))": "write the loops out",
    "bisect.bisect(ints, 2)": "np.searchsorted",
    "max(ints, key=operator.itemgetter(1))": "write a lambda",
    "math.isclose(floats[0], 1)": "abs(a - b)",
    "len(tuple(m for m in ints))": "square brackets",
    "sum(map(negated, {1: 2}))": "list(the_dict)",
    "sum(reversed(ints))": "x[::-1]",
    "max(ints.tolist())": "write list(x)",
    "ints.append(1)": "np.append",
    "Point()": "namedtuple",
    "class Local: pass; 0": "namedtuple",
    "TABLE[1]": "NumPy array or a tuple",
    "len(NAMES)": "NumPy array or a tuple",
    "missing": "the name missing is not defined",
    "len({m for m in ints})": "set(... for ...)",
    "max(set(ints), key=abs)": "sorted(the_set)",
    "for m in set(ints): v.value = m; 0": "sorted(the_set)",
    "for i, m in enumerate(s := set(ints)): s.add(m + 10); 0": "sorted(the_set)",
    "for i, m in zip(ints, s := set(ints)): s.add(m + 10); 0": "sorted(the_set)",
    "list(set(ints))[0]": "sorted(the_set)",
    "sum(set(floats))": "sorted(the_set)",
    "set(ints).pop()": "sorted(the_set)",
    "a = [1];a += [0.5]; a[1]": "start it with floats",
    "(lambda *x: x)(1)": "write its arguments out",
    "len(f'{floats[0]}')": "cannot turn a float into text",
    "len(f'{floats[0]:.2f}')": "cannot format text",
    "len('%d' % case)": "cannot format text",
    "lazy = (m for m in ints); sum(lazy)": "square brackets",
    "len(list(map(lambda m: m + case, ints)))": "list comprehension",
    "sum(floats for m in ints)": "np.zeros(n)",
    "floats.std(axis=0)": "loop over the columns",
    "np.zeros(2, dtype=int)[0]": "np.int64",
    "ints[floats[0]]": "write int(x)",
    "case + 'a'": "no + for an integer and a string",
    "(1 if case else (1, 2)) == case + 1": "make them one type",
    "empty = []; len(empty)": "store an item",
    "first, *rest = ints; first": "x[0], x[1:]",
    "a, b = case; a": "unpack an integer",
    "with open('x') as file: pass; 0": "before the run",
    "def inner(n): return inner(n); inner(1)": "write it as a loop",
    "negated(1, 2)": "too many",
    "v.send(0)": "missing",
}
JARGON = re.compile(r"Numba|Literal|unicode|array\(\w+, \dd|\$|reflected|opcode|Tuple|Function\(")


@pytest.mark.long
@pytest.mark.parametrize("case", REFUSED)
def test_what_cannot_compile_gets_its_line_and_a_way(case):
    with pytest.raises(kg.CompileError) as caught:
        outcome(program_of([case], True))
    headline, place = str(caught.value).splitlines()[:2]
    assert REFUSED[case] in headline and not JARGON.search(headline)
    assert place.endswith("line 4")


def test_a_variable_with_two_types_is_named():
    with pytest.raises(kg.CompileError, match=r"best must keep one type, .* an integer and an array"):
        outcome(program_of(["best = 0; for m in ints: best = ints; best"], True))


def test_a_generator_function_over_a_dict_is_refused():
    with pytest.raises(kg.CompileError, match=r"(?s)list\(the_dict\).*for item in items"):
        outcome(program_of(["sum(each_of({1: 2}))"], True))


def test_a_helper_that_calls_itself_is_refused():
    with pytest.raises(kg.CompileError, match=r"(?s)write it as a loop.*n \* factorial"):
        outcome(program_of(["factorial(case)"], True))


def test_a_helper_cannot_keep_state_in_its_closure():
    with pytest.raises(kg.CompileError, match=r"(?s)cannot change the outer variable calls.*def tick"):
        outcome(program_of(["tick() + tick()"], True))
