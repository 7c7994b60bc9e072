"""Weights at the ends of their range: thresholds that nothing meets, and sums past the largest float."""

import math
import sys
import warnings

import pytest

import kvgraph as kg

LARGEST = sys.float_info.max


def test_a_threshold_above_every_weight_warns_with_their_range(small_partitions):
    with small_partitions():
        graph = kg.Graph.from_edges(range(20), range(1, 21), [0.5] * 9 + [0.99] + [0.5] * 9 + [0.2])
    with pytest.warns(kg.KvgraphWarning, match=r"threshold 95.*from 0\.2 to 0\.99") as caught:
        assert kg.components(graph, threshold=95).values.tolist() == list(range(21))
    assert [warning.filename for warning in caught] == [__file__]
    with warnings.catch_warnings(action="error"):
        assert kg.components(graph, threshold=0.99).to_dict()[10] == 9
        assert kg.components(kg.Graph.from_edges([], [], vertices=[1]), threshold=95).to_dict() == {1: 1}


@pytest.mark.parametrize("predecessors", [False, True])
@pytest.mark.parametrize("weights", [(1e308, 1e308), (LARGEST, 2.0**970), (2.0**970, LARGEST)])
def test_a_distance_past_the_largest_float_is_an_error(small_partitions, weights, predecessors):
    with small_partitions():
        graph = kg.Graph.from_edges([1, 17], [17, 6], weights, vertices=range(20))
    with pytest.raises(kg.InputError, match=r"from 17 to 6 .* past the largest float"):
        kg.sssp(graph, 1, predecessors=predecessors)


def test_an_overflow_that_a_later_path_beats_is_no_error():
    edges = [("a", "b", 1e308), ("b", "z", 1e308), ("a", "c", 1), ("c", "d", 1), ("d", "e", 1), ("e", "z", 1)]
    graph = kg.Graph.from_edge_tuples([*edges, ("b", "y", math.inf)])
    assert kg.sssp(graph, "a").to_dict() == {
        "a": 0,
        "b": 1e308,
        "c": 1,
        "d": 2,
        "e": 3,
        "y": math.inf,
        "z": 4,
    }
    with pytest.warns(kg.ConvergenceWarning):
        assert kg.sssp(graph, "a", max_supersteps=3).to_dict()["z"] == math.inf
