"""Brandes' algorithm by hops, with many sources a pass. A message has a number for each lane, which add up.

A pass has a priority for the way out, and then one for each depth on the way back.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import kvgraph as kg
from kvgraph.algorithms.inputs import stored_edges
from kvgraph.algorithms.sources import START

#: Paths are counted in this unit, which leaves a float room for 1e590 of them.
ONE_PATH = 2.0**-960
#: The sources of a pass.
_LANES = 8
#: A graph with at least this many edges a vertex is shallow, so its lanes travel together.
_DENSE = 8
#: More lanes pay on such a graph.
_DENSE_LANES = 16
#: A shallow graph is small if it has at most this many vertices.
_SMALL = 1 << 15
#: On a small one, still more lanes save supersteps.
_SMALL_LANES = 128


def by_hops(graph: kg.Graph, sources: int) -> kg.Program:
    """Return the program.

    A value's "levels" are its depth in each lane: 1 at the source, and 0 where the lane has not come or is
    done with.
    """
    lanes = _LANES
    if sources > _LANES and stored_edges(graph) >= _DENSE * graph.num_vertices:
        lanes = _SMALL_LANES if graph.num_vertices <= _SMALL else _DENSE_LANES
    value = [
        ("paths", "float64", lanes),
        ("shares", "float64", lanes),
        ("levels", "int32", lanes),
        ("score", "float64"),
    ]
    declare = kg.program(value=value, message=("float64", lanes), combiner="sum", aggregators=START)
    return declare(_count_paths)


def _count_paths(v: kg.Vertex, messages: np.ndarray) -> None:
    own = v.value
    span = v.num_vertices + 1  # the priorities of a pass
    own_turn, lane = divmod(v.attribute("rank"), len(own.paths))
    turn, place = divmod(int(v.priority), span)
    is_way_back = place > 0
    depth = span - place  # on the way back, that of the vertices which hand on their shares now
    if len(messages) and is_way_back:
        own.score += _collect(own, messages[0], depth - 1)
    elif len(messages):
        # Its neighbours have heard of the lanes that came earlier, and ignore them.
        if _arrive(own, messages[0], v.superstep - v.aggregated("start") + 1):
            v.send_to_neighbors(own.paths)
    elif is_way_back:
        _finish(own, depth)
        if depth > 2:  # a source gets no score
            v.send_to_in_neighbors(own.shares)
    elif own_turn == turn:
        own.paths[lane] = ONE_PATH
        own.levels[lane] = 1
        v.aggregate("start", v.superstep)
        v.send_to_neighbors(own.paths)
    deepest = _deepest(own)
    if deepest:
        v.sleep_until((turn + 1) * span - deepest)
    elif own_turn > turn:
        v.sleep_until(own_turn * span)
    v.vote_to_halt()


@kg.kernel
def _arrive(own: Any, paths: np.ndarray, depth: int) -> bool:
    """Take the paths of the lanes that are new here, and return whether there are any."""
    is_new = False
    for lane in range(len(own.paths)):
        if paths[lane] and not own.levels[lane]:
            own.paths[lane] = paths[lane]
            own.levels[lane] = depth
            is_new = True
            if paths[lane] == math.inf:
                own.score += math.inf
    return is_new


@kg.kernel
def _collect(own: Any, shares: np.ndarray, depth: int) -> float:
    """Take the successors' shares in the lanes that are at a depth, and return what they add to the score."""
    total = 0.0
    for lane in range(len(own.paths)):
        if own.levels[lane] == depth:
            dependency = own.paths[lane] * shares[lane]
            own.paths[lane] /= 1.0 + dependency
            total += dependency
    return total


@kg.kernel
def _finish(own: Any, depth: int) -> None:
    """Clear the lanes that are at a depth, and make `shares` hold theirs alone."""
    for lane in range(len(own.paths)):
        own.shares[lane] = 0.0
        if own.levels[lane] == depth:
            own.shares[lane] = 1.0 / own.paths[lane]
            own.paths[lane] = 0.0
            own.levels[lane] = 0


@kg.kernel
def _deepest(own: Any) -> int:
    deepest = 0
    for lane in range(len(own.paths)):
        deepest = max(deepest, own.levels[lane])
    return deepest
