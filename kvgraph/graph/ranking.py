"""Gives every id its index: its rank among all the ids. This is a sample sort through the store.

Samples of the chunks' dictionaries cut the ids into buckets that each fit in a workspace. Every chunk
sends its ids to their buckets; a bucket sorts them, and answers each chunk with the ranks.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from kvgraph.graph.columns import VertexColumn
from kvgraph.graph.dictionary import (
    INTEGER,
    SAMPLES_PER_WORKSPACE,
    TEXT,
    Chunk,
    CodedInput,
)
from kvgraph.graph.keys import PAIR, Keys
from kvgraph.graph.layout import BLOCK_BYTES, Layout
from kvgraph.stores.bins import Bins
from kvgraph.stores.job import Job
from kvgraph.stores.messages import Piece, concatenate
from kvgraph.stores.shelf import Block

_SAMPLES_PER_BUCKET = SAMPLES_PER_WORKSPACE // 2


@dataclass
class Ranking:
    layout: Layout
    ids: VertexColumn
    #: For each chunk, the index of each code.
    indexes: list[Block]


def rank_ids(job: Job, coded: CodedInput, num_edges: int) -> Ranking:
    """Consume the chunks' dictionaries."""
    team, allowance = job.team, job.options.workspace // 2
    keys = Keys(set().union(*team.gather(coded.id_types)))
    splitters = _splitters(job, keys, coded.chunks)
    buckets = range(team.rank, len(splitters) + 1, team.size)
    # Buckets and chunks are dealt out to the workers in turn.
    unsent = {number * team.size + team.rank: chunk for number, chunk in enumerate(coded.chunks)}
    chunks, all_chunks = list(unsent), max(team.gather(len(unsent))) * team.size
    to_buckets, entries = job.exchange(keys.tagged_kind, lambda bucket: bucket % team.size)
    to_chunks, answers = job.exchange(PAIR, lambda chunk: chunk % team.size)
    distinct: dict[int, tuple[int, Block]] = {}
    coded.chunks = []

    def distribute(lane: int, first: int, stretch: Iterator[int]) -> None:
        """Each id goes to its bucket, tagged with its chunk and its code."""
        bins = Bins(to_buckets, keys.tagged_kind, len(splitters) + 1, allowance)
        for number in stretch:
            chunk = unsent.pop(number)
            ids = (INTEGER if chunk.dtype else TEXT).unflatten(chunk.ids.get())
            for codes, part in Piece(range(len(ids)), ids).split(allowance // 8):
                found, tags = keys.of(part, chunk.dtype), np.arange(codes.start, codes.stop) + (number << 32)
                bins.send(keys.buckets(found, splitters), 0, keys.tagged(found, tags))
        bins.flush()

    def rank(lane: int, first: int, stretch: Iterator[int]) -> None:
        """Each tag goes back to its chunk, with the bucket and the id's rank in it."""
        bins = Bins(to_chunks, PAIR, all_chunks, allowance)
        for bucket in filter(entries.count, stretch):
            found, tags = keys.untagged(concatenate([piece.messages for piece in entries.scan(bucket)]))
            entries.clear(bucket)
            found, order = keys.sorted(found)
            firsts, tags = keys.firsts(found), tags[order]
            ranks = np.cumsum(firsts) + ((bucket << 32) - 1)
            bins.send((tags >> 32).astype(np.int32), 0, np.stack([tags, ranks], axis=1))
            found = found[np.flatnonzero(firsts)]
            distinct[bucket] = len(found), job.shelf.put(*keys.kind.flatten(found))
        bins.flush()

    def translate(number: int) -> Block:
        indexes = np.empty(answers.count(number), np.int32)
        for piece in answers.scan(number):
            tags, ranks = piece.messages.T
            indexes[tags & 0xFFFFFFFF] = starts[ranks >> 32] + (ranks & 0xFFFFFFFF)
        answers.clear(number)
        return job.shelf.put(indexes)

    job.lanes.run(chunks, distribute)
    team.gather(None)
    job.lanes.run(buckets, rank)
    entries.close()
    counts = np.zeros(len(splitters) + 1, np.int64)
    for found in team.gather({bucket: count for bucket, (count, _) in distinct.items()}):
        counts[list(found)] = list(found.values())
    layout = Layout.choose(int(counts.sum()), num_edges, team.size)
    starts = np.cumsum(counts) - counts
    indexes = job.lanes.each(chunks, translate)
    answers.close()
    ranked = {bucket: distinct.pop(bucket)[1] for bucket in sorted(distinct)}
    return Ranking(layout, _id_column(job, keys, layout, ranked, starts), indexes)


def _splitters(job: Job, keys: Keys, chunks: list[Chunk]) -> Any:
    samples = [(keys.of(chunk.sample, chunk.dtype), chunk.sample_weight) for chunk in chunks]
    if not (everyones := [sample for found in job.team.gather(samples) for sample in found]):
        return keys.kind.zeros(0)
    weights = np.repeat([weight for _, weight in everyones], [len(sample) for sample, _ in everyones])
    ordered, order = keys.sorted(concatenate([sample for sample, _ in everyones]))
    ends = np.cumsum(weights[order])
    return ordered[ends.searchsorted(np.arange(_SAMPLES_PER_BUCKET, ends[-1], _SAMPLES_PER_BUCKET), "right")]


def _id_column(
    job: Job, keys: Keys, layout: Layout, ranked: dict[int, Any], starts: np.ndarray
) -> VertexColumn:
    """Move the sorted ids from their buckets to their partitions."""
    sink, store = job.exchange(keys.kind, layout.owner)
    column = VertexColumn(keys.id_type, {})

    def send(bucket: int) -> None:
        ids, first = keys.kind.unflatten(ranked.pop(bucket).get()), int(starts[bucket])
        for partition in range(first >> layout.bits, ((first + len(ids) - 1) >> layout.bits) + 1):
            start = max(layout.start(partition), first)
            stop = min(layout.start(partition + 1), first + len(ids))
            sink.add(partition, range(start, stop), ids[start - first : stop - first], bucket)

    def receive(partition: int) -> None:
        column.write(job.vertex_shelf, partition, (keys.ids(p.messages) for p in store.scan(partition)))
        store.clear(partition)

    size = sum(block.nbytes for block in ranked.values())
    job.lanes.each(list(ranked), send)
    job.expect_blocks(min(sum(job.team.gather(size)) // max(layout.partitions, 1), BLOCK_BYTES))
    job.lanes.each(layout.owned_by(job.team.rank), receive)
    store.close()
    return column
