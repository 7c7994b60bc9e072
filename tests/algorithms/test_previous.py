"""What `components` takes as an earlier result, and what it refuses."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import kvgraph as kg
from tests.algorithms.samples import graph_of

FORMS = ["result", "table", "stream", "old.parquet", "old.arrow", "parts"]


@pytest.fixture
def old():
    edges = [(0, 1, 0.95), (1, 2, 0.6), (2, 0, 0.6), (2, 3, 0.95)]
    return kg.join(kg.Graph.from_edge_tuples(edges), {0: "x", 1: "x", 2: "y", 3: "z"}, "origin")


@pytest.fixture
def new():
    return kg.Graph.from_edge_tuples([(3, 4, 0.99)])


def in_form(result, form, folder):
    if form == "result":
        return result
    if form == "table":
        return result.to_arrow()
    if form == "stream":
        return result.batches()
    if form == "parts":
        result.write(folder / "part-0.parquet")
        return folder
    result.write(folder / form)
    return folder / form


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("algorithm", "arguments", "message"),
    [
        (kg.components, {"threshold": 0.5}, r"with the threshold 0\.5, and this run has the threshold 0\.9"),
        (kg.components, {}, "with no threshold"),
        (kg.components, {"threshold": [0.5, 0.7]}, r"with the thresholds \[0\.5, 0\.7\]"),
        (kg.components, {"threshold": 0.9, "unique_by": "origin"}, "unique_by='origin'"),
        (kg.bfs, {"source": 0}, "'bfs' made it"),
        (kg.kcore, {}, "'kcore' made it"),
    ],
)
def test_a_result_of_another_run_is_refused(old, new, tmp_path, form, algorithm, arguments, message):
    previous = in_form(algorithm(old, **arguments), form, tmp_path)
    with pytest.raises(kg.InputError, match=message):
        kg.components(new, threshold=0.9, previous=previous)


def test_an_update_without_a_threshold_refuses_a_result_with_one(old, new):
    with pytest.raises(kg.InputError, match="this run has no threshold"):
        kg.components(new, previous=kg.components(old, threshold=0.9))


def test_a_result_that_was_stopped_early_is_refused(old, new):
    with pytest.warns(kg.ConvergenceWarning):
        stopped = kg.components(old, max_supersteps=1)
    with pytest.raises(kg.InputError, match="stopped at its cap"):
        kg.components(new, previous=stopped)


def test_every_part_of_a_folder_is_checked(old, new, tmp_path):
    kg.components(old, threshold=0.9).write(tmp_path / "part-0.parquet")
    kg.components(kg.Graph.from_edge_tuples([(7, 8, 0.6)]), threshold=0.5).write(tmp_path / "part-1.parquet")
    with pytest.raises(kg.InputError, match=r"with the threshold 0\.5"):
        kg.components(new, threshold=0.9, previous=tmp_path)


@pytest.mark.parametrize("form", [*FORMS, "old.csv"])
@pytest.mark.parametrize(("earlier", "now"), [(0.9, 0.9), ([0.5, 0.9], 0.9), (0.9, [0.9]), ([0.9], 0.9)])
def test_a_result_that_has_the_threshold_is_taken(old, new, tmp_path, form, earlier, now):
    previous = in_form(kg.components(old, threshold=earlier), form, tmp_path)
    updated = kg.components(new, threshold=now, previous=previous)
    assert updated.to_dict() == {0: 0, 1: 0, 2: 2, 3: 2, 4: 2}
    assert kg.components(new, threshold=0.9, previous=updated).to_dict() == updated.to_dict()


def test_a_result_and_its_parquet_file_say_what_made_them(old, tmp_path):
    result = kg.components(old, threshold=0.9)
    result.write(tmp_path / "old.parquet")
    expected = {
        "algorithm": "components",
        "arguments": {"thresholds": [0.9], "unique_by": None},
        "converged": True,
    }
    assert result.made_by == expected
    assert json.loads(pq.read_metadata(tmp_path / "old.parquet").metadata[b"kvgraph.made_by"]) == expected


@pytest.mark.parametrize(
    ("ids", "labels", "message"),
    [
        ([0, 1, 2, 3], [0, 1, 2, 1.5], "needs an id in 'id' and in 'value'"),
        ([0, 1, 2], [0, 0, None], "needs an id in 'id' and in 'value'"),
        ([0, 1, 2], [0, 0, 1], "the id 2 has the label 1, but no row gives 1 that label"),
        ([5, 6], [0, 0], "the id 5 has the label 0, but no row gives 0 that label"),
        ([0, 1, 2, 2], [0, 1, 0, 1], "the id 2 has more than one label"),
        ([1, 2, 3, 4, 5, 6], [2] * 6, "the id 1 has the larger label 2"),  # the cores of two triangles
    ],
)
@pytest.mark.parametrize("as_text", [False, True])
def test_a_bare_table_must_be_a_clustering(small_partitions, new, tmp_path, ids, labels, message, as_text):
    previous = pa.table({"id": ids, "value": labels})
    if as_text:
        previous = tmp_path / "old.csv"
        rows = [
            f"{vertex},{'' if label is None else label}" for vertex, label in zip(ids, labels, strict=True)
        ]
        previous.write_text("\n".join(["id,value", *rows]))
    with small_partitions(), pytest.raises(kg.InputError, match=message) as caught:
        kg.components(new, previous=previous)
    assert "--drop-missing" not in str(caught.value)
    assert "--ids" not in str(caught.value)


def test_a_bare_table_may_repeat_a_row_and_have_any_order(new):
    previous = pa.table({"id": [3, 9, 1, 3], "value": [1, 9, 1, 1]})
    assert kg.components(new, previous=previous).to_dict() == {1: 1, 3: 1, 4: 1, 9: 9}


def test_an_update_may_turn_integer_ids_into_text():
    previous = kg.components(kg.Graph.from_edges([9], [10]))
    assert kg.components(graph_of("9>x"), previous=previous).to_dict() == {"10": "10", "9": "10", "x": "10"}


def test_an_update_may_add_to_nothing_or_add_nothing(new):
    nothing = kg.Graph.from_edges([], [])
    assert kg.components(new, previous=kg.components(nothing)).to_dict() == {3: 3, 4: 3}
    assert kg.components(nothing, previous=kg.components(new)).to_dict() == {3: 3, 4: 3}
    assert kg.components(nothing, previous=kg.components(nothing)).to_dict() == {}
