"""From scored pairs to clusters and their review: unique_by, previous, metrics, bridges and forests."""

import math
from collections import Counter

import igraph
import networkx as nx
import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kvgraph as kg
from tests.algorithms.samples import Sample, graph_of, run_options, samples, smallest_of
from tests.sweeps import examples

pytestmark = pytest.mark.filterwarnings("ignore:no edge meets the threshold")


def in_order(edges, sign=-1):
    """Heaviest first, or with a positive sign lightest; ties by the smaller id, then the larger."""
    return sorted(edges, key=lambda edge: (sign * edge[2], *sorted(edge[:2])))


def greedy_clusters(ids, edges, values):
    clusters = {vertex: {vertex} for vertex in ids}
    for source, target, _ in in_order(edges):
        joined = clusters[source] | clusters[target]
        held = [values[vertex] for vertex in joined if values[vertex] is not None]
        if len(held) == len(set(held)):
            clusters |= dict.fromkeys(joined, joined)
    return smallest_of(clusters.values())


def rows_of(graph):
    return [tuple(row.values()) for row in graph.edges().read_all().to_pylist()]


def numbered(sample, small_partitions):
    """The sample's graph, with each edge's place in the input and each vertex's index as attributes."""
    sources, targets, weights = zip(*sample.edges, strict=True) if sample.edges else ([], [], [])
    with small_partitions():
        attributes = {"row": np.arange(len(sources))}
        graph = kg.Graph.from_edges(
            sources, targets, weights, sample.directed, vertices=sample.ids, attributes=attributes
        )
    return kg.map_vertices(graph, {"rank": lambda v: v.index})


def as_stored(sample, row):
    source, target, weight = sample.edges[row]
    return (*((source, target) if sample.directed else sorted((source, target))), weight, row)


@settings(max_examples=examples(25))
@given(samples(most=60), st.sampled_from([2, 4, 50]), st.booleans(), st.booleans(), run_options)
def test_unique_by_takes_edges_heaviest_first(small_partitions, sample, kinds, text, several, options):
    drawn = np.random.default_rng(kinds).integers(0, kinds + 1, len(sample.ids)).tolist()
    values = {v: (f"set {n}" if text else n) if n else None for v, n in zip(sample.ids, drawn, strict=True)}
    graph = kg.join(sample.graph(small_partitions), values, "origin")
    result = kg.components(graph, unique_by="origin", threshold=[0.1, 1] if several else None, **options)
    for column, least in {"value_0.1": 0.1, "value_1": 1}.items() if several else [("value", 0)]:
        strong = [edge for edge in sample.edges if edge[2] >= least]
        assert result.to_dict(column) == greedy_clusters(sample.ids, strong, values)


def test_a_cluster_has_one_record_of_each_source():
    graph = graph_of("a1>b1:0.9 a2>b1:0.95 a1>c1:0.8 b1>c1:0.7")
    graph = kg.join(graph, {record: record[0] for record in graph.ids}, "origin")
    assert kg.components(graph, unique_by="origin").to_dict() == {
        "a1": "a1",
        "a2": "a2",
        "b1": "a2",
        "c1": "a1",
    }


@pytest.mark.long
@pytest.mark.parametrize("weights", [[-0.0, 0.0, -1.0], [-math.inf, -3.0, -2.0], None])
def test_unique_by_orders_any_weights_in_a_component_of_many_batches(weights):
    random = np.random.default_rng(1)
    sources, targets = random.integers(0, 600, (2, 3000)).tolist()
    drawn = random.choice(weights or [1.0], 3000).tolist()
    values = dict(enumerate(random.integers(0, 400, 600).tolist()))
    graph = kg.Graph.from_edges(sources, targets, weights and drawn, vertices=range(600))
    result = kg.components(kg.join(graph, values, "code"), unique_by="code", memory=1, block_size=64)
    assert result.to_dict() == greedy_clusters(range(600), zip(sources, targets, drawn, strict=True), values)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"unique_by": "colour"}, "no vertex attribute 'colour'"),
        ({"unique_by": ["half"]}, "name of a vertex attribute"),
        ({"unique_by": "half"}, "unique_by='half' must hold integers or text"),
        ({"unique_by": "half", "previous": "old.csv"}, "needs all edges"),
        ({"previous": "-"}, "is a pipe"),
        ({"previous": pa.table({"id": ["a"], "rank": ["a"]})}, r"columns \['value'\]"),
        ({"previous": pa.table({"id": ["a"], "value": ["a"]}), "threshold": [0.5, 1]}, "same thresholds"),
        (
            {"previous": pa.table({"id": ["a"], "value": ["a"], "value_1": ["a"]}), "threshold": 0.5},
            "value_0.5",
        ),
        ({"previous": pa.table({"id": ["a"], "value": ["a"], "value_1": ["a"]})}, "same thresholds"),
    ],
)
def test_what_cannot_be_clustered_is_refused(arguments, message):
    with pytest.raises(kg.InputError, match=message):
        kg.components(kg.map_vertices(graph_of("a>b:1"), {"half": 0.5}), **arguments)


