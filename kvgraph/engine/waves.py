"""Broadcasts past the budget: keep one message for each sender, and deliver to a few partitions at a time.

Routing copies a broadcast for every partition that it goes to, and the copies can be many times the size of
the messages. Where they would crowd the memory, a thread makes only those of a *wave* of neighbouring
partitions, just before it computes them. They are the same copies in the same order, and give the same bits.

If the senders' messages do not fit either, each wave reads them from the backend, a *stripe* at a time, and
folds them as they pass, as in GridGraph (Zhu, Han and Chen, USENIX ATC 2015). That takes a combiner.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Container, Iterator, Mapping, Sequence

import numpy as np

from kvgraph.arrays.cutting import BLOCK_BYTES
from kvgraph.arrays.items import Piece
from kvgraph.compiler.kernels import UNSIZED, address, array_at, kernel, raw_rows
from kvgraph.engine.channels import CHANNELS, PENDING
from kvgraph.engine.folding import Fold, InEdges
from kvgraph.engine.run import Run
from kvgraph.graph.routing import LISTING_BYTES, Routes, list_senders
from kvgraph.storage.allocator import Block
from kvgraph.storage.process import BUFFER_POOL
from kvgraph.storage.workspace import Use

_SLOT, _MARK = np.dtype(np.uint32), np.dtype(np.uint8)
_SENDER_BYTES = 2
_MAX_WIDTH = 16  # a wider wave of copies gains no more from the cache
_SPILL_COST = 4  # to write copies in small blocks and read them back costs about so many plain reads


def plan_waves(run: Run, routes: dict[int, Routes]) -> Waves | None:
    """Return the waves for the pending broadcasts, if they are to go that way."""
    if run.ctx.comm.size > 1:
        return None
    store, partitions = run.channels.current, run.graph.edges.partitions
    everyone = all(store.count(p * CHANNELS + PENDING) == own.senders for p, own in partitions.items())
    kind, width = choose_waves(run, [route.slots for route in routes.values()], everyone)
    return kind(run, routes, everyone, width) if width else None


def choose_waves(run: Run, slots: list[int], everyone: bool) -> tuple[type[Waves], int]:
    """Return a kind of wave, and its partitions: none if the copies are better made all at once."""
    ctx, partitioning, itemsize = run.ctx, run.graph.partitioning, run.channels.kind.dtype.itemsize
    copy_bytes, room = itemsize + (0 if everyone else _SLOT.itemsize), ctx.budget.size_of(Use.WAVE)
    copies = sum(slots) * copy_bytes * run.counts.broadcast // run.graph.edges.count
    posted = partitioning.num_vertices * (itemsize + (not everyone))
    crowded = ctx.allocator.spill.on_disk and copies > max(ctx.options.pool // 2, posted)
    widest = -(-len(slots) // ctx.threads.count) if crowded else 0
    if posted <= ctx.budget.spare:
        width = room // (max(slots) * max(copy_bytes + _SENDER_BYTES, LISTING_BYTES))
        return CopyingWaves, min(width, _MAX_WIDTH, widest)
    room = room // 2 + ctx.budget.spare // ctx.threads.count
    width = min(room // FoldingWaves.partition_bytes(run, max(slots)), widest)
    cheaper = len(slots) * posted <= width * _SPILL_COST * copies and max(slots) * LISTING_BYTES <= room
    return FoldingWaves, width if cheaper and FoldingWaves.suits(run) else 0


class Waves(ABC):
    """One superstep's broadcasts by sender, which it takes out of the PENDING channel."""

    def __init__(self, run: Run, routes: dict[int, Routes], everyone: bool, width: int) -> None:
        self._run, self._routes, self._everyone = run, routes, everyone
        self._dtype, self._partitioning = run.channels.kind.dtype, run.graph.partitioning
        #: The first partition of each wave.
        self.firsts = range(0, self._partitioning.partitions, width)
        self._most_slots = max(route.slots for route in routes.values())
        list_senders(run.ctx, self._partitioning, routes)
        self._post_all()

    def partitions(self, firsts: Iterator[int], due: Container[int]) -> Iterator[int]:
        """Yield the partitions of some waves that are `due` or get a broadcast, with those delivered."""
        waved = self._run.channels.waved
        with self._run.ctx.budget.reserve(Use.WAVE) as reservation:
            reservation.hold(max(reservation.size, self._wave_bytes()))
            for first in firsts:
                waved.update(self._deliver(wave := _span(self.firsts, first)))
                yield from (partition for partition in wave if partition in waved or partition in due)

    def _wave_bytes(self) -> int:
        return 0

    @abstractmethod
    def _post_all(self) -> None: ...

    @abstractmethod
    def _deliver(self, wave: range) -> Mapping[int, Piece | Fold]:
        """Return what has come for each partition that gets anything."""

    def _post(self, partition: int, posted: np.ndarray, sent: np.ndarray) -> None:
        """Move a partition's broadcasts to the start of an array, by sender."""
        store, number = self._run.channels.current, partition * CHANNELS + PENDING
        for senders, messages in store.scan(number):
            stage(senders, raw_rows(messages), raw_rows(posted), sent)
        store.clear(number)

    def _buffers(self, slots: int) -> tuple[np.ndarray, np.ndarray]:
        """Return room for so many copies, and for their slots' numbers unless every slot gets one."""
        empty = BUFFER_POOL.recycler.empty
        return empty(slots + 1, self._dtype), empty(0 if self._everyone else slots + 1, _SLOT)

    def _piece(self, buffers: Sequence[np.ndarray], first: int, count: int) -> Piece:
        return Piece(
            range(first, first + count) if self._everyone else buffers[1][:count], buffers[0][:count]
        )


