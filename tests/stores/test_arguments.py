"""Every call of every store refuses an argument that it would misread, and then nothing has changed."""

import datetime
import gc
import re
import uuid
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import kvgraph as kg
from kvgraph.arrays.ragged import Packed, Ragged

IDS = np.arange(4)
FRAME = {"a": [1, 2], "b": [3, 4]}
HELD = {0: [0.0], 1: [1.0], 2: [2.0], 3: [3.0]}
PAIR = [("a", "int64"), ("b", "float64")]
NAMES = [("a", "U4"), ("b", "U4")]
ODD = 1700000000123456789  # float64 would change it


def listed(store):
    return {vertex: messages.tolist() for vertex, messages in store.read(0)}


@pytest.fixture(params=["scratch", "durable"])
def path(request, tmp_path):
    return tmp_path / "store" if request.param == "durable" else None


@pytest.fixture
def store(path):
    with kg.open_store(path=path) as store:
        store.add(0, IDS, IDS)
        if path:
            store.commit()
        yield store


def test_masks_floats_and_missing_values_are_no_ids(store):
    bad_ids = [
        (IDS >= 3, "booleans"),
        ([False, False, False, True], "booleans"),
        ([2, 3, 0, True], "booleans"),
        (pd.Series(IDS) >= 3, "booleans"),
        (pl.Series(IDS) >= 3, "booleans"),
        (pa.array(IDS >= 3), "booleans"),
        (np.ma.masked_equal(IDS, 1), "masked"),
        (list(np.ma.masked_equal(IDS, 1)), "masked"),
        (pa.array([0, None, 2, 3]), "null"),
        (IDS.astype(float), "floats"),
        (pd.Series(IDS, dtype=float), "floats"),
        ([0, 1, 2, 2**63], "int64"),
        (IDS.astype(np.uint64) + 2**63, "would change"),
        ("0123", "int64"),
        (3, "int64"),
    ]
    for ids, cause in bad_ids:
        for call in (store.clear, store.get_many, lambda partition, ids: store.add(partition, ids, IDS)):
            with pytest.raises(kg.InputError, match=cause):
                call(0, ids)
    assert listed(store) == HELD


def test_ids_come_in_any_collection_of_integers(store):
    for ids in (
        [3, 1],
        (3, 1),
        range(3, 0, -2),
        iter([3, 1]),
        np.ma.array([3, 1]),
        np.array([3, 1], "uint8"),
    ):
        assert store.get_many(0, ids).messages.tolist() == [3, 1]
    for make in (pd.Series, pl.Series, pa.array):
        assert store.get_many(0, make([1, 3])).messages.tolist() == [1, 3]
    store.clear(np.int8(0), {np.int32(1), 3})
    assert list(listed(store)) == [0, 2]


def test_every_call_checks_its_partition(store, tmp_path):
    store.save(tmp_path / "saved")
    calls = [
        lambda partition: store.add(partition, [1], [1]),
        lambda partition: store.get(partition, 1),
        lambda partition: store.get_many(partition, [1]),
        lambda partition: store.clear(partition, [1]),
        lambda partition: store.save(tmp_path / "other", [partition]),
        lambda partition: store.restore(tmp_path / "saved", [0, partition]),
        *(
            store.read,
            store.read_batches,
            store.to_arrow,
            store.scan,
            store.count,
            store.clear,
            store.compact,
        ),
    ]
    store.add(0, [9], [9])
    for call in calls:
        for partition in (-1, 2**62, 0.0, False, "0", [0]):
            with pytest.raises(kg.InputError, match="partition"):
                call(partition)
    assert listed(store) == HELD | {9: [9]} and not (tmp_path / "other").exists()


def test_one_id_a_key_and_a_bound_are_integers(store):
    for value in (True, np.True_, 1.0, "1", [[1]], np.ma.masked, np.ma.array(1, mask=True)):
        for call in (store.get, store.read, lambda partition, key: store.add(partition, [1], [1], key)):
            with pytest.raises(kg.InputError, match="int64"):
                call(0, value)
    with pytest.raises(kg.InputError, match="key must be an int64"):
        store.add(0, [1], [1], key=2**63)
    assert list(store.read(0, start=2**70)) == list(store.read(0, stop=-(2**70))) == []
    assert listed(store) == HELD


def test_positions_are_integers(store):
    calls = [
        lambda value: store.get(0, 1, after=value),
        lambda value: store.get(0, 1, last=value),
        lambda value: store.clear(0, [1], through=value),
        lambda value: store.clear(0, through=value),
        lambda value: store.count(0, value),
    ]
    for call in calls:
        for value in (True, 1.0, "1", [1], np.ma.masked):
            with pytest.raises(kg.InputError):
                call(value)
    with pytest.raises(kg.InputError, match="last"):
        store.get(0, 1, last=-1)
    for keys in ([1], [1, 2, 3], [1.0, 2.0], [True, False], [1, None], [1, 2**63], [[1], [2]], "12"):
        with pytest.raises(kg.InputError, match="key"):
            store.add(0, [1, 2], [1, 2], key=keys)
    assert listed(store) == HELD


