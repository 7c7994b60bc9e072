"""Ranks ids that are all small whole numbers by a bitmap of them, which needs no hash table and no sort.

Such an id is its own code, and its index is the count of the bits set before its own. That matters most past
the budget: where edges have no locality, each chunk's dictionary would hold nearly every id again.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from kvgraph.compiler.kernels import inlined, kernel
from kvgraph.graph.build.dictionary import Coded, CodedInput, Encoder
from kvgraph.graph.build.ranking import Keys, Ranking, rank_ids
from kvgraph.graph.build.source import EdgeBatch, VertexBatch
from kvgraph.graph.columns import VertexColumn
from kvgraph.graph.partitioning import MAX_VERTICES, Partitioning
from kvgraph.runtime.context import ExecutionContext

#: A bitmap is worth its memory up to this number of bits for each id that has been read.
_BITS_PER_ID = 256
#: While reading, a bitmap of this size is always allowed: the first rows do not tell how many are to come.
_BITS_AT_FIRST = 1 << 27
#: The most rows in a stored block of a batch. Any hash table has room for their ids.
_ROWS = 1 << 16


class BitmapEncoder(Encoder):
    """Keeps ids as they are while a bitmap can hold them. At the first that it cannot, it hashes them all."""

    def __init__(self, ctx: ExecutionContext) -> None:
        super().__init__(ctx)
        self._ctx = ctx
        #: How many ids have been read, with repeats.
        self._seen = 0
        #: The greatest id, plus one.
        self._span = 0
        #: The bitmap, or None once it has been given up.
        self._words: np.ndarray | None = np.zeros(0, np.uint64)
        #: The vertices without attributes, which a hash table would have to be told of.
        self._bare: list[Coded] = []
        # Each worker comes to hold the bitmaps of all, and then one with its counts.
        self._most_bits = min(self._room.size * 8 // (ctx.comm.size + 2), MAX_VERTICES)

    def rank(self, num_edges: int | None = None) -> tuple[CodedInput, Ranking]:
        """Return all that was added, and the ranking of all workers' ids.

        It is partitioned for `num_edges`, or by default for the edges that were added.
        """
        comm = self._ctx.comm
        mine = self._words is not None, self._seen, self._span
        usable, seen, span = zip(*comm.all_gather(mine), strict=True)
        # The types count too, since an empty batch may have said that the ids are text.
        keys = Keys(set().union(*comm.all_gather(self._coded.id_types)))
        is_dense = 0 < max(span) <= _BITS_PER_ID * sum(seen)
        if not all(usable) or keys.dtype is None or not is_dense:
            self._hash_all()
        coded = self.finish()
        num_edges = sum(comm.all_gather(coded.num_edges)) if num_edges is None else num_edges
        if self._words is None:
            return coded, rank_ids(self._ctx, coded, num_edges)
        table = np.zeros((-(-max(span) // 64), 2), np.uint64)
        for words in comm.all_gather(self._words[: len(table)]):
            table[: len(words), 0] |= words
        self._words = None
        return coded, _ranking(self._ctx, table, keys, num_edges)

    def _add_integers(self, ends: list[np.ndarray], batch: EdgeBatch | VertexBatch) -> None:
        if self._words is None:
            return super()._add_integers(ends, batch)
        self._seen += len(ends) * len(ends[0])
        self._span = max(self._span, *(int(end.view(np.uint64).max()) + 1 for end in ends))
        if self._span > min(self._most_bits, max(_BITS_PER_ID * self._seen, _BITS_AT_FIRST)):
            self._hash_all()
            return super()._add_integers(ends, batch)
        if self._span > 64 * len(self._words):
            old = self._words
            self._words = np.zeros(min(2 * self._span, self._most_bits) // 64 + 1, np.uint64)
            self._words[: len(old)] = old
        for start in range(0, len(ends[0]), _ROWS):
            codes = [end[start : start + _ROWS].astype(np.int32) for end in ends]
            for each in codes:
                _mark(each, self._words)
            self._store(codes, batch, start, start + len(codes[0]))
            if isinstance(batch, VertexBatch) and not batch.attributes:
                self._bare.append(Coded(0, self._allocator.put(*codes)))

    def _add_text(self, ends: list[Any], batch: EdgeBatch | VertexBatch) -> None:
        self._hash_all()
        super()._add_text(ends, batch)

    def _hash_all(self) -> None:
        """Give up the bitmap, and replace the stored ids with codes."""
        if self._words is None:
            return
        dtype = self._dtype
        self._dtype = np.dtype(np.int64)
        self._words = None
        for ends, batches in (2, self._coded.edges), (1, self._coded.vertices + self._bare):
            for batch in batches:
                arrays = batch.block.get()
                while self._free_codes < ends * len(arrays[0]):
                    self._make_room()
                codes = [self._codes(ids.astype(np.int64)) for ids in arrays[:ends]]
                batch.chunk = len(self._coded.chunks)
                batch.block = self._allocator.put(*codes, *arrays[ends:])
        self._close_chunk()
        self._dtype = dtype


@dataclass
class BitmapRanking(Ranking):
    #: For each 64 ids, their bits and the count of those set before them.
    table: np.ndarray

    def translate(self, chunk: int, codes: np.ndarray) -> np.ndarray:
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
    return BitmapRanking(partitioning, column, [], table)


@kernel
def _mark(ids: np.ndarray, words: np.ndarray) -> None:
    for position in range(len(ids)):
        words[np.uint64(ids[position] >> 6)] |= np.uint64(1) << np.uint64(ids[position] & 63)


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
