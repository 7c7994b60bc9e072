"""Bridges and spanning trees."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

import kvgraph as kg
from kvgraph.nx_backend.inputs import ConvertedInput, Input, NativeInput
from kvgraph.nx_backend.registry import register
from kvgraph.nx_backend.weights import from_attribute, from_networkx

#: What both spanning tree functions decline, and why.
_DECLINED = {
    "directed": "NetworkX has no spanning trees of directed graphs",
    "algorithm": "kvgraph breaks ties as Kruskal's algorithm does",
}


@register()
def bridges(G: Input, root: Any = None) -> Iterator[tuple[Any, Any]]:
    return _ends(G, _bridges(G, root))


@register()
def has_bridges(G: Input, root: Any = None) -> bool:
    return _bridges(G, root).num_edges > 0


@register(**_DECLINED)
def minimum_spanning_tree(
    G: Input, weight: Any = "weight", algorithm: str = "kruskal", ignore_nan: bool = False
) -> Any:
    return _forest(G, weight, ignore_nan, sign=1)


@register(**_DECLINED)
def maximum_spanning_tree(
    G: Input, weight: Any = "weight", algorithm: str = "kruskal", ignore_nan: bool = False
) -> Any:
    return _forest(G, weight, ignore_nan, sign=-1)


def _bridges(G: Input, root: Any) -> kg.Graph:
    if root is None:
        return kg.bridges(G.graph)
    reached = kg.bfs(G.graph, G.require(root)).values >= 0
    marked = kg.map_vertices(G.graph, {"reached": reached})
    return kg.bridges(kg.subgraph(marked, edges=lambda e: e.source_reached))


def _ends(G: Input, graph: kg.Graph) -> Iterator[tuple[Any, Any]]:
    for batch in graph.edges(indexes=True):
        sources = G.nodes[batch["source"].to_numpy()].tolist()
        targets = G.nodes[batch["target"].to_numpy()].tolist()
        yield from zip(sources, targets, strict=True)


def _forest(G: Input, weight: Any, ignore_nan: bool, sign: int) -> Any:
    """Return the forest that is lightest once the weights are multiplied by `sign`."""
    if isinstance(G, NativeInput):
        if weight != "weight":
            return _forest_by_attribute(G, weight, sign)
        return kg.spanning_forest(_without_nan(G.graph) if ignore_nan else G.graph, sign < 0)
    assert isinstance(G, ConvertedInput)
    network = G.source
    weights, _ = from_networkx(network, weight)
    edges = list(network.edges(keys=True, data=True) if network.is_multigraph() else network.edges(data=True))
    missing = np.isnan(weights)
    if missing.any() and not ignore_nan:
        raise ValueError(f"the edge {edges[missing.argmax()]} has NaN as its weight")
    # Ranks in place of weights leave no tie, and tell which edges were chosen.
    order = np.argsort(sign * weights, kind="stable")
    ranks = np.where(missing, np.nan, np.argsort(order))
    forest = network.__class__()
    forest.graph.update(network.graph)
    forest.add_nodes_from(network.nodes(data=True))
    if edges:
        chosen = kg.spanning_forest(_without_nan(G.copy(ranks))).edges().read_all()["weight"].to_numpy()
        chosen_ranks = np.sort(chosen).astype(np.int64)
        forest.add_edges_from(edges[position] for position in order[chosen_ranks])
    return forest


def _forest_by_attribute(G: NativeInput, weight: Any, sign: int) -> kg.Graph:
    """Return the forest by another attribute. Any weights of the graph's own wait under a spare name."""
    names = G.graph.edge_attributes
    spare = "_" + "".join(names)  # longer than any name in use
    graph, _ = from_attribute(G.graph, weight, {spare: "weight"} if "weight" in names else {})
    forest = kg.spanning_forest(graph, sign < 0)
    if "weight" in names:
        return kg.map_edges(forest, {"weight": spare, spare: None})
    return kg.map_edges(forest, {"weight": None}) if "weight" in forest.edge_attributes else forest


def _without_nan(graph: kg.Graph) -> kg.Graph:
    return kg.subgraph(graph, edges=lambda e: e.weight == e.weight)
