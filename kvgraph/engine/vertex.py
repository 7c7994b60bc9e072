"""`v` in compiled code. `kvgraph.engine.interpreted.Vertex` is the same in Python.

`v` is the address of an array of registers, which the thread's kernel and its Python side share. Ids,
offsets, edges and attributes each have a *slot* of three registers: an address, and the first and last
positions that it covers. A slot is empty until the program first asks for it, and is then filled by a
callback. So a superstep reads only the blocks that its active vertices use.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

import numba
import numpy as np
from numba import types
from numba.core.errors import TypingError
from numba.extending import intrinsic, models, overload, overload_attribute, overload_method, register_model

from kvgraph.arrays.combiners import Combiner
from kvgraph.arrays.items import ItemType
from kvgraph.compiler.assign import assign
from kvgraph.compiler.kernels import UNSIZED, array_at, call_back, inlined, view_at
from kvgraph.compiler.rules import rule
from kvgraph.engine.randomness import uniform
from kvgraph.engine.runner import WEIGHT
from kvgraph.graph.edges import TARGET
from kvgraph.runtime.buffers import append, append_list

(
    # Set for a stretch, or for a partition:
    HOST, CANCELLED, DIRECT_BUFFERS, PENDING_BUFFERS, SUPERSTEP, NUM_VERTICES, BITS, SEED, VALUE,
    PARTITION, START,
    # How many indexes there are, removed vertices' too; and the bins of the four logs of requests:
    INDEXES, LOGS, _, _, _,
    # The vertex being computed:
    LOCAL, HALTED, DRAWS,
    # Counted by the kernel:
    ACTIVE, BROADCAST_EDGES, LAST_BROADCASTER, REPEATED,
    # Then three registers for each aggregator, and the slots.
    FIXED_REGISTERS,
) = range(24)  # fmt: skip
#: An aggregator's array holds this partition's fold, last superstep's value, and a contribution.
FOLD, PREVIOUS, CONTRIBUTION = range(3)
#: An aggregator's registers: that array's address, whether the fold has begun, and its carries' address.
_, STARTED, CARRIES = range(3)
INLINE = {"jit_options": {"forceinline": True}, "strict": False}


@dataclass
class ProgramTypes:
    """All that compiled code has to know about a program and a graph."""

    value: ItemType
    message: ItemType
    aggregators: dict[str, Combiner]
    #: The dtype of each slot, by ("vertex", name), ("offsets", incoming) or ("edge", incoming, name).
    slots: dict[tuple[Any, ...], np.dtype[Any]]
    #: Whether the graph is directed, or None if the program has not been seen to ask.
    directed: bool | None
    #: For a program that changes the graph: how ids are logged, and whether sends by index are too.
    ids: ItemType | None
    holds_sends: bool

    def __str__(self) -> str:
        aggregators = {name: combiner.fingerprint for name, combiner in self.aggregators.items()}
        return repr(
            (
                str(self.value),
                str(self.message),
                aggregators,
                self.slots,
                self.directed,
                self.ids,
                self.holds_sends,
            )
        )

    def aggregator(self, name: str) -> int:
        """An aggregator's first register."""
        if name not in self.aggregators:
            raise TypingError(f"kvgraph: there is no aggregator {name!r}, only {list(self.aggregators)}")
        return FIXED_REGISTERS + 3 * list(self.aggregators).index(name)

    def slot(self, *key: Any) -> tuple[int, Any]:
        """A slot's first register, and the Numba type of its items."""
        if key == ("vertex", "id") and key not in self.slots:
            raise TypingError(
                "kvgraph: compiled code cannot read a text id. "
                "Use v.index, and pass graph.index_of(id) as a parameter"
            )
        if key not in self.slots:
            raise TypingError(f"kvgraph: the graph has no numeric {key[0]} attribute {key[-1]!r}")
        return self.first_slot + 3 * list(self.slots).index(key), numba.from_dtype(self.slots[key])

    @property
    def first_slot(self) -> int:
        return FIXED_REGISTERS + 3 * len(self.aggregators)


class VertexType(types.Type):
    def __init__(self, shape: ProgramTypes, name: str) -> None:
        self.shape = shape
        super().__init__(name)


@register_model(VertexType)
class _VertexModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: VertexType) -> None:
        super().__init__(manager, kind, manager.lookup(types.int64).get_value_type())


@intrinsic
def as_vertex(typing: Any, address: Any, kind: Any) -> Any:
    return kind.instance_type(types.int64, kind), lambda context, builder, signature, args: args[0]


@intrinsic
def _address(typing: Any, v: Any) -> Any:
    return types.int64(v), lambda context, builder, signature, args: args[0]


