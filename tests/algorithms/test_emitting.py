"""The algorithms whose answers are emitted rows."""

import itertools
import math
from collections import Counter
from unittest import mock

import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kvgraph as kg
from kvgraph.algorithms import walks
from kvgraph.algorithms.similar import best
from kvgraph.arrays.cutting import BLOCK_BYTES
from kvgraph.graph.columns import VertexColumn
from tests.algorithms.samples import Sample, graph_of, run_options, samples
from tests.sweeps import examples

SCORES = {
    "jaccard": lambda a, b: len(a & b) / len(a | b),
    "cosine": lambda a, b: math.sqrt(len(a & b) ** 2 / (len(a) * len(b))),
    "overlap": lambda a, b: len(a & b) / min(len(a), len(b)),
    "common": lambda a, b: len(a & b),
}


def rows_of(result):
    return [tuple(row.values()) for row in result.emitted.to_arrow().to_pylist()]


@settings(max_examples=examples(50))
@given(
    samples(most=70),
    run_options,
    st.sampled_from([1, 2, 5, None]),
    st.sampled_from(list(SCORES)),
    st.integers(0, 3),
)
@pytest.mark.long
def test_similar_pairs_are_those_of_comparing_all_sets(small_partitions, sample, options, top, measure, hubs):
    spokes = [(v, hub, 1.0) for n, hub in enumerate(sample.ids[:hubs]) for v in sample.ids[n * 5 :]]
    sample = Sample(sample.ids, sample.edges + spokes, sample.directed)
    sets = {vertex: set(neighbors) - {vertex} for vertex, neighbors in sorted(sample.network().adj.items())}
    expected = []
    for vertex, own in sets.items():
        scored = [(-SCORES[measure](own, sets[v]), v) for v in sets if v != vertex and own & sets[v]]
        expected += [(vertex, other, -score) for score, other in sorted(scored)[:top]]
    options = {} if options.get("memory") else options
    with mock.patch.object(best, "_LEAST_TURN", 1), small_partitions(4, 4):
        graph = kg.Graph.from_edge_tuples(sample.edges, sample.directed, vertices=sample.ids)
        result = kg.similar(graph, top, measure, **options)
    assert rows_of(result) == expected
    assert Counter(result.to_dict()) == Counter(row[0] for row in expected)


def test_equal_cosines_tie():
    sets = {-1: range(3), -2: [0], -3: range(9), -4: [1]}  # 1 / sqrt(3 * 1) is 3 / sqrt(3 * 9)
    graph = kg.Graph.from_edge_tuples([(vertex, item) for vertex in sets for item in sets[vertex]])
    assert rows_of(kg.similar(graph, 3, "cosine"))[-3:] == [(-1, v, math.sqrt(1 / 3)) for v in (-4, -3, -2)]


def test_all_common_neighbours_are_networkxs_projection():
    network = nx.bipartite.random_graph(20, 15, 0.2, seed=1)
    projected = nx.bipartite.weighted_projected_graph(network, range(20)).to_directed()
    pairs = kg.similar(kg.Graph.from_edge_tuples(list(network.edges)), None, "common").emitted
    edges = kg.read(pairs, weight="score").edges().read_all().to_pylist()
    assert sorted(tuple(edge.values()) for edge in edges) == sorted(projected.edges(data="weight"))


def test_a_hub_costs_no_more_than_its_edges_and_lesser_ones_go_in_waves():
    star = kg.Graph.from_edges(np.arange(1, 50_001), np.zeros(50_000, int))
    result = kg.similar(star, 2)
    assert (result.stats["messages"], rows_of(result)[-2:]) == (0, [(50_000, 1, 1.0), (50_000, 2, 1.0)])
    members = np.arange(24_000)
    result = kg.similar(kg.Graph.from_edges(members, -1 - members // 400), 1)
    assert max(step["messages"] / step["supersteps"] for step in result.stats["steps"]) * 400 < 2_200_000
    assert [row[1] for row in rows_of(result)] == [v - v % 400 + (v % 400 == 0) for v in members]


def test_pairs_that_no_disk_holds_are_refused_at_once():
    star = kg.Graph.from_edges(np.arange(1, 2_000_001), np.zeros(2_000_000, int))
    with pytest.raises(kg.StorageError, match="similar pairs"):
        kg.similar(star, None)


@settings(max_examples=examples(25))
@given(samples(), run_options, st.integers(1, 6), st.integers(1, 3), st.booleans())
def test_walks_follow_edges_from_every_vertex(small_partitions, sample, options, length, count, weighted):
    graph, network = sample.graph(small_partitions), sample.network()
    steps = {(a, b) for a, b, weight in network.to_directed().edges(data="weight") if weight or not weighted}
    result = kg.random_walks(graph, length, count, weighted=weighted)
    found = [walk for (walk,) in rows_of(result)]
    assert [walk[0] for walk in found] == sorted(sample.ids * count)
    assert {step for walk in found for step in itertools.pairwise(walk)} <= steps
    assert all(len(walk) == length or walk[-1] not in dict(steps) for walk in found)
    assert Counter(result.to_dict()) == Counter(itertools.chain(*found))
    with mock.patch.object(walks, "_PLACES_AT_ONCE", 10):
        again = kg.random_walks(graph, length, count, weighted=weighted, **options)
    assert rows_of(again) == rows_of(result)


def test_the_walks_among_a_few_long_ids_are_never_in_memory_together():
    ids = [*map(str, range(2000)), *(letter * 50_000 for letter in "wxyz")]
    sizes, arrow = [], VertexColumn.arrow

    def measured(*args):
        sizes.append((items := arrow(*args)).nbytes)
        return items

    with mock.patch.object(VertexColumn, "arrow", measured):
        result = kg.random_walks(kg.Graph.from_edges(ids, ids), 80)
    assert len(result.emitted) == len(ids) and max(sizes) < 2 * BLOCK_BYTES < sum(sizes)
    with pytest.raises(kg.BudgetError, match="longest list of ids"):
        kg.random_walks(kg.Graph.from_edges(ids[-1:], ids[-1:]), 200, memory="32MB")


@pytest.mark.parametrize(("weighted", "shares"), [(False, [0.25, 0.25, 0.5]), (True, [0, 0.1, 0.9])])
def test_a_step_takes_each_edge_by_its_chance(weighted, shares):
    graph = graph_of("a>b:0 a>c:1 a>d:4 a>d:5")
    first, other = (kg.random_walks(graph, 2, 20_000, seed, weighted=weighted).values for seed in (0, 1))
    assert first[1:] / 20_000 - 1 == pytest.approx(shares, abs=0.012)
    assert first.tolist() != other.tolist()
