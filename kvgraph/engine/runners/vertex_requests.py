"""The members of `v` that change the graph, in compiled code. Importing this module declares them."""

from __future__ import annotations

from typing import Any

import numpy as np

from kvgraph.compiler.advice import described
from kvgraph.compiler.assign import assign
from kvgraph.compiler.kernels import inlined, item_like
from kvgraph.compiler.members import (
    is_integer,
    is_text,
    tuple_items,
)
from kvgraph.compiler.rules import refusal
from kvgraph.engine import requests as log
from kvgraph.engine.requests import BY_ID, IDS, MESSAGES, REQUEST, REQUESTS, VALUES
from kvgraph.engine.runners import registers as reg
from kvgraph.engine.runners.interpreted import Vertex
from kvgraph.engine.runners.schema import ProgramTypes
from kvgraph.engine.runners.vertex import VERTEX, registers
from kvgraph.runtime.buffers import append, append_list

_REQUEST = item_like(REQUEST.dtype)
#: The high bits of the first byte of a code point's UTF-8, by the number of bytes that follow it.
_FIRST_BYTE_MARKS = (0x00, 0xC0, 0xE0, 0xF0)

# Those that only call `_request` are compiled from the Python class.
for _name in "by_id", "remove_vertex", "add_edge", "remove_edge", "set_weight":
    VERTEX.plain_method(getattr(Vertex, _name))


@VERTEX.plain_method
def _request(v: Any, kind: int, source: Any, target: Any, weight: float) -> None:
    # Whatever can fail comes first, so that no request is half-written.
    source_end = v._end(source)
    target_end = v._end(target)
    number = np.float64(weight)
    request = append(registers(v)[reg.LOGS + REQUESTS], 0, 0, np.uint16, _REQUEST)[0]
    request.kind = kind
    request.source = source_end
    request.target = target_end
    request.weight = number


@inlined
def _continuation_bytes(code: int) -> int:
    """Return how many bytes follow the first in a code point's UTF-8."""
    if code <= 0x7F:
        return 0
    if code <= 0x7FF:
        return 1
    return 2 if code <= 0xFFFF else 3


@inlined
def _log_text(buffers: int, text: str) -> None:
    """Append a string's UTF-8 to a log. Numba has no `str.encode`."""
    length = 0
    for letter in text:
        code = ord(letter)
        if 0xD800 <= code <= 0xDFFF:
            raise ValueError("an id cannot hold a surrogate")
        length += 1 + _continuation_bytes(code)
    out = append_list(buffers, 0, 0, length, np.uint8)
    position = 0
    for letter in text:
        code = ord(letter)
        more = _continuation_bytes(code)
        out[position] = _FIRST_BYTE_MARKS[more] | (code >> (6 * more))
        for step in range(1, more + 1):
            six_bits = (code >> (6 * (more - step))) & 0x3F
            out[position + step] = 0x80 | six_bits
        position += more + 1


@VERTEX.method
def _end(program: ProgramTypes, vertex: Any) -> Any:
    """Return a vertex as a request holds it: its index, or BY_ID once its id is logged."""

    def by_index(v: Any, vertex: int) -> int:
        if np.uint64(np.int64(vertex)) >= np.uint64(registers(v)[reg.INDEXES]):
            raise IndexError("that is no vertex's index: name an id with v.by_id(id)")
        return int(np.int64(vertex))

    def by_text(v: Any, vertex: tuple[str]) -> int:
        _log_text(registers(v)[reg.LOGS + IDS], vertex[0])
        return BY_ID

    def by_integer(v: Any, vertex: tuple[int]) -> int:
        assign(append(registers(v)[reg.LOGS + IDS], 0, 0, np.uint16, like), 0, vertex[0])
        return BY_ID

    ids = program.ids
    if not ids:
        raise refusal("a program that changes the graph must say so in its own code")
    if is_integer(vertex):
        return by_index
    given = tuple_items(vertex) or []
    if len(given) != 1:
        raise refusal(f"a vertex is named by its index or by v.by_id(id), not by {described(vertex)}")
    is_an_id = is_text if ids.varying else is_integer
    if not is_an_id(given[0]):
        raise refusal(
            f"the graph's ids are {'text' if ids.varying else 'integers'}, not {described(given[0])}"
        )
    like = item_like(ids.dtype)
    return by_text if ids.varying else by_integer


@VERTEX.plain_method
def _log_send(v: Any, target: Any, message: Any) -> None:
    v._request(log.SEND, 0, target, 1.0)
    v._put(registers(v)[reg.LOGS + MESSAGES], 0, 0, message)


@VERTEX.method
def send_to_id(program: ProgramTypes, id: Any, message: Any) -> Any:
    if not program.holds_sends:
        raise refusal("a program that sends by id must say so in its own code or its helpers'")
    return lambda v, id, message: v._log_send((id,), message)


@VERTEX.method
def add_vertex(program: ProgramTypes, id: Any, value: Any) -> Any:
    like = item_like(program.value.dtype)

    def add_vertex(v: Any, id: Any, value: Any) -> None:
        v._request(log.ADD_VERTEX, 0, (id,), 1.0)
        assign(append(registers(v)[reg.LOGS + VALUES], 0, 0, np.uint16, like), 0, value)

    return add_vertex
