"""A store with a path, as its users meet it. The contract suite holds it against a dict."""

import operator
import os
import shutil
import signal
import sys
from contextlib import ExitStack, suppress

import duckdb
import numpy as np
import polars as pl
import pytest

import kvgraph as kg
from kvgraph.arrays.items import ItemType
from kvgraph.options import Options
from kvgraph.storage import folder
from kvgraph.storage.backends.file import FileBackend
from kvgraph.storage.budget import Budget
from kvgraph.stores.shuffle.store import ShuffleStore


def files_of(path):
    return {file: file.read_bytes() for file in path.rglob("*") if file.is_file()}


def listed(store, partition=0):
    return {vertex: messages.tolist() for vertex, messages in store.read(partition)}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "new" / "inbox"


def test_the_folder_knows_its_backend_type_and_combiner(disk_backend, path):
    kind = [("via", "int32"), ("cost", "float32")]
    with kg.open_store(disk_backend, path=path, message=kind, combiner="min") as store:
        store.add(3, [7, -2, 7], [(5, 0.5), (1, 1.5), (4, 2.5)])
    with kg.open_store(path=path, readonly=True) as store:
        assert listed(store, 3) == {-2: [(1, 1.5)], 7: [(4, 2.5)]}
        assert store.get(3, 8).dtype == np.dtype(kind) and not len(store.get(3, 8))
        for change in (lambda: store.add(0, [], []), lambda: store.clear(3), store.commit, store.compact):
            with pytest.raises(kg.InputError, match="readonly=True"):
                change()


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ({"message": "int32"}, "message float64, not int32"),
        ({"backend": "lmdb"}, "backend file, not lmdb"),
        ({"combiner": "sum"}, "combiner a function, not sum"),
        ({"combiner": None}, "pass that as combiner="),
        ({"compression": "lz4"}, "compression None, not lz4"),
    ],
)
def test_other_settings_are_refused_and_change_nothing(path, arguments, named):
    with kg.open_store(path=path, combiner=operator.mul) as store:
        store.add(0, [1, 1], [2, 3])
    before = files_of(path)
    with pytest.raises(kg.InputError, match=named):
        kg.open_store(path=path, **{"combiner": operator.mul} | arguments)
    assert files_of(path) == before


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ({"backend": "memory"}, "cannot take path="),
        ({"backend": type("Scratchy", (kg.Backend,), {})}, "cannot take path="),
        ({"readonly": True}, "there is no store"),
        ({"backend": "rocksdb", "compression": "zip"}, "one of lz4"),
        ({"compression": "lz4"}, "does not compress"),
        ({"message": "bool", "combiner": "sum"}, "does not fit in bool"),
    ],
)
def test_a_store_that_cannot_be_made_leaves_no_file(path, arguments, named):
    with pytest.raises(kg.InputError, match=named):
        kg.open_store(path=path, **arguments)
    assert not files_of(path.parent.parent)


