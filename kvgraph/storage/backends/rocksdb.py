"""Scratch blocks in a RocksDB database, with their keys apart from their bytes (as in WiscKey, FAST 2016).

The default column family has the keys, by partition and then vertex id, and is compacted as usual. Each
points at its block. Blocks would be costly to compact, and a deleted one frees nothing until then, but a
dropped column family frees its files at once. So they fill one family after another in the order they
come, and each family is dropped with its last block. Its tables never overlap, so a read opens only one.
"""

from __future__ import annotations

import ctypes
import errno
import os
import struct
import threading
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any, cast

import rocksdict

from kvgraph.options import KIB, MIB
from kvgraph.storage.backend import Backend, DurableBackend
from kvgraph.storage.backends.durable_rocksdb import DurableRocksDb
from kvgraph.storage.backends.rocksdb_library import os_errors, require_threads

#: The least that is put in one column family before the next is begun.
_FAMILY_SIZE = 64 * MIB
#: How long a write waits before it tries again, while RocksDB's buffers are full.
_STALL_SECONDS = 0.0005
#: Where a block is: its family's number, and its key there.
_POINTER = struct.Struct(">Q8s")


def _options(compacted: bool = False) -> rocksdict.Options:
    """Return options that keep RocksDB's memory small. Only the family of keys is `compacted`."""
    table = rocksdict.BlockBasedOptions()
    table.disable_cache()
    table.set_checksum_type(rocksdict.ChecksumType.xxh3())  # blob files would force a far slower CRC
    options = rocksdict.Options(raw_mode=True)
    options.set_block_based_table_factory(table)
    options.set_compression_type(rocksdict.DBCompressionType.none())
    options.set_disable_auto_compactions(not compacted)
    # RocksDB has two buffers of this size, and fills one while it writes the other.
    options.set_write_buffer_size(MIB // 2 if compacted else 3 * MIB)
    options.set_writable_file_max_buffer_size(64 * KIB)
    options.set_manifest_preallocation_size(0)
    options.set_max_open_files(20)
    options.set_table_cache_num_shard_bits(0)
    options.set_max_file_opening_threads(1)
    return options


@dataclass(eq=False)
class _Family:
    """A column family of blocks: the bytes ever put in it, and those still wanted, by partition."""

    db: rocksdict.Rdict
    written: int = 0
    live: Counter[int] = field(default_factory=Counter)


class RocksDbBackend(Backend):
    """One lock covers all but the reading of a block. For the rest, rocksdict holds the GIL anyway."""

    def __init__(self, directory: Path) -> None:
        super().__init__(directory)
        require_threads()
        self._lock = threading.Lock()
        self._serials = count()
        self._pid = os.getpid()
        #: By number, oldest first. The last is being filled.
        self._families: dict[int, _Family] = {}
        self._write_options = rocksdict.WriteOptions()
        self._write_options.disable_wal = True  # type: ignore[method-assign, assignment]
        self._write_options.no_slowdown = True
        with self._lock, os_errors():
            self._db = rocksdict.Rdict(str(directory), _options(compacted=True))
            self._start_family()

    @classmethod
    def open(cls, directory: Path, *, readonly: bool, compression: str | None) -> DurableBackend:
        return DurableRocksDb(directory, readonly, compression)

    def put(self, partition: int, key: bytes, block: memoryview) -> None:
        with self._lock, os_errors():
            if self._families[self._filling].written >= self._family_size:
                self._families[self._filling].db.flush(wait=False)
                self._start_family()
            self._append(partition, partition.to_bytes(8) + key, bytes(block))

    def get(self, partition: int, key: bytes) -> bytes | None:
        with self._lock, os_errors():
            pointer = self._db.get(partition.to_bytes(8) + key)
            if not pointer:
                return None
            number, serial = _POINTER.unpack(pointer)
            family = self._families.get(number)
            if family is None or partition not in family.live:
                return None
        # Only for a list of keys does rocksdict release the GIL. A family that is dropped meanwhile can
        # still be read through its handle.
        with os_errors():
            (block,) = cast(list[bytes | None], family.db.get([serial]))
        return block

    def drop(self, partition: int) -> None:
        with self._lock, os_errors():
            batch = rocksdict.WriteBatch(raw_mode=True)
            for key, _ in self._entries(partition):
                batch.delete(key)
            self._patiently(self._db.write, batch)
            for number, family in list(self._families.items()):
                family.live.pop(partition, None)
                if not family.live and number != self._filling:
                    self._drop_family(number)
            last = self._families[self._filling]
            if len(self._families) == 1 and not last.live and last.written >= _FAMILY_SIZE:
                self._start_family()

    def close(self) -> None:
        if os.getpid() != self._pid:
            # A forked child has none of RocksDB's threads, and freeing the database would wait for them.
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))
            return
        with self._lock:
            self._db.cancel_all_background(True)
            self._families.clear()
            del self._db  # this closes it too, but unlike close() does not raise on a full disk

    def _entries(self, partition: int) -> list[tuple[bytes, bytes]]:
        """Return a partition's keys with their pointers."""
        bounds = rocksdict.ReadOptions()
        bounds.set_iterate_upper_bound((partition + 1).to_bytes(8))  # or it would pass all deleted keys
        cursor = self._db.iter(bounds)
        prefix = partition.to_bytes(8)
        cursor.seek(prefix)
        entries = []
        while cursor.valid() and cursor.key().startswith(prefix):
            entries.append((cursor.key(), cursor.value()))
            cursor.next()
        cursor.status()
        return entries

    def _append(self, partition: int, key: bytes, block: bytes) -> None:
        """Put a block in the family that is being filled, and point its key at it."""
        family = self._families[self._filling]
        serial = next(self._serials).to_bytes(8)
        self._patiently(family.db.put, serial, block)
        self._patiently(self._db.put, key, _POINTER.pack(self._filling, serial))
        family.written += len(block)
        family.live[partition] += len(block)

    def _patiently(self, write: Callable[..., None], *arguments: Any) -> None:
        """Wait while both write buffers are full. RocksDB's own wait is for ever if the disk is full too."""
        while True:
            try:
                return write(*arguments, self._write_options)
            except Exception as error:
                if "Write stall" not in str(error):
                    raise
                if self._db.property_int_value("rocksdb.background-errors"):  # a write reports all others
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)) from error
            time.sleep(_STALL_SECONDS)

    def _start_family(self) -> None:
        """Begin to fill a new family, and move into it the few blocks of those that are otherwise dead."""
        # Making or dropping one takes time in proportion to how many there are, so they grow with the data.
        written = sum(family.written for family in self._families.values())
        self._family_size = max(_FAMILY_SIZE, written // 4)
        older = list(self._families.items())
        number = next(self._serials)
        self._families[number] = _Family(self._db.create_column_family(str(number), _options()))
        self._filling = number
        for number, family in older:
            if family.live.total() <= family.written // 4:
                self._move_live_blocks(number)
                self._drop_family(number)

    def _move_live_blocks(self, number: int) -> None:
        """Copy the blocks that are still wanted from a family to the one that is being filled."""
        family = self._families[number]
        for partition in family.live:
            for key, pointer in self._entries(partition):
                home, serial = _POINTER.unpack(pointer)
                if home == number:
                    self._append(partition, key, cast(bytes, family.db[serial]))

    def _drop_family(self, number: int) -> None:
        del self._families[number]
        self._db.drop_column_family(str(number))
