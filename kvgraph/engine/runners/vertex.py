"""`v` in compiled code. `kvgraph.engine.runners.interpreted.Vertex` is the same in Python.

`v` is the address of the thread's registers. The members that change the graph are in `vertex_requests`.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from kvgraph.arrays.splitmix import uniform
from kvgraph.compiler.advice import described
from kvgraph.compiler.assign import assign
from kvgraph.compiler.kernels import UNSIZED, array_at, call_back, inlined, item_like, view_at
from kvgraph.compiler.members import (
    HandleClass,
    address_of,
    is_flat,
    is_integer,
    is_nothing,
    is_range,
    is_sequence,
    tuple_items,
)
from kvgraph.compiler.rules import refusal
from kvgraph.engine.delivery.kinds import kind_of
from kvgraph.engine.emitting import UNDECLARED
from kvgraph.engine.runners import registers as reg
from kvgraph.engine.runners.choice import NOT_SEQUENCES, any_position, weighted_position
from kvgraph.engine.runners.schema import ID, ColumnKey, ProgramTypes
from kvgraph.graph.edges import TARGET, WEIGHT
from kvgraph.runtime.buffers import append, append_list

VERTEX = HandleClass("Vertex")


@inlined
def registers(v: Any) -> np.ndarray:
    return array_at(address_of(v), UNSIZED, np.int64)


@inlined
def float_registers(v: Any) -> np.ndarray:
    return array_at(address_of(v), UNSIZED, np.float64)


@inlined
def _offsets(r: np.ndarray, column: int) -> np.ndarray:
    """Return the partition's offsets, given the first register of their column."""
    if not r[column + reg.ADDRESS]:
        call_back(r[reg.LOADER], column, r[reg.FRONTIER])
    return view_at(r[column + reg.ADDRESS], UNSIZED, np.int64)


@inlined
def _own_edges(r: np.ndarray, offsets_column: int, column: int, like: Any) -> np.ndarray:
    """Return the current vertex's range of an edge column."""
    offsets = _offsets(r, offsets_column)
    start = offsets[np.uint64(r[reg.LOCAL])]
    stop = offsets[np.uint64(r[reg.LOCAL] + 1)]
    if start < stop and (start < r[column + reg.FIRST] or stop > r[column + reg.STOP]):
        call_back(r[reg.LOADER], column, r[reg.FRONTIER])
    item_bytes = view_at(0, 0, like).strides[0]
    return view_at(r[column + reg.ADDRESS] + (start - r[column + reg.FIRST]) * item_bytes, stop - start, like)


def _offsets_column(program: ProgramTypes, incoming: bool) -> int:
    return program.column(ColumnKey("offsets", incoming=incoming))


def _edge_getter(program: ProgramTypes, incoming: bool, name: str) -> Any:
    key = ColumnKey("edge", name, incoming)
    offsets_column = _offsets_column(program, incoming)
    column = program.column(key)
    like = program.column_item(key)
    return lambda v: _own_edges(registers(v), offsets_column, column, like)


def _vertex_getter(program: ProgramTypes, key: ColumnKey) -> Any:
    column = program.column(key)
    like = program.column_item(key)

    def get(v: Any) -> Any:
        r = registers(v)
        if not r[column + reg.FIRST] <= r[reg.LOCAL] < r[column + reg.STOP]:
            call_back(r[reg.LOADER], column, r[reg.FRONTIER])
        items = view_at(r[column + reg.ADDRESS], UNSIZED, like)
        return items[np.uint64(r[reg.LOCAL] - r[column + reg.FIRST])]

    return get


@inlined
def _degree(r: np.ndarray, offsets_column: int) -> Any:
    offsets = _offsets(r, offsets_column)
    return offsets[np.uint64(r[reg.LOCAL] + 1)] - offsets[np.uint64(r[reg.LOCAL])]


def _degree_getter(program: ProgramTypes, incoming: bool) -> Any:
    offsets_column = _offsets_column(program, incoming)
    return lambda v: _degree(registers(v), offsets_column)


def _value_getter(program: ProgramTypes) -> Any:
    like = item_like(program.value.dtype)
    return lambda v: array_at(registers(v)[reg.VALUE], 1, like)[0]


