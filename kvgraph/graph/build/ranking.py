"""Gives every id its index: its rank among all the ids. This is a sample sort through the store.

Samples of the chunks' dictionaries cut the ids into buckets that each fit in a workspace. Every chunk
sends its ids to their buckets; a bucket sorts them, and answers each chunk with the ranks.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from kvgraph.arrays.arrow import ARROW_MEMORY, is_text, ragged_to_text, text_to_ragged, to_numpy
from kvgraph.arrays.cutting import BLOCK_BYTES
from kvgraph.arrays.items import Column, ItemType, Piece, concatenate
from kvgraph.arrays.ragged import Ragged
from kvgraph.arrays.sorting import search_text, stable_order
from kvgraph.arrays.strings import compute
from kvgraph.compiler.kernels import kernel
from kvgraph.graph.build.dictionary import (
    INTEGER,
    SAMPLES_PER_WORKSPACE,
    TEXT,
    Chunk,
    Coded,
    CodedInput,
    as_integers,
    as_text,
    common_dtype,
)
from kvgraph.graph.columns import VertexColumn
from kvgraph.graph.partitioning import Partitioning
from kvgraph.runtime.context import ExecutionContext
from kvgraph.runtime.shuffle import RoundRobin, ShuffleWriter, shuffle
from kvgraph.storage.allocator import Block
from kvgraph.storage.workspace import Use

#: A bucket is meant to fill half a workspace.
_SAMPLES_PER_BUCKET = SAMPLES_PER_WORKSPACE // 2
#: Tagging ids copies them this many times.
_TAGGING_COPIES = 4
#: Two int64s: a key with its tag, or a tag with its rank.
PAIR = ItemType(np.dtype((np.int64, (2,))))
#: The top bit. Flipping it makes uint64s sort as int64s do.
_SIGN = np.int64(-(1 << 63))


class Keys:
    """Ids in a form that sorts: int64 (a uint64 with its top bit flipped) or UTF-8 bytes."""

    def __init__(self, id_types: set[Any]) -> None:
        self.dtype = common_dtype(id_types)
        self.kind = INTEGER if self.dtype else TEXT
        self.tagged_kind = PAIR if self.dtype else TEXT
        if self.dtype is None:
            texts = {kind for kind in id_types if isinstance(kind, pa.DataType) and is_text(kind)}
            self.id_type = texts.pop() if len(texts) == 1 else pa.large_string()
        elif self.dtype == np.uint64 or not id_types:
            self.id_type = ItemType(self.dtype)
        else:
            self.id_type = ItemType(np.result_type(*id_types))

    def of(self, ids: Column, dtype: np.dtype[Any] | None) -> Column:
        """Return the keys of a chunk's ids."""
        if dtype is None:
            return ids
        if self.dtype is None:
            return text_to_ragged(as_text(ids.view(dtype)))
        keys = as_integers(ids.view(dtype), self.dtype)
        return keys ^ _SIGN if self.dtype == np.uint64 else keys

    def ids(self, keys: Column) -> Any:
        """Return the ids of some keys, in the type that they came in."""
        if self.dtype is None:
            return ragged_to_text(keys.copy()).cast(self.id_type, memory_pool=ARROW_MEMORY)
        return (keys ^ _SIGN if self.dtype == np.uint64 else keys).astype(self.id_type.dtype)

    def sorted(self, keys: Column) -> tuple[Column, np.ndarray]:
        """Return the keys in order, and where each came from."""
        if self.dtype:
            order = stable_order(keys)
        else:
            order = to_numpy(compute("array_sort_indices", ragged_to_text(keys))).view(np.int64)
        return keys[order], order

    def firsts(self, keys: Column) -> np.ndarray:
        """Return which of some sorted keys differ from the one before."""
        if self.dtype:
            return np.concatenate([[True], keys[1:] != keys[:-1]])
        text = ragged_to_text(keys)
        return np.concatenate([[True], to_numpy(compute("not_equal", text[1:], text[:-1]))])

    def buckets(self, keys: Column, splitters: Column) -> np.ndarray:
        """Return how many splitters are at or below each key."""
        if self.dtype is None:
            return search_text(splitters, keys)
        found = np.empty(len(keys), np.int32)
        _search_integers(keys, splitters, found)
        return found

    def tagged(self, keys: Column, tags: np.ndarray) -> Column:
        """Return messages of `tagged_kind`: each key, followed by an int64."""
        if self.dtype:
            return np.stack([keys, tags], axis=1)
        return keys.followed_by(Ragged(np.arange(len(tags) + 1) * 8, tags.view(np.uint8)))

    def untagged(self, messages: Column) -> tuple[Column, np.ndarray]:
        if self.dtype:
            return messages[:, 0].copy(), messages[:, 1].copy()
        keys, tags = messages.without_last(8)
        return keys, tags.data.view(np.int64)


@kernel
def _search_integers(keys: np.ndarray, splitters: np.ndarray, found: np.ndarray) -> None:
    for position in range(len(keys)):
        low = 0
        left = len(splitters) + 1
        while left > 1:  # a binary search without a branch, which could not be predicted
            low += (left >> 1) * (splitters[np.uint64(low + (left >> 1) - 1)] <= keys[position])
            left -= left >> 1
        found[position] = low


@dataclass
class Ranking:
    partitioning: Partitioning
    ids: VertexColumn
    #: For each chunk, the index of each code.
    indexes: list[Block]

    def of(self, batch: Coded) -> np.ndarray:
        """Return the indexes of a batch's vertices, or of its edges' sources."""
        return self.translate(batch.chunk, batch.block.get()[0])

    def translate(self, chunk: int, codes: np.ndarray) -> np.ndarray:
        """Return the indexes of some of a chunk's codes."""
        indexes = np.empty_like(codes)
        _translate(self.indexes[chunk].get()[0], codes, indexes)
        return indexes


