"""Leiden's two phases in one pass: moving vertices between communities, and refining those into parts.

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
from kvgraph.algorithms.contraction import EDGE_BYTES, tally_for_edges
from kvgraph.algorithms.priorities import below, priority

#: The windows of a superstep, in a graph of several partitions.
_WINDOWS = 4
#: Moving ends after a superstep that gains less quality than this.
_TOLERANCE = 1e-3
#: But it goes on after a superstep with at most this many moves. They may all have been swaps, and then no
#: pass would follow to mend them.
_FEW_MOVES = 32
#: In any case, moving ends after this many supersteps.
_MAX_SUPERSTEPS = 32
#: The supersteps of refining before it counts as impossible: two neighbours may have been in one window.
_MOST_TRIES = 8
#: If a larger share of the vertices has moved, it is cheaper to wake all than to find their neighbours.
_MANY = 0.25
#: A gain below this share of the prices that it was computed from may be due to their rounding.
_NOISE = 1e-6
#: In place of the label of a neighbour that a vertex may not join.
_NO_LABEL = -1
_STATE = np.dtype([("label", np.int32), ("awake", np.bool_)])
#: What a vertex shows its neighbours: its label, the mass of all that have that label, and its *fence*. A
#: vertex may join a neighbour only if their fences are equal.
_SHOWN = np.dtype([("label", np.int32), ("mass", np.float32), ("fence", np.int32)])


class PassGraph(NamedTuple):
    """What one pass works on: the graph itself, or the coarser graph of the last pass's parts."""

    steps: kg.Dataflow
    #: It has each edge at both ends. Its loops are ignored.
    graph: kg.Graph
    masses: kg.VertexColumn


class Goal(NamedTuple):
    """The objective, and the salt of the random order in which it is pursued."""

    name: str
    #: The weight that the product of two masses in a community costs.
    price: float
    #: The weight of all edges' ends.
    total: float
    salt: int


class _Movers(NamedTuple):
    """One partition during a window."""

    start: int
    shown: np.ndarray
    masses: np.ndarray
    #: The mass under the label that is each vertex's own index.
    homes: np.ndarray
    #: Whether each vertex may still move.
    free: np.ndarray
    #: By label, the mass that the moves in this window have added.
    changes: kg.Tally
    price: float
    refining: bool


class _Choice(NamedTuple):
    """A label that a vertex could have."""

    label: Any
    #: The mass that the label was shown with.
    mass: Any
    #: The weight of the vertex's edges to the label's others, less the price of being with them.
    worth: float


def move(job: kg.Job, current: PassGraph, labels: kg.VertexColumn, goal: Goal) -> kg.VertexColumn:
    """Return the labels once moving has stopped paying. A vertex sleeps until a neighbour moves elsewhere."""
    steps = current.steps

    def moving(state: kg.VertexColumn, superstep: int) -> tuple[kg.VertexColumn, bool]:
        before = _field(steps, state, "label")
        awake = _field(steps, state, "awake")
        salt = priority(goal.salt, superstep)
        after, gain = _sweep(current, before, awake, None, goal._replace(salt=salt))
        moved = steps.map(bool, np.not_equal, before, after)
        moves = sum(steps.collect(np.count_nonzero, moved))
        pays = 2 * gain > _TOLERANCE * goal.total or 0 < moves <= _FEW_MOVES
        goes_on = pays and superstep + 1 < _MAX_SUPERSTEPS
        if goes_on and moves <= _MANY * current.graph.num_vertices:
            return steps.map(_STATE, _state, after, _woken(current, after, moved)), goes_on
        return steps.map(_STATE, _state, after), goes_on

    state = job.iterate(current.graph, moving, steps.map(_STATE, _state, labels), tuple(goal))
    return _field(steps, state, "label")


def refine(job: kg.Job, current: PassGraph, communities: kg.VertexColumn, goal: Goal) -> kg.VertexColumn:
    """Return the labels of connected parts of the communities. Only a vertex that is alone joins a part."""
    steps = current.steps
    own = steps.map(np.int32, np.asarray, steps.indexes)
    sizes = steps.gather(steps.group_by(communities, steps.column(np.int32, 1)), communities)
    awake = steps.map(bool, lambda size: size > 1, sizes)
    tries = _MOST_TRIES if steps.partitions > 1 and any(steps.collect(np.any, awake)) else 1

    def refining(parts: kg.VertexColumn, superstep: int) -> tuple[kg.VertexColumn, bool]:
        salt = priority(goal.salt, _MAX_SUPERSTEPS + superstep)
        parts, gain = _sweep(current, parts, awake, communities, goal._replace(salt=salt))
        return parts, not gain and superstep + 1 < tries

    return job.iterate(current.graph, refining, own, tuple(goal))


