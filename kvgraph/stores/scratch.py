"""ScratchStore: a store that ends with its process, in memory up to a budget and in a backend past it."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np

from kvgraph.arrays.combiners import Combiner
from kvgraph.arrays.items import Batch, ItemType, Piece
from kvgraph.arrays.repeats import Repeats
from kvgraph.errors import StorageError
from kvgraph.storage.budget import Budget
from kvgraph.storage.process import BUFFER_POOL
from kvgraph.storage.spill import Spill
from kvgraph.stores.partition import Partition, Setting
from kvgraph.stores.runs import EVERY_ID, Ids
from kvgraph.stores.store import MessageStore

T = TypeVar("T")


def _with_plain_ids(piece: Piece) -> Piece:
    """Return a piece whose ids are an array or a range, as callers of `scan` expect."""
    if isinstance(piece.ids, Repeats):
        return Piece(piece.id_array(), piece.messages)
    return piece


class ScratchStore(MessageStore):
    """Buffers messages by partition, and at the budget's limit spills the fullest as sorted runs."""

    def __init__(
        self,
        budget: Budget,
        kind: ItemType,
        combiner: Combiner | None = None,
        combines_early: Callable[[int], bool] = lambda partition: True,
    ) -> None:
        super().__init__(budget, kind, combiner)
        self._spill = Spill(budget, budget.traffic)
        self._setting = Setting(kind, combiner, budget, self._spill, combines_early)
        self._partitions: dict[int, Partition] = {}
        #: The partitions that have been added to since they were last cleared.
        self._filled: set[int] = set()
        budget.register(self)

    def _add(self, partition: int, piece: Piece, key: int, copy: bool) -> None:
        target = self._partition(partition)
        if not len(piece.ids):
            return
        held_after = self._budget.kept + self._budget.buffered + piece.nbytes
        for parts_done, part in enumerate(piece.split(self._setting.window())):
            # A part of a piece is a view, which would keep the whole piece in memory.
            kept = part.copy() if copy or part is not piece else part
            target.append(key, kept)
            self._filled.add(target.number)
            try:
                self._make_room(target, held_after)
            except BaseException:
                taken_back = target.retract(key, kept)
                if parts_done > 0 or not taken_back:
                    target.broken = True
                raise

    def _scan(self, partition: int) -> Iterator[tuple[int, Piece]]:
        pieces = self._as_reader(partition, Partition.scan)
        return ((key, _with_plain_ids(piece)) for key, piece in pieces)

    def partitions(self) -> list[int]:
        return [number for number in sorted(self._filled) if self._partitions[number].count]

    def _count(self, partition: int) -> int:
        return self._partitions[partition].count if partition in self._filled else 0

    def _compact(self, partition: int | None) -> None:
        numbers = self.partitions() if partition is None else [partition]
        for number in numbers:
            self._intact(number).compact()

    def size(self, partition: int) -> int:
        """Return about how many bytes a partition's messages and ids take."""
        return self._partitions[partition].nbytes if partition in self._filled else 0

    def _clear_all(self, partition: int) -> None:
        target = self._partition(partition)
        with target.lock:
            self._filled.discard(target.number)
            target.clear()

    def _clear_ids(self, partition: int, wanted: np.ndarray) -> None:
        self._intact(partition).remove(wanted)

    def _restored(self, partition: int, count: int | None) -> None:
        target = self._partition(partition)
        target.broken = count is None
        if count is not None:
            target.count = count

    def make_way(self) -> None:
        """Spill until the buffers are within a budget that has shrunk."""
        budget = self._budget
        if not self._spill.on_disk or budget.buffered <= budget.message_limit:
            return
        for partition in self._idle():
            if budget.buffered > budget.message_limit:
                partition.flush()

    def close(self) -> None:
        self.closed = True
        partitions = self._partitions
        self._partitions = {}
        self._filled = set()
        self._budget.buffer(-sum(partition.held for partition in partitions.values()))
        self._spill.close()

    def _partition(self, number: int) -> Partition:
        """Return a partition, which is made if it is new."""
        found = self._partitions.get(number)
        if found:
            return found
        self._check_open()
        return self._partitions.setdefault(number, Partition(number, self._setting))

    def _intact(self, number: int) -> Partition:
        """Return a partition, or raise if a failed write has left it incomplete."""
        partition = self._partition(number)
        if partition.broken:
            raise StorageError(f"partition {number} is incomplete, because a write to it failed: clear it")
        return partition

    def _batches(self, partition: int, ids: Ids, whole: bool) -> Iterator[Batch]:
        def begin(source: Partition) -> Iterator[Batch]:
            joins = whole and source.nbytes > self._setting.window()  # a smaller partition is one batch
            large = ids is EVERY_ID and source.nbytes > self._budget.options.pool // 2
            if joins and large and self._spill.on_disk and not self.combiner:
                source.flush()  # it may all be one vertex's, which must not be in memory twice
            return self._finished(source.number, source.fragments(ids), joins)

        return self._as_reader(partition, begin)

    def _as_reader(self, number: int, read: Callable[[Partition], Iterator[T]]) -> Iterator[T]:
        """Return `read(partition)`, which counts as a reader from now until it ends or is dropped."""

        def counted(partition: Partition) -> Iterator[Any]:
            with partition.lock:
                items = read(partition)
                readers = partition.readers
                readers.append(None)
            try:
                yield None
                self._check_open()
                yield from items
            finally:
                readers.pop()
                if not self.closed:
                    partition.free_unread()

        reading = counted(self._intact(number))
        next(reading)  # up to its first `yield`, so that the read begins now
        return reading

    def _make_room(self, added_to: Partition, held_after: int) -> None:
        """Flush the fullest partitions until the buffers are within the budget.

        `held_after` is the bytes that the memory backend will hold when the whole of this add is in.
        """
        budget = self._budget
        while budget.buffered > budget.message_limit:
            if 2 * added_to.buffered >= budget.buffered:  # no other can be fuller
                added_to.flush()
                continue
            # One that another thread is flushing is left to it.
            idle = self._idle()
            fullest = max(idle, key=operator.attrgetter("buffered"), default=added_to)
            if fullest is not added_to and fullest.lock.acquire(blocking=False):
                try:
                    fullest.flush()
                finally:
                    fullest.lock.release()
            else:
                added_to.flush()
                if not idle or fullest is not added_to:
                    break
        BUFFER_POOL.trim()
        if self._spill.on_disk:
            budget.check_records()
        else:
            budget.check_room(held_after)

    def _idle(self) -> list[Partition]:
        """Return the partitions with buffers and no readers. A flush during a read frees nothing."""
        found = map(self._partitions.get, list(self._filled))
        return [
            partition for partition in found if partition and partition.buffered and not partition.readers
        ]
