"""bfs and sssp."""

import math
from importlib import import_module
from unittest import mock

import igraph
import networkx as nx
import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kvgraph as kg
from kvgraph.algorithms.searches import delta_stepping
from tests.algorithms.samples import graph_of, run_options, samples
from tests.sweeps import examples


@settings(max_examples=examples(60))
@given(samples(), st.integers(1, 3), run_options)
def test_hops_match_networkx(small_partitions, sample, count, options):
    network, starts = sample.network(), sample.ids[:count]
    result = kg.bfs(sample.graph(small_partitions), starts, predecessors=True, **options)
    hops = {vertex: depth for depth, layer in enumerate(nx.bfs_layers(network, starts)) for vertex in layer}
    assert result.to_dict() == dict.fromkeys(sample.ids) | hops
    before = network.pred if sample.directed else network.adj
    nearer = {v: min(u for u in before[v] if hops.get(u) == hops[v] - 1) for v in hops if hops[v]}
    assert result.to_dict("predecessor") == dict.fromkeys(sample.ids) | nearer


@settings(max_examples=examples(60))
@given(samples(), st.integers(1, 3), st.booleans(), run_options)
def test_distances_match_networkx_and_predecessors_form_trees(
    small_partitions, sample, count, weighted, options
):
    if not weighted:
        sample.edges = [(source, target, 1.0) for source, target, _ in sample.edges]
    network, starts = sample.network(), sample.ids[:count]
    sample.edges = [edge[: 2 + weighted] for edge in sample.edges]
    graph = sample.graph(small_partitions)
    reached = nx.multi_source_dijkstra_path_length(network, starts)
    result = kg.sssp(graph, starts, predecessors=True, **options)
    assert (
        result.to_dict() == kg.sssp(graph, starts).to_dict() == dict.fromkeys(sample.ids, math.inf) | reached
    )
    links = [(u, v) for v, u in result.to_dict("predecessor").items() if u is not None]
    assert {v for _, v in links} == reached.keys() - set(starts)
    assert nx.is_directed_acyclic_graph(nx.DiGraph(links))
    for u, v in links:
        assert reached[v] == reached[u] + min(edge["weight"] for edge in network[u][v].values())


def bitmaps_on_any_graph():
    return mock.patch.multiple("kvgraph.algorithms.bfs", _MIN_EDGES=0, _MIN_DEGREE=0)


@pytest.mark.long
@settings(max_examples=examples(60))
@given(
    samples(directed=False), st.integers(1, 3), run_options, st.sampled_from([20, 1, 0]), st.integers(0, 4)
)
def test_bitmaps_change_nothing(small_partitions, sample, count, options, wide, most_hops):
    graph = sample.graph(lambda: small_partitions(3, 1))  # whole bytes of a bitmap
    starts = sample.ids[:count]
    expected = kg.bfs(graph, starts, predecessors=True).to_arrow()
    limits = mock.patch.multiple("kvgraph.algorithms.bfs.bitmaps", _WIDE=wide, _MOST_HOPS=most_hops)
    with bitmaps_on_any_graph(), limits:
        assert kg.bfs(graph, starts, predecessors=True, **options).to_arrow() == expected
        assert kg.bfs(graph, starts, **options).to_arrow() == expected.select(["id", "value"])


@pytest.mark.parametrize("cap", [1, 2, 4, 17, 20])
def test_a_search_with_bitmaps_stops_at_a_cap_and_resumes(small_partitions, tmp_path, cap):
    network = nx.lollipop_graph(9, 22)
    with small_partitions(3, 2):
        graph = kg.Graph.from_edge_tuples(network.edges, directed=False)
    expected = nx.shortest_path_length(network, 0)
    with bitmaps_on_any_graph():
        with pytest.warns(kg.ConvergenceWarning):
            stopped = kg.bfs(graph, 0, max_supersteps=cap, checkpoint=tmp_path)
        resumed = kg.bfs(graph, 0, checkpoint=tmp_path)
    last_hop = cap - 1 if cap <= 17 else cap - 2  # the second stage begins by sending from hop 16
    assert stopped.to_dict() == {v: hops if hops <= last_hop else None for v, hops in expected.items()}
    assert resumed.to_dict() == expected


