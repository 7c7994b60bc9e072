"""DurableStore: a store in a folder, which changes by whole commits.

What has been added since the last commit waits in scratch stores. A read merges that with the committed
levels, and a commit writes the same merge out as a new level.
"""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from kvgraph.arrays.combiners import Combiner
from kvgraph.arrays.items import Batch, ItemType, Piece
from kvgraph.errors import CorruptionError, InputError, KvgraphWarning, warn_caller
from kvgraph.storage.budget import Budget
from kvgraph.storage.folder import Connection, close_if_owner
from kvgraph.storage.interrupts import uninterrupted
from kvgraph.storage.workspace import Use
from kvgraph.stores.commits import CommitLog
from kvgraph.stores.levels import Level, Stack, tombstones
from kvgraph.stores.merging import merged, whole_vertices
from kvgraph.stores.ordering import in_key_order, tagged, tagged_type
from kvgraph.stores.runs import EVERY_ID, Ids, piece_of
from kvgraph.stores.scratch import ScratchStore
from kvgraph.stores.store import MessageStore
from kvgraph.stores.tables import LargeVertexError

#: With its header, a block of this size fills two pages of LMDB or of the page cache.
_BLOCK_SIZE = 8176
_MAX_READ = 1 << 20  # bytes of blocks that are decoded at once, so that they stay in a core's cache


