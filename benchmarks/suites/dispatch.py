"""NetworkX against kvgraph as its backend, on the least graphs that `should_run` accepts, and some others.

Times are CPU seconds of all threads. kvgraph's include loading kvgraph and copying the graph.
"""

from __future__ import annotations

import gc
import importlib.util
import math
import time
from collections.abc import Iterator
from typing import Any

from benchmarks.harness import Bench, Row
from benchmarks.meter import Meter, expect

SHAPES = ("power law", "grid", "cycle", "triangles")
#: Functions that `should_run` never accepts, with arguments. Their rows show why.
REFUSED = {
    "number_connected_components": {},
    "single_source_dijkstra_path_length": {"source": 0},
    "pagerank": {},
}
REFUSED_EDGES = 200_000
QUICK_NODES = 300


def run(bench: Bench) -> dict[str, list[Row]]:
    if not importlib.util.find_spec("networkx"):
        return {}
    rows = []
    ratios = []
    for name, given, shape, nodes in _cases() if bench.full else _quick_cases():
        row = bench.must(both_ways, name=name, given=given, shape=shape, nodes=nodes)
        if row["accepted"]:
            ratios.append(row["seconds"] / row["networkx_seconds"])
        rows.append(
            {
                "Function": name + "".join(f", {key}={value}" for key, value in given.items()),
                "Graph": shape,
                "Edges": row["edges"],
                "NetworkX, s": row["networkx_seconds"],
                "kvgraph, s": row["seconds"],
                "Accepted": "yes" if row["accepted"] else "no",
            }
        )
    bench.at_most("The worst call that `should_run` accepts, against NetworkX", max(ratios, default=None), 1)
    return {"dispatch": rows}


def _cases() -> Iterator[tuple[str, Row, str, int]]:
    """Yield a function, its arguments, a shape and a number of nodes."""
    import networkx as nx

    from kvgraph.nx_backend import gains

    for shape in SHAPES:
        for name, visits in gains.LEAST_VISITS.items():
            if (name, shape) != ("diameter", "triangles"):  # that one is infinite
                yield name, {}, shape, math.isqrt(visits)
        # The other two functions of triangles do the work of the first.
        yield "clustering", {}, shape, _nodes_for(gains.LEAST_EDGES["clustering"], shape)
        if "networkx" in nx.community.leiden_communities.backends:
            nodes = _nodes_for(gains.LEAST_EDGES["leiden_communities"], shape)
            yield "leiden_communities", {"metric": "modularity", "seed": 0}, shape, nodes
    nodes = gains.LEAST_VISITS["betweenness_centrality"] // gains.LEAST_SEARCHES
    yield "betweenness_centrality", {"k": gains.LEAST_SEARCHES, "seed": 0}, "grid", nodes
    for name, given in REFUSED.items():
        yield name, given, "power law", _nodes_for(REFUSED_EDGES, "power law")


def _quick_cases() -> list[tuple[str, Row, str, int]]:
    return [(name, {}, "power law", QUICK_NODES) for name in ("clustering", "harmonic_centrality")]


def _nodes_for(edges: int, shape: str) -> int:
    """Return the nodes with which a shape has a little more than `edges` edges."""
    edges_per_node = {"power law": 4, "grid": 2, "cycle": 1, "triangles": 1}[shape]
    return int(1.02 * edges / edges_per_node)


def _network(shape: str, nodes: int) -> Any:
    import networkx as nx

    if shape == "power law":
        return nx.barabasi_albert_graph(nodes, 4, seed=0)
    if shape == "grid":
        side = math.ceil(math.sqrt(nodes))
        return nx.convert_node_labels_to_integers(nx.grid_2d_graph(side, side))
    if shape == "cycle":
        return nx.cycle_graph(nodes)
    return nx.caveman_graph(nodes // 3, 3)


def both_ways(meter: Meter, name: str, given: Row, shape: str, nodes: int) -> Row:
    import networkx as nx

    from kvgraph.nx_backend.interface import should_run

    network = _network(shape, nodes)
    gc.freeze()  # or one of the two calls might pay for a collection that walks the whole graph
    function = getattr(nx if hasattr(nx, name) else nx.community, name)

    started = time.process_time()
    accepted = should_run(name, (network,), given) is True
    found = function(network, **given, backend="kvgraph")
    between = time.process_time()
    expected = function(network, **given, backend="networkx")
    ended = time.process_time()
    meter.stop()

    if name == "leiden_communities":
        ours, theirs = (nx.community.modularity(network, parts) for parts in (found, expected))
        expect(ours > theirs - 0.02, "the communities' modularity")
    elif isinstance(expected, dict):
        if name == "pagerank":  # NetworkX's tolerance grows with the nodes
            expected = function(network, tol=1e-12, max_iter=1000, backend="networkx")
        expect(all(math.isclose(found[node], expected[node], rel_tol=1e-4) for node in expected), name)
    else:
        expect(found == expected, name)
    return {
        "seconds": between - started,
        "networkx_seconds": ended - between,
        "accepted": accepted,
        "edges": network.number_of_edges(),
    }
