"""Durable runs in a RocksDB database, which can compress them.

A commit is a synced write batch. A large run is written as a table file and ingested, so that it passes
through neither the log nor the write buffer. A reader opens the database read-only, with all its tables, so
what the writer removes afterwards stays readable.
"""

from __future__ import annotations

import itertools
import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import rocksdict

from kvgraph.errors import StorageError
from kvgraph.machine import flush_drive
from kvgraph.options import KIB, MIB
from kvgraph.storage.backend import DurableBackend
from kvgraph.storage.backends.keys import RUN, STATE, block_key, index_key
from kvgraph.storage.backends.rocksdb_library import os_errors, require_threads
from kvgraph.storage.interrupts import uninterrupted

_BATCH_BYTES = MIB  # a larger run is ingested
_TABLE_BYTES = 256 * MIB
_OPEN_SECONDS = 30
_CONFIG = "rocksdict-config.json"  # rocksdict writes this file at every opening, even a read-only one


def _options(compression: str | None) -> rocksdict.Options:
    table = rocksdict.BlockBasedOptions()
    table.set_checksum_type(rocksdict.ChecksumType.xxh3())
    # The tables' indexes are read a part at a time, through a cache of a fixed size.
    table.set_block_cache(rocksdict.Cache(16 * MIB))
    table.set_index_type(rocksdict.BlockBasedIndexType.two_level_index_search())
    table.set_cache_index_and_filter_blocks(True)
    table.set_pin_top_level_index_and_filter(True)
    options = rocksdict.Options(raw_mode=True)
    options.set_block_based_table_factory(table)
    options.set_compression_type(getattr(rocksdict.DBCompressionType, compression or "none")())
    options.set_write_buffer_size(2 * MIB)  # a reader replays this much of the log when it opens
    options.set_target_file_size_base(_TABLE_BYTES)
    options.set_writable_file_max_buffer_size(256 * KIB)
    options.set_manifest_preallocation_size(0)
    options.set_max_open_files(-1)
    options.set_max_file_opening_threads(1)
    options.set_keep_log_file_num(1)
    return options


