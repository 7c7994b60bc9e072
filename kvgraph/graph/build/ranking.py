"""Gives every id its index: its rank among all the ids. This is a sample sort through the store.

Samples of the chunks cut the ids into buckets that each fit in a workspace. Every chunk sends its ids to
their buckets, where equal ones meet. A bucket sorts them, and answers each chunk with the ranks.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from kvgraph.arrays.arrow import ARROW_MEMORY, is_text, ragged_to_text, text_to_ragged
from kvgraph.arrays.cutting import BLOCK_BYTES
from kvgraph.arrays.items import Column, ItemType, Piece, concatenate
from kvgraph.arrays.sorting import search_text, stable_order
from kvgraph.arrays.text_sorting import group_text
from kvgraph.compiler.kernels import frozen, kernel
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
from kvgraph.runtime.shuffle import RoundRobin, Shuffled, ShuffleWriter, shuffle, shuffle_into
from kvgraph.storage.allocator import Block
from kvgraph.storage.workspace import Use

#: A bucket is meant to fill half a workspace.
_SAMPLES_PER_BUCKET = SAMPLES_PER_WORKSPACE // 2
#: Fewer ids are still cut into this number of buckets for each thread, if there are samples enough.
_BUCKETS_PER_THREAD = 4
#: The fewest samples for a bucket.
_LEAST_SAMPLES = 8
#: The working memory that an id takes while its rank is put in its place.
_ANSWER_BYTES = 8
#: Two int64s: a tag with its rank.
PAIR = ItemType(np.dtype((np.int64, (2,))))
#: The top bit. Flipping it makes uint64s sort as int64s do.
_SIGN = np.int64(-(1 << 63))


class Keys:
    """Ids in a form that sorts: int64 (a uint64 with its top bit flipped) or UTF-8 bytes."""

    def __init__(self, id_types: set[Any]) -> None:
        self.dtype = common_dtype(id_types)
        self.kind = INTEGER if self.dtype else TEXT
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

    def grouped(self, keys: Column) -> tuple[np.ndarray, np.ndarray]:
        """Return the order of some keys, and where each distinct one starts in it, then their count."""
        if self.dtype is None:
            return group_text(keys)
        order = stable_order(keys)
        ordered = keys[order]
        return order, np.flatnonzero(np.concatenate([[True], ordered[1:] != ordered[:-1], [True]]))

    def buckets(self, keys: Column, splitters: Column) -> np.ndarray:
        """Return how many splitters are at or below each key."""
        if self.dtype is None:
            return search_text(splitters, keys)
        found = np.empty(len(keys), np.int32)
        _search_integers(keys, splitters, found)
        return found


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
    #: By the type of the ids, the index of each code in their table.
    by_code: dict[np.dtype[Any] | None, np.ndarray]
    #: By the number of its chunk, the index of each id in an overflow.
    overflows: dict[int, Block]

    def of(self, batch: Coded) -> np.ndarray:
        """Return the indexes of a batch's vertices, or of its edges' sources."""
        return self.translate(batch, batch.block.get()[0])

    def translate(self, batch: Coded, codes: np.ndarray) -> np.ndarray:
        """Return the indexes of some of a batch's codes."""
        indexes = np.empty_like(codes)
        overflow = (
            np.empty(0, np.int32) if batch.overflow is None else self.overflows[batch.overflow].get()[0]
        )
        _translate(self.by_code[batch.dtype], frozen(overflow), frozen(codes), indexes)
        return indexes

    def forget_codes(self) -> None:
        """Free what `translate` needs."""
        self.by_code.clear()
        self.overflows.clear()


@kernel
def _translate(by_code: np.ndarray, overflow: np.ndarray, codes: np.ndarray, out: np.ndarray) -> None:
    for position in range(len(codes)):
        code = codes[position]
        out[position] = by_code[np.uint32(code)] if code >= 0 else overflow[np.uint32(~code)]


