"""Runs a vertex program that is compiled into the loop over a partition's vertices."""

from __future__ import annotations

import ctypes
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from kvgraph.arrays.items import Batch, Column
from kvgraph.cancellation import cancel_flag, check_cancelled
from kvgraph.compiler.kernels import (
    UNSIZED,
    Callback,
    address,
    array_at,
    borrowed,
    call,
    inlined,
    item_like,
    view_at,
)
from kvgraph.compiler.usercode import UserCode, kernel_arguments, specialized
from kvgraph.engine.aggregators import Subtotal
from kvgraph.engine.delivery.kinds import KINDS
from kvgraph.engine.run import Run
from kvgraph.engine.runners import registers as reg
from kvgraph.engine.runners import vertex_requests  # noqa: F401 - it declares members of VERTEX
from kvgraph.engine.runners.interpreted import InterpretedRunner
from kvgraph.engine.runners.registers import ACTIVE, CANCELLED, DRAWS, HALTED, LOCAL, VALUE
from kvgraph.engine.runners.runner import VertexRunner
from kvgraph.engine.runners.schema import ColumnKey, ProgramTypes
from kvgraph.engine.runners.vertex import VERTEX
from kvgraph.runtime.buffers import SendBuffers

_ADVICE = "Compiled programs use numbers, tuples, math and NumPy. For any Python, set compile=False."


