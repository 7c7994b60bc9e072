"""Walks with node2vec's biases, and from given sources."""

import itertools
import math
from collections import Counter
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kvgraph as kg
from kvgraph.algorithms import walks
from tests.algorithms.samples import graph_of, run_options, samples
from tests.sweeps import examples

#: It has loops, parallel edges, edges both ways, weights of 0, a leaf (5) and, if directed, a dead end (6).
TANGLE = [
    *((0, 1, 1.0), (1, 0, 2.0), (1, 0, 0.5), (0, 2, 3.0), (1, 2, 1.0), (2, 0, 1.0), (2, 2, 2.0), (2, 3, 1.0)),
    *((3, 1, 0.0), (3, 2, 1.5), (1, 4, 1.0), (1, 4, 4.0), (4, 3, 1.0), (4, 0, 0.2), (0, 5, 1.0), (5, 0, 1.0)),
    (3, 6, 1.0),
]
BIASES = [(0.5, 2), (2, 0.5), (4, 0.25), (0.25, 4), (0.25, 1), (3, 3), (0.01, 100), (100, 0.01), (0.01, 0.01)]


def walks_of(result):
    return result.emitted.to_arrow()["walk"].to_pylist()


def chances(edges, path, p, q):
    """The paper's rule: the chance of each next vertex, after a path."""
    masses = Counter()
    for source, target, weight in edges:
        if source == path[-1] and weight:
            if len(path) == 1:
                masses[target] += weight
            elif target == path[-2]:
                masses[target] += weight / p
            elif any(edge[:2] == (path[-2], target) for edge in edges):
                masses[target] += weight
            else:
                masses[target] += weight / q
    return {target: mass / masses.total() for target, mass in masses.items()}


def chances_of_walks(edges, path, length, p, q):
    steps = chances(edges, path, p, q) if len(path) < length else {}
    if not steps:
        return {path: 1.0}
    return {
        walk: chance * rest
        for target, chance in steps.items()
        for walk, rest in chances_of_walks(edges, (*path, target), length, p, q).items()
    }


def assert_follows_the_rule(directed, weighted, p, q, count=20_000):
    graph = kg.Graph.from_edge_tuples(TANGLE, directed)
    edges = TANGLE + [(b, a, weight) for a, b, weight in TANGLE if a != b and not directed]
    edges = [(a, b, weight if weighted else 1) for a, b, weight in edges]
    found = Counter(map(tuple, walks_of(kg.random_walks(graph, 4, count, 7, weighted=weighted, p=p, q=q))))
    expected = {}
    for start in range(7):
        expected |= chances_of_walks(edges, (start,), 4, p, q)
    assert found.keys() <= expected.keys() and found.total() == 7 * count
    for walk, chance in expected.items():
        deviation = math.sqrt(count * chance * (1 - chance))
        assert abs(found[walk] - count * chance) <= 4.5 * deviation + 3, walk


@pytest.mark.parametrize(("directed", "p", "q"), [(False, 0.5, 2), (True, 4, 0.25)])
def test_frequencies_are_those_of_the_exact_rule(directed, p, q):
    assert_follows_the_rule(directed, False, p, q)


@pytest.mark.long
@pytest.mark.parametrize(("p", "q"), BIASES)
def test_frequencies_with_every_kind_of_bias_and_graph(p, q):
    for directed, weighted in itertools.product([False, True], repeat=2):
        assert_follows_the_rule(directed, weighted, p, q)


@pytest.mark.long
@settings(max_examples=examples(40))
@given(samples(), run_options, st.sampled_from([(1, 1), *BIASES]), st.booleans(), st.integers(1, 5))
def test_walks_from_sources_are_the_same_prepared_or_not(
    small_partitions, sample, options, biases, weighted, length
):
    graph = sample.graph(small_partitions)
    edges = sample.network().to_directed().edges(data="weight")
    steps = {(a, b) for a, b, weight in edges if weight or not weighted}
    sources = sample.ids[::3]
    arguments = {"weighted": weighted, "p": biases[0], "q": biases[1], "sources": sources + sources[:1]}
    with mock.patch.object(walks, "_are_few", lambda *_: False):
        result = kg.random_walks(graph, length, 2, **arguments)
    found = walks_of(result)
    assert [walk[0] for walk in found] == sorted(sources * 2)
    assert {step for walk in found for step in itertools.pairwise(walk)} <= steps
    assert all(len(walk) == length or walk[-1] not in dict(steps) for walk in found)
    assert Counter(result.to_dict()) == Counter(itertools.chain(*found))
    with mock.patch.multiple(walks, _are_few=lambda *_: True, _PLACES_AT_ONCE=10):
        assert walks_of(kg.random_walks(graph, length, 2, **arguments, **options)) == found


def test_walks_without_biases_are_those_of_earlier_versions():
    graph = kg.Graph.from_edge_tuples(TANGLE, directed=False)
    assert walks_of(kg.random_walks(graph, 6, seed=3, p=1, q=1))[:3] == [
        [0, 5, 0, 5, 0, 2],
        [1, 2, 3, 4, 1, 0],
        [2, 2, 3, 2, 0, 1],
    ]


@pytest.mark.long
def test_a_few_walks_do_not_prepare_the_graph():
    ring = kg.Graph.from_edges(np.arange(1000), np.roll(np.arange(1000), -1), np.ones(1000))
    with mock.patch.multiple(walks, with_ascending_targets=None, with_running_totals=None):
        result = kg.random_walks(ring, 3, weighted=True, q=2, sources=[998, 5])
    assert (walks_of(result), result.stats["messages"]) == ([[5, 6, 7], [998, 999, 0]], 4)


def test_a_hub_costs_a_step_no_more_than_a_few_messages():
    star = kg.Graph.from_edges(np.arange(1, 20_001), np.zeros(20_000, int), directed=False)
    result = kg.random_walks(star, 5, p=100, q=0.01)
    assert result.stats["messages"] <= 2 * 4 * 20_001
    assert result.values[0] == 2 * 20_000 + 3


def test_unknown_sources_are_refused_or_skipped():
    graph = graph_of("a>b b>c")
    with pytest.raises(kg.UnknownIdError, match="'x'"):
        kg.random_walks(graph, 3, sources=["b", "x"])
    with pytest.warns(kg.KvgraphWarning, match="skipped 1 unknown id"):
        assert walks_of(kg.random_walks(graph, 3, sources=["b", "x"], skip_unknown=True)) == [["b", "c"]]


@pytest.mark.parametrize("bias", [0, -1, 0.009, 101, math.inf, math.nan, "2"])
@pytest.mark.parametrize("name", "pq")
def test_a_bias_has_limits(name, bias):
    with pytest.raises(kg.InputError, match=f"{name} must be (from 0.01 to 100|a number)"):
        kg.random_walks(graph_of("a>b"), 3, **{name: bias})
