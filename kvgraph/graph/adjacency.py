"""A graph's edges in one direction, with what is derived from them when it is first needed."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from kvgraph.graph.edges import TARGET, EdgeColumns, EdgePartition, sort_edges
from kvgraph.graph.layout import Layout
from kvgraph.graph.routing import Routes, build_routes
from kvgraph.stores.job import Job
from kvgraph.stores.shelf import Block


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

    def routing(self, job: Job) -> dict[int, Routes]:
        """The routing tables."""
        if self.routes is None:
            self.routes = build_routes(job, self.layout, self.partitions)
        return self.routes

    def reverse(self, job: Job) -> Adjacency:
        """The same edges from their other ends. A vertex has them in order of their sources."""

        def flip(partition: int) -> Iterator[tuple[np.ndarray, EdgeColumns]]:
            for sources, columns in self.partitions[partition].batches():
                yield columns[TARGET], columns | {TARGET: sources + self.layout.start(partition)}

        if self.flipped is None:
            layout = self.layout
            partitions = sort_edges(job, layout, self.attributes, sorted(self.partitions), flip, layout.group)
            self.flipped = Adjacency(layout, self.attributes, partitions, self.count)
        return self.flipped

    def all_blocks(self) -> Iterator[Block]:
        for partition in self.partitions.values():
            yield from partition.all_blocks()
        for routes in (self.routes or {}).values():
            yield from routes.all_blocks()
        if self.flipped:
            yield from self.flipped.all_blocks()
