"""Random sequences of calls, with the store held against a dict after each."""

from __future__ import annotations

import operator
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
    Fixtures,
    Model,
    Opener,
    batched_contents,
    contents,
    scanned_contents,
)

_PARTITIONS = (0, 1, 1 << 40)
_COMBINERS = {None: None, "sum": operator.add, "min": min}

_partitions = st.sampled_from(_PARTITIONS)
_ids = st.integers(0, 5) | st.integers(-(1 << 63), (1 << 63) - 1)
_entries = st.lists(st.tuples(_ids, st.integers(-1000, 1000)), max_size=20)


class StoreMachine(RuleBasedStateMachine):
    def __init__(self, new_store: Opener, file: Path) -> None:
        super().__init__()
        self.new_store, self.file = new_store, file
        self.store: Any = None
        self.saved: dict[int, list[Any]] = {}

    @initialize(
        message=st.sampled_from(["int64", "float64", object]),
        combiner=st.sampled_from(list(_COMBINERS)),
        message_memory=st.sampled_from([0, 1000, 3000]),
        block_size=st.sampled_from([64, 200, 1 << 20]),
    )
    def open(self, message: Any, combiner: str | None, message_memory: int, block_size: int) -> None:
        self.store = self.new_store(
            message=message, combiner=combiner, message_memory=message_memory, block_size=block_size
        )
        self.model = Model(_COMBINERS[combiner])
        self.unit = 1 if message == "int64" else 0.1  # sums of tenths depend on their order

    @rule(
        partition=_partitions, adds=st.lists(st.tuples(st.integers(-1, 1), _entries), min_size=1, max_size=4)
    )
    def add(self, partition: int, adds: list[tuple[int, list[tuple[int, int]]]]) -> None:
        for key, entries in adds:
            ids, messages = [vertex for vertex, _ in entries], [n * self.unit for _, n in entries]
            self.store.add(partition, ids, messages, key)
            self.model.add(partition, ids, messages, key)

    @rule(partition=_partitions)
    def clear(self, partition: int) -> None:
        self.store.clear(partition)
        self.model.added.pop(partition, None)

    @precondition(lambda self: self.model.added)
    @rule()
    def save(self) -> None:
        self.store.save(self.file)
        self.saved = {partition: list(added) for partition, added in self.model.added.items()}

    @precondition(lambda self: self.saved)
    @rule()
    def restore(self) -> None:
        self.store.restore(self.file)
        self.model.added.update({partition: list(added) for partition, added in self.saved.items()})

    @invariant()
    def agrees_with_the_dict(self) -> None:
        assert self.store.partitions() == sorted(self.model.added)
        for partition in _PARTITIONS:
            expected = self.model.read(partition)
            assert self.store.count(partition) == len(self.model.added.get(partition, []))
            assert contents(self.store, partition) == expected
            assert batched_contents(self.store, partition) == expected
            assert scanned_contents(self.store, partition, self.model.combine) == expected

    def teardown(self) -> None:
        if self.store:
            self.store.close()


class MachineContract(Fixtures):
    def test_random_calls_agree_with_a_dict(self, new_store: Opener, tmp_path: Path) -> None:
        run_state_machine_as_test(
            lambda: StoreMachine(new_store, tmp_path / "saved"),  # type: ignore[arg-type]
            settings=settings(
                max_examples=25,
                stateful_step_count=15,
                derandomize=True,
                database=None,
                deadline=None,
                suppress_health_check=list(HealthCheck),
            ),
        )