VERTEX.attribute("value", _value_getter)
VERTEX.attribute("superstep", lambda _: lambda v: registers(v)[reg.SUPERSTEP])
VERTEX.attribute("priority", lambda _: lambda v: float_registers(v)[reg.PRIORITY])
VERTEX.attribute("num_vertices", lambda _: lambda v: registers(v)[reg.NUM_VERTICES])
VERTEX.attribute("index", lambda _: lambda v: registers(v)[reg.START] + registers(v)[reg.LOCAL])
VERTEX.attribute("id", lambda program: _vertex_getter(program, ID))
VERTEX.attribute("out_degree", lambda program: _degree_getter(program, False))
VERTEX.attribute("in_degree", lambda program: _degree_getter(program, True))
VERTEX.attribute("neighbors", lambda program: _edge_getter(program, False, TARGET))
VERTEX.attribute("in_neighbors", lambda program: _edge_getter(program, True, TARGET))
VERTEX.attribute("weights", lambda program: _edge_getter(program, False, WEIGHT))
VERTEX.attribute("in_weights", lambda program: _edge_getter(program, True, WEIGHT))


@VERTEX.setter
def _set_value(program: ProgramTypes, name: str) -> Any:
    if name != "value":
        raise refusal(f"v.{name} cannot be set: a vertex keeps its state in v.value")
    like = item_like(program.value.dtype)
    return lambda v, value: assign(array_at(registers(v)[reg.VALUE], 1, like), 0, value)


@VERTEX.method
def attribute(program: ProgramTypes, name: str) -> Any:
    get = inlined(_vertex_getter(program, ColumnKey("vertex", name)))
    return lambda v, name: get(v)


@VERTEX.method
def edge_attribute(program: ProgramTypes, name: str) -> Any:
    get = inlined(_edge_getter(program, False, name))
    return lambda v, name: get(v)


@VERTEX.method
def in_edge_attribute(program: ProgramTypes, name: str) -> Any:
    get = inlined(_edge_getter(program, True, name))
    return lambda v, name: get(v)


@VERTEX.method
def _put(program: ProgramTypes, buffers: Any, number: Any, local: Any, message: Any) -> Any:
    """Append a message to the send buffer with this number."""
    like = item_like(program.message.dtype)

    def put_item(v: Any, buffers: int, number: int, local: int, message: Any) -> None:
        assign(append(buffers, number, local, np.uint16, like), 0, message)

    def put_tuple(v: Any, buffers: int, number: int, local: int, message: Any) -> None:
        assign(append_list(buffers, number, local, len(message), like).reshape(1, len(message)), 0, message)

    def put_list(v: Any, buffers: int, number: int, local: int, message: Any) -> None:
        out = append_list(buffers, number, local, len(message), like)
        for position in range(len(message)):
            assign(out, position, message[position])

    if not program.message.varying:
        return put_item
    if not is_flat(message):
        raise refusal(
            f"a message of type {program.message} is a flat array or list, not {described(message)}"
        )
    return put_list if tuple_items(message) is None else put_tuple


@VERTEX.method
def send(program: ProgramTypes, target: Any, message: Any) -> Any:
    def send_now(v: Any, target: int, message: Any) -> None:
        r = registers(v)
        index = np.int64(target)
        if np.uint64(index) >= np.uint64(r[reg.INDEXES]):
            raise IndexError("cannot send to that target: it must be a vertex's index, not an id")
        v._put(r[reg.DIRECT_BUFFERS], index >> r[reg.BITS], index & ((1 << r[reg.BITS]) - 1), message)

    if not is_integer(target):
        raise refusal(f"the target of a send is a vertex's index, an integer, not {described(target)}")
    if program.holds_sends:
        return lambda v, target, message: v._log_send(target, message)
    return send_now


def _broadcaster(program: ProgramTypes, incoming: bool, weighted: str | None) -> Any:
    try:
        kind = kind_of(program.message, incoming, weighted)
    except ValueError as error:
        raise refusal(str(error)) from None
    first = program.broadcast(kind)
    offsets_column = _offsets_column(program, incoming)

    def broadcast(v: Any, message: Any, weighted: Any = None) -> None:
        r = registers(v)
        degree = _degree(r, offsets_column)
        if degree:
            r[first + reg.EDGES] += degree
            r[reg.REPEATED] |= r[first + reg.LAST_SENDER] == r[reg.LOCAL]
            r[first + reg.LAST_SENDER] = r[reg.LOCAL]
            v._put(r[first + reg.BUFFERS], r[reg.PARTITION], r[reg.LOCAL], message)

    return broadcast


@VERTEX.method
def send_to_neighbors(program: ProgramTypes, message: Any, weighted: str | None = None) -> Any:
    return _broadcaster(program, False, weighted)


