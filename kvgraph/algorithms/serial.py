"""Hands a graph that fits in one worker's budget to a serial algorithm, in four supersteps.

All edges are sent to the first vertex, whose partition solves the problem and answers. This is Salihoglu and
Widom's "finishing computations serially" (VLDB 2014). The edges travel, and are worked on, as one array of
*words*: for each vertex with edges the complement of its index, and then its targets. A last word is -1.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

import kvgraph as kg
from kvgraph.algorithms.inputs import stored_edges

# The four supersteps.
_MEASURE, _SEND, _SOLVE, _LABEL = range(4)
#: The number of answers that a solver yields at once.
ANSWERS_AT_ONCE = 1 << 16

#: `solve(part, room, words)` yields indexes, and an int32 for each. The room is for its own arrays.
Solve = Callable[[kg.Part, kg.ArrayRoom, Any], Iterable[tuple[np.ndarray, np.ndarray]]]


def run_serially(job: kg.Job, graph: kg.Graph, program: kg.Program, **params: Any) -> kg.VertexColumn | None:
    """Return the values of a `serial_program`; or None, if the graph is too large.

    Whether it fits is decided within the stage, so that a checkpoint holds the decision.
    """
    senders = sum(job.collect(lambda edges: edges.senders, graph))
    values = job.run(graph, program, {"senders": senders, "edges": stored_edges(graph), **params})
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


def serial_superstep(
    part: kg.Part, length: int, solve: Solve, table_bytes: int, by_pages: bool = False
) -> None:
    """Take a step with a graph of `length` words. A vertex that gets no answer keeps its value.

    `table_bytes` is the memory that `solve` needs beside the words. With `by_pages`, a graph that does not
    fit is solved all the same, if there is a disk for what does not.
    """
    # Measure again before solving: a run may have been resumed under a smaller budget.
    solving = part.number == 0 and part.superstep in (_MEASURE, _SOLVE)
    has_disk = part.room > part.spare
    if solving and 4 * length + table_bytes > part.room and not (by_pages and has_disk):
        part.aggregate("fits", 0)
    elif part.superstep == _SEND:
        _send_edges(part)
    elif part.superstep == _SOLVE and part.number == 0:
        _solve(part, length, solve, table_bytes)
    elif part.superstep == _LABEL:
        for targets, lists in part.pieces():
            part.values[targets] = lists.used
        part.vote_to_halt()


def _solve(part: kg.Part, length: int, solve: Solve, table_bytes: int) -> None:
    """Join the words that have arrived, and send out the answers."""
    needed = 4 * (length + 1) + table_bytes
    room = kg.ArrayRoom(part, max(kg.room_for_tasks(part), part.room), needed)
    words = room.full(length + 1, np.int32, kept_free=table_bytes)
    filled = 0
    for _, lists in part.pieces():
        room.write(words, filled, lists.used)
        filled += len(lists.used)
    if filled != length:
        raise kg.KvgraphError(f"{filled:,} words of the graph have arrived, in place of {length:,}")
    room.write(words, length, np.array([-1]))
    for indexes, answers in solve(part, room, words):
        lists_of_one = kg.Ragged(np.arange(len(answers) + 1), answers)
        part.send(indexes, lists_of_one)


def _send_edges(part: kg.Part) -> None:
    with part.outbox() as outbox:
        for block in kg.edge_blocks(part.edges):
            _send_words(outbox, part.start, block)


@kg.kernel
def _send_words(outbox: kg.KernelOutbox, start: int, targets: kg.BlockOfEdges) -> None:
    """Send the words for a block of targets to the first vertex."""
    block = kg.borrowed(targets)
    length = len(block.items)
    for vertex in kg.vertices_in(block):
        if _has_first_edge_in(block, vertex):
            length += 1
    words = kg.send_list(outbox, 0, length)
    filled = 0
    for vertex in kg.vertices_in(block):
        if _has_first_edge_in(block, vertex):
            words[filled] = ~(start + vertex)
            filled += 1
        for edge in kg.edges_in(block, vertex):
            words[np.uint64(filled)] = block.items[np.uint64(edge)]
            filled += 1


def _has_first_edge_in(block: kg.BlockOfEdges, vertex: int) -> bool:
    return len(kg.edges_in(block, vertex)) > 0 and not kg.has_earlier_edges(block, vertex)