@settings(max_examples=examples(20))
@given(
    samples(most=40),
    st.floats(0, 1),
    st.sampled_from([None, 0.5, [1, 0.1]]),
    st.sampled_from(["result", "stream", "old.csv", "old.parquet"]),
    run_options,
)
def test_an_update_equals_a_full_run(
    small_partitions, tmp_path_factory, sample, share, threshold, form, options
):
    cut = int(share * len(sample.edges))
    old = Sample(sample.ids[::2], sample.edges[:cut], sample.directed).graph(small_partitions)
    previous = kg.components(old, threshold=threshold)
    if "." in form:
        previous.write(previous := tmp_path_factory.mktemp("previous") / form)
    new = Sample(sample.ids[1::2] or sample.ids, sample.edges[cut:], sample.directed).graph(small_partitions)
    previous = previous.batches() if form == "stream" else previous
    result = kg.components(new, threshold=threshold, previous=previous, **options)
    assert result.to_arrow().equals(
        kg.components(sample.graph(small_partitions), threshold=threshold).to_arrow()
    )


def test_an_update_keeps_ids_that_look_like_numbers_or_nulls(tmp_path):
    pairs = [("007", "8"), ("1.0", "9"), ("1.00", "x"), ("NA", "z"), ("#1", "y")]
    kg.components(kg.Graph.from_edge_tuples(pairs)).write(tmp_path / "old.csv")
    result = kg.components(kg.Graph.from_edge_tuples([("7", "z")]), previous=tmp_path / "old.csv")
    assert result.to_dict() == smallest_of([*pairs[:3], pairs[4], ("NA", "z", "7")])


def splink(*rows):
    names = ["source_dataset_l", "unique_id_l", "source_dataset_r", "unique_id_r", "match_probability"]
    return kg.read(pa.table(list(zip(*rows, strict=True)), names))


def test_an_update_gives_the_parts_of_old_and_new_ids(tmp_path):
    old, new = [("a", 1, "b", 1, 0.95), ("a", 2, "b", 2, 0.5)], [("b", 1, "c", 7, 0.99)]
    kg.components(splink(*old), threshold=0.9).write(tmp_path / "old.csv")
    result = kg.components(splink(*new), threshold=0.9, previous=tmp_path / "old.csv")
    assert result.to_arrow().equals(kg.components(splink(*old, *new), threshold=0.9).to_arrow())
    assert result.to_numpy("unique_id").tolist() == [1, 2, 1, 2, 7]
    for earlier, message in [("p", "not made of source_dataset and unique_id"), ("a:x", 'ids="text"')]:
        with pytest.raises(kg.InputError, match=message):
            kg.components(splink(*new), previous=pa.table({"id": [earlier], "value": [earlier]}))


def test_an_update_can_keep_the_attributes_of_its_own_vertices():
    new = kg.join(graph_of("b>c"), {"b": 30, "c": 40}, "age")
    result = kg.components(new, previous=kg.components(graph_of("a>b")), keep="age")
    assert result.to_dict("age") == {"a": None, "b": 30, "c": 40}


@settings(max_examples=examples(20))
@given(samples(), st.integers(1, 9), run_options)
def test_cluster_metrics_match_networkx(small_partitions, sample, count, options):
    labels = {vertex: f"c{place % count}" for place, vertex in enumerate(sample.ids)}
    graph = kg.join(sample.graph(small_partitions), labels, "label")
    with small_partitions():
        found = kg.cluster_metrics(graph, "label", **options).to_dict()
    assert list(found) == sorted(set(labels.values()))
    for label, row in found.items():
        inner = nx.Graph(sample.network().subgraph(v for v in labels if labels[v] == label))
        inner.remove_edges_from(list(nx.selfloop_edges(inner)))
        weights = [w for s, t, w in sample.edges if inner.has_edge(s, t)] or [math.nan]
        density = nx.density(inner) if len(inner) > 1 else math.nan
        assert row == pytest.approx(
            (len(inner), inner.size(), density, min(weights), np.mean(weights)), nan_ok=True
        )


