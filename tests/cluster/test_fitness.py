"""A cluster is held while it is in use, and workers that cannot run a call are refused before it."""

import logging
import os
import time
import warnings
from types import SimpleNamespace
from unittest import mock

import pytest
from distributed import Client, LocalCluster

import kvgraph as kg
from tests.cluster.rig import LOOPBACK, eventually

pytestmark = pytest.mark.long


@kg.program(compile=False)
def slow(v, messages, seconds):
    time.sleep(seconds)
    v.value = 1.0
    v.vote_to_halt()


@pytest.fixture
def one_worker(monkeypatch):
    """A client of a new cluster with one worker in this process, and that cluster."""
    monkeypatch.setattr("kvgraph.cluster.client.lease.LINGER_SECONDS", 0.5)
    settings = {"worker_dashboard_address": "127.0.0.1:0", "silence_logs": logging.CRITICAL, **LOOPBACK}
    with (
        mock.patch.dict(os.environ),
        warnings.catch_warnings(),  # a worker takes them over for good
        LocalCluster(
            n_workers=1, threads_per_worker=1, processes=False, memory_limit=None, **settings
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client, cluster


def run_slowly(client, seconds):
    return kg.run(kg.Graph.from_edges([1], [1]), slow, params={"seconds": seconds}, cluster=client)


def test_the_idle_timeout_waits_for_a_call_and_for_reads_of_its_result(one_worker):
    client, cluster = one_worker

    def is_idle():
        return cluster.scheduler.idle_since is not None

    result = run_slowly(client, 0)
    assert eventually(is_idle)
    assert eventually(lambda: result.to_dict() == {1: 1.0} and not is_idle())

    cluster.scheduler.idle_timeout = 0.5
    assert run_slowly(client, 1.5).to_dict() == {1: 1.0}
    cluster.scheduler.idle_timeout = None
    assert eventually(is_idle)


def test_an_adaptive_cluster_scales_up_for_a_call_and_down_only_after_it(one_worker):
    client, cluster = one_worker
    cluster.adapt(minimum=0, maximum=1, interval="100ms", wait_count=3)
    assert eventually(lambda: not client.nthreads())
    assert run_slowly(client, 1.5).to_dict() == {1: 1.0}
    assert client.submit(abs, -1).result(timeout=60) == 1
    assert eventually(lambda: not client.nthreads())


def test_a_held_worker_still_runs_other_tasks(rig):
    with rig.workers.turn():
        members = rig.workers.survey()
        tasks = [rig.client.submit(abs, -1, workers=member.address, pure=False) for member in members]
        assert [task.result(timeout=60) for task in tasks] == [1] * 3


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("sys", SimpleNamespace(version_info=(3, 99)), r"on Python 3\.99, and the client has .* Python 3\.1"),
        ("__version__", "0.0.1", r"it has kvgraph 0\.0\.1 .*, and the client has kvgraph"),
    ],
)
def test_a_worker_with_other_versions_is_named(rig, graph, name, value, message):
    with (
        rig.patched(mock.patch, f"kvgraph.cluster.worker.agent.{name}", value),
        pytest.raises(kg.ClusterError, match=rf"the worker at tcp://127\.0\.0\.1.*{message}"),
    ):
        kg.pagerank(graph, cluster=rig.client)


def test_a_budget_beyond_a_workers_memory_limit_is_refused(one_worker):
    client, cluster = one_worker
    cluster.workers[0].memory_manager.memory_limit = 100 * 10**9
    refusal = r"worker at tcp://127.* at 95GB, and a budget of 95GB .*--memory-limit.*under 94\.7GB"
    with pytest.raises(kg.ClusterError, match=refusal):
        kg.Graph.from_edges([1], [2], cluster=client, memory="95GB")
    graph = kg.Graph.from_edges([1], [2], cluster=client, memory="90GB")
    with pytest.raises(kg.ClusterError, match=refusal):
        kg.bfs(graph, 1, memory="95GB")
    assert kg.bfs(graph, 1).to_dict() == {1: 0, 2: 1}
