"""The route in waves of copies: the broadcasts are one array in memory, and a wave holds its copies.

They are the copies that the routing tables would have put into the store, in the same order.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from kvgraph.arrays.items import Piece
from kvgraph.compiler.kernels import raw_rows
from kvgraph.engine.delivery.folding import InEdges, Routing
from kvgraph.engine.delivery.inbox import Copies, Inbox
from kvgraph.engine.delivery.kinds import BroadcastKind
from kvgraph.engine.delivery.mail import Mail
from kvgraph.engine.delivery.plan import Plan
from kvgraph.engine.delivery.waves import Destination, Post, Waves, copy_to_slots


class CopyingWaves(Waves):
    def __init__(self, mail: Mail, plan: Plan) -> None:
        super().__init__(mail, plan)
        #: By kind: each vertex's broadcast, and whether it has made one, unless all have.
        self._posted: dict[BroadcastKind, tuple[np.ndarray, np.ndarray]] = {}
        #: By kind: the slots of the largest partition. Buffers that all have this size can be recycled.
        self._most_slots = {
            routing.kind: max((routes.slots for routes in routing.routes.values()), default=0)
            for routing in self._routings
        }

    def _post_all(self, kind: BroadcastKind, post: Post) -> None:
        ctx = self._mail.ctx
        vertices = self._partitioning.num_vertices
        what = "a broadcast for each vertex"
        posted = ctx.budget.allocate(vertices, self._dtype, what)
        sent = ctx.budget.allocate(0 if self._all_send else vertices, np.dtype(np.uint8), what)
        sent[:] = 0

        def post_partition(partition: int) -> None:
            start = self._partitioning.start(partition)
            post(partition, posted[start:], sent[start:])

        ctx.threads.each(range(self._partitioning.partitions), post_partition)
        self._posted[kind] = raw_rows(posted), sent

    def _deliver(self, wave: list[int]) -> dict[int, Inbox]:
        held: dict[int, list[tuple[Routing, Piece]]] = {}
        for routing in self._routings:
            for partition, piece in self._copy(routing, wave):
                held.setdefault(partition, []).append((routing, piece))
        return {
            partition: _HeldCopiesInbox(self._mail, self._plan, partition, copies)
            for partition, copies in held.items()
        }

    def _copy(self, routing: Routing, wave: list[int]) -> Iterator[tuple[int, Piece]]:
        """Yield each partition of a wave that gets copies of one kind, with those copies."""
        destinations = []
        for partition in wave:
            first_slots, senders = routing.routes[partition].senders[0].get()
            buffers = self._copy_buffers(self._most_slots[routing.kind])
            destinations.append(Destination(first_slots, senders, buffers))
        table = np.array([destination.addresses() for destination in destinations])
        posted, sent = self._posted[routing.kind]
        counts = copy_to_slots(table, 0, self._partitioning.partitions, self._partitioning.bits, posted, sent)
        for partition, destination, count in zip(wave, destinations, counts.tolist(), strict=True):
            if count:
                yield partition, destination.buffers.piece(0, count)


class _HeldCopiesInbox(Inbox):
    """It holds one piece of copies for each kind that reaches the partition."""

    def __init__(self, mail: Mail, plan: Plan, partition: int, held: list[tuple[Routing, Piece]]) -> None:
        super().__init__(mail, plan, partition)
        self._held = held

    def _has_broadcasts(self) -> bool:
        return bool(self._held)

    def _copies(self) -> Iterator[Copies]:
        for routing, piece in self._held:
            edges = InEdges(routing, self.partition)
            yield Copies(edges, piece, every_slot=len(piece.ids) == edges.routes.slots)

    def _clear_broadcasts(self) -> None:
        self._held = []
