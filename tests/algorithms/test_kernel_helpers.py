"""The tally and the walk over a block's vertices, against a dict and the lists that a graph was made of."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kvgraph as kg
from kvgraph.toolkit import tally as tally_module
from tests.sweeps import examples

ANY_KEY = st.integers(-3, 3) | st.integers(-(2**63), 2**63 - 1)
WEIGHT = st.floats(-1e6, 1e6)


@kg.kernel
def add_all(tally, keys, weights):
    kg.clear_tally(tally, len(keys))
    return [kg.tally_add(tally, keys[item], weights[item]) for item in range(len(keys))]


@kg.kernel
def look_up(tally, key):
    return kg.tally_place(tally, key), kg.tally_sum(tally, key)


@kg.kernel
def enter(tally, key):
    return kg.tally_enter(tally, key)


def assert_sums_like_a_dict(tally, pairs, absent):
    expected = {}
    for key, weight in pairs:
        expected[key] = expected.get(key, 0.0) + weight
    order = list(expected)
    keys = np.array([key for key, _ in pairs], np.int64)
    weights = np.array([weight for _, weight in pairs], np.float64)
    assert add_all(tally, keys, weights) == [order.index(key) for key, _ in pairs]
    size = kg.tally_size(tally)
    assert list(zip(tally.keys[:size], tally.sums[:size], strict=True)) == list(expected.items())
    for place, key in enumerate(order):
        assert look_up(tally, key) == (place, expected[key])
    if absent not in expected:
        assert look_up(tally, absent) == (size, 0.0)


@settings(max_examples=examples(50))
@given(st.lists(st.lists(st.tuples(ANY_KEY, WEIGHT), max_size=40), min_size=1, max_size=4), ANY_KEY)
def test_a_tally_sums_one_list_after_another(lists, absent):
    tally = kg.new_tally(max(map(len, lists)))
    for pairs in lists:
        assert_sums_like_a_dict(tally, pairs, absent)


def test_a_tally_outlasts_its_tickets():
    tally = kg.new_tally(3)
    assert_sums_like_a_dict(tally, [(5, 1.0), (6, 1.0), (7, 1.0)], 8)
    tally.state[tally_module._FIRST_TICKET] = 2**32 - 12
    for first in range(8):
        assert_sums_like_a_dict(tally, [(first + 2, 1.0), (first + 1, 2.0), (first, 4.0)], first + 3)


def test_a_full_tally_with_collisions_finds_every_key():
    keys = np.random.default_rng(0).integers(-(2**63), 2**63 - 1, 4096)
    tally = kg.new_tally(len(keys))
    assert add_all(tally, keys, np.ones(len(keys))) == list(range(4096))
    assert [look_up(tally, key) for key in keys.tolist()] == [(place, 1.0) for place in range(4096)]
    assert look_up(tally, 0) == (4096, 0.0)


@pytest.mark.parametrize("num_vertices", [1, 50, 1024, 10**6])
def test_an_index_tally_numbers_the_indexes_of_any_graph(num_vertices):
    indexes = [num_vertices - 1, *np.random.default_rng(0).integers(0, num_vertices, 63).tolist()]
    tally = kg.new_index_tally(len(indexes), num_vertices)
    order = list(dict.fromkeys(indexes))
    assert [enter(tally, index) for index in indexes] == [order.index(index) for index in indexes]
    assert_sums_like_a_dict(tally, [(index, 1.0) for index in indexes[:2]], 0)


@kg.kernel
def walk(block):
    return [
        (vertex, block.items[edge], kg.has_earlier_edges(block, vertex), kg.has_later_edges(block, vertex))
        for vertex in kg.vertices_in(block)
        for edge in kg.edges_in(block, vertex)
    ]


@settings(max_examples=examples(25))
@given(st.lists(st.integers(0, 11), min_size=1, max_size=8).filter(any))
def test_the_blocks_give_each_edge_once_with_its_source(small_partitions, degrees):
    sources = np.arange(len(degrees)).repeat(degrees)
    with small_partitions(3, 2):
        graph = kg.Graph.from_edges(sources, sources, np.arange(len(sources), dtype=float))

    def rows(edges):
        return [walk(block) for block in kg.edge_blocks(edges, "weight")]

    with kg.Job(graph) as job:
        (blocks,) = job.collect(rows, graph)
    indexes = graph.ids.searchsorted(sources).tolist()
    expected = []
    start = 0
    for block in blocks:
        stop = start + len(block)
        for position in range(start, stop):
            index = indexes[position]
            expected.append((index, position, index in indexes[:start], index in indexes[stop:]))
        start = stop
    assert start == len(sources)
    assert [row for block in blocks for row in block] == expected
