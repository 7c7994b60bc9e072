"""Leiden's two phases on one level: moving vertices between communities, and refining those into parts.

A superstep visits each awake vertex once. Within a partition they move one after another, in a random order,
and see each other's moves. Other partitions they see as they were, so two neighbours there could swap places,
or a crowd could overfill a community. To keep that rare, a superstep goes through each partition in a few
*windows*, and everything is brought up to date between them, as in the sub-rounds of Hamann, Strasser, Wagner
and Zeitz (Euro-Par 2018). Partitions and windows depend on the graph and the seed alone, and so does the
result.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import kvgraph as kg
from kvgraph.algorithms.priorities import priority
from kvgraph.algorithms.tally import EDGE_BYTES, Tally, add_up, new_tally

_WINDOWS = 4
#: Moving ends after a superstep that gains less quality than this, or after so many.
_TOLERANCE, _MOST_MOVES = 1e-3, 32
#: But it goes on after so few moves. They may all have been swaps, and then no level would follow to mend
#: them.
_LAST = 32
#: Refining is tried so often before it counts as impossible: two neighbours may have been in one window.
_MOST_TRIES = 8
#: If a larger share of the vertices has moved, it is cheaper to wake all than to find their neighbours.
_MANY = 0.25
#: A gain below this share of the prices that it was computed from may be due to their rounding.
_NOISE = 1e-6
_STATE = np.dtype([("label", np.int32), ("awake", np.bool_)])
#: What a vertex shows its neighbours: its label, the mass of all that have it, and a number that only those
#: share who may join it.
_SHOWN = np.dtype([("label", np.int32), ("mass", np.float32), ("fence", np.int32)])


class Level(NamedTuple):
    steps: kg.Dataflow
    #: It has each edge at both ends. Its loops are ignored.
    graph: kg.Graph
    masses: kg.VertexColumn


class Objective(NamedTuple):
    name: str
    #: The weight that the product of two masses in a community costs, and the weight of all edges' ends.
    price: float
    total: float
    salt: int


class _Movers(NamedTuple):
    """One partition during a window."""

    start: int
    shown: np.ndarray
    masses: np.ndarray
    #: The mass under the label that is each vertex's own index, and whether the vertex may still move.
    homes: np.ndarray
    free: np.ndarray
    #: A hash table of labels, plus one, and the mass that moves in this window have added to each.
    labels: np.ndarray
    changes: np.ndarray
    price: float
    refining: bool


def move(job: kg.Job, level: Level, labels: kg.VertexColumn, objective: Objective) -> kg.VertexColumn:
    """Return the labels once moving has stopped paying. A vertex sleeps until a neighbour moves elsewhere."""
    steps = level.steps

    def moving(state: kg.VertexColumn, superstep: int) -> tuple[kg.VertexColumn, bool]:
        before, awake = _field(steps, state, "label"), _field(steps, state, "awake")
        salt = priority(objective.salt, superstep)
        after, gain = _sweep(level, before, awake, None, objective._replace(salt=salt))
        moved = steps.map(bool, np.not_equal, before, after)
        moves = sum(steps.collect(np.count_nonzero, moved))
        more = (2 * gain > _TOLERANCE * objective.total or 0 < moves <= _LAST) and superstep + 1 < _MOST_MOVES
        woken = [_woken(level, after, moved)] if more and moves <= _MANY * level.graph.num_vertices else []
        return steps.map(_STATE, _state, after, *woken), more

    state = job.iterate(level.graph, moving, steps.map(_STATE, _state, labels), tuple(objective))
    return _field(steps, state, "label")


def refine(job: kg.Job, level: Level, communities: kg.VertexColumn, objective: Objective) -> kg.VertexColumn:
    """Return the labels of connected parts of the communities. Only a vertex that is alone joins a part."""
    steps, own = level.steps, level.steps.map(np.int32, np.asarray, level.steps.indexes)
    sizes = steps.gather(steps.group_by(communities, steps.column(np.int32, 1)), communities)
    awake = steps.map(bool, lambda size: size > 1, sizes)
    tries = _MOST_TRIES if steps.partitions > 1 and any(steps.collect(np.any, awake)) else 1

    def refining(parts: kg.VertexColumn, superstep: int) -> tuple[kg.VertexColumn, bool]:
        salt = priority(objective.salt, _MOST_MOVES + superstep)
        parts, gain = _sweep(level, parts, awake, communities, objective._replace(salt=salt))
        return parts, not gain and superstep + 1 < tries

    return job.iterate(level.graph, refining, own, tuple(objective))


def _field(steps: kg.Dataflow, state: kg.VertexColumn, name: str) -> kg.VertexColumn:
    return steps.map(_STATE[name], lambda own: own[name], state)


def _state(labels: np.ndarray, awake: Any = True) -> np.ndarray:
    state = np.empty(len(labels), _STATE)
    state["label"], state["awake"] = labels, awake
    return state


def _woken(level: Level, after: kg.VertexColumn, moved: kg.VertexColumn) -> kg.VertexColumn:
    """Return which vertices have a neighbour that has moved, and not to them."""
    steps = level.steps

    def tell(labels: np.ndarray, batches: Iterable[kg.Neighborhoods]) -> Iterator[Any]:
        for near in batches:
            others = near.targets[near.items != labels[near.local].repeat(np.diff(near.offsets))]
            yield others, np.ones(len(others), bool)

    def hear(labels: np.ndarray, received: Iterable[Any]) -> np.ndarray:
        awake = np.zeros(len(labels), bool)
        for local, _ in received:
            awake[local] = True
        return awake

    told = steps.shuffle(bool, tell, after, steps.neighborhoods(level.graph, after, moved), ascending=False)
    return steps.map(bool, hear, after, told)


def _sweep(
    level: Level,
    labels: kg.VertexColumn,
    awake: kg.VertexColumn,
    fences: kg.VertexColumn | None,
    objective: Objective,
) -> tuple[kg.VertexColumn, float]:
    """Visit each awake vertex, and return the new labels and the weight gained. With `fences`, it refines."""
    steps, gains = level.steps, dict[int, float]()
    windows = _WINDOWS if steps.partitions > 1 else 1

    def in_window(window: int, own: np.ndarray, awake: np.ndarray) -> np.ndarray:
        """Windows are ranges, so that a block of edges is read once. They start at a random place."""
        inside = np.zeros(len(own), bool)
        inside[len(own) * window // windows : len(own) * (window + 1) // windows] = True
        return np.roll(inside, priority(int(own[0]), objective.salt)) & awake

    def visit(own: Any, shown: Any, masses: Any, homes: Any, due: Any, batches: Iterable[Any]) -> np.ndarray:
        start, shown, slots = int(own[0]), shown.copy(), 4 << int(np.count_nonzero(due)).bit_length()
        if fences:
            shown["fence"] = np.maximum(shown["fence"], ~shown["fence"])
        changes = np.zeros(slots, np.int32), np.zeros(slots)
        movers = _Movers(start, shown, masses, homes, due.copy(), *changes, objective.price, bool(fences))
        for near in batches:
            gain = _visit(near, movers, new_tally(steps, near.offsets), objective.salt)
            gains[start] = gains.get(start, 0.0) + gain
        return shown["label"]

    for window in range(windows):
        due, fenced = steps.map(bool, partial(in_window, window), steps.indexes, awake), []
        if fences:
            sizes = steps.group_by(labels, steps.column(np.int32, 1))
            due = steps.map(bool, lambda due, size: due & (size == 1), due, sizes)
            # A part must stay connected, so no other partition may join a vertex that may be leaving.
            fenced = [steps.map(np.int32, lambda due, fence: np.where(due, ~fence, fence), due, fences)]
        homes = steps.group_by(labels, level.masses)
        shown = steps.map(_SHOWN, _shown, labels, steps.gather(homes, labels), *fenced)
        inputs = steps.indexes, shown, level.masses, homes, due
        labels = steps.map(np.int32, visit, *inputs, steps.neighborhoods(level.graph, shown, due, EDGE_BYTES))
    return labels, math.fsum(steps.collect(lambda own: gains.get(int(own[0]), 0.0), steps.indexes))


def _shown(labels: np.ndarray, masses: np.ndarray, fences: Any = 0) -> np.ndarray:
    shown = np.empty(len(labels), _SHOWN)
    shown["label"], shown["mass"], shown["fence"] = labels, masses, fences
    return shown


def _slot(movers: _Movers, label: int) -> int:
    """Return where a label's change is, or would be: an empty slot has none."""
    labels, mask = movers.labels, len(movers.labels) - 1
    slot = label * 0x9E3779B1 >> 12 & mask
    while labels[np.uint64(slot)] != label + 1 and labels[np.uint64(slot)]:
        slot = slot + 1 & mask
    return slot


