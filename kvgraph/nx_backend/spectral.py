"""Scores from power iteration: PageRank, HITS and eigenvector centrality."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

import networkx as nx
import numpy as np

import kvgraph as kg
from kvgraph.nx_backend.components import is_strongly_connected
from kvgraph.nx_backend.inputs import Input
from kvgraph.nx_backend.registry import register
from kvgraph.nx_backend.weights import is_weighted, require

#: Why `nstart` is declined.
_START = "kvgraph starts from equal scores, and another start can have another limit"
#: The supersteps allowed for each of `max_iter` iterations. NetworkX's methods get further in one.
_SUPERSTEPS = 40
#: A larger `tol` is lowered to this.
_LOOSEST = 1e-8
#: A smaller `tol` is raised to this.
_TIGHTEST = 1e-14


@register(dangling="in kvgraph a walk leaves a node without edges as it restarts")
def pagerank(
    G: Input,
    alpha: float = 0.85,
    personalization: Any = None,
    max_iter: int = 100,
    tol: float = 1e-6,
    nstart: Any = None,
    weight: Any = "weight",
    dangling: Any = None,
) -> dict[Any, float]:
    """Iterate to kvgraph's tolerance, which is the stricter. At `max_iter`, NetworkX's has to be met."""
    if not len(G):
        return {}
    if not (0 <= alpha < 1 and tol > 0):
        raise NotImplementedError("kvgraph needs an alpha from 0 to below 1, and a tol above 0")
    if max_iter < 1:
        raise nx.PowerIterationFailedConvergence(max_iter)
    graph = G.weighted(weight).graph
    walk: dict[str, Any] = {"damping": float(alpha), "weighted": is_weighted(graph)}
    if personalization is not None:
        walk["personalize"] = _restarts(G, personalization)
    ranks = _capped(kg.pagerank, graph, max_iter + 1, tolerance=tol, **walk)
    if not ranks.converged:
        before = kg.pagerank(graph, iterations=max_iter - 1, **walk)
        if np.abs(ranks.values - before.values).sum() >= len(G) * tol:
            if nstart is None and personalization is None:
                raise nx.PowerIterationFailedConvergence(max_iter)
            raise NotImplementedError("kvgraph starts from other ranks, and needs more than max_iter rounds")
    return G.by_node(ranks.values)


@register(nstart=_START, normalized="the scale of NetworkX's scores depends on its method")
def hits(
    G: Input,
    max_iter: int = 100,
    tol: float = 1e-8,
    nstart: Any = None,
    normalized: bool = True,
    method: str = "svd",
) -> tuple[dict[Any, float], dict[Any, float]]:
    """Both of NetworkX's methods have the same limit, unless several tie. Then "svd" draws one at random."""
    if method not in ("power_iteration", "svd"):
        raise NotImplementedError(f"kvgraph does not know the method {method!r}")
    if not len(G):
        return {}, {}
    found = _limit(G, kg.hits, "weight", max_iter, tol)
    hubs = found.to_numpy("hub")
    authorities = found.values
    if method == "power_iteration" and np.array_equal(hubs, authorities):
        shares = _side_shares(G.graph, hubs)
        hubs = hubs * shares
        authorities = authorities * (1 - shares)
    return G.by_node(hubs / hubs.sum()), G.by_node(authorities / authorities.sum())


@register(nstart=_START)
def eigenvector_centrality(
    G: Input, max_iter: int = 100, tol: float = 1e-6, nstart: Any = None, weight: Any = None
) -> dict[Any, float]:
    if not len(G):
        raise nx.NetworkXPointlessConcept("a graph without nodes has no eigenvector")
    if G.source.is_directed() and not is_strongly_connected(G):
        raise NotImplementedError("kvgraph may find another eigenvector: the graph is not strongly connected")
    scores = _limit(G, kg.eigenvector, weight or None, max_iter, tol).values
    return G.by_node(scores / np.linalg.norm(scores))


def _side_shares(graph: kg.Graph, scores: np.ndarray) -> np.ndarray:
    """Return the share of its component's scores that each node's side has, or 1/2 if that has no sides.

    kvgraph gives a symmetric graph's eigenvector as both scores. But the two sides of a bipartite component
    tie, and an iteration from equal hubs keeps each side in proportion to its sum in that eigenvector.
    """
    roots, components = np.unique(kg.components(graph).values, return_inverse=True)
    sides = 2 * components + kg.bfs(graph, roots.tolist()).values % 2
    is_bipartite = np.ones(len(roots), bool)
    for edges in graph.edges(indexes=True):
        sources = edges["source"].to_numpy()
        is_within_side = sides[sources] == sides[edges["target"].to_numpy()]
        is_bipartite[components[sources[is_within_side]]] = False
    side_sums = np.bincount(sides, scores)[sides]
    component_sums = np.bincount(components, scores)[components]
    has_sides = is_bipartite[components] & (component_sums > 0)
    return np.divide(side_sums, component_sums, out=np.full(len(scores), 0.5), where=has_sides)


def _limit(
    G: Input, algorithm: Callable[..., kg.Result], weight: Any, max_iter: int, tol: float
) -> kg.Result:
    """Return the scores once they have settled. If they do not, NetworkX's method may yet find them."""
    if max_iter < 1:
        raise nx.PowerIterationFailedConvergence(max_iter)
    graph = G.weighted(weight).graph
    tolerance = min(max(tol, _TIGHTEST), _LOOSEST)
    if len(G) < 2 or not graph.num_edges:
        raise NotImplementedError("kvgraph needs two nodes and an edge")
    require(graph, lambda w: (w >= 1e-100) & (w <= 1e100), "weights from 1e-100 to 1e100")
    found = _capped(
        algorithm, graph, _SUPERSTEPS * max_iter, tolerance=tolerance, weighted=is_weighted(graph)
    )
    if not found.converged:
        raise NotImplementedError("kvgraph's scores have not settled: raise max_iter")
    return found


def _capped(algorithm: Callable[..., kg.Result], graph: kg.Graph, supersteps: int, **given: Any) -> kg.Result:
    with warnings.catch_warnings(action="ignore", category=kg.ConvergenceWarning):
        return algorithm(graph, max_supersteps=supersteps, **given)


def _restarts(G: Input, personalization: Any) -> dict[Any, float]:
    """Return the chance that a walk restarts at each id, where that is not 0."""
    chances = np.array([personalization.get(node, 0) for node in G.nodes.tolist()], np.float64)
    total = chances.sum()
    if not total:
        raise ZeroDivisionError("the personalization adds up to 0")
    if not (np.isfinite(total) and chances.min() >= 0):
        raise NotImplementedError("kvgraph needs a personalization of finite numbers, none below 0")
    favored = np.flatnonzero(chances)
    return dict(zip(G.graph.ids[favored].tolist(), chances[favored] / total, strict=True))