class _Place(NamedTuple):
    """Where a chunk's ids stand among those whose ranks are sent back together."""

    chunk: int
    dtype: np.dtype[Any] | None
    codes: slice | None
    rows: slice


def _answer_groups(ctx: ExecutionContext, chunks: list[Chunk]) -> dict[int, list[_Place]]:
    """Return the chunks in groups, by the partition that gets their ranks. Workers take those in turn."""
    most_ids = min(ctx.budget.size_of(Use.ARRANGE), BLOCK_BYTES) // _ANSWER_BYTES
    groups: list[list[_Place]] = []
    start = 0
    for number, chunk in enumerate(chunks):
        if not groups or start >= most_ids:
            groups.append([])
            start = 0
        groups[-1].append(_Place(number, chunk.dtype, chunk.codes, slice(start, start + chunk.count)))
        start += chunk.count
    return {number * ctx.comm.size + ctx.comm.rank: group for number, group in enumerate(groups)}


def rank_ids(ctx: ExecutionContext, coded: CodedInput, num_edges: int) -> Ranking:
    """Return the sorted ids and the index of each code. The chunks are consumed."""
    comm = ctx.comm
    keys = Keys(set().union(*comm.all_gather(coded.id_types)))
    splitters = _splitters(ctx, keys, coded.chunks)
    groups = _answer_groups(ctx, coded.chunks)
    all_groups = max(comm.all_gather(len(groups))) * comm.size
    unsent = dict(enumerate(chunk.ids for chunk in coded.chunks))
    distinct: dict[int, tuple[int, Block]] = {}
    overflows: dict[int, Block] = {}
    coded.chunks = []

    def distribute(group: int, keys_out: ShuffleWriter, tags_out: ShuffleWriter) -> None:
        """Send each id to its bucket, and beside it a tag: its group and its row there."""
        for place in groups[group]:
            ids = (INTEGER if place.dtype else TEXT).unflatten(unsent.pop(place.chunk).get())
            found = keys.of(ids, place.dtype)
            buckets = keys.buckets(found, splitters)
            keys_out.send(buckets, found)
            tags_out.send(buckets, np.arange(place.rows.start, place.rows.stop) + (group << 32))

    def rank(bucket: int, out: ShuffleWriter) -> None:
        """Send each tag back to its group, with the bucket and the id's rank in it."""
        with ctx.budget.reserve(Use.ENCODE) as room:
            room.hold(2 * room.size)  # a thread's heap keeps the copies that each step frees
            found = _take_all(sent_keys, bucket)
            order, firsts = keys.grouped(found)
            found = found[order[firsts[:-1]]]
            distinct[bucket] = len(found), ctx.allocator.put(*keys.kind.flatten(found))
            tags = _take_all(sent_tags, bucket)[order]
            ranks = np.repeat(np.arange(len(found)) + (bucket << 32), np.diff(firsts))
            out.send((tags >> 32).astype(np.int32), np.stack([tags, ranks], axis=1))

    def receive(group: int) -> None:
        indexes = np.empty(answers.store.count(group), np.int32)
        for piece in answers.scan(group):
            tags, ranks = piece.messages.T
            indexes[tags & 0xFFFFFFFF] = starts[ranks >> 32] + (ranks & 0xFFFFFFFF)
        for place in groups.get(group, ()):
            if place.codes is None:
                overflows[place.chunk] = ctx.allocator.put(indexes[place.rows].copy())
            else:
                by_code[place.dtype][place.codes] = indexes[place.rows]

    sent_keys = Shuffled(ctx, RoundRobin(ctx, len(splitters) + 1), keys.kind)
    sent_tags = Shuffled(ctx, RoundRobin(ctx, len(splitters) + 1), INTEGER)
    shuffle_into(ctx, [sent_keys, sent_tags], distribute, list(groups))
    answers = shuffle(ctx, RoundRobin(ctx, all_groups), PAIR, rank, sent_keys.store.partitions())
    sent_keys.store.close()
    sent_tags.store.close()
    counts = np.zeros(len(splitters) + 1, np.int64)
    for found in comm.all_gather({bucket: count for bucket, (count, _) in distinct.items()}):
        counts[list(found)] = list(found.values())
    partitioning = Partitioning.choose(int(counts.sum()), num_edges, comm.size)
    starts = np.append(0, np.cumsum(counts))
    by_code = {
        dtype: ctx.budget.allocate(limit, np.dtype(np.int32), "the indexes of the ids")
        for dtype, limit in coded.code_limits.items()
    }
    answers.each(receive)
    ranked = {bucket: distinct.pop(bucket)[1] for bucket in sorted(distinct)}
    return Ranking(partitioning, _id_column(ctx, keys, partitioning, ranked, starts), by_code, overflows)


