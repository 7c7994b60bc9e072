"""Takes routed broadcasts to their targets: as a message for each in-edge, or folded by a combiner.

With a combiner nothing is sorted: messages fold, in the order they come, into an array that stays in the
core's cache.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from kvgraph.arrays.combiners import Combiner
from kvgraph.arrays.items import Batch, Piece
from kvgraph.cancellation import check_cancelled
from kvgraph.compiler.assign import assign
from kvgraph.compiler.kernels import address, inlined, kernel, prefetch, raw_rows
from kvgraph.engine.delivery.kinds import IN_EDGES, MULTIPLY, PLAIN, apply_weights
from kvgraph.graph.routing import LOCAL_MASK, NEXT_SLOT, Routes
from kvgraph.storage.allocator import Block

_EXPANDED_BYTES = 1 << 19
#: So many vertices are tested at once for having no message.
_STRETCH = 64
#: Folds of messages this wide outgrow the core's cache. They are prefetched, so many edges ahead.
WIDE_BYTES, _CACHE_LINE, _AHEAD, _LISTED = 32, 64, 12, 1024
_COUNTING = np.arange(LOCAL_MASK + 2)


class Routing(NamedTuple):
    """The tables that one kind of broadcast goes through. Without `weights`, each edge weighs 1."""

    kind: int
    routes: dict[int, Routes]
    weights: dict[int, list[Block]]

    def blocks(self, partition: int) -> Iterator[Block]:
        """Yield the blocks that `InEdges` reads, in order."""
        for number, words in enumerate(self.routes[partition].incoming):
            yield words
            yield from self.weights.get(partition, ())[number : number + 1]


class InEdges:
    """One pass over a partition's in-edges, which is given the routed pieces in order of their slots."""

    def __init__(self, routing: Routing, partition: int) -> None:
        self.routes, self.weighting = routing.routes[partition], routing.kind % IN_EDGES
        self._blocks, self._has_weights = routing.blocks(partition), bool(routing.weights)
        self._words, self._weights = np.empty(0, np.uint16), np.empty(0)
        #: Kernels move this: the position in the block, the slot there, and the position in the piece.
        self._cursor = np.array([0, -1, 0])

    def walk(self, piece: Piece) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Yield a block of in-edges, its weights and the cursor, until a kernel is done with the piece."""
        cursor = self._cursor
        cursor[2] = 0
        while cursor[2] < len(piece.ids):
            check_cancelled()
            if cursor[0] == len(self._words):
                if (block := next(self._blocks, None)) is None:
                    return
                (self._words,), cursor[0] = block.get(), 0
                if self.weighting:
                    self._weights = (
                        next(self._blocks).get()[0] if self._has_weights else np.ones(len(self._words))
                    )
            yield self._words, self._weights, cursor

    def expanded(self, piece: Piece) -> Iterator[Piece]:
        """Yield a message for each edge, with its 16-bit local target."""
        slots, messages = _slots_of(piece), piece.messages
        rows = raw_rows(messages)
        for words, weights, cursor in self.walk(piece):
            room = min(max(_EXPANDED_BYTES // rows.itemsize, 1), len(words) - int(cursor[0]))
            targets, out = np.empty(room, np.uint16), np.empty((room, *messages.shape[1:]), messages.dtype)
            kept = np.empty(room if self.weighting else 0)
            count = _expand_slots(slots, rows, (words, weights), cursor, (targets, raw_rows(out), kept))
            if self.weighting:
                apply_weights(out[:count], kept[:count], self.weighting)
            if count:
                yield Piece(targets, out) if count == room else Piece(targets[:count], out[:count]).copy()


class Fold:
    """The folds of one partition's messages so far. Call it within `combiner.compiling()`."""

    def __init__(self, combiner: Combiner, size: int) -> None:
        dtype = combiner.kind.dtype
        room = np.empty((size + 1) * dtype.itemsize + _CACHE_LINE, np.uint8)
        self._folded = np.frombuffer(room, dtype, size + 1, -address(room) % _CACHE_LINE)
        self._has = np.zeros(size, np.uint8)
        if _starts_full(combiner):
            self._folded[:] = combiner.identity
        self._combiner, self._carries = combiner, combiner.carries(size)
        self._direct = combiner.kernel(_fold_direct)

    def add(self, piece: Piece) -> None:
        self._direct(*piece, self._folded, self._has, self._carries)

    def add_routed(self, edges: InEdges, piece: Piece, every_slot: bool) -> None:
        """`every_slot` says that the pieces, taken together, have a message for each slot."""
        combiner = self._combiner
        if every_slot and _starts_full(combiner) and (not edges.weighting or combiner.kind.dtype == float):
            first, fold = int(piece.ids[0]), combiner.kernel(_fold_every_slot, edges.weighting)
            for words, weights, cursor in edges.walk(piece):
                fold(first, piece.messages, words, weights, cursor, self._folded, self._carries)
            if first == 0:
                self._has |= edges.routes.reached.get()[0]
        elif combiner.kind.dtype.itemsize >= WIDE_BYTES and not edges.weighting:
            slots, fold = _slots_of(piece), combiner.kernel(_fold_wide)
            for words, _, cursor in edges.walk(piece):
                fold(slots, piece.messages, words, cursor, (self._folded, self._has, self._carries))
        else:
            for expanded in edges.expanded(piece):
                self.add(expanded)

    def batch(self, name: Callable[[int], str]) -> Batch:
        """Return the outcome. `name(local)` says whose messages they are, if a sum does not fit."""
        self._combiner.check(self._carries, name)
        ids = np.empty(len(self._folded), np.int64)
        count = _compact(self._has, ids, raw_rows(self._folded))
        return Batch(ids[:count], _COUNTING[: count + 1], self._folded[:count])


