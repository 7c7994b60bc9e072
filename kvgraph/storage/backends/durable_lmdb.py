"""Durable runs in an LMDB environment. A commit is a write transaction, and a snapshot is a read one."""

from __future__ import annotations

import errno
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import lmdb
from lmdb.verify import verify

from kvgraph.errors import CorruptionError, StorageError
from kvgraph.options import MIB
from kvgraph.storage.backends.keys import LONGEST_KEY, PREFIX_SIZE, run_prefix
from kvgraph.storage.backends.lmdb_library import Environment, SizeGuard, os_error, os_errors
from kvgraph.storage.backends.ordered import Changes, CursorSnapshot, EndedCursor, OrderedRuns

#: The key of the state.
_STATE = b"state record"


class LmdbSnapshot(CursorSnapshot):
    """A read transaction. Keys and values are views of the map, so they are copied under the lock."""

    state_key = _STATE

    def __init__(self, shared: Environment, guard: SizeGuard, lock: threading.RLock) -> None:
        self._shared = shared
        self._check_size = guard.check
        self._lock = lock
        self._transaction = shared.env.begin(buffers=True)
        self.number: int = self._transaction.id()
        shared.check_length(self.number)
        self._cursor = self._transaction.cursor()

    def find(self, key: bytes) -> bytes | None:
        with self._lock:
            if not self._move_to(key):
                return None
            self._check_size(self._cursor.key())
            return self._cursor.value().tobytes()

    def get(self, key: bytes) -> bytes | None:
        with self._lock:
            if not self._move_to(key) or self._cursor.key() != key:
                return None
            self._check_size(self._cursor.key())
            return self._cursor.value().tobytes()

    def seek(self, partition: int, run: int, key: bytes, count: int) -> list[bytes]:
        prefix = run_prefix(partition, run)
        blocks: list[bytes] = []
        with self._lock:
            if not self._move_to(prefix + key):
                return blocks
            cursor = self._cursor
            try:
                for found in cursor.iternext(values=False):
                    if found[:PREFIX_SIZE].tobytes() != prefix:
                        break
                    self._check_size(found)
                    blocks.append(cursor.value().tobytes())
                    if len(blocks) == count:
                        break
            except lmdb.Error as error:
                raise os_error(error, self._shared.file) from error
        return blocks

    def end(self, ended: EndedCursor) -> None:
        super().end(ended)
        self._transaction.abort()

    def _keys(self, start: bytes, stop: bytes, count: int) -> list[bytes]:
        keys: list[bytes] = []
        with self._lock, os_errors(self._shared.file):
            if not self._move_to(start):
                return keys
            for found in self._cursor.iternext(values=False):
                key = found[: PREFIX_SIZE + LONGEST_KEY].tobytes()  # a damaged one may claim 64 KiB
                if key >= stop or len(keys) == count:
                    break
                keys.append(key)
        return keys

    def _move_to(self, key: bytes) -> bool:
        """Move the cursor to the first key that is at least `key`, and return whether there is one."""
        set_range = self._cursor.set_range  # this raises if the snapshot has ended, and its file is closed
        self._shared.check_not_cut()
        try:
            return set_range(key)
        except lmdb.Error as error:
            raise os_error(error, self._shared.file) from error


class UnseenSnapshot(LmdbSnapshot):
    """The snapshot of a reader that may not write in the folder, so that the writer cannot know of it."""

    def find(self, key: bytes) -> bytes | None:
        with self._in_time():
            return super().find(key)

    def get(self, key: bytes) -> bytes | None:
        with self._in_time():
            return super().get(key)

    def seek(self, partition: int, run: int, key: bytes, count: int) -> list[bytes]:
        with self._in_time():
            return super().seek(partition, run, key, count)

    def _keys(self, start: bytes, stop: bytes, count: int) -> list[bytes]:
        with self._in_time():
            return super()._keys(start, stop, count)

    @contextmanager
    def _in_time(self) -> Iterator[None]:
        with self._lock:
            self.check_not_overtaken()
            try:
                yield
            finally:
                self.check_not_overtaken()

    def check_not_overtaken(self) -> None:
        """Raise once the writer may be reusing this snapshot's pages.

        The transaction after ours frees them, and LMDB keeps them through one more.
        """
        if isinstance(self._cursor, EndedCursor):
            return
        self._shared.check_not_cut()
        if self._shared.env.info()["last_txnid"] > self.number + 1:
            raise StorageError(
                f"the writer of {self._shared.file} has moved on, and cannot keep an older commit for a "
                "reader that may not write in that folder. Call refresh(), or get that permission."
            )


class DurableLmdb(OrderedRuns):
    """A large run is written in several transactions, because LMDB holds each one's pages in memory."""

    _state_key = _STATE
    _most_waiting = 8 * MIB

    def __init__(self, directory: Path, readonly: bool) -> None:
        super().__init__()
        self._file = directory / "data.mdb"
        if any(directory.iterdir()) and not self._file.stat().st_size:
            raise CorruptionError(f"{self._file} is empty")  # LMDB would start it afresh
        with os_errors(self._file):
            self._shared = Environment.of(directory)
        try:
            if not (readonly or self._shared.locks):
                raise PermissionError(errno.EACCES, "not all of its files may be written")
            self._guard = SizeGuard(self._shared)
            with os_errors(self._file):
                self._shared.admit_reader()
            shown = self._show()
            assert isinstance(shown, LmdbSnapshot)
            self._shared.check_branches(shown.number)
        except BaseException:
            self.close()
            raise

    def verify(self) -> None:
        """The check needs the file at rest, so it holds off the writer, where this process may."""
        env = self._shared.env
        snapshot = self.snapshot()
        with os_errors(self._file), env.begin(write=not env.flags()["readonly"]):
            faults = verify(str(self._file))
        if faults:
            if isinstance(snapshot, UnseenSnapshot):
                snapshot.check_not_overtaken()
            raise CorruptionError(f"{self._file} is damaged: {faults[0]}")

    def close(self) -> None:
        super().close()
        self._shared.release()

    def _newest(self) -> LmdbSnapshot:
        kind = LmdbSnapshot if self._shared.locks else UnseenSnapshot
        self._shared.check_not_cut()
        try:
            return kind(self._shared, self._guard, self._reading)
        except lmdb.Error as error:
            raise os_error(error, self._file) from error

    def _apply(self, changes: Changes) -> None:
        env = self._shared.env
        self._shared.check_not_cut()
        try:
            env.reader_check()  # a killed reader would keep its pages for ever
            with env.begin(write=True) as transaction:
                for key, value in changes.items():
                    if value is None:
                        transaction.delete(key)
                    else:
                        transaction.put(key, value)
        except lmdb.Error as error:
            raise os_error(error, self._file) from error
        self._shared.pad()
