"""Runs a program that works on a whole partition's arrays at a time, with NumPy or kernels of its own."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from kvgraph.arrays.items import Batch, Column, Piece
from kvgraph.arrays.time_operands import time_operand
from kvgraph.cancellation import check_cancelled
from kvgraph.engine.aggregators import Subtotal
from kvgraph.engine.delivery.inbox import Inbox
from kvgraph.engine.delivery.kinds import BroadcastKind, as_direct_sends, kind_of
from kvgraph.engine.emitting import UNDECLARED
from kvgraph.engine.ranges import EdgeRange
from kvgraph.engine.run import Run
from kvgraph.engine.runners.runner import Runner
from kvgraph.engine.times import TimeColumns
from kvgraph.graph.columns import VertexColumn
from kvgraph.graph.deriving import spans
from kvgraph.graph.edge_types import NULLABLE_BOOLEAN, refuse_null_booleans
from kvgraph.graph.edges import TARGET, EdgeBlock, EdgePartition
from kvgraph.graph.routing import mark_targets
from kvgraph.storage.budget import Budget
from kvgraph.storage.workspace import Use


class KernelOutbox(NamedTuple):
    """A thread's send buffers, for `kg.send` and `kg.send_list`."""

    address: int
    #: The partition of an index is `index >> bits`.
    bits: int
    #: Samples that give Numba the type of a message, or of a list's item. With None, a send does not compile.
    message: Any
    list_item: Any


class ReadOnlyEdges(EdgePartition):
    """Keeps a program from changing the graph's own arrays, and from computing with null booleans."""

    def __init__(self, edges: EdgePartition, times: TimeColumns) -> None:
        super().__init__(**vars(edges))
        self.stored = edges
        self._times = times

    @property
    def offsets(self) -> np.ndarray:
        return read_only(super().offsets)

    def block(self, name: str, number: int) -> np.ndarray:
        return self._read(name, super().block(name, number))

    def covering(self, name: str, start: int, stop: int, budget: Budget, what: str) -> tuple[int, np.ndarray]:
        first, items = self.stored.covering(name, start, stop, budget, what)
        return first, self._read(name, items)

    def _read(self, name: str, items: np.ndarray) -> np.ndarray:
        refuse_null_booleans(name, items.dtype)
        timeline = self._times.timeline_for(self._times.of_edges.get(name))
        if timeline:
            items = time_operand(self._times.edge_items(name, items), timeline)
        return read_only(items)

    def column(self, name: str) -> Iterator[np.ndarray]:
        return (self.block(name, number) for number in range(self.blocks))

    def batches(self, names: Iterable[str] | None = None) -> Iterator[EdgeBlock]:
        if names is None and self.count:
            names = [name for name in self.columns if self.dtype(name) != NULLABLE_BOOLEAN]
        return super().batches(names)


def read_only(array: np.ndarray) -> np.ndarray:
    view = array.view()
    view.flags.writeable = False
    return view


def whole_ranges(
    budget: Budget, edges: EdgePartition, names: Iterable[str], wanted: np.ndarray | None
) -> Iterator[tuple[slice, np.ndarray, list[np.ndarray]]]:
    """Yield what `Part.edge_ranges` describes."""
    offsets = edges.offsets
    for first, stop in spans(offsets, edges.edge_bits):
        start = int(offsets[first])
        end = int(offsets[stop])
        if start < end and (wanted is None or wanted[first:stop].any()):
            check_cancelled()
            found = [edges.covering(name, start, end, budget, "a vertex's edges") for name in names]
            columns = [read_only(column[start - base : end - base]) for base, column in found]
            yield slice(first, stop), offsets[first : stop + 1] - start, columns


