"""Tables on their way into a store, and out of it."""

import datetime as dt

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import kvgraph as kg
from kvgraph.arrays.items import Batch
from kvgraph.arrays.message_types import parse_message
from kvgraph.arrays.ragged import Text
from kvgraph.stores.streams import arrow_stream, table_pieces

MAIL = pa.schema([("sender", pa.string()), ("size", pa.int32())])
RECORD = [("via", "int64"), ("at", "float32", (2,))]


def pieces(message, data, id="id", key=None):
    return list(table_pieces(parse_message(message), data, id, key))


def plain(messages):
    if isinstance(messages, np.ndarray) and messages.dtype.names:
        return [{name: row[name].tolist() for name in messages.dtype.names} for row in messages]
    return [each.tolist() if hasattr(each, "tolist") else each for each in messages]


def stream(message, ids, offsets, messages, with_keys=False):
    kind = parse_message(message)
    batch = Batch(Text.of(ids), np.array(offsets), kind.column(messages))
    return arrow_stream(kind, "text", lambda: iter([(batch, np.arange(len(messages)))]), with_keys)


@pytest.mark.parametrize(
    "make",
    [
        lambda table: table,
        lambda table: table.to_reader(),
        lambda table: table.to_batches()[0],
        lambda table: table.to_pandas().set_axis([9, 4]),
        lambda table: table.to_pandas().set_index("id"),
        pl.DataFrame,
        duckdb.from_arrow,
    ],
)
def test_any_table_gives_any_message_type(make):
    for message, values in [
        ("float32", [1, 2]),
        ("text", ["a", ""]),
        ("bytes", [b"a", b""]),
        ("int16[]", [[1, 2], []]),
        (("float32", 2), [[1, 2], [3, 4]]),
        ("datetime64[s]", [dt.datetime(2024, 1, 1)] * 2),
        (object, [{"a": [1]}, None]),
    ]:
        [(ids, messages, keys)] = pieces(message, make(pa.table({"x": values, "id": [0, 1]})))
        assert (ids.to_pylist(), plain(messages), keys) == ([0, 1], values, None)
    for message, row in [(MAIL, {"size": 3, "sender": "a"}), (RECORD, {"at": [1, 2], "via": 7})]:
        for columns in (row, {"message": row}):
            table = pa.Table.from_pylist([{"id": "ann", "n": n, **columns} for n in (5, 6)])
            [(ids, messages, keys)] = pieces(message, make(table), key="n")
            assert (ids.to_pylist(), plain(messages), keys.to_pylist()) == (["ann"] * 2, [row] * 2, [5, 6])


@pytest.mark.parametrize(
    ("message", "columns", "cause"),
    [
        ("int64", {"a": [1], "b": [2]}, r"which of the columns \['a', 'b'\]"),
        ("int64", {}, "left for the messages"),
        ("int64", {"a": [0.5]}, "'a'.*would change"),
        ("float64", {"a": pa.array([None], pa.float64())}, "'a'.*null"),
        ("float64", {"a": ["1"]}, "'a'"),
        ("int64[]", {"a": [[1, None]]}, "'a'.*null"),
        ("int64[]", {"a": [1]}, "'a'.*lists"),
        (("int64", 2), {"a": [[1]]}, "'a'.*2 items"),
        ("text", {"a": [1]}, "'a'.*int64"),
        (RECORD, {"via": [1]}, r"\['id', 'via'\].*'at'"),
        (RECORD, {"via": [0.5], "at": [[1, 2]]}, "'via'.*would change"),
        (MAIL, {"sender": ["a"], "other": [1]}, "no field 'other'"),
        (MAIL, {}, "left for the messages"),
    ],
)
def test_columns_that_do_not_fit_are_named(message, columns, cause):
    with pytest.raises(kg.InputError, match=cause):
        pieces(message, pa.table({"id": [1], **columns}))


def test_the_id_and_the_key_are_columns_of_a_table():
    table = pa.table({"size": [1], "message": [2], "other": [3]})
    assert plain(pieces("int64", table, id="size")[0][1]) == [2]
    assert plain(pieces(MAIL, table.select(["size"]), id="size")[0][1]) == [{"sender": None, "size": 1}]
    for names in ({}, {"id": "size", "key": "time"}, {"id": 0}):
        with pytest.raises(kg.InputError, match=r"\['size', 'message', 'other'\]"):
            pieces("int64", table, **names)
    for wrong in ([1], "a.csv", pa.chunked_array([[1]]), pd.DataFrame({"id": [1, "a"], "x": 1})):
        with pytest.raises(kg.InputError, match="table"):
            pieces("int64", wrong)


