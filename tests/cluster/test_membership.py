"""Workers that join, die and are stopped."""

import os
import sys
from pathlib import Path
from unittest import mock

import pytest

import kvgraph as kg
from kvgraph.cluster.transport.forwarding import LogReplay
from kvgraph.cluster.worker.task import Task
from kvgraph.options import MIB
from tests.cluster import programs
from tests.cluster.rig import assert_same, eventually

pytestmark = pytest.mark.long


def run_until(rig, graph, change, changed, **options):
    """Call `change()` in mid-run, stop once `changed(addresses)`, and compare with one machine."""
    pending = [change]

    def master(m):
        if changed(Task.current().addresses):
            m.halt()

    def rounds(v, messages):
        v.value = sum(messages) * 0.1 + v.random()
        v.send_to_neighbors(v.value)

    def show(replay, rank, report):
        if report.position[1] > 1 and pending:
            pending.pop()()

    with mock.patch.object(LogReplay, "show", show):
        result = kg.run(graph, kg.program(rounds, master=master), cluster=rig.client, **options)
    with pytest.warns(kg.ConvergenceWarning):
        expected = kg.run(graph, kg.program(rounds), max_supersteps=result.stats.supersteps)
    assert result.stats.supersteps > 2
    assert result.values.tobytes() == expected.values.tobytes()
    return result


def test_a_worker_that_joins_is_taken_in(rig, graph):
    rig.use(2)
    result = run_until(rig, graph, rig.hidden.clear, lambda addresses: len(addresses) == 3)
    assert [worker["partitions"] > 0 for worker in result.stats["workers"]] == [True] * 3


def test_a_worker_that_is_shut_down_is_done_without(rig, graph, tmp_path):
    leaving = min(rig.client.nthreads())
    options = {"checkpoint": tmp_path, "checkpoint_every": 2}

    def shut_down():
        rig.client.restart_workers([leaving], timeout=300)

    result = run_until(rig, graph, shut_down, lambda addresses: leaving not in addresses, **options)
    assert not any(w["partitions"] for w in result.stats["workers"] if w["address"] == leaving)


def test_a_death_without_a_checkpoint_or_a_source(rig, graph, tmp_path, capsys):
    graph.save(tmp_path / "kept.kvg")
    graph.save(tmp_path / "gone.kvg")
    kept, gone = (kg.read(tmp_path / name, cluster=rig.client) for name in ("kept.kvg", "gone.kvg"))
    ranks = kg.pagerank(kept)
    os.remove(tmp_path / "gone.kvg")
    with rig.killing(tmp_path / "killed", after=4), pytest.raises(kg.ClusterError, match="no checkpoint"):
        kg.pagerank(kept, store="rocksdb", message_memory=0, scratch=tmp_path / "scratch")
    assert eventually(lambda: not list((tmp_path / "scratch").iterdir()))
    with pytest.raises(kg.ClusterError, match="held a part of this data"):
        ranks.to_dict()
    with pytest.raises(kg.ClusterError, match=r"cannot be read again: no worker finds .*gone\.kvg"):
        kg.pagerank(gone, checkpoint=tmp_path / "saved")
    found = kg.run(kept, programs.order_matters, initial=ranks)
    assert_same(found, kg.run(graph, programs.order_matters, initial=kg.pagerank(graph)))
    assert "making a result again" in capsys.readouterr().err


def test_an_input_that_was_overwritten_is_not_read_again(rig, tmp_path):
    edges, listed = tmp_path / "edges.csv", tmp_path / "ldbc.v"
    for path, text in {edges: "1,2\n2,3\n", listed: "1\n2\n3\n", tmp_path / "ldbc.e": "1 2\n"}.items():
        path.write_text(text)
    loaded = [kg.read(path, cluster=rig.client) for path in (edges, tmp_path / "ldbc.e")]
    edges.write_text("1,2\n1,3\n")  # the sizes stay as they were
    listed.write_text("1\n2\n4\n")
    for each in loaded:
        rig.hidden = {each.lineage.placement.holders[0].address}
        with pytest.raises(kg.ClusterError, match=r"(edges\.csv|ldbc\.e) has gone, changed or appeared"):
            kg.degrees(each)


def test_an_interrupt_stops_a_program_that_never_ends(rig, graph, tmp_path):
    started = str(tmp_path / "started")

    @kg.program(compile=False)
    def slow(v, messages):
        Path(started).touch()

    def show(*_):
        if Path(started).exists():
            raise KeyboardInterrupt

    def running():
        import threading

        return [thread.name for thread in threading.enumerate() if thread.name.startswith("kvgraph")]

    with mock.patch.object(LogReplay, "show", show), pytest.raises(KeyboardInterrupt):
        kg.run(graph, slow, cluster=rig.client)
    assert eventually(lambda: not any(rig.on_workers(running).values()))
    assert_same(kg.pagerank(graph, cluster=rig.client), kg.pagerank(graph))


def test_workers_that_disagree_fail_and_do_not_hang(rig, graph):
    def only_the_first(master):
        if Task.current().rank == 0:
            master.halt()

    program = kg.program(lambda v, messages: v.send(0, 1.0), master=only_the_first, compile=False)
    with pytest.raises(kg.ClusterError, match="out of step"):
        kg.run(graph, program, cluster=rig.client)


@pytest.mark.skipif(sys.platform != "linux", reason="it resets the peak through /proc")
def test_a_partition_with_many_budgets_of_messages_moves_within_the_budget(rig, graph):
    def reset_peak():
        from kvgraph import machine
        from kvgraph.storage import heap

        heap.release()
        Path("/proc/self/clear_refs").write_text("5")
        return machine.resident_bytes()

    options = {"memory": 16 * MIB, "cluster": rig.client}
    kg.run(graph, programs.flood, params={"rounds": 1}, **options)
    before = rig.on_workers(reset_peak)

    def first_moves_on(placer, weights, current):
        return tuple((owner + (partition == 0)) % 3 for partition, owner in enumerate(current))

    with rig.moving(first_moves_on):
        result = kg.run(graph, programs.flood, params={"rounds": 20}, **options)
    assert_same(result, kg.run(graph, programs.flood, params={"rounds": 20}))
    assert result.stats["moved_bytes"] > 9 * 20 * MIB
    for worker in result.stats["workers"]:
        assert worker["peak_memory"] - before[worker["address"]] < (16 + 100) * MIB