class CompiledRunner(VertexRunner):
    """The Python side of a thread's registers."""

    def __init__(self, run: Run, thread: int) -> None:
        super().__init__(run, thread)
        self.types = types = ProgramTypes.of(run)
        self.registers = r = np.zeros(types.first_column + reg.GROUP * len(types.columns), np.int64)
        self._kernel = specialized(_write_kernel, run.code, types)
        r[reg.SEED] = run.seed
        self._value = np.zeros(1, types.value.dtype)
        r[VALUE] = address(self._value)

        #: By a column's first register: its key, and the array that its registers point into.
        self._keys = {types.column(key): key for key in types.columns}
        self._loaded: dict[int, np.ndarray] = {}
        this = weakref.proxy(self)
        self._loader = Callback(lambda column, _: this._load(column))
        r[reg.LOADER] = self._loader.address

        self._log_buffers = self.log.buffers if self.log else []
        for number, buffers in enumerate(self._log_buffers):
            r[reg.LOGS + number] = buffers.address

        #: Each aggregator's array, and its carries. `registers.py` describes them.
        self.aggregators: dict[str, np.ndarray] = {}
        self.carries: dict[str, np.ndarray] = {}
        for name, combiner in types.aggregators.items():
            self.aggregators[name] = np.zeros(3, combiner.kind.dtype)
            self.carries[name] = combiner.carries(1)
            r[types.aggregator(name) + reg.ARRAY] = address(self.aggregators[name])
            r[types.aggregator(name) + reg.CARRIES] = address(self.carries[name])

    def begin(self) -> None:
        run = self.run
        r = self.registers
        r[reg.DIRECT_BUFFERS] = self.direct.address
        r[reg.EMITTED] = self.emitted.address if self.emitted else 0
        for kind in self.types.kinds:
            r[self.types.broadcast(kind) + reg.BUFFERS] = self.pending(kind).address
        r[CANCELLED] = ctypes.addressof(cancel_flag())
        r[reg.SUPERSTEP] = run.superstep
        r[reg.INDEXES] = run.graph.partitioning.num_vertices
        r[reg.BITS] = run.graph.partitioning.bits
        r[reg.NUM_VERTICES] = run.num_vertices
        r.view(np.float64)[reg.PRIORITY] = run.priority
        for name, held in self.aggregators.items():
            held[reg.PREVIOUS] = run.aggregates[name].value
        self._params = kernel_arguments(run.arguments, _ADVICE)

    def enter_partition(self) -> None:
        r = self.registers
        r[reg.PARTITION] = self.partition
        r[reg.START] = self.start
        r[reg.ALARMS] = address(self.alarms)
        r[reg.ALL_LAST_SENDERS] = -1
        r[reg.SKIPPING] = self.partition not in self.run.state.awake

    def leave_partition(self) -> dict[str, Subtotal]:
        r = self.registers
        self.counts.active += int(r[ACTIVE])
        r[ACTIVE] = 0
        self.counts.repeated |= bool(r[reg.REPEATED])
        r[reg.REPEATED] = 0
        for kind, edges in zip(KINDS, r[reg.ALL_EDGES].tolist(), strict=True):
            self.counts.broadcasts[kind.number] += edges
        r[reg.ALL_EDGES] = 0
        r[self.types.first_column :] = 0
        self._loaded.clear()
        return self._take_subtotals()

    def _take_subtotals(self) -> dict[str, Subtotal]:
        """Return the subtotals that the partition has begun, and start the next partition's afresh."""
        subtotals = {}
        for name, held in self.aggregators.items():
            started = self.types.aggregator(name) + reg.STARTED
            if self.registers[started]:
                subtotals[name] = Subtotal(held[reg.SUBTOTAL].copy(), self.carries[name].copy())
                self.registers[started] = 0
                self.carries[name][:] = 0
        return subtotals

    def compute_span(
        self, span: range, values: Column, base: int, flags: np.ndarray, batch: Batch, cursor: int
    ) -> tuple[Column, int]:
        r = self.registers
        r[reg.FROM] = span.start
        r[reg.TO] = span.stop
        r[reg.FLAGS] = address(flags)
        r[reg.VALUES] = address(values)
        r[reg.BASE] = base
        r[reg.CURSOR] = cursor
        r[reg.BATCH_END] = len(batch.ids)
        # These may be copies, which their names keep alive while the kernel runs.
        ids = np.ascontiguousarray(batch.ids, np.int64)
        offsets = np.ascontiguousarray(batch.offsets, np.int64)
        r[reg.BATCH_IDS] = address(ids)
        r[reg.BATCH_OFFSETS] = address(offsets)
        if self.types.message.varying:
            list_offsets = np.ascontiguousarray(batch.messages.offsets, np.int64)
            r[reg.LIST_OFFSETS] = address(list_offsets)
            r[reg.MESSAGES] = address(batch.messages.data)
        else:
            r[reg.MESSAGES] = address(batch.messages)
        self.call_kernel(lambda local: (values[local - base : local - base + 1], batch))
        return values, int(r[reg.CURSOR])

    def call_kernel(self, inputs: Callable[[int], tuple[np.ndarray, Batch]]) -> None:
        """Compute what the registers describe. `inputs(local)` gives a failed vertex's value and batch."""
        self.registers[LOCAL] = -1
        try:
            with self.run.code.compiling(_ADVICE):
                self._kernel(self.registers, self._params)
        except Exception as error:
            self.raise_callback_errors()
            local = int(self.registers[LOCAL])
            if local < 0:  # it failed before any vertex, as in compiling
                raise
            value, batch = inputs(local)
            replay = self._replay(local, value.copy(), batch)
            raise self.run.failure(error, self.start + local, replay) from error
        self.raise_callback_errors()

    def raise_callback_errors(self) -> None:
        self._loader.reraise()
        for buffers in self.all_buffers():
            buffers.callback.reraise()
        check_cancelled()

    def all_buffers(self) -> Iterator[SendBuffers]:
        """Yield all the send buffers that the kernel may write to."""
        yield self.direct
        if self.emitted:
            yield self.emitted
        yield from map(self.pending, self.types.kinds)
        yield from self._log_buffers

    def _replay(self, local: int, value: np.ndarray, batch: Batch) -> BaseException | None:
        """Run a vertex again in Python, without effects, and return its error, which has a traceback."""
        runner = InterpretedRunner(self.run, self.thread)
        runner.move_to(self.partition)
        position = np.flatnonzero(batch.ids == local)
        try:
            runner.call(local, value, batch, int(position[0]) if len(position) else None)
        except Exception as error:
            return error
        return None

    def fetch(self, key: ColumnKey, local: int) -> tuple[int, np.ndarray]:
        """Return the part of a column that a local vertex needs, after its first position."""
        if key.of == "edge":
            return self.edge_column(key.incoming, key.name, local)
        if key.of == "offsets":
            return 0, self.edges(key.incoming).offsets
        first, array = self.vertex_column(key.name, local)
        return first, np.ascontiguousarray(array, self.types.columns[key].base)

    def _load(self, column: int) -> None:
        """Fill a column's registers for the current vertex."""
        r = self.registers
        self._loaded.pop(column, None)  # so that two parts are never held at once
        first, array = self.fetch(self._keys[column], int(r[LOCAL]))
        self._loaded[column] = array
        r[column + reg.ADDRESS] = address(array)
        r[column + reg.FIRST] = first
        r[column + reg.STOP] = first + len(array)


