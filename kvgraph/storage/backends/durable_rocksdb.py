"""Durable runs in a RocksDB database, which can compress them.

A commit is a synced write batch. A large run is written as a table file and ingested, so that it passes
through neither the log nor the write buffer. A snapshot is an iterator, which keeps showing what it began
with. rocksdict's own snapshots will not do: their iterators show later writes.
"""

from __future__ import annotations

import ctypes
import itertools
import os
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import rocksdict

from kvgraph.errors import StorageError
from kvgraph.machine import flush_drive
from kvgraph.options import MIB
from kvgraph.storage.backends.keys import PREFIX_SIZE, run_prefix
from kvgraph.storage.backends.ordered import Changes, CursorSnapshot, EndedCursor, Entry, OrderedRuns, size_of
from kvgraph.storage.backends.rocksdb_library import os_errors, raise_as_os_error, require_threads
from kvgraph.storage.backends.rocksdb_opening import (
    TABLE_BYTES,
    CommitMark,
    open_at_rest,
    open_database,
    store_options,
)
from kvgraph.storage.interrupts import uninterrupted

#: The key of the state.
_STATE = b"state"
#: A key that is never put.
_NO_KEY = b"unused"
#: A run with more blocks is deleted as one range, which a seek passes in one step.
_FEW_BLOCKS = 16
#: Dead blocks that are not worth a compaction.
_FEW_DEAD_BLOCKS = 256


class RocksDbSnapshot(CursorSnapshot):
    """Its iterator never has a local name: a traceback would keep it, and with it the database locked."""

    state_key = _STATE

    def __init__(self, cursor: Any, number: int, lock: threading.RLock) -> None:
        self._cursor = cursor
        self._pid = os.getpid()
        #: How many commits the backend had made before this snapshot.
        self.number = number
        self._lock = lock

    def __del__(self) -> None:
        # In a forked child, freeing the iterator could wait for a thread that only the parent has.
        if os.getpid() != self._pid:
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._cursor))

    def find(self, key: bytes) -> bytes | None:
        with self._lock:
            self._cursor.seek(key)
            value: bytes | None = self._cursor.value()
            if value is None:
                self._check_status()
            return value

    def get(self, key: bytes) -> bytes | None:
        with self._lock:
            value = self.find(key)
            return value if self._cursor.key() == key else None

    def seek(self, partition: int, run: int, key: bytes, count: int) -> list[bytes]:
        prefix = run_prefix(partition, run)
        blocks: list[bytes] = []
        with self._lock:
            self._cursor.seek(prefix + key)
            while self._cursor.valid() and self._cursor.key().startswith(prefix):
                blocks.append(self._cursor.value())
                if len(blocks) == count:
                    break
                self._cursor.next()
            self._check_status()
        return blocks

    def resume(self, cursor: Any) -> None:
        """Go on with another iterator over the same commit. The caller holds the backend's lock."""
        self._cursor = cursor

    def _keys(self, start: bytes, stop: bytes, count: int) -> list[bytes]:
        keys: list[bytes] = []
        with self._lock:
            self._cursor.seek(start)
            while len(keys) < count and self._cursor.valid() and self._cursor.key() < stop:
                keys.append(self._cursor.key())
                self._cursor.next()
            self._check_status()
        return keys

    def _check_status(self) -> None:
        """Raise if the iterator has stopped at damage, which otherwise looks like the end."""
        try:
            self._cursor.status()
        except Exception as error:
            raise_as_os_error(error)


