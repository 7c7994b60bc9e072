import igraph
import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kvgraph as kg
from tests.operators.helpers import SETTINGS, models, rows, run_options
from tests.sweeps import examples

#: A budget that no graph is peeled in.
BY_TRIALS = {"memory": 1}


@pytest.fixture(scope="module")
def skewed(small_partitions):
    """A graph with hubs and many levels of cores, and its core numbers."""
    ends = (np.random.default_rng(3).random((2, 12_000)) ** 3 * 600).astype(int) * 7 % 600
    with small_partitions(6, 8):
        graph = kg.Graph.from_edges(*ends, vertices=range(600))
    return graph, igraph.Graph(600, ends.T.tolist()).simplify().coreness()


@settings(max_examples=examples(60))
@given(models(), run_options)
def test_against_networkx(small_partitions, model, options):
    graph = model.load(small_partitions)
    assert (
        kg.kcore(graph, **options).to_dict()
        == kg.kcore(graph, **BY_TRIALS).to_dict()
        == nx.core_number(model.simple())
    )


@settings(max_examples=examples(30))
@given(models(), run_options, st.sampled_from([0, 1, 2, 3, 5, 2**40]))
def test_the_core_as_a_subgraph(small_partitions, model, options, k):
    core, kept = (
        kg.core_subgraph(model.load(small_partitions), k, **options),
        set(nx.k_core(model.simple(), k)),
    )
    assert core.ids.tolist() == sorted(kept)
    assert rows(core.edges()) == [edge for edge in model.shown() if set(edge[:2]) <= kept]


def test_direction_loops_and_repeats_are_ignored():
    graph = kg.Graph.from_edge_tuples(map(tuple, ["ab", "ba", "ab", "bc", "ca", "cc", "cd", "ee"]))
    assert kg.kcore(graph).values.tolist() == [2, 2, 2, 1, 0]


def test_an_empty_graph():
    graph = kg.Graph.from_edges([], [])
    assert len(kg.kcore(graph)) == kg.core_subgraph(graph, 2).num_vertices == 0


@pytest.mark.parametrize("options", SETTINGS, ids=str)
def test_against_igraph_under_all_settings(skewed, options):
    assert kg.kcore(skewed[0], **options).values.tolist() == skewed[1]


def test_a_chain_of_neighbouring_ids_takes_no_superstep_for_each_hop():
    result = kg.kcore(kg.Graph.from_edges(np.arange(100_000), np.arange(100_000) + 1), memory="1MB")
    assert set(result.values) == {1} and 4 < result.stats.supersteps < 20


def test_nor_does_a_shuffled_one_that_fits():
    ids = np.random.default_rng(0).permutation(100_000)
    result = kg.kcore(kg.Graph.from_edges(ids[:-1], ids[1:]))
    assert set(result.values) == {1} and result.stats.supersteps == 4


@pytest.mark.long
def test_resuming_at_every_fifth_superstep(skewed, tmp_path):
    graph, cores = skewed
    total = kg.kcore(graph, memory="20kB").stats.supersteps
    for cap in range(1, total, 5):
        with pytest.warns(kg.ConvergenceWarning):
            stopped = kg.kcore(graph, checkpoint=tmp_path, max_supersteps=cap, memory="20kB")
        assert stopped.stats.supersteps == cap and (stopped.values <= cores).all()
    resumed = kg.kcore(graph, checkpoint=tmp_path, memory="1MB", store="lmdb")
    assert (resumed.values.tolist(), resumed.stats.supersteps) == (cores, total)
    assert not list(tmp_path.glob("*.checkpoint"))


def test_a_capped_core_warns_and_keeps_too_much(skewed):
    with pytest.warns(kg.ConvergenceWarning):
        core = kg.core_subgraph(skewed[0], 20, max_supersteps=2, **BY_TRIALS)
    assert set(core.ids) > set(np.flatnonzero(np.array(skewed[1]) >= 20))
    assert core.options.max_supersteps is None


def test_k_must_be_a_whole_number(skewed):
    with pytest.raises(kg.InputError, match="k must be a whole number"):
        kg.core_subgraph(skewed[0], -1)


@pytest.mark.parametrize(
    ("file", "top"),
    [
        ("Wiki-Vote.txt", 53),
        ("email-Eu-core.txt", 34),
        ("luxembourg_osm.mtx", 2),
        ("rome99.gr", 2),
        ("out.moreno_crime_crime", 3),
    ],
)
def test_public_graphs(shared_data, file, top):
    assert kg.kcore(kg.read(shared_data / file)).values.max() == top
