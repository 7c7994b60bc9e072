"""Gives every id its index: its rank among all the ids. This is a sample sort through the store.

Samples of the chunks' dictionaries cut the ids into buckets that each fit in a workspace. Every chunk
sends its ids to their buckets; a bucket sorts them, and answers each chunk with the ranks.
"""

from __future__ import annotations

import bisect
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from kvgraph.graph.arrow import POOL, is_text, ragged_to_text, text_to_ragged, to_numpy
from kvgraph.graph.columns import VertexColumn
from kvgraph.graph.dictionary import (
    INTEGER,
    SAMPLES_PER_WORKSPACE,
    TEXT,
    Chunk,
    CodedInput,
    as_integers,
    as_text,
    common_dtype,
)
from kvgraph.graph.layout import Layout
from kvgraph.stores.job import Job
from kvgraph.stores.messages import Column, ItemType, concatenate
from kvgraph.stores.shelf import Block
from kvgraph.stores.sorting import stable_order

_SIGN = np.int64(-(1 << 63))
_SAMPLES_PER_BUCKET = SAMPLES_PER_WORKSPACE // 2


@dataclass
class Ranking:
    layout: Layout
    ids: VertexColumn
    #: For each chunk, the index of each code.
    indexes: list[Block]


class _Keys:
    """Ids in a form that sorts: int64 (a uint64 with its top bit flipped) or UTF-8 bytes."""

    def __init__(self, id_types: set[Any]) -> None:
        self.dtype = common_dtype(id_types)
        self.kind = INTEGER if self.dtype else TEXT
        if self.dtype is None:
            texts = {kind for kind in id_types if isinstance(kind, pa.DataType) and is_text(kind)}
            self.id_type = texts.pop() if len(texts) == 1 else pa.large_string()
        else:
            self.id_type = ItemType(
                self.dtype if self.dtype == np.uint64 else np.result_type(*(id_types or ["int64"]))
            )

    def of(self, ids: Column, dtype: np.dtype[Any] | None) -> Column:
        """The keys of a chunk's ids."""
        if dtype is None:
            return ids
        if self.dtype is None:
            return text_to_ragged(as_text(ids.view(dtype)))
        keys = as_integers(ids.view(dtype), self.dtype)
        return keys ^ _SIGN if self.dtype == np.uint64 else keys

    def ids(self, keys: Column) -> Any:
        """The reverse, in the type that the ids came in."""
        if self.dtype is None:
            return ragged_to_text(keys).cast(self.id_type)
        return (keys ^ _SIGN if self.dtype == np.uint64 else keys).astype(self.id_type.dtype)

    def sorted(self, keys: Column) -> tuple[Column, np.ndarray]:
        """The keys in order, and where each came from."""
        if self.dtype:
            order = stable_order(keys)
        else:
            import pyarrow.compute as pc

            order = to_numpy(pc.array_sort_indices(ragged_to_text(keys), memory_pool=POOL)).view(np.int64)
        return keys[order], order

    def firsts(self, keys: Column) -> np.ndarray:
        """Which of some sorted keys differ from the one before."""
        if self.dtype:
            return np.concatenate([[True], keys[1:] != keys[:-1]])
        import pyarrow.compute as pc

        text = ragged_to_text(keys)
        return np.concatenate([[True], to_numpy(pc.not_equal(text[1:], text[:-1], memory_pool=POOL))])

    def cuts(self, keys: Column, splitters: Column) -> list[int]:
        """Where each bucket starts and ends among some sorted keys."""
        if self.dtype:
            return [0, *np.asarray(np.searchsorted(keys, splitters)).tolist(), len(keys)]
        text = ragged_to_text(keys)  # Python orders text by code point, which is the order of UTF-8
        return [
            0,
            *(bisect.bisect_left(text, s.as_py(), key=pa.LargeStringScalar.as_py) for s in splitters),
            len(keys),
        ]


