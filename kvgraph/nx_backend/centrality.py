"""Centralities."""

from __future__ import annotations

import warnings
from typing import Any

import networkx as nx
import numpy as np

import kvgraph as kg
from kvgraph.nx_backend.inputs import Input
from kvgraph.nx_backend.registry import register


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
    walk: dict[str, Any] = {"damping": float(alpha), "weighted": "weight" in graph.edge_attributes}
    if personalization is not None:
        walk["personalize"] = _restarts(G, personalization)
    with warnings.catch_warnings(action="ignore", category=kg.ConvergenceWarning):
        ranks = kg.pagerank(graph, tolerance=tol, max_supersteps=max_iter + 1, **walk)
    if not ranks.converged:
        before = kg.pagerank(graph, iterations=max_iter - 1, **walk)
        if np.abs(ranks.values - before.values).sum() >= len(G) * tol:
            if nstart is None and personalization is None:
                raise nx.PowerIterationFailedConvergence(max_iter)
            raise NotImplementedError("kvgraph starts from other ranks, and needs more than max_iter rounds")
    return G.by_node(ranks.values)


@register()
def degree_centrality(G: Input) -> dict[Any, float]:
    return _shares(G, kg.degrees(G.graph).values + (0 if G.graph.directed else G.loops()))


@register()
def in_degree_centrality(G: Input) -> dict[Any, float]:
    return _shares(G, kg.degrees(G.graph, "in").values)


@register()
def out_degree_centrality(G: Input) -> dict[Any, float]:
    return _shares(G, kg.degrees(G.graph, "out").values)


def _restarts(G: Input, personalization: Any) -> dict[Any, float]:
    chances = np.array([personalization.get(node, 0) for node in G.nodes.tolist()], np.float64)
    if not (total := chances.sum()):
        raise ZeroDivisionError("the personalization adds up to 0")
    if not (np.isfinite(total) and chances.min() >= 0):
        raise NotImplementedError("kvgraph needs a personalization of finite numbers, none below 0")
    favored = np.flatnonzero(chances)
    return dict(zip(G.graph.ids[favored].tolist(), chances[favored] / total, strict=True))


def _shares(G: Input, degrees: np.ndarray) -> dict[Any, float]:
    return G.by_node(degrees * (1 / (len(G) - 1)) if len(G) > 1 else np.ones_like(degrees))
