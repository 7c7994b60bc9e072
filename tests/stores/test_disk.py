"""The disk backends against real files and real limits. Tests that could crash run in a child."""

import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from random import Random

import pytest

from kvgraph.errors import InputError
from kvgraph.storage.backends import backend_class
from kvgraph.storage.backends.file import FreeSpace

MIB = 1 << 20


@pytest.mark.long
@pytest.mark.parametrize("backend", ["file", "rocksdb"])
def test_damaged_files_give_an_error_or_the_right_answer(run_python, tmp_path, backend):
    """LMDB is left out: it trusts its own pages, and its file has no name by which to change them."""
    if backend == "rocksdb":
        pytest.importorskip("rocksdict")
    elif sys.platform != "linux":
        pytest.skip("it reaches the unlinked file through /proc")
    script = """
        import os, sys
        from pathlib import Path
        from random import Random
        import numpy as np
        import kvgraph as kg
        from benchmarks.disk import unlinked_files

        def flip(path, offsets):
            with open(path, "r+b") as file:
                for offset in offsets:
                    byte = os.pread(file.fileno(), 1, offset)
                    os.pwrite(file.fileno(), bytes(value ^ 0x55 for value in byte), offset)

        random = Random(0)
        damages = {
            "emptied": lambda path, size: os.truncate(path, 0),
            "halved": lambda path, size: os.truncate(path, size // 2),
            "flipped": lambda path, size: flip(path, random.sample(range(size), min(size, 20))),
            "page-headers": lambda path, size: flip(path, range(random.randrange(8, 20), size, 4096)),
            "overwritten": lambda path, size: path.write_bytes(random.randbytes(size)),
            "deleted": lambda path, size: path.is_symlink() or path.unlink(),
        }
        expected = np.arange(1_500_000)
        for name, damage in damages.items():
            with kg.open_store(sys.argv[1], message="int64", scratch=sys.argv[2], message_memory=0) as store:
                store.add(0, range(len(expected)), expected)
                folder = Path(sys.argv[2])
                for path in [*folder.glob("*/data/*"), *unlinked_files(folder, os.getpid())]:
                    damage(path, path.stat().st_size)
                try:
                    found = np.concatenate([piece.messages for piece in store.scan(0)])
                    print(name, "right" if np.array_equal(found, expected) else "wrong")
                except kg.CorruptionError:
                    print(name, "error")
    """
    outcomes = dict(line.split() for line in run_python(script, backend, tmp_path).splitlines())
    assert outcomes.pop("deleted") == "right"  # an open file outlives its name
    assert list(outcomes.values()) == ["error"] * 5
    assert list(tmp_path.iterdir()) == []


FILL = """
    import os, resource, sys
    import numpy as np
    import kvgraph as kg

    with kg.open_store(sys.argv[1], scratch=sys.argv[2], message_memory=0) as store:
        store.add(0, range(1000), np.ones(1000))
        if sys.argv[3:]:
            resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv[3]),) * 2)
        try:
            for _ in range(200):
                store.add(1, range(50_000), np.ones(50_000))
        except kg.StorageError as error:
            print(error)
        assert sum(piece.messages.sum() for piece in store.scan(0)) == 1000
    assert os.listdir(sys.argv[2]) == []
"""


@pytest.mark.long
def test_a_full_disk_is_an_error_that_names_the_folder(run_python, tmp_path, disk_backend, small_disk):
    message = run_python(FILL, disk_backend, tmp_path, under=small_disk(tmp_path, "8m"))
    assert f"the disk that holds {tmp_path}" in message and "is full" in message


@pytest.mark.long
def test_a_limit_on_file_size_is_an_error_that_names_the_folder(run_python, tmp_path, disk_backend):
    assert str(tmp_path) in run_python(FILL, disk_backend, tmp_path, 1_000_000)


@pytest.mark.long
def test_thousands_of_partitions_need_few_descriptors(run_python, tmp_path, disk_backend):
    script = """
        import resource, sys
        import numpy as np
        import kvgraph as kg

        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        stores = [kg.open_store(sys.argv[1], scratch=sys.argv[2], message_memory=0) for _ in range(2)]
        for store in stores:
            for partition in range(2000):
                store.add(partition, range(4000), np.full(4000, float(partition)))
        print(sum(piece.messages.sum() for s in stores for p in s.partitions() for piece in s.scan(p)))
    """
    assert float(run_python(script, disk_backend, tmp_path)) == 2 * 4000 * sum(range(2000))


