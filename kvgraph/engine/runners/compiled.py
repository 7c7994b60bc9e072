"""Runs a vertex program that is compiled into the loop over a partition's vertices."""

from __future__ import annotations

import ctypes
import weakref
from collections.abc import Callable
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
from kvgraph.engine.delivery.kinds import IN_EDGES, WEIGHTINGS
from kvgraph.engine.requests import IDS
from kvgraph.engine.run import Run
from kvgraph.engine.runners import registers as reg
from kvgraph.engine.runners import vertex_requests  # noqa: F401 - it declares members of VERTEX
from kvgraph.engine.runners.interpreted import InterpretedRunner
from kvgraph.engine.runners.registers import ACTIVE, CANCELLED, DRAWS, HALTED, LOCAL, VALUE
from kvgraph.engine.runners.runner import VertexRunner
from kvgraph.engine.runners.vertex import VERTEX, ProgramTypes
from kvgraph.graph.build.dictionary import common_dtype
from kvgraph.graph.contents import Contents
from kvgraph.graph.edge_types import NULLABLE_BOOLEAN, refuse_null_booleans
from kvgraph.graph.edges import TARGET, WEIGHT

_ADVICE = "Compiled programs use numbers, tuples, math and NumPy. For any Python, set compile=False."


class CompiledRunner(VertexRunner):
    """The Python side of a thread's registers."""

    def __init__(self, run: Run, thread: int) -> None:
        super().__init__(run, thread)
        self.types = types = _program_types(run)
        self._kernel = specialized(_write_kernel, run.code, types)
        self._slots = {types.slot(*key)[0]: key for key in types.slots}
        self.registers = r = np.zeros(types.first_slot + 3 * len(types.slots), np.int64)
        self._value = np.zeros(1, types.value.dtype)
        self.aggregators = {name: np.zeros(3, c.kind.dtype) for name, c in types.aggregators.items()}
        self.carries = {name: combiner.carries(1) for name, combiner in types.aggregators.items()}
        self._loaded: dict[int, np.ndarray] = {}
        this = weakref.proxy(self)
        self._loader = Callback(lambda slot, _: this._load(slot))
        r[reg.LOADER], r[reg.SEED], r[VALUE] = self._loader.address, run.seed, address(self._value)
        self._log_buffers = self.log.buffers if self.log else []
        r[reg.LOGS :][: len(self._log_buffers)] = [buffers.address for buffers in self._log_buffers]
        for name, held in self.aggregators.items():
            r[types.aggregator(name)] = address(held)
            r[types.aggregator(name) + reg.CARRIES] = address(self.carries[name])

    def begin(self) -> None:
        run, r = self.run, self.registers
        r[reg.DIRECT_BUFFERS] = self.direct.address
        r[reg.EMITTED] = self.emitted.address if self.emitted else 0
        for kind in self.types.kinds:
            r[reg.BROADCASTS + 3 * kind + reg.BUFFERS] = self.pending(kind).address
        r[reg.SUPERSTEP], r[CANCELLED] = run.superstep, ctypes.addressof(cancel_flag())
        r[reg.INDEXES], r[reg.BITS] = run.graph.partitioning.num_vertices, run.graph.partitioning.bits
        r[reg.NUM_VERTICES], r.view(np.float64)[reg.PRIORITY] = run.num_vertices, run.priority
        for name, held in self.aggregators.items():
            held[reg.PREVIOUS] = run.aggregates[name].value
        self._params = kernel_arguments(run.params, _ADVICE)

    def enter_partition(self) -> None:
        r = self.registers
        r[reg.PARTITION], r[reg.START], r[reg.ALARMS] = self.partition, self.start, address(self.alarms)
        r[reg.BROADCASTS + reg.LAST_SENDER : reg.FIXED_REGISTERS : 3] = -1
        r[reg.SKIPPING] = self.partition not in self.run.state.awake

    def leave_partition(self) -> dict[str, Any]:
        r, types = self.registers, self.types
        self.counts.active += int(r[ACTIVE])
        self.counts.repeated |= bool(r[reg.REPEATED])
        for kind in types.kinds:
            self.counts.broadcasts[kind] += int(r[edges := reg.BROADCASTS + 3 * kind + reg.EDGES])
            r[edges] = 0
        folds = {
            name: Subtotal(held[reg.FOLD].copy(), self.carries[name].copy())
            for name, held in self.aggregators.items()
            if r[types.aggregator(name) + reg.STARTED]
        }
        for name in folds:
            r[types.aggregator(name) + reg.STARTED] = self.carries[name][:] = 0
        r[ACTIVE] = r[reg.REPEATED] = r[types.first_slot :] = 0
        self._loaded.clear()
        return folds

    def compute_span(
        self, span: range, values: Column, base: int, flags: np.ndarray, batch: Batch, cursor: int
    ) -> tuple[Column, int]:
        r, messages = self.registers, batch.messages
        lists, data = (
            (messages.offsets, messages.data) if self.types.message.varying else (batch.offsets, messages)
        )
        arrays = [np.ascontiguousarray(each, np.int64) for each in (batch.ids, batch.offsets, lists)]
        r[reg.FLAGS], r[reg.FROM], r[reg.TO] = address(flags), span.start, span.stop
        r[reg.VALUES : reg.MESSAGES + 1] = (
            address(values),
            base,
            cursor,
            len(batch.ids),
            *map(address, (*arrays, data)),
        )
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
            if (local := int(self.registers[LOCAL])) < 0:
                raise
            value, batch = inputs(local)
            replay = self._replay(local, value.copy(), batch)
            raise self.run.failure(error, self.start + local, replay) from error
        self.raise_callback_errors()

    def raise_callback_errors(self) -> None:
        self._loader.reraise()
        pending = map(self.pending, self.types.kinds)
        for buffers in filter(None, (self.direct, self.emitted, *pending, *self._log_buffers)):
            buffers.callback.reraise()
        check_cancelled()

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

    def fetch(self, key: tuple[Any, ...], local: int) -> tuple[int, np.ndarray]:
        """Return the array that a slot needs for a local vertex, and its first position."""
        if key[0] == "edge":
            return self.edge_column(key[1], key[2], local)
        if key[0] == "offsets":
            return 0, self.edges(key[1]).offsets
        first, array = self.vertex_column(key[1], local)
        return first, np.ascontiguousarray(array, self.types.slots[key].base)

    def _load(self, slot: int) -> None:
        """Fill a slot for the current vertex."""
        self._loaded.pop(slot, None)
        first, array = self.fetch(self._slots[slot], int(self.registers[LOCAL]))
        self._loaded[slot] = array
        self.registers[slot : slot + 3] = address(array), first, first + len(array)


