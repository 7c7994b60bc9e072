"""Counts the edges among each vertex's neighbours, for `triangles` and `lcc`.

This is the *forward* algorithm (Schank and Wagner, 2005). Vertices are ordered by degree, and each keeps
only its later neighbours, in that order. No such list is longer than about the root of twice the edges,
and a hub's is empty. A triangle u < v < w is found once: at v, as a w in v's list that follows v in u's.

A list crosses to each partition that it names once, and not once for each vertex. The lists go in turns, so
that those on their way stay within a few times the size of the graph. A turn takes two supersteps: one
sends lists, and the next intersects them and sends the counts back.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

import kvgraph as kg
from kvgraph.algorithms.triangles.intersection import intersect_lists

#: A turn has about this many list items for each edge of the graph.
_TURN_PER_EDGE = 4
#: The least items of a turn.
_LEAST_TURN = 1 << 24
# An edge is sorted as one word: its local source, its target's rank, its target, and whether it is mutual.
_SOURCE_SHIFT = 48
_RANK_SHIFT = 32
#: Some edges' targets, and whether each is mutual.
_Columns = tuple[np.ndarray, np.ndarray]


def linked_neighbors(job: kg.Job, directed: bool) -> tuple[kg.VertexColumn, kg.VertexColumn]:
    """Return the edges among each vertex's distinct neighbours, and how many those neighbours are.

    If `directed`, two neighbours with edges both ways count twice.
    """
    graph = job.simplify(job.graph, mutual=directed)
    degrees = job.map(np.int64, lambda edges: np.diff(edges.offsets), graph)
    # A rank is the degree's exponent and leading bits. Ties go by index.
    ranks = job.map(np.uint16, lambda own: own.astype(np.float32).view(np.uint32) >> 15, degrees)
    inputs = job.indexes, graph, ranks, job.gather_targets(graph, ranks)
    graph = job.with_edges(_forward_edges, *inputs, attributes={"mutual": np.uint8})
    del inputs  # which frees the simple graph
    return job.run(graph, _count, {"waves": _turns(job, graph)}, last=True), degrees


@kg.program(value="int64", message="uint32[]", per_partition=True)
def _count(part: kg.Part, waves: int) -> None:
    """`waves` is the number of turns. Checkpoints know it by that name."""
    turn, intersecting = divmod(part.superstep, 2)
    if intersecting:
        for corners, counts in intersect_lists(part):
            # A count travels as a list of two uint32s.
            part.send(corners, kg.Ragged(np.arange(len(counts) + 1) * 2, counts.view(np.uint32)))
    else:
        for corners, counts in part.pieces():
            np.add.at(part.values, corners, counts.used.copy().view(np.int64))
        if turn < waves:
            _send_lists(part, turn, waves)
    if turn >= waves - 1:
        part.vote_to_halt()


def _send_lists(part: kg.Part, turn: int, turns: int) -> None:
    """Send the lists of the local vertices whose remainder by `turns` is `turn`."""
    last_sender = np.full((part.num_vertices >> part.bits) + 1, -1)
    with part.outbox() as outbox:
        for local, offsets, (targets, mutual) in part.edge_ranges("target", "mutual"):
            senders = np.arange((turn - local.start) % turns, len(offsets) - 1, turns)
            _send(outbox, part.start + local.start, senders, offsets, (targets, mutual), last_sender)


def _turns(job: kg.Job, graph: kg.Graph) -> int:
    """Return the number of turns, from an estimate of the list items to be sent."""

    def volume(edges: kg.EdgePartition) -> int:
        lengths = np.diff(edges.offsets)
        return int((lengths * np.minimum(lengths, job.partitions)).sum()) // 2

    return 1 + sum(job.collect(volume, graph)) // max(_TURN_PER_EDGE * graph.num_edges, _LEAST_TURN)


def _forward_edges(
    indexes: np.ndarray, edges: kg.EdgePartition, own: np.ndarray, at_targets: Iterable[np.ndarray]
) -> Iterator[Any]:
    """Yield each edge at its earlier end only, with a vertex's edges in the order of their targets."""
    held = np.empty(0, np.int64)
    for (sources, columns), theirs in zip(edges.batches(), at_targets, strict=True):
        words = np.concatenate([held, np.empty(len(sources), np.int64)])
        mutual = columns["mutual"] if "mutual" in columns else np.zeros(len(sources), np.uint8)
        count = _pack(indexes[0], sources, (columns["target"], mutual), own, theirs, words[len(held) :])
        words = np.sort(words[: len(held) + count])
        # The block's last vertex may go on in the next.
        done, held = np.split(words, [words.searchsorted(int(sources[-1]) << _SOURCE_SHIFT)])
        yield _unpacked(done)
    yield _unpacked(held)


def _unpacked(words: np.ndarray) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    targets = (words.astype(np.uint32) >> 1).view(np.int32)
    return words >> _SOURCE_SHIFT, {"target": targets, "mutual": words.astype(np.uint8) & 1}


@kg.kernel
def _pack(
    start: int, sources: np.ndarray, columns: _Columns, own: np.ndarray, theirs: np.ndarray, words: np.ndarray
) -> int:
    """Write a word for each edge that leads to a later vertex, and return their number."""
    targets, mutual = columns
    count = 0
    for edge in range(len(sources)):
        source = np.int64(sources[edge])
        place = np.int64(theirs[edge]) << _RANK_SHIFT | np.int64(targets[edge]) << 1
        own_place = np.int64(own[np.uint64(source)]) << _RANK_SHIFT | (start + source) << 1
        # Every edge is written, and one that leads to an earlier vertex is overwritten: that saves a branch.
        words[np.uint64(count)] = source << _SOURCE_SHIFT | place | mutual[edge]
        count += int(place > own_place)
    return count


@kg.kernel
def _send(
    outbox: kg.KernelOutbox,
    start: int,
    senders: np.ndarray,
    offsets: np.ndarray,
    columns: _Columns,
    last_sender: np.ndarray,
) -> None:
    """Send a partition the sender's index, and its list from the first vertex that is in that partition."""
    targets, mutual = columns
    for sender in senders:
        end = offsets[sender + 1]
        for edge in range(offsets[sender], end - 1):
            partition = targets[edge] >> outbox.bits
            if last_sender[partition] != start + sender:
                last_sender[partition] = start + sender
                out = kg.send_list(outbox, targets[edge], 1 + end - edge)
                out[0] = start + sender
                for step in range(end - edge):
                    item = np.uint64(edge + step)
                    out[np.uint64(1 + step)] = targets[item] << 1 | mutual[item]
