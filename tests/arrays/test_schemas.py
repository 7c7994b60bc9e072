"""Rows of Arrow schemas, against PyArrow's own conversions."""

import datetime as dt
import pickle
import random
import re
import subprocess
import sys
import uuid
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from kvgraph.arrays.message_types import from_record, parse_message, recorded
from kvgraph.arrays.objects import decode, encode
from kvgraph.errors import InputError

NOON = dt.datetime(2024, 7, 1, 12)
OSLO = ZoneInfo("Europe/Oslo")
WORDS = ["", "é\0", "a word that is too long for a view"]
POINT = pa.struct([pa.field("x", pa.int16(), nullable=False), ("tag", pa.string())])
SAMPLES = {
    pa.null(): [None],
    pa.bool_(): [True, False],
    pa.int8(): [-128, 127],
    pa.uint16(): [0, 65535],
    pa.int64(): [-(2**63), 5],
    pa.uint64(): [2**64 - 1],
    pa.float16(): [1.5],
    pa.float32(): [0.25, float("inf")],
    pa.float64(): [0.1, -1e300],
    pa.decimal32(5, 2): [Decimal("-999.99")],
    pa.decimal128(38, 3): [Decimal("9" * 35 + ".999"), Decimal("0.000")],
    pa.decimal256(60, -2): [Decimal("-12E2")],
    pa.timestamp("s"): [NOON, dt.datetime(1, 1, 1)],
    pa.timestamp("us", "Europe/Oslo"): [NOON.replace(tzinfo=OSLO, microsecond=7)],
    pa.timestamp("ms", "-03:30"): [NOON.replace(tzinfo=dt.UTC)],
    pa.date32(): [dt.date(1900, 2, 3)],
    pa.date64(): [NOON.date()],
    pa.time32("ms"): [dt.time(23, 59, 59, 999_000)],
    pa.time64("us"): [dt.time(0, 0, 0, 1)],
    pa.duration("us"): [dt.timedelta(-3, 4, 5)],
    pa.month_day_nano_interval(): [pa.MonthDayNano((1, -2, 3))],
    pa.binary(3): [b"a\0\0"],
    pa.uuid(): [uuid.UUID(int=77)],
    pa.string(): WORDS,
    pa.large_string(): WORDS,
    pa.string_view(): WORDS,
    pa.binary(): [b"", b"\xff\0"],
    pa.binary_view(): [b"", b"\xff" * 20],
    pa.dictionary(pa.int8(), pa.string()): WORDS,
    pa.dictionary(pa.int32(), pa.int64()): [4, 5],
    pa.list_(pa.int32()): [[], [1, None, 3]],
    pa.large_list(pa.list_(pa.string_view())): [[], [None, [], WORDS], [[None]]],
    pa.list_(pa.string(), 2): [["a", None], ["", "bc"]],
    pa.list_(pa.dictionary(pa.int32(), pa.string())): [["a", None, "a"], []],
    POINT: [{"x": 1, "tag": None}, {"x": -1, "tag": "t"}],
    pa.list_(POINT): [[None, {"x": 1, "tag": "t"}], []],
    pa.struct([("in", pa.struct([("v", pa.list_(pa.bool_(), 1))]))]): [{"in": None}, {"in": {"v": [True]}}],
    pa.map_(pa.string(), pa.list_(pa.int8())): [[], [("k", [1]), ("k", None), ("", [])]],
}


def one_field(kind, nullable=True):
    return parse_message(pa.schema([pa.field("f", kind, nullable)]))


def stored(column):
    return column.used.tobytes(), np.diff(column.offsets).tolist()


