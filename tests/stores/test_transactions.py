"""Transactions among threads, and changes that fail. The contract suite holds one thread's against a dict."""

import asyncio
import errno
import itertools
import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest

import kvgraph as kg
from kvgraph.storage.backends import backend_class
from kvgraph.storage.backends.durable_lmdb import DurableLmdb
from kvgraph.storage.backends.memory import MemoryBackend
from kvgraph.stores.contract.model import contents

#: Seconds after which a thread that should have finished is taken to be stuck.
STUCK = 120

#: The events of the long test. For the sweep of 100,000, set KVGRAPH_EVENTS.
EVENTS = int(os.environ.get("KVGRAPH_EVENTS", 10_000))


def fail_with_a_full_disk():
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def with_hooks(name, hooks, late=False):
    """Return a backend that calls each function in `hooks` before a commit, or if `late` after it."""

    class Hooked(backend_class(name)):
        @classmethod
        def open(cls, folder, **options):
            def hooked_commit(*arguments):
                if late:
                    commit(*arguments)
                for hook in hooks:
                    hook()
                if not late:
                    commit(*arguments)

            backend = super().open(folder, **options)
            commit = backend.commit
            backend.commit = hooked_commit
            return backend

    return Hooked


@pytest.mark.parametrize("events", [300, pytest.param(EVENTS, marks=pytest.mark.long)])
def test_threads_that_append_and_acknowledge_lose_nothing(place, events):
    """Each thread appends to one of three inboxes, and now and then takes all that another holds."""
    names = ["ann", "bo", "cy"]
    taken = []

    def work(numbers):
        for number in numbers:
            with store.transaction():
                name = names[number % 3]
                keys, _ = store.get(0, name, last=1, with_keys=True)
                store.add(0, [name], [number], key=int(keys[0]) + 1 if len(keys) else 0)
                if number % 7 == 0:
                    other = names[number // 7 % 3]
                    keys, messages = store.get(0, other, with_keys=True)
                    assert keys.tolist() == list(range(len(keys)))
                    store.clear(0, [other], through=len(keys) - 1)
                    taken.extend(messages.tolist())

    with kg.open_store(**place, ids="text", message="int64") as store, ThreadPoolExecutor(2) as pool:
        list(pool.map(work, [range(0, events, 2), range(1, events, 2)]))
        left = [number for _, numbers in contents(store, 0) for number in numbers]
        assert store.count(0) == len(left) < events / 2
    assert sorted(taken + left) == list(range(events))


def test_no_thread_sees_half_a_transaction(place):
    """Each transaction moves a unit between two of the ids, and every third one is undone half way."""
    done = threading.Event()
    has_looked = threading.Event()

    def watch():
        totals = set()
        while not done.wait(0.0001):  # a thread that spins would keep the GIL from the writer
            totals.add(int(store.get_many(0, [1, 2]).messages.sum()))
            totals.add(sum(sum(messages) for _, messages in contents(store, 0)))
            totals.add(store.count(0) % 2)
            has_looked.set()
        return totals

    with kg.open_store(**place, message="int64") as store, ThreadPoolExecutor(1) as pool:
        store.add(0, [1, 2], [0, 0])
        assert contents(store, 0) == [(1, [0]), (2, [0])]
        watcher = pool.submit(watch)
        try:
            for number in range(60):
                with store.transaction():
                    store.add(0, [1], [-1])
                    assert store.count(0) % 2 == 1
                    has_looked.clear()
                    assert has_looked.wait(STUCK)
                    if number % 3 == 0:
                        store.rollback()
                    else:
                        store.add(0, [2], [1])
        finally:
            done.set()
        assert watcher.result(STUCK) == {0}
        assert store.get(0, 2).sum() == 40


def test_another_threads_changes_outlive_a_failed_transaction(place):
    started = threading.Event()

    def add_and_commit():
        started.set()
        store.add(0, [2], [20])
        if place:
            store.commit()

    with kg.open_store(**place, message="int64") as store, ThreadPoolExecutor(2) as pool:
        store.add(0, [0], [5])
        with pytest.raises(KeyError), store.transaction():
            store.add(0, [1], [10])
            other = pool.submit(add_and_commit)
            assert started.wait(STUCK)
            assert pool.submit(contents, store, 0).result(STUCK) == [(0, [5])]
            assert not other.done()
            raise KeyError
        other.result(STUCK)
        assert contents(store, 0) == [(0, [5]), (2, [20])]


def test_another_task_neither_sees_nor_joins_a_transaction(place):
    async def other(started):
        await started.wait()
        assert store.count(0) == 0
        with pytest.raises(kg.InputError, match="another task"):
            store.add(0, [1], [-1])
        with pytest.raises(kg.InputError, match="another task"), store.transaction():
            pass

    async def main():
        started = asyncio.Event()
        task = asyncio.create_task(other(started))
        with store.transaction():
            store.add(0, [1], [10])
            started.set()
            await task
            await asyncio.to_thread(store.add, 0, [1], [20])

    with kg.open_store(**place, message="int64") as store:
        asyncio.run(main())
        store.rollback()
        assert store.get(0, 1).tolist() == [10, 20]


def adding(store, message):
    with store.transaction():
        store.add(0, [1], [message])
        yield


def test_a_transaction_may_end_on_another_thread(place):
    with kg.open_store(**place, message="int64") as store, ThreadPoolExecutor(1) as pool:
        steps = adding(store, 10)
        pool.submit(next, steps).result(STUCK)
        list(steps)
        store.add(0, [1], [20])
        assert pool.submit(store.get, 0, 1).result(STUCK).tolist() == [10, 20]
        store.rollback()
        assert store.get(0, 1).tolist() == [10]


def test_transactions_that_end_out_of_order_are_both_undone(tmp_path):
    with kg.open_store(path=tmp_path, message="int64") as store:
        both = [adding(store, 10), adding(store, 20)]
        for steps in both:
            next(steps)
        for steps in both:
            with pytest.raises(kg.InputError, match="both are undone"):
                list(steps)
        store.add(0, [1], [30])
    with kg.open_store(path=tmp_path) as store:
        assert store.get(0, 1).tolist() == [30]


def test_a_close_inside_a_transaction_changes_nothing(tmp_path):
    with kg.open_store(path=tmp_path, message="int64") as store:
        store.add(0, [1], [10])
        with pytest.raises(kg.InputError, match="do not commit or close"), store.transaction():
            store.close()
        assert store.get(0, 1).tolist() == [10]


def test_a_commit_whose_snapshot_fails_is_undone_by_the_next(tmp_path, monkeypatch):
    with kg.open_store("lmdb", path=tmp_path, message="int64") as store:
        store.add(0, [1], [10])
        store.commit()
        with monkeypatch.context() as patch, pytest.raises(kg.StorageError), store.transaction():
            store.add(0, [1], [20])
            patch.setattr(DurableLmdb, "snapshot", lambda _: fail_with_a_full_disk())
        store.add(1, [1], [30])
    with kg.open_store(path=tmp_path) as store:
        store.verify()
        assert store.get(0, 1).tolist() == [10]


@pytest.mark.parametrize("expires", [False, True])
def test_many_small_changes_leave_few_levels(expires):
    with kg.open_store(message="bytes", block_size=256 if expires else None) as store:
        size = 8 if expires else 20_000  # a large message fills a level at once
        for key in range(200):
            with store.transaction():
                store.add(0, [1] * 3, [bytes(size)] * 3, key=[key, 1000, 1000])
                if expires:
                    store.clear(0, through=key - 1)
        keys, _ = store.get(0, 1, with_keys=True)
        assert keys.tolist() == [*range(199 if expires else 0, 200), *[1000] * 400]
        assert store.count(0) == len(keys)
        assert len(store._draft().stack(0).levels) < 16


@pytest.mark.parametrize("size", [1, 5000])
def test_a_read_does_not_wait_for_a_commit(disk_backend, tmp_path, size):
    hooks = []
    backend = with_hooks(disk_backend, hooks)
    committing = threading.Event()
    may_finish = threading.Event()

    def hold():
        committing.set()
        assert may_finish.wait(2 * STUCK)

    def write():
        with store.transaction():
            store.add(0, [1] * size, [20] * size)

    def read():
        return store.get(0, 1).tolist(), contents(store, 0), store.count(0), store.partitions()

    with kg.open_store(backend, path=tmp_path, message="int64") as store, ThreadPoolExecutor(2) as pool:
        store.add(0, [1], [10])
        store.commit()
        hooks.append(hold)
        writer = pool.submit(write)
        try:
            assert committing.wait(STUCK)
            assert pool.submit(read).result(STUCK) == ([10], [(1, [10])], 1, [0])
        finally:
            may_finish.set()
        writer.result(STUCK)
        assert store.count(0, 1) == size + 1


@pytest.mark.parametrize("size", [1, 5000])
@pytest.mark.parametrize("late", [False, True], ids=["nothing written", "written all the same"])
def test_a_failed_commit_undoes_its_transaction_alone(disk_backend, tmp_path, late, size):
    hooks = []
    backend = with_hooks(disk_backend, hooks, late)
    with kg.open_store(backend, path=tmp_path, message="int64", block_size=64) as store:
        store.add(0, [1, 2], [10, 20])
        store.commit()
        store.add(0, [3], [30])
        hooks.append(fail_with_a_full_disk)
        with pytest.raises(kg.StorageError, match="is full"), store.transaction():
            store.clear(0, [1])
            store.add(0, [2] * size, range(size))
        hooks.clear()
        assert contents(store, 0) == [(1, [10]), (2, [20]), (3, [30])]
        with store.transaction():
            store.add(0, [2], [21])
    with kg.open_store(backend, path=tmp_path, readonly=True) as store:
        store.verify()
        assert contents(store, 0) == [(1, [10]), (2, [20, 21]), (3, [30])]


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")  # Ctrl-C in a finaliser
def test_ctrl_c_anywhere_in_a_transaction_leaves_all_of_it_or_none(place):
    """The signal comes at the first call of a function, then at the second, and so on to the last."""

    def is_interrupted(number):
        def interrupt(frame, event, _):
            if event == "call" and next(calls) == number:
                signal.raise_signal(signal.SIGINT)

        calls = itertools.count()
        try:
            sys.setprofile(interrupt)
            with store.transaction():
                store.add(0, [1, 2], [number] * 2, key=number)
                store.clear(0, [1, 2], through=number - 1)
        except KeyboardInterrupt:
            return True
        finally:
            sys.setprofile(None)
        return next(calls) > number

    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with kg.open_store(**place, message="int64") as store, ThreadPoolExecutor(1) as pool:
            held = -1
            with store.transaction():
                store.add(0, [1, 2], [held] * 2, key=held)
            for number in itertools.takewhile(is_interrupted, itertools.count()):
                assert store.get(0, 1).tolist() in ([held], [number])
                held = store.get(0, 1)[0]
                pool.submit(store.rollback).result(STUCK)  # so the turn is free
                assert (contents(store, 0), store.count(0)) == ([(1, [held]), (2, [held])], 2)
            assert number > 5
            store.verify()
    finally:
        signal.signal(signal.SIGINT, handler)


@pytest.mark.parametrize("fault", ["the source fails", "a null id"])
def test_a_table_that_fails_late_adds_nothing(place, fault):
    good = pa.record_batch({"id": np.arange(20_000), "message": np.ones(20_000)})

    def batches():
        yield from [good] * 3
        if fault == "the source fails":
            raise OSError("the source is gone")
        yield pa.record_batch({"id": [1, None], "message": [1.0, 2.0]})

    with kg.open_store(**place, message_memory=0) as store:
        store.add(0, [1], [0.5])
        with pytest.raises((OSError, kg.InputError), match=r"is gone|null"):
            store.add_table(0, pa.RecordBatchReader.from_batches(good.schema, batches()))
        assert (contents(store, 0), store.count(0)) == ([(1, [0.5])], 1)
        store.add_table(0, good)
        assert (store.get(0, 1).tolist(), store.count(0)) == ([0.5, 1.0], 20_001)


def test_a_large_add_that_fails_late_adds_nothing():
    class Filling(MemoryBackend):
        room = np.inf

        def put(self, partition, key, block):
            Filling.room -= len(block)
            if Filling.room < 0:
                fail_with_a_full_disk()
            super().put(partition, key, block)

    ids = np.random.default_rng(0).permutation(600_000)
    with kg.open_store(Filling, memory="24MB", message_memory=0) as store:
        store.add(0, [1], [0.5])
        Filling.room = 4_000_000  # the messages alone take 4.8 MB
        with pytest.raises(kg.StorageError, match="is full"):
            store.add(0, ids, np.ones(len(ids)))
        Filling.room = np.inf
        assert (contents(store, 0), store.count(0)) == ([(1, [0.5])], 1)


def test_a_transaction_needs_an_open_writer(tmp_path):
    kg.open_store(path=tmp_path).close()
    closed = kg.open_store()
    closed.close()
    with kg.open_store(path=tmp_path, follow=True) as follower:
        for store, cause in ((follower, "readonly|follow"), (closed, "closed")):
            with pytest.raises(kg.InputError, match=cause), store.transaction():
                pass
            with pytest.raises(kg.InputError, match=cause):
                store.clear(0, through=1)
