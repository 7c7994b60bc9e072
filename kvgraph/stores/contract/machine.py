"""Random sequences of calls, with the store held against a dict after each."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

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

from kvgraph.stores.contract.model import (
    Contents,
    Fixtures,
    Model,
    Opener,
    batched_contents,
    contents,
    groups,
    plain,
    scanned_contents,
)

_PARTITIONS = (0, 1 << 40)
_COMBINERS = {None: None, "sum": operator.add, "min": min}
#: For each type, a message made of a number. Sums of tenths depend on their order.
_MESSAGES: dict[Any, Callable[[int], Any]] = {
    "int64": int,
    "float64": lambda n: n * 0.1,
    object: lambda n: n * 0.1,
    "int16[]": lambda n: [n] * (n % 4),
    ("int16", 3): lambda n: [n, 0, 1],
}

_partitions = st.sampled_from(_PARTITIONS)
_ids = st.integers(-2, 9) | st.sampled_from([-(1 << 63), -(1 << 40), 70_000, (1 << 63) - 1])
_entries = st.lists(st.tuples(_ids, st.integers(-1000, 1000)), max_size=20)


class StoreMachine(RuleBasedStateMachine):
    """With a `folder`, the store is durable, and a read-only one follows its commits."""

    def __init__(self, new_store: Opener, file: Path, folder: Path | None) -> None:
        super().__init__()
        self.new_store = new_store
        self.file = file
        self.folder = folder
        self.store: Any = None
        self.reader: Any = None
        self.saved = self.committed = self.seen = Model()
        #: Reads that have begun, with what each has to give.
        self.reads: list[tuple[Any, Contents]] = []
        self.counts_exactly = True

    @initialize(
        message=st.sampled_from(list(_MESSAGES)),
        combiner=st.sampled_from(list(_COMBINERS)),
        message_memory=st.sampled_from([0, 1000, 3000]),
        block_size=st.sampled_from([64, 120, 1 << 20]),
        keys=st.sampled_from([0, 1]),
    )
    def open(
        self, message: Any, combiner: str | None, message_memory: int, block_size: int, keys: int
    ) -> None:
        combiner = combiner if message in ("int64", "float64", object) else None
        self.options = {"message_memory": message_memory, "block_size": block_size, "path": self.folder}
        self.store = self.new_store(message=message, combiner=combiner, **self.options)
        self.reader = self.folder and self.new_store(readonly=True, path=self.folder)
        self.model = Model(_COMBINERS[combiner])
        self.message = _MESSAGES[message]
        self.keys = keys

    @rule(
        partition=_partitions,
        adds=st.lists(st.tuples(st.integers(-1, 1), _entries), min_size=1, max_size=4),
        commit=st.booleans(),
    )
    def add(self, partition: int, adds: list[tuple[int, list[tuple[int, int]]]], commit: bool) -> None:
        for key, entries in adds:
            ids = [vertex for vertex, _ in entries]
            messages = [self.message(n) for _, n in entries]
            self.store.add(partition, ids, messages, key * self.keys)
            self.model.add(partition, ids, messages, key * self.keys)
        if commit and self.folder:
            self.commit()

    @rule(partition=_partitions, ids=st.lists(_ids, max_size=4) | st.lists(_ids, max_size=9) | st.none())
    def clear(self, partition: int, ids: list[int] | None) -> None:
        self.store.clear(partition, ids)
        self.model.clear(partition, ids)
        self.counts_exactly &= ids is None or not self.model.combine  # early combining merges messages

    @rule(partition=_partitions | st.none())
    def compact(self, partition: int | None) -> None:
        self.store.compact(partition)

    @rule(partition=_partitions, ids=st.lists(_ids, max_size=6), start=_ids, stop=_ids)
    def look_up(self, partition: int, ids: list[int], start: int, stop: int) -> None:
        expected = dict(self.model.read(partition))
        asked = [(vertex, expected.get(vertex, [])) for vertex in ids]
        assert groups(self.store.get_many(partition, ids)) == asked
        assert contents(self.store, partition, start, stop) == [
            item for item in expected.items() if start <= item[0] < stop
        ]
        rows = self.store.to_arrow(partition).read_all().to_pylist()
        assert rows == [{"id": vertex, "message": each} for vertex, some in expected.items() for each in some]

    @rule(partition=_partitions, started=st.booleans())
    def begin_a_read(self, partition: int, started: bool) -> None:
        """One that has not started has to finish before the next add, which it might see."""
        read = self.store.read(partition)
        expected = self.model.read(partition)
        if started and expected:
            assert next(read)[0] == expected.pop(0)[0]
            return self.reads.append((read, expected))
        self.clear(partition, [0, 1])
        assert [(vertex, plain(messages)) for vertex, messages in read] == expected

    @precondition(lambda self: self.reads)
    @rule()
    def finish_the_reads(self) -> None:
        for read, expected in self.reads:
            assert [(vertex, plain(messages)) for vertex, messages in read] == expected
        self.reads = []

    @precondition(lambda self: self.model.added)
    @rule()
    def save(self) -> None:
        self.store.save(self.file)
        self.saved = self.model.copy()

    @precondition(lambda self: self.saved.added)
    @rule()
    def restore(self) -> None:
        self.store.restore(self.file)
        self.model.added |= self.saved.copy().added

    @precondition(lambda self: self.folder)
    @rule()
    def commit(self) -> None:
        self.store.commit()
        self.committed = self.model.copy()

    @precondition(lambda self: self.folder)
    @rule(abandon=st.booleans())
    def reopen(self, abandon: bool) -> None:
        self.finish_the_reads()
        with suppress(KeyError), self.store:
            if abandon:
                raise KeyError
        self.model.added = (self.committed if abandon else self.model).copy().added
        self.committed = self.model.copy()
        self.store = self.new_store(**self.options)

    @precondition(lambda self: self.folder)
    @rule()
    def refresh(self) -> None:
        self.reader.refresh()
        self.reader.verify()
        self.seen = self.committed

    @invariant()
    def agrees_with_the_dict(self) -> None:
        for store, model in [(self.store, self.model), *([(self.reader, self.seen)] if self.reader else [])]:
            assert store.partitions() == sorted(model.added)
            for partition in _PARTITIONS:
                expected = model.read(partition)
                assert not self.counts_exactly or store.count(partition) == len(
                    model.added.get(partition, [])
                )
                assert contents(store, partition) == batched_contents(store, partition) == expected
                assert scanned_contents(store, partition, model.combine) == expected
                for vertex in (0, 1, 70_000, *(vertex for vertex, _ in expected[-1:])):
                    assert plain(store.get(partition, vertex)) == dict(expected).get(vertex, [])

    def teardown(self) -> None:
        try:
            self.finish_the_reads()
        finally:
            for store in filter(None, (self.store, self.reader)):
                store.close()


class MachineContract(Fixtures):
    #: How many random sequences of calls are tried.
    sequences = 25

    def test_random_calls_agree_with_a_dict(self, new_store: Opener, tmp_path: Path) -> None:
        self._run(lambda: StoreMachine(new_store, tmp_path / "saved", None))

    def test_random_calls_and_commits_agree_with_a_dict(self, new_store: Opener, folder: Path) -> None:
        numbers = itertools.count()
        self._run(lambda: StoreMachine(new_store, folder / "saved", folder / str(next(numbers))))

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
