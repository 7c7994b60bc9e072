"""`where=` on a graph gives what reading with it would."""

import datetime as dt
import warnings

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kvgraph as kg
from tests.sweeps import examples

START = dt.datetime(2024, 3, 30, 22)
ATTRIBUTES = ["count", "ratio", "kind", "flag", "day", "time", "zoned"]
CONDITIONS = [
    "amount>=0.9",
    "weight=0.1",
    ("AMOUNT", "not in", [0.9, 2]),
    "count!=1",
    "count<1.5",
    ("count", "in", [0, 2]),
    "ratio!=0.5",
    "kind=a",
    "kind!=a",
    "kind>a",
    "flag=true",
    "flag!=true",
    "day>=2024-03-31",
    "day!=2024-03-31",
    ("time", "<", START + dt.timedelta(hours=3)),
    "zoned>=2024-03-31 01:00",
    "zoned<2024-03-31T04:00+02:00",
    pc.field("ratio") > pc.field("count"),
    (pc.field("kind") == "b") | pc.field("count").is_null(),
]
OF_ENDS = ["sender!=3", ("receiver", "in", [1, 2, 5, 8]), pc.field("sender") < pc.field("receiver")]


def random_table(random, count, text_ids):
    def column(values, kind=None, nulls=True):
        return pa.array([random.choice([*values, None] if nulls else values) for _ in range(count)], kind)

    ids = [*range(12), *["x"] * text_ids]
    ids = list(map(str, ids)) if text_ids else ids
    moments = [START + dt.timedelta(hours=hours) for hours in range(6)]
    columns = {
        "sender": column(ids, nulls=False),
        "receiver": column(ids, nulls=False),
        "amount": column([0.1, 0.9, 2.0], pa.float32(), nulls=False),
        "count": column([0, 1, 2], pa.int64()),
        "ratio": column([0.5, 1.5, np.nan], pa.float64()),
        "kind": column(["a", "b", "ccc"], pa.string()),
        "flag": column([True, False], pa.bool_()),
        "day": column([moment.date() for moment in moments], pa.date32()),
        "time": column(moments, pa.timestamp("ms")),
        "zoned": column(moments, pa.timestamp("us", "Europe/Oslo")),
    }
    return pa.table(columns)


def contents(graph):
    """The vertices and edges in order. A null among numbers is NaN, which is not equal to itself."""
    edges = graph.edges(both_ways=True).read_all().to_pylist()
    edges = [{name: x if x == x else None for name, x in edge.items()} for edge in edges]
    return graph.directed, graph.num_edges, graph.vertices().read_all().to_pylist(), edges


@settings(max_examples=examples(75))
@given(st.randoms(use_true_random=True), st.booleans(), st.booleans(), st.sampled_from([0, 0, 6, 14]))
def test_it_equals_reading(small_partitions, tmp_path_factory, random, directed, text_ids, listed):
    table = random_table(random, random.choice([3, 12, 40]), text_ids)
    where = random.sample(CONDITIONS + OF_ENDS * directed, random.randint(1, 2))
    for_reader = ["amount=0.1" if each is CONDITIONS[1] else each for each in where]
    how = {"weight": "amount", "edge_attributes": ATTRIBUTES, "directed": directed}
    if listed:
        ids = [str(vertex) if text_ids else vertex for vertex in range(14 - listed, 14)]
        how["vertices"] = pa.table({"id": ids, "age": range(listed)})
    path = tmp_path_factory.mktemp("where") / "whole.kvg"
    with small_partitions(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "no row meets")
        whole = kg.read(table, **how)
        whole.save(path)
        *counts, vertices, edges = expected = contents(kg.read(table, where=for_reader, **how))
        assert contents(kg.read(path, where=where)) == expected
        assert contents(kg.subgraph(whole, where=where)) == (*counts, contents(whole)[2], edges)
        ends = {edge[end] for edge in edges for end in ("source", "target")}
        vertices = [vertex for vertex in vertices if vertex["id"] in ends]
        assert contents(kg.subgraph(whole, where=where, drop_isolated=True)) == (*counts, vertices, edges)


@pytest.mark.parametrize("where", ["n!=1", "at!=2024-01-01", "at>=2024-01-02 01:00+01:00", "flag=true"])
def test_it_equals_reading_text(tmp_path, where):
    path = tmp_path / "edges.csv"
    path.write_text(
        "src,dst,n,at,flag\n1,2,1,2024-01-01 00:00:00 UTC,False\n2,3,NA,NULL,\n3,4,,,\n"
        "4,5,2,2024-01-02T00:00Z,TRUE\n"
    )
    how = {"edge_attributes": ["n", "at", "flag"]}
    found = kg.subgraph(kg.read(path, **how), where=where, drop_isolated=True)
    assert found.ids.tolist() == [4, 5]
    assert contents(found) == contents(kg.read(path, where=where, **how))


