"""A read gives what it started with, or an error, whatever happens to its partition or its file."""

import os
import threading
from pathlib import Path

import numpy as np
import pytest

import kvgraph as kg
from kvgraph.storage import archive
from kvgraph.storage.backends.memory import MemoryBackend

COUNT = 400_000  # several windows of a merge under the smallest workspace
IDS = np.random.default_rng(0).permutation(COUNT)


@pytest.fixture(params=["memory", "file", "lmdb", "rocksdb"])
def backend(request):
    if request.param == "rocksdb":
        pytest.importorskip("rocksdict")
    return request.param


@pytest.mark.parametrize("message_memory", [None, 0])
@pytest.mark.parametrize("method", ["read_batches", "scan"])
def test_a_read_outlives_a_clear(backend, message_memory, method):
    with kg.open_store(backend, message="int64", memory="32MB", message_memory=message_memory) as store:
        store.add(0, IDS, IDS * 2)
        reading = getattr(store, method)(0)
        first = next(reading)
        assert len(first.ids) < COUNT
        store.clear(0)
        assert (store.partitions(), store.count(0), list(store.read(0))) == ([], 0, [])
        store.add(0, [5], [-1])
        found = np.concatenate([part.messages for part in (first, *reading)])
        assert np.array_equal(np.sort(found), np.arange(COUNT) * 2)
        assert [(vertex, messages.tolist()) for vertex, messages in store.read(0)] == [(5, [-1])]


@pytest.mark.parametrize("method", ["read", "read_batches", "scan"])
def test_a_read_begins_when_it_is_called(method):
    with kg.open_store(message="int64") as store:
        store.add(0, [1], [7])
        reading = getattr(store, method)(0)
        store.clear(0)
        assert [item[-1].tolist() for item in reading] == [[7]]


@pytest.mark.parametrize("ending", [list, lambda reading: reading.close(), lambda reading: None])
def test_cleared_blocks_are_freed_when_the_last_read_ends(ending):
    blocks = {}

    class Watched(MemoryBackend):
        def __init__(self, directory):
            super().__init__(directory)
            self._partitions = blocks

    with kg.open_store(Watched, message="int64", message_memory=0) as store:
        store.add(0, [1, 2], [3, 4])
        one, other = store.read(0), store.read(0)
        next(one)
        store.clear(0)
        assert len(list(one)) == 1 and blocks
        ending(other)
        del other
        # A read that is dropped must not call the backend: it may be collected under the backend's lock.
        assert bool(blocks) == (ending is not list)
        store.clear(1)
        assert not blocks


def test_cleared_buffers_return_to_the_budget():
    with kg.open_store(message="int64", message_memory="100kB") as store:
        for _ in range(10):
            store.add(0, np.arange(4000), np.arange(4000))
            reading = store.read(0)
            store.clear(0)
            assert len(list(reading)) == 4000
        assert store.stats.spilled_bytes == 0


def test_reads_on_another_thread_see_all_or_nothing():
    seen, done = set(), threading.Event()
    with kg.open_store(message="int64", message_memory=0, block_size=256) as store:

        def read():
            try:
                while not (done.wait(0.0005) and seen):  # spinning would keep the GIL from the writer
                    seen.add(sum(len(piece.ids) for piece in store.scan(0)))
            except kg.KvgraphError as error:
                seen.add(error)

        (reader := threading.Thread(target=read)).start()
        for _ in range(200):
            store.add(0, np.arange(500), np.arange(500))
            store.clear(0)
        done.set()
        reader.join()
    assert seen and seen <= {0, 500}


@pytest.fixture(params=["with checksums", "without checksums"])
def either_directory(request, monkeypatch):
    """The earliest files' directories list no checksums."""
    if request.param == "without checksums":
        encode = archive.encode
        monkeypatch.setattr(
            archive, "encode", lambda found: encode({k: v for k, v in found.items() if k != "checksums"})
        )


def overwrite(path, other):
    """In place, and with the times put back, as `rsync --inplace --times` may."""
    before = os.stat(path)
    with open(path, "r+b") as file:
        file.write(Path(other).read_bytes())
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def saved_graph(path, weights):
    kg.Graph.from_edges([1, 2], [2, 3], weights).save(path)
    return path


def test_an_open_graph_that_is_overwritten(either_directory, tmp_path):
    graph = kg.read(saved_graph(tmp_path / "a.kvg", [1, 2]))
    overwrite(tmp_path / "a.kvg", saved_graph(tmp_path / "b.kvg", [10, 20]))
    with pytest.raises(kg.CorruptionError, match=r"a\.kvg was overwritten while it was open"):
        graph.edges().read_all()
    assert kg.read(tmp_path / "a.kvg").edges().read_all()["weight"].to_pylist() == [10, 20]


def test_an_open_graph_that_is_touched_renamed_and_replaced(either_directory, tmp_path):
    graph = kg.read(saved_graph(tmp_path / "a.kvg", [1, 2]))
    os.utime(tmp_path / "a.kvg", (0, 0))
    saved_graph((tmp_path / "a.kvg").rename(tmp_path / "b.kvg"), [10, 20])
    assert graph.edges().read_all()["weight"].to_pylist() == [1, 2]


def test_a_store_that_is_overwritten_while_it_is_restored(either_directory, tmp_path):
    for name, message in (("a", 1.0), ("b", 2.0)):
        with kg.open_store() as store:
            store.add(0, [1], [message])
            store.save(tmp_path / name)

    def partitions():
        overwrite(tmp_path / "a", tmp_path / "b")
        yield 0

    with kg.open_store() as store, pytest.raises(kg.CorruptionError, match="overwritten"):
        store.restore(tmp_path / "a", partitions())
