"""Each registered function against NetworkX's own, on seeded graphs. KVGRAPH_FUZZ=400 asks for more."""

import functools
import inspect
import math
import os
import random
from collections import Counter
from collections.abc import Iterator

import networkx as nx
import numpy as np
import pytest

import kvgraph as kg
from kvgraph.nx_backend.functions import FUNCTIONS

SEEDS = range(int(os.environ.get("KVGRAPH_FUZZ", 12)))
CLASSES = (nx.Graph, nx.DiGraph, nx.MultiGraph, nx.MultiDiGraph)
HAS_METRIC = "metric" in inspect.signature(nx.community.leiden_communities).parameters
MIXED = [3, "3", (1, 2), 2.5, frozenset([1]), -(10**30), "", 0, b"x", (), "zoo"]


@functools.cache
def network(seed):
    """Nodes of mixed types, with loops in some graphs and some weights missing."""
    draw, G = random.Random(seed), CLASSES[seed % 4](seed=seed)
    nodes = draw.sample(MIXED, draw.randint(5, len(MIXED)) if seed % 11 < 10 else seed % 3)
    G.add_nodes_from(nodes, color="red")
    for _ in range(draw.randint(len(nodes), 2 * len(nodes))):
        u, v = draw.choice(nodes), draw.choice(nodes)
        if u != v or seed % 3 == 2:
            data = {"weight": draw.randint(seed % 5 > 0, 4), "length": draw.randint(1, 40) / 8}
            G.add_edge(u, v, **{key: value for key, value in data.items() if draw.random() < 0.9})
    return G


@functools.cache
def native(seed):
    """The same shape as a kvgraph graph, with text or integer ids, and the NetworkX graph it stands for."""
    G = nx.convert_node_labels_to_integers(network(seed))
    name = (lambda node: f"n{node}") if seed // 4 % 2 else (lambda node: 7 * node - 20)
    edges = list(G.edges(data=True))
    graph = kg.Graph.from_edges(
        [name(u) for u, _, _ in edges],
        [name(v) for _, v, _ in edges],
        [data.get("weight", 1) for _, _, data in edges] if seed % 7 else None,
        G.is_directed(),
        vertices=list(map(name, G)),
        attributes={"length": [data.get("length", math.nan) for _, _, data in edges]},
    )
    return graph, kg.to_networkx(graph)


def arguments(name, nodes, draw):
    """Draw a value for each parameter. Those that are always declined keep their defaults."""

    def node():
        return draw.choice(nodes) if nodes and draw.random() < 0.9 else "absent"

    def some():
        return [node() for _ in range(3)]

    labels = [draw.randrange(3) for _ in nodes]
    parts = [{each for each, own in zip(nodes, labels, strict=True) if own == label} for label in range(3)]
    weights = ["weight", "length", None]
    choices = {
        "source": [node()],
        "target": [node()],
        "n": [node()],
        "sources": [some()],
        "root": [None, node()],
        "nodes": [None, some(), *([node()] * (name != "average_clustering"))],
        "weight": weights,
        "distance": [0, 1, 2, -1],
        "cutoff": [None, None, 0, 1, 2.5, -1],
        "k": [None, 1, 2, 3 if name.startswith("between") else 0],
        "count_zeros": [True, False],
        "communities": [parts, parts, parts, parts[1:], [*parts, {node()}]],
        "resolution": [1, 0.5],
        "alpha": [0.85, 0.5, 0],
        "personalization": [None, dict(zip(some(), [1, 2, 0], strict=True))],
        "normalized": [True, False],
        "seed": [draw.randrange(100)],
        "radius": [1, 2, 0, 1.5],
        "center": [True, False],
        "undirected": [True, False],
        "tol": [1e-10],
        "max_iter": [1000],
    }
    if name == "shortest_path_length":
        choices[draw.choice(["source", "target"])] += [None]
    function = FUNCTIONS[name]
    wanted = function.answer.__annotations__.keys() - function.reasons.keys()
    return {key: draw.choice(values) for key, values in choices.items() if key in wanted}


def outcome(name, graph, given, backend):
    try:
        found = getattr(nx if hasattr(nx, name) else nx.community, name)(graph, **given, backend=backend)
        return ("iterator", list(found)) if isinstance(found, Iterator) else found
    except Exception as error:
        return type(error)


def assert_same(found, expected):
    if isinstance(expected, nx.Graph):
        assert type(found) is type(expected)
        assert nx.utils.graphs_equal(found, expected)
    elif isinstance(expected, dict):
        assert type(found) is type(expected) and found.keys() == expected.keys()
        for key in expected:
            assert_same(found[key], expected[key])
    elif isinstance(expected, list | tuple):
        assert type(found) is type(expected)
        for pair in zip(found, expected, strict=True):
            assert_same(*pair)
    elif isinstance(found, float):  # where NetworkX has a mixture of integers and floats too
        assert type(found) is float and found == pytest.approx(expected, abs=1e-7, nan_ok=True)
    else:
        assert type(found) is type(expected) and found == expected


def complete(G):
    """Return a copy in which no weight is missing."""
    G = G.copy()
    for *_, data in G.edges(data=True):
        data.update({"weight": 1, "length": 1} | data)
    return G