@inlined
def _integers(start: int) -> np.ndarray:
    return view_at(start, UNSIZED, np.int64)


@inlined
def _rows(data: int, list_offsets: np.ndarray, first: int, stop: int, like: Any) -> Any:
    """Return the items from `first` to `stop` of the array at the address `data`."""
    item_bytes = view_at(0, 0, like).strides[0]
    return view_at(data + first * item_bytes, stop - first, like)


@inlined
def _lists(data: int, list_offsets: np.ndarray, first: int, stop: int, like: Any) -> Any:
    """Return the lists from `first` to `stop`, whose items are at the address `data`."""
    return [_rows(data, list_offsets, list_offsets[n], list_offsets[n + 1], like) for n in range(first, stop)]


@inlined
def _keep_alarm(r: np.ndarray, floats: np.ndarray, flags: np.ndarray, local: int) -> None:
    """Keep the alarm that a vertex has just set, if any. One that is due already leaves it awake."""
    is_due = floats[reg.ALARM] <= floats[reg.PRIORITY]
    flags[np.uint64(local)] |= is_due
    alarms = array_at(r[reg.ALARMS], UNSIZED, np.float64)
    alarms[np.uint64(local)] = np.inf if is_due else floats[reg.ALARM]


def _write_kernel(code: UserCode, types: ProgramTypes) -> Any:
    function = code.jitable()
    as_vertex = VERTEX.constructor(types)
    value_type = item_like(types.value.dtype)
    message_type = item_like(types.message.dtype)
    messages_between = _lists if types.message.varying else _rows
    sleeps = types.sleeps

    def compute_spans(registers: Any, params: Any) -> None:
        """Compute the span in the registers. In the small-frontier loop, compute all that ADVANCE sets up."""
        r = borrowed(registers)
        arguments = borrowed(params)
        v = as_vertex(np.int64(r.ctypes.data))
        floats = array_at(np.int64(r.ctypes.data), UNSIZED, np.float64)
        value = array_at(r[VALUE], 1, value_type)
        cancelled = view_at(r[CANCELLED], 1, np.int64)
        while not r[reg.ADVANCE] or call(r[reg.ADVANCE], r[reg.FRONTIER], 0):
            ids = _integers(r[reg.BATCH_IDS])
            offsets = _integers(r[reg.BATCH_OFFSETS])
            list_offsets = _integers(r[reg.LIST_OFFSETS])
            data = r[reg.MESSAGES]
            values = array_at(r[reg.VALUES], UNSIZED, value_type)
            flags = array_at(r[reg.FLAGS], UNSIZED, np.uint8)
            base = r[reg.BASE]
            skipping = r[reg.SKIPPING]
            local, stop = r[reg.FROM], r[reg.TO]
            cursor, end = r[reg.CURSOR], r[reg.BATCH_END]
            next_in_batch = ids[np.uint64(cursor)] if cursor < end else stop
            while local < stop:
                first = last = 0  # the vertex's range of the messages
                if local == next_in_batch:
                    first, last = offsets[np.uint64(cursor)], offsets[np.uint64(cursor + 1)]
                    cursor += 1
                    next_in_batch = ids[np.uint64(cursor)] if cursor < end else stop
                elif skipping or not flags[np.uint64(local)]:
                    local = next_in_batch if skipping else local + 1
                    continue
                if cancelled[0]:
                    return
                # The program works on a copy, so that a failure can be replayed from the old value.
                value[0] = values[np.uint64(local - base)]
                r[LOCAL] = local
                r[HALTED] = 0
                r[DRAWS] = 0
                if sleeps:
                    floats[reg.ALARM] = np.inf
                function(v, messages_between(data, list_offsets, first, last, message_type), *arguments)
                values[np.uint64(local - base)] = value[0]
                flags[np.uint64(local)] = 1 - r[HALTED]
                if sleeps:
                    _keep_alarm(r, floats, flags, local)
                r[ACTIVE] += 1
                local += 1
            r[reg.CURSOR] = cursor
            if not r[reg.ADVANCE]:
                return

    return compute_spans
