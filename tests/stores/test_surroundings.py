"""A sound store among copies, forks, limits and missing permissions. None of them is damage.

KVGRAPH_COPIES sets how many times an open LMDB store is copied, by its writer and by a reader.
"""

import os
import shutil
import subprocess
import sys

import lmdb
import pytest

import kvgraph as kg

pytestmark = pytest.mark.long

COPIES = int(os.environ.get("KVGRAPH_COPIES", 2))
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it needs Linux's limit on addresses")

#: The start of each script. Commit number N leaves the message N with each of `IDS`.
HELPERS = """
        import os, resource, shutil, signal, sys, traceback
        import numpy as np
        import kvgraph as kg

        path, IDS = sys.argv[1], range(20_000)

        def commit(store, number):
            store.clear(0)
            store.add(0, IDS, np.full(len(IDS), float(number)))
            store.commit()

        def number_in(store):
            messages = np.concatenate([batch.messages for batch in store.read_batches(0)])
            assert len(messages) == len(IDS) and (messages == messages[0]).all()
            return messages[0]

        def newest():
            with kg.open_store(path=path, readonly=True) as store:
                return number_in(store)

        def start(function):
            if child := os.fork():
                return child
            try:
                signal.alarm(100)
                function()
            except BaseException:
                traceback.print_exc()
                os._exit(1)
            os._exit(0)

        def finish(child):
            assert os.waitpid(child, 0)[1] == 0

        def refusal(function):
            try:
                function()
            except kg.StorageError as error:
                assert not isinstance(error, kg.CorruptionError) and path in str(error), error
                return str(error)
            raise AssertionError("it was not refused")
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "store"


@pytest.fixture
def unprivileged():
    """A prefix for a command, under which files' permissions bind it even if the tests run as root."""
    if os.geteuid():
        return []
    under = ["unshare", "--user"]
    if not shutil.which("unshare") or subprocess.run([*under, "true"], capture_output=True).returncode:
        pytest.skip("root cannot give up its privileges here")
    return under


@pytest.mark.parametrize("copier", ["writer", "reader"])
def test_copying_an_open_lmdb_store_loses_nothing(start_python, path, copier):
    script = """
        from multiprocessing import Pipe

        def writer_copies(other):
            with kg.open_store("lmdb", path=path) as store, kg.open_store(path=path, readonly=True) as early:
                commit(store, 0)
                early.refresh()
                shutil.copytree(path, path + "-copy")
                other.send("copied")
                for number in range(1, 31):
                    commit(store, number)
                other.send("done")
                other.recv()
                assert number_in(early) == 0

        def opens_and_closes(other):
            other.recv()
            seen = [newest()]
            while not other.poll():
                seen.append(newest())
            assert seen == sorted(seen)
            other.send("done")

        def reader_copies(other):
            other.recv()
            with kg.open_store(path=path, readonly=True) as store:
                shutil.copytree(path, path + "-copy")
                other.send("copied")
                other.recv()
                assert number_in(store) == 0

        def writes(other):
            with kg.open_store("lmdb", path=path) as store:
                commit(store, 0)
            other.send("made")
            other.recv()
            with kg.open_store(path=path) as store:
                for number in range(1, 31):
                    commit(store, number)
            other.send("done")

        with kg.open_store(path=path + "-warm") as store:  # load the kernels once, for all children
            commit(store, 0)
            number_in(store)
        roles = {"writer": (writer_copies, opens_and_closes), "reader": (reader_copies, writes)}[sys.argv[2]]
        for _ in range(int(sys.argv[3])):
            for child in [start(lambda: role(end)) for role, end in zip(roles, Pipe())]:
                finish(child)
            for folder, number in ((path, 30), (path + "-copy", 0)):
                with kg.open_store(path=folder) as store:
                    store.verify()
                    assert number_in(store) == number
                shutil.rmtree(folder)
            print("kept")
    """
    process = start_python(HELPERS + script, path, copier, COPIES)
    assert process.communicate()[0].split() == ["kept"] * COPIES


@pytest.mark.parametrize("backend", ["file", "lmdb"])
def test_a_forked_worker_reads_a_store_that_its_parent_has_open(run_python, path, backend):
    script = """
        from multiprocessing import Pipe

        def worker():
            assert newest() == 1
            with kg.open_store(path=path, readonly=True) as own:
                to_parent.send("open")
                to_parent.recv()
                assert number_in(own) == 1
                own.refresh()
                assert number_in(own) == 19

        to_parent, to_worker = Pipe()
        with kg.open_store(sys.argv[2], path=path) as store:
            commit(store, 0)
            with kg.open_store(path=path, readonly=True) as early:
                commit(store, 1)
                child = start(worker)
                to_parent.close()
                to_worker.recv()
                for number in range(2, 10):
                    commit(store, number)
                print(number_in(early))
        with kg.open_store(path=path) as store:
            for number in range(10, 20):
                commit(store, number)
        to_worker.send("go on")
        finish(child)
    """
    assert run_python(HELPERS + script, path, backend) == "0.0"


def test_a_user_who_may_not_write_reads(run_python, path, disk_backend, unprivileged):
    with kg.open_store(disk_backend, path=path) as store:
        store.add(0, range(200_000), [0.5] * 200_000)
        store.commit()
        store.add(1, [7], [1.5])
    subprocess.run(["chmod", "-R", "a-w", path], check=True)
    script = """
        with kg.open_store(path=path, readonly=True) as store:
            store.verify()
            store.refresh()
            print(store.get(0, 199_999), store.get(1, 7))
        assert "readonly=True" in refusal(lambda: kg.open_store(path=path))
        for folder in (path + "/data", path):
            os.chmod(folder, 0)
            assert "Permission denied" in refusal(newest)
    """
    try:
        assert run_python(HELPERS + script, path, under=unprivileged) == "[0.5] [1.5]"
    finally:
        subprocess.run(["chmod", "-R", "u+rwX", path], check=True)


