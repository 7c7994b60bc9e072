"""MessageStore: messages by partition and vertex id. Here is what scratch and durable stores share."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from functools import partial
from typing import Any, Self

import numpy as np

from kvgraph.arrays.combiners import Combiner
from kvgraph.arrays.items import Batch, ItemType, Piece, concatenate
from kvgraph.errors import InputError
from kvgraph.storage.archive import Archive, ArchiveWriter, write_archive
from kvgraph.storage.budget import Budget
from kvgraph.storage.pool import Traffic
from kvgraph.stores.arguments import (
    checked_id_array,
    checked_int64,
    checked_partition,
    checked_partitions,
    checked_piece,
    checked_range,
)
from kvgraph.stores.merging import combined, whole_vertices
from kvgraph.stores.runs import Ids

FORMAT_VERSION = 1


class MessageStore(ABC):
    """Messages for the vertices of numbered partitions. Any number of threads may add and read.

    A vertex's messages come back by ordering key, and within a key as they were added. A read sees
    what was there when it began, even if the partition is cleared meanwhile. What it yields is the
    caller's to keep, except from `scan`.

    The public methods check their arguments. Subclasses define the private ones, which trust theirs.
    """

    def __init__(self, budget: Budget, kind: ItemType, combiner: Combiner | None) -> None:
        self.kind = kind
        self.combiner = combiner
        self._budget = budget
        #: How an error names a vertex, given its partition and id.
        self.name_vertex: Callable[[int, int], str] = "vertex {1} in partition {0}".format
        self.closed = False

    @property
    def stats(self) -> Traffic:
        """Bytes spilled and read, and the time that took."""
        return self._budget.traffic

    def add(self, partition: int, vertex_ids: Any, messages: Any, key: int = 0, *, copy: bool = True) -> None:
        """Add a message for each id. Ids are any int64s in any order, or a `range`.

        With `copy=False` the store may keep the arrays, and the caller must not change them again.
        """
        partition = self._open_partition(partition)
        key = checked_int64(key, "an ordering key")
        self._add(partition, checked_piece(self.kind, vertex_ids, messages), key, copy)

    def get(self, partition: int, vertex: int) -> Any:
        """Return a vertex's messages, as `read` gives them. They are empty if it has none."""
        return self._get(self._open_partition(partition), checked_int64(vertex, "a vertex id"))

    def get_many(self, partition: int, vertex_ids: Any) -> Batch:
        """Return a batch with a group for each id, in the order asked. An id may be absent or repeated."""
        partition = self._open_partition(partition)
        asked = checked_id_array(vertex_ids)
        wanted, places = np.unique(asked, return_inverse=True)
        batch = self._gathered(partition, wanted)
        if np.array_equal(asked, wanted):
            return batch
        # Copy each vertex's messages to every place at which it was asked for.
        starts = batch.offsets[places]
        counts = batch.offsets[places + 1] - starts
        offsets = np.concatenate([[0], counts.cumsum()])
        rows = np.repeat(starts - offsets[:-1], counts) + np.arange(offsets[-1])
        return Batch(asked, offsets, batch.messages[rows])

    def _gathered(self, partition: int, wanted: np.ndarray) -> Batch:
        """Return one batch with a group, which may be empty, for each of some ascending ids."""
        found = []
        counts = np.zeros(len(wanted) + 1, np.int64)  # the first stays 0, so that their sums are offsets
        for ids, offsets, messages in self._batches(partition, wanted, whole=False):
            counts[wanted.searchsorted(ids) + 1] += np.diff(offsets)
            found.append(messages)
        return Batch(wanted, counts.cumsum(), concatenate(found or [self.kind.zeros(0)]))

    def read(
        self, partition: int, start: int | None = None, stop: int | None = None
    ) -> Iterator[tuple[int, Any]]:
        """Yield each vertex id, ascending, with its messages: an array, or a list if they vary in length.

        `start` is the least id to read, and `stop` the first to leave out.
        """

        def vertices(batches: Iterator[Batch]) -> Iterator[tuple[int, Any]]:
            for ids, offsets, messages in batches:
                bounds = offsets.tolist()
                for vertex, first, end in zip(ids.tolist(), bounds, bounds[1:], strict=False):
                    yield vertex, list(messages[first:end]) if self.kind.varying else messages[first:end]

        return vertices(self.read_batches(partition, start, stop))

    def read_batches(
        self, partition: int, start: int | None = None, stop: int | None = None, *, whole: bool = True
    ) -> Iterator[Batch]:
        """Yield the same as `read`, many vertices at a time.

        With `whole=False`, a vertex's messages may go on in the next batch, and so need not fit in memory.
        """
        return self._batches(self._open_partition(partition), checked_range(start, stop), whole)

    def to_arrow(self, partition: int, start: int | None = None, stop: int | None = None) -> Any:
        """Return an Arrow reader with a row of id and message for each message, in the order of `read`."""
        from kvgraph.stores.streams import arrow_stream  # a store needs PyArrow for nothing else

        return arrow_stream(self.kind, partial(self.read_batches, partition, start, stop, whole=False))

    def scan(self, partition: int) -> Iterator[Piece]:
        """Yield the messages without merging them: each vertex's are in order, but the ids are not.

        This is the cheapest read. The pieces are the store's own and must not be changed. Under a
        combiner, some of them may be combined already.
        """
        return (piece for _, piece in self.scan_with_keys(partition))

    def scan_with_keys(self, partition: int) -> Iterator[tuple[int, Piece]]:
        """`scan`, with each piece's ordering key: all it takes to copy a partition to another store."""
        return self._scan(self._open_partition(partition))

    @abstractmethod
    def partitions(self) -> list[int]:
        """The partitions that hold messages, ascending."""

    def count(self, partition: int) -> int:
        """How many messages were added to a partition, less those that were cleared."""
        return self._count(checked_partition(partition))

    def clear(self, partition: int, vertex_ids: Any = None) -> None:
        """Remove a partition's messages, or those of some vertices. Reads under way still see them."""
        partition = self._open_partition(partition)
        if vertex_ids is None:
            self._clear_all(partition)
        else:
            self._clear_ids(partition, np.unique(checked_id_array(vertex_ids)))

    def compact(self, partition: int | None = None) -> None:
        """Merge the runs of a partition, or of each, and free the space of what was cleared."""
        self._check_open()
        self._compact(None if partition is None else checked_partition(partition))

    def commit(self) -> None:
        """Make every change since the last commit last, all or none. Only a store with a path can."""
        raise InputError("only a store that was opened with path= can commit")

    def refresh(self) -> None:
        """Move a read-only store on to the newest commit. Any other store is there already."""
        self._check_open()

    def verify(self) -> None:
        """Read every block, and raise `CorruptionError` if any is missing or damaged."""
        self._check_open()
        for partition in self.partitions():
            for _ in self.scan(partition):
                pass

    def save(self, path: str | os.PathLike[str], partitions: Iterable[int] | None = None) -> None:
        """Write all partitions, or the given ones, to a file that any backend can restore."""
        self._check_open()
        with write_archive(path, "store", FORMAT_VERSION) as archive:
            archive.directory.update(self.save_into(archive, partitions))

    def restore(self, path: str | os.PathLike[str], partitions: Iterable[int] | None = None) -> None:
        """Replace the file's partitions, or the given ones, with what was saved. Damage changes nothing."""
        self._check_open()
        with closing(Archive(path, "store", FORMAT_VERSION)) as archive:
            self.restore_from(archive, archive.directory, partitions)

    def save_into(self, archive: ArchiveWriter, partitions: Iterable[int] | None = None) -> dict[str, Any]:
        """Stream partitions into an archive, and return what its directory must keep."""
        numbers = self.partitions() if partitions is None else checked_partitions(partitions)
        saved = {}
        for number in numbers:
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
        wanted = saved["partitions"] if partitions is None else checked_partitions(partitions)
        chosen = {number: saved["partitions"].get(number, {"count": 0, "blocks": []}) for number in wanted}
        if check_first:
            for partition in chosen.values():
                for _, entry in partition["blocks"]:
                    archive.get(entry)
        for number, partition in chosen.items():
            self.clear(number)
            try:
                for key, entry in partition["blocks"]:
                    ids, *arrays = archive.get(entry)
                    self.add(number, ids, self.kind.unflatten(arrays), key, copy=False)
            except BaseException:
                self._restored(number, None)
                raise
            self._restored(number, partition["count"])

    @abstractmethod
    def close(self) -> None:
        """Free the store's memory and scratch space. A store with a path commits first."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @abstractmethod
    def _add(self, partition: int, piece: Piece, key: int, copy: bool) -> None: ...

    def _get(self, partition: int, vertex: int) -> Any:
        found = [batch.messages for batch in self._batches(partition, np.array([vertex]), whole=True)]
        messages = concatenate(found) if found else self.kind.zeros(0)
        return list(messages) if self.kind.varying else messages

    @abstractmethod
    def _scan(self, partition: int) -> Iterator[tuple[int, Piece]]: ...

    @abstractmethod
    def _count(self, partition: int) -> int: ...

    @abstractmethod
    def _compact(self, partition: int | None) -> None: ...

    @abstractmethod
    def _batches(self, partition: int, ids: Ids, whole: bool) -> Iterator[Batch]:
        """`read_batches`, for any ids. The batches are of the partition as it is now."""

    @abstractmethod
    def _clear_all(self, partition: int) -> None: ...

    @abstractmethod
    def _clear_ids(self, partition: int, wanted: np.ndarray) -> None: ...

    @abstractmethod
    def _restored(self, partition: int, count: int | None) -> None:
        """Note how many messages a restored partition stands for, or None if restoring it failed."""

    def _finished(self, partition: int, fragments: Iterator[Batch], whole: bool) -> Iterator[Batch]:
        """Fold the messages if there is a combiner, or else join up the vertices if they must be whole."""
        name = partial(self.name_vertex, partition)
        if self.combiner:
            return combined(fragments, self.combiner, name)
        return whole_vertices(fragments, self._budget, name) if whole else fragments

    def _open_partition(self, number: int) -> int:
        """Return a partition's number as an int, if the store is open."""
        self._check_open()
        return checked_partition(number)

    def _check_open(self) -> None:
        if self.closed:
            raise InputError("the store is closed")

    def _early_combiner(self) -> str | None:
        """Return the name of the combiner, if it is one that may have folded stored messages."""
        return self.combiner.spec if self.combiner and self.combiner.exact else None
