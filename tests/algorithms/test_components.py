"""components and scc."""

import math

import igraph
import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kvgraph as kg
from tests.algorithms.samples import graph_of, run_options, samples, smallest_of
from tests.sweeps import examples


@settings(max_examples=examples(80))
@given(samples(most=60), st.sampled_from([None, None, 0.5, 3]), run_options)
@pytest.mark.filterwarnings("ignore:no edge meets the threshold")
def test_components_match_networkx(small_partitions, sample, threshold, options):
    network = nx.Graph(edge[:2] for edge in sample.edges if threshold is None or edge[2] >= threshold)
    network.add_nodes_from(sample.ids)
    result = kg.components(sample.graph(small_partitions), threshold=threshold, **options)
    assert result.to_dict() == smallest_of(nx.connected_components(network))


@pytest.mark.long
@settings(max_examples=examples(30))
@given(samples(most=60), st.permutations([0, 0.3, 1, 2.5]), run_options)
@pytest.mark.filterwarnings("ignore:no edge meets the threshold")
def test_each_threshold_has_a_column(small_partitions, sample, thresholds, options):
    result = kg.components(sample.graph(small_partitions), threshold=thresholds[:3], **options)
    assert list(result.columns) == ["id", "value", *(f"value_{least}" for least in thresholds[:3])]
    assert result.to_dict() == result.to_dict(f"value_{thresholds[0]}")
    for least in thresholds[:3]:
        network = nx.Graph(edge[:2] for edge in sample.edges if edge[2] >= least)
        network.add_nodes_from(sample.ids)
        assert result.to_dict(f"value_{least}") == smallest_of(nx.connected_components(network))


@pytest.mark.long
@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("memory", [None, "900kB"])
def test_threads_lose_no_union_around_a_giant_component(directed, memory):
    random = np.random.default_rng(4)
    edges, weights = random.integers(0, 70_000, (2, 140_000)), random.random(140_000)
    edges[:, 0], weights[0] = 69_999, 1
    graph = kg.Graph.from_edges(*edges, weights, directed, vertices=range(70_000))
    result = kg.components(graph, threshold=[0, 0.5, 0.8], memory=memory, threads=4)
    assert (result.stats.messages == 0) == (memory is None)
    for least in (0, 0.5, 0.8):
        assert np.array_equal(
            result.to_numpy(f"value_{least}"), labels_by_igraph(edges[:, weights >= least], "weak")
        )


@pytest.mark.parametrize("cap", [1, 2])
def test_a_resumed_run_does_not_count_on_the_lost_union_find(tmp_path, cap):
    edges = np.random.default_rng(4).integers(0, 300, (2, 400))
    graph = kg.Graph.from_edges(*edges, directed=False, vertices=range(edges.max() + 1))
    with pytest.warns(kg.ConvergenceWarning):
        kg.components(graph, checkpoint=tmp_path, max_supersteps=cap)
    assert np.array_equal(kg.components(graph, checkpoint=tmp_path).values, labels_by_igraph(edges, "weak"))


@settings(max_examples=examples(60))
@given(samples(most=40), run_options)
def test_strong_components_match_networkx(small_partitions, sample, options):
    expected = smallest_of(nx.strongly_connected_components(sample.network().to_directed()))
    assert kg.scc(sample.graph(small_partitions), **options).to_dict() == expected


@pytest.mark.long
@settings(max_examples=examples(30))
@given(samples(directed=True, most=40), st.sampled_from([1, 1000]))
def test_shortening_chains_keeps_strong_components(small_partitions, sample, memory):
    expected = smallest_of(nx.strongly_connected_components(sample.network()))
    with pytest.MonkeyPatch.context() as patch, small_partitions():
        patch.setattr("kvgraph.algorithms.scc._PATIENCE", 1)
        patch.setattr("kvgraph.algorithms.scc._PATIENCE_IF_DEEP", 1)
        graph = sample.graph(lambda: small_partitions(4, 3))
        assert kg.scc(graph, memory=memory).to_dict() == expected


def test_direction_is_ignored():
    graph = kg.Graph.from_edge_tuples([(5, 1), (5, 2), (7, 2), (7, 9)])
    assert kg.components(graph).values.tolist() == [1] * 5


def test_an_edge_at_the_threshold_counts():
    graph = graph_of("p-q:0.97 q-r:0.6 r-s:0.9", directed=False)
    assert kg.components(graph, threshold=0.9).values.tolist() == ["p", "p", "r", "r"]


