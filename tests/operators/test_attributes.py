"""triplets, map_vertices, map_edges and join, against plain lists and dicts."""

import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kvgraph as kg
from tests.operators.helpers import Model, models, rows, run_options
from tests.sweeps import examples

few = settings(max_examples=examples(25))


@few
@pytest.mark.filterwarnings("ignore:no row matches")
@given(models(), run_options, st.randoms(use_true_random=True))
def test_join_and_triplets(small_partitions, model, options, random):
    strangers = ["", "z", "é0.5", "ü"] if isinstance(model.ids[0], str) else [-99, 99]
    ids = random.sample(model.ids, len(model.ids) * 3 // 4) + strangers
    random.shuffle(ids)
    known = {vertex: (random.randrange(90), f"#{vertex}") for vertex in ids}
    table = pa.table({"age": [known[v][0] for v in ids], "key": ids, "name": [known[v][1] for v in ids]})
    chunked = pa.Table.from_batches(table.to_batches(3) * 2)
    graph = kg.join(model.load(small_partitions), chunked, on="key", **options)
    about = {vertex: known.get(vertex, (None, None)) for vertex in model.ids}
    assert rows(graph.vertices()) == [(vertex, *about[vertex]) for vertex in model.ids]
    assert rows(kg.triplets(graph, **options)) == [
        (s, t, w, *about[s], *about[t]) for s, t, w in model.shown()
    ]


@few
@given(models(), run_options)
def test_mapping(small_partitions, model, options):
    changes = {"x": lambda v: v.index * 3, "name": lambda v: [f"#{vertex}" for vertex in v.id]}
    graph = kg.map_vertices(model.load(small_partitions), changes, **options)
    changes = {
        "weight": lambda e: e.source_x - e["target_x"],
        "old": "weight",
        "letters": lambda e: [len(name) for name in e.target_name],
        "far": lambda e: e.target_index,
    }
    graph = kg.map_edges(graph, changes, **options)
    index = model.ids.index
    expected = [(s, t, 3.0 * (index(s) - index(t)), w, len(f"#{t}"), index(t)) for s, t, w in model.shown()]
    assert rows(graph.edges()) == expected
    back = [] if model.directed else [(t, s, *rest) for s, t, *rest in expected if s != t]
    assert sorted(rows(graph.edges(both_ways=True))) == sorted(expected + back)


@few
@given(models(), run_options)
def test_a_result_joins_onto_its_own_graph_and_onto_others(small_partitions, model, options):
    graph = kg.join(model.load(small_partitions), {vertex: "x" for vertex in model.ids}, "name")
    part = kg.subgraph(graph, vertices=lambda v: v.index % 2 == 1)
    for measured, onto in ((graph, graph), (graph, part), (part, graph)):
        result = kg.degrees(measured)
        expected = [(vertex, "x", result.to_dict().get(vertex)) for vertex in onto.ids.tolist()]
        assert rows(kg.join(onto, result, "degree", **options).vertices()) == expected


def test_another_column_becomes_the_weight():
    graph = kg.Graph.from_edges([1, 1, 2], [2, 3, 3], [1, 1, 1], attributes={"minutes": [2, 9, 3]})
    graph = kg.map_edges(graph, {"weight": "minutes", "minutes": None})
    assert (graph.edge_attributes, kg.sssp(graph, 1).to_dict()) == (["weight"], {1: 0, 2: 2, 3: 5})


def test_mapped_edges_are_seen_from_their_targets_too():
    graph = kg.Graph.from_edges([1], [2], [1])
    assert rows(kg.reverse(graph).edges()) == [(2, 1, 1.0)]
    assert rows(kg.reverse(kg.map_edges(graph, {"weight": 7})).edges()) == [(2, 1, 7.0)]


def test_vertex_attributes_of_every_kind(small_partitions):
    graph = Model(list(range(6)), [(0, 5, 1.0)], True).load(small_partitions)
    day = datetime.datetime(2020, 1, 1)
    changes = {
        "late": lambda v: [None if vertex < 4 else "yes" for vertex in v.id],
        "vector": lambda v: np.stack([v.id, -v.id], axis=1),
        "record": np.array([(v, v / 2) for v in range(6)], [("a", "i1"), ("b", "f8")]),
        "day": lambda v: np.datetime64(day) + v.id * np.timedelta64(1, "D"),
        "one": 1,
        "copy": "id",
    }
    graph = kg.map_vertices(graph, changes)
    last = (5, "yes", [5, -5], {"a": 5, "b": 2.5}, day.replace(day=6), 1, 5)
    assert rows(graph.vertices())[::5] == [(0, None, [0, 0], {"a": 0, "b": 0.0}, day, 1, 0), last]
    assert rows(kg.subgraph(graph, vertices={5}).vertices()) == [last]
    days = lambda e: (e.target_day - e.source_day) / np.timedelta64(1, "D")  # noqa: E731
    graph = kg.map_edges(graph, {"weight": days, "a": lambda e: e.target_record["a"], "v": "target_vector"})
    assert rows(graph.edges()) == [(0, 5, 5.0, 5, [5, -5])]


def test_join_takes_frames_and_files(tmp_path):
    graph, frame = (
        kg.Graph.from_edges(["007", "7"], ["7", "8"]),
        pd.DataFrame({"id": ["007", "7"], "x": [1, 2]}),
    )
    frame.to_csv(tmp_path / "x.csv", index=False)
    frame.to_parquet(tmp_path / "x.parquet")
    for data in (
        frame,
        frame.iloc[[1, 0, 0]],
        frame.set_index("id"),
        tmp_path / "x.csv",
        str(tmp_path / "x.parquet"),
    ):
        assert rows(kg.join(graph, data, "y").vertices()) == [("007", 1), ("7", 2), ("8", None)]


def test_join_compares_integers_of_different_types_exactly():
    small = kg.Graph.from_edges(np.array([1], np.int8), np.array([-1], np.int8))
    assert rows(kg.join(small, {257: "no", -1: "yes"}).vertices()) == [(-1, "yes"), (1, None)]
    large = kg.Graph.from_edges(np.array([2**64 - 1], np.uint64), np.array([2**53 + 1], np.uint64))
    table = pa.table({"id": [-1, 2**53, 2**53 + 1], "x": [1, 2, 3]})
    assert rows(kg.join(large, table).vertices()) == [(2**53 + 1, 3), (2**64 - 1, None)]
    assert rows(kg.join(large, {2**64 - 1: 4}).vertices())[1] == (2**64 - 1, 4)


def test_a_function_that_fails_is_quoted():
    with pytest.raises(kg.ProgramError, match=r"(?s)v\.id > 0 and.*whole arrays"):
        kg.map_vertices(kg.Graph.from_edges([1], [2]), {"x": lambda v: v.id > 0 and v.id < 2})


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda g: kg.map_vertices(g, lambda v: v.id), "expected a dict"),
        (lambda g: kg.map_vertices(g, {"id": 1}), "cannot be named 'id'"),
        (lambda g: kg.map_vertices(g, {"x": None}), "no vertex attribute 'x' to drop"),
        (lambda g: kg.map_vertices(g, {"x": "y"}), "no vertex attribute 'y'"),
        (lambda g: kg.map_vertices(g, {"x": {1: 2}}), "kg.join"),
        (lambda g: kg.map_vertices(g, {"x": lambda v: v.id[:1]}), "1 values for 3 rows"),
        (lambda g: kg.map_vertices(g, {"x": lambda v: None}), "returned None"),
        (lambda g: kg.map_edges(g, {"weight": "length"}), "no column 'length'"),
        (lambda g: kg.map_edges(g, {"x": lambda e: e.weight.astype(str)}), "holds numbers"),
        (lambda g: kg.triplets(kg.map_vertices(kg.map_edges(g, {"source_x": 1}), {"x": 1})), "rename one"),
        (lambda g: kg.join(g, [1, 2, 3]), "expected a result, a table"),
        (lambda g: kg.join(g, {"1": 2}), "ids are integers"),
        (lambda g: kg.join(g, {1: 2, 2: "b"}), "of one type"),
        (lambda g: kg.join(g, pa.table({"id": [1]})), "a column beside its ids"),
        (lambda g: kg.join(g, pa.table({"id": [1], "a": [1], "b": [1]}), "c"), "one column to name 'c'"),
        (lambda g: kg.join(g, pa.table({"id": [1, 1], "a": [1, 2]})), "vertex 1 is listed twice"),
        (lambda g: kg.join(g, pa.table({"id": [1, None], "a": [1, 2]})), "id is missing"),
    ],
)
def test_bad_input(call, words):
    with pytest.raises(kg.InputError, match=words):
        call(kg.Graph.from_edges([1, 2], [2, 3], [1, 1]))