class Part:
    """`part` in a program with `per_partition=True`. It is called if a vertex is awake or has messages.

    Its vertices have the indexes `start` to `start + size`; arrays here go by local index, from 0.
    Several partitions are computed at once, on threads.
    """

    def __init__(self, runner: Runner, inbox: Inbox, flags: np.ndarray) -> None:
        self._runner = runner
        self._run = runner.run
        self._inbox = inbox
        #: For each kind of broadcast, the last local vertex that has made one.
        self._last_senders: dict[BroadcastKind, int] = {}
        self._subtotals: dict[str, Subtotal] = {}
        self.number = runner.partition
        self.start = runner.start
        self.size = runner.size
        self.superstep = self._run.superstep
        self.num_vertices = self._run.graph.partitioning.num_vertices
        #: The partition of an index is `index >> bits`.
        self.bits = self._run.graph.partitioning.bits
        #: True for the vertices that have not voted to halt. Change it in place.
        self.awake = flags.view(np.bool_)
        #: For the statistics: the vertices that were awake, or whose messages have been read.
        self.active = flags.copy()

    @property
    def indexes(self) -> np.ndarray:
        """A new array of the vertices' indexes."""
        return np.arange(self.start, self.start + self.size)

    @cached_property
    def workspace(self) -> int:
        """The bytes that this call may use for arrays of its own. Asking reserves them until it returns."""
        self._reservation = self._run.ctx.budget.reserve(Use.PROGRAM)
        return self._reservation.size

    @cached_property
    def values(self) -> Column:
        """The vertices' values. Change them in place, or assign new ones."""
        values = self._run.state.values
        if len(values.blocks[self.number]) == 1:
            return self._run.times.readable(values.get(self.number))
        return self._run.times.readable(self._whole(values, None, f"the values of partition {self.number}"))

    def set_values(self, local: np.ndarray, values: Column) -> None:
        """Give some local vertices, ascending, new values. Use it in place of `values` if those are wide."""
        if "values" in vars(self):
            raise ValueError("use either part.values or part.set_values in one call, not both")
        local = np.asarray(local)
        values = self._run.program.value.accepted(values)
        _check_range(local, self.size, "vertex")
        if len(local) != len(values) or (local[1:] <= local[:-1]).any():
            raise ValueError("set_values takes ascending vertices, and a value for each")
        self._run.state.replace(self.number, local.astype(np.int64), values, np.arange(len(local)))

    @property
    def edges(self) -> EdgePartition:
        return ReadOnlyEdges(self._runner.edges(incoming=False), self._run.times)

    @property
    def in_edges(self) -> EdgePartition:
        return ReadOnlyEdges(self._runner.edges(incoming=True), self._run.times)

    def edge_tables(self, name: str = TARGET) -> Iterator[np.ndarray]:
        """Yield the blocks of a column of the out-edges, many at a time, as `kg.EdgeRange.tables` does."""
        own = range(self.number, self.number + 1)
        return EdgeRange(self._run.ctx, self._run.graph.edges, own).tables(name)

    def edge_ranges(
        self, *names: str, wanted: np.ndarray | None = None
    ) -> Iterator[tuple[slice, np.ndarray, list[np.ndarray]]]:
        """Yield the out-edges about a block at a time, without cutting any vertex's.

        Each item is a slice of the local vertices, their offsets into the named columns, and those columns.
        Ranges are skipped if they have no edge, or no vertex that is true in `wanted`.
        """
        return whole_ranges(self._run.ctx.budget, self.edges, names, wanted)

    def attribute(self, name: str, fill: Any = None) -> Column:
        """Return a vertex attribute, with `fill` for nulls."""
        times = self._run.times
        column = self._run.graph.attributes[name]
        what = f"{name!r} in partition {self.number}"
        timeline = times.timeline_for(times.of_vertices.get(name))
        if timeline is None:
            return self._whole(column, fill, what)
        placed = times.vertex_items(name, self._whole(column, None, what))
        items = time_operand(placed, timeline, writable=True)
        if fill is not None:
            items[np.isnat(items)] = fill
        return items

    def messages(self) -> Iterator[Batch]:
        """Yield the messages, grouped by ascending local index and combined. They can be read once."""
        for batch in self._inbox.batches():
            self.active[batch.ids] = 1
            yield Batch(batch.ids, batch.offsets.copy(), self._run.times.readable(batch.messages))

    def pieces(self) -> Iterator[Piece]:
        """Yield the messages with their local targets, without the cost of grouping. Do not change them."""
        for piece in self._inbox.pieces():
            mark_targets(piece.ids, self.active)
            yield Piece(piece.ids, self._run.times.readable(piece.messages))

    def send(self, targets: Any, messages: Any, which: Any = ()) -> None:
        """Send to indexes: a message for each, or for target `i` the message `which[i]`."""
        targets = np.asarray(targets)
        which = np.require(which, np.int64, ["C", "W"])
        messages = self._writable(messages)
        count = len(which) or len(messages)
        if len(targets) and len(targets) != count:
            raise ValueError(f"got {len(targets)} targets for {count} messages")
        _check_range(targets, self.num_vertices, "target")
        _check_range(which, len(messages), "position in which")
        self._runner.direct.send(np.require(targets, np.int32, ["C", "W"]), self.bits, messages, which)

    @contextmanager
    def outbox(self) -> Iterator[KernelOutbox]:
        """Give the outbox through which a kernel sends. It is valid within the `with`."""
        kind = self._run.program.message
        buffers = self._runner.direct
        sample = None if kind.packed or kind.dtype.shape else np.zeros(1, kind.dtype)[0]
        with buffers.calls():
            if kind.varying:
                yield KernelOutbox(buffers.address, self.bits, message=None, list_item=sample)
            else:
                yield KernelOutbox(buffers.address, self.bits, message=sample, list_item=None)

    def send_to_neighbors(self, senders: Any, messages: Any, weighted: str | None = None) -> None:
        """Broadcast a message for each of some local vertices, which must not descend, from call to call."""
        kind = kind_of(self._run.program.message, False, weighted)
        if not self._broadcast(kind, *self._paired(senders, messages)):
            raise ValueError("senders must be in ascending order")

    def send_to_in_neighbors(self, senders: Any, messages: Any, weighted: str | None = None) -> None:
        """Broadcast along the in-edges of some local vertices. If they descend, these are direct sends."""
        kind = kind_of(self._run.program.message, True, weighted)
        senders, messages = self._paired(senders, messages)
        if not self._broadcast(kind, senders, messages):
            edges = self._runner.edges(incoming=True)
            for targets, items, which in as_direct_sends(edges, senders, messages, kind.weighting):
                self.send(targets, self._run.times.readable(items), which)

    def _broadcast(self, kind: BroadcastKind, senders: np.ndarray, messages: Column) -> bool:
        """Broadcast and return True; or return False, with nothing sent, if the senders descend."""
        if not len(senders):
            return True
        senders = senders.astype(np.int32)
        least_step = np.diff(senders, prepend=self._last_senders.get(kind, -1)).min()
        if least_step < 0:
            return False
        self._last_senders[kind] = int(senders[-1])
        offsets = self._runner.edges(kind.incoming).offsets
        degrees = offsets[senders + 1] - offsets[senders]
        counts = self._runner.counts
        counts.broadcasts[kind.number] += int(degrees.sum())
        counts.repeated |= bool(least_step == 0)
        with_edges = np.flatnonzero(degrees)
        self._runner.pending(kind).send(senders[with_edges] + self.start, self.bits, messages, with_edges)
        return True

    def emit(self, local: Any, rows: Any) -> None:
        """Add a row to `result.emitted` from each of some local vertices."""
        if not (self._run.program.emits and self._runner.emitted):
            raise ValueError(UNDECLARED)
        local = np.asarray(local)
        rows = self._run.program.emits.kind.accepted(rows)
        if len(local) != len(rows):
            raise ValueError(f"got {len(local)} vertices for {len(rows)} rows")
        _check_range(local, self.size, "vertex")
        indexes = local.astype(np.int32) + self.start
        self._runner.emitted.send(indexes, self.bits, np.require(rows, requirements="W"))

    def vote_to_halt(self) -> None:
        """Halt all the partition's vertices."""
        self.awake[:] = False

    def aggregate(self, name: str, value: Any) -> None:
        self._run.aggregates[name].contribute(self._subtotals, value)

    def aggregated(self, name: str) -> Any:
        return self._run.aggregates[name].readable

    @property
    def workers(self) -> int:
        """How many workers share the partitions: 1, except on a cluster."""
        return self._run.ctx.comm.size

    @property
    def spare(self) -> int:
        """The bytes that `allocate` can give out on this worker, to all partitions together."""
        return self._run.ctx.budget.spare

    @property
    def room(self) -> int:
        """The most that one partition can `allocate` while no other does. Everything else then spills."""
        return self.spare * (2 if self._run.ctx.allocator.spill.on_disk else 1)

    def allocate(self, count: int, dtype: Any) -> np.ndarray:
        """Return an array that may be larger than the workspace. Edges and messages spill to make room."""
        return self._run.ctx.budget.allocate(count, np.dtype(dtype), f"an array of {self._run.program.name}")

    def cached(self, name: str, make: Callable[[], Any]) -> Any:
        """Return an object that this worker's threads share. No checkpoint has it: it may only save work."""
        lock, made = self._run.cache.setdefault(name, (threading.Lock(), []))
        with lock:
            if not made:
                made.append(make())
        return made[0]

    def _whole(self, column: VertexColumn, fill: Any, what: str) -> Column:
        """Return a copy of the partition's items. The buffer pool makes room for it."""
        self._run.ctx.options.require(column.nbytes(self.number), what)
        whole = None
        for rows, chunk in column.placed_chunks(self.number):
            items = column.as_numpy(chunk, fill)
            if not isinstance(items, np.ndarray):
                return column.get(self.number).copy()
            if whole is None:
                whole = self._run.ctx.budget.allocate(
                    self.size, np.dtype((items.dtype, items.shape[1:])), what
                )
            whole[rows] = items
        return whole

    def _paired(self, senders: Any, messages: Any) -> tuple[np.ndarray, Column]:
        """Return local senders and a message for each, checked."""
        senders = np.asarray(senders)
        messages = self._writable(messages)
        if len(senders) != len(messages):
            raise ValueError(f"got {len(senders)} senders for {len(messages)} messages")
        _check_range(senders, self.size, "sender")
        return senders, messages

    def _writable(self, messages: Any) -> Column:
        """Return a column of messages. Numba would compile the kernels again for a read-only one."""
        column = self._run.program.message.accepted(messages)
        return np.require(column, requirements="W") if isinstance(column, np.ndarray) else column


