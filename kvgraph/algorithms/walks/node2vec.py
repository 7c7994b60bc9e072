"""node2vec's walks (Grover and Leskovec, 2016), by KnightKing's rejection sampling (Yang et al., 2019).

A step multiplies each edge's weight by a *bias*: 1/p if it returns to the previous vertex, 1 if that has an
edge to the same target, and otherwise 1/q. A *trial* draws an edge by its weight, and a height up to the
greater of 1 and 1/q. The first trial whose height is under its edge's bias is taken. If 1/p is greater still,
the excess is an outlier with a chance of its own, so that it does not raise every trial's height.

A height under both 1 and 1/q is *sure*. Any other is a *doubt*, which only the previous vertex can settle. So
the walker takes there its first few doubts, and the sure trial that ended them, if one did. It goes on to the
first that passes, or comes back to try again.
"""

from __future__ import annotations

from typing import Any

import numpy as np

import kvgraph as kg
from kvgraph.algorithms.ordering import first_at_least
from kvgraph.algorithms.walks.steps import VISIT, WALKER, edge_at

#: Why a walker comes to a vertex: as its next step, to have doubts settled, or after all of those failed.
_VISITING, _ASKING, _RETRYING = range(3)
#: The most doubts that a walker carries. With fewer, it is sent back more often. With more, it is larger.
_DOUBTS = 5
#: `other` is the vertex that sent the walker. The trials are targets, and NO_VERTEX where there are fewer.
_WALKER = [*WALKER, ("errand", "int32"), ("other", "int32"), ("sure", "int32"), ("doubts", "int32", _DOUBTS)]
_NO_DOUBTS = (kg.NO_VERTEX,) * _DOUBTS
#: In place of the running totals, where every edge counts alike.
_NO_TOTALS = np.empty(0)


@kg.program(value="int64", message=_WALKER, emits=VISIT)
def biased_walk(
    v: kg.Vertex,
    walkers: np.ndarray,
    length: int,
    walks: int,
    p: float,
    q: float,
    weighted: Any = None,
    unprepared: Any = None,
) -> None:
    """The flags are as for `steps.walk`. A prepared graph also has its edges by ascending target."""
    targets = v.neighbors
    totals = v.weights if weighted is not None else _NO_TOTALS
    if unprepared is not None:
        order = np.argsort(targets, kind="mergesort")
        targets = targets[order]
        if weighted is not None:
            totals = np.cumsum(totals[order])
    has_way_on = len(targets) > 0 and (weighted is None or totals[-1] > 0)

    if v.superstep == 0:
        for place in range(0, walks * length, length):
            v.emit((v.index, place, v.index))
            v.value += 1
            if has_way_on and length > 1:
                target = targets[_edge(targets, totals, v.random())]
                v.send(target, (v.index, place + 1, _VISITING, v.index, kg.NO_VERTEX, _NO_DOUBTS))

    for walker in walkers:
        start = walker.start
        place = walker.place
        if walker.errand == _ASKING:
            _settle_doubts(v, walker, targets, q)
            continue
        if walker.errand == _VISITING:
            v.emit((start, place, v.index))
            v.value += 1
        if has_way_on and (place + 1) % length:
            sure, doubts = _trials(v, targets, totals, walker.other, p, q)
            if doubts[-1] == kg.NO_VERTEX:
                v.send(sure, (start, place + 1, _VISITING, v.index, kg.NO_VERTEX, _NO_DOUBTS))
            else:
                v.send(walker.other, (start, place, _ASKING, v.index, sure, doubts))
    v.vote_to_halt()


def _settle_doubts(v: kg.Vertex, walker: Any, targets: np.ndarray, q: float) -> None:
    """At the previous vertex, send a walker on to the first trial that passes, or back to try again."""
    target = _first_to_pass(walker.doubts, walker.sure, targets, q)
    if target == kg.NO_VERTEX:
        v.send(walker.other, (walker.start, walker.place, _RETRYING, v.index, kg.NO_VERTEX, _NO_DOUBTS))
    else:
        v.send(target, (walker.start, walker.place + 1, _VISITING, walker.other, kg.NO_VERTEX, _NO_DOUBTS))


def _trials(
    v: kg.Vertex, targets: np.ndarray, totals: np.ndarray, previous: int, p: float, q: float
) -> tuple[int, tuple[int, ...]]:
    """Return the target of the first sure trial, and those of the doubts before it.

    There is no sure one if the doubts fill up first. They are the last items, after any NO_VERTEX.
    """
    doubts = _NO_DOUBTS
    if targets[0] == targets[-1]:  # there is no choice, and a great p would fail many trials
        return targets[0], doubts
    lower = min(1.0, 1 / q)
    upper = max(1.0, 1 / q)
    outlier = 0.0
    if 1 / p > upper:
        outlier = (1 / p - upper) * _share_to(previous, targets, totals)
    while doubts[0] == kg.NO_VERTEX:
        height = v.random() * (upper + outlier)
        if outlier and height >= upper:
            return previous, doubts
        target = targets[_edge(targets, totals, v.random())]
        if height < (1 / p if target == previous else lower):
            return target, doubts
        if target != previous:
            doubts = doubts[1:] + (target,)  # noqa: RUF005 (Numba takes no starred tuple)
    return kg.NO_VERTEX, doubts


@kg.kernel
def _edge(targets: np.ndarray, totals: np.ndarray, share: float) -> int:
    """Return the edge that a draw from 0 to 1 falls on."""
    if len(totals):
        return edge_at(totals, share)
    return int(share * len(targets))


@kg.kernel
def _share_to(vertex: int, targets: np.ndarray, totals: np.ndarray) -> float:
    """Return the chance that an edge drawn by its weight leads to a vertex."""
    first = first_at_least(targets, 0, len(targets), vertex)
    if first == len(targets) or targets[first] != vertex:
        return 0.0
    stop = first + 1
    if stop < len(targets) and targets[stop] == vertex:
        stop = first_at_least(targets, stop, len(targets), vertex + 1)
    if not len(totals):
        return (stop - first) / len(targets)
    before = totals[first - 1] if first else 0.0
    return (totals[stop - 1] - before) / totals[-1]


@kg.kernel
def _first_to_pass(doubts: np.ndarray, sure: int, targets: np.ndarray, q: float) -> int:
    """At the previous vertex, return the first doubt whose bias is the greater one, or else `sure`."""
    for doubt in doubts:
        if doubt != kg.NO_VERTEX:
            edge = first_at_least(targets, 0, len(targets), doubt)
            is_near = edge < len(targets) and targets[edge] == doubt
            if is_near == (q > 1):
                return doubt
    return sure
