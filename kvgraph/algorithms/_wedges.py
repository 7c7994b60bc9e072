"""Counts the edges among each vertex's neighbours, for `triangles` and `lcc`.

This is the *forward* algorithm (Schank and Wagner, 2005). Vertices are ordered by degree, and each keeps
only its later neighbours, in that order. No such list is longer than about the root of twice the edges,
and a hub's is empty. A triangle u < v < w is found once: at v, as a w in v's list that follows v in u's.

A list crosses to each partition that it names once, and not once for each vertex. The lists go in waves, so
that those on their way stay within a few times the size of the graph. A wave takes two supersteps: one
sends lists, and the next closes them and sends the counts back.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from kvgraph.algorithms._intersection import close_lists
from kvgraph.arrays.ragged import Ragged
from kvgraph.compiler.kernels import kernel
from kvgraph.engine.job import Job
from kvgraph.engine.part import Part
from kvgraph.engine.program import program
from kvgraph.graph.adjacency import Adjacency
from kvgraph.graph.columns import VertexColumn
from kvgraph.graph.contents import Contents
from kvgraph.graph.deriving import by_partition, for_all, make_column, spans, write_edges
from kvgraph.graph.edges import TARGET, EdgeColumns
from kvgraph.graph.replication import ReplicatedVertexView
from kvgraph.graph.simplify import MUTUAL, simplify
from kvgraph.runtime.buffers import append_list
from kvgraph.runtime.context import ExecutionContext

#: A wave has about this many list items for each edge, but is not made smaller than `_LEAST_WAVE`.
_WAVE_PER_EDGE = 4
_LEAST_WAVE = 1 << 24
# An edge is sorted as one word: its local source, its target's rank, its target, and whether it is mutual.
_SOURCE_SHIFT, _RANK_SHIFT = 48, 32


def linked_neighbors(job: Job, directed: bool) -> tuple[VertexColumn, VertexColumn]:
    """The edges among each vertex's distinct neighbours, and how many those neighbours are.

    If `directed`, two neighbours with edges both ways count twice.
    """
    ctx, partitioning = job.ctx, job.graph.contents.partitioning
    graph = simplify(ctx, job.graph.contents, mutual=directed)
    degrees = make_column(ctx, partitioning, np.int64, lambda p: np.diff(graph.edges.partitions[p].offsets))
    graph = _forward(ctx, graph, degrees)
    return job.run(graph, _count, {"waves": _waves(ctx, graph)}, last=True), degrees


@program(value="int64", message="uint32[]", per_partition=True)
def _count(part: Part, waves: int) -> None:
    wave, closing = divmod(part.superstep, 2)
    if closing:
        for corners, counts in close_lists(part):
            part.send(corners, Ragged(np.arange(len(counts) + 1) * 2, counts.view(np.uint32)))
    else:
        for corners, counts in part.pieces():
            np.add.at(part.values, corners, counts.used.copy().view(np.int64))
        if wave < waves:
            _send_lists(part, wave, waves)
    if wave >= waves - 1:
        part.vote_to_halt()


def _send_lists(part: Part, wave: int, waves: int) -> None:
    edges, last_sender = part.edges, np.full((part.num_vertices >> part.bits) + 1, -1)
    offsets = edges.offsets
    with part.outbox() as buffers:
        for first, stop in spans(offsets, edges.edge_bits):
            if (start := int(offsets[first])) < (end := int(offsets[stop])):
                base, targets = edges.covering(TARGET, start, end, part.budget, "")
                _, mutual = edges.covering(MUTUAL, start, end, part.budget, "")
                senders = np.arange(first + (wave - first) % waves, stop, waves)
                _send(buffers, part.bits, part.start, senders, offsets, base, targets, mutual, last_sender)


def _waves(ctx: ExecutionContext, graph: Contents) -> int:
    def volume(partition: int) -> int:
        lengths = np.diff(graph.edges.partitions[partition].offsets)
        return int((lengths * np.minimum(lengths, graph.partitioning.partitions)).sum()) // 2

    total = sum(for_all(ctx, by_partition(ctx, graph.partitioning, volume)))
    return 1 + total // max(_WAVE_PER_EDGE * graph.edges.count, _LEAST_WAVE)


def _forward(ctx: ExecutionContext, simple: Contents, degrees: VertexColumn) -> Contents:
    """Each edge at its earlier end only, with a vertex's edges in the order of their targets."""
    partitioning, attributes = simple.partitioning, {MUTUAL: np.dtype(np.uint8)}

    def ranks(partition: int) -> np.ndarray:
        """The degree's exponent and leading bits. Ties go by index."""
        return np.asarray(degrees.get(partition).astype(np.float32).view(np.uint32) >> 15, np.uint16)

    view = ReplicatedVertexView(ctx, simple, np.uint16, ranks)

    def later(partition: int) -> Iterator[tuple[np.ndarray, EdgeColumns]]:
        own, held = ranks(partition), np.empty(0, np.int64)
        batches = simple.edges.partitions[partition].batches()
        for (sources, columns), theirs in zip(batches, view.take(partition), strict=True):
            words = np.concatenate([held, np.empty(len(sources), np.int64)])
            mutual = columns[MUTUAL] if MUTUAL in columns else np.zeros(len(sources), np.uint8)
            count = _pack(
                partitioning.start(partition), sources, columns[TARGET], mutual, own, theirs, words, len(held)
            )
            words = np.sort(words[:count])
            # The block's last vertex may go on in the next.
            done, held = np.split(words, [words.searchsorted(int(sources[-1]) << _SOURCE_SHIFT)])
            yield _unpacked(done)
        yield _unpacked(held)

    partitions = by_partition(
        ctx, partitioning, lambda p: write_edges(ctx, partitioning, p, attributes, later(p))
    )
    return replace(simple, edges=Adjacency.of(ctx, partitioning, attributes, partitions), directed=True)