def test_a_wide_graph_needs_no_messages():
    ends = np.random.default_rng(0).integers(0, 20_000, (2, 300_000))
    result = kg.bfs(kg.Graph.from_edges(*ends, directed=False), 0)
    assert result.values.tolist() == igraph.Graph(ends.T.tolist()).distances(0)[0]
    assert result.stats.messages == 0 and len(result.stats.steps) < 9


def test_a_weighted_dag_takes_few_messages_for_each_edge():
    random, count = np.random.default_rng(0), 20_000
    sources = np.arange(count).repeat(4)
    targets, weights = sources + random.integers(1, 21, 4 * count), random.integers(1, 1001, 4 * count)
    result = kg.sssp(kg.Graph.from_edges(sources, targets, weights=weights, vertices=range(count + 20)), 0)
    network = igraph.Graph(count + 20, np.stack([sources, targets], axis=1), directed=True)
    assert result.values.tolist() == network.distances(0, weights=weights.tolist())[0]
    assert result.stats.messages < 2 * len(sources)


def ever_nearer_hub(length, light=0.0, unit=1.0, spoke=1.0):
    """Return the edges of a light chain, each of whose vertices is a shorter way to a hub with spokes."""
    hub = length + 1
    edges = [(n, hub, (2 - n / length) * unit) for n in range(length)]
    edges += [(n, n + 1, light) for n in range(length)]
    return edges + [(hub, hub + 1 + n, spoke) for n in range(length)]


@pytest.mark.parametrize("directed", [True, False])
@pytest.mark.parametrize(
    "weights",
    [{}, {"light": 1e-12}, {"unit": 1e-300, "spoke": 1e270}, {"light": 5e-324, "spoke": 5e-324}],
    ids=["zero", "tiny", "far below the step", "far above the step"],
)
def test_a_distance_that_keeps_falling_is_sent_a_bounded_number_of_times(weights, directed):
    edges = ever_nearer_hub(601, **weights)
    graph = kg.Graph.from_edge_tuples(edges, directed=directed)
    network = nx.DiGraph() if directed else nx.Graph()
    network.add_weighted_edges_from(edges)
    expected = nx.single_source_dijkstra_path_length(network, 0)
    most_messages = 50 * len(edges) * (1 if directed else 2)
    result = kg.sssp(graph, 0)
    assert result.to_dict() == expected
    assert result.stats.messages < most_messages
    end = max(network)
    with mock.patch.object(kg.Job, "run", autospec=True, side_effect=kg.Job.run) as spy:
        path = kg.shortest_path(graph, 0, end)
    assert nx.path_weight(network, path, "weight") == expected[end]
    job = spy.call_args.args[0]
    assert job._final_stats().messages < most_messages


def test_a_search_in_arrays_is_given_up_if_it_relaxes_the_same_edges_too_often():
    """The hub's spokes lead nowhere, so they make no offers that would count as work."""
    graph = kg.Graph.from_edge_tuples(ever_nearer_hub(10_000, spoke=math.inf))
    with kg.Job(graph) as job:
        assert delta_stepping.distances_in_arrays(job, np.array([0]), step=4.0) is None


def test_the_lightest_parallel_edge_counts():
    assert kg.sssp(graph_of("a>b:9 a>b:4 b>c:0 d>a:1"), "a").to_dict() == {
        "a": 0,
        "b": 4,
        "c": 4,
        "d": math.inf,
    }


def test_a_cycle_of_weight_zero_is_not_followed():
    result = kg.sssp(graph_of("z>b:1 b>a:0 a>b:0 a>a:0 b>z:0"), "z", predecessors=True)
    assert result.to_dict("predecessor") == {"a": "b", "b": "z", "z": None}


