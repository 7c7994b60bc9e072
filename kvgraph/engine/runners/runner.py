"""Runner: one thread's way of computing partitions. This part is common to all kinds of program."""

from __future__ import annotations

import bisect
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from kvgraph.arrays.items import Batch, Column
from kvgraph.engine.aggregators import Subtotal
from kvgraph.engine.delivery.base import Delivery
from kvgraph.engine.delivery.channels import DIRECT, PENDING, SuperstepCounts
from kvgraph.engine.delivery.inbox import Inbox
from kvgraph.engine.delivery.kinds import PLAIN, BroadcastKind
from kvgraph.engine.run import Run
from kvgraph.graph.edges import EdgePartition
from kvgraph.runtime.buffers import SendBuffers
from kvgraph.storage.allocator import Block

#: From this degree on, a vertex's edges may not fit, so its id is looked up for the error to name.
_HUB_DEGREE = 1 << 16
#: In a graph without weights, the least number of ones that are made at a time, to serve many vertices.
_LEAST_ONES = 1 << 14


class ThreadReport(NamedTuple):
    """What one thread did in a superstep."""

    counts: SuperstepCounts
    #: For each partition computed, the subtotals of the aggregators that it contributed to.
    subtotals: dict[int, dict[str, Subtotal]]


class Runner(ABC):
    """It lasts for a run. `compute_range` computes a range of partitions in a superstep."""

    def __init__(self, run: Run, thread: int) -> None:
        self.run = run
        self.thread = thread
        self.counts = SuperstepCounts()
        self.log = run.logs.writer() if run.logs else None
        #: The send buffers for emitted rows, if the program declares any.
        self.emitted: SendBuffers | None = None
        #: The current partition, its first index, and its number of vertices.
        self.partition = 0
        self.start = 0
        self.size = 0
        self._subtotals: dict[int, dict[str, Subtotal]] = {}
        #: The ordering key of what the current range of partitions sends.
        self._key = 0
        #: The send buffers for each kind of broadcast that the range of partitions has asked for.
        self._pending: dict[BroadcastKind, SendBuffers] = {}
        #: The directions of the edges that the current partition has asked for.
        self._directions: set[bool] = set()

    def compute_range(self, delivery: Delivery, first: int, tasks: Iterator[int]) -> None:
        """Compute the partitions of a range of a delivery's tasks, which starts at partition `first`."""
        run = self.run
        self._key = first
        self.direct = self._buffers(DIRECT)
        self.emitted = run.emitter.buffers(one_at_a_time=True) if run.emitter else None
        self._pending.clear()
        self.begin()
        for inbox in delivery.inboxes(tasks):
            self.move_to(inbox.partition)
            delivery.read_ahead(self.partition, self._blocks_of)
            self._directions.clear()
            flags = run.state.get_flags(self.partition)
            self._subtotals[self.partition] = self.compute(inbox, flags)
            run.state.set_flags(self.partition, flags)
            for buffers in self._pending.values():
                buffers.flush()
            if self.emitted:
                self.emitted.flush()
        self.direct.release()
        self.counts.direct += self.direct.sent

    def move_to(self, partition: int) -> None:
        partitioning = self.run.graph.partitioning
        self.partition = partition
        self.start = partitioning.start(partition)
        self.size = partitioning.size(partition)

    def pending(self, kind: BroadcastKind) -> SendBuffers:
        """Return the send buffers for a kind of broadcast."""
        if kind not in self._pending:
            self._pending[kind] = self._buffers(PENDING, kind)
        return self._pending[kind]

    def _buffers(self, channel: int, kind: BroadcastKind = PLAIN) -> SendBuffers:
        channels = self.run.channels
        buffers = channels.buffers(self.thread, channel, self.run.graph.partitioning.partitions, kind=kind)
        buffers.sink = channels.to_incoming
        buffers.key = self._key
        buffers.sent = 0
        return buffers

    def _blocks_of(self, partition: int) -> Iterator[Block]:
        """Yield the blocks that the program will read in a partition, if it does as in the last one."""
        yield self.run.state.flags[partition]
        yield from self.run.state.values.blocks[partition]
        for incoming in self._directions:
            yield self.run.adjacency(incoming).partitions[partition].index

    def report(self) -> ThreadReport:
        """Hand over what was done since the last report."""
        done = ThreadReport(self.counts, self._subtotals)
        self.counts = SuperstepCounts()
        self._subtotals = {}
        return done

    def begin(self) -> None:  # noqa: B027 - most runners have nothing to prepare
        """Prepare for a range of partitions."""

    @abstractmethod
    def compute(self, inbox: Inbox, flags: np.ndarray) -> dict[str, Subtotal]:
        """Compute the current partition, update its flags in place, and return its aggregators' subtotals."""

    def edges(self, incoming: bool) -> EdgePartition:
        self._directions.add(incoming)
        return self.run.adjacency(incoming).partitions[self.partition]