def test_isolated_vertices_and_loops_are_components():
    graph = kg.Graph.from_edges([1, 3], [2, 3], directed=False, vertices=[1, 2, 3, 4])
    assert kg.components(graph).values.tolist() == [1, 1, 3, 4]


@pytest.mark.parametrize("label", [kg.components, kg.scc, kg.communities])
@pytest.mark.parametrize("ids", [np.array([2**64 - 2, 2**64 - 1], np.uint64), np.array([-7, 9], np.int16)])
def test_labels_have_the_type_of_the_ids(label, ids):
    result = label(kg.Graph.from_edges(ids, ids))
    assert result.values.dtype == ids.dtype
    assert result.values.tolist() == ids.tolist()


@pytest.mark.parametrize(
    ("edges", "threshold", "message"),
    [
        ("a>b", 0.5, "has none"),
        ("a>b:nan", 0.5, "from 'a' to 'b'"),
        ("a>b:1", math.nan, "must be a number"),
        ("a>b:1", [0.5, "1"], "must be a number"),
        ("a>b:1", [], "empty list"),
    ],
)
def test_a_threshold_that_cannot_apply_is_an_error(edges, threshold, message):
    with pytest.raises(kg.InputError, match=message):
        kg.components(graph_of(edges), threshold=threshold)


def chain(shape, count):
    """Edges between positions along a chain."""
    path = np.stack([np.arange(count - 1), np.arange(1, count)])
    extra = {
        "path": path[:, :0],
        "ring": [[count - 1], [0]],
        "two-way path": path[::-1],
        "chain of cycles": [np.arange(2, count, 3), np.arange(2, count, 3) - 2],
        "comb": [np.arange(count).repeat(3), np.arange(count, 4 * count)],
    }
    return np.concatenate([path, extra[shape]], axis=1)


def labels_by_igraph(edges, mode):
    members = np.array(igraph.Graph(edges.T.tolist(), directed=True).connected_components(mode).membership)
    return np.unique(members, return_index=True)[1][members]


@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize("memory", [None, "100kB", 1])
def test_a_long_ring_takes_few_supersteps(shuffled, memory):
    ids = np.random.default_rng(0).permutation(30_000) if shuffled else np.arange(30_000)
    result = kg.components(kg.Graph.from_edges(*ids[chain("ring", 30_000)]), memory=memory, max_supersteps=60)
    assert result.converged
    assert not result.values.any()


@pytest.mark.long
@pytest.mark.parametrize("shape", ["path", "ring", "two-way path", "chain of cycles", "comb"])
@pytest.mark.parametrize("memory", [None, "20kB"])
def test_scc_does_not_walk_along_chains(shape, memory):
    edges = chain(shape, 3_000)
    edges = np.random.default_rng(0).permutation(edges.max() + 1)[edges] if shape != "path" else edges
    result = kg.scc(kg.Graph.from_edges(*edges), memory=memory, max_supersteps=300)
    assert np.array_equal(result.values, labels_by_igraph(edges, "strong"))
    assert result.stats["messages"] < 50 * edges.shape[1]


@pytest.mark.long
@pytest.mark.parametrize("room", [0, 50_000])
def test_scc_goes_through_a_deep_graph_by_pages(monkeypatch, room):
    """Each vertex has edges to the next few, so no chain can be contracted, and some lead back."""
    random = np.random.default_rng(0)
    sources = np.arange(3_000).repeat(4)
    steps = np.where(random.random(len(sources)) < 0.03, -7, random.integers(1, 6, len(sources)))
    edges = random.permutation(3_000)[np.stack([sources, np.clip(sources + steps, 0, 2_999)])]
    monkeypatch.setattr(kg, "room_for_tasks", lambda part: room)
    result = kg.scc(kg.Graph.from_edges(*edges), memory="20kB", max_supersteps=60)
    assert result.converged
    assert np.array_equal(result.values, labels_by_igraph(edges, "strong"))


@pytest.mark.parametrize("memory", [None, "150kB"])
def test_a_larger_random_graph_matches_igraph(memory):
    edges = np.random.default_rng(3).integers(0, 10_000, (2, 14_000))
    edges[:, 0] = 9_999
    graph = kg.Graph.from_edges(*edges, vertices=range(10_000))
    assert np.array_equal(kg.components(graph, memory=memory).values, labels_by_igraph(edges, "weak"))
    assert np.array_equal(kg.scc(graph, memory=memory).values, labels_by_igraph(edges, "strong"))