@pytest.mark.parametrize("weight", [-0.5, math.nan, -math.inf])
def test_a_bad_weight_is_named_even_where_no_path_leads(small_partitions, weight):
    weights = np.ones(40)
    weights[[29, 35]] = weight
    with small_partitions():
        graph = kg.Graph.from_edges(np.arange(40) // 3 + 100, np.arange(40) + 500, weights)
    with pytest.raises(kg.InputError, match=f"edge from 109 to 529 has the weight {weight}"):
        kg.sssp(graph, 100)


@pytest.mark.parametrize("search", [kg.bfs, kg.sssp])
@pytest.mark.parametrize(
    ("source", "message"),
    [
        (4, "id 4"),
        ([1, 1 << 70], f"id {1 << 70}"),
        ("1", r"id '1' \(its ids are integers\)"),
        ([1, 1.0], "id 1.0"),
        (True, "id True"),
        (None, "id None"),
        ([[1]], r"id \[1\]"),
        ([], "source is empty"),
    ],
)
def test_an_unknown_start_is_named(search, source, message):
    with pytest.raises(kg.InputError, match=message):
        search(kg.Graph.from_edges([1, 3], [3, 5]), source)


@pytest.mark.parametrize(
    "source", [np.int32(3), np.array(3), np.array([3, 3]), {3}, range(3, 4), pa.array([3])]
)
def test_starts_come_in_any_container(source):
    assert kg.bfs(kg.Graph.from_edges([1, 3], [3, 5]), source).values.tolist() == [-1, 0, 1]


def test_unreached_vertices_are_written_as_such(tmp_path):
    graph = graph_of("a>b c>a")
    kg.bfs(graph, "a", predecessors=True).write(tmp_path / "hops.csv")
    kg.sssp(graph, "a").write(tmp_path / "distances.csv")
    assert (tmp_path / "hops.csv").read_text().split() == ["id,value,predecessor", "a,0,", "b,1,a", "c,,"]
    assert (tmp_path / "distances.csv").read_text().split()[-1] == "c,inf"


@pytest.mark.parametrize("search", [kg.bfs, kg.sssp])
def test_a_superstep_touches_only_the_frontier(small_partitions, search):
    with small_partitions():
        graph = kg.Graph.from_edges(range(10), range(1, 11), np.ones(10), vertices=range(400))
    assert [step["active"] <= 4 for step in search(graph, 0).stats["steps"][1:]] == [True] * 10


@pytest.mark.parametrize("search", [kg.bfs, kg.sssp])
def test_a_vertex_may_have_more_edges_than_fit_in_the_budget(search):
    count = 2_200_000  # its targets alone are more than the least workspace
    graph = kg.Graph.from_edges(np.zeros(count, int), np.arange(count) % 1000 + 1, np.ones(count))
    assert search(graph, 0, memory="1MB").values.tolist() == [0] + [1] * 1000


@settings(max_examples=examples(40))
@given(samples(), st.integers(1, 3), run_options, st.sampled_from([2, 5, 1000]))
def test_a_search_in_arrays_matches_networkx_or_is_given_up(
    small_partitions, sample, count, options, capacity
):
    starts = sample.ids[:count]
    with (
        mock.patch.multiple(import_module("kvgraph.algorithms.sssp"), _LARGE=0, is_deep=lambda _: True),
        mock.patch.object(delta_stepping, "_CAPACITY", capacity),
    ):
        result = kg.sssp(sample.graph(small_partitions), starts, **options)
    expected = nx.multi_source_dijkstra_path_length(sample.network(), starts)
    assert result.to_dict() == dict.fromkeys(sample.ids, math.inf) | expected


@pytest.mark.long
def test_a_large_mesh_is_searched_in_one_superstep_in_memory_or_by_pages(tmp_path):
    peer = igraph.Graph.Lattice([260, 260], circular=False)
    weights = np.random.default_rng(1).random(peer.ecount())
    graph = kg.Graph.from_edges(*np.array(peer.get_edgelist()).T, weights, directed=False)
    (expected,) = peer.distances(7, weights=weights)
    result = kg.sssp(graph, 7)
    assert result.values.tolist() == expected
    assert result.stats.supersteps < 20
    with mock.patch.object(kg, "room_for_tasks", return_value=0):
        by_pages = kg.sssp(graph, 7)
    assert by_pages.values.tolist() == expected
    assert by_pages.stats.supersteps < 20
    with (
        mock.patch.object(delta_stepping, "_CAPACITY", 0),
        pytest.warns(kg.ConvergenceWarning),
    ):
        kg.sssp(graph, 7, checkpoint=tmp_path, max_supersteps=30)
    resumed = kg.sssp(graph, 7, checkpoint=tmp_path)
    assert resumed.values.tolist() == expected
    assert resumed.stats.supersteps > 260
