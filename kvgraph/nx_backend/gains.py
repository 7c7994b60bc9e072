"""Which calls on a NetworkX graph kvgraph answers sooner than NetworkX does.

Copying a graph takes as long as several searches of it in Python, and a process's first call takes a second
or two to load kvgraph. So only a function that costs NetworkX much more than a pass over the edges can gain,
and only on a large graph. The benchmarks' `dispatch` suite measures each at the limits below.
"""

from __future__ import annotations

from typing import Any

import networkx as nx

from kvgraph.nx_backend import OPTIONS
from kvgraph.nx_backend.signatures import arguments_of, differs, signature_of

#: The edges from which each of these functions gains.
LEAST_EDGES = {
    "clustering": 1_000_000,
    "average_clustering": 1_000_000,
    "transitivity": 1_000_000,
    "leiden_communities": 250_000,
    "leiden_partitions": 250_000,
}
#: These search from every node, or from `k` nodes. Each gains from this product of searches and nodes.
LEAST_VISITS = {
    "betweenness_centrality": 9_000_000,
    "harmonic_centrality": 25_000_000,
    "diameter": 25_000_000,
}
#: The searches that make up for copying the graph.
LEAST_SEARCHES = 100
#: The nodes that a search has to find in each hop, on average, to make up for a superstep.
_LEAST_WIDTH = 10
#: The searches that are tried, to learn the graph's shape.
_TRIALS = 5
#: Parameters that may have any value. Another, such as `nodes` or `usebounds`, can spare NetworkX most work.
_FREE = ("G", "k", "seed", "normalized", "count_zeros", "resolution", "metric")


def why_no_gain(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str | None:
    """Return why a call is better left to NetworkX, or None if it is not."""
    if not kwargs.keys().isdisjoint(OPTIONS):
        return None  # NetworkX would refuse a run option
    if name not in LEAST_EDGES and name not in LEAST_VISITS:
        return "NetworkX is done in about the time that copying the graph takes"
    parameters = signature_of(name).parameters
    if not kwargs.keys() <= parameters.keys():
        return "a keyword is for another backend"
    arguments = arguments_of(name, args, kwargs)
    for parameter, value in arguments.items():
        if parameter not in _FREE and differs(value, parameters[parameter].default):
            return f"kvgraph is not known to be faster with {parameter}="
    graph = arguments["G"]
    if name in LEAST_EDGES:
        return "the graph is small" if graph.number_of_edges() < LEAST_EDGES[name] else None
    searches = arguments.get("k") or len(graph)
    if searches < LEAST_SEARCHES or searches * len(graph) < LEAST_VISITS[name]:
        return "the searches are few or the graph is small"
    if not _has_wide_searches(graph):
        return "a search reaches few nodes, or takes many hops"
    return None


def _has_wide_searches(graph: Any) -> bool:
    """Return whether most of a few searches reach half of the nodes, and in few hops."""
    nodes = list(graph)
    wide = 0
    for trial in range(_TRIALS):
        source = nodes[trial * len(nodes) // _TRIALS]
        hops = nx.single_source_shortest_path_length(graph, source, backend="networkx")
        if 2 * len(hops) >= len(nodes) and len(hops) >= _LEAST_WIDTH * max(hops.values()):
            wide += 1
    return 2 * wide > _TRIALS
