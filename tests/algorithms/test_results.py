"""Which columns a result has, and how their nulls come out."""

import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import kvgraph as kg

BIG = 2**60 + 1
DAY = datetime.date(2020, 1, 2)
#: For the vertices 1 and 9. The others have nulls.
COLUMNS = {
    "name": pa.array(["ann", "bo"]),
    "age": pa.array([-1, BIG]),
    "size": pa.array([255, 0], pa.uint8()),
    "member": pa.array([False, True]),
    "score": pa.array([0.5, -1.0]),
    "born": pa.array([DAY, DAY]),
    "place": pa.array([[1, BIG], [-1, 4]], pa.list_(pa.int64(), 2)),
    "home": pa.array([{"zip": BIG, "x": 0.5}, {"zip": None, "x": 1.5}]),
    "tags": pa.array([[BIG, None], []]),
}


@pytest.fixture(scope="module")
def people(small_partitions):
    """The path 1>2>...>9 in three partitions."""
    with small_partitions():
        graph = kg.Graph.from_edges(range(1, 9), range(2, 10))
    return kg.join(graph, pa.table({"id": [1, 9], **COLUMNS}))


def test_a_result_has_only_its_own_columns(people):
    assert kg.degrees(people).to_arrow().schema.names == ["id", "value"]
    assert list(kg.bfs(people, 1, predecessors=True).columns) == ["id", "value", "predecessor"]
    assert kg.join(kg.Graph.from_edges([1], [9]), kg.degrees(people)).vertex_attributes == ["value"]


def test_keep_adds_attributes_of_any_type_in_its_order(people):
    names = list(COLUMNS)[::-1]
    result = kg.degrees(people, keep=names)
    assert result.to_arrow().schema.names == ["id", "value", *names]
    for name, column in COLUMNS.items():
        first, last = column.to_pylist()
        assert result.to_dict(name) == {1: first, **dict.fromkeys(range(2, 9)), 9: last}
    assert kg.join(kg.Graph.from_edges([1], [9]), result).vertex_attributes == ["value", *names]


def test_an_unknown_name_is_refused_before_the_run(people, tmp_path):
    with pytest.raises(kg.InputError, match=r"'nam', which is no vertex attribute.*'name'"):
        kg.components(people, keep="nam", checkpoint=tmp_path / "unused")
    assert not (tmp_path / "unused").exists()


def test_the_results_own_columns_keep_their_names():
    @kg.program(value=[("size", "int64"), ("id", "int64")], compile=False)
    def fill(v, messages):
        v.value = (5, 6)
        v.vote_to_halt()

    attributes = {"value": 1, "vertex_value": 2, "size": 3, "value_id": 4}
    graph = kg.map_vertices(kg.Graph.from_edges([0], [0]), attributes)
    own = {"id": 0, "size": 5, "value_id": 6}
    kept = {"vertex_vertex_value": 1, "vertex_value": 2, "vertex_size": 3, "vertex_value_id": 4}
    assert kg.run(graph, fill, keep=list(attributes)).to_arrow().to_pylist() == [own | kept]


def test_keep_is_inherited_from_reading():
    vertices = pa.table({"id": [1], "age": [30]})
    graph = kg.read(pa.table({"source": [1], "target": [2]}), vertices=vertices, keep="age")
    assert kg.degrees(kg.reverse(graph)).to_dict("age") == {1: 30, 2: None}
    without = kg.map_vertices(graph, {"age": None})
    with pytest.raises(kg.InputError, match=r"keep=\[\]"):
        kg.degrees(without)
    assert list(kg.degrees(without, keep=[]).columns) == ["id", "value"]


def test_keep_follows_a_program_that_changes_the_graph(people):
    @kg.program(compile=False)
    def shrink(v, messages):
        if 0 < v.index < 8:
            v.remove_vertex(v.index)
        v.vote_to_halt()

    result = kg.run(people, shrink, keep="age")
    assert result.to_dict("age") == {1: -1, 9: BIG}
    assert type(result.to_numpy("age")) is np.ndarray
    assert result.graph.vertex_attributes == list(COLUMNS)
    assert list(kg.degrees(result.graph).columns) == ["id", "value"]


def test_only_hop_counts_show_a_null_as_minus_one():
    graph = kg.Graph.from_edges([-1, 5], [3, 3])
    hops = kg.bfs(graph, -1, predecessors=True)
    assert type(hops.values) is np.ndarray and hops.values.tolist() == [0, 1, -1]
    assert hops.to_numpy("predecessor").tolist() == [None, -1, None]
    assert kg.sssp(graph, -1, predecessors=True).to_numpy("predecessor").tolist() == [None, -1, None]


@pytest.mark.parametrize(
    ("name", "first", "null", "last"),
    [
        ("name", "ann", None, "bo"),
        ("age", -1, None, BIG),
        ("size", 255, None, 0),
        ("member", False, None, True),
        ("born", DAY, None, DAY),
        ("place", [1, BIG], [None, None], [-1, 4]),
        ("home", (BIG, 0.5), (None, None), (None, 1.5)),
    ],
)
def test_nulls_in_numpy(people, name, first, null, last):
    assert kg.degrees(people, keep=name).to_numpy(name).tolist() == [first, *[null] * 7, last]


def test_nulls_among_floats_and_inside_lists(people):
    result = kg.degrees(people, keep=["score", "tags"])
    assert type(result.to_numpy("score")) is np.ndarray and np.isnan(result.to_numpy("score")[1:8]).all()
    first, null, *_ = result.to_numpy("tags")
    assert (first.tolist(), null) == ([BIG, None], None)


def test_nulls_in_pandas_cost_no_digit(people):
    frame = kg.degrees(people, keep=list(COLUMNS)).to_pandas()
    assert (frame["age"].dtype, frame["member"].dtype) == (pd.Int64Dtype(), pd.BooleanDtype())
    assert frame.iloc[1, 2:].isna().all()
    row = frame.iloc[0]
    assert [int(x) for x in (frame["age"][8], row["place"][1], row["home"]["zip"], row["tags"][0])] == [
        BIG
    ] * 4


def test_a_vertex_without_messages_is_masked_and_comes_last():
    def send(e):
        e.send_to_target(-e.source)

    result = kg.aggregate_messages(kg.Graph.from_edges([1, 2], [2, 3]), send, "max", message="int64")
    assert result.values.tolist() == [None, -1, -2]
    assert result.top()["id"].to_pylist() == [2, 3, 1]
    assert result.top(largest=False)["id"].to_pylist() == [3, 2, 1]


def test_true_is_the_larger_boolean(people):
    @kg.program(value="bool", compile=False)
    def last(v, messages):
        v.value = v.out_degree == 0
        v.vote_to_halt()

    assert kg.run(people, last).top(2)["id"].to_pylist() == [9, 1]


def test_a_calls_keep_does_not_stick_to_a_derived_graph(people):
    assert list(kg.degrees(kg.reverse(people, keep="name")).columns) == ["id", "value"]
