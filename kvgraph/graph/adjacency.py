"""A graph's edges in one direction, with what is derived from them when it is first needed."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np

from kvgraph.graph.edges import TARGET, EdgeColumns, EdgePartition, EdgeWriter, sort_edges
from kvgraph.graph.layout import Layout, edge_bytes
from kvgraph.graph.routing import Routes, build_routes
from kvgraph.stores.job import Job
from kvgraph.stores.shelf import Block

_sharing = threading.RLock()


@dataclass
class Adjacency:
    """This worker's edge partitions. An undirected edge is here twice, unless it is a loop."""

    layout: Layout
    attributes: dict[str, np.dtype[Any]]
    partitions: dict[int, EdgePartition]
    #: The edges of all workers.
    count: int
    routes: dict[int, Routes] | None = None
    flipped: Adjacency | None = None
    #: The running jobs that have asked for `routes` or `flipped`.
    _users: set[Job] = field(default_factory=set, init=False, repr=False, compare=False)

    @classmethod
    def of(
        cls,
        job: Job,
        layout: Layout,
        attributes: dict[str, np.dtype[Any]],
        partitions: dict[int, EdgePartition],
    ) -> Adjacency:
        count = sum(job.team.gather(sum(partition.count for partition in partitions.values())))
        return cls(layout, attributes, partitions, count)

    @classmethod
    def sorted(
        cls,
        job: Job,
        layout: Layout,
        attributes: dict[str, np.dtype[Any]],
        items: Sequence[int],
        edges_of: Callable[[int], Iterable[tuple[np.ndarray, EdgeColumns]]],
        group: Callable[[int], object],
    ) -> Adjacency:
        """The edges that `sort_edges` is given, in blocks that suit their attributes."""
        layout = layout.for_edges_with(attributes.values())
        return cls.of(job, layout, attributes, sort_edges(job, layout, attributes, items, edges_of, group))

    @property
    def block_bytes(self) -> int:
        """The size of the longest block of edges, in all its columns."""
        return edge_bytes(self.attributes.values()) * min(1 << self.layout.edge_bits, self.count)

    def first_blocks(self) -> dict[int, int]:
        """The number of each partition's first block, counting through this worker's partitions in order."""
        mine = sorted(self.partitions)
        return dict(zip(mine, accumulate((self.partitions[p].blocks for p in mine), initial=0), strict=False))

    def with_room_for(self, job: Job, dtypes: Iterable[np.dtype[Any]]) -> Adjacency:
        """The same edges, in shorter blocks if further columns of these types need that."""
        dtypes = [*self.attributes.values(), *dtypes]
        layout, mine = self.layout.for_edges_with(dtypes), sorted(self.partitions)
        job.expect_blocks(edge_bytes(dtypes) * min(1 << layout.edge_bits, self.count))
        if layout == self.layout:
            return self

        def cut(partition: int) -> EdgePartition:
            old, writer = (
                self.partitions[partition],
                EdgeWriter(job.shelf, layout, partition, self.attributes),
            )
            writer.degrees += np.diff(old.offsets)
            for number in range(old.blocks):
                writer.append({name: old.block(name, number) for name in old.columns})
            return writer.finish()

        partitions = dict(zip(mine, job.lanes.each(mine, cut), strict=True))
        return Adjacency(layout, self.attributes, partitions, self.count, self.routes)

    def routing(self, job: Job) -> dict[int, Routes]:
        """The routing tables."""
        self._use(job)
        if self.routes is None:
            self.routes = build_routes(job, self.layout, self.partitions)
        return self.routes

    def reverse(self, job: Job) -> Adjacency:
        """The same edges from their other ends. A vertex has them in order of their sources."""

        def flip(partition: int) -> Iterator[tuple[np.ndarray, EdgeColumns]]:
            for sources, columns in self.partitions[partition].batches():
                yield columns[TARGET], columns | {TARGET: sources + self.layout.start(partition)}

        self._use(job)
        if self.flipped is None:
            layout = self.layout
            partitions = sort_edges(job, layout, self.attributes, sorted(self.partitions), flip, layout.group)
            self.flipped = Adjacency(layout, self.attributes, partitions, self.count)
        return self.flipped

    def _use(self, job: Job) -> None:
        with _sharing:
            if job not in self._users:
                self._users.add(job)
                job.at_exit(partial(_release, weakref.ref(self), job))

    def all_blocks(self) -> Iterator[Block]:
        for partition in self.partitions.values():
            yield from partition.all_blocks()
        for routes in (self.routes or {}).values():
            yield from routes.all_blocks()
        if self.flipped:
            yield from self.flipped.all_blocks()


def _release(reference: weakref.ref[Adjacency], job: Job) -> None:
    """What was derived on the memory backend cannot give way to other calls, so it ends with its users.

    A graph that is itself on that backend keeps its routing tables.
    """
    if (edges := reference()) is None:
        return
    with _sharing:
        edges._users.discard(job)
        if edges._users:
            return
        if edges.flipped and any(own.index.pinned for own in edges.flipped.partitions.values()):
            edges.flipped = None
        if any(r.reached.pinned > edges.partitions[p].index.pinned for p, r in (edges.routes or {}).items()):
            edges.routes = None