@VERTEX.method
def send_to_in_neighbors(program: ProgramTypes, message: Any, weighted: str | None = None) -> Any:
    return _broadcaster(program, True, weighted)


@VERTEX.method
def send_both_ways(program: ProgramTypes, message: Any, weighted: str | None = None) -> Any:
    if program.directed is None:
        raise refusal("a program that sends both ways must say so in its own code or its helpers'")
    if not program.directed:
        return _broadcaster(program, False, weighted)
    forward = inlined(_broadcaster(program, False, weighted))
    backward = inlined(_broadcaster(program, True, weighted))

    def send_both_ways(v: Any, message: Any, weighted: Any = None) -> None:
        forward(v, message)
        backward(v, message)

    return send_both_ways


@VERTEX.method
def emit(program: ProgramTypes, row: Any) -> Any:
    if not program.emits:
        raise refusal(UNDECLARED)
    like = item_like(program.emits.dtype)

    def emit(v: Any, row: Any) -> None:
        r = registers(v)
        assign(append(r[reg.EMITTED], r[reg.PARTITION], r[reg.LOCAL], np.uint16, like), 0, row)

    return emit


@VERTEX.method
def sleep_until(program: ProgramTypes, priority: Any) -> Any:
    def sleep_until(v: Any, priority: float) -> None:
        assign(float_registers(v), reg.ALARM, priority)
        if np.isnan(float_registers(v)[reg.ALARM]):
            raise ValueError("a priority cannot be NaN")
        registers(v)[reg.HALTED] = 1

    if not program.sleeps:
        raise refusal("a program that sleeps must say so in its own code or its helpers'")
    return sleep_until


@VERTEX.plain_method
def vote_to_halt(v: Any) -> None:
    registers(v)[reg.HALTED] = 1


@VERTEX.plain_method
def random(v: Any) -> float:
    r = registers(v)
    r[reg.DRAWS] += 1
    return uniform(r[reg.SEED], r[reg.START] + r[reg.LOCAL], r[reg.SUPERSTEP], r[reg.DRAWS] - 1)


@VERTEX.method
def choice(program: ProgramTypes, items: Any, weights: Any = None) -> Any:
    def unweighted(v: Any, items: Any, weights: Any = None) -> Any:
        return item_at(items, any_position(v.random(), len(items)))

    def weighted(v: Any, items: Any, weights: Any = None) -> Any:
        return item_at(items, weighted_position(v.random(), len(items), weights))

    def by_tuple(v: Any, items: Any, weights: Any = None) -> Any:
        """It may mix integers and floats."""
        floats = np.empty((1, len(weights)))
        assign(floats, 0, weights)
        return v.choice(items, floats[0])

    if not is_sequence(items) or not (is_nothing(weights) or is_sequence(weights)):
        raise refusal(NOT_SEQUENCES)
    if len(set(tuple_items(items) or ())) > 1:
        raise refusal("the items of v.choice must have one type: write 0.0 for a 0 among floats")
    item_at = _range_item if is_range(items) else _item
    if is_nothing(weights):
        return unweighted
    return by_tuple if tuple_items(weights) else weighted


@inlined
def _item(items: Any, position: int) -> Any:
    return items[position]


@inlined
def _range_item(items: range, position: int) -> int:
    return items.start + position * items.step


@VERTEX.method
def aggregate(program: ProgramTypes, name: str, value: Any) -> Any:
    register = program.aggregator(name)
    combiner = program.aggregators[name]
    merge_into = combiner.merge_into
    like = item_like(combiner.kind.dtype)
    carries_like = item_like(np.dtype((np.int64, combiner.carries(1).shape[1:])))

    def aggregate(v: Any, name: str, value: Any) -> None:
        r = registers(v)
        held = array_at(r[register + reg.ARRAY], 3, like)
        assign(held, reg.CONTRIBUTION, value)
        if r[register + reg.STARTED]:
            carries = array_at(r[register + reg.CARRIES], 1, carries_like)
            merge_into(held, np.int64(reg.SUBTOTAL), held[reg.CONTRIBUTION], carries)
        else:
            held[reg.SUBTOTAL] = held[reg.CONTRIBUTION]
            r[register + reg.STARTED] = 1

    return aggregate


@VERTEX.method
def aggregated(program: ProgramTypes, name: str) -> Any:
    register = program.aggregator(name)
    like = item_like(program.aggregators[name].kind.dtype)
    return lambda v, name: view_at(registers(v)[register + reg.ARRAY], 3, like)[reg.PREVIOUS]
