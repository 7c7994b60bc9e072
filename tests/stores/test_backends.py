"""What is particular to the built-in durable backends: their older files, failed writes and damage."""

import os
import resource
import signal
import struct
from contextlib import closing, contextmanager

import lmdb
import numpy as np
import pytest

import kvgraph as kg
from kvgraph.storage import blocks
from kvgraph.storage.backends import backend_class
from kvgraph.storage.backends.keys import run_prefix
from kvgraph.storage.interrupts import uninterrupted

KEY = run_prefix(7, 0) + b"key"


def opened(name, folder, readonly=False):
    if name == "rocksdb":
        pytest.importorskip("rocksdict")
    return closing(backend_class(name).open(folder, readonly=readonly, compression=None))


@contextmanager
def raw(name, folder):
    """Yield a database's entries as a dict, and write what is added to it."""
    if name == "lmdb":
        with lmdb.open(str(folder), 1 << 26) as env, env.begin(write=True) as transaction:
            entries = dict(transaction.cursor())
            yield entries
            transaction.cursor().putmulti(entries.items())
    else:
        rocksdict = pytest.importorskip("rocksdict")
        with rocksdict.Rdict(str(folder), rocksdict.Options(raw_mode=True)) as db:
            entries = dict(db.items())
            yield entries
            for key, value in entries.items():
                db[key] = value