def _edge_types(graph: Contents, names: set[str]) -> dict[str, np.dtype[Any]]:
    """Return the edge attributes that compiled code can read. `names` are those that the program mentions."""
    attributes = graph.edges.attributes
    if names & {"edge_attribute", "in_edge_attribute"}:
        for name in sorted(names & attributes.keys()):
            refuse_null_booleans(name, attributes[name])
    return {name: kind for name, kind in attributes.items() if kind.kind != "S" and kind != NULLABLE_BOOLEAN}


def _program_types(run: Run) -> ProgramTypes:
    """Return the schema of `v`. It omits what the program never names, so that graphs share compiled code."""
    graph, names = run.graph, run.code.names
    slots: dict[tuple[Any, ...], np.dtype[Any]] = {}
    for incoming in (False, True):
        slots["offsets", incoming] = np.dtype(np.int64)
        slots["edge", incoming, TARGET] = np.dtype(np.int32)
        slots["edge", incoming, WEIGHT] = np.dtype(np.float64)
    if "id" in names and not graph.has_text_ids:
        slots["vertex", "id"] = common_dtype({graph.ids.kind.dtype}) or np.dtype(np.int64)
    numeric = _edge_types(graph, names)
    for incoming, method in ((False, "edge_attribute"), (True, "in_edge_attribute")):
        if method in names:
            slots |= {("edge", incoming, name): dtype for name, dtype in numeric.items()}
    for name, column in graph.attributes.items() if "attribute" in names else ():
        like = column.only().to_numpy()
        if name in names and not like.dtype.hasobject:
            slots["vertex", name] = np.dtype((like.dtype, like.shape[1:]))
    aggregators = {name: aggregate.combiner for name, aggregate in run.aggregates.items()}
    directed = graph.directed if "send_both_ways" in names else None
    ids, holds_sends = (run.logs.kinds[IDS], run.logs.holds_sends) if run.logs else (None, False)
    directions = [0, IN_EDGES] if names & {"send_to_in_neighbors", "send_both_ways"} else [0]
    weightings = [number for number, name in enumerate(WEIGHTINGS) if name is None or name in names]
    kinds = [direction + weighting for direction in directions for weighting in weightings]
    value, message = run.program.value, run.program.message
    rows = run.program.emits.kind if run.program.emits else None
    return ProgramTypes(
        value, message, aggregators, slots, directed, ids, holds_sends, kinds, run.sleeps, rows
    )