def _unpacked(words: np.ndarray) -> tuple[np.ndarray, EdgeColumns]:
    targets = (words.astype(np.uint32) >> 1).view(np.int32)
    return words >> _SOURCE_SHIFT, {TARGET: targets, MUTUAL: words.astype(np.uint8) & 1}


@kernel
def _pack(
    start: int,
    sources: np.ndarray,
    targets: np.ndarray,
    mutual: np.ndarray,
    own: np.ndarray,
    theirs: np.ndarray,
    words: np.ndarray,
    count: int,
) -> int:
    """Write a word for every edge, and keep those that lead to a later vertex."""
    for edge in range(len(sources)):
        source = np.int64(sources[edge])
        place = np.int64(theirs[edge]) << _RANK_SHIFT | np.int64(targets[edge]) << 1
        words[np.uint64(count)] = source << _SOURCE_SHIFT | place | mutual[edge]
        count += int(place > (np.int64(own[np.uint64(source)]) << _RANK_SHIFT | (start + source) << 1))
    return count


@kernel
def _send(
    buffers: int,
    bits: int,
    start: int,
    senders: np.ndarray,
    offsets: np.ndarray,
    base: int,
    targets: np.ndarray,
    mutual: np.ndarray,
    last_sender: np.ndarray,
) -> None:
    """A partition gets the sender's index, and its list from the first vertex that is there."""
    for sender in senders:
        end = offsets[sender + 1] - base
        for edge in range(offsets[sender] - base, end - 1):
            home = targets[edge] >> bits
            if last_sender[home] != sender:
                last_sender[home] = sender
                out = append_list(buffers, home, targets[edge] & ((1 << bits) - 1), 1 + end - edge, np.uint32)
                out[0] = start + sender
                for step in range(end - edge):
                    item = np.uint64(edge + step)
                    out[np.uint64(1 + step)] = targets[item] << 1 | mutual[item]
