"""Work that is shared out by task and not by partition, such as a search from each of many sources.

A task may go anywhere in the graph, so every worker has all the edges, in memory or in pages.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from kvgraph.engine.dataflow import Dataflow, Input, Received
from kvgraph.engine.runners.part import Part
from kvgraph.graph.columns import VertexColumn
from kvgraph.graph.edges import TARGET, WEIGHT
from kvgraph.graph.graph import Graph
from kvgraph.runtime.shuffle import RoundRobin, ShuffleWriter, shuffle
from kvgraph.toolkit.arrays import USUAL_CACHE, ArrayRoom, LargeArray, context_of


class WholeEdges(NamedTuple):
    """All of a graph's edges. The vertex with index `i` has those from `offsets[i]` to `offsets[i + 1]`."""

    offsets: np.ndarray
    targets: np.ndarray
    #: Empty, unless they were asked for.
    weights: np.ndarray


def room_for_tasks(steps: Dataflow | Part) -> int:
    """Return the bytes that all `ArrayRoom`s together may have on this worker, if one thread works."""
    return max(context_of(steps).budget.for_one_thread, 0)


def room_for_each_thread(steps: Dataflow, taken: int, needed: int) -> int:
    """Return the bytes for each thread's `ArrayRoom` beside `taken` bytes, and limit the threads.

    Each gets the `needed` bytes if one thread can have them. Otherwise several threads share what there is.
    """
    ctx = steps.ctx
    left = room_for_tasks(steps) - taken
    shared = max(left - ctx.options.working_memory, 0)
    least = needed if needed <= left else USUAL_CACHE
    ctx.threads.count = min(ctx.threads.count, max(shared // max(least, 1), 1))
    return needed if needed <= left else shared // max(ctx.threads.count, 1)


def whole_edges(
    steps: Dataflow, room: ArrayRoom, *, weights: bool = False, graph: Graph | None = None
) -> WholeEdges:
    """Return a copy of the edges of the job's graph, or of a derived `graph`, in a room of every worker."""
    graph = steps.graph if graph is None else graph
    partitions = graph.contents.edges.partitions
    starts = _starts(steps.collect(lambda edges: edges.count, graph))
    first_indexes = [graph.contents.partitioning.start(number) for number in range(steps.partitions)]
    offsets = room.full(graph.num_vertices + 1, np.int64)
    targets = room.full(starts[-1], np.int32)
    lengths = room.full(starts[-1] if weights else 0, np.float64)
    room.write(offsets, graph.num_vertices, np.array(starts[-1:]))
    _fill(steps, room, offsets, first_indexes, lambda own: [partitions[own].offsets[:-1] + starts[own]])
    _fill(steps, room, targets, starts, lambda own: partitions[own].column(TARGET))
    if len(lengths):
        _fill(steps, room, lengths, starts, lambda own: partitions[own].column(WEIGHT))
    return WholeEdges(offsets, targets, lengths)


def whole_indexes(steps: Dataflow, room: ArrayRoom, marks: VertexColumn) -> Any:
    """Return the ascending indexes that a column of booleans marks, in a room of every worker."""
    starts = _starts(steps.collect(np.count_nonzero, marks))
    indexes = room.full(starts[-1], np.int32)
    _fill(steps, room, indexes, starts, lambda own: [steps.indexes(own)[marks.get(own)].astype(np.int32)])
    return indexes


def _starts(counts: list[int]) -> list[int]:
    """Return the position of each partition's first item, and then the number of all items."""
    return [0, *itertools.accumulate(map(int, counts))]


def _fill(
    steps: Dataflow,
    room: ArrayRoom,
    whole: LargeArray,
    starts: list[int],
    blocks_of: Callable[[int], Iterable[np.ndarray]],
) -> None:
    """Fill `whole` on every worker with the blocks of each partition, from that partition's start on."""
    ctx = steps.ctx
    others = [worker for worker in range(ctx.comm.size) if worker != ctx.comm.rank]

    def place(partition: int, out: ShuffleWriter) -> None:
        start = starts[partition]
        for block in filter(len, blocks_of(partition)):
            stop = start + len(block)
            room.write(whole, start, block)
            for worker in others:
                out.add(worker, range(start, stop), block)
            start = stop

    def receive(worker: int) -> None:
        for positions, items in sent.scan(worker):
            for start, stop in _runs(positions):
                room.write(whole, int(positions[start]), items[start:stop])

    own = steps.graph.contents.partitioning.owned_by(ctx.comm.rank)
    sent = shuffle(ctx, RoundRobin(ctx, ctx.comm.size), whole.dtype, place, own)
    sent.each(receive)
    room.release()


def _runs(positions: np.ndarray) -> Iterator[tuple[int, int]]:
    """Return where each run of consecutive numbers starts and stops."""
    breaks = np.flatnonzero(np.diff(positions) != 1) + 1
    return itertools.pairwise([0, *breaks.tolist(), len(positions)])


def shuffle_tasks(
    steps: Dataflow, dtype: Any, function: Callable[[int], Iterable[Any]], tasks: Sequence[int]
) -> Input:
    """Share out some ascending tasks, and send the (indexes, rows) that `function(task)` yields.

    Return an input for one step, which gives batches of (local indexes, rows). A vertex's rows are in the
    order of the tasks, whichever thread or worker did each.
    """
    ctx = steps.ctx

    def send(task: int, out: ShuffleWriter) -> None:
        for indexes, rows in function(task):
            out.send(indexes, rows)

    own = tasks[ctx.comm.rank :: ctx.comm.size]
    return Received(shuffle(ctx, steps.graph.contents.partitioning, dtype, send, own), ascending=False)
