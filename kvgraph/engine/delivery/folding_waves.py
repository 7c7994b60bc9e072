"""The route in waves of folds, for broadcasts that do not fit in memory even once. It takes a combiner.

The broadcasts are kept in blocks that may spill, each for a *stripe* of neighbouring partitions. Every wave
reads all stripes and folds the broadcasts as they pass, as in GridGraph (Zhu, Han and Chen, USENIX ATC 2015).
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from kvgraph.arrays.combiners import Combiner
from kvgraph.arrays.items import Piece
from kvgraph.compiler.kernels import raw_rows
from kvgraph.engine.delivery.folding import Fold, InEdges, Routing
from kvgraph.engine.delivery.inbox import Inbox
from kvgraph.engine.delivery.kinds import BroadcastKind
from kvgraph.engine.delivery.mail import Mail
from kvgraph.engine.delivery.plan import Plan
from kvgraph.engine.delivery.waves import Destination, Post, Waves, copy_to_slots
from kvgraph.storage.allocator import Block


class FoldingWaves(Waves):
    def __init__(self, mail: Mail, plan: Plan) -> None:
        super().__init__(mail, plan)
        #: By kind, and by each stripe's first partition: its broadcasts, and who has sent, unless all have.
        self._stripes: dict[BroadcastKind, dict[int, Block]] = {}

    def _end_of_stripe(self, first: int) -> int:
        return min(first + self._plan.stripe, self._partitioning.partitions)

    def _post_all(self, kind: BroadcastKind, post: Post) -> None:
        ctx = self._mail.ctx
        bits = self._partitioning.bits

        def post_stripe(first: int) -> Block:
            stop = self._end_of_stripe(first)
            vertices = (stop - first) << bits
            posted = np.zeros(vertices, self._dtype)
            sent = np.zeros(0 if self._all_send else vertices, np.uint8)
            for partition in range(first, stop):
                start = (partition - first) << bits
                post(partition, posted[start:], sent[start:])
            return ctx.allocator.put(posted, sent)

        firsts = range(0, self._partitioning.partitions, self._plan.stripe)
        self._stripes[kind] = ctx.threads.by_item(firsts, post_stripe)

    def _deliver(self, wave: list[int]) -> dict[int, Inbox]:
        combiner = self._mail.channels.combiner
        assert combiner
        folds: dict[int, Fold] = {}
        with self._mail.blaming_combiner(), combiner.compiling():
            for routing in self._routings:
                in_edges = {partition: InEdges(routing, partition) for partition in wave}
                for partition, piece in self._copy(routing, wave):
                    if partition not in folds:
                        folds[partition] = Fold(combiner, self._partitioning.size(partition))
                    folds[partition].add_routed(in_edges[partition], piece, self._all_send)
        return {
            partition: _FoldedInbox(self._mail, self._plan, partition, fold)
            for partition, fold in folds.items()
        }

    def _copy(self, routing: Routing, wave: list[int]) -> Iterator[tuple[int, Piece]]:
        """Yield each partition with its copies from each stripe in turn. The next copies overwrite them."""
        bits = self._partitioning.bits
        stripes = self._stripes[routing.kind]
        buffers = self._copy_buffers(self._plan.stripe << bits)
        destinations = []
        for partition in wave:
            first_slots, senders = routing.routes[partition].senders[0].get()
            destinations.append(Destination(first_slots, senders, buffers))
        # They share the buffers, so each has a table of its own.
        tables = [np.array([destination.addresses()]) for destination in destinations]
        for first, block in stripes.items():
            posted, sent = block.get()
            stop = self._end_of_stripe(first)
            if stop in stripes:
                self._mail.ctx.read_ahead([stripes[stop]])
            rows = raw_rows(posted)
            for partition, destination, table in zip(wave, destinations, tables, strict=True):
                count = int(copy_to_slots(table, first, stop, bits, rows, sent)[0])
                if count:
                    yield partition, buffers.piece(int(destination.first_slots[first]), count)


class _FoldedInbox(Inbox):
    """Its broadcasts are folded already, so only `batches` has them."""

    def __init__(self, mail: Mail, plan: Plan, partition: int, fold: Fold) -> None:
        super().__init__(mail, plan, partition)
        self._fold: Fold | None = fold

    def _has_broadcasts(self) -> bool:
        return self._fold is not None

    def _fold_broadcasts(self, combiner: Combiner) -> Fold:
        return self._fold or super()._fold_broadcasts(combiner)

    def _clear_broadcasts(self) -> None:
        self._fold = None