@pytest.mark.long
@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
def test_one_partition_far_larger_than_the_budget(run_python, tmp_path, disk_backend):
    """120 MB at a budget of 24 MB. The peak is counted from after the kernels have been loaded."""
    script = r"""
        import re, sys
        from pathlib import Path
        import numpy as np
        import kvgraph as kg

        def peak():
            return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024

        def run(steps):
            random, total, previous = np.random.default_rng(0), 0, -1
            options = dict(message=("int64", 4), memory="24MB", threads=2, scratch=sys.argv[2])
            with kg.open_store(sys.argv[1], **options) as store:
                for _ in range(steps):
                    ids = random.integers(0, 1 << 40, 25_000)
                    store.add(0, ids, np.repeat(ids, 4).reshape(-1, 4))
                for ids, offsets, messages in store.read_batches(0):
                    assert (np.diff(ids, prepend=previous) > 0).all()
                    assert np.array_equal(messages[:, 3], np.repeat(ids, np.diff(offsets)))
                    total, previous = total + len(messages), ids[-1]
            assert total == steps * 25_000

        run(4)
        before = peak()
        run(120)
        print(peak() - before)
    """
    assert int(run_python(script, disk_backend, tmp_path)) < 24_000_000 + 40 * MIB


def test_lmdb_grows_its_map_under_threads(tmp_path):
    block = Random(0).randbytes(MIB)

    def work(partition):
        for number in range(40):
            backend.put(partition, bytes([number]), memoryview(block)[number:])
            assert bytes(backend.get(partition, bytes([number // 2]))) == block[number // 2 :]

    with closing(backend_class("lmdb")(tmp_path)) as backend, ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))


def test_free_space_hands_out_the_lowest_unused_bytes():
    random, space, held, used = Random(0), FreeSpace(), [], set()
    for _ in range(500):
        if held and random.random() < 0.45:
            extents = held.pop(random.randrange(len(held)))
            space.give_back(extents)
            used -= {byte for extent in extents for byte in range(*extent)}
        else:
            size = random.randrange(1, 20)
            held.append(space.take(size))
            taken = [byte for extent in held[-1] for byte in range(*extent)]
            assert taken == sorted(set(range(len(used) + size)) - used)[:size]
            used.update(taken)
    for extents in held:
        space.give_back(extents)
    assert space.take(10_000) == ((0, 10_000),)


@pytest.mark.parametrize("store", ["leveldb", dict, None])
def test_an_unknown_backend_is_refused(store):
    with pytest.raises(InputError, match="file, memory, lmdb, rocksdb"):
        backend_class(store)


def test_rocksdb_says_what_it_needs(monkeypatch):
    monkeypatch.setitem(sys.modules, "rocksdict", None)
    with pytest.raises(InputError, match="needs the rocksdict package"):
        backend_class("rocksdb")


def test_a_fork_after_rocksdb_is_told_to_spawn(run_python, tmp_path):
    pytest.importorskip("rocksdict")
    script = """
        import os, signal, sys
        import numpy as np
        import kvgraph as kg

        def job(backend):
            with kg.open_store(backend, scratch=sys.argv[1], message_memory=0) as store:
                for _ in range(20):
                    store.add(0, range(100_000), np.ones(100_000))
                print(store.count(0), flush=True)

        def in_a_fork(backend):
            if not (child := os.fork()):
                signal.alarm(20)
                try:
                    job(backend)
                except kg.StorageError as error:
                    print("spawn" if "spawn" in str(error) else error, flush=True)
                sys.exit()
            assert os.waitpid(child, 0)[1] == 0

        job("file")
        in_a_fork("rocksdb")
        job("rocksdb")
        in_a_fork("rocksdb")
        in_a_fork("file")
    """
    assert run_python(script, tmp_path).split() == ["2000000"] * 3 + ["spawn", "2000000"]
    assert list(tmp_path.iterdir()) == []
