"""One answer: on any number of workers, with partitions on the move, and after a worker's death."""

import functools

import numpy as np
import pytest

import kvgraph as kg
from benchmarks.disk import files_under
from tests.cluster import programs
from tests.cluster.rig import assert_same, random_edges

pytestmark = pytest.mark.long

START = -100
CALLS = {
    "pagerank": functools.partial(kg.pagerank, iterations=6),
    "sssp": functools.partial(kg.sssp, source=START, predecessors=True),
    "bfs": functools.partial(kg.bfs, source=START, predecessors=True),
    "components": functools.partial(kg.components, threshold=0.8),
    "scc": kg.scc,
    "communities": kg.communities,
    "kcore": kg.kcore,
    "triangles": kg.triangles,
    "lcc": kg.lcc,
    "mutations": functools.partial(kg.run, program=programs.rewire),
    "order": functools.partial(kg.run, program=programs.order_matters, seed=3),
    "objects": functools.partial(kg.run, program=programs.paths),
    "lists": functools.partial(kg.run, program=programs.neighbor_lists),
}


@pytest.fixture(scope="module")
def expected(graph):
    return functools.cache(lambda name: CALLS[name](graph))


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("workers", [1, 2, 3])
def test_the_answer_is_that_of_one_machine(rig, graph, expected, workers, name):
    result = CALLS[name](graph, cluster=rig.use(workers))
    assert_same(result, expected(name))
    assert len(result.stats["workers"]) == workers
    assert (result.stats["sent_bytes"] > 0) == (workers > 1)


@pytest.mark.parametrize("store", ["file", "memory", "lmdb", "rocksdb"])
def test_pagerank_through_every_backend(rig, graph, expected, store):
    def scratch():
        unlinked = {status.st_ino for status in files_under(rig.folder) if status.st_nlink == 0}
        return unlinked | set(rig.folder.rglob("kvgraph-*"))

    before = scratch()
    for workers in (1, 2, 3):
        options = {"store": store, "message_memory": 0, "threads": 2, "cluster": rig.use(workers)}
        result = CALLS["pagerank"](graph, **options)
        assert_same(result, expected("pagerank"))
        assert all(worker["spilled_bytes"] for worker in result.stats["workers"])
        assert (
            sum(worker["spilled_bytes"] for worker in result.stats["workers"]) >= result.stats.spilled_bytes
        )
    assert scratch() <= before


def forced_waves(folding):
    """Ask for waves on all threads of a worker."""
    from contextvars import ContextVar
    from unittest import mock

    from kvgraph.engine.delivery import planner
    from kvgraph.engine.delivery.plan import Plan, Route

    plan = Plan(Route.FOLDING_WAVES if folding else Route.COPYING_WAVES, width=2, stripe=32)
    return mock.patch.object(planner, "ASKED", ContextVar("asked_plan", default=plan))


@pytest.mark.parametrize("folding", [False, True])
def test_in_waves_a_value_crosses_once_to_each_worker(rig, small_partitions, folding):
    with small_partitions(5, 10):
        dense = kg.Graph.from_edges(*random_edges(3000, 90_000))
    ranking = functools.partial(kg.pagerank, dense, weighted=True)
    with rig.patched(forced_waves, folding):
        _, few, more = (
            ranking(iterations=n, cluster=rig.client) for n in (1, 2, 5)
        )  # the first makes the tables
    assert_same(more, ranking(iterations=5))
    crossings = 3 * dense.num_vertices * 2
    assert 8 * crossings < more.stats["sent_bytes"] - few.stats["sent_bytes"] < 25 * crossings


@pytest.mark.parametrize("name", CALLS)
def test_a_partition_moves_between_supersteps(rig, graph, expected, name):
    with rig.moving() as plans:
        result = CALLS[name](graph, cluster=rig.client)
    assert_same(result, expected(name))
    assert len(plans) > 1
    assert result.stats["moved_bytes"] > 0


# A restart takes seconds. The calls that are left out keep no other kind of state than these do.
@pytest.mark.parametrize(
    "name", ["sssp", "components", "scc", "kcore", "lcc", "mutations", "order", "objects"]
)
def test_a_worker_is_killed_in_the_middle_of_a_superstep(rig, graph, expected, name, tmp_path, capsys):
    with rig.killing(tmp_path / "killed", after=4):
        result = CALLS[name](graph, cluster=rig.client, checkpoint=tmp_path / "saved", checkpoint_every=1)
    assert (tmp_path / "killed").exists()
    assert "resuming at superstep" in capsys.readouterr().err
    assert_same(result, expected(name))
    assert not list((tmp_path / "saved").iterdir())


def test_a_search_with_bitmaps_is_that_of_one_machine(rig):
    ends = np.random.default_rng(0).integers(0, 20_000, (2, 300_000))
    wide = kg.Graph.from_edges(*ends, directed=False)
    expected = kg.bfs(wide, 0, predecessors=True).to_arrow()
    assert kg.bfs(wide, 0, predecessors=True, cluster=rig.use(2)).to_arrow() == expected
