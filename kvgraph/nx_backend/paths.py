"""Shortest paths, and the nodes that they reach."""

from __future__ import annotations

from typing import Any

import networkx as nx
import numpy as np

import kvgraph as kg
from kvgraph.nx_backend.inputs import EXACT, Input
from kvgraph.nx_backend.registry import register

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
    if cutoff is not None and cutoff < 0:
        return dict.fromkeys(sources, 0)
    return _nearest_first(G, distances, True if cutoff is None else ~(distances > cutoff))


@register()
def dijkstra_path_length(G: Input, source: Any, target: Any, weight: Any = "weight") -> Any:
    distances, end = _distances(G, [source], weight), G.id_of(target)
    if end is None or (distance := distances[G.graph.index_of(end)].item()) < 0:
        raise nx.NetworkXNoPath(f"no path leads from {source} to {target}")
    return distance


@register(method=_METHOD)
def shortest_path_length(
    G: Input, source: Any = None, target: Any = None, weight: Any = None, method: str = "dijkstra"
) -> Any:
    if source is None and target is None:
        raise NotImplementedError("kvgraph needs a source or a target")
    if source is None:
        return _nearest_first(G, _distances(G, [target], weight, reverse=True), True)
    if target is None:
        return _nearest_first(G, _distances(G, [source], weight), True)
    if weight is None:
        G.require(source, role="Source")
        G.require(target, role="Target")
    return dijkstra_path_length(G, source, target, weight)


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


def _hops(G: Input, graph: kg.Graph, source: Any) -> np.ndarray:
    return kg.bfs(graph, G.require(source, nx.NetworkXError)).values


def _by_hops(G: Input, graph: kg.Graph, start: Any, cutoff: Any) -> dict[Any, int]:
    hops = kg.bfs(graph, start).values
    # NetworkX goes on from each level that is below the cutoff, so a fraction rounds up.
    return _nearest_first(G, hops, True if cutoff is None else (hops == 0) | (hops - 1 < cutoff))


def _distances(G: Input, sources: Any, weight: Any, reverse: bool = False) -> np.ndarray:
    """Return the distances by index, -1 where there is no path. They are integers if the weights are."""
    graph, whole = (G.graph, True) if weight is None else G.weighted(weight)[:2]
    graph, starts = kg.reverse(graph) if reverse else graph, [G.require(source) for source in sources]
    if weight is None:
        return kg.bfs(graph, starts).values
    found = kg.sssp(graph, starts).values
    distances = np.where(np.isinf(found), -1, found)
    if whole and distances.max() >= EXACT:
        raise NotImplementedError("kvgraph's distances are floats, which would round these integers")
    return distances.astype(np.int64) if whole else distances


def _nearest_first(G: Input, distances: np.ndarray, wanted: Any) -> dict[Any, Any]:
    indexes = np.flatnonzero((distances >= 0) & wanted)
    return G.by_node(distances, indexes[np.argsort(distances[indexes], kind="stable")])
