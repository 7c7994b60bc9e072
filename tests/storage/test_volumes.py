"""Many live spills share a backend, and neither mix their blocks nor keep each other's space."""

import errno
import os

import numpy as np
import pytest

import kvgraph as kg
from kvgraph.storage.backends import backend_class


@pytest.fixture
def spilled(tmp_path, monkeypatch):
    """Opens a store that has spilled some numbers, and that has to share as if many others were open."""
    monkeypatch.setattr("kvgraph.storage.volumes._FEW", 0)

    def opened(values, backend="file"):
        store = kg.open_store(backend, message="int64", scratch=tmp_path / "scratch", message_memory=0)
        store.add(0, range(len(values)), values)
        return store

    return opened


def values_of(store, partition=0):
    return np.concatenate([piece.messages for piece in store.scan(partition)]).tolist()


@pytest.mark.long
def test_thousands_of_live_spills_need_few_descriptors(run_python, tmp_path, disk_backend):
    script = """
        import os, resource, sys
        import kvgraph as kg

        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        options = dict(scratch=sys.argv[2], memory=1000, threads=1)
        stores = [kg.open_store(sys.argv[1], message_memory=0, **options) for _ in range(2000)]
        for number, store in enumerate(stores):
            store.add(0, [7], [float(number)])
        assert [next(iter(store.read(0)))[1][0] for store in stores] == list(range(2000))

        graph = kg.Graph.from_edges(range(200), range(1, 201), store=sys.argv[1], **options)
        before = len(os.listdir("/dev/fd"))
        results = [kg.bfs(graph, source) for source in range(199, 189, -1)]
        print(len(os.listdir("/dev/fd")) - before, *(result.to_dict()[200] for result in results))
    """
    opened, *hops = map(int, run_python(script, disk_backend, tmp_path).split())
    assert opened < 5 and hops == list(range(1, 11))
    assert list(tmp_path.iterdir()) == []


def test_space_is_used_again_and_the_file_goes_with_the_last_store(spilled, scratch_files, tmp_path):
    with spilled([1, 2]) as kept:
        for _ in range(10):
            spilled(np.arange(100_000)).close()
            spilled(np.arange(100_000))  # it is collected
        assert values_of(kept) == [1, 2]
        (size,) = scratch_files(tmp_path)
        assert size < 2_000_000
    assert scratch_files(tmp_path) == []


def test_a_store_that_grows_large_moves_on_to_its_own_file(spilled, scratch_files, tmp_path):
    with spilled([1, 2]):
        with spilled([3]) as large:
            for partition in range(1, 50):
                large.add(partition, range(125_000), np.full(125_000, partition))
            assert [set(values_of(large, p)) for p in (0, 1, 49)] == [{3}, {1}, {49}]
            assert sum(scratch_files(tmp_path)) > 49_000_000
        assert sum(scratch_files(tmp_path)) < 35_000_000


def test_a_backend_that_failed_is_given_to_no_new_store(spilled):
    class FailsForGood(backend_class("file")):
        failed = False

        def put(self, partition, key, block):
            self.failed |= len(block) > 1000
            if self.failed:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            super().put(partition, key, block)

    with spilled([1], FailsForGood) as first:
        with pytest.raises(kg.StorageError, match="is full"):
            spilled(np.arange(1000), FailsForGood)
        with spilled([2], FailsForGood) as later:
            assert (values_of(first), values_of(later)) == ([1], [2])
