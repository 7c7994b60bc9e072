"""A run's two stores, current and incoming, and each thread's way into them.

A graph partition has three channels, each a partition of the store:

* DIRECT, keyed by the target's local index;
* POSTED, the partition's own broadcasts, keyed by the sender's local index, until they are delivered;
* ROUTED, broadcasts that have come through the routing tables, keyed by the sender's slot.

A vertex gets broadcasts, then direct sends, each by sender and then as sent. In DIRECT the ordering
keys see to that: a stretch of partitions sends under the number of its first, and delivers broadcasts
under that number plus BROADCAST_KEYS.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from kvgraph.stores.bins import Bins
from kvgraph.stores.combiners import Combiner
from kvgraph.stores.job import Job
from kvgraph.stores.messages import ItemType

DIRECT, POSTED, ROUTED = range(3)
CHANNELS = 3
BROADCAST_KEYS = -(1 << 40)


@dataclass
class Tally:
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

    def __add__(self, other: Tally) -> Tally:
        return Tally(
            self.active + other.active,
            self.awake + other.awake,
            self.direct + other.direct,
            self.broadcast + other.broadcast,
            self.repeated or other.repeated,
        )


class Mail:
    """Vertices read `current` and write `incoming`. At the barrier the two change places."""

    def __init__(
        self, job: Job, kind: ItemType, combiner: Combiner | None, owner: Callable[[int], int]
    ) -> None:
        self.kind, self.combiner = kind, combiner
        self._workspace = job.options.workspace
        pairs = (job.exchange(kind, lambda number: owner(number // CHANNELS), combiner) for _ in range(2))
        (self.to_current, self.current), (self.to_incoming, self.incoming) = pairs
        self._bins: dict[tuple[int, int, Any], tuple[int, Bins]] = {}

    def swap(self) -> None:
        self.current, self.incoming = self.incoming, self.current
        self.to_current, self.to_incoming = self.to_incoming, self.to_current

    def close(self) -> None:
        self._bins.clear()
        self.current.close()
        self.incoming.close()

    def waiting(self, *channels: int) -> set[int]:
        """The graph partitions with messages in any of these channels of `current`."""
        return {number // CHANNELS for number in self.current.partitions() if number % CHANNELS in channels}

    def bins(self, lane: int, channel: int, partitions: int, id_type: Any = np.uint16) -> Bins:
        """A lane's bins for a channel. The caller sets their sink and key, and releases them."""
        size, bins = self._bins.get((lane, channel, id_type), (-1, None))
        if bins is None or size != partitions:
            # Only the bin of the partition being computed is in use in POSTED, so it gets a full size.
            allowance = self._workspace // (16 if channel == POSTED else 2)
            in_use = 1 if channel == POSTED else partitions
            bins = Bins(
                self.to_incoming, self.kind, partitions, allowance, id_type, (CHANNELS, channel), in_use
            )
            self._bins[lane, channel, id_type] = partitions, bins
        return bins