def test_times_as_keys_are_microseconds():
    def keys(ticks, kind):
        table = pa.table({"id": [1], "t": pa.array([ticks], kind), "x": [1]})
        return pieces("int64", table, key="t")[0][2].to_pylist()

    day = [86_400_000_000]
    assert keys(1, pa.date32()) == keys(86_400, pa.timestamp("s", "Asia/Tokyo")) == day
    assert keys(86_400 * 10**9, pa.timestamp("ns")) == day
    with pytest.raises(kg.InputError, match="microseconds"):
        keys(1, pa.timestamp("ns"))


@pytest.mark.parametrize(
    "kind", [pa.string(), pa.string_view(), pa.dictionary(pa.int8(), pa.string())], ids=str
)
def test_one_large_batch_is_cut_by_its_bytes(kind):
    words = ["a"] * 200_000 + ["b" * 100_000] * 200
    table = pa.table({"id": np.arange(len(words)), "x": pa.array(words, kind)})
    found = pieces("text", table)
    assert len(found) < 10 and max(messages.nbytes for _, messages, _ in found) < 6e6
    assert [word for _, messages, _ in found for word in messages] == words


def test_a_stream_has_ids_keys_and_messages():
    table = stream("text", ["", "b"], [0, 2, 3], ["x", "y", "z"], with_keys=True).read_all()
    assert table.to_pydict() == {"id": ["", "", "b"], "key": [0, 1, 2], "message": ["x", "y", "z"]}
    table = stream(MAIL, [""], [0, 2], [{"sender": "x"}, {"size": 1}]).read_all()
    assert table.to_pydict() == {"id": ["", ""], "sender": ["x", None], "size": [None, 1]}


def test_a_long_id_is_not_repeated_without_bound():
    batches = list(stream("int8", ["a" * 4096], [0, 5000], [1] * 5000))
    assert sum(map(len, batches)) == 5000 and max(batch.nbytes for batch in batches) < 6e6


def test_a_dictionary_may_outgrow_its_indices():
    schema = pa.schema([("tag", pa.dictionary(pa.int8(), pa.string()))])
    tags = [str(number) for number in range(1000)]
    table = stream(schema, ["a"], [0, 1000], [{"tag": tag} for tag in tags]).read_all()
    assert table["tag"].to_pylist() == tags


def test_a_clash_of_names_is_refused_when_it_matters():
    schema = pa.schema([("key", pa.string())])
    assert stream(schema, ["a"], [0, 1], [{"key": "k"}]).read_all().to_pylist() == [{"id": "a", "key": "k"}]
    with pytest.raises(kg.InputError, match=r"'key'.*read_batches"):
        stream(schema, ["a"], [0, 1], [{"key": "k"}], with_keys=True)


def test_a_partition_is_read_as_edges_and_a_result_is_added():
    with kg.open_store(message="int64") as store:
        store.add(0, [1, 1, 2], [2, 3, 3])
        for with_keys in (False, True):
            graph = kg.read(store.to_arrow(0, with_keys=with_keys))
            assert graph.details["columns"] == {"source": "id", "target": "message"}
    degrees = kg.degrees(graph)
    rows = degrees.to_arrow().to_pylist()
    schema = degrees.to_arrow().drop_columns("id").schema
    with kg.open_store(message=schema) as store:
        store.add_table(0, degrees)
        assert len(rows) == 3 and store.to_arrow(0).read_all().to_pylist() == rows


def test_a_folder_keeps_its_schema(tmp_path):
    mail = [{"sender": "cy", "size": 1}, {"sender": None, "size": 2}]
    with kg.open_store(path=tmp_path, ids="text", message=MAIL) as store:
        store.add(0, ["ann"], mail[:1], key=5)
        store.add_table(0, pl.DataFrame([{"id": "ann", "n": 6, **mail[1]}]), key="n")
        store.commit()
    with kg.open_store(path=tmp_path, readonly=True) as store:
        assert store.get(0, "ann") == mail and list(store.read(0)) == [("ann", mail)]
        rows = store.to_arrow(0, with_keys=True).read_all().to_pylist()
        assert rows == [{"id": "ann", "key": 5, **mail[0]}, {"id": "ann", "key": 6, **mail[1]}]
