"""Triangles, clustering coefficients and cores."""

from __future__ import annotations

from typing import Any

import networkx as nx
import numpy as np

import kvgraph as kg
from kvgraph.nx_backend.inputs import Input
from kvgraph.nx_backend.registry import register

# Reasons for declining a call.
_DIRECTED = "kvgraph counts a directed graph's triangles as LDBC Graphalytics does"
_WEIGHTED = "kvgraph's clustering ignores weights"
_KNOWN = "with the core numbers given, nothing is left to compute"


@register()
def triangles(G: Input, nodes: Any = None) -> Any:
    if nodes is not None:
        _refuse_multigraph(G)
    return G.chosen(kg.triangles(G.graph).values, nodes)


@register(directed=_DIRECTED, weight=_WEIGHTED)
def clustering(G: Input, nodes: Any = None, weight: Any = None) -> Any:
    _refuse_multigraph(G)
    return G.chosen(kg.lcc(G.graph).values, nodes)


@register(directed=_DIRECTED, weight=_WEIGHTED)
def average_clustering(G: Input, nodes: Any = None, weight: Any = None, count_zeros: bool = True) -> float:
    _refuse_multigraph(G)
    shares = kg.lcc(G.graph).values
    if nodes is not None:
        shares = np.array(list(G.chosen(shares, nodes).values()))
    count = len(shares) if count_zeros else int(np.count_nonzero(shares))
    return float(shares.sum()) / count


@register(directed=_DIRECTED)
def transitivity(G: Input) -> float:
    _refuse_multigraph(G)
    total = kg.triangles(G.graph).aggregated["total"]
    if not total:
        return 0
    neighbors = (kg.degrees(G.graph).values - G.loops()).astype(np.float64)
    return 6 * total / float(neighbors @ (neighbors - 1))


@register()
def core_number(G: Input) -> dict[Any, int]:
    return G.by_node(_cores(G))


@register(core_number=_KNOWN)
def k_core(G: Input, k: Any = None, core_number: Any = None) -> Any:
    cores = _cores(G)
    return G.subgraph(cores >= (cores.max() if k is None else k))


@register(core_number=_KNOWN)
def k_shell(G: Input, k: Any = None, core_number: Any = None) -> Any:
    cores = _cores(G)
    return G.subgraph(cores == (cores.max() if k is None else k))


@register(core_number=_KNOWN)
def k_crust(G: Input, k: Any = None, core_number: Any = None) -> Any:
    cores = _cores(G)
    return G.subgraph(cores <= (cores.max() - 1 if k is None else k))


def _cores(G: Input) -> np.ndarray:
    graph = G.graph
    if G.loops().any():
        raise nx.NetworkXNotImplemented("Input graph has self loops, so it has no core numbers")
    if graph.directed and kg.order_pairs(graph, "first").num_edges < graph.num_edges:
        raise NotImplementedError("kvgraph counts a neighbour once, even with edges both ways")
    return kg.kcore(graph).values


def _refuse_multigraph(G: Input) -> None:
    if G.source.is_multigraph():
        raise nx.NetworkXNotImplemented("NetworkX does not define this for a multigraph")