def _field(steps: kg.Dataflow, state: kg.VertexColumn, name: str) -> kg.VertexColumn:
    return steps.map(_STATE[name], lambda own: own[name], state)


def _state(labels: np.ndarray, awake: Any = True) -> np.ndarray:
    state = np.empty(len(labels), _STATE)
    state["label"] = labels
    state["awake"] = awake
    return state


def _woken(current: PassGraph, after: kg.VertexColumn, moved: kg.VertexColumn) -> kg.VertexColumn:
    """Return which vertices have a neighbour that has moved, and not to them."""
    steps = current.steps

    def tell(labels: np.ndarray, batches: Iterable[kg.Neighborhoods]) -> Iterator[Any]:
        for near in batches:
            at_sources = labels[near.local].repeat(np.diff(near.offsets))
            others = near.targets[near.items != at_sources]
            yield others, np.ones(len(others), bool)

    def hear(labels: np.ndarray, received: Iterable[Any]) -> np.ndarray:
        awake = np.zeros(len(labels), bool)
        for local, _ in received:
            awake[local] = True
        return awake

    told = steps.shuffle(bool, tell, after, steps.neighborhoods(current.graph, after, moved), ascending=False)
    return steps.map(bool, hear, after, told)


def _sweep(
    current: PassGraph,
    labels: kg.VertexColumn,
    awake: kg.VertexColumn,
    fences: kg.VertexColumn | None,
    goal: Goal,
) -> tuple[kg.VertexColumn, float]:
    """Visit each awake vertex, and return the new labels and the weight gained. With `fences`, it refines."""
    steps = current.steps
    windows = _WINDOWS if steps.partitions > 1 else 1
    gains: dict[int, float] = {}  # by the first index of each partition

    def in_window(window: int, own: np.ndarray, awake: np.ndarray) -> np.ndarray:
        """Windows are ranges, so that a block of edges is read once. They start at a random place."""
        inside = np.zeros(len(own), bool)
        inside[len(own) * window // windows : len(own) * (window + 1) // windows] = True
        return np.roll(inside, priority(int(own[0]), goal.salt)) & awake

    def visit(own: Any, shown: Any, masses: Any, homes: Any, due: Any, batches: Iterable[Any]) -> np.ndarray:
        start = int(own[0])
        shown = shown.copy()
        if fences:  # within a partition moves are seen at once, so the inverted fences are put back
            shown["fence"] = np.maximum(shown["fence"], ~shown["fence"])
        changes = kg.new_tally(2 * int(np.count_nonzero(due)))  # a move changes two labels
        movers = _Movers(start, shown, masses, homes, due.copy(), changes, goal.price, bool(fences))
        for near in batches:
            tally = tally_for_edges(steps, near.offsets)
            room = steps.allocate(len(tally.keys), np.float32, "a vertex's edges")
            gain = _visit(near, movers, tally, room, goal.salt)
            gains[start] = gains.get(start, 0.0) + gain
        return shown["label"]

    for window in range(windows):
        due = steps.map(bool, partial(in_window, window), steps.indexes, awake)
        fenced = []
        if fences:
            sizes = steps.group_by(labels, steps.column(np.int32, 1))
            due = steps.map(bool, lambda due, size: due & (size == 1), due, sizes)
            # A part must stay connected, so no other partition may join a vertex that may be leaving.
            fenced = [steps.map(np.int32, lambda due, fence: np.where(due, ~fence, fence), due, fences)]
        homes = steps.group_by(labels, current.masses)
        shown = steps.map(_SHOWN, _shown, labels, steps.gather(homes, labels), *fenced)
        neighborhoods = steps.neighborhoods(current.graph, shown, due, EDGE_BYTES)
        labels = steps.map(np.int32, visit, steps.indexes, shown, current.masses, homes, due, neighborhoods)
    return labels, math.fsum(steps.collect(lambda own: gains.get(int(own[0]), 0.0), steps.indexes))


def _shown(labels: np.ndarray, masses: np.ndarray, fences: Any = 0) -> np.ndarray:
    shown = np.empty(len(labels), _SHOWN)
    shown["label"] = labels
    shown["mass"] = masses
    shown["fence"] = fences
    return shown


@kg.kernel
def _visit(
    batch: kg.Neighborhoods, partition: _Movers, tally: kg.Tally, room: np.ndarray, salt: int
) -> float:
    """Move each of some vertices to the label that gains most. Return the sum of the gains.

    `room` has a float for each place of the tally.
    """
    near, movers, weights, label_masses = kg.borrowed((batch, partition, tally, room))
    gained = 0.0
    for item in _shuffled(near.local, movers.start, salt):
        vertex = near.local[item]
        if not movers.free[vertex]:
            continue
        _weigh_labels(near, item, movers, weights, label_masses)
        staying = _worth_of_staying(movers, vertex, weights)
        best = _best_choice(movers, vertex, staying, weights, label_masses)
        if best.label != movers.shown[vertex].label:
            _join(movers, vertex, best)
            gained += best.worth - staying
    return gained


def _shuffled(local: np.ndarray, start: int, salt: int) -> np.ndarray:
    """Return the positions in `local` in a random order, by the shuffle of Fisher and Yates."""
    order = np.arange(len(local))
    for done in range(len(local)):
        pick = done + below(priority(start + local[done], salt), len(local) - done)
        order[done], order[pick] = order[pick], order[done]
    return order


def _weigh_labels(
    near: kg.Neighborhoods, item: int, movers: _Movers, weights: kg.Tally, label_masses: np.ndarray
) -> None:
    """Sum a vertex's edges in `weights` by their targets' labels, and note each label's mass by its place."""
    vertex = near.local[item]
    fence = movers.shown[vertex].fence
    edges = range(np.uint64(near.offsets[item]), np.uint64(near.offsets[item + 1]))
    kg.clear_tally(weights, near.offsets[item + 1] - near.offsets[item])
    for edge in edges:
        neighbor = near.targets[edge] - movers.start
        if np.uint64(neighbor) < np.uint64(len(movers.shown)):  # it is in this partition, and may have moved
            near.items[edge] = movers.shown[np.uint64(neighbor)]
        theirs = near.items[edge]
        may_join = (theirs.fence == fence) & (neighbor != vertex)
        place = kg.tally_add(weights, theirs.label if may_join else _NO_LABEL, near.weights[edge])
        label_masses[np.uint64(place)] = theirs.mass


def _worth_of_staying(movers: _Movers, vertex: int, weights: kg.Tally) -> float:
    own = movers.shown[vertex]
    mass = movers.masses[vertex]
    others_mass = own.mass + kg.tally_sum(movers.changes, own.label) - mass
    return kg.tally_sum(weights, own.label) - movers.price * mass * others_mass


def _best_choice(
    movers: _Movers, vertex: int, staying: float, weights: kg.Tally, label_masses: np.ndarray
) -> _Choice:
    """Return the best of staying, being alone, and joining a neighbour's label."""
    own = movers.shown[vertex]
    price = movers.price * movers.masses[vertex]
    best = _Choice(np.int64(own.label), own.mass, staying + _NOISE * price * own.mass)
    if best.worth < 0 and movers.homes[vertex] == 0:
        best = _Choice(movers.start + vertex, np.float32(0), 0.0)
    for place in range(kg.tally_size(weights)):
        label = weights.keys[place]
        worth = weights.sums[place] - price * label_masses[place]
        # A label that only this window's moves have made worth joining can wait for the next superstep.
        if (worth > best.worth) & (label != _NO_LABEL) & (label != own.label):
            worth -= price * kg.tally_sum(movers.changes, label)
            if worth > best.worth:
                best = _Choice(label, label_masses[place], worth)
    return best


def _join(movers: _Movers, vertex: int, choice: _Choice) -> None:
    own = movers.shown[vertex]
    kg.tally_add(movers.changes, own.label, -movers.masses[vertex])
    kg.tally_add(movers.changes, choice.label, movers.masses[vertex])
    own.label = choice.label
    own.mass = choice.mass
    joined = choice.label - movers.start
    if movers.refining and 0 <= joined < len(movers.free):  # it is no longer alone
        movers.free[joined] = False
