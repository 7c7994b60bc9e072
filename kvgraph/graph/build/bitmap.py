"""Ranks ids that are all small whole numbers by a bitmap of them, which needs no hash table and no sort.

Such an id is its own code, and its index is the count of the bits set before its own. A bit for each
id also fits in budgets that a table would overflow.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from kvgraph.compiler.kernels import compare_and_swap, inlined, kernel
from kvgraph.graph.build.dictionary import Coded, CodedInput, Encoder
from kvgraph.graph.build.ranking import Keys, Ranking, rank_ids
from kvgraph.graph.build.source import Ids
from kvgraph.graph.columns import VertexColumn
from kvgraph.graph.partitioning import MAX_VERTICES, Partitioning
from kvgraph.runtime.context import ExecutionContext

#: A bitmap is worth its memory up to this number of bits for each id that has been read.
_BITS_PER_ID = 256
#: While reading, a bitmap of this size is always allowed: the first rows do not tell how many are to come.
_BITS_AT_FIRST = 1 << 27


class BitmapEncoder(Encoder):
    """Keeps ids as they are while a bitmap can hold them. If it cannot hold all, they are all hashed."""

    def __init__(self, ctx: ExecutionContext) -> None:
        super().__init__(ctx)
        #: How many ids have been read, with repeats.
        self._seen = 0
        #: The greatest id, plus one.
        self._span = 0
        #: Whether the bitmap has every id so far.
        self._is_usable = True
        #: The batches whose ids are their own codes, each with its number of columns of ids.
        self._unhashed: list[tuple[Coded, int]] = []
        # Each worker comes to hold the bitmaps of all, and then one with its counts.
        self._most_bits = min(self._room.size * 8 // (ctx.comm.size + 2), MAX_VERTICES)
        #: The bitmap. It never moves, so threads need no lock for it. Pages without a bit take no memory.
        self._words = np.zeros(self._most_bits // 64 + 1, np.uint64)

    def rank(self, num_edges: int | None = None) -> tuple[CodedInput, Ranking]:
        """Return all that was added, and the ranking of all workers' ids.

        It is partitioned for `num_edges`, or by default for the edges that were added.
        """
        comm = self._ctx.comm
        mine = self._is_usable, self._seen, self._span
        usable, seen, span = zip(*comm.all_gather(mine), strict=True)
        # The types count too, since an empty batch may have said that the ids are text.
        keys = Keys(set().union(*comm.all_gather(self._coded.id_types)))
        is_dense = 0 < max(span) <= _BITS_PER_ID * sum(seen)
        if num_edges is None:
            num_edges = sum(comm.all_gather(self._coded.num_edges))
        own_words = self._words
        del self._words
        if not all(usable) or keys.dtype is None or not is_dense:
            del own_words
            self._ctx.threads.each(range(len(self._unhashed)), self._hash)
            self._unhashed = []
            coded = self.finish()
            return coded, rank_ids(self._ctx, coded, num_edges)
        self._unhashed = []
        table = np.zeros((-(-max(span) // 64), 2), np.uint64)
        for words in comm.all_gather(own_words[: len(table)]):
            table[: len(words), 0] |= words
        return self.finish(), _ranking(self._ctx, table, keys, num_edges)

    def _store(self, ends: list[Ids], dtype: np.dtype[Any] | None, arrays: list[np.ndarray]) -> Coded:
        if dtype is None or not self._is_usable or not self._has_bits_for(ends):
            self._is_usable = False
            return super()._store(ends, dtype, arrays)
        codes = [end.astype(np.int32) for end in ends]
        for each in codes:
            _mark(each, self._words)
        coded = Coded(self._ctx.allocator.put(*codes, *arrays), dtype)
        self._unhashed.append((coded, len(ends)))
        return coded

    def _has_bits_for(self, ends: list[np.ndarray]) -> bool:
        """Count some ids as read, and return whether the bitmap may reach to the greatest."""
        span = max(int(end.view(np.uint64).max()) + 1 for end in ends)
        with self._lock:
            self._seen += len(ends) * len(ends[0])
            self._span = max(self._span, span)
            return self._span <= min(self._most_bits, max(_BITS_PER_ID * self._seen, _BITS_AT_FIRST))

    def _hash(self, number: int) -> None:
        """Replace the ids of one of the unhashed batches with codes."""
        batch, ends = self._unhashed[number]
        arrays = batch.block.get()
        coded = super()._store([ids.astype(np.int64) for ids in arrays[:ends]], batch.dtype, [*arrays[ends:]])
        batch.block = coded.block
        batch.overflow = coded.overflow


@dataclass
class BitmapRanking(Ranking):
    #: For each 64 ids, their bits and the count of those set before them.
    table: np.ndarray

    def translate(self, batch: Coded, codes: np.ndarray) -> np.ndarray:
        indexes = np.empty_like(codes)
        _rank(self.table, codes, indexes)
        return indexes


def _ranking(ctx: ExecutionContext, table: np.ndarray, keys: Keys, num_edges: int) -> BitmapRanking:
    counts = np.bitwise_count(table[:, 0])
    np.cumsum(counts[:-1], out=table[1:, 1])
    partitioning = Partitioning.choose(int(table[-1, 1]) + int(counts[-1]), num_edges, ctx.comm.size)
    column = VertexColumn(keys.id_type, {})

    def list_ids(partition: int) -> None:
        ids = np.empty(partitioning.size(partition), np.int32)
        _select(table, partitioning.start(partition), ids)
        column.put(ctx.vertex_allocator, partition, ids.astype(keys.id_type.dtype))

    ctx.threads.each(partitioning.owned_by(ctx.comm.rank), list_ids)
    column.blocks = dict(sorted(column.blocks.items()))
    return BitmapRanking(partitioning, column, {}, {}, table)


@kernel
def _mark(ids: np.ndarray, words: np.ndarray) -> None:
    """Set the ids' bits, while other threads set theirs."""
    for position in range(len(ids)):
        row = ids[position] >> 6
        bit = np.uint64(1) << np.uint64(ids[position] & 63)
        word = words[np.uint64(row)]
        while not word & bit and not compare_and_swap(words, row, word, word | bit):
            word = words[np.uint64(row)]


