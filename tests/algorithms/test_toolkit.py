"""The API for writing algorithms, used from outside the package."""

import ast
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import kvgraph as kg
from tests.algorithms import outside
from tests.algorithms.outside import expected_heat, heat
from tests.engine.checkpoint_jobs import interrupt

EDGES = (np.random.default_rng(3).integers(0, 90, (70, 2)) * 3 - 50).tolist()


@pytest.fixture(scope="module")
def graph(small_partitions):
    with small_partitions(3, 3):
        return kg.Graph.from_edge_tuples(EDGES)


@pytest.fixture
def job(graph):
    with kg.Job(graph) as job:
        yield job


def test_the_answer_is_right_and_has_the_same_bits_at_any_budget(graph):
    result, (totals, labels) = heat(graph), expected_heat(EDGES)
    assert result.to_dict() == pytest.approx(totals)
    assert result.to_dict("label") == labels
    spilled = heat(graph, memory="2kB", store="file", message_memory=0, threads=3)
    assert spilled.stats.spilled_bytes
    assert (spilled.to_arrow(), spilled.aggregated) == (result.to_arrow(), result.aggregated)


def test_it_resumes_in_its_last_stage(graph, tmp_path, capsys):
    expected = heat(graph)
    interrupt(heat, graph, tmp_path, after=expected.stats.supersteps - 2)
    assert heat(graph, checkpoint=tmp_path, memory="2kB").to_arrow() == expected.to_arrow()
    assert "resuming at superstep 3" in capsys.readouterr().err.splitlines()[1]
    assert not list(tmp_path.iterdir())


def test_without_a_version_an_edit_to_a_kernels_helper_is_refused(graph, tmp_path, monkeypatch):
    files = interrupt(heat, graph, tmp_path, after=heat(graph).stats.supersteps - 2)
    monkeypatch.setattr(outside, "share", lambda value, degree: value)
    with pytest.raises(kg.CheckpointError, match="different program"):
        heat(graph, checkpoint=tmp_path)
    assert sorted(tmp_path.iterdir()) == files


@pytest.mark.parametrize(("version", "said"), [(1, "resuming at superstep 3"), (2, "so it starts over")])
def test_a_version_takes_the_place_of_the_code(graph, tmp_path, monkeypatch, capsys, version, said):
    expected = heat(graph)
    interrupt(partial(heat, version=1), graph, tmp_path, after=expected.stats.supersteps - 2)
    monkeypatch.setattr(outside, "share", lambda value, degree: value / (1 + degree))
    assert heat(graph, version=version, checkpoint=tmp_path).to_arrow() == expected.to_arrow()
    assert said in capsys.readouterr().err


@pytest.mark.parametrize(
    ("other", "named"),
    [
        (lambda graph, **options: heat(kg.reverse(graph), version=2, **options), "graph"),
        (partial(heat, rounds=5, version=1), "set of parameters"),
        (kg.components, "algorithm"),
    ],
)
def test_another_jobs_checkpoint_is_refused_and_kept(graph, tmp_path, other, named):
    files = interrupt(partial(heat, version=1), graph, tmp_path, after=heat(graph).stats.supersteps - 2)
    with pytest.raises(kg.CheckpointError, match=f"different .*{named}"):
        other(graph, checkpoint=tmp_path)
    assert sorted(tmp_path.iterdir()) == files


def test_a_later_stage_that_no_longer_fits_its_checkpoint_starts_over(graph, tmp_path, monkeypatch, capsys):
    interrupt(partial(heat, version=1), graph, tmp_path, after=heat(graph).stats.supersteps - 2)
    monkeypatch.setattr(outside, "reversed_edges", lambda indexes, edges: ())
    assert heat(graph, version=1, checkpoint=tmp_path).aggregated == {"total": graph.num_vertices}
    assert "its stage 2 starts over" in capsys.readouterr().err


def test_no_vertex_is_in_no_group_and_has_no_id(job, graph):
    keys = job.map("int32", lambda indexes: np.where(indexes % 2, kg.NO_VERTEX, indexes // 4), job.indexes)
    latest = job.group_by(keys, job.column("int64", np.arange(graph.num_vertices)), np.maximum, initial=-5)
    result = job.result(latest, {"key": job.ids_at(keys), "back": job.gather(latest, keys)})
    assert result.values[[0, 1, 2, -1]].tolist() == [2, 6, 10, -5]
    assert result.to_numpy("back")[:5].tolist() == [2, 0, 2, 0, 6]
    assert list(result.to_dict("key").values())[3:5] == [None, graph.ids[1]]


def edges_of(sources, targets):
    return lambda: [(np.array(sources), {"target": np.array(targets)})]


@pytest.mark.parametrize(
    ("step", "said"),
    [
        (lambda job: job.map("int32", lambda: [1]), "1 items for a partition"),
        (lambda job: job.shuffle("int8", lambda: [(np.array([job.graph.num_vertices]), [1])]), "no vertex"),
        (lambda job: job.with_edges(edges_of([1, 0], [0, 0])), "ascending"),
        (lambda job: job.with_edges(edges_of([8], [0])), "local sources"),
        (lambda job: job.with_edges(edges_of([-1], [0])), "local sources"),
        (lambda job: job.with_edges(edges_of([0], [0, 1])), "for every source"),
        (lambda job: job.with_edges(edges_of([0], [job.graph.num_vertices])), "a target must be an index"),
        (lambda job: job.collect(len, kg.Graph.from_edges([1], [2])), "the job's vertices"),
        (lambda job: kg.Job(job.graph, version=1), "needs a name"),
    ],
)
def test_misuse_is_named(job, step, said):
    with pytest.raises(kg.InputError, match=said):
        step(job)


def test_a_step_cannot_change_its_inputs(job, graph):
    for given, change in (
        (graph, lambda edges: edges.offsets.fill(0)),
        (job.column("int8", 1), np.ndarray.sort),
    ):
        with pytest.raises(ValueError, match="read-only"):
            job.collect(change, given)


def test_the_built_in_algorithms_reach_nothing_internal_through_an_attribute():
    """The import check sees imports alone."""
    files = list((Path(kg.__file__).parent / "algorithms").rglob("*.py"))
    nodes = [node for file in files for node in ast.walk(ast.parse(file.read_text()))]
    used = {(ast.unparse(node.value), node.attr) for node in nodes if isinstance(node, ast.Attribute)}
    assert {"Job", "kernel"} <= {name for owner, name in used if owner == "kg"} <= set(kg.__all__)
    assert not {name for _, name in used} & {"ctx", "contents", "partitioning", "budget"}
    of_python = ("_make", "_replace", "_asdict", "__name__", "__getitem__")
    assert {owner for owner, name in used if name.startswith("_") and name not in of_python} <= {"self"}
