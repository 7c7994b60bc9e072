"""Folders of format 1 are read as they are, and are rewritten whole or not at all by their first writer."""

import operator

import pytest

import kvgraph as kg
from kvgraph.stores.contract.model import Model, assert_same_selection, contents
from tests.stores.old_folders import KINDS, fill, unpack


def model_of(kind):
    model = Model(operator.add if kind == "sums" else None)
    fill(model, KINDS[kind][1], commit=lambda: None)
    return model


def assert_holds(store, model):
    store.verify()
    assert store.partitions() == sorted(model.added)
    for partition in model.added:
        assert contents(store, partition) == model.read(partition)
        assert store.count(partition) == len(model.added[partition]) or model.combine
    for vertex in (-(2**63), -250, 3, 6, 7, 9, 100, 2**63 - 1):
        after = None if model.combine else -1  # sums were stored without their keys
        assert_same_selection(store, model, 0, vertex, after, 3)


def files_of(path):
    """Any reader of LMDB signs into its lock file."""
    return {file: file.read_bytes() for file in path.rglob("*") if file.is_file() and file.name != "lock.mdb"}


@pytest.mark.parametrize("kind", KINDS)
def test_a_reader_changes_nothing(disk_backend, kind, tmp_path):
    path = unpack(disk_backend, kind, tmp_path)
    before = files_of(path)
    for mode in ("readonly", "follow"):
        with kg.open_store(path=path, **{mode: True}) as store:
            assert_holds(store, model_of(kind))
    assert files_of(path) == before


@pytest.mark.parametrize("kind", KINDS)
def test_a_writer_goes_on_from_what_was_there(disk_backend, kind, tmp_path):
    path = unpack(disk_backend, kind, tmp_path)
    model = model_of(kind)
    with kg.open_store(path=path) as store:
        assert_holds(store, model)
        for target in (store, model):
            target.add(0, [7, 3], [8, 9])
            target.clear(0, [20])
    with kg.open_store(disk_backend, path=path, ids="int64", readonly=True, **KINDS[kind][0]) as store:
        assert_holds(store, model)


def test_readers_carry_on_through_a_migration(disk_backend, tmp_path):
    path = unpack(disk_backend, "floats", tmp_path)
    model = model_of("floats")
    with kg.open_store(path=path, readonly=True) as reader, kg.open_store(path=path, follow=True) as follower:
        with kg.open_store(path=path) as store:
            store.add(0, [7], [0.5])
        assert_holds(reader, model)
        model.add(0, [7], [0.5])
        reader.refresh()
        assert_holds(reader, model)
        assert_holds(follower, model)


def test_an_old_folder_is_copied_and_refuses_other_ids(tmp_path):
    path = unpack("file", "objects", tmp_path)
    before = files_of(path)
    with pytest.raises(kg.InputError, match="int64, not text"):
        kg.open_store(path=path, ids="text")
    with kg.open_store(path=path, readonly=True) as store:
        store.copy_to(tmp_path / "copy", "lmdb")
    with kg.open_store(path=tmp_path / "copy") as copy:
        assert_holds(copy, model_of("objects"))
    assert files_of(path) == before


def test_a_damaged_old_folder_is_not_rewritten(tmp_path):
    path = unpack("file", "floats", tmp_path)
    runs = path / "data" / "runs"
    sound = runs.read_bytes()
    message = b"\0\0\0\0\0\0\x59\x40"  # 100.0, the message of the id 100
    assert message in sound
    runs.write_bytes(sound.replace(message, bytes(8)))
    with pytest.raises(kg.CorruptionError):
        kg.open_store(path=path)
    runs.write_bytes(sound)
    with kg.open_store(path=path) as store:
        assert_holds(store, model_of("floats"))


@pytest.mark.long
def test_a_killed_migration_loses_nothing(run_python, disk_backend, tmp_path):
    """It is killed before each call that syncs, renames or removes a file, and before some of all calls."""
    script = """
        import itertools, os, random, shutil, signal, sys, traceback
        from pathlib import Path
        import kvgraph as kg
        from tests.stores.test_old_folders import assert_holds, model_of, unpack

        backend, folder = sys.argv[1], Path(sys.argv[2])
        FILE_CALLS = ("fsync", "fdatasync", "rename", "replace", "unlink", "remove", "rmdir", "mkdir")

        def in_a_child(function, *arguments):
            if child := os.fork():
                return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
            try:
                signal.alarm(60)
                function(*arguments)
            except BaseException:
                traceback.print_exc()
                os._exit(1)
            os._exit(0)

        def is_file_call(event, function):
            return event == "c_call" and function.__module__ == "posix" and function.__name__ in FILE_CALLS

        def migrate(path, counts, fatal):
            numbers = itertools.count()

            def watch(frame, event, function):
                if counts(event, function) and next(numbers) == fatal:
                    os.kill(os.getpid(), signal.SIGKILL)

            sys.setprofile(watch)
            kg.open_store(path=path).close()

        def check(path):
            for readonly in (True, False, True):
                with kg.open_store(path=path, readonly=readonly) as store:
                    assert_holds(store, model_of("floats"))

        def kills(counts, moments):
            for number, fatal in enumerate(moments):
                path = unpack(backend, "floats", folder)
                status = in_a_child(migrate, path, counts, fatal)
                assert in_a_child(check, path) == 0, fatal
                shutil.rmtree(path)
                if status == 0:
                    return number
                assert status == -signal.SIGKILL

        check(unpack("file", "floats", folder / "warm"))  # load the kernels once, for all children
        chance = random.Random(0)
        print(kills(is_file_call, itertools.count()))
        gaps = (chance.randrange(1, 300 * step) for step in itertools.count(1))
        print(kills(lambda event, function: event == "call", itertools.accumulate(gaps)))
    """
    at_files, at_random = map(int, run_python(script, disk_backend, tmp_path).split())
    assert at_files >= 3 and at_random >= 3
