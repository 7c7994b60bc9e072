"""What a backend has to do: put, get and drop blocks of bytes; and for a store with a path, keep runs."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import ClassVar

from kvgraph.errors import InputError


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
    #: False for a backend that unlinks its files as soon as they are open, so that the system frees them
    #: however the process ends. Its `directory` is then the scratch folder itself, which others use too.
    needs_folder: ClassVar[bool] = True

    def __init__(self, directory: Path) -> None:
        self.directory = directory

    @classmethod
    def open(cls, directory: Path, *, readonly: bool, compression: str | None) -> DurableBackend:
        """Open the runs that are kept in a folder, which is empty the first time. Only `path=` needs this."""
        raise InputError(f"{cls.__name__} keeps nothing between processes, so it cannot take path=")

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


class DurableBackend(ABC):
    """Keeps sorted runs of blocks, and the state of the last commit, which says what the runs are.

    A run has a number that no other in the folder has had, and never changes. A block's key is 12 bytes:
    8 zero bytes, and its position in its run, big-endian.

    Calls come one at a time, from any thread. One process writes. A read-only backend shows the commit that
    was newest when it was opened, whatever the writer does afterwards.
    """

    @abstractmethod
    def state(self) -> bytes | None:
        """Return what the last commit was given, or None before the first."""

    @abstractmethod
    def write(self, partition: int, run: int, blocks: Iterator[tuple[bytes, memoryview]]) -> None:
        """Keep a new run, whose keys ascend. The iterator may call `seek`. A full disk raises OSError."""

    @abstractmethod
    def seek(self, partition: int, run: int, key: bytes, count: int) -> list[bytes | memoryview]:
        """Return up to `count` blocks of a committed run, from the first whose key is at least `key`."""

    @abstractmethod
    def drop_runs(self, start: int, stop: int) -> None:
        """Forget the runs in a range of numbers, if there are any, and free or reuse their space."""

    @abstractmethod
    def commit(self, state: bytes) -> None:
        """Sync all that was written, and replace the state, so that a crash leaves the old one or the new.

        Writes and drops may reach the disk earlier: no commit names the runs that they are of.
        """

    def verify(self) -> None:  # noqa: B027 - the store checks every block itself
        """Raise if structures of the backend's own are damaged."""

    @abstractmethod
    def close(self) -> None:
        """Release files and memory, without a commit. No other call follows."""


class Snapshot(ABC):
    """One commit of an `OrderedBackend`. Any thread may read it, also while the writer writes or commits.

    It ends when it is collected, or when its backend closes. Calls then raise InputError.
    """

    @abstractmethod
    def state(self) -> bytes | None:
        """Return what the commit was given, or None before the first."""

    @abstractmethod
    def find(self, key: bytes) -> bytes | None:
        """Return the value of the first whole database key that is at least `key`, or None if there is none.

        Past the end of a run, that is another run's block or a value that is no block at all.
        """

    @abstractmethod
    def seek(self, partition: int, run: int, key: bytes, count: int) -> list[bytes]:
        """Return `count` blocks of a run, from the first whose key is at least `key`, or fewer at its end."""

    @abstractmethod
    def old_blocks(self, run: int) -> Iterator[bytes]:
        """Yield the blocks of a run of format 1, in order. A block that is missing is empty."""


class OrderedBackend(DurableBackend):
    """A database that keeps its keys in order, so that a commit can change single blocks of a run.

    A block's whole database key is `keys.run_prefix(partition, run)` and then its key in the run.
    """

    #: The most bytes that a key within a run may have. `write` and `seek` take keys of any length up to it.
    longest_key: int

    @abstractmethod
    def snapshot(self) -> Snapshot:
        """Return the newest commit, even if the backend is read-only. Any thread may call it at any time."""

    @abstractmethod
    def release(self) -> None:
        """Let go of the commit that `state` and `seek` show. Their next call takes the newest."""

    @abstractmethod
    def commit(self, state: bytes, changes: Sequence[tuple[bytes, bytes | None]] = ()) -> None:
        """Commit as a `DurableBackend` does, and in the same step change some blocks.

        Each change is a whole database key with its new value, or None to delete it. They apply in order.
        """
