"""Batches an interpreted program's messages on their way to the send buffers."""

from __future__ import annotations

from typing import Any

import numpy as np

from kvgraph.arrays.items import Column, ItemType
from kvgraph.arrays.objects import encode
from kvgraph.arrays.ragged import Packed
from kvgraph.runtime.buffers import SendBuffers

_OUTBOX_BYTES = 1 << 18


def to_bytes(kind: ItemType, item: Any) -> bytes:
    if kind.packed:
        return encode(item)
    column = kind.column([item])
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
        self._send_buffers, self._kind, self._bits = buffers, kind, bits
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
        self._size += len(self._items[-1]) + 64 * len(targets)
        if self._size > _OUTBOX_BYTES:
            self.flush()

    def flush(self) -> None:
        if self._send_buffers and self._targets:
            messages = from_bytes(self._kind, self._items)
            self._send_buffers.send(
                np.array(self._targets, np.int32), self._bits, messages, np.array(self._which)
            )
        self._targets, self._which, self._items, self._size = [], [], [], 0
