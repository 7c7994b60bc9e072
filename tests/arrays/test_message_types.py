"""Text, bytes and objects as columns."""

import datetime as dt
import uuid
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from kvgraph.arrays.items import converted
from kvgraph.arrays.message_types import from_record, parse_message, recorded
from kvgraph.arrays.objects import decode, encode
from kvgraph.arrays.ragged import Bytes, Text
from kvgraph.errors import InputError

WORDS = ["", "é\0x", "a word that is too long for a view", ""]
MAKERS = [
    list,
    tuple,
    iter,
    lambda items: np.array(items, object),
    pa.array,
    lambda items: pa.array(items[:1] + items)[1:],
    lambda items: pa.chunked_array([pa.array(items)[:1], pa.array(items)[:0], pa.array(items)[1:]]),
    lambda items: pa.array(items).dictionary_encode(),
    pl.Series,
    pd.Series,
    pd.Index,
    lambda items: pd.Series(items).array,
    lambda items: pd.Series(items, dtype=object),
    lambda items: pd.Series(items, dtype="category"),
]


@pytest.mark.parametrize("make", MAKERS)
def test_strings_come_from_any_column_and_nothing_else_does(make):
    encoded = [word.encode() for word in WORDS]
    for holder, items, others in ((Text, WORDS, encoded), (Bytes, encoded, WORDS)):
        column = holder.of(make(items))
        assert column.tolist() == list(column) == pa.array(column).to_pylist() == items
        assert column[1] == items[1] and pa.array(column[1:3]).to_pylist() == items[1:3]
        for wrong in (others, [*items, None], [1, 2]):
            given = make(wrong)
            with pytest.raises(InputError):
                holder.of(given)


def test_uuids_are_text():
    ids = [uuid.UUID(int=0x0123456789ABCDEF << shift) for shift in (0, 30, 64)]
    arrow = pa.array([each.bytes for each in ids], pa.uuid())
    for given in (ids[1:], arrow[1:], pd.Series(ids[1:]), pl.Series(ids[1:], dtype=pl.Object)):
        assert Text.of(given).tolist() == [str(each) for each in ids[1:]]


def test_what_is_no_column_of_text_is_refused():
    broken = pa.array([b"\xff"]).view(pa.string())
    null_uuid = pa.array([None], pa.uuid())
    lone = ("ann", uuid.uuid4(), np.array("ann"), None)
    for wrong in (
        *lone,
        {"ann"},
        ["\ud800"],
        [["a"]],
        broken,
        null_uuid,
        Bytes.of([b"a"]),
        pa.table({"a": ["a"]}),
    ):
        with pytest.raises(InputError):
            Text.of(wrong)


def test_short_lists_of_numbers_stay_exact():
    assert converted([2**53, -3], np.dtype("float64"), exact=True).tolist() == [2**53, -3]
    for items, dtype in (([2**53 + 1], "float64"), ([2**63], "int64"), ([-1], "uint64"), ([0.5], "int64")):
        with pytest.raises(InputError):
            converted(items, np.dtype(dtype), exact=True)


def test_types_are_recorded():
    for spec in ("text", "bytes", object, "int8[]", ("float32", 4), [("a", "i8"), ("b", "f4", (2,))]):
        kind = parse_message(spec)
        assert from_record(decode(encode(recorded(kind)))) == kind
    assert parse_message("text") != parse_message("bytes")


def test_objects_come_back_exactly():
    twice = dt.datetime(2024, 10, 27, 2, 30, 0, 7)
    zones = [None, dt.UTC, ZoneInfo("Europe/Oslo"), dt.timezone(-dt.timedelta(0, 3601, 1), "odd")]
    objects = [twice.replace(tzinfo=zone, fold=fold) for zone in zones for fold in (0, 1)]
    objects += [each.timetz() for each in objects]
    objects += [dt.date.min, dt.timedelta.min, uuid.UUID(int=5), {dt.date.max: (Decimal("1.10"), 2j)}]
    objects += map(Decimal, ["-0", "1E+5", "sNaN7", "-Infinity", "0." + "1" * 60])
    kind = parse_message(object)
    column = kind.column(objects)
    assert repr(list(column)) == repr(objects)
    assert repr(kind.items_in(column.data.tobytes(), column.offsets[2:-1].tolist())) == repr(objects[2:-1])


def test_a_time_that_would_come_back_otherwise_is_refused():
    class Zone(dt.tzinfo):
        pass

    for wrong, cause in ((dt.time(tzinfo=Zone()), "time zone"), (pd.Timestamp(1), "Timestamp")):
        with pytest.raises(InputError, match=cause):
            encode(wrong)
