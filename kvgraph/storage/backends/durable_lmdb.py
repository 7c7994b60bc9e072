"""Durable runs in an LMDB environment. A commit is a write transaction, and a reader holds a read one."""

from __future__ import annotations

import errno
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from lmdb.verify import verify

from kvgraph.errors import CorruptionError, StorageError
from kvgraph.options import KIB, MIB
from kvgraph.storage.backend import DurableBackend
from kvgraph.storage.backends.keys import STATE, block_key, index_key
from kvgraph.storage.backends.lmdb_library import Environment, os_errors
from kvgraph.storage.interrupts import uninterrupted

_TRANSACTION_BYTES = 8 * MIB  # LMDB holds a transaction's pages in memory
_FIRST_INDEX_KEY = index_key(0)
_MAX_PLACES = 1 << 16  # about 12 MB


class DurableLmdb(DurableBackend):
    """Changes wait in a list, so that a small commit is one transaction, however many runs it has."""

    def __init__(self, directory: Path, readonly: bool) -> None:
        #: Keys with their new values, or None to delete them.
        self._changes: list[tuple[bytes, bytes | memoryview | None]] = []
        self._waiting = 0
        #: By index key, where the file has the blocks that were read in this transaction. Reading one again
        #: from there is quicker than faulting its pages into the map, from which they have to be released.
        self._places: dict[bytes, tuple[int, int, int]] = {}
        self._view: Any
        self._view = None
        self._file = directory / "data.mdb"
        if any(directory.iterdir()) and not self._file.stat().st_size:
            raise CorruptionError(f"{self._file} is empty")  # LMDB would start it afresh
        with os_errors(self._file):
            self._shared = Environment.of(directory)
        try:
            if not (readonly or self._shared.locks):
                raise PermissionError(errno.EACCES, "not all of its files may be written")
            with os_errors(self._file):
                self._shared.admit_reader()
            self._look()
            self._shared.check_branches(self._view.id())
        except BaseException:
            self.close()
            raise

    def state(self) -> bytes | None:
        return self._followed(STATE, pointer) if (pointer := self._view.get(STATE)) else None

    def write(self, partition: int, run: int, blocks: Iterator[tuple[bytes, memoryview]]) -> None:
        for key, block in blocks:
            stored = block_key(partition, run, key)
            self._changes += (stored, block), (index_key(run, key), _pointer(stored, block))
            self._waiting += len(block) + 256
            if self._waiting >= _TRANSACTION_BYTES:
                self._apply()

    def seek(self, partition: int, run: int, key: bytes, count: int) -> list[bytes | memoryview]:
        if self._shared.locks:
            return self._blocks(run, key, count)
        self._check_not_overtaken()
        try:
            return self._blocks(run, key, count)
        finally:
            self._check_not_overtaken()

    def _blocks(self, run: int, key: bytes, count: int) -> list[bytes | memoryview]:
        cursor, prefix, places = self._cursor, index_key(run), self._places
        blocks: list[bytes | memoryview] = []
        self._shared.touching(0)
        found = cursor.set_range(prefix + key)
        while found and (name := cursor.key().tobytes()).startswith(prefix):
            place = places.get(name)
            blocks.append(os.pread(*place) if place else self._followed(name, cursor.value()))
            found = len(blocks) < count and cursor.next()
        return blocks

    def drop_runs(self, start: int, stop: int) -> None:
        first, end = index_key(start), index_key(stop)
        if any(first <= key < end for key, _ in self._changes):  # it was written, and never committed
            dead = {bytes(value[:-4]) for key, value in self._changes if value and first <= key < end}
            self._changes = [
                (k, v) for k, v in self._changes if v is None or not (first <= k < end or k in dead)
            ]
        with os_errors(self._file):
            while self._cursor.set_range(first) and (key := bytes(self._cursor.key())) < end:
                self._changes += (bytes(self._cursor.value()[:-4]), None), (key, None)
                first = key + b"\0"
                self._waiting += 8 * KIB  # a delete reads the block's first page
                if self._waiting >= _TRANSACTION_BYTES // 2:
                    self._apply()

    def commit(self, state: bytes) -> None:
        self._changes += (STATE + b" record", state), (STATE, _pointer(STATE + b" record", state))
        self._apply()

    def verify(self) -> None:
        """The check needs the file at rest, so it holds off the writer, where this process may."""
        env = self._shared.env
        with os_errors(self._file), env.begin(write=not env.flags()["readonly"]):
            if faults := verify(str(self._file)):
                if not self._shared.locks:
                    self._check_not_overtaken()
                raise CorruptionError(f"{self._file} is damaged: {faults[0]}")

    def close(self) -> None:
        if self._view:
            self._view.abort()
        self._shared.release()

    def _check_not_overtaken(self) -> None:
        """For a reader that the writer cannot see: raise once the writer may be reusing its pages.

        The transaction after ours frees them, and LMDB keeps them through one more.
        """
        if self._shared.env.info()["last_txnid"] > self._view.id() + 1:
            raise StorageError(
                f"the writer of {self._file} has moved on, and cannot keep an older commit for a reader "
                "that may not write in that folder. Call refresh(), or get that permission."
            )

    def _followed(self, name: bytes, pointer: memoryview) -> bytes:
        """Return the value that a pointer names, or nothing if it is missing or not of the pointer's size."""
        size = int.from_bytes(pointer[-4:], sys.byteorder)
        self._shared.touching(size)
        found = self._values.set_key(pointer[:-4])
        if not found or (start := self._shared.place(self._values.key(), size)) is None:
            return b""
        if len(self._places) >= _MAX_PLACES:
            self._places.clear()
        if start:
            self._places[name] = self._shared.descriptor, size, start
        return bytes(self._values.value())

    def _look(self) -> None:
        """Move on to the newest transaction. Its pages are not reused until the next call."""
        self._places.clear()
        with os_errors(self._file):
            self._view = self._shared.env.begin(buffers=True)
            self._shared.check_length()
            self._cursor, self._values = self._view.cursor(), self._view.cursor()

    @uninterrupted()
    def _apply(self) -> None:
        changes, self._changes, self._waiting = self._changes, [], 0
        # With the blocks first, the index's pages lie together, and a reader keeps less of the map resident.
        changes.sort(key=lambda change: change[0] >= _FIRST_INDEX_KEY)
        self._view.abort()
        try:
            with os_errors(self._file):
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


def _pointer(key: bytes, value: bytes | memoryview) -> bytes:
    """Return a key with its value's size."""
    return key + len(value).to_bytes(4, sys.byteorder)
