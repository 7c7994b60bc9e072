"""The one path between memory and a backend: checksummed blocks, counted and timed."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from time import perf_counter

import numpy as np

from kvgraph.errors import CorruptionError, KvgraphError, StorageError
from kvgraph.stores.atomic import storage_error
from kvgraph.stores.backend import Backend
from kvgraph.stores.backends import backend_class
from kvgraph.stores.blocks import pack, unpack
from kvgraph.stores.budget import Budget, Traffic
from kvgraph.stores.scratch import Scratch, guard_against_sigterm

_RECORD_BYTES = 500  # what a store and a backend keep in memory about a block on disk


class Spill:
    """A backend and its scratch folder. Neither exists until the first block is put."""

    def __init__(self, budget: Budget, traffic: Traffic) -> None:
        self._budget, self._traffic = budget, traffic
        self._class = backend_class(budget.options.store)
        self.on_disk: bool = getattr(self._class, "on_disk", True)
        self._backend: Backend | None = None
        self._folder = budget.options.scratch or Path("the scratch folder")
        #: What each partition's blocks take in memory.
        self._sizes: dict[int, int] = {}
        self._lock, self._pid = threading.Lock(), os.getpid()
        self._cleanup = ExitStack()
        self._finalizer = weakref.finalize(self, self._cleanup.close)
        if self.on_disk:
            guard_against_sigterm()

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
        with self._writing():
            backend = self._backend or self._open()
            self._sizes[partition] = self._sizes.get(partition, 0) + kept
            self._budget.keep(kept)
            backend.put(partition, key, block)
        self._traffic.add(spilled_bytes=len(block), write_seconds=perf_counter() - started)
        return len(block)

    def get(self, partition: int, key: bytes, size: int) -> list[np.ndarray]:
        """Return a block's arrays as bytes. Anything but the block as it was put is an error."""
        started = perf_counter()
        place = f"the {self._class.__name__} in {self._folder}" if self.on_disk else "the memory backend"
        try:
            block = self._backend.get(partition, key) if self._backend else None
        except (KvgraphError, MemoryError):
            raise
        except Exception as error:
            raise CorruptionError(f"cannot read a block from {place}: {error}") from error
        arrays = unpack(partition.to_bytes(8) + key, block, size, place)
        self._traffic.add(read_bytes=size, read_seconds=perf_counter() - started)
        return arrays

    def drop(self, partition: int) -> None:
        size = self._sizes.pop(partition, None)
        if size is not None and self._backend and not self.inherited:
            self._budget.keep(-size)
            with self._writing():
                self._backend.drop(partition)

    def close(self) -> None:
        """Close the backend and remove its folder."""
        self._budget.keep(-sum(self._sizes.values()))
        self._backend, self._sizes = None, {}
        self._finalizer()

    def _open(self) -> Backend:
        with self._lock:
            if not self._finalizer.alive:
                raise StorageError("the store is closed")
            if self._backend is None:
                if self.on_disk:
                    scratch = Scratch(self._budget.options.scratch)
                    self._cleanup.callback(scratch.close)
                    self._folder = scratch.path
                self._backend = self._class(self._folder)
                self._cleanup.callback(self._backend.close)
            return self._backend

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if isinstance(error, KvgraphError):
                raise
            advice = "Make room there, or name another folder with scratch= (--scratch)."
            raise storage_error(error, self._folder, advice) from error
