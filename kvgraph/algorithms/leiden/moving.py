"""Moving the vertices of a pass between communities. A superstep visits each awake vertex once."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import kvgraph as kg
from kvgraph.algorithms.contraction import tally_for_edges
from kvgraph.algorithms.leiden.passes import (
    NO_LABEL,
    NOISE,
    TOLERANCE,
    Goal,
    PassGraph,
    Window,
    in_window,
    shuffled,
)
from kvgraph.algorithms.metrics import total_of
from kvgraph.algorithms.priorities import priority

#: In a large pass, the gain in quality that is worth a visit to every vertex.
_LOOSE_TOLERANCE = 2e-2
#: While the communities' masses take less than this from the quality, a large pass sums them only once in a
#: superstep. Beyond it, communities would be overfilled.
_SLIGHT_PRICE = 1e-2
#: However little a superstep gains, moving goes on if it had at most this many moves. They may all have been
#: swaps, and then no pass would follow to mend them.
_FEW_MOVES = 32
#: In any case, moving ends after this many supersteps.
_MAX_SUPERSTEPS = 32
#: If a larger share of the vertices has moved, it is cheaper to wake all than to find their neighbours.
_MANY = 0.25
#: About how many vertices `share_of_movers` visits, unless the graph has fewer.
_SAMPLE = 1 << 16
_STATE = np.dtype([("label", np.int32), ("awake", np.bool_)])
#: What a vertex shows its neighbours: its label, and the mass of all that have that label. Fetching it for
#: each edge takes time in proportion to its size.
_SHOWN = np.dtype([("label", np.int32), ("mass", np.float32)])
#: Columns hold that record as one number, which NumPy copies many times as fast.
_PACKED = np.int64


class _Movers(NamedTuple):
    """One partition during a window."""

    start: int
    shown: np.ndarray
    masses: np.ndarray
    #: The mass under the label that is each vertex's own index.
    homes: np.ndarray
    #: By label, the mass that the moves in this window have added.
    changes: kg.Tally
    price: float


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
        after, gain = _sweep(current, before, awake, goal._replace(salt=salt))
        moved = steps.map(bool, np.not_equal, before, after)
        moves = sum(steps.collect(np.count_nonzero, moved))
        pays = 2 * gain > _tolerance(current, awake) * goal.total or 0 < moves <= _FEW_MOVES
        goes_on = pays and superstep + 1 < _MAX_SUPERSTEPS
        if goes_on and moves <= _MANY * current.graph.num_vertices:
            return steps.map(_STATE, _state, after, _woken(current, after, moved)), goes_on
        return steps.map(_STATE, _state, after), goes_on

    state = job.iterate(current.graph, moving, steps.map(_STATE, _state, labels), tuple(goal))
    return _field(steps, state, "label")


def share_of_movers(current: PassGraph, labels: kg.VertexColumn, goal: Goal) -> float:
    """Return the share of a sample of the vertices that a superstep would move."""
    steps = current.steps
    stride = max(current.graph.num_vertices // _SAMPLE, 1)
    sample = steps.map(bool, lambda own: priority(own, goal.salt) % stride == 0, steps.indexes)
    after, _ = _sweep(current, labels, sample, goal)
    moves = sum(steps.collect(lambda old, new: np.count_nonzero(old != new), labels, after))
    return moves / max(sum(steps.collect(np.count_nonzero, sample)), 1)


def _tolerance(current: PassGraph, awake: kg.VertexColumn) -> float:
    """Return the gain in quality that makes a visit to the awake vertices worth its time."""
    if current.steps.partitions == 1:  # every move truly gains, so they come to an end, and they cost little
        return 0.0
    if not current.is_large:
        return TOLERANCE
    share = sum(current.steps.collect(np.count_nonzero, awake)) / current.graph.num_vertices
    return max(_LOOSE_TOLERANCE * share, TOLERANCE)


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
    current: PassGraph, labels: kg.VertexColumn, awake: kg.VertexColumn, goal: Goal
) -> tuple[kg.VertexColumn, float]:
    """Visit each awake vertex, and return the new labels and the weight gained."""
    steps = current.steps
    gains: dict[int, float] = {}  # by the first index of each partition

    def due_in(window: Window, own: np.ndarray, awake: np.ndarray) -> np.ndarray:
        return in_window(window, int(own[0]), awake)

    def visit(own: Any, packed: Any, masses: Any, homes: Any, due: Any, batches: Iterable[Any]) -> np.ndarray:
        start = int(own[0])
        packed = packed.copy()
        changes = kg.new_tally(2 * int(np.count_nonzero(due)))  # a move changes two labels
        movers = _Movers(start, packed.view(_SHOWN), masses, homes, changes, goal.price)
        for near in batches:
            tally = tally_for_edges(steps, near.offsets)
            room = steps.allocate(len(tally.keys), np.float32, "a vertex's edges")
            gain = _visit(near._replace(items=near.items.view(_SHOWN)), movers, tally, room, goal.salt)
            gains[start] = gains.get(start, 0.0) + gain
        return packed

    homes, shown = _weighed(current, labels)
    masses_can_wait = current.is_large and _price_of(steps, homes, goal) < _SLIGHT_PRICE
    for number in range(current.windows):
        if number and not masses_can_wait:
            homes, shown = _weighed(current, steps.map(np.int32, _labels_in, shown))
        window = Window(number, current.windows, goal.salt)
        due = steps.map(bool, partial(due_in, window), steps.indexes, awake)
        neighborhoods = current.neighborhoods(shown, due)
        shown = steps.map(_PACKED, visit, steps.indexes, shown, current.masses, homes, due, neighborhoods)
    gain = math.fsum(steps.collect(lambda own: gains.get(int(own[0]), 0.0), steps.indexes))
    return steps.map(np.int32, _labels_in, shown), gain


def _price_of(steps: kg.Dataflow, homes: kg.VertexColumn, goal: Goal) -> float:
    """Return what the communities' masses take from the quality."""
    return goal.price * total_of(steps, homes, np.square) / goal.total


