"""What the parts of the suite share: fixtures, and a store made of a dict to hold the real one against."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import reduce
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pytest

from kvgraph.arrays.items import Batch
from kvgraph.storage.backend import Backend
from kvgraph.stores.opening import open_store
from kvgraph.stores.store import MessageStore

Contents = list[tuple[int, list[Any]]]
Opener = Callable[..., MessageStore]

#: A budget small enough that a few megabytes have to be merged, and every message sent to the backend.
SPILLING: dict[str, Any] = {"memory": "24MB", "message_memory": 0, "threads": 2}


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


class Model:
    """A message store in plain Python."""

    def __init__(self, combine: Callable[[Any, Any], Any] | None = None) -> None:
        self.combine = combine
        self.added: dict[int, list[tuple[int, int, Any]]] = {}

    def add(self, partition: int, ids: Any, messages: Any, key: int = 0) -> None:
        for vertex, message in zip(ids, plain(messages), strict=True):
            self.added.setdefault(partition, []).append((int(vertex), key, message))

    def clear(self, partition: int, ids: Any = None) -> None:
        entries = self.added.pop(partition, [])
        if kept := [entry for entry in entries if ids is not None and entry[0] not in ids]:
            self.added[partition] = kept

    def copy(self) -> Model:
        twin = Model(self.combine)
        twin.added = {partition: list(entries) for partition, entries in self.added.items()}
        return twin

    def read(self, partition: int) -> Contents:
        grouped: dict[int, list[Any]] = {}
        for vertex, _, message in sorted(self.added.get(partition, []), key=lambda entry: entry[:2]):
            grouped.setdefault(vertex, []).append(message)
        if self.combine:
            return [(vertex, [reduce(self.combine, messages)]) for vertex, messages in grouped.items()]
        return list(grouped.items())


def plain(messages: Any) -> list[Any]:
    """Messages as Python values, which compare with ==."""
    if isinstance(messages, np.ndarray):
        return messages.tolist()
    return [message.tolist() if isinstance(message, np.ndarray) else message for message in messages]


def contents(store: MessageStore, partition: int, *ends: int) -> Contents:
    return [(vertex, plain(messages)) for vertex, messages in store.read(partition, *ends)]


def batched_contents(store: MessageStore, partition: int) -> Contents:
    return groups(*store.read_batches(partition))


def groups(*batches: Batch) -> Contents:
    return [
        (int(vertex), plain(messages[offsets[position] : offsets[position + 1]]))
        for ids, offsets, messages in batches
        for position, vertex in enumerate(ids)
    ]


def scanned_contents(store: MessageStore, partition: int, combine: Any = None) -> Contents:
    model = Model(combine)
    for ids, messages in store.scan(partition):
        model.add(partition, ids, messages)
    return model.read(partition)
