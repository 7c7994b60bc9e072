"""MessageStore: messages by partition, vertex id and ordering key. Here are the calls that users make."""

from __future__ import annotations

import itertools
import os
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, closing
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar

from kvgraph.arrays.items import Batch, Piece
from kvgraph.errors import CorruptionError, InputError
from kvgraph.options import whole_number
from kvgraph.storage.archive import Archive, write_archive
from kvgraph.storage.pool import Traffic
from kvgraph.stores import saving
from kvgraph.stores.arguments import (
    checked_integer,
    checked_key,
    checked_keys,
    checked_partition,
    checked_partitions,
)
from kvgraph.stores.copying import copy_store
from kvgraph.stores.drafts import Draft
from kvgraph.stores.fences import GREATEST_KEY, LEAST_KEY, prefix_of
from kvgraph.stores.ids import EVERY_ID, IdType, asked_ids
from kvgraph.stores.levels import ALL, StoreSetting
from kvgraph.stores.reading import StackReader, joined_spans
from kvgraph.stores.rows import Added
from kvgraph.stores.runs import LargeVertexError
from kvgraph.stores.sessions import DurableWriter, Session, Writer

T = TypeVar("T")


class Origin(NamedTuple):
    """How a store was opened."""

    path: Path | None
    #: The backend as it was given or as its folder names it, and RocksDB's compression.
    backend: Any
    compression: str | None
    #: Opens a read-only store again. It can be pickled.
    reopen: Callable[[], MessageStore] | None


