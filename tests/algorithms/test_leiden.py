"""leiden, modularity and contract."""

import itertools
import math
from collections import Counter, defaultdict
from random import seed as seed_python

import igraph
import networkx as nx
import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kvgraph as kg
from kvgraph.algorithms.leiden import moving, passes
from tests.algorithms.samples import graph_of, run_options, samples, smallest_of
from tests.sweeps import examples


def igraph_modularity(sample, labels, weighted=True, resolution=1):
    network = igraph.Graph(len(sample.ids), [[sample.ids.index(end) for end in e[:2]] for e in sample.edges])
    numbers = np.unique([labels[vertex] for vertex in sample.ids], return_inverse=True)[1].tolist()
    weights = [edge[2] if weighted else 1 for edge in sample.edges]
    return network.modularity(numbers, weights, resolution) if any(weights) else math.nan


def groups_of(labels):
    groups = defaultdict(set)
    for vertex, label in labels.items():
        groups[label].add(vertex)
    return list(groups.values())


@settings(max_examples=examples(25))
@given(samples(), st.integers(1, 9), st.booleans(), st.sampled_from([1, 0, 2.5]), run_options)
def test_modularity_matches_igraph(small_partitions, sample, count, weighted, resolution, options):
    labels = {vertex: place % count - 3 for place, vertex in enumerate(sample.ids)}
    graph, by_index = sample.graph(small_partitions), np.array([labels[v] for v in sorted(labels)])
    found = kg.modularity(graph, by_index, weighted=weighted, resolution=resolution, **options)
    assert found == pytest.approx(igraph_modularity(sample, labels, weighted, resolution), nan_ok=True)


@settings(max_examples=examples(25))
@given(samples(), st.integers(1, 9), run_options)
def test_contract_sums_the_edges_between_clusters(small_partitions, sample, count, options):
    labels, expected = (
        {vertex: f"c{place % count}" for place, vertex in enumerate(sample.ids)},
        defaultdict(float),
    )
    for source, target, weight in sample.edges:
        ends = labels[source], labels[target]
        for pair in {ends} if sample.directed else {ends, ends[::-1]}:
            expected[pair] += weight
    with small_partitions():
        found = kg.contract(kg.join(sample.graph(small_partitions), labels, "label"), "label", **options)
    rows = [tuple(row.values()) for row in found.edges(both_ways=True).read_all().to_pylist()]
    weights = {row[:2]: row[2] for row in rows}
    assert (len(rows), weights, found.directed) == (len(expected), pytest.approx(expected), sample.directed)
    assert sample.directed or all(weights[b, a] == weight for (a, b), weight in weights.items())
    assert {row["id"]: row["size"] for row in found.vertices().read_all().to_pylist()} == Counter(
        labels.values()
    )


def test_a_cluster_that_spans_many_batches_has_the_same_sums():
    random = np.random.default_rng(0)
    (sources, targets), weights = random.integers(0, 50_000, (2, 300_000)), random.random(300_000)
    graph, labels = (
        kg.Graph.from_edges(sources, targets, weights, vertices=range(50_000)),
        np.arange(50_000) % 97 // 90,
    )
    ample, tight = (kg.contract(graph, labels, memory=memory).edges().read_all() for memory in (None, 1))
    assert ample.equals(tight)
    expected = np.bincount(2 * labels[sources] + labels[targets], weights)
    found = ample.sort_by([("source", "ascending"), ("target", "ascending")])["weight"]
    assert found.to_pylist() == pytest.approx(expected.tolist())


@pytest.mark.parametrize(
    "labels",
    [
        [True, True, False, False],
        np.array([1.0, 1.0, -4.0, -4.0], np.float32),
        np.array([2**64 - 1, 2**64 - 1, 0, 0], np.uint64),
        pa.array(["x", "x", "", ""]).dictionary_encode(),
        pa.array(["x", "x", "y", "y"], pa.string_view()),
    ],
)
def test_labels_may_be_of_many_types(labels):
    assert kg.modularity(graph_of("a>b c>d"), labels) == 0.5


@pytest.mark.parametrize("function", [kg.modularity, kg.contract, kg.cluster_metrics])
@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([1, None], "vertex 'b' has no label"),
        (np.array([math.nan, 1]), "vertex 'a' has no label"),
        ([0.5, 1], "integers or text"),
        ([[1], [2]], "integers or text"),
        ([1, 2, 3], "3 values for 2 vertices"),
        ("colour", "no vertex attribute 'colour'"),
        (7, "must be a result"),
    ],
)
def test_bad_labels_are_refused(function, labels, message):
    with pytest.raises(kg.InputError, match=message):
        function(graph_of("a>b"), labels)


