import math
import os
from collections import Counter
from contextlib import contextmanager
from importlib import import_module
from unittest import mock

import igraph
import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kvgraph as kg
from kvgraph.algorithms import bitsets, spectral
from kvgraph.algorithms.searches import renumbering, summing
from kvgraph.algorithms.searches.choice import is_deep
from kvgraph.algorithms.searches.space import new_space
from kvgraph.clock import Times
from kvgraph.storage.budget import Budget
from kvgraph.toolkit import arrays, pacing
from tests.algorithms.samples import Sample, graph_of, run_options, samples
from tests.engine.routes import frontier
from tests.sweeps import examples

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning:igraph", "ignore:.*at src/:RuntimeWarning")


def positive(sample):
    """Weights at which many paths tie, some only but for rounding."""
    others = {0.0: 0.2, 0.5: 0.3, 2.7: 0.5}
    return Sample(sample.ids, [(a, b, others.get(w, w)) for a, b, w in sample.edges], sample.directed)


@contextmanager
def searching(singly):
    """Have any graph searched from one source at a time, or in step wherever that can be done."""
    with (
        mock.patch.multiple(
            import_module("kvgraph.algorithms.betweenness"), _SMALL=-1, is_deep=lambda _: singly
        ),
        mock.patch.object(import_module("kvgraph.algorithms.harmonic"), "is_deep", lambda _: singly),
    ):
        yield


def from_igraph(peer, weights=None):
    sources, targets = np.array(peer.get_edgelist()).T
    return kg.Graph.from_edges(sources, targets, weights, directed=False, vertices=np.arange(peer.vcount()))


def matrix_of(sample, weighted):
    return nx.to_numpy_array(sample.network(), sorted(sample.ids), weight="weight" if weighted else None)


@settings(max_examples=examples(30))
@given(samples(), run_options, st.booleans(), st.booleans(), st.booleans())
@pytest.mark.long
def test_betweenness_matches_igraph(small_partitions, sample, options, weighted, some, singly):
    sample = positive(sample)
    graph, peer, ids = sample.graph(small_partitions), sample.igraph(), sorted(sample.ids)
    expected = peer.betweenness(
        weights=peer.es["weight"] if weighted and sample.edges else None,
        sources=range(0, len(ids), 3) if some else None,
    )
    asked = {"weighted": weighted, "sources": ids[::3] if some else None}
    with searching(singly), frontier():
        result = kg.betweenness(graph, **asked)
    assert result.values == pytest.approx(expected, rel=1e-12, abs=1e-12)
    if singly or weighted or some or len(ids) < 12:
        with searching(singly), mock.patch.multiple(renumbering, _LARGE=0, _MANY_SOURCES=0):
            assert kg.betweenness(graph, **asked, **options).to_arrow().equals(result.to_arrow())


@pytest.mark.long
@pytest.mark.parametrize("weighted", [False, True])
def test_betweenness_of_a_mesh_has_the_same_bits_after_stops_and_on_any_threads(weighted, tmp_path):
    peer = igraph.Graph.Lattice([33, 34], circular=False)  # it has more paths than a float counts exactly
    weights = np.random.default_rng(2).integers(1, 4, peer.ecount()).astype(float)
    graph = from_igraph(peer, weights)
    with mock.patch.multiple(summing, _GROUPS_AT_ONCE=16, _USUAL_GROUP=9, _SUMS_AT_ONCE=500):
        expected = kg.betweenness(graph, weighted=weighted, threads=1).values
        with pytest.warns(kg.ConvergenceWarning):
            kg.betweenness(graph, weighted=weighted, threads=5, checkpoint=tmp_path, max_supersteps=3)
        with mock.patch.object(renumbering, "_LARGE", 0):
            resumed = kg.betweenness(graph, weighted=weighted, checkpoint=tmp_path, message_memory=0)
    assert resumed.values.tolist() == expected.tolist()
    assert expected == pytest.approx(peer.betweenness(weights=weights if weighted else None), rel=1e-12)


