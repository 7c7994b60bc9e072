"""A run's two stores, current and incoming, and each thread's way into them.

A graph partition has three channels, each a partition of the store:

* DIRECT, keyed by the target's local index;
* PENDING, the partition's own broadcasts, keyed by the sender's local index, until they are delivered;
* ROUTED, broadcasts that have come through the routing tables, keyed by the sender's slot.

A vertex gets broadcasts, then direct sends, each by sender and then as sent. In DIRECT the ordering
keys see to that: a range of partitions sends under the number of its first, and delivers broadcasts
under that number plus BROADCAST_KEYS.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from kvgraph.arrays.combiners import Combiner
from kvgraph.arrays.items import ItemType, Piece
from kvgraph.engine.folding import Fold
from kvgraph.graph.partitioning import MAX_BITS
from kvgraph.runtime.buffers import SendBuffers
from kvgraph.runtime.context import ExecutionContext
from kvgraph.storage.workspace import Use

DIRECT, PENDING, ROUTED = range(3)
CHANNELS = 3
BROADCAST_KEYS = -(1 << 40)


@dataclass
class SuperstepCounts:
    """What some partitions did in a superstep."""

    active: int = 0
    awake: int = 0
    direct: int = 0
    #: The edges that broadcasts have yet to travel along.
    broadcast: int = 0
    #: Whether a vertex broadcast twice. A slot in a routing table carries one message.
    repeated: bool = False

    @property
    def messages(self) -> int:
        return self.direct + self.broadcast

    def __add__(self, other: SuperstepCounts) -> SuperstepCounts:
        return SuperstepCounts(
            self.active + other.active,
            self.awake + other.awake,
            self.direct + other.direct,
            self.broadcast + other.broadcast,
            self.repeated or other.repeated,
        )


class Channels:
    """Vertices read `current` and write `incoming`. At the barrier the two change places."""

    def __init__(
        self, ctx: ExecutionContext, kind: ItemType, combiner: Combiner | None, owner: Callable[[int], int]
    ) -> None:
        self.kind, self.combiner = kind, combiner
        self._budget = ctx.budget
        pairs = (ctx.exchange(kind, lambda number: owner(number // CHANNELS), combiner) for _ in range(2))
        (self.to_current, self.current), (self.to_incoming, self.incoming) = pairs
        #: By partition, the copies or the folds that the waves under way have made, in place of ROUTED.
        self.waved: dict[int, Piece | Fold] = {}
        self._send_buffers: dict[tuple[int, int, Any], tuple[int, SendBuffers]] = {}

    def swap(self) -> None:
        self.current, self.incoming = self.incoming, self.current
        self.to_current, self.to_incoming = self.to_incoming, self.to_current

    def close(self) -> None:
        self._send_buffers.clear()
        self.waved.clear()
        self.current.close()
        self.incoming.close()

    def waiting(self, *channels: int) -> set[int]:
        """The graph partitions with messages in any of these channels of `current`."""
        return {number // CHANNELS for number in self.current.partitions() if number % CHANNELS in channels}

    def buffers(self, thread: int, channel: int, partitions: int, id_type: Any = np.uint16) -> SendBuffers:
        """A thread's send buffers for a channel. The caller sets their sink and key, and releases them."""
        size, buffers = self._send_buffers.get((thread, channel, id_type), (-1, None))
        if buffers is None or size != partitions:
            # Only the buffer of the partition being computed is in use in PENDING, so it gets a full size.
            reservation = self._budget.reserve(Use.POST if channel == PENDING else Use.SEND)
            at_most = 1 << MAX_BITS if channel == PENDING else 0
            buffers = SendBuffers(
                self.to_incoming, self.kind, partitions, reservation, id_type, (CHANNELS, channel), at_most
            )
            self._send_buffers[thread, channel, id_type] = partitions, buffers
        return buffers
