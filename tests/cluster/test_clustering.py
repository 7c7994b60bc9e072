"""Communities and record clustering give one machine's bits on several workers."""

from functools import partial

import numpy as np
import pytest

import kvgraph as kg
from tests.cluster.rig import assert_same, assert_same_graph

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def scores(small_partitions):
    """Sparse enough to have bridges, with text ids."""
    random = np.random.default_rng(3)
    sources, targets = ([f"r{end}" for end in ends] for ends in random.integers(0, 150, (2, 220)))
    with small_partitions(5, 5):
        graph = kg.Graph.from_edges(sources, targets, random.random(220))
    return kg.map_vertices(graph, {"origin": lambda v: v.index % 5})


def test_results(client, scores):
    for call in (
        partial(kg.leiden, levels=True, initial="origin"),
        partial(kg.components, threshold=[0.2, 0.5], unique_by="origin"),
        partial(kg.cluster_metrics, labels="origin", memory=1),  # with no room for whole columns
    ):
        assert_same(call(scores, cluster=client), call(scores))


def test_graphs_and_numbers(client, scores):
    for call in (kg.bridges, kg.spanning_forest, kg.largest_component):
        assert_same_graph(call(scores, cluster=client), call(scores))
    labels = kg.communities(scores, weighted=True, cluster=client)
    assert_same(labels, alone := kg.communities(scores, weighted=True))
    assert_same_graph(kg.contract(scores, labels, cluster=client), kg.contract(scores, alone))
    assert kg.modularity(scores, labels, cluster=client) == kg.modularity(scores, alone)


def test_an_update_from_a_result_or_a_file(client, scores, tmp_path):
    old = kg.components(
        kg.subgraph(scores, edges=lambda e: e.source_index % 2 == 0), threshold=0.4, cluster=client
    )
    old.write(tmp_path / "old.csv")
    new = kg.subgraph(scores, edges=lambda e: e.source_index % 2 == 1)
    for previous in (old, tmp_path / "old.csv"):
        found = kg.components(new, threshold=0.4, previous=previous, cluster=client)
        assert_same(found, kg.components(scores, threshold=0.4))


def test_leiden_goes_on_while_partitions_move(rig, scores, tmp_path):
    with rig.moving() as plans:
        found = kg.leiden(scores, cluster=rig.client, checkpoint=tmp_path)
    assert_same(found, kg.leiden(scores))
    assert len(plans) > 1
