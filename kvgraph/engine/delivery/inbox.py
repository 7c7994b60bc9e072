"""Reads a partition's messages out of the current store and its wave, grouped by vertex."""

from __future__ import annotations

from collections.abc import Iterator

from kvgraph.arrays.combiners import Combiner
from kvgraph.arrays.items import Batch, Piece
from kvgraph.engine.delivery.broadcast import fold_bytes
from kvgraph.engine.delivery.channels import DIRECT, ROUTED, number_of
from kvgraph.engine.delivery.folding import Fold, InEdges
from kvgraph.engine.run import Run
from kvgraph.storage.workspace import Use


class Inbox:
    """One partition's messages for one superstep. Reading consumes them."""

    def __init__(self, run: Run, partition: int) -> None:
        self._run, self._store, self._partition = run, run.channels.current, partition
        self._direct = number_of(partition, DIRECT)
        self._routed = [number_of(partition, ROUTED, routing.kind) for routing in run.channels.routed]
        self._waved = run.channels.waved.pop(partition, None)

    def batches(self) -> Iterator[Batch]:
        """The vertices that have messages, by ascending local index."""
        store, combiner = self._store, self._run.channels.combiner
        if not (self._waved or any(map(store.count, (self._direct, *self._routed)))):
            return
        if combiner and combiner.compiled and (size := fold_bytes(self._run)):
            with self._run.ctx.budget.reserve(Use.FOLD) as reservation:
                reservation.hold(size)
                with combiner.compiling():
                    batch = self._fold(combiner)
                self.clear()
                yield batch
            return
        for piece in self._expanded():
            store.add(self._direct, *piece, key=-1, copy=False)
        self._clear_routed()
        yield from store.read_batches(self._direct)
        self.clear()

    def pieces(self) -> Iterator[Piece]:
        """The messages ungrouped, with 16-bit local targets. Each vertex's are in order."""
        yield from self._expanded()
        yield from self._store.scan(self._direct)

    def clear(self) -> None:
        self._store.clear(self._direct)
        self._clear_routed()

    def _clear_routed(self) -> None:
        self._waved = None
        for number in self._routed:
            self._store.clear(number)

    def _copies(self) -> Iterator[tuple[InEdges, Piece, bool]]:
        """Yield each piece of routed broadcasts with the in-edges, and whether every slot gets a message."""
        for routing, number in zip(self._run.channels.routed, self._routed, strict=True):
            waved = self._waved.get(routing.kind) if isinstance(self._waved, dict) else None
            if count := len(waved.ids) if waved else self._store.count(number):
                edges = InEdges(routing, self._partition)
                for piece in [waved] if waved else self._store.scan(number):
                    yield edges, piece, count == edges.routes.slots

    def _expanded(self) -> Iterator[Piece]:
        return (each for edges, piece, _ in self._copies() for each in edges.expanded(piece))

    def _fold(self, combiner: Combiner) -> Batch:
        size = self._run.graph.partitioning.size(self._partition)
        fold = self._waved if isinstance(self._waved, Fold) else Fold(combiner, size)
        for copies in self._copies():
            fold.add_routed(*copies)
        for piece in self._store.scan(self._direct):
            fold.add(piece)
        return fold.batch(lambda local: f"the messages of {self._store.name_vertex(self._direct, local)}")
