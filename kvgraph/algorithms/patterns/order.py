"""Chooses the order in which a search binds the pattern's vertices. No budget changes it."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

import kvgraph as kg
from kvgraph.algorithms.patterns.query import Query

#: About the number of edges on which the conditions on one edge are tried.
_SAMPLE_EDGES = 1 << 12


class _Merit(NamedTuple):
    """What speaks for binding a vertex next. Each field only breaks the ties of those before it."""

    #: The lists that it must be in.
    lists: int
    #: Minus the share of its candidates that the conditions on one name leave.
    rarity: float
    #: The other conditions that can then be applied.
    conditions: int
    #: Its edges in the pattern.
    degree: int
    #: Whether out-edges lead to it. Those need no sorting.
    is_target: bool


def binding_order(query: Query, selectivity: dict[str, float]) -> list[str]:
    """Return the pattern's vertices in the order to bind them: those that prune most come first."""
    order: list[str] = []
    while len(order) < len(query.pattern.vertices):
        unbound = [vertex for vertex in query.pattern.vertices if vertex not in order]
        order.append(max(unbound, key=lambda vertex: _merit(query, selectivity, vertex, order)))
    return order


def _merit(query: Query, selectivity: dict[str, float], vertex: str, bound: list[str]) -> _Merit:
    pattern = query.pattern
    touching = [edge for edge in pattern.edges if vertex in edge.ends]
    joining = pattern.edges_between(vertex, bound)
    if bound:
        of_edges = math.prod(selectivity[edge.name] for edge in joining)
    else:  # the first vertex goes on by its rarest edge
        of_edges = min((selectivity[edge.name] for edge in touching), default=1)
    known = {*bound, vertex}
    known |= {edge.name for edge in pattern.edges if edge.ends <= known}
    return _Merit(
        lists=len(joining),
        rarity=-selectivity[vertex] * of_edges,
        conditions=sum(query.owners(condition) <= known for condition in query.conditions),
        degree=len(touching),
        is_target=any(edge.target == vertex for edge in joining),
    )


def selectivities(job: kg.Job, query: Query) -> dict[str, float]:
    """Return for each vertex and edge of the pattern the share of the graph's that its conditions leave."""
    shares = dict.fromkeys(query.pattern.vertices, 1.0)
    for vertex, marks in query.allowed.items():
        shares[vertex] = sum(job.collect(np.count_nonzero, marks)) / max(job.graph.num_vertices, 1)
    for edge in query.pattern.edges:
        own = [condition for condition in query.conditions if query.owners(condition) == {edge.name}]
        shares[edge.name] = _share_of_edges(job, query, own) if own else 1.0
    return shares


def _share_of_edges(job: kg.Job, query: Query, conditions: list[kg.RowCondition]) -> float:
    """Return the share of an even sample of the edges that meets some conditions on one edge."""
    stride = job.graph.num_edges // _SAMPLE_EDGES + 1
    attributes = {name: query.columns[name].attribute.name for each in conditions for name in each.reads}

    def count(edges: kg.EdgePartition) -> np.ndarray:
        met = 0
        tried = 0
        for _, _, arrays in kg.edge_ranges(job, edges, *attributes.values()):
            sample = {name: array[::stride].copy() for name, array in zip(attributes, arrays, strict=True)}
            size = len(arrays[0][::stride])
            masks = [condition.mask(size, sample.__getitem__) for condition in conditions]
            met += int(np.all(masks, axis=0).sum())
            tried += size
        return np.array([met, tried])

    # One edge is added to the sample, since some may meet the conditions though none of it does.
    met, tried = sum(job.collect(count, job.graph), np.ones(2, np.int64))
    return float(met / tried)
