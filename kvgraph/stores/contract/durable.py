"""What `path=` needs of a backend: its `DurableBackend` alone. Skipped for a backend without `open`."""

from __future__ import annotations

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import cast

import numpy as np
import pytest

from kvgraph.errors import InputError
from kvgraph.storage.backend import DurableBackend, OrderedBackend
from kvgraph.storage.backends.keys import run_prefix
from kvgraph.stores.contract.model import Fixtures, Opener, contents

_FIRST = bytes(12)


def _key(position: int) -> bytes:
    return position.to_bytes(12)


def _run(name: bytes, count: int, size: int = 1) -> Iterator[tuple[bytes, memoryview]]:
    return ((_key(n), memoryview((name + b"%d" % n) * size)) for n in range(count))


def _found(backend: DurableBackend, run: int, key: bytes, count: int = 1, partition: int = 7) -> list[bytes]:
    return [bytes(block) for block in backend.seek(partition, run, key, count)]


class DurableContract(Fixtures):
    def _connected(self, folder: Path, readonly: bool = False) -> closing[DurableBackend]:
        folder.mkdir(exist_ok=True)
        return closing(self.backend.open(folder, readonly=readonly, compression=None))

    def test_a_seek_finds_a_runs_next_blocks_among_other_runs(self, folder: Path) -> None:
        with self._connected(folder) as backend:
            assert backend.state() is None
            backend.write(7, 0, _run(b"a", 6))
            backend.write(7, 1, _run(b"b", 600))
            backend.write(7, 2, _run(b"c", 0))
            backend.write((1 << 62) - 1, 3, _run(b"d", 1))
            backend.commit(b"state")
            assert _found(backend, 0, _key(3), 10) in ([b"a3"], [b"a3", b"a4"], [b"a3", b"a4", b"a5"])
            assert _found(backend, 0, _key(6)) == []
            for position in (0, 255, 256, 599):
                assert _found(backend, 1, _key(position)) == [b"b%d" % position]
            assert _found(backend, 1, _key(600)) == []
            assert _found(backend, 3, _FIRST, partition=(1 << 62) - 1) == [b"d0"]

    def test_a_run_can_be_written_from_the_blocks_of_another(self, folder: Path) -> None:
        with self._connected(folder) as backend:
            backend.write(7, 0, _run(b"a", 1200, 2000))
            backend.commit(b"")
            copies = ((_key(n), memoryview(_found(backend, 0, _key(n))[0])) for n in range(1200))
            backend.write(7, 1, copies)
            backend.commit(b"")
            assert _found(backend, 1, _key(1199)) == [b"a1199" * 2000]

    def test_only_a_commit_changes_the_state(self, folder: Path) -> None:
        with self._connected(folder) as backend:
            backend.write(7, 0, _run(b"a", 1))
            backend.commit(b"first" * 100_000)
            backend.write(7, 1, _run(b"abandoned", 2000, 1000))
        with self._connected(folder) as backend:
            assert (backend.state(), _found(backend, 0, _FIRST)) == (b"first" * 100_000, [b"a0"])
            backend.drop_runs(1, (1 << 63) - 1)
            backend.write(7, 1, _run(b"b", 1))
            backend.commit(b"second")
            assert (backend.state(), _found(backend, 1, _FIRST, 5)) == (b"second", [b"b0"])

    def test_a_reader_keeps_its_commit(self, folder: Path) -> None:
        with self._connected(folder) as writer:
            writer.write(7, 0, _run(b"a", 300, 2000))
            writer.commit(b"first")
            with self._connected(folder, readonly=True) as reader:
                for run in range(1, 5):
                    writer.drop_runs(run - 1, run)
                    writer.write(7, run, _run(b"b", 300, 2000))
                    writer.commit(b"later")
                assert (reader.state(), _found(reader, 0, _key(150))) == (b"first", [b"a150" * 2000])
            with self._connected(folder, readonly=True) as reader:
                assert reader.state() == b"later"

    def test_the_space_of_replaced_runs_is_freed_or_reused(self, new_store: Opener, folder: Path) -> None:
        store = new_store(path=folder, message_memory=None)
        messages = np.random.default_rng(0).random(200_000)
        for _ in range(25):
            store.clear(0)
            store.add(0, np.arange(len(messages)) // 4, messages)
            store.commit()
        assert contents(store, 0, 1, 2) == [(1, messages[4:8].tolist())]
        store.close()
        assert sum(file.stat().st_size for file in folder.rglob("*")) < 7 * messages.nbytes


class OrderedContract(DurableContract):
    """What an `OrderedBackend` adds: snapshots, and changes of single blocks."""

    def _ordered(self, folder: Path, readonly: bool = False) -> closing[OrderedBackend]:
        return cast("closing[OrderedBackend]", self._connected(folder, readonly))

    @pytest.fixture
    def ordered(self, folder: Path) -> Iterator[OrderedBackend]:
        """A writer on an empty folder."""
        with self._ordered(folder) as backend:
            yield backend

    def test_keys_of_any_length_are_found_in_order(self, ordered: OrderedBackend) -> None:
        blocks = {b"": b"empty", b"\0": b"", b"a": b"long" * 50_000, b"\xff" * ordered.longest_key: b"last"}
        ordered.write(7, 255, ((key, memoryview(block)) for key, block in blocks.items()))
        ordered.write(7, 256, _run(b"next", 1))
        ordered.commit(b"state")
        snapshot = ordered.snapshot()
        assert snapshot.seek(7, 255, b"", 9) == list(blocks.values())
        assert snapshot.seek(7, 255, b"\0", 2) == [b"", b"long" * 50_000]
        assert snapshot.seek(7, 254, b"", 9) == []
        for key, block in blocks.items():
            assert snapshot.find(run_prefix(7, 255) + key) == block
        assert snapshot.find(run_prefix(7, 255) + b"b") == b"last"
        assert snapshot.find(run_prefix(7, 254)) == b"empty"
        assert snapshot.find(b"\xff") is None

    def test_a_snapshot_keeps_its_commit_through_changes_and_drops(self, ordered: OrderedBackend) -> None:
        prefix = run_prefix(7, 0)
        empty = ordered.snapshot()
        ordered.write(7, 0, _run(b"a", 3))
        ordered.commit(b"first")
        first = ordered.snapshot()
        changes = [(0, None), (1, b"lost"), (1, b"new"), (8, None), (9, b"added")]
        ordered.commit(b"second", [(prefix + _key(position), block) for position, block in changes])
        second = ordered.snapshot()
        assert (ordered.state(), _found(ordered, 0, _FIRST, 9)) == (b"second", [b"new", b"a2", b"added"])
        for run in range(1, 5):
            ordered.drop_runs(run - 1, run)
            ordered.write(7, run, _run(b"b", 400, 1000))
            ordered.commit(b"later")
        assert (empty.state(), empty.find(prefix)) == (None, None)
        assert (first.state(), first.seek(7, 0, b"", 9)) == (b"first", [b"a0", b"a1", b"a2"])
        assert (second.state(), second.seek(7, 0, b"", 9)) == (b"second", [b"new", b"a2", b"added"])
        assert ordered.snapshot().seek(7, 0, b"", 9) == []

    @pytest.mark.parametrize("count", [3, 40, 3000])
    @pytest.mark.parametrize("committed", [False, True])
    def test_a_drop_leaves_nothing_of_its_runs(
        self, ordered: OrderedBackend, count: int, committed: bool
    ) -> None:
        for run in range(4):
            ordered.write(run % 2, run, _run(b"a", count, 800))
        if committed:
            started_by_a_change = run_prefix(5, 4) + b"key"
            ordered.commit(b"", [(run_prefix(1, 1) + b"key", b"added"), (started_by_a_change, b"only")])
        ordered.drop_runs(1, 3)
        ordered.drop_runs(4, (1 << 63) - 1)
        ordered.write(1, 1, _run(b"again", 1))
        ordered.commit(b"")
        snapshot = ordered.snapshot()
        counts = [len(snapshot.seek(run % 2, run, b"", 9999)) for run in range(4)]
        assert counts == [count, 1, 0, count]
        assert snapshot.seek(1, 1, b"", 9) == [b"again0"]
        assert snapshot.seek(5, 4, b"", 9) == []

    def test_a_reader_follows_with_snapshots(self, ordered: OrderedBackend, folder: Path) -> None:
        ordered.commit(b"0")
        with self._ordered(folder, readonly=True) as reader:
            snapshots = []
            for number in range(1, 6):
                ordered.commit(b"%d" % number, [(run_prefix(7, 0), b"block %d" % number)])
                snapshots.append(reader.snapshot())
            for number, snapshot in enumerate(snapshots, 1):
                assert snapshot.state() == b"%d" % number
                assert snapshot.find(run_prefix(7, 0)) == b"block %d" % number
            assert reader.state() == b"0"
            reader.release()
            assert reader.state() == b"5"
        for read in (snapshots[0].state, lambda: snapshots[-1].find(b"leaf"), reader.snapshot):
            with pytest.raises(InputError, match="closed"):
                read()

    def test_threads_read_a_snapshot_while_a_run_is_written(self, ordered: OrderedBackend) -> None:
        ordered.write(7, 0, _run(b"a", 3000, 800))
        ordered.commit(b"first")
        snapshot = ordered.snapshot()

        def read_all(start: int) -> None:
            assert ordered.snapshot().state() == b"first"
            for position in range(start, 3000, 3):
                assert snapshot.find(run_prefix(7, 0) + _key(position)) == (b"a%d" % position) * 800

        def copies() -> Iterator[tuple[bytes, memoryview]]:
            for position in range(3000):
                if position == 2500:
                    with ThreadPoolExecutor(3) as pool:
                        list(pool.map(read_all, range(3)))
                yield _key(position), memoryview(snapshot.seek(7, 0, _key(position), 1)[0])

        ordered.write(7, 1, copies())
        ordered.commit(b"second")
        assert ordered.snapshot().seek(7, 1, b"", 9999) == [(b"a%d" % n) * 800 for n in range(3000)]

    def test_a_live_snapshot_does_not_keep_the_next_writer_out(self, folder: Path) -> None:
        with self._ordered(folder) as first:
            first.commit(b"first")
            snapshot = first.snapshot()
        with self._connected(folder) as second:
            assert second.state() == b"first"
        with pytest.raises(InputError, match="closed"):
            snapshot.state()
