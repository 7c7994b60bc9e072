"""Chain contraction: shortens a directed graph's chains, keeping which other vertices reach each other.

A *thin* vertex has one or two edges in and one or two out. It can be taken out if each in-neighbour gets
an edge to each out-neighbour, which adds no edges in all. A round takes out the thin vertices that come
before their thin neighbours in a scrambled order, a third of any chain, as in list ranking by Anderson
and Miller (1990). Such a vertex is on a cycle just if an in-neighbour and an out-neighbour are in one
strong component, and then that is its own.
"""

from __future__ import annotations

import itertools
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
    chosen = part.values
    if part.superstep == 0:
        ins, outs = np.diff(part.in_edges.offsets), np.diff(part.edges.offsets)
        chosen["turn"][(ins == 0) != (outs == 0)] = DEAD_END
        thin = np.flatnonzero((np.minimum(ins, outs) >= 1) & (np.maximum(ins, outs) <= 2))
        chosen["turn"][thin] = turn
        priorities = priority(thin + part.start, turn).astype(np.int32)
        for side, direction in (("ins", part.in_edges), ("outs", part.edges)):
            ends = chosen[side]
            ends[thin] = [part.num_vertices, kg.NO_VERTEX]
            for which, edges in direction.expand(thin):
                np.minimum.at(ends[:, 0], thin[which], edges["target"])
                np.maximum.at(ends[:, 1], thin[which], edges["target"])
                part.send(edges["target"], priorities, which)
        return
    own = priority(part.indexes, turn)
    for targets, priorities in part.pieces():
        beaten = targets[(priorities <= own[targets]) & (chosen["turn"][targets] == turn)]
        chosen["turn"][beaten] = 0
    part.aggregate("removed", np.count_nonzero(chosen["turn"]))
    part.vote_to_halt()


def shortcuts(chosen: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the sources and targets of the edges that replace a partition's chosen vertices."""
    gone = chosen[chosen["turn"] > 0]
    ins, outs = gone["ins"], gone["outs"]
    for first, second in np.ndindex(2, 2):
        new = ((first == 0) | (ins[:, 0] != ins[:, 1])) & ((second == 0) | (outs[:, 0] != outs[:, 1]))
        yield ins[new, first], outs[new, second]


def restored(
    job: kg.Job, leaders: kg.VertexColumn, contracted: kg.VertexColumn, turn: int
) -> kg.VertexColumn:
    """Return the leaders with one round's vertices put back. The later rounds' must be back already."""

    def leaders_at(side: str, place: int) -> kg.VertexColumn:
        ends = job.map(
            np.int32, lambda v: np.where(v["turn"] == turn, v[side][:, place], kg.NO_VERTEX), contracted
        )
        return job.gather(leaders, ends)

    def merge(known: np.ndarray, chosen: np.ndarray, *ends: np.ndarray) -> np.ndarray:
        for before, after in itertools.product(ends[:2], ends[2:]):
            known = np.where((chosen["turn"] == turn) & (before == after), before, known)
        return known

    found = [leaders_at(side, place) for side in ("ins", "outs") for place in (0, 1)]
    return job.map(np.int32, merge, leaders, contracted, *found)
