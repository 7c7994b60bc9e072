"""Ids of several columns, and columns with ids of their own."""

import itertools

import pandas as pd
import pyarrow as pa
import pytest

import kvgraph as kg

RATINGS = "userId,movieId,rating\n1,2,4.0\n2,3,5.0\n"
MATCHES = {
    "source_dataset_l": ["a", "a"],
    "source_dataset_r": ["b", "b"],
    "unique_id_l": pa.array([1, 2], pa.int32()),
    "unique_id_r": pa.array([2, 3], pa.int32()),
}


def column(graph, name):
    return dict(zip(graph.ids, graph.vertices().read_all()[name].to_pylist(), strict=True))


def test_no_two_ids_collide_and_their_parts_come_back(small_partitions):
    values = ["", ":", "%", "%3A", "%253A", "a", "a:", ":a", "7", "é\n"]
    triples = list(itertools.product(values, repeat=3))
    ends = {
        f"{end}_{n}": list(part)
        for end in ("src", "dst")
        for n, part in zip("xyz", zip(*triples, strict=True), strict=True)
    }
    with small_partitions(8):
        graph = kg.read(pa.table(ends), source=[0, 1, 2], target=[3, 4, 5])
    rows = kg.degrees(graph).to_arrow()
    assert sorted(zip(*(rows[name].to_pylist() for name in "xyz"), strict=True)) == sorted(triples)


def test_splink_clusters_join_back_on_their_own_columns(tmp_path):
    kg.read(pa.table(MATCHES)).save(tmp_path / "g.kvg")
    clusters = kg.components(kg.read(tmp_path / "g.kvg")).to_pandas()
    assert clusters["unique_id"].dtype == "int32"
    records = pd.DataFrame({"source_dataset": ["b", "a"], "unique_id": [2, 2], "name": ["Ann", "Bo"]})
    assert records.merge(clusters)[["name", "value"]].values.tolist() == [["Ann", "a:1"], ["Bo", "a:2"]]
    assert kg.read(pa.table(MATCHES), source="unique_id_l", target="unique_id_r").num_vertices == 4
    assert kg.read(pa.table(MATCHES), bipartite=False).ids.tolist() == [1, 2, 3]


def test_a_part_is_text_if_any_of_it_is(file):
    assert column(kg.read(file("who,what\n1,7\n2,007\n"), bipartite=True), "key") == {
        "what:007": "007",
        "what:7": "7",
        "who:1": "1",
        "who:2": "2",
    }
    assert kg.read(file("1 1\n"), bipartite=True).ids.tolist() == ["source:1", "target:1"]
    with pytest.raises(kg.InputError, match="look like floats"):
        kg.read(file("db1,no1,db2,no2\nx,1,x,1.0\n"), source=[0, 1], target=[2, 3])


@pytest.mark.parametrize(
    ("table", "on"),
    [
        ("movieId,title\n2,Up\n9,Jaws\n", None),
        ("title,key,kind\nUp,2,movieId\nJaws,9,movieId\n", None),
        ("no,side,title\n2,movieId,Up\n9,movieId,Jaws\n", ["side", "no"]),
        ("id,title\nmovieId:2,Up\nmovieId:9,Jaws\n", None),
        ("film:ID(movieId),title:string\n2,Up\n9,Jaws\n", None),
    ],
)
def test_vertex_tables_and_joins_match_on_the_parts(file, table, on):
    path, ratings = file(table, "movies.csv"), file(RATINGS)
    titles = {"movieId:2": "Up", "movieId:3": None, "userId:1": None, "userId:2": None}
    for data in (path, pd.read_csv(path)):
        graph = kg.read(ratings, bipartite=True, vertices=data, vertex_id=on)
        assert column(graph, "title") == titles | {"movieId:9": "Jaws"}
        assert list(column(graph, "key").values()) == [2, 3, 9, 1, 2]
        assert column(kg.join(kg.read(ratings, bipartite=True), data, on=on), "title") == titles


def test_parts_outlive_operators_and_written_results(file, tmp_path):
    graph = kg.read(file(RATINGS), bipartite=True)
    users = kg.subgraph(graph, vertices=lambda v: v.kind == "userId")
    assert kg.degrees(users).to_arrow()["key"].to_pylist() == [1, 2]
    kg.degrees(graph, "in").write(tmp_path / "in.csv")
    assert list(column(kg.join(graph, tmp_path / "in.csv"), "value").values()) == [1, 1, 0, 0]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"bipartite": True, "vertices": [1, 2]}, "made of kind and key, and '1' is not"),
        ({"bipartite": True, "vertices": pa.table({"id": ["film:1"]})}, "one named userId or movieId"),
        ({"bipartite": True, "vertices": pa.table({"kind": ["film"], "key": [1]})}, "'film:1' is not"),
        ({"source": [0, 1], "target": 2}, "as many columns"),
        ({"source": [0, 1]}, "needs both"),
        ({"source": [0, 1], "target": [0, 2], "bipartite": True}, "one column for each end"),
        ({"directed": False}, "--bipartite"),
    ],
)
def test_refused(file, settings, message):
    with pytest.raises(kg.InputError, match=message):
        kg.read(file(RATINGS), **settings)
