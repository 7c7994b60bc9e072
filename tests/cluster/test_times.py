"""Times keep their zone and their nulls on a cluster."""

import pytest

import kvgraph as kg
from tests.engine.timed import START, earliest, earliest_model, fan_in, fan_in_model, in_utc, payments

pytestmark = pytest.mark.long


def test_times_survive_a_checkpoint_onto_other_workers(rig, small_partitions, tmp_path):
    with small_partitions():
        graph = kg.read(payments(), edge_attributes=["paid"])
    options = {"params": {"start": START}, "checkpoint": tmp_path}
    with pytest.warns(kg.ConvergenceWarning):
        kg.run(graph, earliest, max_supersteps=2, cluster=rig.use(3), **options)
    result = kg.run(graph, earliest, cluster=rig.use(2), **options)
    assert in_utc(result) == earliest_model(payments())
    assert result.to_arrow()["value"].type.tz == "America/New_York"

    last, counts = fan_in(graph, cluster=rig.use(2))
    counted = {vertex: count for vertex, count in counts.to_dict().items() if count}
    assert (in_utc(last), counted) == fan_in_model(payments())
