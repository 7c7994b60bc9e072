"""Brandes' passes where edges have lengths. A message is of one lane, and has its edge's weight.

With `n` vertices, a pass has `n` priorities in which delta-stepping finds the distances, one in which paths
are counted along the edges that lie on shortest ones, and then one for each level on the way back. A vertex's
level is the most hops of any shortest path to it, so all its successors have a deeper one.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import kvgraph as kg
from kvgraph.algorithms.betweenness.hops import ONE_PATH
from kvgraph.algorithms.sources import START

_LANES = 8
#: Lengths that differ by less than this factor are equal but for rounding, as 0.1 + 0.2 and 0.3 are.
_TIE = 1 + 1e-12
#: In place of a level: the lane has not come; its distance is yet to be sent; no path has been counted yet.
_UNREACHED, _NEWS, _UNCOUNTED = 0, -1, -2
_VALUE = [(name, "float64", _LANES) for name in ("distances", "paths", "shares")]
_MESSAGE = [("weight", "float64"), ("distance", "float64"), ("amount", "float64"), ("lane", "int64")]


@kg.program(
    value=[*_VALUE, ("levels", "int32", _LANES), ("score", "float64")], message=_MESSAGE, aggregators=START
)
def by_weights(v: kg.Vertex, messages: np.ndarray, step: float) -> None:
    own, rank, count = v.value, v.attribute("rank"), v.num_vertices
    span = 2 * count + 2
    turn, place = divmod(int(v.priority), span)
    source = rank % _LANES if rank // _LANES == turn and not len(messages) else -1
    if place == 0 and source >= 0 and own.levels[source] == _UNREACHED:
        own.distances[source], own.levels[source] = 0.0, _NEWS
    if place < count:
        _take_distances(own, messages)
    elif place == count:
        _take_paths(own, messages)
        if source >= 0:
            own.shares[source] = ONE_PATH
            v.aggregate("start", v.superstep)
    else:
        _take_shares(own, messages)
    due = span
    for lane in range(_LANES):
        distance, level = own.distances[lane], own.levels[lane]
        if level == _NEWS and min(distance / step, count - 1) < place + 1:
            v.send_to_neighbors((0.0, distance, 0.0, lane), weighted="add")
            level = _UNCOUNTED
        elif place == count and own.shares[lane]:  # until the way back, these are paths that have just come
            v.send_to_neighbors((0.0, distance, own.shares[lane], lane), weighted="add")
            own.paths[lane], own.shares[lane] = own.paths[lane] + own.shares[lane], 0.0
            level = 1 if lane == source else v.superstep - v.aggregated("start") + 1
        elif level == span - place and not len(messages):
            if level > 1:
                paths, share = own.paths[lane], own.shares[lane]
                own.score += paths * share if paths < math.inf else math.inf
                v.send_to_in_neighbors((0.0, distance, 1.0 / paths + share, lane), weighted="add")
            own.paths[lane], own.shares[lane], level = 0.0, 0.0, _UNREACHED
        elif level == _UNCOUNTED and place > count:  # it lies beyond an edge that is too light
            level = _UNREACHED
        own.levels[lane] = level
        if level == _NEWS:
            due = min(due, int(min(distance / step, count - 1)))
        elif level == _UNCOUNTED:
            due = min(due, count + (distance > 0))
        elif level != _UNREACHED:
            due = min(due, span - level)
    if due < span:
        v.sleep_until(turn * span + due)
    elif rank // _LANES > turn:
        v.sleep_until(rank // _LANES * span)
    v.vote_to_halt()


def _leads(near: float, weight: float, far: float) -> bool:
    """Does an edge between vertices at these distances lie on a shortest path?"""
    return near < far and near + weight <= far * _TIE


@kg.kernel
def _take_distances(own: Any, messages: np.ndarray) -> None:
    for each in messages:
        if own.levels[each.lane] == _UNREACHED or each.distance + each.weight < own.distances[each.lane]:
            own.distances[each.lane], own.levels[each.lane] = each.distance + each.weight, _NEWS


@kg.kernel
def _take_paths(own: Any, messages: np.ndarray) -> None:
    for each in messages:
        if _leads(each.distance, each.weight, own.distances[each.lane]):
            own.shares[each.lane] += each.amount
        elif each.distance + each.weight == own.distances[each.lane]:  # the weight is lost in rounding
            own.score = -math.inf


@kg.kernel
def _take_shares(own: Any, messages: np.ndarray) -> None:
    for each in messages:
        if own.levels[each.lane] > 0 and _leads(own.distances[each.lane], each.weight, each.distance):
            own.shares[each.lane] += each.amount
