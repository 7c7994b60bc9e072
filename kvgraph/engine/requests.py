"""The log of what a partition's vertices have asked for in a superstep, in the order they asked."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from kvgraph.arrays.items import Column, ItemType, concatenate
from kvgraph.graph.build.dictionary import TEXT, common_dtype
from kvgraph.graph.contents import Contents
from kvgraph.runtime.buffers import SendBuffers
from kvgraph.runtime.context import ExecutionContext
from kvgraph.storage.budget import Budget
from kvgraph.storage.workspace import Use
from kvgraph.stores.shuffle.store import ShuffleStore

#: A program changes the graph only if it mentions one of these.
METHODS = {"send_to_id", "add_vertex", "remove_vertex", "add_edge", "remove_edge", "set_weight"}
#: The kinds of request. A vertex or a message has a target alone.
SEND, ADD_VERTEX, REMOVE_VERTEX, ADD_EDGE, REMOVE_EDGE, SET_WEIGHT = range(6)
REQUEST = ItemType.parse([("kind", "i4"), ("source", "i4"), ("target", "i4"), ("weight", "f8")])
#: An end that is named by id. Its id is the next one in the log of ids.
BY_ID = -1
#: The logs that vertices write: the requests, and beside them their ids, messages and first values.
REQUESTS, IDS, MESSAGES, VALUES = range(4)
INDEX = ItemType(np.dtype(np.int32))


class Logs:
    """Each log is a store in which a partition's entries all have the id 0, and so keep their order."""

    def __init__(
        self, ctx: ExecutionContext, graph: Contents, message: ItemType, value: ItemType, names: set[str]
    ) -> None:
        self._ctx = ctx
        ids = TEXT if graph.has_text_ids else ItemType.parse(common_dtype({graph.ids.kind.dtype}))
        self.kinds = REQUEST, ids, message, value
        #: Whether sends by index are logged too, to keep their order among sends by id.
        self.holds_sends = "send_to_id" in names
        self.stores = [self._local_store(kind) for kind in self.kinds]
        #: The index of each logged id, once the barrier has found it.
        self.indexes = self._local_store(INDEX)
        #: The least and greatest id of this worker's partitions, by partition and size.
        self.id_ranges: dict[tuple[int, int], tuple[Any, Any]] = {}

    def writer(self) -> LogWriter:
        return LogWriter(self.stores, self._ctx.budget)

    def requests(self, partition: int) -> Iterator[np.ndarray]:
        return (piece.messages for piece in self.stores[REQUESTS].scan(partition))

    def clear(self, partition: int) -> None:
        for store in (*self.stores, self.indexes):
            store.clear(partition)

    def close(self) -> None:
        for store in (*self.stores, self.indexes):
            store.close()

    def _local_store(self, kind: ItemType) -> ShuffleStore:
        store = ShuffleStore(self._ctx.budget, kind)
        self._ctx.at_exit(store.close)
        return store


class LogWriter:
    """One thread's way into the logs: a single send buffer for each."""

    def __init__(self, stores: list[ShuffleStore], budget: Budget) -> None:
        self.buffers = [SendBuffers(s, s.kind, 1, budget.reserve(Use.LOG, len(stores))) for s in stores]

    def enter(self, partition: int) -> None:
        for buffers in self.buffers:
            buffers.channel = 1, partition

    def flush(self) -> None:
        for buffers in self.buffers:
            buffers.flush()


class LogReader:
    """Reads a log's entries in order, a given number at a time."""

    def __init__(self, columns: Iterable[Column]) -> None:
        self._columns = iter(columns)
        #: What is left of the last column that was begun.
        self._rest: Column = np.empty(0)

    @classmethod
    def of(cls, store: ShuffleStore, partition: int) -> LogReader:
        return cls(piece.messages for piece in store.scan(partition))

    def pieces(self, count: int) -> Iterator[tuple[slice, Column]]:
        """Yield the next `count` items in pieces that fit in memory, each with its place among them."""
        done = 0
        while done < count:
            rest = self._rest if len(self._rest) else next(self._columns)
            piece = rest[: count - done]
            self._rest = rest[count - done :]
            yield slice(done, done + len(piece)), piece
            done += len(piece)

    def take(self, count: int) -> Column:
        """Return the next `count` items, which must be at least one."""
        return concatenate([piece for _, piece in self.pieces(count)])


def ends_of(requests: np.ndarray) -> np.ndarray:
    """Return a row of source and target for each request. Read by rows, they match the logged ids."""
    return np.stack([requests["source"], requests["target"]], axis=1)
