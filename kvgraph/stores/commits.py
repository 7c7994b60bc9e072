"""Commit: a store with a path as one commit has left it. `commit_log.py` makes the next."""

from __future__ import annotations

from collections.abc import Set
from typing import Any

import msgpack

from kvgraph.storage.backend import Snapshot
from kvgraph.storage.connection import Connection
from kvgraph.stores import format_1
from kvgraph.stores.codec import Codec
from kvgraph.stores.durable_runs import DurableRun, IndexCache, IndexedRun, KeyedRun
from kvgraph.stores.levels import Level, Stack, StoreSetting
from kvgraph.stores.runs import RunFacts, StoreRun

_EMPTY = Stack()


class Commit:
    """Its runs can be read for as long as it lives. It is the `View` through which they read their leaves.

    `stacks` has those of its partitions that are unpacked already, and `cache` the indexes that are.
    """

    def __init__(
        self,
        connection: Connection,
        setting: StoreSetting,
        snapshot: Snapshot | None,
        number: int,
        state: dict[str, Any],
        stacks: dict[int, Stack],
        cache: IndexCache,
    ) -> None:
        self.connection = connection
        self._setting = setting
        self.snapshot = snapshot
        self.number = number
        self.state = state
        self.stacks = stacks
        self.cache = cache
        self._seek = snapshot.seek if snapshot else connection.seek

    @classmethod
    def newest(cls, connection: Connection, setting: StoreSetting, cache: IndexCache | None = None) -> Commit:
        snapshot = connection.snapshot()
        number, state = connection.unpacked_state(connection.packed_state(snapshot))
        return cls(connection, setting, snapshot, number, state, {}, IndexCache() if cache is None else cache)

    def through(self, snapshot: Snapshot | None) -> Commit:
        """Return the same commit with another snapshot of it, or with none."""
        return Commit(
            self.connection, self._setting, snapshot, self.number, self.state, self.stacks, self.cache
        )

    def followed_by(self, number: int, state: dict[str, Any]) -> Commit:
        """Return a later commit of the same connection, without a snapshot."""
        return Commit(self.connection, self._setting, None, number, state, {}, self.cache)

    @property
    def is_format_1(self) -> bool:
        return "format" not in self.state

    def partitions(self) -> Set[int]:
        return self.state["partitions"].keys()

    def stack(self, partition: int) -> Stack:
        stack = self.stacks.get(partition)
        if stack is not None:
            return stack
        packed = self.state["partitions"].get(partition)
        if packed is None:
            return _EMPTY
        if self.is_format_1:
            stack = format_1.converted(self, partition, packed, self._setting)
        else:
            stack = self._unpacked(partition, packed)
        return self.stacks.setdefault(partition, stack)

    def describe(self) -> dict[str, Any]:
        """Return the counts of its partitions, messages, runs, blocks and bytes."""
        if self.is_format_1:
            counts = [format_1.counts(packed) for packed in self.state["partitions"].values()]
        else:
            stacks = map(self.stack, self.partitions())
            counts = [
                (stack.size, [(run.facts.leaves, run.facts.nbytes) for run in stack.runs]) for stack in stacks
            ]
        runs = [run for _, some in counts for run in some]
        return {
            "partitions": len(counts),
            "messages": sum(size for size, _ in counts),
            "runs": len(runs),
            "blocks": sum(blocks for blocks, _ in runs),
            "bytes": sum(size for _, size in runs),
        }

    def seek(self, partition: int, run: int, key: bytes, count: int) -> list[Any]:
        """`DurableBackend.seek`, with its errors put into words."""
        try:
            return self._seek(partition, run, key, count)
        except Exception as error:
            raise self.connection.failure(error) from error

    def _unpacked(self, partition: int, packed: bytes) -> Stack:
        size, dead, records = msgpack.unpackb(packed)
        levels = []
        for messages, tombstones, expiry in records:
            messages = _run(self._setting.messages, partition, messages)
            tombstones = _run(self._setting.tombstones, partition, tombstones)
            levels.append(Level(messages, tombstones, expiry))
        return Stack(tuple(levels), size, dead)


def packed_stack(stack: Stack) -> bytes:
    """Return a stack of durable runs as a commit's state holds it."""
    levels = [
        [_record(messages), _record(tombstones), expiry] for messages, tombstones, expiry in stack.levels
    ]
    return msgpack.packb([stack.size, stack.dead, levels])


def _record(run: StoreRun | None) -> list[Any] | None:
    if run is None:
        return None
    assert isinstance(run, DurableRun)
    return [run.number, isinstance(run, KeyedRun), *vars(run.facts).values()]


def _run(codec: Codec, partition: int, record: list[Any] | None) -> DurableRun | None:
    if record is None:
        return None
    number, is_keyed, *facts = record
    kind = KeyedRun if is_keyed else IndexedRun
    return kind(codec, RunFacts(*facts), partition, number)
