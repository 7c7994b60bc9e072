"""Core numbers: for each vertex, the largest k such that it is in a subgraph with k neighbours everywhere.

Peeling a level at a time (Batagelj and Zaversnik, 2003) would take a superstep for every wave of every
level: thousands, on a social graph. Here each vertex searches for its own core number, all at once.

A vertex knows that its number is at least `low`, and puts `low + step` on trial. Its *support* is the
neighbours whose `low` is at least its own. It falls when too few of them are left, and tells its peers, the
neighbours with the same `low`, which may fall in turn. When no more fall, the rest have passed.

First the trials double: 2, 4, 8 and so on. Every vertex falls once, so every edge carries one message each
way. Then each range is bisected, and that needs only the few edges between peers.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Unpack

import numpy as np

from kvgraph.compiler.kernels import inlined, kernel
from kvgraph.engine.aggregators import Aggregator
from kvgraph.engine.job import Job
from kvgraph.engine.master import Master
from kvgraph.engine.part import Part
from kvgraph.engine.program import program
from kvgraph.graph.columns import VertexColumn
from kvgraph.graph.contents import Contents
from kvgraph.graph.deriving import derived, filter_edges, make_column
from kvgraph.graph.edges import TARGET
from kvgraph.graph.graph import Graph
from kvgraph.graph.relabel import induced
from kvgraph.graph.replication import ReplicatedVertexView
from kvgraph.graph.result import Result
from kvgraph.graph.simplify import simplify
from kvgraph.options import RunOptions, whole_number
from kvgraph.runtime.buffers import append
from kvgraph.runtime.context import ExecutionContext
from kvgraph.runtime.dispatch import clustered

# A vertex's value. LEFT is the support that has not fallen in this trial. With a STEP of 0 it is done.
LOW, STEP, SUPPORT, LEFT = range(4)
_STATE = np.dtype((np.int32, 4))
# What the step is multiplied by after a trial that is passed, and after one that is failed.
_DOUBLE = {"passed": 2.0, "failed": 0.0}
_BISECT = {"passed": 0.5, "failed": 0.5}
_ONCE = {"passed": 0.0, "failed": 0.0}


@clustered
def kcore(graph: Graph, **options: Unpack[RunOptions]) -> Result:
    """Each vertex's core number. Direction, loops and parallel edges are ignored.

    A run that is stopped by `max_supersteps` gives lower bounds.

    >>> kcore(Graph.from_edge_tuples([("a", "b"), ("b", "c"), ("c", "a"), ("c", "d")])).to_dict()
    {'a': 2, 'b': 2, 'c': 2, 'd': 1}
    """
    with Job(graph, **options) as job:
        ctx = job.ctx
        simple = simplify(ctx, graph.contents)
        state = job.run(simple, _peel, _DOUBLE, _start(ctx, simple, 2))
        if job.converged:
            simple = _between_peers(ctx, simple, state)
            state = make_column(ctx, simple.partitioning, _STATE, lambda p: _halved(state.get(p)))
            state = job.run(simple, _peel, _BISECT, state, last=True)
        job.aggregated = {}
        return job.result(make_column(ctx, simple.partitioning, np.int64, lambda p: state.get(p)[:, LOW]))


@clustered
def core_subgraph(graph: Graph, k: int, **options: Unpack[RunOptions]) -> Graph:
    """The k-core: the vertices with a core number of at least `k`, and all of the graph's edges between them.

    It takes a single trial, so it is quicker than `kcore`. If `max_supersteps` stops it, it warns and keeps
    the vertices that have not fallen yet.

    >>> core_subgraph(Graph.from_edge_tuples([("a", "b"), ("b", "c"), ("c", "a"), ("c", "d")]), 2)
    <Graph: directed, 3 vertices, 3 edges>
    """
    k = whole_number(k, "k", least=0)
    with Job(graph, **options) as job:
        ctx, k = job.ctx, min(k, graph.num_vertices)
        simple = simplify(ctx, graph.contents)
        state = job.run(simple, _peel, _ONCE, _start(ctx, simple, k), last=True)

        def standing(partition: int) -> np.ndarray:
            low, step, _, left = state.get(partition).T
            return np.asarray((low + step >= k) & (left >= k))

        keep = make_column(ctx, simple.partitioning, bool, standing)
        job.result(keep)  # for its warning, if the run was capped
        return derived(graph, ctx, induced(ctx, graph.contents, keep))


def _start(ctx: ExecutionContext, simple: Contents, trial: int) -> VertexColumn:
    """Whoever has a neighbour is in the 1-core."""

    def start(partition: int) -> np.ndarray:
        degrees = np.diff(simple.edges.partitions[partition].offsets)
        low = np.minimum(degrees, 1)
        return np.stack([low, low * max(trial - 1, 0), degrees, degrees], axis=1)

    return make_column(ctx, simple.partitioning, _STATE, start)


def _halved(state: np.ndarray) -> np.ndarray:
    """Doubling has left a core number between `low` and twice that."""
    state = state.copy()
    state[:, STEP] = state[:, LOW] // 2
    return state


def _between_peers(ctx: ExecutionContext, simple: Contents, state: VertexColumn) -> Contents:
    def ranges(partition: int) -> np.ndarray:
        return np.asarray(np.frexp(state.get(partition)[:, LOW])[1], np.uint8)

    view = ReplicatedVertexView(ctx, simple, np.uint8, ranges)

    def masks(partition: int) -> Iterator[np.ndarray]:
        own, batches = ranges(partition), simple.edges.partitions[partition].batches([])
        for (sources, _), theirs in zip(batches, view.take(partition), strict=True):
            yield own.take(sources) == theirs

    edges = filter_edges(ctx, simple.edges, masks)
    return replace(simple, edges=edges, num_edges=edges.count // 2)


def _next_trial(master: Master) -> None:
    done = master.params["opening"] and not master.aggregated("on trial")
    master.broadcast(opening=not master.messages)
    if not (master.messages or done):
        master.wake_all()


@program(
    value=_STATE,
    message="int32",
    aggregators={"on trial": Aggregator("sum", "int64")},
    master=_next_trial,
    per_partition=True,
)
def _peel(part: Part, passed: float, failed: float, opening: bool = True) -> None:
    state, fallen, count = part.values, np.empty(part.size, np.int64), 0
    if opening:
        count, on_trial = _open_trial(state, part.superstep > 0, passed, failed, fallen)
        part.aggregate("on trial", on_trial)
    for vertices, lows in part.pieces():
        count = _hear(state, vertices, lows, fallen, count)
    # A cascade is followed at once as far as it stays in the partition, so a chain of neighbouring ids takes
    # no superstep for each hop. The opening's mass of falls is quicker without that test.
    here = -1 if opening else part.number
    while count:
        count = _tell_peers(part, np.sort(fallen[:count]), here, fallen)
    part.vote_to_halt()


def _tell_peers(part: Part, front: np.ndarray, here: int, fallen: np.ndarray) -> int:
    """Go through the blocks that hold the front's edges. Return how many more have fallen but not told."""
    edges, stack = part.edges, np.empty(part.size + 1, np.int64)
    offsets, position, number, count = edges.offsets, 0, -1, 0
    front = front[offsets[front + 1] > offsets[front]]
    with part.outbox() as buffers:
        while position < len(front):
            number = max(number + 1, int(offsets[front[position]]) >> edges.edge_bits)
            block = offsets, number << edges.edge_bits, edges.block(TARGET, number)
            position, count = _tell(
                buffers, part.bits, here, part.values, *block, front, position, stack, fallen, count
            )
    return count


