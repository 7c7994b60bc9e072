import math
from unittest import mock

import networkx as nx
import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kvgraph as kg
from kvgraph.algorithms import nearby
from kvgraph.graph import relabel
from kvgraph.storage.allocator import Block
from tests.algorithms.samples import graph_of, run_options, samples
from tests.engine.routes import frontier
from tests.sweeps import examples


@settings(max_examples=examples(40))
@given(samples(), run_options, st.booleans(), st.randoms(use_true_random=True))
def test_a_path_is_as_short_as_networkxs(small_partitions, sample, options, weighted, random):
    graph, network, source = sample.graph(small_partitions), sample.network(), sample.ids[0]
    lengths = nx.shortest_path_length(network, source, weight="weight" if weighted else None)
    target = random.choice([*lengths, sample.ids[-1]])
    path = kg.shortest_path(graph, source, target, weighted=weighted, **options)
    if target not in lengths:
        assert path is None
        return
    assert (path[0], path[-1], len(set(path))) == (source, target, len(path))
    assert nx.is_path(network, path)
    assert lengths[target] == (nx.path_weight(network, path, "weight") if weighted else len(path) - 1)
    with frontier():
        assert kg.shortest_path(graph, source, target, weighted=weighted) == path


def test_weights_that_cannot_be_lengths_are_refused_wherever_they_are():
    with pytest.raises(kg.InputError, match="from 'x' to 'y' has the weight -1"):
        kg.shortest_path(graph_of("a>b:1 x>y:-1"), "a", "b")
    with pytest.raises(kg.InputError, match=r"weight 1e\+308"):
        kg.shortest_path(graph_of("a>b:1e308 b>c:1e308 a>c:inf"), "a", "c")
    with pytest.raises(kg.InputError, match="one source and one target"):
        kg.shortest_path(graph_of("a>b"), ["a", "b"], "b")
    assert kg.shortest_path(kg.Graph.from_edges([1], [2], [math.inf]), 1, 2) is None


def near_to(network, centres, hops, direction, max_degree):
    """Return the vertices that NetworkX reaches, once hubs other than the centres have lost their edges."""
    followed = nx.MultiDiGraph(network)
    if network.is_directed() and direction == "in":
        followed = followed.reverse()
    if network.is_directed() and direction == "both":
        followed.add_edges_from([(target, source) for source, target in network.edges()])
    if max_degree is not None:
        hubs = [v for v, degree in followed.out_degree if degree > max_degree and v not in centres]
        followed.remove_edges_from(list(followed.out_edges(hubs, keys=True)))
    return {v for each in centres for v in nx.ego_graph(followed, each, hops)}


@settings(max_examples=examples(80))
@given(
    samples(),
    run_options,
    st.integers(0, 3),
    st.sampled_from(["out", "in", "both"]),
    st.sampled_from([None, 1, 3]),
    st.sampled_from([1, 99]),
    st.sampled_from([0, nearby._MOST_PAGED_EDGES]),
)
def test_a_neighborhood_is_networkxs_ego_graph(
    small_partitions, sample, options, hops, direction, max_degree, few, paged
):
    network, centres = sample.network(), sample.ids[:2]
    near = near_to(network, centres, hops, direction, max_degree)
    graph = kg.map_vertices(sample.graph(small_partitions), {"place": lambda v: v.index})
    with (
        mock.patch.object(relabel, "_FEW_RATIO", few),
        mock.patch.object(nearby, "_MOST_PAGED_EDGES", paged),
        small_partitions(),
    ):
        found = kg.neighborhood(graph, centres, hops, direction=direction, max_degree=max_degree, **options)
    assert found.vertices().read_all().to_pylist() == [
        row for row in graph.vertices().read_all().to_pylist() if row["id"] in near
    ]
    assert found.edges().read_all().to_pylist() == [
        row for row in graph.edges().read_all().to_pylist() if {row["source"], row["target"]} <= near
    ]
    assert (found.num_edges, found.directed) == (network.subgraph(near).number_of_edges(), sample.directed)


def test_a_search_reads_only_where_it_goes(small_partitions):
    with small_partitions(8, 8):
        graph = kg.Graph.from_edges(range(50_000), range(1, 50_001), np.ones(50_000), directed=False)
    kg.shortest_path(graph, 0, 1)  # the weights are checked once
    edges, get = graph.contents.edges.partitions.values(), Block.get
    with mock.patch.object(Block, "get", autospec=True, side_effect=get) as spy:
        assert kg.shortest_path(graph, 1000, 1030) == list(range(1000, 1031))
        around = kg.neighborhood(graph, 1000, 30, max_supersteps=99)
    assert around.ids.tolist() == list(range(970, 1031))
    assert around.load_stats["messages"] < 130
    read = {call.args[0] for call in spy.call_args_list}
    assert sum(not read.isdisjoint(own.all_blocks()) for own in edges) == 2


def test_a_small_neighborhood_keeps_every_kind_of_column(tmp_path):
    edges = {"paid": [True, None, False], "when": np.array([1, 2, 3], "datetime64[D]"), "count": [1, 2, 3]}
    vertices = {"id": list("abcd"), "name": ["A", None, "", "D"], "age": [None, 2, 3, 4]}
    vertices |= {"known": [True, None, False, True], "vector": [[1.0], [], [2.0, 3.0], None]}
    table = pa.table({"source": list("abc"), "target": list("bcd"), **edges})
    kg.read(table, edge_attributes=list(edges), vertices=pa.table(vertices)).save(tmp_path / "graph.kvg")
    graph = kg.read(tmp_path / "graph.kvg")
    found = kg.neighborhood(graph, "b", directed=False)
    assert found.load_stats["supersteps"] == 0
    assert found.vertices().read_all().equals(graph.vertices().read_all()[:3])
    assert found.edges().read_all().to_pylist() == graph.edges().read_all()[:2].to_pylist()


def test_a_neighborhoods_arguments_are_checked():
    graph = graph_of("a>b")
    for bad in ({"direction": "up"}, {"direction": "in", "directed": False}, {"max_degree": -1}):
        with pytest.raises(kg.InputError, match=next(iter(bad))):
            kg.neighborhood(graph, "a", **bad)
    with pytest.warns(kg.KvgraphWarning, match="skipped 1 unknown id"):
        assert kg.neighborhood(graph, ["z", "a"], skip_unknown=True).ids.tolist() == ["a", "b"]
