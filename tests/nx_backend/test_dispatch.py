"""How calls reach kvgraph: registration, run options, the cache, and what is declined."""

import copy
import inspect
import pickle
from fractions import Fraction

import networkx as nx
import pytest
from networkx.utils.backends import _registered_algorithms

import kvgraph as kg
from kvgraph.nx_backend import OPTIONS, backend_info, interface
from kvgraph.nx_backend.interface import FUNCTIONS

pytestmark = pytest.mark.filterwarnings("ignore:Note. conversions")


def path(*weights, kind=nx.Graph):
    return kind((node, node + 1, {"weight": weight}) for node, weight in enumerate(weights))


def test_importing_networkx_loads_nothing_heavy(run_python):
    script = """
        import sys
        import networkx as nx

        assert "kvgraph" in nx.pagerank.backends and "kvgraph" in nx.pagerank.__doc__
        assert nx.is_connected(nx.path_graph(3))
        watched = ("kvgraph", "numba", "numpy", "pyarrow")
        print(*sorted(name for name in sys.modules if name.startswith(watched)))
        nx.config.backend_priority = ["kvgraph"]
        assert nx.is_connected(nx.path_graph(3)) and "numba" not in sys.modules
    """
    assert run_python(script) == "kvgraph kvgraph.nx_backend kvgraph.wiring"


def test_the_listed_functions_are_there_with_the_parameters_of_networkx():
    def parameters(function):
        return [(name, each.default) for name, each in inspect.signature(function).parameters.items()]

    assert backend_info()["functions"].keys() == FUNCTIONS.keys()
    assert set(OPTIONS) < kg.RunOptions.__annotations__.keys()
    for name, function in FUNCTIONS.items():
        assert parameters(function.answer) == parameters(_registered_algorithms[name].orig_func)


@pytest.mark.parametrize("make", [lambda G: G, kg.read], ids=["converted", "native"])
def test_options_come_from_the_call_or_else_the_configuration(make, monkeypatch):
    seen, graph, components = [], make(nx.path_graph(4)), kg.components
    monkeypatch.setattr(kg, "components", lambda graph: seen.append(graph.options) or components(graph))
    with nx.config.backends.kvgraph(memory="64MB", threads=1):
        nx.is_connected(graph, backend="kvgraph")
        nx.is_connected(graph, backend="kvgraph", memory="32MB")
    nx.is_connected(graph, backend="kvgraph")
    assert [(each.memory, each.threads) for each in seen[:2]] == [(64_000_000, 1), (32_000_000, 1)]
    assert seen[2] == kg.read(nx.path_graph(4)).options
    with pytest.raises(kg.InputError, match="memory must be a size"):
        nx.is_connected(graph, backend="kvgraph", memory="much")
    with pytest.raises(TypeError, match="memroy"):
        nx.is_connected(graph, backend="kvgraph", memroy="1GB")


def test_a_graph_is_copied_once_until_it_changes_and_can_still_be_pickled(monkeypatch):
    G, copies, build = path(2, 3), [], kg.Graph.from_edges
    monkeypatch.setattr(kg.Graph, "from_edges", lambda *a, **k: copies.append(1) or build(*a, **k))
    assert nx.dijkstra_path_length(G, 0, 2, backend="kvgraph") == 5
    assert nx.is_connected(G, backend="kvgraph") and len(copies) == 1
    for twin in (pickle.loads(pickle.dumps(G)), copy.deepcopy(G), G):
        assert nx.dijkstra_path_length(twin, 0, 2, backend="kvgraph") == 5
        twin.add_edge(0, 2, weight=4)
        assert nx.dijkstra_path_length(twin, 0, 2, backend="kvgraph") == 4


def test_a_view_follows_its_graph():
    view = (G := nx.path_graph(4)).subgraph([0, 1, 3])
    assert not nx.is_connected(view, backend="kvgraph")
    G.add_edge(1, 3)
    assert nx.is_connected(view, backend="kvgraph")


def test_by_priority_only_large_graphs_come_to_kvgraph():
    for G, comes in ((nx.path_graph(10), False), (nx.path_graph(2000), True)):
        with nx.config.backend_priority(algos=["kvgraph"]):
            assert nx.is_connected(G)
        assert ("backends" in G.__networkx_cache__) == comes


class Complement(nx.Graph):
    def neighbors(self, n):
        return nx.non_neighbors(self, n)


