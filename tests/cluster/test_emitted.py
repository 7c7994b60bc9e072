"""Emitted rows stay on the workers, and are those of one machine."""

import pytest

import kvgraph as kg
from tests.engine.test_emit import chatty

pytestmark = pytest.mark.long


def test_rows_survive_a_checkpoint_onto_other_workers(rig, graph, tmp_path):
    expected = kg.run(graph, chatty).emitted.to_arrow()
    with pytest.warns(kg.ConvergenceWarning):
        kg.run(graph, chatty, max_supersteps=2, cluster=rig.use(3), checkpoint=tmp_path)
    emitted = kg.run(graph, chatty, cluster=rig.use(2), checkpoint=tmp_path).emitted
    assert len(emitted) == len(expected) > 0
    assert emitted.to_arrow().equals(expected)