@inlined
def registers(v: Any) -> np.ndarray:
    return array_at(_address(v), UNSIZED, np.int64)


@inlined
def _whole(r: np.ndarray, slot: int, like: Any) -> np.ndarray:
    """A slot's array for the whole partition."""
    if not r[slot]:
        call_back(r[HOST], slot, 0)
    return view_at(r[slot], UNSIZED, like)


@inlined
def _own_edges(r: np.ndarray, offsets_slot: int, slot: int, like: Any) -> np.ndarray:
    """The current vertex's stretch of an edge column."""
    offsets = _whole(r, offsets_slot, np.int64)
    start, stop = offsets[np.uint64(r[LOCAL])], offsets[np.uint64(r[LOCAL] + 1)]
    if start < stop and (start < r[slot + 1] or stop > r[slot + 2]):
        call_back(r[HOST], slot, 0)
    return view_at(r[slot] + (start - r[slot + 1]) * view_at(0, 0, like).strides[0], stop - start, like)


def attribute(name: str) -> Any:
    return overload_attribute(VertexType, name, **INLINE)


def method(name: str) -> Any:
    return overload_method(VertexType, name, prefer_literal=True, **INLINE)


def literal(name: Any) -> str:
    if not isinstance(name, types.StringLiteral):
        raise TypingError("kvgraph: in compiled code, the name must be a string written in place")
    return str(name.literal_value)


def _register_attribute(name: str, register: int) -> None:
    attribute(name)(lambda v: lambda v: registers(v)[register])


def _edge_getter(v: VertexType, incoming: bool, name: str) -> Any:
    offsets, (slot, like) = v.shape.slot("offsets", incoming)[0], v.shape.slot("edge", incoming, name)
    return lambda v: _own_edges(registers(v), offsets, slot, like)


def _vertex_getter(v: VertexType, name: str) -> Any:
    slot, like = v.shape.slot("vertex", name)

    def get(v: Any) -> Any:
        r = registers(v)
        if not r[slot + 1] <= r[LOCAL] < r[slot + 2]:
            call_back(r[HOST], slot, 0)
        return view_at(r[slot], UNSIZED, like)[np.uint64(r[LOCAL] - r[slot + 1])]

    return get


def _by_name(getter: Any) -> Any:
    get = inlined(getter)
    return lambda v, name: get(v)


def _degree_getter(v: VertexType, incoming: bool) -> Any:
    slot = v.shape.slot("offsets", incoming)[0]

    def get(v: Any) -> Any:
        r = registers(v)
        offsets = _whole(r, slot, np.int64)
        return offsets[np.uint64(r[LOCAL] + 1)] - offsets[np.uint64(r[LOCAL])]

    return get


_register_attribute("superstep", SUPERSTEP)
_register_attribute("num_vertices", NUM_VERTICES)
attribute("index")(lambda v: lambda v: registers(v)[START] + registers(v)[LOCAL])
attribute("id")(lambda v: _vertex_getter(v, "id"))
attribute("out_degree")(lambda v: _degree_getter(v, False))
attribute("in_degree")(lambda v: _degree_getter(v, True))
attribute("neighbors")(lambda v: _edge_getter(v, False, TARGET))
attribute("in_neighbors")(lambda v: _edge_getter(v, True, TARGET))
attribute("weights")(lambda v: _edge_getter(v, False, WEIGHT))
attribute("in_weights")(lambda v: _edge_getter(v, True, WEIGHT))
method("attribute")(lambda v, name: _by_name(_vertex_getter(v, literal(name))))
method("edge_attribute")(lambda v, name: _by_name(_edge_getter(v, False, literal(name))))


@attribute("value")
def _value(v: VertexType) -> Any:
    like = numba.from_dtype(v.shape.value.dtype)
    return lambda v: array_at(registers(v)[VALUE], 1, like)[0]


@rule(setattr)
def _set_value(operation: Any, v: Any, value: Any, *, name: str) -> Any:
    if not isinstance(v, VertexType):
        return None
    if name != "value":
        raise TypingError(f"kvgraph: v.{name} cannot be set: a vertex keeps its state in v.value")
    return _value_setter(v.shape.value.dtype)


@functools.cache
def _value_setter(dtype: np.dtype[Any]) -> Any:
    like = numba.from_dtype(dtype)
    return lambda v, value: assign(array_at(registers(v)[VALUE], 1, like), 0, value)


def put(v: Any, buffers: int, number: int, local: int, message: Any) -> None:
    """Append a message to a bin, in compiled code."""
    raise NotImplementedError


