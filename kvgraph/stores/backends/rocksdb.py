"""Blocks in a RocksDB database, under the key (partition, block key)."""

from __future__ import annotations

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import rocksdict

from kvgraph.options import KIB, MIB
from kvgraph.stores.backend import Backend


def _options() -> rocksdict.Options:
    options = rocksdict.Options(raw_mode=True)
    options.set_compression_type(rocksdict.DBCompressionType.none())
    options.set_write_buffer_size(4 * MIB)
    options.set_enable_blob_files(True)
    options.set_min_blob_size(4 * KIB)
    options.set_max_open_files(20)
    options.set_table_cache_num_shard_bits(0)
    table = rocksdict.BlockBasedOptions()
    table.disable_cache()
    options.set_block_based_table_factory(table)
    return options


class RocksDbBackend(Backend):
    def __init__(self, directory: Path) -> None:
        super().__init__(directory)
        self._keys: dict[int, list[bytes]] = {}
        with _os_errors():
            self._db = rocksdict.Rdict(str(directory), _options())
        writing = rocksdict.WriteOptions()
        writing.disable_wal = True  # type: ignore[method-assign, assignment]
        self._db.set_write_options(writing)

    def put(self, partition: int, key: bytes, block: memoryview) -> None:
        with _os_errors():
            self._db.put(partition.to_bytes(8) + key, bytes(block))
        self._keys.setdefault(partition, []).append(key)

    def get(self, partition: int, key: bytes) -> bytes | None:
        with _os_errors():
            return self._db.get(partition.to_bytes(8) + key)

    def drop(self, partition: int) -> None:
        with _os_errors():
            for key in self._keys.pop(partition, ()):
                self._db.delete(partition.to_bytes(8) + key)

    def close(self) -> None:
        with _os_errors():
            self._db.close()


@contextmanager
def _os_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if os.strerror(errno.ENOSPC) in str(error):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)) from error
        raise OSError(f"RocksDB failed: {error}") from error