@pytest.mark.parametrize(
    ("name", "G", "given", "reason"),
    [
        ("pagerank", path(1), {"dangling": {0: 1}}, "without edges"),
        ("clustering", path(1, kind=nx.DiGraph), {}, "LDBC"),
        ("clustering", path(1), {"weight": "weight"}, "ignores weights"),
        ("modularity", path(1, kind=nx.DiGraph), {"communities": [{0, 1}]}, "ignores direction"),
        ("shortest_path_length", path(1), {"source": 0, "weight": lambda *_: 2}, "not from a function"),
        ("minimum_spanning_tree", path(1), {"algorithm": "prim"}, "Kruskal"),
        ("core_number", path(1, kind=Complement), {}, "subclass"),
    ],
)
def test_arguments_are_declined_with_a_reason(name, G, given, reason):
    assert reason in interface.can_run(name, (G,), given)
    with pytest.raises(NotImplementedError):
        _registered_algorithms[name](G, **given, backend="kvgraph")


@pytest.mark.parametrize(
    "weight", [-1, float("nan"), float("inf"), None, "2", Fraction(1, 3), 2**53 + 1, 2**52]
)
def test_weights_that_floats_would_change_are_declined(weight):
    with pytest.raises(NotImplementedError) as raised:
        nx.single_source_dijkstra_path_length(path(weight, 2**52 + 1), 0, backend="kvgraph")
    assert str(raised.value.__cause__).startswith("kvgraph")


def test_ties_and_loops_that_networkx_treats_otherwise_are_declined():
    square, rounded = nx.cycle_graph(4), path(0.1, 0.2)
    rounded.add_edge(0, 2, weight=0.3)
    for call in (
        lambda: nx.shortest_path(square, 0, 2, backend="kvgraph"),
        lambda: nx.shortest_path(rounded, 0, 2, "weight", backend="kvgraph"),
        lambda: nx.betweenness_centrality(rounded, weight="weight", backend="kvgraph"),
        lambda: nx.degree_assortativity_coefficient(nx.Graph([(0, 0), (0, 1)]), backend="kvgraph"),
        lambda: nx.eigenvector_centrality(path(1, 1, kind=nx.DiGraph), backend="kvgraph"),
    ):
        with pytest.raises(NotImplementedError):
            call()
    assert nx.shortest_path(kg.read(square), 0, 2) == [0, 1, 2]


def test_pagerank_fails_to_converge_where_networkx_does():
    G = nx.path_graph(30)
    for max_iter in range(8, 14):
        outcomes = []
        for backend in ("kvgraph", "networkx"):
            try:
                outcomes.append(len(nx.pagerank(G, max_iter=max_iter, tol=1e-4, backend=backend)))
            except nx.PowerIterationFailedConvergence:
                outcomes.append(None)
        assert outcomes[0] == outcomes[1]


def test_a_kvgraph_graph_falls_back_only_if_asked():
    graph = kg.Graph.from_edge_tuples([("a", "b"), ("b", "a"), ("b", "c")])
    with pytest.raises(NotImplementedError):
        nx.core_number(graph)
    with nx.config(fallback_to_nx=True):
        assert nx.core_number(graph) == {"a": 2, "b": 2, "c": 1}


def test_a_kvgraph_graphs_weight_has_to_be_there(tmp_path):
    (roads := tmp_path / "roads.csv").write_text("source,target,km,lanes,name\n1,2,7.5,2,A1\n2,3,4,,A2\n")
    graph = kg.read(roads, weight="km", edge_attributes=["lanes", "name"])
    assert nx.shortest_path_length(graph, 1.0, 3, "weight") == 11.5
    assert nx.shortest_path_length(graph, 1, 3, "lanes") == 3
    for weight, error in (("km", "no edge attribute 'km'"), ("name", "does not hold numbers")):
        with pytest.raises(kg.InputError, match=error):
            nx.shortest_path_length(graph, 1, 3, weight)
    with pytest.raises(kg.InputError, match="numbers in 'km'"):
        nx.dijkstra_path_length(kg.read(roads), 1, 3)
    with pytest.raises(nx.NodeNotFound):
        nx.shortest_path_length(graph, "1")


@pytest.mark.parametrize("directed", [True, False])
def test_parallel_edges_are_found_across_blocks(small_partitions, directed):
    edges = [(hub, spoke) for hub in (0, 1, 6) for spoke in range(hub, 22)]
    with small_partitions():
        assert not kg.Graph.from_edge_tuples(edges, directed).is_multigraph()
        for repeat in ((0, 0), (1, 2), (6, 7), (6, 21)):
            assert kg.Graph.from_edge_tuples([*edges, repeat], directed).is_multigraph()
        assert kg.Graph.from_edge_tuples([*edges, (9, 1)], directed).is_multigraph() != directed