@overload(put, **INLINE)
def _put(v: VertexType, buffers: Any, number: Any, local: Any, message: Any) -> Any:
    like = numba.from_dtype(v.shape.message.dtype)
    if not v.shape.message.varying:
        return lambda v, buffers, number, local, message: assign(
            append(buffers, number, local, np.uint16, like), 0, message
        )
    if (
        not isinstance(message, types.Array | types.List | types.BaseTuple)
        or getattr(message, "ndim", 1) != 1
    ):
        raise TypingError(
            f"kvgraph: a message of type {v.shape.message} is a flat array or list, not {message}"
        )

    def put_tuple(v: Any, buffers: int, number: int, local: int, message: Any) -> None:
        assign(append_list(buffers, number, local, len(message), like).reshape(1, len(message)), 0, message)

    def put_list(v: Any, buffers: int, number: int, local: int, message: Any) -> None:
        out = append_list(buffers, number, local, len(message), like)
        for position in range(len(message)):
            assign(out, position, message[position])

    return put_tuple if isinstance(message, types.BaseTuple) else put_list


@method("send")
def _send(v: VertexType, target: Any, message: Any) -> Any:
    if not isinstance(target, types.Integer):
        raise TypingError(f"kvgraph: the target of a send is a vertex's index, an integer, not {target}")
    if v.shape.holds_sends:
        return lambda v, target, message: v._hold(target, message)

    def send(v: Any, target: int, message: Any) -> None:
        r, index = registers(v), np.int64(target)
        if np.uint64(index) >= np.uint64(r[INDEXES]):
            raise IndexError("cannot send to that target: it must be a vertex's index, not an id")
        put(v, r[DIRECT_BUFFERS], index >> r[BITS], index & ((1 << r[BITS]) - 1), message)

    return send


@method("send_to_neighbors")
def _send_to_neighbors(v: VertexType, message: Any) -> Any:
    def send_to_neighbors(v: Any, message: Any) -> None:
        r, degree = registers(v), v.out_degree
        if degree:
            r[BROADCAST_EDGES] += degree
            r[REPEATED] |= r[LAST_BROADCASTER] == r[LOCAL]
            r[LAST_BROADCASTER] = r[LOCAL]
            put(v, r[PENDING_BUFFERS], r[PARTITION], r[LOCAL], message)

    return send_to_neighbors


@method("send_to_in_neighbors")
def _send_to_in_neighbors(v: VertexType, message: Any) -> Any:
    def send_to_in_neighbors(v: Any, message: Any) -> None:
        for neighbor in v.in_neighbors:
            v.send(neighbor, message)

    return send_to_in_neighbors


@method("send_both_ways")
def _send_both_ways(v: VertexType, message: Any) -> Any:
    if (directed := v.shape.directed) is None:
        raise TypingError(
            "kvgraph: a program that sends both ways must say so in its own code or its helpers'"
        )

    def send_both_ways(v: Any, message: Any) -> None:
        v.send_to_neighbors(message)
        if directed:
            v.send_to_in_neighbors(message)

    return send_both_ways


@method("vote_to_halt")
def _vote_to_halt(v: VertexType) -> Any:
    def vote_to_halt(v: Any) -> None:
        registers(v)[HALTED] = 1

    return vote_to_halt


@method("random")
def _random(v: VertexType) -> Any:
    def random(v: Any) -> float:
        r = registers(v)
        r[DRAWS] += 1
        return uniform(r[SEED], r[START] + r[LOCAL], r[SUPERSTEP], r[DRAWS] - 1)

    return random


@method("aggregate")
def _aggregate(v: VertexType, name: Any, value: Any) -> Any:
    register, combiner = v.shape.aggregator(literal(name)), v.shape.aggregators[literal(name)]
    like, merge_into = numba.from_dtype(combiner.kind.dtype), combiner.merge_into
    carries_like = types.NestedArray(types.int64, combiner.carries(1).shape[1:])

    def aggregate(v: Any, name: str, value: Any) -> None:
        r = registers(v)
        held = array_at(r[register], 3, like)
        assign(held, CONTRIBUTION, value)
        if r[register + STARTED]:
            carries = array_at(r[register + CARRIES], 1, carries_like)
            merge_into(held, np.int64(FOLD), held[CONTRIBUTION], carries)
        else:
            held[FOLD], r[register + STARTED] = held[CONTRIBUTION], 1

    return aggregate


@method("aggregated")
def _aggregated(v: VertexType, name: Any) -> Any:
    register = v.shape.aggregator(literal(name))
    like = numba.from_dtype(v.shape.aggregators[literal(name)].kind.dtype)
    return lambda v, name: view_at(registers(v)[register], 3, like)[PREVIOUS]
