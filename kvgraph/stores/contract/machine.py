"""Random sequences of calls, with the store held against a dict after each."""

from __future__ import annotations

import operator
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from random import Random
from tempfile import mkdtemp
from typing import Any

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from kvgraph.errors import InputError
from kvgraph.stores.contract.model import (
    EDGE_IDS,
    GREATEST,
    LEAST,
    SCHEMA,
    Contents,
    Fixtures,
    Model,
    Opener,
    assert_same_selection,
    batched_contents,
    contents,
    groups,
    plain,
    scanned_contents,
)

_PARTITIONS = (0, 1 << 40)
_COMBINERS = {None: None, "sum": operator.add, "min": min}
#: For each kind of message: its type, and how to make one from a number.
#: Sums of tenths depend on their order.
_MESSAGES: dict[str, tuple[Any, Callable[[int], Any]]] = {
    "int64": ("int64", int),
    "float64": ("float64", lambda n: n * 0.1),
    "object": (object, lambda n: n * 0.1),
    "list": ("int16[]", lambda n: [n] * (n % 4)),
    "vector": (("int16", 3), lambda n: [n, 0, 1]),
    "text": ("text", lambda n: f"{n}é\0" * (n % 4)),
    "bytes": ("bytes", lambda n: b"%d\xff\0" % n * (n % 4)),
    "schema": (SCHEMA, lambda n: {"number": n, "note": str(n) * (n % 3)}),
}
#: More messages than a store changes in place.
_MANY = 1100

_partitions = st.sampled_from(_PARTITIONS)
#: An id is drawn as its place among the `EDGE_IDS` of the store's kind.
_places = st.integers(0, 15)
_keys = st.integers(-2, 3) | st.sampled_from([LEAST, 0, GREATEST])
_entries = st.lists(st.tuples(_places, _keys, st.integers(-1000, 1000)), max_size=20)