def test_what_is_not_a_store_is_left_alone(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    for place, named in ((tmp_path, "not a store.*notes.txt"), (tmp_path / "notes.txt", "is a file")):
        with pytest.raises(kg.InputError, match=named):
            kg.open_store(path=place)
    assert files_of(tmp_path) == {tmp_path / "notes.txt": b"mine"}


def test_a_newer_format_is_refused(path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(folder, "FORMAT_VERSION", 3)
        kg.open_store(path=path).close()
    with pytest.raises(kg.InputError, match=r"format version 3.*Upgrade"):
        kg.open_store(path=path)


def test_a_folder_never_chooses_the_code_that_opens_it(path):
    class Mine(FileBackend):
        pass

    kg.open_store(Mine, path=path).close()
    with pytest.raises(kg.InputError, match=r"needs its backend, .*Mine"):
        kg.open_store(path=path)
    with kg.open_store(Mine, path=path) as store:
        assert store.partitions() == []


def test_a_second_writer_is_refused_by_name(disk_backend, path):
    with kg.open_store(disk_backend, path=path) as store:
        with pytest.raises(kg.StorageError, match=f"{path} is open for writing"):
            kg.open_store(path=path)
        store.add(0, [1], [0.5])
    with kg.open_store(path=path) as store:
        assert listed(store) == {1: [0.5]}


def test_a_copy_of_an_open_store_is_not_locked(path, tmp_path):
    with kg.open_store(path=path) as store:
        store.add(0, [1], [0.5])
        store.commit()
        with kg.open_store(path=shutil.copytree(path, tmp_path / "copy")) as copy:
            assert listed(copy) == {1: [0.5]}


def test_scratch_under_the_path_takes_nothing_else_with_it(path):
    for _ in range(2):
        with kg.open_store(path=path, scratch=path, message_memory=0) as store:
            store.add(0, [1], [0.5])
    with kg.open_store(scratch=path, message_memory=0) as other:
        other.add(0, [1], [0.5])
    with kg.open_store(path=path, readonly=True) as store:
        assert listed(store) == {1: [0.5, 0.5]}


@pytest.mark.long
def test_a_forked_child_neither_commits_nor_unlocks(run_python, disk_backend, path):
    script = """
        import os, sys
        import kvgraph as kg

        with kg.open_store(sys.argv[1], path=sys.argv[2]) as store:
            store.add(0, [1], [0.5])
            if not (child := os.fork()):
                store.close()
                sys.exit()
            print(os.waitpid(child, 0)[1], os.path.exists(sys.argv[2] + "/writer.lock"))
            print(kg.open_store(path=sys.argv[2], readonly=True).count(0))
        print(kg.open_store(path=sys.argv[2], readonly=True).count(0))
    """
    assert run_python(script, disk_backend, path).split() == ["0", "True", "0", "1"]


@pytest.mark.long
def test_thousands_of_small_commits_stay_few_runs(path):
    random, expected = np.random.default_rng(0), {}
    with kg.open_store(path=path, message="int64", block_size=256) as store:
        for number in range(1000):
            store.add(0, ids := random.integers(0, 5000, 10), [number] * 10)
            for vertex in ids.tolist():
                expected.setdefault(vertex, []).append(number)
            store.clear(0, [gone := int(random.integers(5000))])
            expected.pop(gone, None)
            store.commit()
            assert store.describe()["runs"] <= 18
        assert listed(store) == expected
        store.compact()
        assert store.describe()["runs"] == 1 and store.count(0) == sum(map(len, expected.values()))
    assert sum(map(len, files_of(path).values())) < 600_000


def test_compacting_commits_nothing_else(path):
    with pytest.raises(KeyError), kg.open_store(path=path) as store:
        for count in (100_000, 10):
            store.add(0, range(count), np.ones(count))
            store.commit()
        store.add(1, [1], [1])
        store.compact()
        raise KeyError
    with kg.open_store(path=path) as store:
        assert (store.partitions(), store.describe()["runs"], store.get(0, 9).tolist()) == ([0], 1, [1, 1])


def test_a_commit_that_failed_can_be_made_again(path, monkeypatch):
    def full(descriptor):
        raise OSError(28, os.strerror(28))

    with kg.open_store(path=path) as store:
        store.add(0, [1], [0.5])
        with monkeypatch.context() as patch, pytest.raises(kg.StorageError, match="is full"):
            patch.setattr("kvgraph.storage.backends.durable_file.sync_data", full)
            store.commit()
        store.add(0, [1], [1.5])
    with kg.open_store(path=path) as store:
        assert listed(store) == {1: [0.5, 1.5]}


@pytest.mark.long
@pytest.mark.parametrize("durable", [False, True])
@pytest.mark.parametrize("combiner", [None, "sum"])
def test_lookups_across_many_blocks_runs_and_a_hub(path, durable, combiner):
    random = np.random.default_rng(1)
    ids = np.where(random.random(900_000) < 0.4, 77, random.integers(-50_000, 50_000, 900_000) * 1_000_003)
    messages, gone = random.random(len(ids)), random.choice(ids, 20_000)
    gone, asked = gone[gone != 77], np.append(random.choice(ids[ids != 77], 3000), [77, 5])
    kept = ~np.isin(ids, gone) | (np.arange(len(ids)) >= 880_000)
    order = np.flatnonzero(kept)[np.argsort(ids[kept], kind="stable")]

    def expected(vertex):
        found = messages[order[slice(*ids[order].searchsorted([vertex, vertex + 1]))]]
        return (found.cumsum()[-1:] if combiner else found).tolist()

    with kg.open_store(path=path if durable else None, combiner=combiner, memory="10MB") as store:
        for part in np.split(np.arange(len(ids)), [700_000, 880_000]):
            store.clear(0, gone if part[0] == 880_000 else [])
            store.add(0, ids[part], messages[part])
            if durable and part[0] < 880_000:
                store.commit()
        for settle in (store.verify, store.compact, store.commit if durable else store.verify):
            settle()
            _, offsets, found = store.get_many(0, asked)
            for place in (*range(40), -2, -1):
                got = found[offsets[:-1][place] : offsets[1:][place]].tolist()
                assert got == store.get(0, asked[place]).tolist() == expected(asked[place])
            within = [vertex for vertex, _ in store.read(0, start=-(10**9), stop=10**9)]
            assert within == np.unique(ids[kept & (abs(ids) < 10**9)]).tolist()
            assert store.count(0) == kept.sum()


def test_duckdb_and_polars_take_a_partition(path):
    with kg.open_store(path=path) as store:
        store.add(0, [7, -2, 7], [0.5, 1.5, 2.5])
        inbox = store.to_arrow(0)
        totals = duckdb.from_arrow(inbox).aggregate("id, sum(message)").order("id").fetchall()
        assert totals == [(-2, 1.5), (7, 3.0)]
        assert pl.DataFrame(store.to_arrow(0, start=0)).rows() == [(7, 0.5), (7, 2.5)]


def test_compression_is_remembered_and_saves_space(tmp_path):
    pytest.importorskip("rocksdict")
    sizes = {}
    for compression in (None, "zstd"):
        kg.open_store("rocksdb", path=tmp_path / str(compression), compression=compression).close()
        with kg.open_store(path=tmp_path / str(compression)) as store:
            store.add(0, np.arange(500_000) // 10, np.ones(500_000))
        sizes[compression] = sum(map(len, files_of(tmp_path / str(compression)).values()))
    assert sizes["zstd"] < sizes[None] / 5


@pytest.mark.parametrize("backend", ["lmdb", "rocksdb"])
def test_a_shuffles_keys_sort_by_partition_and_then_vertex(backend, tmp_path):
    budget = Budget(Options().updated(store=backend, scratch=tmp_path, message_memory=0))
    with ShuffleStore(budget, ItemType.parse("float64")) as store:
        entries = [(2, 5), (1, 7), (2, -9), (1, -(2**40)), (2, 0)]
        for partition, vertex in entries:
            store.add(partition, np.array([vertex]), np.ones(1))
        engine = store._spill._own.backend
        keys = list(
            engine._env.begin().cursor().iternext(values=False) if backend == "lmdb" else engine._db.keys()
        )
        assert [(int.from_bytes(k[:8]), int.from_bytes(k[8:16]) - 2**63) for k in keys] == sorted(entries)


@pytest.mark.parametrize("step", ["_write_leaves", "_commit_in_place", "_start_from", "_tidy"])
def test_a_store_goes_on_after_ctrl_c_in_a_commit(disk_backend, path, step):
    def interrupt(frame, event, _):
        if frame.f_code.co_name == step:
            sys.setprofile(None)
            signal.raise_signal(signal.SIGINT)

    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    with kg.open_store(disk_backend, path=path) as store:
        store.add(0, [1], [0.25])
        store.commit()
        store.add(0, [1], [0.5])
        try:
            with suppress(KeyboardInterrupt):
                sys.setprofile(interrupt)
                store.commit()
        finally:
            sys.setprofile(None)
            assert signal.signal(signal.SIGINT, handler) is signal.default_int_handler
        assert (listed(store), store.count(0)) == ({1: [0.25, 0.5]}, 2)
        store.add(0, [1], [1.5])
    with kg.open_store(path=path) as store:
        assert (listed(store), store.count(0)) == ({1: [0.25, 0.5, 1.5]}, 3)


def test_a_dropped_lmdb_store_is_collected_while_another_opens(run_python, tmp_path):
    run_python(f"""
        import faulthandler, gc, lmdb, kvgraph as kg
        faulthandler.dump_traceback_later(20, exit=True)
        gc.disable()
        cycle = [kg.open_store("lmdb", path={str(tmp_path / "first")!r})]
        cycle.append(cycle)
        del cycle
        lmdb.open = lambda *given, real=lmdb.open, **named: (gc.collect(), real(*given, **named))[1]
        kg.open_store("lmdb", path={str(tmp_path / "second")!r}).close()
    """)


def test_clearing_restored_sums_leaves_no_count(path, tmp_path):
    with kg.open_store(path=path, message="int64", combiner="sum") as store:
        store.add(0, [1, 1, 1], [1, 2, 3])
        store.commit()
        store.save(tmp_path / "saved.kvs")
        store.restore(tmp_path / "saved.kvs")
        store.clear(0, [2])
        assert store.count(0) == 3
        store.clear(0, [1])
        assert (store.count(0), store.partitions()) == (0, [])


def test_a_reader_does_not_refresh_into_a_store_of_another_type(path):
    with kg.open_store(path=path) as store:
        store.add(0, [1], [0.5])
    with kg.open_store(path=path, readonly=True) as reader:
        shutil.rmtree(path)
        with kg.open_store(path=path, message="int64") as store:
            store.add(0, [1], [7])
        with pytest.raises(kg.InputError, match="has been replaced"):
            reader.refresh()
        assert listed(reader) == {1: [0.5]}


@pytest.mark.parametrize("replaced", [False, True])
def test_a_writer_whose_folder_is_gone_does_not_commit(disk_backend, path, replaced):
    if replaced and disk_backend == "rocksdb":
        pytest.skip("RocksDB refuses a process a second writer under one name")
    with ExitStack() as others:
        store = kg.open_store(disk_backend, path=path)
        store.add(0, [1], [0.5])
        shutil.rmtree(path)
        if replaced:
            others.enter_context(kg.open_store(disk_backend, path=path)).add(0, [2], [1.5])
        for commit in (store.commit, store.close):
            with pytest.raises(kg.StorageError, match=f"{path} was removed or replaced"):
                commit()
        assert (path / "writer.lock").exists() == path.exists() == replaced
    if replaced:
        with kg.open_store(path=path) as store:
            assert listed(store) == {2: [1.5]}


@pytest.mark.parametrize("durable", [False, True])
def test_a_partition_or_an_id_out_of_range_is_refused(path, durable):
    with kg.open_store(path=path if durable else None) as store:
        store.add(0, [2**63 - 1], [0.5])
        if durable:
            store.commit()
        assert store.get(0, 2**63 - 1).tolist() == [0.5]
        for vertex in (2**63, np.uint64(2**63), -(2**63) - 1):
            with pytest.raises(kg.InputError, match="int64"):
                store.get(0, vertex)
        for partition in (-1, 2**62, 0.0):
            with pytest.raises(kg.InputError, match="partition"):
                store.count(partition)
