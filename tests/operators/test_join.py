"""What `join` takes for the ids, and that it loses no column and no row in silence."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import kvgraph as kg
from tests.operators.helpers import rows

EDGES = pa.table({"source": [1, 2], "target": [2, 3]})


@pytest.fixture
def path(small_partitions):
    with small_partitions(bits=1):
        return kg.read(EDGES)


@pytest.mark.parametrize("index", [[1, 2, 3], range(1, 4)])
def test_the_id_column_is_not_guessed(path, index, tmp_path):
    frame = pd.DataFrame({"n_tx": [3, 1, 2], "risk": [0.1, 0.2, 0.3]}, index=index)
    frame.to_csv(tmp_path / "risks.csv")
    for data in (frame, tmp_path / "risks.csv"):
        with pytest.raises(kg.InputError, match=r"'n_tx', is not named like one.*on=.*rename_axis"):
            kg.join(path, data)
        with pytest.raises(kg.InputError, match="vertex_id="):
            kg.read(EDGES, vertices=data)
    for name in ("id", "wallet"):
        assert rows(kg.join(path, frame.rename_axis(name)).vertices()) == list(frame.itertuples(name=None))
    assert rows(kg.join(path, frame, on="n_tx").vertices()) == [(1, 0.2), (2, 0.3), (3, 0.1)]
    assert kg.join(path, frame.rename(columns={"n_tx": "userId"})).vertex_attributes == ["risk"]


def test_a_first_column_of_text_is_the_id_only_if_no_other_is_text():
    graph = kg.Graph.from_edges(["ann"], ["bo"])
    assert rows(kg.join(graph, pa.table({"who": ["bo"], "age": [7]})).vertices())[1] == ("bo", 7)
    with pytest.raises(kg.InputError, match="cannot tell which column"):
        kg.join(graph, pa.table({"manager": ["ann"], "employee": ["bo"]}))


def test_a_join_that_matches_nothing_warns(path, recwarn):
    graph = kg.Graph.from_edges(["0xAB"], ["0xCD"])
    kg.join(graph, {"0xab": 1, "0xCD": 2})
    assert not recwarn.list
    with pytest.warns(kg.KvgraphWarning, match="no row matches.*'0xab'.*'0xAB'"):
        kg.join(graph, {"0xab": 1})
    with pytest.warns(kg.KvgraphWarning, match="no row matches.* -7,.* 1$"):
        kg.join(path, kg.degrees(kg.Graph.from_edges([-7], [8])))


def test_a_second_result_keeps_its_columns(path):
    graph = kg.join(path, kg.bfs(path, 1, predecessors=True), "d1")
    graph = kg.join(graph, kg.bfs(graph, 2, predecessors=True, keep="d1"), "d2")
    assert graph.vertex_attributes == ["d1", "predecessor", "d2", "d2_predecessor"]
    assert rows(graph.vertices()) == [(1, 0, None, None, None), (2, 1, 1, 0, None), (3, 2, 2, 1, 2)]


def test_a_series_is_joined_by_its_index(path):
    risks = pd.Series([0.3, 0.1], [3, 1])
    expected = [(1, 0.1), (2, None), (3, 0.3)]
    for series, name, attribute in [
        (risks, None, "value"),
        (risks.rename("risk"), None, "risk"),
        (risks.rename("risk").rename_axis("risk"), "score", "score"),
    ]:
        graph = kg.join(path, series, name)
        assert (graph.vertex_attributes, rows(graph.vertices())) == ([attribute], expected)
    counts = pd.Series([2, 3, 2], name="wallet").value_counts()
    assert rows(kg.join(path, counts).vertices()) == [(1, None), (2, 2), (3, 1)]


@pytest.mark.parametrize("table", [pa.table, pd.DataFrame, pl.DataFrame])
def test_lists_of_one_length_are_vectors(path, table):
    data = table({"id": [1, 3], "place": [[3.0, 4.0], [6.0, 8.0]], "tags": [[1], [2, 3]]})
    for graph in (kg.join(path, data), kg.read(EDGES, vertices=data)):
        assert graph.vertices().schema.field("place").type == pa.list_(pa.float64(), 2)
        assert rows(graph.vertices()) == [(1, [3, 4], [1]), (2, None, None), (3, [6, 8], [2, 3])]
        norms = kg.map_vertices(graph, {"norm": lambda v: np.linalg.norm(v.place, axis=1)})
        assert np.array_equal(norms.vertices().read_all()["norm"], [5, np.nan, 10], equal_nan=True)


def test_partitions_without_a_list_have_null_vectors(small_partitions):
    with small_partitions():
        graph = kg.join(kg.Graph.from_edges(range(9), range(1, 10)), {5: [1, 2]}, "place")
    assert rows(graph.vertices()) == [(vertex, [1, 2] if vertex == 5 else None) for vertex in range(10)]
    assert graph.vertices().schema.field("place").type == pa.list_(pa.int64(), 2)
