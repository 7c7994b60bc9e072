"""Makes a process read its files from the disk, as it would if they were far larger than the page cache."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

_READ = 8 << 20


@contextmanager
def cold_cache() -> Iterator[None]:
    """Before each read by the file backend or from a saved graph, write the file out and drop its pages."""
    read = os.preadv
    write = os.pwrite
    dirty = set()

    def cold_read(file: int, buffers: Any, offset: int) -> int:
        if file in dirty:
            dirty.discard(file)
            os.fdatasync(file)
        os.posix_fadvise(file, 0, 0, os.POSIX_FADV_DONTNEED)
        return read(file, buffers, offset)

    def noted_write(file: int, data: Any, offset: int) -> int:
        written = write(file, data, offset)
        dirty.add(file)
        return written

    with mock.patch.multiple(os, preadv=cold_read, pwrite=noted_write):
        yield


def sequential_rate(path: Path) -> float:
    """Return the bytes a second at which the disk gives up to 2 GB of a file, from front to back."""
    with open(path, "rb", buffering=0) as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        buffer, total, started = bytearray(_READ), 0, time.perf_counter()
        while total < 2e9 and (count := file.readinto(buffer)):
            total += count
        return total / (time.perf_counter() - started)
