"""Runs a vertex program as plain Python: for objects, for a debugger, and to explain a compiled failure."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any, SupportsIndex

import numpy as np
import pyarrow as pa

from kvgraph.arrays.items import Batch, Column, ItemType
from kvgraph.arrays.numbers import arithmetic, widened
from kvgraph.arrays.ragged import Ragged
from kvgraph.arrays.splitmix import uniform
from kvgraph.arrays.time_operands import Day, Time, time_operand
from kvgraph.arrays.timeline import Timeline
from kvgraph.engine import requests as log
from kvgraph.engine.aggregators import Subtotal
from kvgraph.engine.delivery.kinds import BroadcastKind, Weighting, kind_of
from kvgraph.engine.emitting import UNDECLARED
from kvgraph.engine.run import ENGINE_ERRORS, Run
from kvgraph.engine.runners.choice import NOT_SEQUENCES, any_position, weighted_position
from kvgraph.engine.runners.outbox import LogOutbox, Outbox, from_bytes, to_bytes
from kvgraph.engine.runners.runner import VertexRunner
from kvgraph.errors import InputError
from kvgraph.graph.edge_types import readable
from kvgraph.graph.edges import TARGET, WEIGHT
from kvgraph.runtime.buffers import SendBuffers

IndexOrId = SupportsIndex | tuple[int | str]
_PRIORITY = ItemType.parse(np.float64)


class Vertex:
    """`v` in a vertex program. Compiled programs get the same members from `vertex.py`."""

    __slots__ = ("_alarm", "_broadcasts", "_draws", "_halted", "_local", "_runner", "_value")

    def __init__(self, runner: InterpretedRunner, local: int, value: Any) -> None:
        self._runner = runner
        self._local = local
        self._value = value
        self._halted = False
        self._alarm = math.inf
        self._draws = 0
        #: The kinds of broadcast that it has made in this superstep.
        self._broadcasts: set[BroadcastKind] = set()

    @property
    def value(self) -> Any:
        """The vertex's state, and in the end its result."""
        kind = self._runner.run.program.value
        if kind.packed:
            return self._value
        return time_operand(self._value if kind.varying else self._value[0], kind.timeline, writable=True)

    @value.setter
    def value(self, value: Any) -> None:
        kind = self._runner.run.program.value
        if kind.varying:
            self._value = value if kind.packed else kind.accepted([value])[0]
        else:
            self._value[:] = kind.accepted([value])

    @property
    def id(self) -> Any:
        """The vertex's id in the input. Compiled code cannot read a text id."""
        return self._runner.vertex_item("id", self._local)

    @property
    def index(self) -> int:
        """The rank of its id, from 0. Edges and `send` use indexes."""
        return self._runner.start + self._local

    @property
    def superstep(self) -> int:
        """The number of this superstep, from 0."""
        return self._runner.run.superstep

    @property
    def priority(self) -> float:
        """The priority that the run has reached. It starts at 0."""
        return self._runner.run.priority

    @property
    def num_vertices(self) -> int:
        """How many vertices the graph has now."""
        return self._runner.run.num_vertices

    @property
    def out_degree(self) -> int:
        """The number of out-edges."""
        return len(self._runner.edge_range(False, self._local))

    @property
    def in_degree(self) -> int:
        """The number of in-edges."""
        return len(self._runner.edge_range(True, self._local))

    @property
    def neighbors(self) -> np.ndarray:
        """The indexes of the out-edges' targets, in input order."""
        return self._runner.edge_array(False, TARGET, self._local)

    @property
    def in_neighbors(self) -> np.ndarray:
        """The indexes of the in-edges' sources, ascending."""
        return self._runner.edge_array(True, TARGET, self._local)

    @property
    def weights(self) -> np.ndarray:
        """The weights of the out-edges, which are 1 in a graph without weights."""
        return self._runner.edge_array(False, WEIGHT, self._local)

    @property
    def in_weights(self) -> np.ndarray:
        """The weights of the in-edges."""
        return self._runner.edge_array(True, WEIGHT, self._local)

    def attribute(self, name: str) -> Any:
        """Return a vertex attribute. A null reads as NaN, or among times as NaT."""
        return self._runner.vertex_item(name, self._local)

    def edge_attribute(self, name: str) -> np.ndarray:
        """Return an attribute of the out-edges."""
        return self._edge_attribute(False, name)

    def in_edge_attribute(self, name: str) -> np.ndarray:
        """Return an attribute of the in-edges, in the order of `in_neighbors`."""
        return self._edge_attribute(True, name)

    def _edge_attribute(self, incoming: bool, name: str) -> np.ndarray:
        if name not in self._runner.run.graph.edges.attributes:
            raise KeyError(f"the graph has no edge attribute {name!r}")
        return readable(name, self._runner.edge_array(incoming, name, self._local))

    def send(self, target: SupportsIndex, message: Any) -> None:
        """Send a message to the vertex with this index."""
        target = operator.index(target)
        count = self._runner.run.graph.partitioning.num_vertices
        if not 0 <= target < count:
            raise IndexError(
                f"cannot send to {target}: a target is an index from 0 to {count - 1}, not an id"
            )
        self._runner.send([target], message)

    def send_to_neighbors(self, message: Any, weighted: Weighting = None) -> None:
        """Broadcast a message along each out-edge, if `weighted` times the edge's weight or plus it."""
        self._broadcast(kind_of(self._runner.run.program.message, False, weighted), self.out_degree, message)

    def send_to_in_neighbors(self, message: Any, weighted: Weighting = None) -> None:
        """Broadcast a message back along each in-edge."""
        self._broadcast(kind_of(self._runner.run.program.message, True, weighted), self.in_degree, message)

    def send_both_ways(self, message: Any, weighted: Weighting = None) -> None:
        """Broadcast a message along each edge, whatever its direction."""
        self.send_to_neighbors(message, weighted)
        if self._runner.run.graph.directed:
            self.send_to_in_neighbors(message, weighted)

    def _broadcast(self, kind: BroadcastKind, degree: int, message: Any) -> None:
        # The message is checked even if there is no edge to send it along.
        self._runner.broadcasts(kind).add([self.index] if degree else [], message)
        if degree:
            self._runner.counts.broadcasts[kind.number] += degree
            self._runner.counts.repeated |= kind in self._broadcasts
            self._broadcasts.add(kind)

    def emit(self, row: Any) -> None:
        """Add a row to `result.emitted`: a tuple or a record of the fields that `emits=` declares."""
        if not self._runner.rows:
            raise InputError(UNDECLARED)
        self._runner.rows.add([self.index], row)

    def vote_to_halt(self) -> None:
        """Sleep until a message comes."""
        self._halted = True

    def sleep_until(self, priority: float) -> None:
        """Sleep until a message comes, or until the run reaches a priority."""
        if not self._runner.run.sleeps:
            raise InputError("a program that sleeps must say so in its own code or its helpers'")
        alarm = float(_PRIORITY.column([priority])[0])
        if math.isnan(alarm):
            raise ValueError("a priority cannot be NaN")
        self._halted = True
        self._alarm = alarm

    def aggregate(self, name: str, value: Any) -> None:
        """Contribute a value to an aggregator."""
        self._runner.run.aggregates[name].contribute(self._runner.subtotals, value)

    def aggregated(self, name: str) -> Any:
        """Return an aggregator's value after the last superstep."""
        aggregate = self._runner.run.aggregates[name]
        if aggregate.kind.packed:
            return aggregate.value
        return time_operand(aggregate.value, aggregate.kind.timeline)

    def random(self) -> float:
        """Return a float in [0, 1), fixed by the seed, the vertex, the superstep and the draw's number."""
        self._draws += 1
        with np.errstate(over="ignore"):
            return float(uniform(self._runner.run.seed, self.index, self.superstep, self._draws - 1))

    def choice(self, items: Any, weights: Any = None) -> Any:
        """Return one of the items, with chances in proportion to any weights. It draws once."""
        if not _is_sequence(items) or not (weights is None or _is_sequence(weights)):
            raise TypeError(NOT_SEQUENCES)
        if weights is None:
            return items[any_position(self.random(), len(items))]
        return items[weighted_position(self.random(), len(items), weights)]

    def by_id(self, id: int | str) -> tuple[int | str]:
        """Name a vertex by its id, where a request would take its index."""
        return (id,)

    def send_to_id(self, id: int | str, message: Any) -> None:
        """Send a message to the vertex with this id, which is created if it is missing."""
        if self._runner.run.logs and not self._runner.run.logs.holds_sends:
            raise InputError("a program that sends by id must say so in its own code or its helpers'")
        self._request(log.SEND, 0, (id,), 1.0, message)

    def add_vertex(self, id: int | str, value: Any) -> None:
        """Add a vertex after this superstep, unless it exists."""
        self._request(log.ADD_VERTEX, 0, (id,), 1.0, value)

    def remove_vertex(self, vertex: IndexOrId) -> None:
        """Remove a vertex and all its edges after this superstep."""
        self._request(log.REMOVE_VERTEX, 0, vertex, 1.0)

    def add_edge(self, source: IndexOrId, target: IndexOrId, weight: float = 1.0) -> None:
        """Add an edge after this superstep."""
        self._request(log.ADD_EDGE, source, target, weight)

    def remove_edge(self, source: IndexOrId, target: IndexOrId) -> None:
        """Remove all edges from `source` to `target` after this superstep."""
        self._request(log.REMOVE_EDGE, source, target, 1.0)

    def set_weight(self, source: IndexOrId, target: IndexOrId, weight: float) -> None:
        """Set the weight of all edges from `source` to `target` after this superstep."""
        self._request(log.SET_WEIGHT, source, target, weight)

    def _request(self, kind: int, source: Any, target: Any, weight: Any, item: Any = None) -> None:
        self._runner.requests.request(kind, source, target, weight, item)


