"""Weights that were passed over, thresholds that nothing meets, and sums past the largest float."""

import math
import sys
import warnings

import networkx as nx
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


def triangle(folder, column, **settings):
    path = folder / "edges.csv"
    path.write_text(f"source,target,{column}\na,b,10\nb,c,2\na,c,99\n")
    return kg.read(path, **settings)


def total_weight(graph):
    return sum(graph.edges().read_all()["weight"].to_pylist())


def test_a_spanning_forest_asks_about_numbers_that_were_passed_over(tmp_path):
    with pytest.raises(kg.InputError, match=r"numbers in 'length'.*--weight-column.*--no-weight"):
        kg.spanning_forest(triangle(tmp_path, "length"))
    assert total_weight(kg.spanning_forest(triangle(tmp_path, "length", weight="length"))) == 12
    assert kg.spanning_forest(triangle(tmp_path, "length", weight=False)).num_edges == 2
    kept = triangle(tmp_path, "length", edge_attributes=["length"])
    assert total_weight(kg.spanning_forest(kg.map_edges(kept, {"weight": "length"}))) == 12


USES_STRENGTHS = {
    "leiden": kg.leiden,
    "modularity": lambda graph: kg.modularity(graph, [0, 0, 1]),
    "cluster_metrics": lambda graph: kg.cluster_metrics(graph, [0, 0, 1]),
    "contract": lambda graph: kg.contract(graph, [0, 0, 1]),
    "unique_by": lambda graph: kg.components(kg.map_vertices(graph, {"origin": 1}), unique_by="origin"),
}


@pytest.mark.parametrize("name", USES_STRENGTHS)
@pytest.mark.parametrize("column", ["value", "Count", "combined_score", "numCalls", "weights"])
def test_clustering_asks_about_a_column_that_is_named_like_a_weight(tmp_path, name, column):
    with pytest.raises(kg.InputError, match=f"numbers in '{column}'.*--weight-column.*--no-weight"):
        USES_STRENGTHS[name](triangle(tmp_path, column))


@pytest.mark.parametrize(
    ("column", "settings", "weighted"),
    [
        ("year", {}, True),
        ("account", {}, True),
        ("score_id", {}, True),
        ("count", {"weight": False}, True),
        ("count", {}, False),
    ],
)
def test_clustering_goes_on_without_other_columns_or_when_told_to(tmp_path, column, settings, weighted):
    graph = triangle(tmp_path, column, **settings)
    assert kg.modularity(graph, [0, 0, 1], weighted=weighted) == pytest.approx(
        1 / 3 - (4 / 6) ** 2 - (2 / 6) ** 2
    )
    assert kg.leiden(graph, weighted=weighted).values.tolist() == ["a", "a", "a"]


@pytest.mark.parametrize("algorithm", [kg.betweenness, kg.communities, kg.pagerank, kg.hits])
def test_asking_for_weights_lists_the_numbers_that_were_passed_over(tmp_path, algorithm):
    with pytest.raises(kg.InputError, match=r"needs weights.*numbers in 'length'"):
        algorithm(triangle(tmp_path, "length"), weighted=True)


def test_networkx_calls_that_want_no_weights_are_not_asked(tmp_path):
    graph = triangle(tmp_path, "count", directed=False)
    forest = nx.minimum_spanning_tree(graph, weight=None)
    assert (forest.num_edges, forest.edge_attributes) == (2, [])
    assert nx.community.modularity(graph, [{"a", "b"}, {"c"}], weight=None) == pytest.approx(-2 / 9)
    assert list(nx.strongly_connected_components(triangle(tmp_path, "count"))) == [{"c"}, {"b"}, {"a"}]


@pytest.mark.parametrize("algorithm", [kg.spanning_forest, kg.leiden])
def test_numbers_that_a_file_types_as_text_are_asked_about(tmp_path, algorithm):
    nx.write_graphml(nx.Graph([("a", "b", {"score": "10.5"})]), tmp_path / "edges.graphml")
    with pytest.raises(kg.InputError, match="numbers in 'score'"):
        algorithm(kg.read(tmp_path / "edges.graphml"))
