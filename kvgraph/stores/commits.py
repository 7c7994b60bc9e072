"""CommitLog: the committed state of a durable store, and the step from one commit to the next."""

from __future__ import annotations

import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from kvgraph.arrays.items import Batch, ItemType
from kvgraph.arrays.objects import decode, encode
from kvgraph.errors import StorageError
from kvgraph.options import MIB
from kvgraph.storage.folder import Connection
from kvgraph.storage.interrupts import uninterrupted
from kvgraph.stores.levels import TOMBSTONE, Level, Stack
from kvgraph.stores.ordering import tagged_type
from kvgraph.stores.tables import DurableRun, RunFacts

#: The state of a store's first commit.
EMPTY: dict[str, Any] = {"partitions": {}, "next_run": 0, "garbage": []}
_LAST_RUN = (1 << 63) - 1


class CommitLog:
    """A commit names each partition's runs. New runs are written first, and count for nothing until then.

    The runs that it replaces are *garbage*. They are dropped once no read in this process needs them, and
    commits list them until then, so that the next writer can finish the job after a crash.
    """

    def __init__(self, connection: Connection, kind: ItemType, block_size: int) -> None:
        self.connection, self._kind, self.block_size = connection, kind, block_size
        #: Each partition's levels, packed. They are unpacked into `stacks` when it is first used.
        self.packed: dict[int, bytes] = connection.state["partitions"]
        self.stacks: dict[int, Stack] = {}
        self._next_run: int = connection.state["next_run"]
        #: By run number: a weak reference to it if it may be in use, and its size.
        self._garbage: dict[int, tuple[Any, int]] = dict.fromkeys(connection.state["garbage"], (None, 0))

    def recover(self) -> None:
        """Drop what an earlier writer left: its garbage, and the runs that it never committed."""
        self.connection.drop_runs(self._next_run, _LAST_RUN)
        self.collect()

    def stack(self, partition: int) -> Stack:
        """Return a partition as of the last commit. Do not change it."""
        if partition not in self.stacks:
            if partition not in self.packed:
                return Stack()
            count, dead, levels = decode(self.packed[partition])
            levels = [
                Level(
                    cleared and self._run(partition, cleared, True),
                    added and self._run(partition, added, False),
                )
                for cleared, added in levels
            ]
            self.stacks[partition] = Stack(tuple(levels), count, dead)
        return self.stacks[partition]

    def write_run(
        self, partition: int, batches: Iterator[Batch], key: int | None, tombstones: bool = False
    ) -> DurableRun | None:
        """Write a run, within `transaction`. Return it, unless it has no messages."""
        run, self._next_run = self._run(partition, (self._next_run, key), tombstones), self._next_run + 1
        run.write(batches, self.block_size)
        return run if run.facts.blocks else None

    @contextmanager
    def transaction(self) -> Iterator[dict[int, Stack]]:
        """Yield a dict to fill with partitions' new stacks, and commit those. An error changes nothing."""
        first, stacks = self._next_run, dict[int, Stack]()
        try:
            try:
                yield stacks
            except BaseException:
                with suppress(StorageError):  # a full disk gets its space back at once
                    self.connection.drop_runs(first, self._next_run)
                raise
            self._commit(stacks)
        except BaseException:
            live = {run.facts.number for stack in self.stacks.values() for run in stack.runs}
            self._garbage |= {
                number: (None, 0) for number in range(first, self._next_run) if number not in live
            }
            raise

    def collect(self) -> None:
        """Drop the garbage that no read needs. Much of it is worth a commit, at which space is given back."""
        freed = 0
        with suppress(StorageError):  # the commits list it, so it is tried again
            for number in self.connection.state["garbage"]:
                reference, size = self._garbage.get(number, (None, None))
                if size is not None and not (reference and reference()):
                    self.connection.drop_runs(number, number + 1)
                    freed += self._garbage.pop(number)[1]
            if freed >= MIB:
                self._commit({})

    @uninterrupted()
    def _commit(self, stacks: dict[int, Stack]) -> None:
        packed, garbage = dict(self.packed), dict(self._garbage)
        for partition, stack in stacks.items():
            replaced = set(self.stack(partition).runs) - set(stack.runs)
            garbage |= {run.facts.number: (weakref.ref(run), run.facts.nbytes) for run in replaced}
            levels = [[run and run.packed() for run in level] for level in stack.levels]
            packed[partition] = encode([stack.count, stack.dead, levels])
            if not levels:
                del packed[partition]
        self.connection.commit({"partitions": packed, "next_run": self._next_run, "garbage": list(garbage)})
        self.stacks, self.packed, self._garbage = self.stacks | stacks, packed, garbage

    def _run(self, partition: int, packed: Any, tombstones: bool) -> DurableRun:
        facts = RunFacts(*packed)
        kind = TOMBSTONE if tombstones else tagged_type(self._kind) if facts.key is None else self._kind
        return DurableRun(self.connection, partition, kind, facts)