def settled(name, found, G):
    """Check an answer that may differ from NetworkX's in a tie, and return what has to be the same."""
    if isinstance(found, type):
        return found
    if name == "bridges":
        return Counter(map(frozenset, found[1]))
    if name == "strongly_connected_components":
        place = {node: place for place, members in enumerate(found[1]) for node in members}
        assert all(place[u] >= place[v] for u, v in G.edges())
        return set(map(frozenset, found[1]))
    if name == "hits" and len(G):  # among tied singular vectors, NetworkX draws one at random
        matrix = nx.to_numpy_array(G)
        if np.isclose(*np.linalg.svd(matrix, compute_uv=False)[:2]):
            scores = np.array([found[1][node] for node in G])
            scores /= np.linalg.norm(scores)
            return float(scores @ matrix.T @ matrix @ scores)
    if name.endswith("path_length") and isinstance(found, dict):
        assert list(found.values()) == sorted(found.values())
    return found


def outline(name, found, G, given):
    """Return what the answers for a kvgraph graph and for its copy in NetworkX have to share."""
    if name == "shortest_path" and isinstance(found, list):
        length = nx.path_weight(complete(G), found, given["weight"]) if given["weight"] else len(found)
        return found[0], found[-1], nx.is_path(G, found), length
    if not isinstance(found, nx.Graph):
        return found
    edges = [(u, v, sorted(data.items())) for u, v, data in found.edges(data=True)]
    if not name.endswith("spanning_tree"):
        return set(found), sorted(edge if G.is_directed() else (*sorted(edge[:2]), edge[2]) for edge in edges)
    known = [(u, v, sorted(data.items())) for u, v, data in G.edges(data=True)]
    assert all(edge in known for edge in edges)
    return sorted(map(sorted, nx.connected_components(found))), len(edges), found.size(given["weight"])


@pytest.mark.long
@pytest.mark.filterwarnings("ignore:Note. conversions", "ignore::RuntimeWarning")
@pytest.mark.parametrize("kind", ["converted", "native"])
@pytest.mark.parametrize("name", [name for name in FUNCTIONS if not name.startswith("leiden")])
def test_an_answer_is_that_of_networkx(name, kind):
    answers = 0
    for seed in SEEDS:
        graph, G = native(seed) if kind == "native" else (network(seed),) * 2
        given = arguments(name, list(G), random.Random(f"{name} {kind} {seed}"))
        found = outcome(name, graph, given, None if kind == "native" else "kvgraph")
        if found is NotImplementedError:
            continue
        print(seed, given)
        answers += not isinstance(found, type)
        both = [found, outcome(name, G, given, "networkx")]
        if kind == "native":
            assert not isinstance(found, nx.Graph)
            both[0] = kg.to_networkx(found) if isinstance(found, kg.Graph) else found
            both = [outline(name, each, G, given) for each in both]
        assert_same(*(settled(name, each, G) for each in both))
    assert answers


@pytest.mark.filterwarnings("ignore:Note. conversions")
@pytest.mark.parametrize("seed", SEEDS[::2])
def test_leiden_gives_connected_parts_that_merge_level_by_level(seed):
    """The partitions are random, so NetworkX's own are not the same."""
    for graph, G in ((network(seed),) * 2, native(seed)):
        given = {"weight": "length", "seed": seed, "backend": "kvgraph"}
        if HAS_METRIC:
            given["metric"] = "cpm" if seed % 4 else "modularity"
        levels = list(nx.community.leiden_partitions(graph, **given))
        assert nx.community.leiden_communities(graph, **given) == levels[-1]
        for parts, wholes in zip(levels, [*levels[1:], [set(G)]], strict=True):
            assert nx.community.is_partition(G, parts)
            assert all(nx.is_connected(G.subgraph(part)) for part in parts)
            assert all(any(part <= whole for whole in wholes) for part in parts)


@pytest.mark.skipif(not HAS_METRIC, reason="before NetworkX 3.7, Leiden knows only modularity")
@pytest.mark.filterwarnings("ignore:Note. conversions")
@pytest.mark.parametrize(
    ("given", "sizes"),
    [
        ({"resolution": 1.1}, [1] * 10),
        ({"resolution": 0.9}, [5, 5]),
        ({"resolution": 0.05}, [5, 5]),
        ({"resolution": 0.03}, [10]),
        ({"resolution": 1.1, "metric": "modularity"}, [5, 5]),
    ],
)
def test_leiden_follows_the_default_metric_of_networkx(given, sizes):
    """Under the constant Potts model parts merge above a density: 1 in a clique, 1/25 between the two."""
    G = nx.barbell_graph(5, 0)
    for backend in ("networkx", "kvgraph"):
        parts = nx.community.leiden_communities(G, **given, seed=1, backend=backend)
        assert sorted(map(len, parts)) == sizes
        assert list(nx.community.leiden_partitions(G, **given, seed=1, backend=backend))[-1] == parts


@pytest.mark.skipif("method" not in inspect.signature(nx.hits).parameters, reason="new in NetworkX 3.7")
@pytest.mark.filterwarnings("ignore:Note. conversions")
def test_hits_has_the_limit_of_each_method():
    club = nx.karate_club_graph()
    assert_same(*(nx.hits(club, method="svd", backend=backend) for backend in ("kvgraph", "networkx")))
    # Where singular values tie, power iteration still has one limit, which its start decides.
    ties = [nx.star_graph(4), nx.path_graph(5), nx.DiGraph([(0, 1), (0, 2), (3, 5), (4, 5)])]
    ties.append(nx.disjoint_union(nx.star_graph(4), nx.cycle_graph(3)))
    ties.append(nx.DiGraph(nx.complete_bipartite_graph(2, 3)))
    ties[0].add_node("alone")
    for G in (club, *ties):
        assert_same(nx.hits(G, backend="kvgraph"), nx.hits(G, backend="networkx"))
    with pytest.raises(NotImplementedError):
        nx.hits(club, method="guess", backend="kvgraph")
