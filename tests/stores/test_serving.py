"""A store that answers small questions, for this process and others, and that is copied while it does."""

import multiprocessing
import operator
import pickle
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest

import kvgraph as kg
from kvgraph.stores.contract.model import contents
from kvgraph.stores.leaves import Leaf


def size_of(path):
    return sum(file.stat().st_size for file in path.rglob("*") if file.is_file())


def test_only_a_reader_pickles_and_it_reopens_by_its_path(tmp_path):
    with (
        kg.open_store(path=tmp_path, ids="text", message="int64", combiner="sum") as store,
        kg.open_store() as scratch,
    ):
        for writer in (store, scratch):
            with pytest.raises(kg.InputError, match="readonly"):
                pickle.dumps(writer)
        with (
            kg.open_store(path=tmp_path, readonly=True) as reader,
            kg.open_store(path=tmp_path, follow=True) as follower,
        ):
            pickles = [pickle.dumps(reader), pickle.dumps(follower)]
        with store.transaction():
            store.add(0, ["ann"], [1])
        with pickle.loads(pickles[0]) as reader, pickle.loads(pickles[1]) as follower:
            with store.transaction():
                store.add(0, ["ann"], [2])
            assert reader.get(0, "ann").tolist() == [1]
            assert follower.get(0, "ann").tolist() == [3]


@pytest.mark.long
def test_spawned_processes_read_beside_a_writer(disk_backend, tmp_path):
    newest = operator.methodcaller("get", 0, "ann", last=1)
    with (
        kg.open_store(disk_backend, path=tmp_path, ids="text", message="text") as store,
        kg.open_store(path=tmp_path, follow=True) as follower,
        ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool,
    ):
        for text in ("hello", "again"):
            with store.transaction():
                store.add(0, ["ann"], [text])
            assert list(pool.map(newest, [follower] * 4)) == [[text]] * 4


@pytest.mark.long
def test_a_follower_in_another_process_sees_each_commit(start_python, disk_backend, tmp_path):
    script = """
        import sys
        import kvgraph as kg

        with kg.open_store(path=sys.argv[1], follow=True) as store:
            for _ in sys.stdin:
                print(store.get(0, 7, last=1)[0], store.count(0), flush=True)
    """
    with kg.open_store(disk_backend, path=tmp_path, message="int64") as store:
        follower = start_python(script, tmp_path)
        total = 0
        for number, size in enumerate([1, 1, 5000, 1, 200_000, 1, 1]):
            with store.transaction():
                store.add(0, [7] * size, [number] * size)
            if number == 5:
                store.compact()
            total += size
            print(file=follower.stdin, flush=True)
            assert follower.stdout.readline() == f"{number} {total}\n"


def test_an_idle_follower_does_not_make_an_lmdb_file_grow(tmp_path):
    def replace_the_message(numbers):
        for number in numbers:
            with store.transaction():
                store.add(0, [1], [number], key=number)
                store.clear(0, [1], through=number - 1)

    with kg.open_store("lmdb", path=tmp_path, message="int64") as store:
        replace_the_message(range(20))
        with (
            kg.open_store(path=tmp_path, follow=True) as unused,
            kg.open_store(path=tmp_path, follow=True) as used,
        ):
            assert (used.get(0, 1).tolist(), contents(used, 0), used.count(0)) == ([19], [(1, [19])], 1)
            before = size_of(tmp_path)
            replace_the_message(range(20, 420))  # each would take new pages if a reader held the old ones
            assert size_of(tmp_path) <= before + 65_536
            assert unused.get(0, 1).tolist() == used.get(0, 1).tolist() == [419]


@pytest.mark.parametrize("commits", [100, pytest.param(3000, marks=pytest.mark.long)])
def test_small_commits_and_reads_by_id_import_no_numba(run_python, disk_backend, tmp_path, commits):
    """The stores begin with a large commit, from this process."""
    kinds = {
        "numbers": ({"message": "int64"}, np.arange(5000), np.arange(5000)),
        "sums": ({"ids": "text", "combiner": "sum"}, list(map(str, range(5000))), np.ones(5000)),
        "texts": ({"ids": "text", "message": "text"}, list(map(str, range(5000))), ["old"] * 5000),
    }
    for name, (settings, ids, messages) in kinds.items():
        with kg.open_store(disk_backend, path=tmp_path / name, **settings) as store:
            store.add(0, ids, messages)
    script = """
        import sys
        import kvgraph as kg

        folder, commits = sys.argv[1], int(sys.argv[2])
        for name, make_id, make in [("numbers", int, int), ("sums", str, float), ("texts", str, str)]:
            with kg.open_store(path=f"{folder}/{name}") as store:
                for number in range(1, commits + 1):
                    with store.transaction():
                        ids = [make_id(7), make_id(number * 37 % 9000 + 8)]
                        store.add(0, ids, [make(number)] * 2, key=number)
                        store.clear(0, [make_id(7)], through=number - 2)
                store.add(0, [make_id(number + 8) for number in range(1024)], [make(1)] * 1024)
            for mode in ("readonly", "follow"):
                with kg.open_store(path=f"{folder}/{name}", **{mode: True}) as store:
                    print(sum(map(int, store.get(0, make_id(7)))))
        with kg.open_store("lmdb", path=f"{folder}/new", ids="text", message=object) as store:
            store.add(0, ["ann"], [{"from": "bo"}])
            assert store.get(0, "ann", last=1) == [{"from": "bo"}]
        print("numba" in sys.modules)
    """
    assert run_python(script, tmp_path, commits).split() == [str(2 * commits - 1)] * 6 + ["False"]


