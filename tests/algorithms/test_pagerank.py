import math

import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kvgraph as kg
from tests.algorithms.samples import graph_of, run_options, samples
from tests.sweeps import examples


@settings(max_examples=examples(30))
@given(samples(), st.booleans(), st.sampled_from([0, 0, 1, 3]), st.sampled_from([0.0, 0.3, 0.6]), run_options)
def test_ranks_match_networkx(small_partitions, sample, weighted, favored, damping, options):
    chances = dict(zip(sample.ids[:favored], [2, 0, 0.5], strict=False)) or None
    result = kg.pagerank(
        sample.graph(small_partitions),
        damping=damping,
        tolerance=1e-7,
        weighted=weighted,
        personalize=chances,
        **options,
    )
    weight = "weight" if weighted else None
    expected = nx.pagerank(sample.network(), damping, chances, tol=1e-13, weight=weight)
    assert result.converged
    assert result.to_dict() == pytest.approx(expected, rel=1e-5, abs=1e-7)


def test_a_sink_shares_its_rank():
    assert kg.pagerank(graph_of("p>r q>r")).values == pytest.approx([0.212766, 0.212766, 0.574468], abs=1e-6)


@pytest.mark.parametrize("personalize", ["p", ["p"], ("p", "p"), np.array(["p"]), {"p": 5, "z": 0}])
def test_personal_ranks_stay_where_the_walk_can_go(personalize):
    ranks = kg.pagerank(graph_of("p>q q>r z>r"), personalize=personalize).values
    assert ranks[:3] == pytest.approx([0.388727, 0.330418, 0.280855], abs=1e-6)
    assert ranks[3] == 0


def test_isolated_vertices_do_not_loosen_the_tolerance():
    ranks = kg.pagerank(kg.Graph.from_edges([1, 2, 3], [2, 3, 4], vertices=np.arange(1, 3_000_005))).values
    assert ranks[:4] / ranks[0] == pytest.approx([1, 1.85, 2.5725, 3.186625], rel=1e-6)


def test_a_tolerance_beyond_floats_ends():
    ends = np.random.default_rng(1).integers(0, 300, (2, 900))
    ends[1] += (ends[0] + ends[1] + 1) % 2  # bipartite, so that rounding errors can swing for ever
    result = kg.pagerank(kg.Graph.from_edges(*ends, directed=False), tolerance=1e-300, max_supersteps=400)
    expected = nx.pagerank(nx.MultiGraph(ends.T.tolist()), tol=1e-17, max_iter=1000)
    assert result.converged
    assert result.to_dict() == pytest.approx(expected, rel=1e-12)


def test_iterations_are_exact():
    graph = graph_of("a>b b>a")
    assert kg.pagerank(graph, iterations=500).stats["supersteps"] == 501
    assert kg.pagerank(graph, iterations=0, personalize="b").values.tolist() == [0, 1]


@pytest.mark.parametrize(
    ("edges", "arguments", "message"),
    [
        ("a>b", {"damping": 1}, "damping"),
        ("a>b", {"damping": "high"}, "damping must be a number"),
        ("a>b", {"tolerance": 0}, "tolerance"),
        ("a>b", {"iterations": -1}, "iterations"),
        ("a>b", {"weighted": True}, "has none"),
        ("a>b:1 b>c:-2", {"weighted": True}, "from 'b' to 'c' has the weight -2"),
        ("a>b:inf", {"weighted": True}, "weight inf"),
        ("a>b", {"personalize": "x"}, "no vertex with the id 'x'"),
        ("a>b", {"personalize": []}, "empty"),
        ("a>b", {"personalize": {"a": 0}}, "above 0"),
        ("a>b", {"personalize": {"a": 1, "b": -1}}, "weight of 'b'"),
        ("a>b", {"personalize": {"a": math.nan}}, "weight of 'a'"),
    ],
)
def test_bad_arguments_are_named(edges, arguments, message):
    with pytest.raises(kg.InputError, match=message):
        kg.pagerank(graph_of(edges), **arguments)


@pytest.mark.parametrize("personalize", [None, {3: 1.0, 300: 2.0}])
def test_earlier_ranks_of_other_vertices_give_the_same_ranks_sooner(small_partitions, personalize):
    old = nx.DiGraph(nx.watts_strogatz_graph(300, 4, 0.05, seed=1))
    new = old.copy()
    new.add_edge(7, 300)
    new.remove_node(150)
    with small_partitions(5, 6):
        earlier = kg.pagerank(kg.Graph.from_edge_tuples(old.edges), personalize=personalize and 3)
        graph = kg.Graph.from_edge_tuples(new.edges)
    warm = kg.pagerank(graph, initial=earlier, personalize=personalize)
    expected = nx.pagerank(new, personalization=personalize, tol=1e-14, max_iter=1000)
    assert warm.to_dict() == pytest.approx(expected, rel=2e-5, abs=1e-7)
    assert math.fsum(warm.values) == pytest.approx(1, abs=1e-12)
    assert kg.pagerank(graph, initial=warm, personalize=personalize).stats["supersteps"] == 2


@pytest.mark.parametrize("rank", [-1.0, math.nan, math.inf])
def test_earlier_ranks_must_be_ranks(rank):
    with pytest.raises(kg.InputError, match="initial ranks must be from 0"):
        kg.pagerank(kg.Graph.from_edges([1], [2]), initial={1: rank})
