"""The engine's store on the backend: every message in order, whatever was spilled, or else an error."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pytest

from kvgraph.arrays.combiners import Combiner
from kvgraph.arrays.items import ItemType
from kvgraph.errors import CorruptionError, InputError, StorageError
from kvgraph.options import Options
from kvgraph.storage.archive import Archive, write_archive
from kvgraph.storage.backend import Backend
from kvgraph.storage.budget import Budget
from kvgraph.stores.contract.faults import filling
from kvgraph.stores.shuffle.store import ShuffleStore

#: Each id, ascending, with its messages.
_Groups = list[tuple[int, list[Any]]]
_Opener = Callable[..., ShuffleStore]

#: A budget small enough that a few megabytes have to be merged, and every message sent to the backend.
_SPILLING: dict[str, Any] = {"memory": "24MB", "message_memory": 0, "threads": 2}
#: Ids at the ends of each type that a block may keep them in.
_IDS = np.array([-(1 << 63), -1, 0, 1, 65_535, 65_536, 1 << 40, (1 << 63) - 1])
#: For each kind of message: its type, and how to make one from a number.
_KINDS: dict[str, tuple[Any, Callable[[int], Any]]] = {
    "number": ("float64", lambda n: n / 7),
    "record": ([("distance", "float64"), ("via", "int32")], lambda n: (n / 7, -n)),
    "vector": (("float32", 3), lambda n: [n, n / 2, -n]),
    "list": ("int64[]", lambda n: list(range(n, n + n % 30))),
    "object": (object, lambda n: [None, {"n": n}, (n, "text"), b"x" * (n % 200)][n % 4]),
}
#: What comes back in place of a block.
_DAMAGE: dict[str, Callable[[bytes], bytes | None]] = {
    "missing": lambda block: None,
    "cut": lambda block: block[:-8],
    "flipped": lambda block: block[:-1] + bytes([block[-1] ^ 128]),
}


def _plain(messages: Any) -> list[Any]:
    """Return messages as Python values, which compare with ==."""
    if isinstance(messages, np.ndarray):
        return messages.tolist()
    return [message.tolist() if isinstance(message, np.ndarray) else message for message in messages]


def _grouped(entries: list[tuple[int, int, Any]]) -> _Groups:
    """The model: return what a read should give after these (id, key, message) were added in turn."""
    groups: dict[int, list[Any]] = {}
    for vertex, _, message in sorted(entries, key=lambda entry: entry[:2]):
        groups.setdefault(vertex, []).append(message)
    return list(groups.items())


def _read(store: ShuffleStore, partition: int) -> _Groups:
    return [
        (vertex, _plain(messages[offsets[position] : offsets[position + 1]]))
        for ids, offsets, messages in store.read_batches(partition)
        for position, vertex in enumerate(ids.tolist())
    ]


def _scanned(store: ShuffleStore, partition: int) -> _Groups:
    entries = [
        (int(vertex), 0, message)
        for ids, messages in store.scan(partition)
        for vertex, message in zip(ids, _plain(messages), strict=True)
    ]
    return _grouped(entries)


def _fill(store: ShuffleStore, make: Callable[[int], Any]) -> list[_Groups]:
    """Add to partitions 0 and 1 under three keys, and return what a read of each should give."""
    random = np.random.default_rng(0)
    entries: list[list[tuple[int, int, Any]]] = [[], []]
    for step in range(18):
        partition, key, size = random.integers([0, -1, 0], [2, 2, 50]).tolist()
        forms: list[Any] = [random.choice(_IDS, size), random.integers(0, 9, size, np.uint16), range(size)]
        ids = forms[step % len(forms)]
        messages = [make(n) for n in random.integers(0, 1000, size).tolist()]
        store.add(partition, ids, messages, key)
        entries[partition] += [(int(vertex), key, each) for vertex, each in zip(ids, messages, strict=True)]
    return [_grouped(added) for added in entries]


def _add_numbered(store: ShuffleStore, ids: np.ndarray, adds: int) -> None:
    """Give `ids[n]` the message `n`, in partition 0."""
    for numbers in np.array_split(np.arange(len(ids)), adds):
        store.add(0, ids[numbers], numbers)


def _assert_numbered(batches: list[Any], ids: np.ndarray) -> None:
    """The batches hold what `_add_numbered` added, with each id in just one."""
    vertices, counts = np.unique(ids, return_counts=True)
    assert np.array_equal(np.concatenate([batch.ids for batch in batches]), vertices)
    assert np.array_equal(np.concatenate([np.diff(batch.offsets) for batch in batches]), counts)
    assert np.array_equal(np.concatenate([batch.messages for batch in batches]), ids.argsort(kind="stable"))


class ShuffleContract:
    backend: ClassVar[type[Backend]]

    @pytest.fixture
    def new_shuffle(self, tmp_path: Path) -> Iterator[_Opener]:
        """Opens stores that spill everything unless told otherwise, and closes them after the test."""
        with ExitStack() as stores:

            def opened(message: Any = "int64", combiner: Any = None, **options: Any) -> ShuffleStore:
                defaults: dict[str, Any] = _SPILLING | {
                    "store": self.backend,
                    "scratch": tmp_path / "scratch",
                }
                budget = Budget(Options().updated(**(defaults | options)))
                kind = ItemType.parse(message)
                merge = Combiner(combiner, kind) if combiner else None
                return stores.enter_context(ShuffleStore(budget, kind, merge))

            yield opened

    @pytest.mark.parametrize("kind", _KINDS)
    def test_shuffle_of_every_kind_of_message(self, new_shuffle: _Opener, kind: str) -> None:
        message, make = _KINDS[kind]
        store = new_shuffle(message, message_memory=4000, block_size=256)
        expected = _fill(store, make)
        assert store.stats.spilled_bytes > 0
        assert store.partitions() == [0, 1]
        for partition, groups in enumerate(expected):
            assert store.count(partition) == sum(len(messages) for _, messages in groups)
            assert _read(store, partition) == groups
            assert _scanned(store, partition) == groups

    def test_shuffle_orders_concurrent_writers_by_key(self, new_shuffle: _Opener) -> None:
        store = new_shuffle(message_memory=10_000, block_size=1024)
        ids = np.random.default_rng(0).integers(0, 50, (4, 20, 100))
        numbers = np.arange(ids.size).reshape(ids.shape)

        def write(key: int) -> None:
            for step in range(20):
                store.add(0, ids[key, step], numbers[key, step], key)

        with ThreadPoolExecutor(4) as pool:
            list(pool.map(write, reversed(range(4))))
            reads = list(pool.map(lambda _: list(store.read_batches(0)), range(2)))
        for batches in reads:
            _assert_numbered(batches, ids.ravel())

    def test_shuffle_combines_early_only_where_that_is_exact(self, new_shuffle: _Opener) -> None:
        ids = np.random.default_rng(0).integers(0, 5, 2000)
        numbers = np.arange(len(ids))
        integers = new_shuffle("int64", "sum")
        floats = new_shuffle("float64", "sum")
        for part in np.array_split(numbers, 4):
            integers.add(0, ids[part], part)
            floats.add(0, ids[part], part / 7)
        assert sum(len(piece.ids) for piece in integers.scan(0)) == 4 * 5
        assert integers.count(0) == len(ids)
        assert _read(integers, 0) == [(i, [numbers[ids == i].sum()]) for i in range(5)]
        assert _read(floats, 0) == [(i, [np.cumsum(numbers[ids == i] / 7)[-1]]) for i in range(5)]

    def test_shuffle_merges_in_several_passes(self, new_shuffle: _Opener) -> None:
        store = new_shuffle(block_size="256KiB")
        ids = np.random.default_rng(0).integers(-(1 << 14), 1 << 14, 400_000) << 48
        _add_numbered(store, ids, adds=40)
        spilled = store.stats.spilled_bytes
        _assert_numbered(list(store.read_batches(0)), ids)
        assert store.stats.spilled_bytes > spilled, "the merge should have taken more than one pass"

    def test_shuffle_joins_a_hub_that_spans_blocks_and_runs(self, new_shuffle: _Opener) -> None:
        store = new_shuffle(block_size="32KiB")
        ids = np.random.default_rng(0).choice([6, 7, 8], 400_000, p=[0.001, 0.998, 0.001])
        _add_numbered(store, ids, adds=8)
        _assert_numbered(list(store.read_batches(0)), ids)
        assert sum(7 in batch.ids for batch in store.read_batches(0, whole=False)) > 1

    @pytest.mark.parametrize("message_memory", [0, "8MB"])
    def test_shuffle_read_outlives_a_clear(self, new_shuffle: _Opener, message_memory: Any) -> None:
        store = new_shuffle(message_memory=message_memory)
        ids = np.random.default_rng(0).permutation(200_000)
        _add_numbered(store, ids, adds=4)
        begun = store.read_batches(0)
        first = next(begun)
        assert len(first.ids) < len(ids)
        waiting = store.scan(0)
        store.clear(0)
        assert (store.partitions(), store.count(0), _read(store, 0)) == ([], 0, [])
        store.add(0, [5], [-1])
        _assert_numbered([first, *begun], ids)
        assert sum(len(piece.ids) for piece in waiting) == len(ids)
        assert _read(store, 0) == [(5, [-1])]

    @pytest.mark.parametrize("damage", _DAMAGE)
    def test_shuffle_reports_a_damaged_block(self, new_shuffle: _Opener, damage: str) -> None:
        keys: list[bytes] = []

        class DamagingLast(self.backend):  # type: ignore[name-defined]
            def put(self, partition: int, key: bytes, block: memoryview) -> None:
                keys.append(key)
                super().put(partition, key, block)

            def get(self, partition: int, key: bytes) -> Any:
                block = super().get(partition, key)
                return _DAMAGE[damage](bytes(block)) if key == keys[-1] else block

        store = new_shuffle(store=DamagingLast, block_size=256)
        _add_numbered(store, np.arange(120), adds=2)
        for read in (_read, _scanned):
            with pytest.raises(CorruptionError):
                read(store, 0)

    def test_shuffle_loses_nothing_to_a_refused_block(self, new_shuffle: _Opener) -> None:
        backend = filling(self.backend)
        store = new_shuffle(store=backend, block_size=256)
        store.add(0, [1], [10])
        backend.room = 2
        with pytest.raises(StorageError, match="is full"):
            store.add(0, np.arange(500), np.arange(500))
        backend.room = 1000
        store.add(0, [1], [11])
        assert _read(store, 0) == [(1, [10, 11])]

    @pytest.mark.parametrize("kind", ["record", "object"])
    def test_shuffle_is_saved_and_restored(self, new_shuffle: _Opener, tmp_path: Path, kind: str) -> None:
        message, make = _KINDS[kind]
        store = new_shuffle(message, message_memory=4000, block_size=256)
        expected = _fill(store, make)
        with write_archive(tmp_path / "saved", "store", 1) as writer:
            writer.directory.update(store.save_into(writer))
        other = new_shuffle(message)
        other.add(1, [0], [make(1)])
        with closing(Archive(tmp_path / "saved", "store", 1)) as archive:
            other.restore_from(archive, archive.directory, [1])
            with pytest.raises(InputError, match="holds messages of type"):
                new_shuffle("int8").restore_from(archive, archive.directory)
        assert (other.partitions(), other.count(1)) == ([1], store.count(1))
        assert _read(other, 1) == expected[1]
