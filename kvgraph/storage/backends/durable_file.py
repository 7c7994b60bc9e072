"""Durable runs in one append-only file, each with an index that is read a page at a time.

A commit appends a record of the runs, syncs, and points the file's header at it. Nothing that a commit has
named is ever overwritten, so readers need no lock. Once most of the file is dead, the live runs are copied
to a new one, and readers keep the old one until they move on. docs/formats.md has the layout.
"""

from __future__ import annotations

import functools
import itertools
import os
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from kvgraph.errors import CorruptionError
from kvgraph.machine import sync_data
from kvgraph.options import MIB
from kvgraph.storage.atomic import sync_folder
from kvgraph.storage.backend import DurableBackend
from kvgraph.storage.blocks import pack, unpack

_SLOTS, _SLOT_SIZE, _START = (0, 4096), 48, 8192
_PAGE_BLOCKS = 256  # so an index page takes 4 KiB
_CACHED_PAGES = 1024
_SLACK = MIB // 4  # dead bytes that are not worth a copy


class DurableFile(DurableBackend):
    """A run is pages of blocks, each followed by its index, and then a root that lists the pages."""

    def __init__(self, directory: Path, readonly: bool) -> None:
        self._path = directory / "runs"
        mode = "rb" if readonly else "r+b" if any(directory.iterdir()) else "x+b"
        self._file: Any = open(self._path, mode, 0)  # noqa: SIM115 - open until close()
        #: By run: where it starts in the file, and within it where its root starts and where it ends.
        self._runs: dict[int, tuple[int, int, int]] = {}
        self._state: bytes | None = None
        self._commits, self._committed = 0, _START
        self._index = functools.lru_cache(_CACHED_PAGES)(self._read_index)
        if os.fstat(self._file.fileno()).st_size:
            self._read_record()
        self._end = self._committed

    def state(self) -> bytes | None:
        return self._state

    def write(self, partition: int, run: int, blocks: Iterator[tuple[bytes, memoryview]]) -> None:
        start, size, pages = self._end, 0, []
        while True:
            lasts, bounds, held = [], [size], []
            for key, block in itertools.islice(blocks, _PAGE_BLOCKS):
                lasts.append(int.from_bytes(key[:8]))
                bounds.append(bounds[-1] + len(block))
                held.append(block)
                if bounds[-1] - size >= MIB:
                    size, held = size + _write(self._file, held, start + size), []
            if not lasts:
                break
            size += _write(self._file, [*held, _packed(run, bounds[-1], lasts, bounds)], start + size)
            pages.append((lasts[-1], bounds[-1], size))
        if pages:
            end = size + _write(self._file, [_packed(run, size, *zip(*pages, strict=True))], start + size)
            self._runs[run], self._end = (start, size, end), start + end

    def seek(self, partition: int, run: int, key: bytes, count: int) -> list[bytes | memoryview]:
        start, root, end = self._runs[run]
        vertex, position = int.from_bytes(key[:8]), int.from_bytes(key[8:])
        lasts, starts, stops = self._index(run, root, end)
        if (page := max(bisect_left(lasts, vertex), position // _PAGE_BLOCKS)) >= len(lasts):
            return []
        lasts, bounds = self._index(run, starts[page], stops[page])
        first = max(bisect_left(lasts, vertex), position - page * _PAGE_BLOCKS)
        stop, base = min(first + count, len(lasts)), bounds[first]
        data = os.pread(self._file.fileno(), bounds[stop] - base, start + base)
        if stop == first + 1:
            return [data]
        view = memoryview(data)
        return [view[low - base : high - base] for low, high in itertools.pairwise(bounds[first : stop + 1])]

    def drop_runs(self, start: int, stop: int) -> None:
        for run in [start] if stop == start + 1 else [run for run in self._runs if start <= run < stop]:
            self._runs.pop(run, None)
        if stop > start + 1 or self._end > self._committed:  # what no commit names can be cut off at once
            self._end = max([self._committed, *(first + size for first, _, size in self._runs.values())])
            self._file.truncate(self._end)

    def commit(self, state: bytes) -> None:
        record = self._record(state, self._runs)
        place = self._end, _write(self._file, [record], self._end)
        sync_data(self._file.fileno())
        self._end = self._committed = sum(place)
        self._point_at(self._file, place)
        self._state, live = state, len(record) + sum(size for _, _, size in self._runs.values())
        if self._end - _START - live > max(live * 3 // 4, _SLACK):
            with suppress(OSError):  # there may be no room for a copy, and the commit stands without it
                self._rewrite(state)

    def close(self) -> None:
        self._index.cache_clear()
        self._file.close()

    def _point_at(self, file: BinaryIO, place: tuple[int, int]) -> None:
        """The header has two slots. One is whole while the other is written, and then both are the same."""
        self._commits += 1
        slot = pack(b"slot", [np.array([self._commits, *place])])
        _write(file, [slot], _SLOTS[self._commits % 2])
        sync_data(file.fileno())
        _write(file, [slot], _SLOTS[1 - self._commits % 2])

    def _record(self, state: bytes, runs: dict[int, tuple[int, int, int]]) -> memoryview:
        return pack(
            b"record", [np.frombuffer(state, np.uint8), np.array([(n, *runs[n]) for n in runs], np.int64)]
        )

    def _read_record(self) -> None:
        slots = []
        for offset in _SLOTS:
            with suppress(CorruptionError):
                slots.append(self._unpacked(b"slot", offset, _SLOT_SIZE)[0].view(np.int64).tolist())
        if not slots:
            raise CorruptionError(f"the header of {self._path} is cut or damaged")
        self._commits, offset, size = max(slots)
        state, table = self._unpacked(b"record", offset, size)
        self._state, self._committed = state.tobytes(), offset + size
        self._runs = {run: (a, b, c) for run, a, b, c in table.view(np.int64).reshape(-1, 4).tolist()}

    def _read_index(self, run: int, start: int, stop: int) -> list[Any]:
        arrays = self._unpacked(_name(run, start), self._runs[run][0] + start, stop - start)
        return [array.data.cast("Q") for array in arrays]

    def _unpacked(self, name: bytes, offset: int, size: int) -> list[np.ndarray]:
        return unpack(
            name, os.pread(self._file.fileno(), size, offset), size, f"{self._path} (at byte {offset})"
        )

    def _rewrite(self, state: bytes) -> None:
        partial, runs, end = self._path.with_suffix(".new"), {}, _START
        file = open(partial, "w+b", 0)  # noqa: SIM115 - it stays open if all goes well
        try:
            for run, (start, root, size) in self._runs.items():
                runs[run] = end, root, size
                for done in range(0, size, MIB):
                    _write(
                        file, [os.pread(self._file.fileno(), min(size - done, MIB), start + done)], end + done
                    )
                end += size
            place = end, _write(file, [self._record(state, runs)], end)
            self._point_at(file, place)
            os.replace(partial, self._path)
            file, self._file, self._runs = self._file, file, runs
            self._end = self._committed = sum(place)
        finally:
            file.close()
            partial.unlink(missing_ok=True)
        sync_folder(self._path.parent)


def _name(run: int, offset: int) -> bytes:
    return run.to_bytes(8) + offset.to_bytes(8)


def _packed(run: int, offset: int, *columns: Any) -> memoryview:
    return pack(_name(run, offset), [np.array(column, np.uint64) for column in columns])


def _write(file: BinaryIO, parts: list[Any], offset: int) -> int:
    """Write some buffers one after another, and return their size."""
    size, done = sum(map(len, parts)), os.pwritev(file.fileno(), parts, offset) if parts else 0
    while done < size:
        done += os.pwrite(file.fileno(), b"".join(parts)[done:], offset + done)
    return size
