"""Chain contraction: shortens a directed graph's chains, keeping which other vertices reach each other.

A *thin* vertex has one or two edges in and one or two out. It can be taken out if each in-neighbour gets
an edge to each out-neighbour, which adds no edges in all. A round takes out the thin vertices that come
before their thin neighbours in a scrambled order, a third of any chain, as in list ranking by Anderson
and Miller (1990). Such a vertex is on a cycle just if an in-neighbour and an out-neighbour are in one
strong component, and then that is its own.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

import kvgraph as kg
from kvgraph.algorithms.priorities import priority

#: `turn` is the round that took the vertex out, counted from 1. A lone neighbour is listed twice.
CONTRACTED = np.dtype([("turn", "int32"), ("ins", "int32", (2,)), ("outs", "int32", (2,))])
#: In place of a turn: the vertex lacks edges in or out, so it can go without a trace.
DEAD_END = -1


@kg.program(value=CONTRACTED, message="int32", aggregators={"removed": "sum"}, per_partition=True)
def contracting(part: kg.Part, turn: int) -> None:
    """Choose the vertices to take out in one round."""
    if part.superstep == 0:
        _propose(part, turn)
    else:
        _give_way(part, turn)


def _propose(part: kg.Part, turn: int) -> None:
    """Mark the dead ends and the thin vertices. Those note their neighbours, and send them their priority."""
    chosen = part.values
    ins = np.diff(part.in_edges.offsets)
    outs = np.diff(part.edges.offsets)
    chosen["turn"][(ins == 0) != (outs == 0)] = DEAD_END
    thin = np.flatnonzero((np.minimum(ins, outs) >= 1) & (np.maximum(ins, outs) <= 2))
    chosen["turn"][thin] = turn
    priorities = priority(thin + part.start, turn).astype(np.int32)
    for side, direction in (("ins", part.in_edges), ("outs", part.edges)):
        ends = chosen[side]
        ends[thin] = [part.num_vertices, kg.NO_VERTEX]  # they become the least neighbour and the greatest
        for which, edges in direction.expand(thin):
            np.minimum.at(ends[:, 0], thin[which], edges["target"])
            np.maximum.at(ends[:, 1], thin[which], edges["target"])
            part.send(edges["target"], priorities, which)


def _give_way(part: kg.Part, turn: int) -> None:
    """Unmark each thin vertex that does not come before all its thin neighbours."""
    chosen = part.values
    own = priority(part.indexes, turn)
    for targets, priorities in part.pieces():
        beaten = targets[(priorities <= own[targets]) & (chosen["turn"][targets] == turn)]
        chosen["turn"][beaten] = 0
    part.aggregate("removed", np.count_nonzero(chosen["turn"]))
    part.vote_to_halt()


def shortcuts(chosen: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the sources and targets of the edges that replace a partition's chosen vertices."""
    gone = chosen[chosen["turn"] > 0]
    ins = gone["ins"]
    outs = gone["outs"]
    for first, second in np.ndindex(2, 2):
        new = np.ones(len(gone), bool)
        if first:  # a lone neighbour is listed twice, and gets its edges once
            new &= ins[:, 0] != ins[:, 1]
        if second:
            new &= outs[:, 0] != outs[:, 1]
        yield ins[new, first], outs[new, second]


@kg.program(value=[("leader", "int32"), ("contracted", CONTRACTED)], message=("int32", 2), per_partition=True)
def restoring(part: kg.Part, turns: int) -> None:
    """Put the vertices back, latest round first. They ask their neighbours, who answer with their leaders.

    A message is (index, side), where the side is 0 for an in-neighbour and 1 for an out-neighbour. Four
    gathers a round would do the same, but each reads every vertex, and few of them ask.
    """
    leaders = part.values["leader"]
    contracted = part.values["contracted"]
    if part.superstep % 2:
        for asked, questions in part.pieces():
            part.send(questions[:, 0], np.stack([leaders[asked], questions[:, 1]], axis=1))
        return
    for askers, _, answers in part.messages():
        # Each asker gets four answers. Sorted by side, they are two leaders of each.
        order = np.lexsort((answers[:, 1], np.arange(len(answers)) // 4))
        by_side = answers[order, 0].reshape(-1, 2, 2)
        for first, second in np.ndindex(2, 2):
            same = by_side[:, 0, first] == by_side[:, 1, second]
            leaders[askers[same]] = by_side[same, 0, first]
    turn = turns - part.superstep // 2
    if turn == 0:
        return part.vote_to_halt()
    askers = np.flatnonzero(contracted["turn"] == turn)
    for side, name in enumerate(("ins", "outs")):
        questions = np.stack([askers + part.start, np.full(len(askers), side)], axis=1)
        part.send(contracted[name][askers].reshape(-1), questions.repeat(2, axis=0))
