"""Choosing rows, and tables that are folders, datasets, queries and indexed frames."""

import datetime as dt
import sys

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.dataset
import pyarrow.parquet
import pytest
import scipy.sparse

import kvgraph as kg
from tests.io.helpers import edges_of, load

TABLE = pa.table(
    {
        "src": range(6),
        "dst": range(10, 16),
        "type": ["KNOWS", "LIKES", "KNOWS", None, "7", "KNOWS"],
        "time": [dt.datetime(2023, 12, 30, 12) + dt.timedelta(n) for n in range(6)],
        "size": [9, 10, None, 100, 2**53 + 1, 2**53],
        "score": [0.5, 0.9, 0.95, None, 1.0, 0.1],
    }
)


@pytest.fixture(scope="module")
def forms(tmp_path_factory):
    folder = tmp_path_factory.mktemp("forms")
    pyarrow.csv.write_csv(TABLE, folder / "t.csv")
    pyarrow.parquet.write_table(TABLE, folder / "t.parquet", row_group_size=2)
    dataset = pyarrow.dataset.dataset(folder / "t.parquet")
    return [TABLE, folder / "t.csv", folder / "t.parquet", dataset, pl.scan_parquet(folder / "t.parquet")]


@pytest.mark.parametrize(
    ("where", "sql"),
    [
        ("type=KNOWS", "type = 'KNOWS'"),
        ("type=7", "type = '7'"),
        ("type != KNOWS", "type != 'KNOWS'"),
        (["type=KNOWS", "time>=2024-01-01"], "type = 'KNOWS' and time >= '2024-01-01'"),
        (("time", "<", dt.date(2024, 1, 1)), "time < '2024-01-01'"),
        ("size>=010", "size >= 10"),
        ("size=9007199254740993", "size = 9007199254740993"),
        ([("score", ">=", 0.9), ("src", "not in", [4])], "score >= 0.9 and src != 4"),
        (("type", "in", ("LIKES", "7")), "type in ('LIKES', '7')"),
        ("src<2.5", "src < 2.5"),
        ((pc.field("size") > 9) | (pc.field("type") == "KNOWS"), "size > 9 or type = 'KNOWS'"),
        (pc.field("score").is_null(), "score is null"),
    ],
    ids=str,
)
def test_where_keeps_the_rows_that_sql_does(forms, where, sql):
    expected = duckdb.from_arrow(TABLE).filter(sql).select("src", "dst").fetchall()
    for data in forms:
        assert load(data, 512, where=where).edges == expected, data


def test_where_in_a_columns_own_precision_and_zone():
    times = pa.array([dt.datetime(2023, 12, 31, 23, 30)], pa.timestamp("s", "Europe/Oslo"))
    table = pa.table({"src": [1], "dst": [2], "p": pa.array([0.9], pa.float32()), "time": times})
    assert load(table, where=["p>=0.9", "time>=2024-01-01", "time<2024-01-01T00:00Z"]).edges == [(1, 2)]


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("day>=2024-01-01", "line 3: .*cannot order '01/02/2024'"),
        ("colour=red", "no column 'colour'"),
        ("day", "no condition"),
        (("day", "in", "x"), "a list of values"),
        (pc.field("colour") == 1, "colour"),
        (pc.field("src") == "x", "does not suit"),
    ],
    ids=str,
)
def test_where_refused(file, where, message):
    with pytest.raises(kg.InputError, match=message):
        load(file("src,dst,day\n1,2,2024-01-02\n2,3,01/02/2024\n"), where=where)


def test_where_that_keeps_nothing_warns():
    with pytest.warns(kg.KvgraphWarning, match="no row meets"):
        assert load(TABLE, where=["type=KNOWS", "type=LIKES"]).edges == []


def test_parquet_reads_only_the_row_groups_and_columns_that_it_needs(forms, monkeypatch):
    asked, read = set(), pyarrow.parquet.ParquetFile.iter_batches

    def noting(file, rows, groups=None, columns=None, **more):
        asked.add((*(groups or [f"{rows} rows"]), *columns))
        return read(file, rows, groups, columns, **more)

    monkeypatch.setattr(pyarrow.parquet.ParquetFile, "iter_batches", noting)
    for where in ("time>2024-01-03", pc.field("time") > dt.datetime(2024, 1, 3)):
        assert load(forms[2], where=where).edges == [(4, 14), (5, 15)]
    assert asked == {(2, "src", "dst", "time"), ("256 rows", "type")}  # text may hold numbers
    with pytest.raises(kg.InputError, match="row 4: the weight is missing"):
        load(forms[2], where="src>1", weight="score")


def test_drop_missing(forms):
    for data in forms:
        with pytest.warns(kg.KvgraphWarning, match="skipped 2 rows"):
            loaded = load(data, 512, source="size", target="dst", weight="score", drop_missing=True)
        assert ([edge[1] for edge in loaded.edges], loaded.details["dropped_rows"]) == ([10, 11, 14, 15], 2)


def test_drop_missing_never_takes_a_name_for_a_null(file):
    assert load(file("from,to\nZA,NA\n"), drop_missing=True).edges == [("ZA", "NA")]
    with pytest.raises(kg.InputError, match=r"line 2: .*'NA' is missing or a name"):
        load(file("from,to\n1,NA\n" + "1,2\n" * 1000 + "ZA,2\n"), drop_missing=True)


