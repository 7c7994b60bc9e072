"""The keys of a durable store in LMDB or RocksDB, which each have one ordered key space.

Blocks come first, by partition and then vertex id. The blocks of a partition's runs lie among each other, so
after them each run has an index, in which a cursor finds that run's next block without passing the others'.
"""

from __future__ import annotations

STATE = b"state"
#: Where a block's key has its run.
RUN = slice(16, 24)
_INDEX = b"run"


def block_key(partition: int, run: int, key: bytes) -> bytes:
    """Return the partition, the block's last id, its run, and its position in the run."""
    return partition.to_bytes(8) + key[:8] + run.to_bytes(8) + key[8:]


def index_key(run: int, key: bytes = b"") -> bytes:
    """Return the key under which a run's index has the `block_key` of one of its blocks."""
    return _INDEX + run.to_bytes(8) + key
