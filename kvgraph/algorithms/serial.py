"""Hands a graph that fits in one worker's budget to a serial algorithm, in four supersteps.

All edges are sent to the first vertex, whose partition solves the problem and answers. This is Salihoglu and
Widom's "finishing computations serially" (VLDB 2014). The edges travel, and are worked on, as one array of
*words*: for each vertex with edges the complement of its index, and then its targets. A last word is -1.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable

import numpy as np

import kvgraph as kg

_MEASURE, _SEND, _SOLVE, _LABEL = range(4)
#: So many answers are worth sending at once.
ANSWERS_AT_ONCE = 1 << 16

#: `solve(part, words)` yields indexes, and an int32 for each.
Solve = Callable[[kg.Part, np.ndarray], Iterable[tuple[np.ndarray, np.ndarray]]]


def run_serially(job: kg.Job, graph: kg.Graph, program: kg.Program) -> kg.VertexColumn | None:
    """Return the values of a `serial_program`; or None, if the graph is too large.

    Whether it fits is decided within the stage, so that a checkpoint holds the decision.
    """
    senders = sum(job.collect(lambda edges: edges.senders, graph))
    values = job.run(graph, program, {"senders": senders, "edges": graph.num_edges * (2 - graph.directed)})
    return values if job.converged and job.aggregated["fits"] else None


def _give_up_if_large(master: kg.Master) -> None:
    if not master.aggregated("fits"):
        master.halt()


#: Declares a function `(part, senders, edges)` that calls `serial_superstep`.
serial_program = kg.program(
    value="int32",
    message="int32[]",
    aggregators={"fits": kg.Aggregator("min", "int64", persistent=True, initial=1)},
    master=_give_up_if_large,
    per_partition=True,
)


def serial_superstep(part: kg.Part, length: int, solve: Solve, table_bytes: int) -> None:
    """Take a step with a graph of `length` words. A vertex that gets no answer keeps its value."""
    # Measure again before solving: a run may have been resumed under a smaller budget.
    solving = part.number == 0 and part.superstep in (_MEASURE, _SOLVE)
    if solving and 4 * length + table_bytes > part.room:
        part.aggregate("fits", 0)
    elif part.superstep == _SEND:
        _send_edges(part)
    elif part.superstep == _SOLVE and part.number == 0:
        words, filled = part.allocate(length + 1, np.int32), 0
        for _, lists in part.pieces():
            words[filled : filled + len(lists.used)] = lists.used
            filled += len(lists.used)
        if filled != length:
            raise kg.KvgraphError(f"{filled:,} words of the graph have arrived, in place of {length:,}")
        words[length] = -1
        for indexes, answers in solve(part, words):
            part.send(indexes, kg.Ragged(np.arange(len(answers) + 1), answers))
    elif part.superstep == _LABEL:
        for targets, lists in part.pieces():
            part.values[targets] = lists.used
        part.vote_to_halt()


def _send_edges(part: kg.Part) -> None:
    edges, offsets = part.edges, part.edges.offsets
    with part.outbox() as outbox:
        for number, targets in enumerate(edges.column("target")):
            _send_words(outbox, part.start, offsets, number << edges.edge_bits, targets)


@kg.kernel
def _send_words(
    outbox: kg.KernelOutbox, start: int, offsets: np.ndarray, first: int, targets: np.ndarray
) -> None:
    """Send the words for a block of edges, which begins at position `first`."""
    end, count = first + len(targets), 0
    vertices = range(np.searchsorted(offsets, first, "right") - 1, np.searchsorted(offsets, end))
    for vertex in vertices:
        count += first <= offsets[vertex] < offsets[vertex + 1]
    words, count = kg.send_list(outbox, 0, count + len(targets)), 0
    for vertex in vertices:
        if first <= offsets[vertex] < offsets[vertex + 1]:
            words[count], count = ~(start + vertex), count + 1
        for edge in range(max(offsets[vertex], first) - first, min(offsets[vertex + 1], end) - first):
            words[np.uint64(count)], count = targets[np.uint64(edge)], count + 1
