"""MessageStore: messages by partition and vertex id, in memory up to a budget and in a backend past it."""

from __future__ import annotations

import operator
import os
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, Self, TypeVar, Unpack

import numpy as np

from kvgraph.arrays.combiners import Combiner
from kvgraph.arrays.items import Batch, ItemType, Piece, converted
from kvgraph.arrays.repeats import Repeats
from kvgraph.errors import InputError, StorageError
from kvgraph.options import Options, RunOptions, whole_number
from kvgraph.storage.archive import Archive, ArchiveWriter, write_archive
from kvgraph.storage.budget import Budget
from kvgraph.storage.pool import Traffic
from kvgraph.storage.process import BUFFER_POOL
from kvgraph.storage.spill import Spill
from kvgraph.stores.merging import combined, whole_vertices
from kvgraph.stores.partition import MAX_PARTITIONS, Partition, Setting
from kvgraph.stores.runs import ID_TYPES

FORMAT_VERSION = 1

T = TypeVar("T")


def open_store(
    backend: Any = None, *, message: Any = "float64", combiner: Any = None, **options: Unpack[RunOptions]
) -> MessageStore:
    """Open an empty store on "file" (the default), "memory", "lmdb", "rocksdb" or a `Backend` class.

    >>> with open_store("lmdb", message="int64", combiner="sum", memory="64MB") as store:
    ...     store.add(0, [7, -2, 7], [1, 2, 3])
    ...     [(vertex, messages.tolist()) for vertex, messages in store.read(0)]
    [(-2, [2]), (7, [4])]
    """
    kind = ItemType.parse(message)
    budget = Budget(Options().updated(**options).updated(store=backend))
    return MessageStore(budget, kind, None if combiner is None else Combiner(combiner, kind))