@pytest.mark.parametrize("ids", ["int64", "text"])
def test_a_small_question_reads_few_leaves_of_a_long_history(place, ids, monkeypatch):
    """The id has 200,000 messages, in several hundred leaves."""
    hub = 7 if ids == "int64" else "ann"
    leaves = []
    read_header = Leaf.__init__

    def counting(self, block):
        leaves.append(None)
        read_header(self, block)

    def leaves_for(call):
        leaves.clear()
        with store.transaction():
            call()
        return len(leaves)

    def check_newest(**position):
        assert store.get(0, hub, **position).tolist() == list(range(199_980, 200_000))

    with kg.open_store(**place, ids=ids, message="int64", message_memory=0, block_size=4000) as store:
        with store.transaction():
            store.add(0, [hub] * 200_000, np.arange(200_000), key=np.arange(200_000))
        store.compact()
        monkeypatch.setattr(Leaf, "__init__", counting)
        assert leaves_for(lambda: store.get(0, hub)) > 300
        for through in (19, 39, 59):
            assert leaves_for(lambda through=through: store.clear(0, [hub], through=through)) < 20
            assert leaves_for(lambda: check_newest(last=20)) < 10
            assert leaves_for(lambda: check_newest(after=199_979)) < 10
        assert leaves_for(lambda: store.clear(0, through=79)) < 20
        assert store.count(0, hub) == store.count(0) == 199_920


def test_the_last_none_of_an_id_in_two_levels_is_nothing():
    """The sizes leave the newer level's last leaf with any number of messages."""
    for size in range(20, 40):
        with kg.open_store(message="uint8", block_size=200) as store:
            for count in (2000, size):
                store.add(0, [7] * count, [1] * count, key=np.arange(count))
                assert store.get(0, 7, last=0).tolist() == []


def test_a_copy_of_a_live_store_holds_whole_transactions(place, disk_backend, tmp_path):
    """Each transaction adds its number to two partitions."""
    done = threading.Event()

    def append(number):
        with store.transaction():
            for partition in (0, 1):
                store.add(partition, ["log"], [number], key=number)

    def keep_appending():
        number = 1
        while not done.is_set():
            append(number)
            number += 1

    with kg.open_store(**place, ids="text", message="int64") as store, ThreadPoolExecutor(1) as pool:
        store.add(0, list(map(str, range(3000))), range(3000))
        append(0)
        writer = pool.submit(keep_appending)
        try:
            store.copy_to(tmp_path / "copy", disk_backend)
        finally:
            done.set()
        writer.result()
    with kg.open_store(disk_backend, path=tmp_path / "copy", ids="text", message="int64") as copy:
        copy.verify()
        keys, log = copy.get(0, "log", with_keys=True)
        assert keys.tolist() == log.tolist() == copy.get(1, "log").tolist() == list(range(max(len(log), 1)))
        assert copy.count(0) == 3000 + len(log)


def test_a_copy_shrinks_an_lmdb_file(tmp_path):
    with kg.open_store("lmdb", path=tmp_path / "store") as store:
        with store.transaction():
            store.add(0, np.arange(400_000), np.arange(400_000), key=np.arange(400_000))
        with store.transaction():
            store.clear(0, through=398_999)
        store.copy_to(tmp_path / "copy")
    assert size_of(tmp_path / "copy") < size_of(tmp_path / "store") / 10
    with kg.open_store("lmdb", path=tmp_path / "copy") as copy:
        assert contents(copy, 0) == [(number, [number]) for number in range(399_000, 400_000)]


def test_a_copy_that_is_refused_or_fails_leaves_nothing(tmp_path):
    (tmp_path / "full").mkdir()
    (tmp_path / "full" / "notes.txt").write_text("mine")
    with kg.open_store(path=tmp_path / "store") as store:
        with store.transaction():
            store.add(0, range(50_000), np.ones(50_000))
        for target, backend in [("full", None), ("full/notes.txt", None), ("store", None), ("new", "memory")]:
            with pytest.raises(kg.InputError):
                store.copy_to(tmp_path / target, backend)
        assert store.count(0) == 50_000
    runs = tmp_path / "store" / "data" / "runs"
    runs.write_bytes(runs.read_bytes().replace(np.ones(20).tobytes(), bytes(160), 1))
    with kg.open_store(path=tmp_path / "store", readonly=True) as store, pytest.raises(kg.CorruptionError):
        store.copy_to(tmp_path / "new")
    left = [
        file.name for file in tmp_path.rglob("*") if file.is_file() and tmp_path / "store" not in file.parents
    ]
    assert left == ["notes.txt"]