class DurableRocksDb(DurableBackend):
    """RocksDB frees space as it compacts in the background. After a large drop, it is made to at once."""

    def __init__(self, directory: Path, readonly: bool, compression: str | None) -> None:
        require_threads()
        self._directory, self._options = directory, _options(compression)
        self._options.create_if_missing(not any(directory.iterdir()))
        self._dropped_blocks = 0
        self._write_failed = False
        #: Runs whose blocks have been seen to lie among another's, and which are found by their index.
        self._mingled: set[int] = set()
        with os_errors():
            self._db: Any = (
                self._open_at_rest() if readonly else rocksdict.Rdict(str(directory), self._options)
            )
            self._cursor = self._db.iter()

    def state(self) -> bytes | None:
        with os_errors():
            return self._db.get(STATE)

    def write(self, partition: int, run: int, blocks: Iterator[tuple[bytes, memoryview]]) -> None:
        with self._writing():
            self._write(partition, run, blocks)

    def _write(self, partition: int, run: int, blocks: Iterator[tuple[bytes, memoryview]]) -> None:
        first, size = [], 0
        while size < _BATCH_BYTES and (item := next(blocks, None)):
            first.append(item)
            size += len(item[1])
        if size >= _BATCH_BYTES:
            rest = itertools.chain(first, blocks)
            while item := next(rest, None):
                self._ingest(partition, run, itertools.chain([item], rest))
        elif first:
            batch = self._indexed(partition, run, [key for key, _ in first])
            for key, block in first:
                batch.put(block_key(partition, run, key), bytes(block))
            self._db.write(batch)

    def seek(self, partition: int, run: int, key: bytes, count: int) -> list[bytes | memoryview]:
        cursor = self._cursor
        if run not in self._mingled:
            # Going straight to the block's key takes half the time of going through the run's index.
            blocks: list[bytes | memoryview] = []
            cursor.seek(start := block_key(partition, run, key))
            while cursor.valid() and (stored := cursor.key())[RUN] == start[RUN] and stored[:8] == start[:8]:
                blocks.append(cursor.value())
                if len(blocks) == count:
                    break
                cursor.next()
            if blocks:
                return blocks
            self._mingled.add(run)
        prefix, keys = index_key(run), list[bytes]()
        cursor.seek(prefix + key)
        while len(keys) < count and cursor.valid() and cursor.key().startswith(prefix):
            keys.append(cursor.value())
            if count == 1:
                return [self._db.get(keys[0]) or b""]
            cursor.next()
        cursor.status()
        return [block or b"" for block in self._db.get(keys)]

    def drop_runs(self, start: int, stop: int) -> None:
        self._mingled.clear()
        end = index_key(stop)
        with self._writing():
            # The iterator has no local name, or a traceback would keep it, and the database locked.
            self._cursor = self._db.iter()
            self._cursor.seek(index_key(start))
            while self._cursor.valid() and self._cursor.key() < end:
                batch = rocksdict.WriteBatch(raw_mode=True)
                while self._cursor.valid() and (key := self._cursor.key()) < end and len(batch) < 4096:
                    batch.delete(self._cursor.value())
                    batch.delete(key)
                    self._cursor.next()
                self._dropped_blocks += len(batch) // 2
                self._db.write(batch)
            self._cursor.status()

    def commit(self, state: bytes) -> None:
        synced = rocksdict.WriteOptions()
        synced.sync = True
        with self._writing():
            flush_drive(self._directory)  # the runs must be safe before the state that names them
            self._db.put(STATE, state, synced)
            flush_drive(self._directory)
            self._cursor = self._db.iter()
            # A live block has two keys, so this is when a third of the blocks are dead.
            if self._dropped_blocks > max(
                (self._db.property_int_value("rocksdb.estimate-num-keys") or 0) // 4, 128
            ):
                self._dropped_blocks = 0
                self._db.compact_range(None, None)
                self._cursor = self._db.iter()  # an iterator keeps the tables that it began with

    def close(self) -> None:
        del self._cursor  # a live iterator would keep the database locked
        self._db.cancel_all_background(True)
        del self._db  # this closes it too, but unlike close() does not raise on a full disk

    @contextmanager
    def _writing(self) -> Iterator[None]:
        """After a failed write RocksDB refuses all others, for seconds or for good. Reopening ends that."""
        try:
            with os_errors():
                if self._write_failed or self._db.property_int_value("rocksdb.background-errors"):
                    self._reopen()
                yield
        except OSError:
            self._write_failed = True
            raise

    @uninterrupted()
    def _reopen(self) -> None:
        """Open for writing anew. While the disk is full that fails, and a read-only opening serves reads."""
        reader = self._open_at_rest()
        self.close()
        self._db = reader
        try:
            self._db = rocksdict.Rdict(str(self._directory), self._options)
        finally:
            self._cursor = self._db.iter()
        self._write_failed = False

    def _indexed(self, partition: int, run: int, keys: list[bytes]) -> rocksdict.WriteBatch:
        batch = rocksdict.WriteBatch(raw_mode=True)
        for key in keys:
            batch.put(index_key(run, key), block_key(partition, run, key))
        return batch

    def _ingest(self, partition: int, run: int, blocks: Iterator[tuple[bytes, memoryview]]) -> None:
        """Add a table of blocks. It holds their index too, so a crash leaves both or neither."""
        path, writer, keys, size = (
            self._directory / "incoming.tmp",
            rocksdict.SstFileWriter(self._options),
            [],
            0,
        )
        moving = rocksdict.IngestExternalFileOptions()
        moving.set_move_files(True)
        path.unlink(missing_ok=True)  # after a crash it may be a second name of a table
        try:
            with os_errors():
                writer.open(str(path))
                for key, block in blocks:
                    writer[block_key(partition, run, key)] = bytes(block)
                    keys.append(key)
                    if (size := size + len(block) + 256) >= _TABLE_BYTES or len(keys) == 1 << 16:
                        break
                for key in keys:
                    writer[index_key(run, key)] = block_key(partition, run, key)
                writer.finish()
                self._db.ingest_external_file([str(path)], moving)
        finally:
            path.unlink(missing_ok=True)

    def _open_at_rest(self) -> rocksdict.Rdict:
        """Open for reading, again if the writer changed its files meanwhile: a log could have gone unread."""
        deadline = time.monotonic() + _OPEN_SECONDS
        while time.monotonic() < deadline:
            before = self._manifests()
            try:
                db = self._open_read_only()
            except Exception:
                if self._manifests() == before:
                    raise
            else:
                if self._manifests() == before:
                    return db
        raise StorageError(
            f"the writer of {self._directory} did not leave its files alone long enough to open them"
        )

    def _open_read_only(self) -> rocksdict.Rdict:
        """A user who may not write in the folder opens another, which has links to its files."""
        access = rocksdict.AccessType.read_only()
        if os.access(self._directory / _CONFIG, os.W_OK):
            return rocksdict.Rdict(str(self._directory), self._options, access_type=access)
        with tempfile.TemporaryDirectory(prefix="kvgraph-links-") as links:
            for file in self._directory.iterdir():
                if file.name != _CONFIG:
                    Path(links, file.name).symlink_to(file)
            return rocksdict.Rdict(links, self._options, access_type=access)

    def _manifests(self) -> Any:
        """Return what changes before RocksDB removes any file."""
        try:
            name = (self._directory / "CURRENT").read_text(errors="replace").strip()
            return name, (self._directory / name).stat().st_size
        except (FileNotFoundError, ValueError):
            return None
