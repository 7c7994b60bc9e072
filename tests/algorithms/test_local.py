import itertools
from collections import Counter
from unittest import mock

import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import kvgraph as kg
from kvgraph.graph import edge_lookup
from kvgraph.storage.allocator import Block
from tests.algorithms.samples import graph_of, run_options, samples
from tests.sweeps import examples

#: What rounding, and NetworkX's own tolerance, can add to an error.
SLACK = 1e-10


def in_short_batches():
    return mock.patch.object(edge_lookup, "_BATCH_BYTES", 36)


@settings(max_examples=examples(40))
@given(samples(), run_options, st.lists(st.integers(1, 4), min_size=1, max_size=3), st.integers(0, 9))
def test_each_hop_samples_the_targets_of_the_last(small_partitions, sample, options, fanouts, seed):
    network = nx.MultiDiGraph(sample.network())
    table = kg.sample_neighbors(sample.graph(small_partitions), sample.ids[:3] * 2, fanouts, seed, **options)
    frontier = set(sample.ids[:3])
    for hop, fanout in enumerate(fanouts, 1):
        drawn = [(row["source"], row["target"]) for row in table.to_pylist() if row["hop"] == hop]
        assert Counter(drawn) <= Counter(network.out_edges(frontier))
        wanted = Counter({vertex: min(network.out_degree(vertex), fanout) for vertex in frontier})
        assert Counter(source for source, _ in drawn) == wanted
        frontier = {target for _, target in drawn}
    plain = kg.Graph.from_edge_tuples(sample.edges, sample.directed, vertices=sample.ids)
    assert table.equals(kg.sample_neighbors(plain, sample.ids[2::-1], fanouts, seed))


def test_every_set_of_edges_is_as_likely():
    count = 20_000
    graph = kg.Graph.from_edges(np.arange(10, 10 + count).repeat(6), np.tile(range(6), count))
    table = kg.sample_neighbors(graph, range(10, 10 + count), [3])
    sets = Counter(map(frozenset, table["target"].to_numpy().reshape(-1, 3).tolist()))
    assert sets.keys() == set(map(frozenset, itertools.combinations(range(6), 3)))
    assert stats.chisquare(list(sets.values())).pvalue > 0.01
    assert not table.equals(kg.sample_neighbors(graph, range(10, 10 + count), [3], seed=1))


@settings(max_examples=examples(60))
@given(samples(), st.booleans(), st.sampled_from([0.0, 0.5, 0.85]), st.sampled_from([0.1, 1e-3, 1e-8]))
def test_scores_are_within_their_bounds_of_networkxs(small_partitions, sample, weighted, damping, tolerance):
    graph, network, seed = sample.graph(small_partitions), sample.network(), sample.ids[0]
    how = {"damping": damping, "tolerance": tolerance, "weighted": weighted}
    table = kg.local_pagerank(graph, seed, None, **how)
    scores = dict(zip(table["id"].to_pylist(), table["score"].to_pylist(), strict=True))
    weight = "weight" if weighted else None
    exact = nx.pagerank(network, damping, {seed: 1}, max_iter=999, tol=1e-14, weight=weight)
    errors = {vertex: rank - scores.get(vertex, 0) for vertex, rank in exact.items()}
    degrees = {vertex: max(degree, 1) for vertex, degree in nx.MultiDiGraph(network).out_degree}
    assert min(errors.values()) > -SLACK
    assert sum(errors.values()) < tolerance * sum(map(degrees.get, scores)) + SLACK
    if not sample.directed and not weighted:
        assert all(errors[vertex] < tolerance * degrees[vertex] + SLACK for vertex in errors)
    assert list(scores) == sorted(scores, key=lambda vertex: (-scores[vertex], vertex))
    with in_short_batches():
        assert kg.local_pagerank(graph, [seed, seed], 3, **how, memory=1).equals(table[:3])


def test_a_hub_is_pushed_and_seeds_keep_their_order():
    graph = kg.Graph.from_edges([0] * 10_000, range(1, 10_001), directed=False)
    table = kg.local_pagerank(graph, [7, 0], 2, tolerance=0.001).to_pydict()
    assert (table["seed"], table["id"]) == ([7, 7, 0, 0], [7, 0, 0, 1])
    assert table["score"] == pytest.approx([0.15, 0.15 * 0.85, 0.15, 0.15 * 0.85 / 10_000])


def test_questions_to_a_saved_graph_read_no_block_of_edges(tmp_path):
    sources, targets = np.random.default_rng(0).integers(0, 20_000, (2, 100_000))
    graph = kg.Graph.from_edges(sources, targets)
    graph.save(tmp_path / "graph.kvg")

    def answers(graph):
        around = kg.neighborhood(graph, sources[:3], 2).edges().read_all()
        return around, kg.sample_neighbors(graph, sources[:3], [3, 3]), kg.local_pagerank(graph, sources[0])

    saved = kg.read(tmp_path / "graph.kvg", memory="16MB")
    with mock.patch.object(Block, "get", autospec=True, side_effect=Block.get) as spy:
        assert answers(saved) == answers(graph)
    assert {call.args[0] for call in spy.call_args_list}.isdisjoint(saved.contents.edges.all_blocks())


def test_bad_arguments_are_named():
    graph = graph_of("a>b:1 b>c:-1")
    for fanouts in (3, [], [2, 0], [1.5]):
        with pytest.raises(kg.InputError, match="fanout"):
            kg.sample_neighbors(graph, "a", fanouts)
    for bad in ({"top": 0}, {"damping": 1}, {"tolerance": 0}):
        with pytest.raises(kg.InputError, match=next(iter(bad))):
            kg.local_pagerank(graph, "a", **bad)
    with pytest.raises(kg.InputError, match="from 'b' to 'c' has the weight -1"):
        kg.local_pagerank(graph, "a", weighted=True)
    with pytest.raises(KeyError, match="'z'"):
        kg.local_pagerank(graph, "z")
    with pytest.warns(kg.KvgraphWarning, match="skipped 1 unknown id"):
        assert kg.sample_neighbors(graph, ["z", "c"], [2], skip_unknown=True).num_rows == 0
