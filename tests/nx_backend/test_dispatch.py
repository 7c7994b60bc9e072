"""How calls reach kvgraph: registration, run options, the cache, and what is declined."""

import copy
import inspect
import pickle
from fractions import Fraction

import networkx as nx
import numpy as np
import pytest
from networkx.utils.backends import _registered_algorithms

import kvgraph as kg
from kvgraph.nx_backend import OPTIONS, backend_info, gains, interface, signatures
from kvgraph.nx_backend.functions import FUNCTIONS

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
        assert nx.closeness_centrality(nx.star_graph(1000))[0] == 1
        assert not {"numba", "numpy", "pyarrow"} & sys.modules.keys()
    """
    assert run_python(script) == "kvgraph kvgraph.nx_backend kvgraph.wiring"


def test_the_listed_functions_are_there_with_the_parameters_of_networkx():
    def parameters(function):
        return {name: each.default for name, each in inspect.signature(function).parameters.items()}

    assert backend_info()["functions"].keys() == FUNCTIONS.keys()
    assert set(OPTIONS) < kg.RunOptions.__annotations__.keys()
    for name, function in FUNCTIONS.items():
        ours, theirs = parameters(function.answer), parameters(_registered_algorithms[name].orig_func)
        assert ours.keys() - {"method", "metric", "theta"} <= theirs.keys() <= ours.keys()
        assert all(theirs[key] == ours[key] for key in function.reasons.keys() & theirs.keys())


@pytest.fixture
def later_release(monkeypatch):
    """Give `is_connected` a parameter that kvgraph has not heard of."""

    def is_connected(G, strictly=True):
        pass

    monkeypatch.setattr(nx, "is_connected", is_connected)
    signatures.signature_of.cache_clear()
    yield
    signatures.signature_of.cache_clear()


@pytest.mark.parametrize("given", [{}, {"strictly": False}])
def test_a_parameter_of_a_later_release_is_declined_even_at_its_default(later_release, given):
    with pytest.raises(NotImplementedError, match="does not know the parameter 'strictly'"):
        interface.is_connected(interface.convert_from_nx(path(1)), **given)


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


def test_a_changed_weight_is_seen():
    G = path(2, 3)
    for weight, distance in ((2, 5), (10, 13), (10.0, 13.0), (0.5, 3.5)):
        G[0][1]["weight"] = weight
        found = nx.dijkstra_path_length(G, 0, 2, backend="kvgraph")
        assert found == distance and type(found) is type(distance)
    del G[0][1]["weight"]
    assert nx.dijkstra_path_length(G, 0, 2, backend="kvgraph") == 4
    G[0][1]["weight"] = -1
    for _ in range(2):
        with pytest.raises(NotImplementedError):
            nx.dijkstra_path_length(G, 0, 2, backend="kvgraph")


def test_by_priority_small_questions_stay_with_networkx():
    G = nx.star_graph(1000)
    with nx.config.backend_priority(algos=["kvgraph"]):
        assert nx.closeness_centrality(G)[0] == 1
        assert nx.single_source_shortest_path_length(G, 1, cutoff=1) == {1: 0, 0: 1}
    assert "backends" not in G.__networkx_cache__


@pytest.mark.long
def test_by_priority_a_gain_or_a_run_option_comes_to_kvgraph():
    large, small = nx.star_graph(5000), nx.star_graph(3)
    with nx.config.backend_priority(algos=["kvgraph"]):
        assert nx.harmonic_centrality(large)[0] == 5000
        assert nx.is_connected(small, memory="64MB")
    assert "backends" in large.__networkx_cache__ and "backends" in small.__networkx_cache__


@pytest.mark.parametrize(
    ("name", "make", "given", "is_gain"),
    [
        ("betweenness_centrality", lambda: nx.star_graph(3000), {"normalized": False}, True),
        ("betweenness_centrality", lambda: nx.star_graph(2000), {}, False),
        ("betweenness_centrality", lambda: nx.star_graph(3000), {"k": 100}, False),
        ("betweenness_centrality", lambda: nx.star_graph(10_000), {"k": 1000}, True),
        ("betweenness_centrality", lambda: nx.star_graph(3000), {"get_chunks": "chunks"}, False),
        ("harmonic_centrality", lambda: nx.grid_2d_graph(75, 75), {}, True),
        ("harmonic_centrality", lambda: nx.cycle_graph(5000), {}, False),
        ("harmonic_centrality", lambda: nx.caveman_graph(2000, 3), {}, False),
        ("harmonic_centrality", lambda: nx.balanced_tree(6, 5, nx.DiGraph), {}, False),
        ("diameter", lambda: nx.star_graph(5000), {}, True),
        ("diameter", lambda: nx.star_graph(5000), {"usebounds": True}, False),
        ("clustering", lambda: nx.star_graph(100), {}, True),
        ("clustering", lambda: nx.star_graph(99), {}, False),
        ("clustering", lambda: nx.star_graph(100), {"nodes": 0}, False),
        ("pagerank", lambda: nx.star_graph(3000), {}, False),
        ("has_path", lambda: nx.star_graph(3000), {"source": 0, "target": 1}, False),
    ],
)
def test_should_run_accepts_only_gains(name, make, given, is_gain, monkeypatch):
    monkeypatch.setitem(gains.LEAST_EDGES, "clustering", 100)
    assert (interface.should_run(name, (make(),), given) is True) == is_gain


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
    with pytest.raises(NotImplementedError) as raised:
        _registered_algorithms[name](G, **given, backend="kvgraph")
    assert reason in str(raised.value.__cause__)


@pytest.mark.parametrize(
    "weight", [-1, float("nan"), float("inf"), None, "2", Fraction(1, 3), 2**53 + 1, 2**52]
)
def test_weights_that_floats_would_change_are_declined(weight):
    with pytest.raises(NotImplementedError) as raised:
        nx.single_source_dijkstra_path_length(path(weight, 2**52 + 1), 0, backend="kvgraph")
    assert str(raised.value.__cause__).startswith("kvgraph")


@pytest.mark.parametrize("weight", [np.int64(2**53 + 1), np.int64(-(2**53) - 1), np.uint64(2**64 - 1)])
@pytest.mark.parametrize("is_native", [False, True])
def test_one_integer_that_a_float_would_change_is_declined(weight, is_native):
    if is_native:
        G = kg.Graph.from_edges([0], [1], directed=False, attributes={"cost": np.array([weight])})
    else:
        G = nx.Graph([(0, 1, {"cost": weight})])
    with pytest.raises(NotImplementedError) as raised:
        nx.minimum_spanning_tree(G, weight="cost", backend="kvgraph")
    assert "could round" in str(raised.value.__cause__)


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