@pytest.mark.long
def test_meshes_and_small_components_are_deep_and_a_random_graph_is_not():
    def deep(graph):
        with kg.Job(graph) as job:
            return is_deep(job)

    assert deep(from_igraph(igraph.Graph.Lattice([40, 40], circular=False)))
    assert deep(kg.Graph.from_edges(range(0, 100, 2), range(1, 100, 2)))
    assert not deep(kg.Graph.from_edges(*np.random.default_rng(1).integers(0, 5000, (2, 15_000))))


@pytest.mark.long
def test_searches_whose_arrays_are_larger_than_the_budget_finish():
    graph = kg.Graph.from_edges([0, 700_000], [700_000, 9], [1.0, 1.0], vertices=np.arange(1_500_000))
    scores = kg.betweenness(graph, weighted=True, memory="8MB").values
    assert np.flatnonzero(scores).tolist() == [700_000]
    assert scores[700_000] == 1


@pytest.mark.long
@pytest.mark.parametrize("room", [0, 100_000, 400_000])
@pytest.mark.parametrize("renumbers", [False, True])
def test_searches_by_pages_give_the_bits_of_those_in_memory(room, renumbers):
    peer = igraph.Graph.Lattice([50, 50], circular=False) + igraph.Graph.Ring(9) + igraph.Graph(3)
    weights = np.random.default_rng(2).integers(1, 4, peer.ecount()).astype(float)
    graph = from_igraph(peer, weights)
    sources = list(range(0, peer.vcount(), 209))

    def results():
        by_hops = kg.betweenness(graph, sources=sources)
        by_weights = kg.betweenness(graph, sources=sources, weighted=True)
        return by_hops.values.tolist(), by_weights.values.tolist()

    expected = results()
    with (
        mock.patch.object(Budget, "for_one_thread", room),
        mock.patch.multiple(arrays, _LEAST_CACHE=0, USUAL_CACHE=0),
        mock.patch.multiple(renumbering, _LARGE=0 if renumbers else math.inf, _PATCH=50),
    ):
        assert results() == expected
    assert expected[1] == pytest.approx(peer.betweenness(sources=sources, weights=weights), rel=1e-12)


@pytest.mark.long
def test_harmonic_centrality_by_pages_matches_igraph():
    peer = igraph.Graph.Lattice([20, 20], circular=False) + igraph.Graph.Ring(100)
    graph = from_igraph(peer)
    with mock.patch.object(Budget, "for_one_thread", 0):
        scores = kg.harmonic(graph).values
    assert scores.tolist() == kg.harmonic(graph).values.tolist()
    assert scores == pytest.approx(peer.harmonic_centrality(normalized=False), rel=1e-12)


@pytest.mark.long
def test_a_flipped_byte_in_a_search_s_pages_is_an_error():
    graph = from_igraph(igraph.Graph.Ring(500))

    def damaged_space(*arguments):
        space = new_space(*arguments)
        place = space.notes.place
        os.pwrite(place.file.descriptor, b"x", place.offset + 5)
        return space

    with (
        mock.patch.object(Budget, "for_one_thread", 0),
        mock.patch.object(summing, "new_space", damaged_space),
        pytest.raises(kg.CorruptionError, match="damaged"),
    ):
        kg.betweenness(graph)


@pytest.mark.long
def test_approximate_harmonic_centrality_of_deep_graphs_is_close_and_exact_in_small_components():
    for peer in igraph.Graph.Lattice([60, 60], circular=False), igraph.Graph.Ring(4000):
        exact = peer.harmonic_centrality(normalized=False)
        estimate = kg.harmonic(from_igraph(peer), approximate=True).values
        assert 0.001 < np.mean(abs(estimate / exact - 1)) < 0.03
        with mock.patch.object(renumbering, "_LARGE", 0):
            assert kg.harmonic(from_igraph(peer), approximate=True).values.tolist() == estimate.tolist()
    triples = np.arange(3000).reshape(-1, 3)
    paths = kg.Graph.from_edges(triples[:, :2].ravel(), triples[:, 1:].ravel())
    assert kg.harmonic(paths, approximate=True).values.tolist() == [0, 1, 1.5] * 1000


