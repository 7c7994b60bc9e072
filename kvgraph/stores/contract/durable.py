"""What `path=` needs of a backend: its `DurableBackend` alone. Skipped for a backend without `open`."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from kvgraph.storage.backend import DurableBackend
from kvgraph.stores.contract.model import Fixtures, Opener, contents

_FIRST = bytes(12)


def _key(vertex: int, position: int) -> bytes:
    return struct.pack(">QI", vertex + (1 << 63), position)


def _run(name: bytes, lasts: Any, size: int = 1) -> Iterator[tuple[bytes, memoryview]]:
    return ((_key(last, n), memoryview((name + b"%d" % n) * size)) for n, last in enumerate(lasts))


def _found(backend: DurableBackend, run: int, key: bytes, count: int = 1, partition: int = 7) -> list[bytes]:
    return [bytes(block) for block in backend.seek(partition, run, key, count)]


class DurableContract(Fixtures):
    def _connected(self, folder: Path, readonly: bool = False) -> closing[DurableBackend]:
        folder.mkdir(exist_ok=True)
        return closing(self.backend.open(folder, readonly=readonly, compression=None))

    def test_a_seek_finds_a_runs_next_blocks_among_other_runs(self, folder: Path) -> None:
        with self._connected(folder) as backend:
            assert backend.state() is None
            backend.write(7, 0, _run(b"a", [-(1 << 63), -5, 3, 3, 3, (1 << 63) - 1]))
            backend.write(7, 1, _run(b"b", range(-300, 300)))
            backend.write(7, 2, _run(b"c", []))
            backend.write((1 << 62) - 1, 3, _run(b"d", [0]))
            backend.commit(b"state")
            for vertex, position, expected in [
                (-(1 << 63), 0, 0),
                (-6, 0, 1),
                (-4, 0, 2),
                (3, 4, 4),
                (3, 5, 5),
            ]:
                assert _found(backend, 0, _key(vertex, position)) == [b"a%d" % expected]
            assert _found(backend, 0, _key(3, 3), 10) in ([b"a3"], [b"a3", b"a4"], [b"a3", b"a4", b"a5"])
            assert [_found(backend, 1, _key(n, 0)) for n in (0, 299, 300)] == [[b"b300"], [b"b599"], []]
            assert _found(backend, 3, _FIRST, partition=(1 << 62) - 1) == [b"d0"]

    def test_a_run_can_be_written_from_the_blocks_of_another(self, folder: Path) -> None:
        with self._connected(folder) as backend:
            backend.write(7, 0, _run(b"a", range(1200), 2000))
            backend.commit(b"")
            copies = ((_key(n, n), memoryview(_found(backend, 0, _key(n, 0))[0])) for n in range(1200))
            backend.write(7, 1, copies)
            backend.commit(b"")
            assert _found(backend, 1, _key(1199, 0)) == [b"a1199" * 2000]

    def test_only_a_commit_changes_the_state(self, folder: Path) -> None:
        with self._connected(folder) as backend:
            backend.write(7, 0, _run(b"a", [1]))
            backend.commit(b"first" * 100_000)
            backend.write(7, 1, _run(b"abandoned", range(2000), 1000))
        with self._connected(folder) as backend:
            assert (backend.state(), _found(backend, 0, _FIRST)) == (b"first" * 100_000, [b"a0"])
            backend.drop_runs(1, (1 << 63) - 1)
            backend.write(7, 1, _run(b"b", [5000]))
            backend.commit(b"second")
            assert (backend.state(), _found(backend, 1, _FIRST, 5)) == (b"second", [b"b0"])

    def test_a_reader_keeps_its_commit(self, folder: Path) -> None:
        with self._connected(folder) as writer:
            writer.write(7, 0, _run(b"a", range(300), 2000))
            writer.commit(b"first")
            with self._connected(folder, readonly=True) as reader:
                for run in range(1, 5):
                    writer.drop_runs(run - 1, run)
                    writer.write(7, run, _run(b"b", range(300), 2000))
                    writer.commit(b"later")
                assert (reader.state(), _found(reader, 0, _key(150, 0))) == (b"first", [b"a150" * 2000])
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