class MessageStore:
    """Messages for the vertices of numbered partitions. Any number of threads may add and read.

    A vertex's messages come back by ordering key, and within a key as they were added. A read sees
    what was there when it began, even if the partition is cleared meanwhile. What it yields is the
    caller's to keep, except from `scan`.
    """

    def __init__(self, budget: Budget, kind: ItemType, combiner: Combiner | None = None) -> None:
        self.kind, self.combiner = kind, combiner
        #: How an error names a vertex, given its partition and id.
        self.name_vertex: Callable[[int, int], str] = "vertex {1} in partition {0}".format
        self._budget = budget
        self._spill = Spill(budget, budget.traffic)
        self._setting = Setting(kind, combiner, budget, self._spill)
        self._partitions: dict[int, Partition] = {}
        self._filled: set[int] = set()
        #: Partitions that were cleared during a read, and keep their messages until it ends.
        self._retired: set[Partition] = set()
        self.closed = False
        budget.register(self)

    @property
    def stats(self) -> Traffic:
        """Bytes spilled and read, and the time that took."""
        return self._budget.traffic

    def add(self, partition: int, vertex_ids: Any, messages: Any, key: int = 0, *, copy: bool = True) -> None:
        """Add a message for each id. Ids are any int64s in any order, or a `range`.

        With `copy=False` the store may keep the arrays, and the caller must not change them again.
        """
        piece = Piece(_checked_ids(vertex_ids), self.kind.column(messages))
        if len(piece.ids) != len(piece.messages):
            raise InputError(f"got {len(piece.ids)} vertex ids and {len(piece.messages)} messages")
        target, key = self._partition(partition), operator.index(key)
        if not len(piece.ids):
            return
        self._filled.add(target.number)
        for done, part in enumerate(piece.split(self._setting.window())):
            kept = part.copy() if copy or part is not piece else part
            target.append(key, kept)
            try:
                self._make_room(target)
            except BaseException:
                target.broken |= not target.retract(key, kept) or done > 0
                raise

    def read(self, partition: int) -> Iterator[tuple[int, Any]]:
        """Yield each vertex id, ascending, with its messages: an array, or a list if they vary in length."""

        def vertices(source: Partition) -> Iterator[tuple[int, Any]]:
            for ids, offsets, messages in self._batches(source, whole=True):
                bounds = offsets.tolist()
                for vertex, start, stop in zip(ids.tolist(), bounds, bounds[1:], strict=False):
                    yield vertex, list(messages[start:stop]) if self.kind.varying else messages[start:stop]

        return self._reading(partition, vertices)

    def read_batches(self, partition: int, *, whole: bool = True) -> Iterator[Batch]:
        """Yield the same as `read`, many vertices at a time.

        With `whole=False`, a vertex's messages may go on in the next batch, and so need not fit in memory.
        """
        return self._reading(partition, partial(self._batches, whole=whole))

    def scan(self, partition: int) -> Iterator[Piece]:
        """Yield the messages without merging them: each vertex's are in order, but the ids are not.

        This is the cheapest read. The pieces are the store's own and must not be changed. Under a
        combiner, some of them may be combined already.
        """
        return (piece for _, piece in self.scan_with_keys(partition))

    def scan_with_keys(self, partition: int) -> Iterator[tuple[int, Piece]]:
        """`scan`, with each piece's ordering key: all it takes to copy a partition to another store."""

        def pieces(source: Partition) -> Iterator[tuple[int, Piece]]:
            for key, piece in source.scan():
                yield (
                    key,
                    Piece(piece.id_array(), piece.messages) if isinstance(piece.ids, Repeats) else piece,
                )

        return self._reading(partition, pieces)

    def partitions(self) -> list[int]:
        """The partitions that hold messages, ascending."""
        return [number for number in sorted(self._filled) if self._partitions[number].count]

    def count(self, partition: int) -> int:
        """How many messages were added to a partition."""
        return self._partitions[partition].count if partition in self._filled else 0

    def clear(self, partition: int) -> None:
        """Remove a partition's messages. Their space is freed now, or when the reads under way end."""
        target = self._partition(partition)
        with target.lock:
            if target.retired:  # another thread has just cleared it
                return
            self._filled.discard(target.number)
            if not target.readers:
                return target.clear()
            self._partitions[target.number] = target.successor()
            self._retired.add(target)
            target.retired = True
        self._free_if_unread(target)

    def save(self, path: str | os.PathLike[str], partitions: Iterable[int] | None = None) -> None:
        """Write all partitions, or the given ones, to a file that any backend can restore."""
        if self.closed:
            raise InputError("the store is closed")
        with write_archive(path, "store", FORMAT_VERSION) as archive:
            archive.directory.update(self.save_into(archive, partitions))

    def restore(self, path: str | os.PathLike[str], partitions: Iterable[int] | None = None) -> None:
        """Replace the file's partitions, or the given ones, with what was saved. Damage changes nothing."""
        archive = Archive(path, "store", FORMAT_VERSION)
        self.restore_from(archive, archive.directory, partitions)
        archive.close()

    def save_into(self, archive: ArchiveWriter, partitions: Iterable[int] | None = None) -> dict[str, Any]:
        """Stream partitions into an archive, and return what its directory must keep."""
        saved = {}
        for number in self.partitions() if partitions is None else map(operator.index, partitions):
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
        for partition in chosen.values() if check_first else ():
            for _, entry in partition["blocks"]:
                archive.get(entry)
        for number, partition in chosen.items():
            self.clear(number)
            try:
                for key, entry in partition["blocks"]:
                    ids, *arrays = archive.get(entry)
                    self.add(number, ids, self.kind.unflatten(arrays), key, copy=False)
            except BaseException:
                self._partition(number).broken = True
                raise
            self._partition(number).count = partition["count"]

    def make_way(self) -> None:
        """Spill until the buffers are within a budget that has shrunk."""
        for partition in self._idle() if self._budget.buffered > self._budget.message_limit else ():
            if self._spill.on_disk and self._budget.buffered > self._budget.message_limit:
                partition.flush()

    def close(self) -> None:
        """Forget all messages and remove the store's files."""
        self.closed = True
        held = (*self._partitions.values(), *self._retired)
        self._partitions, self._filled, self._retired = {}, set(), set()
        self._budget.buffer(-sum(partition.buffered for partition in held))
        self._spill.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _early_combiner(self) -> str | None:
        return self.combiner.spec if self.combiner and self.combiner.exact else None

    def _partition(self, number: int) -> Partition:
        if found := self._partitions.get(number):
            return found
        if self.closed:
            raise InputError("the store is closed")
        if (number := whole_number(number, "a partition", least=0)) >= MAX_PARTITIONS:
            raise InputError(f"partitions are numbered below 2^62, not {number}")
        return self._partitions.setdefault(number, Partition(number, self._setting))

    def _batches(self, source: Partition, whole: bool) -> Iterator[Batch]:
        name = partial(self.name_vertex, source.number)
        if self.combiner:
            yield from combined(source.fragments(), self.combiner, name)
        elif not whole:
            yield from source.fragments()
        elif source.nbytes <= self._setting.window():
            yield from source.at_once()
        else:
            if self._spill.on_disk and source.nbytes > self._budget.options.pool // 2:
                source.flush()  # it may all be one vertex's, which must not be in memory twice
            yield from whole_vertices(source.fragments(), self._budget, name)

    def _reading(self, number: int, read: Callable[[Partition], Iterator[T]]) -> Iterator[T]:
        """Return `read(partition)`, which counts as a reader from now until it ends or is dropped."""

        def counted() -> Iterator[Any]:
            partition = self._add_reader(number)
            try:
                yield None
                if self.closed:
                    raise InputError("the store is closed")
                yield from read(partition)
            finally:
                partition.readers.remove(None)
                self._free_if_unread(partition)

        next(items := counted())  # a generator would not begin until its first item is asked for
        return items

    def _add_reader(self, number: int) -> Partition:
        while True:
            partition = self._partition(number)
            with partition.lock:
                if partition.retired:
                    continue
                if partition.broken:
                    raise StorageError(
                        f"partition {number} is incomplete, because a write to it failed: clear it"
                    )
                partition.readers.append(None)
                return partition

    def _free_if_unread(self, partition: Partition) -> None:
        if partition in self._retired and not partition.readers:
            self._retired.discard(partition)
            partition.clear()

    def _make_room(self, added_to: Partition) -> None:
        """Flush the fullest partitions until the buffers are within the budget."""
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
            budget.check_room()

    def _idle(self) -> list[Partition]:
        """The partitions that a flush would free memory of, which one that is being read does not."""
        found = map(self._partitions.get, list(self._filled))
        return [
            partition for partition in found if partition and partition.buffered and not partition.readers
        ]


def _checked_ids(ids: Any) -> Any:
    if isinstance(ids, range) and ids.step == 1 and ids.start >= -(1 << 63) and ids.stop < 1 << 63:
        return ids
    dtype: np.dtype[Any] = ids.dtype if isinstance(ids, np.ndarray) else ID_TYPES[8]
    try:
        if dtype.kind == "f" and len(ids):
            raise InputError("they are floats")
        return converted(ids, dtype if dtype == ID_TYPES.get(dtype.itemsize, ID_TYPES[8]) else ID_TYPES[8])
    except InputError as error:
        raise InputError(f"vertex ids must be a flat sequence of int64: {error}") from None
