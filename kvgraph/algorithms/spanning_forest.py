"""A minimum or maximum spanning forest, by Borůvka's algorithm (1926).

In each round every tree takes its lightest edge to another, which at least halves their number. Edges of
equal weight are ordered by their ends, so that the choices close no cycle but that of two trees which choose
the same edge. A vertex looks at its edges again only when its lightest one no longer leaves its tree.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Unpack

import numpy as np

import kvgraph as kg
from kvgraph.algorithms.inputs import check_weights, refuse_unused_numbers
from kvgraph.algorithms.pointer_jumping import find_roots

#: A vertex's tree; and if it has been the root of one, the edge by which that joined another.
_VERTEX = np.dtype([("tree", np.int32), ("end", np.int32), ("position", np.int32)])
#: An edge that leaves a tree: its end there, its position among that end's, and the other end with its tree.
_OFFER = np.dtype(
    [("weight", np.float64), *((name, np.int32) for name in ("end", "position", "other", "tree"))]
)
#: The offer of a vertex with no edge to another tree.
_NONE = np.array((0, kg.NO_VERTEX, 0, kg.NO_VERTEX, kg.NO_VERTEX), _OFFER)


@kg.algorithm
def spanning_forest(graph: kg.Graph, maximum: bool = False, **options: Unpack[kg.RunOptions]) -> kg.Graph:
    """Return the graph with only the lightest edges that keep its components connected, or the heaviest.

    Direction is ignored in choosing them. They keep theirs, and all vertices and attributes stay. Ties go to
    the edge with the smaller ids, and without weights all edges tie.

    >>> graph = kg.Graph.from_edges([1, 2, 3], [2, 3, 1], [0.5, 2.0, 1.0])
    >>> spanning_forest(graph).edges().read_all().to_pydict()
    {'source': [1, 3], 'target': [2, 1], 'weight': [0.5, 1.0]}
    """
    with kg.Job(graph, "spanning_forest", version=1, **options) as job:
        refuse_unused_numbers(graph, "let all edges tie")
        check_weights(job, lambda weights: weights == weights, "that is neither light nor heavy")
        both = kg.undirected(job, graph, traced=True)
        sign = -1.0 if maximum else 1.0
        offers = None  # they only save work, so no checkpoint holds them

        def boruvka(vertices: kg.VertexColumn, _: int) -> tuple[kg.VertexColumn, bool]:
            nonlocal offers
            offers = _offers(job, both, job.map(np.int32, lambda own: own["tree"], vertices), offers, sign)
            if not any(job.collect(lambda own: own["end"].max() >= 0, offers)):
                return vertices, False
            return _joined(job, vertices, offers), True

        vertices = job.iterate(graph, boruvka, job.map(_VERTEX, _alone, job.indexes), sign)
        edges = np.dtype([("end", np.int32), ("position", np.int32)])
        chosen = job.map(edges, lambda own: own[["end", "position"]], vertices)
        return job.result_graph(kg.select_edges(job, both, chosen))


def _alone(own: np.ndarray) -> np.ndarray:
    vertices = np.zeros(len(own), _VERTEX)
    vertices["tree"] = own
    vertices["end"] = kg.NO_VERTEX
    return vertices


def _offers(
    job: kg.Job, graph: kg.Graph, trees: kg.VertexColumn, earlier: kg.VertexColumn | None, sign: float
) -> kg.VertexColumn:
    """Return each vertex's lightest edge to another tree, after its weight is multiplied by `sign`."""

    def fill(offers: np.ndarray, own: np.ndarray, tree: np.ndarray, batches: Iterable[Any]) -> np.ndarray:
        for near in batches:
            _find_lightest(near, own[0], tree, sign, offers)
        return offers

    def first(own: np.ndarray, tree: np.ndarray, batches: Iterable[Any]) -> np.ndarray:
        return fill(np.full(len(own), _NONE), own, tree, batches)

    def renew(own: Any, tree: Any, batches: Any, old: np.ndarray, other_tree: np.ndarray) -> np.ndarray:
        offers = old.copy()
        offers["tree"] = other_tree
        return fill(offers, own, tree, batches)

    def is_stale(offer: np.ndarray, tree: np.ndarray, other_tree: np.ndarray) -> np.ndarray:
        return (offer["end"] >= 0) & (tree == other_tree)

    if earlier is None:
        return job.map(_OFFER, first, job.indexes, trees, job.neighborhoods(graph, trees))
    theirs = job.gather(trees, job.map(np.int32, lambda offer: offer["other"], earlier))
    stale = job.map(bool, is_stale, earlier, trees, theirs)
    return job.map(_OFFER, renew, job.indexes, trees, job.neighborhoods(graph, trees, stale), earlier, theirs)


