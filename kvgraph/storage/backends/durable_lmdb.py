"""Durable runs in an LMDB environment. A commit is a write transaction, and a reader holds a read one."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from lmdb.verify import verify

from kvgraph.errors import CorruptionError
from kvgraph.options import KIB, MIB
from kvgraph.storage.backend import DurableBackend
from kvgraph.storage.backends.keys import STATE, block_key, index_key
from kvgraph.storage.backends.lmdb_library import Environment, os_errors

_TRANSACTION_BYTES = 8 * MIB  # LMDB holds a transaction's pages in memory


class DurableLmdb(DurableBackend):
    """Changes wait in a list, so that a small commit is one transaction, however many runs it has."""

    def __init__(self, directory: Path, readonly: bool) -> None:
        #: Keys with their new values, or None to delete them.
        self._changes: list[tuple[bytes, bytes | memoryview | None]] = []
        self._waiting = self._last_read = 0
        self._view: Any
        self._view = None
        if any(directory.iterdir()) and not (directory / "data.mdb").stat().st_size:
            raise CorruptionError(f"{directory / 'data.mdb'} is empty")  # LMDB would start it afresh
        with os_errors():
            self._shared = Environment.of(directory)
        try:
            self._look()
            self._shared.check_branches(self._view.id())
        except BaseException:
            self.close()
            raise

    def state(self) -> bytes | None:
        return self._followed(pointer) if (pointer := self._view.get(STATE)) else None

    def write(self, partition: int, run: int, blocks: Iterator[tuple[bytes, memoryview]]) -> None:
        for key, block in blocks:
            stored = block_key(partition, run, key)
            self._changes += (stored, block), (index_key(run, key), _pointer(stored, block))
            self._waiting += len(block) + 256
            if self._waiting >= _TRANSACTION_BYTES:
                self._apply()

    def seek(self, partition: int, run: int, key: bytes, count: int) -> list[bytes | memoryview]:
        self._shared.touching(self._last_read)
        cursor, prefix = self._cursor, index_key(run)
        blocks: list[bytes | memoryview] = []
        found = cursor.set_range(prefix + key)
        while found and cursor.key()[: len(prefix)] == prefix:
            blocks.append(self._followed(cursor.value()))
            found = len(blocks) < count and cursor.next()
        self._last_read = sum(map(len, blocks))
        return blocks

    @os_errors()
    def drop_runs(self, start: int, stop: int) -> None:
        first, end = index_key(start), index_key(stop)
        if any(first <= key < end for key, _ in self._changes):  # it was written, and never committed
            dead = {bytes(value[:-4]) for key, value in self._changes if value and first <= key < end}
            self._changes = [
                (k, v) for k, v in self._changes if v is None or not (first <= k < end or k in dead)
            ]
        while self._cursor.set_range(first) and (key := bytes(self._cursor.key())) < end:
            self._changes += (bytes(self._cursor.value()[:-4]), None), (key, None)
            first, self._waiting = (
                key + b"\0",
                self._waiting + 8 * KIB,
            )  # a delete reads the block's first page
            if self._waiting >= _TRANSACTION_BYTES // 2:
                self._apply()

    def commit(self, state: bytes) -> None:
        self._changes += (STATE + b" record", state), (STATE, _pointer(STATE + b" record", state))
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

    def _followed(self, pointer: memoryview) -> bytes:
        """Return the value that a pointer names, or nothing if it is missing or not of the pointer's size.

        LMDB checks a damaged page's offsets, but not the size of a long value: it would read past the end
        of the file, which is a SIGBUS. So that size is read first, from the 8 bytes before the value's key.
        """
        if not self._values.set_key(pointer[:-4]):
            return b""
        header = np.frombuffer(self._values.key(), np.uint8).ctypes.data - 8
        return bytes(self._values.value()) if ctypes.string_at(header, 4) == pointer[-4:] else b""

    def _look(self) -> None:
        """Move on to the newest transaction. Its pages are not reused until the next call."""
        with os_errors():
            self._view = self._shared.env.begin(buffers=True)
            self._shared.check_length()
            self._cursor, self._values = self._view.cursor(), self._view.cursor()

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


def _pointer(key: bytes, value: bytes | memoryview) -> bytes:
    """Return a key with its value's size, in the form that LMDB keeps it in."""
    return key + len(value).to_bytes(4, sys.byteorder)
