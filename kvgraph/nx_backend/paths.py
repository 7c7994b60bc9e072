"""Shortest paths, and the nodes that they reach."""

from __future__ import annotations

import math
from typing import Any

import networkx as nx
import numpy as np

import kvgraph as kg
from kvgraph.nx_backend.components import is_strongly_connected
from kvgraph.nx_backend.inputs import Input, NativeInput
from kvgraph.nx_backend.registry import register
from kvgraph.nx_backend.weights import Weighted

#: Lengths within this factor may be equal when they are summed in another order.
_ROUNDING = 1 + 1e-12
#: Why any `method` but Dijkstra's is declined.
_METHOD = "kvgraph takes no negative weights, which are what other methods are for"


@register()
def single_source_shortest_path_length(G: Input, source: Any, cutoff: Any = None) -> dict[Any, int]:
    return _by_hops(G, G.graph, G.require(source, role="Source"), cutoff)


@register()
def single_target_shortest_path_length(G: Input, target: Any, cutoff: Any = None) -> dict[Any, int]:
    return _by_hops(G, kg.reverse(G.graph), G.require(target, role="Target"), cutoff)


@register()
def single_source_dijkstra_path_length(
    G: Input, source: Any, cutoff: Any = None, weight: Any = "weight"
) -> dict[Any, Any]:
    return multi_source_dijkstra_path_length(G, [source], cutoff, weight)


@register()
def multi_source_dijkstra_path_length(
    G: Input, sources: Any, cutoff: Any = None, weight: Any = "weight"
) -> dict[Any, Any]:
    if not sources:
        raise ValueError("there are no sources to measure from")
    distances = _distances(G, sources, weight)
    if cutoff is None:
        return _nearest_first(G, distances)
    if cutoff < 0:
        return dict.fromkeys(sources, 0)
    return _nearest_first(G, distances, wanted=~(distances > cutoff))  # a cutoff of NaN cuts nothing off


@register()
def dijkstra_path_length(G: Input, source: Any, target: Any, weight: Any = "weight") -> Any:
    distances = _distances(G, [source], weight)
    end = G.id_of(target)
    distance = -1 if end is None else distances[G.graph.index_of(end)].item()
    if distance < 0:
        raise nx.NetworkXNoPath(f"no path leads from {source} to {target}")
    return distance


@register(method=_METHOD)
def shortest_path_length(
    G: Input, source: Any = None, target: Any = None, weight: Any = None, method: str = "dijkstra"
) -> Any:
    if source is None and target is None:
        raise NotImplementedError("kvgraph needs a source or a target")
    if source is None:
        return _nearest_first(G, _distances(G, [target], weight, reverse=True))
    if target is None:
        return _nearest_first(G, _distances(G, [source], weight))
    if weight is None:
        G.require(source, role="Source")
        G.require(target, role="Target")
    return dijkstra_path_length(G, source, target, weight)


@register(method=_METHOD)
def shortest_path(
    G: Input, source: Any = None, target: Any = None, weight: Any = None, method: str = "dijkstra"
) -> list[Any]:
    if source is None or target is None:
        raise NotImplementedError("kvgraph needs both a source and a target")
    path = _path(G, source, target, weight)
    if path is None:
        raise nx.NetworkXNoPath(f"no path leads from {source} to {target}")
    if isinstance(G, NativeInput):
        return path
    if _has_rival(G, path, weight):
        raise NotImplementedError("kvgraph may choose another of several shortest paths than NetworkX")
    return list(G.nodes[path])


@register()
def has_path(G: Input, source: Any, target: Any) -> bool:
    return _path(G, source, target, None) is not None


@register(distance="kvgraph's neighbourhoods count hops")
def ego_graph(
    G: Input, n: Any, radius: Any = 1, center: bool = True, undirected: bool = False, distance: Any = None
) -> Any:
    ego = G.require(n, role="Source")
    hops = len(G) if radius is None else min(max(radius, 0), len(G))
    near = set(kg.neighborhood(G.graph, ego, math.ceil(hops), directed=not undirected).ids.tolist())
    return G.subgraph(near if center else near - {ego})