class CopyingWaves(Waves):
    """The senders' messages are one array in memory, and a wave holds its partitions' copies."""

    def _post_all(self) -> None:
        ctx, count, what = self._run.ctx, self._partitioning.num_vertices, "a broadcast for each vertex"
        self._posted = ctx.budget.allocate(count, self._dtype, what)
        self._sent = ctx.budget.allocate(0 if self._everyone else count, _MARK, what)
        self._sent[:], start = 0, self._partitioning.start
        ctx.threads.each(
            list(self._routes), lambda p: self._post(p, self._posted[start(p) :], self._sent[start(p) :])
        )

    def _deliver(self, wave: range) -> dict[int, Piece]:
        rows = [(*self._routes[p].senders[0].peek(), *self._buffers(self._most_slots)) for p in wave]
        table = np.array([[address(array) for array in row] for row in rows])
        span = 0, self._partitioning.partitions, self._partitioning.bits
        counts = _copy(table, span, raw_rows(self._posted), self._sent).tolist()
        return {p: self._piece(row[2:], 0, n) for p, row, n in zip(wave, rows, counts, strict=True) if n}


class FoldingWaves(Waves):
    """The senders' messages are blocks that may spill, and a wave holds its partitions' folds."""

    @staticmethod
    def suits(run: Run) -> bool:
        """A partition program may ask for its messages uncombined."""
        combiner = run.channels.combiner
        return bool(combiner and combiner.compiled and not run.program.per_partition)

    @staticmethod
    def partition_bytes(run: Run, slots: int) -> int:
        """Return the size of a partition's senders, a block of its in-edges, and its folds."""
        partitioning, combiner = run.graph.partitioning, run.channels.combiner
        carry_bytes = combiner.carry_bytes if combiner else 0
        vertex_bytes = run.channels.kind.dtype.itemsize + 1 + carry_bytes
        return slots * _SENDER_BYTES + (4 << partitioning.edge_bits) + (vertex_bytes << partitioning.bits)

    def _wave_bytes(self) -> int:
        stripe_bytes = self._stripes.step * self._dtype.itemsize << self._partitioning.bits
        return self.firsts.step * self.partition_bytes(self._run, self._most_slots) + 3 * stripe_bytes

    def _post_all(self) -> None:
        ctx, bits = self._run.ctx, self._partitioning.bits
        step = max(min(ctx.budget.size_of(Use.WAVE) // 3, BLOCK_BYTES) // self._dtype.itemsize >> bits, 1)
        #: The first partition of each stripe.
        self._stripes = range(0, self._partitioning.partitions, min(step, self._partitioning.partitions))

        def post(first: int) -> Block:
            size = len(stripe := _span(self._stripes, first)) << bits
            posted, sent = np.zeros(size, self._dtype), np.zeros(0 if self._everyone else size, _MARK)
            for place, partition in enumerate(stripe):
                self._post(partition, posted[place << bits :], sent[place << bits :])
            return ctx.allocator.put(posted, sent)

        self._blocks = ctx.threads.by_item(self._stripes, post)

    def _deliver(self, wave: range) -> dict[int, Fold]:
        run, bits, combiner = self._run, self._partitioning.bits, self._run.channels.combiner
        assert combiner
        buffers, folds = self._buffers(self._stripes.step << bits), dict[int, Fold]()
        senders = {p: self._routes[p].senders[0].peek() for p in wave}
        edges = {p: InEdges(self._routes[p], streaming=True) for p in wave}
        tables = {p: np.array([[address(array) for array in (*senders[p], *buffers)]]) for p in wave}
        with run.blaming(run.program.combiner, "the combiner"), combiner.compiling():
            for first, block in self._blocks.items():
                (posted, sent), span = block.peek(), (first, _span(self._stripes, first).stop, bits)
                rows = raw_rows(posted)
                for p in wave:
                    if count := int(_copy(tables[p], span, rows, sent)[0]):
                        if p not in folds:
                            folds[p] = Fold(combiner, self._partitioning.size(p))
                        piece = self._piece(buffers, int(senders[p][0][first]), count)
                        folds[p].add_routed(edges[p], piece, self._everyone)
        return folds


def _span(firsts: range, first: int) -> range:
    return range(first, min(first + firsts.step, firsts.stop))


@kernel
def stage(senders: np.ndarray, rows: np.ndarray, posted: np.ndarray, sent: np.ndarray) -> None:
    """Spread broadcasts out by sender, and mark who has sent, unless `sent` is empty."""
    for position in range(len(senders)):
        posted[senders[position]] = rows[position]
    for position in range(len(senders) if len(sent) else 0):
        sent[senders[position]] = 1


@kernel
def _copy(table: np.ndarray, span: tuple[int, int, int], posted: np.ndarray, sent: np.ndarray) -> np.ndarray:
    """Copy the messages of a span of partitions for each row of `table`, and return how many each got.

    A row has the addresses of a destination's `Routes.senders`, and of its buffers. The senders' partitions
    take turns, so that each one's messages serve all the rows from the cache.
    """
    counts, (first, stop, bits) = np.zeros(len(table), np.uint64), span
    for source in range(first, stop):
        rows, marks = posted[source - first << bits :], sent[source - first << bits :]
        for place in range(len(table)):
            bounds = array_at(table[place, 0], UNSIZED, np.int32)
            senders = array_at(table[place, 1], UNSIZED, np.uint16)
            out = array_at(table[place, 2], UNSIZED, posted[0])
            slots = array_at(table[place, 3], UNSIZED, np.uint32)
            low, high, count = np.uint64(bounds[source]), np.uint64(bounds[source + 1]), counts[place]
            if len(sent):
                for slot in range(low, high):
                    slots[count], out[count] = slot, rows[senders[slot]]
                    count += marks[senders[slot]]
            else:
                for slot in range(low, high):
                    out[count + slot - low] = rows[senders[slot]]
                count += high - low
            counts[place] = count
    return counts
