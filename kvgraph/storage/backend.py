"""What a backend has to do: put, get and drop blocks of bytes."""

from __future__ import annotations

from abc import ABC, abstractmethod
from pathlib import Path
from typing import ClassVar


class Backend(ABC):
    """Keeps the blocks that a store could not hold in memory.

    Buffering, sorting, merging and checksums all happen above this layer. A backend is made the
    first time a block spills, in an empty private folder that is removed after `close`. Nothing has
    to survive the process, so nothing needs syncing.

    Several threads call it at once, but never `put` or `drop` on the same partition at once.
    Partitions are numbers from 0 to 2^63 - 1. Keys are at most 32 bytes and sort by the first vertex
    id in the block. A key is put at most once between two drops of its partition.
    """

    #: False for a backend whose blocks stay in this process. They then count against the budget,
    #: and no folder is made.
    on_disk: ClassVar[bool] = True

    def __init__(self, directory: Path) -> None:
        self.directory = directory

    @abstractmethod
    def put(self, partition: int, key: bytes, block: memoryview) -> None:
        """Keep a block. The caller never changes it afterwards. A full disk raises OSError."""

    @abstractmethod
    def get(self, partition: int, key: bytes) -> bytes | bytearray | memoryview | None:
        """Return a block, or None if it is missing.

        The result must stay valid after `drop` and `close`. A writable buffer becomes the caller's
        own; a read-only one is copied.
        """

    @abstractmethod
    def drop(self, partition: int) -> None:
        """Forget a partition's blocks, if it has any, and free or reuse their space."""

    def close(self) -> None:  # noqa: B027 - a backend with nothing open need not define it
        """Release files and memory. No other call follows."""
