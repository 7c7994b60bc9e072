"""Integers in the functions of many rows, and as weights, against Python's own."""

import networkx as nx
import numpy as np
import pyarrow as pa
import pytest

import kvgraph as kg
from tests.operators.helpers import rows

ODD = 2**53 + 1


def with_x(values):
    return kg.map_vertices(kg.Graph.from_edges([1], [2], attributes={"x": values[:1]}), {"x": values})


def mapped(graph, function):
    return kg.map_vertices(graph, {"y": function}).vertices().read_all()["y"]


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint16", "int32", "uint32"])
def test_narrow_integers_widen(dtype):
    top = int(np.iinfo(dtype).max)
    graph = with_x(np.array([top, 100], dtype))
    assert mapped(graph, lambda v: v.x + v.x).to_pylist() == [2 * top, 200]
    assert mapped(graph, lambda v: 1 - v.x).to_pylist() == [1 - top, -99]
    assert kg.subgraph(graph, vertices=lambda v: v.x + v.x > top).num_vertices == 1 + (top < 200)
    total = kg.map_edges(graph, {"x": lambda e: e.x + e.source_x + e.target_x})
    assert rows(total.edges()) == [(1, 2, 2 * top + 100)]
    assert kg.subgraph(graph, edges=lambda e: e.x + e.x > top).num_edges == 1


def test_narrow_ids_vectors_and_records_widen():
    graph = kg.Graph.from_edges(np.array([100], np.int8), np.array([120], np.int8))
    assert rows(kg.map_edges(graph, {"x": lambda e: e.source + e.target}).edges()) == [(100, 120, 220)]
    vectors = with_x(np.array([[100, 100], [200, 3]], np.uint8))
    assert mapped(vectors, lambda v: v.x * v.x).to_pylist() == [[10000, 10000], [40000, 9]]
    dots = kg.map_edges(vectors, {"x": lambda e: np.einsum("ij,ij->i", e.source_x, e.target_x)})
    assert rows(dots.edges()) == [(1, 2, 20300)]
    records = with_x(np.array([(100, 0.5), (-100, 1)], [("a", "i1"), ("b", "f4")]))
    assert mapped(records, lambda v: v.x["a"] * 2).to_pylist() == [200, -200]


def test_a_copied_column_keeps_its_type():
    graph = with_x(np.array([100, 3], np.int8))
    assert mapped(graph, lambda v: v.x).type == pa.int8()
    assert kg.map_edges(graph, {"y": "target_x"}).edges().schema.field("y").type == pa.int8()


def added_in_place(v):
    total = v.x.copy()
    total += v.x
    return total


@pytest.mark.parametrize(
    "function",
    [
        lambda v: v.x + v.x,
        lambda v: -v.x - v.x - 1,
        lambda v: v.id * 4_000_000_000 * 4_000_000_000 / 2,
        lambda v: v.id**63,
        lambda v: v.id << 62,
        lambda v: np.where(v.id > 0, v.x, 0) * 4,
        lambda v: np.stack([v.x, v.x], axis=1).sum(axis=1),
        lambda v: np.sum(np.stack([v.x, v.x]), 0),
        lambda v: np.einsum("i,i->i", v.x, v.x),
        lambda v: v.x.astype(np.uint64) + v.id,
        added_in_place,
    ],
)
def test_overflow_is_an_error(function):
    with pytest.raises(kg.ProgramError, match="OverflowError"):
        mapped(with_x(np.array([2**62, 1])), function)


def test_what_fits_is_exact_and_uint64_wraps():
    graph = with_x(np.array([2**62, -(2**62)]))
    assert mapped(graph, lambda v: v.x - v.id % 2 + v.x).to_pylist() == [2**63 - 1, -(2**63)]
    hashed = mapped(graph, lambda v: v.id.astype(np.uint64) * 0x9E3779B97F4A7C15)
    assert hashed.to_pylist() == [vertex * 0x9E3779B97F4A7C15 % 2**64 for vertex in (1, 2)]


def read_text(folder, name, text):
    (folder / name).write_text(text)
    return kg.read(folder / name)


WEIGHTED = {
    "a list": lambda weight, _: kg.Graph.from_edges([1], [2], [weight]),
    "an array": lambda weight, _: kg.Graph.from_edges([1], [2], np.array([weight], np.uint64)),
    "tuples": lambda weight, _: kg.Graph.from_edge_tuples([(1, 2, weight)]),
    "a table": lambda weight, _: kg.read(pa.table({"source": [1], "target": [2], "weight": [weight]})),
    "NetworkX": lambda weight, _: kg.read(nx.DiGraph([(1, 2, {"weight": weight})])),
    "typed as text": lambda weight, _: kg.read(pa.table({"u": [1], "v": [2], "weight": [str(weight)]})),
    "Pajek": lambda weight, folder: read_text(folder, "g.net", f"*Vertices 2\n*Arcs\n1 2 {weight}\n"),
    "text": lambda weight, folder: read_text(folder, "g.txt", f"1 2 {weight}\n"),
    "among floats": lambda weight, folder: read_text(folder, "g.txt", f"1 2 {weight}\n2 3 0.5\n"),
    "Giraph": lambda weight, folder: read_text(folder, "g.txt", f"[1,0,[[2,{weight}]]]\n"),
    "mapped": lambda weight, _: kg.map_edges(with_x(np.array([weight, 0])), {"weight": "x"}),
}


@pytest.mark.parametrize("make", WEIGHTED.values(), ids=WEIGHTED)
def test_a_weight_that_float64_would_change(make, tmp_path):
    with pytest.raises(kg.InputError, match=f"weight {ODD} is an integer that float64 would change"):
        make(ODD, tmp_path)
    assert make(2**60, tmp_path).edges().read_all()["weight"][0].as_py() == 2**60


def test_a_threshold_that_float64_would_change():
    table = pa.table({"source": [1], "target": [2], "weight": [2.0**53]})
    graph = kg.read(table)
    with pytest.raises(kg.InputError, match="float64 would change"):
        kg.components(graph, threshold=ODD)
    with pytest.raises(kg.InputError, match="float64 would change"):
        kg.read(table, where=f"weight>={ODD}")
    with pytest.raises(kg.ProgramError, match="float64 would change"):
        kg.subgraph(graph, edges=lambda e: e.weight >= ODD)
    assert kg.subgraph(graph, edges=lambda e: e.weight >= 2**53).num_edges == 1