class DurableStore(MessageStore):
    """`connect()` opens the backend. The store takes over the folder's lock from `writer`, if it has one."""

    def __init__(
        self,
        budget: Budget,
        kind: ItemType,
        combiner: Combiner | None,
        connect: Callable[[], Connection],
        writer: ExitStack | None,
    ) -> None:
        super().__init__(budget, kind, combiner)
        self._connect, self._pid = connect, os.getpid()
        self._lock = threading.RLock()
        self._connections: weakref.WeakSet[Connection] = weakref.WeakSet()
        self._log = self._newest()
        self.path, self.readonly = self._log.connection.path, writer is None
        #: Whether a vertex's messages are read as a block holds them.
        self._as_stored = not (combiner or kind.varying)
        #: The partitions that have changed since the last commit.
        self._changed: dict[int, Stack] = {}
        #: What has been added: under each partition's first key, and from its first other key on.
        self._plain, self._tagged = ScratchStore(budget, kind), ScratchStore(budget, tagged_type(kind))
        if writer:
            writer.callback(self._log.connection.close)
            self._log.recover()
            self._unlock = weakref.finalize(self, close_if_owner, self._pid, writer.pop_all())
            self._reminder = weakref.finalize(
                self, _warn_uncommitted, self._pid, self._log, self._changed, (self._plain, self._tagged)
            )

    def _add(self, partition: int, piece: Piece, key: int, copy: bool) -> None:
        with self._lock:
            stack = self._changing(partition)
            key = 0 if self._early_combiner() else key  # no order changes that fold
            stack.key = stack.key if self._plain.count(partition) else key
            if key == stack.key and not self._tagged.count(partition):
                return self._plain._add(partition, piece, 0, copy)
            for ids, some in piece.split(_MAX_READ):
                self._tagged.add(partition, ids, tagged(self.kind, some, key))

    def _get(self, partition: int, vertex: int) -> Any:
        """Read straight from the runs, if nothing has to be combined, put in order or held to the budget."""
        is_plain = self._as_stored and partition not in self._changed  # first, as a commit may come between
        stack = self._log.stacks.get(partition) if is_plain else None
        if stack is None:
            return super()._get(partition, vertex)
        found, key = [], None
        for cleared, run in reversed(stack.levels):
            if run:
                if run.facts.key is None or key not in (None, run.facts.key):
                    return super()._get(partition, vertex)
                key = run.facts.key
                try:
                    messages = run.get(vertex)
                except LargeVertexError:
                    return super()._get(partition, vertex)
                if messages is not None:
                    found.append(messages)
            if cleared and cleared.get(vertex) is not None:
                break
        if not found:
            return np.empty(0, self.kind.dtype)
        return found[0] if len(found) == 1 else np.concatenate(found[::-1])

    def _scan(self, partition: int) -> Iterator[tuple[int, Piece]]:
        def pieces(key: int | None, batches: Iterator[Batch]) -> Iterator[tuple[int, Piece]]:
            for batch in batches if key is not None else self._whole(partition, batches):
                batch, keys = in_key_order(self.kind, batch) if key is None else (batch, None)
                piece = Piece(batch.ids.repeat(np.diff(batch.offsets)), batch.messages)
                for each in [key or 0] if keys is None else np.unique(keys).tolist():
                    yield each, piece if keys is None else piece_of(piece, keys == each)

        return pieces(*self._merged(partition, EVERY_ID))

    def partitions(self) -> list[int]:
        with self._lock:
            known = set() if self.closed else self._log.packed.keys() | self._changed.keys()
            return sorted(number for number in known if number not in self._changed or self.count(number))

    def _count(self, partition: int) -> int:
        with self._lock:
            if self.closed:
                return 0
            return self._stack(partition).count + self._plain.count(partition) + self._tagged.count(partition)

    def _compact(self, partition: int | None) -> None:
        """Merge a partition, or each, into one run. One that has changed is merged by the next commit."""
        with self._lock:
            self._check_writable()
            settled = {}
            for number in self.partitions() if partition is None else [partition]:
                if number in self._changed:
                    self._changed[number].compacting = True
                elif len(self._log.stack(number).levels) > 1:
                    settled[number] = replace(self._log.stack(number), compacting=True)
            self._commit(settled)

    def commit(self) -> None:
        with self._lock:
            self._check_writable()
            self._commit(self._changed)

    def refresh(self) -> None:
        with self._lock:
            self._check_open()
            self._log = self._newest() if self.readonly else self._log

    def verify(self) -> None:
        with self._lock:
            self._check_open()
            self._log.connection.verify()
            runs = [run for number in self._log.packed for run in self._log.stack(number).runs]
        for run in runs:
            if sum(len(batch.messages) for batch in run.read(EVERY_ID, _MAX_READ)) != run.facts.messages:
                raise CorruptionError(f"in the store {self.path}, run {run.facts.number} has lost messages")
        self._plain.verify()
        self._tagged.verify()

    def describe(self) -> dict[str, Any]:
        """Return the counts of the last commit. It reads no blocks."""
        with self._lock:
            self._check_open()
            stacks = [self._log.stack(number) for number in self._log.packed]
        runs = [run.facts for stack in stacks for run in stack.runs]
        return {
            "partitions": len(stacks),
            "messages": sum(stack.count for stack in stacks),
            "runs": len(runs),
            "blocks": sum(facts.blocks for facts in runs),
            "bytes": sum(facts.nbytes for facts in runs),
        }

    def close(self) -> None:
        with self._lock:
            try:
                if not self.readonly and not self.closed and os.getpid() == self._pid:
                    self.commit()
            finally:
                self._abandon()

    def __exit__(self, error: object = None, *_: object) -> None:
        """Leaving by an exception keeps the last commit."""
        self._abandon() if error else self.close()

    def _abandon(self) -> None:
        with self._lock, ExitStack() as cleanup:
            self.closed, self._log.stacks = True, {}
            if not self.readonly:
                self._reminder.detach()
                cleanup.callback(self._unlock)
            for close in (*(each.close for each in self._connections), self._plain.close, self._tagged.close):
                cleanup.callback(close)
            self._forget(list(self._changed))

    def _newest(self) -> CommitLog:
        """An earlier connection lasts for as long as reads of its runs do."""
        self._connections.add(connection := self._connect())
        return CommitLog(connection, self.kind, self._budget.options.block_size or _BLOCK_SIZE)

    def _stack(self, partition: int) -> Stack:
        return self._changed.get(partition) or self._log.stack(partition)

    def _check_writable(self) -> None:
        self._check_open()
        if self.readonly:
            raise InputError(f"the store {self.path} was opened with readonly=True")
        if os.getpid() != self._pid:
            raise InputError(f"a forked process cannot write to its parent's store {self.path}")

    def _changing(self, partition: int) -> Stack:
        self._check_writable()
        if partition not in self._changed:
            self._changed[partition] = replace(self._log.stack(partition))
        return self._changed[partition]

    def _forget(self, partitions: list[int]) -> None:
        for partition in partitions:
            self._budget.keep(-self._changed.pop(partition).cleared.nbytes)
            for store in (self._plain, self._tagged):
                store.clear(partition)

    def _clear_all(self, partition: int) -> None:
        with self._lock:
            self._changing(partition)
            self._forget([partition])
            self._changed[partition] = Stack()

    def _clear_ids(self, partition: int, wanted: np.ndarray) -> None:
        with self._lock:
            stack = self._changing(partition)
            found, count = [stack.cleared[:0]], 0
            for _, batches in stack.surviving(wanted, _MAX_READ):
                for batch in batches:
                    found, count = [*found, batch.ids], count + len(batch.messages)
            ids = np.unique(np.concatenate(found))
            self._budget.options.require(
                2 * (stack.cleared.nbytes + ids.nbytes), "the ids cleared since the last commit"
            )
            for store in (self._plain, self._tagged):
                store.clear(partition, wanted)
            stack.cleared = np.insert(stack.cleared, stack.cleared.searchsorted(ids), ids)
            stack.count, stack.dead = stack.count - count, stack.dead + count
            self._budget.keep(ids.nbytes)
            if (
                (count or not (stack.levels or self._plain.count(partition)))  # or they were just restored
                and self.combiner
                and not any(next(b, None) for _, b in stack.surviving(EVERY_ID, self._log.block_size))
            ):
                stack.count = 0  # messages that were combined early went as one

    def _restored(self, partition: int, count: int | None) -> None:
        if count is None:
            self._plain._restored(partition, None)
        else:
            self._changing(partition).count += count - self.count(partition)

    def _batches(self, partition: int, ids: Ids, whole: bool) -> Iterator[Batch]:
        key, batches = self._merged(partition, ids)
        if key is None:
            batches, whole = (in_key_order(self.kind, b)[0] for b in self._whole(partition, batches)), False
        return self._finished(partition, batches, whole)

    def _merged(
        self, partition: int, ids: Ids, stack: Stack | None = None, first: int = 0
    ) -> tuple[int | None, Iterator[Batch]]:
        """Return the messages of some ids: in the levels from `first` on, and added since.

        They come with their one ordering key, or with None if each is tagged with its own.
        """

        def tag(key: int, batch: Batch) -> Batch:
            return batch._replace(messages=tagged(self.kind, batch.messages, key))

        with self._lock:
            stack = stack or self._stack(partition)
            size = min(self._budget.size_of(Use.MERGE) // (4 * len(stack.levels) + 1), _MAX_READ)
            sources = stack.surviving(ids, size, first)
            for key, store in (
                ((stack.key, self._plain), (None, self._tagged)) if partition in self._changed else ()
            ):
                added = store._batches(partition, ids, whole=False)  # it raises if an add has failed
                sources += [(key, added)] if store.count(partition) else []
        if len(keys := {key for key, _ in sources}) <= 1:
            return next(iter(keys), 0), merged([stream for _, stream in sources])
        return None, merged(
            [stream if key is None else map(partial(tag, key), stream) for key, stream in sources]
        )

    def _whole(self, partition: int, batches: Iterator[Batch]) -> Iterator[Batch]:
        return whole_vertices(batches, self._budget, partial(self.name_vertex, partition))

    def _commit(self, changed: dict[int, Stack]) -> None:
        if changed:
            with ExitStack() as last_step:
                with self._log.transaction() as stacks:
                    stacks.update((n, self._next_stack(n, stack)) for n, stack in sorted(changed.items()))
                    last_step.enter_context(
                        uninterrupted()
                    )  # or what is committed could still count as added
                self._forget([number for number in changed if number in self._changed])
                changed.clear()  # the last references to the runs that have been replaced
        self._log.collect()

    def _next_stack(self, partition: int, stack: Stack) -> Stack:
        """Write a partition's changes as a new level, merged with the newest levels."""
        size = self._plain.size(partition) + self._tagged.size(partition) + stack.cleared.nbytes
        kept = (
            stack.kept_levels(size, self._log.block_size) if size or stack.compacting else len(stack.levels)
        )
        cleared = None
        if kept:
            streams = [run.read(EVERY_ID, self._log.block_size) for run, _ in stack.levels[kept:] if run]
            streams.append(
                tombstones(stack.cleared[n : n + _MAX_READ // 32])
                for n in range(0, len(stack.cleared), _MAX_READ // 32)
            )
            cleared = self._log.write_run(
                partition, (tombstones(b.ids) for b in merged(streams)), 0, tombstones=True
            )
        key, batches = self._merged(partition, EVERY_ID, stack, kept)
        level = Level(cleared, self._log.write_run(partition, map(self._folded, batches), key))
        levels = (*stack.levels[:kept], *([level] if any(level) else []))
        return (
            Stack(levels, count, stack.dead if kept else 0) if (count := self.count(partition)) else Stack()
        )

    def _folded(self, batch: Batch) -> Batch:
        """Combine messages for good only where no later add can change the outcome."""
        if self.combiner and self.combiner.exact:
            folded, carries = self.combiner.fold(batch)
            return batch if carries.any() else Batch(batch.ids, np.arange(len(batch.ids) + 1), folded)
        return batch


def _warn_uncommitted(
    pid: int, log: CommitLog, changed: dict[int, Stack], waiting: tuple[ScratchStore, ...]
) -> None:
    """Say what is lost with a writer that was never closed. A forked child's copy of it loses nothing."""
    if os.getpid() != pid:
        return
    added = sum(store.count(partition) for store in waiting for partition in changed)
    cleared = sum(max(log.stack(partition).count - stack.count, 0) for partition, stack in changed.items())
    if added or cleared:
        warn_caller(
            f"the store {log.connection.path} was never closed, so its uncommitted changes are lost "
            f"(messages added: {added:,}, cleared: {cleared:,}). Call commit() or close(), or use `with`.",
            KvgraphWarning,
        )
