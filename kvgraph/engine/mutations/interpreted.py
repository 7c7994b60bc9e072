"""The members of `v` that change the graph, in Python. `compiled` has the same for kernels."""

from __future__ import annotations

import numbers
import operator
import struct
from typing import Any, SupportsIndex

import numpy as np

from kvgraph.engine import requests as log
from kvgraph.engine.outbox import Outbox, to_bytes
from kvgraph.engine.requests import BY_ID, IDS, MESSAGES, REQUESTS, VALUES, LogWriter
from kvgraph.engine.run import Run
from kvgraph.errors import InputError

_REQUEST = struct.Struct("=iiid")
IndexOrId = SupportsIndex | tuple[int | str]


class LogOutbox:
    """Checks requests that Python makes one at a time. Without a writer, they are then dropped."""

    def __init__(self, run: Run, writer: LogWriter | None) -> None:
        self._run, self._kinds = run, run.logs.kinds if run.logs else ()
        self._outboxes = [
            Outbox(writer.buffers[n] if writer else None, kind, 0) for n, kind in enumerate(self._kinds)
        ]

    def request(self, kind: int, source: Any, target: Any, weight: Any = 1.0, item: Any = None) -> None:
        """Log all of a request, or nothing. `item` is its message or value."""
        if not self._kinds:
            raise InputError("a program that changes the graph must say so in its own code or its helpers'")
        entries: list[tuple[int, bytes]] = []
        ends = [self._end(vertex, entries) for vertex in (source, target)]
        if not isinstance(weight, numbers.Real):
            raise TypeError(f"a weight is a number, not {type(weight).__name__}")
        entries.append((REQUESTS, _REQUEST.pack(kind, *ends, weight)))
        if kind in (log.SEND, log.ADD_VERTEX):
            number = MESSAGES if kind == log.SEND else VALUES
            entries.append((number, to_bytes(self._kinds[number], item)))
        for number, data in entries:
            self._outboxes[number].add_bytes([0], data)

    def flush(self) -> None:
        for outbox in self._outboxes:
            outbox.flush()

    def _end(self, vertex: Any, entries: list[tuple[int, bytes]]) -> int:
        if type(vertex) is not tuple:
            if not 0 <= operator.index(vertex) < self._run.graph.partitioning.num_vertices:
                raise IndexError(f"{vertex} is no vertex's index: name an id with v.by_id(id)")
            return operator.index(vertex)
        (given,), ids = vertex, self._kinds[IDS]
        if not isinstance(given, str if ids.varying else int | np.integer) or isinstance(given, bool):
            raise TypeError(
                f"the graph's ids are {'text' if ids.varying else 'integers'}, not {type(given).__name__}"
            )
        entries.append((IDS, given.encode() if isinstance(given, str) else to_bytes(ids, given)))
        return BY_ID


class Mutating:
    """The members of `Vertex` that change the graph. Those that only call `_request` are compiled too."""

    __slots__ = ()
    _runner: Any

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
