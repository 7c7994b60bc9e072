"""The communicator: how the workers of a call meet.

Every worker runs the same code on the partitions it owns. Workers affect each other in two ways only:
they add to each other's stores, and they all-gather small values at a barrier. Each must make these calls
in the same order.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, Protocol, TypeVar

from kvgraph.stores.shuffle.store import ShuffleStore

T = TypeVar("T")


class Sink(Protocol):
    """The writing half of a store."""

    def add(
        self, partition: int, vertex_ids: Any, messages: Any, key: int = 0, *, copy: bool = True
    ) -> None: ...


class Communicator:
    """One worker alone. A cluster overrides the methods."""

    rank = 0
    size = 1
    #: Whether the workers have learnt, at an all-gather, that they are to `regroup`.
    stop_agreed = False

    def all_gather(self, value: T) -> list[T]:
        """Wait until all that was added has arrived, and return every worker's value, by rank."""
        return [value]

    def concatenate(self, items: list[T]) -> list[T]:
        """All-gather lists, and return their items in one."""
        return [item for found in self.all_gather(items) for item in found]

    def barrier(self) -> None:
        """Wait for every worker, and until all that was added has arrived."""
        self.all_gather(None)

    def connect(self, store: ShuffleStore, owner: Callable[[int], int]) -> Sink:
        """Return a way to add to `store` on whichever worker has the rank `owner(partition)`."""
        return store

    def disconnect(self, stores: Sequence[ShuffleStore]) -> None:
        """Let nothing more arrive in some stores, so that they can be closed even without a barrier."""

    def adopt(self, run: Any) -> bool:
        """Give a new run the state that an earlier set of workers left off with, if there is any."""
        return False

    def regroup(self, run: Any) -> None:
        """Between two supersteps: end the call here, if other workers are to go on with the run."""


#: The communicator of the calls that this thread makes. Unset, each call has one worker.
COMMUNICATOR: ContextVar[Communicator] = ContextVar("communicator")
