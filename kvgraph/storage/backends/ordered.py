"""How runs lie in an ordered database. LMDB and RocksDB each supply a few reads and one atomic write."""

from __future__ import annotations

import itertools
import threading
import weakref
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, NoReturn

from kvgraph.errors import CorruptionError, InputError, KvgraphError
from kvgraph.options import MIB
from kvgraph.storage.backend import OrderedBackend, Snapshot
from kvgraph.storage.backends.keys import (
    LONGEST_KEY,
    OLD_KEY_SIZE,
    PREFIX_SIZE,
    end_of,
    run_key,
    run_of,
    run_prefix,
)

#: A whole database key and its value.
Entry = tuple[bytes, bytes | memoryview]
#: By whole database key: its new value, or None to delete it.
Changes = dict[bytes, bytes | memoryview | None]

#: A run of at least this size is streamed. A smaller one waits for the next commit.
_LARGE_RUN = MIB
#: About how much memory an entry takes beside its value.
_ENTRY_OVERHEAD = 256
#: The keys that are listed at a time.
_KEYS_AT_A_TIME = 256
#: The deletes that may wait. LMDB lists the pages that a transaction frees in one record, which each later
#: commit rewrites until it has used them up. With this number, the record fits in one page.
_MOST_DELETES = 400
#: Why a closed backend cannot be read.
_CLOSED = "the store is closed"


def size_of(entry: Entry) -> int:
    """Return about how much memory an entry takes."""
    return len(entry[1]) + _ENTRY_OVERHEAD


class EndedCursor:
    """Stands in for the cursor of a snapshot that has ended, so that reads need no test of their own."""

    def __init__(self, kind: type[KvgraphError], reason: str) -> None:
        self._kind = kind
        self._reason = reason

    def __getattr__(self, name: str) -> NoReturn:
        raise self._kind(self._reason)


class CursorSnapshot(Snapshot):
    """A commit that is read through one cursor. Threads take turns with it, under their backend's lock."""

    #: The database's key for the state.
    state_key: ClassVar[bytes]
    _cursor: Any

    def state(self) -> bytes | None:
        return self.get(self.state_key)

    def old_blocks(self, run: int) -> Iterator[bytes]:
        for key in self.keys_between(run_key(run) + b"\0", run_key(run + 1)):
            pointer = self.get(key) or b""
            yield self.get(pointer[:OLD_KEY_SIZE]) or b""

    def keys_between(self, start: bytes, stop: bytes) -> Iterator[bytes]:
        """Yield the keys from `start` to just below `stop`."""
        while True:
            keys = self._keys(start, stop, _KEYS_AT_A_TIME)
            yield from keys
            if len(keys) < _KEYS_AT_A_TIME:
                return
            if keys[-1] < start:
                raise CorruptionError("the store is damaged: its keys are out of order")
            start = keys[-1] + b"\0"

    def end(self, ended: EndedCursor) -> None:
        """Let go of the commit. The caller holds the backend's lock."""
        self._cursor = ended

    @abstractmethod
    def get(self, key: bytes) -> bytes | None:
        """Return the value of exactly this key."""

    @abstractmethod
    def _keys(self, start: bytes, stop: bytes, count: int) -> list[bytes]:
        """Return the first `count` keys from `start` to just below `stop`."""


