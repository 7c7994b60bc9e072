"""Weighted broadcasts by each route, and the waves that a small budget chooses."""

import numpy as np
import pytest

import kvgraph as kg
from kvgraph.engine.delivery.plan import Plan, Route
from tests.engine.routes import following


def weigh(v, messages, way):
    for message in messages:
        v.value = message
    if v.superstep < 2 and way == "add":
        v.send_both_ways(v.value, weighted="add")
    elif v.superstep < 2:
        v.send_to_in_neighbors(v.value, weighted="multiply")
    v.vote_to_halt()


@pytest.mark.long
@pytest.mark.parametrize("way", ["add", "multiply"])
@pytest.mark.parametrize("route", [Route.EDGES, Route.TABLES, Route.COPYING_WAVES, Route.SMALL_FRONTIER])
def test_weights_change_the_first_field_of_a_record(small_partitions, way, route):
    """Around a ring, a vertex ends with the value from two edges on."""
    random, kind = np.random.default_rng(0), np.dtype([("pair", "float32", 2), ("tag", "int16")])
    first, weights = np.zeros(30, kind), random.uniform(-3, 3, 30)
    first["pair"], first["tag"] = random.random((30, 2)), np.arange(30)
    expected, operation = first, np.add if way == "add" else np.multiply
    for _ in range(2):
        expected = np.roll(expected, -1)
        expected["pair"] = operation(expected["pair"], weights[:, None])
    with small_partitions():
        ring = kg.Graph.from_edges(np.arange(30), (np.arange(30) + 1) % 30, weights=weights)
    with following(Plan(route, width=3)) as routes:
        result = kg.run(ring, kg.program(weigh, value=kind, message=kind), params={"way": way}, initial=first)
    assert routes[route] >= 2
    assert result.values.tobytes() == expected.tobytes()


def test_a_graph_with_other_weights_does_not_get_the_first_ones(small_partitions):
    with small_partitions():
        graph = kg.Graph.from_edges([0, 0, 1, 2], [1, 2, 0, 0], weights=[1.0, 3.0, 1.0, 1.0])
    first = kg.pagerank(graph, weighted=True).values
    flipped = kg.pagerank(kg.map_edges(graph, {"weight": lambda e: 4 - e.weight}), weighted=True).values
    assert first[1] < first[2] and np.allclose(flipped, first[[0, 2, 1]])


def scale(v, messages):
    v.send_to_neighbors(1, weighted="multiply")


@pytest.mark.parametrize(("compiled", "error"), [(True, kg.CompileError), (False, kg.ProgramError)])
def test_only_floats_take_weights(compiled, error):
    with pytest.raises(error, match=r"a weighted message is a float, .* not int64"):
        kg.run(kg.Graph.from_edges([1], [2]), kg.program(scale, message="int64", compile=compiled))


def pass_on(part):
    for local, _, messages in part.messages():
        part.values[local] = messages
    if part.superstep < 2:
        part.send_to_neighbors(np.arange(part.size), part.values)
    else:
        part.vote_to_halt()


@pytest.mark.long
def test_copies_that_outgrow_the_budget_are_not_spilled(small_partitions):
    """The messages take 0.8 MB, and their copies 12 MB."""
    random, count = np.random.default_rng(0), 32_768
    sources, targets = np.arange(count).repeat(16), random.integers(0, count, 16 * count)
    expected = first = random.integers(0, 1000, (count, 3))
    for _ in range(2):
        sent, expected = expected[sources], np.zeros_like(first)
        np.add.at(expected, targets, sent)
    with small_partitions(8, 17):
        graph = kg.Graph.from_edges(sources, targets)
    program = kg.program(
        pass_on, value=("int64", 3), message=("int64", 3), combiner="sum", per_partition=True
    )
    result = kg.run(graph, program, initial=first, memory="8MB", threads=2)
    assert np.array_equal(result.values, expected)
    assert result.stats.steps[2]["spilled_bytes"] == 0
