"""Runner: one thread's way of computing partitions. This part is common to all kinds of program."""

from __future__ import annotations

import bisect
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np

from kvgraph.arrays.items import Batch, Column
from kvgraph.engine.delivery.channels import DIRECT, PENDING, SuperstepCounts
from kvgraph.engine.delivery.inbox import Inbox
from kvgraph.engine.run import Run
from kvgraph.graph.edges import EdgePartition
from kvgraph.runtime.buffers import SendBuffers
from kvgraph.storage.allocator import Block

#: Blocks are read so many partitions before their own is computed.
_AHEAD = 3


class Runner(ABC):
    """It lasts for a run. `compute_range` computes a range of partitions in a superstep."""

    def __init__(self, run: Run, thread: int) -> None:
        self.run, self.thread = run, thread
        self.counts = SuperstepCounts()
        self.log = run.logs.writer() if run.logs else None
        #: The send buffers for emitted rows, if the program declares any.
        self.emitted: SendBuffers | None = None
        #: For each partition computed, the folds of the aggregators that it contributed to.
        self.partials: dict[int, dict[str, Any]] = {}
        self.partition = self.start = self.size = 0
        #: The send buffers for each kind of broadcast that the range of partitions has asked for.
        self._pending: dict[int, SendBuffers] = {}
        #: The directions of the edges that the current partition has asked for.
        self._directions: set[bool] = set()

    def compute_range(self, first: int, partitions: Iterator[int]) -> None:
        run, self._first = self.run, first
        self.direct = self._buffers(DIRECT)
        self.emitted = run.emitter.buffers(one_at_a_time=True) if run.emitter else None
        self._pending.clear()
        self.begin()
        for partition in partitions:
            self.move_to(partition)
            if run.channels.routed:
                run.ctx.read_ahead(self._blocks_of(partition + _AHEAD))
            self._directions.clear()
            flags = run.state.get_flags(self.partition)
            self.partials[self.partition] = self.compute(Inbox(run, self.partition), flags)
            run.state.set_flags(self.partition, flags)
            for buffers in filter(None, (*self._pending.values(), self.emitted)):
                buffers.flush()
        self.direct.release()
        self.counts.direct += self.direct.sent

    def move_to(self, partition: int) -> None:
        partitioning = self.run.graph.partitioning
        self.partition, self.start, self.size = (
            partition,
            partitioning.start(partition),
            partitioning.size(partition),
        )

    def pending(self, kind: int) -> SendBuffers:
        """Return the send buffers for a kind of broadcast."""
        if kind not in self._pending:
            self._pending[kind] = self._buffers(PENDING, kind)
        return self._pending[kind]

    def _buffers(self, channel: int, kind: int = 0) -> SendBuffers:
        channels = self.run.channels
        buffers = channels.buffers(self.thread, channel, self.run.graph.partitioning.partitions, kind=kind)
        buffers.sink, buffers.key, buffers.sent = channels.to_incoming, self._first, 0
        return buffers

    def _blocks_of(self, partition: int) -> Iterator[Block]:
        """Yield what a partition with routed broadcasts will read, if it is like this one."""
        run, state = self.run, self.run.state
        if partition in state.flags:
            yield from (state.flags[partition], *state.values.blocks[partition])
            yield from (run.adjacency(incoming).partitions[partition].index for incoming in self._directions)
            for routing in run.channels.routed:
                yield from (routing.routes[partition].reached, *routing.blocks(partition))

    def report(self) -> tuple[SuperstepCounts, dict[int, dict[str, Any]]]:
        """Hand over what was done since the last report."""
        done = self.counts, self.partials
        self.counts, self.partials = SuperstepCounts(), {}
        return done

    def begin(self) -> None:  # noqa: B027 - most runners have nothing to prepare
        """Prepare for a range of partitions."""

    @abstractmethod
    def compute(self, inbox: Inbox, flags: np.ndarray) -> dict[str, Any]:
        """Compute the current partition, update its flags in place, and return its aggregators' folds."""

    def edges(self, incoming: bool) -> EdgePartition:
        self._directions.add(incoming)
        return self.run.adjacency(incoming).partitions[self.partition]


class VertexRunner(Runner):
    """Calls a function for each active vertex, in ascending order."""

    #: The current partition's, if the program may sleep.
    alarms = np.empty(0)

    def compute(self, inbox: Inbox, flags: np.ndarray) -> dict[str, Any]:
        state, bits = self.run.state, self.run.state.slice_bits
        if self.log:
            self.log.enter(self.partition)
        if self.run.sleeps:
            self.alarms = state.get_alarms(self.partition)
        self.enter_partition()
        position = 0
        for batch, end in self._batches(inbox):
            cursor = 0
            while position < end:
                number = position >> bits
                stop = min(end, (number + 1) << bits)
                has_messages = cursor < len(batch.ids) and batch.ids[cursor] < stop
                if has_messages or (self.partition in state.awake and flags[position:stop].any()):
                    values = state.get_slice(self.partition, number)
                    span = range(position, stop)
                    values, cursor = self.compute_span(span, values, number << bits, flags, batch, cursor)
                    state.set_slice(self.partition, number, values)
                position = stop
        folds = self.leave_partition()
        if self.run.sleeps:
            state.set_alarms(self.partition, self.alarms)
            del self.alarms
        if self.log:
            self.log.flush()
        return folds

    def _batches(self, inbox: Inbox) -> Iterator[tuple[Batch, int]]:
        """The batches, each with the local index up to which it has all the messages."""
        with self.run.blaming(self.run.program.combiner, "the combiner"):
            for batch in inbox.batches():
                yield batch, int(batch.ids[-1]) + 1
        no_messages = self.run.program.message.zeros(0)
        yield Batch(np.empty(0, np.int64), np.zeros(1, np.int64), no_messages), self.size

    def vertex_column(self, name: str, local: int) -> tuple[int, Column]:
        """The block of the ids or of an attribute that holds a vertex, and its first local index."""
        graph = self.run.graph
        if name != "id" and name not in graph.attributes:
            raise KeyError(f"the graph has no vertex attribute {name!r}")
        column = graph.ids if name == "id" else graph.attributes[name]
        bounds = column.bounds(self.partition)
        start, stop = bounds[bisect.bisect_right(bounds, local) - 1 :][:2]
        return start, column.get(self.partition, rows=slice(start, stop))

    def edge_column(self, incoming: bool, name: str, local: int) -> tuple[int, np.ndarray]:
        """The part of an edge column that covers a vertex, and its first position. Weights default to 1."""
        edges, run = self.edges(incoming), self.run
        start, stop = edges.offsets[local : local + 2].tolist()
        what = (
            f"the {stop - start:,} edges of vertex {run.graph.id_at(self.start + local)!r}"
            if stop - start > 1 << 16
            else ""
        )
        if name in edges.columns:
            return edges.covering(name, start, stop, run.ctx.budget, what)
        ones = run.ctx.budget.allocate(max(stop - start, 1 << 14), np.dtype(np.float64), what)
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
    def leave_partition(self) -> dict[str, Any]: ...