def _is_sequence(items: Any) -> bool:
    return isinstance(items, np.ndarray | Sequence)


def _as_read(array: np.ndarray, timeline: Timeline | None) -> Any:
    """Return an array as a program reads it."""
    found = widened(array)
    return time_operand(found, timeline) if timeline else found


class InterpretedRunner(VertexRunner):
    """Calls the program in Python for each vertex, on the same engine and stores as compiled code."""

    def __init__(self, run: Run, thread: int) -> None:
        super().__init__(run, thread)
        self._broadcasts: dict[BroadcastKind, Outbox] = {}
        self._open_outboxes(None, None)
        self.enter_partition()

    def begin(self) -> None:
        self._open_outboxes(self.direct, self.log)

    def enter_partition(self) -> None:
        timeline = self.run.times.timeline
        self._params = [time_operand(value, timeline) for value in self.run.arguments.values()]
        self.subtotals: dict[str, Subtotal] = {}
        #: The parts of columns that the partition has read: see `vertex_item`, `edge_range`, `edge_array`.
        self._loaded: dict[Any, Any] = {}

    def leave_partition(self) -> dict[str, Subtotal]:
        for outbox in filter(None, (self.sends, self.rows, *self._broadcasts.values())):
            outbox.flush()
        self.requests.flush()
        self._loaded = {}
        return self.subtotals

    def compute_span(
        self, span: range, values: Column, base: int, flags: np.ndarray, batch: Batch, cursor: int
    ) -> tuple[Column, int]:
        kind = self.run.program.value
        stop = int(np.searchsorted(batch.ids, span.stop))
        # Each local vertex's position in the batch.
        positions = dict(zip(batch.ids[cursor:stop].tolist(), range(cursor, stop), strict=True))
        items = [item.tobytes() for item in Ragged(values.offsets, values.data)] if kind.varying else values
        awake = np.flatnonzero(flags[span.start : span.stop]) + span.start
        for local in sorted(positions.keys() | awake.tolist()):
            try:
                if kind.varying:
                    value = from_bytes(kind, [items[local - base]])[0]
                else:
                    value = values[local - base : local - base + 1]
                vertex = self.call(local, value, batch, positions.get(local))
                if kind.varying:
                    items[local - base] = to_bytes(kind, vertex.value)
            except ENGINE_ERRORS:
                raise
            except Exception as error:
                raise self.run.failure(error, self.start + local) from error
            is_due = vertex._alarm <= self.run.priority
            flags[local] = is_due or not vertex._halted
            if self.run.sleeps:
                self.alarms[local] = math.inf if is_due else vertex._alarm
            self.counts.active += 1
        if kind.varying:
            values = from_bytes(kind, items)
        return values, stop

    def call(self, local: int, value: Any, batch: Batch, position: int | None) -> Vertex:
        """Call the program for one vertex, whose messages are at `position` in `batch`, if it has any."""
        kind = self.run.program.message
        start, stop = (0, 0) if position is None else batch.offsets[position : position + 2]
        messages = batch.messages[start:stop]
        if kind.varying:
            messages = list(messages) if kind.packed else [widened(message) for message in messages]
        else:
            messages = _as_read(messages, kind.timeline)
        vertex = Vertex(self, local, value)
        with arithmetic():
            self.run.program.function(vertex, messages, *self._params)
        return vertex

    def send(self, targets: list[int], message: Any) -> None:
        if self.run.logs and self.run.logs.holds_sends:
            for target in targets:
                self.requests.request(log.SEND, 0, target, item=message)
        else:
            self.sends.add(targets, message)

    def vertex_item(self, name: str, local: int) -> Any:
        first, items = self._loaded.get(name, (0, ()))
        if not first <= local < first + len(items):
            first, items = self.vertex_column(name, local)
            if isinstance(items, np.ndarray):
                items = self._attribute_items(name, items)
            self._loaded[name] = first, items
        return items[local - first]

    def _attribute_items(self, name: str, column: np.ndarray) -> Any:
        """Return a block of the ids or of an attribute, as a sequence of what the program reads."""
        kind = self.run.times.of_vertices.get(name)
        timeline = self.run.times.timeline_for(kind)
        if timeline and column.ndim == 1 and not column.dtype.names:
            as_time = Day if pa.types.is_date(kind) else Time
            times = [as_time(item, timeline) for item in column]
            if name in self.run.times.with_nones:
                return [None if np.isnat(time.plain) else time for time in times]
            return times
        if timeline or column.ndim > 1 or column.dtype.names:
            return _as_read(column, timeline)
        return column.tolist()

    def edge_range(self, incoming: bool, local: int) -> range:
        if incoming not in self._loaded:
            self._loaded[incoming] = self.edges(incoming).offsets.tolist()
        return range(*self._loaded[incoming][local : local + 2])

    def edge_array(self, incoming: bool, name: str, local: int) -> np.ndarray:
        wanted = self.edge_range(incoming, local)
        times = self.run.times
        timeline = times.timeline_for(times.of_edges.get(name))
        if not wanted:
            dtype = np.int32 if name == TARGET else self.run.graph.edges.attributes.get(name, np.float64)
            return _as_read(times.edge_items(name, np.empty(0, dtype)), timeline)
        first, array = self._loaded.get((incoming, name), (0, ()))
        if wanted.start < first or wanted.stop > first + len(array):
            first, array = self.edge_column(incoming, name, local)
            self._loaded[incoming, name] = first, array
        return _as_read(array[wanted.start - first : wanted.stop - first], timeline)

    def broadcasts(self, kind: BroadcastKind) -> Outbox:
        if kind not in self._broadcasts:
            self._broadcasts[kind] = self._outbox(self.pending(kind) if self._has_effects else None)
        return self._broadcasts[kind]

    def _open_outboxes(self, direct: SendBuffers | None, writer: log.LogWriter | None) -> None:
        """Without `direct` and `writer`, what the program sends is checked and dropped, as a replay needs."""
        self._has_effects = direct is not None
        self.requests = LogOutbox(self.run, writer)
        self.sends = self._outbox(direct)
        self._broadcasts = {}
        declared = self.run.program.emits
        self.rows = (
            Outbox(self.emitted, declared.kind, self.run.graph.partitioning.bits) if declared else None
        )

    def _outbox(self, buffers: SendBuffers | None) -> Outbox:
        return Outbox(buffers, self.run.program.message, self.run.graph.partitioning.bits)
