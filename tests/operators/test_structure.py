"""degrees, reverse, subgraph, merge_edges and order_pairs, against plain lists."""

import functools
import operator
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kvgraph as kg
from tests.operators.helpers import Model, models, rows, run_options
from tests.sweeps import examples

few = settings(max_examples=examples(25))


def assert_is(graph, model):
    assert (graph.ids.tolist(), graph.directed) == (model.ids, model.directed)
    assert (graph.num_edges, rows(graph.edges())) == (len(model.edges), model.shown())
    assert sorted(rows(graph.edges(both_ways=True))) == sorted(model.stored())
    # In-degrees come from the routing tables, so these must be the new graph's own.
    targets = Counter(target for _, target, _ in model.stored())
    assert kg.degrees(graph, "in").to_dict() == {vertex: targets[vertex] for vertex in model.ids}


@few
@given(models(), run_options)
def test_degrees(small_partitions, model, options):
    graph = model.load(small_partitions)
    out, into = (Counter(edge[end] for edge in model.stored()) for end in (0, 1))
    for direction, counts in {"out": out, "in": into, "both": out + into if model.directed else out}.items():
        assert kg.degrees(graph, direction, **options).to_dict() == {v: counts[v] for v in model.ids}


@few
@given(models(), run_options)
def test_weighted_degrees(small_partitions, model, options):
    graph = model.load(small_partitions)
    for direction, ends in {"out": [0], "in": [1], "both": [0, 1] if model.directed else [0]}.items():
        sums = [sum(edge[2] for edge in model.stored() for end in ends if edge[end] == v) for v in model.ids]
        found = kg.degrees(graph, direction, weighted=True, **options).values
        assert found.tolist() == pytest.approx(sums, rel=1e-12)
        assert found.tolist() == kg.degrees(graph, direction, weighted=True).values.tolist()


def test_weighted_degrees_need_weights():
    with pytest.raises(kg.InputError, match="needs weights"):
        kg.degrees(kg.Graph.from_edges([1], [2]), weighted=True)


@few
@given(models(), run_options)
def test_reverse(small_partitions, model, options):
    turned = [(t, s, w) for s, t, w in model.shown()] if model.directed else model.edges
    assert_is(kg.reverse(model.load(small_partitions), **options), Model(model.ids, turned, model.directed))


@few
@given(models(), run_options, st.randoms(use_true_random=True), st.sampled_from([0, 0.4, 0.9, 1]))
def test_subgraph(small_partitions, model, options, random, share):
    labels = {vertex: f"#{vertex}" for vertex in model.ids}
    graph = kg.join(model.load(small_partitions), labels, "label")
    graph = kg.map_vertices(graph, {"old": lambda v: v.index})
    kept = {vertex for vertex in model.ids if random.random() < share}
    with small_partitions():
        found = kg.subgraph(
            graph, vertices=kept, edges=lambda e: (e.weight > 0.7) | (e.source < e.target), **options
        )
    edges = [(s, t, w) for s, t, w in model.shown() if {s, t} <= kept and (w > 0.7 or s < t)]
    assert_is(found, Model(sorted(kept), edges, model.directed))
    assert rows(found.vertices()) == [(v, labels[v], model.ids.index(v)) for v in sorted(kept)]


def test_vertex_conditions_of_every_kind():
    graph = kg.Graph.from_edges(np.array([1, 2, 3], np.int16), np.array([2, 3, 4], np.int16))
    graph = kg.join(graph, {2: True, 3: True, 4: False}, "inner")
    result = kg.aggregate_messages(graph, lambda e: e.send_to_target(e.target < 4), "max", message=bool)
    for condition in (
        "inner",
        {2, 3},
        np.array([0, 1, 1, 0], bool),
        lambda v: v.attribute("inner", fill=False),
        result,
    ):
        found = kg.subgraph(graph, vertices=condition)
        assert (rows(found.edges()), found.id_type) == ([(2, 3)], pa.int16())


def test_a_subgraph_is_laid_out_and_saved_like_a_loaded_graph(tmp_path):
    sources, targets = np.random.default_rng(1).integers(0, 20_000, (2, 200_000))
    kept = (sources % 3 > 0) & (targets % 3 > 0)
    found = kg.subgraph(kg.Graph.from_edges(sources, targets), vertices=lambda v: v.id % 3 > 0, memory="1MB")
    found.save(tmp_path / "part.kvg")
    loaded = kg.Graph.from_edges(sources[kept], targets[kept], vertices=found.ids)
    ranks = [kg.pagerank(graph, iterations=3).values for graph in (kg.read(tmp_path / "part.kvg"), loaded)]
    assert ranks[0].tobytes() == ranks[1].tobytes()


def test_derived_graphs_share_what_they_leave_unchanged(small_partitions):
    graph = Model(list(range(12)), [(v, (v + 1) % 12, float(v)) for v in range(12)], True).load(
        small_partitions
    )
    old = graph.contents
    new = kg.subgraph(graph, vertices=lambda v: v.id >= 0, edges=lambda e: e.weight != 5).contents
    assert new.ids is old.ids
    assert [new.edges.partitions[p] is old.edges.partitions[p] for p in range(3)] == [True, False, True]
    mapped = kg.map_edges(graph, {"cost": "weight"})
    assert mapped.contents.edges.partitions[0].columns["cost"] is old.edges.partitions[0].columns["weight"]
    assert mapped.contents.edges.routes is old.edges.routes
    graph.close()
    assert rows(mapped.edges())[-1] == (11, 0, 11.0, 11.0)


