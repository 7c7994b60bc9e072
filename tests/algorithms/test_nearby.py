import math
from unittest import mock

import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kvgraph as kg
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


@settings(max_examples=examples(40))
@given(samples(), run_options, st.integers(0, 3), st.booleans(), st.sampled_from([1, 99]))
def test_a_neighborhood_is_networkxs_ego_graph(small_partitions, sample, options, hops, directed, few):
    network, centres = sample.network(), sample.ids[:2]
    near = {v for each in centres for v in nx.ego_graph(network, each, hops, undirected=not directed)}
    graph = kg.map_vertices(sample.graph(small_partitions), {"place": lambda v: v.index})
    with mock.patch.object(relabel, "_FEW_RATIO", few):
        found = kg.neighborhood(graph, centres, hops, directed=directed, **options)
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
        around = kg.neighborhood(graph, 1000, 30)
    assert around.ids.tolist() == list(range(970, 1031))
    assert around.load_stats["messages"] < 130
    read = {call.args[0] for call in spy.call_args_list}
    assert sum(not read.isdisjoint(own.all_blocks()) for own in edges) == 2
