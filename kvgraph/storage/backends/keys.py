"""The keys of a durable store in LMDB or RocksDB, which each have one ordered key space.

Blocks come first, by partition and then by run. Each run has one more entry, by which it is found from its
number alone. docs/formats.md has the layout.
"""

from __future__ import annotations

import struct

#: A word, the partition and the run.
_PREFIX = struct.Struct(">4sQQ")
#: The length of a `run_prefix`.
PREFIX_SIZE = _PREFIX.size
#: The most bytes of a key within a run. LMDB's whole keys stop at 511.
LONGEST_KEY = 511 - PREFIX_SIZE
#: The length of a block's key in format 1. The value of an index key begins with one.
OLD_KEY_SIZE = 28


def run_prefix(partition: int, run: int) -> bytes:
    """Return how the keys of a run's blocks begin."""
    return _PREFIX.pack(b"leaf", partition, run)


def run_of(prefix: bytes) -> int:
    """Return the number of the run with this prefix."""
    return int.from_bytes(prefix[-8:])


def end_of(prefix: bytes) -> bytes:
    """Return the least key that is above all keys with a run's prefix."""
    return (int.from_bytes(prefix) + 1).to_bytes(len(prefix))


def run_key(run: int) -> bytes:
    """Return the key whose value is a run's prefix. In format 1, the run's index keys begin with it."""
    return b"run" + run.to_bytes(8)
