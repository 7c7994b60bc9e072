"""A MessageStore on the backend: every kind of message, in order, whatever was spilled."""

from __future__ import annotations

import operator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pytest

from kvgraph.errors import InputError
from kvgraph.stores.contract.model import (
    SCHEMA,
    Fixtures,
    Model,
    Opener,
    batched_contents,
    contents,
    scanned_contents,
)
from kvgraph.stores.store import MessageStore

_RECORD = np.dtype([("distance", "float64"), ("via", "int32")])
_IDS = np.array([-(1 << 63), -1, 0, 1, 255, 256, 65_535, 65_536, 1 << 40, (1 << 63) - 1])

#: For each kind of message: its type, and how to make one from a number.
_KINDS: dict[str, tuple[Any, Any]] = {
    "float64": ("float64", lambda n: n / 7),
    "uint8": ("uint8", lambda n: n % 256),
    "bool": ("bool", lambda n: n % 3 == 0),
    "record": (_RECORD, lambda n: (n / 7, -n)),
    "vector": (("float32", 3), lambda n: [n, n / 2, -n]),
    "list": ("int64[]", lambda n: list(range(n, n + n % 30))),
    "text": ("text", lambda n: f"{n}é\0" * (n % 30)),
    "bytes": ("bytes", lambda n: b"%d\xff\0" % n * (n % 30)),
    "schema": (SCHEMA, lambda n: {"number": n, "note": str(n) * (n % 30)}),
    "object": (object, lambda n: [None, {"n": n}, (n, "text"), {n, -1}, b"x" * (n % 200), 1 << 70][n % 6]),
}


def _in_order(first: int, second: int) -> int:
    """A combiner whose result shows the order of its messages."""
    return (first * 31 + second) % 1_000_003


def _fill(store: MessageStore, model: Model, make: Any) -> None:
    random = np.random.default_rng(0)
    for _ in range(24):
        partition, key, size = random.integers([0, -1, 0], [3, 2, 50]).tolist()
        ids = random.choice(_IDS, size)
        messages = [make(n) for n in random.integers(0, 1000, size).tolist()]
        store.add(partition, ids, messages, key)
        model.add(partition, ids, messages, key)


def _assert_numbered_in_order(store: MessageStore, ids: np.ndarray) -> None:
    """Partition 0 was given message `n` for the vertex `ids[n]`."""
    batches = list(store.read_batches(0))
    vertices, counts = np.unique(ids, return_counts=True)
    assert np.array_equal(np.concatenate([batch.ids for batch in batches]), vertices)
    assert np.array_equal(np.concatenate([np.diff(batch.offsets) for batch in batches]), counts)
    assert np.array_equal(np.concatenate([batch.messages for batch in batches]), ids.argsort(kind="stable"))


