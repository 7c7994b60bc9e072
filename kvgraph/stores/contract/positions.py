"""Every kind of id, and positions among an id's messages, through changes that are small and large."""

from __future__ import annotations

import operator
from collections.abc import Callable
from pathlib import Path
from random import Random
from typing import Any

import pytest

from kvgraph.stores.contract.model import (
    EDGE_IDS,
    GREATEST,
    LEAST,
    Fixtures,
    Model,
    Opener,
    assert_same_selection,
    contents,
)
from kvgraph.stores.store import MessageStore

#: For each kind of id, how to make an ordinary one from a number.
_ORDINARY: dict[str, Callable[[int], Any]] = {
    "int64": lambda n: (n - 700) * 1_000_003,
    "uint64": lambda n: n << 53,
    "text": lambda n: f"user {n}",
    "bytes": lambda n: n.to_bytes(2, "little"),
}
#: The sizes of successive changes. A store makes those of up to 1,024 messages or ids in place.
_SIZES = (3, 1500, 1, 40, 1024, 2, 1025, 1, 1, 200, 5, 1)


def _change(store: MessageStore, model: Model, call: str, *arguments: Any, **options: Any) -> None:
    """Make the same call on the store and on the model."""
    for target in (store, model):
        getattr(target, call)(0, *arguments, **options)


class PositionContract(Fixtures):
    @pytest.fixture(params=["scratch", "durable"])
    def path(self, request: pytest.FixtureRequest) -> Path | None:
        return request.getfixturevalue("folder") if request.param == "durable" else None

    @pytest.mark.parametrize("kind", EDGE_IDS)
    def test_small_and_large_changes_in_turn(self, new_store: Opener, path: Path | None, kind: str) -> None:
        random = Random(0)
        edges = EDGE_IDS[kind]
        known = edges + [_ORDINARY[kind](n) for n in range(1400)]
        store = new_store(path=path, ids=kind, message="int64", block_size=512, message_memory=20_000)
        model = Model()
        for step, size in enumerate(_SIZES):
            ids = edges[step::3] + random.choices(known, k=size)
            keys = random.choices([LEAST, GREATEST, *range(10)], k=size)
            cleared = random.sample(known, min(_SIZES[step - 4], 1100))
            with store.transaction():
                _change(store, model, "add", ids[:size], range(step * 2000, step * 2000 + size), keys)
                _change(store, model, "clear", cleared, through=random.choice([None, 2, 5, 5]))
                if step % 5 == 4:
                    _change(store, model, "clear", through=step // 3)
            assert contents(store, 0) == model.read(0)
            assert store.count(0) == len(model.entries(0))
            for id in random.sample(edges, 4) + ids[-2:] + cleared[:2]:
                assert_same_selection(
                    store, model, 0, id, random.choice([None, 3]), random.choice([None, 1, 2])
                )
        store.compact()
        store.verify()
        assert contents(store, 0) == model.read(0)

    @pytest.mark.parametrize("kind", ["int64", "text"])
    def test_thousands_of_messages_under_one_key(
        self, new_store: Opener, path: Path | None, kind: str
    ) -> None:
        before, hub, beyond = sorted(EDGE_IDS[kind][-4:-1])
        store = new_store(path=path, ids=kind, message="int64", block_size=512)
        model = Model()
        _change(store, model, "add", [before, beyond], [-1, -2], 5)
        added = 0
        for size, key in [(700, 5), (3000, 5), (1, 5), (90, 4), (300, 5), (90, 6), (1, 5)]:
            with store.transaction():
                _change(store, model, "add", [hub] * size, range(added, added + size), key)
            added += size
            for after, last in [(None, 1), (4, 400), (5, None)]:
                assert_same_selection(store, model, 0, hub, after, last)
        for through in (3, 4, 5, 6):
            with store.transaction():
                _change(store, model, "clear", [hub], through=through)
            assert contents(store, 0) == model.read(0)
            assert_same_selection(store, model, 0, hub, None, 100)

    @pytest.mark.parametrize("size", [6, 3000])
    @pytest.mark.parametrize("ids", [[1], None], ids=["one id", "all ids"])
    def test_a_clear_spares_later_adds_with_lower_keys(
        self, new_store: Opener, path: Path | None, ids: list[int] | None, size: int
    ) -> None:
        store = new_store(path=path, message="int64", block_size=512)
        model = Model()
        with store.transaction():
            _change(store, model, "add", [n % 3 for n in range(size)], range(size), list(range(size)))
        with store.transaction():
            _change(store, model, "clear", ids, through=size - 4)
            _change(store, model, "add", [1, 2], [-1, -2], LEAST)
        with store.transaction():
            _change(store, model, "add", [1, 2], [-3, -4], 1)
        for settle in (store.verify, store.compact):
            settle()
            assert store.get(0, 1).tolist() == [-1, -3, size - 2]
            assert contents(store, 0) == model.read(0)
            assert store.count(0) == len(model.entries(0))

    @pytest.mark.parametrize("message", ["int64", "float64"])
    def test_a_combiner_folds_only_the_keys_that_are_left(
        self, new_store: Opener, path: Path | None, message: str
    ) -> None:
        random = Random(0)
        store = new_store(path=path, message=message, combiner="sum", block_size=512)
        model = Model(operator.add)
        unit = 1 if message == "int64" else 0.1
        for step, size in enumerate(_SIZES[:7]):
            messages = [n * unit for n in random.choices(range(100), k=size)]
            with store.transaction():
                _change(
                    store,
                    model,
                    "add",
                    random.choices(range(4), k=size),
                    messages,
                    [n % 9 for n in range(size)],
                )
                _change(store, model, "clear", [step % 4], through=step)
            if step % 3 == 2:
                store.compact()
            assert contents(store, 0) == model.read(0)
            for id in range(4):
                assert_same_selection(store, model, 0, id, 4, None)
