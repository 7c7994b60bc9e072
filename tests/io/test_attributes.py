"""Edge attributes that are text, dates, times and exact integers."""

import datetime as dt
import math

import networkx as nx
import numpy as np
import pyarrow as pa
import pytest

import kvgraph as kg
from tests.io.helpers import edges_of, load

NOON = dt.datetime(2024, 2, 29, 12, 0, 0, 5)
COLUMNS = {
    "text": pa.array(["é\0", "", None]),
    "day": pa.array([NOON.date(), None, dt.date(1900, 1, 1)]),
    "moment": pa.array([NOON, NOON.replace(year=2020), None]),
    "zoned": pa.array([NOON, None, NOON], pa.timestamp("us", "Europe/Oslo")),
    "clock": pa.array([dt.time(1, 2, 3), None, dt.time()], pa.time32("s")),
    "span": pa.array([dt.timedelta(3), None, dt.timedelta(-1)]),
    "exact": pa.array([2**63 - 1, -(2**63), 2**53 + 1]),
}
TABLE = pa.table({"source": [1, 1, 3], "target": [2, 2, 1], **COLUMNS})


@pytest.fixture
def graph(small_partitions):
    with small_partitions(1, 1):
        yield kg.read(TABLE, edge_attributes=list(COLUMNS))


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1", "9007199254740993"], [1, 2**53 + 1]),
        (["1", "2.5", "", "NA"], [1.0, 2.5, math.nan, math.nan]),
        (["1700000000000000", "NULL"], [1.7e15, math.nan]),
        (["1.50", "2", "x", "NA", ""], ["1.50", "2", "x", "NA", None]),
        (["7", "007"], ["7", "007"]),
        (["0.5", "9007199254740993"], ["0.5", "9007199254740993"]),
        (["NA", "NA"], ["NA", "NA"]),
        (["", ""], [math.nan, math.nan]),
        (["2024-02-29", ""], [NOON.date(), None]),
        (["2024-02-29", "2023-02-29"], ["2024-02-29", "2023-02-29"]),
        (["2024-02-29", "2024-02-29T12:00:00.000005"], [dt.datetime(2024, 2, 29), NOON]),
        (["2024-02-29 13:00:00.000005+01:00"], [NOON.replace(tzinfo=dt.UTC)]),
    ],
)
def test_a_column_of_text_gets_one_type_whatever_the_batches(file, cells, values):
    path = file("source,target,x\n" + "".join(f"{n},0,{cell}\n" for n, cell in enumerate(cells)))
    for batch_bytes in (16, 1 << 20):
        found = [edge[2] for edge in load(path, batch_bytes, edge_attributes="x").edges]
        assert list(map(type, found)) == list(map(type, values))
        assert list(map(str, found)) == list(map(str, values))


def test_they_survive_saving_and_writing(graph, tmp_path):
    graph.save(tmp_path / "g.kvg")
    assert kg.read(tmp_path / "g.kvg").edges().read_all().equals(TABLE)
    kg.write(graph, tmp_path / "g.arrow")
    assert kg.read(tmp_path / "g.arrow", edge_attributes=list(COLUMNS)).edges().read_all().equals(TABLE)
    kg.write(kg.map_edges(graph, {"text": None}), tmp_path / "g.csv")
    names = ["day", "moment", "zoned", "exact"]
    again = kg.read(tmp_path / "g.csv", edge_attributes=names).edges().read_all()
    assert again.select(names).to_pylist() == TABLE.select(names).to_pylist()


def test_they_survive_operators(graph):
    rows = edges_of(graph)
    assert edges_of(kg.reverse(graph)) == [(1, 3, *rows[2][2:]), *((2, 1, *row[2:]) for row in rows[:2])]
    assert edges_of(kg.subgraph(graph, vertices={1, 3})) == rows[2:]
    assert edges_of(kg.subgraph(graph, edges=lambda e: e.text == "")) == rows[1:2]
    assert edges_of(kg.subgraph(graph, edges=lambda e: e.day > np.datetime64("2000"))) == rows[:1]
    assert kg.triplets(graph).read_all().equals(TABLE)
    changes = {"local": "zoned", "zoned": None, "day": lambda e: e.day + 1}
    mapped = kg.map_edges(graph, changes).edges().read_all()
    assert mapped["local"].equals(TABLE["zoned"])
    assert mapped["day"].to_pylist() == [dt.date(2024, 3, 1), None, dt.date(1900, 1, 2)]


def test_merging(graph):
    first = kg.merge_edges(graph, "min").edges().read_all().to_pylist()[0]
    assert (first["text"], first["day"], first["moment"].year) == ("é\0", NOON.date(), 2020)
    assert edges_of(kg.merge_edges(graph))[0] == (*edges_of(graph)[0][:-1], -1)
    with pytest.raises(kg.InputError, match="'day' holds no numbers"):
        kg.merge_edges(graph, {"day": "sum"})


def test_a_program_reads_them_and_its_new_edges_have_nulls(graph):
    @kg.program(value=object, compile=False)
    def note(v, messages):
        v.value = list(v.edge_attribute("text")), len(v.edge_attribute("day"))
        if v.index == 1:
            v.add_edge(1, 2)
        v.vote_to_halt()

    result = kg.run(graph, note)
    assert result.to_dict() == {1: (["é\0", ""], 2), 2: ([], 0), 3: ([None], 1)}
    assert edges_of(result.graph)[2] == (2, 3, *[None] * 6, 0)


def test_from_python():
    columns = {"a": ["x", None], "b": np.array(["p", "qq"]), "c": np.array(["2024-02-29", "NaT"], "M8[D]")}
    expected = [(1, 2, "x", "p", NOON.date()), (2, 3, None, "qq", None)]
    graph = kg.Graph.from_edges([1, 2], [2, 3], attributes=columns)
    assert edges_of(graph) == expected
    assert edges_of(kg.read(kg.to_networkx(graph), edge_attributes=["a", "b", "c"])) == expected


def test_nulls_reach_networkx_and_pandas_in_forms_that_they_accept(file, tmp_path):
    edges, people = (
        file("src,dst,kind,km\n1,2,,\n2,3,road,4\n"),
        file("id,age,city\n1,,\n2,7,Oslo\n", "v.csv"),
    )
    graph = kg.read(edges, edge_attributes=["kind", "km"], vertices=people)
    nx.write_graphml(kg.to_networkx(graph), tmp_path / "g.graphml")
    again = nx.read_graphml(tmp_path / "g.graphml")
    assert list(again.edges(data=True)) == [("1", "2", {}), ("2", "3", {"kind": "road", "km": 4})]
    assert dict(again.nodes(data=True)) == {"1": {}, "2": {"age": 7, "city": "Oslo"}, "3": {}}
    frame = kg.bfs(graph, 2, predecessors=True, keep=["age", "city"]).to_pandas()
    assert frame.isna().sum().to_dict() == {"id": 0, "value": 1, "predecessor": 2, "age": 2, "city": 2}


def test_refused(file):
    with pytest.raises(kg.InputError, match="line 3: a value of 'x' has 4,097 bytes"):
        kg.read(file(f"src,dst,x\n1,2,a\n2,3,{'a' * 4097}\n"), edge_attributes="x")
    with pytest.raises(kg.InputError, match="'x' is list"):
        kg.read(pa.table({"src": [1], "dst": [2], "x": [[1]]}), edge_attributes="x")
    with pytest.raises(kg.InputError, match="would lose digits of 9007199254740993"):
        kg.read(pa.table({"src": [1, 1], "dst": [2, 2], "x": [2**53 + 1, None]}), edge_attributes="x")
