"""Patterns on a cluster: the rows of the model, in the order of one machine."""

import numpy as np
import pytest

import kvgraph as kg
from tests.algorithms.pattern_model import Question, Sample, rows_of

pytestmark = pytest.mark.long
RING = "(a)-[x]->(b); (b)-[y]->(c); (c)-[z]->(a)"


@pytest.mark.parametrize("seed", range(20))
def test_matches_are_the_models(client, small_partitions, seed):
    random = np.random.default_rng(seed)
    sample = Sample.draw(random, vertices=11)
    with small_partitions():
        graph = sample.graph()
    question = Question.draw(random)
    expected = question.matches(sample)
    found = kg.find(graph, question.pattern, **question.arguments, cluster=client)
    assert rows_of(found) == expected
    assert found.to_arrow() == kg.find(graph, question.pattern, **question.arguments).to_arrow()
    assert kg.count(graph, question.pattern, **question.arguments, cluster=client) == expected.total()


@pytest.mark.parametrize("limit", [None, 5000])
def test_rings_among_hubs(client, small_partitions, limit):
    random = np.random.default_rng(1)
    with small_partitions(6, 8):
        graph = kg.Graph.from_edges(*(random.random((2, 3000)) ** 3 * 300).astype(np.int64))
    found = kg.find(graph, RING, limit=limit, cluster=client)
    assert len(found) >= 5000
    assert found.to_arrow() == kg.find(graph, RING, limit=limit).to_arrow()
