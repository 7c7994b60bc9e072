"""Thresholds, and what `--order-pairs` keeps of repeated pairs."""

from pathlib import Path

import pytest


@pytest.fixture(params=["a,b,0.2\nb,a,0.99", "a,b,0.99\nb,a,0.2", "b,a,0.5\nb,a,0.2\nb,a,0.99"])
def scores(request):
    Path("scores.csv").write_text(f"source,target,weight\n{request.param}\n")


def test_dropping_repeats_changes_no_cluster_and_no_distance(kvgraph, scores):
    assert kvgraph("components scores.csv --order-pairs --threshold 0.9 -o -").rows == [
        ["a", "a"],
        ["b", "a"],
    ]
    paths = kvgraph("sssp scores.csv --order-pairs --undirected --from b -o -")
    assert (paths.values, paths.err) == ({"a": 0.2, "b": 0}, "")


def test_merge_chooses_the_weight(kvgraph, scores):
    assert kvgraph("build scores.csv --order-pairs --merge max -o -").rows == [["a", "b", "0.99"]]
    assert kvgraph("sssp scores.csv --order-pairs --merge max --from a -o -").values == {"a": 0, "b": 0.99}


@pytest.mark.parametrize("command", ["build scores.csv -o out.kvg", "pagerank scores.csv --weighted"])
def test_a_command_with_no_rule_of_its_own_asks(kvgraph, scores, command):
    assert "--merge" in kvgraph(command, "--order-pairs").error
    assert kvgraph(command, "--order-pairs", "--merge", "sum").status == 0


def test_merge_is_checked_before_reading(kvgraph):
    assert "--order-pairs" in kvgraph("info missing.csv --merge max").error
    assert "sum, min, max" in kvgraph("info missing.csv --order-pairs --merge mean").error


def test_following_edges_that_were_turned_around_warns(kvgraph):
    assert "--undirected" in kvgraph("bfs edges.csv --order-pairs --from p").err


def test_a_threshold_on_another_scale_warns(kvgraph, scores):
    ending = kvgraph("components scores.csv --threshold 95 -o -")
    assert ending.rows == [["a", "a"], ["b", "b"]]
    assert ending.err.startswith("kvgraph: warning: ") and "from 0.2 to 0.99" in ending.err
