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
from kvgraph.algorithms.components.union_find import LEVEL_SHIFT, read_roots, unite_edges, worker_sets
from kvgraph.algorithms.pointer_jumping import least_indexes
from kvgraph.algorithms.priorities import priority

_SAMPLE, _UNITE, _READ = range(3)
_SAMPLED_EDGES, _ALL_EDGES = 2, 1 << 40
_INDEX_MASK = (1 << LEVEL_SHIFT) - 1


def connect(job: kg.Job, graph: kg.Graph, thresholds: Sequence[float] = ()) -> list[kg.VertexColumn]:
    """Return a column of indexes for each of some ascending thresholds; or without any, one for all edges."""
    levels = max(len(thresholds), 1)
    value, message = ((np.int32, levels), np.int64) if levels > 1 else (np.int32, np.int32)
    program = kg.program(value=value, message=message, per_partition=True)(_components)
    found = job.run(graph, program, {"thresholds": tuple(thresholds), "directed": graph.directed})
    if not job.converged:
        return [job.map(np.int32, np.asarray, job.indexes)] * levels
    final = all(job.collect(lambda values: values.flat[0] < 0, found))

    def at(level: int) -> kg.VertexColumn:
        if final:
            return job.map(np.int32, lambda values: ~values.reshape(-1, levels)[:, level], found)
        return least_indexes(
            job, job.map(np.int32, lambda values: values.reshape(-1, levels)[:, level], found)
        )

    return [at(level) for level in range(levels)]


def _components(part: kg.Part, thresholds: tuple[float, ...], directed: bool) -> None:
    """A value is a vertex's parent at each level, or the complement of its component's smallest index.

    A vertex halts once its edges are accounted for in values and messages, which checkpoints hold.
    """
    if not part.awake.any():
        if part.superstep == 1:
            read_roots(worker_sets(part, thresholds), part.start, _parents(part))
        return _relink(part, _parents(part))
    sets = worker_sets(part, thresholds)
    if not sets.complete:
        _parents(part)[:] = part.indexes[:, None]
        unite_edges(part, sets, bool(thresholds), directed, _ALL_EDGES)
        part.vote_to_halt()
    elif part.superstep == _SAMPLE and not directed:
        unite_edges(part, sets, bool(thresholds), directed, _SAMPLED_EDGES)
    elif part.superstep == _UNITE:
        unite_edges(part, sets, bool(thresholds), directed, _ALL_EDGES)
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
    changed = np.flatnonzero(before != parents)
    (local, levels), old, new = (
        np.divmod(changed, parents.shape[1]),
        before.take(changed),
        parents.take(changed),
    )
    abandoned = old != part.start + local
    part.send(old[abandoned], (levels << LEVEL_SHIFT | new)[abandoned])


@kg.kernel
def _adopt(targets: np.ndarray, messages: np.ndarray, parents: np.ndarray) -> None:
    for position in range(len(targets)):
        level, other = messages[position] >> LEVEL_SHIFT, messages[position] & _INDEX_MASK
        if priority(other, 0) < priority(parents[targets[position], level], 0):
            parents[targets[position], level] = other


@kg.kernel
def _pass_on(targets: np.ndarray, messages: np.ndarray, parents: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the vertices that were not adopted, each with a message about the parent that was."""
    later, passed = np.empty(len(targets), np.int32), np.empty_like(messages)
    count = 0
    for position in range(len(targets)):
        level, later[count] = messages[position] >> LEVEL_SHIFT, messages[position] & _INDEX_MASK
        passed[count] = level << LEVEL_SHIFT | parents[targets[position], level]
        count += passed[count] != messages[position]
    return later[:count], passed[:count]
