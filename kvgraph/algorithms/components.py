"""The smallest id in every vertex's connected component, by a union-find whose unions are messages.

A message says "you are connected to this vertex, which comes before you". A vertex keeps the first of
all it hears of as its parent, and passes the rest on as connections to that parent. This is Rem's
algorithm (Dijkstra, 1976), or the small-star step of Kiveris et al. (SoCC 2014). The vertices are in a
scrambled order, which keeps the trees shallow (Goel et al., SODA 2014): the number of supersteps grows
with the logarithm of a chain's length. The number of messages under way never grows.

Most edges never become a message. As far as the budget reaches, a worker sifts them through an ordinary
union-find in memory, and sends only those that join two of its sets.
"""

from __future__ import annotations

from typing import Unpack

import numpy as np

from kvgraph.algorithms._columns import own_indexes
from kvgraph.algorithms._inputs import check_weights, real_number, require_weights
from kvgraph.algorithms._priorities import find, priority
from kvgraph.algorithms._trees import smallest_ids
from kvgraph.dispatch import clustered
from kvgraph.engine.part import Part
from kvgraph.engine.program import program
from kvgraph.engine.result import Result
from kvgraph.engine.runner import WEIGHT
from kvgraph.engine.session import Session
from kvgraph.graph.edges import TARGET
from kvgraph.graph.graph import Graph
from kvgraph.jit import kernel
from kvgraph.options import RunOptions


@clustered
def components(graph: Graph, *, threshold: float | None = None, **options: Unpack[RunOptions]) -> Result:
    """Label each vertex with the smallest id that a path joins it to, whatever the edges' directions.

    With a `threshold`, only edges of at least that weight count.

    >>> graph = Graph.from_edge_tuples([("p", "q", 0.97), ("q", "r", 0.6), ("r", "s", 0.9)])
    >>> components(graph, threshold=0.9).to_dict()
    {'p': 'p', 'q': 'p', 'r': 'r', 's': 'r'}
    """
    with Session(graph, **options) as session:
        if threshold is not None:
            threshold = real_number(threshold, "threshold")
            require_weights(graph.contents, "threshold= (--threshold)")
            check_weights(session.job, graph.contents, lambda w: w == w, "a threshold cannot judge that")
        params = {"threshold": threshold, "directed": graph.directed}
        return session.result(smallest_ids(session, session.run(graph.contents, _components, params)))


@program(value="int32", message="int32", per_partition=True)
def _components(part: Part, threshold: float | None, directed: bool) -> None:
    """A value is the vertex's parent, or at a root its own index."""
    if part.superstep == 0:
        part.values = own_indexes(part)
        return _send_edges(part, threshold, directed)
    if part.superstep == 1:
        _take_roots(_sieve(part), part.start, part.values)
    # The best parent is chosen before anything is passed on, so that a hub is done in one step.
    before = part.values.copy()
    for targets, others in part.pieces():
        _adopt(targets, others, part.values)
    for targets, others in part.pieces():
        part.send(*_pass_on(targets, others, part.values))
    abandoned = (before != part.values) & (before != own_indexes(part))
    part.send(before[abandoned], part.values[abandoned])
    part.vote_to_halt()


def _send_edges(part: Part, threshold: float | None, directed: bool) -> None:
    forest = _sieve(part)
    for sources, edges in part.edges.batches([TARGET] if threshold is None else None):
        targets = edges[TARGET]
        if threshold is not None:
            strong = edges[WEIGHT] >= threshold
            sources, targets = sources[strong], targets[strong]
        part.send(*_sift(forest, part.start, sources, targets, directed))


def _sieve(part: Part) -> np.ndarray:
    """The worker's own union-find, over as many of the first indexes as there is room for.

    Threads share it without locks. All it ever holds are connections that were sent, each to an earlier
    vertex, so a lost write costs a message more and nothing else.
    """

    def plant() -> np.ndarray:
        forest = part.allocate(min(part.num_vertices, part.spare // 4), np.int32)
        _plant(forest)
        return forest

    return part.cached("sieve", plant)


@kernel
def _plant(forest: np.ndarray) -> None:
    for index in range(len(forest)):
        forest[index] = index


@kernel
def _sift(
    forest: np.ndarray, start: int, sources: np.ndarray, targets: np.ndarray, directed: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Unite the ends of each edge. Return the pairs of roots that were joined, the later one first."""
    later, earlier = np.empty(len(targets), np.int32), np.empty(len(targets), np.int32)
    count, source, root = 0, -1, 0
    for edge in range(len(targets)):
        if sources[edge] != source:
            source = sources[edge]
            root = find(forest, start + source)
        target = np.int64(targets[edge])
        if target < len(forest) and forest[np.uint64(target)] == root:
            continue
        if not directed and target > start + source:
            continue
        root, other = find(forest, root), find(forest, target)
        if root != other:
            if priority(other, 0) < priority(root, 0):
                root, other = other, root
            if other < len(forest):
                forest[other] = root
            later[count], earlier[count] = other, root
            count += 1
    return later[:count], earlier[:count]


@kernel
def _take_roots(forest: np.ndarray, start: int, parents: np.ndarray) -> None:
    for local in range(len(parents)):
        parents[local] = find(forest, start + local)


@kernel
def _adopt(targets: np.ndarray, others: np.ndarray, parents: np.ndarray) -> None:
    for position in range(len(targets)):
        if priority(others[position], 0) < priority(parents[targets[position]], 0):
            parents[targets[position]] = others[position]


@kernel
def _pass_on(targets: np.ndarray, others: np.ndarray, parents: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The vertices that were not adopted, each with the parent that was."""
    later, earlier = np.empty(len(targets), np.int32), np.empty(len(targets), np.int32)
    count = 0
    for position in range(len(targets)):
        later[count], earlier[count] = others[position], parents[targets[position]]
        count += later[count] != earlier[count]
    return later[:count], earlier[:count]