def _starts_full(combiner: Combiner) -> bool:
    """Do folds start from the identity? That saves a test for each message, and costs a write of them all."""
    return combiner.identity is not None and combiner.kind.dtype.itemsize < WIDE_BYTES


def _slots_of(piece: Piece) -> np.ndarray:
    ids = piece.ids
    return (
        np.arange(ids.start, ids.stop, dtype=np.uint32)
        if isinstance(ids, range)
        else ids.astype(np.uint32, copy=False)
    )


@kernel
def _expand_slots(
    slots: np.ndarray, rows: np.ndarray, edges: tuple[Any, Any], cursor: np.ndarray, outputs: tuple[Any, ...]
) -> int:
    """Write every edge's target, message and any weight, and keep those whose slot has a message."""
    (words, weights), (targets, out, kept) = edges, outputs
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
        if len(kept):
            kept[count] = weights[position]
        count += np.uint64(slot == slots[item])
        position += np.uint64(1)
    cursor[0], cursor[1], cursor[2] = position, slot, item
    return int(count)


@inlined
def _as_sent(message: Any, weights: np.ndarray, position: int) -> Any:
    return message


@inlined
def _multiplied(message: float, weights: np.ndarray, position: int) -> Any:
    return message * weights[np.uint64(position)]


@inlined
def _added(message: float, weights: np.ndarray, position: int) -> Any:
    return message + weights[np.uint64(position)]


def _fold_every_slot(combiner: Combiner, weighting: int) -> Any:
    merge_into = combiner.merge_into
    weighed = {PLAIN: _as_sent, MULTIPLY: _multiplied}.get(weighting, _added)

    def fold_every_slot(
        first: int, messages: Any, words: Any, weights: Any, cursor: Any, folded: Any, carries: Any
    ) -> None:
        """Fold the messages of consecutive slots. This loop is most of a PageRank iteration."""
        position, item = cursor[0], cursor[1] - first
        # A word moves on by at most one slot, so this many can be taken without looking for the end.
        while position < len(words) and item < len(messages) - 1:
            safe = min(len(words) - position, len(messages) - 1 - item)
            for step in range(safe):
                word = words[np.uint64(position + step)]
                item += word >> NEXT_SLOT
                message = weighed(messages[np.uint64(item)], weights, position + step)
                merge_into(folded, np.uint64(word & LOCAL_MASK), message, carries)
            position += safe
        while position < len(words) and not words[position] >> NEXT_SLOT:
            message = weighed(messages[np.uint64(item)], weights, position)
            merge_into(folded, np.uint64(words[position]), message, carries)
            position += 1
        cursor[0], cursor[1] = position, item + first
        cursor[2] = len(messages) if position < len(words) else 0

    return fold_every_slot


def _fold_wide(combiner: Combiner) -> Any:
    merge_into, size = combiner.merge_into, combiner.kind.dtype.itemsize

    def fold_wide(slots: Any, messages: Any, words: Any, cursor: Any, folds: Any) -> None:
        """Fold the messages of any slots. Edges are listed a few at a time, and no message is copied."""
        (folded, has, carries), found = folds, np.zeros((_LISTED + _AHEAD, 2), np.int32)
        position, slot, item, last = cursor[0], cursor[1], cursor[2], np.int64(slots[len(slots) - 1])
        while position < len(words) and item < len(slots):
            count = 0
            while position < len(words) and count < _LISTED:
                word = words[np.uint64(position)]
                if slot + (word >> NEXT_SLOT) > last:
                    item = len(slots)
                    break
                slot += word >> NEXT_SLOT
                item += slot > slots[np.uint64(item)]
                found[np.uint64(count), 0], found[np.uint64(count), 1] = word & LOCAL_MASK, item
                count += slot == slots[np.uint64(item)]
                position += 1
            for edge in range(count):
                for offset in range(0, min(size, 4 * _CACHE_LINE), _CACHE_LINE):
                    prefetch(np.int64(folded.ctypes.data) + found[edge + _AHEAD, 0] * size + offset)
                target, message = np.uint64(found[edge, 0]), messages[np.uint64(found[edge, 1])]
                if has[target]:
                    merge_into(folded, target, message, carries)
                else:
                    assign(folded, int(target), message)
                    has[target] = 1
        cursor[0], cursor[1], cursor[2] = position, slot, item

    return fold_wide


def _fold_direct(combiner: Combiner) -> Any:
    merge_into, starts_full = combiner.merge_into, _starts_full(combiner)

    def fold_direct(targets: Any, messages: Any, folded: Any, has: Any, carries: Any) -> None:
        for position in range(len(targets)):
            target = np.uint64(targets[position])
            if starts_full or has[target]:
                merge_into(folded, target, messages[position], carries)
            else:
                assign(folded, int(target), messages[position])
            has[target] = 1

    return fold_direct


@kernel
def _compact(has: np.ndarray, ids: np.ndarray, rows: np.ndarray) -> int:
    count = np.uint64(0)
    for start in range(0, len(has), _STRETCH):
        stop, found = min(start + _STRETCH, len(has)), 0
        for local in range(start, stop):
            found |= has[np.uint64(local)]
        for local in range(start, stop if found else start):
            if rows.itemsize < WIDE_BYTES or (has[np.uint64(local)] and count != local):
                rows[count] = rows[np.uint64(local)]
            ids[count] = local
            count += has[np.uint64(local)]
    return int(count)
