"""Centralities, searches, similar pairs and walks give one machine's bits on several workers."""

from functools import partial
from random import Random

import numpy as np
import pytest

import kvgraph as kg
from tests.algorithms.test_reachable import TIMES, check_a_random_case
from tests.cluster.rig import assert_same, assert_same_graph

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def links(small_partitions):
    random = np.random.default_rng(4)
    sources, targets = ([f"v{end}" for end in ends] for ends in random.integers(0, 100, (2, 300)))
    with small_partitions(5, 5):
        return kg.Graph.from_edges(sources, targets, random.random(300))


def test_results_and_their_rows(rig, links):
    for call in (
        partial(kg.betweenness, samples=9),
        partial(kg.betweenness, samples=2, weighted=True),
        kg.harmonic,
        partial(kg.hits, iterations=2),
        partial(kg.eigenvector, iterations=3),
        partial(kg.similar, top=2),
        partial(kg.random_walks, length=4, walks=2, weighted=True),
        partial(kg.random_walks, length=4, walks=2, weighted=True, p=0.5, q=2),
        partial(kg.random_walks, length=4, q=0.5, sources=["v1", "v99"]),
        partial(kg.similar, top=2, measure="adamic_adar"),
        partial(kg.similar, measure="adamic_adar", pairs=kg.reverse(links).edges().read_all()),
        partial(kg.degrees, weighted=True),
    ):
        expected, found = call(links), call(links, cluster=rig.use(2))
        assert_same(found, expected)
        assert not expected.emitted or found.emitted.to_arrow().equals(expected.emitted.to_arrow())


def test_searches_of_a_deep_graph(rig, small_partitions):
    with small_partitions(5, 5):
        ring = kg.Graph.from_edges(range(700), np.roll(range(700), 1), directed=False)
    for call in kg.harmonic, partial(kg.harmonic, approximate=True):
        assert_same(call(ring, cluster=rig.use(2)), call(ring))


def test_searches_by_pages(rig):
    ends = np.random.default_rng(1).choice(2_000_000, 300, replace=False)
    graph = kg.Graph.from_edges(ends[:-1], ends[1:], np.ones(299), vertices=np.arange(2_000_000))
    scores = kg.betweenness(graph, weighted=True, memory="8MB", cluster=rig.use(2)).values
    assert scores[ends].tolist() == [place * (299 - place) for place in range(300)]
    assert np.count_nonzero(scores) == 298


def test_a_large_chain_is_searched_in_arrays(rig):
    weights = np.random.default_rng(1).random(70_000)
    found = kg.sssp(kg.Graph.from_edges(range(70_000), range(1, 70_001), weights), 0, cluster=rig.use(2))
    assert found.values.tolist() == [0, *weights.cumsum()]
    assert found.stats.supersteps < 20


def test_numbers_paths_and_graphs(rig, links):
    for call in (
        kg.diameter,
        partial(kg.diameter, directed=False),
        kg.assortativity,
        partial(kg.shortest_path, source="v1", target="v99"),
    ):
        assert call(links) == call(links, cluster=rig.use(2)) is not None
    for hops in (1, 3):
        assert_same_graph(
            kg.neighborhood(links, "v1", hops, cluster=rig.use(2)), kg.neighborhood(links, "v1", hops)
        )


def test_local_questions(rig, links):
    for call in (
        partial(kg.sample_neighbors, ids=["v1", "v99"], fanouts=[2, 2]),
        partial(kg.local_pagerank, seeds=["v1", "v99"], tolerance=1e-3, weighted=True),
    ):
        assert call(links).equals(call(links, cluster=rig.use(2)))
    inwards = partial(kg.neighborhood, links, "v1", 3, direction="in", max_degree=4)
    assert_same_graph(inwards(cluster=rig.use(2)), inwards())


def test_earliest_arrivals_equal_the_model(rig, small_partitions):
    for seed, kind in enumerate([*TIMES] * 2):
        check_a_random_case(Random(seed), kind, small_partitions, cluster=rig.use(2))