def test_a_position_is_that_of_the_input(tmp_path):
    (tmp_path / "edges.txt").write_text("1 2 9 0.5\n2 3 0 4.5\n")
    graph = kg.read(tmp_path / "edges.txt", weight=3)
    assert kg.subgraph(graph, where="3>1", drop_isolated=True).ids.tolist() == [2, 3]
    with pytest.raises(kg.InputError, match=r"no column 2 for where=.*edge_attributes="):
        kg.subgraph(graph, where=(2, ">", 1))


def test_isolated_vertices_go_after_every_other_condition():
    graph = kg.Graph.from_edges([1, 2, 3, 5, 6], [2, 3, 4, 5, 7], [1, 1, 1, 1, 0], vertices=[8])
    found = kg.subgraph(graph, vertices=lambda v: v.id != 2, edges=lambda e: e.weight > 0, drop_isolated=True)
    assert found.ids.tolist() == [3, 4, 5]
    assert kg.subgraph(graph, drop_isolated=True).ids.tolist() == [1, 2, 3, 4, 5, 6, 7]


def test_refusals(tmp_path):
    graph = kg.Graph.from_edges([2], [1], [1.0], directed=False)
    graph.save(tmp_path / "g.kvg")
    with pytest.raises(kg.InputError, match="undirected"):
        kg.subgraph(graph, where="source=2")
    with pytest.raises(kg.InputError, match=r"g\.kvg has no column 'time'"):
        kg.read(tmp_path / "g.kvg", where="time>1")
    with pytest.raises(kg.InputError, match="time_format does not apply to a saved graph"):
        kg.read(tmp_path / "g.kvg", time_format="%F")
    with pytest.warns(kg.KvgraphWarning, match="no row meets"):
        assert kg.read(tmp_path / "g.kvg", where="weight>1").num_vertices == 0
    with pytest.raises(kg.InputError, match="Give a function as edges="):
        kg.subgraph(graph, where=lambda e: e.weight > 1)


@pytest.mark.parametrize("directed", [True, False])
def test_a_saved_graph_among_files_is_filtered_too(tmp_path, directed):
    """Each day is added with the same conditions, of which the graph can test only the window again."""
    how = {"edge_attributes": ["day"], "directed": directed}
    same = ["kind=a", "source!=9", ("kind", "not in", ["A" * 100, "x"])]
    saved = []
    for day in range(1, 5):
        file = tmp_path / f"{day}.csv"
        file.write_text(f"source,target,day,kind\n{day},0,{day},a\n7,8,{day},b\n9,0,{day},a\n")
        graph = kg.read([*saved, file], where=[*same, f"day>={day - 1}"], **how)
        saved = [tmp_path / f"{day}.kvg"]
        graph.save(saved[0])
    assert graph.ids.tolist() == [0, 3, 4]
    assert contents(graph) == contents(kg.read(tmp_path / "*.csv", where=[*same, "day>=3"], **how))
    for other in ("kind=b", ("kind", "not in", ["A" * 100, "a"])):
        with pytest.raises(kg.InputError, match=r"4\.kvg has no column 'kind'"):
            kg.read([*saved, file], where=other, **how)


def test_a_column_that_changed_after_reading_is_tested_again(tmp_path):
    graph = kg.read(pa.table({"source": [1, 2], "target": [2, 3], "weight": [2, 4]}), where="weight>1")
    kg.map_edges(graph, {"weight": lambda e: e.weight / 2}).save(tmp_path / "g.kvg")
    assert kg.read(tmp_path / "g.kvg", where="weight>1").ids.tolist() == [2, 3]


@pytest.mark.parametrize("listed_by", ["network", "vertices"])
def test_listed_vertices_stay_though_they_have_no_attribute(tmp_path, listed_by):
    data = pa.table({"source": [1, 2, 3], "target": [2, 3, 4], "weight": [1.0, 5.0, 1.0]})
    how = {"vertices": [1, 2, 3, 4]}
    if listed_by == "network":
        data = kg.to_networkx(kg.read(data))
        how = {}
    kg.read(data, **how).save(tmp_path / "g.kvg")
    found = kg.read(tmp_path / "g.kvg", where="weight>2")
    assert found.ids.tolist() == [1, 2, 3, 4]
    assert contents(found) == contents(kg.read(data, where="weight>2", **how))
