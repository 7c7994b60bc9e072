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
from kvgraph.engine.delivery.kinds import BroadcastKind, Weighting, apply_weights
from kvgraph.graph.routing import LOCAL_MASK, NEXT_SLOT, Routes
from kvgraph.storage.allocator import Block

#: The most bytes of messages that are made at a time, one for each in-edge.
_EXPANDED_BYTES = 1 << 19
#: The vertices that are tested together for having no message.
_STRETCH = 64
#: Folds of messages this wide outgrow the core's cache, so they are prefetched.
WIDE_BYTES = 32
#: The bytes of a cache line.
_CACHE_LINE = 64
#: The most bytes of one wide fold that are prefetched.
_PREFETCHED_BYTES = 4 * _CACHE_LINE
#: The edges between prefetching a wide fold and using it.
_AHEAD = 12
#: The edges that are listed at a time, so that the folds to prefetch are known.
_LISTED = 1024
#: The offsets of a batch that has one message for each vertex.
_COUNTING = np.arange(LOCAL_MASK + 2)
#: A cursor's items: the position in the block of in-edges, the slot there, and the position in the piece.
_EDGE, _SLOT, _ITEM = range(3)


class Routing(NamedTuple):
    """The tables that one kind of broadcast goes through. Without `weights`, each edge weighs 1."""

    kind: BroadcastKind
    routes: dict[int, Routes]
    weights: dict[int, list[Block]]

    def blocks(self, partition: int) -> Iterator[Block]:
        """Yield the blocks that `InEdges` reads, in order."""
        for number, words in enumerate(self.routes[partition].incoming):
            yield words
            if self.weights:
                yield self.weights[partition][number]