class MessageStore:
    """Messages for the vertices of numbered partitions. Any number of threads may add and read.

    A vertex's messages come back by ordering key, and within a key as they were added. A read sees what was
    there when it began, whatever is changed meanwhile. `open_store` makes one.
    """

    def __init__(self, setting: StoreSetting, id_type: IdType, session: Session, origin: Origin) -> None:
        self.kind = setting.messages.kind
        self.path = origin.path
        self.readonly = not isinstance(session, Writer)
        self.closed = False
        self._setting = setting
        self._id_type = id_type
        self._session = session
        self._origin = origin
        if isinstance(session, DurableWriter):
            weakref.finalize(self, session.warn_of_losses)

    @property
    def stats(self) -> Traffic:
        """Bytes spilled and read, and the time that took."""
        return self._setting.space.budget.traffic

    def add(self, partition: int, vertex_ids: Any, messages: Any, key: Any = 0, *, copy: bool = True) -> None:
        """Add a message for each id, with one ordering key or with a key for each.

        With `copy=False` the store may keep the arrays, and the caller must not change them again.
        """
        writer = self._writer()
        partition = checked_partition(partition)
        ids = self._id_type.column(vertex_ids)
        column = self.kind.column(messages, exact=True)
        if len(ids) != len(column):
            raise InputError(f"got {len(ids)} vertex ids and {len(column)} messages")
        added = Added(ids, checked_keys(key, len(ids)), column)
        with writer.turn:
            writer.wait_to_write()
            if len(ids):
                writer.draft().add(partition, added, copy)

    def add_table(self, partition: int, data: Any, id: str = "id", key: str | None = None) -> None:
        """Add the rows of anything that offers Arrow, all or none. The other columns make the message."""
        from kvgraph.stores.streams import table_pieces  # a store needs PyArrow only for Arrow

        partition = checked_partition(partition)
        with self._writer().transaction(commits=False):
            for ids, messages, keys in table_pieces(self.kind, data, id, key):
                self.add(partition, ids, messages, 0 if keys is None else keys)

    def get(
        self,
        partition: int,
        vertex: Any,
        *,
        after: int | None = None,
        last: int | None = None,
        with_keys: bool = False,
    ) -> Any:
        """Return a vertex's messages, as `read` gives them. They are empty if it has none.

        `after` leaves out those with keys up to it, and `last` all but that many of the newest. With
        `with_keys` it returns an array of their keys, and then the messages.
        """
        draft = self._draft()
        partition = checked_partition(partition)
        vertex = self._id_type.one(vertex)
        least = LEAST_KEY if after is None else checked_key(after, "after") + 1
        most = ALL if last is None else _checked_last(last)
        folding = self._setting.folding
        if folding and (with_keys or last is not None):
            raise InputError(
                "a combiner folds an id's messages into one, so last= and with_keys= do not apply"
            )
        codec = self._setting.messages
        stack = draft.stack(partition)
        try:
            spans = stack.spans(draft.commit, vertex, prefix_of(vertex), least, GREATEST_KEY, most)
        except LargeVertexError:
            keys = messages = None
        else:
            if len(spans) <= 1 and not (with_keys or folding):
                return codec.messages_in(spans)
            keys, messages = joined_spans(codec, spans, most, with_keys)
            if folding:
                messages = folding.vertex(messages)
        if messages is None:
            keys, messages = self._reader(partition, draft).streamed(vertex, least, most, with_keys)
        return (keys, messages) if with_keys else messages

    def get_many(self, partition: int, vertex_ids: Any) -> Batch:
        """Return a batch with a group for each id, in the order asked. An id may be absent or repeated."""
        return self._reader(partition).gathered(asked_ids(self._id_type, vertex_ids))

    def read(self, partition: int, start: Any = None, stop: Any = None) -> Iterator[tuple[Any, Any]]:
        """Yield each vertex id, ascending, with its messages: an array, or a list if they vary in length.

        `start` is the least id to read, and `stop` the first to leave out.
        """

        def vertices(batches: Iterator[Batch]) -> Iterator[tuple[Any, Any]]:
            for ids, offsets, messages in batches:
                items = list(messages) if self.kind.varying else messages
                for vertex, (first, end) in zip(
                    ids.tolist(), itertools.pairwise(offsets.tolist()), strict=True
                ):
                    yield vertex, items[first:end]

        reader = self._reader(partition)
        return self._guarded(
            vertices(reader.batches(reader.rows(self._id_type.range(start, stop)), whole=True))
        )

    def read_batches(
        self, partition: int, start: Any = None, stop: Any = None, *, whole: bool = True
    ) -> Iterator[Batch]:
        """Yield the same as `read`, many vertices at a time.

        With `whole=False`, a vertex's messages may go on in the next batch, and so need not fit in memory.
        """
        reader = self._reader(partition)
        return self._guarded(reader.batches(reader.rows(self._id_type.range(start, stop)), whole))

    def to_arrow(
        self, partition: int, start: Any = None, stop: Any = None, *, with_keys: bool = False
    ) -> Any:
        """Return an Arrow reader with a row for each message, in the order of `read`."""
        from kvgraph.stores.streams import arrow_stream

        reader = self._reader(partition)
        ids = self._id_type.range(start, stop)
        if with_keys and self._setting.folding:
            raise InputError("a combiner folds an id's messages into one, so with_keys= does not apply")

        def batches() -> Iterator[tuple[Batch, Any]]:
            if with_keys:
                return self._guarded((reader.batch(rows), rows.key_array()) for rows in reader.rows(ids))
            return self._guarded((batch, None) for batch in reader.batches(reader.rows(ids), whole=False))

        return arrow_stream(self.kind, self._id_type.name, batches, with_keys)

    def scan(self, partition: int) -> Iterator[Piece]:
        """Yield the messages with an id for each. Under a combiner, some of them may be combined already."""
        reader = self._reader(partition)
        return self._guarded(reader.piece(rows) for rows in reader.rows(EVERY_ID))

    def partitions(self) -> list[int]:
        """Return the partitions that hold messages, ascending."""
        return [] if self.closed else self._draft().partitions()

    def count(self, partition: int, vertex: Any = None) -> int:
        """Return how many messages were added to a partition or to one of its ids, less those cleared."""
        partition = checked_partition(partition)
        if vertex is None:
            return 0 if self.closed else self._draft().count(partition)
        draft = self._draft()
        vertex = self._id_type.one(vertex)
        try:
            spans = draft.stack(partition).spans(
                draft.commit, vertex, prefix_of(vertex), LEAST_KEY, GREATEST_KEY, ALL
            )
        except LargeVertexError:
            return self._reader(partition, draft).count(vertex)
        return sum(stop - start for _, start, stop in spans)

    def clear(self, partition: int, vertex_ids: Any = None, *, through: int | None = None) -> None:
        """Remove the messages of a partition or of some ids: all, or those with keys up to `through`."""
        writer = self._writer()
        partition = checked_partition(partition)
        ids = None if vertex_ids is None else asked_ids(self._id_type, vertex_ids)
        greatest = GREATEST_KEY if through is None else checked_key(through, "through")
        with writer.turn:
            writer.wait_to_write()
            if ids is None or len(ids):
                writer.draft().clear(partition, ids, greatest)
        self._setting.space.sweep()

    def transaction(self) -> AbstractContextManager[None]:
        """Return a block whose changes are committed as one, or undone if it raises.

        Other threads do not see them before, and wait for the block to end if they want to write.
        """
        return self._writer().transaction(commits=True)

    def commit(self) -> None:
        """Make every change since the last commit last, all or none. Only a store with a path can."""
        self._writer().commit()

    def rollback(self) -> None:
        """Drop what is uncommitted. Inside a transaction, drop what that has changed so far."""
        self._writer().rollback()

    def refresh(self) -> None:
        """Move a read-only store on to the newest commit. Any other store is there already."""
        self._check_open()
        self._session.refresh()

    def compact(self, partition: int | None = None) -> None:
        """Merge the runs of a partition, or of each, and free the space of what was cleared."""
        self._writer().compact(None if partition is None else checked_partition(partition))

    def verify(self) -> None:
        """Read every block, and raise `CorruptionError` if any is missing or damaged."""
        if isinstance(self._session, DurableWriter):
            with self._session.turn:
                self._draft().commit.connection.verify()
        elif self.path:
            self._draft().commit.connection.verify()
        draft = self._draft()
        for partition in draft.partitions():
            for run in draft.stack(partition).runs:
                if run.count_messages(draft.commit) != run.facts.messages:
                    raise CorruptionError(f"partition {partition} of the store {self.path} has lost messages")

    def describe(self) -> dict[str, Any]:
        """Return the counts of the last commit. It reads no blocks."""
        commit = self._draft().commit
        if commit is None:
            raise InputError("only a store that was opened with path= has a commit to describe")
        return commit.describe()

    def copy_to(
        self, path: str | os.PathLike[str], backend: Any = None, *, compression: str | None = None
    ) -> None:
        """Write a compact copy of what a read would see now to a new folder, on any backend."""
        if backend is None:
            backend = self._origin.backend
            compression = compression or self._origin.compression
        copy_store(self._draft().copy(), self._setting, self._id_type, Path(path), backend, compression)

    def save(self, path: str | os.PathLike[str], partitions: Iterable[int] | None = None) -> None:
        """Write all partitions, or the given ones, to a file that any backend can restore."""
        draft = self._draft().copy()
        numbers = draft.partitions() if partitions is None else checked_partitions(partitions)
        with write_archive(path, saving.KIND, saving.FORMAT_VERSION) as archive:
            saving.save(archive, draft, numbers, self._setting, self._id_type)

    def restore(self, path: str | os.PathLike[str], partitions: Iterable[int] | None = None) -> None:
        """Replace the file's partitions, or the given ones, with what was saved. Damage changes nothing."""
        writer = self._writer()
        archive = Archive(path, saving.KIND, saving.FORMAT_VERSION)
        with closing(archive), writer.transaction(commits=False):
            numbers = None if partitions is None else checked_partitions(partitions)
            saving.restore(archive, writer.draft(), numbers, self._setting, self._id_type)
        self._setting.space.sweep()

    def close(self) -> None:
        """Free the store's memory and scratch space. A store with a path commits first."""
        self._close(commit=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: object = None, *_: object) -> None:
        """Leaving by an exception keeps the last commit."""
        self._close(commit=error is None)

    def __reduce__(self) -> tuple[Any, ...]:
        if self._origin.reopen is None:
            raise InputError("only a store that was opened with path= and readonly=True can be pickled")
        return self._origin.reopen, ()

    def _close(self, commit: bool) -> None:
        if self.closed:
            return
        try:
            self._session.close(commit)
        finally:
            if self._session.is_closed:
                self.closed = True
                self._setting.space.spill.close()

    def _check_open(self) -> None:
        if self.closed:
            raise InputError("the store is closed")

    def _draft(self) -> Draft:
        if self.closed:
            raise InputError("the store is closed")
        return self._session.draft()

    def _writer(self) -> Writer:
        self._check_open()
        if not isinstance(self._session, Writer):
            raise InputError(f"the store {self.path} was opened with readonly=True")
        return self._session

    def _reader(self, partition: int, draft: Draft | None = None) -> StackReader:
        draft = draft or self._draft()
        partition = checked_partition(partition)
        return StackReader(
            self._setting, self._id_type, partition, draft.mergeable_stack(partition), draft.commit
        )

    def _guarded(self, items: Iterator[T]) -> Iterator[T]:
        """Yield from a read, but fail once the store is closed. At its end, free the runs that it kept.

        A read that is dropped leaves that to the next change: it may be collected under a backend's lock.
        """
        self._check_open()
        for item in items:
            yield item
            self._check_open()
        del items
        self._setting.space.sweep()


def _checked_last(last: Any) -> int:
    return (
        last
        if type(last) is int and last >= 0
        else whole_number(checked_integer(last, "last"), "last", least=0)
    )
