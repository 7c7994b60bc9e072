"""A graph's edges in one direction, with what is derived from them when it is first needed."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from kvgraph.arrays.items import ItemType
from kvgraph.graph.edges import TARGET, WEIGHT, EdgeBlock, EdgePartition, EdgeWriter
from kvgraph.graph.partitioning import Partitioning, edge_bytes
from kvgraph.graph.routing import Routes, build_routes, route_weights
from kvgraph.runtime.context import ExecutionContext
from kvgraph.runtime.shuffle import ShuffleWriter, shuffle
from kvgraph.storage.allocator import Block


@dataclass
class Adjacency:
    """This worker's edge partitions. An undirected edge is here twice, unless it is a loop."""

    partitioning: Partitioning
    attributes: dict[str, np.dtype[Any]]
    partitions: dict[int, EdgePartition]
    #: The edges of all workers.
    count: int
    routes: dict[int, Routes] | None = None
    flipped: Adjacency | None = None
    #: What `reader_of` has made, to read a few vertices' edges.
    pages: Any = field(default=None, init=False, repr=False, compare=False)
    #: What `routed_weights` has made for these `routes`. A graph with other weights may share those.
    _weights: dict[int, list[Block]] = field(default_factory=dict, init=False, repr=False, compare=False)
    #: The running calls that have asked for `routes` or `flipped`.
    _users: set[ExecutionContext] = field(default_factory=set, init=False, repr=False, compare=False)
    _lock: threading.RLock = field(default_factory=threading.RLock, init=False, repr=False, compare=False)

    @classmethod
    def of(
        cls,
        ctx: ExecutionContext,
        partitioning: Partitioning,
        attributes: dict[str, np.dtype[Any]],
        partitions: dict[int, EdgePartition],
    ) -> Adjacency:
        count = sum(ctx.comm.all_gather(sum(partition.count for partition in partitions.values())))
        return cls(partitioning, attributes, partitions, count)

    @classmethod
    def sorted(
        cls,
        ctx: ExecutionContext,
        partitioning: Partitioning,
        attributes: dict[str, np.dtype[Any]],
        tasks: Sequence[int],
        edges_of: Callable[[int], Iterable[EdgeBlock]],
    ) -> Adjacency:
        """Make edge partitions from edges in any order, by shuffling each to its source.

        `edges_of(task)` yields int32 source indexes with columns. A vertex's edges keep the tasks' order.
        `partitioning` must suit the attributes: see `Partitioning.for_edges_with`.
        """
        kind = ItemType.parse([(TARGET, np.int32), *attributes.items()] if attributes else np.int32)
        ctx.expect_blocks(kind.dtype.itemsize << partitioning.edge_bits)

        def send(task: int, out: ShuffleWriter) -> None:
            for sources, columns in edges_of(task):
                rows = np.empty(len(sources), kind.dtype) if attributes else columns[TARGET]
                for name in kind.dtype.names or ():
                    rows[name] = columns[name]
                out.send(sources, rows)

        def receive(partition: int) -> EdgePartition:
            writer = EdgeWriter(ctx.allocator, partitioning, partition, attributes)
            for sources, offsets, rows in edges.batches(partition):
                writer.degrees[sources] += np.diff(offsets)
                writer.append(
                    {name: rows[name] for name in rows.dtype.names} if attributes else {TARGET: rows}
                )
            return writer.finish()

        edges = shuffle(ctx, partitioning, kind, send, tasks)
        return cls.of(ctx, partitioning, attributes, edges.each(receive))

    @property
    def block_bytes(self) -> int:
        """The size of the longest block of edges, in all its columns."""
        return edge_bytes(self.attributes.values()) * min(1 << self.partitioning.edge_bits, self.count)

    @property
    def _own_count(self) -> int:
        return sum(own.count for own in self.partitions.values())

    def with_room_for(self, ctx: ExecutionContext, dtypes: Iterable[np.dtype[Any]]) -> Adjacency:
        """Return the same edges, in shorter blocks if further columns of these types need that."""
        dtypes = [*self.attributes.values(), *dtypes]
        partitioning = self.partitioning.for_edges_with(dtypes)
        ctx.expect_blocks(edge_bytes(dtypes) * min(1 << partitioning.edge_bits, self.count))
        if partitioning == self.partitioning:
            return self

        def cut(partition: int) -> EdgePartition:
            old = self.partitions[partition]
            writer = EdgeWriter(ctx.allocator, partitioning, partition, self.attributes)
            writer.degrees += np.diff(old.offsets)
            for number in range(old.blocks):
                writer.append({name: old.block(name, number) for name in old.columns})
            return writer.finish()

        partitions = ctx.threads.by_item(sorted(self.partitions), cut)
        return Adjacency(partitioning, self.attributes, partitions, self.count, self.routes)

    def routing(self, ctx: ExecutionContext) -> dict[int, Routes]:
        """Return the routing tables, which are made on first use."""
        self._use(ctx)
        if self.routes is None:
            self.routes = build_routes(ctx, self.partitioning, self.partitions)
            self._weights = {}
        return self.routes

    def routed_weights(self, ctx: ExecutionContext) -> dict[int, list[Block]]:
        """Return the weights, if any, in the order of the routing tables. They are copied on first use."""
        routes = self.routing(ctx)
        if WEIGHT in self.attributes and not all(ctx.comm.all_gather(len(self._weights) == len(routes))):
            ctx.require_scratch(self._own_count * 8, "a weighted broadcast")
            self._weights = route_weights(ctx, self.partitioning, self.partitions, routes)
        return self._weights

    def reverse(self, ctx: ExecutionContext) -> Adjacency:
        """Return the edges from their other ends, made on first use. A vertex has them by source."""

        def flip(partition: int) -> Iterator[EdgeBlock]:
            for sources, columns in self.partitions[partition].batches():
                yield columns[TARGET], columns | {TARGET: sources + self.partitioning.start(partition)}

        self._use(ctx)
        if self.flipped is None:
            ctx.require_scratch(self._own_count * edge_bytes(self.attributes.values()), "reversing the edges")
            mine = sorted(self.partitions)
            self.flipped = Adjacency.sorted(ctx, self.partitioning, self.attributes, mine, flip)
        return self.flipped

    def _use(self, ctx: ExecutionContext) -> None:
        with self._lock:
            if ctx not in self._users:
                self._users.add(ctx)
                ctx.at_exit(partial(_release, weakref.ref(self), ctx))

    def all_blocks(self) -> Iterator[Block]:
        for partition in self.partitions.values():
            yield from partition.all_blocks()
        for routes in (self.routes or {}).values():
            yield from routes.all_blocks()
        for blocks in self._weights.values():
            yield from blocks
        if self.flipped:
            yield from self.flipped.all_blocks()


def _release(reference: weakref.ref[Adjacency], ctx: ExecutionContext) -> None:
    """Drop pinned reversed edges, routing tables and weights when their last user ends: they cannot spill.

    A graph that is itself on the memory backend keeps its routing tables.
    """
    edges = reference()
    if edges is None:
        return
    with edges._lock:
        edges._users.discard(ctx)
        if edges._users:
            return
        if any(block.pinned for blocks in edges._weights.values() for block in blocks):
            edges._weights = {}
        if edges.flipped and any(own.index.pinned for own in edges.flipped.partitions.values()):
            edges.flipped = None
        for partition, routes in (edges.routes or {}).items():
            if routes.reached.pinned and not edges.partitions[partition].index.pinned:
                edges.routes = None
                break