class MessageContract(Fixtures):
    @pytest.mark.parametrize("message_memory", [0, 4000])
    @pytest.mark.parametrize("kind", _KINDS)
    def test_every_kind_of_message(self, new_store: Opener, kind: str, message_memory: int) -> None:
        message, make = _KINDS[kind]
        store = new_store(message=message, message_memory=message_memory, block_size=64)
        model = Model()
        _fill(store, model, make)
        assert store.stats.spilled_bytes > 0
        assert store.partitions() == [0, 1, 2]
        for partition in range(3):
            assert store.count(partition) == len(model.added[partition])
            for read in (contents, batched_contents, scanned_contents):
                assert read(store, partition) == model.read(partition)

    def test_objects_keep_their_types(self, new_store: Opener) -> None:
        objects = [(1, [2, (3,)]), frozenset({4}), {5: {6}}, np.float32(0.5), np.eye(2, dtype="int16"), True]
        store = new_store(message=object)
        store.add(0, [9] * len(objects), objects)
        assert repr(list(store.read(0))) == repr([(9, objects)])
        with pytest.raises(InputError, match="range"):
            store.add(0, [9], [range(3)])

    @pytest.mark.parametrize(
        ("kind", "combiner", "combine"),
        [
            ("float64", "sum", operator.add),
            ("float64", "min", min),
            ("uint8", "max", max),
            ("record", "min", min),
            ("vector", "max", lambda first, second: list(map(max, first, second))),
        ],
        ids=["float-sum", "float-min", "integer-max", "record-min", "vector-max"],
    )
    def test_named_combiners(self, new_store: Opener, kind: str, combiner: str, combine: Any) -> None:
        message, make = _KINDS[kind]
        store = new_store(message=message, combiner=combiner, message_memory=4000, block_size=64)
        model = Model(combine)
        _fill(store, model, make)
        assert [contents(store, partition) for partition in range(3)] == [model.read(p) for p in range(3)]

    @pytest.mark.parametrize("message", ["int64", object])
    def test_a_users_combiner_folds_in_order(self, new_store: Opener, message: Any) -> None:
        store = new_store(message=message, combiner=_in_order, block_size=64)
        model = Model(_in_order)
        _fill(store, model, int)
        assert [contents(store, partition) for partition in range(3)] == [model.read(p) for p in range(3)]

    @pytest.mark.parametrize("message_memory", [0, 20_000])
    def test_keys_order_concurrent_writers(self, new_store: Opener, message_memory: int) -> None:
        store = new_store(message="int64", message_memory=message_memory, block_size=1024)
        model = Model()

        def write(target: MessageStore | Model, key: int) -> None:
            random = np.random.default_rng(key)
            for step in range(30):
                target.add(step % 3, random.integers(0, 50, 100), random.integers(0, 1 << 60, 100), key)

        with ThreadPoolExecutor(4) as pool:
            list(pool.map(write, [store] * 4, range(4)))
            found = list(pool.map(contents, [store] * 6, [0, 0, 1, 1, 2, 2]))
        for key in range(4):
            write(model, key)
        assert found == [model.read(partition) for partition in (0, 0, 1, 1, 2, 2)]

    def test_many_runs_of_small_blocks(self, new_store: Opener) -> None:
        store = new_store(message="int64", block_size=2048)
        ids = np.random.default_rng(0).integers(-5000, 5000, 200_000)
        for numbers in np.array_split(np.arange(len(ids)), 100):
            store.add(0, ids[numbers], numbers)
        _assert_numbered_in_order(store, ids)

    def test_more_runs_than_one_merge_can_hold(self, new_store: Opener) -> None:
        store = new_store(message="int64", block_size="1MiB", threads=8)
        ids = np.random.default_rng(0).integers(-(1 << 62), 1 << 62, 1_200_000) >> 48 << 48
        for numbers in np.array_split(np.arange(len(ids)), 16):
            store.add(0, ids[numbers], numbers)
        spilled = store.stats.spilled_bytes
        _assert_numbered_in_order(store, ids)
        assert store.stats.spilled_bytes > spilled, "the merge should have taken more than one pass"

    def test_a_hub_spans_blocks_and_runs(self, new_store: Opener) -> None:
        store = new_store(message="int64", block_size="32KiB")
        summed = new_store(message="float64", combiner="sum", block_size="32KiB")
        ids = np.random.default_rng(0).choice([6, 7, 8], 400_000, p=[0.001, 0.998, 0.001])
        for numbers in np.array_split(np.arange(len(ids)), 8):
            store.add(0, ids[numbers], numbers)
            summed.add(0, ids[numbers], numbers / 7)
        _assert_numbered_in_order(store, ids)
        totals = [(vertex, [np.cumsum(np.flatnonzero(ids == vertex) / 7)[-1]]) for vertex in (6, 7, 8)]
        assert contents(summed, 0) == totals

    def test_clear_empties_one_partition(self, new_store: Opener) -> None:
        store = new_store()
        store.add(0, [1], [0.5])
        store.add(1, [1], [1.5])
        store.clear(0)
        assert (store.partitions(), store.count(0), contents(store, 0)) == ([1], 0, [])
        store.add(0, [1], [2.5])
        assert (contents(store, 0), contents(store, 1)) == ([(1, [2.5])], [(1, [1.5])])

    def test_close_removes_the_files(self, new_store: Opener, tmp_path: Path) -> None:
        store = new_store()
        store.add(0, [1], [0.5])
        assert any(tmp_path.glob("scratch/*")) == (self.backend.on_disk and self.backend.needs_folder)
        store.close()
        assert not any(tmp_path.glob("scratch/*"))

    @pytest.mark.parametrize("kind", ["record", "list", "object", "schema"])
    def test_save_and_restore_across_backends(self, new_store: Opener, tmp_path: Path, kind: str) -> None:
        message, make = _KINDS[kind]
        store = new_store(message=message, message_memory=4000, block_size=256)
        model = Model()
        _fill(store, model, make)
        store.save(tmp_path / "all")
        other = new_store("memory", message=message)
        other.restore(tmp_path / "all")
        assert [contents(other, partition) for partition in range(3)] == [model.read(p) for p in range(3)]

        other.save(tmp_path / "one", [1])
        store.add(1, [0], [make(1)])
        store.clear(2)
        store.restore(tmp_path / "one")
        assert [contents(store, partition) for partition in range(3)] == [model.read(0), model.read(1), []]
