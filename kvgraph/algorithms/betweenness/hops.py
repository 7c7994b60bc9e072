"""Brandes' passes where every edge is one hop. A message has a number for each lane, and they add up.

A pass has a priority for the way out, and then one for each level on the way back.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import kvgraph as kg
from kvgraph.algorithms.sources import START

_LANES = 8
#: Paths are counted in this unit, which leaves a float room for 1e590 of them.
ONE_PATH = 2.0**-960
#: A level is 1 at the source, and 0 where the lane has not come or is done with.
_VALUE = [("paths", "float64", _LANES), ("shares", "float64", _LANES), ("levels", "int32", _LANES)]


@kg.program(
    value=[*_VALUE, ("score", "float64")], message=("float64", _LANES), combiner="sum", aggregators=START
)
def by_hops(v: kg.Vertex, messages: np.ndarray) -> None:
    own, rank, span = v.value, v.attribute("rank"), v.num_vertices + 1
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
    elif rank // _LANES == turn:
        own.paths[rank % _LANES], own.levels[rank % _LANES] = ONE_PATH, 1
        v.aggregate("start", v.superstep)
        v.send_to_neighbors(own.paths)
    if _deepest(own):
        v.sleep_until((turn + 1) * span - _deepest(own))
    elif rank // _LANES > turn:
        v.sleep_until(rank // _LANES * span)
    v.vote_to_halt()


@kg.kernel
def _arrive(own: Any, paths: np.ndarray, level: int) -> bool:
    """Take the paths of the lanes that are new here, and return whether there are any."""
    is_new = False
    for lane in range(_LANES):
        if paths[lane] and not own.levels[lane]:
            own.paths[lane], own.levels[lane], is_new = paths[lane], level, True
            own.score += math.inf if paths[lane] == math.inf else 0.0
    return is_new


@kg.kernel
def _collect(own: Any, shares: np.ndarray, level: int) -> float:
    """Take the successors' shares in the lanes that are at a level, and return what they add to the score."""
    total = 0.0
    for lane in range(_LANES):
        if own.levels[lane] == level:
            dependency = own.paths[lane] * shares[lane]
            own.paths[lane] /= 1.0 + dependency
            total += dependency
    return total


@kg.kernel
def _finish(own: Any, level: int) -> None:
    """Clear the lanes that are at a level, and make `shares` hold theirs alone."""
    for lane in range(_LANES):
        own.shares[lane] = 0.0
        if own.levels[lane] == level:
            own.shares[lane], own.paths[lane], own.levels[lane] = 1.0 / own.paths[lane], 0.0, 0


@kg.kernel
def _deepest(own: Any) -> int:
    deepest = 0
    for lane in range(_LANES):
        deepest = max(deepest, own.levels[lane])
    return deepest