class InEdges:
    """One pass over a partition's in-edges, which is given the routed pieces in order of their slots."""

    def __init__(self, routing: Routing, partition: int) -> None:
        self.routes = routing.routes[partition]
        self.weighting = routing.kind.weighting
        self._blocks = routing.blocks(partition)
        self._has_weights = bool(routing.weights)
        #: The current block of in-edges, and its weights.
        self._words = np.empty(0, np.uint16)
        self._weights = np.empty(0)
        #: Kernels move it. It starts before the first slot.
        self._cursor = np.array([0, -1, 0])

    def walk(self, piece: Piece) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Yield a block of in-edges, its weights and the cursor, until a kernel is done with the piece."""
        cursor = self._cursor
        cursor[_ITEM] = 0
        while cursor[_ITEM] < len(piece.ids):
            check_cancelled()
            if cursor[_EDGE] == len(self._words) and not self._next_block():
                return
            yield self._words, self._weights, cursor

    def _next_block(self) -> bool:
        """Go on to the next block of in-edges, and return whether there is one."""
        block = next(self._blocks, None)
        if block is None:
            return False
        (self._words,) = block.get()
        self._cursor[_EDGE] = 0
        if self._has_weights:
            (self._weights,) = next(self._blocks).get()
        elif self.weighting:
            self._weights = np.ones(len(self._words))
        return True

    def expanded(self, piece: Piece) -> Iterator[Piece]:
        """Yield a message for each edge, with its 16-bit local target."""
        slots = _slots_of(piece)
        rows = raw_rows(piece.messages)
        most = max(_EXPANDED_BYTES // rows.itemsize, 1)
        for words, weights, cursor in self.walk(piece):
            room = min(most, len(words) - int(cursor[_EDGE]))
            targets = np.empty(room, np.uint16)
            messages = np.empty((room, *piece.messages.shape[1:]), piece.messages.dtype)
            their_weights = np.empty(room if self.weighting else 0)
            outputs = targets, raw_rows(messages), their_weights
            count = _expand_slots(slots, rows, (words, weights), cursor, outputs)
            if self.weighting:
                apply_weights(messages[:count], their_weights[:count], self.weighting)
            if count == room:
                yield Piece(targets, messages)
            elif count:  # a copy, since a store that kept a view would keep the unused room too
                yield Piece(targets[:count], messages[:count]).copy()


class Fold:
    """The folds of one partition's messages so far. Call it within `combiner.compiling()`."""

    def __init__(self, combiner: Combiner, size: int) -> None:
        dtype = combiner.kind.dtype
        # The folds start on a cache line, and have one item to spare for `_compact`.
        room = np.empty((size + 1) * dtype.itemsize + _CACHE_LINE, np.uint8)
        self._folded = np.frombuffer(room, dtype, size + 1, offset=-address(room) % _CACHE_LINE)
        if _starts_full(combiner):
            self._folded[:] = combiner.identity
        #: Whether each vertex has had a message.
        self._has = np.zeros(size, np.uint8)
        self._carries = combiner.carries(size)
        self._combiner = combiner
        self._fold_direct = combiner.kernel(_fold_direct)

    def add(self, piece: Piece) -> None:
        """Fold messages that are keyed by their local targets."""
        self._fold_direct(*piece, self._folded, self._has, self._carries)

    def add_routed(self, edges: InEdges, piece: Piece, every_slot: bool) -> None:
        """Fold copies that are keyed by slot. `every_slot` says that all pieces together fill each slot."""
        dtype = self._combiner.kind.dtype
        kernel_can_weigh = not edges.weighting or dtype == np.float64
        if every_slot and _starts_full(self._combiner) and kernel_can_weigh:
            self._add_every_slot(edges, piece)
        elif dtype.itemsize >= WIDE_BYTES and not edges.weighting:
            self._add_wide(edges, piece)
        else:
            for expanded in edges.expanded(piece):
                self.add(expanded)

    def _add_every_slot(self, edges: InEdges, piece: Piece) -> None:
        fold = self._combiner.kernel(_fold_every_slot, edges.weighting)
        first_slot = int(piece.ids[0])
        for words, weights, cursor in edges.walk(piece):
            fold(first_slot, piece.messages, words, weights, cursor, self._folded, self._carries)
        if first_slot == 0:  # once is enough: every vertex with an in-edge gets a message
            self._has |= edges.routes.reached.get()[0]

    def _add_wide(self, edges: InEdges, piece: Piece) -> None:
        fold = self._combiner.kernel(_fold_wide)
        slots = _slots_of(piece)
        for words, _, cursor in edges.walk(piece):
            fold(slots, piece.messages, words, cursor, (self._folded, self._has, self._carries))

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
    if isinstance(piece.ids, range):
        return np.arange(piece.ids.start, piece.ids.stop, dtype=np.uint32)
    slots: np.ndarray = piece.ids.astype(np.uint32, copy=False)
    return slots


# In these loops a comparison is often added to a position. A branch in its place would be mispredicted.


@kernel
def _expand_slots(
    slots: np.ndarray, rows: np.ndarray, edges: tuple[Any, Any], cursor: np.ndarray, outputs: tuple[Any, ...]
) -> int:
    """Write the target, message and any weight of each edge whose slot has a message. Return the count."""
    words, weights = edges
    targets, messages, their_weights = outputs
    position = np.uint64(cursor[_EDGE])
    slot = cursor[_SLOT]
    item = np.uint64(cursor[_ITEM])
    last_slot = np.int64(slots[len(slots) - 1])
    count = np.uint64(0)
    while position < len(words) and count < len(targets):
        word = words[position]
        if slot + (word >> NEXT_SLOT) > last_slot:
            item = np.uint64(len(slots))
            break
        slot += word >> NEXT_SLOT
        item += np.uint64(slot > slots[item])
        targets[count] = word & LOCAL_MASK
        messages[count] = rows[item]
        if len(their_weights):
            their_weights[count] = weights[position]
        count += np.uint64(slot == slots[item])
        position += np.uint64(1)
    cursor[_EDGE] = position
    cursor[_SLOT] = slot
    cursor[_ITEM] = item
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


