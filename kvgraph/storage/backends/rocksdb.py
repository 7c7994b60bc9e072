"""Blocks in a RocksDB database, written once and never compacted.

A deleted key frees nothing until a compaction has rewritten its neighbours, but a dropped column
family frees its files at once. So blocks fill one column family after another, and each is dropped
with its last block. Keys are serial numbers: tables then never overlap, and a read opens only one.
"""

from __future__ import annotations

import ctypes
import errno
import os
import threading
import time
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import cast

import rocksdict

from kvgraph.options import KIB, MIB
from kvgraph.storage.backend import Backend, DurableBackend
from kvgraph.storage.backends.durable_rocksdb import DurableRocksDb
from kvgraph.storage.backends.rocksdb_library import os_errors, require_threads

_FAMILY_SIZE = 64 * MIB
_STALL_SECONDS = 0.0005


def _options() -> rocksdict.Options:
    table = rocksdict.BlockBasedOptions()
    table.disable_cache()
    table.set_checksum_type(rocksdict.ChecksumType.xxh3())  # blob files would force a far slower CRC
    options = rocksdict.Options(raw_mode=True)
    options.set_block_based_table_factory(table)
    options.set_compression_type(rocksdict.DBCompressionType.none())
    options.set_disable_auto_compactions(True)
    options.set_write_buffer_size(3 * MIB)  # one is filled while another is written
    options.set_writable_file_max_buffer_size(64 * KIB)
    options.set_manifest_preallocation_size(0)
    options.set_max_open_files(20)
    options.set_table_cache_num_shard_bits(0)
    options.set_max_file_opening_threads(1)
    return options


@dataclass(eq=False)
class _Family:
    """A column family, the bytes ever put in it, and the number and size of each block still wanted."""

    name: str
    db: rocksdict.Rdict
    written: int = 0
    blocks: dict[tuple[int, bytes], tuple[bytes, int]] = field(default_factory=dict)

    def live_bytes(self) -> int:
        return sum(size for _, size in self.blocks.values())


class RocksDbBackend(Backend):
    """One lock covers every call. That costs little, as rocksdict holds the GIL anyway."""

    def __init__(self, directory: Path) -> None:
        super().__init__(directory)
        require_threads()
        self._lock = threading.Lock()
        self._serials = count()
        self._pid = os.getpid()
        self._partitions: dict[int, dict[bytes, _Family]] = {}
        self._families: list[_Family] = []
        self._write_options = rocksdict.WriteOptions()
        self._write_options.disable_wal = True  # type: ignore[method-assign, assignment]
        self._write_options.no_slowdown = True
        with self._lock, os_errors():
            self._db = rocksdict.Rdict(str(directory), _options())
            self._start_family()

    @classmethod
    def open(cls, directory: Path, *, readonly: bool, compression: str | None) -> DurableBackend:
        return DurableRocksDb(directory, readonly, compression)

    def put(self, partition: int, key: bytes, block: memoryview) -> None:
        with self._lock, os_errors():
            if self._families[-1].written >= self._family_size:
                self._families[-1].db.flush(wait=False)
                self._start_family()
                self._reclaim()
            whole = isinstance(block.obj, bytes) and len(block.obj) == len(block)  # then no copy is needed
            self._append(partition, key, cast(bytes, block.obj) if whole else bytes(block))

    def get(self, partition: int, key: bytes) -> bytes | None:
        with self._lock, os_errors():
            family = self._partitions.get(partition, {}).get(key)
            return family.db.get(family.blocks[partition, key][0]) if family else None

    def drop(self, partition: int) -> None:
        with self._lock, os_errors():
            for key, family in self._partitions.pop(partition, {}).items():
                del family.blocks[partition, key]
                if not family.blocks and family is not self._families[-1]:
                    self._drop_family(family)
            if not self._partitions and self._families[-1].written >= _FAMILY_SIZE:
                self._start_family()
                self._reclaim()

    def close(self) -> None:
        if os.getpid() != self._pid:
            # A forked child has none of RocksDB's threads, and freeing the database would wait for them.
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))
            return
        with self._lock:
            self._db.cancel_all_background(True)
            self._partitions.clear()
            self._families.clear()
            del self._db  # this closes it too, but unlike close() does not raise on a full disk

    def _append(self, partition: int, key: bytes, block: bytes) -> None:
        family, serial = self._families[-1], next(self._serials).to_bytes(8)
        while not self._try_put(family, serial, block):
            time.sleep(_STALL_SECONDS)
        family.written += len(block)
        family.blocks[partition, key] = serial, len(block)
        self._partitions.setdefault(partition, {})[key] = family

    def _try_put(self, family: _Family, serial: bytes, block: bytes) -> bool:
        """False while both write buffers are full. RocksDB would wait for ever if the disk is full too."""
        try:
            family.db.put(serial, block, self._write_options)
        except Exception as error:
            if "Write stall" not in str(error):
                raise
            if self._db.property_int_value("rocksdb.background-errors"):  # put reports all others itself
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)) from error
            return False
        return True

    def _start_family(self) -> None:
        # Making or dropping one takes time in proportion to how many there are, so they grow with the data.
        self._family_size = max(_FAMILY_SIZE, sum(family.written for family in self._families) // 4)
        name = str(next(self._serials))
        self._families.append(_Family(name, self._db.create_column_family(name, _options())))

    def _reclaim(self) -> None:
        """Move the few long-lived blocks out of families that are otherwise dead."""
        for family in self._families[:-1]:
            if family.live_bytes() <= family.written // 4:
                for (partition, key), (serial, _) in list(family.blocks.items()):
                    self._append(partition, key, cast(bytes, family.db[serial]))
                    del family.blocks[partition, key]
                self._drop_family(family)

    def _drop_family(self, family: _Family) -> None:
        self._families.remove(family)
        self._db.drop_column_family(family.name)
