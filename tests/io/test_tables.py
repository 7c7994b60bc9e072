"""Typed input: tables, matrices and NetworkX graphs."""

import math
import uuid

import duckdb
import networkx as nx
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet
import pytest
import scipy.sparse

from kvgraph.errors import InputError, KvgraphWarning
from kvgraph.io.reading import open_source
from kvgraph.io.settings import ReadSettings
from kvgraph.options import Options
from tests.io.helpers import load

COLUMNS = {"src": ["7", "b"], "dst": ["b", "007"], "Weight": [1, 2]}
EDGES = [("7", "b", 1.0), ("b", "007", 2.0)]


@pytest.mark.parametrize(
    "make",
    [
        pa.table,
        pa.record_batch,
        lambda columns: pa.table(columns).to_reader(1),
        lambda columns: pd.DataFrame(columns, index=[5, 3]),
        lambda columns: pd.DataFrame(columns).astype({"src": "category"}),
        pl.DataFrame,
        lambda columns: pl.DataFrame(columns).cast({"src": pl.Categorical}),
        lambda _: duckdb.sql("from (values ('7', 'b', 1.0), ('b', '007', 2.0)) t(src, dst, Weight)"),
    ],
)
def test_tables(make):
    assert load(make(COLUMNS)).edges == EDGES


@pytest.mark.parametrize("dtype", ["int8", "int32", "uint64"])
def test_integer_ids_keep_their_type(dtype):
    ids = np.array([0, np.iinfo(dtype).max], dtype)
    for count in (2, 0):
        table = pa.table({"a": ids[:count], "b": ids[:count]})
        (batch,) = open_source(table, ReadSettings(), Options()).batches
        assert batch.sources.dtype == dtype
        assert batch.targets.tolist() == ids[:count].tolist()


def test_conversions():
    floats = pa.table({"a": [1.0], "b": [2]})
    assert load(floats, ids="integer").edges == [(1, 2)]
    assert load(pa.table({"a": [1], "b": [2]}), ids="text").edges == [("1", "2")]
    assert load(pa.table({"a": [1], "b": ["x"]})).edges == [("1", "x")]
    assert load(duckdb.sql("select 1::hugeint a, 2 b, 0.1 as weight")).edges == [(1, 2, 0.1)]
    key = uuid.UUID(int=5)
    assert load(pa.table({"a": pa.array([key.bytes], pa.uuid()), "b": ["x"]})).edges == [(str(key), "x")]
    (edge,) = load(
        pa.table({"a": [1], "b": [2], "t": [2**62 + 1], "x": pa.nulls(1, "f8")}), edge_attributes=["t", "x"]
    ).edges
    assert edge[2] == 2**62 + 1
    assert math.isnan(edge[3])


@pytest.mark.parametrize(
    ("data", "settings", "message"),
    [
        (pa.table({"a": [1, None], "b": [1, 2]}), {}, "row 2: an id is missing"),
        (pa.table({"a": [1.0], "b": [2.0]}), {}, "are floats.*--ids"),
        (pa.table({"a": [1.0, 1.5], "b": [2, 2]}), {"ids": "integer"}, "row 2: the id 1.5"),
        (pa.table({"a": [[1]], "b": [2]}), {}, "integers or text"),
        (pa.table({"a": [1, 1], "b": [2, 2], "weight": [1, None]}), {}, "row 2: the weight is missing"),
        (pa.table({"a": [1], "b": [2], "weight": ["x"]}), {}, "must hold numbers"),
        (pa.table({"a": [1]}), {}, "needs a source column and a target"),
        (pa.table({"a": [1], "b": [2]}), {"separator": ","}, "does not apply"),
        (scipy.sparse.eye_array(2, 3), {}, "square"),
        (nx.Graph([(1, "1")]), {}, "all integers or all strings"),
        (nx.Graph([(1, "1")]), {"ids": "text"}, "nodes that differ"),
        (nx.Graph([(1, 2)]), {"weight": "km"}, "has the attribute 'km'"),
        (nx.Graph([(1, 2, {"weight": "x"})]), {}, "not a number"),
        ([(1, 2)], {}, "from_edge_tuples"),
        (np.eye(2), {}, "from_edges"),
    ],
)
def test_refused(data, settings, message):
    with pytest.raises(InputError, match=message):
        load(data, **settings)


def test_parquet_parts(tmp_path):
    for i in range(2):
        pyarrow.parquet.write_table(pa.table(COLUMNS).slice(i, 1), tmp_path / f"{i}.parquet")
    assert load(tmp_path).edges == EDGES
    pyarrow.parquet.write_table(pa.table(COLUMNS).drop_columns("Weight"), tmp_path / "2.parquet")
    with pytest.raises(InputError, match=r"2\.parquet: the columns differ"):
        load(tmp_path)


@pytest.mark.parametrize(
    "make", [list, np.array, pa.array, pd.Series, pl.Series, lambda x: pl.DataFrame({"id": x})]
)
@pytest.mark.parametrize("ids", [[1, 9], ["1", "z"]])
def test_vertices_from_python(make, ids):
    assert list(load(pa.table({"a": [1], "b": [1]}), vertices=make(ids)).listed) == ids


@pytest.mark.parametrize("format", ["csr", "csc", "coo", "lil", "dok"])
def test_scipy(format):
    matrix = scipy.sparse.coo_array([[0, 0, 0, 0], [0, 5, 2, 0], [0, 3, 0, 0], [0, 0, 0, 0]]).asformat(format)
    loaded = load(matrix, 128)
    assert (sorted(loaded.edges), loaded.ids) == ([(1, 1, 5), (1, 2, 2), (2, 1, 3)], {0, 1, 2, 3})
    assert sorted(load(matrix + matrix.T, directed=False).edges) == [(1, 1, 10), (1, 2, 5)]


def test_networkx():
    network = nx.MultiGraph([("a", "b", {"weight": 2}), ("a", "b")])
    network.add_node("z", age=3, odd=object())
    with pytest.warns(KvgraphWarning, match="'odd' is left out"):
        loaded = load(network)
    assert (loaded.edges, loaded.directed) == ([("a", "b", 2), ("a", "b", 1)], False)
    assert loaded.listed == {"a": {"age": None}, "b": {"age": None}, "z": {"age": 3}}
    assert load(nx.Graph([(1, 2)]), directed=True).edges == [(1, 2), (2, 1)]
    assert load(nx.DiGraph([((0, 0), (0, 1))]), ids="text").edges == [("(0, 0)", "(0, 1)")]