@pytest.mark.parametrize("directed", [True, False])
def test_betweenness_is_normalized_and_sampled_as_networkx_scales_it(directed):
    network = nx.gnm_random_graph(150, 450, seed=1, directed=directed)
    graph, expected = kg.read(network), np.array(list(nx.betweenness_centrality(network).values()))
    assert kg.betweenness(graph, normalized=True).values == pytest.approx(expected)
    assert kg.betweenness(graph, 999, normalized=True).values == pytest.approx(expected)
    first, again, other = (kg.betweenness(graph, 75, normalized=True, seed=seed).values for seed in (1, 1, 2))
    assert first.tolist() == again.tolist() != other.tolist()
    assert first.sum() == pytest.approx(expected.sum(), rel=0.1)
    assert np.corrcoef(first, expected)[0, 1] > 0.9


@pytest.mark.long
@pytest.mark.parametrize(("weighted", "singly"), [(False, False), (False, True), (True, True)])
def test_more_paths_than_a_float_holds_are_counted_or_refused(weighted, singly):
    def chain(links):  # 4 ** links paths lead to its end
        return kg.Graph.from_edges([*range(links)] * 4, [*range(1, links + 1)] * 4, [1.0] * 4 * links)

    with searching(singly):
        scores = kg.betweenness(chain(900), sources=0, weighted=weighted).values
    assert scores == pytest.approx([0, *range(899, -1, -1)])
    with searching(singly), pytest.raises(kg.InputError, match="shortest paths lead to the vertex"):
        kg.betweenness(chain(1000), sources=0, weighted=weighted)


@pytest.mark.parametrize(
    ("edges", "asked", "words"),
    [
        ("a>b:0", {"weighted": True}, "from 'a' to 'b' has the weight 0"),
        ("a>z:1e30 z>y:1 y>b:1e30", {"weighted": True}, "vertex 'y' is too light"),
        ("a>b:1e30 b>c:1 a>c:1.0000000000001e30", {"weighted": True}, "vertex 'c' is too light"),
        ("a>b", {"weighted": True}, "needs weights"),
        ("a>b", {"samples": 0}, "samples"),
        ("a>b", {"samples": 1, "sources": "a"}, "not both"),
        ("a>b", {"sources": ["z"]}, "no vertex with the id 'z'"),
    ],
)
def test_betweenness_refuses(edges, asked, words):
    with pytest.raises(kg.InputError, match=words):
        kg.betweenness(graph_of(edges), **asked)


@pytest.mark.long
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("algorithm", "way"), [(kg.betweenness, "samples"), (kg.harmonic, "approximate")])
def test_a_run_of_hours_says_so_before_it_starts(algorithm, way):
    graph = kg.Graph.from_edges(range(1000), range(1, 1001))
    with (
        searching(singly=False),
        mock.patch.object(kg.Graph, "num_edges", 10**12),
        mock.patch.object(kg.Job, "run", side_effect=AssertionError),
        pytest.raises(kg.KvgraphWarning, match=f"each of 1,000 vertices: about .* hours.*{way}="),
    ):
        algorithm(graph)