class VertexRunner(Runner):
    """Calls a function for each active vertex, in ascending order."""

    #: The current partition's, if the program may sleep.
    alarms = np.empty(0)

    def compute(self, inbox: Inbox, flags: np.ndarray) -> dict[str, Subtotal]:
        state = self.run.state
        if self.log:
            self.log.enter(self.partition)
        if self.run.sleeps:
            self.alarms = state.get_alarms(self.partition)
        self.enter_partition()
        start = 0
        for batch, stop in self._batches(inbox):
            self._compute_batch(batch, start, stop, flags)
            start = stop
        subtotals = self.leave_partition()
        if self.run.sleeps:
            state.set_alarms(self.partition, self.alarms)
            del self.alarms
        if self.log:
            self.log.flush()
        return subtotals

    def _compute_batch(self, batch: Batch, start: int, end: int, flags: np.ndarray) -> None:
        """Compute the local vertices from `start` to `end`, a slice of the values at a time."""
        state = self.run.state
        bits = state.slice_bits
        cursor = 0
        while start < end:
            number = start >> bits
            stop = min(end, (number + 1) << bits)
            has_messages = cursor < len(batch.ids) and batch.ids[cursor] < stop
            if has_messages or (self.partition in state.awake and flags[start:stop].any()):
                values = state.get_slice(self.partition, number)
                span = range(start, stop)
                values, cursor = self.compute_span(span, values, number << bits, flags, batch, cursor)
                state.set_slice(self.partition, number, values)
            start = stop

    def _batches(self, inbox: Inbox) -> Iterator[tuple[Batch, int]]:
        """Yield the batches, each with the local index up to which it has all the messages."""
        with self.run.blaming(self.run.program.combiner, "the combiner"):
            for batch in inbox.batches():
                yield batch, int(batch.ids[-1]) + 1
        no_messages = self.run.program.message.zeros(0)
        yield Batch(np.empty(0, np.int64), np.zeros(1, np.int64), no_messages), self.size

    def vertex_column(self, name: str, local: int) -> tuple[int, Column]:
        """Return the block of the ids or of an attribute that holds a vertex, after its first local index."""
        graph = self.run.graph
        if name != "id" and name not in graph.attributes:
            raise KeyError(f"the graph has no vertex attribute {name!r}")
        column = graph.ids if name == "id" else graph.attributes[name]
        bounds = column.bounds(self.partition)
        block = bisect.bisect_right(bounds, local) - 1
        rows = slice(bounds[block], bounds[block + 1])
        return rows.start, self.run.times.vertex_items(name, column.get(self.partition, rows=rows))

    def edge_column(self, incoming: bool, name: str, local: int) -> tuple[int, np.ndarray]:
        """Return a part of an edge column that covers a vertex, after its first position.

        In a graph without weights, the weights are ones.
        """
        run = self.run
        edges = self.edges(incoming)
        start, stop = edges.offsets[local : local + 2].tolist()
        what = ""
        if stop - start > _HUB_DEGREE:
            what = f"the {stop - start:,} edges of vertex {run.graph.id_at(self.start + local)!r}"
        if name in edges.columns:
            first, items = edges.covering(name, start, stop, run.ctx.budget, what)
            return first, run.times.edge_items(name, items)
        ones = run.ctx.budget.allocate(max(stop - start, _LEAST_ONES), np.dtype(np.float64), what)
        ones[:] = 1.0
        return start, ones

    @abstractmethod
    def enter_partition(self) -> None: ...

    @abstractmethod
    def compute_span(
        self, span: range, values: Column, base: int, flags: np.ndarray, batch: Batch, cursor: int
    ) -> tuple[Column, int]:
        """Compute the active local vertices in `span`. `values` starts at `base`, and `cursor` is the first
        unread position in `batch`. Return the new values and cursor."""

    @abstractmethod
    def leave_partition(self) -> dict[str, Subtotal]: ...