@pytest.mark.parametrize("kind", SAMPLES, ids=str)
def test_dicts_and_arrow_give_the_same_bytes_and_come_back(kind):
    schema = pa.schema([("before", pa.string()), ("f", kind), ("after", pa.binary())])
    message = from_record(decode(encode(recorded(parse_message(schema)))))
    rng = random.Random(1)
    for values in (SAMPLES[kind], [None], [*SAMPLES[kind], None]):
        rows = [{"before": rng.choice(WORDS), "f": rng.choice(values), "after": b"z"} for _ in range(40)]
        table = pa.Table.from_pylist(rows, schema)
        for part in (slice(0, 40), slice(11, 30), slice(5, 6), slice(3, 3)):
            column = message.column(table[part])
            assert stored(column) == stored(message.column(rows[part]))
            assert list(column) == rows[part]
            back = pa.record_batch(message.column(rows)[part])
            back.validate(full=True)
            assert back.schema == schema and back.to_pylist() == rows[part]


def test_the_stored_form():
    schema = pa.schema([("s", pa.string()), ("n", pa.int16()), ("l", pa.list_(pa.string()))])
    column = parse_message(schema).column([{"s": "hi", "n": 258, "l": ["a", None]}])
    heads = "01 02000000  01 0201  01 0f000000"
    tails = "6869  02000000 01 01000000 00 00000000 61"
    assert column.used.tobytes() == bytes.fromhex(heads + tails)


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (pa.int8(), 128),
        (pa.uint64(), -1),
        (pa.int64(), 1.5),
        (pa.int64(), "1"),
        (pa.int64(), True),
        (pa.bool_(), 1),
        (pa.float64(), 2**53 + 1),
        (pa.float32(), 1e300),
        (pa.string(), b"x"),
        (pa.string(), 5),
        (pa.binary(), "x"),
        (pa.binary(2), b"x"),
        (pa.decimal128(4, 2), Decimal("1.234")),
        (pa.decimal128(4, 2), 100),
        (pa.decimal128(4, 2), 0.5),
        (pa.timestamp("s"), NOON.replace(microsecond=1)),
        (pa.timestamp("s"), 5),
        (pa.timestamp("us"), pd.Timestamp(1)),
        (pa.timestamp("us"), NOON.replace(tzinfo=OSLO)),
        (pa.timestamp("us", "UTC"), NOON),
        (pa.timestamp("ns"), dt.datetime(3000, 1, 1)),
        (pa.date32(), NOON),
        (pa.time32("s"), dt.time(1, 1, 1, 1)),
        (pa.duration("s"), dt.timedelta(milliseconds=1)),
        (pa.null(), 1),
        (pa.list_(pa.string()), "abc"),
        (pa.list_(pa.int8()), [1, 300]),
        (pa.list_(pa.int8(), 2), [1]),
        (POINT, {"x": 1, "y": 2}),
        (POINT, {"tag": "t"}),
        (pa.map_(pa.string(), pa.int8()), [(None, 1)]),
    ],
    ids=str,
)
def test_a_value_that_would_change_is_refused_by_its_field(kind, value):
    message = one_field(kind)
    with pytest.raises(InputError, match=r"message 1 .* field 'f"):
        message.column([{}, {"f": value}])
    array = pa.array([value], pa.timestamp("ns") if isinstance(value, pd.Timestamp) else None)
    with pytest.raises(InputError, match="field 'f"):
        message.column(pa.table({"f": array}))


def test_keys_are_checked_and_a_missing_nullable_field_is_null():
    message = parse_message(pa.schema(POINT))
    for make in (list, pa.Table.from_pylist, pd.DataFrame, pl.DataFrame, pa.array, tuple):
        assert list(message.column(make([{"x": 1}]))) == [{"x": 1, "tag": None}]
        with pytest.raises(InputError, match="no field 'y'"):
            message.column(make([{"x": 1, "y": 2}]))
        with pytest.raises(InputError, match=r"'x'.*missing"):
            message.column(make([{"tag": "t"}]))
    for wrong in ({"x": 1}, [(1, "t")], [None], pa.array([1]), pa.array([{"x": 1}, None]), ["\ud800"]):
        with pytest.raises(InputError):
            message.column(wrong)
    with pytest.raises(InputError):
        message.column(pa.chunked_array([pa.array([{"x": 1}, None])]))