@register(e="with the eccentricities given, nothing is left to compute", weight="kvgraph counts hops")
def diameter(G: Input, e: Any = None, usebounds: bool = False, weight: Any = None) -> int:
    if not len(G):
        raise ValueError("a graph without nodes has no diameter")
    if not is_strongly_connected(G):
        raise nx.NetworkXError("the diameter is infinite, since some node has no path to another")
    return kg.diameter(G.graph)


@register()
def descendants(G: Input, source: Any) -> set[Any]:
    return set(G.nodes[_hops(G, G.graph, source) > 0].tolist())


@register()
def ancestors(G: Input, source: Any) -> set[Any]:
    return set(G.nodes[_hops(G, kg.reverse(G.graph), source) > 0].tolist())


@register()
def descendants_at_distance(G: Input, source: Any, distance: int) -> set[Any]:
    hops = _hops(G, G.graph, source)
    return set(G.nodes[(hops >= 0) & (hops == distance)].tolist())


def _path(G: Input, source: Any, target: Any, weight: Any) -> list[Any] | None:
    graph = G.graph if weight is None else G.weighted(weight).graph
    ends = G.require(source, role="Source"), G.require(target, role="Target")
    return kg.shortest_path(graph, *ends, weighted=weight is not None)


def _has_rival(G: Input, path: list[int], weight: Any) -> bool:
    """Return whether another edge reaches one of a path's nodes as soon as the path does.

    The path is a list of indexes.
    """
    distances = _distances(G, [G.nodes[path[0]]], weight)
    before = np.full(len(G), -1)  # each node's predecessor on the path
    before[path[1:]] = path[:-1]
    graph = G.graph if weight is None else G.weighted(weight).graph
    for edges in graph.edges(both_ways=True, indexes=True):
        near = edges["source"].to_numpy()
        far = edges["target"].to_numpy()
        lengths = 1 if weight is None else edges["weight"].to_numpy()
        joins_path = (before[far] >= 0) & (near != before[far]) & (near != far)
        is_reached = distances[near] >= 0
        is_as_short = distances[near] + lengths <= distances[far] * _ROUNDING
        if (joins_path & is_reached & is_as_short).any():
            return True
    return False


def _hops(G: Input, graph: kg.Graph, source: Any) -> np.ndarray:
    return kg.bfs(graph, G.require(source, nx.NetworkXError)).values


def _by_hops(G: Input, graph: kg.Graph, start: Any, cutoff: Any) -> dict[Any, int]:
    hops = kg.bfs(graph, start).values
    if cutoff is None:
        return _nearest_first(G, hops)
    # NetworkX goes on from each depth that is below the cutoff, so a fraction rounds up.
    return _nearest_first(G, hops, wanted=(hops == 0) | (hops - 1 < cutoff))


def _distances(G: Input, sources: Any, weight: Any, reverse: bool = False) -> np.ndarray:
    """Return the distances by index, -1 where there is no path. They are integers if the weights are."""
    graph, whole = Weighted(G.graph) if weight is None else G.weighted(weight)
    if reverse:
        graph = kg.reverse(graph)
    starts = [G.require(source) for source in sources]
    if weight is None:
        return kg.bfs(graph, starts).values
    found = kg.sssp(graph, starts).values
    distances = np.where(np.isinf(found), -1, found)
    return distances.astype(np.int64) if whole else distances


def _nearest_first(G: Input, distances: np.ndarray, wanted: Any = True) -> dict[Any, Any]:
    """Return the distances by node, ascending, of the nodes that are reached and `wanted`."""
    indexes = np.flatnonzero((distances >= 0) & wanted)
    return G.by_node(distances, indexes[np.argsort(distances[indexes], kind="stable")])
