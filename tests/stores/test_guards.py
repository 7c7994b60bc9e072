"""What the store refuses, because it would otherwise change or lose data without a word."""

import errno
import sys

import numpy as np
import pytest

import kvgraph as kg
from kvgraph.storage.backends.file import FileBackend

RECORD = [("distance", "f8"), ("via", "i4")]


@pytest.mark.parametrize(
    "messages", [[(1.0, 2.7)], [(1.0, 2**40)], np.array([(1.0, 2**40)], [("distance", "f8"), ("via", "i8")])]
)
def test_a_records_integer_must_keep_its_value(messages):
    with kg.open_store(message=RECORD) as store, pytest.raises(kg.InputError, match="would change"):
        store.add(0, [1], messages)


def test_large_integers_in_vectors_do_not_pass_through_floats():
    with kg.open_store(message=("uint64", 2)) as store:
        store.add(0, [1], [[2**63 + 1, 1]])
        assert [messages.tolist() for _, messages in store.read(0)] == [[[2**63 + 1, 1]]]


@pytest.mark.parametrize("message_memory", [None, 0])
def test_a_narrow_sum_does_not_wrap(message_memory):
    with kg.open_store(message="int32", combiner="sum", message_memory=message_memory) as store:
        store.add(0, [1, 1, 2], [2_000_000_000, -5, 3])
        assert [messages[0] for _, messages in store.read(0)] == [1_999_999_995, 3]
        store.add(0, [1, 1], [2_000_000_000, 1])
        with pytest.raises(OverflowError, match="does not fit in int32"):
            list(store.read(0))


def test_a_closed_store_does_not_replace_its_saved_file(tmp_path):
    with kg.open_store() as store:
        store.add(0, [1], [2.0])
        store.save(tmp_path / "saved")
    before = (tmp_path / "saved").read_bytes()
    with pytest.raises(kg.InputError, match="closed"):
        store.save(tmp_path / "saved")
    assert (tmp_path / "saved").read_bytes() == before


@pytest.mark.skipif(sys.platform != "linux", reason="it reads the unlinked files through /proc")
def test_a_fork_does_not_spill_into_its_parents_files(run_python, tmp_path):
    script = """
        import os, sys
        from pathlib import Path
        import numpy as np
        import kvgraph as kg
        from benchmarks.disk import unlinked_files

        ids = np.arange(600_000)
        graph = kg.Graph.from_edges(ids, ids // 2, memory="12MB", scratch=sys.argv[1])
        files = lambda: {path: path.read_bytes() for path in unlinked_files(Path(sys.argv[1]), os.getpid())}
        before = files()
        if not (child := os.fork()):
            os._exit(kg.Graph.from_edges([1], [2], memory=100).num_edges)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), len(before) > 0, files() == before)
    """
    assert run_python(script, tmp_path) == "1 True True"


def test_a_limit_on_open_files_is_not_called_damage():
    class Limited(FileBackend):
        def get(self, partition, key):
            raise OSError(errno.EMFILE, "Too many open files")

    with kg.open_store(Limited, message_memory=0) as store:
        store.add(0, [1], [0.5])
        with pytest.raises(kg.StorageError, match="Too many open files") as caught:
            store.get(0, 1)
    assert caught.type is kg.StorageError