@pytest.mark.parametrize(("algorithm", "way"), [(kg.betweenness, "samples"), (kg.harmonic, "approximate")])
def test_the_first_searches_tell_how_long_the_rest_will_take(algorithm, way):
    graph = kg.Graph.from_edges(range(640), range(1, 641))
    with (
        mock.patch.object(pacing, "Stopwatch") as watch,
        mock.patch.object(pacing, "progress") as progress,
        pytest.warns(kg.KvgraphWarning, match=f"will take about 10 hours .*{way}=") as warned,
    ):
        watch().read.return_value = Times(570.0, 0.0)  # for the first 10 sources, and 630 are left
        algorithm(graph, threads=1)
    updates = progress().__enter__().call_args_list
    assert updates[0].args == (10, "10 of 640, about 10 hours left")
    assert updates[-1].args == (640, "640 of 640, about 0 s left")
    assert len(warned) == 1


@settings(max_examples=examples(30))
@given(samples(most=200), run_options, st.booleans(), st.booleans())
def test_harmonic_centrality_and_the_diameter_match_igraph(small_partitions, sample, options, wide, singly):
    peer = sample.igraph()
    with small_partitions(5, 5), mock.patch.multiple(bitsets, _WORDS=(2, 16)[: 1 + wide], _WIDE_WORDS=()):
        graph = kg.Graph.from_edge_tuples(sample.edges, sample.directed, vertices=sample.ids)
        options = options if len(sample.ids) < 60 else {}
        expected = peer.harmonic_centrality(mode="in", normalized=False)
        with searching(singly):
            assert kg.harmonic(graph, **options).values == pytest.approx(expected)
        assert kg.diameter(graph, **options) == peer.diameter()
        assert not sample.directed or kg.diameter(graph, directed=False) == peer.diameter(directed=False)


@pytest.mark.long
def test_the_diameter_of_shapes_that_mislead_a_sweep():
    shapes = [igraph.Graph.Ring(301), igraph.Graph.Lattice([14, 23], circular=False), igraph.Graph(3)]
    shapes += [igraph.Graph.Tree(121, 3) + igraph.Graph.Ring(19), igraph.Graph.Famous("Meredith")]
    random = np.random.default_rng(3)
    shapes += [
        igraph.Graph(300, random.integers(0, 300, (count, 2)).tolist()) for count in range(200, 800, 75)
    ]
    for peer in shapes:
        graph = kg.Graph.from_edge_tuples(peer.get_edgelist(), False, vertices=range(peer.vcount()))
        assert kg.diameter(graph) == peer.diameter()


@settings(max_examples=examples(30))
@given(samples(), run_options)
def test_assortativity_matches_igraph(small_partitions, sample, options):
    found = kg.assortativity(sample.graph(small_partitions), **options)
    assert found == pytest.approx(sample.igraph().assortativity_degree(), abs=1e-12, nan_ok=True)


@settings(max_examples=examples(30))
@given(samples(), st.booleans())
def test_eigenvectors_and_hits_are_the_matrixs(sample, weighted):
    sample = positive(sample)
    graph = kg.Graph.from_edge_tuples(sample.edges, sample.directed, vertices=sample.ids)
    matrix = matrix_of(sample, weighted)

    def top_vector(square):
        """None, where several are as good, or so nearly that iterating would take long."""
        values, vectors = np.linalg.eig(square)
        order = np.argsort(-values.real)
        if len(values) > 1 and values[order[1]].real < 0.9 * values[order[0]].real > 0.01:
            return abs(vectors[:, order[0]]) / abs(vectors[:, order[0]]).max(), values[order[0]].real

    if found := top_vector(matrix.T @ matrix):
        result = kg.hits(graph, weighted=weighted)
        assert result.values == pytest.approx(found[0], abs=1e-7)
        assert result.to_numpy("hub") == pytest.approx(top_vector(matrix @ matrix.T)[0], abs=1e-7)
    if sample.directed and nx.is_directed_acyclic_graph(sample.network()):
        with pytest.raises(kg.InputError, match="needs a cycle"):
            kg.eigenvector(graph, weighted=weighted)
    elif found := top_vector(matrix.T):
        result = kg.eigenvector(graph, weighted=weighted)
        assert result.values == pytest.approx(found[0], abs=1e-6)
        assert result.aggregated["eigenvalue"] == pytest.approx(found[1], rel=1e-5)


