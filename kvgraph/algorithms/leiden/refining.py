"""Refining a pass's communities into connected parts.

Every vertex starts alone, and is visited once. If it is still alone then, it may join the part of a neighbour
in its community. A part is labelled with the index of its *root*, the vertex that it grew from.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import kvgraph as kg
from kvgraph.algorithms.contraction import tally_for_edges
from kvgraph.algorithms.leiden.passes import NO_LABEL, NOISE, Goal, PassGraph, Window, in_window, shuffled
from kvgraph.algorithms.priorities import priority

#: The supersteps of refining before it counts as impossible: two neighbours may have been in one window.
_MOST_TRIES = 8
#: In a large pass, a part's price counts in its favour with this factor, which is enough to break a tie.
_TIE_BREAK = 1e-3
#: A vertex is alone; or alone and in this window, so that it may be leaving; or in a part with others.
_ALONE, _DUE, _SETTLED = range(3)
#: What a vertex shows its neighbours. A root has its part's mass, and another member the mass when it joined.
_SHOWN = np.dtype([("label", np.int32), ("mass", np.float32), ("community", np.int32), ("state", np.int32)])


class _Joiners(NamedTuple):
    """One partition during a window."""

    start: int
    shown: np.ndarray
    price: float
    #: Whether a vertex prefers the part that it has most weight to, and then the largest, to the one that
    #: gains most. That makes far fewer parts, since the gain is greatest with a neighbour that is alone.
    prefers_large: bool


def refine(job: kg.Job, current: PassGraph, communities: kg.VertexColumn, goal: Goal) -> kg.VertexColumn:
    """Return the labels of connected parts of the communities."""
    steps = current.steps
    own = steps.map(np.int32, np.asarray, steps.indexes)

    def has_company() -> bool:
        sizes = steps.group_by(communities, steps.column(np.int32, 1))
        return any(steps.collect(lambda size: size.max() > 1, sizes))

    def refining(_: kg.VertexColumn, superstep: int) -> tuple[kg.VertexColumn, bool]:
        salt = priority(goal.salt, -2 - superstep)  # moving has the salts from 0 on
        parts = _sweep(current, communities, goal._replace(salt=salt))
        if any(steps.collect(lambda before, after: (before != after).any(), own, parts)):
            return parts, False
        return parts, current.windows > 1 and superstep + 1 < _MOST_TRIES and has_company()

    return job.iterate(current.graph, refining, own, tuple(goal))


def _sweep(current: PassGraph, communities: kg.VertexColumn, goal: Goal) -> kg.VertexColumn:
    """Visit each vertex that is still alone, and return the parts' labels."""
    steps = current.steps

    def visit(own: np.ndarray, shown: np.ndarray, batches: Iterable[kg.Neighborhoods]) -> np.ndarray:
        joiners = _Joiners(int(own[0]), _copy(shown), goal.price, current.is_large)
        for near in batches:
            tally = tally_for_edges(steps, near.offsets)
            room = steps.allocate(len(tally.keys), np.float32, "a vertex's edges")
            _visit(near, joiners, tally, room, goal.salt)
        return joiners.shown

    def tell_roots(own: np.ndarray, shown: np.ndarray, masses: np.ndarray, due: np.ndarray) -> Iterator[Any]:
        yield _joined_elsewhere(int(own[0]), shown, masses, due)

    def open_window(window: Window, own: np.ndarray, shown: np.ndarray, told: Iterable[Any] = ()) -> Any:
        shown = _copy(shown)
        for roots, masses in told:
            _take_in(shown, roots.astype(np.int64), masses.copy())
        _mark_due(shown, window, int(own[0]))
        return shown

    shown = steps.map(_SHOWN, _all_alone, steps.indexes, current.masses, communities)
    told: list[Any] = []
    for number in range(current.windows):
        window = Window(number, current.windows, goal.salt)
        shown = steps.map(_SHOWN, partial(open_window, window), steps.indexes, shown, *told)
        due = steps.map(bool, lambda own: own["state"] == _DUE, shown)
        neighborhoods = current.neighborhoods(shown, due)
        shown = steps.map(_SHOWN, visit, steps.indexes, shown, neighborhoods)
        if number + 1 < current.windows:
            inputs = steps.indexes, shown, current.masses, due
            told = [steps.shuffle(np.float32, tell_roots, *inputs, ascending=False)]
    return steps.map(np.int32, lambda own: own["label"], shown)


def _copy(records: np.ndarray) -> np.ndarray:
    """NumPy would copy records a field at a time."""
    return records.view(np.uint8).copy().view(records.dtype)


