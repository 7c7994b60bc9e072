"""ShuffleStore: the engine's messages, in memory up to a budget and in a backend past it."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, Self, TypeVar

import numpy as np

from kvgraph.arrays.combiners import Combiner
from kvgraph.arrays.items import Batch, ItemType, Piece, converted
from kvgraph.arrays.repeats import Repeats
from kvgraph.errors import InputError, StorageError
from kvgraph.storage.archive import Archive, ArchiveWriter
from kvgraph.storage.budget import Budget
from kvgraph.storage.pool import Traffic
from kvgraph.storage.process import BUFFER_POOL
from kvgraph.storage.spill import Spill
from kvgraph.stores.merging import combined, whole_vertices
from kvgraph.stores.shuffle.partition import Partition, Setting
from kvgraph.stores.shuffle.runs import ID_TYPES

T = TypeVar("T")


class ShuffleStore:
    """Messages for the integer ids of numbered partitions. Any number of threads may add and read.

    An id's messages come back by ordering key, and within a key as they were added. A read sees what was
    there when it began, even if the partition is cleared meanwhile. At the budget's limit the fullest
    partition is spilled as sorted runs. Nothing outlasts `close`.
    """

    def __init__(
        self,
        budget: Budget,
        kind: ItemType,
        combiner: Combiner | None = None,
        combines_early: Callable[[int], bool] = lambda partition: True,
    ) -> None:
        """`combines_early(partition)` says whether its messages may be combined before they are read."""
        self.kind = kind
        self.combiner = combiner
        #: How an error names a vertex, given its partition and id.
        self.name_vertex: Callable[[int, int], str] = "vertex {1} in partition {0}".format
        self.closed = False
        self._budget = budget
        self._spill = Spill(budget, budget.traffic)
        self._setting = Setting(kind, combiner, budget, self._spill, combines_early)
        self._partitions: dict[int, Partition] = {}
        #: The partitions that have been added to since they were last cleared.
        self._filled: set[int] = set()
        budget.register(self)

    @property
    def stats(self) -> Traffic:
        """Bytes spilled and read, and the time that took."""
        return self._budget.traffic

    def add(self, partition: int, vertex_ids: Any, messages: Any, key: int = 0, *, copy: bool = True) -> None:
        """Add a message for each id. Ids are any int64s in any order, or a `range`.

        With `copy=False` the store may keep the arrays, and the caller must not change them again.
        """
        key = operator.index(key)
        piece = Piece(_storable_ids(vertex_ids), self.kind.column(messages, exact=True))
        if len(piece.ids) != len(piece.messages):
            raise InputError(f"got {len(piece.ids)} vertex ids and {len(piece.messages)} messages")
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

    def read_batches(self, partition: int, *, whole: bool = True) -> Iterator[Batch]:
        """Yield a partition's ids, ascending, with their messages. The batches are the caller's to keep.

        With `whole=False`, an id's messages may go on in the next batch, and so need not fit in memory.
        """

        def begin(source: Partition) -> Iterator[Batch]:
            name = partial(self.name_vertex, source.number)
            if self.combiner:
                return combined(source.fragments(), self.combiner, name)
            is_one_batch = source.nbytes <= self._setting.window()
            if is_one_batch or not whole:
                return source.fragments()
            if self._spill.on_disk and source.nbytes > self._budget.options.pool // 2:
                source.flush()  # it may all be one vertex's, which must not be in memory twice
            return whole_vertices(source.fragments(), self._budget, name)

        return self._as_reader(partition, begin)

    def scan(self, partition: int) -> Iterator[Piece]:
        """Yield the messages without merging them: each vertex's are in order, but the ids are not.

        This is the cheapest read. The pieces are the store's own and must not be changed. Under a
        combiner, some of them may be combined already.
        """
        return (piece for _, piece in self.scan_with_keys(partition))

    def scan_with_keys(self, partition: int) -> Iterator[tuple[int, Piece]]:
        """`scan`, with each piece's ordering key: all it takes to copy a partition to another store."""
        pieces = self._as_reader(partition, Partition.scan)
        return ((key, _with_plain_ids(piece)) for key, piece in pieces)

    def partitions(self) -> list[int]:
        """Return the partitions that hold messages, ascending."""
        return [number for number in sorted(self._filled) if self._partitions[number].count]

    def count(self, partition: int) -> int:
        """Return how many messages were added to a partition since it was last cleared."""
        return self._partitions[partition].count if partition in self._filled else 0

    def clear(self, partition: int) -> None:
        """Remove a partition's messages. Reads under way still see them."""
        target = self._partition(partition)
        with target.lock:
            self._filled.discard(target.number)
            target.clear()

    def save_into(self, archive: ArchiveWriter) -> dict[str, Any]:
        """Stream all partitions into an archive, and return what its directory must keep."""
        self._check_open()
        saved = {}
        for number in self.partitions():
            blocks = [
                [key, archive.put([piece.id_array(), *self.kind.flatten(piece.messages)])]
                for key, piece in self.scan_with_keys(number)
            ]
            saved[number] = {"count": self.count(number), "blocks": blocks}
        return {"message": str(self.kind), "combined": self._early_combiner(), "partitions": saved}

    def restore_from(
        self,
        archive: Archive,
        saved: dict[str, Any],
        partitions: Iterable[int] | None = None,
        check_first: bool = True,
    ) -> None:
        """The reverse of `save_into`. `check_first` reads every block before anything is replaced."""
        if saved["message"] != str(self.kind):
            raise InputError(f"{archive.path} holds messages of type {saved['message']}, not {self.kind}")
        if saved["combined"] not in (None, self._early_combiner()):
            raise InputError(
                f'{archive.path} holds combined messages: it needs combiner="{saved["combined"]}"'
            )
        wanted = saved["partitions"] if partitions is None else partitions
        chosen = {number: saved["partitions"].get(number, {"count": 0, "blocks": []}) for number in wanted}
        if check_first:
            for partition in chosen.values():
                for _, entry in partition["blocks"]:
                    archive.get(entry)
        for number, partition in chosen.items():
            self.clear(number)
            target = self._partition(number)
            try:
                for key, entry in partition["blocks"]:
                    ids, *arrays = archive.get(entry)
                    self.add(number, ids, self.kind.unflatten(arrays), key, copy=False)
            except BaseException:
                target.broken = True
                raise
            target.count = partition["count"]  # a message that was combined early stands for several

    def make_way(self) -> None:
        """Spill until the buffers are within a budget that has shrunk."""
        budget = self._budget
        if not self._spill.on_disk or budget.buffered <= budget.message_limit:
            return
        for partition in self._idle():
            if budget.buffered > budget.message_limit:
                partition.flush()

    def close(self) -> None:
        """Free the store's memory and scratch space."""
        self.closed = True
        partitions = self._partitions
        self._partitions = {}
        self._filled = set()
        self._budget.buffer(-sum(partition.held for partition in partitions.values()))
        self._spill.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _partition(self, number: int) -> Partition:
        """Return a partition, which is made if it is new."""
        found = self._partitions.get(number)
        if found:
            return found
        self._check_open()
        number = operator.index(number)
        return self._partitions.setdefault(number, Partition(number, self._setting))

    def _intact(self, number: int) -> Partition:
        """Return a partition, or raise if a failed write has left it incomplete."""
        partition = self._partition(number)
        if partition.broken:
            raise StorageError(f"partition {number} is incomplete, because a write to it failed: clear it")
        return partition

    def _check_open(self) -> None:
        if self.closed:
            raise InputError("the store is closed")

    def _early_combiner(self) -> str | None:
        """Return the name of the combiner, if it is one that may have folded stored messages."""
        return self.combiner.spec if self.combiner and self.combiner.exact else None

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


def _storable_ids(ids: Any) -> Any:
    """Return ids as a `range` with steps of one, or as a contiguous array of one of the `ID_TYPES`."""
    if isinstance(ids, range) and ids.step == 1:
        return ids
    if type(ids) is np.ndarray and ids.dtype in ID_TYPES.values():
        return converted(ids, ids.dtype)
    # `job.sort` passes a user's keys as ids. Floats may have lost digits, even if they are whole.
    given = np.asarray(ids)
    if given.size and given.dtype.kind in "bf":
        raise InputError(f"ids and keys must be int64, not {given.dtype}")
    return converted(ids, np.dtype(np.int64), exact=True)


def _with_plain_ids(piece: Piece) -> Piece:
    """Return a piece whose ids are an array or a range, as callers of `scan` expect."""
    if isinstance(piece.ids, Repeats):
        return Piece(piece.id_array(), piece.messages)
    return piece
