"""Reads blocks on other threads before they are needed, so that the disk and the cores work at once."""

from __future__ import annotations

import resource
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

from kvgraph.options import Options
from kvgraph.storage.allocator import Block

#: One request takes at most one part in so many of a thread's share of the pool.
_PARTS = 12
#: After so many requests during which nothing came from a disk, further ones are ignored.
_QUIET = 16


class ReadAhead:
    """It rests while the page cache serves every read. Another thread would then only cost time."""

    def __init__(self, options: Options) -> None:
        self._room = options.pool // _PARTS // options.workers
        self._threads = ThreadPoolExecutor(2 * options.workers, "kvgraph-reader")
        self._disk_reads, self._quiet = _disk_reads(), _QUIET

    def __call__(self, blocks: Iterable[Block]) -> None:
        """Start reading the first of some blocks. An error waits until the block is asked for."""
        reads, self._disk_reads = self._disk_reads, _disk_reads()
        self._quiet = self._quiet + 1 if reads == self._disk_reads else 0
        room = self._room
        for block in blocks if self._quiet < _QUIET else ():
            if not block.in_memory:
                if (room := room - block.nbytes) < 0:
                    break
                self._threads.submit(block.read_ahead)

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)


def _disk_reads() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_inblock