@pytest.mark.parametrize("format", ["parquet", "csv"])
def test_hive_folders_keep_their_columns(tmp_path, format):
    table = pa.table({"src": [1, 1, 2], "type": ["a/b", None, "7"], "dst": [5, 6, 7], "n": [0, 0, 0]})
    root = tmp_path / "weight=3"
    pyarrow.dataset.write_dataset(
        table, root, format=format, partitioning=["src", "type"], partitioning_flavor="hive"
    )
    for data in (root, f"{root}/*/*/*"):
        assert set(load(data, edge_attributes="type").edges) == {(1, 5, "a/b"), (1, 6, None), (2, 7, "7")}
    dataset = pyarrow.dataset.dataset(root, format=format, partitioning="hive")
    assert load(root, where="type=a/b").edges == load(dataset, where="type=a/b").edges == [(1, 5)]
    assert load(dataset.filter(pc.field("src") == 2), edge_attributes="type").edges == [(2, 7, "7")]


def test_delta_lake_gives_its_current_rows(tmp_path, monkeypatch):
    deltalake = pytest.importorskip("deltalake")
    deltalake.write_deltalake(tmp_path, TABLE.select(["src", "dst", "type"]), partition_by=["type"])
    deltalake.DeltaTable(tmp_path).delete("src > 1")
    assert sorted(load(tmp_path, edge_attributes="type").edges) == [(0, 10, "KNOWS"), (1, 11, "LIKES")]
    with pytest.raises(kg.InputError, match=r"Delta Lake.*deleted rows"):
        load(f"{tmp_path}/*/*.parquet")
    monkeypatch.setitem(sys.modules, "deltalake", None)
    with pytest.raises(kg.InputError, match=r"Delta Lake.*kvgraph\[formats\]"):
        load(tmp_path)


def test_a_polars_that_cannot_stream_is_refused_with_advice(monkeypatch):
    frame = pl.LazyFrame({"src": [1], "dst": [2]})
    monkeypatch.delattr(pl.LazyFrame, "collect_batches")
    with pytest.raises(kg.InputError, match=r"frame\.collect\(\)\.to_arrow\(\)"):
        load(frame)
    assert load(frame.collect().to_arrow()).edges == [(1, 2)]


def test_iceberg_is_refused_by_name(file, tmp_path):
    file("{}", "metadata/v1.metadata.json"), file("", "data/0.parquet")
    for folder in (tmp_path, tmp_path / "data"):
        with pytest.raises(kg.InputError, match="Iceberg"):
            load(folder)


@pytest.mark.parametrize("ids", [[1, 2, 3], [5, 1, 9]])
@pytest.mark.parametrize("names", [["a", "b"], ["who", "whom"]])
def test_a_pandas_index_stands_first(tmp_path, ids, names):
    frame = pd.DataFrame(dict(zip(names, (ids, [7, 8, 6]), strict=True)))
    for indexed in (
        frame.groupby(names).size().to_frame("n"),
        frame.set_index(names[0]),
        frame.iloc[[2, 0, 1]],
    ):
        indexed.to_parquet(tmp_path / "t.parquet")
        for data in (indexed, tmp_path / "t.parquet"):
            assert set(load(data).edges) == set(zip(ids, [7, 8, 6], strict=True))
    people = pd.DataFrame({"age": [30, 40, 50]}, pd.Index(ids, name="person"))
    assert load(frame, vertices=people).listed == {i: {"age": age} for i, age in people["age"].items()}


def test_a_range_index_that_no_longer_fits_is_refused():
    table = pa.Table.from_pandas(pd.DataFrame({"b": [7, 8, 9]}, pd.RangeIndex(3, name="a")))
    with pytest.raises(kg.InputError, match="reset_index"):
        load(table.slice(1))


def test_padding_and_false_are_no_edges():
    dense = np.array([[0, 2, 0, 0], [0, 0, 0, 0], [0, 0, 0, 3], [0, 0, 0, 0]])
    for matrix in (scipy.sparse.bsr_array(dense, blocksize=(2, 2)), scipy.sparse.dia_array(dense)):
        assert sorted(load(matrix).edges) == [(0, 1, 2), (2, 3, 3)]
    assert load(scipy.sparse.coo_array(([True, False], ([0, 1], [1, 0])))).edges == [(0, 1)]


@pytest.mark.parametrize(
    "ids",
    [np.array([1, 256], ">i4"), np.ma.array([1, 256]), pl.Series(["x", "y"], dtype=pl.Categorical)],
    ids=type,
)
def test_unusual_arrays_give_their_values(ids):
    one, other = ids.to_list() if isinstance(ids, pl.Series) else ids.tolist()
    graph = kg.Graph.from_edges(ids, ids[::-1], np.array([0.5, 2], ">f8"), vertices=ids)
    assert edges_of(graph) == [(one, other, 0.5), (other, one, 2)]
    assert list(load(pa.table({"a": [one], "b": [one]}), vertices=ids).listed) == [one, other]


def test_what_is_masked_is_missing():
    masked = np.ma.array([1, 2], mask=[False, True])
    for make in (
        lambda: kg.Graph.from_edges(masked, [1, 2]),
        lambda: kg.Graph.from_edges([1, 2], [1, 2], masked),
        lambda: kg.Graph.from_edges([1], [1], vertices=masked),
        lambda: kg.read(TABLE, vertices=masked),
    ):
        with pytest.raises(kg.InputError, match="missing"):
            make()
