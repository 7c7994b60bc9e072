"""Centralities from degrees and from shortest paths, and assortativity."""

from __future__ import annotations

from typing import Any

import numpy as np

import kvgraph as kg
from kvgraph.nx_backend.inputs import Input
from kvgraph.nx_backend.registry import register
from kvgraph.nx_backend.weights import is_weighted, require

#: Whole lengths below this stay distinct. kvgraph takes lengths for equal that agree to 12 digits.
_DISTINCT = 1e12
# Reasons for declining a parameter.
_ALL = "kvgraph counts the hops between all nodes"
_PLAIN = "kvgraph correlates the unweighted out-degrees and in-degrees of all nodes"


@register()
def degree_centrality(G: Input) -> dict[Any, float]:
    degrees = kg.degrees(G.graph).values
    if not G.graph.directed:  # NetworkX counts an undirected loop twice
        degrees = degrees + G.loops()
    return _shares(G, degrees)


@register()
def in_degree_centrality(G: Input) -> dict[Any, float]:
    return _shares(G, kg.degrees(G.graph, "in").values)


@register()
def out_degree_centrality(G: Input) -> dict[Any, float]:
    return _shares(G, kg.degrees(G.graph, "out").values)


@register(endpoints="kvgraph leaves out a path's ends")
def betweenness_centrality(
    G: Input,
    k: int | None = None,
    normalized: bool = True,
    weight: Any = None,
    endpoints: bool = False,
    seed: Any = None,
) -> dict[Any, float]:
    """A seed draws the sources that it draws in NetworkX, which has made a random generator of it."""
    graph = G.weighted(weight).graph
    count = len(G)
    whole = "small whole weights above 0, since it takes 0.1 + 0.2 for a tie with 0.3 and NetworkX does not"
    require(graph, lambda w: (w > 0) & (w % 1 == 0) & (w * count < _DISTINCT), whole)
    if G.source.is_multigraph():  # to NetworkX a path is its nodes
        graph = kg.merge_edges(graph, {"weight": "min"} if is_weighted(graph) else {})
    drawn = np.ones(count, bool)
    sources = None
    if k is not None and k != count:
        drawn = np.isin(np.arange(count), seed.sample(list(range(count)), k))
        sources = graph.ids[drawn]
    if count < 3:
        return G.by_node(np.zeros(count))
    if not drawn.any():
        raise ZeroDivisionError("k is 0, so there are no paths to estimate from")
    scores = kg.betweenness(graph, sources=sources, normalized=normalized, weighted=is_weighted(graph)).values
    # The sources that could lead through each node: it lies on no path from itself.
    others = np.where(drawn, drawn.sum() - 1, drawn.sum())
    return G.by_node(scores * ((count - 1) / np.where(others, others, np.nan)))


@register(nbunch=_ALL, distance=_ALL, sources=_ALL)
def harmonic_centrality(
    G: Input, nbunch: Any = None, distance: Any = None, sources: Any = None
) -> dict[Any, float]:
    return G.by_node(kg.harmonic(G.graph).values)


@register(x=_PLAIN, y=_PLAIN, weight=_PLAIN, nodes=_PLAIN)
def degree_assortativity_coefficient(
    G: Input, x: str = "out", y: str = "in", weight: Any = None, nodes: Any = None
) -> float:
    if not G.graph.directed and G.loops().any():
        raise NotImplementedError("kvgraph counts an undirected loop as two pairs of ends, NetworkX as one")
    return kg.assortativity(G.graph)


def _shares(G: Input, degrees: np.ndarray) -> dict[Any, float]:
    """Return each node's degree as a share of the other nodes. A lone node gets 1, as in NetworkX."""
    if len(G) <= 1:
        return G.by_node(np.ones_like(degrees))
    return G.by_node(degrees * (1 / (len(G) - 1)))
