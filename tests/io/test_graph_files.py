"""The formats of other graph tools. Where a library writes one, its own graph is what must come back."""

import datetime as dt
import json
import sys
import zipfile

import igraph
import networkx as nx
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import kvgraph as kg
from tests.io.helpers import load

MTX = "%%MatrixMarket matrix coordinate "
GRAPHML = '<graphml xmlns="http://graphml.graphdrawing.org/xmlns">{}</graphml>'
MIXED = GRAPHML.format(
    '<graph edgedefault="directed"><edge source="a" target="b"/>'
    '<edge source="b" target="c" directed="false"/></graph>'
)
CYCLE = [("a", "b", 1), ("b", "c", 1), ("c", "a", 1)]


@pytest.mark.parametrize("batch_bytes", [256, 1 << 20])
@pytest.mark.parametrize(
    ("name", "content", "settings", "edges", "lone"),
    [
        ("m.csv", ",a,b,c\na,0,1,0\nb,0,0,1\nc,1,0,0\n", {}, CYCLE, []),
        ("m.txt", '"a" "b" "c"\n"a" 0 1 0\n"b" 0 0 1\n"c" 1 0 0\n', {}, CYCLE, []),
        ("m.csv", "who;a;b;z\nb;1,5;;\na;;;\nz;NA;0;0\n", {}, [("b", "a", 1.5)], ["z"]),
        ("m.csv", "a,b,c\n0,1,0\n0,0,1\n1,0,0\n", {"format": "matrix"}, CYCLE, []),
        (
            "m.csv",
            "0,2,0\n2,3,0\n0,0,0\n",
            {"format": "matrix", "directed": False},
            [(0, 1, 2), (1, 1, 3)],
            [2],
        ),
        (
            "m.csv",
            ",x,y\n1,0,2\n",
            {"format": "matrix", "bipartite": True},
            [("row:1", "column:y", 2)],
            ["column:x"],
        ),
        ("g.sif", "A pp B\nC pp D E\nF\n", {}, [("A", "B", "pp"), ("C", "D", "pp"), ("C", "E", "pp")], ["F"]),
        (
            "g.sif",
            "New York\tto\t7\n7\tback\tNew York\n",
            {"where": "interaction=to"},
            [("New York", "7", "to")],
            [],
        ),
        ("g.sif", "SRC pp DST EGFR\n", {}, [("SRC", "DST", "pp"), ("SRC", "EGFR", "pp")], []),
        ("g.sif", "SRC pp DST\n", {}, [("SRC", "DST", "pp")], []),
        ("g.sif", "source interaction target\nA pp B\n", {}, [("A", "B", "pp")], []),
        ("g.sif", "A pp B\n" * 9 + "A pd B B\nA pp B\n", {}, [("A", "B", "pp"), ("A", "B", "pd")], []),
        ("g", "1 2 {}\n2 3 {'Weight': 2.5}\n", {}, [(1, 2, 1), (2, 3, 2.5)], []),
        ("g.jsonl", f'{{"src": {2**64}, "dst": 1}}\n', {"ids": "text"}, [(str(2**64), "1")], []),
        ("g.nt", "<x:a> <x:p> <x:b> .\n", {}, [("x:a", "x:b", "x:p")], []),
        (
            "g",
            '# note\n_:b.1<x:\\u0070>"a\\u0020\\"b"@EN.\n<x:a> <x:p> "1"^^<x:int> . # more\n',
            {},
            [("_:b.1", '"a \\"b"@en', "x:p"), ("x:a", '"1"^^<x:int>', "x:p")],
            [],
        ),
        ("g", "1 2 {}\n2 3 {'weight': 2.5}\n", {}, [(1, 2, 1), (2, 3, 2.5)], []),
        (
            "g",
            "a b,c,{'k': 'x, y', 'km': np.int64(3)}\n",
            {"edge_attributes": ["k", "km"]},
            [("a b", "c", "x, y", 3)],
            [],
        ),
        ("g.adjlist", "a b c # note\nz # " + "long " * 40 + "\n", {}, [("a", "b"), ("a", "c")], ["z"]),
        ("g.adjlist", "a #tea\n#tea b\n", {"comments": False}, [("a", "#tea"), ("#tea", "b")], []),
        (
            "g.jsonl",
            '{"at": 1, "to": "007", "from": "7", "weight": 2}\n\n{"from": 8, "to": "7", "weight": 0.5}\n',
            {"edge_attributes": "weight"},
            [("7", "007", 2), ("8", "7", 0.5)],
            [],
        ),
        ("g.graph", "% x\n4 2\n2\n% y\n1 4\n\n2\n", {}, [(1, 2), (2, 4)], [3]),
        ("g.graph", "3 1 11\r\n5 2 7\r\n6 1 7\r\n8", {"directed": True}, [(1, 2, 7), (2, 1, 7)], [3]),
        ("m.mtx", MTX + "unsigned-integer general\n2 2 1\n1 2 3\n", {}, [(1, 2, 3)], []),
        ("m.mtx", MTX + "real general\n2 2 1\n1 2 1.5D+00\n", {}, [(1, 2, 1.5)], []),
        ("m.mtx", MTX + "integer general\n%3 3 2\n1 1 5\n1 2 1\n", {}, [(1, 1, 5), (1, 2, 1)], [3]),
        (
            "m.mtx",
            MTX + "pattern general\n1 2 1\n1 1\n",
            {"bipartite": True},
            [("row:1", "column:1")],
            ["column:2"],
        ),
        ("g.net", '*Vertices 3\n1 "x"\n2 "x"\n*Arcs\n*Edges\n1 2 4\n', {}, [(1, 2, 4)], [3]),
        (
            "g",
            "*Vertices 3\n*Arcslist\n1 2 3\n*Edges\n2 3\n",
            {"directed": True},
            [(1, 2), (1, 3), (2, 3), (3, 2)],
            [],
        ),
        (
            "g.gml",
            "graph [ node [ id 1 ] node [ id 2 ]" + " edge [ source 1 target 2 weight 1e-05 ]" * 2 + "]",
            {},
            [(1, 2, 1e-5)] * 2,
            [],
        ),
        (
            "g.json",
            '{"nodes": [{"n": "x"}, {"n": "y"}], "links": [{"source": 1, "target": 0}]}',
            {},
            [(1, 0)],
            [],
        ),
        ("g.json", '[{"dst": 1, "src": 2}]', {}, [(2, 1)], []),
        ("g.xml", MIXED, {"directed": True}, [("a", "b"), ("b", "c"), ("c", "b")], []),
        (
            "g.graphml",
            GRAPHML.format(
                '<key id="w" for="edge" attr.name="Weight" attr.type="double"><default>3</default></key>'
                + "<graph>"
                + '<edge id="e" source="1" target="2"/>' * 2
                + "</graph>"
            ),
            {},
            [(1, 2, 3)] * 2,
            [],
        ),
    ],
)
def test_read(file, name, content, settings, edges, lone, batch_bytes):
    loaded = load(file(content, name), batch_bytes, **settings)
    assert (loaded.edges, loaded.ids) == (edges, {end for edge in edges for end in edge[:2]} | set(lone))


