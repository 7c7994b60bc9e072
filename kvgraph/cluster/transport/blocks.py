"""How blocks cross between machines: one side offers them, and the other fetches each when it is ready.

So a partition that moves never has to fit in memory, and the receiver sets the pace.
"""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np

from kvgraph.cluster.transport.communicator import usable
from kvgraph.cluster.transport.protocol import Entry, Key, Member
from kvgraph.options import MIB
from kvgraph.storage.allocator import Block, BlockAllocator

Arrays = tuple[np.ndarray, ...]
#: Small blocks travel together, up to this size.
PARCEL_BYTES = MIB
_PARCELS_KEPT = 4


class BlockServer:
    """Blocks on offer. They last as long as it does."""

    def __init__(self, member: Member, key: Key) -> None:
        self.member, self.key = member, key
        self.blocks: list[Block] = []

    def offer(self, block: Block) -> Entry:
        self.blocks.append(block)
        return Entry(self.member, self.key, len(self.blocks) - 1, block.layout)

    def parcel(self, first: int) -> list[Arrays]:
        """A block, and as many of those after it as fit in a parcel."""
        stop, size = first + 1, self.blocks[first].nbytes
        while stop < len(self.blocks) and (size := size + self.blocks[stop].nbytes + 256) <= PARCEL_BYTES:
            stop += 1
        return [block.get() for block in self.blocks[first:stop]]


class Deposit:
    """Blocks that a client has sent, since workers cannot fetch from it, and the partitions they make up."""

    def __init__(self, allocator: BlockAllocator) -> None:
        self.blocks: list[Block] = []
        self.partitions: list[tuple[int, Any]] = []
        self._allocator = allocator

    def add(self, blocks: list[Arrays], partitions: list[tuple[int, Any]]) -> None:
        with self._allocator.budget:
            self.blocks += [self._allocator.put(*map(usable, arrays)) for arrays in blocks]
        self.partitions += partitions


class Fetcher:
    """Reads other machines' blocks, and keeps the last few parcels for the blocks that follow."""

    def __init__(self, ask: Callable[[Entry], list[Arrays]]) -> None:
        self.fetched_bytes = 0
        self._ask, self._lock = ask, threading.Lock()
        self._parcels: deque[tuple[Entry, list[Arrays]]] = deque(maxlen=_PARCELS_KEPT)

    def read(self, entry: Entry) -> Arrays:
        with self._lock:
            for first, parcel in self._parcels:
                if first[:2] == entry[:2] and 0 <= entry.number - first.number < len(parcel):
                    return parcel[entry.number - first.number]
            parcel = [tuple(map(usable, arrays)) for arrays in self._ask(entry)]
            self.fetched_bytes += sum(array.nbytes for arrays in parcel for array in arrays)
            self._parcels.append((entry, parcel))
            return parcel[0]
