"""Opening a store's RocksDB database: its options, and reading it while another process writes."""

from __future__ import annotations

import os
import secrets
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import rocksdict

from kvgraph.errors import StorageError
from kvgraph.options import KIB, MIB

#: The size at which an ingested table file ends.
TABLE_BYTES = 256 * MIB
#: The cache of blocks and indexes, which is outside the budget. A block in it is read in half the time.
_CACHE_BYTES = 32 * MIB
#: The usual size of an entry in that cache.
_BLOCK_BYTES = 4 * KIB
#: How long a reader tries to open the database between two changes of its files.
_OPEN_SECONDS = 30
#: rocksdict writes this file at every opening, even a read-only one.
_CONFIG = "rocksdict-config.json"
#: The size of a `CommitMark`, in bytes.
_MARK_SIZE = 8


def store_options(compression: str | None) -> rocksdict.Options:
    """Return the options of a store's database, which bound its memory."""
    table = rocksdict.BlockBasedOptions()
    table.set_checksum_type(rocksdict.ChecksumType.xxh3())
    # The tables' indexes are read a part at a time, through a cache of a fixed size.
    table.set_block_cache(rocksdict.Cache.new_hyper_clock_cache(_CACHE_BYTES, _BLOCK_BYTES))
    table.set_index_type(rocksdict.BlockBasedIndexType.two_level_index_search())
    table.set_cache_index_and_filter_blocks(True)
    table.set_pin_top_level_index_and_filter(True)
    options = rocksdict.Options(raw_mode=True)
    options.set_block_based_table_factory(table)
    options.set_compression_type(getattr(rocksdict.DBCompressionType, compression or "none")())
    options.set_write_buffer_size(4 * MIB)  # a reader replays this much of the log when it opens
    # A seek reads a block of each table on level 0, so at rest there is at most one.
    options.set_level_zero_file_num_compaction_trigger(2)
    # A sync is a third quicker if it writes over an old log than if the file grows.
    options.set_recycle_log_file_num(1)
    # Each flush has the state, the last key, so the next compaction rewrites the last table. That is kept
    # small, and the tables of deeper levels are larger, so that a large store needs few descriptors.
    options.set_target_file_size_base(8 * MIB)
    options.set_target_file_size_multiplier(6)
    options.set_writable_file_max_buffer_size(256 * KIB)
    options.set_manifest_preallocation_size(0)
    options.set_max_open_files(-1)
    options.set_max_file_opening_threads(1)
    options.set_keep_log_file_num(1)
    return options


def open_database(
    directory: Path, options: rocksdict.Options, access: rocksdict.AccessType | None = None
) -> rocksdict.Rdict:
    """Open a database, by default for writing.

    Unless its column family is named, rocksdict takes the options that the folder has saved, and a cache of
    its own.
    """
    access = access or rocksdict.AccessType.read_write()
    return rocksdict.Rdict(str(directory), options, {"default": options}, access)


def open_at_rest(directory: Path, options: rocksdict.Options) -> rocksdict.Rdict:
    """Open for reading, again if the writer changed its files meanwhile: a log could have gone unread.

    All tables are opened at once, so what the writer removes afterwards stays readable.
    """
    deadline = time.monotonic() + _OPEN_SECONDS
    while time.monotonic() < deadline:
        before = _manifest(directory)
        try:
            db = _open_read_only(directory, options)
        except Exception:
            if _manifest(directory) == before:
                raise
        else:
            if _manifest(directory) == before:
                return db
    raise StorageError(f"the writer of {directory} did not leave its files alone long enough to open them")


def _open_read_only(directory: Path, options: rocksdict.Options) -> rocksdict.Rdict:
    """A user who may not write in the folder opens another, which has links to its files."""
    access = rocksdict.AccessType.read_only()
    if os.access(directory / _CONFIG, os.W_OK):
        return open_database(directory, options, access)
    with tempfile.TemporaryDirectory(prefix="kvgraph-links-") as links:
        for file in directory.iterdir():
            if file.name != _CONFIG:
                Path(links, file.name).symlink_to(file)
        return open_database(Path(links), options, access)


def _manifest(directory: Path) -> tuple[str, int] | None:
    """Return the name and size of the list of tables, which change before RocksDB removes any file."""
    try:
        name = (directory / "CURRENT").read_text(errors="replace").strip()
        return name, (directory / name).stat().st_size
    except (FileNotFoundError, ValueError):
        return None


class CommitMark:
    """A tiny file that changes with each commit, so that a reader knows when to open the database again.

    RocksDB's own files do not tell that without a listing of the folder. The mark is never synced, because
    it speaks only to processes that are running.
    """

    def __init__(self, directory: Path) -> None:
        self._path = str(directory / "commit.mark")
        self._descriptor: int | None = None
        self._number = secrets.randbits(8 * _MARK_SIZE - 2)  # so that two writers do not repeat a mark

    def change(self) -> None:
        """For the writer: give the file new contents. Only the first call, which makes the file, raises."""
        if self._descriptor is None:
            self._descriptor = os.open(self._path, os.O_WRONLY | os.O_CREAT, 0o666)
        self._number += 1
        try:
            os.pwrite(self._descriptor, self._number.to_bytes(_MARK_SIZE), 0)
        except OSError:
            with suppress(OSError):
                os.ftruncate(self._descriptor, 0)  # an empty mark has readers open the database every time

    def read(self) -> bytes:
        """For a reader: return the mark, which is empty if there is none."""
        if self._descriptor is None:
            try:
                self._descriptor = os.open(self._path, os.O_RDONLY)
            except FileNotFoundError:
                return b""
        return os.pread(self._descriptor, _MARK_SIZE, 0)

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None
