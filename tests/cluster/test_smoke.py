"""The one test of a cluster that `make test` runs."""

import kvgraph as kg
from tests.cluster.rig import assert_same


def test_two_workers_rank_as_one_machine_does(rig, graph):
    result = kg.pagerank(graph, iterations=6, cluster=rig.use(2))
    assert_same(result, kg.pagerank(graph, iterations=6))
    assert len(result.stats["workers"]) == 2
    assert result.stats["sent_bytes"] > 0
