"""Blocks in an LMDB environment whose file is unlinked, under the key (partition, block key)."""

from __future__ import annotations

import os
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import lmdb
import numpy as np

from kvgraph.options import MIB
from kvgraph.storage.backend import Backend, DurableBackend
from kvgraph.storage.backends.durable_lmdb import DurableLmdb
from kvgraph.storage.backends.lmdb_library import FAULT_SIZE, os_errors

#: The map doubles from this size whenever it is full.
_FIRST_MAP_SIZE = 64 * MIB
#: The bytes that may be read through the map before it is replaced.
_MAX_RESIDENT = MIB
#: Each commit rewrites the list of free pages that it drew on, so commits that delete are kept small.
_DELETES_PER_COMMIT = 16


class LmdbBackend(Backend):
    """One lock covers every transaction, so the map can be replaced between any two of them.

    Replacing it is how the map grows, and how the pages read through it stop counting as resident.
    Writes do not go through the map: there a full disk would be a SIGBUS.
    """

    needs_folder = False

    def __init__(self, directory: Path) -> None:
        super().__init__(directory)
        self._lock = threading.Lock()
        self._map_size = _FIRST_MAP_SIZE
        self._resident = 0
        # LMDB opens a file only by its name, so this one has a name for a moment.
        self._descriptor, name = tempfile.mkstemp(prefix="kvgraph-", suffix=".mdb", dir=directory)
        self._file = open(self._descriptor, "rb", buffering=0)  # noqa: SIM115 - open until close()
        try:
            with os_errors(self._descriptor):
                self._env = lmdb.open(
                    name, self._map_size, subdir=False, lock=False, sync=False, meminit=False
                )
        except BaseException:
            self._file.close()
            raise
        finally:
            os.unlink(name)

    @classmethod
    def open(cls, directory: Path, *, readonly: bool, compression: str | None) -> DurableBackend:
        return DurableLmdb(directory, readonly)

    def put(self, partition: int, key: bytes, block: memoryview) -> None:
        self._write(lambda transaction: transaction.put(partition.to_bytes(8) + key, block))

    def get(self, partition: int, key: bytes) -> memoryview | None:
        with self._turn(), self._env.begin(buffers=True) as transaction:
            view = transaction.get(partition.to_bytes(8) + key)
            if view is None:
                return None
            self._resident += len(view)
            return np.frombuffer(view, np.uint8).copy().data  # NumPy copies without the GIL

    def drop(self, partition: int) -> None:
        prefix = partition.to_bytes(8)

        def delete_some(transaction: lmdb.Transaction) -> bool:
            """Delete some of the partition's blocks, and return whether there may be more."""
            cursor = transaction.cursor()
            for _ in range(_DELETES_PER_COMMIT):
                if not cursor.set_range(prefix) or bytes(cursor.key()[:8]) != prefix:
                    return False
                self._resident += len(cursor.value()) + FAULT_SIZE
                cursor.delete()
            return True

        while self._write(delete_some):
            pass

    def close(self) -> None:
        with self._lock:
            self._env.close()
            self._file.close()

    def _write(self, change: Callable[[lmdb.Transaction], bool]) -> bool:
        """Commit a change. A full map loses the transaction, so it is made again in a larger one."""
        with self._turn():
            while True:
                try:
                    with self._env.begin(write=True, buffers=True) as transaction:
                        return change(transaction)
                except lmdb.MapFullError:
                    self._map_size *= 2
                    self._remap()

    @contextmanager
    def _turn(self) -> Iterator[None]:
        """Hold the lock for one transaction, and afterwards replace the map if enough of it is resident."""
        with self._lock, os_errors(self._descriptor):
            yield
            self._resident += FAULT_SIZE
            if self._resident >= _MAX_RESIDENT:
                self._remap()

    def _remap(self) -> None:
        self._env.set_mapsize(self._map_size)
        self._resident = 0