@kg.kernel
def _all_alone(own: np.ndarray, masses: np.ndarray, communities: np.ndarray) -> np.ndarray:
    shown = np.empty(len(own), _SHOWN)
    for vertex in range(len(own)):
        shown[vertex].label = own[vertex]
        shown[vertex].mass = masses[vertex]
        shown[vertex].community = communities[vertex]
        shown[vertex].state = _ALONE
    return shown


@kg.kernel
def _mark_due(shown: np.ndarray, window: Window, start: int) -> None:
    """Make the window's lone vertices due, in place of the last window's."""
    inside = in_window(window, start, np.ones(len(shown), np.bool_))
    for vertex in range(len(shown)):
        state = shown[vertex].state
        if_alone = _DUE if inside[vertex] else _ALONE
        shown[vertex].state = state if state == _SETTLED else if_alone


@kg.kernel
def _joined_elsewhere(start: int, shown: np.ndarray, masses: np.ndarray, due: np.ndarray) -> Any:
    """Return the roots in other partitions that the due vertices have joined, and those vertices' masses."""
    roots = np.empty(len(shown), np.int32)
    brought = np.empty(len(shown), np.float32)
    count = 0
    for vertex in range(len(shown)):
        if due[vertex] and not 0 <= shown[vertex].label - start < len(shown):
            roots[count] = shown[vertex].label
            brought[count] = masses[vertex]
            count += 1
    return roots[:count], brought[:count]


@kg.kernel
def _take_in(shown: np.ndarray, roots: np.ndarray, masses: np.ndarray) -> None:
    """Add the masses of new members to their roots."""
    for item in range(len(roots)):
        shown[roots[item]].mass += masses[item]
        shown[roots[item]].state = _SETTLED


@kg.kernel
def _visit(
    batch: kg.Neighborhoods, partition: _Joiners, tally: kg.Tally, room: np.ndarray, salt: int
) -> None:
    """Let each of some vertices join a part, if it is still alone. `room` has a float for each place."""
    near, joiners, weights, part_masses = kg.borrowed((batch, partition, tally, room))
    for item in shuffled(near.local, joiners.start, salt):
        vertex = near.local[item]
        if joiners.shown[vertex].state == _DUE:
            _weigh_parts(near, item, joiners, weights, part_masses)
            place = _best_place(joiners, vertex, weights, part_masses)
            if place >= 0:
                _join(joiners, vertex, weights.keys[place], part_masses[place])


def _weigh_parts(
    near: kg.Neighborhoods, item: int, joiners: _Joiners, weights: kg.Tally, part_masses: np.ndarray
) -> None:
    """Sum a vertex's edges in `weights` by the parts that it may join, and note their masses by place."""
    vertex = near.local[item]
    community = joiners.shown[vertex].community
    kg.clear_tally(weights, near.offsets[item + 1] - near.offsets[item])
    for edge in range(np.uint64(near.offsets[item]), np.uint64(near.offsets[item + 1])):
        neighbor = near.targets[edge] - joiners.start
        is_here = np.uint64(neighbor) < np.uint64(len(joiners.shown))
        if is_here:
            near.items[edge] = joiners.shown[np.uint64(neighbor)]
        theirs = near.items[edge]
        # A part must stay connected, so no vertex joins one that may be leaving unseen.
        stays = is_here | (theirs.state != _DUE)
        may_join = stays & (theirs.community == community) & (neighbor != vertex)
        place = kg.tally_add(weights, theirs.label if may_join else NO_LABEL, near.weights[edge])
        part_masses[np.uint64(place)] = theirs.mass


def _best_place(joiners: _Joiners, vertex: int, weights: kg.Tally, part_masses: np.ndarray) -> int:
    """Return the place in `weights` of the part to join, or -1 if none gains."""
    mass = joiners.shown[vertex].mass
    price = joiners.price * mass
    best_place = -1
    best_appeal = 0.0
    for place in range(kg.tally_size(weights)):
        label = weights.keys[place]
        root = np.uint64(label - joiners.start)
        if root < np.uint64(len(joiners.shown)):
            part_masses[place] = joiners.shown[root].mass
        cost = price * part_masses[place]
        gain = weights.sums[place] - cost
        appeal = weights.sums[place] + _TIE_BREAK * cost if joiners.prefers_large else gain
        if (appeal > best_appeal) & (gain > NOISE * price * mass) & (label != NO_LABEL):
            best_place = place
            best_appeal = appeal
    return best_place


def _join(joiners: _Joiners, vertex: int, label: int, part_mass: float) -> None:
    own = joiners.shown[vertex]
    own.label = label
    own.mass += part_mass
    own.state = _SETTLED
    root = label - joiners.start
    if 0 <= root < len(joiners.shown):
        joiners.shown[root].mass = own.mass
        joiners.shown[root].state = _SETTLED
