"""Durable runs in one append-only file, each with an index that is read a page at a time.

A commit appends a record of the runs, syncs, and points the file's header at it. Nothing that a commit has
named is ever overwritten, so readers need no lock. Once most of the file is dead, the live runs are copied
to a new one, and readers keep the old one until they move on. docs/formats.md has the layout.
"""

from __future__ import annotations

import functools
import itertools
import os
import struct
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from kvgraph.errors import CorruptionError
from kvgraph.machine import sync_data
from kvgraph.options import MIB
from kvgraph.storage.atomic import sync_folder
from kvgraph.storage.backend import DurableBackend
from kvgraph.storage.blocks import pack_bytes, unpack
from kvgraph.storage.interrupts import uninterrupted

#: Where the header has its two copies of the pointer to the last record.
_SLOTS = (0, 4096)
#: A pointer: the commit's serial number, and the offset and size of its record.
_POINTER = struct.Struct("<3q")
#: The size of a pointer as a block.
_SLOT_SIZE = 48
#: Where the header ends.
_START = 8192
#: A row of a record's table: a run's number and its `Extent`.
_ROW = struct.Struct("<4q")
#: A block's key. The head is 0, except in runs of format 1, where it is the block's last id.
_KEY = struct.Struct(">QI")
#: The blocks in a page, whose index then takes 4 KiB.
_PAGE_BLOCKS = 256
#: The indexes of pages and runs that are kept in memory.
_CACHED_INDEXES = 1024
#: The most bytes that are held for one write.
_WRITE_SIZE = MIB
#: Dead bytes that are not worth a copy.
_SLACK = MIB // 4
#: The zeros that a small commit writes ahead. A sync takes half as long if the file does not grow.
_ZEROS_AHEAD = MIB // 8


class Extent(NamedTuple):
    """Where a run lies. Offsets within a run count from its start, so that it can move."""

    #: Its offset in the file.
    start: int
    #: The offset of its root within it.
    root: int
    size: int


class RunWriter:
    """Appends the parts of one run to a file, many in each write."""

    def __init__(self, descriptor: int, run: int, start: int) -> None:
        self._descriptor = descriptor
        self._run = run
        self._start = start
        self._held: list[bytes | memoryview] = []
        self._written = 0
        #: The run's size so far, with what is held.
        self.size = 0

    def add(self, part: bytes | memoryview) -> None:
        self._held.append(part)
        self.size += len(part)
        if self.size - self._written >= _WRITE_SIZE or len(self._held) > _PAGE_BLOCKS:
            self.flush()

    def add_index(self, *columns: list[int]) -> None:
        parts = [struct.pack(f"<{len(column)}Q", *column) for column in columns]
        self.add(pack_bytes(_index_name(self._run, self.size), *parts))

    def flush(self) -> None:
        if self._held:
            _write(self._descriptor, self._held, self._start + self._written)
        self._held = []
        self._written = self.size


