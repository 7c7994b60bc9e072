"""`v.choice`, against `random.choices` given the same draws."""

import math
import random

import pytest

import kvgraph as kg

both_modes = pytest.mark.parametrize("compiled", [True, False], ids=["compiled", "interpreted"])
WEIGHTS = [0.0, 0.1, 3.0, 0.0, 1.5, 0.0]
FAULTS = {
    (): "as many weights",
    (1.0, -1.0): "negative",
    (1.0, math.nan): "NaN",
    (0.0, 0.0): "all zero",
    (1.0, math.inf): "infinite",
}


def draw(v, messages):
    v.value = [v.random() for _ in range(5)]
    v.vote_to_halt()


def choose(v, messages, weights, count):
    v.value[0] = v.choice(v.neighbors[:count], weights)
    v.value[1] = v.choice(v.neighbors)
    v.value[2] = v.choice(range(10, 0, -3))
    v.value[3] = v.choice((7, 8), weights=(1, 0.5))
    v.value[4] = v.random()
    v.vote_to_halt()


def expected(items, weights, number):
    generator = random.Random()
    generator.random = lambda: number
    return generator.choices(items, weights)[0]


@both_modes
def test_each_choice_is_one_draw(compiled):
    graph = kg.Graph.from_edges([source for source in range(50) for _ in range(6)], list(range(6)) * 50)
    program = kg.program(choose, value=("float64", 5), compile=compiled)
    draws = kg.run(graph, kg.program(draw, value=("float64", 5), compile=False), seed=3).values.tolist()
    found = kg.run(graph, program, params={"weights": WEIGHTS, "count": 6}, seed=3).values.tolist()
    choices = (range(6), WEIGHTS), (range(6), None), ([10, 7, 4, 1], None), ([7, 8], [1, 0.5])
    for row, numbers in zip(found, draws, strict=True):
        assert row == [*(expected(*each, x) for each, x in zip(choices, numbers, strict=False)), numbers[4]]
    for weights, fault in FAULTS.items():
        with pytest.raises(kg.ProgramError, match=fault):
            kg.run(graph, program, params={"weights": list(weights), "count": 2})
    with pytest.raises(kg.ProgramError, match="no items"):
        kg.run(graph, program, params={"weights": [], "count": 0})


@both_modes
def test_a_dict_is_refused(compiled):
    def by_key(v, messages):
        v.value = v.choice({v.index: 5.0})

    with pytest.raises(kg.CompileError if compiled else kg.ProgramError, match=r"write list\(x\)"):
        kg.run(kg.Graph.from_edges([0], [1]), kg.program(by_key), compile=compiled)
