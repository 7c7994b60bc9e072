"""Durable runs in an LMDB environment. A commit is a write transaction, and a reader holds a read one."""

from __future__ import annotations

import ctypes
import errno
import mmap
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import lmdb
from lmdb.verify import VerifyError, verify

from kvgraph.errors import CorruptionError
from kvgraph.options import KIB, MIB
from kvgraph.storage.backend import DurableBackend
from kvgraph.storage.backends.keys import STATE, block_key, index_key
from kvgraph.storage.process import LMDB_ENVIRONMENTS

_TRANSACTION_BYTES = 8 * MIB  # LMDB holds a transaction's pages in memory
_MAX_RESIDENT = 32 * MIB
_FAULT_SIZE = 64 * KIB  # touching one page of the map makes about this much of it resident


@contextmanager
def os_errors() -> Iterator[None]:
    """Raise LMDB's errors as OSError."""
    try:
        yield
    except (lmdb.Error, VerifyError) as error:
        # LMDB reports a write that stopped part of the way as an input/output error.
        if isinstance(error, lmdb.DiskError) or os.strerror(errno.EIO) in str(error):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)) from error
        raise OSError(f"LMDB failed: {error}") from error


class Environment:
    """One folder's environment. LMDB allows a process only one, so its writer and readers share it."""

    _opening = threading.Lock()

    def __init__(self, directory: Path) -> None:
        self.file, disk = directory / "data.mdb", os.statvfs(directory)
        writable = os.access(directory, os.W_OK)
        # The map takes only addresses, so it is as large as the disk, and never has to move under a reader.
        size = min(max(disk.f_blocks * disk.f_frsize, 1 << 30), 1 << 43)
        self.env = lmdb.open(
            str(directory), size, readonly=not writable, lock=writable, max_readers=1024, mode=0o666
        )
        self._probe = open(self.file, "rb", 0)  # noqa: SIM115 - open until close()
        self._size = self._resident = self.users = 0
        self._map = _mapping(self.file)

    @classmethod
    def of(cls, directory: Path) -> Environment:
        status = directory.stat()
        with cls._opening:
            key = os.getpid(), status.st_dev, status.st_ino
            shared = LMDB_ENVIRONMENTS[key] = LMDB_ENVIRONMENTS.get(key) or cls(directory)
            shared.users += 1
            return shared

    def check_length(self) -> None:
        """Reading past the end of a cut file would be a SIGBUS. A sound one may lack its last free pages."""
        needed = (self.env.info()["last_pgno"] + 1) * self.env.stat()["psize"]
        self._size = self._probe.seek(0, os.SEEK_END)
        if self._size < needed and verify(str(self.file)):
            raise CorruptionError(f"{self.file} is cut short")

    def touching(self, size: int) -> None:
        """Prepare to read so many bytes. Pages of the map count as resident until they are released."""
        if self._probe.seek(0, os.SEEK_END) < self._size:
            raise CorruptionError(f"{self.file} has been cut short")
        self._resident += size + _FAULT_SIZE
        if self._resident > _MAX_RESIDENT:
            self._resident = 0
            ctypes.CDLL(None).madvise(*map(ctypes.c_size_t, self._map), mmap.MADV_DONTNEED)

    def release(self) -> None:
        with self._opening:
            self.users -= 1
            if not self.users:
                for key in [key for key, shared in LMDB_ENVIRONMENTS.items() if shared is self]:
                    del LMDB_ENVIRONMENTS[key]
                self.env.close()
                self._probe.close()


class DurableLmdb(DurableBackend):
    """Changes wait in a list, so that a small commit is one transaction, however many runs it has."""

    def __init__(self, directory: Path, readonly: bool) -> None:
        #: Keys with their new values, or None to delete them.
        self._changes: list[tuple[bytes, bytes | memoryview | None]] = []
        self._waiting = self._last_read = 0
        self._view: Any = None
        if any(directory.iterdir()) and not (directory / "data.mdb").stat().st_size:
            raise CorruptionError(f"{directory / 'data.mdb'} is empty")  # LMDB would start it afresh
        with os_errors():
            self._shared = Environment.of(directory)
        try:
            self._look()
        except BaseException:
            self._shared.release()
            raise

    def state(self) -> bytes | None:
        return self._view.get(STATE)

    def write(self, partition: int, run: int, blocks: Iterator[tuple[bytes, memoryview]]) -> None:
        for key, block in blocks:
            stored = block_key(partition, run, key)
            self._changes += (stored, block), (index_key(run, key), stored)
            self._waiting += len(block) + 256
            if self._waiting >= _TRANSACTION_BYTES:
                self._apply()

    def seek(self, partition: int, run: int, key: bytes, count: int) -> list[bytes | memoryview]:
        self._shared.touching(self._last_read)
        cursor, prefix, blocks = self._cursor, index_key(run), []
        found = cursor.set_range(prefix + key)
        while found and cursor.key().startswith(prefix):
            blocks.append(self._get(cursor.value(), b""))
            found = len(blocks) < count and cursor.next()
        self._last_read = sum(map(len, blocks))
        return blocks

    def drop_runs(self, start: int, stop: int) -> None:
        first, end = index_key(start), index_key(stop)
        if any(first <= key < end for key, _ in self._changes):  # it was written, and never committed
            dead = {value for key, value in self._changes if first <= key < end}
            self._changes = [
                (k, v) for k, v in self._changes if v is None or not (first <= k < end or k in dead)
            ]
        while self._cursor.set_range(first) and (key := self._cursor.key()) < end:
            self._changes += (self._cursor.value(), None), (key, None)
            first, self._waiting = (
                key + b"\0",
                self._waiting + 8 * KIB,
            )  # a delete reads the block's first page
            if self._waiting >= _TRANSACTION_BYTES // 2:
                self._apply()

    def commit(self, state: bytes) -> None:
        self._changes.append((STATE, state))
        self._apply()

    def verify(self) -> None:
        """The check needs the file at rest, so it holds off the writer, where this process may."""
        env = self._shared.env
        with env.begin(write=not env.flags()["readonly"]):
            if faults := verify(str(self._shared.file)):
                raise CorruptionError(f"{self._shared.file} is damaged: {faults[0]}")

    def close(self) -> None:
        if self._view:
            self._view.abort()
        self._shared.release()

    def _look(self) -> None:
        """Move on to the newest transaction. Its pages are not reused until the next call."""
        with os_errors():
            self._view = self._shared.env.begin()
            self._shared.check_length()
            self._cursor, self._get = self._view.cursor(), self._view.get

    def _apply(self) -> None:
        changes, self._changes, self._waiting = self._changes, [], 0
        self._view.abort()
        try:
            with os_errors():
                self._shared.env.reader_check()  # a killed reader would keep its pages for ever
                with self._shared.env.begin(write=True) as transaction:
                    for key, value in changes:
                        if value is None:
                            self._shared.touching(0)
                            transaction.delete(key)
                        else:
                            transaction.put(key, value)
                self._shared.touching(len(changes) * KIB)
        except BaseException:
            self._changes = [(key, None) for key, value in changes if value is None]
            raise
        finally:
            self._look()


def _mapping(file: Path) -> tuple[int, int]:
    """Return the address and the length at which this process has a file mapped."""
    name = os.fsencode(file.resolve()).replace(b"\n", b"\\012")
    for line in Path("/proc/self/maps").read_bytes().split(b"\n"):
        if line.endswith(b" " + name):
            start, stop = (int(end, 16) for end in line.split()[0].split(b"-"))
            return start, stop - start
    return 0, 0