def _shift(movers: _Movers, label: int, mass: float) -> None:
    slot = _slot(movers, label)
    movers.labels[slot] = label + 1
    movers.changes[slot] += mass


@kg.kernel
def _visit(near: kg.Neighborhoods, partition: _Movers, room: Tally, salt: int) -> float:
    """Move each of some vertices to the label that gains most. Return the sum of the gains."""
    (local, offsets, keys, weights, theirs), movers, tally = kg.borrowed((near, partition, room))
    start, shown, masses, homes, free, _, changes, unit_price, refining = movers
    order, tickets, gained = np.arange(len(local)), 0, 0.0
    for done in range(len(local)):
        pick = done + (priority(start + local[done], salt) * (len(local) - done) >> 31)
        item, order[pick] = order[pick], order[done]
        vertex, first, stop = local[item], offsets[item], offsets[item + 1]
        if not free[vertex]:
            continue
        me, mass = shown[vertex], masses[vertex]
        for edge in range(np.uint64(first), np.uint64(stop)):  # each target gives way to its label
            neighbor = keys[edge] - start
            if np.uint64(neighbor) < np.uint64(len(shown)):
                theirs[edge] = shown[np.uint64(neighbor)]
            keys[edge] = theirs[edge].label if (theirs[edge].fence == me.fence) & (neighbor != vertex) else -1
        count = add_up(tally, keys[first:stop], weights[first:stop], tickets)
        tickets += count
        price, staying = unit_price * mass, 0.0
        for key in range(count):
            staying += tally.sums[key] * (keys[np.uint64(first + tally.positions[key])] == me.label)
        staying -= price * (me.mass + changes[_slot(movers, me.label)] - mass)
        best, label, its_mass = staying + _NOISE * price * me.mass, me.label, me.mass
        if best < 0 and homes[vertex] == 0:
            best, label, its_mass = 0.0, start + vertex, np.float32(0)
        for key in range(count):
            place = np.uint64(first + tally.positions[key])
            gain = tally.sums[key] - price * theirs[place].mass
            # A label that only this window's moves have made worth joining can wait for the next superstep.
            if (gain > best) & (keys[place] >= 0) & (keys[place] != me.label):
                gain -= price * changes[_slot(movers, keys[place])]
                if gain > best:
                    best, label, its_mass = gain, keys[place], theirs[place].mass
        if label != me.label:
            _shift(movers, me.label, -mass)
            _shift(movers, label, mass)
            me.label, me.mass = label, its_mass
            gained += best - staying
            if refining and 0 <= label - start < len(free):
                free[label - start] = False
    return gained
