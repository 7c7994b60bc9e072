"""Batches an interpreted program's messages and requests on their way to the send buffers."""

from __future__ import annotations

import numbers
import operator
import struct
from typing import Any

import numpy as np

from kvgraph.arrays.items import Column, ItemType
from kvgraph.arrays.objects import encode
from kvgraph.arrays.ragged import Packed
from kvgraph.engine.requests import ADD_VERTEX, BY_ID, IDS, MESSAGES, REQUESTS, SEND, VALUES, LogWriter
from kvgraph.engine.run import Run
from kvgraph.errors import InputError
from kvgraph.runtime.buffers import SendBuffers

#: The bytes that an outbox collects before it flushes.
_OUTBOX_BYTES = 1 << 18
#: About what Python's lists take for each target.
_TARGET_BYTES = 64
#: One `requests.REQUEST`.
_REQUEST = struct.Struct("=iiid")


def to_bytes(kind: ItemType, item: Any) -> bytes:
    if kind.packed:
        return encode(item)
    column = kind.accepted([item])
    data: bytes = (column.used if kind.varying else column).tobytes()
    return data


def from_bytes(kind: ItemType, items: list[bytes]) -> Column:
    packed = Packed.of_bytes(items)
    if kind.varying:
        return kind.unflatten((packed.offsets // kind.dtype.itemsize, packed.data))
    return kind.unflatten((packed.data,))


class Outbox:
    """Collects messages that Python sends one at a time, and appends them to send buffers in batches."""

    def __init__(self, buffers: SendBuffers | None, kind: ItemType, bits: int) -> None:
        """Without send buffers, messages are checked and dropped."""
        self._send_buffers = buffers
        self._kind = kind
        self._bits = bits
        #: Target `i` gets the message `_items[_which[i]]`.
        self._targets: list[int] = []
        self._which: list[int] = []
        self._items: list[bytes] = []
        self._size = 0

    def add(self, targets: list[int], message: Any) -> None:
        self.add_bytes(targets, to_bytes(self._kind, message))

    def add_bytes(self, targets: list[int], data: bytes) -> None:
        self._items.append(data)
        self._which += [len(self._items) - 1] * len(targets)
        self._targets += targets
        self._size += len(data) + _TARGET_BYTES * len(targets)
        if self._size > _OUTBOX_BYTES:
            self.flush()

    def flush(self) -> None:
        if self._send_buffers and self._targets:
            messages = from_bytes(self._kind, self._items)
            self._send_buffers.send(
                np.array(self._targets, np.int32), self._bits, messages, np.array(self._which)
            )
        self._targets = []
        self._which = []
        self._items = []
        self._size = 0


class LogOutbox:
    """Checks requests that Python makes one at a time. Without a writer, they are then dropped."""

    def __init__(self, run: Run, writer: LogWriter | None) -> None:
        self._run = run
        self._kinds = run.logs.kinds if run.logs else ()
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
        if kind in (SEND, ADD_VERTEX):
            number = MESSAGES if kind == SEND else VALUES
            entries.append((number, to_bytes(self._kinds[number], item)))
        for number, data in entries:
            self._outboxes[number].add_bytes([0], data)

    def flush(self) -> None:
        for outbox in self._outboxes:
            outbox.flush()

    def _end(self, vertex: Any, entries: list[tuple[int, bytes]]) -> int:
        """Return a vertex as a request holds it: its index, or BY_ID once its id is among the `entries`."""
        if type(vertex) is not tuple:
            if not 0 <= operator.index(vertex) < self._run.graph.partitioning.num_vertices:
                raise IndexError(f"{vertex} is no vertex's index: name an id with v.by_id(id)")
            return operator.index(vertex)
        (given,) = vertex
        ids = self._kinds[IDS]
        if not isinstance(given, str if ids.varying else int | np.integer) or isinstance(given, bool):
            raise TypeError(
                f"the graph's ids are {'text' if ids.varying else 'integers'}, not {type(given).__name__}"
            )
        entries.append((IDS, given.encode() if isinstance(given, str) else to_bytes(ids, given)))
        return BY_ID