def test_a_combiner_leaves_no_positions(path):
    with kg.open_store(path=path, combiner="sum") as store:
        for position in ({"last": 1}, {"with_keys": True}):
            with pytest.raises(kg.InputError, match="combiner"):
                store.get(0, 1, **position)


@pytest.mark.parametrize(
    ("kind", "good", "bad_ids"),
    [
        ("uint64", 2**64 - 1, [-1, 2**64, 1.0, True, "1", None]),
        ("text", "ann", [1, b"ann", None, 1.5, "\ud800"]),
        ("bytes", b"ann", [1, "ann", None]),
    ],
)
def test_an_id_of_another_kind_is_refused(path, kind, good, bad_ids):
    with kg.open_store(path=path, ids=kind) as store:
        store.add(0, [good], [0.5])
        calls = [
            lambda bad: store.add(0, [good, bad], [1, 2]),
            lambda bad: store.get(0, bad),
            lambda bad: store.get_many(0, [good, bad]),
            lambda bad: store.clear(0, [good, bad]),
        ]
        for call in calls:
            for bad in bad_ids:
                with pytest.raises(kg.InputError, match="id"):
                    call(bad)
        for call in (
            store.clear,
            store.get_many,
            lambda partition, ids: store.add(partition, ids, [1, 2, 3]),
        ):
            with pytest.raises(kg.InputError):
                call(0, good)  # one id is no list of its letters
        assert listed(store) == {good: [0.5]}


def test_text_ids_come_in_any_column_and_have_a_limit(path):
    user = uuid.UUID(int=7)
    with kg.open_store(path=path, ids="text") as store:
        for make in (list, tuple, np.array, pd.Series, pl.Series, pa.array):
            store.add(0, make(["é", str(user)]), [1, 2])
        store.add(0, [user], [3])
        with pytest.raises(kg.InputError, match="4,096"):
            store.add(0, ["ann", "é" * 2049], [1, 2])
        assert listed(store) == {str(user): [2] * 6 + [3], "é": [1] * 6}
        assert store.get(0, user, last=1).tolist() == [3]


def test_a_table_must_have_the_columns_that_are_named(store):
    table = pa.table({"id": [1], "message": [0.5], "time": [9]})
    refused = [
        (table, {"id": "user"}, "user"),
        (table, {"key": "sent"}, "sent"),
        (table.select(["id"]), {}, "column"),
        (pa.table({"id": ["ann"], "message": [0.5]}), {}, "id"),
        (pa.table({"id": [1], "message": [0.5], "time": [0.5]}), {"key": "time"}, "key"),
        (pa.table({"id": [1, 2], "message": [0.5, None]}), {}, "null"),
        (7, {}, "Arrow"),
    ]
    for data, names, cause in refused:
        with pytest.raises(kg.InputError, match=cause):
            store.add_table(0, data, **names)
    assert listed(store) == HELD
    store.add_table(0, table, key="time")
    assert store.get(0, 1, after=8).tolist() == [0.5]


def test_unknown_ids_and_a_follower_without_a_path_are_refused(tmp_path):
    for arguments, cause in [({"ids": "uuid"}, "text"), ({"ids": str}, "text"), ({"follow": True}, "path")]:
        with pytest.raises(kg.InputError, match=cause):
            kg.open_store(**arguments)
    with pytest.raises(kg.InputError, match="there is no store"):
        kg.open_store(path=tmp_path, follow=True)