@kernel
def _translate(indexes: np.ndarray, codes: np.ndarray, out: np.ndarray) -> None:
    for position in range(len(codes)):
        out[position] = indexes[np.uint32(codes[position])]


def rank_ids(ctx: ExecutionContext, coded: CodedInput, num_edges: int) -> Ranking:
    """Return the sorted ids and the index of each code. The chunks' dictionaries are consumed."""
    comm = ctx.comm
    keys = Keys(set().union(*comm.all_gather(coded.id_types)))
    splitters = _splitters(ctx, keys, coded.chunks)
    # Buckets and chunks are dealt out to the workers in turn.
    unsent = {number * comm.size + comm.rank: chunk for number, chunk in enumerate(coded.chunks)}
    chunks = list(unsent)
    all_chunks = max(comm.all_gather(len(unsent))) * comm.size
    distinct: dict[int, tuple[int, Block]] = {}
    coded.chunks = []

    def distribute(number: int, out: ShuffleWriter) -> None:
        """Send each id to its bucket, tagged with its chunk and its code."""
        chunk = unsent.pop(number)
        ids = (INTEGER if chunk.dtype else TEXT).unflatten(chunk.ids.get())
        with ctx.budget.reserve(Use.ARRANGE, _TAGGING_COPIES) as room:
            for codes, part in Piece(range(len(ids)), ids).split(room.size):
                found = keys.of(part, chunk.dtype)
                tags = np.arange(codes.start, codes.stop) + (number << 32)
                out.send(keys.buckets(found, splitters), keys.tagged(found, tags))

    def rank(bucket: int, out: ShuffleWriter) -> None:
        """Send each tag back to its chunk, with the bucket and the id's rank in it."""
        with ctx.budget.reserve(Use.ENCODE):
            found, tags = keys.untagged(concatenate([piece.messages for piece in buckets.scan(bucket)]))
            buckets.store.clear(bucket)
            found, order = keys.sorted(found)
            firsts = keys.firsts(found)
            tags = tags[order]
            ranks = np.cumsum(firsts) + ((bucket << 32) - 1)
            out.send((tags >> 32).astype(np.int32), np.stack([tags, ranks], axis=1))
            found = found[np.flatnonzero(firsts)]
            distinct[bucket] = len(found), ctx.allocator.put(*keys.kind.flatten(found))

    def translate(number: int) -> Block:
        indexes = np.empty(answers.store.count(number), np.int32)
        for piece in answers.scan(number):
            tags, ranks = piece.messages.T
            indexes[tags & 0xFFFFFFFF] = starts[ranks >> 32] + (ranks & 0xFFFFFFFF)
        return ctx.allocator.put(indexes)

    buckets = shuffle(ctx, RoundRobin(ctx, len(splitters) + 1), keys.tagged_kind, distribute, chunks)
    answers = shuffle(ctx, RoundRobin(ctx, all_chunks), PAIR, rank, buckets.store.partitions())
    buckets.store.close()
    counts = np.zeros(len(splitters) + 1, np.int64)
    for found in comm.all_gather({bucket: count for bucket, (count, _) in distinct.items()}):
        counts[list(found)] = list(found.values())
    partitioning = Partitioning.choose(int(counts.sum()), num_edges, comm.size)
    starts = np.cumsum(counts) - counts
    indexes = list(answers.each(translate).values())[: len(chunks)]
    ranked = {bucket: distinct.pop(bucket)[1] for bucket in sorted(distinct)}
    return Ranking(partitioning, _id_column(ctx, keys, partitioning, ranked, starts), indexes)


def _splitters(ctx: ExecutionContext, keys: Keys, chunks: list[Chunk]) -> Any:
    """Return the keys at which one bucket ends and the next begins, from all workers' samples."""
    samples = [(keys.of(chunk.sample, chunk.dtype), chunk.sample_weight) for chunk in chunks]
    everyones = ctx.comm.concatenate(samples)
    if not everyones:
        return keys.kind.zeros(0)
    weights = np.repeat([weight for _, weight in everyones], [len(sample) for sample, _ in everyones])
    ordered, order = keys.sorted(concatenate([sample for sample, _ in everyones]))
    ends = np.cumsum(weights[order])
    return ordered[ends.searchsorted(np.arange(_SAMPLES_PER_BUCKET, ends[-1], _SAMPLES_PER_BUCKET), "right")]


def _id_column(
    ctx: ExecutionContext, keys: Keys, partitioning: Partitioning, ranked: dict[int, Any], starts: np.ndarray
) -> VertexColumn:
    """Move the sorted ids from their buckets to their partitions."""
    column = VertexColumn(keys.id_type, {})
    size = sum(block.nbytes for block in ranked.values())

    def send(bucket: int, out: ShuffleWriter) -> None:
        ids = keys.kind.unflatten(ranked.pop(bucket).get())
        first = int(starts[bucket])
        for partition in range(first >> partitioning.bits, ((first + len(ids) - 1) >> partitioning.bits) + 1):
            start = max(partitioning.start(partition), first)
            stop = min(partitioning.start(partition + 1), first + len(ids))
            out.add(partition, range(start, stop), ids[start - first : stop - first])

    rows = shuffle(ctx, partitioning, keys.kind, send, list(ranked))
    ctx.expect_blocks(min(sum(ctx.comm.all_gather(size)) // max(partitioning.partitions, 1), BLOCK_BYTES))
    rows.each(lambda p: column.write(ctx.vertex_allocator, p, (keys.ids(ids) for _, ids in rows.scan(p))))
    return column
