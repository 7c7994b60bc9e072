"""What one call works with: its budget, shelf, threads, team and stores."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, Self

from kvgraph.options import Options
from kvgraph.stores.budget import Budget
from kvgraph.stores.combiners import Combiner
from kvgraph.stores.messages import ItemType
from kvgraph.stores.shelf import Shelf
from kvgraph.stores.store import MessageStore
from kvgraph.stores.team import TEAM, Sink, Team
from kvgraph.threads import Lanes

#: A thread holds a block this many times over while it reads, converts, sorts and writes it.
_COPIES = 8


class Job:
    """A context whose stores and threads end with it. What it has shelved lives on."""

    def __init__(self, options: Options, pinned: int = 0) -> None:
        """`pinned` is what the job's graph already holds on the memory backend."""
        self.options = options
        self.team = TEAM.get(Team())
        self.budget = Budget(options, pinned)
        self.shelf = Shelf(self.budget)
        #: For ids and vertex attributes, which results share: they must not keep the edges' scratch alive.
        self.vertex_shelf = Shelf(self.budget)
        self.lanes = Lanes(options.workers)
        self._cleanup = ExitStack()
        self._stores: list[MessageStore] = []

    def exchange(
        self, kind: Any, owner: Callable[[int], int], combiner: Combiner | None = None
    ) -> tuple[Sink, MessageStore]:
        """A new store, and the sink through which all workers add to it. Read after `team.gather`."""
        store = MessageStore(self.budget, ItemType.parse(kind), combiner)
        self._stores = [*(each for each in self._stores if not each.closed), store]
        return self.team.connect(store, owner), store

    def limit_threads(self, size: int) -> None:
        """From now on, let only as many threads work as have room to hold `size` bytes each."""
        self.lanes.threads = min(self.lanes.threads, self.options.workers_for(size))

    def expect_blocks(self, size: int) -> None:
        """`limit_threads`, for work on blocks of `size` bytes."""
        self.limit_threads(size * _COPIES)

    def at_exit(self, callback: Callable[[], None]) -> None:
        """Have something called when the job ends."""
        self._cleanup.callback(callback)

    def __enter__(self) -> Self:
        self._cleanup.enter_context(self.budget)
        return self

    def __exit__(self, *_: object) -> None:
        with self._cleanup:
            for store in self._stores:
                self._cleanup.enter_context(store)
            self.team.disconnect(self._stores)
            self.lanes.close()