@pytest.mark.parametrize("scale", [1e-90, 1e90])
def test_the_scale_of_the_weights_changes_no_score(scale):
    graph = kg.Graph.from_edges([1, 2], [2, 3], [3 * scale, 4 * scale], directed=False)
    assert kg.eigenvector(graph, weighted=True).values == pytest.approx([0.6, 1, 0.8])
    graph = kg.Graph.from_edges([1, 1], [2, 3], [3 * scale, 4 * scale])
    assert kg.hits(graph, weighted=True).values == pytest.approx([0, 0.75, 1])


def test_a_heavy_edge_outside_the_cycles_does_not_end_the_iteration():
    for heavy, expected in ("c>a:1e20", [0.5, 1, 0]), ("a>c:1e50 b>d:1e50", [0, 0, 0.5, 1]):
        result = kg.eigenvector(graph_of(f"a>b:4 b>a:1 {heavy}"), weighted=True)
        assert [*result.values, result.aggregated["eigenvalue"]] == pytest.approx([*expected, 2])
    with pytest.raises(kg.InputError, match="scale the weights up"):
        kg.eigenvector(graph_of("a>b:4e-200 b>a:1e-200 c>a:1"), weighted=True)


def test_an_edge_of_weight_0_is_none_to_an_eigenvector():
    with pytest.raises(kg.InputError, match="cycle of weights above 0"):
        kg.eigenvector(graph_of("a>b:1 b>c:1 c>a:0"), weighted=True)
    result = kg.eigenvector(graph_of("a>b:0", directed=False), weighted=True, iterations=500)
    assert (result.values.tolist(), result.aggregated) == ([1, 1], {"eigenvalue": 0})


def test_scores_that_settle_slowly_are_not_taken_for_settled():
    path = kg.Graph.from_edges(range(24), range(1, 25), directed=False)
    expected = np.sin(np.arange(1, 26) * math.pi / 26)
    assert kg.eigenvector(path, tolerance=1e-4).values == pytest.approx(expected, abs=2e-4)
    with mock.patch.object(spectral, "_MAX_SUPERSTEPS", 20):
        with pytest.warns(kg.ConvergenceWarning, match="cap of 20"):
            assert not kg.eigenvector(path, tolerance=1e-4).converged
        assert kg.eigenvector(path, tolerance=1e-4, max_supersteps=999).converged


def star_with_a_tail(length):
    """A star of 100 leaves, one of which leads by a path to a triangle, the graph's only odd cycle."""
    network = nx.star_graph(100)
    nx.add_path(network, [*range(100, 103 + length), 100 + length])
    return network


@pytest.mark.parametrize("length", [3, 12])
@pytest.mark.parametrize("both_ways", [False, True])
@pytest.mark.parametrize("weighted", [False, True])
def test_hits_on_a_nearly_bipartite_graph(small_partitions, length, both_ways, weighted):
    network = star_with_a_tail(length)
    nx.set_edge_attributes(network, {(a, b): 1.0 + b % 3 for a, b in network.edges}, "weight")
    network.add_node(999)
    matrix = nx.to_numpy_array(network, sorted(network), weight="weight" if weighted else None)
    expected = abs(np.linalg.eigh(matrix)[1][:, -1])
    with small_partitions(5, 5):
        graph = kg.read(network.to_directed() if both_ways else network)
    result = kg.hits(graph, weighted=weighted)
    assert result.converged
    for scores in result.values, result.to_numpy("hub"):
        assert scores == pytest.approx(expected / expected.max(), abs=1e-8)
        assert scores[-1] == 0
        assert weighted or round(scores[1], 6) == 0.099995


