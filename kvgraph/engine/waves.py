"""Broadcasts past the budget: keep one message for each sender, and copy it for a few destinations at a time.

Routing copies a broadcast for every partition that it goes to, and the copies can be many times the size of
the messages. Where they would crowd the memory, a thread makes only those of a *wave* of neighbouring
partitions, just before it computes them. They are the same copies in the same order, and give the same bits.
"""

from __future__ import annotations

from collections.abc import Container, Iterator

import numpy as np

from kvgraph.arrays.items import Piece
from kvgraph.compiler.kernels import UNSIZED, address, array_at, kernel, raw_rows
from kvgraph.engine.channels import CHANNELS, PENDING
from kvgraph.engine.run import Run
from kvgraph.graph.routing import Routes, list_senders
from kvgraph.storage.process import BUFFER_POOL
from kvgraph.storage.workspace import Use

_SLOT = np.dtype(np.uint32)
_SENDER_BYTES = 2
_MAX_WIDTH = 16  # a wider wave gains no more from the cache


def wave_width(run: Run, slots: list[int], everyone: bool) -> int:
    """Return how many partitions a wave has, or 0 if the copies are better made all at once."""
    ctx, itemsize = run.ctx, run.channels.kind.dtype.itemsize
    copy_bytes = itemsize + (0 if everyone else _SLOT.itemsize)
    copies = sum(slots) * copy_bytes * run.counts.broadcast // run.graph.edges.count
    posted = run.graph.partitioning.num_vertices * (itemsize + (not everyone))
    if not ctx.allocator.spill.on_disk or copies <= max(ctx.options.pool // 2, posted):
        return 0
    width = ctx.budget.size_of(Use.WAVE) // (max(slots) * (copy_bytes + _SENDER_BYTES))
    return min(width, _MAX_WIDTH, -(-len(slots) // ctx.threads.count)) if posted <= ctx.budget.spare else 0


class Waves:
    """One superstep's broadcasts by sender, which it takes out of the PENDING channel."""

    def __init__(self, run: Run, routes: dict[int, Routes], everyone: bool, width: int) -> None:
        self._run, self._routes, self._width = run, routes, width
        ctx, partitioning, store = run.ctx, run.graph.partitioning, run.channels.current
        list_senders(ctx, partitioning, routes)
        self._most_slots = max(route.slots for route in routes.values())
        #: The first partition of each wave.
        self.firsts = range(0, partitioning.partitions, width)
        count, what = partitioning.num_vertices, "a broadcast for each vertex"
        self._posted = ctx.budget.allocate(count, store.kind.dtype, what)
        self._sent = ctx.budget.allocate(0 if everyone else count, np.dtype(np.uint8), what)
        self._sent[:] = 0

        def post(partition: int) -> None:
            start = partitioning.start(partition)
            for senders, messages in store.scan(partition * CHANNELS + PENDING):
                _post(senders, raw_rows(messages), raw_rows(self._posted[start:]), self._sent[start:])
            store.clear(partition * CHANNELS + PENDING)

        ctx.threads.each(sorted(run.channels.waiting(PENDING)), post)

    @classmethod
    def plan(cls, run: Run, routes: dict[int, Routes]) -> Waves | None:
        """Return the waves for the pending broadcasts, if they are to go that way."""
        if run.ctx.comm.size > 1:
            return None
        store, partitions = run.channels.current, run.graph.edges.partitions
        everyone = all(store.count(p * CHANNELS + PENDING) == own.senders for p, own in partitions.items())
        width = wave_width(run, [route.slots for route in routes.values()], everyone)
        return cls(run, routes, everyone, width) if width else None

    def partitions(self, firsts: Iterator[int], due: Container[int]) -> Iterator[int]:
        """Yield the partitions of some waves that are `due` or get a broadcast, with their copies made."""
        copies = self._run.channels.copies
        with self._run.ctx.budget.reserve(Use.WAVE):
            for first in firsts:
                wave = range(first, min(first + self._width, self.firsts.stop))
                copies.update(self._expand(wave))
                yield from (partition for partition in wave if partition in copies or partition in due)

    def _expand(self, wave: range) -> dict[int, Piece]:
        empty, everyone = BUFFER_POOL.recycler.empty, not len(self._sent)
        arrays = [
            (
                *self._routes[partition].senders[0].peek(),
                empty(self._most_slots + 1, self._run.channels.kind.dtype),
                empty(0 if everyone else self._most_slots + 1, _SLOT),
            )
            for partition in wave
        ]
        table, counts = np.array([[address(a) for a in row] for row in arrays]), np.zeros(len(wave), np.int64)
        partitioning = self._run.graph.partitioning
        _expand(table, partitioning.partitions, partitioning.bits, raw_rows(self._posted), self._sent, counts)
        return {
            partition: Piece(range(count) if everyone else slots[:count], messages[:count])
            for partition, (_, _, messages, slots), count in zip(wave, arrays, counts.tolist(), strict=True)
            if count
        }


@kernel
def _post(senders: np.ndarray, rows: np.ndarray, posted: np.ndarray, sent: np.ndarray) -> None:
    for position in range(len(senders)):
        posted[senders[position]] = rows[position]
    for position in range(len(senders) if len(sent) else 0):
        sent[senders[position]] = 1


@kernel
def _expand(
    table: np.ndarray, partitions: int, bits: int, posted: np.ndarray, sent: np.ndarray, counts: np.ndarray
) -> None:
    """Take each partition of senders in turn, so that its messages serve the whole wave from the cache."""
    for source in range(partitions):
        rows, marks = posted[source << bits :], sent[source << bits :]
        for place in range(len(table)):
            bounds, senders = (
                array_at(table[place, 0], UNSIZED, np.int32),
                array_at(table[place, 1], UNSIZED, np.uint16),
            )
            out, slots = (
                array_at(table[place, 2], UNSIZED, posted[0]),
                array_at(table[place, 3], UNSIZED, np.uint32),
            )
            start, stop, count = (
                np.uint64(bounds[source]),
                np.uint64(bounds[source + 1]),
                np.uint64(counts[place]),
            )
            if len(sent):
                for slot in range(start, stop):
                    slots[count], out[count] = slot, rows[senders[slot]]
                    count += marks[senders[slot]]
            else:
                for slot in range(start, stop):
                    out[slot] = rows[senders[slot]]
            counts[place] = count if len(sent) else stop
