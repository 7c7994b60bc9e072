"""Broadcasts past the budget: keep one message for each sender, and deliver to a few partitions at a time.

Routing copies a broadcast for every partition that it goes to, and the copies can be many times the size of
the messages. Where they would crowd the memory, a thread makes only those of a *wave* of neighbouring
partitions, just before it computes them. They are the same copies in the same order, and give the same bits.

If the senders' messages do not fit either, each wave reads them from the backend, a *stripe* at a time, and
folds them as they pass, as in GridGraph (Zhu, Han and Chen, USENIX ATC 2015). That takes a combiner.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import groupby
from typing import Any

import numpy as np

from kvgraph.arrays.cutting import BLOCK_BYTES
from kvgraph.arrays.items import Piece
from kvgraph.compiler.kernels import UNSIZED, address, array_at, kernel, raw_rows
from kvgraph.engine.delivery.channels import PENDING, number_of
from kvgraph.engine.delivery.folding import Fold, InEdges, Routing
from kvgraph.engine.delivery.kinds import IN_EDGES
from kvgraph.engine.run import Run
from kvgraph.graph.routing import LISTING_BYTES, list_senders
from kvgraph.runtime.shuffle import RoundRobin, ShuffleWriter, shuffle
from kvgraph.storage.allocator import Block
from kvgraph.storage.process import BUFFER_POOL
from kvgraph.storage.workspace import Use
from kvgraph.stores.store import MessageStore

#: `post(partition, posted, sent)` moves a partition's broadcasts to the start of an array, as `stage` does.
Post = Callable[[int, np.ndarray, np.ndarray], None]
_SLOT, _MARK = np.dtype(np.uint32), np.dtype(np.uint8)
_SENDER_BYTES = 2
_MAX_WIDTH = 16  # a wider wave of copies gains no more from the cache
_SPILL_COST = 4  # to write copies in small blocks and read them back costs about so many plain reads


def plan_waves(run: Run) -> Waves | None:
    """Return the waves for the broadcasts that are to be routed, if they are to go that way."""
    routed, mine = run.channels.routed, run.graph.edges.partitions
    everyone = all(run.counts.broadcasts[routing.kind] == run.graph.edges.count for routing in routed)
    slots = [sum(routing.routes[partition].slots for routing in routed) for partition in mine]
    kind, width = choose_waves(run, slots or [0], everyone)
    return kind(run, everyone, width) if all(run.ctx.comm.all_gather(width)) else None


def choose_waves(run: Run, slots: list[int], everyone: bool) -> tuple[type[Waves], int]:
    """Return a kind of wave, and its partitions: none if the copies are better made all at once."""
    ctx, itemsize, kinds = run.ctx, run.channels.kind.dtype.itemsize, len(run.channels.routed)
    copy_bytes, room = itemsize + (0 if everyone else _SLOT.itemsize), ctx.budget.size_of(Use.WAVE)
    copies = sum(slots) * copy_bytes * sum(run.counts.broadcasts) // (kinds * run.graph.edges.count)
    posted, most = kinds * run.graph.partitioning.num_vertices * (itemsize + (not everyone)), max(*slots, 1)
    crowded = ctx.allocator.spill.on_disk and copies > max(ctx.options.pool // 2, posted)
    widest = -(-len(slots) // ctx.threads.count) if any(ctx.comm.all_gather(crowded)) else 0
    if posted <= ctx.budget.spare:
        # The pool makes way for the copies of one partition that a workspace is too small for.
        width = room // (size := most * max(copy_bytes + _SENDER_BYTES, LISTING_BYTES))
        if width := width or int(size * ctx.threads.count <= ctx.budget.spare // 2):
            return CopyingWaves, min(width, _MAX_WIDTH, widest)
    room = room // 2 + ctx.budget.spare // ctx.threads.count
    width = min(room // FoldingWaves.partition_bytes(run, most), widest)
    cheaper = len(slots) * posted <= width * _SPILL_COST * copies and most * LISTING_BYTES <= room
    return FoldingWaves, width if cheaper and FoldingWaves.suits(run) else 0


class Waves(ABC):
    """One superstep's broadcasts by sender, which it takes out of the PENDING channels of all workers."""

    def __init__(self, run: Run, everyone: bool, width: int) -> None:
        self._run, self._routed, self._everyone, self._width = run, run.channels.routed, everyone, width
        self._dtype, self._partitioning = run.channels.kind.dtype, run.graph.partitioning
        #: Each wave's partitions, by the first of them.
        self.waves: dict[int, list[int]] = {}
        for _, group in groupby(sorted(run.graph.edges.partitions), self._partitioning.group):
            neighbors = list(group)
            self.waves |= {neighbors[n]: neighbors[n : n + width] for n in range(0, len(neighbors), width)}
        self._most_slots = {
            routing.kind: max((route.slots for route in routing.routes.values()), default=0)
            for routing in self._routed
        }
        for routing in self._routed:
            list_senders(run.ctx, self._partitioning, routing.routes)
        self._posted = {routing.kind: self._post_kind(routing.kind) for routing in self._routed}

    def partitions(self, firsts: Iterator[int], due: Container[int]) -> Iterator[int]:
        """Yield the partitions of some waves that are `due` or get a broadcast, with those delivered."""
        ctx, waved = self._run.ctx, self._run.channels.waved
        with ctx.budget.reserve(Use.WAVE) as reservation:
            reservation.hold(max(reservation.size, self._wave_bytes()))
            for first in firsts:
                waved.update(self._deliver(self.waves[first]))
                for partition in self.waves[first]:
                    later = (routing.routes.get(partition + self._width) for routing in self._routed)
                    ctx.read_ahead(routes.senders[0] for routes in later if routes)
                    if partition in waved or partition in due:
                        yield partition

    @abstractmethod
    def _wave_bytes(self) -> int: ...

    @abstractmethod
    def _post_all(self, post: Post) -> Any:
        """Return the broadcasts of one kind, by sender."""

    @abstractmethod
    def _deliver(self, wave: list[int]) -> Mapping[int, dict[int, Piece] | Fold]:
        """Return what has come for each partition that gets anything."""

    def _post_kind(self, kind: int) -> Any:
        """Return `_post_all` of one kind. In a cluster, each broadcast first crosses once to each worker."""
        ctx, own, workers = self._run.ctx, self._run.channels.current, self._run.ctx.comm.size
        if workers == 1:
            return self._post_all(lambda p, *arrays: _post(own, number_of(p, PENDING, kind), *arrays))

        def replicate(partition: int, out: ShuffleWriter) -> None:
            for piece in own.scan(number := number_of(partition, PENDING, kind)):
                for worker in range(workers):
                    out.add(partition * workers + worker, *piece)
            own.clear(number)

        everywhere = RoundRobin(ctx, self._partitioning.partitions * workers)
        with shuffle(
            ctx, everywhere, own.kind, replicate, sorted(self._run.graph.edges.partitions)
        ).store as store:
            return self._post_all(lambda p, *arrays: _post(store, p * workers + ctx.comm.rank, *arrays))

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

    def _wave_bytes(self) -> int:
        slot_bytes = self._dtype.itemsize + _SENDER_BYTES + (0 if self._everyone else _SLOT.itemsize)
        return self._width * sum(self._most_slots.values()) * slot_bytes

    def _post_all(self, post: Post) -> tuple[np.ndarray, np.ndarray]:
        ctx, count, what = self._run.ctx, self._partitioning.num_vertices, "a broadcast for each vertex"
        posted = ctx.budget.allocate(count, self._dtype, what)
        sent = ctx.budget.allocate(0 if self._everyone else count, _MARK, what)
        sent[:], start = 0, self._partitioning.start
        ctx.threads.each(
            range(self._partitioning.partitions), lambda p: post(p, posted[start(p) :], sent[start(p) :])
        )
        return raw_rows(posted), sent

    def _deliver(self, wave: list[int]) -> dict[int, dict[int, Piece]]:
        span, copies = (
            (0, self._partitioning.partitions, self._partitioning.bits),
            defaultdict[int, Any](dict),
        )
        for kind, routes, _ in self._routed:
            rows = [(*routes[p].senders[0].get(), *self._buffers(self._most_slots[kind])) for p in wave]
            table = np.array([[address(array) for array in row] for row in rows])
            counts = _copy(table, span, *self._posted[kind]).tolist()
            for partition, row, count in zip(wave, rows, counts, strict=True):
                if count:
                    copies[partition][kind] = self._piece(row[2:], 0, count)
        return copies


