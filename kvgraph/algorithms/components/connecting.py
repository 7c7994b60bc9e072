"""The smallest index in every vertex's connected component, at one or several thresholds.

If one worker has room for a union-find of all vertices, that does it in one pass over the edges. On an
undirected graph most of those are skipped, as in Afforest (Sutton, Ben-Nun and Barak, IPDPS 2018): two edges
of each vertex reveal most of the giant component, and only the vertices outside it go on to their others.

Otherwise the unions are messages, which say "you are connected to this vertex, which comes before you". A
vertex keeps the first of all it hears of as its parent, and passes the rest on as connections to that parent.
This is Rem's algorithm (Dijkstra, 1976), or the small-star step of Kiveris et al. (SoCC 2014). The vertices
are in a scrambled order, which keeps the trees shallow (Goel et al., SODA 2014): the number of supersteps
grows with the logarithm of a chain's length. The number of messages under way never grows.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

import kvgraph as kg
from kvgraph.algorithms.components.union_find import (
    ALL_EDGES,
    index_of,
    read_roots,
    tier_of,
    union_message,
    unite_edges,
    worker_sets,
)
from kvgraph.algorithms.pointer_jumping import least_indexes
from kvgraph.algorithms.priorities import priority

# The supersteps with a complete union-find.
_SAMPLE, _UNITE, _READ = range(3)
#: The edges of each vertex that Afforest unites first.
_SAMPLED_EDGES = 2


def connect(job: kg.Job, graph: kg.Graph, thresholds: Sequence[float] = ()) -> list[kg.VertexColumn]:
    """Return a column of indexes for each of some ascending thresholds; or without any, one for all edges."""
    tiers = max(len(thresholds), 1)
    if tiers == 1:
        declare = kg.program(value=np.int32, message=np.int32, per_partition=True)
    else:
        declare = kg.program(value=(np.int32, tiers), message=np.int64, per_partition=True)
    params = {"thresholds": tuple(thresholds), "directed": graph.directed}
    found = job.run(graph, declare(_components), params)
    if not job.converged:
        return [job.map(np.int32, np.asarray, job.indexes)] * tiers
    is_final = all(job.collect(lambda values: values.flat[0] < 0, found))

    def labels_in(tier: int) -> kg.VertexColumn:
        if is_final:
            return job.map(np.int32, lambda values: ~values.reshape(-1, tiers)[:, tier], found)
        parents = job.map(np.int32, lambda values: values.reshape(-1, tiers)[:, tier], found)
        return least_indexes(job, parents)

    return [labels_in(tier) for tier in range(tiers)]


def _components(part: kg.Part, thresholds: tuple[float, ...], directed: bool) -> None:
    """A value is a vertex's parent in each tier, or the complement of its component's smallest index.

    A vertex halts once its edges are accounted for in values and messages, which checkpoints hold.
    """
    if not part.awake.any():
        if part.superstep == 1:  # the filter has seen all of this worker's edges
            read_roots(worker_sets(part, thresholds), part.start, _parents(part))
        return _relink(part, _parents(part))
    sets = worker_sets(part, thresholds)
    if not sets.complete:
        _parents(part)[:] = part.indexes[:, None]
        unite_edges(part, sets, bool(thresholds), directed, ALL_EDGES)
        part.vote_to_halt()
    elif part.superstep == _SAMPLE and not directed:
        unite_edges(part, sets, bool(thresholds), directed, _SAMPLED_EDGES)
    elif part.superstep == _UNITE:
        unite_edges(part, sets, bool(thresholds), directed, ALL_EDGES)
    elif part.superstep == _READ:
        read_roots(sets, part.start, _parents(part))
        part.vote_to_halt()


def _parents(part: kg.Part) -> np.ndarray:
    return part.values.reshape(part.size, -1)


def _relink(part: kg.Part, parents: np.ndarray) -> None:
    """Take the best parent before anything is passed on, so that a hub is done in one step."""
    before = parents.copy()
    for targets, messages in part.pieces():
        _adopt(targets, messages, parents)
    for targets, messages in part.pieces():
        part.send(*_pass_on(targets, messages, parents))
    # A parent that was given up is told of the new one, unless it was the vertex itself.
    changed = np.flatnonzero(before != parents)
    local, tiers = np.divmod(changed, parents.shape[1])
    old = before.take(changed)
    news = union_message(tiers, parents.take(changed))
    abandoned = old != part.start + local
    part.send(old[abandoned], news[abandoned])


@kg.kernel
def _adopt(targets: np.ndarray, messages: np.ndarray, parents: np.ndarray) -> None:
    """Give each target the earliest of its parent and the vertices that it hears of."""
    for position in range(len(targets)):
        tier = tier_of(messages[position])
        other = index_of(messages[position])
        if priority(other, 0) < priority(parents[targets[position], tier], 0):
            parents[targets[position], tier] = other


@kg.kernel
def _pass_on(targets: np.ndarray, messages: np.ndarray, parents: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the vertices that were not adopted, each with a message about the parent that was."""
    rejected = np.empty(len(targets), np.int32)
    passed = np.empty_like(messages)
    count = 0
    for position in range(len(targets)):
        tier = tier_of(messages[position])
        # Every vertex is written, and an adopted one is overwritten: that saves a branch.
        rejected[count] = index_of(messages[position])
        passed[count] = union_message(tier, parents[targets[position], tier])
        count += passed[count] != messages[position]
    return rejected[:count], passed[:count]
