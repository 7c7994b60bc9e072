"""What one call works with: its budget, block allocators, threads, communicator and stores."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, Self

from kvgraph.arrays.items import ItemType
from kvgraph.log import log, spill
from kvgraph.options import MIB, Options
from kvgraph.progress import is_shown, telling_of_compiling
from kvgraph.runtime.communicator import COMMUNICATOR, Communicator, Sink
from kvgraph.runtime.threads import WorkerThreads
from kvgraph.storage.allocator import BlockAllocator
from kvgraph.storage.budget import Budget
from kvgraph.storage.process import BUFFER_POOL
from kvgraph.storage.readahead import ReadAhead
from kvgraph.storage.scratch import require_space
from kvgraph.stores.shuffle.store import ShuffleStore

#: A thread holds a block this many times over while it reads, converts, sorts and writes it.
COPIES = 8
#: Scratch up to this size is not checked beforehand: writing it would find a full disk just as soon.
_NO_LONG_JOB = 16 * MIB


class ExecutionContext:
    """A context whose stores and threads end with it. The blocks that it has made live on."""

    def __init__(self, options: Options, pinned: int = 0) -> None:
        """`pinned` is what the call's graph already holds on the memory backend."""
        self.options = options
        self.comm = COMMUNICATOR.get(Communicator())
        self.budget = Budget(options, pinned)
        self.allocator = BlockAllocator(self.budget)
        #: For ids and vertex attributes, which results share: they must not keep the edges' scratch alive.
        self.vertex_allocator = BlockAllocator(self.budget)
        self.threads = WorkerThreads(options.workers)
        self.read_ahead = ReadAhead(options)
        self._cleanup = ExitStack()
        self._spilled_before = BUFFER_POOL.traffic.spilled_bytes
        self._stores: list[ShuffleStore] = []

    def exchange(self, kind: Any, owner: Callable[[int], int], *combining: Any) -> tuple[Sink, ShuffleStore]:
        """Return the sink through which all workers add to a new store, and that store.

        Read it after `comm.barrier`. `combining` are the further arguments of `ShuffleStore`.
        """
        store = ShuffleStore(self.budget, ItemType.parse(kind), *combining)
        self._stores = [*(each for each in self._stores if not each.closed), store]
        return self.comm.connect(store, owner), store

    def require_scratch(self, size: int, what: str) -> None:
        """Refuse at once to make `size` bytes or more, if the budget and the disk cannot hold them."""
        if self.allocator.spill.on_disk and size > self.options.memory + _NO_LONG_JOB:
            require_space(self.options.scratch, size - self.options.memory, what)

    def limit_threads(self, size: int) -> None:
        """From now on, let only as many threads work as have room to hold `size` bytes each."""
        self.threads.count = min(self.threads.count, self.options.workers_for(size))

    def expect_blocks(self, size: int) -> None:
        """`limit_threads`, for work on blocks of `size` bytes."""
        self.limit_threads(size * COPIES)

    def at_exit(self, callback: Callable[[], None]) -> None:
        """Have something called when the context ends."""
        self._cleanup.callback(callback)

    def __enter__(self) -> Self:
        self._cleanup.enter_context(self.budget)
        if is_shown(self.options):
            self._cleanup.enter_context(telling_of_compiling())
        return self

    def __exit__(self, *_: object) -> None:
        with self._cleanup:
            for store in self._stores:
                self._cleanup.enter_context(store)
            self.comm.disconnect(self._stores)
            self.threads.close()
            self.read_ahead.close()
        spilled = self.budget.traffic.spilled_bytes, BUFFER_POOL.traffic.spilled_bytes - self._spilled_before
        if any(spilled):
            log(f"{spill(*spilled)} in all")