class DurableFile(DurableBackend):
    """A run is pages of blocks, each followed by its index, and then a root that lists the pages."""

    def __init__(self, directory: Path, readonly: bool) -> None:
        self._path = directory / "runs"
        if readonly:
            mode = "rb"
        elif any(directory.iterdir()):
            mode = "r+b"
        else:
            mode = "x+b"
        self._file: Any = open(self._path, mode, 0)  # noqa: SIM115 - open until close()
        self._runs: dict[int, Extent] = {}
        self._state: bytes | None = None
        #: The serial number of the header's newest pointer.
        self._serial = 0
        #: Where the last record ends. Readers may need anything before that.
        self._committed = _START
        self._index = functools.lru_cache(_CACHED_INDEXES)(self._read_index)
        try:
            if os.fstat(self._file.fileno()).st_size:
                self._read_record()
        except BaseException:
            self._file.close()
            raise
        #: Where the next run or record goes.
        self._end = self._committed
        #: Where the zeros that were written ahead end, or 0 if there are none.
        self._zeros_end = 0

    def state(self) -> bytes | None:
        return self._state

    def write(self, partition: int, run: int, blocks: Iterator[tuple[bytes, memoryview]]) -> None:
        writer = RunWriter(self._file.fileno(), run, self._end)
        last_heads = []
        index_starts = []
        index_stops = []
        while True:
            heads = []
            bounds = [writer.size]
            for key, block in itertools.islice(blocks, _PAGE_BLOCKS):
                writer.add(block)
                heads.append(int.from_bytes(key[:8]))
                bounds.append(writer.size)
            if not heads:
                break
            last_heads.append(heads[-1])
            index_starts.append(writer.size)
            writer.add_index(heads, bounds)
            index_stops.append(writer.size)
        if last_heads:
            root = writer.size
            writer.add_index(last_heads, index_starts, index_stops)
            writer.flush()
            self._runs[run] = Extent(self._end, root, writer.size)
            self._end += writer.size

    def seek(self, partition: int, run: int, key: bytes, count: int) -> list[bytes | memoryview]:
        if run not in self._runs:
            return []
        start, root, size = self._runs[run]
        head, position = _KEY.unpack(key)
        page, first = divmod(position, _PAGE_BLOCKS)
        last_heads, index_starts, index_stops = self._index(run, root, size)
        if head and bisect_left(last_heads, head) > page:
            page = bisect_left(last_heads, head)
            first = 0
        if page >= len(last_heads):
            return []
        heads, bounds = self._index(run, index_starts[page], index_stops[page])
        if head:
            first = max(first, bisect_left(heads, head))
        if first >= len(heads):
            return []
        base = bounds[first]
        if count == 1:
            return [os.pread(self._file.fileno(), bounds[first + 1] - base, start + base)]
        wanted = bounds[first : first + count + 1]
        data = memoryview(os.pread(self._file.fileno(), wanted[-1] - base, start + base))
        return [data[low - base : high - base] for low, high in itertools.pairwise(wanted)]

    def drop_runs(self, start: int, stop: int) -> None:
        if stop == start + 1:
            extent = self._runs.pop(start, None)
            if extent and extent.start < self._committed:
                return
        else:
            self._runs = {run: extent for run, extent in self._runs.items() if not start <= run < stop}
        # What no commit names can be cut off at once, and so can what a failed write left.
        ends = [extent.start + extent.size for extent in self._runs.values()]
        self._end = max([self._committed, *ends])
        self._cut_tail()

    def commit(self, state: bytes) -> None:
        descriptor = self._file.fileno()
        record = _record(state, self._runs.items())
        offset = self._end
        _write(descriptor, [record], offset)
        self._write_zeros_after(offset + len(record))
        sync_data(descriptor)
        self._end = offset + len(record)
        self._committed = self._end
        self._point_at(descriptor, offset, len(record))
        self._state = state
        live = len(record) + sum([extent.size for extent in self._runs.values()])
        dead = self._end - _START - live
        if dead > _SLACK and dead > live * 3 // 4:
            with suppress(OSError):  # there may be no room for a copy, and the commit stands without it
                self._rewrite(state)

    def close(self) -> None:
        self._index.cache_clear()
        if self._zeros_end:
            with suppress(OSError):
                self._cut_tail()
        self._file.close()

    def _cut_tail(self) -> None:
        self._zeros_end = 0
        self._file.truncate(self._end)

    def _write_zeros_after(self, end: int) -> None:
        """Make room for the next commits, if the one that ends here is small and has used up the room."""
        if end > self._zeros_end and end - self._committed < _ZEROS_AHEAD // 4:
            self._zeros_end = end + _ZEROS_AHEAD
            with suppress(OSError):  # the commit does not need them
                os.pwrite(self._file.fileno(), bytes(_ZEROS_AHEAD), end)

    def _point_at(self, descriptor: int, offset: int, size: int) -> None:
        """Point the header at a record. One slot is whole while the other is written, and then both agree."""
        self._serial += 1
        slot = pack_bytes(b"slot", _POINTER.pack(self._serial, offset, size))
        _write(descriptor, [slot], _SLOTS[self._serial % 2])
        sync_data(descriptor)
        _write(descriptor, [slot], _SLOTS[1 - self._serial % 2])

    def _read_record(self) -> None:
        """Take the state and the runs from the record that the header points at."""
        pointers = []
        for slot in _SLOTS:
            with suppress(CorruptionError):
                (pointer,) = self._read_block(b"slot", slot, _SLOT_SIZE)
                pointers.append(_POINTER.unpack(pointer))
        if not pointers:
            raise CorruptionError(f"the header of {self._path} is cut or damaged")
        self._serial, offset, size = max(pointers)
        state, table = self._read_block(b"record", offset, size)
        self._state = bytes(state)
        self._committed = offset + size
        self._runs = {run: Extent(*place) for run, *place in _ROW.iter_unpack(table)}

    def _read_index(self, run: int, start: int, stop: int) -> list[Any]:
        """Return the columns of the root or the page's index that lies between two offsets in a run."""
        columns = self._read_block(_index_name(run, start), self._runs[run].start + start, stop - start)
        return [column.cast("Q") for column in columns]

    def _read_block(self, name: bytes, offset: int, size: int) -> list[memoryview]:
        block = os.pread(self._file.fileno(), size, offset)
        return [array.data for array in unpack(name, block, size, f"{self._path} (at byte {offset})")]

    def _rewrite(self, state: bytes) -> None:
        """Replace the file with one that has only the live runs."""
        partial = self._path.with_suffix(".new")
        unused = open(partial, "w+b", 0)  # noqa: SIM115 - it stays open if all goes well
        try:
            runs = {}
            end = _START
            for run, extent in self._runs.items():
                self._copy(extent, unused.fileno(), end)
                runs[run] = extent._replace(start=end)
                end += extent.size
            record = _record(state, runs.items())
            _write(unused.fileno(), [record], end)
            self._point_at(unused.fileno(), end, len(record))
            with uninterrupted():
                os.replace(partial, self._path)
                self._file, unused = unused, self._file
                self._runs = runs
                self._end = end + len(record)
                self._committed = self._end
                self._zeros_end = 0
        finally:
            unused.close()
            partial.unlink(missing_ok=True)
        sync_folder(self._path.parent)

    def _copy(self, extent: Extent, target: int, offset: int) -> None:
        """Copy a run to an offset in another file."""
        for done in range(0, extent.size, _WRITE_SIZE):
            data = os.pread(self._file.fileno(), min(extent.size - done, _WRITE_SIZE), extent.start + done)
            _write(target, [data], offset + done)


def _index_name(run: int, offset: int) -> bytes:
    return run.to_bytes(8) + offset.to_bytes(8)


def _record(state: bytes, runs: Iterable[tuple[int, Extent]]) -> bytes:
    table = b"".join([_ROW.pack(run, *extent) for run, extent in runs])
    return pack_bytes(b"record", state, table)


def _write(descriptor: int, parts: list[Any], offset: int) -> None:
    """Write some buffers one after another, whole."""
    size = sum(map(len, parts))
    done = os.pwritev(descriptor, parts, offset)
    while done < size:
        done += os.pwrite(descriptor, b"".join(parts)[done:], offset + done)