@inlined
def _count_bits(word: Any) -> Any:
    """LLVM knows this for a population count, and uses the processor's."""
    word -= word >> np.uint64(1) & np.uint64(0x5555555555555555)
    word = (word & np.uint64(0x3333333333333333)) + (word >> np.uint64(2) & np.uint64(0x3333333333333333))
    word = (word + (word >> np.uint64(4))) & np.uint64(0x0F0F0F0F0F0F0F0F)
    return word * np.uint64(0x0101010101010101) >> np.uint64(56)


@kernel
def _rank(table: np.ndarray, ids: np.ndarray, indexes: np.ndarray) -> None:
    for position in range(len(ids)):
        row = np.uint64(ids[position] >> 6)
        below = (np.uint64(1) << np.uint64(ids[position] & 63)) - np.uint64(1)
        indexes[position] = table[row, 1] + _count_bits(table[row, 0] & below)


@kernel
def _select(table: np.ndarray, first: int, ids: np.ndarray) -> None:
    """List the ids from the one with the index `first` on."""
    row = np.searchsorted(table[:, 1], np.uint64(first), "right") - 1
    word = table[row, 0]
    place = int(np.int64(table[row, 1])) - first
    while place < len(ids):
        while not word:
            row += 1
            word = table[row, 0]
        lowest_bit = np.int64(_count_bits(~word & (word - np.uint64(1))))
        ids[max(place, 0)] = 64 * row + lowest_bit  # an id before the first wanted one is overwritten
        word = word & (word - np.uint64(1))
        place = place + 1