class OrderedRuns(OrderedBackend):
    """Small writes and drops wait in memory, so that a small commit is one transaction of the database.

    A run's entry reaches the disk no later than its blocks, and leaves it no earlier. So whenever a writer
    dies, the next one finds all that is left of a run by its number.
    """

    longest_key = LONGEST_KEY
    #: The database's key for the state.
    _state_key: ClassVar[bytes]
    #: The size at which waiting changes are written without a commit.
    _most_waiting: ClassVar[int]

    def __init__(self) -> None:
        #: Held for each read, and to end snapshots. Writes do not take it.
        self._reading = threading.RLock()
        self._snapshots: weakref.WeakSet[Any] = weakref.WeakSet()
        self._closed = False
        #: The commit that `state` and `seek` show.
        self._shown: CursorSnapshot | None = None
        self._waiting: Changes = {}
        self._waiting_bytes = 0
        self._waiting_deletes = 0
        #: By number, the prefixes of the runs that this writer has given an entry.
        self._listed: dict[int, bytes] = {}

    def snapshot(self) -> CursorSnapshot:
        with self._reading:
            if self._closed:
                raise InputError(_CLOSED)
            snapshot = self._newest()
            self._snapshots.add(snapshot)
        return snapshot

    def release(self) -> None:
        self._shown = None

    def state(self) -> bytes | None:
        return self._show().state()

    def seek(self, partition: int, run: int, key: bytes, count: int) -> list[Any]:
        return self._show().seek(partition, run, key, count)

    def write(self, partition: int, run: int, blocks: Iterator[tuple[bytes, memoryview]]) -> None:
        prefix = run_prefix(partition, run)
        self._list(run, prefix)
        entries = ((prefix + key, block) for key, block in blocks)
        first: list[Entry] = []
        size = 0
        for entry in entries:
            first.append(entry)
            size += size_of(entry)
            if size >= _LARGE_RUN:
                self._put_many(itertools.chain(first, entries))
                return
        self._put(iter(first))

    def drop_runs(self, start: int, stop: int) -> None:
        self._drop_waiting(start, stop)
        snapshot = self.snapshot()
        for key in snapshot.keys_between(run_key(start), run_key(stop)):
            self._drop_listed(snapshot, key)

    def commit(self, state: bytes, changes: Sequence[tuple[bytes, bytes | None]] = ()) -> None:
        for key, value in changes:
            prefix = key[:PREFIX_SIZE]
            run = run_of(prefix)
            if run not in self._listed and value is not None:  # the changes may start a run
                self._list(run, prefix)
        together = self._waiting.copy()
        together.update(changes)
        together[self._state_key] = state
        self._flush(together)

    def close(self) -> None:
        with self._reading:
            self._closed = True
            for snapshot in list(self._snapshots):
                snapshot.end(EndedCursor(InputError, _CLOSED))

    def _show(self) -> CursorSnapshot:
        if self._shown is None:
            self._shown = self.snapshot()
        return self._shown

    def _list(self, run: int, prefix: bytes) -> None:
        """Give a run its entry."""
        self._waiting[run_key(run)] = prefix
        self._listed[run] = prefix

    def _put(self, entries: Iterator[Entry]) -> None:
        for entry in entries:
            self._waiting[entry[0]] = entry[1]
            self._waiting_bytes += size_of(entry)
            if self._waiting_bytes >= self._most_waiting:
                self._flush(self._waiting)

    def _delete(self, key: bytes) -> None:
        self._waiting[key] = None
        self._waiting_deletes += 1
        if self._waiting_deletes >= _MOST_DELETES:
            self._flush(self._waiting)

    def _flush(self, changes: Changes) -> None:
        """Write changes that include the waiting ones. If that fails, those go on waiting."""
        self._shown = None
        self._apply(changes)
        self._waiting = {}
        self._waiting_bytes = 0
        self._waiting_deletes = 0

    def _drop_waiting(self, start: int, stop: int) -> None:
        """Forget the waiting blocks and entries of the runs in a range of numbers."""
        for run in [run for run in self._listed if start <= run < stop]:
            prefix = self._listed.pop(run)
            self._waiting.pop(run_key(run), None)
            for key, value in list(self._waiting.items()):
                if value is not None and key.startswith(prefix):
                    del self._waiting[key]

    def _drop_listed(self, snapshot: CursorSnapshot, key: bytes) -> None:
        """Delete a run's entry, or an index key of format 1, and before it what it names."""
        named = snapshot.get(key) or b""
        if len(named) >= OLD_KEY_SIZE:
            self._delete(named[:OLD_KEY_SIZE])
        elif len(named) == PREFIX_SIZE and run_key(run_of(named)) == key:
            self._delete_between(named, end_of(named))
        else:
            raise CorruptionError("the store is damaged: the entry of a run names another")
        self._delete(key)

    def _put_many(self, entries: Iterator[Entry]) -> None:
        """Write the blocks of a large run, in bounded memory."""
        self._put(entries)

    def _delete_between(self, start: bytes, stop: bytes) -> None:
        """Delete the keys from `start` to just below `stop`."""
        for key in self.snapshot().keys_between(start, stop):
            self._delete(key)

    @abstractmethod
    def _newest(self) -> CursorSnapshot:
        """Return a snapshot of all that has been applied. The caller holds `_reading`."""

    @abstractmethod
    def _apply(self, changes: Changes) -> None:
        """Make changes and sync them: all of them, or none."""
