"""Connected, weak and strong components."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import networkx as nx
import numpy as np

import kvgraph as kg
from kvgraph.nx_backend.inputs import Input
from kvgraph.nx_backend.registry import register


@register()
def connected_components(G: Input) -> Iterator[set[Any]]:
    return G.groups(kg.components(G.graph).values)


@register()
def weakly_connected_components(G: Input) -> Iterator[set[Any]]:
    return connected_components(G)


@register()
def strongly_connected_components(G: Input) -> Iterator[set[Any]]:
    """As in NetworkX, a component comes after all that it reaches."""
    labels = kg.scc(G.graph)
    contracted = kg.contract(G.weighted(None).graph, labels)
    condensed = kg.subgraph(contracted, edges=lambda e: e.source_index != e.target_index)
    peeling = kg.program(value="int64", message="int64", combiner="sum")(_peel_sinks)
    rounds = -kg.run(kg.reverse(condensed), peeling, initial=kg.degrees(condensed, "out")).values
    places = np.argsort(np.argsort(rounds, kind="stable"))
    return G.groups(places[np.searchsorted(condensed.ids, labels.values)])


@register()
def number_connected_components(G: Input) -> int:
    return _count(kg.components(G.graph))


@register()
def number_weakly_connected_components(G: Input) -> int:
    return number_connected_components(G)


@register()
def number_strongly_connected_components(G: Input) -> int:
    return _count(kg.scc(G.graph))


@register()
def is_connected(G: Input) -> bool:
    return _is_one(G, number_connected_components)


@register()
def is_weakly_connected(G: Input) -> bool:
    return is_connected(G)


@register()
def is_strongly_connected(G: Input) -> bool:
    return _is_one(G, number_strongly_connected_components)


@register()
def node_connected_component(G: Input, n: Any) -> set[Any]:
    return set(G.nodes[kg.bfs(G.graph, G.require(n, KeyError)).values >= 0].tolist())


def _peel_sinks(v: Any, messages: np.ndarray) -> None:
    """Kahn's topological sort, on reversed edges.

    A value starts as the number of edges that are left. When none is, it becomes minus the superstep.
    """
    v.value -= messages[0] if len(messages) else 0
    if v.value == 0:
        v.value = -v.superstep
        v.send_to_neighbors(1)
    v.vote_to_halt()


def _count(labels: kg.Result) -> int:
    """Count the components: in each, one vertex is labelled with its own id."""
    count = 0
    for rows in labels.batches():
        ids = rows["id"].to_numpy(zero_copy_only=False)
        values = rows["value"].to_numpy(zero_copy_only=False)
        count += int(np.count_nonzero(ids == values))
    return count


def _is_one(G: Input, count: Callable[[Input], int]) -> bool:
    if not len(G):
        raise nx.NetworkXPointlessConcept("Connectivity is undefined without nodes")
    return count(G) == 1