def _weighed(current: PassGraph, labels: kg.VertexColumn) -> tuple[kg.VertexColumn, kg.VertexColumn]:
    """Return the mass under each label, and what each vertex shows."""
    steps = current.steps
    homes = steps.group_by(labels, current.masses)
    return homes, steps.map(_PACKED, _packed, labels, steps.gather(homes, labels))


def _packed(labels: np.ndarray, masses: np.ndarray) -> np.ndarray:
    shown = np.empty(len(labels), _SHOWN)
    shown["label"] = labels
    shown["mass"] = masses
    return shown.view(_PACKED)


def _labels_in(packed: np.ndarray) -> np.ndarray:
    return packed.view(_SHOWN)["label"]


@kg.kernel
def _visit(
    batch: kg.Neighborhoods, partition: _Movers, tally: kg.Tally, room: np.ndarray, salt: int
) -> float:
    """Move each of some vertices to the label that gains most. Return the sum of the gains.

    `room` has a float for each place of the tally.
    """
    near, movers, weights, label_masses = kg.borrowed((batch, partition, tally, room))
    gained = 0.0
    for item in shuffled(near.local, movers.start, salt):
        vertex = near.local[item]
        _weigh_labels(near, item, movers, weights, label_masses)
        staying = _worth_of_staying(movers, vertex, weights)
        best = _best_choice(movers, vertex, staying, weights, label_masses)
        if best.label != movers.shown[vertex].label:
            _join(movers, vertex, best)
            gained += best.worth - staying
    return gained


def _weigh_labels(
    near: kg.Neighborhoods, item: int, movers: _Movers, weights: kg.Tally, label_masses: np.ndarray
) -> None:
    """Sum a vertex's edges in `weights` by their targets' labels, and note each label's mass by its place."""
    vertex = near.local[item]
    edges = range(np.uint64(near.offsets[item]), np.uint64(near.offsets[item + 1]))
    kg.clear_tally(weights, near.offsets[item + 1] - near.offsets[item])
    for edge in edges:
        neighbor = near.targets[edge] - movers.start
        if np.uint64(neighbor) < np.uint64(len(movers.shown)):  # it is in this partition, and may have moved
            near.items[edge] = movers.shown[np.uint64(neighbor)]
        theirs = near.items[edge]
        place = kg.tally_add(weights, theirs.label if neighbor != vertex else NO_LABEL, near.weights[edge])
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
    best = _Choice(np.int64(own.label), own.mass, staying + NOISE * price * own.mass)
    if best.worth < 0 and movers.homes[vertex] == 0:
        best = _Choice(movers.start + vertex, np.float32(0), 0.0)
    for place in range(kg.tally_size(weights)):
        label = weights.keys[place]
        worth = weights.sums[place] - price * label_masses[place]
        # A label that only this window's moves have made worth joining can wait for the next superstep.
        if (worth > best.worth) & (label != NO_LABEL) & (label != own.label):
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
