"""Work that is shared out by task and not by partition, such as a search from each of many sources.

A task may go anywhere in the graph, so every worker holds all the edges.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from kvgraph.engine.dataflow import Dataflow, Input, Received
from kvgraph.errors import BudgetError
from kvgraph.graph.edges import TARGET, WEIGHT
from kvgraph.graph.graph import Graph
from kvgraph.graph.mirror import mirror
from kvgraph.options import format_size
from kvgraph.runtime.context import ExecutionContext
from kvgraph.runtime.shuffle import RoundRobin, ShuffleWriter, shuffle


class WholeEdges(NamedTuple):
    """All of a graph's edges. The vertex with index `i` has those from `offsets[i]` to `offsets[i + 1]`."""

    offsets: np.ndarray
    targets: np.ndarray
    #: Empty, unless they were asked for.
    weights: np.ndarray


def whole_edges(steps: Dataflow, what: str, *, weights: bool = False, thread_bytes: int = 0) -> WholeEdges:
    """Return a copy of the edges of the job's graph, on every worker.

    From now on, only as many threads work as have room to allocate `thread_bytes` each beside it. If not even
    one has, the error names `what`.
    """
    ctx = steps.ctx
    graph = steps.graph
    counts = steps.collect(lambda edges: edges.count, graph)
    starts = np.cumsum([0, *counts]).tolist()  # the position of each partition's first edge
    total = starts[-1]
    size = 8 * graph.num_vertices + (12 if weights else 4) * total
    largest = max(8 * graph.num_vertices + 8, (8 if weights else 4) * total)
    _make_room(ctx, size, thread_bytes, largest, what)
    shifted = steps.map(np.int64, lambda edges, start: edges.offsets[:-1] + start, graph, starts.__getitem__)
    offsets = mirror(ctx, graph.contents.partitioning, shifted).items
    offsets[-1] = total
    whole = WholeEdges(
        offsets,
        steps.allocate(total, np.int32, what),
        steps.allocate(total if weights else 0, np.float64, what),
    )
    _copy_column(ctx, graph, TARGET, starts, whole.targets)
    if len(whole.weights):
        _copy_column(ctx, graph, WEIGHT, starts, whole.weights)
    return whole


def _make_room(ctx: ExecutionContext, size: int, thread_bytes: int, largest: int, what: str) -> None:
    """Leave as many threads as can hold `thread_bytes` each beside `size` shared bytes, or raise.

    `largest` is the size of the largest array. All workers raise, or none does.
    """
    room = ctx.budget.for_one_thread
    held = ctx.options.for_one_thread - room  # what the memory backend cannot spill
    fits = size + thread_bytes <= room and largest <= ctx.options.largest_array
    if not all(ctx.comm.all_gather(fits)):
        raise BudgetError(
            f"{what} must fit in memory at once: that needs {format_size(held + size + thread_bytes)}, and "
            f"the budget is {format_size(ctx.options.memory)}. Raise memory= (--memory)."
        )
    fitting = (room - ctx.options.working_memory - size) // max(thread_bytes, 1)
    ctx.threads.count = min(ctx.threads.count, max(fitting, 1))


def _copy_column(
    ctx: ExecutionContext, graph: Graph, name: str, starts: list[int], whole: np.ndarray
) -> None:
    """Fill `whole` with a column of every partition's edges."""
    partitions = graph.contents.edges.partitions
    others = [worker for worker in range(ctx.comm.size) if worker != ctx.comm.rank]

    def place(partition: int, out: ShuffleWriter) -> None:
        start = starts[partition]
        for block in partitions[partition].column(name):
            stop = start + len(block)
            whole[start:stop] = block
            for worker in others:
                out.add(worker, range(start, stop), block)
            start = stop

    def receive(worker: int) -> None:
        for positions, items in sent.scan(worker):
            whole[positions] = items

    sent = shuffle(ctx, RoundRobin(ctx, ctx.comm.size), whole.dtype, place, sorted(partitions))
    sent.each(receive)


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