@pytest.mark.parametrize("name", ["lmdb", "rocksdb"])
def test_runs_of_format_1_are_read_and_dropped(name, tmp_path):
    with raw(name, tmp_path) as entries:
        entries[b"state record" if name == "lmdb" else b"state"] = b"old"
        for run in (3, 4):
            for position in range(600):
                block = b"%d of %d" % (position, run)
                key = struct.pack(">QQQI", 7, position // 2, run, position)
                size = struct.pack("=I", len(block)) if name == "lmdb" else b""
                entries[key] = block
                entries[b"run" + struct.pack(">QQI", run, position // 2, position)] = key + size
    with opened(name, tmp_path) as backend:
        assert backend.state() == b"old"
        backend.drop_runs(3, 4)
        backend.commit(b"new")
        assert list(backend.snapshot().old_blocks(3)) == []
        assert list(backend.snapshot().old_blocks(4)) == [b"%d of 4" % n for n in range(600)]
        backend.drop_runs(0, 9)
        backend.commit(b"newer")
    with raw(name, tmp_path) as entries:
        assert list(entries.values()) == [b"newer"]


def test_the_file_backend_finds_blocks_by_the_ids_of_format_1(tmp_path):
    keys = [struct.pack(">QI", 1 + position // 3, position) for position in range(900)]
    with opened("file", tmp_path) as backend:
        backend.write(7, 0, ((key, memoryview(key)) for key in keys))
        backend.commit(b"")
        for wanted in [(0, 0), (2, 0), (86, 0), (86, 256), (87, 0), (300, 0), (300, 899), (301, 0)]:
            key = struct.pack(">QI", *wanted)
            assert backend.seek(7, 0, key, 1) == [found for found in keys if found >= key][:1]


def test_a_commit_that_failed_changes_nothing_and_its_snapshot_goes_on(run_python, tmp_path):
    pytest.importorskip("rocksdict")
    script = """
        import resource, sys
        from pathlib import Path
        from kvgraph.storage.backends import backend_class

        for name in ("lmdb", "rocksdb"):
            folder = Path(sys.argv[1], name)
            folder.mkdir()
            backend = backend_class(name).open(folder, readonly=False, compression=None)
            key = b"leaf" + bytes(16)
            backend.commit(b"first", [(key, b"kept" * 1000)])
            snapshot = backend.snapshot()
            limits = resource.getrlimit(resource.RLIMIT_FSIZE)
            resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
            for _ in range(2):
                try:
                    backend.commit(b"failed", [(key, b"lost")])
                except OSError:
                    print(snapshot.find(key)[:4], backend.snapshot().state())
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
            backend.commit(b"second")
            print(snapshot.state(), backend.snapshot().find(key)[:4])
            backend.close()
    """
    expected = ["b'kept' b'first'", "b'kept' b'first'", "b'first' b'kept'"]
    assert run_python(script, tmp_path).splitlines() == 2 * expected


def test_a_failed_commit_that_reached_rocksdbs_log_is_undone(tmp_path):
    class FailingSync:
        """A database that shows the values from before a batch, which is in its log all the same."""

        def __init__(self, db):
            self.db = db
            self.get = dict(db.items()).get

        def write(self, batch, options):
            self.db.write(batch, options)
            raise Exception("IO error: While fdatasync: Input/output error")

        def __getattr__(self, name):
            return getattr(self.db, name)

    with opened("rocksdb", tmp_path) as backend:
        older = backend.snapshot()
        backend.commit(b"first", [(KEY, b"kept")])
        current = backend.snapshot()
        backend._db = FailingSync(backend._db)
        with pytest.raises(OSError, match="Input/output"):
            backend.commit(b"failed", [(KEY, None), (KEY + b"2", b"lost")])
        backend.commit(b"second")
        assert (current.state(), current.seek(7, 0, b"", 9)) == (b"first", [b"kept"])
        assert backend.seek(7, 0, b"", 9) == [b"kept"]
        with pytest.raises(kg.StorageError, match="read again"):
            older.state()


@pytest.mark.parametrize("readonly", [False, True])
def test_rocksdb_has_its_cache_when_it_is_opened_again(tmp_path, readonly):
    with opened("rocksdb", tmp_path) as backend:
        backend.commit(b"")
    with opened("rocksdb", tmp_path, readonly) as backend:
        assert backend._db.property_int_value("rocksdb.block-cache-capacity") == 32 << 20


@pytest.mark.parametrize("size", [1 << 20, (1 << 32) - 1])
def test_a_damaged_size_of_an_lmdb_value_is_refused(tmp_path, size):
    with opened("lmdb", tmp_path) as backend:
        backend.commit(b"", [(KEY, bytes(4000))])
    file = tmp_path / "data.mdb"
    data = bytearray(file.read_bytes())
    struct.pack_into("=I", data, data.index(KEY) - 8, size)
    file.write_bytes(data)
    with opened("lmdb", tmp_path, readonly=True) as backend:
        with pytest.raises(kg.CorruptionError, match="outside the file"):
            backend.snapshot().find(KEY)
        with pytest.raises(kg.CorruptionError, match="outside the file"):
            backend.seek(7, 0, b"", 9)


def test_an_lmdb_file_that_is_cut_while_open_is_refused(tmp_path):
    with opened("lmdb", tmp_path) as backend:
        backend.commit(b"", [(KEY, bytes(40_000))])
        snapshot = backend.snapshot()
        os.truncate(tmp_path / "data.mdb", 0)
        for use in (lambda: snapshot.find(KEY), backend.snapshot, lambda: backend.commit(b"")):
            with pytest.raises(kg.CorruptionError, match="cut short"):
                use()


def test_an_idle_lmdb_reader_does_not_make_the_file_grow(tmp_path):
    with opened("lmdb", tmp_path) as writer, opened("lmdb", tmp_path, readonly=True) as reader:
        reader.release()
        assert reader.snapshot().state() is None
        for _ in range(100):
            writer.commit(b"", [(KEY, bytes(4000))])
    assert (tmp_path / "data.mdb").stat().st_size < 25 * resource.getpagesize()


@pytest.mark.parametrize("size", [0, 1, 8, 203])
def test_small_values_are_packed_as_arrays_are(size):
    data = np.random.default_rng(size).bytes(size)
    block = blocks.pack_bytes(b"name", data)
    assert block == bytes(blocks.pack(b"name", [np.frombuffer(data, np.uint8)]))
    assert blocks.unpack_bytes(b"name", block, "here") == data
    for name, damaged in [
        (b"other", block),
        (b"name", block[:-1]),
        (b"name", block + b"\0"),
        (b"name", None),
    ]:
        with pytest.raises(kg.CorruptionError, match="here"):
            blocks.unpack_bytes(name, damaged, "here")


def test_ctrl_c_waits_for_the_outermost_uninterrupted_step():
    steps = []

    @uninterrupted()
    def inner():
        signal.raise_signal(signal.SIGINT)
        steps.append("inner")

    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt), uninterrupted():
            inner()
            steps.append("outer")
    finally:
        assert signal.signal(signal.SIGINT, handler) is signal.default_int_handler
    assert steps == ["inner", "outer"]