@settings(max_examples=examples(20))
@given(samples(most=40), st.sampled_from(["modularity", "cpm"]), st.booleans(), st.sampled_from([3, 6]))
def test_communities_are_connected_nested_and_not_worth_merging(
    small_partitions, sample, objective, weighted, bits
):
    resolution = 0.2 if objective == "cpm" else 1
    with small_partitions(bits, 3):
        graph = kg.Graph.from_edge_tuples(sample.edges, sample.directed, vertices=sample.ids)
        result = kg.leiden(graph, resolution, objective, len(sample.ids), levels=True, weighted=weighted)
    network, labels = sample.network().to_undirected(), result.to_dict()
    levels = [result.to_dict(name) for name in result.columns if name.startswith("level_")]
    assert levels[-1] == labels
    for level, above in itertools.pairwise([*levels, labels]):
        assert level == smallest_of(groups_of(level))
        assert all(nx.is_connected(network.subgraph(part)) for part in groups_of(level))
        assert all(above[vertex] == above[label] for vertex, label in level.items())
    assert result.aggregated["modularity"] == pytest.approx(
        igraph_modularity(sample, labels, weighted), nan_ok=True
    )

    between, volumes, sizes = Counter(), Counter(), Counter(labels.values())
    for source, target, weight in sample.edges:
        between[frozenset((labels[source], labels[target]))] += weight if weighted else 1
        for end in (source, target):
            volumes[labels[end]] += weight if weighted else 1
    total = sum(volumes.values())
    if objective == "cpm" and total:
        inner = 2 * sum(weight for pair, weight in between.items() if len(pair) == 1)
        assert result.aggregated["quality"] == pytest.approx(
            (inner - 0.2 * sum(n * n for n in sizes.values())) / total
        )
    for (a, b), weight in ((pair, weight) for pair, weight in between.items() if len(pair) == 2 and weight):
        price = 0.2 * sizes[a] * sizes[b] if objective == "cpm" else volumes[a] * volumes[b] / total
        assert weight <= price * 1.0001


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "median"),
    [
        ("email-Eu-core.txt", 0.417),
        ("Wiki-Vote.txt", 0.426),
        ("rome99.gr", 0.916),
        ("out.moreno_crime_crime", 0.931),
        ("luxembourg_osm.mtx", 0.989),
    ],
)
def test_public_graphs_reach_the_modularity_that_igraph_does(shared_data, name, median):
    graph = kg.order_pairs(kg.read(shared_data / name, weight=False))
    graph = kg.subgraph(graph, edges=lambda e: e.source_index != e.target_index)
    assert kg.leiden(graph).aggregated["modularity"] >= median - 0.005


def test_karate_reaches_the_proven_optimum():
    graph = kg.Graph.from_edge_tuples(nx.karate_club_graph().edges)
    scores = [kg.leiden(graph, seed=seed).aggregated["modularity"] for seed in range(5)]
    assert max(scores) == pytest.approx(0.4198, abs=5e-5) and min(scores) > 0.41


@pytest.mark.long
def test_planted_communities_are_found_across_partitions_at_any_budget(small_partitions):
    network = nx.planted_partition_graph(8, 40, 0.5, 0.01, seed=2)
    ids = np.random.default_rng(0).permutation(320)
    with small_partitions(5, 8):
        graph = kg.Graph.from_edges(*ids[np.array(network.edges).T])
        ample, tight = (kg.leiden(graph, levels=True, **given) for given in ({}, {"memory": 1, "threads": 3}))
    assert ample.to_dict() == smallest_of(ids.reshape(8, 40).tolist())
    assert (ample.to_arrow(), ample.aggregated) == (tight.to_arrow(), tight.aggregated)


