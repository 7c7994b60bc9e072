"""Runs a vertex program that is compiled into the loop over a partition's vertices."""

from __future__ import annotations

import ctypes
import weakref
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
    inlined,
    item_like,
    view_at,
)
from kvgraph.compiler.usercode import UserCode, kernel_arguments, specialized
from kvgraph.engine import vertex as reg
from kvgraph.engine.aggregators import Fold
from kvgraph.engine.interpreted import InterpretedRunner
from kvgraph.engine.requests import IDS
from kvgraph.engine.run import Run
from kvgraph.engine.runner import WEIGHT, VertexRunner
from kvgraph.engine.vertex import ACTIVE, CANCELLED, DRAWS, HALTED, LOCAL, VALUE, VERTEX, ProgramTypes
from kvgraph.graph.build.dictionary import common_dtype
from kvgraph.graph.edges import TARGET

_ADVICE = "Compiled programs use numbers, tuples, math and NumPy. For any Python, set compile=False."


class CompiledRunner(VertexRunner):
    """The Python side of a thread's registers."""

    def __init__(self, run: Run, thread: int) -> None:
        super().__init__(run, thread)
        self._types = types = _program_types(run)
        self._kernel = specialized(_write_kernel, run.code, types)
        self._slots = {types.slot(*key)[0]: key for key in types.slots}
        self._registers = r = np.zeros(types.first_slot + 3 * len(types.slots), np.int64)
        self._value = np.zeros(1, types.value.dtype)
        self._aggregators = {name: np.zeros(3, c.kind.dtype) for name, c in types.aggregators.items()}
        self._carries = {name: combiner.carries(1) for name, combiner in types.aggregators.items()}
        self._loaded: dict[int, np.ndarray] = {}
        this = weakref.proxy(self)
        self._loader = Callback(lambda slot, _: this._load(slot))
        r[reg.LOADER], r[reg.SEED], r[VALUE] = self._loader.address, run.seed, address(self._value)
        self._log_buffers = self.log.buffers if self.log else []
        r[reg.LOGS :][: len(self._log_buffers)] = [buffers.address for buffers in self._log_buffers]
        for name, held in self._aggregators.items():
            r[types.aggregator(name)] = address(held)
            r[types.aggregator(name) + reg.CARRIES] = address(self._carries[name])

    def begin(self) -> None:
        run, r = self.run, self._registers
        r[reg.DIRECT_BUFFERS], r[reg.PENDING_BUFFERS] = self.direct.address, self.pending.address
        r[reg.SUPERSTEP], r[CANCELLED] = run.superstep, ctypes.addressof(cancel_flag())
        r[reg.INDEXES], r[reg.BITS] = run.graph.partitioning.num_vertices, run.graph.partitioning.bits
        r[reg.NUM_VERTICES] = run.num_vertices
        for name, held in self._aggregators.items():
            held[reg.PREVIOUS] = run.aggregates[name].value
        self._params = kernel_arguments(run.params, _ADVICE)

    def enter_partition(self) -> None:
        r = self._registers
        r[reg.PARTITION], r[reg.START], r[reg.LAST_BROADCASTER] = self.partition, self.start, -1

    def leave_partition(self) -> dict[str, Any]:
        r, types = self._registers, self._types
        self.counts.active += int(r[ACTIVE])
        self.counts.broadcast += int(r[reg.BROADCAST_EDGES])
        self.counts.repeated |= bool(r[reg.REPEATED])
        folds = {
            name: Fold(held[reg.FOLD].copy(), self._carries[name].copy())
            for name, held in self._aggregators.items()
            if r[types.aggregator(name) + reg.STARTED]
        }
        for name in folds:
            r[types.aggregator(name) + reg.STARTED] = self._carries[name][:] = 0
        r[ACTIVE : reg.FIXED_REGISTERS] = r[types.first_slot :] = 0
        self._loaded.clear()
        return folds

    def compute_span(
        self, span: range, values: Column, base: int, flags: np.ndarray, batch: Batch, cursor: int
    ) -> tuple[Column, int]:
        r, messages = self._registers, batch.messages
        lists, data = (
            (messages.offsets, messages.data) if self._types.message.varying else (batch.offsets, messages)
        )
        inbox = batch.ids, batch.offsets, lists, address(data)
        r[LOCAL] = -1
        try:
            with self.run.code.compiling(_ADVICE):
                cursor = self._kernel(
                    r, span.start, span.stop, address(values), base, flags, inbox, cursor, self._params
                )
        except Exception as error:
            self._raise_callback_errors()
            if (local := int(r[LOCAL])) < 0:
                raise
            replay = self._replay(local, values[local - base : local - base + 1].copy(), batch)
            raise self.run.failure(error, self.start + local, replay) from error
        self._raise_callback_errors()
        return values, cursor

    def _raise_callback_errors(self) -> None:
        self._loader.reraise()
        for buffers in (self.direct, self.pending, *self._log_buffers):
            buffers.callback.reraise()
        check_cancelled()

    def _replay(self, local: int, value: np.ndarray, batch: Batch) -> BaseException | None:
        """Run a vertex again in Python, without effects, and return its error, which has a traceback."""
        runner = InterpretedRunner(self.run, self.thread)
        runner.partition, runner.start, runner.size = self.partition, self.start, self.size
        position = np.flatnonzero(batch.ids == local)
        try:
            runner.call(local, value, batch, int(position[0]) if len(position) else None)
        except Exception as error:
            return error
        return None

    def _load(self, slot: int) -> None:
        """Fill a slot for the current vertex."""
        kind, *key = self._slots[slot]
        local, first = int(self._registers[LOCAL]), 0
        self._loaded.pop(slot, None)
        if kind == "edge":
            first, array = self.edge_column(key[0], key[1], local)
        elif kind == "offsets":
            array = self.edges(key[0]).offsets
        else:
            first, array = self.vertex_column(key[0], local)
            array = np.ascontiguousarray(array, self._types.slots[kind, key[0]].base)
        self._loaded[slot] = array
        self._registers[slot : slot + 3] = address(array), first, first + len(array)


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
    if "edge_attribute" in names:
        slots |= {
            ("edge", False, name): dtype
            for name, dtype in graph.edges.attributes.items()
            if dtype.kind != "S"
        }
    for name, column in graph.attributes.items() if "attribute" in names else ():
        like = column.only().to_numpy()
        if not like.dtype.hasobject:
            slots["vertex", name] = np.dtype((like.dtype, like.shape[1:]))
    aggregators = {name: aggregate.combiner for name, aggregate in run.aggregates.items()}
    directed = graph.directed if "send_both_ways" in names else None
    ids, holds_sends = (run.logs.kinds[IDS], run.logs.holds_sends) if run.logs else (None, False)
    return ProgramTypes(
        run.program.value, run.program.message, aggregators, slots, directed, ids, holds_sends
    )


