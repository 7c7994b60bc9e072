"""Operators on a cluster make the graphs and results that they make on one machine."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import kvgraph as kg
from tests.cluster.rig import assert_same, assert_same_graph, random_edges

pytestmark = pytest.mark.long


def send(edge):
    edge.send_to_target(edge.source_x * edge.weight)
    edge.send_to_source(edge.target_x)


OPERATORS = {
    "reverse": kg.reverse,
    "merge_edges": kg.merge_edges,
    "order_pairs": lambda g: kg.order_pairs(g, "sum", directed=False),
    "core_subgraph": lambda g: kg.core_subgraph(g, 5),
    "subgraph": lambda g: kg.subgraph(g, vertices=lambda v: v.index % 3 > 0, edges=lambda e: e.target_x > 9),
    "subgraph where": lambda g: kg.subgraph(g, where=["weight>0.8", "target<v5"], drop_isolated=True),
    "map_edges": lambda g: kg.map_edges(g, {"weight": lambda e: e.target_x}),
    "map_vertices": lambda g: kg.map_vertices(g, {"degree": kg.degrees(g), "name": lambda v: v.id + "!"}),
    "join a stream": lambda g: kg.join(g, pa.table({"id": ["v5", "v12"], "age": [1, 2]}).to_reader()),
    "join a Series": lambda g: kg.join(g, pd.Series([[1, 2], [3, 4]], ["v5", "v12"], name="place")),
    "join a file": lambda g: kg.join(g, "ages.csv"),
    "join another graph's result": lambda g: kg.join(g, kg.degrees(kg.core_subgraph(g, 5)), "inner"),
}


@pytest.fixture(scope="module")
def pair(shared_rig, small_partitions):
    """A graph with text ids and an attribute, here and on three workers."""
    sources, targets, weights = random_edges()
    with small_partitions(5, 6):
        graph = kg.Graph.from_edges([f"v{x}" for x in sources], [f"v{x}" for x in targets], weights)
    attributes = {"x": lambda v: v.index / 7}
    return kg.map_vertices(graph, attributes), kg.map_vertices(graph, attributes, cluster=shared_rig.use(3))


@pytest.mark.parametrize("name", OPERATORS)
def test_a_derived_graph(client, pair, name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "ages.csv").write_text("id,age\nv5,31\nv12,45\n")
    expected, found = map(OPERATORS[name], pair)
    assert found.options.cluster is client
    assert_same_graph(found, expected)


def test_messages_along_edges_and_triplets(rig, pair):
    local, spread = pair
    assert_same(kg.aggregate_messages(spread, send), kg.aggregate_messages(local, send))
    assert kg.triplets(spread).read_all().equals(kg.triplets(local).read_all())


def test_narrow_weights_that_one_worker_read(client, tmp_path):
    weights = np.array([0.9, 0.8], np.float32)
    pq.write_table(pa.table({"source": [1, 3], "target": [2, 4], "weight": weights}), tmp_path / "in.parquet")
    graph = kg.map_edges(
        kg.read(tmp_path / "in.parquet", cluster=client), {"weight": lambda e: abs(e.weight)}
    )
    assert kg.components(graph, threshold=0.9).to_dict() == {1: 1, 2: 1, 3: 3, 4: 4}
    assert kg.subgraph(graph, edges=lambda e: e.weight >= 0.9).num_edges == 1


def test_kept_attributes_and_nulls(rig, pair):
    local, spread = pair
    assert list(kg.degrees(kg.reverse(spread, keep="x")).columns) == ["id", "value"]
    found = kg.bfs(kg.join(spread, {"v5": -1}, "age"), "v5", keep=["x", "age"], predecessors=True)
    assert list(found.columns) == ["id", "value", "predecessor", "x", "age"]
    assert found.to_numpy("x").tolist() == [index / 7 for index in range(local.num_vertices)]
    assert found.to_numpy("age").tolist() == [-1 if vertex == "v5" else None for vertex in local.ids]
    assert type(found.values) is np.ndarray
    with pytest.raises(kg.InputError, match="'y', which is no vertex attribute"):
        kg.degrees(spread, keep="y")


def test_a_distance_that_overflows_between_workers(client, small_partitions):
    with small_partitions():
        graph = kg.Graph.from_edges([1, 17], [17, 6], [1e308, 1e308], vertices=range(20))
    with pytest.raises(kg.InputError, match=r"from 17 to 6 .* past the largest float"):
        kg.sssp(graph, 1, cluster=client)


@pytest.mark.parametrize("value", ["int64", object])
def test_initial_values_are_matched_by_id(client, pair, value):
    def number(v, messages):
        v.value = v.index if v.value is None else v.value
        v.vote_to_halt()

    program = kg.program(number, value=value, compile=False)
    whole = kg.run(pair[1], program, initial=None if value is object else np.arange(pair[0].num_vertices))
    cut = OPERATORS["subgraph"](pair[1])
    expected = {id: index for index, id in enumerate(pair[0].ids.tolist()) if index % 3}
    assert kg.run(cut, program, initial=whole).to_dict() == expected
    if value is not object:
        assert kg.run(cut, program, initial=expected).to_dict() == expected


def test_a_union_of_graphs_here_and_there(client, pair, small_partitions):
    local, placed = pair
    with small_partitions():
        day = kg.Graph.from_edges([f"v{x}x" for x in range(9000)], ["v5"] * 9000, np.arange(9000))
    found = kg.union(placed, day, placed)
    assert found.options.cluster is client
    assert_same_graph(found, kg.union(local, day, local))
