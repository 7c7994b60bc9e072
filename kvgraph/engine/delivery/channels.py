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
from kvgraph.arrays.items import ItemType
from kvgraph.engine.delivery.kinds import KINDS, PLAIN, BroadcastKind
from kvgraph.graph.partitioning import MAX_BITS
from kvgraph.runtime.buffers import SendBuffers
from kvgraph.runtime.context import ExecutionContext
from kvgraph.storage.workspace import Use

DIRECT, PENDING, ROUTED = range(3)
CHANNELS = 3
#: More than a graph has partitions.
_PARTITIONS = 1 << 32
#: So far below zero that the keys of all kinds stay there, before those of direct sends.
_FIRST_BROADCAST_KEY = -(1 << 40)


def number_of(partition: int, channel: int, kind: BroadcastKind = PLAIN) -> int:
    """Return the store's partition for a channel of a graph partition. Checkpoints hold these numbers."""
    return (kind.number * _PARTITIONS + partition) * CHANNELS + channel


def partition_of(number: int) -> int:
    """Return the graph partition that one of the store's partitions belongs to."""
    return number // CHANNELS % _PARTITIONS


def channel_of(number: int) -> int:
    """Return the channel that one of the store's partitions is."""
    return number % CHANNELS


def broadcast_key(kind: BroadcastKind, first: int) -> int:
    """Return the ordering key for the broadcasts of the range of partitions that starts at `first`."""
    return _FIRST_BROADCAST_KEY + kind.number * _PARTITIONS + first


@dataclass
class SuperstepCounts:
    """What some partitions did in a superstep."""

    active: int = 0
    awake: int = 0
    direct: int = 0
    #: By the number of their kind, the edges that broadcasts have yet to travel along.
    broadcasts: list[int] = field(default_factory=lambda: [0] * len(KINDS))
    #: Whether a vertex made two broadcasts of one kind. A slot in a routing table carries one message.
    repeated: bool = False

    @property
    def messages(self) -> int:
        return self.direct + sum(self.broadcasts)

    def waiting_broadcasts(self) -> dict[BroadcastKind, int]:
        """Return the edges to travel along, for each kind that has any, in order."""
        return {kind: edges for kind, edges in zip(KINDS, self.broadcasts, strict=True) if edges}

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
        """`kind` is the messages' type. `owner(partition)` is the rank of a graph partition's worker."""

        def owner_of(number: int) -> int:
            return owner(partition_of(number))

        def may_combine(number: int) -> bool:
            """A sender's broadcasts must stay apart, since weights may yet change which is the least."""
            return channel_of(number) == DIRECT

        self.kind = kind
        self.combiner = combiner
        self.to_current, self.current = ctx.exchange(kind, owner_of, combiner, may_combine)
        self.to_incoming, self.incoming = ctx.exchange(kind, owner_of, combiner, may_combine)
        self._budget = ctx.budget
        #: By the arguments of `buffers`: the graph's partitions when they were made, and the buffers.
        self._send_buffers: dict[tuple[Any, ...], tuple[int, SendBuffers]] = {}

    def swap(self) -> None:
        self.current, self.incoming = self.incoming, self.current
        self.to_current, self.to_incoming = self.to_incoming, self.to_current

    def close(self) -> None:
        self._send_buffers.clear()
        self.current.close()
        self.incoming.close()

    def waiting(self, *channels: int) -> set[int]:
        """Return the graph partitions with messages in any of these channels of `current`."""
        numbers = self.current.partitions()
        return {partition_of(number) for number in numbers if channel_of(number) in channels}

    def buffers(
        self,
        thread: int,
        channel: int,
        partitions: int,
        id_type: Any = np.uint16,
        kind: BroadcastKind = PLAIN,
    ) -> SendBuffers:
        """Return a thread's send buffers for a channel. The caller sets their sink and key."""
        key = thread, channel, id_type, kind
        made_for, buffers = self._send_buffers.get(key, (0, None))
        if buffers is not None and made_for == partitions:
            return buffers
        if channel == PENDING:
            # Only the buffer of the partition being computed is in use, so it gets the whole reservation.
            reservation = self._budget.reserve(Use.POST)
            at_most = 1 << MAX_BITS
        else:
            reservation = self._budget.reserve(Use.SEND)
            at_most = 0
        numbering = CHANNELS, number_of(0, channel, kind)
        buffers = SendBuffers(
            self.to_incoming, self.kind, partitions, reservation, id_type, numbering, at_most
        )
        self._send_buffers[key] = partitions, buffers
        return buffers
