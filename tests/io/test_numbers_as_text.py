"""Numbers that a typed input holds as text count as numbers that were passed over, and can be the weight."""

import json

import networkx as nx
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset
import pyarrow.feather
import pyarrow.parquet
import pytest

import kvgraph as kg
from tests.io.helpers import load

TABLE = pa.table(
    {"source": [1, 2, 1], "target": [2, 3, 3], "road": ["A1", "7", "8"], "length": ["10.5", "2", "9.9e1"]}
)


def saved(write, name):
    def make(folder):
        write(TABLE, folder / name)
        return folder / name

    return make


def write_lines(table, path):
    path.write_text("\n".join(map(json.dumps, table.to_pylist())))


FORMS = {
    "table": lambda _: TABLE,
    "stream": lambda _: pa.RecordBatchReader.from_batches(TABLE.schema, TABLE.to_batches(1)),
    "categories": lambda _: TABLE.to_pandas().astype({"length": "category"}),
    "index": lambda _: TABLE.to_pandas().set_index(["source", "target"]),
    "polars": lambda _: pl.from_arrow(TABLE),
    "lazy": lambda _: pl.from_arrow(TABLE).lazy(),
    "lazy stream": lambda _: pl.scan_arrow_c_stream(FORMS["stream"](None)),
    "lazy scan": lambda folder: pl.scan_parquet(FORMS["parquet"](folder)),
    "dataset": lambda _: pyarrow.dataset.dataset(TABLE),
    "networkx": lambda _: nx.from_pandas_edgelist(pd.DataFrame(TABLE.to_pydict()), edge_attr=True),
    "parquet": saved(pyarrow.parquet.write_table, "g.parquet"),
    "arrow": saved(pyarrow.feather.write_feather, "g.arrow"),
    "lines": saved(write_lines, "g.jsonl"),
    "list": saved(lambda table, path: path.write_text(json.dumps(table.to_pylist())), "g.json"),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_typed_input(tmp_path, form):
    loaded = load(FORMS[form](tmp_path))
    assert (loaded.details["unused_numbers"], sorted(loaded.edges)) == (["length"], [(1, 2), (1, 3), (2, 3)])
    assert sorted(load(FORMS[form](tmp_path), weight="length").edges) == [(1, 2, 10.5), (1, 3, 99), (2, 3, 2)]


def test_a_word_or_a_null_among_them():
    with pytest.raises(kg.InputError, match=r"row 1: .*must hold numbers, not 'A1'"):
        load(TABLE, weight="road")
    table = pa.table({"source": [1, 2, 3, 4], "target": [2, 3, 4, 5], "weight": ["1", "", "NA", None]})
    with pytest.raises(kg.InputError, match="row 2: the weight is missing"):
        load(table)
    with pytest.warns(kg.KvgraphWarning, match="skipped 3 rows"):
        assert load(table, drop_missing=True).edges == [(1, 2, 1)]


def test_json_lines_may_have_numbers_beside_text(file):
    lines = '{"src": 1, "dst": 2, "weight": 0.5}\n{"src": 2, "dst": 3, "weight": "2"}\n'
    assert load(file(lines, "g.jsonl")).edges == [(1, 2, 0.5), (2, 3, 2)]
    with pytest.raises(kg.InputError, match="line 2: the weight is missing"):
        load(file(lines.replace('"2"', '"n/a"'), "g.jsonl"))


def test_a_hive_folder_gives_the_weight(tmp_path):
    table = pa.table({"source": [1, 2], "target": [2, 3], "weight": [0.5, 2]})
    pyarrow.parquet.write_to_dataset(table, tmp_path, partition_cols=["weight"])
    assert load(tmp_path).edges == [(1, 2, 0.5), (2, 3, 2)]
