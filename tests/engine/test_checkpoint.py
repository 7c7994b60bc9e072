"""Resuming, refusing and tidying up. The right answer is always that of a run without checkpoints."""

import dataclasses
import os
from collections import deque
from functools import partial

import numpy as np
import pytest

import kvgraph as kg
from tests.engine.checkpoint_jobs import JOBS, gossip, interrupt, outcome, random_graph, stir

SETUPS = [
    {"store": "memory", "threads": 1},
    {"store": "file", "threads": 3, "message_memory": 0, "block_size": 256},
    {"store": "lmdb", "threads": 2, "memory": "1MB", "message_memory": 500},
    {"store": "rocksdb", "threads": 1, "memory": "2kB"},
]


@pytest.fixture(scope="module")
def graph(small_partitions):
    with small_partitions(bits=3):
        return random_graph()


def supersteps(files):
    return [tuple(map(int, file.name.split("-")[1:3])) for file in files]


@pytest.mark.long
@pytest.mark.parametrize("first", range(4), ids=[setup["store"] for setup in SETUPS])
@pytest.mark.parametrize("name", JOBS)
def test_a_run_resumes_on_another_backend_budget_and_thread_count(
    name, first, small_partitions, tmp_path, capsys
):
    job, before, after = JOBS[name], SETUPS[first], SETUPS[(first + 1) % 4]
    with small_partitions(bits=3):
        plain, old, new = (random_graph(text=first % 2, **setup) for setup in ({}, before, after))
    interrupt(job, old, tmp_path, after=3 + first)
    assert capsys.readouterr().err == ""
    assert outcome(job(new, checkpoint=tmp_path)) == outcome(job(plain))
    said = f"kvgraph: resuming at superstep {3 + first} from the checkpoint in {tmp_path}\n"
    assert capsys.readouterr().err == said
    assert os.listdir(tmp_path) == []


@pytest.mark.filterwarnings("ignore::kvgraph.ConvergenceWarning")
@pytest.mark.parametrize("name", JOBS)
def test_a_run_can_be_interrupted_at_every_superstep(name, graph, tmp_path):
    expected = JOBS[name](graph)
    for cap in range(1, expected.stats["supersteps"] + 1):
        result = JOBS[name](graph, checkpoint=tmp_path, max_supersteps=cap)
    assert outcome(result) == outcome(expected)
    assert len({frozenset(step) for step in result.stats["steps"]}) == 1


def test_a_saved_graph_resumes_the_run_of_its_original(graph, tmp_path):
    graph.save(tmp_path / "graph.kvg")
    interrupt(JOBS["floats"], graph, tmp_path, after=5)
    resumed = JOBS["floats"](kg.read(tmp_path / "graph.kvg"), checkpoint=tmp_path)
    assert outcome(resumed) == outcome(JOBS["floats"](graph))


def test_after_an_exception_only_the_supersteps_since_the_checkpoint_are_repeated(
    graph, tmp_path, monkeypatch, capsys
):
    @kg.program(value="int64", compile=False)
    def count(v, messages):
        if v.index == 0:
            print(v.superstep, end=" ")
        if v.superstep == 7 and "UNLUCKY" in os.environ:
            raise ValueError("unlucky")
        v.value += v.superstep
        if v.superstep == 8:
            v.vote_to_halt()

    with monkeypatch.context() as patch, pytest.raises(kg.ProgramError, match="unlucky"):
        patch.setenv("UNLUCKY", "1")
        kg.run(graph, count, checkpoint=tmp_path, checkpoint_every=3)
    capsys.readouterr()
    assert set(kg.run(graph, count, checkpoint=tmp_path).values) == {sum(range(9))}
    assert capsys.readouterr().out == "6 7 8 "


def edited(graph, column, change):
    edges = graph.edges().read_all().to_pydict()
    edges[column] = change(edges[column])
    return kg.Graph.from_edges(*edges.values())


OTHER_GRAPHS = {
    "an edge": lambda graph: edited(graph, "target", lambda ids: [ids[-1], *ids[1:]]),
    "a weight": lambda graph: edited(graph, "weight", lambda weights: [*weights[:-1], 2.0]),
    "the direction": lambda graph: random_graph(directed=False),
    "the ids": lambda graph: random_graph(text=True),
    "an isolated vertex": lambda graph: kg.read(graph.edges(), vertices=[999]),
}