@inlined
def _rows(data: int, lists: np.ndarray, first: int, last: int, like: Any) -> Any:
    return view_at(data + first * view_at(0, 0, like).strides[0], last - first, like)


@inlined
def _lists(data: int, lists: np.ndarray, first: int, last: int, like: Any) -> Any:
    return [_rows(data, lists, lists[item], lists[item + 1], like) for item in range(first, last)]


def _write_kernel(code: UserCode, types: ProgramTypes) -> Any:
    function, as_vertex = code.jitable(), VERTEX.constructor(types)
    value_type, message_type = item_like(types.value.dtype), item_like(types.message.dtype)
    messages_between = _lists if types.message.varying else _rows

    def compute_span(
        registers: Any,
        start: int,
        stop: int,
        values_at: int,
        base: int,
        flags: Any,
        inbox: Any,
        cursor: int,
        params: Any,
    ) -> int:
        r, arguments = borrowed(registers), borrowed(params)
        ids, offsets, lists, data = borrowed(inbox)
        v = as_vertex(np.int64(r.ctypes.data))
        values, value = array_at(values_at, UNSIZED, value_type), array_at(r[VALUE], 1, value_type)
        cancelled = view_at(r[CANCELLED], 1, np.int64)
        for local in range(start, stop):
            first = last = 0
            if cursor < len(ids) and ids[np.uint64(cursor)] == local:
                first, last = offsets[np.uint64(cursor)], offsets[np.uint64(cursor + 1)]
                cursor += 1
            elif not flags[np.uint64(local)]:
                continue
            if cancelled[0]:
                break
            # The program works on a copy, so that a failure can be replayed from the old value.
            r[LOCAL], r[HALTED], r[DRAWS], value[0] = local, 0, 0, values[np.uint64(local - base)]
            function(v, messages_between(data, lists, first, last, message_type), *arguments)
            values[np.uint64(local - base)], flags[np.uint64(local)] = value[0], 1 - r[HALTED]
            r[ACTIVE] += 1
        return cursor

    return compute_span
