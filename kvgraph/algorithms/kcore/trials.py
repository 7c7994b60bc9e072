"""Core numbers of a graph that does not fit in one worker's budget.

Peeling for each k in turn would take a superstep for every hop of each cascade: thousands, on a social graph.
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
#: Where a stack keeps its size.
_SIZE = 0


def core_numbers(job: kg.Job, simple: kg.Graph) -> kg.VertexColumn:
    """Return the core numbers of a simple graph; or lower bounds, if the cap on supersteps is reached."""
    state = job.run(simple, _peel, _DOUBLE, _start(job, simple, 2))
    if job.converged:
        simple = _between_peers(job, simple, state)
        state = job.map(_STATE, _halved, state)
        state = job.run(simple, _peel, _BISECT, state, last=True)
    return job.map(np.int64, lambda rows: rows[:, LOW], state)


def in_core(job: kg.Job, simple: kg.Graph, k: int) -> kg.VertexColumn:
    """Return whether each vertex of a simple graph is in the k-core, by a single trial."""

    def is_standing(rows: np.ndarray) -> np.ndarray:
        """A vertex has passed the trial, or was still on it when the cap on supersteps was reached."""
        return (rows[:, LOW] + rows[:, STEP] >= k) & (rows[:, LEFT] >= k)

    state = job.run(simple, _peel, _ONCE, _start(job, simple, k), last=True)
    return job.map(bool, is_standing, state)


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
    """Open the next trial once no more vertices fall, unless the last had nobody on it."""
    is_over = not master.messages
    was_empty = master.params["opening"] and not master.aggregated("on trial")
    master.broadcast(opening=is_over)
    if is_over and not was_empty:
        master.wake_all()


@kg.program(
    value=_STATE,
    message="int32",
    aggregators={"on trial": kg.Aggregator("sum", "int64")},
    master=_next_trial,
    per_partition=True,
)
def _peel(part: kg.Part, passed: float, failed: float, opening: bool = True) -> None:
    """Open a trial or hear of falls, and let the vertices that fall tell their peers."""
    fallen = _new_stack(part.size)
    if opening:
        if part.superstep > 0:
            _judge_trial(part.values, passed, failed)
        part.aggregate("on trial", _open_trial(part.values, fallen))
    for vertices, lows in part.pieces():
        _hear(part.values, vertices, lows, fallen)
    # A cascade is followed at once as far as it stays in the partition, so a chain of neighbouring ids takes
    # no superstep for each hop. The opening's mass of falls is quicker without that test.
    followed = 0 if opening else part.size
    while fallen[_SIZE]:
        _tell_peers(part, followed, fallen)
    part.vote_to_halt()


def _new_stack(capacity: int) -> np.ndarray:
    """Return an empty stack of local vertices. Its first item is their number, which a kernel can change."""
    stack = np.empty(capacity + 1, np.int64)
    stack[_SIZE] = 0
    return stack


def _push(stack: np.ndarray, vertex: int) -> None:
    stack[_SIZE] += 1
    stack[stack[_SIZE]] = vertex


def _pop(stack: np.ndarray) -> int:
    vertex = stack[stack[_SIZE]]
    stack[_SIZE] -= 1
    return vertex


def _pop_all(stack: np.ndarray) -> np.ndarray:
    """Empty a stack, and return its vertices in ascending order."""
    vertices = np.sort(stack[1 : 1 + stack[_SIZE]])
    stack[_SIZE] = 0
    return vertices


class _Cascade(NamedTuple):
    """The falls in a partition. Those of its first `followed` vertices are followed without a message."""

    start: int
    followed: int
    state: np.ndarray
    #: Stacks of the fallen that are yet to tell their peers: in the block at hand, and in the next round.
    now: np.ndarray
    later: np.ndarray


def _tell_peers(part: kg.Part, followed: int, fallen: np.ndarray) -> None:
    """Let the fallen tell their peers, block by block. Leave those in `fallen` that have yet to tell."""
    edges = part.edges
    offsets = edges.offsets
    tellers = _pop_all(fallen)
    tellers = tellers[offsets[tellers + 1] > offsets[tellers]]
    now = _new_stack(part.size + 1)
    cascade = _Cascade(part.start, followed, part.values, now, fallen)
    number = -1
    with part.outbox() as outbox:
        while len(tellers):
            # The block in which the next teller's edges begin, or else go on.
            number = max(number + 1, int(offsets[tellers[0]]) >> edges.edge_bits)
            done = _tell_in_block(outbox, cascade, kg.edge_block(edges, number), tellers)
            tellers = tellers[done:]


@kg.kernel
def _judge_trial(state: np.ndarray, passed: float, failed: float) -> None:
    """Raise the `low` of each vertex that has not fallen, and give all their next step."""
    for vertex in range(len(state)):
        step = state[vertex, STEP]
        if state[vertex, LEFT] >= state[vertex, LOW] + step:
            state[vertex, LOW] += step
            state[vertex, STEP] = int(step * passed)
            state[vertex, SUPPORT] = state[vertex, LEFT]
        else:
            state[vertex, STEP] = int(step * failed)


@kg.kernel
def _open_trial(state: np.ndarray, fallen: np.ndarray) -> int:
    """Restore each vertex's support, and list those that fall at once. Return how many are on trial."""
    on_trial = 0
    for vertex in range(len(state)):
        state[vertex, LEFT] = state[vertex, SUPPORT]
        if state[vertex, SUPPORT] < state[vertex, LOW] + state[vertex, STEP]:
            _push(fallen, vertex)
        if state[vertex, STEP] > 0:
            on_trial += 1
    return on_trial


