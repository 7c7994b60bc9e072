"""A run's two stores, current and incoming, and each thread's way into them.

A graph partition has three channels, each a partition of the store:

* DIRECT, keyed by the target's local index;
* PENDING, the partition's own broadcasts, keyed by the sender's local index, until they are delivered;
* ROUTED, broadcasts that have come through the routing tables, keyed by the sender's slot.

The last two exist for each kind of broadcast. A vertex gets the kinds in turn and then direct sends, each by
sender and then as sent. In DIRECT the ordering keys see to that: a range of partitions sends under the number
of its first, and delivers broadcasts under `broadcast_key`.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from kvgraph.arrays.combiners import Combiner
from kvgraph.arrays.items import ItemType, Piece
from kvgraph.engine.delivery.folding import Fold, Routing
from kvgraph.engine.delivery.kinds import KINDS
from kvgraph.graph.partitioning import MAX_BITS
from kvgraph.runtime.buffers import SendBuffers
from kvgraph.runtime.context import ExecutionContext
from kvgraph.storage.workspace import Use

DIRECT, PENDING, ROUTED = range(3)
CHANNELS = 3
#: More than a graph has partitions.
_PARTITIONS = 1 << 32


def number_of(partition: int, channel: int, kind: int = 0) -> int:
    """Return the store's partition for a channel of a graph partition."""
    return (kind * _PARTITIONS + partition) * CHANNELS + channel


def partition_of(number: int) -> int:
    return number // CHANNELS % _PARTITIONS


def broadcast_key(kind: int, first: int) -> int:
    """Return the ordering key for the broadcasts of a range of partitions. It is below any direct send's."""
    return kind * _PARTITIONS + first - (1 << 40)


@dataclass
class SuperstepCounts:
    """What some partitions did in a superstep."""

    active: int = 0
    awake: int = 0
    direct: int = 0
    #: For each kind, the edges that broadcasts have yet to travel along.
    broadcasts: list[int] = field(default_factory=lambda: [0] * len(KINDS))
    #: Whether a vertex made two broadcasts of one kind. A slot in a routing table carries one message.
    repeated: bool = False

    @property
    def messages(self) -> int:
        return self.direct + sum(self.broadcasts)

    def __add__(self, other: SuperstepCounts) -> SuperstepCounts:
        return SuperstepCounts(
            self.active + other.active,
            self.awake + other.awake,
            self.direct + other.direct,
            list(map(operator.add, self.broadcasts, other.broadcasts)),
            self.repeated or other.repeated,
        )


class Channels:
    """Vertices read `current` and write `incoming`. At the barrier the two change places."""

    def __init__(
        self, ctx: ExecutionContext, kind: ItemType, combiner: Combiner | None, owner: Callable[[int], int]
    ) -> None:
        self.kind, self.combiner = kind, combiner
        self._budget = ctx.budget
        # A sender's broadcasts must not be combined, since weights may yet change their order.
        combining = combiner, lambda number: number % CHANNELS == DIRECT
        pairs = (ctx.exchange(kind, lambda number: owner(partition_of(number)), *combining) for _ in range(2))
        (self.to_current, self.current), (self.to_incoming, self.incoming) = pairs
        #: The kinds of broadcast that this superstep gets through routing tables, in order.
        self.routed: list[Routing] = []
        #: By partition, what the waves under way have made in place of ROUTED: copies by kind, or the fold.
        self.waved: dict[int, dict[int, Piece] | Fold] = {}
        self._send_buffers: dict[tuple[int, int, Any, int], tuple[int, SendBuffers]] = {}

    def swap(self) -> None:
        self.routed = []
        self.current, self.incoming = self.incoming, self.current
        self.to_current, self.to_incoming = self.to_incoming, self.to_current

    def close(self) -> None:
        self._send_buffers.clear()
        self.waved.clear()
        self.current.close()
        self.incoming.close()

    def waiting(self, *channels: int) -> set[int]:
        """The graph partitions with messages in any of these channels of `current`."""
        return {partition_of(number) for number in self.current.partitions() if number % CHANNELS in channels}

    def buffers(
        self, thread: int, channel: int, partitions: int, id_type: Any = np.uint16, kind: int = 0
    ) -> SendBuffers:
        """A thread's send buffers for a channel. The caller sets their sink and key, and releases them."""
        size, buffers = self._send_buffers.get(key := (thread, channel, id_type, kind), (-1, None))
        if buffers is None or size != partitions:
            # Only the buffer of the partition being computed is in use in PENDING, so it gets a full size.
            reservation = self._budget.reserve(Use.POST if channel == PENDING else Use.SEND)
            at_most, numbers = (
                1 << MAX_BITS if channel == PENDING else 0,
                (CHANNELS, number_of(0, channel, kind)),
            )
            buffers = SendBuffers(
                self.to_incoming, self.kind, partitions, reservation, id_type, numbers, at_most
            )
            self._send_buffers[key] = partitions, buffers
        return buffers