class FoldingWaves(Waves):
    """The senders' messages are blocks that may spill, and a wave holds its partitions' folds."""

    @staticmethod
    def suits(run: Run) -> bool:
        """A partition program may ask for its messages uncombined."""
        combiner = run.channels.combiner
        return bool(combiner and combiner.compiled and not run.program.per_partition)

    @staticmethod
    def partition_bytes(run: Run, slots: int) -> int:
        """Return the size of a partition's senders, a block of its in-edges and weights, and its folds."""
        partitioning, combiner = run.graph.partitioning, run.channels.combiner
        vertex_bytes = run.channels.kind.dtype.itemsize + 1 + (combiner.carry_bytes if combiner else 0)
        edge_bytes = 10 if any(routing.kind % IN_EDGES for routing in run.channels.routed) else 2
        edges = edge_bytes * 2 << partitioning.edge_bits
        return slots * _SENDER_BYTES + edges + (vertex_bytes << partitioning.bits)

    @cached_property
    def _stripes(self) -> range:
        """The first partition of each stripe."""
        size, partitions = (
            min(self._run.ctx.budget.size_of(Use.WAVE) // 3, BLOCK_BYTES),
            self._partitioning.partitions,
        )
        step = max(size // self._dtype.itemsize >> self._partitioning.bits, 1)
        return range(0, partitions, min(step, partitions))

    def _wave_bytes(self) -> int:
        stripe_bytes = self._stripes.step * self._dtype.itemsize << self._partitioning.bits
        return (
            self._width * self.partition_bytes(self._run, sum(self._most_slots.values())) + 2 * stripe_bytes
        )

    def _post_all(self, post: Post) -> dict[int, Block]:
        ctx, bits = self._run.ctx, self._partitioning.bits

        def stripe_from(first: int) -> Block:
            size = len(stripe := _span(self._stripes, first)) << bits
            posted, sent = np.zeros(size, self._dtype), np.zeros(0 if self._everyone else size, _MARK)
            for place, partition in enumerate(stripe):
                post(partition, posted[place << bits :], sent[place << bits :])
            return ctx.allocator.put(posted, sent)

        return ctx.threads.by_item(self._stripes, stripe_from)

    def _deliver(self, wave: list[int]) -> dict[int, Fold]:
        run, combiner, folds = self._run, self._run.channels.combiner, dict[int, Fold]()
        assert combiner
        with run.blaming(run.program.combiner, "the combiner"), combiner.compiling():
            for partition, edges, piece in (each for one in self._routed for each in self._copies(one, wave)):
                if partition not in folds:
                    folds[partition] = Fold(combiner, self._partitioning.size(partition))
                folds[partition].add_routed(edges, piece, self._everyone)
        return folds

    def _copies(self, routing: Routing, wave: list[int]) -> Iterator[tuple[int, InEdges, Piece]]:
        """Yield each partition's copies from each stripe in turn. The next overwrite them."""
        bits, blocks = self._partitioning.bits, self._posted[routing.kind]
        buffers = self._buffers(self._stripes.step << bits)
        senders = {p: routing.routes[p].senders[0].get() for p in wave}
        edges = {p: InEdges(routing, p) for p in wave}
        tables = {p: np.array([[address(array) for array in (*senders[p], *buffers)]]) for p in wave}
        for first, block in blocks.items():
            (posted, sent), stop = block.get(), _span(self._stripes, first).stop
            self._run.ctx.read_ahead([blocks[stop]] if stop in blocks else [])
            rows = raw_rows(posted)
            for p in wave:
                if count := int(_copy(tables[p], (first, stop, bits), rows, sent)[0]):
                    yield p, edges[p], self._piece(buffers, int(senders[p][0][first]), count)


def _post(store: MessageStore, number: int, posted: np.ndarray, sent: np.ndarray) -> None:
    for senders, messages in store.scan(number):
        stage(senders, raw_rows(messages), raw_rows(posted), sent)
    store.clear(number)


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
