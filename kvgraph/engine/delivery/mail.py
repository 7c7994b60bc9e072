"""Mail: all that delivery knows of a run."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import NamedTuple

from kvgraph.engine.delivery.channels import Channels, SuperstepCounts
from kvgraph.engine.delivery.kinds import BroadcastKind
from kvgraph.graph.adjacency import Adjacency
from kvgraph.graph.contents import Contents
from kvgraph.runtime.context import ExecutionContext


class Mail(NamedTuple):
    """A run's messages between two supersteps, and the graph that they travel on."""

    ctx: ExecutionContext
    graph: Contents
    channels: Channels
    #: What the last superstep did, on all workers.
    counts: SuperstepCounts
    #: Gives a context in which an exception is worded as the combiner's.
    blaming_combiner: Callable[[], AbstractContextManager[None]]

    def edges_of(self, kind: BroadcastKind) -> Adjacency:
        """Return the edges that a kind of broadcast goes along. All workers make the in-edges together."""
        return self.graph.in_edges(self.ctx) if kind.incoming else self.graph.edges

    def partition_bytes(self) -> int:
        """Return the bytes of one message for each vertex of a partition."""
        return self.channels.kind.dtype.itemsize << self.graph.partitioning.bits