def _fold_every_slot(combiner: Combiner, weighting: Weighting) -> Any:
    merge_into = combiner.merge_into
    weighed = {None: _as_sent, "multiply": _multiplied, "add": _added}[weighting]

    def fold_every_slot(
        first: int, messages: Any, words: Any, weights: Any, cursor: Any, folded: Any, carries: Any
    ) -> None:
        """Fold the messages of consecutive slots. This loop is most of a PageRank iteration."""
        position = cursor[_EDGE]
        item = cursor[_SLOT] - first
        # A word moves on by at most one slot, so `safe` words can be taken without looking for the end.
        while position < len(words) and item < len(messages) - 1:
            safe = min(len(words) - position, len(messages) - 1 - item)
            for step in range(safe):
                word = words[np.uint64(position + step)]
                item += word >> NEXT_SLOT
                message = weighed(messages[np.uint64(item)], weights, position + step)
                merge_into(folded, np.uint64(word & LOCAL_MASK), message, carries)
            position += safe
        # These are the further edges of the last slot.
        while position < len(words) and not words[position] >> NEXT_SLOT:
            message = weighed(messages[np.uint64(item)], weights, position)
            merge_into(folded, np.uint64(words[position]), message, carries)
            position += 1
        cursor[_EDGE] = position
        cursor[_SLOT] = item + first
        cursor[_ITEM] = len(messages) if position < len(words) else 0

    return fold_every_slot


def _fold_wide(combiner: Combiner) -> Any:
    merge_into = combiner.merge_into
    size = combiner.kind.dtype.itemsize

    def fold_wide(slots: Any, messages: Any, words: Any, cursor: Any, folds: Any) -> None:
        """Fold the messages of any slots. Edges are listed a few at a time, and no message is copied."""
        folded, has, carries = folds
        listed = np.zeros((_LISTED + _AHEAD, 2), np.int32)  # each edge's target, and its message's position
        position = cursor[_EDGE]
        slot = cursor[_SLOT]
        item = cursor[_ITEM]
        last_slot = np.int64(slots[len(slots) - 1])
        while position < len(words) and item < len(slots):
            count = 0
            while position < len(words) and count < _LISTED:
                word = words[np.uint64(position)]
                if slot + (word >> NEXT_SLOT) > last_slot:
                    item = len(slots)
                    break
                slot += word >> NEXT_SLOT
                item += slot > slots[np.uint64(item)]
                listed[np.uint64(count), 0] = word & LOCAL_MASK
                listed[np.uint64(count), 1] = item
                count += slot == slots[np.uint64(item)]
                position += 1
            for edge in range(count):
                for offset in range(0, min(size, _PREFETCHED_BYTES), _CACHE_LINE):
                    prefetch(np.int64(folded.ctypes.data) + listed[edge + _AHEAD, 0] * size + offset)
                target = np.uint64(listed[edge, 0])
                message = messages[np.uint64(listed[edge, 1])]
                if has[target]:
                    merge_into(folded, target, message, carries)
                else:
                    assign(folded, int(target), message)
                    has[target] = 1
        cursor[_EDGE] = position
        cursor[_SLOT] = slot
        cursor[_ITEM] = item

    return fold_wide


def _fold_direct(combiner: Combiner) -> Any:
    merge_into = combiner.merge_into
    starts_full = _starts_full(combiner)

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
    """Move the rows of the vertices that have one to the front, list those vertices, and return the count."""
    count = np.uint64(0)
    for start in range(0, len(has), _STRETCH):
        stop = min(start + _STRETCH, len(has))
        found = 0
        for local in range(start, stop):
            found |= has[np.uint64(local)]
        if not found:
            continue
        for local in range(start, stop):
            if rows.itemsize < WIDE_BYTES or (has[np.uint64(local)] and count != local):
                rows[count] = rows[np.uint64(local)]
            ids[count] = local
            count += has[np.uint64(local)]
    return int(count)
