"""Reads a partition's messages out of the current store, grouped by vertex.

With a combiner nothing is sorted: messages fold, in the order they are stored, into an array that
stays in the core's cache.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from kvgraph.arrays.combiners import Combiner
from kvgraph.arrays.items import Batch, Piece
from kvgraph.cancellation import check_cancelled
from kvgraph.compiler.kernels import kernel, raw_rows
from kvgraph.engine.broadcast import fits_densely
from kvgraph.engine.channels import CHANNELS, DIRECT, ROUTED
from kvgraph.engine.run import Run
from kvgraph.graph.routing import LOCAL_MASK, NEXT_SLOT
from kvgraph.storage.workspace import Use

_EXPANDED_BYTES = 1 << 19


class Inbox:
    """One partition's messages for one superstep. Reading consumes them."""

    def __init__(self, run: Run, partition: int) -> None:
        self._run, self._store = run, run.channels.current
        self._size = run.graph.partitioning.size(partition)
        self._routes = (run.graph.edges.routes or {}).get(partition)
        self._direct, self._routed = partition * CHANNELS + DIRECT, partition * CHANNELS + ROUTED
        self._copies = run.channels.copies.pop(partition, None)

    def batches(self) -> Iterator[Batch]:
        """The vertices that have messages, by ascending local index."""
        store, combiner = self._store, self._run.channels.combiner
        if not (store.count(self._direct) or self._routed_count()):
            return
        if combiner and combiner.compiled and fits_densely(self._run):
            with self._run.ctx.budget.reserve(Use.FOLD):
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

    def _routed_count(self) -> int:
        return len(self._copies.ids) if self._copies else self._store.count(self._routed)

    def _clear_routed(self) -> None:
        self._copies = None
        self._store.clear(self._routed)

    def _walk(self) -> Iterator[tuple[Piece, np.ndarray, np.ndarray]]:
        """Pair the routed pieces with the blocks of in-edges, for as long as a kernel has more to do.

        A kernel moves the cursor: [position in the block, slot there, position in the piece].
        """
        if not self._routes or not self._routed_count():
            return
        blocks, cursor = iter(self._routes.incoming), np.array([0, -1, 0])
        words = np.empty(0, np.uint16)
        for piece in [self._copies] if self._copies else self._store.scan(self._routed):
            cursor[2] = 0
            while cursor[2] < len(piece.ids):
                check_cancelled()
                if cursor[0] == len(words):
                    if (block := next(blocks, None)) is None:
                        return
                    (words,), cursor[0] = block.peek() if self._copies else block.get(), 0
                yield piece, words, cursor

    def _expanded(self) -> Iterator[Piece]:
        """Routed broadcasts as a message for each edge."""
        last, slots = None, np.empty(0, np.uint32)
        for piece, words, cursor in self._walk():
            if piece is not last:
                last, slots = piece, piece.id_array().astype(np.uint32, copy=False)
            if len((expanded := _expand(slots, piece.messages, words, cursor)).ids):
                yield expanded

    def _fold(self, combiner: Combiner) -> Batch:
        dtype, routes = combiner.kind.dtype, self._routes
        folded, has = np.empty(self._size + 1, dtype), np.zeros(self._size, np.uint8)
        if combiner.identity is not None:
            folded[:] = combiner.identity
        pieces, carries = self.pieces(), combiner.carries(self._size)
        if routes and combiner.identity is not None and self._routed_count() == routes.slots:
            fold = combiner.kernel(_fold_every_slot)
            for piece, words, cursor in self._walk():
                fold(int(piece.ids[0]), piece.messages, words, cursor, folded, carries)
            has |= routes.reached.get()[0]
            pieces = self._store.scan(self._direct)
        fold = combiner.kernel(_fold_direct)
        for targets, messages in pieces:
            fold(targets, messages, folded, has, carries)
        combiner.check(
            carries, lambda local: f"the messages of {self._store.name_vertex(self._direct, local)}"
        )
        ids = np.empty(self._size + 1, np.int64)
        count = _compact(has, ids, raw_rows(folded))
        return Batch(ids[:count], _COUNTING[: count + 1], folded[:count])


_COUNTING = np.arange(LOCAL_MASK + 2)


def _expand(slots: np.ndarray, messages: np.ndarray, words: np.ndarray, cursor: np.ndarray) -> Piece:
    rows = raw_rows(messages)
    room = min(max(_EXPANDED_BYTES // rows.itemsize, 1), len(words) - int(cursor[0]))
    targets, out = np.empty(room, np.uint16), np.empty((room, *messages.shape[1:]), messages.dtype)
    count = _expand_slots(slots, rows, words, cursor, targets, raw_rows(out))
    piece = Piece(targets[:count], out[:count])
    return piece if count == room else piece.copy()


@kernel
def _expand_slots(
    slots: np.ndarray,
    rows: np.ndarray,
    words: np.ndarray,
    cursor: np.ndarray,
    targets: np.ndarray,
    out: np.ndarray,
) -> int:
    """Write every edge, and keep those whose slot has a message."""
    position, slot, item, count = np.uint64(cursor[0]), cursor[1], np.uint64(cursor[2]), np.uint64(0)
    last = np.int64(slots[len(slots) - 1])
    while position < len(words) and count < len(targets):
        word = words[position]
        if slot + (word >> NEXT_SLOT) > last:
            item = np.uint64(len(slots))
            break
        slot += word >> NEXT_SLOT
        item += np.uint64(slot > slots[item])
        targets[count], out[count] = word & LOCAL_MASK, rows[item]
        count += np.uint64(slot == slots[item])
        position += np.uint64(1)
    cursor[0], cursor[1], cursor[2] = position, slot, item
    return int(count)


def _fold_every_slot(combiner: Combiner) -> Any:
    merge_into = combiner.merge_into

    def fold_every_slot(
        first: int, messages: Any, words: Any, cursor: Any, folded: Any, carries: Any
    ) -> None:
        """Fold the messages of consecutive slots. This loop is most of a PageRank iteration."""
        position, item = cursor[0], cursor[1] - first
        # A word moves on by at most one slot, so this many can be taken without looking for the end.
        while position < len(words) and item < len(messages) - 1:
            safe = min(len(words) - position, len(messages) - 1 - item)
            for step in range(safe):
                word = words[np.uint64(position + step)]
                item += word >> NEXT_SLOT
                merge_into(folded, np.uint64(word & LOCAL_MASK), messages[np.uint64(item)], carries)
            position += safe
        while position < len(words) and not words[position] >> NEXT_SLOT:
            merge_into(folded, np.uint64(words[position]), messages[np.uint64(item)], carries)
            position += 1
        cursor[0], cursor[1] = position, item + first
        cursor[2] = len(messages) if position < len(words) else 0

    return fold_every_slot


def _fold_direct(combiner: Combiner) -> Any:
    merge_into, has_identity = combiner.merge_into, combiner.identity is not None

    def fold_direct(targets: Any, messages: Any, folded: Any, has: Any, carries: Any) -> None:
        for position in range(len(targets)):
            target = np.uint64(targets[position])
            if has_identity or has[target]:
                merge_into(folded, target, messages[position], carries)
            else:
                folded[target] = messages[position]
            has[target] = 1

    return fold_direct


@kernel
def _compact(has: np.ndarray, ids: np.ndarray, rows: np.ndarray) -> int:
    count = np.uint64(0)
    for local in range(len(has)):
        ids[count], rows[count] = local, rows[local]
        count += has[local]
    return int(count)
