"""What a client can do with graphs and results that are on the workers, and what it hears from them."""

import gc
import subprocess
import sys
import threading

import pyarrow.parquet as pq
import pytest
from distributed import Client

import kvgraph as kg
from tests.cluster import programs
from tests.cluster.rig import assert_same, assert_same_graph, eventually, random_edges

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def saved(graph, tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "web.kvg"
    graph.save(path)
    return path


@pytest.fixture
def spread(client, saved):
    with kg.read(saved, cluster=client) as graph:
        yield graph


def test_a_graph_has_the_usual_surface(spread, graph, tmp_path):
    for name in ("num_vertices", "num_edges", "directed", "id_type", "edge_attributes", "vertex_attributes"):
        assert getattr(spread, name) == getattr(graph, name)
    assert isinstance(spread, kg.Graph)
    assert spread.ids.tolist() == graph.ids.tolist()
    assert spread.index_of(graph.ids[250]) == 250
    assert spread.describe() == graph.describe()
    assert (kg.to_scipy(spread) != kg.to_scipy(graph)).nnz == 0
    with pytest.raises(kg.InputError, match="no vertex with the id 1"):
        spread.index_of(1)
    spread.save(tmp_path / "again.kvg")
    assert_same(kg.pagerank(kg.read(tmp_path / "again.kvg")), kg.pagerank(graph))


def test_a_result_has_the_usual_surface(spread, graph, tmp_path):
    found, expected = kg.pagerank(spread), kg.pagerank(graph)
    assert len(found.stats["workers"]) == 3
    assert (len(found), repr(found), found.to_dict()) == (len(expected), repr(expected), expected.to_dict())
    assert found.top(5).equals(expected.top(5))
    assert [step["messages"] for step in found.stats.steps] == [s["messages"] for s in expected.stats.steps]
    spread.close()
    for name, result in (("found", found), ("expected", expected)):
        result.write(tmp_path / f"{name}.csv")
    assert (tmp_path / "found.csv").read_bytes() == (tmp_path / "expected.csv").read_bytes()


def test_small_questions_have_the_local_answers(spread, graph):
    ids = graph.ids[[250, 3, -1]].tolist()
    assert ids[0] in spread
    assert spread.id_at(3) == ids[1]
    assert spread.neighbors(ids[0]) == graph.neighbors(ids[0])
    assert spread.edges(sources=ids).read_all() == graph.edges(sources=ids).read_all()
    with pytest.warns(kg.KvgraphWarning, match="skipped 1 unknown id"):
        found = kg.bfs(spread, [1, *ids], skip_unknown=True)
    expected = kg.bfs(graph, ids).to_dict()
    assert {vertex: found[vertex] for vertex in expected} == expected
    assert found.get(ids).to_pydict() == {"id": ids, "value": [0, 0, 0]}
    with pytest.raises(KeyError, match="no vertex with the id 1"):
        kg.bfs(spread, 1)


def test_workers_write_a_result_in_parts(rig, graph, tmp_path):
    with rig.moving():
        result = kg.run(graph, programs.paths, cluster=rig.client)
    parts = result.write_parts(tmp_path / "paths")
    assert len(parts) >= 3
    assert (
        pq.read_table(tmp_path / "paths").to_pylist() == kg.run(graph, programs.paths).to_arrow().to_pylist()
    )
    with pytest.raises(kg.InputError, match="not empty"):
        result.write(tmp_path / "paths")


def test_results_start_other_runs_wherever_they_are(rig, graph):
    def go_on(initial, **options):
        return kg.run(graph, programs.order_matters, initial=initial, **options)

    local, remote = kg.pagerank(graph), kg.pagerank(graph, cluster=rig.use(2))
    expected = go_on(local)
    assert_same(go_on(remote), expected)
    assert_same(go_on(remote, cluster=rig.use(3)), expected)
    assert_same(go_on(local, cluster=rig.client), expected)


def test_closing_and_collecting_free_the_workers(rig, scratch_files, tmp_path):
    gc.collect()
    rig.workers.free()
    before = rig.held()
    graph = kg.Graph.from_edges(*random_edges(), cluster=rig.client, memory="4kB", scratch=tmp_path)
    result = kg.pagerank(graph, iterations=1)
    assert scratch_files(tmp_path)
    graph.close()
    for use in (lambda: graph.num_edges, lambda: kg.pagerank(graph), graph.edges):
        with pytest.raises(kg.InputError, match="closed"):
            use()
    assert result.values.sum() == pytest.approx(1)
    del result
    assert eventually(lambda: not scratch_files(tmp_path) and rig.held() <= before)


def test_workers_free_what_a_departed_client_left(rig, scratch_files, tmp_path):
    with Client(rig.client.scheduler.address, set_as_default=False) as other:
        graph = kg.Graph.from_edges(*random_edges(), cluster=other, memory="4kB", scratch=tmp_path)
        assert scratch_files(tmp_path)
        with pytest.raises(kg.InputError, match="only with the Dask client that made it"):
            kg.pagerank(graph, cluster=rig.client)
    assert eventually(lambda: not scratch_files(tmp_path))
    with pytest.raises(kg.ClusterError, match="client is closed"):
        kg.pagerank(graph)


@pytest.mark.parametrize("compile", [True, False])
def test_a_programs_error_comes_back_with_its_line(spread, graph, compile):
    @kg.program(compile=compile)
    def failing(v, messages):
        v.send_to_neighbors(1 // (v.index - 290 + 1000 * (v.superstep != 1)))

    with pytest.raises(kg.ProgramError) as expected:
        kg.run(graph, failing)
    with pytest.raises(kg.ProgramError, match="1 // ") as found:
        kg.run(spread, failing)
    assert str(found.value) == str(expected.value)
    assert isinstance(found.value.__cause__, ZeroDivisionError)
    assert_same_graph(spread, graph)


def test_warnings_notices_and_checkpoints_cross_both_ways(spread, graph, tmp_path, capsys):
    options = {"checkpoint": tmp_path, "iterations": 6}
    for _ in range(2):
        with pytest.warns(kg.ConvergenceWarning, match="cap of 2") as caught:
            assert not kg.pagerank(spread, max_supersteps=2, **options).converged
        assert [warning.filename for warning in caught] == [__file__]
    assert capsys.readouterr().err.count("resuming at superstep 2") == 1
    assert_same(kg.pagerank(graph, **options), kg.pagerank(graph, iterations=6))
    assert "resuming at superstep 2" in capsys.readouterr().err


def test_bad_arguments(spread, graph):
    with pytest.raises(kg.InputError, match=r"must be a dask\.distributed\.Client"):
        kg.pagerank(graph, cluster="tcp://127.0.0.1:8786")
    with pytest.raises(kg.InputError, match="damping"):
        kg.pagerank(spread, damping=2)
    with pytest.raises(TypeError, match="unknown option 'memroy'"):
        kg.pagerank(spread, memroy=1)
    with pytest.raises(kg.InputError, match="cannot be sent"):
        kg.run(spread, programs.order_matters, params={"scale": threading.Lock()})


def test_one_machine_does_not_import_dask():
    code = "import sys, kvgraph as kg; kg.pagerank(kg.Graph.from_edges([1], [2])); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"dask", "distributed", "kvgraph.cluster"} & set(modules.split())
