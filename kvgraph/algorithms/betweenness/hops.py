"""Brandes' passes where every edge is one hop. A message has a number for each lane, and they add up.

A pass has a priority for the way out, and then one for each level on the way back.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import kvgraph as kg
from kvgraph.algorithms.sources import START

#: Paths are counted in this unit, which leaves a float room for 1e590 of them.
ONE_PATH = 2.0**-960
#: A graph with so many edges a vertex is shallow, so its lanes travel together, and more of them pay. On one
#: with so few vertices, still more save supersteps.
_DENSE, _SMALL = 8, 1 << 15
_LANES, _DENSE_LANES, _SMALL_LANES = 8, 16, 128


def by_hops(graph: kg.Graph, sources: int) -> kg.Program:
    """Return the program. A level is 1 at the source, and 0 where a lane has not come or is done with."""
    count, lanes = graph.num_vertices, _LANES
    if sources > _LANES and graph.num_edges * (2 - graph.directed) >= _DENSE * count:
        lanes = _SMALL_LANES if count <= _SMALL else _DENSE_LANES
    value = [("paths", "float64", lanes), ("shares", "float64", lanes), ("levels", "int32", lanes)]
    declare = kg.program(
        value=[*value, ("score", "float64")], message=("float64", lanes), combiner="sum", aggregators=START
    )
    return declare(_count_paths)


def _count_paths(v: kg.Vertex, messages: np.ndarray) -> None:
    own, span = v.value, v.num_vertices + 1
    own_turn, lane = divmod(v.attribute("rank"), len(own.paths))
    turn, place = divmod(int(v.priority), span)
    if len(messages) and place:
        own.score += _collect(own, messages[0], span - place - 1)
    elif len(messages):
        # Its neighbours have heard of the lanes that came earlier, and ignore them.
        if _arrive(own, messages[0], v.superstep - v.aggregated("start") + 1):
            v.send_to_neighbors(own.paths)
    elif place:
        _finish(own, span - place)
        if span - place > 2:  # a source gets no score
            v.send_to_in_neighbors(own.shares)
    elif own_turn == turn:
        own.paths[lane], own.levels[lane] = ONE_PATH, 1
        v.aggregate("start", v.superstep)
        v.send_to_neighbors(own.paths)
    deepest = _deepest(own)
    if deepest:
        v.sleep_until((turn + 1) * span - deepest)
    elif own_turn > turn:
        v.sleep_until(own_turn * span)
    v.vote_to_halt()


@kg.kernel
def _arrive(own: Any, paths: np.ndarray, level: int) -> bool:
    """Take the paths of the lanes that are new here, and return whether there are any."""
    is_new = False
    for lane in range(len(own.paths)):
        if paths[lane] and not own.levels[lane]:
            own.paths[lane], own.levels[lane], is_new = paths[lane], level, True
            own.score += math.inf if paths[lane] == math.inf else 0.0
    return is_new


@kg.kernel
def _collect(own: Any, shares: np.ndarray, level: int) -> float:
    """Take the successors' shares in the lanes that are at a level, and return what they add to the score."""
    total = 0.0
    for lane in range(len(own.paths)):
        if own.levels[lane] == level:
            dependency = own.paths[lane] * shares[lane]
            own.paths[lane] /= 1.0 + dependency
            total += dependency
    return total


@kg.kernel
def _finish(own: Any, level: int) -> None:
    """Clear the lanes that are at a level, and make `shares` hold theirs alone."""
    for lane in range(len(own.paths)):
        own.shares[lane] = 0.0
        if own.levels[lane] == level:
            own.shares[lane], own.paths[lane], own.levels[lane] = 1.0 / own.paths[lane], 0.0, 0


@kg.kernel
def _deepest(own: Any) -> int:
    deepest = 0
    for lane in range(len(own.paths)):
        deepest = max(deepest, own.levels[lane])
    return deepest