class StoreMachine(RuleBasedStateMachine):
    """A durable store has two readers: one that is refreshed now and then, and one that follows it."""

    def __init__(self, new_store: Opener, folder: Path, durable: bool) -> None:
        super().__init__()
        self.new_store = new_store
        self.folder = folder
        self.path = folder / "store" if durable else None
        self.store: Any = None
        self.reader: Any = None
        self.follower: Any = None
        self.saved = Model()
        #: What `rollback` goes back to outside a transaction.
        self.committed = Model()
        #: What the reader saw when it was last refreshed.
        self.seen = Model()
        #: The open transactions, outermost first, each with what the store held when it began.
        self.transactions: list[tuple[ExitStack, Model]] = []
        self.other_thread = ThreadPoolExecutor(1)
        #: Reads that have begun, with what each has to give.
        self.reads: list[tuple[Any, Contents]] = []
        self.counts_exactly = True
        self.may_add_many = False

    @initialize(
        ids=st.sampled_from(list(EDGE_IDS)),
        kind=st.sampled_from(list(_MESSAGES)),
        combiner=st.sampled_from(list(_COMBINERS)),
        message_memory=st.sampled_from([0, 1000, 3000, None]),
        block_size=st.sampled_from([64, 120, 1000, 1 << 20]),
        keyed=st.sampled_from([True, True, False]),
    )
    def open(
        self, ids: str, kind: str, combiner: str | None, message_memory: int, block_size: int, keyed: bool
    ) -> None:
        if kind not in ("int64", "float64", "object"):
            combiner = None
        message, self.message = _MESSAGES[kind]
        self.options = {"message_memory": message_memory, "block_size": block_size, "path": self.path}
        self.store = self.new_store(ids=ids, message=message, combiner=combiner, **self.options)
        if self.path:
            self.reader = self.new_store(readonly=True, path=self.path)
            self.follower = self.new_store(follow=True, path=self.path)
        self.model = Model(_COMBINERS[combiner])
        self.ids = EDGE_IDS[ids]
        self.keyed = keyed
        self.may_add_many = block_size >= 1000  # smaller blocks would make each later step slow

    @rule(
        partition=_partitions,
        adds=st.lists(st.tuples(st.none() | _keys, _entries), min_size=1, max_size=4),
        commit=st.booleans(),
    )
    def add(self, partition: int, adds: list[tuple[int | None, list[Any]]], commit: bool) -> None:
        """An add without a key of its own takes one for each message."""
        for shared_key, entries in adds:
            ids = [self.ids[place] for place, _, _ in entries]
            messages = [self.message(n) for _, _, n in entries]
            key: Any = shared_key
            if not self.keyed:
                key = 0
            elif shared_key is None:
                key = [own_key for _, own_key, _ in entries]
            self.store.add(partition, ids, messages, key)
            self.model.add(partition, ids, messages, key)
        if commit:
            self.commit()

    @precondition(lambda self: self.may_add_many)
    @rule(seed=st.integers(0, 9), commit=st.booleans())
    def add_many(self, seed: int, commit: bool) -> None:
        random = Random(seed)
        entries = [(random.randrange(seed + 3), random.randrange(-2, 4), n) for n in range(_MANY)]
        self.add(0, [(None, entries)], commit)
        self.may_add_many = False

    @rule(
        partition=_partitions,
        places=st.lists(_places, max_size=4) | st.lists(_places, max_size=9) | st.none(),
        through=st.none() | _keys,
        commit=st.booleans(),
    )
    def clear(self, partition: int, places: list[int] | None, through: int | None, commit: bool) -> None:
        ids = None if places is None else [self.ids[place] for place in places]
        self.store.clear(partition, ids, through=through)
        self.model.clear(partition, ids, through=through)
        if self.model.combine and (ids, through) != (None, None):
            self.counts_exactly = False  # early combining merges messages
        if commit:
            self.commit()

    @rule(partition=_partitions | st.none())
    def compact(self, partition: int | None) -> None:
        self.store.compact(partition)

    @rule(partition=_partitions, places=st.lists(_places, max_size=6), first=_places, end=_places)
    def look_up(self, partition: int, places: list[int], first: int, end: int) -> None:
        ids = [self.ids[place] for place in places]
        assert groups(self.store.get_many(partition, ids)) == [
            (id, self.model.get(partition, id)) for id in ids
        ]
        start = self.ids[first]
        stop = self.ids[end]
        within = [(id, messages) for id, messages in self.model.read(partition) if start <= id < stop]
        assert contents(self.store, partition, start, stop) == within

    @rule(partition=_partitions, after=st.none() | _keys, last=st.none() | st.integers(0, 5))
    def select(self, partition: int, after: int | None, last: int | None) -> None:
        for id in self.ids:
            assert_same_selection(self.store, self.model, partition, id, after, last)

    @rule(partition=_partitions)
    def to_arrow(self, partition: int) -> None:
        rows = self.store.to_arrow(partition).read_all().to_pylist()
        assert rows == [
            {"id": id, **_columns(each)} for id, some in self.model.read(partition) for each in some
        ]
        if not self.model.combine:
            rows = self.store.to_arrow(partition, with_keys=True).read_all().to_pylist()
            entries = self.model.entries(partition)
            assert rows == [{"id": id, "key": key, **_columns(message)} for id, key, message in entries]

    @rule(partition=_partitions, started=st.booleans())
    def begin_a_read(self, partition: int, started: bool) -> None:
        read = self.store.read(partition)
        expected = self.model.read(partition)
        if started and expected:
            assert next(read)[0] == expected.pop(0)[0]
        self.reads.append((read, expected))

    @precondition(lambda self: self.reads)
    @rule()
    def finish_the_reads(self) -> None:
        for read, expected in self.reads:
            assert [(id, plain(messages)) for id, messages in read] == expected
        self.reads = []

    @precondition(lambda self: self.model.added)
    @rule()
    def save(self) -> None:
        self.store.save(self.folder / "saved")
        self.saved = self.model.copy()

    @precondition(lambda self: self.saved.added)
    @rule()
    def restore(self) -> None:
        self.store.restore(self.folder / "saved")
        self.model.added |= self.saved.copy().added

    @precondition(lambda self: self.model.added)
    @rule(backend=st.sampled_from(["file", "lmdb"]))
    def copy_to(self, backend: str) -> None:
        path = mkdtemp(dir=self.folder)
        self.store.copy_to(path, backend)
        with self.new_store(backend, path=path, readonly=True) as copy:
            copy.verify()
            self._assert_same(copy, self.model)

    @precondition(lambda self: len(self.transactions) < 3)
    @rule()
    def begin_a_transaction(self) -> None:
        transaction = ExitStack()
        transaction.enter_context(self.store.transaction())
        self.transactions.append((transaction, self.model.copy()))

    @precondition(lambda self: self.transactions)
    @rule(fail=st.booleans())
    def end_a_transaction(self, fail: bool) -> None:
        transaction, before = self.transactions.pop()
        if fail:
            with pytest.raises(KeyError), transaction:
                raise KeyError
            self.model = before
            return
        transaction.close()
        if not self.transactions:
            self.committed = self.model.copy()

    @rule()
    def rollback(self) -> None:
        self.store.rollback()
        earlier = self.transactions[-1][1] if self.transactions else self.committed
        self.model.added = earlier.copy().added

    @rule()
    def commit(self) -> None:
        """Without a path, an empty transaction is what moves the point that `rollback` goes back to."""
        if self.transactions:
            with pytest.raises(InputError):
                self.store.commit()
        elif self.path:
            self.store.commit()
            self.committed = self.model.copy()
        else:
            self.begin_a_transaction()
            self.end_a_transaction(fail=False)

    @precondition(lambda self: self.path and not self.transactions)
    @rule(abandon=st.booleans())
    def reopen(self, abandon: bool) -> None:
        self.finish_the_reads()
        with suppress(KeyError), self.store:
            if abandon:
                raise KeyError
        self.model.added = (self.committed if abandon else self.model).copy().added
        self.committed = self.model.copy()
        self.store = self.new_store(**self.options)

    @precondition(lambda self: self.path)
    @rule()
    def refresh(self) -> None:
        self._assert_same(self.reader, self.seen)
        self.reader.refresh()
        self.reader.verify()
        self.seen = self.committed
        self._assert_same(self.reader, self.seen)

    @invariant()
    def agrees_with_the_dict(self) -> None:
        self._assert_same(self.store, self.model)
        for partition in _PARTITIONS:
            expected = self.model.read(partition)
            assert batched_contents(self.store, partition) == expected
            assert scanned_contents(self.store, partition, self.model.combine) == expected
        if self.path:
            self._assert_same(self.follower, self.committed)
            assert contents(self.reader, 0) == self.seen.read(0)
        if self.transactions:
            before = self.transactions[0][1]
            self.other_thread.submit(self._assert_same, self.store, before).result(timeout=120)

    def _assert_same(self, store: Any, model: Model) -> None:
        assert store.partitions() == sorted(model.added)
        for partition in _PARTITIONS:
            if self.counts_exactly:
                assert store.count(partition) == len(model.added.get(partition, []))
            expected = model.read(partition)
            assert contents(store, partition) == expected
            for id in (*self.ids[:2], self.ids[13], *(id for id, _ in expected[-1:])):
                assert plain(store.get(partition, id)) == dict(expected).get(id, [])

    def teardown(self) -> None:
        with ExitStack() as cleanup:
            cleanup.callback(self.other_thread.shutdown)
            for store in filter(None, (self.store, self.reader, self.follower)):
                cleanup.callback(store.close)
            for transaction, _ in self.transactions:
                cleanup.callback(transaction.close)
            self.finish_the_reads()


def _columns(message: Any) -> dict[str, Any]:
    """Return the columns that `to_arrow` gives a message."""
    return message if isinstance(message, dict) else {"message": message}


class MachineContract(Fixtures):
    #: How many random sequences of calls are tried.
    sequences = 25

    def test_random_calls_agree_with_a_dict(self, new_store: Opener, tmp_path: Path) -> None:
        self._run(lambda: StoreMachine(new_store, Path(mkdtemp(dir=tmp_path)), durable=False))

    def test_random_calls_and_commits_agree_with_a_dict(self, new_store: Opener, folder: Path) -> None:
        folder.mkdir()
        self._run(lambda: StoreMachine(new_store, Path(mkdtemp(dir=folder)), durable=True))

    def _run(self, new_machine: Any) -> None:
        quick = settings(
            max_examples=self.sequences,
            stateful_step_count=20,
            derandomize=True,
            database=None,
            deadline=None,
            suppress_health_check=list(HealthCheck),
        )
        run_state_machine_as_test(new_machine, settings=quick)