def _joined(job: kg.Job, vertices: kg.VertexColumn, offers: kg.VertexColumn) -> kg.VertexColumn:
    """Return the vertices once each tree has taken the best of its vertices' offers."""

    def send(vertex: np.ndarray, offer: np.ndarray) -> list[Any]:
        offering = np.flatnonzero(offer["end"] >= 0)
        return [(vertex["tree"].take(offering), offer.take(offering))]

    def choose(own: np.ndarray, received: Iterable[Any]) -> np.ndarray:
        best = np.full(len(own), _NONE)
        for roots, rows in received:
            _keep_lightest(roots, rows, best)
        return best

    def hook(own: np.ndarray, vertex: np.ndarray, choice: np.ndarray, their_choice: np.ndarray) -> np.ndarray:
        """Of two trees that have chosen each other, the first stays a root."""
        is_first_of_two = (their_choice == own) & (own < choice)
        return np.where((choice < 0) | is_first_of_two, vertex["tree"], choice)

    def update(vertex: np.ndarray, root: np.ndarray, offer: np.ndarray) -> np.ndarray:
        hooked = np.flatnonzero((offer["end"] >= 0) & (root != vertex["tree"]))
        vertex = vertex.copy()
        vertex["tree"] = root
        vertex["end"][hooked] = offer["end"][hooked]
        vertex["position"][hooked] = offer["position"][hooked]
        return vertex

    best = job.map(_OFFER, choose, job.indexes, job.shuffle(_OFFER, send, vertices, offers, ascending=False))
    choices = job.map(np.int32, lambda offer: offer["tree"], best)
    parents = job.map(np.int32, hook, job.indexes, vertices, choices, job.gather(choices, choices))
    return job.map(_VERTEX, update, vertices, find_roots(job, parents), best)


@kg.kernel
def _find_lightest(
    near: kg.Neighborhoods, start: int, trees: np.ndarray, sign: float, offers: np.ndarray
) -> None:
    """Set some vertices' offers. Of two edges of one weight, that to the smaller index is the lighter."""
    local, offsets, targets, weights, theirs = near
    for item in range(len(local)):
        offer = offers[local[item]]
        tree = trees[local[item]]
        best = -1
        least = np.inf
        for edge in range(offsets[item], offsets[item + 1]):
            weight = sign * weights[np.uint64(edge)]
            promising = (theirs[np.uint64(edge)] != tree) & (weight <= least)
            if promising and (best < 0 or weight < least or targets[edge] < targets[best]):
                best = edge
                least = weight
        offer.end = offer.other = offer.tree = -1
        if best >= 0:
            offer.weight = least
            offer.end = start + local[item]
            offer.position = best - offsets[item]
            offer.other = targets[best]
            offer.tree = theirs[best]


def _rank(offer: Any) -> tuple[float, int, int]:
    return offer.weight, min(offer.end, offer.other), max(offer.end, offer.other)


@kg.kernel
def _keep_lightest(roots: np.ndarray, offers: np.ndarray, best: np.ndarray) -> None:
    for item in range(len(roots)):
        if best[roots[item]].end < 0 or _rank(offers[item]) < _rank(best[roots[item]]):
            best[roots[item]] = offers[item]