def _check_range(numbers: np.ndarray, limit: int, what: str) -> None:
    if not len(numbers):
        return
    if numbers.dtype.kind not in "iu" or numbers.ndim != 1 or numbers.min() < 0 or numbers.max() >= limit:
        raise IndexError(f"a {what} must be an integer from 0 to {limit - 1}")


class PartRunner(Runner):
    @staticmethod
    def partition_bytes(run: Run) -> int:
        """Return the bytes of a partition's values and attributes, as far as the program names those."""
        columns = []
        if "values" in run.code.names:
            columns.append(run.state.values)
        if "attribute" in run.code.names:
            columns.extend(run.graph.attributes.values())
        return max((sum(column.nbytes(p) for column in columns) for p in run.state.flags), default=0)

    def compute(self, inbox: Inbox, flags: np.ndarray) -> dict[str, Subtotal]:
        run = self.run
        part = Part(self, inbox, flags)
        with run.blaming(run.program.function, f"{run.program.name}, in partition {self.partition},"):
            run.program.function(part, *map(run.times.readable, run.arguments.values()))
            if "values" in vars(part):  # the program has read them or assigned them
                self._save(run.program.value.accepted(part.values))
        inbox.clear()
        self.counts.active += int(np.count_nonzero(part.active))
        return part._subtotals

    def _save(self, values: Column) -> None:
        state = self.run.state
        if len(values) != self.size:
            raise ValueError(f"got {len(values)} values for {self.size} vertices")
        step = 1 << state.slice_bits
        blocks = state.values.blocks[self.partition]
        if isinstance(values, np.ndarray) and len(blocks) == 1 and blocks[0].is_only_copy(values):
            return  # they were changed in place
        for number, start in enumerate(range(0, self.size, step)):
            state.set_slice(self.partition, number, values[start : start + step].copy())
