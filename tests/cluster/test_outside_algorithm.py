"""A user's algorithm runs on a cluster with no code for that."""

import pytest

import kvgraph as kg
from tests.algorithms.outside import heat

pytestmark = pytest.mark.long


def test_two_workers_resume_it_and_give_the_bits_of_one_machine(rig, graph, tmp_path, capsys):
    expected, options = heat(graph), {"cluster": rig.use(2), "checkpoint": tmp_path}
    with pytest.warns(kg.ConvergenceWarning):
        heat(graph, max_supersteps=expected.stats.supersteps - 2, **options)
    result = heat(graph, **options)
    assert (result.to_arrow(), result.aggregated) == (expected.to_arrow(), expected.aggregated)
    assert len(result.stats["workers"]) == 2
    assert "resuming at superstep 3" in capsys.readouterr().err
