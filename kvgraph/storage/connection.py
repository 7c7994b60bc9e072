"""A connection to the backend in a store's folder. It checks the commits, and words the errors."""

from __future__ import annotations

import ctypes
import errno
import os
import struct
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any

import msgpack

from kvgraph.errors import CorruptionError, InputError, KvgraphError, StorageError
from kvgraph.storage.atomic import DAMAGE_ERRORS, storage_error
from kvgraph.storage.backend import Backend, DurableBackend, OrderedBackend, Snapshot
from kvgraph.storage.blocks import pack_bytes, unpack_bytes

#: The folder of the backend's files.
DATA = "data"
#: The file with the last commit's number and its complement.
LATEST = "latest"
_NUMBER = struct.Struct("<qq")
_STATE_NAME = b"commit"


class Connection:
    """An open `DurableBackend`. One thread at a time may write, and any may read meanwhile.

    An `OrderedBackend` is read through its snapshots. Any other takes one call at a time, so while a thread
    writes to it, the others read from a second, read-only one.
    """

    def __init__(
        self, path: Path, backend: type[Backend], readonly: bool, compression: str | None, new: bool = False
    ) -> None:
        self.path = path
        self._data = str(path / DATA)
        self._folder = _identity(self._data)
        #: Opens the same backend again, read-only.
        self.reopened = partial(Connection, path, backend, True, compression)
        self._open = partial(backend.open, path / DATA, compression=compression)
        #: Guards the calls of an unordered backend that read, and the choice of which backend they call.
        self._lock = threading.RLock()
        #: The thread that is writing, and the backend for the others.
        self._writer: int | None = None
        self._spare: DurableBackend | None = None
        self._is_closed = False
        with ExitStack() as opened:
            self._latest = _open_latest(path, readonly)
            if self._latest is not None:
                opened.callback(os.close, self._latest)
            #: The commit that was the last when this was opened, as far as the file `LATEST` knew.
            self.latest_at_opening = self.latest()
            try:
                if not (new or os.listdir(self._data)):
                    raise CorruptionError(f"the store {path} has lost the files in its folder {DATA}")
                self._backend = self._open(readonly=readonly)
            except Exception as error:
                raise self.failure(error, writing=new) from error
            opened.callback(self._backend.close)
            self._close = weakref.finalize(self, close_if_owner, os.getpid(), opened.pop_all())
        self.ordered = self._backend if isinstance(self._backend, OrderedBackend) else None
        if self.ordered:
            self.ordered.release()

    def latest(self) -> int | None:
        """Return the number of the last commit that has returned, if the file `LATEST` has one."""
        if self._latest is None:
            return None
        try:
            number, complement = _NUMBER.unpack(os.pread(self._latest, _NUMBER.size, 0))
        except (OSError, struct.error):
            return None
        return number if number == ~complement else None

    def snapshot(self) -> Snapshot | None:
        """Return the newest commit of an ordered backend."""
        try:
            return self.ordered.snapshot() if self.ordered else None
        except Exception as error:
            raise self.failure(error) from error

    def packed_state(self, snapshot: Snapshot | None) -> bytes | None:
        """Return the state of a snapshot, or else of the backend, as it is stored."""
        try:
            return snapshot.state() if snapshot else self._backend.state()
        except Exception as error:
            raise self.failure(error) from error

    def unpacked_state(self, block: bytes | None) -> tuple[int, dict[str, Any]]:
        """Return a commit's number and what it was given."""
        data = unpack_bytes(_STATE_NAME, block, f"the last commit of the store {self.path}")
        number, state = msgpack.unpackb(data, strict_map_key=False)
        lost = (self.latest_at_opening or 0) - number
        if lost > 0:  # a database that finds its newest record damaged falls back in silence
            raise CorruptionError(f"the store {self.path} is damaged: it has lost its last {lost} commits")
        return number, state

    def seek(self, partition: int, run: int, key: bytes, count: int) -> list[Any]:
        """`DurableBackend.seek`, for a backend that is not ordered."""
        with self._lock:
            if self._is_closed:
                raise InputError("the store is closed")
            if self._writer is None or self._writer == threading.get_ident():
                return self._backend.seek(partition, run, key, count)
            if self._spare is None:  # it has every run that a read needs, since only garbage is dropped
                self._spare = self._open(readonly=True)
            return self._spare.seek(partition, run, key, count)

    def has_its_folder(self) -> bool:
        """Return whether the folder that it opened is still at its path."""
        return _identity(self._data) == self._folder

    def begin_writing(self) -> None:
        """Take the backend for this thread, until `end_writing`."""
        if not self.has_its_folder():  # open files would take the commit in silence
            raise StorageError(
                f"the store {self.path} was removed or replaced while open, so it cannot commit"
            )
        with self._lock:
            self._writer = threading.get_ident()

    def end_writing(self) -> None:
        with self._lock:
            self._writer = None
        self._drop_spare()

    def _drop_spare(self) -> None:
        with self._lock:
            spare = self._spare
            self._spare = None
        if spare:
            spare.close()

    def write(self, partition: int, run: int, blocks: Iterator[tuple[bytes, memoryview]]) -> None:
        try:
            self._backend.write(partition, run, blocks)
        except Exception as error:
            raise self.failure(error, writing=True) from error

    def drop_runs(self, start: int, stop: int) -> None:
        try:
            self._backend.drop_runs(start, stop)
        except Exception as error:
            raise self.failure(error, writing=True) from error

    def commit(
        self, number: int, state: dict[str, Any], changes: Sequence[tuple[bytes, bytes | None]]
    ) -> None:
        """Commit a state, and with it some changes to the keys of an ordered backend."""
        block = pack_bytes(_STATE_NAME, msgpack.packb([number, state]))
        try:
            if self.ordered:
                self.ordered.commit(block, changes)
            else:
                self._backend.commit(block)
                self._drop_spare()  # it lacks the new runs, which reads are about to ask for
        except Exception as error:
            raise self.failure(error, writing=True) from error
        self.note_latest(number)

    def note_latest(self, number: int) -> None:
        """Write a commit's number. It is only a lower bound, so it needs no sync, and may fail."""
        if self._latest is not None:
            with suppress(OSError):
                os.pwrite(self._latest, _NUMBER.pack(number, ~number), 0)

    def verify(self) -> None:
        try:
            with self._lock:
                self._backend.verify()
        except Exception as error:
            raise self.failure(error) from error

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            self._latest = None
            self._close()

    def failure(self, error: Exception, writing: bool = False) -> BaseException:
        """Return what to raise for an error of the backend. One that needs no other words is raised here."""
        if isinstance(error, KvgraphError | MemoryError):
            raise error
        if self._is_closed:
            return InputError("the store is closed")
        if isinstance(error, OSError) and error.errno:
            if writing or error.errno in (errno.ENOSPC, errno.EDQUOT):
                return storage_error(error, self.path, "The store keeps its last commit.")
            if error.errno not in DAMAGE_ERRORS:
                return StorageError(f"cannot use the store {self.path}: {error.strerror}")
        if writing and not isinstance(error, OSError):
            raise error
        return CorruptionError(f"the store {self.path} is damaged: {error}")


def close_if_owner(pid: int, held: Any) -> None:
    """Close something in the process that opened it. A forked child keeps it from even being collected."""
    if os.getpid() == pid:
        held.close()
    else:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(held))


def _open_latest(path: Path, readonly: bool) -> int | None:
    try:
        return os.open(path / LATEST, os.O_RDONLY if readonly else os.O_RDWR | os.O_CREAT, 0o666)
    except OSError:
        return None


def _identity(folder: str) -> tuple[int, int] | None:
    """Return a folder's device and inode, which no other gets while a file in it is open."""
    try:
        status = os.stat(folder)
    except OSError:
        return None
    return status.st_dev, status.st_ino
