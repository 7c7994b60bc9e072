"""Reads blocks on other threads before they are needed, so that the disk and the cores work at once."""

from __future__ import annotations

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

from kvgraph.machine import disk_reads
from kvgraph.options import Options
from kvgraph.storage.allocator import Block

#: A thread's share of the pool is divided by this to give the most that one request may read.
_PARTS = 12
#: Requests in a row during which nothing came from a disk, after which further requests are ignored.
_QUIET_REQUESTS = 16


class ReadAhead:
    """Reads ahead only while reads reach the disk. Reads from the page cache gain nothing by it."""

    def __init__(self, options: Options) -> None:
        self._room = options.pool // _PARTS // options.workers
        self._threads = ThreadPoolExecutor(2 * options.workers, "kvgraph-reader")
        self._disk_reads = disk_reads()
        self._quiet_requests = _QUIET_REQUESTS

    def __call__(self, blocks: Iterable[Block]) -> None:
        """Start reading as many of the blocks as there is room for. An error waits until a block is used."""
        reads = disk_reads()
        if reads == self._disk_reads:
            self._quiet_requests += 1
        else:
            self._quiet_requests = 0
        self._disk_reads = reads
        if self._quiet_requests >= _QUIET_REQUESTS:
            return
        room = self._room
        for block in blocks:
            if block.in_memory:
                continue
            room -= block.nbytes
            if room < 0:
                break
            self._threads.submit(block.read_ahead)

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)
