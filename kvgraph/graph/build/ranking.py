"""Gives every id its index: its rank among all the ids. This is a sample sort through the store.

Samples of the chunks' dictionaries cut the ids into buckets that each fit in a workspace. Every chunk
sends its ids to their buckets; a bucket sorts them, and answers each chunk with the ranks.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from kvgraph.arrays.cutting import BLOCK_BYTES
from kvgraph.arrays.items import Piece, concatenate
from kvgraph.graph.build.dictionary import (
    INTEGER,
    SAMPLES_PER_WORKSPACE,
    TEXT,
    Chunk,
    CodedInput,
)
from kvgraph.graph.build.keys import PAIR, Keys
from kvgraph.graph.columns import VertexColumn
from kvgraph.graph.partitioning import Partitioning
from kvgraph.runtime.buffers import SendBuffers
from kvgraph.runtime.context import ExecutionContext
from kvgraph.storage.allocator import Block
from kvgraph.storage.workspace import Use

_SAMPLES_PER_BUCKET = SAMPLES_PER_WORKSPACE // 2


@dataclass
class Ranking:
    partitioning: Partitioning
    ids: VertexColumn
    #: For each chunk, the index of each code.
    indexes: list[Block]


def rank_ids(ctx: ExecutionContext, coded: CodedInput, num_edges: int) -> Ranking:
    """Consume the chunks' dictionaries."""
    comm = ctx.comm
    keys = Keys(set().union(*comm.all_gather(coded.id_types)))
    splitters = _splitters(ctx, keys, coded.chunks)
    buckets = range(comm.rank, len(splitters) + 1, comm.size)
    # Buckets and chunks are dealt out to the workers in turn.
    unsent = {number * comm.size + comm.rank: chunk for number, chunk in enumerate(coded.chunks)}
    chunks, all_chunks = list(unsent), max(comm.all_gather(len(unsent))) * comm.size
    to_buckets, entries = ctx.exchange(keys.tagged_kind, lambda bucket: bucket % comm.size)
    to_chunks, answers = ctx.exchange(PAIR, lambda chunk: chunk % comm.size)
    distinct: dict[int, tuple[int, Block]] = {}
    coded.chunks = []

    def distribute(thread: int, first: int, assigned: Iterator[int]) -> None:
        """Each id goes to its bucket, tagged with its chunk and its code."""
        buffers = SendBuffers(to_buckets, keys.tagged_kind, len(splitters) + 1, ctx.budget.reserve(Use.SEND))
        for number in assigned:
            chunk = unsent.pop(number)
            ids = (INTEGER if chunk.dtype else TEXT).unflatten(chunk.ids.get())
            for codes, part in Piece(range(len(ids)), ids).split(ctx.budget.size_of(Use.POST)):
                found, tags = keys.of(part, chunk.dtype), np.arange(codes.start, codes.stop) + (number << 32)
                buffers.send(keys.buckets(found, splitters), 0, keys.tagged(found, tags))
        buffers.flush()

    def rank(thread: int, first: int, assigned: Iterator[int]) -> None:
        """Each tag goes back to its chunk, with the bucket and the id's rank in it."""
        buffers = SendBuffers(to_chunks, PAIR, all_chunks, ctx.budget.reserve(Use.SEND))
        for bucket in filter(entries.count, assigned):
            found, tags = keys.untagged(concatenate([piece.messages for piece in entries.scan(bucket)]))
            entries.clear(bucket)
            found, order = keys.sorted(found)
            firsts, tags = keys.firsts(found), tags[order]
            ranks = np.cumsum(firsts) + ((bucket << 32) - 1)
            buffers.send((tags >> 32).astype(np.int32), 0, np.stack([tags, ranks], axis=1))
            found = found[np.flatnonzero(firsts)]
            distinct[bucket] = len(found), ctx.allocator.put(*keys.kind.flatten(found))
        buffers.flush()

    def translate(number: int) -> Block:
        indexes = np.empty(answers.count(number), np.int32)
        for piece in answers.scan(number):
            tags, ranks = piece.messages.T
            indexes[tags & 0xFFFFFFFF] = starts[ranks >> 32] + (ranks & 0xFFFFFFFF)
        answers.clear(number)
        return ctx.allocator.put(indexes)

    ctx.threads.run(chunks, distribute)
    comm.barrier()
    ctx.threads.run(buckets, rank)
    entries.close()
    counts = np.zeros(len(splitters) + 1, np.int64)
    for found in comm.all_gather({bucket: count for bucket, (count, _) in distinct.items()}):
        counts[list(found)] = list(found.values())
    partitioning = Partitioning.choose(int(counts.sum()), num_edges, comm.size)
    starts = np.cumsum(counts) - counts
    indexes = ctx.threads.each(chunks, translate)
    answers.close()
    ranked = {bucket: distinct.pop(bucket)[1] for bucket in sorted(distinct)}
    return Ranking(partitioning, _id_column(ctx, keys, partitioning, ranked, starts), indexes)


def _splitters(ctx: ExecutionContext, keys: Keys, chunks: list[Chunk]) -> Any:
    samples = [(keys.of(chunk.sample, chunk.dtype), chunk.sample_weight) for chunk in chunks]
    if not (everyones := [sample for found in ctx.comm.all_gather(samples) for sample in found]):
        return keys.kind.zeros(0)
    weights = np.repeat([weight for _, weight in everyones], [len(sample) for sample, _ in everyones])
    ordered, order = keys.sorted(concatenate([sample for sample, _ in everyones]))
    ends = np.cumsum(weights[order])
    return ordered[ends.searchsorted(np.arange(_SAMPLES_PER_BUCKET, ends[-1], _SAMPLES_PER_BUCKET), "right")]


def _id_column(
    ctx: ExecutionContext, keys: Keys, partitioning: Partitioning, ranked: dict[int, Any], starts: np.ndarray
) -> VertexColumn:
    """Move the sorted ids from their buckets to their partitions."""
    sink, store = ctx.exchange(keys.kind, partitioning.owner)
    column = VertexColumn(keys.id_type, {})

    def send(bucket: int) -> None:
        ids, first = keys.kind.unflatten(ranked.pop(bucket).get()), int(starts[bucket])
        for partition in range(first >> partitioning.bits, ((first + len(ids) - 1) >> partitioning.bits) + 1):
            start = max(partitioning.start(partition), first)
            stop = min(partitioning.start(partition + 1), first + len(ids))
            sink.add(partition, range(start, stop), ids[start - first : stop - first], bucket)

    def receive(partition: int) -> None:
        column.write(ctx.vertex_allocator, partition, (keys.ids(p.messages) for p in store.scan(partition)))
        store.clear(partition)

    size = sum(block.nbytes for block in ranked.values())
    ctx.threads.each(list(ranked), send)
    ctx.expect_blocks(min(sum(ctx.comm.all_gather(size)) // max(partitioning.partitions, 1), BLOCK_BYTES))
    ctx.threads.each(partitioning.owned_by(ctx.comm.rank), receive)
    store.close()
    return column
