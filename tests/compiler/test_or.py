"""The combiner "or", against Python's `|`."""

import functools
import operator

import numpy as np
import pytest

import kvgraph as kg

BITS = [2**63 + 1, 2**62 + 2, 3, 2**53 + 1]


@pytest.mark.parametrize("compile", [True, False])
def test_broadcasts_and_aggregators(compile):
    kind = ("uint64", 2)

    @kg.program(
        value=kind,
        message=kind,
        combiner="or",
        aggregators={"all": kg.Aggregator("or", kind)},
        compile=compile,
    )
    def spread(v, messages):
        if v.superstep == 0:
            v.send_to_neighbors(v.value)
            v.aggregate("all", v.value)
        for message in messages:
            v.value = message
            v.aggregate("all", message)
        v.vote_to_halt()

    start = np.array([[bits, 1 << place] for place, bits in enumerate(BITS)], np.uint64)
    result = kg.run(kg.Graph.from_edges([0, 1, 2, 3], [3, 3, 3, 0]), spread, initial=start)
    assert result.to_dict()[3] == [BITS[0] | BITS[1] | BITS[2], 7]
    assert result.aggregated["all"].tolist() == [functools.reduce(operator.or_, BITS), 15]


def test_records_go_field_by_field():
    with kg.open_store(message=[("seen", "bool"), ("bits", "int8")], combiner="or") as store:
        store.add(0, [5, 5, 6, 5], [(False, -128), (True, 1), (False, 0), (False, 4)])
        assert [(id, tuple(found[0])) for id, found in store.read(0)] == [(5, (True, -123)), (6, (False, 0))]


@pytest.mark.parametrize("kind", ["float64", ("float32", 2), [("a", "int64"), ("b", "float64")]])
def test_floats_are_refused(kind):
    with pytest.raises(kg.InputError, match="is bitwise"):
        kg.open_store(message=kind, combiner="or")
