"""What the engine's store does on any backend: it frees what is cleared, and refuses what is unsound."""

import errno

import numpy as np
import pytest

import kvgraph as kg
from kvgraph.arrays.items import ItemType
from kvgraph.options import Options
from kvgraph.storage.backends.memory import MemoryBackend
from kvgraph.storage.budget import Budget
from kvgraph.stores.shuffle.store import ShuffleStore


def new_store(**options):
    return ShuffleStore(Budget(Options().updated(**options)), ItemType.parse("int64"))


@pytest.mark.parametrize("ending", [list, lambda reading: reading.close(), lambda reading: None])
def test_cleared_blocks_are_freed_when_the_last_read_ends(ending):
    blocks = {}

    class Watched(MemoryBackend):
        def __init__(self, directory):
            super().__init__(directory)
            self._partitions = blocks

    with new_store(store=Watched, message_memory=0) as store:
        store.add(0, [1, 2], [3, 4])
        one = store.read_batches(0)
        other = store.read_batches(0)
        store.clear(0)
        assert [batch.messages.tolist() for batch in one] == [[3, 4]]
        assert blocks
        ending(other)
        del other
        assert not blocks


def test_cleared_buffers_return_to_the_budget():
    with new_store(message_memory="100kB") as store:
        for _ in range(10):
            store.add(0, np.arange(4000), np.arange(4000))
            reading = store.read_batches(0)
            store.clear(0)
            assert sum(len(batch.ids) for batch in reading) == 4000
        assert store.stats.spilled_bytes == 0


def test_half_of_an_add_is_never_read():
    class FullAfterOneWindow(MemoryBackend):
        def put(self, partition, key, block):
            if store.count(0) == 400_000:
                raise OSError(errno.ENOSPC, "full")
            super().put(partition, key, block)

    with new_store(store=FullAfterOneWindow, memory="24MB", message_memory=0) as store:
        with pytest.raises(kg.StorageError):
            store.add(0, np.arange(400_000), np.arange(400_000))
        with pytest.raises(kg.StorageError, match="incomplete"):
            store.scan(0)
        store.clear(0)
        store.add(0, [1], [2])
        assert [piece.messages.tolist() for piece in store.scan(0)] == [[2]]


@pytest.mark.parametrize(
    ("ids", "messages", "cause"),
    [
        (np.array([1.0, 2.0]), [1, 2], "not float64"),
        (np.array([True, False]), [1, 2], "not bool"),
        (np.array([1, 1 << 63], np.uint64), [1, 2], "int64"),
        (np.zeros((2, 2), np.int64), [1, 2], "shape"),
        ([1, 2], [1], "2 vertex ids and 1 messages"),
        ([1, 2], [1, 2.5], "int64"),
    ],
)
def test_unsound_keys_and_rows_are_refused(ids, messages, cause):
    """`job.sort` hands the store a user's keys and rows as they are."""
    with new_store() as store:
        with pytest.raises(kg.InputError, match=cause):
            store.add(0, ids, messages)
        assert store.partitions() == []


@pytest.mark.parametrize(("runs", "most_rewritten"), [(16, 0), (18, 4), (30, 18), (160, 200)])
def test_a_read_merges_only_the_runs_that_it_has_no_room_for(runs, most_rewritten):
    """A merge has 4 MiB, which is a block of each of 16 runs."""
    ids = np.random.default_rng(0).integers(1 << 40, size=(runs, 16_000))
    numbers = np.arange(ids.size).reshape(ids.shape)
    with new_store(memory="1MB", threads=1, message_memory=0, block_size="256KiB") as store:
        for run in range(runs):
            store.add(0, ids[run], numbers[run])
        spilled = store.stats.spilled_bytes
        read = np.concatenate([batch.messages for batch in store.read_batches(0)])
        assert np.array_equal(read, np.argsort(ids.reshape(-1), kind="stable"))
        assert store.stats.spilled_bytes - spilled <= most_rewritten * spilled / runs
