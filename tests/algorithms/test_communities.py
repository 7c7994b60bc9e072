from collections import Counter

import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kvgraph as kg
from tests.algorithms.samples import graph_of, run_options, samples
from tests.sweeps import examples


def votes(edges, directed, labels, weighted=False):
    """How often each vertex with an edge sees each label, or with what weight, in tenths."""
    seen = {}
    for source, target, *weight in edges:
        vote = round(10 * weight[0]) if weighted else 1
        seen.setdefault(source, Counter())[labels[target]] += vote
        if directed or source != target:
            seen.setdefault(target, Counter())[labels[source]] += vote
    return seen


def assert_settled(result, edges, directed, weighted=False):
    labels = result.to_dict()
    seen = votes(edges, directed, labels, weighted)
    assert result.converged
    assert [v for v, counts in seen.items() if counts[labels[v]] < max(counts.values())] == []
    assert [v for v in labels if v not in seen and labels[v] != v] == []


@settings(max_examples=examples(50))
@given(samples(), st.integers(0, 4), st.sampled_from([3, 1 << 17]), run_options)
@pytest.mark.long
def test_rounds_follow_ldbc(small_partitions, sample, iterations, max_hashed, options):
    labels = {vertex: vertex for vertex in sample.ids}
    for _ in range(iterations):
        seen = votes(sample.edges, sample.directed, labels)
        labels |= {vertex: max(sorted(counts), key=counts.get) for vertex, counts in seen.items()}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("kvgraph.algorithms.communities._MAX_HASHED", max_hashed)
        result = kg.communities(sample.graph(small_partitions), iterations=iterations, **options)
    assert result.to_dict() == labels


@settings(max_examples=examples(40))
@given(samples(most=60), run_options)
def test_every_vertex_settles_on_a_commonest_label(small_partitions, sample, options):
    graph = sample.graph(lambda: small_partitions(4, 3))
    assert_settled(kg.communities(graph, **options), sample.edges, sample.directed)


@pytest.mark.long
@settings(max_examples=examples(30))
@given(samples(most=60), st.sampled_from([3, 1 << 17]), run_options)
def test_every_vertex_settles_on_a_heaviest_label(small_partitions, sample, max_hashed, options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("kvgraph.algorithms.communities._MAX_HASHED", max_hashed)
        result = kg.communities(sample.graph(lambda: small_partitions(4, 3)), weighted=True, **options)
    assert_settled(result, sample.edges, sample.directed, weighted=True)


def test_one_heavy_edge_outvotes_two_light_ones():
    graph = graph_of("m>a:1 m>a:1 m>z:2.5")
    assert [kg.communities(graph, iterations=1, weighted=w).to_dict()["m"] for w in (False, True)] == [
        "a",
        "z",
    ]


@pytest.mark.long
@pytest.mark.parametrize(("edges", "message"), [("a>b", "has none"), ("a>b:-1", "from 'a' to 'b'")])
def test_weights_that_cannot_vote_are_an_error(edges, message):
    with pytest.raises(kg.InputError, match=message):
        kg.communities(graph_of(edges), weighted=True)


def test_one_edge_settles_but_swaps_under_ldbc():
    graph = graph_of("u-v", directed=False)
    assert len(set(kg.communities(graph).values)) == 1
    rounds = ["".join(kg.communities(graph, iterations=count).values) for count in range(4)]
    assert rounds == ["uv", "vu", "uv", "vu"]


@pytest.mark.parametrize(
    "network",
    [
        nx.complete_bipartite_graph(60, 60),
        nx.star_graph(500),
        nx.cycle_graph(2000),
        nx.complete_graph(100),
        nx.convert_node_labels_to_integers(nx.grid_2d_graph(40, 40)),
        nx.gnm_random_graph(2000, 6000, seed=1),
    ],
    ids=["bipartite", "star", "even ring", "clique", "grid", "random"],
)
def test_graphs_that_oscillate_or_tie_settle(network):
    graph = kg.Graph.from_edge_tuples(network.edges, directed=False)
    assert_settled(kg.communities(graph, max_supersteps=600), network.edges, directed=False)


def test_planted_communities_are_found():
    network = nx.planted_partition_graph(8, 40, 0.6, 0.003, seed=2)
    labels = kg.communities(kg.Graph.from_edge_tuples(network.edges, directed=False)).values
    assert (labels.reshape(8, 40) == labels[::40, None]).all()
    assert len(np.unique(labels)) == 8


@pytest.mark.parametrize("iterations", [-1, 1.5, "2"])
def test_iterations_must_be_a_count(iterations):
    with pytest.raises(kg.InputError, match="iterations"):
        kg.communities(graph_of("a>b"), iterations=iterations)
