"""Vertex attributes of every Arrow type reach their vertices, and both ends of the edges, unchanged."""

import datetime
import decimal

import pyarrow as pa
import pytest

import kvgraph as kg

COLUMNS = {
    "int8": pa.array([-1, None, 0, 7], pa.int8()),
    "uint64": pa.array([2**64 - 1, 0, None, 1], pa.uint64()),
    "float32": pa.array([0.1, None, -0.0, 3], pa.float32()),
    "bool": pa.array([True, None, False, True]),
    "text": pa.array(["", None, "é\0", "x" * 3000]),
    "bytes": pa.array([b"\xff", b"", None, b"\0"], pa.large_binary()),
    "time": pa.array([datetime.datetime(2020, 1, 2), None, None, datetime.datetime(1900, 1, 1)]),
    "decimal": pa.array([decimal.Decimal("1.25"), None, decimal.Decimal("-3.00"), decimal.Decimal(0)]),
    "record": pa.array([{"a": 1, "b": True}, None, {"a": None, "b": False}, {"a": 0, "b": None}]),
    "vector": pa.array([[1.0, 2.0], [None, 0.0], [0.0, 0.0], [5.0, 6.0]], pa.list_(pa.float64(), 2)),
    "list": pa.array([["a"], [], None, [None, "b"]]),
    "nothing": pa.nulls(4),
}


@pytest.mark.parametrize("options", [{}, {"memory": 1000, "message_memory": 0}])
def test_attributes_survive(small_partitions, options):
    table = pa.table({"id": [8, 2, 5, 0], **COLUMNS})
    with small_partitions():
        graph = kg.Graph.from_edges(range(9), [8, 5, 2, 0, 0, 2, 1, 8, 5], **options)
    graph = kg.join(graph, pa.concat_tables([table.slice(1), table]))  # repeated rows are harmless
    given = {row["id"]: row for row in table.to_pylist()}
    expected = [given.get(vertex, dict.fromkeys(COLUMNS) | {"id": vertex}) for vertex in range(9)]
    assert graph.vertices().read_all().to_pylist() == expected
    for edge in kg.triplets(graph).read_all().to_pylist():
        assert all(edge[f"target_{name}"] == expected[edge["target"]][name] for name in COLUMNS)


@pytest.mark.parametrize("values", [[1, 2], [0, None], ["", None], [["a"], ["b"]]])
def test_two_different_rows_are_refused(values):
    with pytest.raises(kg.InputError, match="vertex 2 is listed twice"):
        kg.join(kg.Graph.from_edges([1], [2]), pa.table({"id": [2, 2], "x": values}))