@pytest.mark.parametrize(
    ("name", "content", "settings", "message"),
    [
        ("g.adjlist", "# made\na 2\nb {}\nc {}\nb 0\n", {}, "multiline adjacency list"),
        ("g.adj", "AdjacencyGraph\n2\n1\n0\n1\n1\n", {}, "Ligra"),
        (
            "g.parquet",
            "version https://git-lfs.example/spec/v1\noid sha256:00\nsize 9\n",
            {},
            "Git LFS pointer",
        ),
        ("out.g", "% asym dynamic\n1 2 +1 5\n1 2 -1 6\n", {"weight": False}, "line 3: .*KONECT's dynamic"),
        ("g.txt", "digraph G {\na -> b\n}\n", {}, "DOT"),
        ("g.adjlist", "a b #c\n", {}, "line 1: .*--no-comments"),
        ("m.csv", "a,b,c\n0,1,0\n0,0,1\n1,0,0\n", {}, "--format matrix"),
        ("m.csv", ",a,b,c\n,m,m,m\na,0,1,0\nb,0,0,1\n", {}, "cannot tell which columns"),
        ("m.csv", "c,b,a,\n0,1,0,a\n1,0,0,b\n0,0,1,c\n", {}, "line 2: expected 3 fields"),
        ("m.csv", ",x,y,z\nann,0,1,0\nbo,1,1,0\ncy,0,0,1\n", {}, "--format matrix"),
        ("m.csv", ",u1,u2,u3\ns1,1,0,1\ns2,0,1,1\n", {}, "--format matrix"),
        ("m.csv", ",u1,u2,u3\ns1,5,0,2\n", {}, "--format matrix"),
        ("m.csv", ",u1,u2\ns1,1,0\ns2,0,1\n", {}, "--format matrix"),
        ("g.jsonl", f'{{"src": {2**64}, "dst": 1}}\n', {}, "past 64 bits.*--ids text"),
        (
            "g.jsonl",
            '{"src": 1, "dst": 2}\n' * 1000 + '{"src": 1, "dst": 2, "Weight": 3}',
            {},
            "line 1001: .*weight",
        ),
        ("m.csv", "0,1\n1,0\n1,1\n", {"format": "matrix"}, "line 3: .*--bipartite"),
        ("m.csv", "0,1\n2,0\n", {"format": "matrix", "directed": False}, "not symmetric"),
        ("g.graph", "3 1\n2\n3\n\n", {}, "both its ends"),
        ("g.graph", "2 2\n2\n1\n", {}, "declares 2 edges but holds 1"),
        ("g.graph", "1 2\n2 3\n3 4\n", {}, "--format delimited"),
        ("g.sif", "a" * 2000 + " pp" + " b" * 2000, {}, "split the line"),
        ("g.sif", "A B\n", {}, "line 1: expected a source"),
        ("g.nt", "<x:a> <x:p> <x:b> <x:graph> .\n", {}, "line 1: expected a subject"),
        ("g.jsonl", '{"src": 1, "dst": 2}\n\n{"src": 1}\n', {}, "line 3: an id is missing"),
        ("g", "1 2 {}\n" * 1000 + "1 2 {'weight': 2}\n", {}, "line 1001: .*--weight-column weight"),
        ("g.json", '{"nodes": [{"id": "a"}], "links": [{"source": 0, "target": 0}]}', {}, "no node's id"),
        ("g.graphml", MIXED, {}, "both directed and undirected"),
        ("g.graphml", GRAPHML.format("<graph/><graph/>"), {}, "2 graphs"),
        ("g.gexf", "<gexf><graph", {}, "cannot be read as GEXF.*line 1"),
        ("g.net", "*Vertices 2\n*Arcs\n1 3\n", {}, "line 3: '3' is no vertex"),
        ("g.net", "*Vertices 2000000000\n", {}, "the limit is"),
        ("g.xlsx", "1,2\n", {}, "cannot be read as a workbook"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_refused(file, name, content, settings, message):
    with pytest.raises(kg.InputError, match=message):
        load(file(content, name), **settings)


def write_node_link(network, path):
    path.write_text(json.dumps(nx.node_link_data(network, edges="links")))


WRITERS = {"graphml": nx.write_graphml, "gexf": nx.write_gexf, "gml": nx.write_gml, "json": write_node_link}


@pytest.mark.parametrize("kind", [nx.MultiDiGraph, nx.MultiGraph])
@pytest.mark.parametrize("suffix", WRITERS)
def test_direction_weights_attributes_and_isolated_vertices_come_through(tmp_path, suffix, kind):
    network = kind([("007", "é <b>", {"weight": 0.5, "road": "A1"}), ("007", "é <b>", {"weight": 2.0})])
    network.add_node("lone", age=3)
    WRITERS[suffix](network, path := tmp_path / f"g.{suffix}")
    graph = kg.read(path)
    assert graph.directed == network.is_directed()
    edges = graph.edges().read_all().select(["source", "target", "weight", "road"]).to_pydict()
    assert list(edges.values()) == [["007"] * 2, ["é <b>"] * 2, [0.5, 2], ["A1", None]]
    assert graph.vertices().read_all().select(["id", "age"]).to_pydict() == {
        "id": ["007", "lone", "é <b>"],
        "age": [None, 3, None],
    }


def test_pajek_and_edge_lists_as_other_libraries_write_them(tmp_path):
    network = nx.gnm_random_graph(20, 60, seed=1, directed=True)
    nx.set_edge_attributes(network, {edge: sum(edge) / 4 + 1 for edge in network.edges}, "weight")
    nx.write_pajek(network, tmp_path / "g.net"), nx.write_edgelist(network, tmp_path / "g.edges")
    nx.to_pandas_adjacency(network).to_csv(tmp_path / "g.csv")
    nx.to_pandas_edgelist(network).to_json(tmp_path / "g.jsonl", orient="records", lines=True)
    for path in tmp_path.iterdir():
        assert sorted(load(path, 4096).edges) == sorted(network.edges(data="weight")), path.name


def test_the_limit_of_size_and_the_missing_extra_are_named(file, monkeypatch):
    with pytest.raises(kg.InputError, match=r"larger than 1 MiB.*--memory"):
        kg.read(file(GRAPHML.format(" " * 2**20), "g.graphml"), memory="64MB")
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    with pytest.raises(kg.InputError, match=r"needs openpyxl: pip install \"kvgraph\[formats\]\""):
        kg.read(file("", "g.xlsx"))


def test_written_graphml_reads_in_igraph(tmp_path):
    ids, attributes = ['a"<&>', "two\nlines"], {"day": [dt.date(2024, 1, 2), None], "n": [2**40, 1]}
    graph = kg.Graph.from_edges(
        ids[:1] * 2, ids[1:] * 2, [0.1, np.inf], False, vertices=["z"], attributes=attributes
    )
    kg.write(kg.join(graph, {"z": True}, "lone"), tmp_path / "g.graphml")
    read = igraph.Graph.Read_GraphML(str(tmp_path / "g.graphml"))
    assert (read.is_directed(), read.get_edgelist(), read.vs["lone"]) == (
        False,
        [(0, 1)] * 2,
        [False, False, True],
    )
    assert (read.es["weight"], read.es["day"], read.es["n"]) == (
        [0.1, np.inf],
        ["2024-01-02", ""],
        [2**40, 1],
    )
    assert list(nx.read_graphml(tmp_path / "g.graphml")) == [*ids, "z"]
    with pytest.raises(kg.InputError, match="no control characters"):
        kg.write(kg.Graph.from_edges(["\x01"], ["b"]), tmp_path / "bad.graphml")
    assert [path.name for path in tmp_path.iterdir()] == ["g.graphml"]


def test_workbooks_are_read_as_tables(tmp_path):
    path = tmp_path / "g.xlsx"
    edges = {"day": [dt.date(2024, 1, 2)] * 2, "From": [1.0, "007"], "To": ["#x ", 2], "Weight": [0.5, 2]}
    with pd.ExcelWriter(path, engine="openpyxl") as book:
        pd.DataFrame(edges).to_excel(book, sheet_name="Calls", startrow=2, startcol=1, index=False)
        pd.DataFrame({"id": ["z"], "age": [3]}).to_excel(book, sheet_name="Nodes", index=False)
        pd.DataFrame({"src": [2**60], "dst": [1]}).to_excel(book, sheet_name="Rounded", index=False)
        pd.DataFrame(np.eye(2), list("ab"), list("ba")).to_excel(book, sheet_name="Matrix")
    with pytest.raises(kg.InputError, match=r"'Calls', 'Nodes'.*--sheet"):
        load(path)
    loaded, day = load(path, sheet="calls", edge_attributes="day", vertices=path), dt.date(2024, 1, 2)
    assert (loaded.edges, loaded.listed) == (
        [("1", "#x ", 0.5, day), ("007", "2", 2, day)],
        {"z": {"age": 3}},
    )
    assert load(path, sheet="Matrix").edges == [("a", "b", 1), ("b", "a", 1)]
    with pytest.raises(kg.InputError, match="line 2: the ids look like floats"):
        load(path, sheet="Rounded")


@pytest.mark.parametrize("ids", [["007", "<r>&</r>", "=1+1", "http://x"], [7, 1234567890123456789]])
def test_a_written_workbook_has_its_ids_as_text(tmp_path, ids):
    openpyxl = pytest.importorskip("openpyxl")
    kg.degrees(kg.Graph.from_edges(ids, ids)).write(tmp_path / "r.xlsx")
    header, *rows = openpyxl.load_workbook(tmp_path / "r.xlsx").active.iter_rows()
    assert [cell.value for cell in header] == ["id", "value"]
    assert [(one.value, one.data_type, two.value) for one, two in rows] == [(str(x), "s", 2) for x in ids]
    assert b"<f>" not in zipfile.ZipFile(tmp_path / "r.xlsx").read("xl/worksheets/sheet1.xml")


def test_what_a_sheet_cannot_hold_is_refused(tmp_path):
    from kvgraph.io.export import write_table

    with pytest.raises(kg.InputError, match="1,048,575 rows"):
        write_table(tmp_path / "r.xlsx", pa.schema([]), [], rows=2**20)
    with pytest.raises(kg.InputError, match="32,767 characters"):
        kg.write(kg.Graph.from_edges(["a" * 2**15], ["b"]), tmp_path / "r.xlsx")
    assert not list(tmp_path.iterdir())
