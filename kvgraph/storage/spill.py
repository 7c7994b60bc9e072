"""The one path between memory and a backend: checksummed blocks, counted and timed."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from time import perf_counter

import numpy as np

from kvgraph.errors import CorruptionError, KvgraphError, StorageError
from kvgraph.storage.atomic import DAMAGE_ERRORS, storage_error
from kvgraph.storage.backends import backend_class
from kvgraph.storage.blocks import pack, unpack
from kvgraph.storage.budget import Budget
from kvgraph.storage.pool import Traffic
from kvgraph.storage.volumes import Site, Volume

_RECORD_BYTES = 500  # what a store and a backend keep in memory about a block on disk


class Spill:
    """Partitions of blocks, in a volume of its own or a shared one. It has none until the first is put."""

    def __init__(self, budget: Budget, traffic: Traffic) -> None:
        self._budget = budget
        self._traffic = traffic
        self._class = backend_class(budget.options.store)
        self.on_disk: bool = self._class.on_disk
        self._own: Volume | None = None
        self._shared: Volume | None = None
        #: The partitions that lie in the shared volume, and their numbers there.
        self._numbers: dict[int, int] = {}
        #: What each partition's blocks take in memory.
        self._sizes: dict[int, int] = {}
        #: The bytes of all blocks that it has ever put.
        self._written = 0
        self._closed = False
        self._lock = threading.Lock()
        self._pid = os.getpid()

    @property
    def inherited(self) -> bool:
        """Whether this process is a fork of the one that owns the backend, and so must not write to it."""
        return os.getpid() != self._pid

    def put(self, partition: int, key: bytes, arrays: Sequence[np.ndarray]) -> int:
        """Store arrays as one block, and return its size."""
        if self.inherited:
            raise StorageError("a forked process cannot spill to its parent's store: open one of its own")
        started = perf_counter()
        block = pack(partition.to_bytes(8) + key, arrays)
        kept = _RECORD_BYTES if self.on_disk else len(block)
        with self._writing(partition):
            volume, number = self._assign(partition, len(block))
            self._sizes[partition] = self._sizes.get(partition, 0) + kept
            self._budget.keep(kept)
            volume.sweep()
            volume.backend.put(number, key, block)
        self._traffic.add(spilled_bytes=len(block), write_seconds=perf_counter() - started)
        return len(block)

    def get(self, partition: int, key: bytes, size: int) -> list[np.ndarray]:
        """Return a block's arrays as bytes. Anything but the block as it was put is an error."""
        started = perf_counter()
        volume, number = self._find(partition)
        place = "the memory backend"
        if self.on_disk:
            place = f"the {self._class.__name__} in {self._folder(volume)}"
        try:
            block = volume.backend.get(number, key) if volume else None
        except (KvgraphError, MemoryError):
            raise
        except Exception as error:
            if isinstance(error, OSError) and error.errno and error.errno not in DAMAGE_ERRORS:
                raise StorageError(f"cannot read a block from {place}: {error.strerror}") from error
            raise CorruptionError(f"cannot read a block from {place}: {error}") from error
        arrays = unpack(partition.to_bytes(8) + key, block, size, place)
        self._traffic.add(read_bytes=size, read_seconds=perf_counter() - started)
        return arrays

    def drop(self, partition: int) -> None:
        """Free a partition's blocks, if it has any."""
        size = self._sizes.pop(partition, None)
        volume, number = self._find(partition)
        if size is not None and volume and not self.inherited:
            self._budget.keep(-size)
            with self._writing(partition):
                volume.backend.drop(number)
            self._numbers.pop(partition, None)

    def close(self) -> None:
        """Close its own volume, and free its space in the shared one."""
        self._budget.keep(-sum(self._sizes.values()))
        own = self._own
        shared = self._shared
        self._closed = True
        self._own = None
        self._shared = None
        self._sizes = {}
        if own:
            own.close()
        if shared and not self.inherited:
            self._leave_shared()
            with suppress(OSError):  # the space is freed with the volume
                shared.sweep()

    def _find(self, partition: int) -> tuple[Volume | None, int]:
        """Return a partition's volume, and its number there."""
        number = self._numbers.get(partition)
        if number is None:
            return self._own, partition
        return self._shared, number

    def _assign(self, partition: int, size: int) -> tuple[Volume, int]:
        """Like `_find`, but a partition that has no volume gets one for a block of `size` bytes."""
        with self._lock:
            if self._closed:
                raise StorageError("the store is closed")
            self._written += size
            volume, number = self._find(partition)
            if volume:
                return volume, number
            site = self._shared.site if self._shared else Site.of(self._class, self._budget.options.scratch)
            if site.has_room_for(self._written):
                self._own = Volume(site)
                return self._own, partition
            if self._shared is None:
                self._shared = site.shared()
                # When this spill is closed or collected, its partitions in the shared volume are dead.
                self._leave_shared = weakref.finalize(self, self._shared.dead.extend, self._numbers.values())
            number = self._numbers[partition] = next(self._shared.numbers)
            return self._shared, number

    def _folder(self, volume: Volume | None) -> Path:
        """Return the folder for an error to name."""
        if volume:
            return volume.folder
        return self._budget.options.scratch or Path("the scratch folder")

    @contextmanager
    def _writing(self, partition: int) -> Iterator[None]:
        """Word the error of a failed write, and give the volume that failed to no further spill."""
        try:
            yield
        except OSError as error:
            if isinstance(error, KvgraphError):
                raise
            volume, _ = self._find(partition)
            if volume:
                volume.site.stop_sharing(volume)
            advice = "Make room there, or name another folder with scratch= (--scratch)."
            raise storage_error(error, self._folder(volume), advice) from error
