"""Brandes' algorithm for one source at a time, by hops or by weights.

A vertex's note is the number of shortest paths to it, and on the way back becomes its share.
"""

from __future__ import annotations

import math

import numpy as np

import kvgraph as kg
from kvgraph.algorithms.betweenness.in_step import ONE_PATH
from kvgraph.algorithms.searches.distances import search_by_hops, search_by_weights
from kvgraph.algorithms.searches.space import (
    REACH_AT_ONCE,
    SearchSpace,
    add_amount,
    edges_of,
    forget_search,
)

#: Lengths that differ by less than this factor are equal but for rounding, as 0.1 + 0.2 and 0.3 are.
_TIE = 1 + 1e-12


@kg.kernel
def add_dependencies(
    all_edges: kg.WholeEdges, own_space: SearchSpace, sources: np.ndarray, _rank: int
) -> int:
    """Add to each vertex its part in the shortest paths from the first few sources. Return their number."""
    edges = kg.borrowed(all_edges)
    space = kg.borrowed(own_space)
    done = 0
    work = 0
    while done < len(sources) and work < REACH_AT_ONCE:
        if len(edges.weights):
            reached = search_by_weights(edges, space, sources[done])
        else:
            reached = search_by_hops(edges, space, sources[done])
        _count_paths(edges, space, reached)
        _hand_back(edges, space, reached)
        forget_search(space, reached)
        done += 1
        work += reached
    return done


def _count_paths(edges: kg.WholeEdges, space: SearchSpace, reached: int) -> None:
    """Note the number of shortest paths to each vertex. One beyond too light an edge gets the sum -inf."""
    space.notes[space.order[0]] = ONE_PATH
    for place in range(reached):
        vertex = space.order[np.uint64(place)]
        near = space.distances[np.uint64(vertex)]
        paths = space.notes[np.uint64(vertex)]
        for edge in edges_of(edges, vertex):
            target = edges.targets[np.uint64(edge)]
            far = space.distances[np.uint64(target)]
            offer = near + _length(edges.weights, edge)
            space.notes[np.uint64(target)] += paths if _leads(near, offer, far) else 0.0
            if (offer == near) & (far == near):  # the weight is lost in rounding
                add_amount(space, target, -math.inf)


def _hand_back(edges: kg.WholeEdges, space: SearchSpace, reached: int) -> None:
    """Go back to the source, which gets nothing. A vertex with too many paths gets the sum inf."""
    for place in range(reached - 1, 0, -1):
        vertex = space.order[np.uint64(place)]
        near = space.distances[np.uint64(vertex)]
        shares = 0.0
        for edge in edges_of(edges, vertex):
            target = edges.targets[np.uint64(edge)]
            far = space.distances[np.uint64(target)]
            share = space.notes[np.uint64(target)]
            shares += share if _leads(near, near + _length(edges.weights, edge), far) else 0.0
        paths = space.notes[np.uint64(vertex)]
        if paths == math.inf:
            add_amount(space, vertex, math.inf)
            space.notes[np.uint64(vertex)] = 0.0
        elif paths > 0:  # there are none beyond an edge that is too light
            add_amount(space, vertex, paths * shares)
            space.notes[np.uint64(vertex)] = 1.0 / paths + shares


def _length(weights: np.ndarray, edge: int) -> float:
    return weights[np.uint64(edge)] if len(weights) else 1.0


def _leads(near: float, offer: float, far: float) -> bool:
    """Does an edge between vertices at the distances `near` and `far` lie on a shortest path?"""
    return (near < far) & (offer <= far * _TIE)  # `and` would be a branch, and often mispredicted
