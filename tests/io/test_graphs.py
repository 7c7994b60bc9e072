"""From input to graph and back, through the public names."""

import json
import runpy
import subprocess
import sys
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest

import kvgraph as kg

ROOT = Path(__file__).parents[2]
DATA = ROOT.parent / "shared" / "data"


def edges(graph):
    return sorted(tuple(row.values()) for row in graph.edges().read_all().to_pylist())


@pytest.mark.parametrize(
    ("name", "vertices", "rows", "directed"),
    [
        ("Wiki-Vote.txt", 7115, 103689, True),
        ("email-Eu-core.txt", 1005, 25571, True),
        ("luxembourg_osm.mtx", 114599, 119666, False),
        ("rome99.gr", 3353, 8870, True),
        ("out.moreno_crime_crime", 1380, 1476, False),
        ("ldbc/example-directed.e", 10, 17, True),
        ("ldbc/example-undirected.properties", 9, 12, False),
    ],
)
@pytest.mark.filterwarnings("error")
def test_public_graphs(name, vertices, rows, directed):
    if not (DATA / name).exists():
        pytest.skip(f"{name} is not in ../shared/data")
    graph = kg.read(DATA / name)
    assert (graph.num_vertices, graph.num_edges, graph.directed) == (vertices, rows, directed)


@pytest.mark.parametrize(
    ("content", "ids"),
    [
        ("9007199254740992 1 0.5\n9007199254740993 2 0.5\n", [1, 2, 2**53, 2**53 + 1]),
        ("5 900000000000\n-3 5\n", [-3, 5, 900000000000]),
        ("7 8\n007 9\nNA null\n", ["007", "7", "8", "9", "NA", "null"]),
        ("% bip\n1 1\n2 1\n", ["L1", "L2", "R1"]),
        ("source,target\n", []),
    ],
)
def test_ids(file, content, ids):
    assert kg.read(file(content)).ids.tolist() == ids


def test_one_text_id_after_a_million_integer_rows(file):
    graph = kg.read(file("".join(f"{i} {i + 1}\n" for i in range(1000)) * 1000 + "x 1\n"), memory="64MB")
    assert graph.num_edges == 1_000_001
    assert graph.ids.tolist() == sorted([*map(str, range(1001)), "x"])


def test_isolated_vertices_and_loops(file):
    matrix = kg.read(file("%%MatrixMarket matrix coordinate pattern symmetric\n4 4 2\n2 1\n3 3\n"))
    listed = kg.read(file("1 2\n3 3\n"), directed=False, vertices=file("1\n2\n3\n4\n", "v.txt"))
    for graph in (matrix, listed):
        assert graph.num_edges == 2
        assert sorted(map(sorted, nx.connected_components(kg.to_networkx(graph)))) == [[1, 2], [3], [4]]


@pytest.mark.parametrize("name", ["g.csv", "g.tsv.bz2", "g.txt", "g.parquet", "g.arrow", "g.jsonl.gz"])
@pytest.mark.parametrize("ids", [[-5, 0, 2**60], ["#a", "Smith, J.", 'é "b"\n']])
def test_round_trip(tmp_path, name, ids):
    a, b, c = ids
    rows = [(a, b, 0.1 + 0.2), (a, b, 1e300), (c, a, 3.0), (c, c, -0.5)]
    kg.write(kg.read(pd.DataFrame(rows, columns=["source", "target", "weight"])), tmp_path / name)
    assert edges(kg.read(tmp_path / name)) == rows


def test_giraph_output(file, tmp_path):
    graph = kg.read(file("1 2\n"), directed=False, vertices=file("id,value\n1,0.5\n3,7\n", "v.csv"))
    kg.write(graph, tmp_path / "g.json")
    rows = list(map(json.loads, (tmp_path / "g.json").read_text().splitlines()))
    assert rows == [[1, 0.5, [[2, 1]]], [2, None, [[1, 1]]], [3, 7, []]]


@pytest.mark.parametrize("kind", [nx.Graph, nx.DiGraph, nx.MultiGraph, nx.MultiDiGraph])
def test_networkx_and_scipy(kind):
    network = kind([("b", "a", {"weight": 2.0}), ("b", "a", {"weight": 3.0}), ("c", "c", {"weight": 5.0})])
    network.add_node("z", age=3)
    graph = kg.read(network)
    back = kg.to_networkx(graph)
    assert type(back) is kind
    assert nx.utils.graphs_equal(back, network)
    for weight in ("weight", None):
        expected = nx.to_numpy_array(network, nodelist="abcz", weight=weight)
        assert np.array_equal(kg.to_scipy(graph, weight).toarray(), expected)


def test_a_saved_graph_takes_no_settings(file, tmp_path):
    kg.read(file("1 2\n")).save(tmp_path / "g.kvg")
    assert edges(kg.read(tmp_path / "g.kvg", memory="64MB")) == [(1, 2)]
    with pytest.raises(kg.InputError, match="directed does not apply to a saved graph"):
        kg.read(tmp_path / "g.kvg", directed=False)


def test_files_need_no_optional_library(file, tmp_path):
    code = (
        "import sys, kvgraph as kg; kg.write(kg.read(sys.argv[1]), sys.argv[2]);"
        "print({'pandas', 'networkx', 'scipy.sparse', 'pyarrow.parquet'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", code, file("source,target,weight\na,b,0.5\n"), tmp_path / "out.csv"]
    assert subprocess.check_output(command, text=True) == "set()\n"


def test_duckdb_example(capsys):
    runpy.run_path(str(ROOT / "docs" / "examples" / "duckdb_join.py"))
    network = nx.DiGraph([("Ada", "Cy"), ("Bo", "Cy"), ("Di", "Cy"), ("Cy", "Ada")])
    network.add_node("Ed")
    ranks = {name: float(rank) for name, rank in map(str.split, capsys.readouterr().out.splitlines())}
    assert ranks == pytest.approx(nx.pagerank(network, max_iter=500), abs=1e-3)
