"""The members of `v` that change the graph, in compiled code. `interpreted` has the same in Python."""

from __future__ import annotations

from typing import Any

import numba
import numpy as np
from numba import types
from numba.core.errors import TypingError
from numba.extending import overload, overload_method

from kvgraph.compiler.assign import assign
from kvgraph.compiler.kernels import inlined
from kvgraph.engine.mutations import requests as log
from kvgraph.engine.mutations.requests import BY_ID, IDS, MESSAGES, REQUEST, REQUESTS, VALUES
from kvgraph.engine.vertex import INDEXES, INLINE, LOGS, VertexType, put, registers
from kvgraph.runtime.buffers import append, append_list

_REQUEST = numba.from_dtype(REQUEST.dtype)


def _method(name: str) -> Any:
    return overload_method(VertexType, name, **INLINE)


@inlined
def _log_request(v: Any, kind: int, source: int, target: int, weight: float) -> None:
    request = append(registers(v)[LOGS + REQUESTS], 0, 0, np.uint16, _REQUEST)[0]
    request.kind, request.source, request.target, request.weight = kind, source, target, weight


@inlined
def _log_text(buffers: int, text: str) -> None:
    """Numba cannot encode a string, so this writes its UTF-8."""
    length = 0
    for letter in text:
        code = ord(letter)
        if 0xD800 <= code <= 0xDFFF:
            raise ValueError("an id cannot hold a surrogate")
        length += 1 + (code > 0x7F) + (code > 0x7FF) + (code > 0xFFFF)
    out, position = append_list(buffers, 0, 0, length, np.uint8), 0
    for letter in text:
        code = ord(letter)
        more = 0 + (code > 0x7F) + (code > 0x7FF) + (code > 0xFFFF)
        out[position] = (0x00, 0xC0, 0xE0, 0xF0)[more] | code >> 6 * more
        for step in range(1, more + 1):
            out[position + step] = 0x80 | (code >> 6 * (more - step) & 0x3F)
        position += more + 1


def _end(v: Any, vertex: Any) -> int:
    """A vertex as a request holds it: its index, or BY_ID once its id is logged."""
    raise NotImplementedError


@overload(_end, **INLINE)
def _checked_end(v: VertexType, vertex: Any) -> Any:
    def by_index(v: Any, vertex: int) -> int:
        if np.uint64(np.int64(vertex)) >= np.uint64(registers(v)[INDEXES]):
            raise IndexError("that is no vertex's index: name an id with v.by_id(id)")
        return int(np.int64(vertex))

    def by_text(v: Any, vertex: tuple[str]) -> int:
        _log_text(registers(v)[LOGS + IDS], vertex[0])
        return BY_ID

    def by_integer(v: Any, vertex: tuple[int]) -> int:
        assign(append(registers(v)[LOGS + IDS], 0, 0, np.uint16, like), 0, vertex[0])
        return BY_ID

    if not v.shape.ids:
        raise TypingError("kvgraph: a program that changes the graph must say so in its own code")
    if isinstance(vertex, types.Integer):
        return by_index
    if not isinstance(vertex, types.BaseTuple) or len(vertex) != 1:
        raise TypingError(f"kvgraph: a vertex is named by its index or by v.by_id(id), not by {vertex}")
    like, given = numba.from_dtype(v.shape.ids.dtype), types.unliteral(vertex[0])
    if not isinstance(given, types.UnicodeType if v.shape.ids.varying else types.Integer):
        raise TypingError(
            f"kvgraph: the graph's ids are {'text' if v.shape.ids.varying else 'integers'}, not {given}"
        )
    return by_text if v.shape.ids.varying else by_integer


@_method("by_id")
def _by_id(v: VertexType, id: Any) -> Any:
    return lambda v, id: (id,)


@_method("_hold")
def _hold(v: VertexType, target: Any, message: Any) -> Any:
    def hold(v: Any, target: Any, message: Any) -> None:
        _log_request(v, log.SEND, 0, _end(v, target), 1.0)
        put(v, registers(v)[LOGS + MESSAGES], 0, 0, message)

    return hold


@_method("send_to_id")
def _send_to_id(v: VertexType, id: Any, message: Any) -> Any:
    if not v.shape.holds_sends:
        raise TypingError("kvgraph: a program that sends by id must say so in its own code or its helpers'")
    return lambda v, id, message: v._hold((id,), message)


@_method("add_vertex")
def _add_vertex(v: VertexType, id: Any, value: Any) -> Any:
    like = numba.from_dtype(v.shape.value.dtype)

    def add_vertex(v: Any, id: Any, value: Any) -> None:
        _log_request(v, log.ADD_VERTEX, 0, _end(v, (id,)), 1.0)
        assign(append(registers(v)[LOGS + VALUES], 0, 0, np.uint16, like), 0, value)

    return add_vertex


@_method("remove_vertex")
def _remove_vertex(v: VertexType, vertex: Any) -> Any:
    return lambda v, vertex: _log_request(v, log.REMOVE_VERTEX, 0, _end(v, vertex), 1.0)


@_method("add_edge")
def _add_edge(v: VertexType, source: Any, target: Any, weight: Any = 1.0) -> Any:
    def add_edge(v: Any, source: Any, target: Any, weight: float = 1.0) -> None:
        _log_request(v, log.ADD_EDGE, _end(v, source), _end(v, target), np.float64(weight))

    return add_edge


@_method("remove_edge")
def _remove_edge(v: VertexType, source: Any, target: Any) -> Any:
    return lambda v, source, target: _log_request(v, log.REMOVE_EDGE, _end(v, source), _end(v, target), 1.0)


@_method("set_weight")
def _set_weight(v: VertexType, source: Any, target: Any, weight: Any) -> Any:
    def set_weight(v: Any, source: Any, target: Any, weight: float) -> None:
        _log_request(v, log.SET_WEIGHT, _end(v, source), _end(v, target), np.float64(weight))

    return set_weight