@pytest.mark.parametrize(
    "edges", ["a>b:1 b>a:2 b>c:2 c>b:1 a>c:3 c>a:3", "a>b:2 b>c:1 c>a:1 a>c:1 c>d:1 d>a:1"]
)
def test_hits_takes_no_other_balanced_graph_for_an_undirected_one(edges):
    graph = graph_of(edges)
    rows = graph.edges().read_all().to_pylist()
    network = nx.DiGraph((row["source"], row["target"], {"weight": row["weight"]}) for row in rows)
    hubs, _, authorities = np.linalg.svd(nx.to_numpy_array(network, sorted(network)))
    result = kg.hits(graph, weighted=True)
    assert result.values == pytest.approx(abs(authorities[0]) / abs(authorities[0]).max(), abs=1e-7)
    assert result.to_numpy("hub") == pytest.approx(abs(hubs[:, 0]) / abs(hubs[:, 0]).max(), abs=1e-7)


def test_a_number_of_iterations_of_hits_is_kleinbergs_on_an_undirected_graph_too():
    result = kg.hits(kg.read(nx.star_graph(4)), iterations=3)
    assert (result.values.tolist(), result.to_numpy("hub").tolist()) == ([1, *[0.25] * 4], [1] * 5)


@pytest.mark.parametrize(("algorithm", "directed"), [(kg.hits, True), (kg.eigenvector, False)])
def test_a_drift_between_parts_that_nearly_tie_is_not_taken_for_the_limit(algorithm, directed):
    # In the limit the first star scores 0. The third part fades fast, which hides the drift at first.
    graph = graph_of("a>b:1 a>c:1 p>q:1 p>r:1.000000001 x>y:0.5", directed=directed)
    with pytest.warns(kg.ConvergenceWarning):
        assert not algorithm(graph, weighted=True, max_supersteps=150).converged


def test_a_cycle_that_starts_far_behind_still_takes_the_lead():
    # The paths from the first cycle multiply its scores by 3 ** 40, but the second has the larger eigenvalue.
    chain = [(vertex, vertex + 1) for vertex in range(1, 41)] * 3
    result = kg.eigenvector(kg.Graph.from_edge_tuples([(0, 1), (1, 0), *chain, (50, 51), *[(51, 50)] * 2]))
    assert result.values == pytest.approx([*[0] * 42, 1, math.sqrt(0.5)], abs=1e-7)
    result = kg.eigenvector(graph_of("a>b:1 b>a:1 a>c:1e30 x>y:2 y>x:2"), weighted=True)
    assert [*result.values, result.aggregated["eigenvalue"]] == pytest.approx([0, 0, 0, 1, 1, 2], abs=1e-7)


@pytest.mark.parametrize("algorithm", [kg.diameter, kg.assortativity])
def test_a_number_is_never_a_partial_one(algorithm):
    with pytest.raises(kg.KvgraphError, match="raise max_supersteps"):
        algorithm(graph_of("a-b b-c c-d", directed=False), max_supersteps=1)


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "assortativity", "top"),
    [("email-Eu-core", -0.025743, (160, 44_013.84)), ("Wiki-Vote", -0.083052, (2565, 1_549_872.92))],
)
def test_the_public_graphs_figures(shared_data, name, assortativity, top):
    ends = np.loadtxt(shared_data / f"{name}.txt", int)
    pairs = Counter(map(tuple, np.sort(ends[ends[:, 0] != ends[:, 1]]).tolist()))
    graph = kg.Graph.from_edge_tuples(list(pairs), directed=False)
    assert (kg.diameter(graph), round(kg.assortativity(graph), 6)) == (7, assortativity)
    exact, estimate = kg.harmonic(graph).values, kg.harmonic(graph, approximate=True).values
    assert 0 < np.mean(abs(estimate / exact - 1)) < 0.05
    if name == "email-Eu-core" or os.environ.get("KVGRAPH_SWEEP"):
        (best,) = kg.betweenness(graph).top(1).to_pylist()
        assert (best["id"], round(best["value"], 2)) == top