class DurableRocksDb(OrderedRuns):
    """RocksDB frees space as it compacts in the background. After a large drop, it is made to at once."""

    _state_key = _STATE
    _most_waiting = MIB

    def __init__(self, directory: Path, readonly: bool, compression: str | None) -> None:
        require_threads()
        super().__init__()
        self._directory = directory
        self._readonly = readonly
        self._options = store_options(compression)
        self._options.create_if_missing(not any(directory.iterdir()))
        self._synced = rocksdict.WriteOptions()
        self._synced.sync = True
        self._commits = 0
        #: The ranges of keys that the next batch deletes.
        self._dead_ranges: list[tuple[bytes, bytes]] = []
        #: By prefix, the blocks in each run that this writer has ingested. To count them is to read them.
        self._ingested: Counter[bytes] = Counter()
        self._dead_blocks = 0
        self._write_failed = False
        #: What undoes a commit that failed. It may be in the log all the same, and count after a reopening.
        self._undoing: Changes = {}
        #: For a reader: the snapshot of its last opening, and the mark as it was just before that.
        self._opened: RocksDbSnapshot | None = None
        self._opened_at = b""
        self._db: Any = None
        self._mark = CommitMark(directory)
        try:
            if not readonly:
                with os_errors():
                    self._db = open_database(directory, self._options)
                self._mark.change()  # the last writer may have died between a commit and its mark
            self._show()
        except BaseException:
            self.close()
            raise

    def commit(self, state: bytes, changes: Sequence[tuple[bytes, bytes | None]] = ()) -> None:
        self._recover()
        flush_drive(self._directory)  # the runs must be safe before the state that names them
        try:
            super().commit(state, changes)
        except OSError:
            # A failed batch is not in the write buffer, so the database still shows the values from before.
            with os_errors():
                self._undoing = {key: self._db.get(key) for key in (_STATE, *dict(changes))}
            raise
        self._commits += 1
        self._mark.change()
        flush_drive(self._directory)
        if self._dead_blocks > _FEW_DEAD_BLOCKS:
            self._compact_if_mostly_dead()

    def drop_runs(self, start: int, stop: int) -> None:
        self._drop_waiting(start, stop)  # even if the next step fails
        self._recover()  # blocks of a failed write may be in the log, and show only after this
        super().drop_runs(start, stop)

    def close(self) -> None:
        super().close()  # a live iterator would keep the database locked
        self._mark.close()
        self._close_database()

    def _close_database(self) -> None:
        if self._db is not None:
            self._db.cancel_all_background(True)
        self._db = None  # this closes it too, but unlike close() does not raise on a full disk

    def _newest(self) -> RocksDbSnapshot:
        if not self._readonly:
            return RocksDbSnapshot(self._iterator(), self._commits, self._reading)
        # A reader opens the database again after each commit. Older snapshots keep the older opening.
        mark = self._mark.read()
        if self._opened is None or not mark or mark != self._opened_at:
            with os_errors():
                self._db = open_at_rest(self._directory, self._options)
            self._opened = RocksDbSnapshot(self._db.iter(), 0, self._reading)
            self._opened_at = mark
        return self._opened

    def _iterator(self) -> Any:
        if self._undoing and self._db.get(_STATE) != self._undoing[_STATE]:
            return self._interrupted()
        return self._db.iter()

    def _interrupted(self) -> EndedCursor:
        reason = f"a write to {self._directory} failed and ended this read. Commit, and then read again."
        return EndedCursor(StorageError, reason)

    def _apply(self, changes: Changes) -> None:
        self._recover()
        self._write_batch(self._dead_ranges, changes)
        self._dead_ranges = []

    def _write_batch(self, dead_ranges: list[tuple[bytes, bytes]], changes: Changes) -> None:
        batch = rocksdict.WriteBatch(raw_mode=True)
        for start, stop in dead_ranges:
            batch.delete_range(start, stop)
        for key, value in changes.items():
            if value is None:
                batch.delete(key)
            else:
                batch.put(key, bytes(value))
        try:
            self._db.write(batch, self._synced)
        except Exception as error:
            self._write_failed = True
            raise_as_os_error(error)

    def _put_many(self, entries: Iterator[Entry]) -> None:
        self._flush(self._waiting)  # the run's entry
        try:
            for first in entries:
                self._ingest(itertools.chain([first], entries))
        finally:
            if not self._write_failed:
                self._bridge_logs()

    def _bridge_logs(self) -> None:
        """Keep the sequence numbers that ingested tables took from falling between two live logs.

        A recycled log ends in stale bytes, so after a crash RocksDB reads on in the next log only if no
        number is missing between them. This write takes the next number. If it starts a log, the flush
        does away with the log before.
        """
        self._write_batch([], {_NO_KEY: None})
        if self._db.property_int_value("rocksdb.num-immutable-mem-table"):
            with self._writing():
                self._db.flush(wait=True)

    def _ingest(self, entries: Iterator[Entry]) -> None:
        """Add one table, with as many of the entries as fit in it."""
        path = self._directory / "incoming.tmp"
        writer = rocksdict.SstFileWriter(self._options)
        moving = rocksdict.IngestExternalFileOptions()
        moving.set_move_files(True)
        size = 0
        path.unlink(missing_ok=True)  # after a crash it may be a second name of a table
        try:
            with os_errors():
                writer.open(str(path))
                for entry in entries:
                    writer[entry[0]] = bytes(entry[1])
                    self._ingested[entry[0][:PREFIX_SIZE]] += 1
                    size += size_of(entry)
                    if size >= TABLE_BYTES:
                        break
                writer.finish()
            with self._writing():
                self._db.ingest_external_file([str(path)], moving)
        finally:
            path.unlink(missing_ok=True)

    def _delete_between(self, start: bytes, stop: bytes) -> None:
        count = self._ingested.pop(start, 0) or sum(1 for _ in self.snapshot().keys_between(start, stop))
        if count <= _FEW_BLOCKS:
            super()._delete_between(start, stop)
        else:
            self._dead_ranges.append((start, stop))
            self._dead_blocks += count

    def _compact_if_mostly_dead(self) -> None:
        """Compact the database if a third of its blocks are dead."""
        if 3 * self._dead_blocks > (self._db.property_int_value("rocksdb.estimate-num-keys") or 0):
            self._dead_blocks = 0
            self._db.compact_range(None, None)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        """Note if the database fails in the block, so that the next write reopens it."""
        try:
            with os_errors():
                yield
        except OSError:
            self._write_failed = True
            raise

    def _recover(self) -> None:
        """After a failed write RocksDB refuses all others, for seconds or for good. Reopening ends that."""
        if self._write_failed or self._db.property_int_value("rocksdb.background-errors"):
            with uninterrupted(), self._reading, os_errors():
                self._reopen()

    def _reopen(self) -> None:
        """Open for writing anew. While the disk is full that fails, and a read-only opening serves reads.

        Snapshots of the last commit move to the new opening. Those of older commits end.
        """
        self._write_failed = True
        reader = open_at_rest(self._directory, self._options)
        snapshots = list(self._snapshots)
        for snapshot in snapshots:
            snapshot.end(self._interrupted())
        self._close_database()
        self._db = reader
        try:
            self._db = open_database(self._directory, self._options)
            if self._undoing:
                self._write_batch([], self._undoing)
                self._mark.change()
            self._undoing = {}
            self._write_failed = False
        finally:
            for snapshot in snapshots:
                if snapshot.number == self._commits:
                    snapshot.resume(self._iterator())