@pytest.mark.parametrize("change", OTHER_GRAPHS)
def test_a_different_graph_is_refused(change, tmp_path):
    graph = random_graph()
    files = interrupt(JOBS["pagerank"], graph, tmp_path, after=4)
    with pytest.raises(kg.CheckpointError, match="different graph"):
        JOBS["pagerank"](OTHER_GRAPHS[change](graph), checkpoint=tmp_path)
    assert sorted(tmp_path.iterdir()) == files


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"program": gossip}, "program"),
        ({"program": dataclasses.replace(stir, combiner="sum")}, "program"),
        ({"program": dataclasses.replace(stir, master=lambda master: master.halt())}, "program"),
        ({"program": dataclasses.replace(stir, aggregators={"spread": kg.Aggregator("max")})}, "program"),
        ({"params": {"gain": 0.25}}, "set of parameters"),
        ({"seed": 1}, "set of parameters"),
        ({"initial": 1.0}, "set of initial values"),
    ],
)
def test_a_different_program_or_parameter_is_refused(change, named, graph, tmp_path):
    files = interrupt(partial(kg.run, program=stir), graph, tmp_path, after=4)
    with pytest.raises(kg.CheckpointError, match=f"different {named}"):
        kg.run(graph, **{"program": stir} | change, checkpoint=tmp_path)
    assert sorted(tmp_path.iterdir()) == files


@dataclasses.dataclass
class Settings:
    step: float


@pytest.mark.parametrize("hold", [float, lambda step: np.array([step]), lambda step: {"": step}, Settings])
def test_a_change_in_what_the_program_reads_from_outside_is_refused(hold, graph, tmp_path):
    def job(step):
        held = hold(step)

        @kg.program(compile=False)
        def reads(v, messages):
            v.value += len(repr(held))

        return partial(kg.run, program=reads)

    interrupt(job(1.0), graph, tmp_path, after=1)
    interrupt(job(1.0), graph, tmp_path, after=2)
    with pytest.raises(kg.CheckpointError, match="different program"):
        job(2.0)(graph, checkpoint=tmp_path, max_supersteps=3)


def test_what_cannot_be_saved_is_refused_by_name(graph, tmp_path):
    def keep_a_queue(master):
        master.state["queue"] = deque()

    with pytest.raises(kg.InputError, match=r"state\['queue'\].*deque"):
        kg.run(
            graph, dataclasses.replace(gossip, master=keep_a_queue), checkpoint=tmp_path, checkpoint_every=1
        )
    with pytest.raises(kg.InputError, match=r"parameter 'rounds'.*deque"):
        kg.run(graph, gossip, params={"rounds": deque()}, checkpoint=tmp_path)
    assert os.listdir(tmp_path) == []


def test_old_checkpoints_are_pruned(graph, tmp_path):
    assert supersteps(interrupt(JOBS["floats"], graph, tmp_path / "a", after=9, every=3)) == [(0, 6), (0, 9)]
    kept = supersteps(interrupt(JOBS["stages"], graph, tmp_path / "b", after=12 + 12 + 8))
    assert kept == [(0, 12), (1, 12), (2, 6), (2, 8)]


def test_a_finished_run_removes_its_own_files_and_no_others(graph, tmp_path):
    others = ["notes.txt", "model.checkpoint", "kvgraph-000-00000002-0of1.checkpoint.bak", ".hidden", "sub/x"]
    for name in others:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(name)
    interrupt(JOBS["stages"], graph, tmp_path, after=15)
    JOBS["stages"](graph, checkpoint=tmp_path, checkpoint_every=1)
    left = {
        str(path.relative_to(tmp_path)): path.read_text() for path in tmp_path.rglob("*") if path.is_file()
    }
    assert left == {name: name for name in others}


def test_checkpoints_can_outlast_the_run(graph, tmp_path, capsys):
    expected = outcome(JOBS["floats"](graph, checkpoint=tmp_path, keep_checkpoints=True))
    assert outcome(JOBS["floats"](graph, checkpoint=tmp_path)) == expected
    assert "resuming at superstep 10" in capsys.readouterr().err
    assert os.listdir(tmp_path) == []


def test_two_runs_cannot_share_a_folder(graph, tmp_path):
    def start_another(master):
        for _ in range(2):  # the one that is refused leaves the lock alone
            with pytest.raises(kg.CheckpointError, match="another run is using"):
                kg.pagerank(graph, checkpoint=tmp_path)
        master.halt()

    program = dataclasses.replace(gossip, master=start_another)
    assert kg.run(graph, program, checkpoint=tmp_path).stats["supersteps"] == 1
    assert kg.pagerank(graph, checkpoint=tmp_path).converged


def test_a_folder_that_cannot_be_made_is_named(graph, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(kg.StorageError, match=f"{tmp_path}/file.*--checkpoint"):
        kg.pagerank(graph, checkpoint=tmp_path / "file")


def test_a_graph_without_vertices_needs_no_checkpoint(tmp_path):
    assert len(kg.pagerank(kg.Graph.from_edges([], []), checkpoint=tmp_path)) == 0
    assert os.listdir(tmp_path) == []