def test_two_messages_that_would_be_misread_are_refused(path):
    three_bytes = np.zeros(3, np.uint8)
    refused = {
        object: [
            {"text": "hello", "to": "ann"},
            "hi",
            b"hi",
            {1, 2},
            7,
            pd.DataFrame(FRAME),
            pl.DataFrame(FRAME),
            np.ma.array([1, 2], mask=[0, 1]),
            Packed(np.array([0, 1, 30]), three_bytes),
        ],
        "uint8[]": [
            *(Ragged(np.array(offsets), three_bytes) for offsets in ([0, 1, 30], [0, 2, 1], [-1, 1, 2])),
            {(1,): 1, (2,): 2},
            pl.DataFrame(FRAME),
            [[1], np.ma.array([1], mask=True)],
        ],
        "int64": [np.ma.array([1, -1], mask=[0, 1])],
        "float64": [
            np.ma.array([1.0, 2.0], mask=[0, 1]),
            [1.0, np.ma.masked],
            pa.array([1.0, None]),
            pl.Series([1.0, None]),
            pd.Series([1.0, None], dtype="Float64"),
            np.array([1, ODD]),
            pd.Series([1, ODD]),
            [0.5, ODD],
            [1, 2**63 - 1],
            [1, 2**70 + 1],
        ],
        "float32": [[1, 2**24 + 1], [0.5, 2**24 + 1], [0.5, 1e300]],
        "float64[]": [[[1], [ODD]]],
        ("float64", 2): [[[1, 2], [0.5, ODD]], list(np.ma.masked_equal([[1.0, 2], [3, 4]], 4))],
        "datetime64[s]": [
            np.array([1000, 1500], "datetime64[ms]"),
            [1700000000123, 1700000000456],
            ["2024-01-01", "2024-01-01T00:00:00.5"],
            [datetime.datetime(2024, 1, 1, microsecond=5)] * 2,
        ],
        "datetime64[ns]": [np.array(["2024", "3000"], "datetime64[Y]")],
        "timedelta64[s]": [np.array([1000, 1500], "timedelta64[ms]")],
    }
    records = [
        (PAIR, [[(1, 1), (2, ODD)], np.ma.array(np.zeros(2, PAIR), mask=[(0, 0), (0, 1)])]),
        (NAMES, [[{"a": "x", "b": "y"}] * 2, ["ab", "cd"], pd.DataFrame({"ab": [1, 2], "cd": [3, 4]})]),
    ]
    for number, (kind, cases) in enumerate([*refused.items(), *records]):
        with kg.open_store(path=path and path / str(number), message=kind) as store:
            for messages in cases:
                with pytest.raises(kg.InputError):
                    store.add(0, [1, 2], messages)
                    pytest.fail(f"{kind} took {messages!r}")
            assert store.partitions() == []


@pytest.mark.parametrize(
    ("kind", "messages", "expected"),
    [
        ("float64", [2**60, 0.5], [2**60, 0.5]),
        ("float64", np.array([-(2**63), 2**53]), [-(2**63), 2**53]),
        ("float64", np.ma.array([1, 2]), [1, 2]),
        ("float32", [0.1, np.inf], [np.float32(0.1), np.inf]),
        ("float16", [1, 2048], [1, 2048]),
        ("complex128", [1, 2j], [1, 2j]),
        ("timedelta64[s]", np.array([2000, "NaT"], "timedelta64[ms]"), [datetime.timedelta(seconds=2), None]),
        ("datetime64[D]", ["2024-01-31", datetime.date(2024, 1, 31)], [datetime.date(2024, 1, 31)] * 2),
        (PAIR, list(np.ones(2, PAIR)), [(1, 1.0)] * 2),
        (("float64", 2), pd.DataFrame(FRAME), [[1, 3], [2, 4]]),
    ],
)
def test_messages_that_keep_their_values_are_taken(kind, messages, expected):
    with kg.open_store(message=kind) as store:
        store.add(0, [5, 5], messages)
        assert store.get(0, 5).tolist() == expected


def test_get_keeps_to_the_budget(path):
    """The hub has 24 MB of messages, and the next vertex 2.4 MB."""
    with kg.open_store(path=path, memory="8MB") as store:
        store.add(0, np.full(3_000_000, 7), np.ones(3_000_000))
        store.add(0, np.full(300_000, 8), np.arange(300_000))
        if path:
            store.commit()
        with pytest.raises(kg.BudgetError, match=r"vertex 7 .* needs 24MB"):
            store.get(0, 7)
        assert np.array_equal(store.get(0, 8), np.arange(300_000))


def test_the_memory_backend_asks_for_a_budget_that_is_enough():
    ids = np.random.default_rng(0).integers(0, 2**62, 2_000_000)  # 36 MB with messages and counts

    def fill(memory):
        with kg.open_store("memory", message="int64", memory=memory) as store:
            store.add(0, ids, ids)
            return store.count(0)

    with pytest.raises(kg.BudgetError) as caught:
        fill("12MB")
    needed = re.search(r"needs \D*([\d.]+)MB", str(caught.value))[1]
    assert 36 <= float(needed) <= 39
    assert fill(f"{needed}MB") == len(ids)


def test_a_dropped_store_counts_its_uncommitted_changes(tmp_path):
    store = kg.open_store(path=tmp_path)
    store.add(0, [1, 1, 2], [1, 2, 3])
    store.commit()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        del store
        gc.collect()
    assert not caught

    store = kg.open_store(path=tmp_path)
    store.clear(0, [1])
    store.add(1, range(1200), np.ones(1200))
    store.add(1, [5], [1], key=1)
    with pytest.warns(kg.KvgraphWarning, match="added: 1,201, cleared: 2"):
        del store
        gc.collect()


def test_a_process_that_ends_counts_its_uncommitted_changes(run_python, tmp_path):
    script = """
        import os, sys
        import kvgraph as kg

        sys.stderr = sys.stdout
        store = kg.open_store(path=sys.argv[1])
        store.add(0, [1, 2, 3], [1, 2, 3])
        if child := os.fork():
            os.waitpid(child, 0)
    """
    assert run_python(script, tmp_path).count("messages added: 3,") == 1