@inlined
def _integers(start: int) -> np.ndarray:
    return view_at(start, UNSIZED, np.int64)


@inlined
def _rows(data: int, lists: np.ndarray, first: int, last: int, like: Any) -> Any:
    return view_at(data + first * view_at(0, 0, like).strides[0], last - first, like)


@inlined
def _lists(data: int, lists: np.ndarray, first: int, last: int, like: Any) -> Any:
    return [_rows(data, lists, lists[item], lists[item + 1], like) for item in range(first, last)]


def _write_kernel(code: UserCode, types: ProgramTypes) -> Any:
    function, as_vertex = code.jitable(), VERTEX.constructor(types)
    value_type, message_type = item_like(types.value.dtype), item_like(types.message.dtype)
    messages_between, sleeps = _lists if types.message.varying else _rows, types.sleeps

    def compute_spans(registers: Any, params: Any) -> None:
        r, arguments = borrowed(registers), borrowed(params)
        v, floats = as_vertex(np.int64(r.ctypes.data)), array_at(np.int64(r.ctypes.data), UNSIZED, np.float64)
        value, cancelled = array_at(r[VALUE], 1, value_type), view_at(r[CANCELLED], 1, np.int64)
        while not r[reg.ADVANCE] or call(r[reg.ADVANCE], r[reg.FRONTIER], 0):
            ids, offsets = _integers(r[reg.BATCH_IDS]), _integers(r[reg.BATCH_OFFSETS])
            lists, data = _integers(r[reg.LIST_OFFSETS]), r[reg.MESSAGES]
            values, flags = (
                array_at(r[reg.VALUES], UNSIZED, value_type),
                array_at(r[reg.FLAGS], UNSIZED, np.uint8),
            )
            local, stop, base, skipping = r[reg.FROM], r[reg.TO], r[reg.BASE], r[reg.SKIPPING]
            cursor, end = r[reg.CURSOR], r[reg.BATCH_END]
            following = ids[np.uint64(cursor)] if cursor < end else stop
            while local < stop:
                first = last = 0
                if local == following:
                    first, last = offsets[np.uint64(cursor)], offsets[np.uint64(cursor + 1)]
                    cursor += 1
                    following = ids[np.uint64(cursor)] if cursor < end else stop
                elif skipping or not flags[np.uint64(local)]:
                    local = following if skipping else local + 1
                    continue
                if cancelled[0]:
                    return
                # The program works on a copy, so that a failure can be replayed from the old value.
                r[LOCAL], r[HALTED], r[DRAWS], value[0] = local, 0, 0, values[np.uint64(local - base)]
                if sleeps:
                    floats[reg.ALARM] = np.inf
                function(v, messages_between(data, lists, first, last, message_type), *arguments)
                values[np.uint64(local - base)], flags[np.uint64(local)] = value[0], 1 - r[HALTED]
                if sleeps:
                    is_due = floats[reg.ALARM] <= floats[reg.PRIORITY]
                    flags[np.uint64(local)] |= is_due
                    alarms = array_at(r[reg.ALARMS], UNSIZED, np.float64)
                    alarms[np.uint64(local)] = np.inf if is_due else floats[reg.ALARM]
                r[ACTIVE] += 1
                local += 1
            r[reg.CURSOR] = cursor
            if not r[reg.ADVANCE]:
                return

    return compute_spans
