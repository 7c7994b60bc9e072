"""Blocks in one unlinked file, whose space is written over again as partitions are dropped.

Overwriting pages that are already in the page cache is much cheaper than having the file system
allocate and free them, and one file needs one descriptor however many partitions there are.
"""

from __future__ import annotations

import os
import tempfile
import threading
from bisect import bisect
from pathlib import Path

import numpy as np

from kvgraph.storage.backend import Backend, DurableBackend
from kvgraph.storage.backends.durable_file import DurableFile

Extent = tuple[int, int]  # the start and the end of a part of the file

#: Blocks take whole pages, because the system reads a page from disk before it overwrites a part of it.
_PAGE = 4096
#: The end of the last free extent, which lies beyond any real file.
_NO_END = 1 << 62


class FreeSpace:
    """The unused extents of a file. The lowest go first, so the file grows only when it is full.

    >>> space = FreeSpace()
    >>> first, second = space.take(10), space.take(10)
    >>> space.give_back(first)
    >>> space.take(15)
    ((0, 10), (20, 25))
    """

    def __init__(self) -> None:
        self._extents: list[Extent] = [(0, _NO_END)]
        self._lock = threading.Lock()

    def take(self, size: int) -> tuple[Extent, ...]:
        """Return free extents of `size` bytes in all, which are then in use."""
        taken = []
        with self._lock:
            while size:
                start, end = self._extents[0]
                cut = min(start + size, end)
                if cut < end:
                    self._extents[0] = (cut, end)
                else:
                    del self._extents[0]
                taken.append((start, cut))
                size -= cut - start
        return tuple(taken)

    def give_back(self, extents: tuple[Extent, ...]) -> None:
        """Free some extents, and join each with the free ones that it touches."""
        with self._lock:
            free = self._extents
            for start, end in extents:
                place = bisect(free, (start, end))
                if free[place][0] == end:
                    _, end = free.pop(place)
                if place > 0 and free[place - 1][1] == start:
                    place -= 1
                    start, _ = free.pop(place)
                free.insert(place, (start, end))


class FileBackend(Backend):
    """Writes blocks one after another, and remembers where each one lies."""

    needs_folder = False

    def __init__(self, directory: Path) -> None:
        super().__init__(directory)
        self._file = tempfile.TemporaryFile(dir=directory, buffering=0)  # noqa: SIM115 - open until close()
        self._space = FreeSpace()
        #: By partition and key, each block's size and extents.
        self._partitions: dict[int, dict[bytes, tuple[int, tuple[Extent, ...]]]] = {}

    @classmethod
    def open(cls, directory: Path, *, readonly: bool, compression: str | None) -> DurableBackend:
        return DurableFile(directory, readonly)

    def put(self, partition: int, key: bytes, block: memoryview) -> None:
        size = len(block)
        padding = -size % _PAGE
        extents = self._space.take(size + padding)
        try:
            done = 0
            for start, end in extents:
                self._write(block[done : done + end - start], start)
                done += end - start
        except OSError:
            self._space.give_back(extents)
            raise
        self._partitions.setdefault(partition, {})[key] = size, extents

    def get(self, partition: int, key: bytes) -> memoryview | None:
        place = self._partitions.get(partition, {}).get(key)
        if place is None:
            return None
        size, extents = place
        block = np.empty(size, np.uint8).data
        done = 0
        for start, end in extents:
            part = block[done : done + end - start]
            done += end - start
            if os.preadv(self._file.fileno(), [part], start) < len(part):
                return None
        return block

    def drop(self, partition: int) -> None:
        for _, extents in self._partitions.pop(partition, {}).values():
            self._space.give_back(extents)

    def close(self) -> None:
        self._file.close()

    def _write(self, data: memoryview, offset: int) -> None:
        """Write all of `data`. The system may take only a part at each call."""
        while data:
            written = os.pwrite(self._file.fileno(), data, offset)
            data = data[written:]
            offset += written