def _take_all(rows: Shuffled, bucket: int) -> Column:
    """Remove a bucket's rows, and return them in the order in which they were sent."""
    found = concatenate([piece.messages for piece in rows.scan(bucket)])
    rows.store.clear(bucket)
    return found


def _splitters(ctx: ExecutionContext, keys: Keys, chunks: list[Chunk]) -> Any:
    """Return the keys at which one bucket ends and the next begins, from all workers' samples."""
    samples = [(keys.of(chunk.sample, chunk.dtype), chunk.sample_weight) for chunk in chunks]
    everyones = ctx.comm.concatenate(samples)
    threads = sum(ctx.comm.all_gather(ctx.options.workers))
    if not everyones:
        return keys.kind.zeros(0)
    weights = np.repeat([weight for _, weight in everyones], [len(sample) for sample, _ in everyones])
    sampled = concatenate([sample for sample, _ in everyones])
    order, _ = keys.grouped(sampled)
    ends = np.cumsum(weights[order])
    step = min(max(ends[-1] // (_BUCKETS_PER_THREAD * threads), _LEAST_SAMPLES), _SAMPLES_PER_BUCKET)
    return sampled[order[ends.searchsorted(np.arange(step, ends[-1], step), "right")]]


def _id_column(
    ctx: ExecutionContext, keys: Keys, partitioning: Partitioning, ranked: dict[int, Any], starts: np.ndarray
) -> VertexColumn:
    """Move the sorted ids from their buckets to their partitions. `starts` ends with their count."""
    column = VertexColumn(keys.id_type, {})
    size = sum(ctx.comm.all_gather(sum(block.nbytes for block in ranked.values())))
    ctx.expect_blocks(min(size // max(partitioning.partitions, 1), BLOCK_BYTES))
    # For each partition, this worker's buckets that reach into it, each with the index of its first id.
    reaching: dict[int, list[tuple[int, Block]]] = defaultdict(list)
    for bucket in list(ranked):
        first = int(starts[bucket])
        last = int(starts[bucket + 1]) - 1
        for partition in range(first >> partitioning.bits, (last >> partitioning.bits) + 1):
            reaching[partition].append((first, ranked[bucket]))
        del ranked[bucket]

    def own_pieces(partition: int) -> Iterator[Piece]:
        for first, block in reaching.pop(partition):
            ids = keys.kind.unflatten(block.get())
            start = max(partitioning.start(partition), first)
            stop = min(partitioning.start(partition + 1), first + len(ids))
            yield Piece(range(start, stop), ids[start - first : stop - first])

    def send(partition: int, out: ShuffleWriter) -> None:
        for indexes, ids in own_pieces(partition):
            out.add(partition, indexes, ids)

    def write(partition: int, pieces: Iterable[Column]) -> None:
        column.write(ctx.vertex_allocator, partition, map(keys.ids, pieces))

    if ctx.comm.size == 1:  # every id is here already
        ctx.threads.each(sorted(reaching), lambda p: write(p, (ids for _, ids in own_pieces(p))))
    else:
        rows = shuffle(ctx, partitioning, keys.kind, send, sorted(reaching))
        rows.each(lambda p: write(p, (batch.messages for batch in rows.batches(p))))
    return column