def _falls(state: np.ndarray, vertex: int, low: int) -> bool:
    """Count the fall of a neighbour with this `low`, and return whether that makes the vertex fall."""
    is_peer = state[vertex, LOW] == low
    state[vertex, LEFT] -= is_peer  # a branch here would be mispredicted all the time
    has_just_too_few = state[vertex, LEFT] == low + state[vertex, STEP] - 1
    return bool(is_peer & has_just_too_few)


@kg.kernel
def _hear(state: np.ndarray, vertices: np.ndarray, lows: np.ndarray, fallen: np.ndarray) -> None:
    """Count the falls that messages tell of, and list the vertices that fall in turn."""
    for position in range(len(vertices)):
        if _falls(state, vertices[position], lows[position]):
            _push(fallen, vertices[position])


@kg.kernel
def _tell_in_block(
    outbox: kg.KernelOutbox, falls: _Cascade, targets: kg.BlockOfEdges, tellers: np.ndarray
) -> int:
    """Follow the cascades of some ascending tellers through a block. Return how many have no later edges."""
    cascade, block = kg.borrowed((falls, targets))
    for done in range(len(tellers)):
        _push(cascade.now, tellers[done])
        while cascade.now[_SIZE]:
            _tell(outbox, cascade, block, _pop(cascade.now))
        if kg.has_later_edges(block, tellers[done]):
            return done
    return len(tellers)


def _tell(outbox: kg.KernelOutbox, cascade: _Cascade, block: kg.BlockOfEdges, vertex: int) -> None:
    """Tell of a vertex's fall along its edges in a block."""
    low = cascade.state[vertex, LOW]
    for edge in kg.edges_in(block, vertex):
        target = block.items[np.uint64(edge)]
        local = target - cascade.start
        if np.uint64(local) >= np.uint64(cascade.followed):  # as an unsigned number, a negative one is huge
            kg.send(outbox, target, low)
        elif _falls(cascade.state, local, low):
            if kg.has_earlier_edges(block, local) or kg.has_later_edges(block, local):
                _push(cascade.later, local)
            else:
                _push(cascade.now, local)