FOLDS = {"sum": operator.add, "min": min, "max": max, "first": lambda a, b: a, "last": lambda a, b: b}


def merged(edges, fold):
    groups = {}
    for source, target, weight in edges:
        groups.setdefault((source, target), []).append(weight)
    return [(*pair, functools.reduce(fold, groups[pair]), len(groups[pair])) for pair in sorted(groups)]


@few
@given(models(), run_options, st.sampled_from(list(FOLDS)))
def test_merge_edges(small_partitions, model, options, rule):
    found = kg.merge_edges(model.load(small_partitions), rule, count="n", **options)
    expected = merged(model.shown(), FOLDS[rule])
    assert rows(found.edges()) == expected
    assert_is(kg.map_edges(found, {"n": None}), Model(model.ids, [e[:3] for e in expected], model.directed))


@few
@given(models(), run_options, st.sampled_from(["first", "sum"]), st.sampled_from([None, True, False]))
def test_order_pairs(small_partitions, model, options, rule, directed):
    found = kg.order_pairs(model.load(small_partitions), rule, directed=directed, **options)
    expected = merged([(min(s, t), max(s, t), w) for s, t, w in model.shown()], FOLDS[rule])
    assert_is(
        found, Model(model.ids, [e[:3] for e in expected], model.directed if directed is None else directed)
    )


def test_each_attribute_merges_by_its_own_rule():
    attributes = {"small": np.array([100, 100, 1], np.int8), "when": [5, 3, 9], "at": np.eye(3)}
    graph = kg.Graph.from_edges([1, 1, 1], [2, 2, 2], [2, 3, 4], attributes=attributes)
    found = kg.merge_edges(graph, {"small": "sum", "weight": lambda a, b: a * b, "at": "max"})
    assert rows(found.edges()) == [(1, 2, 24.0, 201, 5, [1.0, 1.0, 1.0])]


def test_a_hub_with_more_edges_than_the_budget_holds():
    targets = np.random.default_rng(2).integers(1, 50_000, 1_500_000)
    graph = kg.Graph.from_edges(np.zeros_like(targets), targets, memory="2MB")
    found = kg.merge_edges(graph, count="weight")
    light = kg.subgraph(found, edges=lambda e: (e.weight < 30) & (e.target > 9)).edges().read_all()
    ids, counts = np.unique(targets, return_counts=True)
    kept = (counts < 30) & (ids > 9)
    assert np.array_equal(light["target"], ids[kept]) and np.array_equal(light["weight"], counts[kept])


def test_an_empty_graph_passes_through_every_operator():
    graph = kg.map_edges(kg.Graph.from_edges([], []), {"weight": lambda e: e.target * 2})
    graph = kg.map_vertices(kg.join(graph, {1: 2}, "x"), {"y": lambda v: v.x + 1})
    graph = kg.order_pairs(
        kg.merge_edges(kg.reverse(kg.subgraph(graph, vertices=set(), edges=lambda e: e.weight > 0)))
    )
    assert kg.triplets(graph).read_all().num_rows == len(kg.degrees(graph)) == 0
    assert len(kg.aggregate_messages(graph, lambda e: e.send_to_source(e.target_y))) == 0
    assert (graph.vertex_attributes, graph.edge_attributes) == (["x", "y"], ["weight"])


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda g: kg.reverse("edges.csv"), "expected a Graph"),
        (lambda g: kg.degrees(g, "up"), '"in", "out" or "both"'),
        (lambda g: kg.subgraph(g, vertices=lambda v: v.id), "true or false"),
        (lambda g: kg.subgraph(g, vertices=[1, 2]), "2 values for 3 vertices"),
        (lambda g: kg.subgraph(g, vertices={1, "2"}), "1 ids that are not in the graph"),
        (lambda g: kg.subgraph(g, vertices=lambda v: v.age > 1), "no column 'age'"),
        (lambda g: kg.subgraph(g, edges="weight"), "true or false"),
        (lambda g: kg.subgraph(g, edges=np.ones(2, bool)), "must be a function"),
        (lambda g: kg.merge_edges(g, "mean"), "merge must be"),
        (lambda g: kg.merge_edges(g, {"cost": "sum"}), "no edge attribute 'cost'"),
        (lambda g: kg.order_pairs(g, count="target"), "cannot be named"),
    ],
)
def test_bad_input(call, words):
    with pytest.raises(kg.InputError, match=words):
        call(kg.Graph.from_edges([1, 2], [2, 3], [1, 1]))


def test_no_weight_is_dropped_unasked():
    graph = kg.Graph.from_edges([1, 2, 5, 6, 6], [2, 1, 6, 5, 5], [np.nan, np.nan, 0.2, 0.2, 0.99])
    for drop in (kg.order_pairs, lambda graph: kg.merge_edges(graph, {})):
        with pytest.raises(kg.InputError, match=r"of [56] has the weights 0\.2 and 0\.99.*merge="):
            drop(graph)
    assert kg.order_pairs(kg.subgraph(graph, edges=lambda e: e.weight != 0.99)).num_edges == 2
    assert kg.order_pairs(graph, count="weight").edges().read_all()["weight"].to_pylist() == [2, 3]