def test_an_lmdb_reader_that_its_writer_cannot_see_is_told_to_refresh(start_python, path, unprivileged):
    script = """
        with kg.open_store(path=path, readonly=True) as store:
            print(number_in(store), flush=True)
            input()
            assert "refresh()" in refusal(lambda: number_in(store))
            store.refresh()
            print(number_in(store))
    """
    with kg.open_store("lmdb", path=path) as store:
        (path / "data" / "lock.mdb").chmod(0o444)
        for number in range(10):
            store.clear(0)
            store.add(0, range(20_000), [number] * 20_000)
            store.commit()
            if number == 0:
                reader = start_python(HELPERS + script, path, under=unprivileged)
                assert reader.stdout.readline() == "0.0\n"
        assert reader.communicate("\n")[0] == "9.0\n"


@on_linux
def test_lmdb_works_under_a_limit_on_addresses(run_python, path):
    kg.open_store("lmdb", path=path).close()
    script = """
        resource.setrlimit(resource.RLIMIT_AS, (8 << 30, 8 << 30))
        stores = [kg.open_store("lmdb", path=path + ending) for ending in ("", "-2", "-3")]
        for store in stores:
            commit(store, 5)
        print(newest())
    """
    assert run_python(HELPERS + script, path) == "5.0"


def test_too_many_lmdb_readers_are_refused_until_they_die(start_python, run_python, path):
    crowd = """
        readers = []

        def open_all():
            while len(readers) < 2000:
                readers.append(kg.open_store(path=path, readonly=True))

        assert "too many readers" in refusal(open_all)
        print(len(readers), flush=True)
        input()
    """
    with kg.open_store("lmdb", path=path) as store:
        process = start_python(HELPERS + crowd, path)
        assert process.stdout.readline() == "1024\n"
        store.add(0, range(20_000), [3] * 20_000)
        store.commit()
        process.kill()
        process.wait()
        assert run_python(HELPERS + "        print(newest())", path) == "3.0"


def test_a_limit_on_file_size_is_named(run_python, path, disk_backend):
    script = """
        with kg.open_store(sys.argv[2], path=path) as store:
            commit(store, 1)
            store.add(1, range(1_000_000), np.ones(1_000_000))
            _, most = resource.getrlimit(resource.RLIMIT_FSIZE)
            resource.setrlimit(resource.RLIMIT_FSIZE, (2_000_000, most))
            assert "File too large" in refusal(store.commit)
            resource.setrlimit(resource.RLIMIT_FSIZE, (most, most))
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, most))
        if sys.argv[2] == "lmdb":
            os.remove(path + "/data/lock.mdb")
            assert "File too large" in refusal(newest)
        resource.setrlimit(resource.RLIMIT_FSIZE, (most, most))
        print(newest(), kg.open_store(path=path, readonly=True).count(1))
    """
    assert run_python(HELPERS + script, path, disk_backend) == "1.0 1000000"


def test_a_store_that_the_user_has_open_in_lmdb_is_not_damaged(path):
    kg.open_store("lmdb", path=path).close()
    with lmdb.open(str(path / "data"), readonly=True), pytest.raises(kg.StorageError) as caught:
        kg.open_store(path=path)
    assert caught.type is kg.StorageError and "lmdb.open" in str(caught.value)
    kg.open_store(path=path).close()


def test_a_store_that_the_user_has_open_in_rocksdict_is_not_damaged(path):
    rocksdict = pytest.importorskip("rocksdict")
    kg.open_store("rocksdb", path=path).close()
    options = rocksdict.Options(raw_mode=True)
    with rocksdict.Rdict(str(path / "data"), options), pytest.raises(kg.StorageError) as caught:
        kg.open_store(path=path)
    assert caught.type is kg.StorageError and "open for writing" in str(caught.value)


def test_a_commit_works_as_soon_as_a_full_disk_has_room(run_python, path, disk_backend, small_disk):
    script = """
        ballast = path + "-ballast"
        with kg.open_store(sys.argv[2], path=path) as store:
            commit(store, 1)
            for partition, count in ((1, 50_000), (2, 500_000)):
                store.add(partition, range(count), np.ones(count))
                with open(ballast, "wb") as file:
                    file.write(bytes(shutil.disk_usage(path).free))
                for _ in range(2):
                    assert "is full" in refusal(store.commit)
                    assert number_in(store) == 1
                os.remove(ballast)
                store.commit()
        with kg.open_store(path=path, readonly=True) as store:
            store.verify()
            print(number_in(store), store.count(1), store.count(2))
    """
    under = small_disk(path.parent, "32m")
    assert run_python(HELPERS + script, path, disk_backend, under=under) == "1.0 50000 500000"


@on_linux
def test_an_lmdb_store_that_outgrows_its_map_is_told_to_open_again(run_python, path):
    script = """
        with kg.open_store("lmdb", path=path) as store:
            commit(store, 1)
            number_in(store)
        ones = np.ones(1_000_000)
        in_use = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (in_use + (300 << 20),) * 2)

        def fill():
            with kg.open_store(path=path) as store:
                for partition in range(1, 30):
                    store.add(partition, range(len(ones)), ones)
                    store.commit()

        assert "ulimit -v" in refusal(fill)
        with kg.open_store(path=path) as store:
            commit(store, 2)
        print(newest())
    """
    assert run_python(HELPERS + script, path) == "2.0"