@settings(max_examples=examples(25))
@given(samples(most=50), run_options)
def test_bridges_match_igraph_and_know_their_sides(small_partitions, sample, options):
    pairs = [[sample.ids.index(end) for end in edge[:2]] for edge in sample.edges]
    expected = []
    for row in (network := igraph.Graph(len(sample.ids), pairs)).bridges():
        without = network.copy()
        without.delete_edges([row])
        expected.append((*as_stored(sample, row), min(len(without.subcomponent(end)) for end in pairs[row])))
    found = kg.bridges(graph := numbered(sample, small_partitions), **options)
    assert sorted(rows_of(found)) == sorted(expected)
    assert found.directed == sample.directed
    assert found.vertices().read_all().equals(graph.vertices().read_all())


def test_a_repeated_edge_is_no_bridge():
    assert rows_of(kg.bridges(graph_of("a-b a-b b-c", directed=False))) == [("b", "c", 1)]


def test_every_edge_of_a_long_path_is_a_bridge():
    ids = np.random.default_rng(0).permutation(200)
    found = {source: side for source, _, side in rows_of(kg.bridges(kg.Graph.from_edges(ids[:-1], ids[1:])))}
    assert [found[source] for source in ids[:-1]] == [min(n, 200 - n) for n in range(1, 200)]


@settings(max_examples=examples(25))
@given(samples(most=50), st.booleans(), run_options)
def test_a_spanning_forest_is_kruskals(small_partitions, sample, maximum, options):
    sets, expected = nx.utils.UnionFind(), []
    # Of two equal edges between one pair, the first from the smaller source is taken.
    rows = sorted((as_stored(sample, row) for row in range(len(sample.edges))), key=lambda edge: edge[0])
    for edge in in_order(rows, -1 if maximum else 1):
        if sets[edge[0]] != sets[edge[1]]:
            sets.union(*edge[:2])
            expected.append(edge)
    found = kg.spanning_forest(numbered(sample, small_partitions), maximum, **options)
    assert sorted(rows_of(found)) == sorted(expected)
    assert (found.num_edges, found.vertex_attributes) == (len(expected), ["rank"])
    tree = (nx.maximum_spanning_tree if maximum else nx.minimum_spanning_tree)(
        nx.MultiGraph((s, t, {"weight": w}) for s, t, w in sample.edges)
    )
    assert sum(edge[2] for edge in expected) == pytest.approx(tree.size("weight"))


def test_a_forest_takes_infinite_weights_and_text_attributes_but_no_nan():
    table = pa.table(
        {"source": [1, 2, 3], "target": [2, 3, 2], "weight": [math.inf, -math.inf, 0], "note": list("xyz")}
    )
    graph = kg.read(table, edge_attributes=["note"])
    assert [edge[3] for edge in rows_of(kg.spanning_forest(graph))] == ["x", "y"]
    with pytest.raises(kg.InputError, match="from 'a' to 'b' has the weight nan"):
        kg.spanning_forest(graph_of("a>b:nan"))


@settings(max_examples=examples(20))
@given(samples(), run_options)
def test_the_largest_component_matches_networkx(small_partitions, sample, options):
    parts = nx.connected_components(sample.network().to_undirected())
    largest = min(parts, key=lambda part: (-len(part), min(part)))
    found = kg.largest_component(numbered(sample, small_partitions), **options)
    assert found.ids.tolist() == sorted(largest)
    expected = (as_stored(sample, row) for row, edge in enumerate(sample.edges) if edge[0] in largest)
    assert Counter(rows_of(found)) == Counter(expected)


@pytest.mark.parametrize("algorithm", [kg.bridges, kg.spanning_forest, kg.largest_component])
def test_an_empty_graph_gives_an_empty_one(algorithm):
    assert algorithm(kg.Graph.from_edges([], [])).num_vertices == 0


@pytest.mark.parametrize(
    ("name", "largest", "bridges"), [("email-Eu-core", 986, 95), ("Wiki-Vote", 7_066, 2_306)]
)
def test_public_graphs_have_the_figures_that_igraph_gives(shared_data, name, largest, bridges):
    graph = kg.order_pairs(kg.read(shared_data / f"{name}.txt"))
    assert (kg.largest_component(graph).num_vertices, kg.bridges(graph).num_edges) == (largest, bridges)