def rank_ids(job: Job, coded: CodedInput, num_edges: int) -> Ranking:
    """Consume the chunks' dictionaries."""
    team = job.team
    keys = _Keys(set().union(*team.gather(coded.id_types)))
    splitters = _splitters(job, keys, coded.chunks)
    buckets = range(team.rank, len(splitters) + 1, team.size)
    chunks = range(len(coded.chunks))
    to_buckets, entries = job.exchange(keys.kind, lambda bucket: bucket % team.size)
    to_chunks, answers = job.exchange("int64", lambda chunk: chunk % team.size)

    def distribute(number: int) -> Block:
        chunk = unsent.pop(number)
        ids = (INTEGER if chunk.dtype else TEXT).unflatten(chunk.ids.get())
        ordered, codes = keys.sorted(keys.of(ids, chunk.dtype))
        cuts = keys.cuts(ordered, splitters)
        for bucket in np.flatnonzero(np.diff(cuts)).tolist():
            start, stop = cuts[bucket : bucket + 2]
            to_buckets.add(bucket, range(start, stop), ordered[start:stop], number * team.size + team.rank)
        return job.shelf.put(codes.astype(np.int32))

    def rank(bucket: int) -> tuple[int, Block | None]:
        pieces = list(entries.scan_with_keys(bucket))
        entries.clear(bucket)
        if not pieces:
            return 0, None
        senders = [(chunk, piece.ids) for chunk, piece in pieces]
        joined = concatenate([piece.messages for _, piece in pieces])
        del pieces
        joined, order = keys.sorted(joined)
        firsts = keys.firsts(joined)
        ranks = np.empty(len(order), np.int64)
        ranks[order] = np.cumsum(firsts) + ((bucket << 32) - 1)
        start = 0
        for chunk, positions in senders:
            to_chunks.add(chunk, positions, ranks[start : start + len(positions)])
            start += len(positions)
        distinct = joined[np.flatnonzero(firsts)]
        return len(distinct), job.shelf.put(*keys.kind.flatten(distinct))

    def translate(number: int) -> Block:
        (codes,) = orders.pop(number).get()
        indexes = np.empty(len(codes), np.int32)
        for piece in answers.scan(number * team.size + team.rank):
            ranks = piece.messages
            indexes[codes[piece.id_array()]] = starts[ranks >> 32] + (ranks & 0xFFFFFFFF)
        answers.clear(number * team.size + team.rank)
        return job.shelf.put(indexes)

    unsent, coded.chunks = dict(enumerate(coded.chunks)), []
    orders = dict(enumerate(job.lanes.each(chunks, distribute)))
    team.gather(None)
    distinct = dict(zip(buckets, job.lanes.each(buckets, rank), strict=True))
    entries.close()
    counts = np.zeros(len(splitters) + 1, np.int64)
    for found in team.gather({bucket: count for bucket, (count, _) in distinct.items()}):
        counts[list(found)] = list(found.values())
    layout = Layout.choose(int(counts.sum()), num_edges, team.size)
    starts = np.cumsum(counts) - counts
    indexes = job.lanes.each(chunks, translate)
    answers.close()
    ranked = {bucket: distinct.pop(bucket)[1] for bucket in buckets}
    return Ranking(layout, _id_column(job, keys, layout, ranked, starts), indexes)


def _splitters(job: Job, keys: _Keys, chunks: list[Chunk]) -> Any:
    samples = [keys.of(chunk.sample, chunk.dtype) for chunk in chunks]
    everyones = [sample for found in job.team.gather(samples) for sample in found]
    ordered = keys.sorted(concatenate(everyones))[0] if everyones else keys.kind.zeros(0)
    splitters = ordered[np.arange(_SAMPLES_PER_BUCKET, len(ordered), _SAMPLES_PER_BUCKET)]
    return splitters if keys.dtype else ragged_to_text(splitters)


def _id_column(
    job: Job, keys: _Keys, layout: Layout, ranked: dict[int, Any], starts: np.ndarray
) -> VertexColumn:
    """Move the sorted ids from their buckets to their partitions."""
    sink, store = job.exchange(keys.kind, layout.owner)
    column = VertexColumn(keys.id_type, {})

    def send(bucket: int) -> None:
        if block := ranked.pop(bucket):
            ids, first = keys.kind.unflatten(block.get()), int(starts[bucket])
            for partition in range(first >> layout.bits, ((first + len(ids) - 1) >> layout.bits) + 1):
                start = max(layout.start(partition), first)
                stop = min(layout.start(partition + 1), first + len(ids))
                sink.add(partition, range(start, stop), ids[start - first : stop - first], bucket)

    def receive(partition: int) -> None:
        column.put(job.shelf, partition, keys.ids(concatenate([p.messages for p in store.scan(partition)])))
        store.clear(partition)

    job.lanes.each(list(ranked), send)
    job.team.gather(None)
    job.lanes.each(layout.owned_by(job.team.rank), receive)
    store.close()
    return column
