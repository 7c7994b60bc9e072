"""Brandes' passes where edges have lengths. A message is of one lane, and has its edge's weight.

With `n` vertices, a pass has `n` priorities in which delta-stepping finds the distances, one in which paths
are counted along the edges that lie on shortest ones, and then one for each depth on the way back. A vertex's
depth is the most hops of any shortest path to it, so all its successors are deeper. A value's "levels" are
its depth in each lane.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import kvgraph as kg
from kvgraph.algorithms.betweenness.hops import ONE_PATH
from kvgraph.algorithms.sources import START

#: The sources of a pass.
_LANES = 8
#: Lengths that differ by less than this factor are equal but for rounding, as 0.1 + 0.2 and 0.3 are.
_TIE = 1 + 1e-12
# In place of a depth:
_UNREACHED = 0  # the lane has not come
_NEWS = -1  # its distance is yet to be sent
_UNCOUNTED = -2  # no path has been counted yet
_VALUE = [(name, "float64", _LANES) for name in ("distances", "paths", "shares")]
_MESSAGE = [("weight", "float64"), ("distance", "float64"), ("amount", "float64"), ("lane", "int64")]


@kg.program(
    value=[*_VALUE, ("levels", "int32", _LANES), ("score", "float64")], message=_MESSAGE, aggregators=START
)
def by_weights(v: kg.Vertex, messages: np.ndarray, step: float) -> None:
    own = v.value
    count = v.num_vertices
    span = _span(count)
    turn, place = divmod(int(v.priority), span)
    own_turn, own_lane = divmod(v.attribute("rank"), _LANES)
    source_lane = own_lane if own_turn == turn and not len(messages) else -1
    if place < count:
        _find_distances(v, messages, place, source_lane, step)
    elif place == count:
        _count_paths(v, messages, source_lane)
    else:
        _hand_back(v, messages, span - place)
    due = _next_place(own, count, step)
    if due < span:
        v.sleep_until(turn * span + due)
    elif own_turn > turn:
        v.sleep_until(own_turn * span)
    v.vote_to_halt()


def _span(count: int) -> int:
    """Return the number of priorities in a pass over `count` vertices."""
    return 2 * count + 2


def _find_distances(v: kg.Vertex, messages: np.ndarray, place: int, source_lane: int, step: float) -> None:
    """Take a step of delta-stepping: send each new distance whose bucket has come."""
    own = v.value
    if place == 0 and source_lane >= 0 and own.levels[source_lane] == _UNREACHED:
        own.distances[source_lane] = 0.0
        own.levels[source_lane] = _NEWS
    _take_distances(own, messages)
    for lane in range(_LANES):
        distance = own.distances[lane]
        if own.levels[lane] == _NEWS and min(distance / step, v.num_vertices - 1) < place + 1:
            v.send_to_neighbors((0.0, distance, 0.0, lane), weighted="add")
            own.levels[lane] = _UNCOUNTED


def _count_paths(v: kg.Vertex, messages: np.ndarray, source_lane: int) -> None:
    """Add the paths that have just come, and pass them on. Until the way back, `shares` holds those."""
    own = v.value
    _take_paths(own, messages)
    if source_lane >= 0:
        own.shares[source_lane] = ONE_PATH
        v.aggregate("start", v.superstep)
    for lane in range(_LANES):
        if own.shares[lane]:
            v.send_to_neighbors((0.0, own.distances[lane], own.shares[lane], lane), weighted="add")
            own.paths[lane] += own.shares[lane]
            own.shares[lane] = 0.0
            own.levels[lane] = 1 if lane == source_lane else v.superstep - v.aggregated("start") + 1


def _hand_back(v: kg.Vertex, messages: np.ndarray, depth: int) -> None:
    """Take the successors' shares, or else finish the lanes that are at this depth."""
    own = v.value
    _take_shares(own, messages)
    for lane in range(_LANES):
        if own.levels[lane] == depth and not len(messages):
            if depth > 1:  # a source gets no score
                paths = own.paths[lane]
                share = own.shares[lane]
                own.score += paths * share if paths < math.inf else math.inf
                v.send_to_in_neighbors((0.0, own.distances[lane], 1.0 / paths + share, lane), weighted="add")
            own.paths[lane] = 0.0
            own.shares[lane] = 0.0
            own.levels[lane] = _UNREACHED
        elif own.levels[lane] == _UNCOUNTED:  # it lies beyond an edge that is too light
            own.levels[lane] = _UNREACHED


@kg.kernel
def _next_place(own: Any, count: int, step: float) -> int:
    """Return the first priority of this pass at which a lane has something to do, or else the span."""
    due = _span(count)
    for lane in range(_LANES):
        depth = own.levels[lane]
        if depth == _NEWS:
            due = min(due, int(min(own.distances[lane] / step, count - 1)))
        elif depth == _UNCOUNTED:  # a source starts the counting, and any other vertex waits for its end
            due = min(due, count + 1 if own.distances[lane] > 0 else count)
        elif depth != _UNREACHED:
            due = min(due, _span(count) - depth)
    return due


def _leads(near: float, weight: float, far: float) -> bool:
    """Does an edge between vertices at these distances lie on a shortest path?"""
    return near < far and near + weight <= far * _TIE


@kg.kernel
def _take_distances(own: Any, messages: np.ndarray) -> None:
    for each in messages:
        if own.levels[each.lane] == _UNREACHED or each.distance + each.weight < own.distances[each.lane]:
            own.distances[each.lane] = each.distance + each.weight
            own.levels[each.lane] = _NEWS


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
