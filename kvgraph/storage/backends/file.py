"""Blocks in one plain file, whose space is written over again as partitions are dropped.

Overwriting pages that are already in the page cache is much cheaper than having the file system
allocate and free them, and one file needs one descriptor however many partitions there are.
"""

from __future__ import annotations

import os
import threading
from bisect import bisect
from pathlib import Path

import numpy as np

from kvgraph.storage.backend import Backend, DurableBackend
from kvgraph.storage.backends.durable_file import DurableFile

Extent = tuple[int, int]  # the start and the end of a part of the file

_PAGE = 4096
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
        taken = []
        with self._lock:
            while size:
                start, end = self._extents[0]
                cut = min(start + size, end)
                self._extents[:1] = [(cut, end)] if cut < end else []
                taken.append((start, cut))
                size -= cut - start
        return tuple(taken)

    def give_back(self, extents: tuple[Extent, ...]) -> None:
        with self._lock:
            for start, end in extents:
                low = high = bisect(self._extents, (start, end))
                if self._extents[high][0] == end:
                    end = self._extents[high][1]
                    high += 1
                if low and self._extents[low - 1][1] == start:
                    low -= 1
                    start = self._extents[low][0]
                self._extents[low:high] = [(start, end)]


class FileBackend(Backend):
    """Writes blocks one after another, and remembers where each one lies."""

    def __init__(self, directory: Path) -> None:
        super().__init__(directory)
        self._file = open(directory / "blocks", "x+b", buffering=0)  # noqa: SIM115 - open until close()
        self._space = FreeSpace()
        self._partitions: dict[int, dict[bytes, tuple[int, tuple[Extent, ...]]]] = {}

    @classmethod
    def open(cls, directory: Path, *, readonly: bool, compression: str | None) -> DurableBackend:
        return DurableFile(directory, readonly)

    def put(self, partition: int, key: bytes, block: memoryview) -> None:
        size = len(block)
        # Whole pages, because the system reads a page from disk before it overwrites a part of it.
        extents = self._space.take(size + -size % _PAGE)
        try:
            for start, end in extents:
                part, block = block[: end - start], block[end - start :]
                while part:
                    written = os.pwrite(self._file.fileno(), part, start)
                    part, start = part[written:], start + written
        except OSError:
            self._space.give_back(extents)
            raise
        self._partitions.setdefault(partition, {})[key] = size, extents

    def get(self, partition: int, key: bytes) -> memoryview | None:
        place = self._partitions.get(partition, {}).get(key)
        if place is None:
            return None
        size, extents = place
        block = rest = np.empty(size, np.uint8).data
        for start, end in extents:
            part, rest = rest[: end - start], rest[end - start :]
            if os.preadv(self._file.fileno(), [part], start) < len(part):
                return None
        return block

    def drop(self, partition: int) -> None:
        for _, extents in self._partitions.pop(partition, {}).values():
            self._space.give_back(extents)

    def close(self) -> None:
        self._file.close()