def test_other_libraries_types_are_taken_where_no_value_changes():
    fields = {"n": pa.int8(), "d": pa.decimal128(5, 2), "c": pa.string(), "l": pa.list_(pa.string(), 1)}
    message = parse_message(pa.schema(fields))
    frame = pl.DataFrame({"l": [["x"], None], "c": ["a", None], "d": [7, None], "n": [None, 3.0]})
    assert list(message.column(frame.cast({"c": pl.Categorical}))) == [
        {"n": None, "d": Decimal("7.00"), "c": "a", "l": ["x"]},
        {"n": 3, "d": None, "c": None, "l": None},
    ]
    maps = one_field(pa.map_(pa.string(), pa.int8()))
    assert list(maps.column([{"f": {"k": 1}}])) == [{"f": [("k", 1)]}]


def test_times_that_python_cannot_hold_come_back_as_numpy_times():
    for kind, ticks, expected in [
        (pa.timestamp("ns", "UTC"), 1, np.datetime64(1, "ns")),
        (pa.timestamp("s"), 10**12, np.datetime64(10**12, "s")),
        (pa.date32(), 10**8, np.datetime64(10**8, "D")),
        (pa.duration("ns"), -1, np.timedelta64(-1, "ns")),
        (pa.time64("ns"), 1, np.timedelta64(1, "ns")),
    ]:
        message = one_field(kind)
        column = message.column(pa.table({"f": pa.array([ticks], kind)}))
        assert repr(column[0]) == repr({"f": expected})
        assert stored(message.column(list(column))) == stored(column)


@pytest.mark.parametrize(
    "kind",
    [
        pa.dense_union([pa.field("a", pa.int8())]),
        pa.list_view(pa.int8()),
        pa.list_(pa.run_end_encoded(pa.int32(), pa.int8())),
        pa.json_(),
        pa.dictionary(pa.int8(), pa.string(), ordered=True),
        pa.dictionary(pa.int8(), POINT),
        pa.timestamp("s", "Mars/Olympus"),
        pa.struct([("a", pa.int8()), ("a", pa.int8())]),
    ],
    ids=str,
)
def test_other_types_are_refused_at_once(kind):
    with pytest.raises(InputError, match=re.escape("cannot store the field 'f")):
        one_field(kind)


def test_schemas_are_equal_whatever_their_metadata():
    message = one_field(pa.list_(pa.int8()))
    other = pa.schema(
        [pa.field("f", pa.list_(pa.field("element", pa.int8())), metadata={"a": "b"})], {"c": "d"}
    )
    assert parse_message(other) == message == pickle.loads(pickle.dumps(message))
    assert message != one_field(pa.list_(pa.int8()), nullable=False)
    column = message.unflatten(message.flatten(message.column([{"f": [1]}, {"f": [2]}])[1:]))
    assert list(message.column(pickle.loads(pickle.dumps(column)))) == [{"f": [2]}]
    assert list(message.zeros(1)) == [{"f": None}]


def test_small_work_imports_nothing_large():
    script = """
import sys, datetime
from kvgraph.arrays.message_types import parse_message
for spec, item in (("text", "a"), ("bytes", b"a"), (object, {}), ("int8[]", [1])):
    list(parse_message(spec).column([item]))
assert not {"numba", "pyarrow"} & set(sys.modules)
import pyarrow as pa
kind = parse_message(pa.schema({"s": pa.string(), "t": pa.timestamp("us", "UTC")}))
rows = [{"s": "a", "t": datetime.datetime.now(datetime.UTC)}, {"s": None, "t": None}]
assert list(kind.column(pa.record_batch(kind.column(rows)))) == rows
assert not {"numba", "pandas"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