@pytest.mark.long
@pytest.mark.parametrize(("objective", "resolution"), [("modularity", 1), ("cpm", 0.01)])
def test_large_passes_find_connected_communities_as_good_as_igraph_does(monkeypatch, objective, resolution):
    monkeypatch.setattr(passes, "_LARGE_EDGES", 10_000)
    monkeypatch.setattr(moving, "_SAMPLE", 2000)
    count = 12_000
    random = np.random.default_rng(0)
    sources = random.integers(0, count, 60_000)
    nearby = sources // 200 * 200 + random.integers(0, 200, len(sources))
    targets = np.where(random.random(len(sources)) < 0.3, random.integers(0, count, len(sources)), nearby)
    ends = random.permutation(count)[np.stack([sources, targets])]
    graph = kg.Graph.from_edges(*ends, vertices=range(count))
    ample = kg.leiden(graph, resolution, objective, threads=1)
    tight = kg.leiden(graph, resolution, objective, threads=3, memory="2MB")
    assert (ample.to_arrow(), ample.aggregated) == (tight.to_arrow(), tight.aggregated)

    labels = ample.values
    inner = igraph.Graph(count, ends.T[labels[ends[0]] == labels[ends[1]]])
    assert len(inner.connected_components()) == len(set(labels))
    seed_python(0)  # igraph draws from Python's generator
    theirs = igraph.Graph(count, ends.T).community_leiden(objective, resolution=resolution, n_iterations=2)
    assert ample.aggregated["quality"] >= theirs.quality - 0.005


def test_no_pair_is_left_apart_because_its_ends_moved_at_once():
    ends = np.random.default_rng(0).permutation(30_000).reshape(2, -1)
    for seed in range(3):
        assert np.array_equal(
            kg.leiden(kg.Graph.from_edges(*ends), seed=seed).values[ends], [ends.min(0)] * 2
        )


def test_cpm_has_no_resolution_limit():
    graph = kg.Graph.from_edge_tuples(nx.ring_of_cliques(40, 4).edges)
    assert len(set(kg.leiden(graph).values)) < 40
    assert kg.leiden(graph, 0.5, "cpm").values.tolist() == (np.arange(160) // 4 * 4).tolist()
    assert not kg.leiden(graph, 0).values.any()
    assert kg.leiden(graph, 1000).values.tolist() == list(range(160))


def test_weights_count_unless_they_are_turned_off():
    graph = graph_of("a>b:1 a>b:1 a>b:1 b>c:9 c>d:1 c>d:1 c>d:1 d>a:9")
    assert ["".join(kg.leiden(graph, weighted=w).values) for w in (True, False)] == ["abba", "aacc"]


def test_initial_labels_are_kept_where_they_are_best_and_mended_where_not():
    ring = kg.Graph.from_edge_tuples(nx.cycle_graph(9).edges)
    for shift in range(3):  # three arcs of three are best, wherever they start
        arcs = (np.arange(9) + shift) % 9 // 3
        assert kg.leiden(ring, initial=arcs).to_dict() == smallest_of(groups_of(dict(enumerate(arcs))))
    cliques = kg.Graph.from_edge_tuples(nx.ring_of_cliques(3, 4).edges)
    for initial in (["all"] * 12, [None] * 6 + [1] * 6):
        assert kg.leiden(cliques, initial=initial).values.tolist() == [0] * 4 + [4] * 4 + [8] * 4


def test_a_hub_that_cannot_fit_is_named_with_the_size_it_needs():
    star = kg.Graph.from_edges(np.zeros(140_000, int), np.arange(1, 140_001), directed=False)
    with pytest.raises(kg.BudgetError, match=r"140,000 edges of vertex 0 .* needs 13\.4MB"):
        kg.leiden(star, memory="1MB")
    assert not kg.leiden(star, memory="32MB").values.any()


def test_a_checkpoint_of_other_arguments_is_refused(tmp_path):
    graph = graph_of("a>b:1 b>c:2 c>d:1")
    with pytest.warns(kg.ConvergenceWarning):
        kg.leiden(graph, checkpoint=tmp_path, max_supersteps=1)
    for other in (
        {"seed": 1},
        {"resolution": 2},
        {"objective": "cpm"},
        {"weighted": False},
        {"initial": [0] * 4},
    ):
        with pytest.raises(kg.CheckpointError):
            kg.leiden(graph, checkpoint=tmp_path, **other)


@pytest.mark.parametrize(
    ("edges", "arguments", "message"),
    [
        ("a>b:-1", {}, "from 'a' to 'b' has the weight -1"),
        ("a>b:nan", {}, "from 'a' to 'b' has the weight nan"),
        ("a>b:inf", {}, "from 'a' to 'b' has the weight inf"),
        ("a>b", {"resolution": -1}, "resolution"),
        ("a>b", {"objective": "surprise"}, '"modularity" or "cpm"'),
        ("a>b", {"seed": 0.5}, "seed"),
    ],
)
def test_bad_weights_and_arguments_are_refused(edges, arguments, message):
    with pytest.raises(kg.InputError, match=message):
        kg.leiden(graph_of(edges), **arguments)
