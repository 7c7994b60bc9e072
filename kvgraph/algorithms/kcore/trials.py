"""Core numbers of a graph that does not fit in one worker's budget.

Peeling a level at a time would take a superstep for every wave of every level: thousands, on a social graph.
Here each vertex searches for its own core number, all at once.

A vertex knows that its number is at least `low`, and puts `low + step` on trial. Its *support* is the
neighbours whose `low` is at least its own. It falls when too few of them are left, and tells its peers, the
neighbours with the same `low`, which may fall in turn. When no more fall, the rest have passed.

First the trials double: 2, 4, 8 and so on. Every vertex falls once, so every edge carries one message each
way. Then each range is bisected, and that needs only the few edges between peers.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

import kvgraph as kg

# A vertex's value. LEFT is the support that has not fallen in this trial. With a STEP of 0 it is done.
LOW, STEP, SUPPORT, LEFT = range(4)
_STATE = np.dtype((np.int32, 4))
# What the step is multiplied by after a trial that is passed, and after one that is failed.
_DOUBLE = {"passed": 2.0, "failed": 0.0}
_BISECT = {"passed": 0.5, "failed": 0.5}
_ONCE = {"passed": 0.0, "failed": 0.0}


def core_numbers(job: kg.Job, simple: kg.Graph) -> kg.VertexColumn:
    """Return the core numbers of a simple graph; or lower bounds, if the cap on supersteps is reached."""
    state = job.run(simple, _peel, _DOUBLE, _start(job, simple, 2))
    if job.converged:
        simple, state = _between_peers(job, simple, state), job.map(_STATE, _halved, state)
        state = job.run(simple, _peel, _BISECT, state, last=True)
    return job.map(np.int64, lambda rows: rows[:, LOW], state)


def in_core(job: kg.Job, simple: kg.Graph, k: int) -> kg.VertexColumn:
    """Return whether each vertex of a simple graph is in the k-core, by a single trial."""
    state = job.run(simple, _peel, _ONCE, _start(job, simple, k), last=True)
    return job.map(bool, lambda rows: np.minimum(rows[:, LOW] + rows[:, STEP], rows[:, LEFT]) >= k, state)


def _start(job: kg.Job, simple: kg.Graph, trial: int) -> kg.VertexColumn:
    """Return the first state. Every vertex with a neighbour is in the 1-core, and is tried for `trial`."""

    def start(edges: kg.EdgePartition) -> np.ndarray:
        degrees = np.diff(edges.offsets)
        low = np.minimum(degrees, 1)
        return np.stack([low, low * max(trial - 1, 0), degrees, degrees], axis=1)

    return job.map(_STATE, start, simple)


def _halved(state: np.ndarray) -> np.ndarray:
    """Return the state to bisect from. Doubling has left each core number between `low` and twice that."""
    state = state.copy()
    state[:, STEP] = state[:, LOW] // 2
    return state


def _between_peers(job: kg.Job, simple: kg.Graph, state: kg.VertexColumn) -> kg.Graph:
    """Return the graph of the edges whose ends have the same `low`, which is a power of two."""

    def peers(edges: kg.EdgePartition, own: np.ndarray, at_targets: Iterable[np.ndarray]) -> Iterator[Any]:
        for (sources, columns), theirs in zip(edges.batches(), at_targets, strict=True):
            kept = np.flatnonzero(own.take(sources) == theirs)
            yield sources.take(kept), {"target": columns["target"].take(kept)}

    powers = job.map(np.uint8, lambda rows: np.frexp(rows[:, LOW])[1], state)
    return job.with_edges(peers, simple, powers, job.gather_targets(simple, powers), directed=False)


def _next_trial(master: kg.Master) -> None:
    done = master.params["opening"] and not master.aggregated("on trial")
    master.broadcast(opening=not master.messages)
    if not (master.messages or done):
        master.wake_all()


@kg.program(
    value=_STATE,
    message="int32",
    aggregators={"on trial": kg.Aggregator("sum", "int64")},
    master=_next_trial,
    per_partition=True,
)
def _peel(part: kg.Part, passed: float, failed: float, opening: bool = True) -> None:
    state, fallen, count = part.values, np.empty(part.size, np.int64), 0
    if opening:
        count, on_trial = _open_trial(state, part.superstep > 0, passed, failed, fallen)
        part.aggregate("on trial", on_trial)
    for vertices, lows in part.pieces():
        count = _hear(state, vertices, lows, fallen, count)
    # A cascade is followed at once as far as it stays in the partition, so a chain of neighbouring ids takes
    # no superstep for each hop. The opening's mass of falls is quicker without that test.
    followed = 0 if opening else part.size
    while count:
        count = _tell_peers(part, np.sort(fallen[:count]), followed, fallen)
    part.vote_to_halt()


class _Cascade(NamedTuple):
    """The falls in a partition. Those of its first `followed` vertices are followed without a message."""

    start: int
    followed: int
    state: np.ndarray
    offsets: np.ndarray
    #: The fallen vertices that tell their peers now, ascending, and those that will tell in the next round.
    front: np.ndarray
    fallen: np.ndarray
    stack: np.ndarray


def _tell_peers(part: kg.Part, front: np.ndarray, followed: int, fallen: np.ndarray) -> int:
    """Go through the blocks that hold the front's edges. Return how many more have fallen but not told."""
    edges, stack = part.edges, np.empty(part.size + 1, np.int64)
    offsets, position, number, count = edges.offsets, 0, -1, 0
    front = front[offsets[front + 1] > offsets[front]]
    cascade = _Cascade(part.start, followed, part.values, offsets, front, fallen, stack)
    with part.outbox() as outbox:
        while position < len(front):
            number = max(number + 1, int(offsets[front[position]]) >> edges.edge_bits)
            first, targets = number << edges.edge_bits, edges.block("target", number)
            position, count = _tell(outbox, cascade, first, targets, position, count)
    return count


def _falls(state: np.ndarray, vertex: int, low: int) -> bool:
    """Count the fall of a neighbour with this `low`, and return whether that makes the vertex fall."""
    peer = state[vertex, LOW] == low
    state[vertex, LEFT] -= peer
    return bool(peer & (state[vertex, LEFT] == low + state[vertex, STEP] - 1))


@kg.kernel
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


@kg.kernel
def _hear(state: np.ndarray, vertices: np.ndarray, lows: np.ndarray, fallen: np.ndarray, count: int) -> int:
    for position in range(len(vertices)):
        if _falls(state, vertices[position], lows[position]):
            fallen[count] = vertices[position]
            count += 1
    return count


@kg.kernel
def _tell(
    outbox: kg.KernelOutbox, cascade: _Cascade, first: int, targets: np.ndarray, position: int, count: int
) -> tuple[int, int]:
    """Send along the front's edges in one block, and along those of whoever falls with all edges in it."""
    start, followed, state, offsets, front, fallen, stack = cascade
    end = first + len(targets)
    while position < len(front) and offsets[front[position]] < end:
        stack[0], depth = front[position], 1
        while depth:
            depth -= 1
            vertex = stack[depth]
            low = state[vertex, LOW]
            for edge in range(max(offsets[vertex], first) - first, min(offsets[vertex + 1], end) - first):
                local = targets[np.uint64(edge)] - start
                if np.uint64(local) >= np.uint64(followed):
                    kg.send(outbox, start + local, low)
                elif _falls(state, local, low):
                    if first <= offsets[local] and offsets[local + 1] <= end:
                        stack[depth], depth = local, depth + 1
                    else:
                        fallen[count], count = local, count + 1
        if offsets[front[position] + 1] > end:
            break
        position += 1
    return position, count
