"""What the parts of the suite share: fixtures, and a store made of a dict to hold the real one against."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import reduce
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pyarrow as pa
import pytest

from kvgraph.arrays.items import Batch
from kvgraph.storage.backend import Backend
from kvgraph.stores.opening import open_store
from kvgraph.stores.store import MessageStore

Contents = list[tuple[Any, list[Any]]]
Opener = Callable[..., MessageStore]

#: A budget small enough that a few megabytes have to be merged, and every message sent to the backend.
SPILLING: dict[str, Any] = {"memory": "24MB", "message_memory": 0, "threads": 2}
#: The least int64.
LEAST = -(1 << 63)
#: The greatest int64.
GREATEST = (1 << 63) - 1
#: Text that is hard to keep in order: empty, with NULs, one the start of another, alike for longer than a
#: database's key, and in another order as UTF-16.
_TEXTS = [
    *("", "\0", "\0\0", "\0\x01", "a", "a\0", "a\0b", "a\x01", "ab", "é", "\uffff", "\U0001f600"),
    *("a" * 1024, "a" * 1024 + "\0", "a" * 1024 + "b", "a" * 4096),
]
#: For each kind of id, sixteen that lie at its edges. Python orders them as a store does.
EDGE_IDS: dict[str, list[Any]] = {
    "int64": [*range(-2, 8), 256, 70_000, -(1 << 40), LEAST, LEAST + 1, GREATEST],
    "uint64": [*range(9), 256, 70_000, 1 << 40, GREATEST, GREATEST + 1, (1 << 64) - 2, (1 << 64) - 1],
    "text": _TEXTS,
    "bytes": [*(text.encode() for text in _TEXTS[:9] + _TEXTS[12:]), b"\xff", b"\xff\0", b"\xff" * 600],
}
#: The type of messages that are rows.
SCHEMA = pa.schema([("number", pa.int64()), ("note", pa.string())])


class Fixtures:
    backend: ClassVar[type[Backend]]

    @pytest.fixture
    def new_store(self, tmp_path: Path) -> Iterator[Opener]:
        """Opens stores that spill everything unless told otherwise, and closes them after the test."""
        with ExitStack() as stores:

            def opened(backend: Any = None, **options: Any) -> MessageStore:
                options = SPILLING | {"scratch": tmp_path / "scratch"} | options
                return stores.enter_context(open_store(backend or self.backend, **options))

            yield opened

    @pytest.fixture
    def folder(self, tmp_path: Path) -> Path:
        """A path for a durable store. The test is skipped if the backend has no `open` of its own."""
        if all("open" not in vars(kind) for kind in self.backend.__mro__ if kind is not Backend):
            pytest.skip(f"{self.backend.__name__} cannot take path=")
        return tmp_path / "store"


class Entry(NamedTuple):
    id: Any
    key: int
    message: Any


class Model:
    """A message store in plain Python."""

    def __init__(self, combine: Callable[[Any, Any], Any] | None = None) -> None:
        self.combine = combine
        #: Each partition's messages, in the order in which they were added.
        self.added: dict[int, list[Entry]] = {}

    def add(self, partition: int, ids: Any, messages: Any, key: Any = 0) -> None:
        keys = [key] * len(ids) if isinstance(key, int) else plain(key)
        for entry in zip(plain(ids), keys, plain(messages), strict=True):
            self.added.setdefault(partition, []).append(Entry(*entry))

    def clear(self, partition: int, ids: Any = None, *, through: int | None = None) -> None:
        chosen = None if ids is None else set(plain(ids))
        for entry in self.added.pop(partition, []):
            is_chosen = chosen is None or entry.id in chosen
            is_old = through is None or entry.key <= through
            if not (is_chosen and is_old):
                self.added.setdefault(partition, []).append(entry)

    def copy(self) -> Model:
        twin = Model(self.combine)
        twin.added = {partition: list(entries) for partition, entries in self.added.items()}
        return twin

    def entries(self, partition: int) -> list[Entry]:
        """Return a partition's messages by id, then by key, then as they were added."""
        return sorted(self.added.get(partition, []), key=lambda entry: (entry.id, entry.key))

    def select(
        self, partition: int, id: Any, after: int | None = None, last: int | None = None
    ) -> list[Entry]:
        """Return the newest `last` of an id's messages whose keys are above `after`, uncombined."""
        found = [entry for entry in self.added.get(partition, []) if entry.id == id]
        found.sort(key=lambda entry: entry.key)
        if after is not None:
            found = [entry for entry in found if entry.key > after]
        if last is not None:
            found = found[max(len(found) - last, 0) :]
        return found

    def get(self, partition: int, id: Any, after: int | None = None) -> list[Any]:
        return self._combined([entry.message for entry in self.select(partition, id, after)])

    def read(self, partition: int) -> Contents:
        grouped: dict[Any, list[Any]] = {}
        for entry in self.entries(partition):
            grouped.setdefault(entry.id, []).append(entry.message)
        return [(id, self._combined(messages)) for id, messages in grouped.items()]

    def _combined(self, messages: list[Any]) -> list[Any]:
        if self.combine and messages:
            return [reduce(self.combine, messages)]
        return messages


def plain(column: Any) -> list[Any]:
    """Return ids, keys or messages as Python values, which compare with ==."""
    if isinstance(column, np.ndarray):
        return column.tolist()
    return [item.tolist() if isinstance(item, np.ndarray) else item for item in column]


def contents(store: MessageStore, partition: int, *ends: Any) -> Contents:
    return [(id, plain(messages)) for id, messages in store.read(partition, *ends)]


def batched_contents(store: MessageStore, partition: int) -> Contents:
    return groups(*store.read_batches(partition))


def groups(*batches: Batch) -> Contents:
    return [
        (id, plain(messages[offsets[position] : offsets[position + 1]]))
        for ids, offsets, messages in batches
        for position, id in enumerate(plain(ids))
    ]


def scanned_contents(store: MessageStore, partition: int, combine: Any = None) -> Contents:
    model = Model(combine)
    for ids, messages in store.scan(partition):
        model.add(partition, ids, messages)
    return model.read(partition)


def assert_same_selection(
    store: MessageStore, model: Model, partition: int, id: Any, after: int | None, last: int | None
) -> None:
    """Assert that `get` and `count` agree with the model. Under a combiner only `after` applies."""
    assert plain(store.get(partition, id, after=after)) == model.get(partition, id, after)
    if model.combine:
        return
    expected = model.select(partition, id, after, last)
    keys, messages = store.get(partition, id, after=after, last=last, with_keys=True)
    assert keys.dtype == np.int64
    assert keys.tolist() == [entry.key for entry in expected]
    assert plain(messages) == [entry.message for entry in expected]
    assert plain(store.get(partition, id, after=after, last=last)) == plain(messages)
    assert store.count(partition, id) == len(model.select(partition, id))
