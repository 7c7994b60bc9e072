import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings

import kvgraph as kg
from kvgraph.algorithms.triangles import forward, intersection
from tests.operators.helpers import SETTINGS, models, recording_backend, run_options
from tests.sweeps import examples


@pytest.fixture(scope="module")
def dense(small_partitions):
    """A graph with long lists, and its triangles."""
    ends = (np.random.default_rng(4).random((2, 9_000)) ** 2 * 300).astype(int) * 7 % 300
    with small_partitions(5, 7):
        graph = kg.Graph.from_edges(*ends)
    return graph, nx.triangles(nx.Graph(ends.T.tolist()))


@pytest.fixture
def many_turns_and_windows(monkeypatch):
    monkeypatch.setattr(forward, "_LEAST_TURN", 1)
    monkeypatch.setattr(forward, "_TURN_PER_EDGE", 1)
    monkeypatch.setattr(intersection, "_MAX_WINDOW", 20)


@settings(max_examples=examples(60))
@given(models(), run_options)
def test_against_networkx(small_partitions, model, options):
    result, expected = kg.triangles(model.load(small_partitions), **options), nx.triangles(model.simple())
    assert (result.to_dict(), result.aggregated["total"]) == (expected, sum(expected.values()) // 3)


def test_direction_loops_and_repeats_are_ignored():
    result = kg.triangles(
        kg.Graph.from_edge_tuples(map(tuple, ["ab", "ba", "ab", "bc", "ca", "cc", "cd", "ee"]))
    )
    assert (result.values.tolist(), result.aggregated) == ([1, 1, 1, 0, 0], {"total": 1})


def test_an_empty_graph():
    assert kg.triangles(kg.Graph.from_edges([], [])).aggregated == {"total": 0}


@pytest.mark.parametrize("options", SETTINGS, ids=str)
def test_under_all_settings(dense, many_turns_and_windows, options):
    assert kg.triangles(dense[0], **options).to_dict() == dense[1]


@pytest.mark.parametrize("hub", [-1, 10**6])
def test_a_hub_on_a_ring_causes_linear_traffic_through_the_store(hub):
    ring, (backend, read) = np.random.default_rng(5).permutation(100_000), recording_backend()
    graph = kg.Graph.from_edges(np.r_[ring, np.full_like(ring, hub)], np.r_[np.roll(ring, 1), ring])
    result = kg.triangles(graph, store=backend, message_memory=0)
    assert result.aggregated["total"] == result.to_dict()[hub] == 100_000
    assert 100_000 < result.stats.messages < 500_000
    assert 8 * result.stats.messages < result.stats.read_bytes <= sum(read) < 200 * 100_000


def test_resuming_at_every_superstep(dense, many_turns_and_windows, tmp_path):
    graph, expected = dense
    total = kg.triangles(graph).stats.supersteps
    assert total > 5
    for cap in range(1, total):
        with pytest.warns(kg.ConvergenceWarning):
            assert not kg.triangles(
                graph, checkpoint=tmp_path, max_supersteps=cap, **SETTINGS[cap % 6]
            ).converged
    assert kg.triangles(graph, checkpoint=tmp_path, memory="1MB").to_dict() == expected


@pytest.mark.parametrize(
    ("file", "total"),
    [
        ("Wiki-Vote.txt", 608_389),
        ("email-Eu-core.txt", 105_461),
        ("luxembourg_osm.mtx", 68),
        ("rome99.gr", 132),
        ("out.moreno_crime_crime", 0),
    ],
)
def test_public_graphs(shared_data, file, total):
    assert kg.triangles(kg.read(shared_data / file)).aggregated["total"] == total
