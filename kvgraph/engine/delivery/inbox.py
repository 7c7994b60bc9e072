"""A partition's inbox: its messages for one superstep, whichever route they took."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from kvgraph.arrays.combiners import Combiner
from kvgraph.arrays.items import Batch, Piece
from kvgraph.engine.delivery.channels import DIRECT, number_of
from kvgraph.engine.delivery.folding import Fold, InEdges
from kvgraph.engine.delivery.mail import Mail
from kvgraph.engine.delivery.plan import Plan
from kvgraph.storage.workspace import Use

#: An ordering key that is below that of any direct send.
_BEFORE_DIRECT_SENDS = -1


class Copies(NamedTuple):
    """Some broadcasts of one kind, as one message for each slot, on their way along the in-edges."""

    edges: InEdges
    piece: Piece
    #: Whether this piece and the others of its kind have a message for every slot.
    every_slot: bool


class Inbox:
    """The messages in a partition's DIRECT channel. A route that keeps broadcasts elsewhere extends it."""

    def __init__(self, mail: Mail, plan: Plan, partition: int) -> None:
        self.partition = partition
        self._mail = mail
        self._may_fold = plan.may_fold
        self._store = mail.channels.current
        self._direct = number_of(partition, DIRECT)

    def batches(self) -> Iterator[Batch]:
        """Yield the messages, combined and grouped by ascending local index. That consumes them."""
        if not (self._has_broadcasts() or self._store.count(self._direct)):
            return
        combiner = self._mail.channels.combiner
        if self._may_fold and combiner and combiner.compiled:
            yield from self._folded(combiner)
        else:
            yield from self._sorted()

    def pieces(self) -> Iterator[Piece]:
        """Yield the messages ungrouped, with 16-bit local targets. Each vertex's are in order."""
        yield from self._expanded()
        yield from self._store.scan(self._direct)

    def clear(self) -> None:
        """Drop the messages that are left."""
        if self._store.count(self._direct):
            self._store.clear(self._direct)
        self._clear_broadcasts()

    def _folded(self, combiner: Combiner) -> Iterator[Batch]:
        with self._mail.ctx.budget.reserve(Use.FOLD) as reservation:
            reservation.hold(self._mail.partition_bytes())
            with combiner.compiling():
                batch = self._fold_all(combiner)
            self.clear()
            yield batch

    def _fold_all(self, combiner: Combiner) -> Batch:
        fold = self._fold_broadcasts(combiner)
        for piece in self._store.scan(self._direct):
            fold.add(piece)
        return fold.batch(lambda local: f"the messages of {self._store.name_vertex(self._direct, local)}")

    def _sorted(self) -> Iterator[Batch]:
        for piece in self._expanded():
            self._store.add(self._direct, *piece, key=_BEFORE_DIRECT_SENDS, copy=False)
        self._clear_broadcasts()
        yield from self._store.read_batches(self._direct)
        self.clear()

    def _expanded(self) -> Iterator[Piece]:
        for copies in self._copies():
            yield from copies.edges.expanded(copies.piece)

    # What a route overrides, for the broadcasts that it keeps outside DIRECT.

    def _has_broadcasts(self) -> bool:
        return False

    def _copies(self) -> Iterator[Copies]:
        """Yield the broadcasts by kind, and then by slot."""
        return iter(())

    def _fold_broadcasts(self, combiner: Combiner) -> Fold:
        fold = Fold(combiner, self._mail.graph.partitioning.size(self.partition))
        for copies in self._copies():
            fold.add_routed(copies.edges, copies.piece, copies.every_slot)
        return fold

    def _clear_broadcasts(self) -> None:
        pass
