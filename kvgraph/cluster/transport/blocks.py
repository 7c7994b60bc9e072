"""How blocks cross between machines: one side offers them, and the other fetches each when it is ready.

So a partition that moves never has to fit in memory, and the receiver sets the pace.
"""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from kvgraph.cluster.transport.links import usable
from kvgraph.cluster.transport.protocol import BlockRef, Key, Member
from kvgraph.options import MIB
from kvgraph.storage.allocator import Block, BlockAllocator

Arrays = tuple[np.ndarray, ...]
#: Small blocks travel together, in batches of up to this size.
BATCH_BYTES = MIB
_BATCHES_KEPT = 4


class BlockServer:
    """Blocks that other machines may fetch. They last as long as it does."""

    def __init__(self, member: Member, key: Key) -> None:
        self.member = member
        self.key = key
        self.blocks: list[Block] = []

    def offer(self, block: Block) -> BlockRef:
        self.blocks.append(block)
        return BlockRef(self.member, self.key, len(self.blocks) - 1, block.layout)

    def batch(self, first: int, limit: int = BATCH_BYTES) -> list[Arrays]:
        """Return the arrays of a block, and of as many blocks after it as fit in `limit` bytes."""
        stop = first + 1
        size = self.blocks[first].nbytes
        while stop < len(self.blocks) and (size := size + self.blocks[stop].nbytes + 256) <= limit:
            stop += 1
        return [block.get() for block in self.blocks[first:stop]]


class StagingArea(BlockServer):
    """A block server that is written as an archive is: by a suspended run, or by a client's upload."""

    def __init__(self, member: Member, key: Key, allocator: BlockAllocator) -> None:
        super().__init__(member, key)
        self.allocator = allocator
        self.directory: dict[Any, Any] = {}

    def put(self, arrays: Sequence[np.ndarray]) -> BlockRef:
        """Copy arrays into a new block, and return its reference."""
        return self.offer(self.allocator.put(*(array.copy() for array in arrays)))


class Fetcher:
    """Reads other machines' blocks, and keeps the last few batches for the blocks that follow."""

    def __init__(self, ask: Callable[..., list[Arrays]]) -> None:
        """`ask(member, operation, *args)` makes a request of a worker's agent."""
        self.fetched_bytes = 0
        self._ask = ask
        self._lock = threading.Lock()
        self._batches: deque[tuple[BlockRef, list[Arrays]]] = deque(maxlen=_BATCHES_KEPT)

    def read(self, ref: BlockRef) -> Arrays:
        with self._lock:
            for first, batch in self._batches:
                if first[:2] == ref[:2] and 0 <= ref.number - first.number < len(batch):
                    return batch[ref.number - first.number]
            received = self._ask(ref.member, "block_batch", ref.server, ref.number)
            batch = [tuple(map(usable, arrays)) for arrays in received]
            self.fetched_bytes += sum(array.nbytes for arrays in batch for array in arrays)
            self._batches.append((ref, batch))
            return batch[0]