@inlined
def _falls(state: np.ndarray, vertex: int, low: int) -> bool:
    """A neighbour with this `low` has fallen. Was it a peer, and the last that could be spared?"""
    peer = state[vertex, LOW] == low
    state[vertex, LEFT] -= peer
    return bool(peer & (state[vertex, LEFT] == low + state[vertex, STEP] - 1))


@kernel
def _open_trial(
    state: np.ndarray, judge: bool, passed: float, failed: float, fallen: np.ndarray
) -> tuple[int, int]:
    """Judge the last trial and begin the next. Return how many fall at once, and how many are on trial."""
    count = on_trial = 0
    for vertex in range(len(state)):
        low, step, support, left = state[vertex]
        if judge and left >= low + step:
            low, step, support = low + step, int(step * passed), left
        elif judge:
            step = int(step * failed)
        state[vertex, LOW], state[vertex, STEP] = low, step
        state[vertex, SUPPORT] = state[vertex, LEFT] = support
        fallen[count] = vertex
        count += support < low + step
        on_trial += step > 0
    return count, on_trial


@kernel
def _hear(state: np.ndarray, vertices: np.ndarray, lows: np.ndarray, fallen: np.ndarray, count: int) -> int:
    for position in range(len(vertices)):
        if _falls(state, vertices[position], lows[position]):
            fallen[count] = vertices[position]
            count += 1
    return count


@kernel
def _tell(
    buffers: int,
    bits: int,
    here: int,
    state: np.ndarray,
    offsets: np.ndarray,
    first: int,
    targets: np.ndarray,
    front: np.ndarray,
    position: int,
    stack: np.ndarray,
    fallen: np.ndarray,
    count: int,
) -> tuple[int, int]:
    """Send along the front's edges in one block, and along those of whoever falls with all edges in it."""
    end = first + len(targets)
    while position < len(front) and offsets[front[position]] < end:
        stack[0], depth = front[position], 1
        while depth:
            depth -= 1
            vertex = stack[depth]
            low = state[vertex, LOW]
            for edge in range(max(offsets[vertex], first) - first, min(offsets[vertex + 1], end) - first):
                home, local = targets[np.uint64(edge)] >> bits, targets[np.uint64(edge)] & ((1 << bits) - 1)
                if home != here:
                    append(buffers, home, local, np.uint16, low)[0] = low
                elif _falls(state, local, low):
                    if first <= offsets[local] and offsets[local + 1] <= end:
                        stack[depth], depth = local, depth + 1
                    else:
                        fallen[count], count = local, count + 1
        if offsets[front[position] + 1] > end:
            break
        position += 1
    return position, count
